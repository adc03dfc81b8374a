"""The one quadratic program behind every model, and an answer to it.

    minimise  ½ αᵀQα + pᵀα    subject to    Aα = d,   0 ≤ α ≤ u

Variable j stands for a point φⱼ, which is a training row in the kernel's feature space, and a sign sⱼ = ±1, so that
Q[j, k] = sⱼ sₖ ⟨φⱼ, φₖ⟩ and w = Σⱼ αⱼ sⱼ φⱼ. Each variable appears in at most one equality, with coefficient sⱼ. With λ
for the equalities' multipliers, its reduced gradient is

    rⱼ = sⱼ (⟨w, φⱼ⟩ + λ) + pⱼ

which for C-SVC is the row's margin less one. α is optimal when rⱼ ≥ 0 wherever αⱼ < uⱼ and rⱼ ≤ 0 wherever αⱼ > 0.
⟨w, φⱼ⟩, without the intercept, is called the score. For a linear kernel, Z is the matrix whose row j is sⱼ φⱼ, so
that w = Zᵀα.

A "side constraint" is a user's constraint ⟨g, w⟩ ≥ h. It is one more variable, after those of the training rows,
with the point g and p = −h. It has no upper bound and is in no equality.

A squared loss has no upper bound. It adds δⱼ = 1 / (2C × the row's weight) to Q[j, j] instead, and so δⱼ αⱼ to rⱼ.

This is the dual of a primal problem that has the penalty ½‖w‖². With a linear kernel, the primal may instead have
‖w‖₁, and may have any convex term g(w) beside either; ``formulation.py`` shows what each changes in the dual.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Mask, Matrix, require_memory
from dualsvm.matrices import scale_rows, take_rows
from dualsvm.problem.kernels import ExtendedOperator, FactorOperator, KernelOperator, StoredOperator
from dualsvm.problem.terms import ConvexTerm

NO_EQUALITY = -1
"""The entry of ``Program.equality`` for a variable that is in no equality."""

PER_VARIABLE = ("point", "sign", "p", "u", "equality", "weight")
"""The fields of a ``Program`` that have an entry for each variable."""

FEW_EQUALITIES = 8
"""Up to this many equalities are handled one at a time, and more are handled in one array operation. Crammer and
Singer's multi-class SVM has far more: one for each row.
"""

OUTLIER = 16.0
"""A regression target is an outlier if its distance from the targets' centre is over this many times the upper quartile
of those distances. So is an upper bound u that is over this many times the upper quartile of the bounds.
"""

_SAMPLE = 2000
"""Medians and quartiles are estimated from a sample of at most about this many variables."""

LOW_RANK_WIDTH = 1000
"""A linear kernel with at most this many features is "low-rank": matrices of features × features are affordable."""


@dataclass(frozen=True, eq=False)
class Solution:
    """An answer to a program, optimal or not.

    Attributes:
        alpha: The dual variables.
        multipliers: λ, one for each equality.
        w: For a linear kernel, the weights. They are carried beside α because the sum Zᵀα can lose most of its digits
            to cancellation.
        term: For a program with a convex term, the dual and primal vectors of the term's conic form (z and x in
            ``terms.py``), end to end. They give an upper bound on the term's convex conjugate.
        beta: For a kernel that is not linear, each point's coefficient in w, if summing sign × α would cancel badly.
    """

    alpha: Floats
    multipliers: Floats
    w: Floats | None = None
    term: Floats | None = None
    beta: Floats | None = None

    @property
    def b(self) -> float:
        """The intercept: the one multiplier, the mean of two, or zero if there is none."""
        return float(self.multipliers.mean()) if len(self.multipliers) else 0.0

    @property
    def half_width(self) -> float:
        """For a model with two equalities, (λ[0] − λ[1]) / 2, which is ν-SVR's ε or ν-SVC's −ρ."""
        return float(self.multipliers[0] - self.multipliers[1]) / 2


@dataclass(frozen=True, eq=False)
class Program:
    """The program's data. Every array has an entry for each variable, except ``d``.

    Attributes:
        points: The kernel operator, which gives the inner products of the points.
        point: Each variable's point, as an index into ``points``. In a regression, two variables share each point.
        sign: Each variable's sign, ±1.
        p: The linear term.
        u: The upper bounds, positive and possibly infinite.
        equality: The row of A that holds each variable, or ``NO_EQUALITY``.
        d: The right-hand side of each equality.
        weight: Each variable's sample weight. If several α are optimal, a fit prefers the one with the least
            Σ α² / weight.
        sides: How many of the last variables belong to side constraints.
        ridge: For a squared loss, 1 / (2C), and otherwise 0. Q's diagonal has δ = ridge / weight added, except at side
            constraints.
        intercept_scaling: If not zero, the last feature is this constant, and stands in for the intercept.
        l1: If not zero, the primal has this times ‖w‖₁ in place of ½‖w‖². It needs a linear kernel.
        term: A convex term g(w) that the primal has in addition. It needs a linear kernel.
    """

    points: KernelOperator
    point: Ints
    sign: Floats
    p: Floats
    u: Floats
    equality: Ints
    d: Floats
    weight: Floats = field(repr=False)
    sides: int = 0
    ridge: float = 0.0
    intercept_scaling: float = 0.0
    l1: float = 0.0
    term: ConvexTerm | None = None

    def __len__(self) -> int:
        return len(self.p)

    @property
    def linear(self) -> FactorOperator | None:
        """If the kernel is linear, ``points``, whose ``X`` then holds the points' coordinates. Otherwise None."""
        return self.points if isinstance(self.points, FactorOperator) else None

    @property
    def is_low_rank(self) -> bool:
        """Whether Q is low-rank: the kernel is linear, with few features."""
        return self.linear is not None and self.linear.width <= LOW_RANK_WIDTH

    @property
    def is_extended(self) -> bool:
        """Whether the program is of a form that SMO, working-set decomposition and the active-set method cannot solve.

        That is so with an L1 penalty, with a convex term, and with a linear kernel and more than ``FEW_EQUALITIES``
        equalities, as in Crammer and Singer's multi-class SVM.
        """
        return bool(self.l1 or self.term or (len(self.d) > FEW_EQUALITIES and self.linear is not None))

    @cached_property
    def members(self) -> list[Mask]:
        """For each equality, a mask of the variables that it holds."""
        return [self.equality == row for row in range(len(self.d))]

    @property
    def is_data(self) -> Mask:
        """Which variables belong to training rows, and not to side constraints."""
        return np.arange(len(self)) < len(self) - self.sides

    @cached_property
    def delta(self) -> Floats:
        """What a squared loss adds to Q's diagonal."""
        return self.ridge / self.weight * (self.is_data if self.sides else 1)

    @cached_property
    def hard(self) -> Mask:
        """Which variables stand for a primal constraint with no slack: a hard margin or a side constraint."""
        return np.isinf(self.u) & (self.delta == 0) if self.ridge else np.isinf(self.u)

    @property
    def A(self) -> Floats:
        """The equalities' matrix."""
        return np.asarray(self.sparse_A.toarray())

    @cached_property
    def sparse_A(self) -> Matrix:
        held = np.flatnonzero(self.equality != NO_EQUALITY)
        return sparse.csr_array((self.sign[held], (self.equality[held], held)), (len(self.d), len(self)))

    @property
    def Q(self) -> Floats:
        """Q as a dense array. Raises ``TooLargeError`` if it would not fit in memory."""
        what = f"The whole of Q for {len(self):,} variables"
        require_memory(32.0 * len(self) ** 2, what, "Use solve(), or fewer rows.")
        K = self.points.block(self.point)
        return np.outer(self.sign, self.sign) * (K + K.T) / 2 + np.diag(self.delta)

    @property
    def Z(self) -> Matrix:
        """For a linear kernel, the factor with Q = Z Zᵀ + diag(δ)."""
        assert self.linear is not None
        return scale_rows(take_rows(self.linear.X, self.point), self.sign)

    @cached_property
    def centrable(self) -> bool:
        """Whether the equalities make the training rows' sign × α sum to zero, so that centring X cannot change w."""
        return bool(len(self.d) and self.d.sum() == 0)

    @cached_property
    def column_scales(self) -> Floats:
        """For a linear kernel, each feature's size: half its range if ``centrable``, else its largest magnitude."""
        assert self.linear is not None
        low, high = self.linear.range
        return (high - low) / 2 if self.centrable else self.linear.reach

    @cached_property
    def targets(self) -> tuple[float, float]:
        """The centre and the spread of sign × p over the training rows. In a regression, sign × p is ±ε − target.

        The centre is the median, or zero unless ``centrable``. The spread is the upper quartile of the distances from
        the centre. So outliers sway neither. A model whose p is one constant that is not positive, as a classifier's
        is, has the centre 0 and the spread |p|.
        """
        data = slice(len(self) - self.sides or None)
        p, wanted = self.p[data], (self.sign * self.p)[data]
        if p.min() == p.max() <= 0:  # A classifier or a one-class model.
            return 0.0, -float(p[0])
        centre = _quantile(wanted, 0.5) if self.centrable else 0.0
        distances = np.abs(wanted - centre)
        # The quartile is zero if most targets equal the centre. The spread is then at most the centre's size.
        return centre, _quantile(distances, 0.75) or min(float(distances.max()), abs(centre) or 1.0)

    @cached_property
    def _finite_bounds(self) -> Floats:
        """The finite entries of u.

        A squared loss has none. The result is then spread / δ for each row, which is the α that the row would have if
        its error were the spread of the ``targets``.
        """
        if self.ridge:
            return (self.targets[1] or 1.0) / self.delta[self.delta > 0]
        return self.u[np.isfinite(self.u)]

    @cached_property
    def typical_bound(self) -> float:
        """The upper quartile of the finite upper bounds, or infinity if there are none."""
        return _quantile(self._finite_bounds, 0.75) if len(self._finite_bounds) else np.inf

    @cached_property
    def moderate_p(self) -> Floats:
        """``p`` with extreme regression targets clipped to ``OUTLIER``² spreads from the centre (see ``targets``).

        The optimal α does not change, as long as the clipped rows stay outside the tube. A variable with no upper bound
        keeps its p.
        """
        (centre, spread), wanted = self.targets, self.sign * self.p
        moderate = self.sign * np.clip(wanted, centre - OUTLIER**2 * spread, centre + OUTLIER**2 * spread)
        return np.where(np.isfinite(self.u), moderate, self.p)

    @cached_property
    def score_scale(self) -> float:
        """The scale of the decision values: 1 for C-SVC, and 0 if p = 0.

        In general it is the greater of two figures, both from p with its extreme targets clipped: half the widest range
        of sign × p within one equality, and the largest |p| of a variable that is in no equality. The clipping (see
        ``moderate_p``) keeps an outlier from setting the scale. The second figure leaves out each of the user's
        constraints that w = 0 already meets.
        """
        if not self.sides and self.p.min() == self.p.max() <= 0 and not (self.p[0] and self.d.any()):
            return abs(float(self.p[0]))
        wanted = self.sign * self.moderate_p
        spans = (self.over_equalities(np.maximum, wanted) - self.over_equalities(np.minimum, wanted)) / 2
        # A side constraint that w = 0 already meets asks for nothing, however far away its limit is.
        asking = (self.equality == NO_EQUALITY) & ((self.p < 0) | self.is_data)
        return float(max(spans.max(initial=0), np.abs(wanted[asking]).max(initial=0)))

    @cached_property
    def typical_length(self) -> float:
        """A typical ‖φ‖²: the mean of K's diagonal.

        For a linear kernel it is the square of the median feature's size instead, which one huge or tiny feature does
        not sway.
        """
        if self.linear is None:
            return float(np.abs(self.points.diagonal).mean()) or 1.0
        scales = self.column_scales[self.column_scales > 0]
        return float(np.median(scales)) ** 2 if len(scales) else 1.0

    @cached_property
    def typical_sizes(self) -> tuple[float, float]:
        """A first guess at the size of an α, and at that of a score.

        If there are finite upper bounds, the guess at α is their mean, after extreme ones are clipped.
        """
        bounded = np.minimum(self._finite_bounds, OUTLIER**2 * self.typical_bound)
        alpha = float(bounded.mean()) if len(bounded) else (self.score_scale or 1.0) / self.typical_length
        return alpha, self.score_scale or alpha * self.typical_length * np.sqrt(len(self))

    @property
    def is_stiff(self) -> bool:
        """Whether first-order methods may be very slow: at a huge C, or for ν-SVC, whose margin can vanish."""
        if not self.score_scale:
            return len(self.d) > 1
        return self.typical_bound * self.typical_length > 1e4 * self.score_scale

    def is_free(self, alpha: Floats) -> Mask:
        """Which variables lie strictly between their bounds."""
        return (alpha > 0) & (alpha < self.u)

    def coefficients(self, alpha: Floats) -> Floats:
        """Each point's coefficient in w, which is the sum of sign × α over its variables."""
        return np.asarray(np.bincount(self.point, self.sign * alpha, len(self.points)), dtype=np.float64)

    def row_coefficients(self, solution: Solution) -> Floats:
        """Each training point's coefficient in the decision function.

        Unless the kernel is linear, a side constraint's point is a combination of training points, so its coefficient
        is shared out among them.
        """
        beta = self.coefficients(solution.alpha) if solution.beta is None else solution.beta
        if not isinstance(points := self.points, ExtendedOperator):
            return beta
        return beta[: len(points.base)] + beta[len(points.base) :] @ points.combinations

    def weights(self, alpha: Floats) -> Floats | None:
        """Zᵀα for a linear kernel, else None."""
        return None if self.linear is None else np.asarray(self.linear.X.T @ self.coefficients(alpha))

    def scores(self, alpha: Floats, w: Floats | None = None) -> Floats:
        """⟨w, φ⟩ at each variable's point, from ``w`` if it is given and otherwise from ``alpha``."""
        if self.linear is not None:
            return np.asarray(self.linear.X @ (self.weights(alpha) if w is None else w))[self.point]
        coefficients = self.coefficients(alpha)
        if not len(support := np.flatnonzero(coefficients)):
            return np.zeros(len(self))
        return self.points.times(self._used_points[0], support, coefficients[support])[self._used_points[1]]

    @cached_property
    def _used_points(self) -> tuple[Ints, Ints]:
        """The points that have a variable, and each variable's place among them."""
        used = np.bincount(self.point, minlength=len(self.points)) > 0
        return np.flatnonzero(used), (np.cumsum(used) - 1)[self.point]

    def reduced_gradient(self, scores: Floats, multipliers: Floats, alpha: Floats | None = None) -> Floats:
        """r, from the scores and λ. Without ``alpha``, it lacks a squared loss's term δα."""
        r = self.sign * (scores + self.spread_out(multipliers)) + self.p
        return r + self.delta * alpha if self.ridge and alpha is not None else r

    def split_intercept(self, w: Any, b: Any) -> tuple[Any, Any]:
        """w and b as the model reports them: the constant feature's weight leaves w, and is scaled and added to b.

        ``w`` may be a matrix, with a row for each entry of ``b``.
        """
        return (w[..., :-1], b + self.intercept_scaling * w[..., -1]) if self.intercept_scaling else (w, b)

    def spread_out(self, per_equality: Floats) -> Floats:
        """For each variable, its equality's entry of ``per_equality``, or zero if it is in no equality."""
        if len(per_equality) <= (not self.sides):  # No equality, or one that holds every variable.
            return np.full(len(self), per_equality.sum())
        return np.append(per_equality, 0.0)[self.equality]

    def totals(self, alpha: Floats) -> Floats:
        """Aα."""
        return self.over_equalities(np.add, self.sign * alpha)

    def over_equalities(self, combine: np.ufunc, values: Floats) -> Floats:
        """For each equality, the sum (``np.add``), the ``np.minimum`` or the ``np.maximum`` of its ``values``."""
        neutral = 0.0 if combine is np.add else np.inf if combine is np.minimum else -np.inf
        # A plain reduction sums pairwise, which long equalities need for their accuracy.
        if len(self.d) <= FEW_EQUALITIES:
            return np.array([combine.reduce(values[members], initial=neutral) for members in self.members])
        combined = np.full(len(self.d) + 1, neutral)
        combine.at(combined, self.equality, values)
        return combined[:-1]

    def subset(self, variables: Ints) -> "Program":
        """The program with only ``variables``, which are in ascending order.

        Unlike ``subproblem``, this does not adjust ``p`` or ``d`` for the variables that are left out.
        """
        arrays: Any = {name: getattr(self, name)[variables] for name in PER_VARIABLE}
        return replace(self, **arrays, sides=int(np.count_nonzero(variables >= len(self) - self.sides)))

    def with_variables(self, *fields: Any) -> "Program":
        """A copy with more variables at the end, which count as side constraints.

        ``fields`` has their values for each name in ``PER_VARIABLE``, in that order.
        """
        added = zip(PER_VARIABLE, fields, strict=True)
        arrays: Any = {name: np.append(getattr(self, name), values) for name, values in added}
        return replace(self, **arrays, sides=self.sides + np.size(fields[0]))

    def subproblem(self, variables: Ints, alpha: Floats, scores: Floats) -> "Program":
        """The program over ``variables`` alone, with every other variable held at its value.

        Args:
            variables: The working set.
            alpha: The current α of those variables.
            scores: The current ⟨w, φ⟩ at those variables' points, where w comes from all of the program's variables.
        """
        part = self.subset(variables)
        points = StoredOperator(self.points.block(part.point), self.points.roundoff)
        p = part.p + part.sign * (scores - points.K @ (part.sign * alpha))
        return replace(part, points=points, point=np.arange(len(variables)), p=p, d=part.totals(alpha))


def _quantile(values: Floats, share: float) -> float:
    """The quantile at ``share``, estimated from at most about ``_SAMPLE`` evenly spaced entries of ``values``."""
    sample = values[:: len(values) // _SAMPLE + 1]
    rank = int(share * (len(sample) - 1))
    return float(np.partition(sample, rank)[rank])


# A squared loss is a hard margin in a feature space where each variable has one more direction, all its own.


def as_hard_margin(program: Program) -> Program:
    """A squared-loss program with its δ moved into the kernel's diagonal. Any other program is returned as it is.

    Q is unchanged, so a method that reads only entries of K can solve a squared loss in this form.
    """
    if not program.ridge:
        return program
    return replace(program, points=_RaisedDiagonal(program), point=np.arange(len(program)), ridge=0.0)


class _RaisedDiagonal(KernelOperator):
    """K + diag(δ), with a point for each variable."""

    def __init__(self, program: Program) -> None:
        self._base, self._point, self._delta = program.points, program.point, program.delta
        self.roundoff = program.points.roundoff

    def block(self, rows: Ints) -> Floats:
        return np.asarray(self._base.block(self._point[rows]) + self._delta[rows] * (rows[:, None] == rows))

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        own = self._delta[rows] * np.bincount(columns, coefficients, len(self))[rows]
        return self._base.times(self._point[rows], self._point[columns], coefficients) + own

    @cached_property
    def diagonal(self) -> Floats:
        return self._base.diagonal[self._point] + self._delta
