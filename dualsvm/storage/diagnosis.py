"""Why a classifier predicts one class for every row."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from dualsvm._util.arrays import Floats, Matrix
from dualsvm.data.words import quote
from dualsvm.errors import warn_caller
from dualsvm.estimators.distributed import is_dask
from dualsvm.matrices import column_range
from dualsvm.storage.model import Model, comparable

_SAMPLE = 200
_RANGE_RATIO = 20
"""A feature whose range is this many times the median range is taken to be in other units."""


def warn_of_constant_class(model: Model, X: Matrix, y: Any) -> None:
    """Warn if a classifier gives all of its training rows one class. A sample usually shows that it does not."""
    if model.task != "classes":
        return
    for rows in [X] if is_dask(X) else [_some(X), X]:
        if len(predicted := np.unique(np.asarray(model.estimator.predict(rows)))) > 1:
            return
    warn_caller(constant_class_warning(model, X, np.asarray(y), predicted[0]))


def constant_class_warning(model: Model, X: Matrix, y: Any, label: Any) -> str:
    """The message for a model that gives ``label`` to all the rows ``X``, with the two likeliest causes."""
    causes = " Also, ".join(islice(_causes(model, X, y, label), 2))
    return f"The model predicts {quote(str(label))} for every row. Most likely, {causes}"


def _causes(model: Model, X: Matrix, y: Any, label: Any) -> Iterator[str]:
    estimator, parameters = model.estimator, model.estimator.get_params(deep=False)
    factors = 1 if model.is_foreign else estimator.class_weight_
    is_favoured = np.max(factors * (estimator.classes_ == label)) > np.min(factors)
    if is_favoured:
        yield "--class-weight favours that class too much: bring the weights closer together."
    if model.kernel.reads_features and not is_dask(X):
        yield from _faults_of_scale(model, X)
    if parameters.get("constraints"):
        yield "the limits on the weights rule out what would part the classes: relax them."
    share = np.mean(y == comparable(np.array([label]), y))
    if not is_favoured and share >= 1.25 / len(estimator.classes_):
        yield (
            f"the classes are unbalanced, and at {share:.0%} of the rows this one is the cheapest guess: "
            "try --class-weight balanced."
        )
    softer = "C is too small" if "C" in parameters else "nu is too large"
    remedy = "raise -C" if "C" in parameters else "lower --nu"
    yield f"{softer}, or the model finds nothing in these features: {remedy}, scale them, or try another kernel."


def _faults_of_scale(model: Model, X: Matrix) -> Iterator[str]:
    decision, spread = model.estimator.decision_, _spread(X)
    kernel, vectors = decision.kernel, decision.vectors_at_hand
    if not spread.any():
        yield "the features are the same in every row: check which columns are used."
        return
    if vectors is not None and vectors.shape[0]:
        (low, high), (own_low, own_high) = column_range(X), column_range(vectors)
        if ((spread > 0) & (own_high > own_low) & ((low > own_high) | (high < own_low))).any():
            yield "these rows lie outside the range of the training data: check their units and columns."
        if kernel.stationary:
            nearness = kernel.block(_some(X), _some(vectors))
            if np.median(nearness.max(axis=1)) < 1e-3:
                yield (
                    "gamma is too large for these features, so no row is near a support vector: "
                    "lower --gamma, or use --scale standard."
                )
            if np.median(nearness) > 0.98:
                yield "gamma is so small that all rows look alike: raise --gamma, or use --scale standard."
    if (
        spread.max() > _RANGE_RATIO * np.quantile(spread[spread > 0], 0.5, method="lower")
        and not kernel.is_linear
    ):
        yield "one feature is so much larger than the others that it drowns them: use --scale standard."
    elif kernel.is_linear and spread.max() < 1 / _RANGE_RATIO:
        yield "the features are so small that C cannot pay for the weights they need: use --scale standard."


def _spread(X: Matrix) -> Floats:
    low, high = column_range(X)
    return high - low


def _some(X: Matrix) -> Matrix:
    return X[:: max(X.shape[0] // _SAMPLE, 1)]
