"""The block (working-set) loop, which lets any backend solve a program that it could never hold.

Each round takes the variables that break optimality most, solves the program over them alone, and updates the
gradient with the columns that changed. Variables that are firmly at a bound are set aside, and checked again
before the loop ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dualsvm.arrays import Floats, Ints, Mask
from dualsvm.backends.base import Answer
from dualsvm.errors import BackendError
from dualsvm.problem.program import NO_EQUALITY, Program, Solution
from dualsvm.problem.rounding import score_error
from dualsvm.solve.bounds import feasible_start, middle, movable, multiplier_range, settled
from dualsvm.solve.conditioning import Scale
from dualsvm.solve.settings import Run

HANDOVER_GAP = 1e-4
"""From this gap on, refinement usually finishes the job sooner than more blocks would."""
BLOCK_CUT = 0.1
ASIDE_CUT = 0.1
KEEP = 0.6
MARGIN = 0.5


class _Halt(Exception):
    """The loop has stalled, or met the user's limit."""


@dataclass
class _Level:
    """The variables that are in play. ``slope`` is the objective's gradient in the signed variables."""

    program: Program
    alpha: Floats
    slope: Floats

    def survey(self) -> None:
        """Find the multipliers, and by how much each variable would rather rise or fall."""
        program = self.program
        can_rise, can_fall = movable(program, self.alpha)
        self.free = can_rise & can_fall
        self.multipliers = np.array(
            [
                middle(*multiplier_range(self.slope, can_rise & each, can_fall & each))
                for each in program.members
            ]
        )
        reduced = self.slope + program.spread_out(self.multipliers)
        self.urges = np.where(can_rise, -reduced, -np.inf), np.where(can_fall, reduced, -np.inf)
        self.urge = np.maximum(*self.urges)
        self.violation = 2 * max(float(self.urge.max()), 0.0)

    def centred_multipliers(self) -> Floats:
        """The multipliers that fit the free variables on average, which give a smaller gap than the midpoints."""
        free = [self.free & members for members in self.program.members]
        return np.array(
            [-self.slope[f].mean() if f.any() else m for f, m in zip(free, self.multipliers, strict=True)]
        )

    def gap(self) -> float:
        """P − D, as the sum of each variable's share. No variable can gain more than the total of α allows."""
        program, alpha = self.program, self.alpha
        r = program.sign * (self.slope + program.spread_out(self.centred_multipliers()))
        room = np.minimum(program.u - alpha, alpha.sum() or program.typical_sizes[0])
        return float(alpha @ np.maximum(r, 0) - room @ np.minimum(r, 0))

    def objective(self) -> float:
        return float(self.alpha @ (self.program.sign * self.slope + self.program.p)) / 2

    def move(self, variables: Ints, alpha: Floats, stale: Ints | slice = slice(None)) -> None:
        """Give ``variables`` new values, and bring the ``stale`` slopes up to date."""
        program, changed = self.program, alpha != self.alpha[variables]
        variables, alpha = variables[changed], alpha[changed]
        change = program.sign[variables] * (alpha - self.alpha[variables])
        self.alpha[variables] = alpha
        self.slope[stale] += program.points.times(program.point[stale], program.point[variables], change)


def block_answers(program: Program, run: Run, start: Floats | None, offer_rough: bool) -> Iterator[Answer]:
    """Ever better answers, until the loop stalls or meets a limit. The caller stops when it has enough.

    Args:
        program: The conditioned program.
        run: The backend and its limits.
        start: A feasible α to start from.
        offer_rough: Also give the answers that are only good enough to refine.
    """
    alpha = feasible_start(program, run.settings.seed) if start is None else start.copy()
    wanted = program.sign * program.p
    top = _Level(program, alpha, program.scores(alpha) + wanted)
    top.survey()
    goal = max(HANDOVER_GAP, run.settings.tol) if offer_rough else run.settings.tol
    halted, tightened = False, 1.0
    while True:
        gap = top.gap() / (abs(top.objective()) or 1e-300)
        run.report(min(gap, 1.0))
        noise = float(np.max(score_error(program, top.alpha, program.weights(top.alpha)))) / 8
        finished = halted or top.violation <= noise + 1e-15 * program.score_scale
        if finished or gap <= goal:
            solution = Solution(top.alpha.copy(), top.centred_multipliers(), program.weights(top.alpha))
            passes = gap <= run.settings.tol
            yield Answer(
                solution, passes, run.iterations, run.exhausted, top.slope - wanted, not (passes or finished)
            )
            if finished:
                return
            goal = gap / 10 if passes else max(gap / 30, run.settings.tol)
        # The gap falls about in step with the worst violation.
        tightened = float(np.clip(0.5 * goal / gap, 0.003, 0.5))
        try:
            _descend(top, max(top.violation * tightened, noise), run)
        except _Halt:
            halted = True
            top.survey()


def _descend(level: _Level, accuracy: float, run: Run) -> None:
    """Improve a surveyed level until no violation is above ``accuracy``."""
    size = run.backend.block_size
    block: Ints = np.zeros(0, dtype=np.intp)
    watch = _Watch(level, patience=40 + 10 * len(level.alpha) // size)
    while level.violation > accuracy:
        if run.exhausted or watch.has_stalled():
            raise _Halt
        in_play = level.urge > -MARGIN * level.violation
        if run.settings.shrinking and len(in_play) > size and in_play.mean() < KEEP:
            _descend_without_the_rest(level, in_play, max(accuracy, ASIDE_CUT * level.violation), run)
        else:
            block = _choose_block(level, block, size, run.settings.seed)
            whole = len(block) == len(level.alpha)
            level.move(
                block,
                _solve_block(level, block, max(accuracy, (not whole) * BLOCK_CUT * level.violation), run),
            )
        level.survey()


def _descend_without_the_rest(level: _Level, in_play: Mask, accuracy: float, run: Run) -> None:
    kept = np.flatnonzero(in_play)
    inner = _Level(level.program.subset(kept), level.alpha[kept], level.slope[kept])
    inner.survey()
    try:
        _descend(inner, accuracy, run)
    finally:
        level.slope[kept] = inner.slope
        level.move(kept, inner.alpha, stale=np.flatnonzero(~in_play))


def _choose_block(level: _Level, last: Ints, size: int, seed: int) -> Ints:
    """Up to half from the last block's free variables, then the worst violators of each side of each equality."""
    program = level.program
    if len(program) <= size:
        return np.arange(len(program))
    carried = last[level.free[last]]
    carried = carried[np.argsort(-level.urge[carried])[: size // 2]]
    groups = [*program.members, program.equality == NO_EQUALITY]
    groups = [members for members in groups if members.any()]
    count = (size - len(carried)) // (2 * len(groups))
    chosen = np.zeros(len(program), dtype=bool)
    chosen[carried] = True
    urges = level.urges
    if not level.alpha.any():  # A classifier's rows all tie at the start, and data often comes sorted.
        luck = 1 + 1e-9 * np.random.default_rng(seed).random(len(program))
        urges = urges[0] * luck, urges[1] * luck
    for members in groups:
        for urge in urges:
            urge = np.where(members & ~chosen, urge, -np.inf)
            worst = np.argpartition(urge, -count)[-count:]
            chosen[worst[urge[worst] > -np.inf]] = True
    return np.flatnonzero(chosen)


def _solve_block(level: _Level, variables: Ints, accuracy: float, run: Run) -> Floats:
    program, alpha = level.program, level.alpha[variables]
    # Taking λ out of p keeps the block's numbers small; the equalities make that change a constant.
    slope = level.slope[variables] + np.append(level.multipliers, 0.0)[program.equality[variables]]
    block = program.block(variables, alpha, slope - (program.sign * program.p)[variables])
    if run.backend.built_in:
        return run.solve(block, accuracy, start=alpha).solution.alpha
    return _solve_block_in_cvxpy(block, alpha, accuracy, level.violation, run)


def _solve_block_in_cvxpy(
    block: Program, alpha: Floats, accuracy: float, violation: float, run: Run
) -> Floats:
    """A general solver's answer is only near the bounds, and has to be put on them before it can be used."""
    score = max(np.abs(block.p).max(), violation)
    size = min(block.typical_sizes[0], alpha.max() or 100 * score / block.typical_length)
    scale, before = Scale(block, size, score), _objective(block, alpha)
    rough = np.clip(0.1 * accuracy / score, 1e-12, 1e-4)
    tries = [(rough, run.backend.strategies[0]), *((1e-10, strategy) for strategy in run.backend.strategies)]
    failure = None
    for tolerance, strategy in tries:
        try:
            answer = run.solve(scale.program, float(min(tolerance, rough)), strategy)
        except BackendError as error:
            failure = error
            continue
        solution = scale.undo(answer.solution)
        gradient = block.reduced_gradient(block.scores(solution.alpha), solution.multipliers)
        improved = settled(block, solution.alpha, gradient, block.typical_length * size)
        if _objective(block, improved) < before:
            return improved
        if run.exhausted:
            break
    if failure and not run.iterations and not run.exhausted:
        raise failure
    raise _Halt


def _objective(block: Program, alpha: Floats) -> float:
    return float(alpha @ (block.sign * block.scores(alpha) / 2 + block.p))


class _Watch:
    """Tells a stall: a spell of rounds in which the gap hardly fell, and the objective gained little of it."""

    def __init__(self, level: _Level, patience: int) -> None:
        self._level, self._patience, self._rounds = level, patience, 0
        self._least_gap, self._alpha, self._slope = np.inf, level.alpha.copy(), level.slope.copy()

    def has_stalled(self) -> bool:
        self._rounds += 1
        if self._rounds % self._patience:
            return False
        level, gap = self._level, self._level.gap()
        gained = (level.program.sign * (self._alpha - level.alpha)) @ (level.slope + self._slope) / 2
        stalled = gap > 0.9 * self._least_gap and gained < 0.01 * gap
        self._least_gap, self._alpha, self._slope = (
            min(gap, self._least_gap),
            level.alpha.copy(),
            level.slope.copy(),
        )
        return bool(stalled)
