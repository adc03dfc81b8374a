"""Checks of X and y, on top of scikit-learn's own."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_consistent_length, get_tags
from sklearn.utils.validation import validate_data

from dualsvm.arrays import Matrix
from dualsvm.errors import InputError
from dualsvm.matrices import canonical, dense
from dualsvm.memory import require_memory

_BYTES_PER_ROW = 400
"""The vectors that a solve keeps for each row."""


def validated(model: Any, X: Any, y: Any, reset: bool) -> tuple[Matrix, Any]:
    """X and y as ``model`` can use them. ``reset`` is for fitting; a model without a target gets zeros for y."""
    if reset:
        _check_size(X)
    X = canonical(X)
    needs_y = reset and get_tags(model).target_tags.required
    if callable(model.kernel) and _holds_objects(X):  # A kernel on strings or graphs takes them as they are.
        X = np.fromiter(X, dtype=object, count=len(X))
        if needs_y:
            y = validate_data(model, y=y)
            check_consistent_length(X, y)
    elif needs_y:
        X, y = validate_data(model, X, y, accept_sparse="csr", dtype=np.float64)
    else:
        X = validate_data(model, X, reset=reset, accept_sparse="csr", dtype=np.float64)
    if model.kernel == "precomputed":
        if reset and X.shape[0] != X.shape[1]:
            raise InputError(
                f"A precomputed kernel must be a square matrix, not {X.shape[0]} × {X.shape[1]}."
            )
        X = dense(X)
    return X, y if needs_y or not reset else np.zeros(X.shape[0])


def _check_size(X: Any) -> None:
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2:
        needed = 8.0 * (X.nnz if sparse.issparse(X) else shape[0] * shape[1]) + _BYTES_PER_ROW * shape[0]
        require_memory(needed, f"A fit of {shape[0]:,} × {shape[1]:,}", "Use fewer rows, or the dask extra.")


def _holds_objects(X: Any) -> bool:
    """Whether ``X`` is a sequence of things that are not rows of numbers."""
    if hasattr(X, "shape"):
        return len(X.shape) == 1 and np.asarray(X).dtype.kind in "OUS"
    try:
        return np.asarray(X).dtype.kind in "OUS"
    except ValueError:  # Sequences of unequal length.
        return True
