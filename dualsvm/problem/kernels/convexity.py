"""Builds the kernel matrix K of some rows, as a ``KernelOperator``, and checks that it is symmetric and positive
semidefinite.

The check is needed since CVXPY is told to assume that the dual's Q is semidefinite, and a duality gap proves nothing
otherwise. Throughout, ``points`` is the kernel matrix, and ``whole_rows`` is the most rows for which it may be held
whole.

A conditionally semidefinite kernel, such as a negative distance, has βᵀKβ ≥ 0 only for coefficients β that sum to zero.
Moving the origin of its feature space into the data gives K[i, j] − a[i] − a[j], which is semidefinite; a holds the
"offsets". If the program's equalities fix the sum of β at s, the move lowers (Kβ)[i] by s × a[i], and by the constant
aᵀβ. The program's linear term p makes up for the first, and the intercept for the second.
"""

from enum import IntEnum

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from dualsvm._util import EPS, Floats, Matrix, slices
from dualsvm.errors import InputError, warn_caller
from dualsvm.matrices import best_layout
from dualsvm.problem.kernels import operators
from dualsvm.problem.kernels.functions import Kernel, SigmoidKernel
from dualsvm.problem.kernels.operators import KernelOperator, ShiftedOperator, StoredOperator

_FLOAT32_ERROR = 16 * float(np.finfo(np.float32).eps)
"""An error in an entry of K of up to this fraction of K's largest entry is put down to K having been computed in
float32. Asymmetry or indefiniteness that such errors explain is then not refused.
"""
_NOISE = 0.01
"""``indefinite="auto"`` takes a negative eigenvalue of K for noise if its magnitude is at most this fraction of the
highest eigenvalue. The fit then seeks a stationary point, in place of raising an error. The same fraction of ‖K‖ limits
the asymmetry ‖K − Kᵀ‖ / 2 that counts as noise.
"""
_LARGEST_ENTRY = 1e150
"""A diagonal entry of K that is this large is an ``InputError``. The solvers square entries of K, which must not
overflow.
"""
_CENTRE_POINTS = 256
"""The origin of a conditionally semidefinite kernel moves to the mean of at most this many points. Any mean would do,
and a central one gives the least rounding error. ``_eigenvalue_range`` samples as many to find the size of K's entries.
"""


class _Flaw(IntEnum):
    """How far a matrix is from being semidefinite: not at all, by no more than float32's rounding, or by more."""

    NONE = 0
    ROUNDING = 1
    INDEFINITE = 2


def kernel_operator(
    kernel: Kernel, X: Matrix, indefinite: str = "error", sum_is_fixed: bool = False, whole_rows: int = 2000
) -> KernelOperator:
    """The kernel matrix of the rows of ``X``: semidefinite, or else marked as not ``convex``.

    Args:
        kernel: The kernel. If it is precomputed, ``X`` is its square matrix.
        X: The rows.
        indefinite: Whether an indefinite kernel is an ``"error"``, gets a ``"shift"`` of its diagonal, or is kept
            for a ``"local"`` solve, which ends at an uncertified stationary point. ``"auto"`` is ``"local"`` for the
            sigmoid kernel and for a semidefinite matrix with a little noise, and ``"error"`` for any other.
        sum_is_fixed: Whether the program's equalities fix the sum of the points' coefficients.
        whole_rows: The most rows whose kernel matrix may be held at once. Up to here the check of
            definiteness is complete. A larger matrix is checked in diagonal blocks of this size.
    """
    if kernel.reads_features:
        X = best_layout(X)
    given: KernelOperator
    given = operators.FactorOperator(X) if kernel.is_linear else operators.TileOperator(kernel, X)
    with np.errstate(over="ignore"):
        if not np.abs(given.diagonal).max() < _LARGEST_ENTRY:
            raise InputError(f"The {kernel.name} kernel overflows on this data. Scale the features.")
    if kernel.semidefinite:
        return given
    points: KernelOperator = given
    is_asymmetric = False
    if len(given) <= whole_rows:
        K = given.block(np.arange(len(given)))
        if indefinite in ("auto", "local") and _has_sampling_noise(K):
            return _not_convex(StoredOperator((K + K.T) / 2))
        given, points = StoredOperator(K), StoredOperator(_symmetric(kernel, K))
        is_asymmetric = np.abs(K - K.T).max() > 16 * EPS * np.abs(K).max()

    flaw, offsets = _flaw(kernel, points, whole_rows), None
    centred_flaw = flaw and _flaw(kernel, points, whole_rows, centred=True)
    if centred_flaw < flaw and sum_is_fixed:
        flaw, offsets = centred_flaw, _offsets(points)
    is_indefinite = flaw == _Flaw.INDEFINITE
    is_undecided = is_indefinite and indefinite == "auto"
    is_local = is_undecided and _is_tolerated(kernel, points, sum_is_fixed, whole_rows)
    if is_local or (flaw and indefinite == "local"):
        return _not_convex(points).cached(whole_rows)
    # K is made semidefinite by raising its diagonal. Setting its negative eigenvalues to zero instead would let α grow
    # freely along their eigenvectors, which would change predictions, since those use the original kernel.
    shift = least_shift(ShiftedOperator(points, offsets=offsets), whole_rows) if flaw else 0.0
    if is_indefinite:
        _refuse_or_warn(kernel, shift, indefinite, is_conditional=centred_flaw < flaw)
    shifted = ShiftedOperator(points, shift, offsets) if shift or offsets is not None else points
    if not is_indefinite and (flaw or is_asymmetric):
        given = given if is_asymmetric else points
        shifted.as_given = given if offsets is None else ShiftedOperator(given, offsets=offsets)
    return shifted.cached(whole_rows)


def _not_convex(points: KernelOperator) -> KernelOperator:
    """The same matrix, marked as indefinite, so that a solve looks only for a stationary point."""
    marked = ShiftedOperator(points)
    marked.convex = False
    return marked


def _has_sampling_noise(K: Floats) -> bool:
    """Whether K − Kᵀ is small and spread over all entries, as it is when each entry was estimated separately."""
    asymmetry = np.abs(K - K.T)
    if not _FLOAT32_ERROR * np.abs(K).max() < asymmetry.max() < 20 * asymmetry.mean():
        return False
    return bool(linalg.norm(K - K.T, 2) / 2 <= _NOISE * linalg.norm(K, 2))


def _is_tolerated(kernel: Kernel, points: KernelOperator, sum_is_fixed: bool, whole_rows: int) -> bool:
    """Whether ``indefinite="auto"`` fits this indefinite kernel to a stationary point, in place of raising an error.

    It does for the sigmoid kernel, and for a matrix whose lowest eigenvalue is no less than −``_NOISE`` × its highest.
    """
    # The sigmoid kernel is seldom semidefinite, and grid searches often include it, so an error would stop them.
    if isinstance(kernel, SigmoidKernel):
        return True
    forms = [points, ShiftedOperator(points, offsets=_offsets(points))] if sum_is_fixed else [points]
    ranges = (_eigenvalue_range(form, whole_rows) for form in forms)
    return any(lowest >= -_NOISE * highest for lowest, highest in ranges)


def _symmetric(kernel: Kernel, K: Floats) -> Floats:
    """(K + Kᵀ) / 2. Raises ``InputError`` if K is further from symmetric than float32's rounding explains."""
    asymmetry = np.abs(K - K.T)
    if asymmetry.max() > _FLOAT32_ERROR * np.abs(K).max():
        i, j = np.unravel_index(asymmetry.argmax(), K.shape)
        cause = f"one pair of rows gives both {K[i, j]:.6g} and {K[j, i]:.6g}"
        remedy = "Use the same rows in the same order on both sides, or pass (K + K.T) / 2."
        raise InputError(f"The {kernel.name} kernel is not symmetric: {cause}. {remedy}")
    return (K + K.T) / 2


def _flaw(kernel: Kernel, points: KernelOperator, whole_rows: int, centred: bool = False) -> _Flaw:
    """The worst flaw among the diagonal blocks of K, after its rows are split at random into sets of ``whole_rows``.

    With ``centred``, each block is first centred on its mean point, which tests conditional semidefiniteness.
    """
    order, worst = np.random.default_rng(0).permutation(len(points)), _Flaw.NONE
    for part in slices(len(order), whole_rows):
        rows = np.sort(order[part])
        K = points.K if isinstance(points, StoredOperator) else _symmetric(kernel, points.block(rows))
        largest = np.abs(K).max()
        if centred:
            K = K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()
        if not _is_definite(K, 8 * len(K) * EPS * largest):
            if not _is_definite(K, _FLOAT32_ERROR * np.sqrt(len(K)) * largest):
                return _Flaw.INDEFINITE
            worst = _Flaw.ROUNDING
    return worst


def _is_definite(K: Floats, allowance: float) -> bool:
    """Whether K + allowance × I has a Cholesky factor."""
    raised = K + (allowance + np.finfo(float).tiny) * np.eye(len(K))
    return bool(linalg.lapack.dpotrf(raised.T, overwrite_a=True)[1] == 0)


def _offsets(points: KernelOperator) -> Floats:
    """The a of K[i, j] − a[i] − a[j]: ⟨φᵢ, c⟩ − ½‖c‖² for each point, where the new origin c is a mean of points."""
    every = np.arange(len(points))
    some = every[:: len(every) // _CENTRE_POINTS + 1]
    products = points.times(every, some, np.full(len(some), 1 / len(some)))
    return np.asarray(products - products[some].mean() / 2)


def _refuse_or_warn(kernel: Kernel, shift: float, indefinite: str, is_conditional: bool) -> None:
    if indefinite == "shift":
        cause = f"The {kernel.name} kernel is indefinite, so the fit raised its diagonal by {shift:.3g}."
        warn_caller(f"{cause} The certificate is of that problem, and predictions use the kernel as it is.")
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
    """What to add to K's diagonal to make it semidefinite."""
    return -_eigenvalue_range(points, whole_rows)[0]


def _eigenvalue_range(points: KernelOperator, whole_rows: int) -> tuple[float, float]:
    """A lower bound on K's lowest eigenvalue, and its highest. Past ``whole_rows``, both are Lanczos estimates."""
    every = np.arange(len(points))
    if len(every) <= whole_rows:
        values = linalg.eigvalsh(points.block(every))
        return float(values[0] - len(every) * EPS * np.abs(values).max()), float(values[-1])
    # ARPACK's tolerance is relative, and so out of reach for an eigenvalue near zero. So ARPACK is given
    # K − offset × I, and ``offset`` is added back to its eigenvalues.
    offset = 1e-3 * np.abs(points.block(every[:: len(every) // _CENTRE_POINTS + 1])).max()

    def product(v: Floats) -> Floats:
        return np.asarray(points.times(every, every, v.ravel()) - offset * v.ravel())

    operator = LinearOperator((len(every), len(every)), product, dtype=float)
    start = np.random.default_rng(0).standard_normal(len(every))
    values, vectors = eigsh(operator, k=2, which="BE", v0=start, ncv=min(40, len(every)), tol=1e-3)
    residual = np.linalg.norm(operator @ vectors[:, 0] - values[0] * vectors[:, 0])
    return float(1.01 * (values[0] + offset - residual)), float(values[1] + offset)
