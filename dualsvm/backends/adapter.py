"""Any CVXPY solver as a backend."""

import _thread
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from numbers import Integral
from typing import Any

import numpy as np

from dualsvm.backends.base import Answer, Backend, Costs, LimitReached, NoSolutionClaim, Options, Request
from dualsvm.backends.quiet import quietly
from dualsvm.errors import BackendError, InputError
from dualsvm.forking import loading
from dualsvm.kernels.operators import FactorOperator
from dualsvm.problem.formulation import Formulation, formulate
from dualsvm.problem.models import classification
from dualsvm.problem.program import Program

_MOST_ITERATIONS = 2_000_000_000
"""The largest integer that Gurobi takes. The others count in 32 bits too."""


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

    through_cvxpy = True

    name: str
    package: str
    install: str = ""
    costs: Costs = Backend.costs
    first_order: bool = False
    accuracy_options: tuple[str, ...] = ()
    iteration_options: tuple[str, ...] = ()
    time_option: str | None = None
    strategies: tuple[Options, ...] = ({},)
    working_set_size: int = 160
    interrupted: Callable[[Any], bool] = lambda raw: False
    stopped_early: Callable[[Any], bool] = lambda raw: False

    @property
    def takes_accuracy(self) -> bool:  # type: ignore[override]
        return bool(self.accuracy_options)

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
        super().check_options({}, max_iter)
        if options and not self.unusable():
            two_points = classification(FactorOperator(np.eye(2)), np.array([-1.0, 1.0]), np.ones(2), 1.0)
            try:
                with quietly():
                    self._call(formulate(two_points), self.translate(Request(1e-6, options=options)))
            except Exception as error:  # Each solver has an exception type of its own for this.
                listed = ", ".join(f"{key}={value!r}" for key, value in options.items())
                raise InputError(
                    f"{self.name} rejects the options {listed} ({_first_line(error)}). Check their names and "
                    "types in that solver's documentation."
                ) from error

    def solve(self, program: Program, request: Request) -> Answer:
        options = self.translate(request)
        with quietly(self.is_verbose(options)):
            form = formulate(program)
            result, status = self._attempt(form, options)
            form.problem.unpack(result)
        iterations = int(result.attr.get("num_iters") or 0)
        seconds = sum(result.attr.get(key) or 0.0 for key in ("setup_time", "solve_time"))
        # Clarabel and OSQP call an answer inaccurate, and name no limit, if it was nearly good when they met one.
        used = [(self.time_option or "", seconds), *((key, iterations) for key in self.iteration_options)]
        met = any(0 < options.get(key, 0) <= amount for key, amount in used)
        at_limit = status == "user_limit" or (status != "optimal" and met)
        return Answer(form.solution(), status == "optimal", iterations, at_limit, seconds=seconds or None)

    def translate(self, request: Request) -> dict[str, Any]:
        """The request in the solver's own option names."""
        options: dict[str, Any] = dict.fromkeys(self.accuracy_options, request.accuracy)
        if request.seconds is not None and self.time_option:
            options[self.time_option] = max(request.seconds, 1e-3)  # Zero would mean no limit to some.
        if request.max_iter is not None:
            options |= dict.fromkeys(self.iteration_options, request.max_iter)
        options |= {self.spelling(key): value for key, value in request.options.items()}
        for key in self.iteration_options:
            if isinstance(options.get(key), Integral):
                options[key] = min(int(options[key]), _MOST_ITERATIONS)
        return options

    def is_verbose(self, options: Options) -> bool:
        return bool(options.get("verbose"))

    def status(self, raw: Any, reported: str) -> str:
        """How the solver ended, in CVXPY's words, given its raw result and the status that CVXPY read from it."""
        return "user_limit" if self.stopped_early(raw) else reported

    def run_solver(self, solver: Any, data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
        """The raw result of CVXPY's ``solver`` on the matrices in ``data``."""
        return solver.solve_via_data(data, False, verbose, options)

    def _attempt(self, form: Formulation, options: dict[str, Any]) -> tuple[Any, str]:
        """CVXPY's result and its status, if it has values."""
        status, result = "solver_error", None
        try:
            raw, chain, inverse, seconds = self._call(form, options)
            if self.interrupted(raw):
                if threading.current_thread() is not threading.main_thread():
                    _thread.interrupt_main()  # The solver took a signal that was meant for the main thread.
                raise KeyboardInterrupt
            status = self.status(raw, status)
            result = chain.invert(raw, inverse)
            status = self.status(raw, result.status)
            # Not every solver has a clock.
            result.attr["solve_time"] = result.attr.get("solve_time") or seconds
        except Exception as error:  # Solvers fail with ValueError, AttributeError and more.
            if status != "user_limit":  # At a limit, Gurobi can have α but no multipliers to read.
                raise BackendError(f"{self.name} crashed: {_first_line(error)}") from error
        if result is not None and result.status in ("optimal", "optimal_inaccurate", "user_limit"):
            return result, status
        if status == "user_limit":
            raise LimitReached(f"{self.name} reached its iteration or time limit with no values")
        if "infeasible" in status or "unbounded" in status:
            raise NoSolutionClaim(f"{self.name} reports that the dual is {status}")
        raise BackendError(f"{self.name} stopped with a numerical error")

    def _call(self, form: Formulation, options: dict[str, Any]) -> tuple[Any, Any, Any, float]:
        """``Problem.solve`` in its three steps, because it hides the raw result that tells Ctrl-C from failure."""
        options = dict(options)
        verbose = bool(options.pop("verbose", False))
        data, chain, inverse = form.problem.get_problem_data(self.name.upper(), solver_opts=options)
        began = time.perf_counter()
        raw = self.run_solver(chain.solver, data, verbose, options)
        return raw, chain, inverse, time.perf_counter() - began


def installed_solvers() -> list[str]:
    """CVXPY's names for the solvers that it could import."""
    with quietly(), loading:
        from cvxpy.reductions.solvers.defines import INSTALLED_SOLVERS

    return list(INSTALLED_SOLVERS)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
