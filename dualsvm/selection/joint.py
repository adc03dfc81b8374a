"""Many solves over one kernel matrix: holding it, joining the folds' batches, and parting their answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dualsvm._util.arrays import Ints
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.batches import ProblemSet
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.certificate import Certificate
from dualsvm.problem.kernels.operators import KernelOperator
from dualsvm.problem.kernels.shared import held_whole
from dualsvm.solve.result import Results
from dualsvm.solve.settings import Settings


def for_many_solves(problem_set: ProblemSet, model: BaseSVM, settings: Settings) -> ProblemSet:
    """``problem_set`` with its kernel matrix stored, if that fits and the model can do without the features."""
    if model.spec.is_linear or (problem_set.training.constraints and problem_set.training.kernel.is_linear):
        return problem_set
    return replace(problem_set, points=held_whole(problem_set.points, settings.matrix_rows))


def joined(batches: list[Batch], places: list[Ints], points: KernelOperator) -> Batch:
    """The batches end to end. ``places`` says where among ``points`` each batch's own points are."""
    moved = [
        replace(batch.variables, points=points, point=place[batch.variables.point])
        for batch, place in zip(batches, places, strict=True)
    ]
    whole = Batch.joined(moved)
    ends = [batch.starts[1:] + start for batch, start in zip(batches, whole.starts, strict=False)]
    return Batch(whole.variables, np.concatenate([[0], *ends]), np.vstack([batch.d for batch in batches]))


def separated(found: Results, whole: Batch, batches: list[Batch]) -> list[Results]:
    """The answer to ``whole``, as an answer to each of the batches that were joined."""
    ends, solutions = np.cumsum([0, *map(len, batches)]).tolist(), found.solutions
    return [
        Results(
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


def unproven(found: Results) -> list[Certificate]:
    """The certificates that failed."""
    doubtful = (found.certificates[position] for position in np.flatnonzero(~found.exact).tolist())
    return [certificate for certificate in doubtful if not certificate.certified]


@dataclass(frozen=True)
class _Some(Sequence[Certificate]):
    """A batch makes each certificate only when it is asked for, and so does this part of them."""

    every: Sequence[Certificate]
    positions: range

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, position: int) -> Certificate:  # type: ignore[override]
        return self.every[self.positions[position]]
