"""The SVMs inside scikit-learn's pipelines, searches and meta-estimators, each with the data that it sees."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from sklearn import get_config, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_consistent_length, column_or_1d, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from dualsvm._util import Ints
from dualsvm.comparison.plan import Study, check_fit_params
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators import MODELS, BaseSVM, input_errors
from dualsvm.matrices import dense
from dualsvm.storage.model_file import read_model


@dataclass(frozen=True)
class Fitted:
    """A model and the arguments of its ``fit``.

    ``place`` is the path to it through the meta-estimators that the user gave, such as ("fold 2",).
    """

    model: Any
    X: Any
    y: Any
    fit_params: dict[str, Any]
    place: tuple[str, ...] = ()

    def part(self, model: Any, place: str, rows: Ints | None = None) -> "Fitted":
        """The same for ``model``, which lies inside this one and was fitted on ``rows``, or on all rows if None."""
        inner = replace(self, model=model, place=(*self.place, place))
        if rows is None:
            return inner
        X, y = (_safe_indexing(each, rows) for each in indexable(self.X, self.y))
        X = _safe_indexing(X, rows, axis=1) if get_tags(model).input_tags.pairwise else X
        given = {key: of_rows(values, rows) for key, values in self.fit_params.items()}
        return replace(inner, X=X, y=y, fit_params=given)


def of_rows(values: Any, rows: Ints) -> Any:
    """Some rows of an argument of ``fit``, unless it is a single value or None."""
    return np.asarray(values)[rows] if np.ndim(values) else values


def innermost(fitted: Fitted) -> list[Fitted]:
    """The models inside all pipelines, searches and meta-estimators, each with its data. A path is read as a model."""
    if isinstance(fitted.model, str | os.PathLike):
        return [replace(fitted, model=read_model(fitted.model).estimator)]
    fitted = _opened(fitted, refit=False)
    for kind, parts in _WRAPPERS.items():
        if isinstance(fitted.model, kind):
            with input_errors():
                check_is_fitted(fitted.model)
                check_consistent_length(fitted.X, fitted.y)
                return [each for part in parts(fitted) for each in innermost(part)]
    return [fitted]


def _each_label(fitted: Fitted) -> Iterator[Fitted]:
    """The SVMs of a ``OneVsRestClassifier``, each with its own 0/1 target."""
    model = fitted.model
    flags = dense(model.label_binarizer_.transform(fitted.y)).astype(int)
    labels = model.classes_.tolist()[-len(model.estimators_) :]  # Two classes have one SVM, for the second.
    for label, inner, y in zip(labels, model.estimators_, flags.T, strict=True):
        if not hasattr(inner, "y_"):  # A label that every row has, or none, gets a constant and no SVM.
            yield replace(fitted, y=y).part(inner, f"{label!r} against the rest")


def _pairs(fitted: Fitted) -> Iterator[Fitted]:
    """The SVMs of a ``OneVsOneClassifier``, each with the rows of its two classes and a 0/1 target."""
    model, y = fitted.model, column_or_1d(fitted.y)
    pairs = combinations(model.classes_.tolist(), 2)
    for (first, second), inner in zip(pairs, model.estimators_, strict=True):
        rows = np.flatnonzero((y == first) | (y == second))
        yield replace(fitted, y=(y == second).astype(int)).part(inner, f"{first!r} against {second!r}", rows)


def _folds(fitted: Fitted) -> Iterator[Fitted]:
    """The SVMs of a ``CalibratedClassifierCV``: one for each fold, with that fold's training rows, or a single one."""
    model, inner = fitted.model, [each.estimator for each in fitted.model.calibrated_classifiers_]
    was_fitted = isinstance(model.estimator, FrozenEstimator) or model.cv == "prefit"
    gets_weights = has_fit_parameter(inner[0], "sample_weight") or get_config()["enable_metadata_routing"]
    if not (was_fitted or gets_weights):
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
        remedy = "Give cv a number as its random_state, or a list of folds; or fit with ensemble=False."
        raise InputError(f"This CalibratedClassifierCV's cv does not give the same folds again. {remedy}")
    for number, (each, rows) in enumerate(zip(inner, folds, strict=True), 1):
        yield fitted.part(each, f"fold {number}", rows)


_WRAPPERS = {OneVsRestClassifier: _each_label, OneVsOneClassifier: _pairs, CalibratedClassifierCV: _folds}


_DEFINING = ("kernel", "degree", "gamma", "coef0", "class_weight", "penalty", "multi_class")
"""The parameters that define a model's problem, beside those in its ``ModelSpec``. The rest only steer the solver."""


def svm_to_fit(estimator: Any, X: Any, y: Any, fit_params: Mapping[str, Any]) -> Fitted:
    """The SVM in ``estimator``, with the rows as it would see them. A pipeline's other steps are fitted on copies."""
    svm = _opened(Fitted(estimator, X, y, {k: v for k, v in fit_params.items() if v is not None}), refit=True)
    check_fit_params("compare", {key: None for key in svm.fit_params if key != "sample_weight"})
    return svm


def study_of(svm: Fitted) -> Study:
    return Study("", own_estimator(svm.model), svm.X, svm.y, svm.fit_params, getattr(svm.X, "columns", None))


def _opened(outer: Fitted, refit: bool) -> Fitted:
    """The model inside any searches, pipelines and frozen estimators. With ``refit``, earlier steps are fitted anew."""
    model = outer.model
    if isinstance(model, FrozenEstimator):
        return _opened(replace(outer, model=model.estimator), refit)
    if hasattr(model, "best_estimator_"):
        return _opened(replace(outer, model=model.best_estimator_), refit)
    if isinstance(model, BaseSearchCV):
        raise InputError(f"This {type(model).__name__} has no best_estimator_. Fit it with refit=True.")
    if not isinstance(model, Pipeline):
        return outer
    given = {key.removeprefix(f"{model.steps[-1][0]}__"): value for key, value in outer.fit_params.items()}
    steps, X = model[:-1], outer.X
    prefixes = tuple(f"{name}__" for name in steps.named_steps)
    earlier = {key: given.pop(key) for key in list(given) if key.startswith(prefixes)}
    if len(steps):
        with input_errors():
            X = clone(steps).fit_transform(X, outer.y, **earlier) if refit else steps.transform(X)
    return _opened(replace(outer, model=model[-1], X=X, fit_params=given), refit)


def own_estimator(model: Any) -> Any:
    """An unfitted estimator of dualsvm's that poses the same problem."""
    if isinstance(model, BaseSVM):
        return clone(model)
    names = {kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("sklearn.svm")}
    spec = next((each for each in MODELS.values() if each.estimator_class.__name__ in names), None)
    if spec is None:
        wanted = "an SVM from dualsvm or scikit-learn, or a Pipeline or fitted search that ends in one"
        raise InputError(f"Expected {wanted}. Got {type(model).__name__}.")
    parameters = {k: v for k, v in model.get_params().items() if k in (*spec.parameters, *_DEFINING)}
    if isinstance(model, svm.NuSVC) and parameters.pop("class_weight") is not None:
        warn_caller("scikit-learn's NuSVC ignores class_weight, so it is left out here too.")
    return spec.estimator_class(**parameters)
