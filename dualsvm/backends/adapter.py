"""Any CVXPY solver as a backend."""

import io
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np

from dualsvm.backends.base import Answer, Backend, LimitReached, NoSolutionClaim, Options, Request
from dualsvm.errors import BackendError, InputError
from dualsvm.problem.formulation import Formulation, formulate
from dualsvm.problem.models import classification
from dualsvm.problem.points import LinearPoints
from dualsvm.problem.program import Program

_ONE_AT_A_TIME = threading.RLock()
"""CVXPY is not thread-safe, and neither is diverting stdout or warnings."""


@dataclass(frozen=True)
class CvxpyBackend(Backend):
    """A row of the backend table.

    Attributes:
        name: CVXPY's name for the solver, in lower case.
        package: The distribution that provides it.
        accuracy_options: The solver's options that take the accuracy.
        interrupted: Reads from the solver's raw result whether it caught Ctrl-C.
        stopped_early: Reads from it whether a limit was reached, where CVXPY's status does not say.
    """

    name: str
    package: str
    install: str = ""
    accuracy_options: tuple[str, ...] = ()
    iteration_options: tuple[str, ...] = ()
    time_option: str | None = None
    strategies: tuple[Options, ...] = ({},)
    block_size: int = 160
    interrupted: Callable[[Any], bool] = lambda raw: False
    stopped_early: Callable[[Any], bool] = lambda raw: False

    def version(self) -> str | None:
        try:
            return metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return None

    def unusable(self) -> str | None:
        if self.name.upper() in installed_solvers():
            return None
        return (
            f"installed, but it fails to load; run {self.install}" if self.version() else super().unusable()
        )

    def check_options(self, options: Options, max_iter: int | None = None) -> None:
        if max_iter is not None and not self.iteration_options:
            raise InputError(
                f"dualsvm does not know the name of {self.name}'s iteration limit, so it cannot apply max_iter. "
                "Pass the solver's own option in backend_options."
            )
        if options and not self.unusable():
            two_points = classification(LinearPoints(np.eye(2)), np.array([-1.0, 1.0]), np.ones(2), 1.0)
            try:
                with _quietly():
                    self._call(formulate(two_points), Request(1e-6, options=options))
            except Exception as error:  # Each solver has an exception type of its own for this.
                listed = ", ".join(f"{key}={value!r}" for key, value in options.items())
                raise InputError(
                    f"{self.name} rejects the options {listed} ({_first_line(error)}). Check their names and "
                    "types in that solver's documentation."
                ) from error

    def solve(self, program: Program, request: Request) -> Answer:
        with _quietly(bool(request.options.get("verbose"))):
            form = formulate(program)
            try:
                raw, chain, inverse = self._call(form, request)
                if self.interrupted(raw):
                    raise KeyboardInterrupt
                result = chain.invert(raw, inverse)
            except Exception as error:  # Solvers fail with ValueError, AttributeError and more.
                raise BackendError(f"{self.name} crashed: {_first_line(error)}") from error
            at_limit = result.status == "user_limit" or self.stopped_early(raw)
            if result.status not in ("optimal", "optimal_inaccurate", "user_limit"):
                if at_limit:
                    raise LimitReached(f"{self.name} reached its iteration or time limit with no values")
                if "infeasible" in result.status or "unbounded" in result.status:
                    raise NoSolutionClaim(f"{self.name} reports that the dual is {result.status}")
                raise BackendError(f"{self.name} stopped with a numerical error")
            form.problem.unpack(result)
        iterations = int(result.attr.get("num_iters") or 0)
        seconds = sum(result.attr.get(key) or 0.0 for key in ("setup_time", "solve_time")) or None
        return Answer(form.solution(), result.status == "optimal", iterations, at_limit, seconds=seconds)

    def translate(self, request: Request) -> dict[str, Any]:
        """The request in the solver's own option names."""
        options: dict[str, Any] = dict.fromkeys(self.accuracy_options, request.accuracy)
        if request.seconds is not None and self.time_option:
            options[self.time_option] = max(request.seconds, 1e-3)  # Zero would mean no limit to some.
        if request.max_iter is not None:
            options |= dict.fromkeys(self.iteration_options, request.max_iter)
        return options | dict(request.options)

    def _call(self, form: Formulation, request: Request) -> tuple[Any, Any, Any]:
        """``Problem.solve`` in its three steps, because it hides the raw result that tells Ctrl-C from failure."""
        options = self.translate(request)
        verbose = bool(options.pop("verbose", False))
        data, chain, inverse = form.problem.get_problem_data(self.name.upper(), solver_opts=options)
        return chain.solve_via_data(form.problem, data, verbose=verbose, solver_opts=options), chain, inverse


def installed_solvers() -> list[str]:
    """CVXPY's names for the solvers that it could import."""
    with _quietly():
        from cvxpy.reductions.solvers.defines import INSTALLED_SOLVERS

    return list(INSTALLED_SOLVERS)


@contextmanager
def _quietly(verbose: bool = False) -> Iterator[None]:
    """Solvers print errors and warn of inaccuracy even when not verbose. The certificate speaks for them."""
    with _ONE_AT_A_TIME, redirect_stdout(sys.stderr if verbose else io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
