"""Kernel functions, and their matrices computed tile by tile."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dualsvm.arrays import EPS, Floats, Ints, Matrix
from dualsvm.errors import InputError
from dualsvm.jit import has_numba
from dualsvm.problem.matrices import dense, inner_products, squared_norms
from dualsvm.threads import in_parallel, slices

if TYPE_CHECKING:
    from dualsvm.problem.compiled import GaussianMatrix

KERNEL_NAMES = ("linear", "rbf", "poly", "sigmoid", "precomputed")

_TILE_ROWS = 192
_TILE_COLUMNS = 512
"""A tile of this size (0.8 MB) stays in a core's own cache between the product and the ``exp``."""

_EXPANSION_LIMIT = 200.0
"""‖x‖² + ‖z‖² − 2 x·z loses γ‖x‖² units in the last place; past this, distances are taken directly."""

_COMPILED_FROM_ENTRIES = 1_000_000
"""For a smaller matrix, importing Numba would take longer than the whole job."""


@dataclass(frozen=True)
class Kernel:
    """A kernel with all of its parameters settled.

    Attributes:
        name: One of ``KERNEL_NAMES``, or ``"callable"``.
        function: For a callable kernel, a function from two sets of rows to their matrix.
    """

    name: str = "linear"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    function: Callable[[Any, Any], Any] | None = None

    @property
    def semidefinite(self) -> bool:
        """Whether every matrix of this kernel is positive semidefinite by construction."""
        return self.name in ("linear", "rbf") or (self.name == "poly" and self.coef0 >= 0)

    def of_products(self, products: Floats) -> Floats:
        """Turn inner products into values of a linear, polynomial or sigmoid kernel, in place."""
        if self.name == "linear":
            return products
        products *= self.gamma
        products += self.coef0
        if self.name == "sigmoid":
            return np.tanh(products, out=products)
        with np.errstate(over="ignore"):  # Overflow is reported where the diagonal is checked.
            base = products.copy()
            products.fill(1.0)
            for _ in range(self.degree):  # Many times faster than np.power.
                products *= base
        return products


class KernelMatrix:
    """K(left, right), of which only tiles ever exist.

    For a precomputed kernel ``left`` is the matrix itself, and ``right`` is not read.
    """

    def __init__(self, kernel: Kernel, left: Matrix, right: Matrix) -> None:
        self.kernel, self.left, self.right = kernel, left, right
        self.roundoff = EPS
        """The relative error of an entry."""
        if kernel.name == "rbf":
            self._prepare_distances()

    def _prepare_distances(self) -> None:
        gamma, same = self.kernel.gamma, self.left is self.right
        is_dense = not (sparse.issparse(self.left) or sparse.issparse(self.right))
        left, right = self.left, self.right
        if is_dense and len(right) and gamma * np.sum((origin := right.mean(axis=0)) ** 2) > 4:
            right = right - origin
            left = right if same else left - origin
        self._right_norms = gamma * squared_norms(right)
        self._left_norms = self._right_norms if same else gamma * squared_norms(left)
        # A pair with one far-out row has an entry near zero, so the smaller side sets the error.
        loss = min(self._left_norms.max(initial=0), self._right_norms.max(initial=0))
        self._direct = loss > _EXPANSION_LIMIT and (is_dense or right.shape[1] <= 4096)
        if not self._direct:
            self.left, self.right = left, right
            self.roundoff = EPS * (1 + loss / 8)

    def block(self, rows: Ints, columns: Ints) -> Floats:
        """The entries K[rows, columns]."""
        if self.compiled is not None:
            return self.compiled.block(rows, columns)
        if len(rows) * len(columns) <= 2 * _TILE_ROWS * _TILE_COLUMNS:
            return self._tiles(columns)(rows)
        entries, tile = np.empty((len(rows), len(columns))), self._tiles(columns)

        def fill(part: slice) -> None:
            entries[part] = tile(rows[part])

        self._each(fill, slices(len(rows), max(32, _TILE_ROWS * _TILE_COLUMNS // len(columns))))
        return entries

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        """K[rows, columns] @ coefficients, for a vector or a matrix of coefficients."""
        if coefficients.ndim == 1 and self.compiled is not None:
            return self.compiled.times(rows, columns, coefficients)
        result = np.zeros((len(rows), *coefficients.shape[1:]))
        for strip in slices(len(columns), _TILE_COLUMNS):
            tile, weights = self._tiles(columns[strip]), coefficients[strip]

            def add(part: slice, tile: Callable[[Ints], Floats] = tile, weights: Floats = weights) -> None:
                result[part] += tile(rows[part]) @ weights

            self._each(add, slices(len(rows), _TILE_ROWS * _TILE_COLUMNS // max(len(weights), 64)))
        return result

    def _each(self, work: Callable[[slice], None], parts: list[slice]) -> None:
        if self.kernel.function is None:
            in_parallel(work, parts)
        else:
            for part in parts:  # A user's function need not be safe to call from two threads.
                work(part)

    def _tiles(self, columns: Ints) -> Callable[[Ints], Floats]:
        """A function from rows to K[rows, columns], with the work on the columns done once."""
        kernel, left = self.kernel, self.left
        if kernel.name == "precomputed":
            return lambda rows: left[np.ix_(rows, columns)]
        right = self.right[columns]
        if kernel.function is not None:
            return lambda rows: _call(kernel, left[rows], right)
        if kernel.name != "rbf":
            return lambda rows: kernel.of_products(inner_products(left[rows], right))
        if self._direct:
            from scipy.spatial.distance import cdist

            right = dense(right)
            return lambda rows: np.exp(-kernel.gamma * cdist(dense(left[rows]), right, "sqeuclidean"))
        right, right_norms = 2 * kernel.gamma * right, self._right_norms[columns]

        def gaussian(rows: Ints) -> Floats:
            tile = inner_products(left[rows], right)
            tile -= self._left_norms[rows, None]
            tile -= right_norms
            return np.exp(tile, out=tile)

        return gaussian

    @cached_property
    def compiled(self) -> "GaussianMatrix | None":
        """The fused RBF product, where it beats BLAS: few non-zeros in a row, and not too many columns."""
        if self.kernel.name != "rbf" or self._direct or not has_numba():
            return None
        count, width = self.left.shape
        filled = self.left.nnz / max(count, 1) if sparse.issparse(self.left) else width
        if count * self.right.shape[0] <= _COMPILED_FROM_ENTRIES or filled > 80 or width > 2000:
            return None
        from dualsvm.problem.compiled import GaussianMatrix

        return GaussianMatrix(self.left, self._left_norms, self.right, self._right_norms, self.kernel.gamma)


def _call(kernel: Kernel, left: Matrix, right: Matrix) -> Floats:
    assert kernel.function is not None
    tile, shape = dense(kernel.function(left, right)), (left.shape[0], right.shape[0])
    if tile.shape != shape:
        raise InputError(
            f"The kernel function returned shape {tile.shape} for {shape[0]} and {shape[1]} rows. "
            f"It must take two sets of rows and return their matrix, of shape {shape}."
        )
    if not np.isfinite(tile).all():
        raise InputError("The kernel function returned NaN or infinity. Every entry must be finite.")
    return tile.copy()  # Callers overwrite tiles, and the function may have handed out its own cache.
