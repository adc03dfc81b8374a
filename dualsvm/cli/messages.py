"""What commands print: results on stdout, and progress, warnings and errors on stderr, with their exit codes."""

import functools
import io
import json
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NoReturn

import typer
from rich.console import Console

from dualsvm.data.words import printable
from dualsvm.errors import DualSVMError, UnavailableError

BAD_ANSWER, BAD_INPUT, UNAVAILABLE, INTERRUPTED, CLOSED_PIPE = 1, 2, 3, 130, 141
"""Exit codes. The last two are what a shell reports for SIGINT and SIGPIPE."""
_SECONDS_BETWEEN_LINES = 3.0
"""How often a line of progress is printed when stderr is not a terminal."""


def show(result: list[Any] | dict[str, Any]) -> None:
    """Print a dict as JSON, or a list of a report's blocks (text and tables): in colour only on a terminal."""
    from dualsvm.comparison.document import WIDTH, plain_text, write

    if isinstance(result, dict):
        print(json.dumps(result, allow_nan=False))
    elif (console := Console()).is_terminal:
        console.width = min(max(console.width, 80), WIDTH)
        write(result, console)
    else:
        print(plain_text(result))


def say(message: str) -> None:
    """Print one line on stderr as plain text: no markup is read, and control characters are made visible."""
    line = " ".join(part.strip() for part in message.splitlines())
    print(printable(line), file=sys.stderr)


def warn(*messages: str) -> None:
    """Print each message as a warning."""
    for message in messages:
        say(f"warning: {message}")


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    """Show the latest status given to the yielded function, or the latest gap of a fit in this context.

    If stderr is a terminal, it gets a spinner. Otherwise it gets a line every few seconds, and none for quick work.
    """
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from dualsvm._util.progress import gap_text, print_line, reporting_to

    console, began, finished = Console(stderr=True), time.monotonic(), threading.Event()
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = display.add_task("starting", total=None)

    def update(status: str) -> None:
        display.update(task, description=status)

    def log() -> None:
        while not console.is_terminal and not finished.wait(_SECONDS_BETWEEN_LINES):
            print_line(began, display.tasks[0].description)

    threading.Thread(target=log, daemon=True).start()
    spinner = display if console.is_terminal else nullcontext()
    try:
        with spinner, reporting_to(lambda *gap: update(gap_text(*gap))):
            yield update
    finally:
        finished.set()


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Make a command end with a short message and an exit code in place of a traceback."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Output is UTF-8 in any locale, as input files are.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        warn_once = functools.cache(warn)
        try:
            with warnings.catch_warnings(), ExitStack() as cleanup:
                cleanup.callback(sys.stdout.flush)  # A closed pipe must raise here, not as Python exits.
                warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
                command(**arguments)
        except BrokenPipeError:
            # Python flushes stdout once more as it exits, which would raise the error again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(CLOSED_PIPE) from None
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None
        except DualSVMError as error:
            _fail(str(error), UNAVAILABLE if isinstance(error, UnavailableError) else BAD_INPUT)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            _fail(f"{place}{error.strerror or error}.")
        except BrokenExecutor:
            _fail("A worker process died, most likely for lack of memory. Lower --jobs.")
        except MemoryError:
            _fail("There is not enough memory. Use fewer rows (--sample) or fewer columns (--drop).")

    return run


def _fail(message: str, code: int = BAD_INPUT) -> NoReturn:
    say(f"error: {message}")
    raise typer.Exit(code)
