"""``SVCCV`` and ``SVRCV``: a grid search that shares its kernels and starts each solve from its neighbour."""

import time
from collections.abc import Mapping
from copy import copy
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from dualsvm._util.arrays import Floats
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.classifiers import SVC
from dualsvm.estimators.declarations import with_parameters
from dualsvm.estimators.parameters import check_parameters
from dualsvm.estimators.regressors import SVR
from dualsvm.estimators.typed_bases import BaseEstimator, ClassifierMixin, RegressorMixin, available_if
from dualsvm.estimators.validation import takes_kernel_matrix
from dualsvm.problem.certificate import Certificate
from dualsvm.selection import results
from dualsvm.selection.cross_validation import cross_validated
from dualsvm.selection.folds import Rows, splits_of
from dualsvm.selection.grid import grid_of
from dualsvm.selection.scoring import Scorer

_OWN = ("Cs", "gammas", "epsilons", "cv", "scoring", "n_jobs")
"""The search's parameters. It hands all others to its model."""


class _Found:
    """What a fit leaves, for type checkers. In ``Search`` itself they would take these for parameters."""

    C_: float
    gamma_: float | None
    epsilon_: float
    best_estimator_: Any
    n_features_in_: int
    feature_names_in_: Any


@with_parameters
class Search(_Found, BaseEstimator):
    """What the two searches share. They predict with the best candidate, fitted on all rows."""

    __metadata_request__fit: ClassVar = {"sensitive": True}
    _model: ClassVar[type[BaseSVM]]

    Cs: Any = None
    gammas: Any = None
    cv: Any = 5
    scoring: Any = None
    n_jobs: int | None = None

    kernel: Any = BaseSVM.kernel
    degree: int = BaseSVM.degree
    coef0: float = BaseSVM.coef0
    shrinking: bool = BaseSVM.shrinking
    tol: float = BaseSVM.tol
    cache_size: float = BaseSVM.cache_size
    verbose: bool | int = BaseSVM.verbose
    max_iter: int = BaseSVM.max_iter
    backend: str = BaseSVM.backend
    backend_options: Mapping[str, Any] | None = None
    time_limit: float | None = None
    indefinite: str = BaseSVM.indefinite
    fit_intercept: bool = True
    constraints: Any = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, sensitive: Any = None
    ) -> Self:
        """Score every candidate, and fit the best on all rows.

        Args:
            X: The rows.
            y: The targets.
            sample_weight: It counts in the fits and, as in ``GridSearchCV``, in the scores.
            groups: For a splitter that keeps groups together.
            sensitive: For a ``Parity`` constraint.
        """
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        check_parameters({"n_jobs": self.n_jobs})
        template, parameters = self._template(), self.get_params(deep=False)
        rows = Rows.checked(template, X, y, sample_weight, sensitive)
        axes = {
            name: parameters[f"{name}s"] for name in ("C", "gamma", "epsilon") if f"{name}s" in parameters
        }
        grid = grid_of(axes, rows.training)
        models = [copy(template) for _ in grid]
        for model, candidate in zip(models, grid, strict=True):
            # set_params reads the signature, which takes as long as a solve.
            model.__dict__.update(candidate)
        scorer = Scorer.checked(self.scoring, template, rows.training, sample_weight is not None)
        outcomes = self._outcomes(models, rows, scorer, groups)
        table = results.cv_results(grid, outcomes)
        best = int(table["rank_test_score"].argmin())
        results.warn_of_bad_fits(outcomes)
        results.warn_of_edges(grid, table["mean_test_score"], best)

        began = time.perf_counter()
        self.best_estimator_ = clone(models[best]).fit(X, y, sample_weight, sensitive)
        self.refit_time_, self.n_splits_ = time.perf_counter() - began, len(outcomes[0])
        self.cv_results_, self.best_index_, self.best_params_ = table, best, grid[best]
        self.best_score_, self.scorer_ = float(table["mean_test_score"][best]), scorer
        self.__dict__.update({f"{name}_": grid[best].get(name) for name in axes})
        shown = ("n_features_in_", "feature_names_in_")
        self.__dict__.update(
            {name: value for name, value in vars(self.best_estimator_).items() if name in shown}
        )
        return self

    def predict(self, X: Any) -> Any:
        """The best model's predictions."""
        return self._best.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The best model's score by ``scoring``: its accuracy or R² if that is None."""
        if self.scoring is None:
            return float(self._best.score(X, y, sample_weight))
        weight = None if sample_weight is None else np.asarray(sample_weight)
        return self.scorer_(self._best, X, np.ravel(y), weight)

    @property
    def certificate_(self) -> Certificate:
        """The best model's proof of optimality."""
        return cast(Certificate, self._best.certificate_)

    @property
    def n_iter_(self) -> Any:
        """The best model's iterations."""
        return self._best.n_iter_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise, tags.input_tags.sparse = takes_kernel_matrix(self.kernel), True
        return tags

    @property
    def _best(self) -> Any:
        if "best_estimator_" not in vars(self):
            check_is_fitted(self)
        return self.best_estimator_

    def _template(self) -> BaseSVM:
        return self._model(
            **{name: value for name, value in self.get_params(deep=False).items() if name not in _OWN}
        )

    def _outcomes(self, models: list[BaseSVM], rows: Rows, scorer: Scorer, groups: Any) -> results.Outcomes:
        if not (isinstance(self.cv, str) and self.cv == "loo"):
            return cross_validated(
                models,
                rows,
                splits_of(self.cv, rows, groups),
                scorer,
                needs_model=scorer.needs_model,
                any_thread=scorer.is_quick,
                n_jobs=self.n_jobs,
            )
        if groups is not None:
            raise InputError(
                "cv='loo' has no use for groups. To leave out each group, use cv=LeaveOneGroupOut()."
            )
        results.check_for_leaving_out(rows, scorer)
        return results.by_leaving_out(models, rows, scorer, self.n_jobs)


def _has_probabilities(search: "SVCCV") -> bool:
    return hasattr(search._template(), "predict_proba")


@with_parameters
class SVCCV(ClassifierMixin, Search):
    """``SVC`` with C and γ chosen by cross-validation. Its other parameters are ``SVC``'s.

    The scores are those of ``GridSearchCV(SVC(), ...)`` on the same folds. A tie goes to the first candidate.

    Attributes:
        Cs: The values of C, or how many to take from the default range, which follows the data's scale.
        gammas: The same for γ. The default has five, from 1/16 to 16 times ``gamma="scale"``.
        cv: A number of folds, a splitter, a list of splits, or ``"loo"`` for ``leave_one_out``.
        scoring: A scorer's name, or a function of the estimator, X and y. The default is accuracy.
        n_jobs: How many workers joblib uses. The compiled solver uses all cores without it.
        verbose: Show on stderr which candidate is being solved.
        C_: The best C.
        gamma_: The best γ, or None if the kernel has none.
        best_params_: Both, in a dict.
        best_score_: Their mean score on the held-out rows.
        best_estimator_: The ``SVC`` with them, fitted on all rows.
        cv_results_: A table for ``pandas.DataFrame``, with the keys of ``GridSearchCV`` and ``uncertified``.
    """

    _model = SVC

    class_weight: Any = None
    probability: bool = False
    decision_function_shape: str = SVC.decision_function_shape
    break_ties: bool = False
    random_state: Any = None

    score = Search.score

    @property
    def classes_(self) -> Any:
        return self._best.classes_

    def decision_function(self, X: Any) -> Floats:
        """The best model's decision values."""
        return self._best.decision_function(X)  # type: ignore[no-any-return]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """The best model's probabilities, with ``probability=True``."""
        return self._best.predict_proba(X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Any:
        """Their logarithms."""
        return self._best.predict_log_proba(X)


@with_parameters
class SVRCV(RegressorMixin, Search):
    """``SVR`` with C, γ and ε chosen by cross-validation, by R² unless ``scoring`` is given. See ``SVCCV``.

    Attributes:
        epsilons: The values of ε, or how many. The default is 0.02, 0.1 and 0.5 of the target's standard deviation.
        epsilon_: The best ε.
    """

    _model = SVR

    epsilons: Any = None

    score = Search.score
