"""The working-set loop, which lets any backend (solver) solve a dual QP whose matrix it could never hold.

Each round takes the variables that violate the KKT conditions most, solves the program over them alone, and updates the
gradient from the kernel columns of those that moved. Shrinking sets aside variables that are firmly at a bound, and
checks them again before the loop ends. The rest are "in play".

A slope is the objective's gradient with respect to β = sign × α, and the violation is the largest breach of the KKT
conditions among the slopes. ``ShrunkProblem`` holds both. A variable is free if its α is strictly between its bounds.
Refinement is the later step that takes an answer to the exact optimum.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from dualsvm._util import Floats, Ints, Mask, tuning
from dualsvm.backends.base import Answer
from dualsvm.problem import NO_EQUALITY, Program, Solution, as_hard_margin, score_error
from dualsvm.solve.bounds import feasible_start, margin_is_lost, middle, settled
from dualsvm.solve.settings import Run


class Halt(Exception):
    """The loop has stalled, or met the user's limit."""


Improve = Callable[["ShrunkProblem", Ints, float, Run], None]
"""Solves the subproblem over some variables of a ``ShrunkProblem``, and gives them their new α in place. The float is
the violation to aim at.
"""


def working_set_answers(
    program: Program, run: Run, improve: Improve, start: Solution | None, offer_rough: bool
) -> Iterator[Answer]:
    """Ever better answers, until the loop stalls or meets a limit. The caller stops when it has enough.

    Args:
        program: The presolved program.
        run: The backend and its limits.
        improve: How that backend solves a subproblem.
        start: An answer to start from, which is first made feasible.
        offer_rough: Also give answers that miss ``tol``, but are near enough for refinement to start from.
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
    # The compiled SMO solver can reach the exact optimum without refinement, by solving exactly for the variables near
    # the margin. ``finishes`` says that this is still to be tried.
    finishes = run.backend.takes_batches and program.points.convex
    uses_float32 = (offer_rough or finishes) and len(program) > tuning.FLOAT32_FROM_VARIABLES
    rough = program.points.in_float32() if uses_float32 else program.points
    first = program if rough is program.points else replace(program, points=rough)
    top = ShrunkProblem(first, alpha, first.scores(alpha) + wanted)
    random = np.random.default_rng(run.settings.seed)
    handover = tuning.SMALL_HANDOVER_GAP if _is_one_working_set(program, run) else tuning.HANDOVER_GAP
    # ``goal`` is the relative gap at which the loop next stops, to finish exactly or to offer an answer.
    goal = max(handover, run.settings.tol) if offer_rough or finishes else run.settings.tol
    halted = False
    while True:
        gap = top.gap() / (abs(top.objective()) or 1e-300)
        run.report(min(gap, 1.0))
        noise = float(np.max(score_error(top.program, top.alpha, program.weights(top.alpha)))) / 8
        finished = halted or top.violation <= noise + 1e-15 * program.score_scale
        finished |= (is_lost := margin_is_lost(program, top.alpha, top.slope - wanted))
        if (finished or gap <= goal) and finishes and not (run.exhausted or is_lost):
            finishes = False
            if _solve_reduced(program, top, run):
                solution = Solution(top.alpha.copy(), top.centred_multipliers(), program.weights(top.alpha))
                yield Answer(solution, True, run.iterations, exact=True)
            goal = goal if offer_rough else run.settings.tol
            continue
        if (finished or gap <= goal) and top.program is not program:  # Switch from float32 to float64.
            top, halted = ShrunkProblem(program, top.alpha, program.scores(top.alpha) + wanted), run.exhausted
            # The gap in float64 may be a little larger than float32 showed. A looser goal avoids another round for
            # that.
            goal *= 2
            continue
        if finished or gap <= goal:
            solution = Solution(top.alpha.copy(), top.centred_multipliers(), program.weights(top.alpha))
            passes = gap <= run.settings.tol
            # ``work`` is the solve's estimated seconds, and refinement may spend in proportion to it. Once the gap is
            # within ``tol``, it is the backend's work plus that of a few passes over the support vectors' columns of K.
            # Before that it is infinite, so it does not limit refinement.
            work = run.work + 5e-9 * len(program) * np.count_nonzero(top.alpha) if passes else np.inf
            answer = Answer(solution, passes, run.iterations, run.exhausted, top.slope - wanted, work=work)
            yield replace(answer, rough=not (passes or finished))
            if finished:
                return
            goal = gap / 10 if passes else max(gap / 30, run.settings.tol)
        # The gap falls about in proportion to the violation, so the violation is next multiplied by ``tightened``, half
        # of goal / gap. With p = 0 and a gap of 1 or more, ν-SVC's margin may yet prove to be zero, so the violation is
        # then cut at most fivefold before the next check.
        least = tuning.MOST_TIGHTENING if program.score_scale or gap < 1 else 0.2
        tightened = float(np.clip(0.5 * goal / gap, least, 0.5))
        try:
            _descend(top, max(top.violation * tightened, noise), run, improve, random)
        except Halt:
            halted = True


def _solve_reduced(program: Program, top: ShrunkProblem, run: Run) -> bool:
    """Solve exactly for the variables near the margin. Returns whether that gives the whole program's only optimum.

    ``top`` holds all variables, perhaps with slopes from a float32 kernel, and is updated. Only the slopes near the
    margin are computed again in float64, and their change measures float32's error. Each of the other variables must
    then be held at its bound by a slope that is several times that error. If any is not, the solve is repeated with
    more variables.
    """
    margin, lengths = 2 * top.violation, np.sqrt(np.abs(program.points.diagonal))[program.point]
    enough = run.settings.tol * abs(top.objective()) / 10
    for _ in range(tuning.MOST_REDUCED_SOLVES):
        # In a regression, keep both α and α* of a row if either is kept. They share one row of K.
        is_kept = (np.bincount(program.point, top.in_play(margin), len(program.points)) > 0)[program.point]
        kept, others = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        if not len(kept) or (len(kept) > run.settings.matrix_rows and program.points.parameters is None):
            return False
        wanted, support = (program.sign * program.p)[kept], np.flatnonzero(top.alpha)
        slope = _products(program, kept, support, (program.sign * top.alpha)[support]) + wanted
        error, start = float(np.abs(slope - top.slope[kept]).max()), (top.alpha[kept], slope)
        held = float(top.alpha[others] @ lengths[others])
        answer = run.solve(program.subset(kept), 0.0, start=start, held_mass=held, enough_gap=enough)
        top.slope[kept] = np.asarray(answer.scores) + wanted
        top.move(kept, answer.solution.alpha, stale=others)
        doubt = 4 * error + 64 * float(np.max(score_error(program, top.alpha, program.weights(top.alpha))))
        if run.exhausted or not top.in_play(doubt)[others].any():
            return answer.exact and not run.exhausted
        margin = max(margin, 2 * top.violation, 2 * doubt)
    return False


def _products(program: Program, rows: Ints | slice, columns: Ints, beta: Floats) -> Floats:
    """K[rows, columns] @ beta, where both indices are variables. A row that two variables share is computed once."""
    point = program.point[rows]
    if not (len(point) and len(columns)):
        return np.zeros(len(point))
    is_used = np.bincount(point) > 0
    sums = program.points.times(np.flatnonzero(is_used), program.point[columns], beta)
    return np.asarray(sums[np.cumsum(is_used)[point] - 1])


def _is_one_working_set(program: Program, run: Run) -> bool:
    """Whether the program is small enough for the backend to take all of its variables as one working set."""
    return len(program) <= min(run.backend.working_set_sizes(program)[1], run.settings.matrix_rows)


def _descend(
    shrunk: ShrunkProblem, accuracy: float, run: Run, improve: Improve, random: np.random.Generator
) -> None:
    """Improve ``shrunk`` until no violation is above ``accuracy``. Raises ``Halt`` at a stall or at the user's limit.

    When few enough variables are in play, it calls itself on those alone.
    """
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
    """Detects a stall, by a check after every ``patience`` rounds.

    The loop has stalled if the duality gap is still above 90% of its least value at an earlier check, and the objective
    has fallen by less than 1% of the gap since the last check.
    """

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


# Shrinking and working-set selection: which variables stay in play, and which break optimality most.


class ShrunkProblem:
    """A program, or the variables of it that shrinking has kept, at its current α. It works in β = sign × α.

    The variables fall into groups: one for each equality, then one for those in none. Within an equality, α is optimal
    when no variable whose β can fall has a greater slope than one whose β can rise.

    Attributes:
        slope: The objective's gradient in β.
        multipliers: For each equality, minus the midpoint between the least slope among the variables that can rise
            and the greatest among those that can fall.
        violation: The largest value, over all equalities, of that greatest slope minus that least slope, or zero if
            none is positive. A variable in no equality counts as twice |slope|, if it can move in the direction that
            lowers the objective.
    """

    def __init__(self, program: Program, alpha: Floats, slope: Floats) -> None:
        self.program, self.alpha, self.slope = program, alpha, slope
        groups = len(program.d) + bool((program.equality == NO_EQUALITY).any())
        # For each side (rise, fall), group and variable: 0 if the variable is in that group and its β can move that
        # way, and else infinity. Adding this masks an array several times faster than np.where does.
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
        # For each side (rise, fall), group and variable: the objective's change per unit move of β that way, or
        # infinity if the variable is not in the group or cannot move that way.
        self._costs = self._barriers.copy()
        self._costs[0] += self.slope
        self._costs[1] -= self.slope
        least, equalities = self._costs.min(axis=2), len(self.program.d)
        self.multipliers = np.array([middle(-rise, fall) for rise, fall in least.T[:equalities].tolist()])
        shifts = np.append(self.multipliers, 0.0)[: least.shape[1]]
        # For each side and group, the cost that the multiplier just cancels. A lower cost violates the KKT conditions.
        self._neutral = np.array([-shifts, shifts])
        self.violation = 2 * max(float((self._neutral - least).max()), 0.0)

    def in_play(self, margin: float) -> Mask:
        """The variables that violate the KKT conditions, or would if their multiplier were off by ``margin``."""
        return np.asarray((self._costs < self._neutral[..., None] + margin).any(axis=(0, 1)))

    def choose_working_set(self, last: Ints, size: int, random: np.random.Generator) -> Ints:
        """The next working set, of up to ``size`` variables.

        Up to half are free variables of the ``last`` working set. The rest violate the KKT conditions, or are within
        half of ``violation`` of doing so. Those places are divided equally among the groups and, in each group, between
        variables whose β should rise and should fall.
        """
        carried = last[(self.alpha[last] > 0) & (self.alpha[last] < self.program.u[last])]
        need = self._costs[:, :, carried] - self._neutral[..., None]
        chosen = [carried[np.argsort(need.min(axis=(0, 1)))[: size // 2]]]
        count = (size - len(chosen[0])) // self._neutral.size
        is_early = self.violation > tuning.EARLY_VIOLATION * self.program.score_scale
        spread = tuning.EARLY_SPREAD if is_early else 1
        for side_and_group, neutral in np.ndenumerate(self._neutral):
            costs = self._costs[side_and_group]
            eager = np.flatnonzero(costs <= neutral + self.violation / 2)
            if len(eager) > count:
                eager = eager[_among_the_least(costs[eager], count, spread, random)]
            chosen.append(eager)
        return np.flatnonzero(np.bincount(np.concatenate(chosen)))

    def move(self, variables: Ints, alpha: Floats, stale: Ints | slice = slice(None)) -> None:
        """Give ``variables`` the values ``alpha``, and update the slopes of those in ``stale``, by default all."""
        program, changed = self.program, alpha != self.alpha[variables]
        variables, alpha = variables[changed], alpha[changed]
        change = program.sign[variables] * (alpha - self.alpha[variables])
        self.alpha[variables] = alpha
        self.slope[stale] += _products(program, stale, variables, change)
        self._update_barriers(variables)
        self.survey()

    def centred_multipliers(self) -> Floats:
        """Minus the mean slope of each equality's free variables, which gives a smaller gap than ``multipliers``.

        An equality with no free variable keeps its entry of ``multipliers``.
        """
        free = self._barriers[0] + self._barriers[1] == 0
        groups = zip(free, self.multipliers, strict=False)
        return np.array([-self.slope[each].mean() if each.any() else midway for each, midway in groups])

    def gap(self) -> float:
        """The absolute duality gap, as a sum over the variables, with each u − α capped at Σα to keep it finite."""
        program, alpha = self.program, self.alpha
        r = program.sign * (self.slope + program.spread_out(self.centred_multipliers()))
        room = np.minimum(program.u - alpha, alpha.sum() or program.typical_sizes[0])
        return float(alpha @ np.maximum(r, 0) - room @ np.minimum(r, 0))

    def objective(self) -> float:
        """The dual objective, as minimised, with a regression's extreme targets clipped in its linear term.

        Such targets would add a huge constant, beside which any gap would look small.
        """
        program = self.program
        return float(self.alpha @ ((program.sign * self.slope - program.p) / 2 + program.moderate_p))


def _among_the_least(costs: Floats, count: int, spread: int, random: np.random.Generator) -> Ints:
    """The positions of up to ``count`` low costs.

    A third are the very lowest. The rest are drawn at random from the lowest ``spread`` × ``count``, and may repeat
    those.
    """
    sure, pool = count // 3, min(spread * count, len(costs))
    cut = np.partition(costs, pool - 1)[pool - 1]
    low = random.permutation(np.flatnonzero(costs <= cut))
    return np.concatenate([low[np.argpartition(costs[low], sure)[:sure]], low[: count - sure]])
