"""What ``dualsvm fit`` does: read a data file, choose C and γ by cross-validation, fit, and write a model file.

The search uses the same default grid, cross-validation and ``cv_results_`` as ``SVCCV`` and ``SVRCV``. It adds one
thing: imputation and scaling are learnt inside each fold, so that held-out rows have no influence on the model that
scores them.
"""

import time
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.model_selection import KFold, LeaveOneGroupOut, StratifiedKFold

from dualsvm.data.options import DataOptions, flag_of
from dualsvm.data.sources import is_parquet
from dualsvm.data.training import Dataset, read_data
from dualsvm.data.words import counted, quote
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators import check_parameters, run_all, settings_of, with_values
from dualsvm.matrices import all_finite
from dualsvm.problem import KERNELS
from dualsvm.selection import search
from dualsvm.selection.cross_validation import CVData, FoldFit, FoldFits, Split, cross_validated, splits_of
from dualsvm.selection.influence import by_leaving_out, check_for_leaving_out
from dualsvm.selection.options import ModelOptions
from dualsvm.selection.scoring import Scorer, score_reader
from dualsvm.storage import atomic
from dualsvm.storage.model import Model, warn_of_constant_class
from dualsvm.storage.model_file import check_needs_no_vectors, save

Folds = int | Literal["loo"]


@dataclass(frozen=True)
class Selection:
    """The result of ``--cv``, in the form that ``dualsvm fit`` reports as JSON.

    Attributes:
        metric: ``"rmse"``, or the name of one of scikit-learn's scorers.
        best: The chosen candidate's position.
        candidates: For each, its ``params``, its ``scores`` on the folds and their ``mean``, its ``rank``, its number
            of ``uncertified`` fits, and the ``failure`` that left it with no scores, if there was one.
    """

    folds: Folds
    metric: str
    best: int
    candidates: list[dict[str, Any]]


@dataclass(frozen=True)
class FileFit:
    """A fitted estimator, with the file that it was written to, its data, and how it was chosen."""

    output: str
    data: Dataset
    estimator: Any
    selection: Selection | None
    seconds: float


def fit_file(
    source: str,
    output: str,
    data_options: DataOptions,
    options: ModelOptions,
    solver: dict[str, Any],
    folds: Folds | None = None,
    on_cluster: bool = False,
    scoring: str | None = None,
    support_vectors: bool = True,
) -> FileFit:
    """Read, choose by cross-validation if ``folds`` is given, fit, and write the model.

    Args:
        source: The data.
        output: The model file. It is checked before the work, and written even if the fit is not certified.
        data_options: How to read the data.
        options: The model, or a grid of them.
        solver: Further parameters of the estimator, such as ``backend`` and ``tol``.
        folds: The number of folds, or ``"loo"``.
        on_cluster: Whether a Dask client is active, so that Parquet data can stay on its workers.
        scoring: The name of the scorer that chooses.
        support_vectors: With False, a linear model's file holds its weights w and no support vectors.
    """
    # Options that cannot work, and an output that cannot be written, are refused before any data is read.
    kernel, spec = KERNELS[options.kernel], options.spec
    if folds is None and max(len(options.C), len(options.gamma)) > 1:
        raise InputError("Several values of -C or --gamma need --cv to choose among them. Add it.")
    if folds is not None and spec.task == "none":
        raise InputError("--cv needs a target, and a one-class model has none. Leave it out.")
    if kernel.is_precomputed and (data_options.scale != "none" or data_options.sample):
        raise InputError("--scale and --sample would spoil a precomputed kernel. Leave them out.")
    if unused := set(solver) - set(spec.estimator_class().get_params()):
        raise InputError(f"--model {options.model} has no use for {flag_of(min(unused))}. Leave it out.")
    if not support_vectors:
        check_needs_no_vectors(kernel)
    check_parameters(solver)
    settings_of(spec.estimator_class(**solver).get_params())
    atomic.check_writable(output, source)

    in_memory = folds is not None or any(getattr(data_options, name, None) for name in ("groups", "weights"))
    if on_cluster and kernel.is_linear and spec.fits_on_dask and not in_memory and is_parquet(source):
        from dualsvm.data.dask_parquet import read_on_cluster

        data = read_on_cluster(source, data_options, spec.task)
    else:
        data = read_data(source, data_options, spec.task, kernel.is_precomputed)
    for message in data.warnings:
        warn_caller(message)
    labels = None if options.class_weight in (None, "balanced") else np.asarray(data.y)
    estimators = [each.set_params(**solver) for each in options.estimators(data.feature_names, labels)]
    began, selection = time.perf_counter(), None
    if folds is not None:
        rows = CVData.checked(estimators[0], data.X, data.y, data.weights, groups=data.groups)
        estimators = estimators if options.C or options.gamma else _default_grid(estimators[0], options, rows)
        selection = _choose(estimators, data, rows, folds, scoring)
    groups = {"groups": data.groups} if solver.get("probability") else {}
    with warnings.catch_warnings():
        if spec.task == "classes":  # warn_of_constant_class says the same, with the command line's flags.
            warnings.filterwarnings("ignore", "The model is constant")
        estimator = estimators[selection.best if selection else 0].fit(data.X, data.y, data.weights, **groups)
    seconds = time.perf_counter() - began
    model = Model(estimator, data.preparation, data.positions, weights=data.description.weights)
    save(model, output, support_vectors=support_vectors)
    warn_of_constant_class(model, data.X, data.y)
    return FileFit(output, data, estimator, selection, seconds)


def held_out_scores(fit: FileFit, folds: Folds) -> list[tuple[Any, ...]]:
    """The table that ``--held-out`` writes: a header, then each training row's line number, target and decision value.

    The decision value is from the chosen model, fitted without that row's fold.
    """
    data, model = fit.data, clone(fit.estimator)
    if len(fit.estimator.intercept_) > 1:
        raise InputError("--held-out is for two classes or a regression. The model was written without it.")
    rows = CVData.checked(model, data.X, data.y, data.weights, groups=data.groups)
    judge, scores = _Unscored(**vars(Scorer.checked(None, model, rows.training))), np.empty(len(rows.y))
    for split in _splits(data, rows, folds):
        scores[split[1]] = np.ravel(_prepared_fold([model], data, judge, split)[0].score)
    return [("line", "target", "score"), *zip(data.lines, rows.y, scores, strict=True)]


def _default_grid(estimator: Any, options: ModelOptions, rows: CVData) -> list[Any]:
    """A copy of ``estimator`` for each candidate in the default grid of ``SVCCV`` or ``SVRCV``.

    The grid covers C if the model has one, γ if the kernel has one, and ε for ``--model svr`` without ``--epsilon``.
    """
    names = ["gamma"] + ["C"] * ("C" in estimator.spec.parameters)
    names += ["epsilon"] * (options.model == "svr" and options.epsilon is None)
    return [with_values(estimator, **each) for each in search.grid_of(dict.fromkeys(names), rows.training)]


def _choose(
    estimators: list[Any], data: Dataset, rows: CVData, folds: Folds, scoring: str | None
) -> Selection:
    """Score every estimator on held-out rows, and choose the best. A tie goes to the least C, and then to the first."""
    classes, first = rows.training.classes, estimators[0]
    metric = scoring or ("rmse" if classes is None else "accuracy")
    name, sign = ("neg_root_mean_squared_error", -1) if metric == "rmse" else (metric, 1)
    positive = classes[1] if classes is not None and len(classes) == 2 else 1
    scorer = Scorer.checked(name, rows.model, rows.training, data.weights is not None, positive=positive)
    shown = ["C" if "C" in first.spec.parameters else "nu"]
    shown += ["epsilon"] * (len({getattr(each, "epsilon", 0) for each in estimators}) > 1)
    shown += ["gamma"] * ("gamma" in rows.training.kernel.parameters)
    grid = [{name: getattr(each, name) for name in shown} for each in estimators]
    outcomes = _outcomes(estimators, data, rows, folds, scorer)
    table = search.cv_results(grid, outcomes)
    means, ranks = table["mean_test_score"], table["rank_test_score"]
    best = min(range(len(grid)), key=lambda place: (ranks[place], grid[place].get("C", 0)))
    search.warn_of_bad_fits(outcomes)
    if np.isnan(means[best]):
        raise InputError(f"No candidate has a {metric} on every fold. Lower --cv, or change --scoring.")
    search.warn_of_edges(grid, means, best)
    candidates = []
    for place, row in enumerate(outcomes):
        failure = next(filter(None, (each.failure or each.scoring_error for each in row)), None)
        scores = [] if failure else [sign * each.score for each in row]
        figures = {"scores": scores, "mean": sign * means[place], "rank": ranks[place], "failure": failure}
        candidates.append({"params": grid[place], **figures, "uncertified": table["uncertified"][place]})
    return Selection(folds, metric, best, candidates)


def _outcomes(models: list[Any], data: Dataset, rows: CVData, folds: Folds, scorer: Scorer) -> FoldFits:
    """Each model's outcome on each fold. Leave-one-out gives one outcome, pooled over all rows."""
    if is_pooled := folds == "loo":
        check_for_leaving_out(rows, scorer)
    # Without scaling or imputing, all folds have the same features, and can share one kernel matrix.
    if data.preparation.scale == "none" and all_finite(data.encoded):
        if is_pooled:
            return by_leaving_out(models, rows, scorer, None)
        return cross_validated(models, rows, _splits(data, rows, folds), scorer)
    splits, judge = _splits(data, rows, folds), _Unscored(**vars(scorer)) if is_pooled else scorer
    by_fold = run_all(partial(_prepared_fold, models, data, judge), splits, None, False)
    outcomes = [list(row) for row in zip(*by_fold, strict=True)]
    return [[_pooled(row, splits, rows, scorer)] for row in outcomes] if is_pooled else outcomes


def _splits(data: Dataset, rows: CVData, folds: Folds) -> list[Split]:
    """The folds, which are the same on every run. Groups stay whole, and classes are stratified where possible."""
    y, groups, has_classes = rows.y, data.groups, rows.training.classes is not None
    if folds == "loo":
        return list(LeaveOneGroupOut().split(y, y, np.arange(len(y)) if groups is None else groups))
    most, reason = len(y), "the number of rows"
    if groups is not None:
        most = len(np.unique(groups))
        reason = f"since the column {quote(data.description.groups)} has {counted(most, 'group')}"
    elif has_classes:
        most, reason = int(np.unique(y, return_counts=True)[1].max()), "the rows of the largest class"
    if not 2 <= folds <= most:
        raise InputError(f"--cv must be from 2 to {most:,}, {reason}, or loo, not {folds}.")
    shuffled = (StratifiedKFold if has_classes else KFold)(folds, shuffle=True, random_state=0)
    return splits_of(shuffled if groups is None else folds, rows, groups)


def _prepared_fold(models: list[Any], data: Dataset, scorer: Scorer, split: Split) -> list[FoldFit]:
    """Each model's outcome on one fold, with imputation and scaling learnt from that fold's training rows."""
    X = data.preparation.fit_scaling(data.encoded, split[0]).apply(data.encoded)
    rows = CVData.checked(models[0], X, data.y, data.weights, groups=data.groups)
    n_jobs = None if effective_n_jobs(None) == 1 else 1  # The folds occupy joblib's workers already.
    return [only for (only,) in cross_validated(models, rows, [split], scorer, n_jobs)]


class _Unscored(Scorer):
    """Takes a scorer's place, and returns the held-out decision values, which it is given as X, without scoring them.

    Leave-one-out pools them into one score, and ``held_out_scores`` lists them.
    """

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> Any:
        return X


def _pooled(outcomes: list[FoldFit], splits: list[Split], rows: CVData, scorer: Scorer) -> FoldFit:
    """One score for all rows, from the decision values that each split gave its held-out rows."""
    if failed := [each for each in outcomes if each.failure]:
        return failed[0]
    scores = np.vstack([each.score for each in outcomes])[np.argsort(np.hstack([test for _, test in splits]))]
    score = scorer(score_reader(rows.model, rows.training), scores, rows.y, rows.weight)
    return FoldFit(score, certified=all(each.certified for each in outcomes))
