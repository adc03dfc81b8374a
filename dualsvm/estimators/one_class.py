"""The one-class SVM."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from dualsvm._util import Floats, Ints
from dualsvm.errors import warn_caller
from dualsvm.estimators.base import BaseSVM, takes_dask
from dualsvm.estimators.decision import FINEST_STEP, TIE_STEPS, score_resolution
from dualsvm.estimators.declarations import OutlierMixin, public
from dualsvm.estimators.fitting import Fit
from dualsvm.estimators.record import Solved
from dualsvm.estimators.specs import MODELS
from dualsvm.solve import Settings, is_zero_weight

ON_BOUNDARY = 1e-11
"""A decision value within this fraction of the offset ρ from 0 is reported as 0, and so as an inlier's.

It matters for a model that was stored without a ``resolution``, the step to which scores are otherwise rounded.
"""


@public
class OneClassSVM(OutlierMixin, BaseSVM):
    """Outlier and novelty detection, with a certificate of optimality.

    It replaces ``sklearn.svm.OneClassSVM``, and separates the rows from the origin of the kernel's feature space. Rows
    outside the boundary are outliers. Training rows exactly on the boundary, as isolated ones are, are ranked by
    α ÷ weight, and are outliers for as long as the flagged share stays within ν. Copies of a row share its label.

    Args:
        nu (float): An upper bound on the share of training rows that are flagged, and a lower bound on the share of
            support vectors. It is above 0 and at most 1. Default: ``0.5``.
        kernel (str | callable): ``"rbf"``, ``"linear"``, ``"poly"``, ``"sigmoid"``, ``"laplacian"``,
            ``"precomputed"``, or a function of two sets of rows that returns their kernel matrix. Default: ``"rbf"``.
        gamma (float | str): The kernel's coefficient γ. ``"scale"`` is 1 / (n_features × X.var()), and ``"auto"`` is 1
            / n_features. Default: ``"scale"``.
        degree (int): The degree of the ``"poly"`` kernel. Default: ``3``.
        coef0 (float): The constant term of the ``"poly"`` and ``"sigmoid"`` kernels. Default: ``0.0``.
        indefinite (str): What to do if the kernel matrix is not positive semidefinite. ``"local"`` stops at a
            stationary point as LIBSVM does, with a warning and no proof. ``"shift"`` raises the diagonal, and
            ``"error"`` refuses. ``"auto"`` is ``"local"`` for the sigmoid kernel and for a nearly semidefinite matrix,
            and otherwise ``"error"``. Default: ``"auto"``.
        tol (float): The relative duality gap that the fit must prove. If it cannot, it warns. Default: ``1e-6``.
        max_iter (int): A limit on the solver's iterations for each problem, or -1 for none. Default: ``-1``.
        time_limit (float | None): Seconds, after which the fit ends with the best model so far and a warning. Default:
            ``None``.
        backend (str): The solver: ``"auto"`` for the quickest, ``"cvxpy"`` for the quickest CVXPY solver, or a name
            from ``available_backends()``. All give the same model. Default: ``"auto"``.
        backend_options (dict | None): The named backend's own options, or ``{backend: options}``. Default: ``None``.
        cache_size (float): Megabytes for entries of the kernel matrix. Default: ``200``.
        shrinking (bool): Whether the solver sets aside variables that have settled at a bound. Default: ``True``.
        verbose (bool): Whether to show the solver's progress on stderr. Default: ``False``.

    Attributes:
        offset_ (ndarray): Shape (1,). ρ, such that ``decision_function`` is ``score_samples`` − ρ.
        coef_ (ndarray): Shape (1, n_features). The weights w, with ``kernel="linear"`` only.
        intercept_ (ndarray): Shape (1,). The intercept b.
        dual_coef_ (ndarray): Shape (1, n_SV). The support vectors' coefficients in the decision function.
        support_ (ndarray): Shape (n_SV,). The positions in X of the support vectors.
        support_vectors_ (ndarray): Shape (n_SV, n_features). Their rows.
        alpha_ (ndarray): The dual variables α, each exactly 0 or its bound where it is at one. The shape is
            (n_samples,).
        certificate_ (Certificate): The proof of optimality. It is true if the model is certified.
        unrefined_ (str | None): None if the model is the canonical optimum, which is the same on every backend, and
            otherwise why it is only within ``tol`` of it.
        fit_status_ (int): 0 if the model is certified, and otherwise 1.
        backend_ (str): The solver that gave the answer.
        attempts_ (list): Each solver that was tried, with its time and why it was passed over.
        n_iter_ (int): The solver's iterations.
        n_features_in_ (int): The number of features that ``fit`` saw.
        feature_names_in_ (ndarray): Their names, if X had any.

    Examples:
        >>> from dualsvm import OneClassSVM
        >>> X = [[0.0], [0.1], [0.2], [0.3], [0.4], [9.0]]
        >>> OneClassSVM(nu=0.2, gamma=1).fit_predict(X).tolist()
        [1, 1, 1, 1, 1, -1]
    """

    spec = MODELS["one-class"]

    nu: float = 0.5

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model, and certify that it is optimal.

        Args:
            X: The rows, with shape (n_samples, n_features), as an array, a sparse matrix or a data frame. With
                ``kernel="precomputed"``, their kernel matrix.
            y: Not used. It is there for pipelines.
            sample_weight: Each row's weight, at least 0. A weight of 2 equals a repeated row.

        Returns:
            This estimator. It warns with a ``ConvergenceWarning`` if the fit is not certified.
        """
        return self._fit(X, None, sample_weight)

    def _calibrated(self, fit: Fit, settings: Settings) -> Solved:
        """The answer, with the step to which scores are rounded, and which support vectors count as outliers.

        An isolated row has an α strictly between its bounds, with K(x, x) α = ρ, so it lies exactly on the boundary. If
        all such rows were inliers, the model would miss the very rows that it is meant to find. So those with the
        greatest α ÷ weight count as outliers, while the flagged share stays within ν.
        """
        solved, program, result = fit.solved, fit.batch.variables, fit.results.result(fit.batch, 0)
        solution, points = result.solution, np.flatnonzero(result.solution.alpha)
        norms, rho = program.points.diagonal[points], abs(float(solved.b[0]))
        terms = float(program.d[0] * np.abs(norms).max())
        # The objective is ½‖w‖², so a w of zero shows in it without another pass over the kernel.
        norm = (2 * abs(result.certificate.dual)) ** 0.5
        norm = norm if solution.w is None else float(np.linalg.norm(solution.w))
        if result.certificate.certified and is_zero_weight(program, solution, norm):
            warn_caller(
                "w is zero, so the model is constant and calls every row an inlier. A one-class SVM separates the "
                "rows from the origin of the kernel's feature space, and these rows surround it, as centred data "
                "does with a linear kernel. Use kernel='rbf', or move the data away from the origin."
            )
            w = None if solved.w is None else np.zeros_like(solved.w)
            return replace(solved, w=w, b=np.zeros(1), resolution=score_resolution(terms, unit=terms))
        is_free = program.is_free(solution.alpha)
        if result.refined and (share := np.average(is_free, weights=program.u)) > 0.5:
            remedy = "The model follows single rows, and may flag far more new ones than nu. Lower gamma, or raise nu."
            warn_caller(f"{share:.0%} of the training rows lie on the boundary. {remedy}")
        if program.points.shift or program.points.offsets is not None:
            # The solver's kernel had its diagonal raised by ``shift``, or was centred by ``offsets``, to make it
            # semidefinite. The model predicts with the user's kernel, so both are undone in ``norms``, the values K(x,
            # x).
            norms = norms - program.points.shift
            norms += 0.0 if program.points.offsets is None else 2 * program.points.offsets[points]
        outliers = _within_share(solution.alpha[points], program.u[points], float(program.d[0]))
        # With this unit, scores within about 1e-10 ρ of the boundary are rounded to 0.
        resolution = score_resolution(terms, unit=rho / 16)
        if result.certificate.certified and not result.refined and is_free.any():
            # The answer is only within ``tol`` of the optimum, so the free support vectors lie near the boundary and
            # not on it. The band of scores that round to 0 is widened to hold them, unless they miss by more than about
            # 1e-4 ρ.
            miss = np.abs(program.scores(solution.alpha, solution.w)[is_free] + solution.b).max()
            unit = 2 * min(miss, 1e-4 * rho) / (TIE_STEPS * FINEST_STEP)
            resolution = max(resolution, score_resolution(unit, unit=unit))
        return replace(solved, resolution=resolution, outliers=outliers, outlier_norms=norms[outliers])

    @property
    def offset_(self) -> Floats:
        """ρ, such that ``decision_function = score_samples − offset_``."""
        return np.asarray(-self.intercept_)

    @takes_dask
    def decision_function(self, X: Any) -> Floats:
        """⟨w, φ(x)⟩ − ρ for each row of ``X``: negative for an outlier, and otherwise at least 0.

        A row on the boundary has exactly 0 or, if it counts as an outlier, about −1e-10 ρ.
        """
        scores = self._scores(X)[:, 0]
        return np.where(np.abs(scores) <= ON_BOUNDARY * np.abs(self.offset_), 0.0, scores)

    @takes_dask
    def score_samples(self, X: Any) -> Floats:
        """⟨w, φ(x)⟩ for each row of ``X``. The lower it is, the less the row is like the training rows."""
        return self.decision_function(X) + self.offset_

    @takes_dask
    def predict(self, X: Any) -> Ints:
        """For each row of ``X``, +1 if it is an inlier and −1 if it is an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)


def _within_share(alpha: Floats, weight: Floats, allowed: float) -> Ints:
    """The support vectors with the greatest α ÷ weight, for as long as their total weight is within ``allowed``.

    Rows with equal ratios, such as copies of one row, are taken all or none, so row order does not matter.
    Rows outside the boundary have α = weight, so they come first, and all are taken because Σ α = ``allowed``.
    """
    order = np.argsort(-alpha / weight)
    ratio, total = (alpha / weight)[order], np.cumsum(weight[order])
    ends_tie = np.append(ratio[1:] < ratio[:-1] * (1 - 1e-7), True)
    count = np.flatnonzero(ends_tie & (total <= allowed * (1 + 1e-9))).max(initial=-1) + 1
    return np.sort(order[:count])
