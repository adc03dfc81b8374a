"""The training rows as points of the kernel's feature space. Entries of Q are computed from them on demand."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from dualsvm.arrays import EPS, Floats, Ints, Matrix
from dualsvm.problem.kernels import Kernel, KernelMatrix
from dualsvm.problem.matrices import column_range, first_equal_row, inner_products, squared_norms
from dualsvm.threads import slices


class Points(ABC):
    """Points φ₀, φ₁, … known through their inner products K[i, j] = ⟨φᵢ, φⱼ⟩."""

    roundoff: float = EPS
    """The relative error of a computed entry."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def block(self, rows: Ints) -> Floats:
        """K[rows, rows], in a new array."""

    @abstractmethod
    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        """K[rows, columns] @ coefficients."""

    @cached_property
    def diagonal(self) -> Floats:
        """‖φᵢ‖² for every point."""
        every = np.arange(len(self))
        return np.concatenate([self.block(every[part]).diagonal() for part in slices(len(self), 64)])

    def first_equal(self) -> Ints:
        """For each point, one index that it shares with all of its known copies."""
        return np.arange(len(self))


class LinearPoints(Points):
    """The linear kernel, K = X Xᵀ, whose factor X is at hand.

    Attributes:
        X: The points' coordinates.
        directions: How many of the last rows are side constraints, which have no position to centre.
    """

    def __init__(self, X: Matrix, directions: int = 0) -> None:
        self.X, self.directions = X, directions

    def __len__(self) -> int:
        return int(self.X.shape[0])

    @property
    def width(self) -> int:
        return int(self.X.shape[1])

    @property
    def positions(self) -> Matrix:
        """The rows that are data."""
        return self.X[: len(self) - self.directions] if self.directions else self.X

    def block(self, rows: Ints) -> Floats:
        X = self.X[rows]
        return inner_products(X, X)

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        return np.asarray(self.X @ (self.X[columns].T @ coefficients))[rows]

    @cached_property
    def diagonal(self) -> Floats:
        return squared_norms(self.X)

    @cached_property
    def range(self) -> tuple[Floats, Floats]:
        """The least and the greatest value of each feature."""
        return column_range(self.positions if self.directions < len(self) else self.X)

    def first_equal(self) -> Ints:
        return np.concatenate(
            [first_equal_row(self.positions), np.arange(len(self) - self.directions, len(self))]
        )


class KernelPoints(Points):
    """Any other kernel, evaluated a tile at a time.

    Attributes:
        shift: What is added to the diagonal to make an indefinite kernel semidefinite.
    """

    def __init__(self, kernel: Kernel, X: Matrix, shift: float = 0.0) -> None:
        self.kernel, self.X, self.shift = kernel, X, shift
        self.matrix = KernelMatrix(kernel, X, X)
        self.roundoff = self.matrix.roundoff

    def __reduce__(self) -> tuple[object, ...]:
        return KernelPoints, (self.kernel, self.X, self.shift)  # The matrix holds closures.

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def block(self, rows: Ints) -> Floats:
        entries = self.matrix.block(rows, rows)
        if self.shift:
            entries += self.shift * (rows[:, None] == rows)
        return entries

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        result = self.matrix.times(rows, columns, coefficients)
        if self.shift:
            result += self.shift * np.bincount(columns, coefficients, len(self))[rows]
        return result

    @cached_property
    def diagonal(self) -> Floats:
        if self.kernel.name == "rbf":
            return np.ones(len(self))
        if self.kernel.name in ("poly", "sigmoid"):
            return self.kernel.of_products(squared_norms(self.X)) + self.shift
        return super().diagonal

    def first_equal(self) -> Ints:
        known = self.kernel.name in ("rbf", "poly", "sigmoid") and not self.shift
        return first_equal_row(self.X) if known else super().first_equal()


class StoredPoints(Points):
    """A symmetric, positive semidefinite matrix that is held whole."""

    def __init__(self, K: Floats, roundoff: float = EPS) -> None:
        self.K, self.roundoff = K, roundoff

    def __len__(self) -> int:
        return len(self.K)

    def block(self, rows: Ints) -> Floats:
        return np.asarray(self.K[np.ix_(rows, rows)])

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        if 4 * len(columns) > len(self):
            return np.asarray(self.K @ np.bincount(columns, coefficients, len(self)))[rows]
        return np.asarray(coefficients @ self.K[columns])[rows]

    @cached_property
    def diagonal(self) -> Floats:
        return self.K.diagonal().copy()


class ExtendedPoints(Points):
    """Points followed by combinations of them, which is how a kernel model gets side constraints.

    Attributes:
        combinations: Shape (extra points, base points). Row c stands for the point Σᵢ cᵢ φᵢ.
    """

    def __init__(self, base: Points, combinations: Floats) -> None:
        self.base, self.combinations, self.roundoff = base, combinations, base.roundoff
        every = np.arange(len(base))
        products = np.array([base.times(every, every, combination) for combination in combinations])
        self._extra_rows = np.hstack([products, products @ combinations.T])

    def __len__(self) -> int:
        return int(self._extra_rows.shape[1])

    def block(self, rows: Ints) -> Floats:
        extra = rows >= len(self.base)
        entries = self.base.block(np.where(extra, 0, rows))
        entries[extra] = self._extra_rows[np.ix_(rows[extra] - len(self.base), rows)]
        entries[:, extra] = entries[extra].T
        return entries

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        size = len(self.base)
        extra_row, extra = rows >= size, columns >= size
        result = self.base.times(np.where(extra_row, 0, rows), columns[~extra], coefficients[~extra])
        result += coefficients[extra] @ self._extra_rows[np.ix_(columns[extra] - size, rows)]
        result[extra_row] = self._extra_rows[np.ix_(rows[extra_row] - size, columns)] @ coefficients
        return result

    @cached_property
    def diagonal(self) -> Floats:
        return np.concatenate([self.base.diagonal, self._extra_rows[:, len(self.base) :].diagonal().clip(0)])

    def first_equal(self) -> Ints:
        return np.concatenate([self.base.first_equal(), np.arange(len(self.base), len(self))])
