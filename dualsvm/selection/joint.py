"""Many solves over one kernel matrix: holding it, joining the folds' stacks, and parting their answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dualsvm.arrays import Ints
from dualsvm.certificate import Certificate
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.batches import Batch
from dualsvm.kernels.operators import KernelOperator
from dualsvm.kernels.shared import held_whole
from dualsvm.problem.stack import Solutions, Stack
from dualsvm.solve.settings import Settings
from dualsvm.solve.stack_result import StackResult


def for_many_solves(batch: Batch, model: BaseSVM, settings: Settings) -> Batch:
    """``batch`` with its kernel matrix stored, if that fits and the model can do without the features."""
    if model.spec.is_linear or (batch.training.constraints and batch.training.kernel.is_linear):
        return batch
    return replace(batch, points=held_whole(batch.points, settings.matrix_rows))


def joined(stacks: list[Stack], places: list[Ints], points: KernelOperator) -> Stack:
    """The stacks end to end. ``places`` says where among ``points`` each stack's own points are."""
    moved = [
        replace(stack.variables, points=points, point=place[stack.variables.point])
        for stack, place in zip(stacks, places, strict=True)
    ]
    whole = Stack.joined(moved)
    ends = [stack.starts[1:] + start for stack, start in zip(stacks, whole.starts, strict=False)]
    return Stack(whole.variables, np.concatenate([[0], *ends]), np.vstack([stack.d for stack in stacks]))


def separated(found: StackResult, whole: Stack, stacks: list[Stack]) -> list[StackResult]:
    """The answer to ``whole``, as an answer to each of the stacks that were joined."""
    ends, solutions = np.cumsum([0, *map(len, stacks)]).tolist(), found.solutions
    return [
        StackResult(
            Solutions(
                solutions.alpha[whole.starts[own.start] : whole.starts[own.stop]],
                solutions.multipliers[own],
                None if solutions.w is None else solutions.w[own],
            ),
            _Some(found.certificates, range(own.start, own.stop)),
            found.backends[own],
            found.attempts[own],
            found.iterations[own],
            found.unrefined[own],
            found.at_limit[own],
            found.exact[own],
        )
        for own in map(slice, ends, ends[1:])
    ]


def unproven(found: StackResult) -> list[Certificate]:
    """The certificates that failed."""
    doubtful = (found.certificates[position] for position in np.flatnonzero(~found.exact).tolist())
    return [certificate for certificate in doubtful if not certificate.certified]


@dataclass(frozen=True)
class _Some(Sequence[Certificate]):
    """A stack makes each certificate only when it is asked for, and so does this part of them."""

    every: Sequence[Certificate]
    positions: range

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, position: int) -> Certificate:  # type: ignore[override]
        return self.every[self.positions[position]]
