"""Where a fit reports its progress: to a listener, or under ``verbose`` to stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Reporter = Callable[[str, float], None]
"""Takes a backend's name and its current relative gap."""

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
    """Where a fit should report: stderr if ``verbose``, and otherwise the listener of ``reporting_to``, if any."""
    return _GapLines() if verbose else _listener.get()


class _GapLines:
    """The reporter for ``verbose``. It prints a line if, since the last, the gap fell tenfold or a second passed."""

    def __init__(self) -> None:
        self._began = self._shown_at = time.monotonic()
        self._shown_gap = float("inf")

    def __call__(self, backend: str, gap: float) -> None:
        now = time.monotonic()
        if gap < self._shown_gap / 10 or now > self._shown_at + 1:
            self._shown_at, self._shown_gap = now, gap
            print_line(self._began, gap_text(backend, gap))

    def note(self, message: str) -> None:
        print_line(self._began, message)


def gap_text(backend: str, gap: float) -> str:
    return f"{backend}  gap {gap:.1e}"


def print_line(began: float, status: str) -> None:
    print(f"[dualsvm] {time.monotonic() - began:7.2f} s  {status}", file=sys.stderr, flush=True)
