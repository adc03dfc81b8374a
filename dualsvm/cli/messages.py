"""The one place where errors and warnings become messages on stderr, and exit codes."""

import functools
import io
import os
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from typing import Any, NoReturn

import typer

from dualsvm.data.words import printable
from dualsvm.errors import DualSVMError, UnavailableError

BAD_ANSWER, BAD_INPUT, UNAVAILABLE, INTERRUPTED, CLOSED_PIPE = 1, 2, 3, 130, 141


def say(message: str) -> None:
    """Print one line on stderr as plain text: no markup is read, and control characters are made visible."""
    line = " ".join(part.strip() for part in message.splitlines())
    print(printable(line), file=sys.stderr)


def warn(*messages: str) -> None:
    """Print each message as a warning."""
    for message in messages:
        say(f"warning: {message}")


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
