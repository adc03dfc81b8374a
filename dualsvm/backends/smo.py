"""Sequential minimal optimisation as a backend. It takes whole batches, or working sets of a very large program.

The algorithm is in ``smo.pxi``, ``row_cache.pxi`` and ``active_set.pxi``. This module divides the programs and the
memory among the threads.
"""

import math
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.compiled import loops
from dualsvm._util.threads import in_parallel, slices, thread_limit
from dualsvm.backends.base import Answer, Answers, CompiledBackend, Costs, Kind, Request
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.kernels.operators import StoredOperator
from dualsvm.problem.kernels.parameters import STORED, STORED_ENTRY_COST, TILES, as_indices
from dualsvm.problem.models import paired_rows, with_surplus
from dualsvm.problem.program import Program, Solution

EXACT, NEAR, UNFINISHED, CLOSED = range(4)
_LEAST_CACHED_ROWS = 192
"""Three times the rows that BLAS computes at once, so that none evicts another of the same call."""


class Plan(TypedDict):
    """How the compiled code should solve each program.

    Attributes:
        is_part: Whether the program is a working set of a larger one. Its p is then the gradient at the start.
        held_mass, enough_gap: As in ``Request``.
        accuracy: The violation to stop at, or zero for the exact optimum.
        may_close: Whether the programs are ν regressions, and should stop if their tube closes.
        keeps_no_rows: Whether rows of K are long and seldom needed twice, so that caching them would not pay.
        tol: The relative gap at which a whole program may be left, if its exact optimum would take too long.
        scale: ``Program.score_scale`` or, for a working set, the largest score.
        roundoff: The relative error of an entry of K.
        margin: A variable is left out of a working set if its bound holds by this share of the violation.
        most_free: The most variables that the active-set method may factorise. Zero turns that method off.
        work: The nanoseconds, as estimated, after which a program is left unfinished.
    """

    is_part: bool
    held_mass: float
    enough_gap: float
    accuracy: float
    may_close: bool
    keeps_no_rows: bool
    tol: float
    scale: float
    roundoff: float
    margin: float
    working_set: int
    most_free: int
    most_steps: int
    work: float
    seed: int


class Variables(NamedTuple):
    """A batch's arrays. ``diagonal`` is K's, and the compiled solver overwrites the last two."""

    point: Ints
    equality: Ints
    sign: Floats
    p: Floats
    u: Floats
    diagonal: Floats
    alpha: Floats
    scores: Floats


def _has_quick_rows(program: Program) -> bool:
    """Whether single rows of K cost no more, entry for entry, than a block does."""
    return (parameters := program.points.parameters) is not None and parameters.method in (STORED, TILES)


class SequentialMinimal(CompiledBackend):
    name = "smo"
    kind = Kind.DECOMPOSITION
    costs = Costs(startup=0.004, thin_row=1e-3, kernel_row=1e-5, kernel_entry=1.5e-9)
    working_set_size = 512

    def working_set_sizes(self, program: Program) -> tuple[int, int]:
        return tuning.SMO_SIZES_ON_DEMAND if _has_quick_rows(program) else super().working_set_sizes(program)

    def batch_cost(self, batch: Batch, matrix_rows: int) -> float:
        """Seconds to compute the entries of K that SMO reads. Infinite if unsupported, or too long for one thread."""
        variables, points, size = batch.variables, batch.variables.points, len(batch.variables) / len(batch)
        if variables.sides or size > tuning.SMO_MOST_VARIABLES or np.isinf(variables.u).any():
            return math.inf
        if points.parameters is None and len(points) > matrix_rows:
            return math.inf
        if points.parameters is None or _should_store(batch, matrix_rows):  # Storing K uses all cores.
            return 1e-9 * size * min(size, len(points)) * tuning.SMO_ROW_SHARE * STORED_ENTRY_COST
        entry_cost = points.parameters.entry_cost
        needs_no_rows = variables.is_low_rank and points.parameters.method == TILES
        share = tuning.SMO_LINEAR_ROW_SHARE if needs_no_rows else tuning.SMO_ROW_SHARE
        if (
            tuning.WHOLE_VARIABLES < size <= len(points)
        ):  # Duplicate rows will be merged, but not in a regression.
            size *= np.count_nonzero(points.first_equal == np.arange(len(points))) / len(points)
        seconds = 1e-9 * size * min(size, len(points)) * share * entry_cost
        if variables.linear is not None and not batch.d.size:  # With no equality, w oscillates.
            seconds += tuning.SMO_UNPAIRED_SECONDS * size
        most = tuning.SMO_MOST_SECONDS[len(batch) > 1 or variables.is_low_rank]
        return seconds if seconds <= most or points.parameters.method == STORED else math.inf

    def prepared(self, batch: Batch, matrix_rows: int) -> Batch:
        if not _should_store(batch, matrix_rows):
            return batch
        return replace(batch, variables=replace(batch.variables, points=batch.variables.points.stored()))

    def solve(self, program: Program, request: Request) -> Answer:
        """Solve a whole program or, given ``request.start``, a working set, whose multipliers are left at zero."""
        if request.start is None:
            return self.solve_batch(Batch.of(program), request).each(0)
        (alpha, slope), size, is_convex = request.start, len(program), program.points.convex
        if size <= request.matrix_rows and not _has_quick_rows(program):
            points = StoredOperator(program.points.block(program.point), program.points.roundoff)
            program = replace(program, points=points, point=np.arange(size))
        part = Batch.of(replace(program, p=program.sign * slope, d=program.totals(alpha)))
        plan = _plan(part, request)
        plan["scale"] = float(np.abs(slope - program.sign * program.p).max())
        # A pivot needs a convex objective, and along a flat direction a bound to stop at.
        plan["most_free"] *= bool(is_convex and np.isfinite(program.u).all())
        plan["keeps_no_rows"] = size > max(3000, 4 * int(((alpha > 0) & (alpha < program.u)).sum()))
        limit = tuning.SMO_STEPS_PER_VARIABLE * size * (1 if request.accuracy else 10)
        plan["most_steps"] = min(limit, plan["most_steps"])
        if request.accuracy:
            plan["working_set"], plan["may_close"] = min(size, tuning.SMO_SIZES_ON_DEMAND[1]), False
        answer = _run(part, alpha, plan, request).each(0)
        assert answer.scores is not None
        solution = Solution(answer.solution.alpha, np.zeros(len(program.d)))
        return replace(answer, solution=solution, scores=slope + answer.scores - program.sign * program.p)

    def solve_batch(self, batch: Batch, request: Request) -> Answers:
        start = np.zeros(len(batch.variables)) if request.guess is None else request.guess
        return _run(batch, start, _plan(batch, request), request)


def _should_store(batch: Batch, matrix_rows: int) -> bool:
    """Whether to compute all of K first, in long rows and on all cores, and not each row when a step needs it."""
    points, size = batch.variables.points, len(batch.variables) / len(batch)
    if len(points) > matrix_rows or (parameters := points.parameters) is None:
        return len(points) <= matrix_rows
    if parameters.method == STORED:
        return False
    if parameters.entry_cost < tuning.CHEAP_ENTRY:
        return size <= tuning.SHORT_ROW < len(batch)
    is_shared = len(points) <= tuning.SMALL_MATRIX or parameters.method != TILES
    return size <= tuning.TINY_PROGRAM or (is_shared and batch.variables.linear is None)


def _plan(batch: Batch, request: Request) -> Plan:
    return Plan(
        is_part=request.start is not None,
        held_mass=request.held_mass,
        enough_gap=request.enough_gap,
        accuracy=request.accuracy if request.start else 0.0,
        keeps_no_rows=False,
        may_close=batch.d.shape[1] == 2,
        tol=0.0 if request.start else request.accuracy,
        scale=0.0 if request.start else batch.scale_summary.score_scale,
        roundoff=batch.variables.points.roundoff,
        margin=tuning.SMO_MARGIN if request.shrinking else 1e6,
        working_set=tuning.SMO_WORKING_SET,
        most_free=request.matrix_rows,
        most_steps=min(request.max_iter or 2**62, 2**62),
        work=1e9 * request.work,
        seed=request.seed,
    )


def _run(batch: Batch, start: Floats, plan: Plan, request: Request) -> Answers:
    """Call the compiled solver, on one thread for each run of programs."""
    program, parameters, starts = batch.variables, batch.variables.points.parameters, as_indices(batch.starts)
    assert parameters is not None
    alpha, scores, diagonal = np.array(start, np.float64), np.zeros(len(program)), program.points.diagonal
    sign, p, u = (np.ascontiguousarray(each, np.float64) for each in (program.sign, program.p, program.u))
    point, equality = as_indices(program.point), as_indices(program.equality)
    variables = Variables(point, equality, sign, p, u, diagonal, alpha, scores)
    longest, should_stop = int((starts[1:] - starts[:-1]).max()), request.is_at_limit
    row_length = min(longest, len(diagonal)) + 32  # Cached rows are padded to whole tiles.
    totals, results = np.ascontiguousarray(batch.d, np.float64), np.zeros((len(batch), batch.d.shape[1] + 3))
    caches: list[Floats] = []

    def solve_some(some: slice) -> None:
        try:
            cache = caches.pop()  # Memory that has been written to once is quicker to use again.
        except IndexError:
            cache = np.empty(min(row_length**2, max(entries_each, _LEAST_CACHED_ROWS * row_length)))
        own, limits = starts[some.start : some.stop + 1], {**plan, "most_steps": 0} if should_stop() else plan
        loops.smo(parameters, variables, own, totals[some], limits, cache, results[some], should_stop)
        caches.append(cache)

    with thread_limit() as cores:
        entries_each = request.matrix_rows**2 // min(cores, len(batch))
        most_free = min(plan["most_free"], max(math.isqrt(entries_each), tuning.SMO_LEAST_FACE))
        plan = {**plan, "most_free": most_free}
        least, most = (each / (parameters.entry_cost * longest**2 + 5000) for each in tuning.SMO_TASK_WORK)
        in_parallel(solve_some, slices(len(batch), int(min(max(least, len(batch) / (6 * cores)), most))))
    caches.clear()
    status, steps, is_late = results[:, 0], results[:, 1].astype(np.intp), should_stop()

    def each(position: int) -> Answer:
        span, taken, work = batch.span(position), int(steps[position]), 1e-9 * results[position, 2]
        if status[position] == CLOSED:
            own = replace(program.subset(np.arange(span.start, span.stop)), d=batch.d[position])
            answer = _with_closed_tube(own, (start if plan["is_part"] else alpha)[span], plan, request)
            return replace(answer, iterations=answer.iterations + taken)
        solution, is_done = Solution(alpha[span], results[position, 3:]), bool(status[position] != UNFINISHED)
        at_limit, exact = not is_done and (is_late or taken >= plan["most_steps"]), status[position] == EXACT
        return Answer(solution, is_done, taken, at_limit, scores[span], exact=bool(exact), work=work)

    if (status == CLOSED).any():
        return Answers.of([each(position) for position in range(len(batch))])
    return Answers(Solutions(alpha, results[:, 3:]), steps, status == EXACT, each)


def _with_closed_tube(program: Program, start: Floats, plan: Plan, request: Request) -> Answer:
    """A ν regression whose tube seems to have the width ε = 0.

    Every row's α and α* could then rise together at no cost, which leaves the program singular. Its β = α − α* is that
    of the regression with ε = 0, which has one equality and is regular.
    """
    plan, rows = {**plan, "may_close": False}, paired_rows(program)
    if rows and not (program.p[:rows] + program.p[rows:]).any():
        relaxed = replace(program, equality=0 * program.equality, d=program.d.sum(keepdims=True))
        answer = _run(Batch.of(relaxed), start, plan, request).each(0)
        if (alpha := with_surplus(program, answer.solution.alpha)) is not None:
            return replace(answer, solution=Solution(alpha, answer.solution.multipliers.repeat(2)))
    return _run(Batch.of(program), start, plan, request).each(0)
