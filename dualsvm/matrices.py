"""Operations that read the same on dense and sparse data."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Matrix, slices

_SMALL_ENTRIES = 200_000
"""``best_layout`` makes a matrix dense if its rows × columns are at most this many."""
_SPARSE_DENSITY = 0.2
"""``best_layout`` also makes a matrix dense if more than this share of its entries are not zero."""
_NARROW = 16
"""With fewer columns than this, NumPy finds each column's extremes so slowly that a column-major copy pays."""
_CACHED_ENTRIES = 2**15
"""A pass over a sparse matrix takes this many entries at a time, so that it needs no copy of the whole."""


class Rows(NamedTuple):
    """A matrix for the compiled loops, in which row i is ``values[starts[i]:ends[i]]``.

    ``columns`` has the column of each value, as in CSR form, and is empty for a dense matrix. ``of`` does not copy
    values that are already contiguous.
    """

    starts: Ints
    ends: Ints
    columns: Ints
    values: Floats

    @classmethod
    def of(cls, X: Matrix) -> Self:
        if sparse.issparse(X):
            starts, values = X.indptr.astype(np.intp), X.data
            columns = X.indices.view(np.uint32) if X.indices.itemsize == 4 else X.indices.astype(np.uint32)
        else:
            starts, values = np.arange(len(X) + 1, dtype=np.intp) * X.shape[1], X.ravel()
            columns = np.zeros(0, np.uint32)
        return cls(starts, starts[1:], np.ascontiguousarray(columns), np.ascontiguousarray(values))


def best_layout(X: Matrix) -> Matrix:
    """``X`` as CSR if it is large and mostly zeros, else dense. The input's own layout plays no part."""
    entries = X.shape[0] * X.shape[1]
    if not sparse.issparse(X):
        sample = X[:: max(1, X.shape[0] // 1000)]
        if entries <= _SMALL_ENTRIES or np.count_nonzero(sample) > _SPARSE_DENSITY * sample.size:
            return np.ascontiguousarray(X, dtype=np.float64)
        return _compressed(np.asarray(X, dtype=np.float64))
    if entries <= _SMALL_ENTRIES or X.nnz > _SPARSE_DENSITY * entries:
        return np.ascontiguousarray(X.toarray(), dtype=np.float64)
    return sparse.csr_array(canonical(X), dtype=np.float64)


def _compressed(X: Floats) -> Matrix:
    """A dense matrix in CSR form. SciPy's own conversion takes five times as long."""
    filled, (count, width) = np.flatnonzero(X != 0), X.shape
    index = np.int32 if X.size < 2**31 else np.int64
    starts = np.searchsorted(filled, width * np.arange(count + 1)).astype(index)
    return sparse.csr_array((X.ravel()[filled], filled.astype(index) % width, starts), X.shape)


def canonical(X: Matrix) -> Matrix:
    """A sparse matrix as CSR with sorted indices and no duplicates, and anything else as it is.

    SciPy brings a matrix into that form in place whenever it needs to, so a matrix in any other form is copied first.
    """
    if not sparse.issparse(X) or X.ndim != 2 or (X.format == "csr" and X.has_canonical_format):
        return X
    X = X.tocsr(copy=True)
    X.sum_duplicates()
    return X


def is_dask(data: Any) -> bool:
    """Whether ``data`` is a Dask collection, found without importing Dask."""
    return hasattr(data, "__dask_graph__")


def dense(X: Matrix) -> Floats:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def all_finite(X: Matrix) -> bool:
    return bool(np.isfinite(X.data if sparse.issparse(X) else X).all())


def take_rows(X: Matrix, rows: Ints) -> Matrix:
    """``X[rows]``, without a copy if the rows are consecutive."""
    if len(rows) == 1 or (len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all()):
        return X if len(rows) == X.shape[0] else X[rows[0] : rows[-1] + 1]
    return X.take(rows, axis=0) if isinstance(X, np.ndarray) else X[rows]


def squared_norms(X: Matrix) -> Floats:
    """‖x‖² for each row."""
    if not sparse.issparse(X):
        return np.asarray(np.einsum("ij,ij->i", X, X))
    X = canonical(X)
    norms, filled = np.zeros(X.shape[0]), np.flatnonzero(np.diff(X.indptr))
    for run in slices(len(filled), _CACHED_ENTRIES * len(filled) // max(X.nnz, 1)):
        starts = X.indptr[rows := filled[run]]
        entries = X.data[starts[0] : X.indptr[rows[-1] + 1]]
        norms[rows] = np.add.reduceat(np.square(entries, dtype=np.float64), starts - starts[0])
    return norms


def column_range(X: Matrix) -> tuple[Floats, Floats]:
    """The least and the greatest value in each column."""
    if not sparse.issparse(X):
        X = np.asfortranarray(X) if X.shape[1] < _NARROW else X
        return dense(X.min(axis=0)), dense(X.max(axis=0))
    X = canonical(X)
    low = np.full(X.shape[1], np.inf)
    high = np.full(X.shape[1], -np.inf)
    counts = np.zeros(X.shape[1], np.intp)
    for run in slices(X.nnz, _CACHED_ENTRIES):
        # ``ufunc.at`` is many times slower on any other dtypes, even on a float64 dtype that came from a pickle.
        columns, values = X.indices[run].astype(np.intp), X.data[run].astype(np.float64)
        np.minimum.at(low, columns, values)
        np.maximum.at(high, columns, values)
        np.add.at(counts, columns, 1)
    has_zero = counts < X.shape[0]
    return np.minimum(low, 0.0, out=low, where=has_zero), np.maximum(high, 0.0, out=high, where=has_zero)


def inner_products(A: Matrix, B: Matrix) -> Floats:
    """``A Bᵀ`` as a dense array."""
    if sparse.issparse(A) and sparse.issparse(B) and 50 * A.nnz > A.shape[0] * A.shape[1]:
        A, B = A.toarray(), B.toarray()  # Above 2% non-zeros, BLAS beats the sparse product.
    return dense(A @ B.T)


def row_products(X: Matrix, W: Floats, choice: Ints) -> Floats:
    """For each row i, ``X[i] @ W[choice[i]]``."""
    if len(W) == 1:
        return np.asarray(X @ W[0])
    if not sparse.issparse(X):
        return np.asarray(np.einsum("ij,ij->i", X, W.take(choice, axis=0)))
    row = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    return np.bincount(row, X.data * W[choice[row], X.indices], X.shape[0]).astype(np.float64)


def scale_rows(X: Matrix, factors: Floats) -> Matrix:
    if sparse.issparse(X):
        values = X.data * np.repeat(factors, np.diff(X.indptr))
        return sparse.csr_array((values, X.indices, X.indptr), X.shape)
    return X * factors[:, None]


def stack_rows(top: Matrix, bottom: Matrix) -> Matrix:
    """One matrix above the other, in the layout of the first."""
    if sparse.issparse(top):
        return sparse.vstack([top, sparse.csr_array(bottom)], format="csr")
    return np.vstack([top, dense(bottom)])


def with_constant_column(X: Matrix, value: float) -> Matrix:
    """A copy of ``X`` with one more column at the end, filled with ``value``."""
    rows, width = X.shape
    if not sparse.issparse(X):
        return np.hstack([X, np.full((rows, 1), value)])
    # SciPy's hstack would hold two copies at once.
    index, ends = np.int32 if max(X.nnz + rows, width + 1) < 2**31 else np.int64, X.indptr[1:]
    values = np.insert(X.data, ends, value)
    columns = np.insert(X.indices.astype(index, copy=False), ends, width)
    starts = (X.indptr + np.arange(rows + 1)).astype(index)
    return sparse.csr_array((values, columns, starts), (rows, width + 1))


def first_equal_row(X: Matrix) -> Ints:
    """For each row, the index of the first row that equals it, which may be its own.

    Rows are matched by their product with a fixed vector, and then compared. So rows that differ never share an index,
    but copies are missed in the rare case that an earlier, different row has the same product.
    """
    direction = 2 + np.sin(np.arange(X.shape[1]) ** 1.5)  # As good as random, and quicker.
    # BLAS may round equal rows differently according to their position; einsum does not.
    fingerprint = X @ direction if sparse.issparse(X) else np.einsum("ij,j->i", X, direction)
    first = np.arange(X.shape[0])
    ranked = np.sort(fingerprint)
    if (ranked[1:] != ranked[:-1]).all():
        return first
    _, leaders, kind = np.unique(fingerprint, return_index=True, return_inverse=True)
    copies = np.flatnonzero(leaders[kind] != first)
    differences = (X[copies] != X[leaders[kind[copies]]]).sum(axis=1)
    copies = copies[np.asarray(differences).ravel() == 0]
    first[copies] = leaders[kind[copies]]
    return first
