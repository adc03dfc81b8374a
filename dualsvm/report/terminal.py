"""Reports on stdout, and progress on stderr."""

import io
import json
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from dualsvm.comparison import runner
from dualsvm.data.words import printable
from dualsvm.document import WIDTH, Block, plain_text, write

_SECONDS_BETWEEN_LINES = 5.0


def show(blocks: Iterable[Block]) -> None:
    """Print in colour on a terminal, and as plain text anywhere else."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every encoding has α.
    console = Console()
    if console.is_terminal:
        console.width = min(max(console.width, 80), WIDTH)
        write(blocks, console)
    else:
        print(plain_text(blocks))


def show_json(document: Any) -> None:
    print(json.dumps(document, allow_nan=False))


@contextmanager
def showing_progress() -> Iterator[runner.Progress]:
    """A bar on a terminal. In a log, a line every few seconds, so that quick work prints nothing."""
    console = Console(stderr=True)
    awaited = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    bar = Progress(
        BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), awaited, console=console, expand=True,
        transient=True, redirect_stdout=False, disable=not console.is_terminal,
    )  # fmt: skip
    task, began, finished = (
        bar.add_task("building the problems", total=None),
        time.monotonic(),
        threading.Event(),
    )

    def log() -> None:
        while not console.is_terminal and not finished.wait(_SECONDS_BETWEEN_LINES):
            (state,) = bar.tasks
            count = f"{state.completed:.0f}/{state.total:.0f} solves done; " if state.total else ""
            print(
                f"[{time.monotonic() - began:.0f} s] {count}{state.description}", file=sys.stderr, flush=True
            )

    threading.Thread(target=log, daemon=True).start()
    try:
        if console.is_terminal:
            bar.start()
        yield lambda done, total, what: bar.update(
            task, completed=done, total=total, description=printable(what)
        )
    finally:
        finished.set()
        if console.is_terminal:
            bar.stop()
