"""From a kernel and data to points, checking what ``psd_wrap`` takes on trust: symmetry and definiteness."""

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from dualsvm.arrays import EPS, Floats, Matrix
from dualsvm.errors import InputError
from dualsvm.problem.kernels import Kernel
from dualsvm.problem.matrices import best_layout
from dualsvm.problem.points import KernelPoints, LinearPoints, Points, StoredPoints
from dualsvm.threads import slices

_SINGLE_ROUNDING = 16 * float(np.finfo(np.float32).eps)
"""An entry that is off by this share of the largest one may just have been computed in float32."""

_LARGEST_ENTRY = 1e150
"""The solvers square the entries of K, which must not overflow."""


def feature_points(kernel: Kernel, X: Matrix, *, shift: bool = False, whole_rows: int = 2000) -> Points:
    """The rows of ``X`` in the feature space of ``kernel``.

    Args:
        kernel: The kernel. If it is precomputed, ``X`` is its square matrix.
        X: The rows.
        shift: Raise the diagonal of an indefinite kernel, instead of refusing it.
        whole_rows: The most rows whose kernel matrix may be held at once. Up to here the check of
            definiteness is complete. A larger matrix is checked in diagonal blocks of this size.
    """
    if kernel.name not in ("precomputed", "callable"):
        X = best_layout(X)
    points = LinearPoints(X) if kernel.name == "linear" else KernelPoints(kernel, X)
    with np.errstate(over="ignore"):
        overflows = not np.abs(points.diagonal).max() < _LARGEST_ENTRY
    if overflows:
        raise InputError(f"The {kernel.name} kernel overflows on this data. Scale the features.")
    if kernel.semidefinite:
        return points
    if len(points) <= whole_rows:
        return _whole(kernel, points.block(np.arange(len(points))), shift)
    order = np.random.default_rng(0).permutation(len(points))
    for part in slices(len(order), whole_rows):
        K = _symmetric(kernel, points.block(np.sort(order[part])))
        if not _is_semidefinite(K):
            lowest = _lowest_eigenvalue(points, np.abs(K).max())
            _is_rounding(kernel, lowest, K, shift)
            return KernelPoints(kernel, X, shift=-1.01 * lowest)
    return points


def _whole(kernel: Kernel, K: Floats, shift: bool) -> StoredPoints:
    K = _symmetric(kernel, K)
    if _is_semidefinite(K):
        return StoredPoints(K)
    values, vectors = linalg.eigh(K)
    if _is_rounding(kernel, values[0], K, shift):
        # Rounding scatters the zero eigenvalues to both sides; dropping them all restores the true rank.
        kept = values > -2 * values[0]
        factor = vectors[:, kept] * np.sqrt(values[kept])
        return StoredPoints(factor @ factor.T, roundoff=8 * EPS)
    return StoredPoints(K + (len(K) * EPS * np.abs(values).max() - values[0]) * np.eye(len(K)))


def _symmetric(kernel: Kernel, K: Floats) -> Floats:
    asymmetry = np.abs(K - K.T)
    if asymmetry.max() > _SINGLE_ROUNDING * np.abs(K).max():
        i, j = np.unravel_index(asymmetry.argmax(), K.shape)
        raise InputError(
            f"The {kernel.name} kernel is not symmetric: one pair of rows gives both {K[i, j]:.6g} and "
            f"{K[j, i]:.6g}. Use the same rows in the same order on both sides, or pass (K + K.T) / 2."
        )
    return (K + K.T) / 2


def _is_semidefinite(K: Floats) -> bool:
    allowance = 8 * len(K) * EPS * np.abs(K).max() + np.finfo(float).tiny
    return bool(linalg.lapack.dpotrf(K + allowance * np.eye(len(K)), overwrite_a=True)[1] == 0)


def _is_rounding(kernel: Kernel, lowest: float, K: Floats, shift: bool) -> bool:
    """Whether rounding explains a negative eigenvalue. If it does not, only ``shift`` avoids an error."""
    if -lowest <= _SINGLE_ROUNDING * np.sqrt(len(K)) * np.abs(K).max():
        return True
    if shift:
        return False
    raise InputError(
        f"The {kernel.name} kernel is indefinite on this data (its lowest eigenvalue is {lowest:.3g}), so "
        "the problem is not convex and no answer can be certified. Use another kernel, such as rbf, or fit with "
        'indefinite="shift" (--indefinite shift) to raise the diagonal until it is semidefinite.'
    )


def _lowest_eigenvalue(points: Points, largest_entry: float) -> float:
    """A lower estimate by Lanczos iteration: its value less its residual."""
    every = np.arange(len(points))
    # The offset keeps ARPACK's relative tolerance within reach when the eigenvalue is nearly zero.
    offset = 1e-3 * largest_entry
    operator = LinearOperator(
        (len(every),) * 2, lambda v: points.times(every, every, v.ravel()) - offset * v.ravel(), dtype=float
    )
    start = np.random.default_rng(0).standard_normal(len(every))
    values, vectors = eigsh(operator, k=1, which="SA", v0=start, ncv=min(40, len(every)), tol=1e-3)
    return float(values[0] + offset - np.linalg.norm(operator @ vectors[:, 0] - values[0] * vectors[:, 0]))
