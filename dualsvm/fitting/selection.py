"""The search on a data file, with imputation and scaling learnt inside each fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from joblib import effective_n_jobs
from sklearn.model_selection import KFold, LeaveOneOut, StratifiedKFold

from dualsvm._util.arrays import Floats
from dualsvm.comparison.plan import named_infinity, parameters_of
from dualsvm.data.dataset import Dataset
from dualsvm.errors import InputError
from dualsvm.matrices import all_finite
from dualsvm.selection import results
from dualsvm.selection.cross_validation import cross_validated
from dualsvm.selection.folds import Rows, Split
from dualsvm.selection.paths import Judge, Outcome
from dualsvm.selection.scoring import Scorer, score_reader
from dualsvm.selection.workers import run_all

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
            {**vars(each), "params": named_infinity(each.params), "mean": each.mean}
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
        own, failure = parameters_of(estimator), next((each.failure for each in row if each.failure), None)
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
