"""The solves of a comparison: each backend's raw answer, status and refined answer, and the estimator's own fit.

The raw answer is the one that the backend returns. Refinement takes it to the exact optimum by an active-set method.
"""

import math
import statistics
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

import numpy as np
from sklearn.base import clone

from dualsvm._util import EPS
from dualsvm.backends.cvxpy_solvers import installed_solvers
from dualsvm.backends.table import find_backend
from dualsvm.comparison.answers import weights_and_intercepts
from dualsvm.comparison.claims import Referee
from dualsvm.comparison.document import fields_of
from dualsvm.comparison.isolation import Lost, Watch
from dualsvm.comparison.plan import Study
from dualsvm.errors import BackendError, InputError, UnavailableError
from dualsvm.estimators import SVC, Problem, build_problems, by_pair, reported_sign
from dualsvm.matrices import dense
from dualsvm.problem import Program, Solution
from dualsvm.solve import Result, Settings, distance, refine_result, solve_program, solve_raw, weight_gap

Status = Literal["ok", "inaccurate", "failed", "timed out", "infeasible", "unavailable"]

_GRACE_SECONDS = 5.0
"""In an isolated worker process, a solve is killed after 1.5 times its time limit plus this many seconds."""


@dataclass(frozen=True)
class Outcome:
    """One backend's result on one problem.

    Attributes:
        backend: Its name, with any label that marks a variant with other options, as in "osqp:loose".
        version: Its version, if it is installed.
        status: Determined by the raw answer alone.
        reason: Why the status is not ``ok``.
        times: For each run, the time to the raw answer and its certificate, and the part spent in the solver.
        default_accuracy: Whether dualsvm has no way to tell this solver what accuracy to reach.
        interrupted: Whether Ctrl-C came before it had finished.
        raw: The backend's own answer.
        final: If the status is ``ok``, that answer refined, or as it was if refinement stopped short.
        crashed: Whether it ended in an unexpected exception or the death of its process, as opposed to giving up.
        alpha_unique: Whether only one α is optimal. This and the next three are None if unrefined.
        w_unique: Whether only one w is optimal, which only an L1 penalty leaves open.
        b_range: The least and the greatest optimal intercept.
        condition: Rounding may move the refined answer by about this many times float64's epsilon.
        log: The record of the calls to the backend, and of any false claim of success among them.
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
    w_unique: bool | None = None
    b_range: tuple[float, float] | None = None
    condition: float | None = None
    log: Referee = field(default_factory=Referee)

    @classmethod
    def failed(cls, name: str, settings: Settings, **fields: Any) -> "Outcome":
        backend = find_backend(settings.backend)
        return cls(name, backend.version(), "failed", default_accuracy=not backend.takes_accuracy, **fields)

    def timed_out(self, limit: float, flag: str = "--time-limit") -> "Outcome":
        reason = f"unfinished at the time limit of {limit:g} s; raise {flag}"
        return replace(self, status="timed out", reason=reason)

    def after_loss(self, lost: Lost) -> "Outcome":
        """This outcome, which has no answer yet, filled in for a solve whose process died or was killed."""
        if lost.timed_out:
            return replace(self, status="timed out", reason=f"{lost.reason}; raise --time-limit")
        return replace(self, reason=lost.reason, crashed=True)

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
        """The backend's iterations over all its calls. Zero if it gave no answer, or does not count them."""
        return int(self.raw.iterations) if self.raw else 0

    @property
    def ran(self) -> bool:
        return self.status != "unavailable"

    @property
    def correct(self) -> bool:
        return self.status in ("ok", "infeasible")

    @property
    def wrong(self) -> bool:
        return self.status in ("inaccurate", "failed")

    @property
    def claims_success(self) -> bool:
        claimed = self.raw and self.raw.claims_optimal and self.status != "timed out"
        return bool(claimed or self.log.false_claim)

    @property
    def shown(self) -> Result | None:
        """The answer that reports show: the refined one if it is ``ok``, and otherwise the backend's own."""
        return self.final or self.raw

    def given_no_solution(self) -> "Outcome":
        """This outcome on a problem proven infeasible, where a claim of success is wrong and giving up is right."""
        if self.crashed or not self.ran:
            return self

        if self.claims_success:
            reason = "it claimed success on a problem that has no solution"
            return replace(self, status="inaccurate", reason=reason, final=None)
        return replace(self, status="infeasible", reason="there is no solution", raw=None, final=None)

    @np.errstate(all="ignore")  # A wrong answer may hold any numbers.
    def to_dict(self, problem: Problem) -> dict[str, Any]:
        raw, shown = self.raw, self.shown
        w, b = problem.w_and_b(shown.solution) if shown else (None, None)
        return {
            **fields_of(self, "status", "reason", "version", "seconds", "solver_seconds"),
            **fields_of(self, "default_accuracy", "claims_success", "condition"),
            **fields_of(self.log, "calls", "first_gap"),
            "seconds_min": min((whole for whole, _ in self.times), default=None),
            "seconds_max": max((whole for whole, _ in self.times), default=None),
            "runs": len(self.times),
            "raw_gap": raw and raw.certificate.gap,
            "gap": shown and shown.certificate.gap,
            "objective": shown and shown.certificate.dual,
            "alpha": shown and problem.alpha(shown.solution),
            "w": w,
            "b": b,
            "multipliers": shown and problem.reported(shown.solution).multipliers,
            "raw_violation": raw and raw.certificate.violation,
            "iterations": raw and raw.iterations,
            "in_blocks": raw and raw.in_blocks,
            "unrefined": self.final.unrefined if self.final else raw and "it is the backend's own answer",
        }


def seconds_until_killed(time_limit: float | None) -> float:
    return 1.5 * (time_limit or math.inf) + _GRACE_SECONDS


def solve_alone(name: str, program: Program, settings: Settings, watch: Watch, repeat: int = 1) -> Outcome:
    """Solve on ``settings.backend`` with no fallback and no refinement. Any error but Ctrl-C becomes the status.

    Of repeated runs, the first that is not ``ok`` ends the repeats and is the one reported. ``watch`` is told the
    seconds after which an isolated worker is to be killed.
    """
    installed_solvers()  # Importing CVXPY must not count as a hang.
    watch(seconds_until_killed(settings.time_limit))
    _warm_up(settings.backend)
    times = list[tuple[float, float]]()
    for _ in range(repeat):
        watch(seconds_until_killed(settings.time_limit))
        outcome = _solve_once(name, program, settings)
        times += outcome.times
        if outcome.status != "ok":
            break
    watch(math.inf)
    prefix = f"on run {len(times)} of {repeat}, " if len(times) > 1 else ""
    return replace(outcome, times=tuple(times), reason=outcome.reason and prefix + outcome.reason)


def _solve_once(name: str, program: Program, settings: Settings) -> Outcome:
    log, began = Referee(settings.tol, may_repeat=not settings.single_call), time.perf_counter()
    outcome = Outcome.failed(name, settings, log=log)
    try:
        if refusal := find_backend(settings.backend).refusal(program):
            raise UnavailableError(refusal)
        began = time.perf_counter()
        raw = solve_raw(program, replace(settings, intercept=log))
    except UnavailableError as error:
        return replace(outcome, status="unavailable", reason=str(error))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A panic in a solver written in Rust is not an Exception.
        gave_up = isinstance(error, BackendError)
        reason = str(error) if gave_up else f"{name} crashed: {type(error).__name__}: {error}"
        outcome = replace(outcome, reason=reason, crashed=not gave_up or bool(error.__cause__))
    else:
        fault = _fault(raw, log)
        outcome = replace(outcome, status="inaccurate" if fault else "ok", reason=fault, raw=raw)
    seconds = time.perf_counter() - began
    outcome = replace(outcome, times=((seconds - log.repeat_seconds, log.seconds),))
    limit, flag = _time_limit(name, settings)
    if outcome.wrong and seconds >= limit and not (log.false_claim or outcome.crashed):
        return replace(outcome.timed_out(limit, flag), times=((seconds, log.seconds),))
    return outcome


def _time_limit(name: str, settings: Settings) -> tuple[float, str]:
    """The seconds that the backend may take, and the flag that sets them."""
    backend = find_backend(settings.backend)
    options = {backend.spelling(key): value for key, value in settings.options.get(backend.name, {}).items()}
    own = options.get(backend.time_option or "") or math.inf, f"--option {name}.{backend.time_option}"
    return min((settings.time_limit or math.inf, "--time-limit"), own, key=lambda limit: limit[0])


def _fault(raw: Result, log: Referee) -> str | None:
    """Why the raw answer is not ``ok``, or None if it is."""
    if log.false_call:
        breach, place = str(log.false_claim), f"call {log.calls}, on {len(log.false_call[0]):,} variables"
        return f"it claimed success, {'and' if ', but ' in breach else 'but'} {breach}; that was {place}"
    if not (reason := raw.certificate.reason):
        return None
    if raw.at_limit:
        return f"a limit on its iterations or time cut it off, and {reason}"
    if raw.claims_optimal:
        return f"its residuals are within the accuracy that was asked, but {reason}"
    return f"it did not claim success, and {reason}"


def with_refined_answer(outcome: Outcome, program: Program, settings: Settings) -> Outcome:
    """``outcome`` with its refined answer as ``final``, if its status is ``ok``.

    Other answers are left alone, since refinement can repair a wrong one, which would hide the backend's fault.
    """
    if outcome.raw is None or outcome.status != "ok":
        return outcome
    try:
        # Refinement has a budget of operations. With a clock too, the verdict would depend on the machine's load.
        final = refine_result(program, outcome.raw, replace(settings, time_limit=None, as_given=False))
        facts = fields_of(final, "alpha_unique", "w_unique", "b_range")
    except Exception as error:  # The other backends' rows must still be reported.
        return replace(outcome, final=replace(outcome.raw, unrefined=f"{type(error).__name__}: {error}"))
    condition = final.refinement.condition if final.refinement else None
    # The refinement holds a factorisation, which is too large to keep for every row of the report.
    return replace(outcome, final=replace(final, refinement=None), condition=condition, **facts)


@cache
def _warm_up(backend: str) -> None:
    """Solve four rows, so that imports stay out of the measured time."""
    (toy,) = build_problems(SVC(kernel="linear"), [[0, 0], [0, 1], [2, 0], [3, 1]], [0, 0, 1, 1])
    _solve_once(backend, toy.program, Settings(backend=backend))


# The estimator's own fit. The backends get one program each, whereas a fit chooses its backend, solves all class
# pairs together and assembles a model, so it can be wrong where they are right.


def fit_outcomes(study: Study, problems: list[Problem], settings: Settings, watch: Watch) -> list[Outcome]:
    """Fit a copy of the estimator, and give an outcome for each problem, with the fit's answer as ``final``.

    The status is ``ok`` if there is an answer, and ``infeasible`` if the fit refused the data with ``InputError``.
    Otherwise it is ``unavailable``, ``timed out`` or ``failed``. Only Ctrl-C is raised.
    """
    limit, began = settings.time_limit and settings.time_limit * len(problems), time.perf_counter()
    blank, results = Outcome("fit", None, "failed"), list[Result]()
    changes = {"tol": settings.tol, "time_limit": limit, "probability": False, "n_jobs": None}
    watch(seconds_until_killed(limit))
    try:
        if study.program is not None:
            found = solve_program(study.program, Settings(tol=settings.tol, time_limit=limit))
            results = [replace(found, refinement=None)]
        else:
            model = clone(study.estimator)
            model.set_params(**{name: changes[name] for name in changes.keys() & model.get_params()})
            with warnings.catch_warnings(action="ignore"):  # The report says whether the fit is certified.
                results = list(_results_of(model.fit(study.X, study.y, **study.fit_params), problems))
    except Exception as error:
        status: Status = "infeasible" if isinstance(error, InputError) else "failed"
        status = "unavailable" if isinstance(error, UnavailableError) else status
        blank = Outcome("fit", None, status, f"it raised {type(error).__name__}: {str(error).rstrip('.')}")
    watch(math.inf)
    is_finished = results and all(each.certificate.certified and each.refined for each in results)
    if limit and not is_finished and time.perf_counter() - began >= limit:
        blank, results = blank.timed_out(limit), []
    return [replace(blank, status="ok", final=each) for each in results] or [blank] * len(problems)


def _results_of(model: Any, problems: list[Problem]) -> Iterator[Result]:
    """For each problem: the α of its rows, b as the only multiplier, and w, all in the program's sign and scale."""
    count, linear = len(problems), problems[0].program.linear
    alphas, scales = np.reshape(model.alpha_, (count, -1, problems[0].n_samples)), np.ones(count)
    # ν-SVC's ``dual_coef_``, w and b are divided by its margin ρ, and ``alpha_`` is not. Their ratio gives ρ.
    if model.spec.name == "nu-svc":
        coefficients = by_pair(dense(model.dual_coef_), model.n_support_)
        scales = alphas.sum(axis=(1, 2)) / abs(coefficients).sum(axis=1)
    w = weights_and_intercepts(model, problems)[0] if linear else None
    b = reported_sign(count) * model.intercept_
    for k, (problem, certificate) in enumerate(zip(problems, model.certificates_, strict=False)):
        own_w = None if w is None else scales[k] * w[k]
        solution = Solution(alphas[k][:, problem.rows].ravel(), scales[k] * b[[k]], own_w)
        yield Result(solution, certificate, model.backend_, unrefined=model.unrefined_)


# Whether two refined answers are the same.

_ROUNDINGS = 16
"""Rounding may put two answers this many times condition number × machine epsilon apart, as that is an estimate."""


def rounding_reach(*conditions: float | None) -> float:
    """How far apart, relatively, rounding alone can put refined answers with these condition numbers."""
    return _ROUNDINGS * EPS * max((each for each in conditions if each is not None), default=0.0)


def conflict(program: Program, one: Result, other: Result, condition: float | None, tol: float) -> bool:
    """Whether two answers differ by more than ``tol``, with nothing to excuse it.

    A difference is excused if rounding at the condition number ``condition`` can explain it, or if ``one`` is certified
    and either answer is unrefined. Even then, w must match within the bounds that the two certificates prove.
    """
    if (difference := distance(program, one.solution, other.solution).worst) <= tol:
        return False
    is_unrefined = one.certificate.certified and not (one.refined and other.refined)
    excused = is_unrefined or difference <= rounding_reach(condition)
    proven = one.certificate.w_error + other.certificate.w_error
    return not (excused and weight_gap(program, one.solution, other.solution) <= proven)
