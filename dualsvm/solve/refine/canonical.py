"""Among all optimal α, the one with the least Σ α² / weight.

Only variables with a zero reduced gradient (the ties) can differ between optima, and only in ways that leave
w and the equalities alone. So the optima are a box cut by an affine space, and the canonical α is the
projection of the origin onto that.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from dualsvm._util.arrays import EPS, Floats, Ints
from dualsvm.problem.certificate.rounding import ULPS
from dualsvm.problem.program import Program
from dualsvm.solve.refine.budget import Budget, GaveUp
from dualsvm.solve.refine.faces import equality_marks, numerical_rank, scaled_rows

_MOST_NEWTON_STEPS = 300


@dataclass(frozen=True)
class Optima:
    """The set of optimal α.

    Attributes:
        ties: The variables that may differ.
        fixed: An orthonormal basis for what must not: ``fixed.T @ alpha[ties]`` is the same at every
            optimum. None if that leaves no freedom.
        condition: The condition number of the system that determines α on the ties.
    """

    program: Program
    ties: Ints
    fixed: Floats | None
    condition: float

    @classmethod
    def find(cls, program: Program, ties: Ints, budget: Budget) -> "Optima":
        if not len(ties):
            return cls(program, ties, None, 1.0)
        find_basis = _factor_basis if program.thin and _fits(program, ties, budget) else _gram_basis
        basis, condition = find_basis(program, ties, budget)
        fixed = None if basis is None else basis * program.sign[ties, None]
        return cls(program, ties, fixed, condition)

    def nearest(self, alpha: Floats, target: Floats, budget: Budget | None = None) -> Floats:
        """The optimum nearest to ``target`` in the weighted norm, given one optimum ``alpha``."""
        if self.fixed is None:
            return alpha
        # In units of √weight, the norm is the plain one.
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

        It is not if its free variables alone can move. Otherwise any other optimum leaves a bound, and then
        pulling all bounded ties inwards moves the projection.
        """
        if self.fixed is None:
            return True
        inward = (alpha == 0).astype(np.float64) - (alpha == self.program.u)
        free_rows = self.fixed[inward[self.ties] == 0]
        if len(free_rows) and np.linalg.matrix_rank(free_rows, tol=np.sqrt(EPS)) < len(free_rows):
            return False
        size = alpha.max() or self.program.typical_sizes[0]
        try:
            return bool(
                np.abs(self.nearest(alpha, alpha + size * inward) - alpha).max() <= np.sqrt(EPS) * size
            )
        except GaveUp:
            return False


def _fits(program: Program, ties: Ints, budget: Budget) -> bool:
    assert program.linear is not None
    return budget.uses_factor(program, len(ties)) or len(ties) > program.linear.width


def _factor_basis(program: Program, ties: Ints, budget: Budget) -> tuple[Floats | None, float]:
    rows, _ = scaled_rows(program, ties)
    rows = rows[:, rows.any(axis=0)]
    budget.spend(20.0 * rows.size * min(rows.shape))
    left, values, _ = np.linalg.svd(rows, full_matrices=False)
    rank = numerical_rank(values, rows.shape)
    condition = float(values[0] / values[rank - 1]) ** 2 if rank else 1.0
    return (None if rank == len(ties) else left[:, :rank]), condition


def _gram_basis(program: Program, ties: Ints, budget: Budget) -> tuple[Floats | None, float]:
    budget.uses_factor(program, len(ties))
    budget.spend(len(ties) ** 3)
    K, marks = program.points.block(program.point[ties]), equality_marks(program, ties)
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

    The minimiser is clip(target + fixed @ y) for some y, which Newton's method finds: the
    dual function is concave and piecewise quadratic in y.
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
    """How far along a Newton step, at most all of it, the dual function still rises."""

    def rise(length: float) -> float:
        return float(push @ (known - np.clip(unclipped + length * push, 0.0, u)))

    if (slope := rise(0.0)) <= 0 or rise(1.0) >= -1e-6 * slope:
        return 1.0
    return float(optimize.brentq(rise, 0.0, 1.0, xtol=1e-300, rtol=1e-6, maxiter=200, disp=False))
