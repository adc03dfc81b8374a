"""A kernel matrix as plain arrays, from which the compiled loops in ``products.pxi`` compute its entries."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Matrix, in_parallel, loops, slices
from dualsvm.matrices import Rows, dense

STORED, TILES, BLAS, SCATTER = range(4)
"""How entries of K are obtained: looked up; from one row's few non-zeros against a dense tile of other rows; from
a matrix product of long dense rows; or from one sparse row, scattered, against the other sparse rows."""
EXPONENTIAL = -1
STORED_ENTRY_COST = 0.7

_MOST_TILE_NONZEROS = 80
"""With more non-zeros in a row than this, BLAS beats the loop over tiles."""
_MOST_TILE_WIDTH = 2000
_LEAST_BLAS_DENSITY = 0.05
_ENTRIES_PER_TASK = 200_000
"""Fewer entries of K than this are not worth waking another thread for."""
_ROWS_PER_TASK = 512
"""Threads get rows in multiples of this many, which is whole tiles."""
_NO_ROWS = Rows.of(np.zeros((0, 0)))


class KernelParameters(NamedTuple):
    """K[i, j] = f(scale × xᵢ·xⱼ − offsets[i] − offsets[j]), where f is a power or, for RBF, the exponential.

    Attributes:
        dense: Flattened: the rows for the method ``BLAS``, and K itself for ``STORED``.
        X: The rows in CSR form, for the other two methods.
        degree: The power, or ``EXPONENTIAL``.
        entry_cost: About how many nanoseconds an entry takes.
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
"""The parameters of a kernel matrix's left rows, and of its right ones."""


def filled_entries(X: Matrix) -> float:
    """About how many non-zeros a row has."""
    if sparse.issparse(X):
        return float(X.nnz / max(X.shape[0], 1))
    return np.count_nonzero(sample := X[:: len(X) // 16 + 1]) / max(len(sample), 1)


def method_for(X: Matrix) -> int:
    """The quickest way to the inner products of the rows of ``X``."""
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
    """The same block times ``beta``, without ever storing the block."""
    sums, beta = np.zeros(len(rows)), np.ascontiguousarray(beta, np.float64)
    rows, columns, units = as_indices(rows), as_indices(columns), -(-len(rows) // _ROWS_PER_TASK)

    def add(part: slice) -> None:
        some = slice(part.start * _ROWS_PER_TASK, part.stop * _ROWS_PER_TASK)
        loops.kernel_times(both[0], rows[some], both[1], columns, beta, sums[some], float32)

    if len(columns):
        in_parallel(add, slices(units, max(_ENTRIES_PER_TASK // (_ROWS_PER_TASK * len(columns)), units // 8)))
    return sums


def batch_times(parameters: KernelParameters, rows: Ints, starts: Ints, beta: Floats) -> Floats:
    """``KernelOperator.batch_times`` for the methods ``STORED`` and ``TILES``."""
    sums, count, rows, starts = np.zeros(len(rows)), len(starts) - 1, as_indices(rows), as_indices(starts)
    entries_each = (len(rows) * np.count_nonzero(beta) + 1) / count**2
    parts = slices(count, max(int(_ENTRIES_PER_TASK / entries_each), count // 16))
    runs = [starts[some.start : some.stop + 1] for some in parts]
    in_parallel(lambda run: loops.batch_times(parameters, rows, run, beta, sums), runs)
    return sums


def as_indices(values: Ints) -> Ints:
    """In the one integer type that the compiled loops take."""
    return np.ascontiguousarray(values, np.intp)
