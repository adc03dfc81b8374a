"""From the optimum of a kernel that was made semidefinite, to that of the kernel that predicts.

A kernel computed in float32 is off by rounding, so the solvers get it with a slightly raised diagonal. Moving
that change's effect at the current α into p, and solving again, is the proximal point method: at its fixed
point α is optimal for the kernel as it was given.

A clearly indefinite kernel needs so large a shift that such steps would crawl. Its steps are on two variables at
a time, with only the shift that those two need, and their fixed point is stationary but maybe no optimum.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from dualsvm._util.arrays import EPS, Floats, Mask
from dualsvm.errors import InputError
from dualsvm.problem.certificate import certify
from dualsvm.problem.kernels.convexity import least_shift
from dualsvm.problem.kernels.operators import ShiftedOperator
from dualsvm.problem.program import NO_EQUALITY, Program, Solution
from dualsvm.solve.result import Attempt, Result
from dualsvm.solve.settings import Settings

Solver = Callable[[Program, Solution | None], Result]

_MOST_STEPS = 12
_MOST_EFFECT = 0.01
"""If the shift makes up more than this share of the objective, the given kernel is too rough to aim at."""
_MOST_PAIR_STEPS = 1_000_000
"""Without ``max_iter``, a descent that crawls ends here, or after 100 steps a variable if that is more."""


def on_given_kernel(program: Program, first: Result, solve: Solver) -> Result:
    """``first``, an answer to ``program``, improved for the kernel as it was given and certified on that."""
    points, tol = program.points, first.certificate.tol
    if points.as_given is None or not first.certificate.certified:
        return first
    given, result = replace(program, points=points.as_given), first
    effect = points.shift * float((program.coefficients(first.solution.alpha) ** 2).sum())
    aims = effect <= _MOST_EFFECT * abs(first.certificate.dual)
    for _ in range(_MOST_STEPS * aims):
        solution = result.solution
        if (certificate := certify(given, solution, tol, stretch=False)).certified:
            return replace(result, certificate=certificate, attempts=first.attempts)
        if result.at_limit:
            break
        change = given.scores(solution.alpha) - program.scores(solution.alpha)
        result = solve(replace(program, p=program.p + program.sign * change), solution)
    certificate = certify(given, first.solution, tol, stretch=False)
    if certificate.reason:
        change_made = f"raised its diagonal by {points.shift:.3g}" if points.shift else "made it symmetric"
        reason = (
            f"the kernel is off by rounding, as in float32, so the fit {change_made}, and on the kernel as given "
            f"{certificate.reason}. Compute the kernel in float64, or use indefinite='local'"
        )
        certificate = replace(certificate, reason=reason)
    return replace(first, certificate=certificate)


def stationary_point(program: Program, settings: Settings, solve: Solver) -> Result:
    """A point of a program that is not convex, at which the conditions of optimality hold to ``tol``.

    A backend that the user asked for takes the first step, on the whole program with its diagonal raised.
    """
    if np.isinf(program.u[: len(program) - program.sides]).any():
        raise InputError(
            "With an indefinite kernel, C=inf lets the objective fall without end. Use a finite C."
        )
    began, deadline, first = time.monotonic(), settings.deadline(), None
    if settings.backend != "auto" or settings.options:
        shifted = ShiftedOperator(program.points, least_shift(program.points, settings.matrix_rows))
        first = solve(replace(program, points=shifted.cached(settings.matrix_rows)), None)
    backend, steps = (first.backend, first.iterations) if first else ("smo", 0)
    descent = PairSteps(program, first.solution if first else None, settings.matrix_rows**2)
    limit = settings.max_iter or steps + max(_MOST_PAIR_STEPS, 100 * len(program))
    scale = program.score_scale or float(np.abs(descent.g).max())
    accuracy, rounding = settings.tol * scale, 64 * EPS * max(scale, float(np.abs(descent.g).max()))
    while True:
        taken = 1
        while taken and steps < limit and time.monotonic() < deadline:
            steps += (taken := descent.sweep(max(accuracy, rounding)))
        descent.refresh()
        certificate = certify(program, solution := descent.solution(), settings.tol)
        if settings.progress:
            settings.progress(backend, abs(certificate.gap))
        if taken or abs(certificate.gap) <= settings.tol or accuracy <= rounding:
            break
        accuracy /= 30
    return Result(
        solution,
        certificate,
        backend,
        iterations=steps,
        at_limit=bool(taken),
        unrefined="the problem is not convex, so it has no canonical optimum",
        attempts=(Attempt(backend, time.monotonic() - began, certificate.reason),),
    )


# Proximal steps on two variables at a time, which is sequential minimal optimisation as LIBSVM runs it.
#
# Raising βᵢ and lowering βⱼ by the same t keeps their equality's sum. The curvature along that line is
# Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ, and where that is not positive the least shift makes it so. Each step lowers the objective.
# This is plain NumPy, so that an indefinite kernel needs no extra.


class PairSteps:
    """A feasible point on its way down. It is held as β = sign × α, with g for the gradient in β."""

    def __init__(self, program: Program, start: Solution | None, cache_entries: int) -> None:
        self.program, reach, points = program, program.sign * program.u, program.points
        self.low, self.high = np.minimum(reach, 0.0), np.maximum(reach, 0.0)
        self.beta = program.sign * _feasible(program, start)
        self.diagonal, self.loose = points.diagonal[program.point], program.equality == NO_EQUALITY
        self.flat = EPS * (np.abs(self.diagonal).max() or 1.0)
        every, one = np.arange(len(points)), np.ones(1)
        self.column: Callable[[int], Floats] = lru_cache(cache_entries // len(program) + 2)(
            lambda point: points.times(every, np.array([point]), one)[program.point]
        )
        self.refresh()

    def refresh(self) -> None:
        """Compute the gradient anew, without the rounding that the steps have gathered."""
        self.g = self.program.scores(np.abs(self.beta)) + self.program.sign * self.program.p

    def solution(self) -> Solution:
        """α, with each multiplier midway between the limits that its variables set."""
        limits = [(up.min(), down.max()) for up, down in map(self._movable, self.program.members)]
        multipliers = [-np.mean([end for end in ends if np.isfinite(end)]) for ends in limits]
        return Solution(np.abs(self.beta), np.array(multipliers))

    def sweep(self, accuracy: float) -> int:
        """One step in each group whose conditions are broken by more than ``accuracy``. Gives their number."""
        steps = sum(self._pair_step(members, accuracy) for members in self.program.members)
        return steps + (bool(self.loose.any()) and self._single_step(accuracy))

    def _movable(self, members: Mask) -> tuple[Floats, Floats]:
        """g for the variables that can rise, and for those that can fall. The others get an infinity."""
        up = np.where(members & (self.beta < self.high), self.g, np.inf)
        return up, np.where(members & (self.beta > self.low), self.g, -np.inf)

    def _pair_step(self, members: Mask, accuracy: float) -> bool:
        up, down = self._movable(members)
        i = int(up.argmin())
        if not down.max() - up[i] > accuracy:
            return False
        slope = np.maximum(down - up[i], 0.0)
        column = self.column(self.program.point[i])
        curvature = np.maximum(self.diagonal[i] + self.diagonal - 2 * column, self.flat)
        j = int((slope * slope / curvature).argmax())
        length = min(slope[j] / curvature[j], self.high[i] - self.beta[i], self.beta[j] - self.low[j])
        self._move(i, length)
        self._move(j, -length)
        return True

    def _single_step(self, accuracy: float) -> bool:
        up, down = self._movable(self.loose)
        pull = np.maximum(-up, down)
        if not pull[i := int(pull.argmax())] > accuracy / 2:
            return False
        self._move(i, -self.g[i] / max(self.diagonal[i], self.flat))
        return True

    def _move(self, i: int, length: float) -> None:
        """A variable that reaches a bound lands exactly on it."""
        old, low, high = self.beta[i], self.low[i], self.high[i]
        self.beta[i] = high if length >= high - old else low if -length >= old - low else old + length
        self.g += (self.beta[i] - old) * self.column(self.program.point[i])


def _feasible(program: Program, start: Solution | None) -> Floats:
    """``start`` or zero, within the box. The first variables that have room make up each equality."""
    alpha = np.zeros(len(program)) if start is None else np.clip(start.alpha, 0.0, program.u)
    for members, missing in zip(program.members, program.d - program.totals(alpha), strict=True):
        if abs(missing) > len(alpha) * EPS * alpha.max():
            direction = np.sign(missing) * program.sign
            room = np.where(members, np.where(direction > 0, program.u - alpha, alpha), 0.0)
            moves = np.clip(abs(missing) - (np.cumsum(room) - room), 0.0, room)
            alpha = np.clip(alpha + direction * moves, 0.0, program.u)
    return alpha
