"""``SVCCV`` and ``SVRCV``: the grid that they try, their table of results, and the estimators themselves.

The default grid follows the data's scale, so a change of units changes no score. A candidate is one combination of C, γ
and ε from the grid. In ``outcomes[k][split]``, a ``FoldFit`` holds candidate k's score, times and any failure on that
split.
"""

import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import product
from numbers import Integral
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.utils.metadata_routing import get_routing_for_object

from dualsvm._util import Floats
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators import SVC, BaseSVM, Training, check_parameters, declarations, with_values
from dualsvm.estimators.declarations import Declared, available_if, not_fitted, public, with_parameters
from dualsvm.estimators.regressors import SVR
from dualsvm.selection.cross_validation import CVData, FoldFits, cross_validated, splits_of
from dualsvm.selection.influence import by_leaving_out
from dualsvm.selection.scoring import Scorer

_RANGES = {"C": (1 / 16, 256, 7), "epsilon": (0.02, 0.5, 3), "gamma": (1 / 16, 16, 5)}
"""Each parameter's default grid, as (least, greatest, number of values). The values are evenly spaced on a log scale,
and are multiples of the data's natural scale for that parameter, which ``_unit`` gives.
"""
_SAMPLE = 2000
"""The variance in the kernel's feature space, which scales the default Cs, is taken over at most this many rows."""
_SAME_SCORE = 1e-10
"""Two mean scores count as equal if they differ by at most this share of their size, which is rounding error."""


def grid_of(given: Mapping[str, Any], training: Training) -> list[dict[str, Any]]:
    """Every combination of the parameters' values, in the order of ``GridSearchCV``.

    Args:
        given: For C, gamma and perhaps epsilon: the values, how many to take from the default range, or None for the
            default grid.
        training: The validated data, with the kernel that ``gamma="scale"`` gives.
    """
    names, kernel = sorted(given), training.kernel
    if "gamma" not in kernel.parameters:
        names.remove("gamma")
        if given["gamma"] is not None:
            raise InputError(f"The {kernel.name} kernel has no use for gammas. Leave them out.")
    axes = [_values(name, given[name], training) for name in names]
    return [dict(zip(names, values, strict=True)) for values in product(*axes)]


def _values(name: str, given: Any, training: Training) -> list[Any]:
    least, greatest, count = _RANGES[name]
    if given is None or (isinstance(given, Integral) and int(given) > 1):
        multiples = np.exp2(np.linspace(np.log2(least), np.log2(greatest), int(given or count)))
        return list((_unit(name, training) * multiples).tolist())
    if isinstance(given, str) or not isinstance(given, Iterable):
        wanted = f"a list of values, such as [{given!r}], or how many to try, from 2"
        raise InputError(f"{name}s must be {wanted}. Got {given!r} instead.")
    if not (values := [each.item() if isinstance(each, np.generic) else each for each in given]):
        raise InputError(f"{name}s is empty. Give at least one value, or None for the default grid.")
    for value in values:
        check_parameters({name: value})
    return values


def _unit(name: str, training: Training) -> float:
    """The data's natural scale for the parameter ``name``, by which its ``_RANGES`` entry is multiplied.

    For γ it is ``gamma="scale"``. For ε it is the target's standard deviation. For C it is that deviation in a
    regression, and 1 for classes. Unless the kernel depends only on x − z, as RBF does, C's scale is also divided by
    the variance in feature space.
    """
    if name == "gamma":
        return training.kernel.gamma
    spread, share = 1.0, training.row_weight / training.row_weight.sum()
    if training.classes is None:
        spread = float(np.sqrt(share @ (training.y - share @ training.y) ** 2)) or 1.0
    return spread if name == "epsilon" or training.kernel.stationary else spread / _feature_variance(training)


def _feature_variance(training: Training) -> float:
    """The variance in feature space: the weighted mean of ‖φ(x) − mean φ‖².

    Decision values are about α times this variance, and C bounds α. So a suitable C is inversely proportional to the
    variance.
    """
    rows = training.rows(None)
    rows = rows[:: len(rows) // _SAMPLE + 1]
    K = training.kernel.matrix(training.X, training.X).block(rows, rows)
    share = training.row_weight[rows] / training.row_weight[rows].sum()
    variance = float(share @ K.diagonal() - share @ K @ share)
    return variance if 0 < variance < np.inf else 1.0


# The table of results, and the warnings that follow from it.


def mean_scores(outcomes: FoldFits) -> Floats:
    """Each candidate's mean score over the splits, which is NaN if it failed on any split.

    Raises ``InputError`` if every mean is NaN. The exception is if the scorer itself raised an error on some fit, since
    ``GridSearchCV`` only warns of that.
    """
    means: Floats = np.mean([[each.score for each in row] for row in outcomes], axis=1)
    if np.isnan(means).all() and not any(each.scoring_error for row in outcomes for each in row):
        failure = next((each.failure for row in outcomes for each in row if each.failure), None)
        if failure:
            raise InputError(f"No candidate could be fitted on every fold. {failure}")
        causes = "as when a fold holds a single row, a single class or no weight"
        remedy = "Use fewer folds, cv='loo' or another scorer."
        raise InputError(f"No candidate has a score on every fold, {causes}. {remedy}")
    return means


def cv_results(grid: list[dict[str, Any]], outcomes: FoldFits, is_continuous: bool = True) -> dict[str, Any]:
    """The ``cv_results_`` of ``GridSearchCV``, and each candidate's number of ``uncertified`` fits.

    ``is_continuous`` says that the score varies continuously with the model, as R² does and accuracy does not. Such a
    score carries the solver's rounding error, so candidates whose means differ by no more than that share a rank.
    """

    def table(name: str) -> Any:
        return np.array([[getattr(each, name) for each in row] for row in outcomes])

    results: dict[str, Any] = {}
    for name in "fit", "score":
        seconds = table(f"{name}_seconds")
        results |= {f"mean_{name}_time": seconds.mean(axis=1), f"std_{name}_time": seconds.std(axis=1)}
    for name in grid[0]:
        values = [parameters[name] for parameters in grid]
        kind = object if any(isinstance(value, str) for value in values) else None
        results[f"param_{name}"] = np.ma.MaskedArray(values, mask=False, dtype=kind)
    scores, means = table("score"), mean_scores(outcomes)
    losses = np.where(np.isnan(means), np.inf, -means)
    noise = is_continuous * _SAME_SCORE * np.abs(np.nan_to_num(scores, posinf=0, neginf=0)).max(axis=1)
    return results | {
        "params": grid,
        **{f"split{position}_test_score": column for position, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": scores.std(axis=1),
        "rank_test_score": (np.searchsorted(np.sort(losses), losses - noise) + 1).astype(np.int32),
        "uncertified": (~table("certified")).sum(axis=1),
    }


def warn_of_bad_fits(outcomes: FoldFits) -> None:
    """Give one warning for all fits that failed, one for all that could not be scored, and one for all uncertified."""
    every = [each for row in outcomes for each in row]
    if failures := [each.failure for each in every if each.failure]:
        message = f"{len(failures)} of {len(every)} fits failed, and have a score of NaN. {failures[0]}"
        warn_caller(message, FitFailedWarning)
    if errors := [each.scoring_error for each in every if each.scoring_error]:
        cause = f"Scoring failed for {len(errors)} of {len(every)} fits, which have a score of NaN."
        warn_caller(f"{cause} {errors[0]}")
    if count := sum(not each.certified for each in every):
        cause = f"{count} of the search's {len(every)} fits are not certified, so their scores may be off."
        remedy = "Raise max_iter or time_limit if they are set; otherwise scale the features, or lower C."
        warn_caller(f"{cause} {remedy}", ConvergenceWarning)


def warn_of_edges(grid: list[dict[str, Any]], means: Floats, best: int) -> None:
    """Warn if the best score is reached only at an end of a parameter's range, unless that end is 0 or infinity."""
    least = means[best] - _SAME_SCORE * abs(means[best])
    tied, edges = [grid[k] for k in np.flatnonzero((means >= least) | np.isnan(least))], []
    for name, value in grid[best].items():
        values = {parameters[name] for parameters in grid}
        is_range = len(values) > 1 and not any(isinstance(each, str) for each in values)
        if is_range and 0 < value < np.inf and all(parameters[name] == value for parameters in tied):
            ends = {min(values): "least", max(values): "greatest"}
            edges += [f"{name} = {value:.4g} is the {ends[value]} that was tried"] if value in ends else []
    if edges:
        warn_caller(f"The best score is on the edge of the grid: {', and '.join(edges)}. Extend it that way.")


# The estimators.

_OWN = ("Cs", "gammas", "epsilons", "cv", "scoring", "n_jobs")
"""The search's own parameters. All other parameters are passed to its model."""


def _of_best(name: str) -> Any:
    """A fitted attribute that the search reads from ``best_estimator_``."""
    return property(attrgetter(f"best_estimator_.{name}"), doc=f"The ``{name}`` of ``best_estimator_``.")


class _Found:
    """The fitted attributes of ``Search``.

    They are declared in this base class since type checkers would take annotations in ``Search`` itself for its
    constructor's parameters.
    """

    C_: float
    gamma_: float | None
    epsilon_: float

    @cached_property
    def best_estimator_(self) -> Any:
        """The best candidate, refitted. ``fit`` assigns it, so this body runs only for an unfitted search."""
        raise not_fitted(self)

    certificate_, n_iter_ = _of_best("certificate_"), _of_best("n_iter_")
    coef_, intercept_, support_ = _of_best("coef_"), _of_best("intercept_"), _of_best("support_")
    n_features_in_, feature_names_in_ = _of_best("n_features_in_"), _of_best("feature_names_in_")


@with_parameters
class Search(_Found, Declared):
    """What ``SVCCV`` and ``SVRCV`` share. They predict with the best candidate, fitted on all rows."""

    _model: ClassVar[type[BaseSVM]]

    Cs: Any = None
    gammas: Any = None
    cv: Any = 5
    scoring: Any = None
    n_jobs: int | None = None

    fit_intercept: bool = True
    constraints: Any = None
    regularizer: Any = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, sensitive: Any = None
    ) -> Self:
        """Score every candidate, and fit the best on all rows.

        Args:
            X: The rows, with shape (n_samples, n_features), as an array, a sparse matrix or a data frame.
            y: The targets, with shape (n_samples,).
            sample_weight: Each row's weight. It counts in the fits and, as in ``GridSearchCV``, in the scores.
            groups: Each row's subject, site or the like. If ``cv`` is a number or ``"loo"``, no group is on both
                sides of a split; a splitter gets them as its ``groups``. The folds of ``probability=True`` keep
                them together too.
            sensitive: Each row's group, for a ``Parity`` constraint.

        Returns:
            This estimator.
        """
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            del vars(self)[name]
        check_parameters({"n_jobs": self.n_jobs})
        template, parameters = self._template(), self._parameters()
        rows = CVData.checked(template, X, y, sample_weight, sensitive, groups)
        axes = {name: parameters[f"{name}s"] for name in _RANGES if f"{name}s" in parameters}
        grid = grid_of(axes, rows.training)
        models = [with_values(template, **candidate) for candidate in grid]
        scorer = Scorer.checked(self.scoring, template, rows.training, sample_weight is not None)
        outcomes = self._outcomes(models, rows, scorer, groups)
        table = cv_results(grid, outcomes, rows.training.classes is None or scorer.needs_probabilities)
        best = int(table["rank_test_score"].argmin())
        warn_of_bad_fits(outcomes)
        warn_of_edges(grid, table["mean_test_score"], best)

        began = time.perf_counter()
        groups = groups if template._uses_groups() else None
        self.best_estimator_ = clone(models[best])._fit(X, y, sample_weight, sensitive, groups)
        self.refit_time_, self.n_splits_ = time.perf_counter() - began, len(outcomes[0])
        self.cv_results_, self.best_index_, self.best_params_ = table, best, grid[best]
        self.best_score_ = float(table["mean_test_score"][best])
        self.__dict__.update({f"{name}_": grid[best].get(name) for name in axes})
        return self

    def predict(self, X: Any) -> Any:
        """``best_estimator_.predict(X)``."""
        return self.best_estimator_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The best model's score by ``scoring``: its accuracy or R² if that is None."""
        if self.scoring is None:
            return float(self.best_estimator_.score(X, y, sample_weight))
        return self.scorer_(self.best_estimator_, X, np.ravel(y), sample_weight)

    @property
    def scorer_(self) -> Scorer:
        """The scorer that ``scoring`` stands for: a function of (estimator, X, y, sample_weight=None)."""
        return Scorer.checked(self.scoring, self.best_estimator_)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from release 0.2 holds ``scorer_``. It is dropped, or the next pickle would name that internal class.
        super().__setstate__({name: each for name, each in state.items() if name != "scorer_"})

    def _uses_groups(self) -> bool:
        """Whether ``fit`` has a use for ``groups``: in the search's splits, or in the folds of ``probability=True``."""
        return self._splits_by_groups() or self._template()._uses_groups()

    def _splits_by_groups(self) -> bool:
        """Whether ``cv`` is a number of folds, ``"loo"``, None, or a splitter that reads ``groups``."""
        if hasattr(self.cv, "split") and not isinstance(self.cv, str):
            return bool(get_routing_for_object(self.cv).consumes("split", ["groups"]))
        return self.cv is None or isinstance(self.cv, Integral | str)

    def _template(self) -> BaseSVM:
        """An unfitted ``SVC`` or ``SVR`` with the search's parameters, and its defaults for C, γ and ε."""
        return self._model(**{name: value for name, value in self._parameters().items() if name not in _OWN})

    def _outcomes(self, models: list[BaseSVM], rows: CVData, scorer: Scorer, groups: Any) -> FoldFits:
        if isinstance(self.cv, str) and self.cv == "loo":
            return by_leaving_out(models, rows, scorer, self.n_jobs)
        # scikit-learn's splitters warn of groups that they ignore. If the groups were given for the folds of
        # ``probability=True``, such a splitter does not get them.
        is_ignored = rows.model._uses_groups() and not self._splits_by_groups()
        splits = splits_of(self.cv, rows, None if is_ignored else groups)
        return cross_validated(models, rows, splits, scorer, self.n_jobs)


def _has_probabilities(search: "SVCCV") -> bool:
    return hasattr(search._template(), "predict_proba")


@public
class SVCCV(declarations.ClassifierMixin, Search):
    """``SVC`` with C and γ chosen by cross-validation.

    The scores are those of ``GridSearchCV(SVC(), ...)`` on the same folds, but the fits share their kernel matrices and
    start from each other's answers. A tie goes to the first candidate. In a ``Pipeline``, the steps before the search
    are fitted once, on all rows; to keep them inside the folds, use ``GridSearchCV`` on the pipeline.

    Args:
        Cs (list | int | None): The values of C, or how many to take from the default range. None is seven values, from
            1/16 to 256 times a unit that follows the data's scale. Default: ``None``.
        gammas (list | int | None): The same for γ. None is five values, from 1/16 to 16 times ``gamma="scale"``.
            Default: ``None``.
        cv (int | str | splitter | list): A number of folds, which are not shuffled; ``"loo"`` for leave-one-out; a
            scikit-learn splitter; or a list of (train, test) index pairs. Default: ``5``.
        scoring (str | callable | None): One of scikit-learn's scorers by name, or a function of (estimator, X, y). None
            is accuracy. Default: ``None``.
        kernel (str | callable): ``"rbf"``, ``"linear"``, ``"poly"``, ``"sigmoid"``, ``"laplacian"``,
            ``"precomputed"``, or a function of two sets of rows that returns their kernel matrix. Default: ``"rbf"``.
        degree (int): The degree of the ``"poly"`` kernel. Default: ``3``.
        coef0 (float): The constant term of the ``"poly"`` and ``"sigmoid"`` kernels. Default: ``0.0``.
        class_weight (dict | str | None): A factor on the weight of each class's rows: ``{label: weight}``, or
            ``"balanced"`` to give all classes the same total weight. Default: ``None``.
        probability (bool): Whether to fit what ``predict_proba`` needs, by five-fold cross-validation. It never changes
            ``predict``. Default: ``False``.
        decision_function_shape (str): With three classes or more, ``"ovr"`` gives a column for each class, and
            ``"ovo"`` one for each pair. Default: ``"ovr"``.
        break_ties (bool): Whether equal votes go to the class with the highest ``decision_function``, and not to the
            first. Default: ``False``.
        fit_intercept (bool): Whether to fit the intercept b. If not, it is 0. Default: ``True``.
        constraints (list | None): Side constraints on w from ``dualsvm.constraints``: ``Bounds``, ``Linear``,
            ``Convex`` and ``Parity``. All but ``Parity`` need ``kernel="linear"``. Default: ``None``.
        regularizer (callable | None): A convex penalty that is added to the objective, as a function of a CVXPY
            variable w. It needs ``kernel="linear"``. Default: ``None``.
        indefinite (str): What to do if the kernel matrix is not positive semidefinite. ``"local"`` stops at a
            stationary point as LIBSVM does, with a warning and no proof. ``"shift"`` raises the diagonal, and
            ``"error"`` refuses. ``"auto"`` is ``"local"`` for the sigmoid kernel and for a nearly semidefinite matrix,
            and otherwise ``"error"``. Default: ``"auto"``.
        tol (float): The relative duality gap that the fit must prove. If it cannot, it warns. Default: ``1e-6``.
        max_iter (int): A limit on the solver's iterations for each problem, or -1 for none. Default: ``-1``.
        time_limit (float | None): Seconds for each fit, after which it ends with the best model so far. Default:
            ``None``.
        backend (str): The solver: ``"auto"`` for the quickest, ``"cvxpy"`` for the quickest CVXPY solver, or a name
            from ``available_backends()``. All give the same model. Default: ``"auto"``.
        backend_options (dict | None): The named backend's own options, or ``{backend: options}``. Default: ``None``.
        cache_size (float): Megabytes for entries of the kernel matrix. Default: ``200``.
        shrinking (bool): Whether the solver sets aside variables that have settled at a bound. Default: ``True``.
        n_jobs (int | None): How many of joblib's workers share the search. The compiled solvers use all cores without
            it. Default: ``None``.
        random_state (int | RandomState | None): Seeds the folds of ``probability`` and the solver's choices. With None,
            every fit is the same. Default: ``None``.
        verbose (bool): Whether to show on stderr which candidate is being solved. Default: ``False``.

    Attributes:
        C_ (float): The best C.
        gamma_ (float | None): The best γ, or None if the kernel has none.
        best_params_ (dict): The best candidate.
        best_score_ (float): Its mean score on the held-out rows.
        best_index_ (int): Its position in ``cv_results_``.
        best_estimator_ (SVC): The model with those parameters, fitted on all rows. The search also shows its
            ``certificate_``, ``coef_``, ``intercept_``, ``support_``, ``n_iter_``, ``n_features_in_`` and
            ``feature_names_in_``.
        cv_results_ (dict): A table for ``pandas.DataFrame``, with the keys of ``GridSearchCV`` and each candidate's
            number of ``uncertified`` fits.
        n_splits_ (int): The number of splits.
        refit_time_ (float): The seconds that the last fit took.
        classes_ (ndarray): Shape (n_classes,). The labels, sorted.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> from dualsvm import SVCCV
        >>> X, y = load_iris(return_X_y=True)
        >>> search = SVCCV(Cs=[0.01, 1, 1000], gammas=[0.5]).fit(X, y)
        >>> search.C_, round(search.best_score_, 2)
        (1, 0.98)
    """

    _model = SVC

    class_weight: Any = None
    probability: bool = False
    decision_function_shape: str = SVC.decision_function_shape
    break_ties: bool = False
    random_state: Any = None

    score = Search.score

    classes_ = _of_best("classes_")

    def decision_function(self, X: Any) -> Floats:
        """``best_estimator_.decision_function(X)``."""
        return self.best_estimator_.decision_function(X)  # type: ignore[no-any-return]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """``best_estimator_.predict_proba(X)``, for a search with ``probability=True``."""
        return self.best_estimator_.predict_proba(X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Any:
        """The natural logarithm of ``predict_proba(X)``."""
        return self.best_estimator_.predict_log_proba(X)


@public
class SVRCV(declarations.RegressorMixin, Search):
    """``SVR`` with C, γ and ε chosen by cross-validation.

    The scores are those of ``GridSearchCV(SVR(), ...)`` on the same folds, but the fits share their kernel matrices and
    start from each other's answers. A tie goes to the first candidate. In a ``Pipeline``, the steps before the search
    are fitted once, on all rows; to keep them inside the folds, use ``GridSearchCV`` on the pipeline.

    Args:
        Cs (list | int | None): The values of C, or how many to take from the default range. None is seven values, from
            1/16 to 256 times a unit that follows the data's scale. Default: ``None``.
        gammas (list | int | None): The same for γ. None is five values, from 1/16 to 16 times ``gamma="scale"``.
            Default: ``None``.
        epsilons (list | int | None): The same for ε. None is 0.02, 0.1 and 0.5 times the target's standard deviation.
            Default: ``None``.
        cv (int | str | splitter | list): A number of folds, which are not shuffled; ``"loo"`` for leave-one-out; a
            scikit-learn splitter; or a list of (train, test) index pairs. Default: ``5``.
        scoring (str | callable | None): One of scikit-learn's scorers by name, or a function of (estimator, X, y). None
            is R². Default: ``None``.
        kernel (str | callable): ``"rbf"``, ``"linear"``, ``"poly"``, ``"sigmoid"``, ``"laplacian"``,
            ``"precomputed"``, or a function of two sets of rows that returns their kernel matrix. Default: ``"rbf"``.
        degree (int): The degree of the ``"poly"`` kernel. Default: ``3``.
        coef0 (float): The constant term of the ``"poly"`` and ``"sigmoid"`` kernels. Default: ``0.0``.
        fit_intercept (bool): Whether to fit the intercept b. If not, it is 0. Default: ``True``.
        constraints (list | None): Side constraints on w from ``dualsvm.constraints``: ``Bounds``, ``Linear``,
            ``Convex`` and ``Parity``. All but ``Parity`` need ``kernel="linear"``. Default: ``None``.
        regularizer (callable | None): A convex penalty that is added to the objective, as a function of a CVXPY
            variable w. It needs ``kernel="linear"``. Default: ``None``.
        indefinite (str): What to do if the kernel matrix is not positive semidefinite. ``"local"`` stops at a
            stationary point as LIBSVM does, with a warning and no proof. ``"shift"`` raises the diagonal, and
            ``"error"`` refuses. ``"auto"`` is ``"local"`` for the sigmoid kernel and for a nearly semidefinite matrix,
            and otherwise ``"error"``. Default: ``"auto"``.
        tol (float): The relative duality gap that the fit must prove. If it cannot, it warns. Default: ``1e-6``.
        max_iter (int): A limit on the solver's iterations for each problem, or -1 for none. Default: ``-1``.
        time_limit (float | None): Seconds for each fit, after which it ends with the best model so far. Default:
            ``None``.
        backend (str): The solver: ``"auto"`` for the quickest, ``"cvxpy"`` for the quickest CVXPY solver, or a name
            from ``available_backends()``. All give the same model. Default: ``"auto"``.
        backend_options (dict | None): The named backend's own options, or ``{backend: options}``. Default: ``None``.
        cache_size (float): Megabytes for entries of the kernel matrix. Default: ``200``.
        shrinking (bool): Whether the solver sets aside variables that have settled at a bound. Default: ``True``.
        n_jobs (int | None): How many of joblib's workers share the search. The compiled solvers use all cores without
            it. Default: ``None``.
        verbose (bool): Whether to show on stderr which candidate is being solved. Default: ``False``.

    Attributes:
        C_ (float): The best C.
        gamma_ (float | None): The best γ, or None if the kernel has none.
        epsilon_ (float): The best ε.
        best_params_ (dict): The best candidate.
        best_score_ (float): Its mean score on the held-out rows.
        best_index_ (int): Its position in ``cv_results_``.
        best_estimator_ (SVR): The model with those parameters, fitted on all rows. The search also shows its
            ``certificate_``, ``coef_``, ``intercept_``, ``support_``, ``n_iter_``, ``n_features_in_`` and
            ``feature_names_in_``.
        cv_results_ (dict): A table for ``pandas.DataFrame``, with the keys of ``GridSearchCV`` and each candidate's
            number of ``uncertified`` fits.
        n_splits_ (int): The number of splits.
        refit_time_ (float): The seconds that the last fit took.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> from dualsvm import SVRCV
        >>> X, y = load_diabetes(return_X_y=True)
        >>> round(SVRCV(Cs=[10, 100], gammas=[5], epsilons=[10]).fit(X, y).best_score_, 1)
        0.5
    """

    _model = SVR

    epsilons: Any = None

    score = Search.score
