"""Checks of X and y, on top of scikit-learn's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import validate_data

from dualsvm._util.arrays import Matrix
from dualsvm._util.memory import require_memory
from dualsvm.errors import InputError
from dualsvm.estimators.lazy import is_lazy
from dualsvm.estimators.parameters import input_errors
from dualsvm.matrices import canonical, dense
from dualsvm.problem.kernels import KERNELS, Kernel
from dualsvm.problem.kernels.functions import GivenRows, as_given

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
    if callable(model.kernel):
        y = validate_data(model, y=y) if needs_y else None
        X = _rows_for_function(model, X, reset=True, may_be_array=True)
        check_consistent_length(X, y)
    elif _is_plain(X) and (not needs_y or _is_plain_target(y, len(X))):
        vars(model).pop("feature_names_in_", None)
        model.n_features_in_ = X.shape[1]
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
    """X as a fitted model can score it."""
    state = vars(model)
    if _is_plain(X) and X.shape[1] == state.get("n_features_in_") and "feature_names_in_" not in state:
        return X
    with input_errors():
        if kernel.function is not None:
            return _rows_for_function(model, X, reset=False, may_be_array="n_features_in_" in state)
        X = validate_data(model, canonical(X), reset=False, accept_sparse="csr", dtype=np.float64)
    return dense(X) if kernel.is_precomputed else X


def _is_plain(X: Any) -> bool:
    """Whether scikit-learn's checks would pass X as it is. They take as long as a small fit, so it skips them."""
    is_table = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0
    return is_table and bool(np.isfinite(X).all())


def _is_plain_target(y: Any, count: int) -> bool:
    return (
        type(y) is np.ndarray
        and y.shape == (count,)
        and y.dtype.kind in "biuf"
        and bool(np.isfinite(y).all())
    )


def _rows_for_function(model: Any, X: Any, reset: bool, may_be_array: bool) -> Matrix:
    """X as it is, since only the kernel function knows what a row may hold. A table's columns are still checked.

    Nested lists of numbers stand for an array, as everywhere in scikit-learn, unless the fit's rows were ragged.
    """
    X = canonical(as_given(X))
    if may_be_array and isinstance(X, list | tuple) and _is_table_of_numbers(X):
        X = np.asarray(X)
    is_sequence = isinstance(X, Sequence) and not isinstance(X, str | bytes)
    if not (is_sequence or len(getattr(X, "shape", ()))):
        raise InputError(
            f"X must be a list, an array or a data frame of rows. Got {type(X).__name__} instead."
        )
    rows = X if isinstance(X, np.ndarray) or sparse.issparse(X) else GivenRows(X)
    if not rows.shape[0]:
        raise InputError("X has 0 samples. Give at least one row.")
    if len(rows.shape) == 2:
        validate_data(model, X, reset=reset, skip_check_array=True)
    elif reset:
        for name in "n_features_in_", "feature_names_in_":
            vars(model).pop(name, None)
    return rows


def _is_table_of_numbers(X: Sequence[Any]) -> bool:
    if not all(isinstance(row, list | tuple | np.ndarray) for row in X):
        return False
    try:
        table = np.asarray(X)
    except ValueError:  # Rows of unequal length.
        return False
    return table.ndim == 2 and table.dtype.kind in "biuf"
