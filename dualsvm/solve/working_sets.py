"""The block (working-set) loop, which lets any backend solve a program that it could never hold.

Each round takes the variables that break optimality most, solves the program over them alone, and updates the
gradient with the columns that changed. Variables that are firmly at a bound are set aside, and checked again
before the loop ends.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dualsvm.arrays import Floats, Ints
from dualsvm.backends.base import Answer
from dualsvm.errors import BackendError
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.rounding import score_error
from dualsvm.solve.bounds import feasible_start, settled
from dualsvm.solve.claims import kkt_error
from dualsvm.solve.presolve import Scale
from dualsvm.solve.settings import Run
from dualsvm.solve.shrinking import ShrunkProblem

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
_FINE_ACCURACY = 1e-10
"""What is asked of a general solver whose first answer to a block was of no use."""
_DOUBT = 10
"""A backend under test whose error is this many times the accuracy asked gets the block again, to more digits."""


class _Halt(Exception):
    """The loop has stalled, or met the user's limit, or caught a backend under test in a false claim."""


def working_set_answers(
    program: Program, run: Run, start: Floats | None, offer_rough: bool
) -> Iterator[Answer]:
    """Ever better answers, until the loop stalls or meets a limit. The caller stops when it has enough.

    Args:
        program: The presolved program.
        run: The backend and its limits.
        start: A feasible α to start from.
        offer_rough: Also give the answers that are only good enough to refine.
    """
    alpha = feasible_start(program, run.settings.seed) if start is None else start.copy()
    wanted = program.sign * program.p
    top = ShrunkProblem(program, alpha, program.scores(alpha) + wanted)
    random = np.random.default_rng(run.settings.seed)
    handover = _SMALL_HANDOVER_GAP if _is_one_working_set(program, run) else _HANDOVER_GAP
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


def single_call_answer(program: Program, run: Run) -> Answer:
    """One call on all the variables, for a backend that works from a start and leaves the multipliers to us."""
    alpha, wanted = feasible_start(program, run.settings.seed), program.sign * program.p
    accuracy = min(run.settings.tol / 100, 1e-9) * program.typical_sizes[1]
    answer = run.solve(program, accuracy, start=(alpha, program.scores(alpha) + wanted))
    alpha = answer.solution.alpha
    multipliers = ShrunkProblem(program, alpha, program.scores(alpha) + wanted).centred_multipliers()
    return replace(answer, solution=Solution(alpha, multipliers, program.weights(alpha)))


def _is_one_working_set(program: Program, run: Run) -> bool:
    return len(program) <= min(run.backend.working_set_sizes(program)[1], run.settings.matrix_rows)


def _descend(shrunk: ShrunkProblem, accuracy: float, run: Run, random: np.random.Generator) -> None:
    """Improve ``shrunk`` until no violation is above ``accuracy``."""
    size, whole = run.backend.working_set_sizes(shrunk.program)[0], _is_one_working_set(shrunk.program, run)
    block: Ints = np.zeros(0, dtype=np.intp)
    watch = _Watch(shrunk, patience=40 + 10 * len(shrunk.alpha) // size)
    while shrunk.violation > accuracy:
        if run.exhausted or watch.has_stalled():
            raise _Halt
        if whole:
            _improve(shrunk, np.arange(len(shrunk.alpha)), accuracy, run)
            continue
        in_play = shrunk.in_play(_ASIDE_MARGIN * shrunk.violation)
        if run.settings.shrinking and np.count_nonzero(in_play) < _MOST_KEPT * len(in_play):
            kept = np.flatnonzero(in_play)
            inner = ShrunkProblem(shrunk.program.subset(kept), shrunk.alpha[kept], shrunk.slope[kept])
            try:
                _descend(inner, max(accuracy, _ASIDE_CUT * shrunk.violation), run, random)
            finally:
                shrunk.slope[kept] = inner.slope
                shrunk.move(kept, inner.alpha, stale=np.flatnonzero(~in_play))
        else:
            block = shrunk.choose_working_set(block, size, random)
            _improve(shrunk, block, max(accuracy, _BLOCK_CUT * shrunk.violation), run)


def _improve(shrunk: ShrunkProblem, variables: Ints, accuracy: float, run: Run) -> None:
    """Solve the block of ``variables``, and move there."""
    program, alpha, slope = shrunk.program, shrunk.alpha[variables], shrunk.slope[variables]
    if not run.backend.built_in:
        # Taking λ out of p keeps the block's numbers small; the equalities make that change a constant.
        slope = slope + np.append(shrunk.multipliers, 0.0)[program.equality[variables]]
        block = program.block(variables, alpha, slope - (program.sign * program.p)[variables])
        shrunk.move(variables, _solve_directly(block, alpha, accuracy, shrunk.violation, run))
        return
    block = program.subset(variables)
    answer = run.solve(block, accuracy, start=(alpha, slope))
    if run.under_test:
        _judge_steps(block, alpha, slope, answer, accuracy, run)
    if len(variables) == len(program) and answer.scores is not None:
        shrunk.slope[:] = answer.scores + program.sign * program.p
        shrunk.move(variables, answer.solution.alpha, stale=variables[:0])
    else:
        shrunk.move(variables, answer.solution.alpha)


def _judge_steps(
    block: Program, alpha: Floats, slope: Floats, answer: Answer, accuracy: float, run: Run
) -> None:
    """Hold a decomposition method to its claim, with slopes that it did not compute."""
    change, (size, score) = answer.solution.alpha - alpha, block.typical_sizes
    after = ShrunkProblem(block, answer.solution.alpha, slope + block.scores(change))
    _record_first_gap(after, run)
    if answer.claims_optimal:
        noise = float(np.max(score_error(block, after.alpha, block.weights(after.alpha))))
        drift = np.abs(block.totals(change)).max(initial=0) / after.alpha.max(initial=size)
        error = max(after.violation / score, drift)
        run.log.record_working_set(len(block), error, max(accuracy, noise) / score, run.settings.tol)
    if run.log.false_claim:
        raise _Halt


def _record_first_gap(answer: ShrunkProblem, run: Run) -> None:
    if run.log.calls == 1:
        run.log.first_gap = answer.gap() / (abs(answer.objective()) or 1.0)


def _solve_directly(block: Program, alpha: Floats, accuracy: float, violation: float, run: Run) -> Floats:
    """A general solver's answer is only near the bounds, and has to be put on them before it can be used."""
    score = max(np.abs(block.p).max(), violation)
    size = min(block.typical_sizes[0], alpha.max() or 100 * score / block.typical_length)
    scale, before = Scale(block, size, score), _objective(block, alpha)
    rough = float(np.clip(0.1 * accuracy / score, 1e-12, 1e-4))
    tries = [
        (rough, run.backend.strategies[0]),
        *((_FINE_ACCURACY, strategy) for strategy in run.backend.strategies),
    ]
    failure = None
    for tolerance, strategy in tries:
        asked = min(tolerance, rough)
        try:
            answer = run.solve(scale.program, asked, strategy)
        except BackendError as error:
            failure = error
            continue
        if run.under_test and not _is_credible(scale.program, answer, asked, rough, run):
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


def _is_credible(block: Program, answer: Answer, asked: float, needed: float, run: Run) -> bool:
    """Judge an answer to a scaled block. After a false claim, only one that is as good as ``needed`` will do."""
    error, alpha, tol = kkt_error(block, answer.solution), answer.solution.alpha, run.settings.tol
    if run.log.calls == 1 and np.isfinite(error):
        _record_first_gap(ShrunkProblem(block, alpha, block.scores(alpha) + block.sign * block.p), run)
    if error <= max(_DOUBT * needed, tol):
        run.log.false_claim = None
        return True
    if answer.claims_optimal:
        run.log.record_working_set(len(block), error, asked, tol)
    is_first_try = asked == needed > _FINE_ACCURACY
    return not (run.log.false_claim or (answer.claims_optimal and is_first_try))


def _objective(block: Program, alpha: Floats) -> float:
    return float(alpha @ (block.sign * block.scores(alpha) / 2 + block.p))


class _Watch:
    """Tells a stall: a spell of rounds in which the gap hardly fell, and the objective gained little of it."""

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
        self._least_gap, self._alpha, self._slope = (
            min(gap, self._least_gap),
            shrunk.alpha.copy(),
            shrunk.slope.copy(),
        )
        return bool(stalled)
