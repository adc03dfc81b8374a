"""The table of a search, by folds or by leaving out each row, and what to warn of in it."""

import time
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from dualsvm._util.arrays import Floats
from dualsvm.errors import BackendError, InputError, warn_caller
from dualsvm.estimators.base import BaseSVM
from dualsvm.selection.folds import Rows, with_kernel_of
from dualsvm.selection.influence import left_out_scores
from dualsvm.selection.left_out import require_spare_rows
from dualsvm.selection.paths import Outcome
from dualsvm.selection.scoring import Scorer, score_reader

Outcomes = list[list[Outcome]]
"""For each candidate, its outcome on each split."""


def check_for_leaving_out(rows: Rows, scorer: Scorer) -> None:
    require_spare_rows(rows.training)
    if scorer.needs_probabilities:
        raise InputError(
            "Leave-one-out gives no probabilities, which this scorer needs. Use a number of folds."
        )


def by_leaving_out(models: Sequence[BaseSVM], rows: Rows, scorer: Scorer, n_jobs: int | None) -> Outcomes:
    """One outcome for each model: all rows are scored together, since a single row has no R² and no AUC."""
    outcomes, training = [], rows.training
    for model in map(copy, models):
        began = time.perf_counter()
        try:
            scores, _, _, failures = left_out_scores(model, with_kernel_of(model, training), n_jobs)
        except (InputError, BackendError) as error:
            outcomes.append([Outcome(failure=str(error))])
            continue
        solved = time.perf_counter()
        score = scorer(score_reader(model, training), scores, rows.y, rows.weight)
        outcomes.append([Outcome(score, None, not failures, solved - began, time.perf_counter() - solved)])
    return outcomes


def mean_scores(outcomes: Outcomes) -> Floats:
    """Each candidate's mean, which is NaN if it failed on any split. At least one must have a mean."""
    means: Floats = np.mean([[each.score for each in row] for row in outcomes], axis=1)
    if np.isnan(means).all():
        failure = next((each.failure for row in outcomes for each in row if each.failure), None)
        if failure:
            raise InputError(f"No candidate could be fitted on every fold. {failure}")
        raise InputError(
            "No candidate has a score on every fold, as when a fold holds a single row, a single class or no "
            "weight. Use fewer folds, cv='loo' or another scorer."
        )
    return means


def cv_results(grid: list[dict[str, Any]], outcomes: Outcomes) -> dict[str, Any]:
    """The ``cv_results_`` of ``GridSearchCV``, and each candidate's number of ``uncertified`` fits."""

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
    return results | {
        "params": grid,
        **{f"split{position}_test_score": column for position, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": scores.std(axis=1),
        "rank_test_score": (np.searchsorted(np.sort(losses), losses) + 1).astype(np.int32),
        "uncertified": (~table("certified")).sum(axis=1),
    }


def warn_of_bad_fits(outcomes: Outcomes) -> None:
    every = [each for row in outcomes for each in row]
    if failures := [each.failure for each in every if each.failure]:
        message = f"{len(failures)} of {len(every)} fits failed, and have a score of NaN. {failures[0]}"
        warn_caller(message, FitFailedWarning)
    if count := sum(not each.certified for each in every):
        warn_caller(
            f"{count} of the search's {len(every)} fits are not certified, so their scores may be off. Raise "
            "max_iter or time_limit if they are set; otherwise scale the features, or lower C.",
            ConvergenceWarning,
        )


def warn_of_edges(grid: list[dict[str, Any]], means: Floats, best: int) -> None:
    """Warn if the best score is reached only at an end of a parameter's range, and there is more beyond it."""
    tied, edges = [grid[k] for k in np.flatnonzero(means >= means[best])], []
    for name, value in grid[best].items():
        values = {parameters[name] for parameters in grid}
        is_range = len(values) > 1 and not any(isinstance(each, str) for each in values)
        if is_range and 0 < value < np.inf and all(parameters[name] == value for parameters in tied):
            ends = {min(values): "least", max(values): "greatest"}
            edges += [f"{name} = {value:.4g} is the {ends[value]} that was tried"] if value in ends else []
    if edges:
        message = (
            f"The best score is on the edge of the grid: {', and '.join(edges)}. Extend the grid that way."
        )
        warn_caller(message)
