"""From a kernel and data to an operator, checking what ``psd_wrap`` takes on trust: symmetry and definiteness."""

import warnings

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from dualsvm.arrays import EPS, Floats, Matrix
from dualsvm.errors import InputError
from dualsvm.kernels.base import Kernel
from dualsvm.kernels.operators import FactorOperator, KernelOperator, StoredOperator, TileOperator
from dualsvm.matrices import best_layout
from dualsvm.threads import slices

_SINGLE_ROUNDING = 16 * float(np.finfo(np.float32).eps)
"""An entry that is off by this share of the largest one may just have been computed in float32."""

_LARGEST_ENTRY = 1e150
"""The solvers square the entries of K, which must not overflow."""


def kernel_operator(
    kernel: Kernel, X: Matrix, *, shift: bool = False, whole_rows: int = 2000
) -> KernelOperator:
    """The semidefinite kernel matrix of the rows of ``X``.

    Args:
        kernel: The kernel. If it is precomputed, ``X`` is its square matrix.
        X: The rows.
        shift: Raise the diagonal of an indefinite kernel, instead of refusing it.
        whole_rows: The most rows whose kernel matrix may be held at once. Up to here the check of
            definiteness is complete. A larger matrix is checked in diagonal blocks of this size.
    """
    if kernel.reads_features:
        X = best_layout(X)
    operator = FactorOperator(X) if kernel.is_linear else TileOperator(kernel, X)
    with np.errstate(over="ignore"):
        overflows = not np.abs(operator.diagonal).max() < _LARGEST_ENTRY
    if overflows:
        raise InputError(f"The {kernel.name} kernel overflows on this data. Scale the features.")
    if kernel.semidefinite:
        return operator
    if len(operator) <= whole_rows:
        return _whole(kernel, operator.block(np.arange(len(operator))), shift)
    order = np.random.default_rng(0).permutation(len(operator))
    for part in slices(len(order), whole_rows):
        K = _symmetric(kernel, operator.block(np.sort(order[part])))
        if not _is_semidefinite(K):
            lowest = _lowest_eigenvalue(operator, np.abs(K).max())
            shifted = TileOperator(kernel, X, shift=-1.01 * lowest)
            shifted.as_given = operator if _is_rounding(kernel, lowest, K, shift) else None
            return shifted
    return operator


def _whole(kernel: Kernel, given: Floats, shift: bool) -> StoredOperator:
    K = _symmetric(kernel, given)
    operator, by_rounding = StoredOperator(K), np.abs(K - given).max() > 8 * EPS * np.abs(K).max()
    if not _is_semidefinite(K):
        # The least shift. Dropping the negative eigenvalues would free α to grow along their directions,
        # where the kernel that predicts is not zero.
        values = linalg.eigvalsh(K)
        by_rounding = _is_rounding(kernel, values[0], K, shift)
        operator.shift = float(len(K) * EPS * np.abs(values).max() - values[0])
        np.einsum("ii->i", K)[:] += operator.shift
    operator.as_given = StoredOperator(given) if by_rounding else None
    return operator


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
        warnings.warn(
            f"The {kernel.name} kernel is indefinite, so the fit raised its diagonal by {-lowest:.3g}. The "
            "certificate is of that problem, and predictions use the kernel as it is.",
            stacklevel=2,
        )
        return False
    raise InputError(
        f"The {kernel.name} kernel is indefinite on this data (its lowest eigenvalue is {lowest:.3g}), so "
        "the problem is not convex and no answer can be certified. Use another kernel, such as rbf, or fit with "
        'indefinite="shift" (--indefinite shift) to raise the diagonal until it is semidefinite.'
    )


def _lowest_eigenvalue(points: KernelOperator, largest_entry: float) -> float:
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
