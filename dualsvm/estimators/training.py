"""Validated training data, with its weights and its kernel settled."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from dualsvm.arrays import Floats, Ints, Matrix
from dualsvm.errors import InputError
from dualsvm.kernels import KERNELS, CallableKernel, Kernel
from dualsvm.problem.convexity import feature_points
from dualsvm.problem.matrices import squared_norms, take_rows
from dualsvm.problem.points import Points
from dualsvm.tuning import WHOLE_VARIABLES

_PRECOMPUTED_WHOLE_ROWS = 6000
"""The user holds such a matrix already, so it is checked whole for as long as that takes only seconds."""


@dataclass(frozen=True, eq=False)
class Training:
    """What ``fit`` was given.

    Attributes:
        X: The rows, or a precomputed kernel matrix.
        y: The targets, or for a classifier each row's position in ``classes_``.
        row_weight: ``sample_weight``, with zero for every row that is left out.
        weight: ``row_weight`` times the class's weight.
        sensitive: The argument of that name, unchecked.
    """

    X: Matrix
    y: Any
    row_weight: Floats
    weight: Floats
    kernel: Kernel
    sensitive: Any = None

    def points(self, rows: Ints, shift: bool, matrix_rows: int) -> Points:
        """Some of the rows, in the kernel's feature space."""
        X, whole_rows = take_rows(self.X, rows), max(matrix_rows // 2, WHOLE_VARIABLES)
        if self.kernel.name == "precomputed":
            X = X if len(rows) == X.shape[1] else X[:, rows]
            whole_rows = max(whole_rows, _PRECOMPUTED_WHOLE_ROWS)
        return feature_points(self.kernel, X, shift=shift, whole_rows=whole_rows)


def checked_weights(sample_weight: Any, count: int) -> Floats:
    if sample_weight is None:
        return np.ones(count)
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    weight: Floats = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weight.shape != (count,):
        raise InputError(
            f"sample_weight has shape {weight.shape}, but there are {count} rows. Give one for each."
        )
    if weight.min() < 0:
        raise InputError(f"Row {weight.argmin()} has a negative sample_weight. Use 0 to leave a row out.")
    if not weight.any():
        raise InputError("Every sample weight is zero. At least one row needs a weight above zero.")
    return weight


def settled_kernel(parameters: Mapping[str, Any], X: Matrix, row_weight: Floats) -> Kernel:
    """The kernel that the parameters name, with ``gamma`` turned into a number."""
    name, gamma = parameters["kernel"], parameters["gamma"]
    if callable(name):
        return CallableKernel(function=name)
    if not KERNELS[name].parameters:
        return Kernel.named(name)
    if gamma == "auto":
        gamma = 1 / X.shape[1]
    elif gamma == "scale":
        variance = _variance(X, row_weight / row_weight.sum())
        gamma = 1 / (X.shape[1] * variance) if variance > 0 else 1.0
    return KERNELS[name](float(gamma), int(parameters["degree"]), float(parameters["coef0"]))


def _variance(X: Matrix, share: Floats) -> float:
    """The variance of all entries, as if each row were repeated in proportion to its share."""
    rows = np.flatnonzero(share)
    X, share = take_rows(X, rows), share[rows]
    if X.min() == X.max():
        return 0.0
    mean = float(np.mean(X.T @ share))
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(X):
            variance = float(share @ squared_norms(X) / X.shape[1] - mean * mean)
        else:
            variance = float(share @ squared_norms(X - mean) / X.shape[1])
    if not np.isfinite(variance):
        raise InputError("The features are so large that their variance overflows. Scale them.")
    return variance
