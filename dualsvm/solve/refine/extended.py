"""Refinement of a program with an L1 penalty, a convex term or many equalities, or a squared loss on few features.

A convex term is a penalty or a constraint on w that the user wrote in CVXPY. "Many equalities" means more than
``FEW_EQUALITIES``, as in Crammer and Singer's classifier, which has one for each row.

Refinement takes a solver's answer to the exact optimum and, among several, to the canonical one of steps 2 and 3 below.
It writes the SVM as a ``Saddle``, the form that the Newton method of ``backends/alm.py`` solves:

    min over x, max over y:   ½ xᵀHx + cᵀx − yᵀ(Mx + q) − ½ Σ δ y²

The first entries of the primal unknowns x are w, and those of the dual unknowns y are sign × α. H and c hold the smooth
part of the penalty. In the row of M for an α, Mx is the decision value and q is sign × p. A squared loss gives δ.
Each entry of y lies in an interval or a second-order cone, and has a row of M and a residual r = Mx + q + δy.
x and y are complementary if r is zero except where y is at the edge of its interval or cone, and r holds it there.
σ (``saddle.sigma``) is each row's scale, such that σr is comparable with y.

There are three steps, and each solves one saddle problem:

1. The program itself, from the solver's answer, to the limit of float64.
2. Under an L1 penalty, where w need not be unique: the least ‖w‖ among all x that are complementary to that y.
3. The least Σ α² / sample weight among all y that are complementary to that x and give the same Mᵀy.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Mask
from dualsvm.backends.alm import AugmentedLagrangian, Saddle, has_newton_form
from dualsvm.problem import FactorOperator, Program, Solution
from dualsvm.solve.bounds import exact_weights, middle, movable, multiplier_range
from dualsvm.solve.refine.active_set import Budget, GaveUp

_TIE = 1e-9
"""A residual, or a distance from a bound, is zero if it is within this fraction of the problem's own scale."""


@dataclass(frozen=True, eq=False)
class SaddleOptima:
    """The set of optimal x and the set of optimal y, described by one exact optimum and its residual ``r``.

    ``most_dense`` is the most unknowns for which a Newton system may be formed as a dense matrix.
    """

    program: Program
    saddle: Saddle
    x: Floats
    y: Floats
    r: Floats
    most_dense: int

    def _is_zero(self, values: Floats) -> Mask:
        """Which ``values`` count as zero. They are in the units of y, so a residual must first be multiplied by σ."""
        size = max(float(np.abs(self.y) @ np.abs(self.saddle.q)), self.saddle.size)
        return np.asarray(values**2 <= _TIE**2 * self.saddle.sigma * size)

    def snapped(self, y: Floats) -> Floats:
        """``y``, with each entry that misses a bound only by rounding put on it."""
        low, high = self.saddle.low, self.saddle.high
        y = np.where(self._is_zero(100 * (y - low)), low, y)
        return np.where(self._is_zero(100 * (high - y)), high, y)

    def nearest_x(self, target: Floats, budget: Budget) -> Floats:
        """Under an L1 penalty, the optimal x whose w is nearest to ``target``.

        A row of M whose y is strictly between its bounds must keep a zero residual. Any other row's residual must not
        take the wrong sign.
        """
        saddle = self.saddle
        if (saddle.cone >= 0).any() or saddle.H.count_nonzero():
            raise GaveUp("the choice among equally good w is not made for an L1 penalty beside a curved term")
        weight = np.zeros(len(self.x))
        weight[: len(target)] = np.median(saddle.sigma[len(self.program) :][: len(target)]) / 100
        at_low, at_high = self._is_zero(self.y - saddle.low), self._is_zero(saddle.high - self.y)
        # The residuals that count as zero are made exactly so, or rounding could leave no feasible x.
        q = self.r * ((at_low | at_high) & ~self._is_zero(saddle.sigma * self.r)) - saddle.M @ self.x
        H, c = sparse.diags_array(weight, format="csr"), -weight * np.resize(target, len(weight))
        low, high = np.where(at_low, 0.0, -np.inf), np.where(at_high, 0.0, np.inf)
        size = float(weight @ self.x**2) or saddle.size
        choice = replace(saddle, H=H, c=c, q=q, delta=0 * q, low=low, high=high, size=size)
        return _solved(choice, self.x, 0 * q, budget)[0]

    def nearest_y(self, target: Floats, budget: Budget) -> Floats:
        """The optimal y whose sign × α is nearest to ``target``. Only rows with a zero residual can differ."""
        saddle, y, count = self.saddle, self.y, len(self.program)
        is_slack = ~self._is_zero(saddle.sigma * self.r) | (saddle.delta > 0)
        if is_slack[:count].all():
            return y
        # In a second-order cone whose residual is not zero, the cone's part of y can change only in length, along a
        # ray. So ``R`` combines the cone's rows into one, whose unknown is that length. It also picks out the ``ties``,
        # the other rows with a zero residual.
        on_ray = (saddle.cone >= 0) & (np.bincount(saddle.cone + 1, is_slack) > 0)[saddle.cone + 1]
        ties, rays = np.flatnonzero(~is_slack & ~on_ray), np.flatnonzero(on_ray & ~self._is_zero(y))
        _, first, ray = np.unique(saddle.cone[rays], return_index=True, return_inverse=True)
        units, rows = y[rays] / np.sqrt(np.bincount(ray, y[rays] ** 2))[ray], np.r_[ties, rays[first]]
        entries = np.r_[np.ones(len(ties)), units], (np.r_[: len(ties), len(ties) + ray], np.r_[ties, rays])
        R, is_ray = sparse.csr_array(entries, (len(rows), len(y))), np.arange(len(rows)) >= len(ties)
        M, known, weight = R @ saddle.M, R @ y, self.program.weight
        M = M[:, np.unique(M.indices)]
        delta = np.pad(weight.mean() / weight, (0, len(y) - count))[rows] / saddle.sigma[rows]
        choice = Saddle(
            sparse.csr_array((M.shape[1],) * 2),
            M.T @ known,
            M,
            q=-delta * np.pad(target, (0, len(y) - count))[rows],
            delta=delta,
            low=np.where(is_ray, 0.0, saddle.low[rows]),
            high=saddle.high[rows],
            sigma=saddle.sigma[rows],
            cone=np.where(is_ray, -1, saddle.cone[rows]),
            group=saddle.group[rows],
            size=max(float(delta @ known**2), saddle.size),
            d=np.bincount(saddle.group[rows] + 1, known, len(saddle.d) + 1)[1:].astype(float),
        )
        return np.asarray(y + R.T @ (_solved(choice, np.zeros(M.shape[1]), known, budget)[1] - known))

    def is_single(self, alpha: Floats) -> bool:
        """Whether ``alpha`` is the only optimal α."""
        return self._stays(self.nearest_y, self.program.sign * alpha)

    def has_single_w(self) -> bool:
        return not self.program.l1 or self._stays(self.nearest_x, self.x[: len(self.program.column_scales)])

    def _stays(self, nearest: Callable[[Floats, Budget], Floats], own: Floats) -> bool:
        """Whether ``own`` is the only optimum, where ``nearest`` finds the optimum nearest to a target.

        Two targets are placed on opposite sides of ``own``, in a random direction. If there is another optimum, the
        optima nearest to the two targets differ. If either cannot be found, the answer is False.
        """
        size, budget = np.abs(own).max() or 1.0, Budget(4e10, self.most_dense, np.inf)
        pull = size * np.random.default_rng(0).normal(size=len(own))
        try:
            found = [nearest(own + side * pull, budget)[: len(own)] for side in (1, -1)]
        except GaveUp:
            return False
        return bool(np.abs(found[0] - found[1]).max() <= 1e-7 * size)


def refine_extended(
    whole: Program, start: Solution, budget: Budget
) -> tuple[Solution, tuple[float, float], SaddleOptima, str | None]:
    """Refine ``start``, a nearly optimal answer to the program ``whole``. Raises ``GaveUp`` if it cannot.

    Returns the exact optimum; the least and the greatest optimal intercept; the set of optima; and why the optimum may
    not be the canonical one, or None if it is.
    """
    if not has_newton_form(whole):
        raise GaveUp("a term with an exponential, semidefinite or power cone is not made canonical")
    program, columns = _without_unused_columns(whole, start)
    saddle = Saddle.of(program, float(np.abs(start.alpha).max()) or program.typical_sizes[0])
    start = replace(start, w=None if start.w is None else start.w[columns])
    multipliers = start.multipliers[: len(saddle.d)]
    x, y, multipliers = _solved(saddle, *saddle.packed(program, start), budget, multipliers)
    r = saddle.M @ x + saddle.q + saddle.delta * y + np.append(multipliers, 0.0)[saddle.group]
    optima, shortfall, b_reach = SaddleOptima(program, saddle, x, y, r, budget.matrix_rows), None, 0.0
    y = optima.snapped(y)
    if not program.l1 and len(program.d) == 1:
        low, high = multiplier_range(r[: len(program)], *movable(program, np.abs(y[: len(program)])))
        if high - low > _TIE * program.typical_sizes[1]:
            x[-1], b_reach = x[-1] + middle(low, high), (high - low) / 2
            r += saddle.M[:, [-1]] @ [middle(low, high)]
    try:
        x = optima.nearest_x(np.zeros(len(columns)), budget) if program.l1 else x
        y = optima.snapped(optima.nearest_y(np.zeros(len(program)), budget))
    except GaveUp as reason:
        shortfall = f"the answer is exact, but may not be the canonical one: {reason}"
    solution, w = saddle.unpacked(program, x, y, multipliers), np.zeros(len(whole.column_scales))
    w[columns] = solution.w
    solution = exact_weights(whole, replace(solution, w=w), _TIE / 10)
    return solution, (solution.b - b_reach, solution.b + b_reach), replace(optima, x=x, y=y), shortfall


def _without_unused_columns(program: Program, start: Solution) -> tuple[Program, Ints]:
    """The program without the features whose weight must be zero, and the indices of the features that are kept.

    Under an L1 penalty with no convex term, a weight is zero at every optimum unless its entry of |Σ α × sign × x|
    reaches ``l1``, the penalty's factor. Since ``start`` is only nearly optimal, a feature is kept if its entry is at
    least 90% of ``l1``, or is the largest. Any other program keeps all of its features.
    """
    assert program.linear is not None
    columns = np.arange(program.linear.width)
    if not program.l1 or program.term:
        return program, columns
    pull = np.abs(np.asarray(program.weights(start.alpha)))
    columns = columns[pull >= min(0.9 * program.l1, pull.max())]
    points = FactorOperator(program.linear.X[:, columns], program.linear.directions)
    return replace(program, points=points), columns


@np.errstate(all="ignore")
def _solved(
    saddle: Saddle, x: Floats, y: Floats, budget: Budget, multipliers: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """The saddle problem's x, y and multipliers, from the given ones. Raises ``GaveUp`` if it does not converge.

    Newton steps go on until the residual is rounding error, or is near that and has stopped falling.
    """
    multipliers = np.zeros(len(saddle.d)) if multipliers is None else multipliers
    method = AugmentedLagrangian(saddle, x, y, 1e3, budget.matrix_rows, multipliers)
    best, least = method.centre, np.inf
    floor = 1e-9 if (saddle.cone >= 0).any() else 1e-12  # Projecting onto a cone loses a few digits.
    for _ in range(300):
        method.work = 0.0
        has_moved = method.step()
        budget.spend(method.work)
        if has_moved:
            has_stalled = least < floor and not method.error < least / 2
            best, least = (method.centre, method.error) if method.error < least else (best, least)
            if least < 1e-13 or has_stalled:
                break
    if least > 1e-9:
        raise GaveUp("Newton's method did not converge")
    return best
