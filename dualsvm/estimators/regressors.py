"""ε-SVR and ν-SVR."""

from dataclasses import replace
from typing import Any

import numpy as np

from dualsvm._util import Floats
from dualsvm.estimators.base import BaseSVM, Constrained, score_with, takes_dask
from dualsvm.estimators.declarations import RegressorMixin, View, public
from dualsvm.estimators.fitting import Fit
from dualsvm.estimators.record import Solved
from dualsvm.estimators.specs import MODELS


def regression_scores(y: Floats, predicted: Any, weight: Floats | None = None) -> dict[str, float]:
    """R², the mean absolute error and the root mean square error. R² is NaN if the targets are all equal."""
    errors = predicted - y
    terms = errors**2, np.abs(errors), (y - np.average(y, weights=weight)) ** 2
    square, absolute, variance = np.average(terms, axis=1, weights=weight).tolist()
    r2 = 1 - square / variance if variance > 0 and y.min() < y.max() else np.nan
    return {"r2": r2, "mae": absolute, "rmse": square**0.5}


class Regressor(RegressorMixin, BaseSVM):
    """The base of a model whose task is ``"regression"``."""

    @takes_dask
    def predict(self, X: Any) -> Floats:
        """The predicted target of each row.

        Args:
            X: The rows, in any form that ``fit`` takes. With ``kernel="precomputed"``, their kernel against the
                training rows.

        Returns:
            An array of shape (n_samples,).
        """
        return self._scores(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of ``predict(X)`` against ``y``, with each row counted by its ``sample_weight``."""
        return score_with("r2_score", self.predict(X), y, sample_weight)


@public
class SVR(Regressor, Constrained):
    """ε-support vector regression, with a certificate of optimality.

    It replaces ``sklearn.svm.SVR``, and minimises ½‖w‖² + C Σ max(0, |yᵢ − f(xᵢ)| − ε), where f(x) = ⟨w, φ(x)⟩ + b.
    C and ε are in the target's units.

    Args:
        C (float): The cost of a unit of loss. A larger C fits the training rows more closely. ``inf`` asks for no loss
            at all, and raises ``InfeasibleError`` if that is impossible. Default: ``1.0``.
        epsilon (float): Half the width of the tube around the prediction, within which an error costs nothing. Default:
            ``0.1``.
        kernel (str | callable): ``"rbf"``, ``"linear"``, ``"poly"``, ``"sigmoid"``, ``"laplacian"``,
            ``"precomputed"``, or a function of two sets of rows that returns their kernel matrix. Default: ``"rbf"``.
        gamma (float | str): The kernel's coefficient γ. ``"scale"`` is 1 / (n_features × X.var()), and ``"auto"`` is 1
            / n_features. Default: ``"scale"``.
        degree (int): The degree of the ``"poly"`` kernel. Default: ``3``.
        coef0 (float): The constant term of the ``"poly"`` and ``"sigmoid"`` kernels. Default: ``0.0``.
        fit_intercept (bool): Whether to fit the intercept b. If not, it is 0. Default: ``True``.
        constraints (list | None): Side constraints on w from ``dualsvm.constraints``: ``Bounds``, ``Linear``,
            ``Convex`` and ``Parity``. All but ``Parity`` need ``kernel="linear"``. Default: ``None``.
        regularizer (callable | None): A convex penalty that is added to the objective, as a function of a CVXPY
            variable w, such as ``lambda w: 3 * cp.norm1(w)``. It needs ``kernel="linear"``. Default: ``None``.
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
        coef_ (ndarray): Shape (1, n_features). The weights w, with ``kernel="linear"`` only.
        intercept_ (ndarray): Shape (1,). The intercept b.
        dual_coef_ (ndarray): Shape (1, n_SV). The support vectors' coefficients in the decision function.
        support_ (ndarray): Shape (n_SV,). The positions in X of the support vectors.
        support_vectors_ (ndarray): Shape (n_SV, n_features). Their rows.
        alpha_ (ndarray): The dual variables α, each exactly 0 or its bound where it is at one. The shape is (2,
            n_samples): first for the rows above the tube, then for those below.
        certificate_ (Certificate): The proof of optimality. It is true if the model is certified.
        unrefined_ (str | None): None if the model is the canonical optimum, which is the same on every backend, and
            otherwise why it is only within ``tol`` of it.
        fit_status_ (int): 0 if the model is certified, and otherwise 1.
        backend_ (str): The solver that gave the answer.
        attempts_ (list): Each solver that was tried, with its time and why it was passed over.
        n_iter_ (int): The solver's iterations.
        shadow_prices_ (list): For each of ``constraints``, how much the objective falls per unit that it is relaxed.
        n_features_in_ (int): The number of features that ``fit`` saw.
        feature_names_in_ (ndarray): Their names, if X had any.

    Examples:
        >>> from dualsvm import SVR
        >>> X, y = [[0], [1], [2], [3], [4]], [1.0, 3.0, 5.0, 7.0, 9.0]
        >>> SVR(kernel="linear", C=10).fit(X, y).predict([[5]]).round(2).tolist()
        [10.85]
    """

    spec = MODELS["svr"]

    C: float = 1.0
    epsilon: float = 0.1


@public
class NuSVR(Regressor):
    """ν-support vector regression, with a certificate of optimality.

    It replaces ``sklearn.svm.NuSVR``, and is ``SVR`` with ν in place of ε: the fit chooses the tube's width.

    Args:
        nu (float): An upper bound on the share of rows outside the tube, and a lower bound on the share of support
            vectors. It is above 0 and at most 1. Default: ``0.5``.
        C (float): The cost of a unit of error outside the tube. It must be finite. Default: ``1.0``.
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
        coef_ (ndarray): Shape (1, n_features). The weights w, with ``kernel="linear"`` only.
        intercept_ (ndarray): Shape (1,). The intercept b.
        dual_coef_ (ndarray): Shape (1, n_SV). The support vectors' coefficients in the decision function.
        support_ (ndarray): Shape (n_SV,). The positions in X of the support vectors.
        support_vectors_ (ndarray): Shape (n_SV, n_features). Their rows.
        epsilon_ (float): Half the width of the tube that the fit chose.
        alpha_ (ndarray): The dual variables α, each exactly 0 or its bound where it is at one. The shape is (2,
            n_samples): first for the rows above the tube, then for those below.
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
        >>> from dualsvm import NuSVR
        >>> X, y = [[0], [1], [2], [3], [4]], [1.0, 3.0, 5.0, 7.0, 9.0]
        >>> NuSVR(kernel="linear", C=10).fit(X, y).predict([[5]]).round(2).tolist()
        [11.0]
    """

    spec = MODELS["nu-svr"]

    nu: float = 0.5
    C: float = 1.0

    epsilon_ = View[float]("record_")

    def _read(self, fit: Fit) -> Solved:
        return replace(fit.solved, epsilon=fit.batch.solution(fit.results.solutions, 0).half_width)
