"""A kernel matrix as plain arrays, from which the compiled loops in ``products.pxi`` compute its entries.

X holds the rows of data, and K is their kernel matrix. A "tile" is 32 or 64 rows of X, transposed and dense, so that
one pass over another row's non-zeros gives that row's inner products with them all.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Matrix, in_parallel, loops, slices
from dualsvm.matrices import Rows, dense

STORED, TILES, BLAS, SCATTER = range(4)
"""The methods by which compiled code gets entries of K.

``STORED`` looks them up. ``TILES`` multiplies one row's few non-zeros by a tile. ``BLAS`` takes a dense matrix product,
for rows with many non-zeros. ``SCATTER`` expands one sparse row to a dense vector, and multiplies the other sparse rows
by that.
"""
EXPONENTIAL = -1
"""The ``KernelParameters.degree`` that stands for exp in place of a power."""
STORED_ENTRY_COST = 0.7
"""About how many nanoseconds it takes to look up an entry of a stored K."""

_MOST_TILE_NONZEROS = 80
"""The most non-zeros in an average row for the method ``TILES``. With more, ``BLAS`` or ``SCATTER`` is used, since a
matrix product then beats the loop over tiles.
"""
_MOST_TILE_WIDTH = 2000
"""The most features for the method ``TILES``, since a tile is dense and grows with their number. With more, ``BLAS`` or
``SCATTER`` is used.
"""
_LEAST_BLAS_DENSITY = 0.05
"""A sparse X that does not suit ``TILES`` is made dense for BLAS if at least this share of its entries is not zero. A
sparser one gets ``SCATTER``.
"""
_ENTRIES_PER_TASK = 200_000
"""Fewer entries of K than this are not worth waking another thread for."""
_ROWS_PER_TASK = 512
"""The number of rows of K in the smallest piece of work that is meant for one thread. It is a whole number of tiles."""
_NO_ROWS = Rows.of(np.zeros((0, 0)))


class KernelParameters(NamedTuple):
    """K[i, j] = f(scale × xᵢ·xⱼ − offsets[i] − offsets[j]), where f is a power or, for RBF, the exponential.

    Attributes:
        method: ``STORED``, ``TILES``, ``BLAS`` or ``SCATTER``.
        dense: A flattened matrix: X for the method ``BLAS``, and K itself for ``STORED``.
        X: The rows in CSR form, for ``TILES`` and ``SCATTER``.
        width: The number of features.
        scale: 2γ for RBF, γ for a polynomial kernel, and 1 for a linear one.
        offsets: Each row's own term in f's argument: γ‖x‖² for RBF, −coef0 / 2 for a polynomial kernel, and 0 for a
            linear one. These are unrelated to ``KernelOperator.offsets``, which make a kernel semidefinite.
        degree: The power, or ``EXPONENTIAL``.
        entry_cost: About how many nanoseconds an entry of K takes.
    """

    method: int
    dense: Floats
    X: Rows
    width: int
    scale: float
    offsets: Floats
    degree: int
    entry_cost: float


Both = tuple[KernelParameters, KernelParameters]
"""For a kernel matrix K(left, right), the parameters of the rows ``left``, and those of the rows ``right``."""


def filled_entries(X: Matrix) -> float:
    """About how many non-zeros a row has."""
    if sparse.issparse(X):
        return float(X.nnz / max(X.shape[0], 1))
    return np.count_nonzero(sample := X[:: len(X) // 16 + 1]) / max(len(sample), 1)


def method_for(X: Matrix) -> int:
    """Which of ``TILES``, ``BLAS`` and ``SCATTER`` is quickest for the inner products of the rows of ``X``."""
    width = X.shape[1]
    filled = filled_entries(X) if width > _MOST_TILE_NONZEROS else width
    if filled <= _MOST_TILE_NONZEROS and width <= _MOST_TILE_WIDTH:
        return TILES
    return BLAS if not sparse.issparse(X) or filled >= _LEAST_BLAS_DENSITY * width else SCATTER


def stored_parameters(K: Floats) -> KernelParameters:
    return KernelParameters(STORED, K.ravel(), _NO_ROWS, 0, 1.0, np.zeros(len(K)), 1, STORED_ENTRY_COST)


def product_parameters(X: Matrix, scale: float, offsets: Floats, degree: int) -> KernelParameters:
    """The parameters of a kernel that is a function of the inner products of the rows of ``X``."""
    (count, width), method = X.shape, method_for(X)
    if method == BLAS:
        cost = 1 + 0.035 * width
        return KernelParameters(BLAS, dense(X).ravel(), _NO_ROWS, width, scale, offsets, degree, cost)
    if sparse.issparse(X):
        rows = Rows.of(X.astype(np.float64, copy=False))
    else:
        starts = np.zeros(count + 1, np.intp)
        rows = Rows(starts, starts[1:], np.empty(X.size, np.uint32), np.empty(X.size))
        loops.compress_rows(np.ascontiguousarray(X, np.float64), starts, rows.columns, rows.values)
    cost = 0.6 + int(rows.starts[-1]) / max(count, 1) * (0.07 if method == TILES else 1.0)
    return KernelParameters(method, _NO_ROWS.values, rows, width, scale, offsets, degree, cost)


def fused_block(left: KernelParameters, rows: Ints, right: KernelParameters, columns: Ints) -> Floats:
    """K[rows, columns] between two sets of rows whose method is ``TILES``."""
    entries, rows, columns = np.empty((len(rows), len(columns))), as_indices(rows), as_indices(columns)
    if entries.size:
        parts = slices(len(rows), max(_ENTRIES_PER_TASK // len(columns), _ROWS_PER_TASK))
        in_parallel(lambda some: loops.kernel_block(left, rows[some], right, columns, entries[some]), parts)
    return entries


def fused_times(both: Both, rows: Ints, columns: Ints, beta: Floats, float32: bool) -> Floats:
    """K[rows, columns] @ ``beta`` for the method ``TILES``, without ever storing that block of K."""
    sums, beta = np.zeros(len(rows)), np.ascontiguousarray(beta, np.float64)
    rows, columns, units = as_indices(rows), as_indices(columns), -(-len(rows) // _ROWS_PER_TASK)

    def add(part: slice) -> None:
        some = slice(part.start * _ROWS_PER_TASK, part.stop * _ROWS_PER_TASK)
        loops.kernel_times(both[0], rows[some], both[1], columns, beta, sums[some], float32)

    if len(columns):
        in_parallel(add, slices(units, max(_ENTRIES_PER_TASK // (_ROWS_PER_TASK * len(columns)), units // 8)))
    return sums


def batch_times(parameters: KernelParameters, rows: Ints, starts: Ints, beta: Floats) -> Floats:
    """K[rows[run], rows[run]] @ beta[run] for each run ``starts[k]:starts[k + 1]``, with the results end to end.

    The method must be ``STORED`` or ``TILES``.
    """
    sums, count, rows, starts = np.zeros(len(rows)), len(starts) - 1, as_indices(rows), as_indices(starts)
    entries_each = (len(rows) * np.count_nonzero(beta) + 1) / count**2
    parts = slices(count, max(int(_ENTRIES_PER_TASK / entries_each), count // 16))
    runs = [starts[some.start : some.stop + 1] for some in parts]
    in_parallel(lambda run: loops.batch_times(parameters, rows, run, beta, sums), runs)
    return sums


def as_indices(values: Ints) -> Ints:
    """``values`` as a contiguous array of ``intp``, which is how the compiled loops take indices."""
    return np.ascontiguousarray(values, np.intp)
