"""Choosing C and gamma by cross-validation."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, StratifiedKFold

from dualsvm.arrays import Ints, Matrix
from dualsvm.comparison.plan import named_infinity, parameters_of
from dualsvm.data.dataset import Dataset
from dualsvm.data.preparation import Preparation
from dualsvm.errors import InputError
from dualsvm.estimators.path import c_path
from dualsvm.kernels import KERNELS


@dataclass(frozen=True)
class Candidate:
    """One estimator's result over the folds.

    Attributes:
        params: Its C and gamma, where it has a use for them.
        scores: The score on each held-out fold. Empty if it failed.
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
    """The table of a cross-validation. ``metric`` is accuracy or rmse, and ``best`` a place in ``candidates``."""

    folds: int
    metric: str
    candidates: list[Candidate]

    @property
    def best(self) -> int:
        """The best mean score. A tie goes to the least C, which is the simplest model, and then to the first."""
        sign = -1 if self.metric == "accuracy" else 1
        return min(
            (round(sign * each.mean, 12), each.params.get("C", 0), place)
            for place, each in enumerate(self.candidates)
            if each.mean is not None
        )[2]

    def to_dict(self) -> dict[str, Any]:
        candidates = [
            {**vars(each), "params": named_infinity(each.params), "mean": each.mean}
            for each in self.candidates
        ]
        return {"folds": self.folds, "metric": self.metric, "best": self.best, "candidates": candidates}


def cross_validate(
    estimators: Sequence[Any], data: Dataset, folds: int, n_jobs: int | None = None
) -> Selection:
    """Score estimators that differ in C and gamma. Imputation and scaling are learnt inside each fold.

    The folds are shuffled, the same on every run, and keep the classes' shares. Estimators that share a
    gamma are solved as one path over C. ``n_jobs=None`` leaves the number of jobs to joblib's context.
    """
    splits, paths, results = _splits(data, folds), defaultdict(list), defaultdict(list)
    for estimator in estimators:
        paths[estimator.gamma].append(estimator)
    jobs = list(product(paths.values(), splits))
    outcomes = Parallel(n_jobs)(
        delayed(_fold)(path, data.encoded, data.y, data.preparation, *split) for path, split in jobs
    )
    for (path, _), outcome in zip(jobs, outcomes, strict=True):
        for estimator, candidate in zip(path, outcome, strict=True):
            results[estimator].append(candidate)
    candidates = [_over_folds(results[estimator]) for estimator in estimators]
    if all(each.failure for each in candidates):
        raise InputError(f"No candidate could be fitted on every fold. {candidates[0].failure}")
    return Selection(folds, "accuracy" if data.preparation.task == "classes" else "rmse", candidates)


def _splits(data: Dataset, folds: int) -> list[tuple[Ints, Ints]]:
    if data.y is None:
        raise InputError(
            "--cv needs a target to score against, and a one-class model has none. Leave it out."
        )
    stratified = data.preparation.task == "classes"
    most = int(np.unique(data.y, return_counts=True)[1].max()) if stratified else len(data.y)
    if not 2 <= folds <= most:
        rows = "the rows of the largest class" if stratified else "the number of rows"
        raise InputError(f"--cv must be from 2 to {most:,}, {rows}, not {folds}.")
    splitter = (StratifiedKFold if stratified else KFold)(folds, shuffle=True, random_state=0)
    return list(splitter.split(data.y, data.y))


def _fold(
    estimators: list[Any], encoded: Matrix, y: Any, preparation: Preparation, train: Ints, test: Ints
) -> list[Candidate]:
    X = preparation.fit_scaling(encoded, train).apply(encoded)
    if KERNELS[estimators[0].kernel].is_precomputed:
        X = X[:, train]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The table counts these.
        fitted = _fitted(estimators, X[train], y[train])
    candidates = []
    for estimator, model in zip(estimators, fitted, strict=True):
        own = parameters_of(estimator)
        searched = ["C" if "C" in own else "nu", "gamma"]
        params = {name: own[name] for name in searched if name in own}
        if isinstance(model, InputError):
            candidates.append(Candidate(params, (), failure=str(model)))
            continue
        predicted = model.predict(X[test])
        is_classes = preparation.task == "classes"
        score = np.mean(predicted == y[test]) if is_classes else np.sqrt(np.mean((predicted - y[test]) ** 2))
        candidates.append(Candidate(params, (float(score),), model.fit_status_))
    return candidates


def _fitted(estimators: list[Any], X: Matrix, y: Any) -> list[Any]:
    """Each estimator fitted, or the error that stopped it."""
    try:
        if len(estimators) == 1:
            return [clone(estimators[0]).fit(X, y)]
        return c_path(estimators[0], X, y, [estimator.C for estimator in estimators])
    except InputError as error:
        # One C with no solution must not take the rest of the path with it.
        return [error] if len(estimators) == 1 else [_fitted([each], X, y)[0] for each in estimators]


def _over_folds(folds: list[Candidate]) -> Candidate:
    if failed := [each for each in folds if each.failure]:
        return failed[0]
    scores = tuple(score for each in folds for score in each.scores)
    return Candidate(folds[0].params, scores, sum(each.uncertified for each in folds))
