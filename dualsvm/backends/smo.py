"""Sequential minimal optimisation as a backend. It takes whole batches, or working sets of a very large program.

The algorithm is in ``smo.pxi``, ``row_cache.pxi`` and ``active_set.pxi``. This module divides the programs and the
memory among the threads.
"""

import math
import time
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.compiled import loops
from dualsvm._util.threads import in_parallel, slices, stop_if_abandoned, thread_limit
from dualsvm.backends.base import Answer, CompiledBackend, Costs, Kind, Request
from dualsvm.problem.batch import Batch
from dualsvm.problem.kernels.operators import StoredOperator
from dualsvm.problem.kernels.parameters import BLAS, STORED, STORED_ENTRY_COST, TILES, as_indices
from dualsvm.problem.program import Program, Solution

EXACT, NEAR, UNFINISHED = range(3)
_LEAST_CACHED_ROWS = 192
"""Three times the rows that BLAS computes at once, so that none evicts another of the same call."""


class Plan(TypedDict):
    """How the compiled code should solve each program.

    Attributes:
        accuracy: If above zero, the program is a working set, and this is the violation to stop at.
        tol: The relative gap at which a whole program may be left, if its exact optimum would take too long.
        scale: The range of scores that the programs ask for, or zero.
        roundoff: The relative error of an entry of K.
        margin: A variable is left out of a working set if its bound holds by this share of the violation.
        most_free: The most variables that the active-set method may factorise. Zero turns that method off.
        work: The nanoseconds, as estimated, after which a program is left unfinished.
    """

    accuracy: float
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
        """A share of K's entries. One thread solves each program, so a long one is quicker in working sets."""
        variables, points, size = batch.variables, batch.variables.points, len(batch.variables) / len(batch)
        most = tuning.SMO_MOST_NU_VARIABLES if batch.d.shape[1] > 1 else tuning.SMO_MOST_VARIABLES
        if variables.sides or size > most or np.isinf(variables.u).any():
            return math.inf
        if points.parameters is None and len(points) > matrix_rows:
            return math.inf
        is_stored = points.parameters is None or _should_store(batch, matrix_rows)
        entry_cost = (
            STORED_ENTRY_COST if is_stored or points.parameters is None else points.parameters.entry_cost
        )
        share = tuning.SMO_LINEAR_ROW_SHARE if variables.thin else tuning.SMO_ROW_SHARE
        if size > tuning.WHOLE_VARIABLES:  # Duplicate rows will be merged.
            size *= np.count_nonzero(points.first_equal == np.arange(len(points))) / len(points)
        seconds = 1e-9 * size * min(size, len(points)) * share * entry_cost
        return seconds if seconds <= tuning.SMO_MOST_SECONDS[len(batch) > 1] else math.inf

    def prepared(self, batch: Batch, matrix_rows: int) -> Batch:
        if not _should_store(batch, matrix_rows):
            return batch
        return replace(batch, variables=replace(batch.variables, points=batch.variables.points.stored()))

    def solve(self, program: Program, request: Request) -> Answer:
        """Solve a whole program or, given ``request.start``, a working set, whose multipliers are left at zero."""
        if request.start is None:
            return self.solve_batch(Batch.of(program), request)[0]
        (alpha, slope), size = request.start, len(program)
        if not _has_quick_rows(program):
            points = StoredOperator(program.points.block(program.point), program.points.roundoff)
            program = replace(program, points=points, point=np.arange(size))
        limit = min(tuning.SMO_STEPS_PER_VARIABLE * size, request.max_iter or 2**62)
        size = min(size, tuning.SMO_SIZES_ON_DEMAND[1])
        plan = _plan(Batch.of(program), request)
        # Pivots need a bound to run to along a flat direction.
        plan.update(
            {"accuracy": max(float(request.accuracy), 1e-300), "working_set": size, "most_steps": limit}
            | {"most_free": size * bool(np.isfinite(program.u).all())}  # type: ignore[arg-type]
        )
        (answer,) = _run(Batch.of(program), alpha, program.sign * slope, plan, size**2, request)
        assert answer.scores is not None
        solution = Solution(answer.solution.alpha, np.zeros(len(program.d)))
        return replace(answer, solution=solution, scores=slope + answer.scores - program.sign * program.p)

    def solve_batch(self, batch: Batch, request: Request) -> list[Answer]:
        start = np.zeros(len(batch.variables)) if request.guess is None else request.guess
        return _run(batch, start, batch.variables.p, _plan(batch, request), request.matrix_rows**2, request)


def _should_store(batch: Batch, matrix_rows: int) -> bool:
    """Whether to compute all of K first, in long rows and on all cores, and not each row when a step needs it."""
    points, size = batch.variables.points, len(batch.variables) / len(batch)
    if len(points) > matrix_rows or (parameters := points.parameters) is None:
        return len(points) <= matrix_rows
    if parameters.method == STORED:
        return False
    if parameters.entry_cost < tuning.CHEAP_ENTRY:
        return size <= tuning.SHORT_ROW < len(batch)
    is_shared = len(points) <= tuning.SMALL_MATRIX or (len(batch) > 1 and parameters.method == BLAS)
    return size <= tuning.TINY_PROGRAM or (is_shared and batch.variables.linear is None)


def _plan(batch: Batch, request: Request) -> Plan:
    return Plan(
        accuracy=0.0,
        tol=request.accuracy,
        scale=0.0 if request.start else batch.scale_summary.score_scale,
        roundoff=batch.variables.points.roundoff,
        margin=tuning.SMO_MARGIN if request.shrinking else 1e6,
        working_set=tuning.SMO_WORKING_SET,
        most_free=request.matrix_rows,
        most_steps=min(request.max_iter or 2**62, 2**62),
        work=1e9 * request.work,
        seed=request.seed,
    )


def _run(
    batch: Batch, start: Floats, p: Floats, plan: Plan, cache_entries: int, request: Request
) -> list[Answer]:
    """Call the compiled solver, on one thread for each run of programs."""
    program, parameters, starts = batch.variables, batch.variables.points.parameters, as_indices(batch.starts)
    assert parameters is not None
    floats = (
        np.ascontiguousarray(each, np.float64)
        for each in (program.sign, p, program.u, program.points.diagonal)
    )
    alpha, scores = np.array(start, np.float64), np.zeros(len(program))
    variables = Variables(as_indices(program.point), as_indices(program.equality), *floats, alpha, scores)  # type: ignore[call-arg]
    longest, deadline = int((starts[1:] - starts[:-1]).max()), request.deadline()
    row_length = min(longest, len(parameters.offsets)) + 32  # Cached rows are padded to whole tiles.
    totals, results = np.ascontiguousarray(batch.d, np.float64), np.zeros((len(batch), batch.d.shape[1] + 3))
    results[:, 0] = UNFINISHED
    caches: list[Floats] = []

    def should_stop() -> bool:
        stop_if_abandoned()
        return time.monotonic() >= deadline

    def solve_some(some: slice) -> None:
        try:
            cache = caches.pop()  # Memory that has been written to once is quicker to use again.
        except IndexError:
            cache = np.empty(min(row_length**2, max(entries_each, _LEAST_CACHED_ROWS * row_length)))
        own, limits = starts[some.start : some.stop + 1], {**plan, "most_steps": 0} if should_stop() else plan
        loops.smo(parameters, variables, own, totals[some], limits, cache, results[some], should_stop)
        caches.append(cache)

    with thread_limit() as cores:
        entries_each = cache_entries // min(cores, len(batch))
        plan["most_free"] = min(plan["most_free"], max(math.isqrt(entries_each), tuning.SMO_LEAST_FACE))
        least, most = (each / (parameters.entry_cost * longest**2 + 5000) for each in tuning.SMO_TASK_WORK)
        in_parallel(solve_some, slices(len(batch), int(min(max(least, len(batch) / (6 * cores)), most))))
    ends, is_late = starts.tolist(), time.monotonic() >= deadline
    return [
        Answer(
            Solution(alpha[first:end], multipliers),
            claims_optimal=status != UNFINISHED,
            iterations=int(steps),
            at_limit=status == UNFINISHED and (is_late or steps >= plan["most_steps"]),
            scores=scores if len(batch) == 1 else None,
            exact=status == EXACT,
            work=1e-9 * work,
        )
        for first, end, (status, steps, work), multipliers in zip(
            ends, ends[1:], results[:, :3].tolist(), results[:, 3:], strict=False
        )
    ]
