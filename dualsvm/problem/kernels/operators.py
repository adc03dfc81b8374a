"""The kernel matrix of the training rows, however it is stored. Entries of the dual's Q come from it on demand.

An "operator" is such a matrix K, as an object that gives blocks and products. A "point" φᵢ is row i in the kernel's
feature space, and ``rows`` and ``columns`` are arrays of the points' indices. A "side constraint" is a user's
constraint ⟨g, w⟩ ≥ h, whose vector g is one more point, after those of the training rows.
"""

from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from dualsvm import matrices
from dualsvm._util import EPS, Floats, Ints, Matrix, loops
from dualsvm.problem.kernels import parameters as compiled
from dualsvm.problem.kernels.functions import Kernel
from dualsvm.problem.kernels.parameters import STORED, TILES, KernelParameters

_CHEAP_FEATURES = 50
"""If a row of X stores at most this many entries on average, computing an entry of K again is quicker than fetching it.
``TileOperator.cached`` then does not store K, unless the kernel is a user's function.
"""


class KernelOperator(ABC):
    """K[i, j] = ⟨φᵢ, φⱼ⟩ for points φ₀, φ₁, … of the feature space: its blocks, products and diagonal."""

    roundoff: float = EPS
    """The relative error of a computed entry."""
    shift: float = 0.0
    """What was added to the diagonal to make the kernel semidefinite."""
    as_given: "KernelOperator | None" = None
    """If the matrix had its diagonal raised, or was made symmetric, only to make up for rounding, the matrix without
    that change. Otherwise None. The answer is certified on this unchanged matrix, since the model predicts with the
    unchanged kernel.
    """
    offsets: Floats | None = None
    """If a conditionally semidefinite kernel was made semidefinite as K[i, j] − a[i] − a[j], the vector a."""
    convex: bool = True
    """False for an indefinite kernel matrix that is left indefinite. A solve then finds only a stationary point, which
    is never certified.
    """

    def __len__(self) -> int:
        return len(self.diagonal)

    @abstractmethod
    def block(self, rows: Ints) -> Floats:
        """K[rows, rows], in a new array."""

    @abstractmethod
    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        """K[rows, columns] @ coefficients."""

    def batch_times(self, rows: Ints, starts: Ints, coefficients: Floats) -> Floats:
        """One product for each program of a batch, with the results end to end.

        With ``run = starts[k]:starts[k + 1]``, program k's product is ``K[rows[run], rows[run]] @ coefficients[run]``.
        """
        if (parameters := self.parameters) is not None and parameters.method in (STORED, TILES):
            return compiled.batch_times(parameters, rows, starts, coefficients)
        products = np.zeros(len(rows))
        for run in map(slice, starts[:-1], starts[1:]):
            if len(used := np.flatnonzero(coefficients[run])):
                products[run] = self.times(rows[run], rows[run][used], coefficients[run][used])
        return products

    @cached_property
    def parameters(self) -> KernelParameters | None:
        """The matrix as plain arrays for the compiled loops, or None if they cannot give its entries."""
        return None

    @cached_property
    def diagonal(self) -> Floats:
        """‖φᵢ‖² for every point."""
        raise NotImplementedError

    @cached_property
    def first_equal(self) -> Ints:
        """For each point, the index of the first point that is known to equal it, which may be its own."""
        return np.arange(len(self))

    def is_finite(self) -> bool:
        """Whether the data behind the matrix is finite. A stored X or K is read at every call, in case it changed."""
        return bool(np.isfinite(self.diagonal).all())

    def cached(self, most_rows: int) -> "KernelOperator":
        """The same matrix for many solves: stored whole if it has at most ``most_rows`` rows and that saves time."""
        return self

    def in_float32(self) -> "KernelOperator":
        """The same matrix with float32 products if it can have them, or else itself. Certificates never use float32."""
        return self

    def stored(self) -> "StoredOperator":
        """The same matrix, held whole."""
        stored = StoredOperator(self.block(np.arange(len(self))), self.roundoff)
        stored.first_equal = self.first_equal
        return stored.shifted_like(self)

    def subset(self, rows: Ints) -> "KernelOperator":
        """The matrix of some of the points."""
        return StoredOperator(self.block(rows)).shifted_like(self, rows)

    def shifted_like(self, whole: "KernelOperator", rows: Ints | None = None) -> Self:
        """Take over from ``whole`` the record of how it was made semidefinite, and its rounding error. Returns
        ``self``.

        This operator must hold the same entries as ``whole``, or those of its points ``rows``. The attributes that are
        set are ``shift``, ``offsets``, ``as_given``, ``convex`` and ``roundoff``.
        """
        self.roundoff, self.shift, self.convex = whole.roundoff, whole.shift, whole.convex
        self.as_given, self.offsets = whole.as_given, whole.offsets
        if rows is not None:
            self.as_given = self.as_given and self.as_given.subset(rows)
            self.offsets = None if self.offsets is None else self.offsets[rows]
        return self


class FactorOperator(KernelOperator):
    """The linear kernel, K = X Xᵀ, whose factor X is at hand.

    Attributes:
        X: The points' coordinates.
        directions: How many of the last rows of X are the vectors g of side constraints ⟨g, w⟩ ≥ h. They are not
            data, so centring must not move them.
    """

    def __init__(self, X: Matrix, directions: int = 0) -> None:
        self.X, self.directions = X, directions

    def __len__(self) -> int:
        return int(self.X.shape[0])

    @property
    def width(self) -> int:
        return int(self.X.shape[1])

    @property
    def filled(self) -> float:
        """How many entries a row stores, on average."""
        return float(self.X.size / len(self))

    @property
    def positions(self) -> Matrix:
        """The rows of X that are training data, without those of side constraints."""
        return self.X[: len(self) - self.directions] if self.directions else self.X

    def block(self, rows: Ints) -> Floats:
        X = matrices.take_rows(self.X, rows)
        return matrices.inner_products(X, X)

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        return np.asarray(self.X @ (self.X[columns].T @ coefficients))[rows]

    @cached_property
    def diagonal(self) -> Floats:
        return matrices.squared_norms(self.X)

    @cached_property
    def parameters(self) -> KernelParameters | None:
        return compiled.product_parameters(self.X, 1.0, np.zeros(len(self)), 1) if loops else None

    def subset(self, rows: Ints) -> KernelOperator:
        return FactorOperator(self.X[rows])

    @cached_property
    def magnitudes(self) -> Matrix:
        """|X|, entry by entry."""
        return self.X if self.range[0].min(initial=0) >= 0 and not self.directions else abs(self.X)

    @cached_property
    def range(self) -> tuple[Floats, Floats]:
        """The least and the greatest value of each feature, over the training rows if there are any."""
        return matrices.column_range(self.positions if self.directions < len(self) else self.X)

    @property
    def reach(self) -> Floats:
        """The largest magnitude of each feature."""
        return np.maximum(-self.range[0], self.range[1])

    def is_finite(self) -> bool:
        return matrices.all_finite(self.X)

    @cached_property
    def first_equal(self) -> Ints:
        directions = np.arange(len(self) - self.directions, len(self))
        return np.append(matrices.first_equal_row(self.positions), directions)


class TileOperator(KernelOperator):
    """The matrix of a kernel that is not linear. Its entries are computed from X when asked for, a block at a time."""

    def __init__(self, kernel: Kernel, X: Matrix) -> None:
        self.kernel, self.X = kernel, X
        self.matrix = kernel.matrix(X, X)
        self.roundoff = self.matrix.roundoff

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def block(self, rows: Ints) -> Floats:
        return self.matrix.block(rows, rows)

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        return self.matrix.times(rows, columns, coefficients)

    @cached_property
    def diagonal(self) -> Floats:
        return self.kernel.diagonal(self.X)

    @cached_property
    def parameters(self) -> KernelParameters | None:
        return self.matrix.parameters

    def is_finite(self) -> bool:
        return matrices.all_finite(self.X) if self.kernel.reads_features else super().is_finite()

    @cached_property
    def first_equal(self) -> Ints:
        return matrices.first_equal_row(self.X) if self.kernel.reads_features else np.arange(len(self))

    def cached(self, most_rows: int) -> KernelOperator:
        cheap = self.kernel.function is None and self.X.size <= _CHEAP_FEATURES * len(self)
        return self if cheap or len(self) > most_rows else self.stored()

    def in_float32(self) -> KernelOperator:
        if (matrix := self.matrix.in_float32()) is None:
            return self
        rough = copy(self)
        rough.parameters, rough.matrix, rough.roundoff = self.parameters, matrix, matrix.roundoff
        return rough

    def subset(self, rows: Ints) -> KernelOperator:
        if self.kernel.is_precomputed:
            return super().subset(rows)
        return TileOperator(self.kernel, self.X[rows])


class StoredOperator(KernelOperator):
    """A matrix that is held whole."""

    def __init__(self, K: Floats, roundoff: float = EPS) -> None:
        self.K, self.roundoff = K, roundoff

    def block(self, rows: Ints) -> Floats:
        return np.asarray(self.K[np.ix_(rows, rows)])

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        if 4 * len(columns) > len(self):
            return np.asarray(self.K @ np.bincount(columns, coefficients, len(self)))[rows]
        return np.asarray(self.K[np.ix_(rows, columns)] @ coefficients)

    @cached_property
    def diagonal(self) -> Floats:
        return self.K.diagonal().copy()

    @cached_property
    def parameters(self) -> KernelParameters | None:
        return compiled.stored_parameters(self.K) if loops else None

    def is_finite(self) -> bool:
        return matrices.all_finite(self.K)


class ExtendedOperator(KernelOperator):
    """The points of ``base``, followed by linear combinations of them.

    Each combination is the g of a side constraint ⟨g, w⟩ ≥ h, for a kernel that is not linear.

    Attributes:
        combinations: Shape (extra points, base points). Row c stands for the point Σᵢ cᵢ φᵢ.
    """

    def __init__(self, base: KernelOperator, combinations: Floats) -> None:
        self.base, self.combinations, self.roundoff = base, combinations, base.roundoff
        self.convex = base.convex
        if base.as_given is not None:
            self.shift, self.as_given = base.shift, ExtendedOperator(base.as_given, combinations)
        every = np.arange(len(base))
        products = np.array([base.times(every, every, combination) for combination in combinations])
        self._extra_rows = np.hstack([products, products @ combinations.T])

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

    @cached_property
    def first_equal(self) -> Ints:
        return np.concatenate([self.base.first_equal, np.arange(len(self.base), len(self))])


# A kernel matrix with the changes that make it semidefinite.


class ShiftedOperator(KernelOperator):
    """K[i, j] − offsets[i] − offsets[j], with ``shift`` added to the diagonal."""

    def __init__(self, base: KernelOperator, shift: float = 0.0, offsets: Floats | None = None) -> None:
        self.base, self.shift, self.offsets, self.roundoff = base, shift, offsets, base.roundoff
        if offsets is not None and (typical := np.abs(self.diagonal).mean()):
            self.roundoff *= 1 + 2 * np.abs(offsets).max() / typical

    def block(self, rows: Ints) -> Floats:
        entries = self.base.block(rows)
        if self.offsets is not None:
            entries -= self.offsets[rows, None] + self.offsets[rows]
        if self.shift:
            entries += self.shift * (rows[:, None] == rows)
        return entries

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        result = self.base.times(rows, columns, coefficients)
        if self.offsets is not None:
            result -= self.offsets[rows] * coefficients.sum() + self.offsets[columns] @ coefficients
        if self.shift:
            result += self.shift * np.bincount(columns, coefficients, len(self))[rows]
        return result

    @cached_property
    def diagonal(self) -> Floats:
        return self.base.diagonal + self.shift - (0.0 if self.offsets is None else 2 * self.offsets)

    @cached_property
    def first_equal(self) -> Ints:
        return np.arange(len(self)) if self.shift else self.base.first_equal

    def is_finite(self) -> bool:
        return self.base.is_finite()

    def cached(self, most_rows: int) -> KernelOperator:
        return self if len(self) > most_rows else self.stored()

    def subset(self, rows: Ints) -> KernelOperator:
        return ShiftedOperator(self.base.subset(rows)).shifted_like(self, rows)
