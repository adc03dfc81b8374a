"""``LinearSVC`` and ``LinearSVR``: LIBLINEAR's problems, for text and other wide or long data."""

from dataclasses import field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from dualsvm._util.arrays import Floats, Matrix
from dualsvm.errors import InputError
from dualsvm.estimators.base import Constrained, as_sparse, score_with, takes_dask
from dualsvm.estimators.declarations import ClassifierMixin, View, public, require_fitted, with_parameters
from dualsvm.estimators.regressors import Regressor
from dualsvm.estimators.specs import LOSSES, MODELS
from dualsvm.matrices import dense


@with_parameters
class LinearModel(Constrained):
    """A model that keeps only w and b. ``alpha_`` and ``support_`` still tell which rows made them."""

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
        """The most iterations that any class took."""
        return int(np.max(require_fitted(self)["record_"].n_iter))

    @property
    def dual_coef_(self) -> Floats:
        raise AttributeError(f"{type(self).__name__} has no dual_coef_. Use alpha_, which has every row's α.")

    def _begin(self, sensitive: Any, groups: Any) -> dict[str, Any]:
        parameters, losses = super()._begin(sensitive, groups), LOSSES[self.spec.task]
        if self.loss not in losses:
            raise InputError(
                f"The 'loss' parameter must be {' or '.join(map(repr, losses))}. Got {self.loss!r} instead."
            )
        return parameters

    def _set_coef(self, weights: Matrix) -> None:
        weights = weights if sparse.issparse(weights) else np.array(weights, np.float64, ndmin=2)
        self.decision_ = replace(self.decision_, coef=weights)


@public
@with_parameters
class LinearSVC(ClassifierMixin, LinearModel):
    """Linear support vector classification, with a certificate of optimality.

    It solves the problem of ``sklearn.svm.LinearSVC``, and has its parameters and attributes. Three or more
    classes are each set against the rest. See ``SVC`` for ``tol``, ``backend``, ``constraints`` and the rest.

    Args:
        penalty: ``"l2"`` for ½‖w‖², or ``"l1"`` for ‖w‖₁, which makes many weights exactly zero. It needs the squared
            hinge. If several w are optimal, as with copied columns, the fit returns the shortest.
        loss: ``"squared_hinge"`` or ``"hinge"``.
        dual: Every value poses the same problem, and the fit proves its answer to both the primal and the dual.
            ``backend`` chooses the method.
        multi_class: ``"ovr"``, or ``"crammer_singer"`` for one problem over all classes. That has a hinge loss of its
            own, whatever ``loss`` is, and takes no L1 penalty, constraints or regularizer.
        intercept_scaling: The intercept is this times the weight of a constant feature of this value. The larger
            it is, the less the intercept is penalised.
        max_iter: A limit on the backend's iterations for each class, or -1. For ``dcd`` they are passes.
    """

    spec = MODELS["linear-svc"]

    penalty: str = field(default="l2", kw_only=False)
    loss: str = field(default="squared_hinge", kw_only=False)
    multi_class: str = "ovr"
    class_weight: Any = None

    classes_ = View[NDArray[Any]]("decision_")
    class_weight_ = View[Floats]("record_")

    @property
    def coef_(self) -> Matrix:
        """The weights w, with a row for each problem. They can be edited, which voids the certificate."""
        return require_fitted(self)["decision_"].coef

    @coef_.setter
    def coef_(self, weights: Matrix) -> None:
        self._set_coef(weights)

    def _begin(self, sensitive: Any, groups: Any) -> dict[str, Any]:
        parameters, fault = super()._begin(sensitive, groups), None
        if self.multi_class != "ovr" and (self.penalty == "l1" or parameters["constraints"]):
            fault = "multi_class='crammer_singer' takes no L1 penalty, constraints or regularizer. Use 'ovr'."
        elif self.penalty == "l1" and (self.loss == "hinge" or self.dual is True):
            fault = "As in scikit-learn, penalty='l1' needs loss='squared_hinge', and dual=False or 'auto'."
        if fault:
            raise InputError(
                f"Unsupported set of arguments: penalty={self.penalty!r} with loss={self.loss!r} and "
                f"dual={self.dual}. {fault}"
            )
        return parameters

    def sparsify(self) -> Self:
        """Hold ``coef_`` as a sparse matrix, which is smaller if most weights are zero. Returns this estimator."""
        self.coef_, self.record_ = as_sparse(self.coef_), self.record_  # The same weights keep their proof.
        return self

    def densify(self) -> Self:
        """Hold ``coef_`` as an array again. Returns this estimator."""
        self.coef_, self.record_ = dense(self.coef_), self.record_
        return self

    @takes_dask
    def decision_function(self, X: Any) -> Floats:
        """The decision values w·x + b, rounded to about 1e-11 so that scores that are equal in theory are equal.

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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of ``predict(X)`` against ``y``, with each row counted by its ``sample_weight``."""
        return score_with("accuracy_score", self.predict(X), y, sample_weight)


@public
@with_parameters
class LinearSVR(Regressor, LinearModel):
    """Linear support vector regression: the problem of ``sklearn.svm.LinearSVR``. See ``LinearSVC``.

    Args:
        epsilon: Half of the tube's width.
        loss: ``"epsilon_insensitive"`` or ``"squared_epsilon_insensitive"``.
    """

    spec = MODELS["linear-svr"]

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    @property
    def coef_(self) -> Floats:
        """The weights w, one for each feature. They can be edited, which voids the certificate."""
        return np.asarray(require_fitted(self)["decision_"].coef[0])

    @coef_.setter
    def coef_(self, weights: Floats) -> None:
        self._set_coef(weights)
