"""A model's problems: each program with its training rows and class labels, and their grouping in batches.

A program is one dual quadratic program, and its points are the rows in the kernel's feature space. A part names one of
a model's problems: a pair of classes, a class against the rest, or None for a model without classes. Crammer
and Singer's classifier is the exception: its one problem covers the parts of all classes. A batch is several programs
on shared points, which are solved in one call.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from dualsvm._util import Floats, Ints, slices, tuning
from dualsvm.estimators.pairs import Part
from dualsvm.estimators.side_constraints import SideConstraints, constrained
from dualsvm.estimators.training import Training
from dualsvm.problem import Batch, Kernel, KernelOperator, Program, Solution, crammer_singer, with_offsets

Builder = Callable[[KernelOperator, Floats, Floats], Program]
"""From the points, their targets and their weights to a model's program."""


@dataclass(frozen=True, eq=False)
class Problem:
    """One of a model's quadratic programs, with the rows and labels that it came from.

    A classifier has one for each pair of classes or, in one-vs-rest, for each class. Crammer and Singer's classifier,
    a regression and a one-class model have one in all.

    Attributes:
        program: The program. Its variables follow ``rows``: once for a classifier or a one-class model, twice
            for regression. Those of side constraints come last.
        rows: The rows of the input that take part. Rows of other classes and of zero weight do not.
        n_samples: The number of rows in the input.
        kernel: The kernel, with ``gamma`` as a number.
        classes: For a classifier, the labels that stand for −1 and +1.
        sides: How to read the shadow prices of the user's constraints, if there are any.
        offsets: For a conditionally semidefinite kernel K, the offsets a with which the program's kernel,
            K′ᵢⱼ = Kᵢⱼ − aᵢ − aⱼ, is semidefinite.
        joint_classes: For Crammer and Singer's program, the number of classes. Its variables follow ``rows`` once for
            each class, and its w holds each class's weights in turn.
        constant: For Crammer and Singer's program, the value of the constant feature whose weight, the last of each
            class's, gives the intercept. It is 0 if there is no intercept.
    """

    program: Program
    rows: Ints
    n_samples: int
    kernel: Kernel
    classes: tuple[Any, Any] | None = None
    sides: SideConstraints | None = None
    offsets: Floats | None = None
    joint_classes: int = 0
    constant: float = 0.0

    def reported(self, solution: Solution) -> Solution:
        """``solution`` with the multipliers, and so b, that go with the user's kernel K, not K′ (see ``offsets``)."""
        return replace(solution, multipliers=solution.multipliers - self._moved(solution))

    def w_and_b(self, solution: Solution) -> tuple[Floats | None, float]:
        """w and b as the model reports them.

        b goes with the user's kernel K (see ``offsets``). Where the intercept is the weight of a constant feature, as
        in ``LinearSVC``, that weight is moved from w into b, except in Crammer and Singer's program.
        """
        if self.joint_classes:  # Each class has its own b, which stays in w.
            return solution.w, 0.0
        return self.program.split_intercept(solution.w, self.reported(solution).b)

    def in_program(self, reported: Solution) -> Solution:
        """The inverse of ``reported``."""
        return replace(reported, multipliers=reported.multipliers + self._moved(reported))

    def _moved(self, solution: Solution) -> float:
        """Σ aᵢ × coefficientᵢ over the ``offsets`` a: how much greater the intercept is with K′ than with K."""
        return 0.0 if self.offsets is None else float(self.offsets @ self.coefficients(solution))

    def row_alpha(self, solution: Solution) -> Floats:
        """α for each of ``rows``: shape (1, rows), (2, rows) for regression, or (``joint_classes``, rows)."""
        return solution.alpha[: len(self.program) - self.program.sides].reshape(-1, len(self.rows))

    def alpha(self, solution: Solution) -> Floats:
        """α for every row of the input: shape (n_samples,), or (2, n_samples) for regression."""
        own = self.row_alpha(solution)
        alpha = np.zeros((len(own), self.n_samples))
        alpha[:, self.rows] = own
        return alpha[0] if len(own) == 1 else alpha

    def coefficients(self, solution: Solution) -> Floats:
        """The coefficient of each of ``rows`` in the decision function."""
        return self.program.row_coefficients(solution)[: len(self.rows)]


@dataclass(frozen=True, eq=False)
class ProblemSet:
    """Some of a model's problems, which are solved and certified as one batch.

    Attributes:
        training: The data.
        parts: The problems in this set, as entries of ``training.parts``.
        rows: The training rows that any of them uses.
        points: The kernel matrix of those rows.
        shared: In a search, the kernel matrix of the rows of all folds, and the position of each of ``rows`` in it.
    """

    training: Training
    parts: list[Part]
    rows: Ints
    points: KernelOperator
    shared: tuple[KernelOperator, Ints] | None = None

    def build(self, model: Any) -> tuple[Batch, Problem]:
        """The programs for the parameters of ``model``, and one ``Problem`` that maps all their variables to rows."""
        training, classes, sides = self.training, None, None
        if training.is_joint:
            count, constant = len(training.classes), model.fit_intercept * float(model.intercept_scaling)
            y, weight = training.y[self.rows], training.weight[self.rows]
            program = crammer_singer(self.points, y, weight, model.C, constant, count)
            problem = Problem(program, self.rows, len(training.weight), training.kernel)
            return Batch.of(program), replace(problem, joint_classes=count, constant=constant)
        build: Builder = model.spec.builder_for(model)

        def own_program(part: Part) -> Program:
            return build(self.points, training.targets(self.rows, part), training.weights(self.rows, part))

        with np.errstate(over="ignore"):  # C × weight may overflow, and is then no bound at all.
            if len(self.parts) > 1 and training.against_rest:
                batch = Batch.joined(list(map(own_program, self.parts)))
            elif len(self.parts) > 1:
                batch = self._pairs(build, training.weight[self.rows], model.spec.is_rowwise)
            else:
                (part,) = self.parts
                program, sides = constrained(with_offsets(own_program(part)), training, self.rows)
                batch, classes = Batch.of(program), training.labels(part)
        count, offsets = len(training.weight), self.points.offsets
        return batch, Problem(batch.variables, self.rows, count, training.kernel, classes, sides, offsets)

    def _pairs(self, build: Builder, weight: Floats, is_rowwise: bool) -> Batch:
        """The programs of class pairs, each with its first class's rows and then its second's.

        1,000 classes have half a million pairs, so ``build`` is called once for them all if ``is_rowwise``, which says
        that it makes each row's variable from that row alone, as C-SVC's builder does. ν-SVC's needs a call for each
        pair.
        """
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
    training: Training, matrix_rows: int, parts: list[Part] | None = None, together: bool = True
) -> Iterator[ProblemSet]:
    """Group the problems ``parts``, by default all of the model's, in order into as few sets as memory allows.

    Each set has one problem if ``together`` is false, if the kernel must be checked for definiteness or if there are
    side constraints, since the check and the constraints are applied to one problem at a time. Crammer and Singer's
    classes are one program, and so always one set. ``matrix_rows`` is the side of the largest square of kernel entries
    that may be held in memory.
    """
    parts = parts or training.parts
    alone = not together or len(parts) == 1 or bool(training.constraints) or not training.kernel.semidefinite
    if alone and not training.against_rest:
        for part in parts:
            rows = training.rows(part)
            yield ProblemSet(training, [part], rows, training.points(rows, matrix_rows))
        return
    rows = training.rows(None)
    points = training.points(rows, matrix_rows)
    if training.is_joint:
        count = len(parts)
    elif training.against_rest:
        # ``most`` counts a batch's variables. A batch may take about as much memory as X does, but has room for at
        # least two classes, so that two threads have work.
        most = max(training.X.size // tuning.ENTRIES_PER_VARIABLE, tuning.SMALL_BATCH, 2 * len(rows))
        count = 1 if alone else most // len(rows)
    else:
        # The divisor is the number of variables in an average pair.
        count = tuning.BATCH_VARIABLES // (2 * len(rows) // len(training.classes))
    for some in slices(len(parts), count):
        if len(own := parts[some]) == 1 and not training.against_rest:
            yield from problem_sets(training, matrix_rows, own)
        else:
            yield ProblemSet(training, own, rows, points)
