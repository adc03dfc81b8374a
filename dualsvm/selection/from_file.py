"""The search on a data file, with imputation and scaling learnt inside each fold."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from joblib import effective_n_jobs
from sklearn.model_selection import KFold, LeaveOneOut, StratifiedKFold

from dualsvm._util.arrays import Floats
from dualsvm.data.options import DataOptions
from dualsvm.data.sources import is_parquet
from dualsvm.data.training import Dataset, Description, read_data
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators.fitting import run_all
from dualsvm.estimators.options import ModelOptions, flag_of
from dualsvm.estimators.specs import MODELS
from dualsvm.estimators.validation import check_parameters, settings_of
from dualsvm.matrices import all_finite
from dualsvm.problem.kernels import KERNELS
from dualsvm.selection import search as results
from dualsvm.selection.cross_validation import Judge, Outcome, Rows, Split, cross_validated
from dualsvm.selection.scoring import Scorer, score_reader
from dualsvm.storage import atomic
from dualsvm.storage.diagnosis import warn_of_constant_class
from dualsvm.storage.model import Model
from dualsvm.storage.model_file import write_model

Folds = int | Literal["loo"]


@dataclass(frozen=True)
class Candidate:
    """One estimator's result over the folds.

    Attributes:
        params: Its C and gamma, where it has a use for them.
        scores: The score on each held-out fold, or with leave-one-out on all rows. Empty if it failed.
        uncertified: The number of folds whose fit is not certified.
        failure: Why it could not be fitted on some fold, such as a hard margin that has no solution.
    """

    params: dict[str, Any]
    scores: tuple[float, ...]
    uncertified: int = 0
    failure: str | None = None

    @property
    def mean(self) -> float | None:
        return float(np.mean(self.scores)) if self.scores else None


@dataclass(frozen=True)
class Selection:
    """The table of a cross-validation. ``metric`` is rmse or a scorer's name, and ``best`` a place in the table."""

    folds: Folds
    metric: str
    candidates: list[Candidate]
    best: int

    def to_dict(self) -> dict[str, Any]:
        candidates = [
            {
                **vars(each),
                "params": {k: "inf" if v == np.inf else v for k, v in each.params.items()},
                "mean": each.mean,
            }
            for each in self.candidates
        ]
        return {"folds": self.folds, "metric": self.metric, "best": self.best, "candidates": candidates}


def cross_validate(estimators: Sequence[Any], data: Dataset, folds: Folds, scoring: str | None) -> Selection:
    """Score estimators that differ in C and gamma. A tie goes to the least C, and then to the first.

    The folds are shuffled, the same on every run, and keep the classes' shares.
    """
    if data.y is None:
        raise InputError(
            "--cv needs a target to score against, and a one-class model has none. Leave it out."
        )
    metric = scoring or ("accuracy" if data.preparation.task == "classes" else "rmse")
    name, sign = ("neg_root_mean_squared_error", -1) if metric == "rmse" else (metric, 1)
    rows = Rows.checked(estimators[0], data.X, data.y)
    classes = rows.training.classes
    positive = classes[1] if classes is not None and len(classes) == 2 else 1
    scorer = Scorer.checked(name, rows.model, rows.training, positive=positive)
    outcomes = _outcomes(estimators, data, rows, folds, scorer)
    means, candidates = results.mean_scores(outcomes).round(12), []
    for estimator, row in zip(estimators, outcomes, strict=True):
        used = (*estimator.spec.parameters, *rows.training.kernel.parameters)
        own = {name: getattr(estimator, name) for name in used}
        failure = next((each.failure for each in row if each.failure), None)
        params: dict[str, Any] = {
            name: own[name] for name in ("C" if "C" in own else "nu", "gamma") if name in own
        }
        scores = () if failure else tuple(sign * each.score for each in row)
        candidates.append(Candidate(params, scores, sum(not each.certified for each in row), failure))
    tied = np.flatnonzero(means == np.nanmax(means)).tolist()
    best = min(tied, key=lambda place: candidates[place].params.get("C", 0))
    results.warn_of_bad_fits(outcomes)
    results.warn_of_edges([each.params for each in candidates], means, best)
    return Selection(folds, metric, candidates, best)


def _outcomes(
    models: Sequence[Any], data: Dataset, rows: Rows, folds: Folds, scorer: Scorer
) -> results.Outcomes:
    if folds == "loo":
        results.check_for_leaving_out(rows, scorer)
    # Without scaling or imputing, the preparation learns nothing from the rows.
    if data.preparation.scale == "none" and all_finite(data.encoded):
        if folds == "loo":
            return results.by_leaving_out(models, rows, scorer, None)
        return cross_validated(
            models,
            rows,
            _splits(data, folds),
            scorer,
            needs_model=scorer.needs_model,
            any_thread=scorer.is_quick,
        )
    judge = _scores_themselves if folds == "loo" else scorer
    by_fold = run_all(partial(_prepared_fold, models, data, scorer, judge), _splits(data, folds), None, False)
    outcomes = [list(row) for row in zip(*by_fold, strict=True)]
    return [[_pooled(row, rows, scorer)] for row in outcomes] if folds == "loo" else outcomes


def _splits(data: Dataset, folds: Folds) -> list[Split]:
    assert data.y is not None
    if folds == "loo":
        return list(LeaveOneOut().split(data.y))
    stratified = data.preparation.task == "classes"
    most = int(np.unique(data.y, return_counts=True)[1].max()) if stratified else len(data.y)
    if not 2 <= folds <= most:
        rows = "the rows of the largest class" if stratified else "the number of rows"
        raise InputError(f"--cv must be from 2 to {most:,}, {rows}, or loo, not {folds}.")
    splitter = (StratifiedKFold if stratified else KFold)(folds, shuffle=True, random_state=0)
    return list(splitter.split(data.y, data.y))


def _prepared_fold(
    models: Sequence[Any], data: Dataset, scorer: Scorer, judge: Judge, split: Split
) -> list[Outcome]:
    """Each model's outcome on one fold. Its features are its own, so it shares no kernel with another."""
    rows = Rows.checked(
        models[0], data.preparation.fit_scaling(data.encoded, split[0]).apply(data.encoded), data.y
    )
    outcomes = cross_validated(
        models,
        rows,
        [split],
        judge,
        needs_model=scorer.needs_model,
        any_thread=scorer.is_quick,
        n_jobs=None if effective_n_jobs(None) == 1 else 1,  # The folds have joblib's workers already.
    )
    return [only for (only,) in outcomes]


def _scores_themselves(reader: Any, scores: Floats, *_: Any) -> Floats:
    return scores


def _pooled(outcomes: list[Outcome], rows: Rows, scorer: Scorer) -> Outcome:
    """One outcome for all rows, from one for each that holds its scores."""
    if failed := [each for each in outcomes if each.failure]:
        return failed[0]
    scores = np.vstack([each.score for each in outcomes])
    score = scorer(score_reader(rows.model, rows.training), scores, rows.y, None)
    return Outcome(score, certified=all(each.certified for each in outcomes))


# From a data file to a model file.


@dataclass(frozen=True)
class FileFit:
    """A fitted estimator, with where it was written, how its data was read and how it was chosen."""

    output: str
    description: Description
    feature_names: Sequence[str]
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
    """
    # Whatever can be refused is refused before any data is read.
    kernel = KERNELS[options.kernel]
    if folds is None and max(len(options.C), len(options.gamma)) > 1:
        raise InputError(
            "Several values of -C or --gamma need --cv K to choose among them. Add it, or give one."
        )
    if kernel.is_precomputed and (data_options.scale != "none" or data_options.sample):
        raise InputError("--scale and --sample would spoil a precomputed kernel. Leave them out.")
    if unused := set(solver) - set(MODELS[options.model].estimator_class().get_params()):
        raise InputError(f"--model {options.model} has no use for {flag_of(min(unused))}. Leave it out.")
    check_parameters(solver)
    settings_of(MODELS[options.model].estimator_class(**solver).get_params())
    atomic.check_apart(source, output)
    atomic.check_writable(output)

    suits_dask = kernel.is_linear and MODELS[options.model].fits_on_dask and folds is None
    if on_cluster and suits_dask and is_parquet(source):
        from dualsvm.data.dask_parquet import read_on_cluster

        data: Any = read_on_cluster(source, data_options, options.task)
    else:
        data = read_data(source, data_options, options.task, kernel.is_precomputed)
    for message in data.warnings:
        warn_caller(message)
    labels = None if options.class_weight in (None, "balanced") else np.asarray(data.y)
    estimators = [each.set_params(**solver) for each in options.estimators(data.feature_names, labels)]
    began = time.perf_counter()
    selection = None if folds is None else cross_validate(estimators, data, folds, scoring)
    estimator = estimators[selection.best if selection else 0].fit(data.X, data.y)
    seconds = time.perf_counter() - began
    model = Model(estimator, data.preparation, data.positions)
    write_model(model, output)
    warn_of_constant_class(model, data.X, data.y)
    return FileFit(output, data.description, data.feature_names, estimator, selection, seconds)
