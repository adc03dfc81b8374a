"""One backend on one problem: its raw answer, the status that this earns, and the refined answer."""

import math
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from dualsvm.backends.base import Kind
from dualsvm.backends.table import find_backend
from dualsvm.comparison.claims import Referee
from dualsvm.comparison.isolation import Watch
from dualsvm.comparison.plan import Plan
from dualsvm.errors import BackendError, UnavailableError
from dualsvm.estimators.base import build_problems
from dualsvm.estimators.classifiers import SVC
from dualsvm.estimators.problems import Problem
from dualsvm.problem.certificate import certify
from dualsvm.problem.kernels import LinearKernel, RBFKernel
from dualsvm.problem.program import Program, Solution
from dualsvm.solve.result import Result
from dualsvm.solve.route import refine_result, solve_raw
from dualsvm.solve.settings import Settings

Status = Literal["ok", "inaccurate", "failed", "infeasible", "unavailable"]


@dataclass(frozen=True)
class Outcome:
    """One backend's result on one problem.

    Attributes:
        backend: Its name, with the label of a variant.
        version: Its version, if it is installed.
        status: Earned by the raw answer alone.
        reason: Why the status is not ``ok``.
        times: For each run, the time to the raw answer and its certificate, and the part spent in the solver.
        default_accuracy: Whether dualsvm has no way to tell this solver what accuracy to reach.
        interrupted: Whether Ctrl-C came before it had finished.
        log: Its calls, and any false claim of success among them.
        raw: The backend's own answer.
        final: That answer refined, or as it was if refinement stopped short.
        crashed: Whether it ended in an exception, as opposed to giving up.
        alpha_unique: Whether only one α is optimal. This and the next two are None if unrefined.
        b_range: The least and the greatest optimal intercept.
        condition: Rounding may move the refined answer by about this many times float64's epsilon.
    """

    backend: str
    version: str | None
    status: Status
    reason: str | None = None
    times: tuple[tuple[float, float], ...] = ()
    default_accuracy: bool = False
    interrupted: bool = False
    raw: Result | None = None
    final: Result | None = None
    crashed: bool = False
    alpha_unique: bool | None = None
    b_range: tuple[float, float] | None = None
    condition: float | None = None
    log: Referee = field(default_factory=Referee)

    @classmethod
    def failed(cls, name: str, settings: Settings, **fields: Any) -> "Outcome":
        backend = find_backend(settings.backend)
        return cls(name, backend.version(), "failed", default_accuracy=not backend.takes_accuracy, **fields)

    @property
    def seconds(self) -> float | None:
        """The median time of its runs."""
        return statistics.median(whole for whole, _ in self.times) if self.times else None

    @property
    def solver_seconds(self) -> float | None:
        """The median time inside the solver."""
        return statistics.median(own for _, own in self.times) if self.times else None

    @property
    def iterations(self) -> int:
        """Over all its calls. Zero if it gave no answer, or does not count them."""
        return int(self.raw.iterations) if self.raw else 0

    @property
    def ran(self) -> bool:
        return self.status != "unavailable"

    @property
    def correct(self) -> bool:
        return self.status in ("ok", "infeasible")

    @property
    def claims_success(self) -> bool:
        return self.raw is not None and (self.raw.claims_optimal or bool(self.log.false_claim))

    def given_no_solution(self) -> "Outcome":
        """The outcome once a ray has proven that there is no solution: giving up was then right."""
        if self.crashed or not self.ran:
            return self
        unsolved = replace(self, final=None, alpha_unique=None, b_range=None, condition=None)
        if self.claims_success:
            reason = "it claimed success on a problem that has no solution"
            return replace(unsolved, status="inaccurate", reason=reason)
        return replace(unsolved, status="infeasible", reason="there is no solution", raw=None)

    def to_dict(self, problem: Problem) -> dict[str, Any]:
        raw, final = self.raw, self.final
        w, b = problem.w_and_b(final.solution) if final else (None, None)
        return {
            "status": self.status,
            "reason": self.reason,
            "version": self.version,
            "seconds": self.seconds,
            "seconds_min": min((whole for whole, _ in self.times), default=None),
            "seconds_max": max((whole for whole, _ in self.times), default=None),
            "solver_seconds": self.solver_seconds,
            "runs": len(self.times),
            "default_accuracy": self.default_accuracy,
            "calls": self.log.calls,
            "first_gap": self.log.first_gap,
            "raw_gap": raw and raw.certificate.gap,
            "gap": final and final.certificate.gap,
            "objective": final and final.certificate.dual,
            "alpha": final and problem.alpha(final.solution),
            "w": w,
            "b": b,
            "multipliers": final and problem.reported(final.solution).multipliers,
            "raw_violation": raw and raw.certificate.violation,
            "claims_success": self.claims_success,
            "iterations": raw and raw.iterations,
            "in_blocks": raw and raw.in_blocks,
            "unrefined": final and final.unrefined,
            "condition": self.condition,
        }


_SECONDS_IF_INFEASIBLE = 2.0
"""On a problem proven to have no solution, a backend gets only long enough to show a false claim."""
_GRACE_SECONDS = 5.0
"""In isolation, a solve is killed once it has taken its time limit and half as much again, plus this."""
_SECONDS_TO_COMPILE = 600.0


def run_backend(
    name: str,
    program: Program,
    settings: Settings,
    plan: Plan,
    has_no_solution: bool,
    watch: Watch = lambda seconds: None,
) -> Outcome:
    """Solve on ``settings.backend`` with no fallback, then refine. Only Ctrl-C is raised.

    Of repeated runs, the first that is not ``ok`` is the last, and stands for them all.
    """
    allowed, times = 1.5 * (settings.time_limit or math.inf) + _GRACE_SECONDS, list[tuple[float, float]]()
    if has_no_solution:
        settings = replace(settings, time_limit=min(settings.time_limit or np.inf, _SECONDS_IF_INFEASIBLE))
    for _ in range(plan.repeat):
        outcome = _run_once(name, program, settings, plan.single_call, watch, allowed)
        times += outcome.times
        if outcome.status != "ok":
            break
    watch(math.inf)
    if outcome.reason and len(times) > 1:
        outcome = replace(outcome, reason=f"on run {len(times)} of {plan.repeat}, {outcome.reason}")
    outcome = replace(outcome, times=tuple(times))
    return (
        outcome if has_no_solution or not outcome.raw else _refined(program, outcome, outcome.raw, settings)
    )


def _run_once(
    name: str, program: Program, settings: Settings, single_call: bool, watch: Watch, allowed: float
) -> Outcome:
    blank, began = (
        Outcome.failed(name, settings, log=Referee(settings.tol, not single_call)),
        time.perf_counter(),
    )
    try:
        if refusal := find_backend(settings.backend).refusal(program):
            raise UnavailableError(refusal)
        _warm_up(settings.backend, program, watch, allowed)
        watch(allowed)
        began = time.perf_counter()
        raw = solve_raw(program, replace(settings, intercept=blank.log, single_call=single_call))
    except UnavailableError as error:
        return replace(blank, status="unavailable", reason=str(error))
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # A panic in a solver written in Rust is not an Exception.
        seconds, expected = time.perf_counter() - began, isinstance(error, BackendError)
        reason = str(error) if expected else f"{name} crashed: {type(error).__name__}: {error}"
        if seconds >= (settings.time_limit or np.inf):
            reason = f"the time limit of {settings.time_limit:g} s ran out: {reason}"
        crashed = not expected or bool(error.__cause__)
        return replace(blank, reason=reason, times=((seconds, blank.log.seconds),), crashed=crashed)
    seconds = time.perf_counter() - began
    fault, times = _shortfall(raw, blank.log, seconds, settings), ((seconds, blank.log.seconds),)
    return replace(blank, status="inaccurate" if fault else "ok", reason=fault, times=times, raw=raw)


def _shortfall(raw: Result, log: Referee, seconds: float, settings: Settings) -> str | None:
    """Why the raw answer does not earn ``ok``, or None if it does."""
    reason = raw.certificate.reason
    if reason and seconds >= (settings.time_limit or np.inf):
        return f"the time limit of {settings.time_limit:g} s cut it off, and {reason}"
    if log.false_claim:
        return f"it claimed success, but {log.false_claim}, in call {log.calls}, on {log.size:,} variables"
    if not reason:
        return None
    if raw.at_limit:
        return f"a limit on its iterations or time cut it off, and {reason}"
    return f"it claimed success, but {reason}" if raw.claims_optimal else reason


def _refined(program: Program, outcome: Outcome, raw: Result, settings: Settings) -> Outcome:
    try:
        # Refinement counts its work. With a clock on it too, the verdict would depend on the machine's load.
        final = refine_result(program, raw, replace(settings, time_limit=None))
        alpha_unique = final.alpha_unique
    except Exception as error:  # A wild answer must not take the other backends' rows with it.
        return replace(outcome, final=replace(raw, unrefined=f"{type(error).__name__}: {error}"))
    return replace(
        outcome,
        final=replace(final, refinement=None),  # It holds a factorisation, too large to keep for every row.
        alpha_unique=alpha_unique,
        b_range=final.b_range,
        condition=final.refinement.condition if final.refinement else None,
    )


def _warm_up(backend: str, program: Program, watch: Watch, allowed: float) -> None:
    """Keep imports and compilation, the backend's and the kernel's, out of the measured time."""
    kernel = (LinearKernel if program.linear else RBFKernel).name
    watch(math.inf)
    for each in (program, _toy(kernel)):
        alpha = np.minimum(np.arange(len(each)) < 2, each.u)
        certify(each, Solution(alpha, np.zeros(len(each.d)), each.weights(alpha)))
    watch(allowed + (0 if find_backend(backend).kind is Kind.DIRECT else _SECONDS_TO_COMPILE))
    _solve_toy(backend, kernel)


@cache
def _toy(kernel: str) -> Program:
    return build_problems(SVC(kernel=kernel), [[0, 0], [0, 1], [2, 0], [3, 1]], [0, 0, 1, 1])[0].program


@cache
def _solve_toy(backend: str, kernel: str) -> None:
    with suppress(Exception):  # If the backend is broken, the real solve will say how.
        solve_raw(_toy(kernel), Settings(backend=backend))
