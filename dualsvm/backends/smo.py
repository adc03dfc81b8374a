"""Sequential minimal optimisation as a backend. It takes blocks; the block loop does the rest."""

from importlib import metadata

import numpy as np

from dualsvm.backends.base import Answer, Backend, Request
from dualsvm.errors import install_command
from dualsvm.problem.matrices import has_numba
from dualsvm.problem.points import StoredPoints
from dualsvm.problem.program import Program, Solution

_STEPS_PER_VARIABLE = 20
"""A block is left after this many steps a variable, since by then others deserve a turn."""


class SequentialMinimal(Backend):
    name = "smo"
    install = install_command("fast")
    built_in = True
    block_size = 384

    def version(self) -> str | None:
        return metadata.version("dualsvm") if has_numba() else None

    def unusable(self) -> str | None:
        return None if has_numba() else f"it needs the 'fast' extra (Numba); run {self.install}"

    def solve(self, program: Program, request: Request) -> Answer:
        """Step until no pair breaks optimality by more than the accuracy. Multipliers are left to the caller."""
        from dualsvm.backends.smo_steps import optimise

        assert isinstance(program.points, StoredPoints)
        assert request.start is not None
        K, beta, reach = program.points.K, program.sign * request.start, program.sign * program.u
        limit = min(_STEPS_PER_VARIABLE * len(program), request.max_iter or np.inf)
        steps = optimise(
            K, K @ beta + program.sign * program.p, beta, np.minimum(reach, 0), np.maximum(reach, 0),
            program.equality, request.accuracy, int(limit),
        )  # fmt: skip
        return Answer(Solution(np.abs(beta), np.zeros(len(program.d))), steps < limit, steps, steps >= limit)
