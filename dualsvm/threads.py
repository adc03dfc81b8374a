"""One pool of threads for tiles and row chunks, kept from competing with BLAS's own threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

from dualsvm.forking import in_child, loading, one_setter

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas() -> list[Any]:
    """The BLAS libraries of NumPy and SciPy. Finding them takes milliseconds, so it is done once."""
    with loading:
        import scipy.linalg  # noqa: F401 (SciPy brings a second BLAS, which must be loaded to be found)
        from threadpoolctl import ThreadpoolController

        return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="dualsvm")


_own = threading.local()
_lowered: dict[tuple[int, Any], int] = {}
"""The number of threads to give back, by the thread that took them and the library."""


@contextmanager
def borrowed_cores() -> Iterator[int]:
    """Run BLAS on one thread, and give the number of threads that it had. This takes microseconds.

    That number already honours ``OMP_NUM_THREADS``, threadpoolctl and joblib's share for a worker. Some
    libraries have one count for the process and some have one for each thread. Both end as they began, since
    a thread gives back only what it took itself.
    """
    me, outer, libraries, taken = threading.get_ident(), getattr(_own, "cores", 1), _blas(), []
    counts = [library.get_num_threads() or 1 for library in libraries] or [os.cpu_count() or 1]
    try:
        for library, count in zip(libraries, counts, strict=False):
            if count > 1 and (me, library) not in _lowered:
                _lowered[me, library] = count
                taken.append(library)
                _set_threads(library, 1)
        _own.cores = max(outer, *counts)
        yield _own.cores
    finally:
        _own.cores = outer
        for library in taken:
            _set_threads(library, _lowered[me, library])
            del _lowered[me, library]


def _set_threads(library: Any, count: int) -> None:
    """From version 3.8, threadpoolctl heeds only the first thread to set OpenBLAS's count, until that lets go."""
    let_go = getattr(library, "clear_controlling_thread", lambda force: None)
    with one_setter:
        let_go(force=True)
        library.set_num_threads(count)
        let_go(force=True)


@in_child
def _forget_other_threads() -> None:
    """A forked child has the pool without its threads, and nobody to give back what they took."""
    _pool.cache_clear()
    for thread, library in list(_lowered):
        if thread != threading.get_ident():
            _set_threads(library, _lowered.pop((thread, library)))


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``work`` on each item, on all cores. The results keep the items' order."""
    if len(items) < 2:
        return [work(item) for item in items]
    results: dict[int, Result] = {}
    queue = list(enumerate(items))[::-1]

    def drain() -> None:
        with borrowed_cores():
            while True:
                try:
                    position, item = queue.pop()
                except IndexError:
                    return
                results[position] = work(item)

    with borrowed_cores() as cores:
        helpers: list[Future[None]] = []
        try:
            with suppress(RuntimeError):  # The system has no thread to give, or Python is shutting down.
                helpers.extend(_pool().submit(drain) for _ in range(min(cores, len(items)) - 1))
            drain()
        finally:
            queue.clear()  # After an error or Ctrl-C, the helpers stop at the end of their current item.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results[position] for position in range(len(items))]


def slices(length: int, step: int) -> list[slice]:
    """Consecutive slices of nearly equal size, at most ``step``, that cover ``range(length)``."""
    count = -(-length // max(step, 1))
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]
