"""What the five estimators share: from data to problems, and from answers to attributes and scores."""

import time
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from dualsvm.arrays import Floats, Ints, Matrix
from dualsvm.estimators.lazy import is_lazy, refuse_lazy
from dualsvm.estimators.parameters import check_parameters, input_errors, settings_of
from dualsvm.estimators.problems import Problem
from dualsvm.estimators.sides import constrained, listed, warn_of_unused_groups
from dualsvm.estimators.training import Training, checked_weights, settled_kernel
from dualsvm.estimators.validation import validated
from dualsvm.kernels import Kernel
from dualsvm.kernels.matrix import KernelMatrix
from dualsvm.problem.certificate import Certificate
from dualsvm.problem.matrices import best_layout, dense
from dualsvm.problem.points import Points
from dualsvm.problem.program import Program
from dualsvm.solve.dispatch import solve
from dualsvm.solve.result import Attempt, Result
from dualsvm.solve.settings import Settings
from dualsvm.specs import ModelSpec

Part = tuple[int, int] | None
"""Which of a model's problems is meant: a pair of positions in ``classes_``, or None if there is only one."""


@dataclass(frozen=True)
class Fitted:
    """What is kept of one solved problem: its support vectors' rows, and their α and coefficients."""

    support: Ints
    alpha: Floats
    coefficients: Floats
    w: Floats | None
    b: float
    half_width: float | None
    shadow_prices: list[Floats]
    certificate: Certificate
    backend: str
    attempts: tuple[Attempt, ...]
    iterations: int
    unrefined: str | None
    at_limit: bool


class BaseSVM(BaseEstimator):  # type: ignore[misc]
    """A subclass says which program to build. It holds no solver code."""

    spec: ClassVar[ModelSpec]
    kernel: Any
    indefinite: str
    intercept_: Floats

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _program(self, points: Points, y: Floats, weight: Floats) -> Program:
        program: Program = self.spec.program(self, points, y, weight)
        return program

    def _parts(self) -> list[Part]:
        return [None]

    def _rows_and_targets(self, training: Training, part: Part) -> tuple[Ints, Floats]:
        rows = np.flatnonzero(training.weight)
        return rows, training.y[rows]

    def _targets_and_weights(self, y: Any, row_weight: Floats) -> tuple[Any, Floats]:
        """The targets as the programs need them, and each row's full weight."""
        return np.asarray(y, dtype=np.float64), row_weight

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    def __getstate__(self) -> dict[str, Any]:
        """Lazy support vectors are left out, since they refer to data on a cluster."""
        return {name: value for name, value in super().__getstate__().items() if not is_lazy(value)}

    def _fit(self, X: Any, y: Any, sample_weight: Any, sensitive: Any = None) -> Self:
        if is_lazy(X):
            from dualsvm.estimators.lazy_fit import fit_lazily

            warn_of_unused_groups(getattr(self, "constraints", None), sensitive)
            return self._store(*fit_lazily(self, X, y, sample_weight, sensitive))
        training = self._training(X, y, sample_weight, sensitive)
        settings, parts = self._settings(training), self._parts()
        # The wall clock, since a worker on another machine shares no other.
        end = None if settings.time_limit is None else time.time() + settings.time_limit
        jobs = min(effective_n_jobs(getattr(self, "n_jobs", None)), len(parts))
        if jobs == 1:
            return self._store(training, self._solve_parts(training, parts, settings, end))
        # A few batches for each worker: enough to balance the load, without sending the data for every pair.
        batches = [parts[first :: 4 * jobs] for first in range(min(4 * jobs, len(parts)))]
        settings = settings if self.verbose else replace(settings, progress=None)
        solved = Parallel(jobs)(
            delayed(self._solve_parts)(training, batch, settings, end) for batch in batches
        )
        return self._store(training, [solved[k % len(batches)][k // len(batches)] for k in range(len(parts))])

    def _training(self, X: Any, y: Any, sample_weight: Any, sensitive: Any = None) -> Training:
        """Check the parameters and the data. The model counts as unfitted from here until ``_store``."""
        refuse_lazy(X)
        if hasattr(self, "intercept_"):
            del self.intercept_
        parameters = self.get_params(deep=False)
        check_parameters(parameters)
        warn_of_unused_groups(parameters.get("constraints"), sensitive)
        with input_errors():
            X, y = validated(self, X, y, reset=True)
            row_weight = checked_weights(sample_weight, X.shape[0])
            y, weight = self._targets_and_weights(y, row_weight)
        row_weight = row_weight * (weight > 0)
        return Training(X, y, row_weight, weight, settled_kernel(parameters, X, row_weight), sensitive)

    def _settings(self, training: Training) -> Settings:
        return settings_of(self.get_params(deep=False), job_size=int(np.count_nonzero(training.weight)))

    def _problem(
        self, training: Training, part: Part, settings: Settings, points: Points | None = None
    ) -> Problem:
        rows, y = self._rows_and_targets(training, part)
        points = points or training.points(rows, self.indefinite == "shift", settings.matrix_rows)
        with np.errstate(over="ignore"):
            program, sides = self._program(points, y, training.weight[rows]), None
        if constraints := listed(getattr(self, "constraints", None)):
            names, flip = getattr(self, "feature_names_in_", None), len(getattr(self, "classes_", ())) > 2
            program, sides = constrained(program, constraints, training, rows, names, flip)
        classes = None if part is None else tuple(self.classes_[list(part)].tolist())
        return Problem(program, rows, len(training.weight), training.kernel, classes, sides)

    def _solve_parts(
        self, training: Training, parts: list[Part], settings: Settings, end: float | None
    ) -> list[Fitted]:
        fitted = []
        for part in parts:
            problem = self._problem(training, part, settings)
            left = None if end is None else max(end - time.time(), 0.0)
            fitted.append(self._read(problem, solve(problem.program, replace(settings, time_limit=left))))
        return fitted

    def _read(self, problem: Problem, result: Result) -> Fitted:
        solution = result.solution
        alpha, coefficients = problem.row_alpha(solution), problem.coefficients(solution)
        used = np.flatnonzero(alpha.any(axis=0) | (coefficients != 0))
        return Fitted(
            problem.rows[used], alpha[:, used], coefficients[used], solution.w, solution.b,
            solution.half_width if len(solution.multipliers) == 2 else None,
            problem.sides.shadow_prices(solution.alpha) if problem.sides else [],
            result.certificate, result.backend, result.attempts, result.iterations, result.unrefined, result.at_limit,
        )  # fmt: skip

    def _store(self, training: Training, fitted: list[Fitted]) -> Self:
        X, count = training.X, len(training.weight)
        self._kernel: Kernel = training.kernel
        self._sparse = sparse.issparse(X) and not callable(self.kernel)
        self._alpha = sparse.vstack(
            [_spread(each.alpha, each.support, count) for each in fitted], format="csr"
        )
        self.shape_fit_ = X.shape
        self.certificates_ = [each.certificate for each in fitted]
        self.certificate_ = max(self.certificates_, key=lambda certificate: certificate.badness)
        self.backend_ = Counter(each.backend for each in fitted).most_common(1)[0][0]
        self.attempts_ = [attempt for each in fitted for attempt in each.attempts]
        self.unrefined_ = next((each.unrefined for each in fitted if each.unrefined), None)
        self.fit_status_ = int(not self.certificate_.certified)
        prices = zip(*(each.shadow_prices for each in fitted), strict=True)
        self.shadow_prices_ = [each[0][()] if len(each) == 1 else np.array(each) for each in prices]
        self._store_coefficients(training, fitted)
        self.support_vectors_ = np.empty((0, 0)) if self.kernel == "precomputed" else X[self.support_]
        if not self.certificate_.certified:
            remedy = "Scale the features, or lower C." if hasattr(self, "C") else "Scale the features."
            if any(each.at_limit for each in fitted):
                remedy = "Raise max_iter or time_limit."
            message = f"The fit is not certified: {self.certificate_.reason}. {remedy}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return self

    def _store_coefficients(self, training: Training, fitted: list[Fitted]) -> None:
        (only,) = fitted
        self.support_: Ints = only.support.astype(np.int32)
        self.n_support_: Ints = np.array([len(only.support)], dtype=np.int32)
        self.n_iter_: Any = max(only.iterations, 1)
        self._dual_coef = only.coefficients[None, :]
        self._coef = None if only.w is None else only.w[None, :]
        self.intercept_ = np.array([only.b])

    @property
    def alpha_(self) -> Floats:
        """The canonical α, exactly 0 or its bound where it is at one.

        The shape is (n_samples,) for two classes or one, (2, n_samples) for regression and
        (n_pairs, n_samples) for more classes.
        """
        check_is_fitted(self)
        alpha = dense(self._alpha)
        return alpha[0] if len(alpha) == 1 else alpha

    @property
    def dual_coef_(self) -> Matrix:
        """The support vectors' coefficients, in scikit-learn's layout."""
        check_is_fitted(self)
        return sparse.csr_matrix(self._dual_coef) if self._sparse else self._dual_coef

    @property
    def coef_(self) -> Matrix:
        """The weights w, with a row for each problem. Only a linear kernel has them."""
        check_is_fitted(self)
        if self._coef is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        return sparse.csr_matrix(self._coef) if self._sparse else self._coef

    def _scores(self, X: Any) -> Floats:
        """The decision values, with a column for each problem."""
        check_is_fitted(self)
        with input_errors():
            X, _ = validated(self, X, None, reset=False)
        if self._coef is not None:
            return np.asarray(X @ self._coef.T + self.intercept_)
        vectors, columns = self.support_vectors_, np.arange(self._dual_coef.shape[1])
        if self._kernel.name == "precomputed":
            columns = self.support_.astype(np.intp)
        elif self._kernel.function is None:
            X, vectors = best_layout(X), best_layout(vectors)
        matrix = self._kernel.matrix(X, vectors)
        return self._kernel_scores(matrix, np.arange(X.shape[0]), columns) + self.intercept_

    def _kernel_scores(self, matrix: KernelMatrix, rows: Ints, columns: Ints) -> Floats:
        return matrix.times(rows, columns, self._dual_coef[0])[:, None]


def _spread(alpha: Floats, support: Ints, count: int) -> Matrix:
    index = np.int32 if len(alpha) * count < 2**31 else np.int64
    starts, columns = np.arange(len(alpha) + 1, dtype=index) * len(support), support.astype(index)
    return sparse.csr_array((alpha.ravel(), np.tile(columns, len(alpha)), starts), shape=(len(alpha), count))
