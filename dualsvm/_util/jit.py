"""Compilation by Numba, which the ``fast`` extra brings. Importing this module does not import Numba."""

import importlib.util
import logging
from collections.abc import Callable, Set
from functools import cache, partial
from typing import Any, TypeVar, cast, overload

import numpy as np

from dualsvm._util.threads import loading
from dualsvm.errors import install_command

Function = TypeVar("Function", bound=Callable[..., Any])

non_literal = cast(Callable[[int], int], np.intp)
"""For a constant that compiled code passes on. Numba would compile the callee again for each literal value."""


@cache
def why_no_numba() -> str | None:
    """Why Numba cannot be used here, or None if it can."""
    if importlib.util.find_spec("numba") is None:
        return f"it needs the 'fast' extra (Numba); run {install_command('fast')}"
    try:
        with loading:
            import numba  # noqa: F401
    except Exception as error:  # ImportError for too new a NumPy, OSError for a broken LLVM, and others.
        return f"Numba is installed but fails to load ({type(error).__name__}: {error})"
    return None


def has_numba() -> bool:
    """Whether compiled code can run."""
    return why_no_numba() is None


@cache
def _announce_compiling() -> None:
    """Log a notice when compiling begins, since a first fit would otherwise seem to hang."""
    from numba.core import event

    class Notice(event.Listener):  # type: ignore[misc]
        is_due = True

        def on_start(self, happening: Any) -> None:
            if self.is_due and happening.data["dispatcher"].py_func.__module__.startswith("dualsvm."):
                self.is_due = False
                logging.getLogger("dualsvm").warning(
                    "dualsvm is compiling a solver, which later runs will reuse."
                )

        def on_end(self, happening: Any) -> None:
            pass

    event.register("numba:compile", Notice())


@overload
def compiled(function: Function, /) -> Function: ...
@overload
def compiled(
    *, fastmath: Set[str] = ..., inline: bool = ..., inner: bool = ..., allocates: bool = ...
) -> Callable[[Function], Function]: ...
def compiled(
    function: Function | None = None,
    /,
    *,
    fastmath: Set[str] = frozenset({"contract"}),
    inline: bool = False,
    inner: bool = False,
    allocates: bool = True,
) -> Function | Callable[[Function], Function]:
    """Compile a function at its first call. It runs without the GIL, and is cached on disk where possible.

    Args:
        function: The function, when this is used as a bare decorator.
        fastmath: LLVM's fast-math flags. The default allows fused multiply-adds, but no reordering of sums.
        inline: Whether to compile it as part of each compiled caller, which saves the cost of a call.
        inner: Whether only compiled code calls it. It then needs no wrapper and no cache, which compiles sooner.
        allocates: Whether it makes arrays. If not, or if it is inner, no references to arrays are counted. So a
            function that allocates must take no array from an inner one, which would never have counted it.
    """
    if function is None:
        return cast(
            Callable[[Function], Function],
            partial(compiled, fastmath=fastmath, inline=inline, inner=inner, allocates=allocates),
        )
    import numba

    _announce_compiling()
    options = {"nogil": True, "fastmath": set(fastmath), "error_model": "numpy", "no_cfunc_wrapper": True}
    jit = partial(
        numba.njit,
        function,
        inline="always" if inline else "never",
        no_cpython_wrapper=inner,
        _nrt=allocates and not inner,
        **options,
    )
    try:
        return cast(Function, jit(cache=not inner))
    except RuntimeError:  # No folder can be written: a read-only install, and no home directory.
        return cast(Function, jit(cache=False))
