"""Where the estimators meet Dask collections. Nothing here imports Dask unless it is given one."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, wraps
from itertools import chain
from types import SimpleNamespace
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score

from dualsvm._util.arrays import Floats, Ints, Matrix
from dualsvm._util.threads import in_parallel, slices, thread_limit
from dualsvm.backends.table import with_added_backends
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators.decision import DecisionFunction
from dualsvm.estimators.declarations import BaseEstimator, View, require_fitted, with_parameters
from dualsvm.estimators.distributed import is_lazy
from dualsvm.estimators.old_pickles import migrated
from dualsvm.estimators.problems import Problem, ProblemSet, problem_sets, sets_sharing_blocks
from dualsvm.estimators.record import FitRecord, Solved, assembled, keeps_w
from dualsvm.estimators.sides import listed, warn_of_unused_groups
from dualsvm.estimators.specs import ModelSpec
from dualsvm.estimators.training import (
    Part,
    Training,
    checked_weights,
    encoded_classes,
    require_two_classes,
    settled_kernel,
)
from dualsvm.estimators.validation import (
    check_parameters,
    input_errors,
    rows_to_predict,
    settings_of,
    takes_kernel_matrix,
    training_data,
)
from dualsvm.matrices import dense
from dualsvm.problem.batch import Batch
from dualsvm.problem.certificate.verdict import DEFAULT_TOL, Certificate
from dualsvm.problem.kernels.functions import as_given
from dualsvm.problem.models import fixes_sum
from dualsvm.solve.choice import may_batch
from dualsvm.solve.result import Attempt, Results
from dualsvm.solve.route import solve
from dualsvm.solve.settings import Settings

Method = TypeVar("Method", bound=Callable[..., Any])


def lazy_for_dask(method: Method) -> Method:
    """Let a method that treats each row on its own return a Dask array for Dask input."""

    @wraps(method)
    def wrapper(self: Any, X: Any) -> Any:
        if not is_lazy(X):
            return method(self, X)
        from dualsvm.estimators.distributed.partitions import chunk_by_chunk

        # A copy is safe from a later fit, and need not take to the workers what scoring does not use.
        model = copy.copy(self)
        model.decision_, model.record_ = require_fitted(self)["decision_"].for_scoring(), None
        return chunk_by_chunk(model, method.__name__, X)

    return cast(Method, wrapper)


def score_with(metric: Callable[..., float], predicted: Any, y: Any, sample_weight: Any) -> float:
    """``metric`` of the predictions, after computing in one pass whichever of the three vectors are lazy."""
    if any(map(is_lazy, (predicted, y, sample_weight))):
        from dualsvm.estimators.distributed.partitions import gathered

        predicted, y, sample_weight = gathered(predicted, y, sample_weight)
    return float(metric(y, predicted, sample_weight=sample_weight))


# A classifier's default score.


def accuracy(y: Any, predicted: Any, sample_weight: Any = None) -> float:
    """``accuracy_score``. Its checks take as long as a small fit, and plain whole numbers would pass them all."""
    is_plain = type(y) is np.ndarray and y.shape == predicted.shape and sample_weight is None
    if is_plain and y.dtype.kind in "biu" and predicted.dtype.kind in "biu":
        return np.count_nonzero(y == predicted) / len(y)
    return float(accuracy_score(y, predicted, sample_weight=sample_weight))


# scikit-learn's fitted attributes and our own, as views of the two values that a fit leaves.

_NOT_DISPLAYED = {"alpha_", "attempts_", "certificate_", "certificates_", "decision_", "record_"}


class FittedAttributes:
    """What every fitted model shows. The annotations without a value are for type checkers."""

    decision_: DecisionFunction
    record_: FitRecord | None
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    intercept_ = View[Floats]("decision_")
    n_support_ = View[Ints]("decision_")
    support_ = View[Ints]("decision_")
    support_vectors_ = View[Matrix]("decision_", shown=lambda rows: in_sparse_interface(as_given(rows)))
    attempts_ = View[Sequence[Attempt]]("record_")
    backend_ = View[str]("record_")
    certificate_ = View[Certificate]("record_")
    fit_status_ = View[int]("record_")
    n_iter_ = View[Any]("record_")
    shadow_prices_ = View[list[Any]]("record_")
    shape_fit_ = View[tuple[int, ...]]("record_")
    unrefined_ = View[str | None]("record_", may_be_none=True)

    @property
    def certificates_(self) -> list[Certificate]:
        """A certificate for each problem, in the order of ``intercept_``."""
        if (record := require_fitted(self)["record_"]) is None:
            raise AttributeError("This model has no certificates_, since it was stored without.")
        return list(record.certificates)

    @property
    def alpha_(self) -> Floats:
        """The canonical α, exactly 0 or its bound where it is at one.

        The shape is (n_samples,) for two classes or one, (2, n_samples) for regression and
        (n_pairs, n_samples) for more classes.
        """
        alpha = dense(require_fitted(self)["record_"].alpha)
        return alpha[0] if len(alpha) == 1 else alpha

    @property
    def dual_coef_(self) -> Matrix:
        """The support vectors' coefficients, in scikit-learn's layout."""
        decision = require_fitted(self)["decision_"]
        return as_sparse(decision.dual_coef) if decision.sparse else decision.dual_coef

    @property
    def coef_(self) -> Matrix:
        """The weights w, with a row for each problem. Only a linear kernel has them, and they are read-only."""
        decision = require_fitted(self)["decision_"]
        if not decision.kernel.is_linear:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if decision.sparse:
            coef = as_sparse(decision.implied_weights() if decision.coef is None else decision.coef)
            coef.data.flags.writeable = False
        else:
            coef = decision.weights.view()
            coef.flags.writeable = False
        return coef

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        """The notebook's table, with the proof. scikit-learn would read every attribute, and some can be huge."""
        every = {*dir(type(self)), *vars(self)} - _NOT_DISPLAYED
        names = {name for name in every if name.endswith("_") and not name.startswith("_")}
        if self.decision_.coef is None:
            names.discard("coef_")
        shown = SimpleNamespace(**{name: getattr(self, name) for name in names if hasattr(self, name)})
        table = cast(Any, BaseEstimator)._get_fitted_attr_html(shown, doc_link)
        for name in ("certified", "gap", "primal", "dual") if self.record_ else ():
            value = getattr(self.certificate_, name)
            table[f"certificate_.{name}"] = {"type_name": type(value).__name__, "value": value}
        return table

    def __sklearn_is_fitted__(self) -> bool:
        return "decision_" in vars(self)


def as_sparse(X: Matrix) -> Matrix:
    """``X`` as the kind of CSR that scikit-learn's ``sparse_interface`` setting asks for."""
    return (sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix)(X)


def in_sparse_interface(X: Matrix) -> Matrix:
    return as_sparse(X) if sparse.issparse(X) else X


# What all estimators share: from data to problems, and from their answers to a fitted model.


@with_parameters
class BaseSVM(FittedAttributes, BaseEstimator):
    """The ``spec`` says which program to build. A fit leaves ``decision_`` and ``record_``; the rest are views."""

    spec: ClassVar[ModelSpec]

    kernel: str | Callable[[Any, Any], Any] = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = DEFAULT_TOL
    cache_size: float = 200
    verbose: bool | int = False
    max_iter: int = -1
    backend: str = "auto"
    backend_options: Mapping[str, Any] | None = None
    time_limit: float | None = None
    indefinite: str = "error"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit and certify."""
        return self._fit(X, y, sample_weight)

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn would read the signature at every ``get_params``, which takes as long as a small solve."""
        return list(cast(Any, super())._get_param_names())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = takes_kernel_matrix(self.kernel)
        tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrated(state))

    def _fit(self, X: Any, y: Any, sample_weight: Any, sensitive: Any = None) -> Self:
        if is_lazy(X):
            from dualsvm.estimators.distributed.fit import fit_lazily

            return self._store(*fit_lazily(self, self._begin(sensitive), X, y, sample_weight, sensitive))
        parameters = self._begin(sensitive)
        # From the start, since BLAS's threads spin for a while after any call, on the cores that ours need.
        with thread_limit():
            training = self._training(X, y, sample_weight, sensitive, parameters)
            solved = self._solve(training, self._settings(training, parameters), parameters.get("n_jobs"))
        return self._store(training, solved)

    def _solve(self, training: Training, settings: Settings, n_jobs: int | None) -> list[Solved]:
        parts = training.parts
        # The wall clock, since a worker on another machine shares no other.
        end = None if settings.time_limit is None else time.time() + settings.time_limit
        jobs = 1 if len(parts) == 1 else min(effective_n_jobs(n_jobs), len(parts))
        if jobs == 1:
            return self._solve_parts(training, parts, settings, end)
        # A few shares for each worker: enough to balance the load, without sending the data for every pair.
        shares = slices(len(parts), -(-len(parts) // (4 * jobs)))
        settings = settings if self.verbose else replace(settings, progress=None)
        solved = Parallel(jobs, prefer="threads" if may_batch(settings) else None)(
            delayed(with_added_backends(self._solve_parts))(training, parts[share], settings, end)
            for share in shares
        )
        return list(chain.from_iterable(solved))

    def _begin(self, sensitive: Any) -> dict[str, Any]:
        """The checked parameters. The model counts as unfitted from here until ``_store``."""
        for name in "decision_", "record_":
            self.__dict__.pop(name, None)
        parameters: dict[str, Any] = {name: getattr(self, name) for name in self._get_param_names()}
        check_parameters(parameters)
        parameters["constraints"] = listed(parameters.get("constraints"))
        warn_of_unused_groups(parameters["constraints"], sensitive)
        return parameters

    def _training(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        sensitive: Any = None,
        parameters: dict[str, Any] | None = None,
    ) -> Training:
        parameters, classes, factors = parameters or self._begin(sensitive), None, None
        with input_errors():
            X, y = training_data(self, X, y)
            if self.spec.task == "classes" and sample_weight is not None:
                require_two_classes(y, sample_weight, parameters)
            weight = row_weight = checked_weights(sample_weight, X.shape[0])
            if self.spec.task == "classes":
                classes, factors, y = encoded_classes(y, row_weight, parameters)
                row_weight = row_weight * (y >= 0)
                weight = row_weight * factors[y]
            else:
                y = np.asarray(y, dtype=np.float64)
        kernel, names = settled_kernel(parameters, X, row_weight), vars(self).get("feature_names_in_")
        return Training(
            X,
            y,
            row_weight,
            weight,
            kernel,
            classes,
            class_weight=factors,
            constraints=parameters["constraints"],
            sensitive=sensitive,
            names=names,
            sum_is_fixed=not kernel.semidefinite and fixes_sum(self.spec.builder_for(self)),
        )

    def _settings(self, training: Training, parameters: dict[str, Any] | None = None) -> Settings:
        return settings_of(parameters or self.get_params(deep=False), int(np.count_nonzero(training.weight)))

    def _problem_sets(
        self, training: Training, parts: list[Part], settings: Settings, together: bool
    ) -> Iterator[ProblemSet]:
        return problem_sets(training, parts, self.indefinite, settings.matrix_rows, together)

    def _batch(self, problem_set: ProblemSet) -> tuple[Batch, Problem]:
        return problem_set.batch(self.spec.builder_for(self), self.spec.fits_on_dask)

    def _solve_parts(
        self, training: Training, parts: list[Part], settings: Settings, end: float | None
    ) -> list[Solved]:
        def left() -> Settings:
            return settings if end is None else replace(settings, time_limit=max(end - time.time(), 0.0))

        def solve_set(problem_set: ProblemSet) -> Solved:
            batch, problem = self._batch(problem_set)
            found = solve(batch, left(), carry_w=keeps_w(training))
            read = self._read(Solved.of(batch, problem, found), problem_set, batch, found)
            return self._calibrated(read, problem_set, batch, found, left())

        if len(parts) > 1 and may_batch(settings):
            with thread_limit() as cores:
                if sharing := sets_sharing_blocks(training, parts, settings.matrix_rows, cores):
                    return in_parallel(solve_set, sharing)
        return list(map(solve_set, self._problem_sets(training, parts, settings, together=True)))

    def _read(self, solved: Solved, problem_set: ProblemSet, batch: Batch, found: Results) -> Solved:
        """``solved``, as this model reports it."""
        return solved

    def _calibrated(
        self, solved: Solved, problem_set: ProblemSet, batch: Batch, found: Results, settings: Settings
    ) -> Solved:
        """``solved``, with what this model needs to give probabilities."""
        return solved

    def _store(self, training: Training, solved: list[Solved]) -> Self:
        decision, record = assembled(training, solved, only_w=self.spec.is_linear)
        self.decision_, self.record_ = decision, record
        if not record.certificate.certified:
            message = self._shortfall(record.certificate, any(each.at_limit for each in solved))
            warn_caller(message, ConvergenceWarning)
        elif unproven := sum(each.unproven_folds for each in solved):
            message = (
                f"The probabilities may be off, since {unproven} of the held-out fits behind them are not "
                "certified. Raise max_iter or time_limit if they are set, or scale the features."
            )
            warn_caller(message, ConvergenceWarning)
        return self

    def _shortfall(self, certificate: Certificate, at_limit: bool) -> str:
        """Why the fit is not certified, and the remedy. At ``max_iter`` it starts as scikit-learn's warning does."""
        cause = f"The fit is not certified: {certificate.reason}."
        if at_limit and self.max_iter > 0 and np.max(self.n_iter_) >= self.max_iter:
            return (
                f"Solver terminated early (max_iter={self.max_iter}).  Consider pre-processing your data with "
                f"StandardScaler or MinMaxScaler. {cause} Raise max_iter or time_limit."
            )
        if at_limit:
            return f"{cause} Raise max_iter or time_limit."
        if self.indefinite == "local" and np.isinf(certificate.w_error):
            return f"{cause} For a proof, use a semidefinite kernel, such as rbf."
        return f"{cause} Scale the features{', or lower C' * ('C' in self.spec.parameters)}."

    def _rows(self, X: Any) -> Matrix:
        return rows_to_predict(self, X, require_fitted(self)["decision_"].kernel)

    def _scores(self, X: Any) -> Floats:
        """The decision values, with a column for each problem."""
        rows = self._rows(X)
        return self.decision_.scores(rows)


@with_parameters
class Constrained(BaseSVM):
    """An estimator whose w can be given side constraints, and whose intercept can be left out."""

    __metadata_request__fit: ClassVar = {"sensitive": True}

    fit_intercept: bool = True
    constraints: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, sensitive: Any = None) -> Self:
        """Fit and certify. ``sensitive`` flags the rows of one group, for a ``Parity`` constraint."""
        return self._fit(X, y, sample_weight, sensitive)


def build_problems(
    estimator: BaseSVM, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any
) -> list[Problem]:
    """The problems that ``estimator.fit`` would solve, in the order of ``intercept_``. The estimator is not changed."""
    if not isinstance(estimator, BaseSVM):
        raise InputError(
            f"Expected one of dualsvm's estimators, such as dualsvm.SVC, and got {type(estimator)}."
        )
    model = clone(estimator)
    training = model._training(X, y, sample_weight, **fit_params)
    each_alone = model._problem_sets(training, training.parts, model._settings(training), together=False)
    return [model._batch(problem_set)[1] for problem_set in each_alone]
