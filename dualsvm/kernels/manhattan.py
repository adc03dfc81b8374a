"""Distances in the 1-norm between rows that are dense or sparse."""

import numpy as np
from scipy import sparse

from dualsvm.arrays import Floats, Matrix
from dualsvm.forking import loading

_CROWDED = 0.02
"""A column is quicker to make dense if over this share of all pairs of rows both have an entry in it."""


def manhattan_distances(left: Matrix, right: Matrix) -> Floats:
    """‖x − z‖₁ for each pair of rows. scikit-learn's function starts OpenMP, after which a fork can hang."""
    with loading:
        from scipy.spatial.distance import cdist

    if not (sparse.issparse(left) or sparse.issparse(right)):
        return np.asarray(cdist(left, right, "cityblock"))
    left, right = sparse.csc_array(left), sparse.csc_array(right)
    pairs = np.diff(left.indptr).astype(np.int64) * np.diff(right.indptr)
    crowded = pairs > _CROWDED * left.shape[0] * right.shape[0]
    distances = _sparse_distances(left[:, ~crowded].tocoo(), right[:, ~crowded])
    return np.asarray(distances + cdist(left[:, crowded].toarray(), right[:, crowded].toarray(), "cityblock"))


def _sparse_distances(left: Matrix, right: Matrix) -> Floats:
    """‖x‖₁ + ‖z‖₁, corrected in each column where both have an entry. ``left`` is COO, and ``right`` CSC."""
    partners = np.diff(right.indptr)[left.col]
    own = np.repeat(np.arange(left.nnz), partners)
    other = np.arange(len(own)) + (right.indptr[left.col] + partners - np.cumsum(partners))[own]
    x, z = left.data[own], right.data[other]
    shape, pair = (left.shape[0], right.shape[0]), (left.row[own], right.indices[other])
    overlap = sparse.coo_array((np.abs(x) + np.abs(z) - np.abs(x - z), pair), shape).toarray()
    norms = np.add.outer(abs(left).sum(axis=1), abs(right).sum(axis=1))
    return np.asarray(np.maximum(norms - overlap, 0.0))
