"""``LinearSVC`` and ``LinearSVR``: LIBLINEAR's problems, for text and other wide or long data."""

from dataclasses import field, replace
from typing import Any, Self, cast

import numpy as np

from dualsvm._util import Floats, Matrix
from dualsvm.errors import InputError
from dualsvm.estimators.base import Constrained, as_sparse, takes_dask
from dualsvm.estimators.classifiers import WithClasses
from dualsvm.estimators.declarations import View, public, with_parameters
from dualsvm.estimators.record import FitRecord
from dualsvm.estimators.regressors import Regressor
from dualsvm.estimators.specs import LOSSES, MODELS
from dualsvm.matrices import dense


@with_parameters
class LinearModel(Constrained):
    """The base of ``LinearSVC`` and ``LinearSVR``, which predict from w and b and keep no support vectors' rows.

    ``alpha_`` and ``support_`` still tell which training rows are support vectors.
    """

    kernel: str = field(default="linear", init=False)
    degree: int = field(default=3, init=False)
    gamma: float | str = field(default="scale", init=False)
    coef0: float = field(default=0.0, init=False)
    indefinite: str = field(default="error", init=False)

    loss: str = ""
    C: float = 1.0
    dual: bool | str = "auto"
    intercept_scaling: float = 1.0
    random_state: Any = None

    @property
    def n_iter_(self) -> int:
        """The solver's iterations. With a problem for each class, the most that any of them took."""
        return int(np.max(cast(FitRecord, self.record_).n_iter))

    @property
    def dual_coef_(self) -> Floats:
        raise AttributeError(f"{type(self).__name__} has no dual_coef_. Use alpha_, which has every row's α.")

    def _begin(self, sensitive: Any, groups: Any) -> dict[str, Any]:
        parameters, losses = super()._begin(sensitive, groups), LOSSES[self.spec.task]
        if self.loss not in losses:
            raise InputError(f"The 'loss' parameter must be one of {losses}. Got {self.loss!r} instead.")
        return parameters


@public
class LinearSVC(WithClasses, LinearModel):
    """Linear support vector classification for wide or long data, with a certificate of optimality.

    It replaces ``sklearn.svm.LinearSVC``, and minimises ½‖w‖² + C Σ lossᵢ. As in LIBLINEAR, b is penalised with w, and
    three or more classes are each set against the rest. Sparse data stays sparse.

    Args:
        penalty (str): ``"l2"`` for ½‖w‖², or ``"l1"`` for ‖w‖₁, which makes many weights exactly 0 and needs the
            squared hinge. If several w are optimal, as with copied columns, the fit returns the shortest. Default:
            ``"l2"``.
        loss (str): ``"hinge"`` for max(0, 1 − y f(x)), or ``"squared_hinge"`` for its square. Default:
            ``"squared_hinge"``.
        C (float): The cost of a unit of loss. A larger C fits the training rows more closely. ``inf`` asks for no loss
            at all, and raises ``InfeasibleError`` if that is impossible. Default: ``1.0``.
        multi_class (str): ``"ovr"`` sets each class against the rest. ``"crammer_singer"`` solves one problem over all
            classes, with a hinge loss of its own, and takes no L1 penalty, constraints or regularizer. Default:
            ``"ovr"``.
        class_weight (dict | str | None): A factor on the weight of each class's rows: ``{label: weight}``, or
            ``"balanced"`` to give all classes the same total weight. Default: ``None``.
        fit_intercept (bool): Whether to fit the intercept b. If not, it is 0. Default: ``True``.
        intercept_scaling (float): b is this number times the weight of a constant feature of this value. The larger it
            is, the less b is penalised. Default: ``1.0``.
        constraints (list | None): Side constraints on w from ``dualsvm.constraints``: ``Bounds``, ``Linear``,
            ``Convex`` and ``Parity``. Default: ``None``.
        regularizer (callable | None): A convex penalty that is added to the objective, as a function of a CVXPY
            variable w, such as ``lambda w: 3 * cp.norm1(w)``. Default: ``None``.
        tol (float): The relative duality gap that the fit must prove. If it cannot, it warns. Default: ``1e-6``.
        max_iter (int): A limit on the solver's iterations for each problem, or -1 for none. Default: ``-1``.
        time_limit (float | None): Seconds, after which the fit ends with the best model so far and a warning. Default:
            ``None``.
        backend (str): The solver: ``"auto"`` for the quickest, ``"cvxpy"`` for the quickest CVXPY solver, or a name
            from ``available_backends()``. All give the same model. Default: ``"auto"``.
        backend_options (dict | None): The named backend's own options, or ``{backend: options}``. Default: ``None``.
        dual (bool | str): For scikit-learn's sake. Every value gives the same model, and ``backend`` chooses the
            method. Default: ``"auto"``.
        cache_size (float): Megabytes for entries of the kernel matrix. Default: ``200``.
        shrinking (bool): Whether the solver sets aside variables that have settled at a bound. Default: ``True``.
        random_state (int | RandomState | None): Seeds the order in which the solver visits the rows. With None, every
            fit is the same. Default: ``None``.
        verbose (bool): Whether to show the solver's progress on stderr. Default: ``False``.

    Attributes:
        classes_ (ndarray): Shape (n_classes,). The labels, sorted.
        class_weight_ (ndarray): Shape (n_classes,). The weight of each class.
        coef_ (ndarray): Shape (n_classes, n_features). The weights w. Two classes have a single row.
        intercept_ (ndarray): The intercept b, for each row of ``coef_``.
        support_ (ndarray): Shape (n_SV,). The positions in X of the support vectors.
        alpha_ (ndarray): The dual variables α, each exactly 0 or its bound where it is at one. The shape is
            (n_samples,) for two classes, and (n_classes, n_samples) for more.
        certificate_ (Certificate): The proof of optimality. It is true if the model is certified.
        unrefined_ (str | None): None if the model is the canonical optimum, which is the same on every backend, and
            otherwise why it is only within ``tol`` of it.
        fit_status_ (int): 0 if the model is certified, and otherwise 1.
        backend_ (str): The solver that gave the answer.
        attempts_ (list): Each solver that was tried, with its time and why it was passed over.
        n_iter_ (int): The solver's iterations.
        certificates_ (list of Certificate): One for each entry of ``intercept_``. ``certificate_`` is the worst.
        shadow_prices_ (list): For each of ``constraints``, how much the objective falls per unit that it is relaxed.
        n_features_in_ (int): The number of features that ``fit`` saw.
        feature_names_in_ (ndarray): Their names, if X had any.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> from dualsvm import LinearSVC
        >>> X, y = load_iris(return_X_y=True)
        >>> model = LinearSVC().fit(X, y)
        >>> model.coef_.shape, model.certificate_.certified
        ((3, 4), True)
    """

    spec = MODELS["linear-svc"]

    penalty: str = field(default="l2", kw_only=False)
    loss: str = field(default="squared_hinge", kw_only=False)
    multi_class: str = "ovr"
    class_weight: Any = None

    coef_ = View[Matrix]("decision_")

    def _begin(self, sensitive: Any, groups: Any) -> dict[str, Any]:
        parameters = super()._begin(sensitive, groups)
        if self.multi_class != "ovr" and (self.penalty == "l1" or parameters["constraints"]):
            fault = "multi_class='crammer_singer' takes no L1 penalty, constraints or regularizer. Use 'ovr'."
        elif self.penalty == "l1" and (self.loss == "hinge" or self.dual is True):
            fault = "As in scikit-learn, penalty='l1' needs loss='squared_hinge', and dual=False or 'auto'."
        else:
            return parameters
        given = f"penalty={self.penalty!r} with loss={self.loss!r} and dual={self.dual}"
        raise InputError(f"Unsupported set of arguments: {given}. {fault}")

    def sparsify(self) -> Self:
        """Hold ``coef_`` as a sparse matrix, which is smaller if most weights are zero. Returns this estimator."""
        # ``record_`` is assigned again to renew its checksum of the weights, so that this is not taken for an edit,
        # which would void the certificate.
        self.coef_, self.record_ = as_sparse(self.coef_), self.record_
        return self

    def densify(self) -> Self:
        """Hold ``coef_`` as an array again. Returns this estimator."""
        self.coef_, self.record_ = dense(self.coef_), self.record_
        return self

    @takes_dask
    def decision_function(self, X: Any) -> Floats:
        """The decision values w·x + b, rounded to 1e-9 or finer so that scores that are equal in theory are equal.

        Args:
            X: The rows, in any form that ``fit`` takes.

        Returns:
            For two classes, shape (n_samples,), positive for ``classes_[1]``. For more, (n_samples, n_classes).
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @takes_dask
    def predict(self, X: Any) -> Any:
        """The class with the highest score. As in LIBLINEAR, a tie goes to the first in ``classes_``.

        Args:
            X: The rows, in any form that ``fit`` takes.

        Returns:
            The labels, with shape (n_samples,).
        """
        scores = self._scores(X)
        return self.classes_[(scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(1)]


@public
class LinearSVR(Regressor, LinearModel):
    """Linear support vector regression for wide or long data, with a certificate of optimality.

    It replaces ``sklearn.svm.LinearSVR``, and minimises ½‖w‖² + C Σ lossᵢ. As in LIBLINEAR, b is penalised with w.
    Sparse data stays sparse.

    Args:
        C (float): The cost of a unit of loss. A larger C fits the training rows more closely. ``inf`` asks for no loss
            at all, and raises ``InfeasibleError`` if that is impossible. Default: ``1.0``.
        epsilon (float): Half the width of the tube around the prediction, within which an error costs nothing. Default:
            ``0.0``.
        loss (str): ``"epsilon_insensitive"`` for max(0, |y − f(x)| − ε), or ``"squared_epsilon_insensitive"`` for its
            square. Default: ``"epsilon_insensitive"``.
        fit_intercept (bool): Whether to fit the intercept b. If not, it is 0. Default: ``True``.
        intercept_scaling (float): b is this number times the weight of a constant feature of this value. The larger it
            is, the less b is penalised. Default: ``1.0``.
        constraints (list | None): Side constraints on w from ``dualsvm.constraints``: ``Bounds``, ``Linear``,
            ``Convex`` and ``Parity``. Default: ``None``.
        regularizer (callable | None): A convex penalty that is added to the objective, as a function of a CVXPY
            variable w, such as ``lambda w: 3 * cp.norm1(w)``. Default: ``None``.
        tol (float): The relative duality gap that the fit must prove. If it cannot, it warns. Default: ``1e-6``.
        max_iter (int): A limit on the solver's iterations for each problem, or -1 for none. Default: ``-1``.
        time_limit (float | None): Seconds, after which the fit ends with the best model so far and a warning. Default:
            ``None``.
        backend (str): The solver: ``"auto"`` for the quickest, ``"cvxpy"`` for the quickest CVXPY solver, or a name
            from ``available_backends()``. All give the same model. Default: ``"auto"``.
        backend_options (dict | None): The named backend's own options, or ``{backend: options}``. Default: ``None``.
        dual (bool | str): For scikit-learn's sake. Every value gives the same model, and ``backend`` chooses the
            method. Default: ``"auto"``.
        cache_size (float): Megabytes for entries of the kernel matrix. Default: ``200``.
        shrinking (bool): Whether the solver sets aside variables that have settled at a bound. Default: ``True``.
        random_state (int | RandomState | None): Seeds the order in which the solver visits the rows. With None, every
            fit is the same. Default: ``None``.
        verbose (bool): Whether to show the solver's progress on stderr. Default: ``False``.

    Attributes:
        coef_ (ndarray): Shape (n_features,). The weights w.
        intercept_ (ndarray): Shape (1,). The intercept b.
        support_ (ndarray): Shape (n_SV,). The positions in X of the support vectors.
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
        >>> from dualsvm import LinearSVR
        >>> X, y = [[0], [1], [2], [3], [4]], [1.0, 3.0, 5.0, 7.0, 9.0]
        >>> LinearSVR(C=10).fit(X, y).coef_.round(2).tolist()
        [2.0]
    """

    spec = MODELS["linear-svr"]

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    @property
    def coef_(self) -> Floats:
        """The weights w, one for each feature. They can be edited, which voids the certificate."""
        return np.asarray(cast(Floats, self.decision_.coef)[0])

    @coef_.setter
    def coef_(self, weights: Floats) -> None:
        self.decision_ = replace(self.decision_, coef=np.atleast_2d(weights))
