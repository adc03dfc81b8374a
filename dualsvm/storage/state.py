"""A fitted estimator as plain values, and back, with every shape checked."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm.data import stored
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.pairs import MOST_CLASSES
from dualsvm.estimators.parameters import check_parameters
from dualsvm.estimators.record import from_fields
from dualsvm.estimators.sides import listed
from dualsvm.estimators.specs import MODELS, ModelSpec
from dualsvm.problem.certificate import Certificate
from dualsvm.problem.kernels import Kernel
from dualsvm.solve.result import Attempt
from dualsvm.storage.values import decode, encode

_DECISION = ("kernel", "sparse", "intercept", "coef", "n_support", "support", "dual_coef", "support_vectors")
_RECORD = (
    "shape_fit",
    "backend",
    "attempts",
    "n_iter",
    "unrefined",
    "certificates",
    "shadow_prices",
    "alpha",
)
"""The fields that every model file has. Their names are its keys, and never change."""


def _own_keys(spec: ModelSpec) -> tuple[str, ...]:
    if spec.task == "classes":
        return "classes", "class_weight", "sigmoids"
    return ("epsilon",) if spec.task == "regression" and "epsilon" not in spec.parameters else ()


def model_name(estimator: Any) -> str:
    """What ``--model`` calls a fitted estimator of dualsvm's."""
    kind = type(estimator)
    if not isinstance(estimator, BaseSVM):
        raise InputError(
            f"Expected one of dualsvm's estimators, such as dualsvm.SVC, and got {kind.__module__}.{kind.__name__}. "
            "For a search, give its best_estimator_; a Pipeline can be pickled."
        )
    if not estimator.__sklearn_is_fitted__():
        raise InputError(f"This {kind.__name__} is not fitted. Call fit first.")
    if callable(estimator.kernel):
        raise InputError(
            "A kernel function cannot be stored, since a model file holds no code. "
            "Fit with kernel='precomputed', or pickle the estimator."
        )
    return estimator.spec.name


def unfitted(name: str, **parameters: Any) -> Any:
    """A new estimator of the model that ``--model`` calls ``name``."""
    return MODELS[name].estimator_class(**parameters)


def state_of(estimator: Any) -> dict[str, Any]:
    """The keys ``model``, ``parameters`` and ``fitted`` of a model file."""
    name = model_name(estimator)
    if estimator.record_ is None:
        raise InputError(
            "This model came from a LIBSVM file, and has no α or certificate. Use export_libsvm."
        )
    parameters = estimator.get_params(deep=False)
    if isinstance(parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = None  # Its state has moved on, so it could not repeat the fit.
    record = estimator.record_
    values = estimator.decision_.__getstate__() | vars(record)
    values |= {"certificates": list(record.certificates), "attempts": list(record.attempts)}
    fitted = {key: values[key] for key in (*_own_keys(estimator.spec), *_RECORD, *_DECISION)}
    fitted["n_features_in"] = estimator.n_features_in_
    fitted["feature_names"] = getattr(estimator, "feature_names_in_", None)
    return {
        "model": name,
        "parameters": {key: encode(value) for key, value in parameters.items()},
        "fitted": {key: encode(value) for key, value in fitted.items()},
    }


def restored(state: Mapping[str, Any]) -> Any:
    """The inverse of ``state_of``."""
    name = stored.choice(state["model"], "model", MODELS)
    parameters = {
        key: decode(item) for key, item in stored.typed(state["parameters"], "parameters", dict).items()
    }
    check_parameters(parameters)
    listed(parameters.get("constraints"))
    estimator, spec = unfitted(name, **parameters), MODELS[name]
    keys = [*_own_keys(spec), *_RECORD, *_DECISION, "n_features_in", "feature_names"]
    if state["format"] == 1:
        keys = [key for key in keys if key != "sigmoids"]
    fitted = {key: decode(value) for key, value in stored.record(state["fitted"], "fitted", keys).items()}
    _check_arrays(fitted, spec)
    _check_records(fitted)
    fitted["shadow_prices"] = [np.asarray(prices, dtype=float)[()] for prices in fitted["shadow_prices"]]
    fitted["alpha"] = sparse.csr_array(fitted["alpha"])
    estimator.decision_, estimator.record_ = from_fields(fitted)
    estimator.n_features_in_ = fitted["n_features_in"]
    if fitted["feature_names"] is not None:
        estimator.feature_names_in_ = fitted["feature_names"]
    return estimator


def _check_arrays(fitted: dict[str, Any], spec: ModelSpec) -> None:
    def check(key: str, kinds: str, *shape: int, may_be_sparse: bool = False) -> None:
        array = fitted[key]
        is_array = isinstance(array, np.ndarray) or (may_be_sparse and sparse.issparse(array))
        stored.require(is_array and array.shape == shape, f"{key} must have the shape {shape}")
        stored.require(array.dtype.kind in kinds, f"{key} has the wrong type")
        if kinds == "f":
            entries = array.data if sparse.issparse(array) else array
            stored.require(array.dtype == np.float64 and np.isfinite(entries).all(), f"{key} must be finite")

    rows, width = (stored.typed(size, "shape_fit", int) for size in fitted["shape_fit"])
    stored.require(0 < width == stored.typed(fitted["n_features_in"], "n_features_in", int), "widths differ")
    stored.require(isinstance(fitted["kernel"], Kernel), "kernel must be of type Kernel")
    count, groups, kernel = len(fitted["support"]), 1, fitted["kernel"]
    if "classes" in fitted:
        groups = len(set(fitted["classes"]))
        stored.require(2 <= groups <= MOST_CLASSES, "the number of classes is out of range")
        check("classes", "biufUO", groups)
        check("class_weight", "f", groups)
        stored.require(len(set(map(type, fitted["classes"]))) == 1, "classes must be of one type")
    pairs = groups if spec.is_linear and groups > 2 else max(groups * (groups - 1) // 2, 1)
    check("support", "i", count)
    check("n_support", "i", groups)
    stored.require(((fitted["support"] >= 0) & (fitted["support"] < rows)).all(), "support is out of range")
    stored.require(min(fitted["n_support"]) >= 0 and fitted["n_support"].sum() == count, "n_support is wrong")
    check("intercept", "f", pairs)
    check("dual_coef", "f", *((0, 0) if spec.is_linear else (max(groups - 1, 1), count)))
    if fitted.get("sigmoids") is not None:
        check("sigmoids", "f", pairs, 2)
    check("alpha", "f", 2 if spec.task == "regression" else pairs, rows, may_be_sparse=True)
    if fitted["coef"] is None or fitted["support_vectors"] is not None:
        shape = (0, 0) if kernel.is_precomputed else (count, width)
        check("support_vectors", "f", *shape, may_be_sparse=True)
    stored.require(not kernel.is_precomputed or rows == width, "a precomputed kernel must be square")
    if fitted["coef"] is not None or spec.is_linear:
        check("coef", "f", pairs, width, may_be_sparse=spec.is_linear)
    if fitted["feature_names"] is not None:
        check("feature_names", "O", width)
        stored.require(all(type(each) is str for each in fitted["feature_names"]), "names must be text")


def _check_records(fitted: dict[str, Any]) -> None:
    kernel = fitted["kernel"]
    check_parameters(
        {"kernel": kernel.name, "degree": kernel.degree, "gamma": kernel.gamma, "coef0": kernel.coef0}
    )
    stored.require(kernel.function is None and isinstance(kernel.gamma, Real), "the kernel is not settled")
    stored.require(kernel.is_linear or fitted["coef"] is None, "only a linear kernel has coef")
    stored.typed(fitted["sparse"], "sparse", bool)
    stored.typed(fitted["backend"], "backend", str)
    for attempt in stored.typed(fitted["attempts"], "attempts", list):
        stored.typed(attempt, "each of attempts", Attempt)
    stored.require(len(fitted["certificates"]) == len(fitted["intercept"]), "a certificate is missing")
    for certificate in fitted["certificates"]:
        stored.typed(certificate, "each of certificates", Certificate)
        figures = certificate.primal, certificate.dual, certificate.gap, certificate.violation
        stored.require(all(isinstance(each, Real) for each in figures), "a certificate must hold numbers")
