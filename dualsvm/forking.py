"""Lets a process fork while another of its threads fits.

A child inherits every lock but only the thread that forked, so a lock that another thread held stays shut for
ever. A fork therefore waits for the short jobs that hold one, and the child gets new locks for the long jobs.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property

loading = threading.RLock()
"""Hold this around an import inside a function. A child can neither finish nor repeat a half-done import."""
one_setter = threading.RLock()
"""Held while BLAS's number of threads is set."""


class SolverLock:
    """A lock that may be held for minutes. A fork waits only for as long as a solver takes to load its parts."""

    def __init__(self) -> None:
        self.lock = threading.RLock()


one_solver = SolverLock()
"""Held around each use of CVXPY, which is not thread-safe."""

_SOLVER_PATIENCE = 2.0
_held = threading.local()


def in_child(repair: Callable[[], None]) -> None:
    """Run ``repair`` in each forked child, on systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=repair)


def _wait_for_locks() -> None:
    """Take the locks in the order in which a fit nests them."""
    _held.locks = locks = ExitStack()
    if one_solver.lock.acquire(timeout=_SOLVER_PATIENCE):
        locks.callback(one_solver.lock.release)
    locks.enter_context(loading)
    if compiler := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        locks.enter_context(compiler)
    locks.enter_context(one_setter)


def _renew_locks() -> None:
    _held.locks.close()
    one_solver.lock = threading.RLock()
    if sys.version_info < (3, 12):  # Until then, all instances share one lock for each cached property.
        modules = [module for name, module in sys.modules.items() if name.startswith("dualsvm.") and module]
        classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
        for attribute in (attribute for each in classes for attribute in vars(each).values()):
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_locks, after_in_parent=lambda: _held.locks.close(), after_in_child=_renew_locks
    )
