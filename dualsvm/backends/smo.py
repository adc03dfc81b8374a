"""Sequential minimal optimisation as a backend. It takes whole batches, or working sets of a very large program.

The algorithm is in ``smo.pxi``, ``row_cache.pxi`` and ``polish.pxi``. This module divides the programs and the
memory among the threads.
"""

import math
import time
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.compiled import INSTALL, loops, why_not_compiled
from dualsvm._util.threads import borrowed_cores, in_parallel, slices, stop_if_abandoned
from dualsvm.backends.base import Answer, Backend, BatchAnswer, BatchRequest, Costs, Kind, Request
from dualsvm.problem.batch import Batch
from dualsvm.problem.kernels.operators import StoredOperator
from dualsvm.problem.kernels.parameters import STORED, TILES, as_indices
from dualsvm.problem.program import Program, Solution

EXACT, NEAR, UNFINISHED = range(3)
_LEAST_CACHED_ROWS = 192
"""Three times the rows that BLAS computes at once, so that none evicts another of the same call."""


class Plan(TypedDict):
    """How to solve each program.

    Attributes:
        accuracy: If above zero, the violation to stop at, without polishing. Then p is the gradient at the start.
        scale: The range of scores that the programs ask for, or zero.
        roundoff: The relative error of an entry of K.
        margin: A variable is left out of a working set if its bound holds by this share of the violation.
        most_free: The most variables that polishing may factorise.
        work: The nanoseconds, as estimated, after which a program is left unfinished.
        handover, whole_cut, partial_cut, steps_each: See ``tuning.SMO_PACE``.
    """

    accuracy: float
    scale: float
    roundoff: float
    margin: float
    working_set: int
    most_free: int
    most_steps: int
    work: float
    seed: int
    handover: float
    whole_cut: float
    partial_cut: float
    steps_each: float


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
    """Whether single rows of K are as cheap as those of a block."""
    return (parameters := program.points.parameters) is not None and parameters.method in (STORED, TILES)


class SequentialMinimal(Backend):
    name = "smo"
    install = INSTALL
    kind = Kind.DECOMPOSITION
    costs = Costs(startup=0.004, thin_row=1e-3, kernel_row=1e-5, kernel_entry=1.5e-9)
    first_order = True
    takes_batches = True
    total_iterations_option = "max_iter"
    working_set_size = 512

    def working_set_sizes(self, program: Program) -> tuple[int, int]:
        return tuning.SMO_SIZES_ON_DEMAND if _has_quick_rows(program) else super().working_set_sizes(program)

    def version(self) -> str | None:
        return super().version() if loops else None

    def unusable(self) -> str | None:
        return why_not_compiled

    def solve(self, program: Program, request: Request) -> Answer:
        """Step until no pair breaks optimality by more than the accuracy. Multipliers are left to the caller."""
        assert request.start is not None
        (alpha, slope), size = request.start, len(program)
        if not _has_quick_rows(program):
            points = StoredOperator(program.points.block(program.point))
            program = replace(program, points=points, point=np.arange(size))
        limit = int(min(tuning.SMO_STEPS_PER_VARIABLE * size, request.max_iter or math.inf))
        size = min(size, tuning.SMO_SIZES_ON_DEMAND[1])
        plan = Plan(
            accuracy=max(float(request.accuracy), 1e-300),
            scale=0.0,
            roundoff=0.0,
            margin=tuning.SMO_MARGIN,
            working_set=size,
            most_free=0,
            most_steps=limit,
            work=math.inf,
            seed=0,
            **tuning.SMO_PACE,
        )
        found, change = _run(Batch.of(program), alpha, program.sign * slope, plan, size**2, math.inf)
        solution, steps = Solution(found.alpha, np.zeros(len(program.d))), int(found.steps[0])
        return Answer(
            solution, steps < limit, steps, steps >= limit, slope + change - program.sign * program.p
        )

    def batch_cost(self, batch: Batch) -> float:
        variables = batch.variables
        if (
            variables.sides
            or np.isinf(variables.u).any()
            or (parameters := variables.points.parameters) is None
        ):
            return math.inf
        size = len(variables) / len(batch)
        if batch.d.shape[1] > 1 and size > tuning.SMO_MOST_NU_VARIABLES:
            return math.inf
        share = tuning.SMO_LINEAR_ROW_SHARE if variables.thin else tuning.SMO_ROW_SHARE
        if size > tuning.WHOLE_VARIABLES:  # Copies of a row will be merged.
            first = variables.points.first_equal
            size *= np.count_nonzero(first == np.arange(len(first))) / len(first)
        return 1e-9 * size * min(size, len(variables.points)) * share * parameters.entry_cost

    def solve_batch(self, batch: Batch, request: BatchRequest) -> BatchAnswer:
        variables = batch.variables
        plan = Plan(
            accuracy=0.0,
            scale=batch.scale_summary.score_scale,
            roundoff=variables.points.roundoff,
            margin=tuning.SMO_MARGIN if request.shrinking else 1e6,
            working_set=tuning.SMO_WORKING_SET,
            most_free=request.matrix_rows,
            most_steps=min(request.max_iter or 2**62, 2**62),
            work=1e9 * request.seconds,
            seed=request.seed,
            **tuning.SMO_PACE,
        )
        start = np.zeros(len(variables)) if request.start is None else request.start
        return _run(batch, start, variables.p, plan, request.matrix_rows**2, request.deadline)[0]


def _run(
    batch: Batch, start: Floats, p: Floats, plan: Plan, cache_entries: int, deadline: float
) -> tuple[BatchAnswer, Floats]:
    program, parameters, starts = batch.variables, batch.variables.points.parameters, as_indices(batch.starts)
    assert parameters is not None
    variables = Variables(
        as_indices(program.point),
        as_indices(program.equality),
        *(
            np.ascontiguousarray(each, np.float64)
            for each in (program.sign, p, program.u, program.points.diagonal)
        ),
        np.array(start, np.float64),
        np.zeros(len(program)),
    )
    longest = int((starts[1:] - starts[:-1]).max())
    row_length = min(longest, len(parameters.offsets)) + 32  # Cached rows are padded to whole tiles.
    totals, results = np.ascontiguousarray(batch.d, np.float64), np.zeros((len(batch), batch.d.shape[1] + 3))
    results[:, 0] = UNFINISHED
    caches: list[Floats] = []

    def should_stop() -> bool:
        stop_if_abandoned()
        return time.monotonic() >= deadline

    def solve_some(some: slice) -> None:
        if should_stop():
            return
        try:
            cache = caches.pop()  # Memory that has been written to once is quicker to use again.
        except IndexError:
            cache = np.empty(min(row_length**2, max(entries_each, _LEAST_CACHED_ROWS * row_length)))
        own = starts[some.start : some.stop + 1]
        loops.smo(parameters, variables, own, totals[some], plan, cache, results[some], should_stop)
        caches.append(cache)

    with borrowed_cores() as cores:
        entries_each = cache_entries // min(cores, len(batch))
        plan["most_free"] = min(plan["most_free"], max(math.isqrt(entries_each), tuning.SMO_LEAST_FACE))
        least, most = (each / (parameters.entry_cost * longest**2 + 5000) for each in tuning.SMO_TASK_WORK)
        in_parallel(solve_some, slices(len(batch), int(min(max(least, len(batch) / (6 * cores)), most))))
    status, steps = results[:, 0], results[:, 1].astype(np.intp)
    answer = BatchAnswer(variables.alpha, results[:, 3:].copy(), steps, status == EXACT, status != UNFINISHED)
    return answer, variables.scores
