"""``to_sklearn``: a model, or anything of scikit-learn's that holds one, without a trace of dualsvm."""

import io
import pickle
from types import FunctionType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from dualsvm.data.preparation import Preparation, TableSchema
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.selection.search import Search
from dualsvm.storage.model import Model
from dualsvm.storage.sklearn_svm import counterpart


def to_sklearn(model: Any) -> Any:
    """A copy made of scikit-learn's own classes, with the same decision values to 1e-9.

    It can be unpickled where dualsvm is not installed. If it would decide otherwise, ``InputError`` says why.

    Args:
        model: A fitted estimator or search of dualsvm's; a ``Pipeline`` or another of scikit-learn's estimators
            that holds some; or a ``Model`` from ``read_model``, whose imputation and scaling become first steps.
    """
    if isinstance(model, Model):
        return _with_names(
            with_preparation(to_sklearn(model.estimator), model.preparation), model.preparation
        )
    if isinstance(model, BaseEstimator):
        try:
            check_is_fitted(model)
        except NotFittedError:
            raise InputError(f"This {type(model).__name__} is not fitted. Call fit first.") from None
        export, converted = _copied(model)
        if converted:
            return export
    kind = type(model)
    raise InputError(
        f"Expected one of dualsvm's estimators, or a Pipeline with one, and got {kind.__module__}.{kind.__name__}."
    )


def with_preparation(export: Any, preparation: Preparation | None) -> Any:
    """``export``, after steps that impute and scale as training did, if it did either."""
    if preparation is None:
        return export
    scaling, steps = preparation.scaling, []
    if preparation.imputes and scaling.fill is not None:
        steps.append(("impute", SimpleImputer(strategy="median").fit(scaling.fill[None])))
    if (scale := scaling.scale) is not None:
        scaler = StandardScaler(with_mean=scaling.shift is not None).fit(scale[None])
        scaler.mean_ = np.zeros(len(scale)) if scaling.shift is None else scaling.shift.copy()
        scaler.scale_, scaler.var_ = scale.copy(), scale**2
        steps.append(("scale", scaler))
    return Pipeline([*steps, ("svm", export)]) if steps else export


def _with_names(export: Any, preparation: Preparation | None) -> Any:
    """With the names of a file's header, scikit-learn refuses a data frame whose columns are in another order."""
    if preparation and isinstance(preparation.schema, TableSchema) and preparation.schema.has_header:
        first = export[0] if isinstance(export, Pipeline) else export
        first.feature_names_in_ = np.array(preparation.feature_names, dtype=object)
    return export


def _copied(model: Any) -> tuple[Any, bool]:
    """A deep copy with dualsvm's estimators converted, and whether there were any.

    Pickling visits everything that the user's own pickle would hold, however the estimators are nested.
    """
    stream = io.BytesIO()
    held: dict[int, tuple[Any, Any]] = {}

    class Writer(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if isinstance(value, BaseSVM | Search):
                if id(value) not in held:
                    held[id(value)] = value, counterpart(_estimator_of(value))
            elif isinstance(value, type | FunctionType):  # By reference, so that a lambda is no obstacle.
                if (value.__module__ or "").partition(".")[0] == "dualsvm":
                    raise InputError(
                        f"This {type(model).__name__} holds a {value.__name__}, which needs dualsvm. "
                        "Convert only the estimator that predicts, such as its best_estimator_."
                    )
                held[id(value)] = value, value
            else:
                return None
            return id(value)

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return held[key][1]

    Writer(stream).dump(model)
    stream.seek(0)
    return Reader(stream).load(), any(old is not new for old, new in held.values())


def _estimator_of(model: Any) -> Any:
    """A search stands for its best model or, where it is only a pattern to clone, for the kind that it fits."""
    if not isinstance(model, Search):
        return model
    return vars(model).get("best_estimator_", None) or model._template()
