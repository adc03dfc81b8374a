"""Refinement: from any nearly optimal answer to the exact optimum, and then to the canonical one.

The canonical α has the least Σ α² / weight among all optima, and a multiplier that can lie in an interval takes its
midpoint. For most programs, ``active_set.py`` finds an exact optimum, and this module moves to the canonical one.
``extended.py`` does both for a program with an L1 penalty, a user's convex term or many equalities, or with a squared
loss on few features.

A program is an SVM's dual QP, with 0 ≤ α ≤ u, and ``weight`` is each variable's sample weight. A score is ⟨w, φ⟩. A
variable is free if its α is strictly between its bounds. A face is the set of free variables, with all others held at
their bounds. A tie is a variable whose reduced gradient (the objective's gradient plus the equalities' multiplier term)
is zero, so that it may differ between optima. ``method.slope`` is sign × that gradient, and ``method.noise`` is its
rounding error.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import linalg, optimize

from dualsvm._util import EPS, Floats, Ints, tuning
from dualsvm.problem import ULPS, Program, Solution, score_error, weight_error
from dualsvm.problem.models import paired_rows, with_surplus, without_tube
from dualsvm.solve.bounds import balanced, on_active_bounds, settled, zero_is_optimal
from dualsvm.solve.refine import active_set
from dualsvm.solve.refine.active_set import ActiveSetMethod, Budget, GaveUp, GramFace
from dualsvm.solve.refine.extended import SaddleOptima, refine_extended

_MOST_RESTARTS = 3
"""The most times that the active-set method starts afresh from its own answer, to shed the rounding error gathered on
the way. After that, its last answer is kept.
"""
_POLISH_FROM = 1e4
"""Above this condition number of the system for α, rounding in the scores shows in α. ``_polish`` then takes one more
step, unless the kernel is linear or the loss is squared.
"""
_NEWTON_CONDITION = 1e7
"""The condition number reported for every answer from ``extended.py``, whose Newton method does not estimate one.

The residual at which that method may stop is about this many times float64's epsilon.
"""
_TIE = 16
"""A reduced gradient within this many times its rounding error counts as zero."""


@dataclass(frozen=True)
class Refinement:
    """The canonical answer, and what was learnt on the way.

    Attributes:
        solution: The answer, to the presolved program.
        b_range: The least and the greatest optimal intercept. An end can be infinite.
        condition: A condition number. Rounding may move α, w and b by this many times float64's epsilon.
        optima: The set of all optimal answers.
        shortfall: If the answer is exact but may not be the canonical one, the reason.
    """

    solution: Solution
    b_range: tuple[float, float]
    condition: float
    optima: Optima | SaddleOptima = field(repr=False)
    shortfall: str | None = None

    @cached_property
    def alpha_unique(self) -> bool:
        """Whether the presolved program has one optimal α."""
        return self.optima.is_single(self.solution.alpha)

    @cached_property
    def w_unique(self) -> bool:
        """Whether the program has one optimal w, as it does unless its penalty is ‖w‖₁."""
        return isinstance(self.optima, Optima) or self.optima.has_single_w()


def refine(program: Program, start: Solution, budget: Budget, scores: Floats | None = None) -> Refinement:
    """Find the exact optimum near ``start``, then the canonical one. Raises ``GaveUp`` if it cannot.

    ``scores`` are those of ``start``, if they are already known.
    """
    if program.is_extended or (program.ridge and program.is_low_rank):
        solution, b_range, extended, shortfall = refine_extended(program, start, budget)
        return Refinement(solution, b_range, _NEWTON_CONDITION, extended, shortfall)
    if found := _without_tube(program, start, budget):
        return found
    method = _started(program, start, scores, budget)
    for restarts_left in reversed(range(_MOST_RESTARTS + 1)):
        started = method.alpha.sum()
        method.to_optimum()
        optima = _to_canonical(method, budget)
        if not restarts_left or not _has_drifted(method, started):
            break
        alpha = balanced(program, _snapped(program, method.alpha, started), program.sign * method.slope)
        method = ActiveSetMethod(program, alpha, None, budget)
    if program.linear is None and not program.ridge and optima.condition > _POLISH_FROM:
        _polish(method)
    solution = Solution(method.alpha, method.multipliers, method.w)
    condition = max(optima.condition, _cancellation(program, solution, method.scores))
    is_active = (method.alpha > 0) | (method.slope <= _TIE * method.noise)
    solution = on_active_bounds(program, solution, is_active)
    return Refinement(solution, _b_range(method, solution), condition, optima)


def _without_tube(program: Program, start: Solution, budget: Budget) -> Refinement | None:
    """The canonical optimum, if the program is a ν-SVR whose tube has no width and whose β = α − α* is unique.

    Otherwise it returns None, as it does for a linear kernel with few features.

    Such a fit has the β of the ε-SVR with ε = 0. All its α and α* must still sum to C × ν × the total weight, so the
    same surplus is added to a row's α and to its α*. Active-set steps among those ties would be slow, and if β is
    small, computing it as α − α* would lose most of its digits. So the ε-SVR is solved, the surplus is shared out among
    the rows directly, and the answer carries β beside α.
    """
    is_closed = len(program.d) == 2 and abs(start.half_width) <= 1e-4 * program.score_scale
    if program.is_low_rank or not (is_closed and program.centrable and (tubeless := without_tube(program))):
        return None
    rows = len(program) // 2
    if np.abs(beta := start.alpha[:rows] - start.alpha[rows:]).sum() > 2 * program.d[0] * (1 - 1e-6):
        return None
    found = refine(tubeless, Solution(np.r_[beta, -beta].clip(0), np.array([start.b]), start.w), budget)
    net, optima, u = found.solution.alpha, found.optima, program.u[:rows]
    alpha = with_surplus(program, net)
    if alpha is None or not isinstance(optima, Optima) or optima.fixed is not None:
        return None
    beta_found = None if program.linear else tubeless.coefficients(net)
    solution = Solution(alpha, found.solution.multipliers.repeat(2), found.solution.w, beta=beta_found)
    has_slack = bool((net[:rows] + net[rows:] < u).sum() > 1)
    return replace(found, solution=solution, optima=replace(optima, has_slack=has_slack))


def _started(program: Program, start: Solution, scores: Floats | None, budget: Budget) -> ActiveSetMethod:
    """The active-set method at a feasible point near ``start``, with α on the bounds where it seems to belong."""
    if zero_is_optimal(program):  # Steps would only ever shrink α, and never land on zero.
        return ActiveSetMethod(program, np.zeros(len(program)), None, budget)
    scores = program.scores(start.alpha, start.w) if scores is None else scores
    gradient = program.reduced_gradient(scores, start.multipliers, start.alpha)
    score_size = program.score_scale or max(np.ptp(scores), 1e-3 * program.typical_sizes[1])
    alpha = settled(program, start.alpha, gradient, score_size)
    budget.uses_factor(program, int(np.count_nonzero(program.is_free(alpha))))
    moved = None if program.linear else scores + program.scores(alpha - start.alpha)
    return ActiveSetMethod(program, alpha, moved, budget)


def _to_canonical(method: ActiveSetMethod, budget: Budget) -> Optima:
    """Move ``method``, in place, from the optimum that it reached to the canonical one. Returns the set of optima."""
    program, optima, total = method.program, _optima(method, budget), method.alpha.sum()
    alpha = _snapped(program, optima.nearest(method.alpha, np.zeros(len(program)), budget), total)
    if program.linear is None and optima.fixed is not None:
        drift = program.scores(alpha - method.alpha)
        if (np.abs(drift) <= _TIE**2 * method.noise).all():
            method.scores = method.scores + drift
        else:
            # K's block on the ties was taken for singular but is only nearly so, and the move would change the scores.
            # Keep the optimum as it was.
            alpha, optima = _snapped(program, method.alpha, total), replace(optima, condition=1 / EPS)
    if (alpha != method.alpha).any():
        method.alpha = alpha
        method.price()
    return optima


def _polish(method: ActiveSetMethod) -> None:
    """One more step on the final face, from scores summed in extended precision.

    An ill-conditioned face magnifies the rounding in the scores, which differs with the path that led here.
    """
    program, support = method.program, np.flatnonzero(method.alpha)
    is_free = method.free[support]
    if len(support) > tuning.POLISH_VARIABLES or not is_free.any():
        return
    free, beta = support[is_free], (program.sign * method.alpha)[support].astype(np.longdouble)
    K = program.points.block(program.point[support])[is_free]
    slope = K @ beta + (program.sign * program.p)[free] + program.spread_out(method.multipliers)[free]
    change = GramFace(program, free).step(slope.astype(np.float64), 0.0).beta
    alpha = method.alpha[free] + program.sign[free] * change
    if ((alpha > 0) & (alpha < program.u[free])).all() and np.abs(change).max() < 1e-4 * alpha.max():
        method.alpha[free] = alpha
        method.scores[free] = K @ (program.sign * method.alpha)[support].astype(np.longdouble)
        method.price()


def _has_drifted(method: ActiveSetMethod, started: float) -> bool:
    """Whether the steps from a poor start have left more rounding error in α and w than a fresh start would.

    That is so if the w that was updated step by step differs from the w summed from α by more than that sum's rounding,
    or if Σ α has fallen far below ``started``, its value at the start.
    """
    program, alpha, w = method.program, method.alpha, method.program.weights(method.alpha)
    if method.w is not None and w is not None and (abs(method.w - w) > weight_error(program, alpha)).any():
        return True
    return bool(alpha.sum() < started / 16)


def _optima(method: ActiveSetMethod, budget: Budget) -> Optima:
    """The set of all optima, from the one that ``method`` has reached."""
    is_tie = method.free | (np.abs(method.slope) <= _TIE * (method.noise + _stray_score(method)))
    is_tie &= method.program.delta == 0  # With a squared loss, a training row's α is unique.
    program, alpha, ties = method.program, method.alpha, np.flatnonzero(is_tie)
    face, method.face = method.face, None
    rows = paired_rows(program) if len(program.d) < 2 and not program.is_low_rank else 0
    if rows and (both := is_tie[:rows] & is_tie[rows:]).any():
        # In a regression with ε = 0, a row's α and α* can rise together at no cost, but the canonical α has one of them
        # at zero. So it is unique if K is definite on one variable of each row.
        alpha -= np.tile(both * np.minimum(alpha[:rows], alpha[rows:]), 2)
        one_each = np.flatnonzero(is_tie & ~np.r_[both & (alpha[rows:] > 0), both & (alpha[rows:] == 0)])
        if (optima := Optima.find(program, one_each, budget)).fixed is None:
            has_room = both & (alpha[:rows] + alpha[rows:] < program.u[:rows])
            return replace(optima, has_slack=bool(has_room.any()))
    # If the last face that was factorised held all the ties and its block of K was definite, then so is the ties'
    # block, and α is unique. That saves a factorisation.
    if face and isinstance(face[0], GramFace) and set(ties.tolist()) <= set(face[0].variables.tolist()):
        condition = face[0].condition()
        if np.isfinite(condition):
            return Optima(method.program, ties, None, condition)
    del face
    return Optima.find(method.program, ties, budget)


def _stray_score(method: ActiveSetMethod) -> float:
    """For a linear kernel whose w is zero but for rounding, the largest |score|. Otherwise 0.

    Such scores are only rounding error, so they must not decide which variables are ties.
    """
    program, size = method.program, float(np.abs(method.scores).max())
    if method.w is None or size > ULPS * EPS * program.score_scale:
        return 0.0
    return size if (np.abs(method.w) <= weight_error(program, method.alpha)).all() else 0.0


def _snapped(program: Program, alpha: Floats, total: float) -> Floats:
    """Put on its bound each α that misses it by no more than the rounding error of a sum of size ``total``."""
    near = np.minimum(4 * ULPS * EPS * total, program.u / 4)
    return np.where(alpha <= near, 0.0, np.where(program.u - alpha <= near, program.u, alpha))


def _b_range(method: ActiveSetMethod, solution: Solution) -> tuple[float, float]:
    """The least and the greatest optimal intercept. They differ only if some equality has no free variable."""
    widths = np.where(method.widths > 2 * _TIE * method.noise.max(), method.widths, 0.0)
    reach = float(widths.sum()) / 2 / max(len(widths), 1)
    if np.isfinite(reach):
        return solution.b - reach, solution.b + reach
    members = [method.program.members[row] for row in np.flatnonzero(np.isinf(widths))]
    open_below = any(not (method.can_rise & each).any() for each in members)
    open_above = any(not (method.can_fall & each).any() for each in members)
    return -np.inf if open_below else solution.b, np.inf if open_above else solution.b


def _cancellation(program: Program, solution: Solution, scores: Floats) -> float:
    """About how many times larger the terms that sum to a score are than the largest score.

    Cancellation magnifies rounding errors by this factor. It is 1 if the scores are themselves no more than rounding
    error.
    """
    size = np.abs(scores).max()
    error = np.max(score_error(program, solution.alpha, solution.w))
    if program.ridge and (shortfall := (program.delta * solution.alpha).max()):
        # With a squared loss, α is a row's shortfall from its margin divided by δ, so the error is measured against
        # that shortfall where it is smaller than the scores.
        size = min(size, shortfall)
    if program.linear is not None:
        error = max(error, ULPS * EPS * solution.alpha.sum() * program.typical_length)
    return float(error / (ULPS * EPS * size)) if size > _TIE * error else 1.0


# Among all optimal α, the one with the least Σ α² / weight.
#
# Only variables with a zero reduced gradient (the ties) can differ between optima, and only in ways that leave w and
# the equalities alone. So the optima are the intersection of the box 0 ≤ α ≤ u with an affine space, and the canonical
# α is the projection of the origin onto that set.

_MOST_NEWTON_STEPS = 300
"""The most Newton steps in ``_project``. It then returns its best α, or gives up if that is not accurate enough."""


@dataclass(frozen=True)
class Optima:
    """The set of optimal α.

    Attributes:
        ties: The variables that may differ between optima.
        fixed: A matrix with a row for each tie and orthonormal columns, such that ``fixed.T @ alpha[ties]`` determines
            w and the equalities' sums, and so is the same at every optimum. None if w and those sums determine α
            itself.
        condition: The condition number of the system that determines α on the ties.
        has_slack: Whether there are further optima in which a regression row's α and α* are both larger, as there can
            be when ε = 0.
    """

    program: Program
    ties: Ints
    fixed: Floats | None
    condition: float
    has_slack: bool = False

    @classmethod
    def find(cls, program: Program, ties: Ints, budget: Budget) -> Optima:
        if not len(ties):
            return cls(program, ties, None, 1.0)
        find_basis = _factor_basis if program.is_low_rank and _fits(program, ties, budget) else _gram_basis
        basis, condition = find_basis(program, ties, budget)
        fixed = None if basis is None else basis * program.sign[ties, None]
        return cls(program, ties, fixed, condition)

    def nearest(self, alpha: Floats, target: Floats, budget: Budget | None = None) -> Floats:
        """The optimal α with the least Σ (α − ``target``)² / weight, given any one optimum ``alpha``."""
        if self.fixed is None:
            return alpha
        # Dividing α by √weight turns that sum into the square of the Euclidean distance.
        ties, nearest = self.ties, alpha.copy()
        unit, u = np.sqrt(self.program.weight[ties]), self.program.u[ties]
        fixed = self.fixed * (unit / unit.max())[:, None]
        if unit.max() > 30 * unit.min():
            fixed = np.linalg.qr(fixed)[0]
        found = _project(fixed, alpha[ties] / unit, target[ties] / unit, u / unit, budget)
        nearest[ties] = np.minimum(found * unit, u)
        return nearest

    def is_single(self, alpha: Floats) -> bool:
        """Whether ``alpha`` is the only optimum.

        There are others if the free ties can move without changing w or the equalities. If they cannot, any other
        optimum must take some tie off its bound. To look for one, every tie at a bound is pulled into the box, and that
        point is projected onto the set of optima. The projection differs from ``alpha`` only if there is another
        optimum.
        """
        if self.fixed is None:
            return not self.has_slack
        inward = (alpha == 0).astype(np.float64) - (alpha == self.program.u)
        free_rows = self.fixed[inward[self.ties] == 0]
        if len(free_rows) and np.linalg.matrix_rank(free_rows, tol=np.sqrt(EPS)) < len(free_rows):
            return False
        size = alpha.max() or self.program.typical_sizes[0]
        try:
            pulled = self.nearest(alpha, alpha + size * inward)
            return bool(np.abs(pulled - alpha).max() <= np.sqrt(EPS) * size)
        except GaveUp:
            return False


def _fits(program: Program, ties: Ints, budget: Budget) -> bool:
    """Whether to compute ``Optima.fixed`` from the ties' rows of X (True) or from their block of K (False)."""
    assert program.linear is not None
    return budget.uses_factor(program, len(ties)) or len(ties) > program.linear.width


def _factor_basis(program: Program, ties: Ints, budget: Budget) -> tuple[Floats | None, float]:
    """``Optima.fixed`` and ``Optima.condition``, by an SVD of the ties' rows of X.

    The matrix applies to sign × α, so the caller multiplies its rows by the signs. It is None if α is unique.
    """
    rows, _ = active_set.scaled_rows(program, ties)
    rows = rows[:, rows.any(axis=0)]
    budget.spend(20.0 * rows.size * min(rows.shape))
    left, values, _ = np.linalg.svd(rows, full_matrices=False)
    rank = active_set.numerical_rank(values, rows.shape)
    condition = float(values[0] / values[rank - 1]) ** 2 if rank else 1.0
    return (None if rank == len(ties) else left[:, :rank]), condition


def _gram_basis(program: Program, ties: Ints, budget: Budget) -> tuple[Floats | None, float]:
    """As ``_factor_basis``, but by a pivoted Cholesky factorisation of the ties' block of K."""
    budget.uses_factor(program, len(ties))
    budget.spend(len(ties) ** 3)
    K, marks = program.points.block(program.point[ties]), active_set.equality_marks(program, ties)
    size = np.abs(K.diagonal()).max() or 1.0
    # K is centred within each equality, so that its range and the equalities' own directions are orthogonal.
    marks /= np.sqrt(marks.sum(axis=0))
    for side in (K, K.T):
        side -= marks @ (marks.T @ side)
    tolerance = ULPS * program.points.roundoff * len(ties) * size
    packed, order, rank, _ = linalg.lapack.dpstrf(K.T, tol=tolerance, lower=True, overwrite_a=True)
    rank = rank if packed[0, 0] ** 2 > tolerance else 0  # LAPACK never tests the first pivot.
    condition = float(len(ties) * size / packed[rank - 1, rank - 1] ** 2) if rank else 1.0
    if rank + marks.shape[1] >= len(ties):
        return None, condition
    factor = np.tril(packed[:, :rank])[np.argsort(order)]
    return np.linalg.qr(np.hstack([marks, factor]))[0], condition


def _project(fixed: Floats, known: Floats, target: Floats, u: Floats, budget: Budget | None) -> Floats:
    """Minimise Σ (α − target)² over 0 ≤ α ≤ u with ``fixed.T @ α = fixed.T @ known``.

    The minimiser is clip(target + fixed @ y, 0, u), where y has the multipliers of those equalities. Newton's method
    finds y by maximising the dual function, which is concave and piecewise quadratic.
    """
    size = max(np.linalg.norm(known), np.linalg.norm(target))
    if not size or not fixed.size:
        return np.clip(target, 0.0, u) if size else known
    unclipped, inside = target, np.ones(len(known), dtype=bool)
    best, best_error, damping = known, np.inf, 0.0  # Often the first, undamped step is all that it takes.
    for _ in range(_MOST_NEWTON_STEPS):
        alpha = np.clip(unclipped, 0.0, u)
        residual = fixed.T @ (known - alpha)
        error = float(np.linalg.norm(residual) / size)
        if error <= ULPS * EPS or (best_error <= 1e3 * EPS and error > best_error / 2):
            return alpha if error < best_error else best
        if error < best_error:
            best, best_error = alpha, error
        rows = fixed[inside]
        if budget:
            budget.spend(5e6 + 2.0 * (len(rows) + len(residual)) * len(residual) ** 2 + 20.0 * fixed.size)
        curvature = rows.T @ rows + max(damping * error, ULPS * EPS) * np.eye(len(residual))
        push = fixed @ np.linalg.solve(curvature, residual)
        unclipped = unclipped + _best_length(push, unclipped, u, known) * push
        inside, damping = (unclipped > 0) & (unclipped < u), 1e-3
    if best_error > 1e-11:
        raise GaveUp("the choice among equally good α did not converge")
    return best


def _best_length(push: Floats, unclipped: Floats, u: Floats, known: Floats) -> float:
    """The fraction, at most 1, of a Newton step of ``_project`` up to which the dual function still rises.

    ``unclipped`` is α before it is clipped to its bounds, and ``push`` is what the whole step would add to it.
    """

    def rise(length: float) -> float:
        return float(push @ (known - np.clip(unclipped + length * push, 0.0, u)))

    if (slope := rise(0.0)) <= 0 or rise(1.0) >= -1e-6 * slope:
        return 1.0
    return float(optimize.brentq(rise, 0.0, 1.0, xtol=1e-300, rtol=1e-6, maxiter=200, disp=False))
