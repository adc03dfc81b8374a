"""One pool of threads for tiles and row chunks, kept from competing with BLAS's own threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401 (SciPy brings a second BLAS, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="dualsvm")


class _Cores:
    """Lends BLAS's share of the cores to the pool while any thread of the process is working."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._borrowers = 0
        self._limit: Any = None
        self._count = 1

    @contextmanager
    def borrowed(self) -> Iterator[int]:
        """Run BLAS on one thread, and give the number of threads that it had.

        That number already honours ``OMP_NUM_THREADS``, threadpoolctl and joblib's share for a worker.
        """
        with self._lock:
            if not self._borrowers:
                counts = [library.num_threads for library in _blas().lib_controllers]
                self._count = min(counts) if counts else os.cpu_count() or 1
                self._limit = _blas().limit(limits=1)
            self._borrowers += 1
        try:
            yield self._count
        finally:
            with self._lock:
                self._borrowers -= 1
                if not self._borrowers:
                    self._limit.restore_original_limits()


borrowed_cores = _Cores().borrowed


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``work`` on each item, on all cores. The results keep the items' order."""
    if len(items) < 2:
        return [work(item) for item in items]
    results: dict[int, Result] = {}
    queue = list(enumerate(items))[::-1]

    def drain() -> None:
        while True:
            try:
                position, item = queue.pop()
            except IndexError:
                return
            results[position] = work(item)

    with borrowed_cores() as cores:
        helpers = [_pool(os.getpid()).submit(drain) for _ in range(min(cores, len(items)) - 1)]
        try:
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
