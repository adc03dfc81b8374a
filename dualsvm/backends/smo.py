"""Sequential minimal optimisation as a backend. It takes working sets; their loop does the rest."""

import numpy as np

from dualsvm import tuning
from dualsvm.backends.base import Answer, Backend, Costs, Kind, Request
from dualsvm.errors import install_command
from dualsvm.forking import loading
from dualsvm.jit import has_numba, why_no_numba
from dualsvm.problem.points import KernelPoints
from dualsvm.problem.program import Program, Solution


class SequentialMinimal(Backend):
    name = "smo"
    install = install_command("fast")
    kind = Kind.DECOMPOSITION
    costs = Costs(small=6, large_thin=3, large=1)
    first_order = True
    total_iterations_option = "max_iter"
    working_set_size = 512

    def working_set_sizes(self, program: Program) -> tuple[int, int]:
        on_demand = isinstance(program.points, KernelPoints) and program.points.matrix.compiled
        return tuning.SMO_SIZES_ON_DEMAND if on_demand else super().working_set_sizes(program)

    def version(self) -> str | None:
        return super().version() if has_numba() else None

    def unusable(self) -> str | None:
        return why_no_numba()

    def solve(self, program: Program, request: Request) -> Answer:
        """Step until no pair breaks optimality by more than the accuracy. Multipliers are left to the caller."""
        with loading:
            from dualsvm.backends.smo_steps import optimise
            from dualsvm.kernels.compiled import NO_RECIPE

        assert request.start is not None
        points, size = program.points, len(program)
        if isinstance(points, KernelPoints) and points.matrix.compiled:
            # Most variables never move, so their rows are never computed.
            recipe = points.matrix.compiled.recipe(program.point)
            cache = np.empty((size, size)), np.append(np.full(size, -1), 0), recipe
        else:
            cache = np.ascontiguousarray(points.block(program.point)), np.arange(size + 1), NO_RECIPE
        alpha, slope = request.start[0], request.start[1].copy()
        beta, reach = program.sign * alpha, program.sign * program.u
        limit = min(tuning.SMO_STEPS_PER_VARIABLE * size, request.max_iter or np.inf)
        steps = optimise(
            cache, points.diagonal[program.point], slope, beta, np.minimum(reach, 0), np.maximum(reach, 0),
            program.equality, float(request.accuracy), int(limit),
        )  # fmt: skip
        solution, scores = Solution(np.abs(beta), np.zeros(len(program.d))), slope - program.sign * program.p
        return Answer(solution, steps < limit, steps, steps >= limit, scores)
