"""Sequential minimal optimisation as a backend. It takes whole batches, or working sets of a large program.

The algorithm is in ``smo.pxi``, ``row_cache.pxi`` and ``active_set.pxi``. This module divides the programs and the
memory among the threads.

A program is the dual QP, and a batch is several programs over the same kernel matrix K. K has a row for each point,
which is a training row, and a regression has two variables for each point. The compiled code gets K's entries by the
method in ``points.parameters``: STORED looks them up, and TILES computes them from rows of X that have few non-zeros.
If ``points.parameters`` is None, the compiled code cannot compute this kernel, and K must be stored first.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dualsvm._util import Floats, Ints, in_parallel, loops, slices, thread_limit, tuning
from dualsvm.backends.base import Answer, Answers, CompiledBackend, Costs, Kind, Request
from dualsvm.problem import MOST_ROUNDING, Batch, Program, Solution, Solutions, StoredOperator
from dualsvm.problem.kernels.parameters import STORED, STORED_ENTRY_COST, TILES, as_indices
from dualsvm.problem.models import with_surplus, without_tube

EXACT, NEAR, UNFINISHED, CLOSED = range(4)
"""The compiled solver's status for a program, as in ``smo.pxi``: at its only optimum; optimal, but perhaps not exactly
or uniquely; in need of more steps; or a ν-SVR whose tube has closed to ε = 0."""
_LEAST_CACHED_ROWS = 192
"""The fewest rows of K that a thread's row cache has room for, unless K has fewer.

BLAS computes up to 64 rows in one call. With three times that room, no row evicts another of the same call.
"""


Plan = dict[str, Any]
"""How the compiled code should solve each program. The struct ``Plan`` in ``smo.pxi`` explains the keys."""


class Variables(NamedTuple):
    """The arrays of a batch's variables, as the compiled solver reads them.

    ``point`` is each variable's row of K, and ``equality`` its row of A, or −1. ``diagonal`` is K's, with an entry for
    each point. The solver starts from ``alpha`` and overwrites it. It writes each variable's ⟨w, φ⟩ to ``scores``.
    """

    point: Ints
    equality: Ints
    sign: Floats
    p: Floats
    u: Floats
    diagonal: Floats
    alpha: Floats
    scores: Floats


def _has_quick_rows(program: Program) -> bool:
    """Whether getting K one row at a time costs no more, for each entry, than getting a whole block of it at once."""
    return (parameters := program.points.parameters) is not None and parameters.method in (STORED, TILES)


class SequentialMinimal(CompiledBackend):
    name = "smo"
    kind = Kind.DECOMPOSITION
    costs = Costs(startup=0.004, linear_row=1e-3, kernel_row=1e-5, kernel_entry=1.5e-9)
    working_set_size = 512

    def working_set_sizes(self, program: Program) -> tuple[int, int]:
        return tuning.SMO_SIZES_ON_DEMAND if _has_quick_rows(program) else super().working_set_sizes(program)

    def batch_cost(self, batch: Batch, matrix_rows: int) -> float:
        """The expected seconds for each program, which mostly go on the entries of K that SMO reads.

        Infinity declines the batch. That is for a variable with no upper bound, for a K that must be stored but does
        not fit, and for a program so large that working sets, which use all cores, would be quicker than one thread.
        """
        variables, points, size = batch.variables, batch.variables.points, len(batch.variables) / len(batch)
        if variables.sides or size > tuning.SMO_MOST_VARIABLES or np.isinf(variables.u).any():
            return math.inf
        if points.parameters is None and len(points) > matrix_rows:
            return math.inf
        # Computing all of K in advance uses all cores, so the limit for one thread, SMO_MOST_SECONDS, does not apply.
        if points.parameters is None or _should_store(batch, matrix_rows):
            return 1e-9 * size * min(size, len(points)) * tuning.SMO_ROW_SHARE * STORED_ENTRY_COST
        entry_cost = points.parameters.entry_cost
        needs_no_rows = variables.is_low_rank and points.parameters.method == TILES
        share = tuning.SMO_LINEAR_ROW_SHARE if needs_no_rows else tuning.SMO_ROW_SHARE
        # Presolve will merge a large program's duplicate rows, so only distinct rows are counted. A regression, which
        # has more variables than points, gains little by merging, and is counted in full.
        if tuning.WHOLE_VARIABLES < size <= len(points):
            size *= np.count_nonzero(points.first_equal == np.arange(len(points))) / len(points)
        seconds = 1e-9 * size * min(size, len(points)) * share * entry_cost
        # With a linear kernel and no equality, SMO moves one variable at a time, and not a pair. Those steps overshoot
        # in w, so more of them are needed.
        if variables.linear is not None and not batch.d.size:
            seconds += tuning.SMO_UNPAIRED_SECONDS * size
        most = tuning.SMO_MOST_SECONDS[len(batch) > 1 or variables.is_low_rank]
        return seconds if seconds <= most or points.parameters.method == STORED else math.inf

    def prepared(self, batch: Batch, matrix_rows: int) -> Batch:
        if not _should_store(batch, matrix_rows):
            return batch
        return replace(batch, variables=replace(batch.variables, points=batch.variables.points.stored()))

    def solve(self, program: Program, request: Request) -> Answer:
        """Solve a whole program or, given ``request.start``, a working set.

        ``request.start`` has the working set's α and ``slope``, the objective's gradient in sign × α. For a working
        set, the answer's multipliers are left at zero, and an accuracy of zero asks for the exact optimum.
        """
        if request.start is None:
            return super().solve(program, request)
        (alpha, slope), size, is_convex = request.start, len(program), program.points.convex
        if size <= request.matrix_rows and not _has_quick_rows(program):
            points = StoredOperator(program.points.block(program.point), program.points.roundoff)
            program = replace(program, points=points, point=np.arange(size))
        part = Batch.of(replace(program, p=program.sign * slope, d=program.totals(alpha)))
        steps = tuning.SMO_STEPS_PER_VARIABLE * size * (1 if request.accuracy else 10)
        plan = _plan(part, request, steps) | {"is_part": True, "accuracy": request.accuracy, "tol": 0.0}
        plan["scale"] = float(np.abs(slope - program.sign * program.p).max())
        # A ``most_free`` of zero turns off the active-set method that finishes SMO's solve. That method needs a convex
        # objective, and an upper bound on every variable to stop a step along a direction with no curvature.
        plan["most_free"] *= bool(is_convex and np.isfinite(program.u).all())
        plan["keeps_no_rows"] = size > max(3000, 4 * program.is_free(alpha).sum())
        if request.accuracy:
            plan |= {"working_set": min(size, tuning.SMO_SIZES_ON_DEMAND[1]), "may_close": False}
        answer = _run(part, alpha, plan, request).each(0)
        assert answer.scores is not None
        solution = Solution(answer.solution.alpha, np.zeros(len(program.d)))
        return replace(answer, solution=solution, scores=slope + answer.scores - program.sign * program.p)

    def solve_batch(self, batch: Batch, request: Request) -> Answers:
        start = np.zeros(len(batch.variables)) if request.guess is None else request.guess
        return _run(batch, start, _plan(batch, request) | {"scale": batch.scale_summary.score_scale}, request)


def _should_store(batch: Batch, matrix_rows: int) -> bool:
    """Whether to compute and store all of K before solving, rather than compute each row when a step needs it.

    K is stored only if it has at most ``matrix_rows`` rows. Computing it in advance uses all cores. It also suits a
    batch of small programs, each of which would otherwise pay the overhead of computing its own few entries of a row.
    """
    points, size = batch.variables.points, len(batch.variables) / len(batch)
    if len(points) > matrix_rows or (parameters := points.parameters) is None:
        return len(points) <= matrix_rows
    if parameters.method == STORED:
        return False
    if parameters.entry_cost < tuning.CHEAP_ENTRY:
        return size <= tuning.SHORT_ROW < len(batch)
    is_shared = len(points) <= tuning.SMALL_MATRIX or parameters.method != TILES
    return size <= tuning.TINY_PROGRAM or (is_shared and batch.variables.linear is None)


def _plan(batch: Batch, request: Request, most_steps: int = 2**62) -> Plan:
    """The plan for solving whole programs to their exact optimum. The caller must add the key ``scale``."""
    return {
        "is_part": False,
        "accuracy": 0.0,
        "keeps_no_rows": False,
        "held_mass": request.held_mass,
        "enough_gap": request.enough_gap,
        "may_close": batch.d.shape[1] == 2,
        "tol": request.accuracy,
        "roundoff": batch.variables.points.roundoff,
        "margin": tuning.SMO_MARGIN if request.shrinking else 1e6,
        "working_set": tuning.SMO_WORKING_SET,
        "most_free": request.matrix_rows,
        "most_steps": min(request.max_iter or most_steps, most_steps),
        "work": 1e9 * request.work,
        "seed": request.seed,
        "most_rounding": MOST_ROUNDING,
    }


def _run(batch: Batch, start: Floats, plan: Plan, request: Request) -> Answers:
    """Call the compiled solver from the α in ``start``. Threads each take some consecutive programs at a time."""
    program, parameters, starts = batch.variables, batch.variables.points.parameters, as_indices(batch.starts)
    assert parameters is not None
    alpha, scores, diagonal = np.array(start, np.float64), np.zeros(len(program)), program.points.diagonal
    sign, p, u = (np.ascontiguousarray(each, np.float64) for each in (program.sign, program.p, program.u))
    point, equality = as_indices(program.point), as_indices(program.equality)
    variables = Variables(point, equality, sign, p, u, diagonal, alpha, scores)
    longest, should_stop = int((starts[1:] - starts[:-1]).max()), request.is_at_limit
    # The compiled solver reads a stored K in place if each program has at least half as many variables as K has rows.
    # It then caches no rows, and an unused cache as large as K would only make malloc fetch fresh pages for each fit.
    is_in_place = parameters.method == STORED and 2 * np.diff(starts).min() >= len(diagonal)
    # A cached row is padded to a multiple of 32 entries.
    row_length = 1 if is_in_place else min(longest, len(diagonal)) + 32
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
        plan["most_free"] = min(plan["most_free"], max(math.isqrt(entries_each), tuning.SMO_LEAST_FACE))
        least, most = (each / (parameters.entry_cost * longest**2 + 5000) for each in tuning.SMO_TASK_WORK)
        in_parallel(solve_some, slices(len(batch), int(min(max(least, len(batch) / (6 * cores)), most))))
    caches.clear()
    status, steps, is_late = results[:, 0], results[:, 1].astype(np.intp), should_stop()

    def each(position: int) -> Answer:
        span, taken, work = batch.span(position), int(steps[position]), 1e-9 * results[position, 2]
        if status[position] == CLOSED:
            begin = (start if plan["is_part"] else alpha)[span]
            answer = _with_closed_tube(batch.variables_of(position), begin, plan, request)
            return replace(answer, iterations=answer.iterations + taken)
        solution, is_done = Solution(alpha[span], results[position, 3:]), bool(status[position] != UNFINISHED)
        at_limit, exact = not is_done and (is_late or taken >= plan["most_steps"]), status[position] == EXACT
        return Answer(solution, is_done, taken, at_limit, scores[span], exact=bool(exact), work=work)

    if (status == CLOSED).any():
        return Answers.of([each(position) for position in range(len(batch))])
    return Answers(Solutions(alpha, results[:, 3:]), steps, status == EXACT, each)


def _with_closed_tube(program: Program, start: Floats, plan: Plan, request: Request) -> Answer:
    """Solve a ν-SVR whose tube seems to have the width ε = 0.

    Every row's α and α* could then rise together at no cost, which leaves the program singular. The ε-SVR with ε = 0
    has the same α − α* and is not singular in that way, so it is solved instead. ``with_surplus`` then raises α and α*
    together to the total that ν requires. If that is impossible, as when the tube has a width after all, the ν-SVR is
    solved as it stands.
    """
    plan = plan | {"may_close": False}
    if relaxed := without_tube(program):
        # A ``score_scale`` of 0 means that all targets are equal. The optimum of ``relaxed`` is then α = 0, which SMO's
        # steps from any other start would never quite reach.
        answer = _run(Batch.of(relaxed), start if program.score_scale else 0 * start, plan, request).each(0)
        if (alpha := with_surplus(program, answer.solution.alpha)) is not None:
            return replace(answer, solution=Solution(alpha, answer.solution.multipliers.repeat(2)))
    return _run(Batch.of(program), start, plan, request).each(0)
