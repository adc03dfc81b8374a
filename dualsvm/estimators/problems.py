"""A program together with what ties it to the user's rows and labels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dualsvm._util.arrays import Floats, Ints
from dualsvm.estimators.sides import Sides
from dualsvm.problem.kernels import Kernel
from dualsvm.problem.kernels.operators import ExtendedOperator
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
