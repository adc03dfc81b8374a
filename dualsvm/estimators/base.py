"""What all estimators share: their parameters, their fitted attributes, and the steps of ``fit``.

``fit`` validates its input into a ``Training``, has ``fitting.fit_all`` solve the model's problems (or, for Dask input,
``distributed.fit.fit_on_dask``), and stores the answers as two frozen values: ``decision_``, which predicts, and
``record_``, which says how the fit went. Every other fitted attribute, except ``n_features_in_`` and
``feature_names_in_``, is a view of one of the two.
"""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from types import SimpleNamespace
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.exceptions import ConvergenceWarning

from dualsvm._util import Floats, Ints, Matrix, loading, thread_limit
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators.decision import DecisionFunction
from dualsvm.estimators.declarations import BaseEstimator, Declared, View, not_fitted, with_parameters
from dualsvm.estimators.fitting import Fit, fit_all
from dualsvm.estimators.problems import Problem, problem_sets
from dualsvm.estimators.record import FIELDS, FitRecord, Solved, assembled, from_fields, from_plain, to_plain
from dualsvm.estimators.side_constraints import as_list, warn_of_unused_groups
from dualsvm.estimators.specs import ModelSpec
from dualsvm.estimators.training import Training, training_of
from dualsvm.estimators.validation import check_parameters, rows_to_predict, settings_of
from dualsvm.matrices import dense, is_dask
from dualsvm.problem import Certificate, as_given
from dualsvm.solve import Attempt, Settings
from dualsvm.storage.old_pickles import old_fit

Method = TypeVar("Method", bound=Callable[..., Any])
Model = TypeVar("Model", bound="BaseSVM")

_NOT_DISPLAYED = {"alpha_", "attempts_", "certificate_", "certificates_", "decision_", "record_"}
"""Attributes left out of the estimator's HTML table in a notebook, being huge or shown there in another form."""


class FittedAttributes:
    """scikit-learn's fitted attributes and our own. The annotations without a value are for type checkers."""

    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    intercept_ = View[Floats]("decision_")
    alpha_ = View[Floats]("record_", lambda alpha: dense(alpha)[0 if alpha.shape[0] == 1 else slice(None)])
    certificate_ = View[Certificate]("record_")
    certificates_ = View[list[Certificate]]("record_", list)
    n_support_ = View[Ints]("decision_")
    support_ = View[Ints]("decision_")
    attempts_ = View[Sequence[Attempt]]("record_")
    backend_ = View[str]("record_")
    n_iter_ = View[Any]("record_")
    shadow_prices_ = View[list[Any]]("record_")
    shape_fit_ = View[tuple[int, ...]]("record_")

    @cached_property
    def decision_(self) -> DecisionFunction:
        """The fitted decision function. ``fit`` assigns it, so this body runs only for an unfitted model."""
        raise not_fitted(self)

    @property
    def record_(self) -> FitRecord | None:
        """How the fit went, or None for a model from a LIBSVM file.

        Its certificates hold only for the coefficients that the fit produced. A user can edit those arrays in place, so
        their checksum is compared here with the fit's, and an edited model gets a record that is not certified.
        """
        checksum, state = self.decision_.checksum(), vars(self)
        record: FitRecord | None = state["record_"]
        return record if record is None or state["_checksum"] == checksum else record.after_edit()

    @record_.setter
    def record_(self, record: FitRecord | None) -> None:
        vars(self).update(record_=record, _checksum=self.decision_.checksum())

    @property
    def unrefined_(self) -> str | None:
        """None if the model is the canonical optimum, the one that all backends give, and otherwise why it is not."""
        return cast(FitRecord, self.record_).unrefined

    @property
    def fit_status_(self) -> int:
        """0 if the model is certified, and otherwise 1."""
        return int(not self.certificate_.certified)

    @property
    def support_vectors_(self) -> Matrix:
        """The training rows that have an α above zero, or a coefficient in the decision function."""
        if (rows := self.decision_.support_vectors) is None:
            raise AttributeError("This model has no support_vectors_, since it keeps only w.")
        # The caller may edit these rows in place, so drop the cached kernel matrix, which holds their norms.
        vars(self.decision_).pop("_matrix", None)
        return as_sparse(rows) if sparse.issparse(rows) else as_given(rows)

    @property
    def dual_coef_(self) -> Matrix:
        """The support vectors' coefficients, in scikit-learn's layout."""
        decision = self.decision_
        return as_sparse(decision.dual_coef) if decision.sparse else decision.dual_coef

    @property
    def coef_(self) -> Matrix:
        """The weights w, with a row for each problem. Only a linear kernel has them, and they are read-only."""
        decision = self.decision_
        if not decision.kernel.is_linear:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if decision.sparse:
            coef = as_sparse(decision.implied_weights() if decision.coef is None else decision.coef)
        else:
            coef = np.asarray(decision.weights).view()
        (coef.data if decision.sparse else coef).flags.writeable = False
        return coef

    @property
    def _gamma(self) -> float:
        """γ as a number. Libraries that build on scikit-learn's SVMs read it, since no public attribute has it."""
        return float(self.decision_.kernel.gamma)

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        """The table of fitted attributes that a notebook shows, with the certificate's figures added.

        scikit-learn's own method would read every attribute, and so build huge ones such as the dense ``alpha_``.
        """
        every = {*dir(type(self)), *vars(self)} - _NOT_DISPLAYED
        names = {name for name in every if name.endswith("_") and not name.startswith("_")}
        if self.decision_.coef is None:
            names.discard("coef_")
        shown = SimpleNamespace(**{name: getattr(self, name) for name in names if hasattr(self, name)})
        table = cast(Any, BaseEstimator)._get_fitted_attr_html(shown, doc_link)
        for name in ("certified", "gap", "primal", "dual") if (record := self.record_) else ():
            value = getattr(record and record.certificate, name)
            table[f"certificate_.{name}"] = {"type_name": type(value).__name__, "value": value}
        return table

    def __sklearn_is_fitted__(self) -> bool:
        return "decision_" in vars(self)


def as_sparse(X: Matrix) -> Matrix:
    """``X`` as the kind of CSR that scikit-learn's ``sparse_interface`` setting asks for."""
    return (sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix)(X)


@with_parameters
class BaseSVM(FittedAttributes, Declared):
    """The base of every estimator. Its ``spec`` says which program to build.

    A model overrides ``_read`` if it reports something other than its program's w and b, as the ν models do, and
    ``_calibrated`` if it needs more than its scores to predict, such as Platt's sigmoids.
    """

    spec: ClassVar[ModelSpec]

    gamma: float | str = "scale"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and certify that it is optimal.

        Args:
            X: The rows, with shape (n_samples, n_features), as an array, a sparse matrix or a data frame. With
                ``kernel="precomputed"``, their kernel matrix.
            y: The targets, with shape (n_samples,).
            sample_weight: Each row's weight, at least 0. A weight of 2 equals a repeated row.

        Returns:
            This estimator. It warns with a ``ConvergenceWarning`` if the fit is not certified.
        """
        return self._fit(X, y, sample_weight)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: each for name, each in vars(self).items() if name not in _HOLDERS}
        fitted = to_plain(self.decision_, self.record_) if "decision_" in vars(self) else None
        return state | {"_fitted": fitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        fields = from_plain(plain) if (plain := state.pop("_fitted", None)) else old_fit(state, FIELDS)
        super().__setstate__(state)
        if fields is not None:
            self.decision_, self.record_ = from_fields(fields)

    def _fit(self, X: Any, y: Any, sample_weight: Any, sensitive: Any = None, groups: Any = None) -> Self:
        # ``validated`` sets this flag, to get the checked input without a solve.
        if vars(self).pop("_only_validate", False):
            raise _Validated(self._training(X, y, sample_weight, sensitive, groups))
        # BLAS's threads are limited before validation too, because after any call they busy-wait on the cores that the
        # solvers' threads need.
        with thread_limit():
            if is_dask(X):
                from dualsvm.estimators.distributed.fit import fit_on_dask

                return self._store(*fit_on_dask(self, X, y, sample_weight, sensitive, groups))
            training = self._training(X, y, sample_weight, sensitive, groups)
            solved = fit_all(self, training, self._settings(training), training.parameters.get("n_jobs"))
        return self._store(training, solved)

    def _begin(self, sensitive: Any, groups: Any) -> dict[str, Any]:
        """Forget the last fit, so that a fit that fails leaves no model, and return the checked parameters."""
        for name in _HOLDERS:
            vars(self).pop(name, None)
        parameters = self._parameters()
        check_parameters({k: each for k, each in parameters.items() if each is not self._defaults[k]})
        parameters["constraints"] = as_list(parameters.get("constraints"), parameters.get("regularizer"))
        warn_of_unused_groups(parameters["constraints"], sensitive)
        return parameters

    def _training(self, X: Any, y: Any, weight: Any, sensitive: Any = None, groups: Any = None) -> Training:
        """The validated input of ``fit``. This also sets ``n_features_in_`` and ``feature_names_in_``."""
        return training_of(self, self._begin(sensitive, groups), X, y, weight, sensitive, groups)

    def _settings(self, training: Training) -> Settings:
        return settings_of(training.parameters, int(np.count_nonzero(training.weight)))

    def _read(self, fit: Fit) -> Solved:
        """The answers of ``fit`` with the w and b that this model reports. By default they are the programs' own."""
        return fit.solved

    def _calibrated(self, fit: Fit, settings: Settings) -> Solved:
        """The answers of ``fit`` with whatever this model needs to predict beyond its scores. By default nothing."""
        return fit.solved

    def _store(self, training: Training, solved: list[Solved]) -> Self:
        """Set ``decision_`` and ``record_`` from ``solved``, and warn if the model is uncertified or constant."""
        decision, record = assembled(training, solved, only_w=self.spec.is_linear)
        if self.spec.is_linear and decision.support is not None:
            record = record.with_scale_of(training.X, decision.support, decision)
        self.decision_, self.record_ = decision, record
        if not record.certificate.certified:
            at_limit = any(each.results.at_limit.any() for each in solved)
            warn_caller(self._why_uncertified(record.certificate, at_limit), ConvergenceWarning)
        elif folds := sum(each.uncertified_folds for each in solved):
            cause = f"The probabilities may be off, since {folds} of the held-out fits behind them are not certified."
            warn_caller(f"{cause} Raise max_iter or time_limit, or scale the features.", ConvergenceWarning)
        elif self.spec.task != "none" and _is_constant(decision, record):
            remedy = "Check that the targets vary. Lower epsilon, if the model has one, or"
            if training.classes is not None:
                remedy = "If one class is rare, use class_weight='balanced'. Otherwise"
            if training.constraints or training.parameters.get("penalty") == "l1":
                remedy += " raise C against the penalty, relax any constraints, or"
            cause = "The model is constant: w = 0 is the optimum, so every row gets the same prediction."
            warn_caller(f"{cause} {remedy} try other features or another kernel.")
        return self

    def _why_uncertified(self, certificate: Certificate, at_limit: bool) -> str:
        """The warning for an uncertified fit: its cause and a remedy. ``at_limit`` says that a limit ended the solve.

        If ``max_iter`` was reached, the text starts as scikit-learn's warning does, since users' code filters on that.
        """
        cause = f"The fit is not certified: {certificate.reason}."
        if at_limit and 0 < self.max_iter <= np.max(self.n_iter_):
            advice = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
            cause = f"Solver terminated early (max_iter={self.max_iter}).  {advice} {cause}"
        if at_limit:
            return f"{cause} Raise max_iter or time_limit."
        if "indefinite" in str(certificate.reason) and np.isinf(certificate.w_error):
            return f"{cause} For a proof, use a semidefinite kernel, such as rbf."
        return f"{cause} Scale the features{', or lower C' * ('C' in self.spec.parameters)}."

    def _rows(self, X: Any) -> Matrix:
        """``X``, validated against what the fit saw."""
        return rows_to_predict(self, X, self.decision_.kernel)

    def _scores(self, X: Any) -> Floats:
        """The decision values, with a column for each problem."""
        return self.decision_.scores(self._rows(X))


_HOLDERS = ("decision_", "record_", "_checksum")
"""The attributes that hold a fit."""


def _is_constant(decision: DecisionFunction, record: FitRecord) -> bool:
    """Whether w is zero in every problem."""
    if decision.coef is not None:
        return not decision.coef.any()
    if decision.classes is None or len(decision.intercept) > 1:
        return not decision.dual_coef.any()
    # With two classes and a kernel, α may be above zero while w is 0. C-SVC's dual objective is Σα − ½‖w‖², so it then
    # equals Σα.
    total = record.alpha.sum()
    return bool(abs(total - record.certificate.dual) <= 1e-13 * total)


@with_parameters
class Constrained(BaseSVM):
    """An estimator whose w can be given side constraints and a regularizer, and whose intercept can be left out."""

    fit_intercept: bool = True
    constraints: Any = None
    regularizer: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, sensitive: Any = None) -> Self:
        """Fit the model, and certify that it is optimal.

        Args:
            X: The rows, with shape (n_samples, n_features), as an array, a sparse matrix, a data frame or a Dask
                collection. With ``kernel="precomputed"``, their kernel matrix.
            y: The targets, with shape (n_samples,).
            sample_weight: Each row's weight, at least 0. A weight of 2 equals a repeated row.
            sensitive: Each row's group, for a ``Parity`` constraint.

        Returns:
            This estimator. It warns with a ``ConvergenceWarning`` if the fit is not certified.
        """
        return self._fit(X, y, sample_weight, sensitive)


class _Validated(BaseException):
    """Carries the validated input out of ``fit``, to ``validated``.

    It is no ``Exception``, so that an ``except Exception`` in a subclass's own ``fit`` does not catch it.
    """


def validated(estimator: Model, X: Any, y: Any, **fit_params: Any) -> tuple[Model, Training]:
    """An unfitted copy of ``estimator``, and the validated input that its ``fit`` would solve on.

    A subclass's ``fit`` may set the kernel or transform X before it calls ours, so the copy's ``fit`` is run, and
    stopped as soon as ours has validated its input. The copy is shallow, because ``clone`` would drop what a subclass
    takes as ``**kwargs``.
    """
    if not isinstance(estimator, BaseSVM):
        kind = f"{type(estimator).__module__}.{type(estimator).__name__}"
        cause = f"Expected one of dualsvm's estimators, such as dualsvm.SVC, and got {kind}."
        remedy = "For a Pipeline, transform X first; for a search, give its best_estimator_."
        raise InputError(f"{cause} {remedy}")
    model = copy.copy(estimator)
    vars(model)["_only_validate"] = True
    if isinstance(state := vars(model).get("random_state"), np.random.RandomState):
        vars(model)["random_state"] = copy.deepcopy(state)  # Drawing a seed must not advance the caller's.
    given = {name: each for name, each in fit_params.items() if each is not None}
    try:
        model.fit(X, y, **given)
    except _Validated as stop:
        return model, stop.args[0]
    raise InputError(f"{type(estimator).__name__}.fit never calls the fit of its dualsvm base class.")


def build_problems(
    estimator: BaseSVM, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any
) -> list[Problem]:
    """The problems that ``estimator.fit`` would solve, without solving them.

    Args:
        estimator: One of dualsvm's estimators. It is not changed.
        X: The rows, as for ``fit``.
        y: The targets. A one-class model has none.
        sample_weight: As for ``fit``.
        **fit_params: Other arguments of ``fit``, such as ``sensitive``.

    Returns:
        A ``Problem`` for each entry of ``intercept_``: one for each pair of classes, one for each class in a
        ``LinearSVC`` of three or more, and otherwise one in all. ``multi_class="crammer_singer"`` always has a single
        one.
    """
    model, training = validated(estimator, X, y, sample_weight=sample_weight, **fit_params)
    each_alone = problem_sets(training, model._settings(training).matrix_rows, together=False)
    return [problem_set.build(model)[1] for problem_set in each_alone]


def takes_dask(method: Method) -> Method:
    """Let a method that treats each row on its own return a Dask array for Dask input."""

    @wraps(method)
    def wrapper(self: Any, X: Any) -> Any:
        if not is_dask(X):
            return method(self, X)
        from dualsvm.estimators.distributed.partitions import map_rows

        # The workers get a copy, which a later fit cannot change, with only the arrays that scoring reads.
        model = copy.copy(self)
        model.decision_, model.record_ = self.decision_.for_scoring(), None
        return map_rows(model, method.__name__, X)

    return cast(Method, wrapper)


def score_with(metric: str, predicted: Any, y: Any, sample_weight: Any) -> float:
    """The function of ``sklearn.metrics`` called ``metric``, on vectors of which any may be a Dask collection."""
    if any(map(is_dask, (predicted, y, sample_weight))):
        from dualsvm.estimators.distributed.partitions import gathered

        predicted, y, sample_weight = gathered(predicted, y, sample_weight)
    # The input checks of accuracy_score take as long as a small fit, and arrays of integers or booleans pass them all.
    is_plain = type(y) is np.ndarray and y.shape == predicted.shape and sample_weight is None
    if metric == "accuracy_score" and is_plain and y.dtype.kind in "biu" and predicted.dtype.kind in "biu":
        return int(np.count_nonzero(y == predicted)) / len(y)
    # sklearn.metrics is imported late, since it would add a fifteenth to the start-up time of a script that only fits
    # and predicts.
    with loading:
        from sklearn import metrics

    return float(vars(metrics)[metric](y, predicted, sample_weight=sample_weight))
