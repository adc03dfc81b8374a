"""scikit-learn's estimators, pipelines and searches as the SVM problem that they pose."""

from collections.abc import Mapping
from typing import Any

from sklearn import svm
from sklearn.base import clone
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline

from dualsvm.comparison.plan import Study, check_fit_params
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.specs import MODELS
from dualsvm.estimators.validation import input_errors

_DEFINING = ("kernel", "degree", "gamma", "coef0", "class_weight", "penalty", "multi_class")
"""Beside its spec's, the parameters that define a model's problem. The rest only steer LIBSVM or LIBLINEAR."""


def study_of(estimator: Any, X: Any, y: Any, fit_params: Mapping[str, Any]) -> Study:
    """The SVM in ``estimator``, with the rows as it would see them. A pipeline's other steps are fitted on copies."""
    if hasattr(estimator, "best_estimator_") or isinstance(estimator, BaseSearchCV):
        return study_of(best_of(estimator), X, y, fit_params)
    if isinstance(estimator, Pipeline):
        prefix = f"{estimator.steps[-1][0]}__"
        given = {key.removeprefix(prefix): value for key, value in fit_params.items() if value is not None}
        earlier = {
            key: given.pop(key)
            for key in list(given)
            if key.partition("__")[0] in estimator[:-1].named_steps and "__" in key
        }
        with input_errors():
            X = clone(estimator[:-1]).fit_transform(X, y, **earlier) if len(estimator) > 1 else X
        return study_of(estimator[-1], X, y, given)
    check_fit_params("compare", {key: None for key in fit_params if key != "sample_weight"})
    return Study("", own_estimator(estimator), X, y, fit_params, getattr(X, "columns", None))


def best_of(search: Any) -> Any:
    if not hasattr(search, "best_estimator_"):
        raise InputError(
            f"This {type(search).__name__} has no best_estimator_. Fit it with refit=True, or give the estimator "
            "with the parameters that you chose."
        )
    return search.best_estimator_


def own_estimator(model: Any) -> Any:
    """An unfitted estimator of dualsvm's that poses the same problem."""
    if isinstance(model, BaseSVM):
        return clone(model)
    names = {kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("sklearn.svm")}
    spec = next((each for each in MODELS.values() if each.estimator_class.__name__ in names), None)
    if spec is None:
        raise InputError(
            "Expected an SVM from dualsvm or scikit-learn, such as SVC or NuSVR, or a Pipeline or fitted search "
            f"that ends in one. Got {type(model).__name__}."
        )
    parameters = {
        key: value for key, value in model.get_params().items() if key in (*spec.parameters, *_DEFINING)
    }
    if isinstance(model, svm.NuSVC) and parameters.pop("class_weight") is not None:
        warn_caller("scikit-learn's NuSVC ignores class_weight, so it is left out here too.")
    return spec.estimator_class(**parameters)
