"""Checks of X and y, on top of scikit-learn's own."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import validate_data

from dualsvm.arrays import Matrix
from dualsvm.errors import InputError
from dualsvm.estimators.lazy import is_lazy
from dualsvm.estimators.parameters import input_errors
from dualsvm.kernels import KERNELS, Kernel
from dualsvm.matrices import canonical, dense
from dualsvm.memory import require_memory

_BYTES_PER_ROW = 400
"""The vectors that a solve keeps for each row."""


def takes_kernel_matrix(kernel: Any) -> bool:
    """Whether, with this ``kernel`` parameter, X is the kernel matrix itself."""
    return isinstance(kernel, str) and kernel in KERNELS and KERNELS[kernel].is_precomputed


def training_data(model: Any, X: Any, y: Any) -> tuple[Matrix, Any]:
    """X and y as ``model`` can fit them. A model without a target gets zeros for y."""
    if is_lazy(X):
        raise InputError(
            "Only fit and the methods that predict take a Dask collection. Pass X.compute() here."
        )
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2:
        needed = 8.0 * (X.nnz if sparse.issparse(X) else shape[0] * shape[1]) + _BYTES_PER_ROW * shape[0]
        require_memory(needed, f"A fit of {shape[0]:,} × {shape[1]:,}", "Use fewer rows, or the dask extra.")
    needs_y = model.spec.task != "none"
    if callable(model.kernel) and _holds_objects(X):  # A kernel on strings or graphs takes them as they are.
        X = np.fromiter(X, dtype=object, count=len(X))
        if needs_y:
            y = validate_data(model, y=y)
            check_consistent_length(X, y)
    elif needs_y:
        X, y = validate_data(model, canonical(X), y, accept_sparse="csr", dtype=np.float64)
    else:
        X = validate_data(model, canonical(X), accept_sparse="csr", dtype=np.float64)
    if takes_kernel_matrix(model.kernel):
        if X.shape[0] != X.shape[1]:
            raise InputError(
                f"A precomputed kernel must be a square matrix, not {X.shape[0]} × {X.shape[1]}."
            )
        X = dense(X)
    return X, y if needs_y else np.zeros(X.shape[0])


def rows_to_predict(model: Any, X: Any, kernel: Kernel) -> Matrix:
    """X as a fitted model can score it. scikit-learn's checks take longer than a row does, so sound rows skip them."""
    is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size
    state = vars(model)
    is_expected = is_plain and X.shape[1] == state.get("n_features_in_") and "feature_names_in_" not in state
    if is_expected and np.isfinite(X).all():
        return X
    if kernel.function is not None and _holds_objects(X):
        return np.fromiter(X, dtype=object, count=len(X))
    with input_errors():
        X = validate_data(model, canonical(X), reset=False, accept_sparse="csr", dtype=np.float64)
    return dense(X) if kernel.is_precomputed else X


def _holds_objects(X: Any) -> bool:
    """Whether ``X`` is a sequence of things that are not rows of numbers."""
    if hasattr(X, "shape"):
        return len(X.shape) == 1 and np.asarray(X).dtype.kind in "OUS"
    try:
        return np.asarray(X).dtype.kind in "OUS"
    except ValueError:  # Sequences of unequal length.
        return True
