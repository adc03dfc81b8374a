"""Checks each claim of success against the program that the solver was given, at the accuracy that was asked.

A solve retries a poor answer on a subset of the variables, which can repair a wrong solver's work. So a comparison puts
a ``Referee`` between the solve and the backend, and judges every call by itself.

The test is the one by which QP solvers stop, and that qpbenchmark applies to them. The program minimises ½ αᵀQα + pᵀα
subject to Aα = d, with multipliers λ, and 0 ≤ α ≤ u. An answer is accurate to ε if there are multipliers z ≥ 0 for the
bounds such that

    primal residual    max(|Aα − d|, −α, α − u)      ≤ ε × max(1, |α|, |d|, finite u)
    dual residual      |Qα + p + Aᵀλ − z_low + z_up|  ≤ ε × max(1, |Qα|, |p|, |λ|, ‖α‖₂ / 1000)
    duality gap        z_lowᵀα + z_upᵀ(u − α)         ≤ ε × max(1, |objective|)

Backends do not return z, so they get the z that suits them best. The test uses the solver's own α and λ, and so an
error in its copy of the data shows to first order, where the objective would move only to second order.
"""

import time
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dualsvm.backends.base import Answer, Backend, Request
from dualsvm.errors import BackendError
from dualsvm.formulation import is_factored
from dualsvm.problem import DEFAULT_TOL, Program, Solution, certify, score_error, weight_error

SLACK = 100
"""The factor by which a residual may exceed the accuracy asked for, since solvers differ in norms and scaling."""

_ALPHA_SHARE = 1e-3
"""The factor on ‖α‖₂ in the dual residual's scale. Clarabel's stopping test divides by ‖α‖₂ too, and must pass."""

_PATIENCE = 10
"""A solver that stopped at dualsvm's default iteration limit is called again with this many times that limit."""

_ACCURACIES = np.geomspace(1e-16, 1, 161)
"""The candidates for ε, ten to a decade. ``worst_breach`` bisects them for the least that an answer meets."""

NOT_OPTIMAL = "α is not optimal"


@dataclass(frozen=True)
class Breach:
    """The optimality condition that an answer breaks most, such as "α is below 0", and its relative residual."""

    condition: str
    residual: float

    def __str__(self) -> str:
        return self.condition + (f" (residual {self.residual:.1e})" if np.isfinite(self.residual) else "")


@dataclass
class Referee:
    """Makes one backend's calls on one problem, and judges and records each. It is passed as ``Settings.intercept``.

    Attributes:
        tol: The comparison's tolerance. A residual within it never makes a claim false, whatever accuracy was asked.
        may_repeat: Whether a call may be repeated, to get a claim that can be judged.
        calls: How many times the backend was called.
        seconds: The time inside those calls, by the solver's own clock if it has one.
        repeat_seconds: The time spent on repeated calls that found no fault. It is not charged to the backend.
        first_gap: The relative gap of the first call's answer, on the program or working set that it was given.
        false_claim: What was wrong with the first false claim of success. It ends the solve.
        false_call: The program and the request of that call.
    """

    tol: float = DEFAULT_TOL
    may_repeat: bool = False
    calls: int = 0
    seconds: float = 0.0
    repeat_seconds: float = 0.0
    first_gap: float | None = None
    false_claim: Breach | None = None
    false_call: tuple[Program, Request] | None = None

    def __call__(self, backend: Backend, program: Program, request: Request) -> Answer:
        began = time.perf_counter()
        answer, residual = self._call(backend, program, request)
        inside = self.seconds
        # ``strategies`` are dualsvm's own sets of options for this backend, in the order in which a solve tries them.
        first, last = backend.strategies[0], backend.strategies[-1]
        users = {key: value for key, value in request.options.items() if first.get(key) != value}
        ours = first.keys() - users
        limits = {key: _PATIENCE * first[key] for key in backend.iteration_options if key in ours}
        # The call is repeated, at a high accuracy, in two cases where a wrong solver would go undetected.
        # ``was_spared``: dualsvm's own iteration limit stopped the first call before any claim. ``is_doubtful``: the
        # accuracy asked was looser than the tolerance, as on a working set, and the answer missed it, but by too little
        # to be false. The repeat's answer is used only if it is ``final``, which here means that it is a false claim.
        was_spared = self.calls == 1 and answer.at_limit and limits
        is_doubtful = residual > 2 * request.accuracy > self.tol
        if not self.may_repeat or answer.final or not (was_spared or is_doubtful):
            return answer
        options = {**(last if was_spared else request.options), **limits, **users}
        seconds = request.seconds and max(request.seconds - (time.perf_counter() - began), 0.0) / 4
        again = replace(request, accuracy=self.tol / SLACK, options=options, seconds=seconds)
        began = time.perf_counter()
        with suppress(BackendError):
            if (repeated := self._call(backend, program, again)[0]).final:
                return repeated
        self.seconds, self.repeat_seconds = inside, self.repeat_seconds + time.perf_counter() - began
        return answer

    @np.errstate(all="ignore")  # A wrong answer may hold any numbers.
    def _call(self, backend: Backend, program: Program, request: Request) -> tuple[Answer, float]:
        """The backend's answer and its residual, which is 0 if it claims no success. A false claim is ``final``."""
        began, answer = time.perf_counter(), None
        try:
            answer = backend.solve(program, request)
        finally:
            self.calls += 1
            self.seconds += (answer and answer.seconds) or time.perf_counter() - began
        solution = answer.solution
        if request.start is not None:
            # A decomposition method such as SMO gets a starting α and the gradient there, which includes the variables
            # outside the working set. So p and d are rebuilt from those. It returns no multipliers, and gets the best
            # ones.
            alpha, slope = request.start
            p = program.sign * (slope - program.scores(alpha))
            program = replace(program, p=p, d=program.totals(alpha))
            solution = _with_best_multipliers(program, Solution(solution.alpha, np.zeros(len(program.d))))
        if self.calls == 1:
            self.first_gap = certify(program, solution, self.tol).gap
        if not answer.claims_optimal:
            return answer, 0.0
        allowed = allowed_residual(backend, program, request, self.tol)
        breach = worst_breach(program, solution)
        # An answer that is proven far within the tolerance is right, whatever rounding does to its residuals.
        if breach.residual > allowed and not certify(program, solution, self.tol / SLACK).certified:
            self.false_claim = explained(breach, program, solution, allowed)
            # This referee is pickled between processes. The request's progress callback is reset to the default, since
            # pickling it would take the whole solve along.
            self.false_call = program, replace(request, report=Request.report)
        return replace(answer, final=bool(self.false_claim)), breach.residual


def allowed_residual(backend: Backend, program: Program, request: Request, tol: float) -> float:
    """The residual above which a claim is false: ``SLACK`` times the accuracy asked for, and at least ``tol``.

    If dualsvm cannot set the solver's accuracy, or the user's options set it, that accuracy is taken to be no tighter
    than ``tol``.
    """
    is_overridden = request.options.keys() & getattr(backend, "accuracy_options", ())
    asked = request.accuracy if backend.takes_accuracy and not is_overridden else max(request.accuracy, tol)
    if program.term is not None and any(program.term.cones[2:]):
        # ``cones[2:]`` are the curved cones of the user's convex penalty or constraint. Along one, an objective within
        # ε of the optimum leaves the point only within √ε.
        asked = asked**0.5
    return max(SLACK * asked, tol)


@np.errstate(all="ignore")
def worst_breach(program: Program, solution: Solution) -> Breach:
    """The least ε to which ``solution`` is accurate, and the condition that sets it."""
    alpha, w = solution.alpha, solution.w
    if not (np.abs(np.r_[alpha, solution.multipliers, [] if w is None else w]) < 1e100).all():
        return Breach("the answer is not finite", np.inf)
    size = np.abs(np.r_[1.0, alpha, program.d, program.u[np.isfinite(program.u)]]).max()
    scores = program.scores(alpha, w)
    scale = np.abs(np.r_[1.0, scores, program.p, solution.multipliers]).max()
    scale = float(max(scale, _ALPHA_SHARE * np.linalg.norm(alpha)))
    residuals = {
        "α is below 0": -alpha.min() / size,
        "α is above its upper bound": (alpha - program.u).max() / size,
        "Aα = d does not hold": np.abs(program.totals(alpha) - program.d).max(initial=0) / size,
    }
    if w is not None:
        columns = np.where(program.column_scales > 0, program.column_scales, 1.0)
        implied = np.asarray(program.weights(alpha))
        if program.term is not None:
            implied = implied - program.term.check(w, solution.term, 1.0).s
        # Z has the signed training rows, and w = Zᵀα. Under an L1 penalty, α does not determine w, and the dual has a
        # box on Zᵀα instead.
        mismatch = np.abs(implied) - program.l1 if program.l1 else np.abs(w - implied)
        sizes = np.maximum(size * columns, np.maximum(np.abs(w).max(), scale))
        link = "|Zᵀα| ≤ 1" if program.l1 else "w = Zᵀα"
        residuals[f"{link} does not hold"] = ((mismatch - weight_error(program, alpha)) / sizes).max()

    gradient = program.reduced_gradient(scores, solution.multipliers, alpha)
    z = np.abs(gradient) - score_error(program, alpha, w if is_factored(program) else None)
    room = np.where(gradient > 0, alpha, program.u - alpha)
    objective = alpha @ ((program.sign * scores + program.delta * alpha) / 2 + program.p)

    def is_met(accuracy: float) -> bool:
        """Whether the gap is small enough after z and α are shifted by the residuals that ``accuracy`` allows."""
        left = (z > accuracy * scale) & (room > accuracy * size)
        gap = (z[left] - accuracy * scale) @ (room[left] - accuracy * size)
        return bool(gap <= accuracy * max(1.0, abs(float(objective))))

    optimality = _ACCURACIES[min(bisect_left(_ACCURACIES, True, key=is_met), len(_ACCURACIES) - 1)]
    condition = max(residuals, key=residuals.__getitem__)
    # An infeasible α is usually not optimal either, and then infeasibility is the more useful thing to report.
    if residuals[condition] < optimality / SLACK:
        condition = NOT_OPTIMAL
    return Breach(condition, float(max(optimality, *residuals.values())))


def explained(breach: Breach, program: Program, solution: Solution, allowed: float) -> Breach:
    """``breach``, reworded to name the multipliers if other multipliers would make the same α optimal."""
    if breach.condition != NOT_OPTIMAL or program.is_extended:
        return breach
    negated = replace(solution, multipliers=-solution.multipliers)
    best = _with_best_multipliers(program, solution)
    for other, fault in ((negated, "has the wrong sign"), (best, "is wrong")):
        if worst_breach(program, other).residual <= min(allowed, breach.residual / SLACK):
            return replace(breach, condition=f"α is optimal, but the equality's multiplier {fault}")
    return breach


def _with_best_multipliers(program: Program, solution: Solution) -> Solution:
    """``solution`` with the λ that gives its α the least duality gap.

    A variable's share of the gap is piecewise linear in its equality's λ, with a kink where its reduced gradient is
    zero. So the best λ is a weighted median of the kinks.
    """
    alpha = np.clip(solution.alpha, 0.0, program.u)
    r = program.reduced_gradient(program.scores(solution.alpha, solution.w), 0 * program.d, alpha)
    kinks, room = -program.sign * r, np.minimum(program.u - alpha, alpha.sum() or 1.0)
    descent = np.where(program.sign > 0, room, alpha)  # How steeply each variable's gap falls up to its kink.
    best = []
    for members in map(np.flatnonzero, program.members):
        order = members[np.argsort(kinks[members])]
        place = np.searchsorted(np.cumsum((alpha + room)[order]), descent[order].sum())
        best.append(kinks[order[min(place, len(order) - 1)]] if len(order) else 0.0)
    return replace(solution, multipliers=np.array(best))
