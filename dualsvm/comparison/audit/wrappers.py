"""The SVMs inside scikit-learn's meta-estimators, each with the data that it was fitted on."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_consistent_length, column_or_1d, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from dualsvm._util.arrays import Ints
from dualsvm.comparison.foreign import best_of
from dualsvm.errors import InputError
from dualsvm.estimators.validation import input_errors
from dualsvm.matrices import dense
from dualsvm.storage.model_file import read_model


@dataclass(frozen=True)
class Fitted:
    """A model and the arguments of its ``fit``. ``place`` says where it is in the model that the user gave."""

    model: Any
    X: Any
    y: Any
    fit_params: dict[str, Any]
    place: tuple[str, ...] = ()

    def part(self, model: Any, place: str, rows: Ints | None = None) -> "Fitted":
        """A model inside this one, which was fitted on ``rows``, or on them all."""
        inner = replace(self, model=model, place=(*self.place, place))
        if rows is None:
            return inner
        X, y = (_safe_indexing(each, rows) for each in indexable(self.X, self.y))
        X = _safe_indexing(X, rows, axis=1) if get_tags(model).input_tags.pairwise else X
        given = {
            key: np.asarray(each)[rows] if np.ndim(each) else each for key, each in self.fit_params.items()
        }
        return replace(inner, X=X, y=y, fit_params=given)


def innermost(fitted: Fitted) -> list[Fitted]:
    """The models that wrap no other."""
    model = fitted.model
    if isinstance(model, str | os.PathLike):
        return [replace(fitted, model=read_model(model).estimator)]
    if isinstance(model, FrozenEstimator):
        return innermost(replace(fitted, model=model.estimator))
    if hasattr(model, "best_estimator_") or isinstance(model, BaseSearchCV):
        return innermost(replace(fitted, model=best_of(model)))
    if isinstance(model, Pipeline):
        with input_errors():
            X = model[:-1].transform(fitted.X) if len(model) > 1 else fitted.X
        return innermost(replace(fitted, model=model[-1], X=X))
    for kind, parts in _WRAPPERS.items():
        if isinstance(model, kind):
            with input_errors():
                check_is_fitted(model)
                check_consistent_length(fitted.X, fitted.y)
                return [each for part in parts(fitted) for each in innermost(part)]
    return [fitted]


def _against_the_rest(fitted: Fitted) -> Iterator[Fitted]:
    model = fitted.model
    flags = dense(model.label_binarizer_.transform(fitted.y)).astype(int)
    labels = model.classes_.tolist()[-len(model.estimators_) :]  # Two classes have one model, for the second.
    for label, inner, y in zip(labels, model.estimators_, flags.T, strict=True):
        if hasattr(inner, "y_"):  # A label that every row has, or none, gets a constant and no SVM.
            continue
        yield replace(fitted, y=y).part(inner, f"{label!r} against the rest")


def _pairs(fitted: Fitted) -> Iterator[Fitted]:
    model, y = fitted.model, column_or_1d(fitted.y)
    for (first, second), inner in zip(
        combinations(model.classes_.tolist(), 2), model.estimators_, strict=True
    ):
        rows = np.flatnonzero((y == first) | (y == second))
        yield replace(fitted, y=(y == second).astype(int)).part(inner, f"{first!r} against {second!r}", rows)


def _folds(fitted: Fitted) -> Iterator[Fitted]:
    model, inner = fitted.model, [each.estimator for each in fitted.model.calibrated_classifiers_]
    was_fitted = isinstance(model.estimator, FrozenEstimator) or model.cv == "prefit"
    if not (
        was_fitted or has_fit_parameter(inner[0], "sample_weight") or get_config()["enable_metadata_routing"]
    ):
        # scikit-learn then gives the weights to the calibration alone.
        fitted = replace(fitted, fit_params=fitted.fit_params | {"sample_weight": None})
    if was_fitted or not model.ensemble:
        yield replace(fitted, model=inner[0])
        return
    splitter = check_cv(model.cv, fitted.y, classifier=True)
    state = getattr(splitter, "random_state", 0)
    is_random = getattr(splitter, "shuffle", True) and not isinstance(state, int | np.integer)
    folds = [] if is_random else [train for train, _ in splitter.split(fitted.X, fitted.y)]
    if len(folds) != len(inner):
        raise InputError(
            "This CalibratedClassifierCV fitted an SVM on each fold, and its cv does not give the same folds again. "
            "Give cv a number as its random_state, or a list of folds; or fit with ensemble=False."
        )
    for number, (each, rows) in enumerate(zip(inner, folds, strict=True), 1):
        yield fitted.part(each, f"fold {number}", rows)


_WRAPPERS = {
    OneVsRestClassifier: _against_the_rest,
    OneVsOneClassifier: _pairs,
    CalibratedClassifierCV: _folds,
}
