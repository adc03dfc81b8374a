"""The proof of optimality, from the program and the returned numbers alone.

For any w and λ, and any feasible α, weak duality gives D(α) ≤ optimum ≤ P(w, λ), where

    P = ½‖w‖² + λᵀd + Σⱼ uⱼ max(0, −rⱼ)        D = −½ αᵀQα − pᵀα

So a small P − D shows that both are nearly optimal, whoever computed them and whatever they claimed.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from dualsvm.arrays import EPS, Floats
from dualsvm.problem.program import NO_EQUALITY, Program, Solution
from dualsvm.problem.rounding import score_error, weight_error
from dualsvm.problem.tallies import Part, Repair, Tallier, Tally

DEFAULT_TOL = 1e-6

MOST_ROUNDING = 1e-4
"""If rounding could hide a relative gap above this, float64 cannot tell whether the answer is right."""

CONDITIONS = {
    "box": "0 ≤ α ≤ u",
    "equality": "the equality constraint on α",
    "weights": "w = Σ αᵢ yᵢ xᵢ",
    "margin": "the hard margin",
    "side": "a side constraint",
}


@dataclass(frozen=True)
class Certificate:
    """What is proven about an answer.

    Attributes:
        primal: P, an upper bound on the optimal objective.
        dual: D, a lower bound on it.
        gap: ``absolute_gap`` relative to the objective, or to the data's scale if the optimum is zero.
        absolute_gap: P − D. It is negative only if it is so beyond rounding, which fails.
        w_error: A bound on the distance from w to the optimal w, in the kernel's norm.
        violation: The worst of ``violations``.
        certified: Whether the gap and the violation are both within ``tol``.
        tol: The tolerance that was asked for.
        rounding: How much of ``absolute_gap`` float64 may account for.
        violations: The scaled breach of each condition, under the keys of ``CONDITIONS``.
        reason: Which condition fails, or None for a certified answer.
    """

    primal: float
    dual: float
    gap: float
    absolute_gap: float
    w_error: float
    violation: float
    certified: bool
    tol: float = DEFAULT_TOL
    rounding: float = 0.0
    violations: dict[str, float] = field(default_factory=dict)
    reason: str | None = None

    @property
    def badness(self) -> tuple[bool, float]:
        """A key that sorts certificates from best to worst."""
        return not self.certified, max(abs(self.gap), self.violation)

    def __bool__(self) -> bool:
        """So that ``assert model.certificate_`` can fail."""
        return bool(self.certified)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        figures = f"primal {self.primal:.10g}, dual {self.dual:.10g}, gap {self.gap:.1e}"
        if self.certified:
            return f"certified: {figures}, violation {self.violation:.1e}"
        return f"not certified: {self.reason} ({figures})"


def certify(program: Program, solution: Solution, tol: float = DEFAULT_TOL) -> Certificate:
    """Check ``solution`` against ``program``. No solver's status and no cached gradient is consulted."""
    with np.errstate(invalid="ignore", over="ignore"):
        w = program.weights(solution.alpha) if solution.w is None else solution.w
    whole = Part(program, replace(solution, w=w))
    return certify_parts(program, lambda count, *given: count(whole, *given), solution.multipliers, w, tol)


def certify_parts(
    outline: Program, tally: Tallier, multipliers: Floats, w: Floats | None, tol: float
) -> Certificate:
    """The certificate of a program whose variables, and their α, are known only through ``tally``.

    ``outline`` is the program, or any smaller one with the same ``d``, the same range in each feature and
    the same range of ``p`` for each sign.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        sizes = tally(Part.sizes)
    numbers = (sizes["largest"], multipliers, () if w is None else w)
    if not all(np.abs(each).max(initial=0) < 1e100 for each in numbers):
        reason = "the answer holds numbers that are not finite"
        return Certificate(np.inf, -np.inf, np.inf, np.inf, np.inf, np.inf, False, tol, reason=reason)

    noise = None if w is None else float(score_error(outline, sizes["size"], w))
    terms = tally(Part.objectives, _repairs(outline, tally, sizes), noise)
    rounding = float(terms["rounding"])
    if w is None:
        squared_norm, dual_squared_norm = float(terms["squared norm"]), float(terms["dual squared norm"])
        mismatch = np.zeros(0)
    else:
        implied, slop = terms["implied w"], weight_error(outline, terms["size"])
        squared_norm, dual_squared_norm = float(w @ w), float(implied @ implied)
        mismatch = np.maximum(np.abs(w - implied) - slop, 0.0)
        rounding += float(slop @ slop) / 2

    dual = -dual_squared_norm / 2 - float(terms["linear term"])
    primal = squared_norm / 2 + float(multipliers @ outline.d + terms["penalty"])
    stretch = _stretch(outline, terms, tol)
    if stretch and (stretch**2 * squared_norm / 2 < primal or sizes["unbounded"] == sizes["variables"]):
        primal = stretch**2 * squared_norm / 2
    else:
        stretch = 1.0

    zero_scale = _scale_of_zero_optimum(outline, float(sizes["bounds"] or sizes["variables"]), dual, rounding)
    violations = _violations(outline, tally, sizes, noise, mismatch, bool(zero_scale))
    if max(violations["box"], violations["equality"]) > tol:
        violations.pop("weights", None)  # w was compared with the repaired α, so it would be blamed unjustly.
    scale = max(abs(primal), abs(dual), zero_scale)
    return judge(primal, dual, scale, rounding, violations, tol, (stretch - 1) * np.sqrt(abs(squared_norm)))


def judge(
    primal: float, dual: float, scale: float, rounding: float, violations: dict[str, float], tol: float,
    w_moved: float = 0.0,
) -> Certificate:  # fmt: skip
    """The verdict on the two objectives. ``w_moved`` is how far from w the primal value was taken."""
    difference = primal - dual if primal - dual < -rounding else abs(primal - dual)
    gap = difference / scale if scale else 0.0
    broken = max(violations, key=violations.__getitem__)
    if violations[broken] > tol:
        reason = f"{CONDITIONS[broken]} is broken by {violations[broken]:.1e}, above the tolerance {tol:g}"
    elif difference < 0:
        reason = "the dual value is above the primal, which no convex problem allows"
    elif not difference <= tol * scale + rounding:
        reason = f"the relative duality gap is {gap:.1e}, above the tolerance {tol:g}"
    elif rounding > max(tol, MOST_ROUNDING) * scale:
        reason = f"rounding alone could hide a relative gap of {rounding / max(scale, rounding):.1e}"
    else:
        reason = None
    w_error = float(np.sqrt(2 * (abs(difference) + rounding)) + w_moved)
    return Certificate(
        primal,
        dual,
        gap,
        difference,
        w_error,
        violations[broken],
        not reason,
        tol,
        rounding,
        violations,
        reason,
    )


def _repairs(outline: Program, tally: Tallier, sizes: Tally) -> list[Repair]:
    """The moves that take α, once it is clipped to the box, onto each equality."""
    repairs = []
    for row, excess in enumerate(sizes["clipped totals"] - outline.d):
        if abs(excess) <= EPS * sizes["clipped size"]:
            continue
        repair = Repair(row, excess, sizes["clipped largest"] + abs(excess))
        room = tally(Part.room, repair)
        # Free variables are the cheapest to move, since their reduced gradient is zero.
        free_only = room["free"] >= abs(excess)
        share = abs(excess) / max(room["free" if free_only else "all"], abs(excess))
        repairs.append(repair._replace(free_only=free_only, share=share))
    return repairs


def _scale_of_zero_optimum(program: Program, total: float, dual: float, rounding: float) -> float:
    """If the optimum is zero, a size to measure the gap against; otherwise 0.

    That happens when w = 0 already costs nothing: all targets fit in the tube, or the reduced convex
    hulls of a ν model meet. ``total`` is the most that α can sum to.
    """
    if program.score_scale:
        wanted, loose = -program.sign * program.p, program.equality == NO_EQUALITY
        costs_nothing = (program.p[loose] >= 0).all() and all(
            wanted[members & (program.sign > 0)].max(initial=-np.inf)
            <= wanted[members & (program.sign < 0)].min(initial=np.inf)
            for members in program.members
        )
        return total * program.score_scale if costs_nothing and not program.d.any() else 0.0
    lengths = np.sqrt(np.abs(program.points.diagonal)) if program.linear is None else program.column_scales
    lengths = lengths[lengths > 0] if lengths.any() else np.ones(1)
    length = lengths.max() if program.linear is None else lengths.min()
    scale = float((np.abs(program.d).sum() or total) * length) ** 2
    return scale if not program.d.any() or abs(dual) <= rounding + EPS * scale else 0.0


def _stretch(outline: Program, terms: Tally, tol: float) -> float | None:
    """The factor on (w, b) that makes every margin hold, if it is within ``tol`` of 1.

    At a hard margin or a huge C, that point bounds the optimum far better than (w, b) does.
    """
    needed = float(terms["stretch needed"])
    if outline.d.any() or not 0 < needed <= min(tol, 0.5, -terms["stretch refused"]):
        return None
    return 1 / (1 - needed)


def _violations(
    outline: Program,
    tally: Tallier,
    sizes: Tally,
    noise: float | None,
    mismatch: Floats,
    optimum_is_zero: bool,
) -> dict[str, float]:
    kind = "padded " if optimum_is_zero else ""  # The optimal α may be zero too, and then it sets no scale.
    largest, total = sizes[f"{kind}largest"] or 1.0, sizes[f"{kind}size"] + np.abs(outline.d).sum() or 1.0
    violations = {
        "box": sizes["outside box"] / largest,
        "equality": np.abs(sizes["totals"] - outline.d).max(initial=0) / total,
    }
    if len(mismatch):
        scales = outline.column_scales
        violations["weights"] = (mismatch / (total * np.where(scales > 0, scales, scales.max() or 1))).max()
    if sizes["unbounded"]:
        # At a tiny C the scores cannot reach the size that p asks for, and a breach is tiny with them.
        within_reach = min(outline.score_scale or np.inf, total * sizes["squared length"]) or 1.0
        violations |= tally(Part.breaches, noise, within_reach).maxima
    return {condition: abs(float(value)) for condition, value in violations.items()}
