"""scikit-learn's scorers, applied to held-out decision values without building a model to predict them.

An array named ``scores`` holds such decision values, with a column for each of the model's problems, such as its pairs
of classes. A scorer turns them into one figure, such as the accuracy.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn import metrics

from dualsvm._util import Floats, Matrix
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators import BaseSVM, DecisionFunction, Training
from dualsvm.estimators.regressors import regression_scores


class _GivenScores(DecisionFunction):
    """A decision function whose X already holds the decision values, which it returns unchanged."""

    def raw_scores(self, X: Matrix) -> Floats:
        return np.asarray(X)


def score_reader(model: BaseSVM, training: Training) -> Any:
    """A stand-in for ``model`` that takes decision values as X, with a column for each problem, in place of features.

    Its ``predict`` and ``decision_function`` apply the model's own rules to them, so any scorer can call those methods.
    """
    # The reader is of the built-in class that ``model.spec`` names, and not of ``type(model)``, since a subclass's
    # ``predict`` may expect X to hold features.
    reader, problems, nothing = model.spec.estimator_class(), len(training.parts), np.empty((0, 0))
    vars(reader).update(model._parameters(), record_=None, n_features_in_=problems)
    unused = np.zeros(problems), nothing, np.zeros(0, np.intp), nothing
    reader.decision_ = _GivenScores(training.kernel, *unused, classes=training.classes)
    return reader


def _accuracy(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    return float(np.average(model.predict(X) == y, weights=sample_weight))


def _negative_rmse(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    return -regression_scores(y, model.predict(X), sample_weight)["rmse"]


def _r2(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    r2 = regression_scores(y, model.predict(X), sample_weight)["r2"]
    # R² is undefined if all targets are equal. The model's own score then applies scikit-learn's rule.
    return float(model.score(X, y, sample_weight)) if np.isnan(r2) else r2


_QUICK: dict[str, dict[str | None, Callable[..., float]]] = {
    "classes": {None: _accuracy, "accuracy": _accuracy},
    "regression": {None: _r2, "r2": _r2, "neg_root_mean_squared_error": _negative_rmse},
}
"""For classes and for regression, the commonest scorers by name, written without checks of their input.

The key None gives the default scorer. scikit-learn's own scorers check their input at every call, which takes longer
than a small solve.
"""

_OF_ONE_CLASS = ("f1", "precision", "recall", "jaccard", "average_precision")
"""The scorers that depend on which class is the positive one."""


@dataclass(frozen=True)
class Scorer:
    """A scorer, and what it needs.

    Attributes:
        function: It takes a model, X and y. Greater is better.
        needs_model: Whether it must be given a fitted model and the rows. If not, it can be given the held-out decision
            values, with the stand-in model that ``score_reader`` makes.
        is_quick: Whether it is one of ``_QUICK``, which several threads may call at once.
        takes_weights: Whether it has a ``sample_weight`` parameter.
        needs_probabilities: Whether it calls ``predict_proba``.
    """

    function: Callable[..., Any]
    needs_model: bool = False
    is_quick: bool = False
    takes_weights: bool = True
    needs_probabilities: bool = False

    @classmethod
    def checked(
        cls, scoring: Any, model: BaseSVM, training: Any = None, weighted: bool = False, positive: Any = 1
    ) -> Self:
        """The scorer that ``scoring`` stands for.

        Args:
            scoring: A scorer's name, a function of (estimator, X, y), or None for accuracy or R².
            model: The estimator to be scored.
            training: The validated data. If it is given, a named scorer that cannot score it is refused before any
                solve.
            weighted: Whether the rows have weights. A scorer that would ignore them then causes a warning.
            positive: The class whose f1, precision, recall and so on are meant.
        """
        if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
            wanted = "one scorer's name, or a function of (estimator, X, y)"
            raise InputError(f"scoring must be {wanted}. Got {scoring!r} instead.")
        if callable(scoring):
            function, calibrates = scoring, False
        elif quick := _QUICK[model.spec.task].get(scoring):
            return cls(quick, is_quick=True)
        else:
            function = _named(scoring, positive)
            calibrates = training is not None and _needs_probabilities(scoring, function, model, training)
        # This is GridSearchCV's rule. A scorer that wraps a metric takes any keyword, so the metric's signature counts.
        takes_weights = "sample_weight" in signature(getattr(function, "_score_func", function)).parameters
        if weighted and not takes_weights:
            warn_caller(f"The scoring {scoring} does not take sample_weight, so held-out rows count equally.")
        return cls(function, callable(scoring) or calibrates, False, takes_weights, calibrates)

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        if sample_weight is None or not self.takes_weights:
            return float(self.function(model, X, y))
        weight = np.asarray(sample_weight)
        return float(self.function(model, X, y, sample_weight=weight)) if weight.any() else np.nan


def _named(name: str, positive: Any) -> Any:
    if name not in (names := metrics.get_scorer_names()):
        alike = " or ".join(map(repr, get_close_matches(name, names, cutoff=0.5)))
        hint = f"Did you mean {alike}? " if alike else ""
        raise InputError(f"There is no scorer {name!r}. {hint}sklearn.metrics.get_scorer_names() lists them.")
    if name in _OF_ONE_CLASS:
        response = "decision_function" if name == "average_precision" else "predict"
        metric = vars(metrics)[f"{name}_score"]
        return metrics.make_scorer(metric, response_method=response, pos_label=positive)
    return metrics.get_scorer(name)


def _needs_probabilities(name: str, scorer: Any, model: BaseSVM, training: Training) -> bool:
    """Whether ``scorer`` calls ``predict_proba``, as a trial on made-up decision values shows.

    It is an error if the scorer does not suit the target, or needs probabilities that the model does not give.
    """
    reader, y = score_reader(model, training), training.y if training.classes is None else training.classes
    scores = np.linspace(1, 2, len(y))[:, None].repeat(len(training.parts), axis=1)
    can_calibrate = hasattr(reader, "predict_proba")
    try:
        with warnings.catch_warnings(action="ignore"):
            scorer(reader, scores, y)
    except AttributeError as error:
        # This includes the NotFittedError of ``predict_proba``, since the reader has no Platt sigmoids.
        if can_calibrate:
            return True
        remedy = "Choose another" if training.classes is None else "Set probability=True (--probability)"
        raise InputError(f"The scorer {name!r} needs predict_proba. {remedy}.") from error
    except ValueError as error:
        raise InputError(f"The scorer {name!r} does not suit this target: {error}") from error
    return False
