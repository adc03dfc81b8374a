"""The block (working-set) loop, which lets any backend solve a program that it could never hold.

Each round takes the variables that break optimality most, solves the program over them alone, and updates the
gradient with the columns that changed. Variables that are firmly at a bound are set aside, and checked again
before the loop ends.
"""

from collections.abc import Iterator

import numpy as np

from dualsvm.arrays import Floats, Ints
from dualsvm.backends.base import Answer
from dualsvm.errors import BackendError
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.rounding import score_error
from dualsvm.solve.bounds import feasible_start, settled
from dualsvm.solve.conditioning import Scale
from dualsvm.solve.level import Level
from dualsvm.solve.settings import Run

_HANDOVER_GAP = 1e-4
"""From this gap on, refinement usually finishes the job sooner than more blocks would."""
_SMALL_HANDOVER_GAP = 1e-2
"""The same for a program that is one block, where pivots are cheap and another round is not."""
_MOST_TIGHTENING = 1e-3
"""The violation is cut to no less than this share before the gap is looked at again."""
_BLOCK_CUT = 0.1
"""A block is solved until its violation is this share of the current one. More would soon be undone."""
_ASIDE_CUT = 0.05
"""The variables that were set aside are checked when the violation has fallen to this share."""
_ASIDE_MARGIN = 0.35
"""A variable is set aside if its bound holds by this share of the violation."""
_MOST_KEPT = 0.6
"""Setting aside is only worth its bookkeeping if it leaves less than this share in play."""


class _Halt(Exception):
    """The loop has stalled, or met the user's limit."""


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
    top = Level(program, alpha, program.scores(alpha) + wanted)
    random = np.random.default_rng(run.settings.seed)
    handover = _SMALL_HANDOVER_GAP if _is_one_block(program, run) else _HANDOVER_GAP
    goal = max(handover, run.settings.tol) if offer_rough else run.settings.tol
    halted = False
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
        tightened = float(np.clip(0.5 * goal / gap, _MOST_TIGHTENING, 0.5))
        try:
            _descend(top, max(top.violation * tightened, noise), run, random)
        except _Halt:
            halted = True


def _is_one_block(program: Program, run: Run) -> bool:
    return len(program) <= min(run.backend.block_sizes(program)[1], run.settings.matrix_rows)


def _descend(level: Level, accuracy: float, run: Run, random: np.random.Generator) -> None:
    """Improve ``level`` until no violation is above ``accuracy``."""
    size, whole = run.backend.block_sizes(level.program)[0], _is_one_block(level.program, run)
    block: Ints = np.zeros(0, dtype=np.intp)
    watch = _Watch(level, patience=40 + 10 * len(level.alpha) // size)
    while level.violation > accuracy:
        if run.exhausted or watch.has_stalled():
            raise _Halt
        if whole:
            _improve(level, np.arange(len(level.alpha)), accuracy, run)
            continue
        in_play = level.in_play(_ASIDE_MARGIN * level.violation)
        if run.settings.shrinking and np.count_nonzero(in_play) < _MOST_KEPT * len(in_play):
            kept = np.flatnonzero(in_play)
            inner = Level(level.program.subset(kept), level.alpha[kept], level.slope[kept])
            try:
                _descend(inner, max(accuracy, _ASIDE_CUT * level.violation), run, random)
            finally:
                level.slope[kept] = inner.slope
                level.move(kept, inner.alpha, stale=np.flatnonzero(~in_play))
        else:
            block = level.choose_block(block, size, random)
            _improve(level, block, max(accuracy, _BLOCK_CUT * level.violation), run)


def _improve(level: Level, variables: Ints, accuracy: float, run: Run) -> None:
    """Solve the block of ``variables``, and move there."""
    program, alpha, slope = level.program, level.alpha[variables], level.slope[variables]
    if not run.backend.built_in:
        # Taking λ out of p keeps the block's numbers small; the equalities make that change a constant.
        slope = slope + np.append(level.multipliers, 0.0)[program.equality[variables]]
        block = program.block(variables, alpha, slope - (program.sign * program.p)[variables])
        level.move(variables, _solve_block_in_cvxpy(block, alpha, accuracy, level.violation, run))
        return
    answer = run.solve(program.subset(variables), accuracy, start=(alpha, slope))
    if len(variables) == len(program) and answer.scores is not None:
        level.slope[:] = answer.scores + program.sign * program.p
        level.move(variables, answer.solution.alpha, stale=variables[:0])
    else:
        level.move(variables, answer.solution.alpha)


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

    def __init__(self, level: Level, patience: int) -> None:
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
