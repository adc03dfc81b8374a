"""A kernel matrix as plain arrays, from which compiled code can compute its entries."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualsvm._util.arrays import Floats, Ints, Matrix
from dualsvm._util.threads import loading
from dualsvm.matrices import dense

STORED, TILES, BLAS, SCATTER = range(4)
"""How entries are had: looked up; from a loop over a row's few non-zeros and many dense columns; from a matrix
product of long dense rows; or from one sparse row, scattered, against the other sparse rows."""

EXPONENTIAL = -1

_MOST_TILE_NONZEROS = 80
"""With more non-zeros in a row than this, BLAS beats the loop."""
_MOST_TILE_WIDTH = 2000
_LEAST_BLAS_DENSITY = 0.05

_NO_MATRIX, _NO_STARTS, _NO_INDICES = np.zeros((0, 0)), np.zeros(0, np.int64), np.zeros(0, np.uint32)


class Recipe(NamedTuple):
    """K[i, j] = f(scale × xᵢ·xⱼ − offsets[i] − offsets[j]), where f is a power or, for RBF, the exponential.

    Attributes:
        dense: The rows for ``BLAS``, and K itself for ``STORED``.
        starts: With ``indices`` and ``values``, the rows in CSR form, for the other two methods.
        degree: The power, or ``EXPONENTIAL``.
        entry_cost: About how many nanoseconds an entry takes.
    """

    method: int
    dense: Floats
    starts: Ints
    indices: Ints
    values: Floats
    width: int
    scale: float
    offsets: Floats
    degree: int
    entry_cost: float


def stored_recipe(K: Floats) -> Recipe:
    empty = np.zeros(0)
    return Recipe(STORED, _plain(K), _NO_STARTS, _NO_INDICES, empty, 0, 1.0, np.zeros(len(K)), 1, 0.7)


def method_for(X: Matrix) -> int:
    count, width = X.shape
    if sparse.issparse(X):
        filled = X.nnz / max(count, 1)
    elif (filled := width) > _MOST_TILE_NONZEROS and count:
        filled = np.count_nonzero(sample := X[:: count // 16 + 1]) / len(sample)
    if filled <= _MOST_TILE_NONZEROS and width <= _MOST_TILE_WIDTH:
        return TILES
    return BLAS if not sparse.issparse(X) or filled >= _LEAST_BLAS_DENSITY * width else SCATTER


def product_recipe(X: Matrix, scale: float, offsets: Floats, degree: int) -> Recipe:
    """The recipe of a kernel that is a function of the inner products of the rows of ``X``."""
    (count, width), method = X.shape, method_for(X)
    form = width, float(scale), _plain(offsets), int(degree)
    if method == BLAS:
        return Recipe(BLAS, _plain(dense(X)), _NO_STARTS, _NO_INDICES, np.zeros(0), *form, 1 + 0.035 * width)
    if sparse.issparse(X):
        starts, indices, values = X.indptr.astype(np.int64), X.indices.astype(np.uint32), _plain(X.data)
    else:
        starts, indices, values = loops().compressed(_plain(X))
    filled = starts[-1] / max(count, 1)
    return Recipe(
        method, _NO_MATRIX, starts, indices, values, *form, 0.6 + filled * (0.07 if method == TILES else 1.0)
    )


@cache
def loops() -> Any:
    """The module of compiled loops, whose import loads Numba."""
    with loading:
        from dualsvm.problem.kernels import compiled

    return compiled


def _plain(array: Floats) -> Floats:
    """Numba compiles again for an array that is read-only or not contiguous."""
    flags = array.flags
    return array if flags.c_contiguous and flags.writeable else np.array(array, order="C")
