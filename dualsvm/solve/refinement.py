"""From any nearly optimal answer to the canonical one."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dualsvm.arrays import EPS, Floats
from dualsvm.problem.matrices import dense
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.rounding import ULPS, score_error, weight_error
from dualsvm.solve.bounds import balanced, settled, zero_is_optimal
from dualsvm.solve.canonical import Optima
from dualsvm.solve.faces import GramFace
from dualsvm.solve.pivots import Budget, Walk

_MOST_RESTARTS = 3
_POLISH_FROM = 1e4
_POLISH_VARIABLES = 1000
_TIE = 16
"""A reduced gradient within this many times its rounding error counts as zero."""


@dataclass(frozen=True)
class Refinement:
    """The canonical answer, and what was learnt on the way.

    Attributes:
        solution: The answer, to the conditioned program.
        b_range: The least and the greatest optimal intercept. An end can be infinite.
        condition: A condition number. Rounding may move α, w and b by this many times float64's epsilon.
    """

    solution: Solution
    b_range: tuple[float, float]
    condition: float
    optima: Optima = field(repr=False)

    @property
    def b_unique(self) -> bool:
        return self.b_range[0] == self.b_range[1]

    @cached_property
    def alpha_unique(self) -> bool:
        """Whether the conditioned program has one optimal α."""
        return self.optima.is_single(self.solution.alpha)


def refine(program: Program, start: Solution, budget: Budget, scores: Floats | None = None) -> Refinement:
    """Find the exact optimum near ``start``, then the canonical one. Raises ``GaveUp`` if it cannot.

    ``scores`` are those of ``start``, if they are already known.
    """
    walk = _first_walk(program, start, scores, budget)
    for restarts_left in reversed(range(_MOST_RESTARTS + 1)):
        started = walk.alpha.sum()
        walk.to_optimum()
        optima = _to_canonical(walk, budget)
        if not restarts_left or not _has_drifted(walk, started):
            break
        alpha = balanced(program, _snapped(program, walk.alpha, started), program.sign * walk.slope)
        walk = Walk(program, alpha, None, budget)
    if program.linear is None and optima.condition > _POLISH_FROM:
        _polish(walk)
    solution = Solution(walk.alpha, walk.multipliers, walk.w)
    condition = max(optima.condition, _cancellation(program, solution, walk.scores))
    return Refinement(
        _with_exact_bounds(program, solution, walk), _b_range(walk, solution), condition, optima
    )


def _first_walk(program: Program, start: Solution, scores: Floats | None, budget: Budget) -> Walk:
    if zero_is_optimal(program):  # Steps would only ever shrink α, and never land on zero.
        return Walk(program, np.zeros(len(program)), None, budget)
    scores = program.scores(start.alpha, start.w) if scores is None else scores
    gradient = program.reduced_gradient(scores, start.multipliers)
    score_size = program.score_scale or max(np.ptp(scores), 1e-3 * program.typical_sizes[1])
    alpha = settled(program, start.alpha, gradient, score_size)
    budget.uses_factor(program, int(np.count_nonzero((alpha > 0) & (alpha < program.u))))
    return Walk(
        program, alpha, None if program.linear else scores + program.scores(alpha - start.alpha), budget
    )


def _to_canonical(walk: Walk, budget: Budget) -> Optima:
    """Move an optimal walk to the canonical optimum."""
    program, optima, total = walk.program, _optima(walk, budget), walk.alpha.sum()
    alpha = _snapped(program, optima.nearest(walk.alpha, np.zeros(len(program)), budget), total)
    if program.linear is None and optima.fixed is not None:
        drift = program.scores(alpha - walk.alpha)
        if (np.abs(drift) <= _TIE**2 * walk.noise).all():
            walk.scores = walk.scores + drift
        else:  # K is nearly singular on the ties, and not truly so.
            alpha, optima = _snapped(program, walk.alpha, total), replace(optima, condition=1 / EPS)
    if (alpha != walk.alpha).any():
        walk.alpha = alpha
        walk.price()
    return optima


def _polish(walk: Walk) -> None:
    """One more step on the final face, from scores summed in extended precision.

    An ill-conditioned face magnifies the rounding in the scores, which differs with the path that led here.
    """
    program, support = walk.program, np.flatnonzero(walk.alpha)
    is_free = walk.free[support]
    if len(support) > _POLISH_VARIABLES or not is_free.any():
        return
    free, beta = support[is_free], (program.sign * walk.alpha)[support].astype(np.longdouble)
    K = program.points.block(program.point[support])[is_free]
    slope = K @ beta + (program.sign * program.p)[free] + program.spread_out(walk.multipliers)[free]
    change = GramFace(program, free).step(slope.astype(np.float64), 0.0).beta
    alpha = walk.alpha[free] + program.sign[free] * change
    if ((alpha > 0) & (alpha < program.u[free])).all() and np.abs(change).max() < 1e-4 * alpha.max():
        walk.alpha[free] = alpha
        walk.scores[free] = K @ (program.sign * walk.alpha)[support].astype(np.longdouble)
        walk.price()


def _has_drifted(walk: Walk, started: float) -> bool:
    """Whether a long way from a poor start has left more rounding in the walk than a fresh one would have."""
    program, alpha = walk.program, walk.alpha
    if (
        walk.w is not None
        and (np.abs(walk.w - np.asarray(program.weights(alpha))) > weight_error(program, alpha)).any()
    ):
        return True
    return bool(alpha.sum() < started / 16)


def _optima(walk: Walk, budget: Budget) -> Optima:
    ties = np.flatnonzero(walk.free | (np.abs(walk.slope) <= _TIE * walk.noise))
    face, walk.face = walk.face, None
    # K is definite on the ties if it was on a face that held them all, which saves a factorisation.
    if face and isinstance(face[0], GramFace) and set(ties.tolist()) <= set(face[0].variables.tolist()):
        condition = face[0].condition()
        if np.isfinite(condition):
            return Optima(walk.program, ties, None, condition)
    del face
    return Optima.find(walk.program, ties, budget)


def _snapped(program: Program, alpha: Floats, total: float) -> Floats:
    """``alpha``, with whatever rounding in a sum of size ``total`` left beside a bound put on it."""
    near = np.minimum(4 * ULPS * EPS * total, program.u / 4)
    return np.where(alpha <= near, 0.0, np.where(program.u - alpha <= near, program.u, alpha))


def _b_range(walk: Walk, solution: Solution) -> tuple[float, float]:
    widths = np.where(walk.widths > 2 * _TIE * walk.noise.max(), walk.widths, 0.0)
    reach = float(widths.sum()) / 2 / max(len(widths), 1)
    if np.isfinite(reach):
        return solution.b - reach, solution.b + reach
    members = [
        members for members, width in zip(walk.program.members, widths, strict=True) if np.isinf(width)
    ]
    open_below = any(not (walk.can_rise & each).any() for each in members)
    open_above = any(not (walk.can_fall & each).any() for each in members)
    return -np.inf if open_below else solution.b, np.inf if open_above else solution.b


def _cancellation(program: Program, solution: Solution, scores: Floats) -> float:
    """How many times larger the terms of a score are than the scores themselves."""
    size = np.abs(scores).max()
    error = np.max(score_error(program, solution.alpha, solution.w))
    if program.linear is not None:
        error = max(error, ULPS * EPS * solution.alpha.sum() * program.typical_length)
    return float(error / (ULPS * EPS * size)) if size > _TIE * error else 1.0


def _with_exact_bounds(program: Program, solution: Solution, walk: Walk) -> Solution:
    """Put each weight whose bound is active exactly on it."""
    if program.linear is None or solution.w is None or not program.sides:
        return solution
    w = solution.w.copy()
    for side in range(len(program) - program.sides, len(program)):
        if solution.alpha[side] > 0 or walk.slope[side] <= _TIE * walk.noise[side]:
            row = dense(program.linear.X[program.point[side : side + 1]])[0]
            if len(columns := np.flatnonzero(row)) == 1:
                w[columns] = 0.0 - program.p[side] / row[columns]
    return replace(solution, w=w + 0.0)
