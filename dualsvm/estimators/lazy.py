"""Where the estimators meet Dask collections. Nothing here imports Dask unless it is given one."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from dualsvm.estimators.declarations import require_fitted

Method = TypeVar("Method", bound=Callable[..., Any])


def is_lazy(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


def lazy_for_dask(method: Method) -> Method:
    """Let a method that treats each row on its own return a Dask array for Dask input."""

    @wraps(method)
    def wrapper(self: Any, X: Any) -> Any:
        if not is_lazy(X):
            return method(self, X)
        from dualsvm.estimators.distributed.predicting import chunk_by_chunk

        # A copy is safe from a later fit, and need not take to the workers what scoring does not use.
        model = copy.copy(self)
        model.decision_, model.record_ = require_fitted(self)["decision_"].for_scoring(), None
        return chunk_by_chunk(model, method.__name__, X)

    return cast(Method, wrapper)


def score_with(metric: Callable[..., float], predicted: Any, y: Any, sample_weight: Any) -> float:
    """``metric`` of the predictions, after computing in one pass whichever of the three vectors are lazy."""
    if any(map(is_lazy, (predicted, y, sample_weight))):
        from dualsvm.estimators.distributed.predicting import gathered

        predicted, y, sample_weight = gathered(predicted, y, sample_weight)
    return float(metric(y, predicted, sample_weight=sample_weight))
