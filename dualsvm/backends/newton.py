"""Newton's method on the primal, for a linear kernel. Its steps hardly grow with C or with the columns' scales.

Write y = (w, λ), and r = My + p for the reduced gradient, as in ``ipm_chunks``. With a squared loss, the primal is
convex and piecewise quadratic in y, with the gradient (w − Zᵀα, d − Aα) at α = max(0, −r) / δ. A step solves the
quadratic of the rows that now fall short, so the method ends at the exact optimum (Keerthi and DeCoste, 2005).

The hinge and ε losses have kinks. Adding μ/2 ‖α − centre‖² to the dual rounds them off, and gives

    α = clip((μ × centre − r) / (δ + μ), 0, u)

Once that problem is nearly solved, the centre moves to α and μ shrinks. This is the proximal point method on the
dual, also known as the semismooth Newton augmented Lagrangian method.
"""

import time
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from dualsvm._util.arrays import EPS, Floats, Ints, Matrix
from dualsvm._util.compiled import loops
from dualsvm._util.threads import stop_if_abandoned
from dualsvm.backends.base import Answer, Request
from dualsvm.backends.ipm import newton_solver
from dualsvm.backends.ipm_chunks import weighted_products
from dualsvm.matrices import take_rows
from dualsvm.problem.program import OUTLIER, Program, Solution

SECONDS_PER_ENTRY = 1.5e-9
"""What reading an entry of X is taken to cost, when work is counted."""

_MOST_STEPS = 600
_MOST_CG_ITERATIONS = 400
_SETTLED = 1e-9
"""Stop once a step changes no score by more than this fraction of the largest margin violation."""
_SHRINK = 0.3
"""μ is multiplied by this at each proximal update of ``centre``. Smaller means fewer, harder subproblems."""


class Rows(NamedTuple):
    """X in CSR form for the compiled loops, without a copy of its values. Dense rows have no ``columns``."""

    starts: Ints
    ends: Ints
    columns: Ints
    values: Floats

    @classmethod
    def of(cls, X: Matrix) -> Self:
        if sparse.issparse(X):
            starts, values = X.indptr.astype(np.intp), X.data
            columns = X.indices.view(np.uint32) if X.indices.itemsize == 4 else X.indices.astype(np.uint32)
        else:
            starts, values = np.arange(len(X) + 1, dtype=np.intp) * X.shape[1], X.ravel()
            columns = np.zeros(0, np.uint32)
        return cls(starts, starts[1:], np.ascontiguousarray(columns), np.ascontiguousarray(values))


def suits_newton(program: Program, size: int) -> bool:
    """Whether a program like this one, with ``size`` variables, has a squared loss, no constraints and few features."""
    if program.linear is None or not program.ridge or program.sides or len(program.d):
        return False
    return program.is_low_rank and program.linear.width <= max(size, 100)


def objective_scale(program: Program, solution: Solution) -> float:
    """|D|, without what outlying targets add to it, as in the certificate. Never zero."""
    (centre, spread), p, alpha, w = program.targets, program.p, solution.alpha, np.asarray(solution.w)
    if spread and len(program) > len(program.points):
        p = program.sign * np.clip(program.sign * p, centre - OUTLIER * spread, centre + OUTLIER * spread)
    return float(abs(w @ w / 2 + alpha @ (p + program.delta * alpha / 2))) or EPS**2


@np.errstate(all="ignore")  # An overflow shows as an answer that is not certified.
def newton(program: Program, rows: Rows, request: Request, deadline: float, start: Answer | None) -> Answer:
    """The optimum, from ``start`` or from zero. With few features and a squared loss it is exact."""
    assert program.linear is not None
    X, sign, u, width = program.linear.X, program.sign, program.u * 1.0, program.linear.width
    is_exact, (alpha_size, score_size) = suits_newton(program, len(program)), program.typical_sizes
    mu = 0.0 if program.delta.all() else 0.3 * score_size / alpha_size
    y, centre, steps, work = np.zeros(width + len(program.d)), np.zeros(len(program)), 0, 0.0
    if start is not None:
        y, centre = np.r_[start.solution.w, start.solution.multipliers], start.solution.alpha
        steps, work = start.iterations, start.work if start.iterations else 0.0
    r = program.reduced_gradient((X @ y[:width])[program.point], y[width:])
    system, last_move = _System(program, rows), np.inf
    is_done, at_limit, theta = False, False, 1 / (program.delta + mu)
    for _ in range(_MOST_STEPS):
        stop_if_abandoned()
        unclipped = theta * (mu * centre - r)
        alpha = np.minimum(np.maximum(unclipped, 0.0), u)
        solution = Solution(alpha, y[width:], y[:width])
        if is_done:
            break
        descent = X.T @ program.coefficients(alpha) - y[:width]
        descent = np.append(descent, program.totals(alpha) - program.d) if len(program.d) else descent
        if not is_exact:
            outer, inner = _errors(program, solution, r, descent, request.accuracy)
            is_done = max(outer, inner) <= request.accuracy
            if request.report:
                request.report(min(max(outer, inner), 1.0))
        at_limit = not is_done and (steps == request.max_iter or time.monotonic() >= deadline)
        if is_done or at_limit or work + system.seconds > request.work or not np.isfinite(descent).all():
            break
        if mu and inner < outer:
            centre, mu, theta = alpha, mu * _SHRINK, 1 / (program.delta + mu * _SHRINK)
            continue
        is_same_face = system.update(theta * ((unclipped > 0) & (unclipped < u)), float(theta.max()))
        step, steps = system.solve(descent, 1e-4 if is_same_face else 0.05), steps + 1
        change = sign * ((X @ step[:width])[program.point] + program.spread_out(step[width:]))
        if is_exact:
            # With the same free variables, a step is iterative refinement. Stop when ``move`` fails to halve.
            move = float(np.abs(change).max())
            is_done = move <= _SETTLED * max(-r.min(), 0.0) or (is_same_face and last_move / 2 < move < 1e-6)
            last_move = move if is_same_face else np.inf
        slope, bend = y[:width] @ step[:width] + step[width:] @ program.d, step[:width] @ step[:width]
        length = 1.0 if is_done else loops.line_search(slope, bend, unclipped, change, theta, u)
        y, r = y + length * step, r + length * change
    return Answer(solution, is_done, steps, at_limit, exact=is_done and is_exact, work=work + system.seconds)


def _errors(
    program: Program, solution: Solution, r: Floats, descent: Floats, accuracy: float
) -> tuple[float, float]:
    """The certificate's relative errors: those that moving the centre lowers, and those that Newton steps lower."""
    alpha, shortfall, width = solution.alpha, np.maximum(-r, 0.0), len(descent) - len(program.d)
    scale, total = objective_scale(program, solution), alpha.sum() or 1.0
    slack = alpha @ np.maximum(r, 0.0) + np.where(np.isinf(program.u), 0.0, program.u - alpha) @ shortfall
    if program.ridge and program.sides:
        slack += ((program.delta * alpha - shortfall) ** 2 / (2 * program.delta)).sum(where=~program.hard)
    breach = 4 * shortfall.max(initial=0, where=program.hard) / program.typical_sizes[1]
    mismatch, residual = descent[:width], np.abs(descent[width:]).sum()
    apart = mismatch @ mismatch + residual**2 * program.points.diagonal.mean()
    scales = np.where(program.column_scales > 0, program.column_scales, np.inf)
    violation = 2 * max((np.abs(mismatch) / scales).max(), 4 * residual) / total
    outer = max(1.5 * slack / scale, breach)
    # ``violation`` vanishes in a few Newton steps, so count it only once ``outer`` is within ``accuracy``.
    return outer, max(1.5 * apart / scale, violation if outer <= accuracy else 0.0)


class _System:
    """The Newton system, diag(I, 0) + MᵀθM. It is factorised if that is cheap, and else solved by conjugate gradients.

    Attributes:
        seconds: The work so far, as estimated.
    """

    def __init__(self, program: Program, rows: Rows) -> None:
        assert program.linear is not None
        self._program, self._rows, self._X, self.seconds = program, rows, program.linear.X, 0.0
        width, filled = program.linear.width, program.linear.filled
        self._pass_seconds = SECONDS_PER_ENTRY * len(program) * (filled + 12)
        self._factor_seconds = 1e-11 * width**3 + 5e-9 * width**2 + 1e-11 * len(program) * filled**2
        self._may_factorise = program.is_low_rank and not len(program.d)
        self._factorises = self._may_factorise and self._factor_seconds < 10 * self._pass_seconds + 1e-3
        self._theta, self._weights, self._products = np.zeros(0), np.zeros(self._X.shape[0]), np.zeros(0)

    def update(self, theta: Floats, largest: float) -> bool:
        """Take each variable's curvature, and say whether all are as they were."""
        self._is_same, self._theta, self._damping = np.array_equal(theta, self._theta), theta, 1e-3 * largest
        self.seconds += 3 * self._pass_seconds + 2e-4
        return self._is_same

    def solve(self, right: Floats, accuracy: float) -> Floats:
        program = self._program
        if not self._factorises:
            step, active = np.zeros(len(right)), np.flatnonzero(self._theta)
            point, equality = (each[active].astype(np.intp) for each in (program.point, program.equality))
            system = self._rows, point, equality, self._theta[active], len(program.d), self._damping
            iterations = loops.conjugate_gradients(*system, right, step, accuracy, _MOST_CG_ITERATIONS)
            spent = iterations * (self._pass_seconds * len(active) / len(program) + 3e-9 * len(right))
            self.seconds += spent
            self._factorises = self._may_factorise and spent > self._factor_seconds
            return step
        if not (self._is_same and len(self._products)):
            weights: Any = np.bincount(program.point, self._theta, len(self._weights))
            change, self._weights = weights - self._weights, weights
            if np.count_nonzero(change) >= np.count_nonzero(weights) or len(weights) * len(right) ** 2 < 1e6:
                self._products = self._over(weights)
            else:  # After the first steps, few rows come or go.
                self._products += self._over(change) - self._over(-change)
            self._solve = newton_solver(self._products, np.zeros((0, len(right))))
            self.seconds += self._factor_seconds
        return self._solve(right)

    def _over(self, weights: Floats) -> Floats:
        rows = np.flatnonzero(weights > 0)
        return weighted_products(take_rows(self._X, rows), weights[rows])
