"""Backends from outside dualsvm: a user's function on dense matrices, and the entry points of installed packages."""

import inspect
import reprlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

from dualsvm._util import Floats, loading
from dualsvm.backends.base import Answer, Backend, Options, Request
from dualsvm.backends.quiet import quietly
from dualsvm.errors import BackendError, InputError
from dualsvm.matrices import dense
from dualsvm.problem import Program, Solution

_SUCCESS = ("optimal", "solved")
"""The statuses that claim success. A function that returns no status claims it too."""


@dataclass(frozen=True)
class FunctionBackend(Backend):
    """A backend made of a user's ``function(Q, p, A, d, u, **options)``, which returns α and the multipliers.

    ``register_backend`` gives the function's whole contract. ``release`` is the version of its package. A plugin that
    fails to load has a ``load_error``, so that it is listed with the reason and does not stop other backends.
    """

    name: str
    function: Callable[..., tuple[Any, ...]]
    release: str | None = None
    load_error: str | None = None
    iteration_options = ()
    accuracy_options = ("accuracy",)
    install = "pip install its package"

    @property
    def takes_accuracy(self) -> bool:  # type: ignore[override]
        return "accuracy" in self.translate(Request(0.0))

    def translate(self, request: Request) -> dict[str, Any]:
        """The keyword arguments for the function.

        It gets ``accuracy`` and ``time_limit`` only if its signature names them, since it may pass its ``**options`` on
        to a solver that knows neither.
        """
        named = inspect.signature(self.function).parameters
        limits = {"accuracy": request.accuracy, "time_limit": request.seconds}
        return {key: value for key, value in limits.items() if key in named} | dict(request.options)

    def version(self) -> str | None:
        return self.release

    def unusable(self) -> str | None:
        return self.load_error

    def check_options(self, options: Options, max_iter: int | None = None) -> None:
        super().check_options({}, max_iter)
        try:
            inspect.signature(self.function).bind(*"QpAdu", **self.translate(Request(0.0, options=options)))
        except TypeError as error:
            raise InputError(f"{self.name} cannot take Q, p, A, d, u and its options: {error}.") from error

    def solve(self, program: Program, request: Request) -> Answer:
        matrices = [np.array(dense(each)) for each in (program.Q, program.p, program.A, program.d, program.u)]
        try:
            with quietly(verbose=True):  # What it prints goes to stderr, clear of the report.
                began = time.perf_counter()
                returned = self.function(*matrices, **self.translate(request))
                seconds = time.perf_counter() - began
        except Exception as error:  # Whatever went wrong, a comparison has to go on and report it.
            raise BackendError(f"{self.name} crashed: {type(error).__name__}: {error}") from error
        try:
            alpha, multipliers, *extras = returned
            status = next((each for each in extras if isinstance(each, str)), "optimal")
            iterations = int(*(each for each in extras if not isinstance(each, str | None)))
            if alpha is None:
                said = "" if status == "optimal" else f", with the status '{status}'"
                raise BackendError(f"{self.name} gave no answer{said}")
            alpha, multipliers = _vector(alpha, len(program)), _vector(multipliers, len(program.d))
        except (TypeError, ValueError) as error:
            wanted = f"α ({len(program):,} numbers) and the multipliers ({len(program.d)})"
            raise BackendError(f"{self.name} must return {wanted}, not {reprlib.repr(returned)}") from error
        solution, status = Solution(alpha, multipliers, program.weights(alpha)), status.lower()
        return Answer(solution, status in _SUCCESS, iterations, "limit" in status, seconds=seconds)

    @property
    def address(self) -> str | None:
        """The function as ``module:name``, if another process can import it."""
        module, name = (getattr(self.function, each, "<unnamed>") for each in ("__module__", "__qualname__"))
        return None if module == "__main__" or "<" in f"{module}{name}" else f"{module}:{name}"


def _vector(values: Any, length: int) -> Floats:
    return np.asarray([] if values is None else values, dtype=np.float64).reshape(length)


# Backends that installed packages offer through an entry point. Each is imported only once it is named.

GROUP = "dualsvm.backends"
"""The entry-point group in which a package lists its backends."""


@cache
def plugins() -> dict[str, metadata.EntryPoint]:
    return {entry.name.lower(): entry for entry in metadata.entry_points(group=GROUP)}


def _broken(name: str, reason: str) -> Backend:
    return FunctionBackend(name, lambda *matrices, **options: (), load_error=reason)


def load_plugin(name: str) -> Backend:
    """Import the plugin ``name``. If that fails, the result is an unusable backend that gives the reason.

    The entry point must name a function as ``register_backend`` takes it, or an instance of ``Backend``.
    """
    entry = plugins()[name]
    try:
        with loading:
            found = entry.load()
    except Exception as error:  # Someone else's code, which can fail in any way.
        return _broken(name, f"{entry.value} fails to load: {type(error).__name__}: {error}")
    if isinstance(found, Backend) and found.name == name:
        return found
    if callable(found) and not isinstance(found, type):
        return FunctionBackend(name, found, entry.dist.version if entry.dist else None)
    return _broken(name, f"{entry.value} must be a function, or an instance of Backend named '{name}'")
