"""A program together with what ties it to the user's rows and labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.threads import slices
from dualsvm.estimators.sides import Sides, constrained
from dualsvm.estimators.training import Part, Training
from dualsvm.problem.batch import Batch
from dualsvm.problem.kernels import Kernel
from dualsvm.problem.kernels.operators import ExtendedOperator, KernelOperator, TileOperator
from dualsvm.problem.kernels.parameters import BLAS, method_for
from dualsvm.problem.kernels.shared import ClassBlocks, PairOperator
from dualsvm.problem.models import with_offsets
from dualsvm.problem.program import Program, Solution


@dataclass(frozen=True, eq=False)
class Problem:
    """One of a model's programs. A classifier has one for each pair of classes, and other models one in all.

    Attributes:
        program: The program. Its variables follow ``rows``: once for a classifier or a one-class model, twice
            for regression. Those of side constraints come last.
        rows: The rows of the input that take part. Rows of other classes and of zero weight do not.
        n_samples: The number of rows in the input.
        kernel: The kernel, with ``gamma`` as a number.
        classes: For a classifier, the labels that stand for −1 and +1.
        sides: The side constraints, if there are any.
        offsets: For a conditionally semidefinite kernel, what the program's has less in each row and column.
    """

    program: Program
    rows: Ints
    n_samples: int
    kernel: Kernel
    classes: tuple[Any, Any] | None = None
    sides: Sides | None = None
    offsets: Floats | None = None

    def reported(self, solution: Solution) -> Solution:
        """An answer to the program, with the multipliers, and so the b, that go with the kernel as given."""
        return replace(solution, multipliers=solution.multipliers - self._moved(solution))

    def w_and_b(self, solution: Solution) -> tuple[Floats | None, float]:
        """As the model reports them: for the kernel as given, and without a constant feature."""
        return self.program.split_intercept(solution.w, self.reported(solution).b)

    def in_program(self, reported: Solution) -> Solution:
        """The inverse of ``reported``."""
        return replace(reported, multipliers=reported.multipliers + self._moved(reported))

    def _moved(self, solution: Solution) -> float:
        return 0.0 if self.offsets is None else float(self.offsets @ self.coefficients(solution))

    def row_alpha(self, solution: Solution) -> Floats:
        """α for each of ``rows``: shape (1, rows), or (2, rows) for regression."""
        return solution.alpha[: len(self.program) - self.program.sides].reshape(-1, len(self.rows))

    def alpha(self, solution: Solution) -> Floats:
        """α for every row of the input: shape (n_samples,), or (2, n_samples) for regression."""
        own = self.row_alpha(solution)
        alpha = np.zeros((len(own), self.n_samples))
        alpha[:, self.rows] = own
        return alpha[0] if len(own) == 1 else alpha

    def coefficients(self, solution: Solution) -> Floats:
        """Each of ``rows``' coefficient in the decision function."""
        coefficients, points = self.program.coefficients(solution.alpha), self.program.points
        own, extra = coefficients[: len(self.rows)], coefficients[len(self.rows) :]
        return own + extra @ points.combinations if isinstance(points, ExtendedOperator) else own


# A model's problems, grouped so that each group can be solved and certified as one batch.

Builder = Callable[[KernelOperator, Floats, Floats], Program]


@dataclass(frozen=True, eq=False)
class ProblemSet:
    """Some of a model's problems, and the kernel matrix of their ``rows``, which they share."""

    training: Training
    parts: list[Part]
    rows: Ints
    points: KernelOperator

    def batch(self, build: Builder, is_rowwise: bool) -> tuple[Batch, Problem]:
        """The programs, and the problem that has all their variables.

        Args:
            build: The model's builder.
            is_rowwise: Whether the program of many rows is those of its parts end to end, with the same ``d``.
        """
        training, classes, sides = self.training, None, None

        def own_program(part: Part) -> Program:
            return build(self.points, training.targets(self.rows, part), training.weights(self.rows, part))

        with np.errstate(over="ignore"):
            if len(self.parts) > 1 and training.against_rest:
                batch = Batch.joined(list(map(own_program, self.parts)))
            elif len(self.parts) > 1:
                batch = self._pairs(build, training.weight[self.rows], is_rowwise)
            else:
                (part,) = self.parts
                program, sides = constrained(with_offsets(own_program(part)), training, self.rows)
                batch, classes = Batch.of(program), training.labels(part)
        return batch, Problem(
            batch.variables,
            self.rows,
            len(training.weight),
            training.kernel,
            classes,
            sides,
            self.points.offsets,
        )

    def _pairs(self, build: Builder, weight: Floats, is_rowwise: bool) -> Batch:
        """Each pair has its first class's rows and then its second's. Nothing here loops over the pairs."""
        y, classes = self.training.y[self.rows], np.fromiter(chain(*filter(None, self.parts)), np.intp)
        by_class, counts = np.argsort(y, kind="stable"), np.bincount(y)
        sizes, ends = counts[classes], np.cumsum(counts[classes])
        point = by_class[np.arange(ends[-1]) + np.repeat(np.cumsum(counts)[classes] - ends, sizes)]
        sign, starts = np.repeat(np.tile([-1.0, 1.0], len(self.parts)), sizes), np.append(0, ends[1::2])

        def program(run: slice) -> Program:
            return replace(build(self.points, sign[run], weight[point[run]]), point=point[run])

        if not is_rowwise:
            return Batch.joined(list(map(program, map(slice, starts[:-1], starts[1:]))))
        variables = program(slice(None))
        return Batch(variables, starts, np.tile(variables.d, (len(self.parts), 1)))


def problem_sets(
    training: Training, parts: list[Part], indefinite: str, matrix_rows: int, together: bool
) -> Iterator[ProblemSet]:
    """Batches of ``parts``, in order. Without ``together``, each has one problem.

    So has each if the kernel must be checked or constraints are added, since both are done pair by pair.
    """
    alone = not together or len(parts) == 1 or bool(training.constraints) or not training.kernel.semidefinite
    if training.against_rest:
        rows = training.rows(None)
        points = training.points(rows, indefinite, matrix_rows)
        # A batch takes about as much memory as X does, and has a class for each of at least two threads.
        most = max(training.X.size // tuning.ENTRIES_PER_VARIABLE, tuning.SMALL_BATCH, 2 * len(rows))
        for some in slices(len(parts), 1 if alone else most // len(rows)):
            yield ProblemSet(training, parts[some], rows, points)
        return
    if alone:
        for part in parts:
            rows = training.rows(part)
            yield ProblemSet(training, [part], rows, training.points(rows, indefinite, matrix_rows))
        return
    rows = training.rows(None)
    points, size = training.points(rows, indefinite, matrix_rows), 2 * len(rows) // len(training.classes)
    for some in slices(len(parts), tuning.BATCH_VARIABLES // size):
        if len(own := parts[some]) == 1:
            yield from problem_sets(training, own, indefinite, matrix_rows, together=False)
        else:
            yield ProblemSet(training, own, rows, points)


def sets_sharing_blocks(
    training: Training, parts: list[Part], matrix_rows: int, cores: int
) -> list[ProblemSet]:
    """For wide rows, a problem_set for each pair, to be solved side by side. None if that would not pay, or not fit."""
    kernel, X = training.kernel, training.X
    is_plain = (
        kernel.semidefinite and kernel.reads_features and not (kernel.is_linear or training.constraints)
    )
    if len(parts) < 3 or len(parts) < len(training.parts) or not is_plain:
        return []
    rows = training.rows(None)
    sizes = np.bincount(training.y[rows])
    if (2 * sizes.mean()) ** 2 * X.shape[1] < tuning.SHARED_BLOCKS_FROM or method_for(X) != BLAS:
        return []
    if sizes @ sizes + cores * np.sort(sizes)[-2:].sum() ** 2 > matrix_rows**2:
        return []
    rows = rows[np.argsort(training.y[rows], kind="stable")]
    points = training.points(rows, "error", matrix_rows)
    assert isinstance(points, TileOperator)
    blocks = ClassBlocks(points, sizes)
    pairs = {part: PairOperator(blocks, part) for part in parts if part}
    return [ProblemSet(training, [part], rows[pair.members], pair) for part, pair in pairs.items()]
