"""The generalised Newton method (Keerthi and DeCoste, 2005), for a squared loss with few features.

The primal ½‖w‖² + Σ max(0, −r)² / 2δ is quadratic for as long as the same rows fall short. A step solves that
quadratic, so the method ends at the exact optimum, however the columns are scaled.
"""

import time

import numpy as np

from dualsvm._util.arrays import Floats
from dualsvm.backends.base import Answer
from dualsvm.backends.ipm import newton_solver
from dualsvm.backends.ipm_chunks import weighted_products
from dualsvm.matrices import take_rows
from dualsvm.problem.program import Program, Solution

_MOST_STEPS = 100
_SETTLED = 1e-9
"""After a step that moves no score by more than this share of the worst shortfall, the next is rounding."""


def suits_newton(program: Program, size: int) -> bool:
    """Whether a program like this one, with ``size`` variables, is unconstrained in w and has few features."""
    if program.linear is None or not program.ridge or program.sides or len(program.d):
        return False
    return program.thin and program.linear.width <= max(size, 100)


@np.errstate(all="ignore")  # An overflow shows as an answer that is not certified.
def newton(program: Program, start: Floats | None, max_iter: int | None, deadline: float) -> Answer:
    """The optimum, from the w that ``start`` implies or from zero. If it claims success, it is exact."""
    assert program.linear is not None
    X, sign, theta, hessian = program.linear.X, program.sign, 1 / program.delta, _Hessian(program)
    w = np.zeros(X.shape[1]) if start is None else np.asarray(program.weights(start))
    r = program.p.copy() if start is None else sign * program.scores(start, w) + program.p
    alpha, last_move = theta * np.maximum(-r, 0.0), np.inf
    for steps in range(1, _MOST_STEPS + 1):
        is_same_face = hessian.update(theta * (r < 0))
        step = hessian.solve(X.T @ program.coefficients(alpha) - w)
        change = sign * (X @ step)[program.point]
        move, shortfall = float(np.abs(change).max()), -float(r.min())
        # On an unchanged face, a step only mends the last one's rounding, until that no longer helps.
        settled = move <= _SETTLED * shortfall or not move or (is_same_face and last_move / 2 < move < 1e-6)
        length = 1.0 if settled else _line_search(float(w @ step), float(step @ step), r, change, theta)
        w, r, last_move = w + length * step, r + length * change, move if is_same_face else np.inf
        alpha = theta * np.maximum(-r, 0.0)
        at_limit = steps == max_iter or time.monotonic() >= deadline
        if settled or at_limit or not np.isfinite(move):
            break
    return Answer(Solution(alpha, np.zeros(0), w), settled, steps, at_limit and not settled)


class _Hessian:
    """I + Σ x xᵀ / δ over the rows that fall short. After the first steps, few rows come or go."""

    def __init__(self, program: Program) -> None:
        assert program.linear is not None
        self._X, self._point, width = program.linear.X, program.point, program.linear.width
        self._weights, self._products = np.full(self._X.shape[0], np.nan), np.zeros((width, width))

    def update(self, theta: Floats) -> bool:
        """Take each variable's curvature, and say whether all are as they were."""
        weights = np.asarray(np.bincount(self._point, theta, len(self._weights)), dtype=np.float64)
        change, self._weights = weights - self._weights, weights
        if not (changed := np.count_nonzero(change)):
            return True
        if changed >= np.count_nonzero(weights) or len(weights) * len(self._products) ** 2 < 1e6:
            self._products = self._over(weights)
        else:
            self._products += self._over(change) - self._over(-change)
        self.solve = newton_solver(self._products, np.zeros((0, len(self._products))))
        return False

    def _over(self, weights: Floats) -> Floats:
        rows = np.flatnonzero(weights > 0)
        return weighted_products(take_rows(self._X, rows), weights[rows])


def _line_search(slope: float, curvature: float, r: Floats, change: Floats, theta: Floats) -> float:
    """Near the least of the objective along a step. Its slope is piecewise linear, and rises."""
    pull = theta * change
    first, length, low, high = abs(slope + pull @ np.minimum(r, 0.0)), 1.0, 0.0, np.inf
    for _ in range(30):
        moved = r + length * change
        rise = slope + length * curvature + pull @ np.minimum(moved, 0.0)
        if not abs(rise) > 0.05 * first:
            break
        low, high = (low, length) if rise > 0 else (length, high)
        length -= float(rise / (curvature + pull @ (change * (moved < 0))))
        length = length if low < length < high else (low + min(high, 3 * low + 2)) / 2
    return float(length)
