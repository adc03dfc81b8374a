"""Newton's method on the primal, for a linear kernel. Its number of steps hardly depends on C or the features' scales.

The program is the dual  min ½ αᵀQα + pᵀα  subject to  Aα = d, 0 ≤ α ≤ u. Write y = (w, λ), where λ has the multipliers
of its equalities. Z is X with each row times its sign, and M = [Z, Aᵀ]. The dual's reduced gradient is r = My + p,
which is negative where a row violates its margin. δ is what a squared loss adds to Q's diagonal. A variable is free if
0 < α < u, and a score is ⟨w, x⟩.

With a squared loss, the primal is convex and piecewise quadratic in y, with the gradient (w − Zᵀα, d − Aα) at
α = max(0, −r) / δ. A step minimises the quadratic of the rows that violate their margin at the current y, so the
method ends at the exact optimum (Keerthi and DeCoste, 2005).

The hinge and ε losses have kinks. Adding μ/2 ‖α − centre‖² to the dual, where ``centre`` is an earlier α, rounds them
off and gives

    α = clip((μ × centre − r) / (δ + μ), 0, u)

Once that problem is nearly solved, the centre moves to α and μ shrinks. This is the proximal point method on the
dual, also known as the semismooth Newton augmented Lagrangian method.
"""

from typing import Any

import numpy as np

from dualsvm._util import EPS, Floats, loops
from dualsvm.backends.base import Answer, Request
from dualsvm.backends.ipm import newton_solver, weighted_products
from dualsvm.matrices import Rows
from dualsvm.problem.program import OUTLIER, Program, Solution

SECONDS_PER_ENTRY = 1.5e-9
"""The seconds that reading one entry of X is taken to cost. Work is estimated and not timed, so that results repeat."""

_MOST_STEPS = 600
"""The most Newton steps plus moves of the centre in one solve. If they run out, the answer claims no optimality."""
_MOST_CG_ITERATIONS = 400
"""The most iterations of conjugate gradients for one Newton step. The step then goes along their last iterate."""
_SETTLED = 1e-9
"""A solve for the exact optimum ends once a step changes no score by over this share of the worst margin violation."""
_SHRINK = 0.3
"""μ is multiplied by this at each proximal update of ``centre``. A smaller factor gives fewer, harder subproblems."""


def suits_newton(program: Program, size: int) -> bool:
    """Whether Newton's method should solve a program like this one, with ``size`` variables, from the start.

    That needs a linear kernel, a squared loss, no equalities and no user's constraints on w. The features must also be
    few: at most 1,000, and at most the larger of ``size`` and 100.
    """
    if program.linear is None or not program.ridge or program.sides or len(program.d):
        return False
    return program.is_low_rank and program.linear.width <= max(size, 100)


def objective_scale(program: Program, solution: Solution) -> float:
    """The size of the dual objective, by which a gap is divided to make it relative. Never zero.

    As in the final check of an answer, a regression's outlying targets are clipped first, or they would inflate it.
    """
    (centre, spread), p, alpha, w = program.targets, program.p, solution.alpha, np.asarray(solution.w)
    if spread and len(program) > len(program.points):
        p = program.sign * np.clip(program.sign * p, centre - OUTLIER * spread, centre + OUTLIER * spread)
    return float(abs(w @ w / 2 + alpha @ (p + program.delta * alpha / 2))) or EPS**2


@np.errstate(all="ignore")  # An overflow shows as an answer that is not certified.
def newton(program: Program, rows: Rows, request: Request, start: Answer | None) -> Answer:
    """Solve from the earlier answer ``start``, and add to its iterations and work. If it is None, solve from zero.

    ``rows`` is the program's X, in the form that compiled code reads. Where ``suits_newton`` holds, the method aims at
    the exact optimum. Otherwise it stops at ``request.accuracy``.
    """
    assert program.linear is not None
    X, width = program.linear.X, program.linear.width
    is_exact = suits_newton(program, len(program))
    mu = 0.0 if program.delta.all() else 0.3 * program.typical_sizes[1] / program.typical_sizes[0]
    y, centre, steps, work = np.zeros(width + len(program.d)), np.zeros(len(program)), 0, 0.0
    if start is not None:
        y, centre = np.r_[start.solution.w, start.solution.multipliers], start.solution.alpha
        steps, work = start.iterations, start.work if start.iterations else 0.0
    # ``line_search`` keeps r, α and ``free_theta``, the last three rows of ``state``, in step with y. Called with a
    # change of zero, it only computes α and ``free_theta`` from r.
    state, system, last_move = np.zeros((6, len(program))), _System(program, rows), np.inf
    (pull, theta, u, r, alpha, free_theta), no_change = state, np.zeros(len(program))
    pull[:], theta[:], u[:] = mu * centre, 1 / (program.delta + mu), program.u
    r[:] = program.reduced_gradient((X @ y[:width])[program.point], y[width:]) if start else program.p
    loops.line_search(0.0, 0.0, no_change, state)
    is_done = at_limit = False
    for _ in range(_MOST_STEPS):
        descent = X.T @ program.coefficients(alpha) - y[:width]
        descent = np.append(descent, program.totals(alpha) - program.d) if len(program.d) else descent
        if not is_exact:
            iterate = Solution(alpha, y[width:], y[:width])
            outer, inner = _errors(program, iterate, r, descent, request.accuracy)
            is_done = max(outer, inner) <= request.accuracy
            request.report(min(max(outer, inner), 1.0))
        at_limit = not is_done and request.is_at_limit(steps)
        if is_done or at_limit or work + system.seconds > request.work or not np.isfinite(descent).all():
            break
        if mu and inner < outer:
            mu *= _SHRINK
            pull[:], theta[:] = mu * alpha, 1 / (program.delta + mu)
            loops.line_search(0.0, 0.0, no_change, state)
            continue
        step, is_same_face = system.step(descent, free_theta, theta)
        change = (X @ step[:width])[program.point]
        change = program.sign * (change + program.spread_out(step[width:]) if len(program.d) else change)
        slope, bend = y[:width] @ step[:width] + step[width:] @ program.d, step[:width] @ step[:width]
        if is_exact:
            # ``move`` is the step's largest change in a score. While the free variables stay the same, a step only
            # corrects the last one's error, so a tiny ``move`` that fails to halve means that nothing is left to gain.
            move = float(np.abs(change).max())
            is_done = move <= _SETTLED * max(-r.min(), 0.0) or (is_same_face and last_move / 2 < move < 1e-6)
            last_move = move if is_same_face else np.inf
        # On the final step the true slope is rounding error. Passing infinity makes the search take the whole step.
        y, steps = y + loops.line_search(np.inf if is_done else slope, bend, change, state) * step, steps + 1
        if is_done:
            break
    solution = Solution(alpha.copy(), y[width:], y[:width])
    return Answer(solution, is_done, steps, at_limit, exact=is_done and is_exact, work=work + system.seconds)


def _errors(
    program: Program, solution: Solution, r: Floats, descent: Floats, accuracy: float
) -> tuple[float, float]:
    """Estimates of the answer's relative duality gap and infeasibility, in two parts: ``outer`` and ``inner``.

    Moving the proximal centre lowers ``outer``, which measures complementary slackness and any breach of a hard margin
    or of a user's constraint on w. Newton steps lower ``inner``, which measures ``descent`` = (Zᵀα − w, Aα − d).
    """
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
    """The Newton system for a step in (w, λ), whose matrix is diag(I, 0) + MᵀθM. θ is diagonal; see ``step``.

    The matrix is factorised if that is cheap and there is no equality. Otherwise conjugate gradients solve the system.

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

    def step(self, right: Floats, theta: Floats, every_theta: Floats) -> tuple[Floats, bool]:
        """Solve the system for the right-hand side ``right``. Also returns whether ``theta`` is as in the last call.

        ``theta`` is 1 / (δ + μ) for a free variable, and zero for one at a bound. ``every_theta`` is the same without
        those zeros, and sets the damping that conjugate gradients add for λ.
        """
        program, is_same = self._program, np.array_equal(theta, self._theta)
        self._theta, self.seconds = theta.copy(), self.seconds + 3 * self._pass_seconds + 2e-4
        if not self._factorises:
            step, active, accuracy = np.zeros(len(right)), np.flatnonzero(theta), 1e-4 if is_same else 0.05
            point, equality = (each[active].astype(np.intp) for each in (program.point, program.equality))
            system = self._rows, point, equality, theta[active], len(program.d), 1e-3 * every_theta.max()
            iterations = loops.conjugate_gradients(*system, right, step, accuracy, _MOST_CG_ITERATIONS)
            spent = iterations * (self._pass_seconds * len(active) / len(program) + 3e-9 * len(right))
            self.seconds += spent
            self._factorises = self._may_factorise and spent > self._factor_seconds
            return step, is_same
        if not (is_same and len(self._products)):
            weights: Any = np.bincount(program.point, theta, len(self._weights))
            change, self._weights = weights - self._weights, weights
            if np.count_nonzero(change) >= np.count_nonzero(weights) or len(weights) * len(right) ** 2 < 1e6:
                self._products = weighted_products(self._X, weights)
            else:  # Few rows have changed their θ, so updating XᵀθX is quicker than forming it again.
                self._products += weighted_products(self._X, change)
            self._solve = newton_solver(self._products)
            self.seconds += self._factor_seconds
        return self._solve(right), is_same
