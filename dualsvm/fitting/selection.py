"""Choosing C and gamma by cross-validation."""

import warnings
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
from dualsvm.data.dataset import Dataset
from dualsvm.data.preparation import Preparation
from dualsvm.data.words import aligned, counted, number_text
from dualsvm.errors import InputError
from dualsvm.estimators.options import kernel_options
from dualsvm.estimators.path import c_path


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

    def __str__(self) -> str:
        rows, best = [[*self.candidates[0].params, self.metric, "std", ""]], self.best
        spell = "{:.2%}" if self.metric == "accuracy" else "{:.6g}"
        for place, each in enumerate(self.candidates):
            values = [
                value if isinstance(value, str) else number_text(value) for value in each.params.values()
            ]
            figures = [spell.format(f(each.scores)) if each.scores else "-" for f in (np.mean, np.std)]
            notes = {
                "chosen": place == best,
                f"{counted(each.uncertified, 'fit')} not certified": each.uncertified,
                f"failed: {each.failure}": each.failure,
            }
            rows.append([*values, *figures, "; ".join(note for note, holds in notes.items() if holds)])
        return f"Cross-validation, {self.folds} folds:\n{aligned(rows, 'r' * (len(rows[0]) - 1) + 'l')}"


def cross_validate(
    estimators: Sequence[Any], data: Dataset, folds: int, n_jobs: int | None = None
) -> Selection:
    """Score estimators that differ in C and gamma. Imputation and scaling are learnt inside each fold.

    The folds are shuffled, the same on every run, and keep the classes' shares. Estimators that share a
    gamma are solved as one path over C. ``n_jobs=None`` leaves the number of jobs to joblib's context.
    """
    splits, paths = _splits(data, folds), dict[Any, list[int]]()
    for place, estimator in enumerate(estimators):
        paths.setdefault(estimator.gamma, []).append(place)
    jobs = list(product(paths.values(), splits))
    outcomes = Parallel(n_jobs)(
        delayed(_fold)([estimators[place] for place in path], data.encoded, data.y, data.preparation, *split)
        for path, split in jobs
    )
    results: list[list[Candidate]] = [[] for _ in estimators]
    for (path, _), outcome in zip(jobs, outcomes, strict=True):
        for place, candidate in zip(path, outcome, strict=True):
            results[place].append(candidate)
    candidates = [_over_folds(each) for each in results]
    if all(each.failure for each in candidates):
        raise InputError(f"No candidate could be fitted on every fold. {candidates[0].failure}")
    return Selection(folds, "accuracy" if data.preparation.task == "classes" else "rmse", candidates)


def named_infinity(params: dict[str, Any]) -> dict[str, Any]:
    """Parameters for JSON, where an infinite C is "inf"."""
    return {name: "inf" if value == np.inf else value for name, value in params.items()}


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
    if estimators[0].kernel == "precomputed":
        X = X[:, train]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The table counts these.
        fitted = _fitted(estimators, X[train], y[train])
    candidates = []
    for estimator, model in zip(estimators, fitted, strict=True):
        params = {"C": estimator.C} if hasattr(estimator, "C") else {"nu": estimator.nu}
        if "gamma" in kernel_options()[estimator.kernel]:
            params["gamma"] = estimator.gamma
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
