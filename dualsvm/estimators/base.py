"""What all estimators share: from data to problems, and from their answers to a fitted model."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning

from dualsvm.arrays import Floats, Matrix
from dualsvm.certificate.verdict import DEFAULT_TOL
from dualsvm.errors import InputError
from dualsvm.estimators.decision import DecisionFunction
from dualsvm.estimators.declarations import View, require_fitted, with_parameters
from dualsvm.estimators.lazy import is_lazy
from dualsvm.estimators.old_pickles import migrated
from dualsvm.estimators.parameters import check_parameters, input_errors, settings_of
from dualsvm.estimators.problems import Problem
from dualsvm.estimators.record import FitRecord, Solved, assembled
from dualsvm.estimators.sides import constrained, listed, warn_of_unused_groups
from dualsvm.estimators.training import Part, Training, checked_weights, encoded_classes, settled_kernel
from dualsvm.estimators.validation import rows_to_predict, takes_kernel_matrix, training_data
from dualsvm.kernels.operators import KernelOperator
from dualsvm.matrices import dense
from dualsvm.solve.dispatch import solve
from dualsvm.solve.result import Result
from dualsvm.solve.settings import Settings
from dualsvm.specs import ModelSpec


@with_parameters
class BaseSVM(BaseEstimator):  # type: ignore[misc]
    """The ``spec`` says which program to build. A fit leaves ``decision_`` and ``record_``; the rest are views."""

    spec: ClassVar[ModelSpec]

    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = DEFAULT_TOL
    cache_size: float = 200
    verbose: bool = False
    max_iter: int = -1
    backend: str = "auto"
    backend_options: Mapping[str, Any] | None = None
    time_limit: float | None = None
    indefinite: str = "error"

    intercept_ = View("decision_")
    n_support_ = View("decision_")
    support_ = View("decision_")
    support_vectors_ = View("decision_")
    attempts_ = View("record_")
    backend_ = View("record_")
    certificate_ = View("record_")
    certificates_ = View("record_")
    fit_status_ = View("record_")
    n_iter_ = View("record_")
    shadow_prices_ = View("record_")
    shape_fit_ = View("record_")
    unrefined_ = View("record_", may_be_none=True)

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
        return sparse.csr_matrix(decision.dual_coef) if decision.sparse else decision.dual_coef

    @property
    def coef_(self) -> Matrix:
        """The weights w, with a row for each problem. Only a linear kernel has them."""
        decision = require_fitted(self)["decision_"]
        if not decision.kernel.is_linear:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if decision.sparse:
            return sparse.csr_matrix(decision.implied_weights() if decision.coef is None else decision.coef)
        return decision.weights

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit and certify."""
        return self._fit(X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = takes_kernel_matrix(self.kernel)
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "decision_" in vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrated(state))

    def _fit(self, X: Any, y: Any, sample_weight: Any, sensitive: Any = None) -> Self:
        if is_lazy(X):
            from dualsvm.estimators.lazy_fit import fit_lazily

            return self._store(*fit_lazily(self, self._begin(sensitive), X, y, sample_weight, sensitive))
        training = self._training(X, y, sample_weight, sensitive)
        settings, parts = self._settings(training), training.parts
        # The wall clock, since a worker on another machine shares no other.
        end = None if settings.time_limit is None else time.time() + settings.time_limit
        jobs = 1 if len(parts) == 1 else min(effective_n_jobs(self.n_jobs), len(parts))
        if jobs == 1:
            return self._store(training, self._solve_parts(training, parts, settings, end))
        # A few batches for each worker: enough to balance the load, without sending the data for every pair.
        batches = [parts[first :: 4 * jobs] for first in range(min(4 * jobs, len(parts)))]
        settings = settings if self.verbose else replace(settings, progress=None)
        solved = Parallel(jobs)(
            delayed(self._solve_parts)(training, batch, settings, end) for batch in batches
        )
        return self._store(training, [solved[k % len(batches)][k // len(batches)] for k in range(len(parts))])

    def _begin(self, sensitive: Any) -> dict[str, Any]:
        """The checked parameters. The model counts as unfitted from here until ``_store``."""
        for name in "decision_", "record_":
            self.__dict__.pop(name, None)
        parameters: dict[str, Any] = self.get_params(deep=False)
        check_parameters(parameters)
        parameters["constraints"] = listed(parameters.get("constraints"))
        warn_of_unused_groups(parameters["constraints"], sensitive)
        return parameters

    def _training(self, X: Any, y: Any, sample_weight: Any, sensitive: Any = None) -> Training:
        parameters, classes, factors = self._begin(sensitive), None, None
        with input_errors():
            X, y = training_data(self, X, y)
            weight = row_weight = checked_weights(sample_weight, X.shape[0])
            if self.spec.task == "classes":
                classes, factors, y = encoded_classes(y, row_weight, parameters)
                row_weight = row_weight * (y >= 0)
                weight = row_weight * factors[y]
            else:
                y = np.asarray(y, dtype=np.float64)
        kernel, names = settled_kernel(parameters, X, row_weight), vars(self).get("feature_names_in_")
        return Training(
            X, y, row_weight, weight, kernel, classes, factors, parameters["constraints"], sensitive, names
        )

    def _settings(self, training: Training) -> Settings:
        return settings_of(self.get_params(deep=False), job_size=int(np.count_nonzero(training.weight)))

    def _problem(
        self, training: Training, part: Part, settings: Settings, points: KernelOperator | None = None
    ) -> Problem:
        rows, y = training.rows_and_targets(part)
        points = points or training.points(rows, self.indefinite == "shift", settings.matrix_rows)
        with np.errstate(over="ignore"):
            program = self.spec.builder_for(self)(points, y, training.weight[rows])
        program, sides = constrained(program, training, rows)
        classes = None if part is None else tuple(training.classes[list(part)].tolist())
        return Problem(program, rows, len(training.weight), training.kernel, classes, sides)

    def _solve_parts(
        self, training: Training, parts: list[Part], settings: Settings, end: float | None
    ) -> list[Solved]:
        solved = []
        for part in parts:
            problem = self._problem(training, part, settings)
            left = None if end is None else max(end - time.time(), 0.0)
            result = solve(problem.program, replace(settings, time_limit=left))
            solved.append(self._read(problem, result).without_spare_w(problem, training))
        return solved

    def _read(self, problem: Problem, result: Result) -> Solved:
        solution = result.solution
        alpha, coefficients = problem.row_alpha(solution), problem.coefficients(solution)
        used = np.flatnonzero(alpha.any(axis=0) | (coefficients != 0))
        return Solved(
            problem.rows[used], alpha[:, used], coefficients[used], solution.w, solution.b,
            problem.sides.shadow_prices(solution.alpha) if problem.sides else [],
            result.certificate, result.backend, result.attempts, result.iterations, result.unrefined, result.at_limit,
        )  # fmt: skip

    def _store(self, training: Training, solved: list[Solved]) -> Self:
        decision, record = assembled(training, solved)
        self.decision_: DecisionFunction = decision
        self.record_: FitRecord | None = record
        if not record.certificate.certified:
            remedy = (
                "Scale the features, or lower C." if "C" in self.spec.parameters else "Scale the features."
            )
            if any(each.at_limit for each in solved):
                remedy = "Raise max_iter or time_limit."
            message = f"The fit is not certified: {record.certificate.reason}. {remedy}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return self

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
    settings = model._settings(training)
    return [model._problem(training, part, settings) for part in training.parts]
