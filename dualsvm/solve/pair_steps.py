"""Proximal steps on two variables at a time, which is sequential minimal optimisation as LIBSVM runs it.

Raising βᵢ and lowering βⱼ by the same t keeps their equality's sum. The curvature along that line is
Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ, and where that is not positive the least shift makes it so. Each step lowers the objective.
This is plain NumPy, so that an indefinite kernel needs no extra.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from dualsvm.arrays import EPS, Floats, Mask
from dualsvm.problem.program import NO_EQUALITY, Program, Solution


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
