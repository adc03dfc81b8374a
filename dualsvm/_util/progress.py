"""Progress on stderr."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

Reporter = Callable[[str, float], None]
"""Takes a backend's name and its current relative gap."""

_SECONDS_BETWEEN_LINES = 3.0
_listener: ContextVar[Reporter | None] = ContextVar("listener", default=None)


@contextmanager
def reporting_to(listener: Reporter) -> Iterator[None]:
    """Send the progress of every fit in this context to ``listener``, however deep in a pipeline it is."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def reporter(verbose: bool) -> Reporter | None:
    return _GapLines() if verbose else _listener.get()


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    """Show the latest status given to the yielded function, or the latest gap of a fit in this context.

    A terminal gets a spinner. A log gets a line every few seconds, so that quick work prints nothing.
    """
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console, began, finished = Console(stderr=True), time.monotonic(), threading.Event()
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = display.add_task("starting", total=None)

    def show(status: str) -> None:
        display.update(task, description=status)

    def log() -> None:
        while not console.is_terminal and not finished.wait(_SECONDS_BETWEEN_LINES):
            _print_line(began, display.tasks[0].description)

    threading.Thread(target=log, daemon=True).start()
    try:
        with (
            display if console.is_terminal else nullcontext(),
            reporting_to(lambda *gap: show(_gap_text(*gap))),
        ):
            yield show
    finally:
        finished.set()


class _GapLines:
    """For ``verbose``: a line when the gap has fallen tenfold, or a second has passed."""

    def __init__(self) -> None:
        self._began = self._shown_at = time.monotonic()
        self._shown_gap = float("inf")

    def __call__(self, backend: str, gap: float) -> None:
        now = time.monotonic()
        if gap < self._shown_gap / 10 or now > self._shown_at + 1:
            self._shown_at, self._shown_gap = now, gap
            _print_line(self._began, _gap_text(backend, gap))

    def note(self, message: str) -> None:
        _print_line(self._began, message)


def _gap_text(backend: str, gap: float) -> str:
    return f"{backend}  gap {gap:.1e}"


def _print_line(began: float, status: str) -> None:
    print(f"[dualsvm] {time.monotonic() - began:7.2f} s  {status}", file=sys.stderr, flush=True)
