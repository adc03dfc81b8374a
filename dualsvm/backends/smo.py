"""Sequential minimal optimisation as a backend. It takes whole batches, or working sets of a very large program."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from dualsvm._util import tuning
from dualsvm._util.jit import has_numba, why_no_numba
from dualsvm._util.threads import loading
from dualsvm.backends.base import Answer, Backend, BatchAnswer, BatchRequest, Costs, Kind, Request
from dualsvm.errors import install_command
from dualsvm.problem.batch import Batch
from dualsvm.problem.kernels.operators import StoredOperator
from dualsvm.problem.kernels.recipe import STORED, TILES
from dualsvm.problem.program import Program, Solution


@cache
def _solver() -> Any:
    with loading:
        from dualsvm.backends.compiled import batches

    return batches


def _has_quick_rows(program: Program) -> bool:
    """Whether single rows of K are as cheap as those of a block."""
    return (recipe := program.points.recipe) is not None and recipe.method in (STORED, TILES)


class SequentialMinimal(Backend):
    name = "smo"
    install = install_command("fast")
    kind = Kind.DECOMPOSITION
    costs = Costs(startup=0.004, thin_row=1e-3, kernel_row=1e-5, kernel_entry=1.5e-9)
    first_order = True
    takes_batches = True
    total_iterations_option = "max_iter"
    working_set_size = 512

    def working_set_sizes(self, program: Program) -> tuple[int, int]:
        return tuning.SMO_SIZES_ON_DEMAND if _has_quick_rows(program) else super().working_set_sizes(program)

    def version(self) -> str | None:
        return super().version() if has_numba() else None

    def unusable(self) -> str | None:
        return why_no_numba()

    def solve(self, program: Program, request: Request) -> Answer:
        """Step until no pair breaks optimality by more than the accuracy. Multipliers are left to the caller."""
        assert request.start is not None
        (alpha, slope), size = request.start, len(program)
        if not _has_quick_rows(program):
            points = StoredOperator(program.points.block(program.point))
            program = replace(program, points=points, point=np.arange(size))
        limit = int(min(tuning.SMO_STEPS_PER_VARIABLE * size, request.max_iter or math.inf))
        found, change = _solver().improve_from(Batch.of(program), alpha, slope, request.accuracy, limit)
        solution, steps = Solution(found.alpha, np.zeros(len(program.d))), int(found.steps[0])
        return Answer(
            solution, steps < limit, steps, steps >= limit, slope + change - program.sign * program.p
        )

    def batch_cost(self, batch: Batch) -> float:
        variables = batch.variables
        if variables.sides or np.isinf(variables.u).any() or (recipe := variables.points.recipe) is None:
            return math.inf
        size = len(variables) / len(batch)
        if batch.d.shape[1] > 1 and size > tuning.SMO_MOST_NU_VARIABLES:
            return math.inf
        share = tuning.SMO_LINEAR_ROW_SHARE if variables.thin else tuning.SMO_ROW_SHARE
        if size > tuning.WHOLE_VARIABLES:  # Copies of a row will be merged.
            first = variables.points.first_equal
            size *= np.count_nonzero(first == np.arange(len(first))) / len(first)
        return 1e-9 * size * min(size, len(variables.points)) * share * recipe.entry_cost

    def solve_batch(self, batch: Batch, request: BatchRequest) -> BatchAnswer:
        answer: BatchAnswer = _solver().solve_batch(batch, request)
        return answer
