"""Shrinking and working-set selection: which variables stay in play, and which break optimality most."""

import numpy as np

from dualsvm import tuning
from dualsvm.arrays import Floats, Ints, Mask
from dualsvm.problem.program import NO_EQUALITY, Program
from dualsvm.solve.bounds import middle


class ShrunkProblem:
    """The variables that are in play, in the signed form β = sign × α.

    The variables fall into groups: one for each equality, then one for those in none. Within a group, α is
    optimal when no variable that can fall has a greater slope than one that can rise.

    Attributes:
        slope: The objective's gradient in β.
        multipliers: For each equality, midway between those two extreme slopes.
        violation: The greatest overlap of the two, over all groups.
    """

    def __init__(self, program: Program, alpha: Floats, slope: Floats) -> None:
        self.program, self.alpha, self.slope = program, alpha, slope
        groups = len(program.d) + bool((program.equality == NO_EQUALITY).any())
        # Adding 0 or infinity masks an array several times faster than np.where does.
        self._barriers = np.full((2, groups, len(alpha)), np.inf)
        self._update_barriers(np.arange(len(alpha)))
        self.survey()

    def _update_barriers(self, variables: Ints) -> None:
        program, alpha = self.program, self.alpha[variables]
        group, grows = program.equality[variables], (program.sign[variables] < 0).astype(np.intp)
        self._barriers[grows, group, variables] = np.where(alpha < program.u[variables], 0.0, np.inf)
        self._barriers[1 - grows, group, variables] = np.where(alpha > 0, 0.0, np.inf)

    def survey(self) -> None:
        """Bring the multipliers and the violation up to date with the slopes."""
        # For each side (rise, fall) and group: how much a unit move that way would cost.
        self._costs = self._barriers.copy()
        self._costs[0] += self.slope
        self._costs[1] -= self.slope
        least, equalities = self._costs.min(axis=2), len(self.program.d)
        self.multipliers = np.array([middle(-rise, fall) for rise, fall in least.T[:equalities].tolist()])
        shifts = np.append(self.multipliers, 0.0)[: least.shape[1]]
        self._neutral = np.array([-shifts, shifts])
        self.violation = 2 * max(float((self._neutral - least).max()), 0.0)

    def in_play(self, margin: float) -> Mask:
        """The variables that would move if their multiplier were off by ``margin``."""
        return np.asarray((self._costs < self._neutral[..., None] + margin).any(axis=(0, 1)))

    def choose_working_set(self, last: Ints, size: int, random: np.random.Generator) -> Ints:
        """Up to half from the last working set's free variables, then violators from each side of each group."""
        carried = last[(self.alpha[last] > 0) & (self.alpha[last] < self.program.u[last])]
        need = self._costs[:, :, carried] - self._neutral[..., None]
        chosen = [carried[np.argsort(need.min(axis=(0, 1)))[: size // 2]]]
        count = (size - len(chosen[0])) // self._neutral.size
        spread = (
            tuning.EARLY_SPREAD if self.violation > tuning.EARLY_VIOLATION * self.program.score_scale else 1
        )
        for costs, neutral in zip(
            self._costs.reshape(self._neutral.size, -1), self._neutral.ravel(), strict=True
        ):
            eager = np.flatnonzero(costs <= neutral + self.violation / 2)
            chosen.append(
                eager if len(eager) <= count else eager[_among_the_least(costs[eager], count, spread, random)]
            )
        return np.flatnonzero(np.bincount(np.concatenate(chosen)))

    def move(self, variables: Ints, alpha: Floats, stale: Ints | slice = slice(None)) -> None:
        """Give ``variables`` new values, and bring the ``stale`` slopes up to date."""
        program, changed = self.program, alpha != self.alpha[variables]
        variables, alpha = variables[changed], alpha[changed]
        change = program.sign[variables] * (alpha - self.alpha[variables])
        self.alpha[variables] = alpha
        if len(rows := program.point[stale]):
            self.slope[stale] += program.points.times(rows, program.point[variables], change)
        self._update_barriers(variables)
        self.survey()

    def centred_multipliers(self) -> Floats:
        """The multipliers that fit the free variables on average, which give a smaller gap than the midpoints."""
        free = self._barriers[0] + self._barriers[1] == 0
        return np.array(
            [-self.slope[f].mean() if f.any() else m for f, m in zip(free, self.multipliers, strict=False)]
        )

    def gap(self) -> float:
        """P − D, as the sum of each variable's share. No variable can gain more than the total of α allows."""
        program, alpha = self.program, self.alpha
        r = program.sign * (self.slope + program.spread_out(self.centred_multipliers()))
        room = np.minimum(program.u - alpha, alpha.sum() or program.typical_sizes[0])
        return float(alpha @ np.maximum(r, 0) - room @ np.minimum(r, 0))

    def objective(self) -> float:
        """The objective, without the constant that very far targets add to it."""
        program = self.program
        return float(self.alpha @ ((program.sign * self.slope - program.p) / 2 + program.moderate_p))


def _among_the_least(costs: Floats, count: int, spread: int, random: np.random.Generator) -> Ints:
    """The positions of ``count`` low costs: the lowest third, and a random draw from ``spread`` times as many."""
    sure, pool = count // 3, min(spread * count, len(costs))
    cut = np.partition(costs, pool - 1)[pool - 1]
    low = random.permutation(np.flatnonzero(costs <= cut))
    return np.concatenate([low[np.argpartition(costs[low], sure)[:sure]], low[: count - sure]])
