"""Threads: one pool for the package, a limit on BLAS's own threads while it runs, and locks that survive a fork.

A forked child inherits every lock but only the thread that forked, so a lock that another thread held would stay
locked for ever. A fork therefore waits for the locks that are held briefly, and the child gets a new one in place of
the lock that is held for a whole solve.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

loading = threading.RLock()
"""Hold this around an import inside a function. A forked child can neither finish nor repeat a half-done import."""
one_setter = threading.RLock()
"""Held while BLAS's number of threads is set."""


one_solver = SimpleNamespace(lock=threading.RLock())
"""``one_solver.lock`` is held around each use of CVXPY, which is not thread-safe. A solve may last minutes, so a fork
waits for this lock only briefly, and the child gets a new one.
"""

_SOLVER_PATIENCE = 2.0
"""The seconds that a fork waits for ``one_solver.lock``: long enough for a solver to import its modules."""
_held = threading.local()
"""``_held.locks`` has the locks that the forking thread took, which both processes release after the fork."""


def _wait_for_locks() -> None:
    """Before a fork, take the locks. They are taken in the order in which a fit nests them, to avoid a deadlock."""
    _held.locks = locks = ExitStack()
    if one_solver.lock.acquire(timeout=_SOLVER_PATIENCE):
        locks.callback(one_solver.lock.release)
    locks.enter_context(loading)
    locks.enter_context(one_setter)


def _repair_child() -> None:
    _held.locks.close()
    one_solver.lock = threading.RLock()
    if sys.version_info < (3, 12):  # Before 3.12, each cached_property has a lock, which may be held.
        modules = [module for name, module in sys.modules.items() if name.startswith("dualsvm.") and module]
        classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
        for attribute in (attribute for each in classes for attribute in vars(each).values()):
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = threading.RLock()
    # The child has the pool without its threads, and must restore the BLAS limits that they held.
    _pool.cache_clear()
    _restore(lambda holder: holder != threading.get_ident())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_locks, after_in_parent=lambda: _held.locks.close(), after_in_child=_repair_child
    )


# One pool of threads for all parallel work, kept from competing with BLAS's own threads.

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


class _OwnState(threading.local):
    cores = 0
    """Inside ``thread_limit``, the number of threads that this thread may use. Otherwise zero."""
    abandoned: threading.Event | None = None
    """In a worker of the pool, the event that is set when the caller no longer wants the result."""


class _Limit(NamedTuple):
    """A BLAS library that has been limited to one thread: the count to restore, and the threads that need the limit."""

    threads: int
    holders: set[int]


_own = _OwnState()
_limits: dict[tuple[Any, int | None], _Limit] = {}
"""Keyed by the library and, unless it has one thread count for the whole process, by the thread."""


@contextmanager
def thread_limit() -> Iterator[int]:
    """Run BLAS on one thread, and yield the number of threads that BLAS had, which the caller may use instead.

    That number already honours ``OMP_NUM_THREADS``, threadpoolctl and joblib's share for a worker. If several fits run
    at once, BLAS gets its threads back only when the last of them ends, since a fork can hang a threaded call of
    OpenBLAS.
    """
    stop_if_abandoned()
    me = threading.get_ident()
    if _own.cores:  # A nested call. If other fits have ended since the outer one, more threads are free.
        yield max([_own.cores, *(each.threads for each in list(_limits.values()) if each.holders == {me})])
        return
    libraries = _blas()
    try:
        with one_setter:
            _own.cores = max([_limit(each, me) for each in libraries] or [_threads_without_blas()])
        yield _own.cores
    finally:
        _own.cores = 0
        _restore(lambda holder: holder == me)


def _threads_without_blas() -> int:
    """The number of threads to use if threadpoolctl cannot see the BLAS, as with Apple's Accelerate.

    It is ``OMP_NUM_THREADS``, which joblib sets in its workers, or else the number of cores.
    """
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(asked) if asked.isdigit() and int(asked) else os.cpu_count() or 1


def stop_if_abandoned() -> None:
    """In a worker of the pool, raise if the thread that gave it work has had an error or Ctrl-C."""
    if _own.abandoned and _own.abandoned.is_set():
        raise CancelledError


def _limit(library: Any, me: int) -> int:
    """Limit a BLAS library to one thread on behalf of the thread ``me``, and return how many threads it had."""
    is_process_wide = library.internal_api == "openblas" and library.threading_layer == "pthreads"
    # Only the pool's workers have ``_own.abandoned``. They never hold the process-wide limit, so that the thread that
    # gave them work can restore it at once after Ctrl-C.
    if is_process_wide and _own.abandoned:
        return 1
    key, threads = (library, None if is_process_wide else me), library.get_num_threads() or 1
    if threads > 1 or key in _limits:
        _limits.setdefault(key, _Limit(threads, set())).holders.add(me)
    if threads > 1:
        _set_threads(library, 1)
    return threads


def _restore(is_done: Callable[[int], bool]) -> None:
    """Drop the holders whose thread id passes ``is_done``, and give a library its threads back if none is left."""
    with one_setter:
        for key, limit in list(_limits.items()):
            limit.holders.difference_update([each for each in limit.holders if is_done(each)])
            if not limit.holders:
                _set_threads(key[0], limit.threads)
                del _limits[key]


def _set_threads(library: Any, count: int) -> None:
    """Set a BLAS library's number of threads, from any thread.

    From version 3.8, threadpoolctl heeds only the first thread that set OpenBLAS's count, until that claim is cleared.
    """
    let_go = getattr(library, "clear_controlling_thread", lambda force: None)
    let_go(force=True)
    library.set_num_threads(count)
    let_go(force=True)


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``work`` on each item, on as many threads as ``thread_limit`` allows. The results keep the items' order."""
    if len(items) < 2:
        return [work(item) for item in items]
    results: dict[int, Result] = {}
    queue = list(enumerate(items))[::-1]
    abandoned = threading.Event()

    def drain() -> None:
        with thread_limit():
            while True:
                stop_if_abandoned()
                try:
                    position, item = queue.pop()
                except IndexError:
                    return
                results[position] = work(item)

    def drain_in_worker() -> None:
        _own.abandoned = abandoned
        try:
            drain()
        finally:
            _own.abandoned = None

    with thread_limit() as cores:
        workers: list[Future[None]] = []
        try:
            with suppress(RuntimeError):  # The system has no thread to give, or Python is shutting down.
                workers.extend(_pool().submit(drain_in_worker) for _ in range(min(cores, len(items)) - 1))
            drain()
            for worker in workers:
                if not worker.cancel():
                    worker.result()
        finally:
            abandoned.set()
    return [results[position] for position in range(len(items))]


def slices(length: int, step: int) -> list[slice]:
    """Consecutive slices of nearly equal size, at most ``step``, that cover ``range(length)``."""
    count = -(-length // max(step, 1))
    return [slice(length * k // count, length * (k + 1) // count) for k in range(count)]
