"""Silences one thread's prints and warnings, and lets those of the process's other threads through."""

import ctypes
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TextIO

import numpy as np

from dualsvm._util.threads import one_solver

_sink: ContextVar[TextIO | None] = ContextVar("sink", default=None)
"""Where this thread's prints go while it runs a solver."""


class _Switch:
    """Stands in for stdout, and forwards to ``_sink`` in a solver's thread and to the real stream in any other."""

    latest: "_Switch | None" = None
    """The newest switch, which is kept alive and reused. ``print`` holds no reference of its own to stdout, so another
    thread could still be writing to a switch after it has been taken out of ``sys.stdout``.
    """

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(_sink.get() or self.stream, name)


class _SolversMessage:
    """Takes the place of a warning filter's pattern, and matches every warning from a solver's thread."""

    def match(self, message: str) -> bool:
        return _sink.get() is not None


_FILTER: Any = ("ignore", _SolversMessage(), Warning, None, 0)


@contextmanager
def quietly(verbose: bool = False) -> Iterator[None]:
    """A context in which to run a solver or import CVXPY. This thread's prints and warnings are discarded in it.

    Only one thread can be in it at a time. If ``verbose``, the prints go to stderr instead. Solvers print errors and
    warn of inaccuracy even when their own log is off, but accuracy is for dualsvm's own check of the answer to report.
    """
    with one_solver.lock, np.errstate(all="ignore"):
        stream, filters = sys.stdout, warnings.filters
        if _Switch.latest is None or stream not in (_Switch.latest, _Switch.latest.stream):
            _Switch.latest = _Switch(stream)
        switch, token = _Switch.latest, _sink.set(sys.stderr if verbose else io.StringIO())
        try:
            sys.stdout = stream and switch  # Under pythonw, sys.stdout is None.
            filters.insert(0, _FILTER)  # type: ignore[attr-defined]
            yield
        finally:
            _sink.reset(token)
            if sys.stdout is switch:  # Otherwise another thread has replaced stdout meanwhile.
                sys.stdout = stream
            with suppress(ValueError):
                filters.remove(_FILTER)  # type: ignore[attr-defined]


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send what compiled code writes to the process's stdout to its stderr, so that a solver's log spoils no output.

    The redirection affects every thread, so it is used only by the command line, or when a user has asked for that log.
    """

    def flush() -> None:
        if sys.__stdout__ and not sys.__stdout__.closed:
            sys.__stdout__.flush()
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)

    with ExitStack() as restore:
        with suppress(OSError):  # A program without a console has neither stream.
            flush()
            restore.callback(os.close, saved := os.dup(1))
            restore.callback(os.dup2, saved, 1)
            restore.callback(flush)
            os.dup2(2, 1)
        yield
