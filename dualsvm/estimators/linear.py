"""``LinearSVC`` and ``LinearSVR``: LIBLINEAR's problems, for text and other wide or long data."""

import math
from dataclasses import field, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dualsvm._util.arrays import Floats, Matrix
from dualsvm.errors import InputError
from dualsvm.estimators.base import Constrained, accuracy, as_sparse, lazy_for_dask, score_with
from dualsvm.estimators.declarations import ClassifierMixin, View, require_fitted, with_parameters
from dualsvm.estimators.regressors import Regressor
from dualsvm.estimators.specs import LOSSES, MODELS
from dualsvm.estimators.training import Training
from dualsvm.matrices import dense

_KERNEL_PARAMETERS = ("kernel", "degree", "gamma", "coef0", "indefinite")

_UNSUPPORTED = {
    "penalty": ("l2", "penalty='l1' is no quadratic program with a unique w"),
    "multi_class": ("ovr", "multi_class='crammer_singer' couples all classes in one other program"),
}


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

    def _begin(self, sensitive: Any) -> dict[str, Any]:
        parameters = super()._begin(sensitive)
        for name, (supported, why) in _UNSUPPORTED.items():
            if (value := parameters.get(name, supported)) != supported:
                raise InputError(
                    f"Unsupported set of arguments: {name}={value!r} with loss={self.loss!r} and dual={self.dual}. "
                    f"The '{name}' parameter must be {supported!r}, since {why}: use scikit-learn's LinearSVC for it."
                )
        losses, scaling = LOSSES[self.spec.task], self.intercept_scaling
        for name, is_sound, wanted in (
            ("loss", self.loss in losses, " or ".join(map(repr, losses))),
            ("dual", self.dual in ("auto", True, False), "'auto', True or False"),
            ("intercept_scaling", isinstance(scaling, Real) and 0 < scaling < math.inf, "a positive number"),
        ):
            if not is_sound:
                raise InputError(
                    f"The '{name}' parameter must be {wanted}. Got {parameters[name]!r} instead."
                )
        return parameters | {name: getattr(self, name) for name in _KERNEL_PARAMETERS}

    def _training(
        self, X: Any, y: Any, sample_weight: Any, sensitive: Any = None, parameters: Any = None
    ) -> Training:
        training = super()._training(X, y, sample_weight, sensitive, parameters)
        return replace(training, against_rest=training.classes is not None and len(training.classes) > 2)


@with_parameters
class LinearSVC(ClassifierMixin, LinearModel):
    """Linear support vector classification, with a certificate of optimality.

    It solves the problem of ``sklearn.svm.LinearSVC``, and has its parameters and attributes. Three or more
    classes are each set against the rest. See ``SVC`` for ``tol``, ``backend``, ``constraints`` and the rest.

    Args:
        penalty: Only ``"l2"``.
        loss: ``"squared_hinge"`` or ``"hinge"``.
        dual: Every value poses the same problem, and the fit proves its answer to both the primal and the dual.
            ``backend`` chooses the method.
        multi_class: Only ``"ovr"``.
        intercept_scaling: The intercept is this times the weight of a constant feature of this value. The larger
            it is, the less the intercept is penalised.
        max_iter: A limit on the backend's iterations for each class, or -1. For ``dcd`` they are passes.
    """

    spec = MODELS["linear-svc"]

    penalty: str = field(default="l2", kw_only=False)
    loss: str = field(default="squared_hinge", kw_only=False)
    multi_class: str = "ovr"
    class_weight: Any = None

    coef_ = View[Matrix]("decision_")
    classes_ = View[NDArray[Any]]("decision_")
    class_weight_ = View[Floats]("record_")

    def sparsify(self) -> Self:
        """Hold ``coef_`` as a sparse matrix, which is smaller if most features never occurred."""
        self.coef_ = as_sparse(self.coef_)
        return self

    def densify(self) -> Self:
        """Hold ``coef_`` as an array again."""
        self.coef_ = dense(self.coef_)
        return self

    @lazy_for_dask
    def decision_function(self, X: Any) -> Floats:
        """The signed score for two classes; otherwise a column for each class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @lazy_for_dask
    def predict(self, X: Any) -> Any:
        """The class with the highest score. A tie goes to the first."""
        scores = self._scores(X)
        return self.classes_[(scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted correctly."""
        return score_with(accuracy, self.predict(X), y, sample_weight)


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
        """The weights w, one for each feature."""
        return np.asarray(require_fitted(self)["decision_"].coef[0])

    @coef_.setter
    def coef_(self, weights: Floats) -> None:
        self.decision_ = replace(self.decision_, coef=np.atleast_2d(weights))
