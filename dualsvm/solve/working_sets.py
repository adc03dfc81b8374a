"""The working-set loop, which lets any backend solve a program that it could never hold.

Each round takes the variables that break optimality most, solves the program over them alone, and updates the
gradient with the columns that changed. Variables that are firmly at a bound are set aside, and checked again
before the loop ends.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from dualsvm import tuning
from dualsvm.arrays import Ints
from dualsvm.backends.base import Answer
from dualsvm.certificate.rounding import score_error
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.squared import as_hard_margin
from dualsvm.solve.bounds import feasible_start, settled
from dualsvm.solve.settings import Run
from dualsvm.solve.shrinking import ShrunkProblem
from dualsvm.solve.subproblems import Halt

Improve = Callable[[ShrunkProblem, Ints, float, Run], None]
"""Solves the subproblem over some variables to an accuracy, and moves there."""


def working_set_answers(
    program: Program, run: Run, improve: Improve, start: Solution | None, offer_rough: bool
) -> Iterator[Answer]:
    """Ever better answers, until the loop stalls or meets a limit. The caller stops when it has enough.

    Args:
        program: The presolved program.
        run: The backend and its limits.
        improve: How that backend solves a subproblem.
        start: An answer to start from, which is first made feasible.
        offer_rough: Also give the answers that are only good enough to refine.
    """
    if program.ridge:
        for answer in working_set_answers(as_hard_margin(program), run, improve, start, offer_rough):
            solution = replace(answer.solution, w=program.weights(answer.solution.alpha))
            yield replace(answer, solution=solution, scores=None)
        return
    if start is None:
        alpha = feasible_start(program, run.settings.seed)
    else:
        alpha = settled(program, start.alpha, np.zeros(len(program)), np.inf)
    wanted = program.sign * program.p
    steers = offer_rough and len(program) > tuning.FLOAT32_FROM_VARIABLES
    rough = program.points.in_float32() if steers else program.points
    first = program if rough is program.points else replace(program, points=rough)
    top = ShrunkProblem(first, alpha, first.scores(alpha) + wanted)
    random = np.random.default_rng(run.settings.seed)
    handover = tuning.SMALL_HANDOVER_GAP if _is_one_working_set(program, run) else tuning.HANDOVER_GAP
    goal = max(handover, run.settings.tol) if offer_rough else run.settings.tol
    halted = False
    while True:
        gap = top.gap() / (abs(top.objective()) or 1e-300)
        run.report(min(gap, 1.0))
        noise = float(np.max(score_error(top.program, top.alpha, program.weights(top.alpha)))) / 8
        finished = halted or top.violation <= noise + 1e-15 * program.score_scale
        if (finished or gap <= goal) and top.program is not program:  # From here on in float64.
            top, halted = ShrunkProblem(program, top.alpha, program.scores(top.alpha) + wanted), run.exhausted
            goal *= 2  # What float32 left is no reason for another round.
            continue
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
        tightened = float(np.clip(0.5 * goal / gap, tuning.MOST_TIGHTENING, 0.5))
        try:
            _descend(top, max(top.violation * tightened, noise), run, improve, random)
        except Halt:
            halted = True


def _is_one_working_set(program: Program, run: Run) -> bool:
    return len(program) <= min(run.backend.working_set_sizes(program)[1], run.settings.matrix_rows)


def _descend(
    shrunk: ShrunkProblem, accuracy: float, run: Run, improve: Improve, random: np.random.Generator
) -> None:
    """Improve ``shrunk`` until no violation is above ``accuracy``."""
    size, whole = run.backend.working_set_sizes(shrunk.program)[0], _is_one_working_set(shrunk.program, run)
    chosen: Ints = np.zeros(0, dtype=np.intp)
    watch = _StallWatch(shrunk, patience=40 + 10 * len(shrunk.alpha) // size)
    while shrunk.violation > accuracy:
        if run.exhausted or watch.has_stalled():
            raise Halt
        if whole:
            improve(shrunk, np.arange(len(shrunk.alpha)), accuracy, run)
            continue
        in_play = shrunk.in_play(tuning.SHRINK_MARGIN * shrunk.violation)
        if run.settings.shrinking and np.count_nonzero(in_play) < tuning.SHRINK_MOST_KEPT * len(in_play):
            kept = np.flatnonzero(in_play)
            inner = ShrunkProblem(shrunk.program.subset(kept), shrunk.alpha[kept], shrunk.slope[kept])
            try:
                _descend(inner, max(accuracy, tuning.UNSHRINK_CUT * shrunk.violation), run, improve, random)
            finally:
                shrunk.slope[kept] = inner.slope
                shrunk.move(kept, inner.alpha, stale=np.flatnonzero(~in_play))
        else:
            chosen = shrunk.choose_working_set(chosen, size, random)
            improve(shrunk, chosen, max(accuracy, tuning.WORKING_SET_CUT * shrunk.violation), run)


class _StallWatch:
    """Detects a stall: a spell of rounds in which the gap hardly fell, and the objective gained little of it."""

    def __init__(self, shrunk: ShrunkProblem, patience: int) -> None:
        self._shrunk, self._patience, self._rounds = shrunk, patience, 0
        self._least_gap, self._alpha, self._slope = np.inf, shrunk.alpha.copy(), shrunk.slope.copy()

    def has_stalled(self) -> bool:
        self._rounds += 1
        if self._rounds % self._patience:
            return False
        shrunk, gap = self._shrunk, self._shrunk.gap()
        gained = (shrunk.program.sign * (self._alpha - shrunk.alpha)) @ (shrunk.slope + self._slope) / 2
        stalled = gap > 0.9 * self._least_gap and gained < 0.01 * gap
        self._least_gap = min(gap, self._least_gap)
        self._alpha = shrunk.alpha.copy()
        self._slope = shrunk.slope.copy()
        return bool(stalled)
