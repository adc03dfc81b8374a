"""From a kernel and data to an operator, checking what ``psd_wrap`` takes on trust: symmetry and definiteness.

A conditionally semidefinite kernel, such as a negative distance, has βᵀKβ ≥ 0 only where β sums to zero. Moving
the origin of its feature space into the data makes it semidefinite: K[i, j] − a[i] − a[j]. If the equalities fix
the sum of the coefficients at s, that changes every score by s × a[i] and a constant, which p and b take up.
"""

from enum import IntEnum

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from dualsvm._util.arrays import EPS, Floats, Matrix
from dualsvm._util.threads import slices
from dualsvm.errors import InputError, warn_caller
from dualsvm.matrices import best_layout
from dualsvm.problem.kernels.functions import Kernel
from dualsvm.problem.kernels.operators import (
    FactorOperator,
    KernelOperator,
    ShiftedOperator,
    StoredOperator,
    TileOperator,
)

_SINGLE_ROUNDING = 16 * float(np.finfo(np.float32).eps)
"""An entry that is off by this share of the largest one may just have been computed in float32."""

_LARGEST_ENTRY = 1e150
"""The solvers square the entries of K, which must not overflow."""

_CENTRE_POINTS = 256
"""The origin moves to the mean of about this many points. Any mean would do, and a central one rounds least."""


class _Flaw(IntEnum):
    NONE = 0
    ROUNDING = 1
    INDEFINITE = 2


def kernel_operator(
    kernel: Kernel,
    X: Matrix,
    *,
    indefinite: str = "error",
    sum_is_fixed: bool = False,
    whole_rows: int = 2000,
) -> KernelOperator:
    """The kernel matrix of the rows of ``X``: semidefinite, or else marked as not ``convex``.

    Args:
        kernel: The kernel. If it is precomputed, ``X`` is its square matrix.
        X: The rows.
        indefinite: Whether an indefinite kernel is an ``"error"``, gets a ``"shift"``, or is kept for a
            ``"local"`` solve.
        sum_is_fixed: Whether the program's equalities fix the sum of the points' coefficients.
        whole_rows: The most rows whose kernel matrix may be held at once. Up to here the check of
            definiteness is complete. A larger matrix is checked in diagonal blocks of this size.
    """
    if kernel.reads_features:
        X = best_layout(X)
    points = FactorOperator(X) if kernel.is_linear else TileOperator(kernel, X)
    with np.errstate(over="ignore"):
        overflows = not np.abs(points.diagonal).max() < _LARGEST_ENTRY
    if overflows:
        raise InputError(f"The {kernel.name} kernel overflows on this data. Scale the features.")
    if kernel.semidefinite:
        return points
    if len(points) > whole_rows:
        return _mended(kernel, points, None, indefinite, sum_is_fixed, whole_rows)
    given = points.block(np.arange(len(points)))
    K = _symmetric(kernel, given)
    lopsided = StoredOperator(given) if np.abs(K - given).max() > 8 * EPS * np.abs(K).max() else None
    mended = _mended(kernel, StoredOperator(K), lopsided, indefinite, sum_is_fixed, whole_rows)
    return mended.cached(whole_rows)


def _mended(
    kernel: Kernel,
    points: KernelOperator,
    lopsided: KernelOperator | None,
    indefinite: str,
    sum_is_fixed: bool,
    whole_rows: int,
) -> KernelOperator:
    """``points`` with the least change that serves. ``lopsided`` is the matrix as given, if that was asymmetric."""
    flaw, offsets = _flaw(kernel, points, whole_rows), None
    conditional = flaw and _flaw(kernel, points, whole_rows, centred=True)
    if conditional < flaw and sum_is_fixed:
        flaw, offsets = conditional, _offsets(points)
    if flaw and indefinite == "local":
        local = ShiftedOperator(points)
        local.convex = False
        return local
    mended = points if offsets is None else ShiftedOperator(points, offsets=offsets)
    shift = least_shift(mended, whole_rows) if flaw else 0.0
    if flaw == _Flaw.INDEFINITE:
        _refuse_or_warn(kernel, shift, indefinite, is_conditional=conditional < flaw)
    # Dropping the negative eigenvalues instead would free α to grow along their directions, where the kernel
    # that predicts is not zero.
    mended = ShiftedOperator(points, shift, offsets) if shift else mended
    if flaw == _Flaw.ROUNDING or (lopsided and not flaw):
        given = lopsided or points
        mended.as_given = given if offsets is None else ShiftedOperator(given, offsets=offsets)
    return mended


def _symmetric(kernel: Kernel, K: Floats) -> Floats:
    asymmetry = np.abs(K - K.T)
    if asymmetry.max() > _SINGLE_ROUNDING * np.abs(K).max():
        i, j = np.unravel_index(asymmetry.argmax(), K.shape)
        raise InputError(
            f"The {kernel.name} kernel is not symmetric: one pair of rows gives both {K[i, j]:.6g} and "
            f"{K[j, i]:.6g}. Use the same rows in the same order on both sides, or pass (K + K.T) / 2."
        )
    return (K + K.T) / 2


def _flaw(kernel: Kernel, points: KernelOperator, whole_rows: int, centred: bool = False) -> _Flaw:
    """The worst that any diagonal block shows, as it is or with the origin at its mean."""
    order, worst = np.random.default_rng(0).permutation(len(points)), _Flaw.NONE
    for part in slices(len(order), whole_rows):
        rows = np.sort(order[part])
        K = points.K if isinstance(points, StoredOperator) else _symmetric(kernel, points.block(rows))
        largest = np.abs(K).max()
        if centred:
            K = K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()
        if not _is_definite(K, 8 * len(K) * EPS * largest):
            if not _is_definite(K, _SINGLE_ROUNDING * np.sqrt(len(K)) * largest):
                return _Flaw.INDEFINITE
            worst = _Flaw.ROUNDING
    return worst


def _is_definite(K: Floats, allowance: float) -> bool:
    raised = K + (allowance + np.finfo(float).tiny) * np.eye(len(K))
    return bool(linalg.lapack.dpotrf(raised.T, overwrite_a=True)[1] == 0)


def _offsets(points: KernelOperator) -> Floats:
    """⟨φᵢ, c⟩ − ½‖c‖² for each point, where c is the new origin."""
    every = np.arange(len(points))
    some = every[:: len(every) // _CENTRE_POINTS + 1]
    products = points.times(every, some, np.full(len(some), 1 / len(some)))
    return np.asarray(products - products[some].mean() / 2)


def _refuse_or_warn(kernel: Kernel, shift: float, indefinite: str, is_conditional: bool) -> None:
    if indefinite == "shift":
        warn_caller(
            f"The {kernel.name} kernel is indefinite, so the fit raised its diagonal by {shift:.3g}. The "
            "certificate is of that problem, and predictions use the kernel as it is."
        )
        return
    remedy = "Use another kernel, such as rbf."
    if is_conditional:
        remedy = (
            "The kernel is conditionally semidefinite, which is enough only where the intercept's equality fixes "
            "the sum of the coefficients. Fit an intercept."
        )
    raise InputError(
        f"The {kernel.name} kernel is indefinite on this data (its lowest eigenvalue is {-shift:.3g}), so the "
        f'problem is not convex and no answer can be certified. {remedy} Or fit with indefinite="local" '
        '(--indefinite local) to stop at a stationary point as LIBSVM does, or with indefinite="shift" to raise '
        "the diagonal until it is semidefinite."
    )


def least_shift(points: KernelOperator, whole_rows: int) -> float:
    """What to add to the diagonal to make it semidefinite. For a large matrix, a Lanczos estimate from above."""
    every = np.arange(len(points))
    if len(every) <= whole_rows:
        values = linalg.eigvalsh(points.block(every))
        return float(len(every) * EPS * np.abs(values).max() - values[0])
    # The offset keeps ARPACK's relative tolerance within reach when the eigenvalue is nearly zero.
    offset = 1e-3 * np.abs(points.block(every[:: len(every) // _CENTRE_POINTS + 1])).max()
    operator = LinearOperator(
        (len(every),) * 2, lambda v: points.times(every, every, v.ravel()) - offset * v.ravel(), dtype=float
    )
    start = np.random.default_rng(0).standard_normal(len(every))
    values, vectors = eigsh(operator, k=1, which="SA", v0=start, ncv=min(40, len(every)), tol=1e-3)
    residual = np.linalg.norm(operator @ vectors[:, 0] - values[0] * vectors[:, 0])
    return float(1.01 * (residual - values[0] - offset))
