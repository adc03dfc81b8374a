"""Hands a batch to the compiled solver: lays out its arrays, and shares its programs among the threads."""

import math
import time

import numpy as np

from dualsvm._util import scratch, tuning
from dualsvm._util.arrays import Floats
from dualsvm._util.threads import borrowed_cores, in_parallel, slices
from dualsvm.backends.base import BatchAnswer, BatchRequest
from dualsvm.backends.compiled.polish import EXACT, UNFINISHED
from dualsvm.backends.compiled.smo import Plan, scratch_entries, solve_run
from dualsvm.backends.compiled.state import State
from dualsvm.problem.batch import Batch
from dualsvm.problem.kernels.row_cache import BATCH


def solve_batch(batch: Batch, request: BatchRequest) -> BatchAnswer:
    """Take each program from its start to a polished answer."""
    variables = batch.variables
    plan = Plan(
        accuracy=0.0,
        scale=batch.scale_summary.score_scale,
        roundoff=float(variables.points.roundoff),
        margin=tuning.SMO_MARGIN if request.shrinking else 1e6,
        working_set=tuning.SMO_WORKING_SET,
        most_free=request.matrix_rows,
        most_steps=min(request.max_iter or 2**62, 2**62),
        work=1e9 * request.seconds,
        seed=request.seed,
        pace=tuning.SMO_PACE,
    )
    start = np.zeros(len(variables)) if request.start is None else request.start
    return _run(batch, start, variables.sign * variables.p, plan, request.matrix_rows**2, request.deadline)[0]


def improve_from(
    batch: Batch, alpha: Floats, slope: Floats, accuracy: float, limit: int
) -> tuple[BatchAnswer, Floats]:
    """Steps from ``alpha``, where the gradient in sign × α is ``slope``. Also gives that gradient's change."""
    size = min(len(alpha), tuning.SMO_SIZES_ON_DEMAND[1])
    plan = Plan(
        accuracy=max(float(accuracy), 1e-300),
        scale=0.0,
        roundoff=0.0,
        margin=tuning.SMO_MARGIN,
        working_set=size,
        most_free=0,
        most_steps=limit,
        work=math.inf,
        seed=0,
        pace=tuning.SMO_PACE,
    )
    return _run(batch, alpha, np.array(slope), plan, size**2, math.inf)


def _run(
    batch: Batch, start: Floats, q: Floats, plan: Plan, cache_entries: int, deadline: float
) -> tuple[BatchAnswer, Floats]:
    variables, sign = batch.variables, batch.variables.sign
    recipe, reach, point = variables.points.recipe, sign * variables.u, np.array(variables.point, np.intp)
    assert recipe is not None
    every = State(
        point=point,
        group=variables.equality.astype(np.intp),
        low=np.minimum(reach, 0.0),
        high=np.maximum(reach, 0.0),
        q=q,
        length=np.sqrt(np.abs(variables.points.diagonal[point])),
        beta=sign * start,
        scores=np.zeros(len(sign)),
    )
    longest = int((batch.starts[1:] - batch.starts[:-1]).max())
    plan = plan._replace(working_set=min(plan.working_set, longest))
    points = min(longest, len(recipe.offsets))
    totals, results = np.array(batch.d, np.float64), np.zeros((len(batch), batch.d.shape[1] + 3))
    results[:, 0] = UNFINISHED
    spaces: list[Floats] = []

    def solve_some(some: slice) -> None:
        if time.monotonic() >= deadline:
            return
        try:
            space = spaces.pop()  # Memory that has been written to once is quicker to use again.
        except IndexError:
            space = scratch.block(entries + working)
        starts = batch.starts[some.start : some.stop + 1]
        solve_run(recipe, every, starts, totals[some], plan, space[:entries], space[entries:], results[some])
        spaces.append(space)

    with borrowed_cores() as cores:
        share = cache_entries // min(cores, len(batch))
        plan = plan._replace(most_free=min(plan.most_free, max(math.isqrt(share), tuning.SMO_LEAST_FACE)))
        working = scratch_entries(recipe, plan, longest, batch.d.shape[1])
        entries = min(points**2, max(share, 3 * BATCH * points))
        entries += -entries % scratch.LINE
        least, most = (each / (recipe.entry_cost * longest**2 + 5000) for each in tuning.SMO_TASK_WORK)
        in_parallel(solve_some, slices(len(batch), int(min(max(least, len(batch) / (6 * cores)), most))))
    status, steps = results[:, 0], results[:, 1].astype(np.intp)
    answer = BatchAnswer(
        np.abs(every.beta), results[:, 2:-1].copy(), steps, status == EXACT, status != UNFINISHED
    )
    return answer, every.scores
