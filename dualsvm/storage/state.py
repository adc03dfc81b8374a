"""A fitted estimator as plain values, and back, with every shape checked."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm.data import stored
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.lazy import is_lazy
from dualsvm.estimators.one_vs_one import MOST_CLASSES
from dualsvm.estimators.parameters import check_parameters
from dualsvm.estimators.sides import listed
from dualsvm.kernels import Kernel
from dualsvm.problem.certificate import Certificate
from dualsvm.solve.result import Attempt
from dualsvm.specs import MODELS
from dualsvm.storage.values import decode, encode

_SHARED = {
    "kernel": "_kernel",
    "sparse": "_sparse",
    "n_features_in": "n_features_in_",
    "shape_fit": "shape_fit_",
    "backend": "backend_",
    "attempts": "attempts_",
    "n_iter": "n_iter_",
    "unrefined": "unrefined_",
    "certificates": "certificates_",
    "shadow_prices": "shadow_prices_",
    "intercept": "intercept_",
    "coef": "_coef",
    "n_support": "n_support_",
    "support": "support_",
    "alpha": "_alpha",
    "dual_coef": "_dual_coef",
    "support_vectors": "support_vectors_",
}
"""The keys of the file, which never change, and the attributes that they fill."""
_CLASSES = {"classes": "classes_", "class_weight": "class_weight_"}
_OWN = {"svc": _CLASSES, "nu-svc": _CLASSES, "nu-svr": {"epsilon": "epsilon_"}}


def model_name(estimator: Any) -> str:
    """What ``--model`` calls a fitted estimator of dualsvm's."""
    kind = type(estimator)
    if not isinstance(estimator, BaseSVM):
        raise InputError(
            f"Expected one of dualsvm's estimators, such as dualsvm.SVC, and got {kind.__module__}.{kind.__name__}."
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


def vectors_at_hand(estimator: Any) -> Any:
    """The support vectors, or None if they stayed on a cluster. Such a model is linear, and needs only w."""
    vectors = getattr(estimator, "support_vectors_", None)
    return None if is_lazy(vectors) else vectors


def state_of(estimator: Any) -> dict[str, Any]:
    """The keys ``model``, ``parameters`` and ``fitted`` of a model file."""
    name = model_name(estimator)
    if not hasattr(estimator, "certificates_"):
        raise InputError(
            "This model came from a LIBSVM file, and has no α or certificate. Use export_libsvm."
        )
    parameters = estimator.get_params(deep=False)
    if isinstance(parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = None  # Its state has moved on, and no answer depends on it.
    attributes = _OWN.get(name, {}) | _SHARED
    fitted = {key: getattr(estimator, own) for key, own in attributes.items() if key != "support_vectors"}
    fitted["support_vectors"] = vectors_at_hand(estimator)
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
    estimator, attributes = unfitted(name, **parameters), _OWN.get(name, {}) | _SHARED
    found = stored.record(state["fitted"], "fitted", [*attributes, "feature_names"])
    fitted = {key: decode(value) for key, value in found.items()}
    _check_arrays(fitted, name)
    _check_records(fitted)
    vars(estimator).update({own: fitted[key] for key, own in attributes.items()})
    if fitted["support_vectors"] is None:
        del estimator.support_vectors_
    if fitted["feature_names"] is not None:
        estimator.feature_names_in_ = fitted["feature_names"]
    estimator.shadow_prices_ = [np.asarray(prices, dtype=float)[()] for prices in fitted["shadow_prices"]]
    estimator.certificate_ = max(estimator.certificates_, key=lambda certificate: certificate.badness)
    estimator.fit_status_ = int(not estimator.certificate_.certified)
    return estimator


def _check_arrays(fitted: dict[str, Any], name: str) -> None:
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
    count, groups, kernel = len(fitted["support"]), 1, fitted["kernel"].name
    if "classes" in fitted:
        groups = len(set(fitted["classes"]))
        stored.require(2 <= groups <= MOST_CLASSES, "the number of classes is out of range")
        check("classes", "biufUO", groups)
        check("class_weight", "f", groups)
        stored.require(len(set(map(type, fitted["classes"]))) == 1, "classes must be of one type")
    pairs = max(groups * (groups - 1) // 2, 1)
    check("support", "i", count)
    check("n_support", "i", groups)
    stored.require(((fitted["support"] >= 0) & (fitted["support"] < rows)).all(), "support is out of range")
    stored.require(min(fitted["n_support"]) >= 0 and fitted["n_support"].sum() == count, "n_support is wrong")
    check("intercept", "f", pairs)
    check("dual_coef", "f", max(groups - 1, 1), count)
    check("alpha", "f", 2 if name.endswith("svr") else pairs, rows, may_be_sparse=True)
    if kernel != "linear" or fitted["support_vectors"] is not None:
        shape = (0, 0) if kernel == "precomputed" else (count, width)
        check("support_vectors", "f", *shape, may_be_sparse=True)
    stored.require(kernel != "precomputed" or rows == width, "a precomputed kernel must be square")
    if kernel == "linear" or fitted["coef"] is not None:
        check("coef", "f", pairs, width)
    if fitted["feature_names"] is not None:
        check("feature_names", "O", width)
        stored.require(all(type(each) is str for each in fitted["feature_names"]), "names must be text")


def _check_records(fitted: dict[str, Any]) -> None:
    kernel = fitted["kernel"]
    check_parameters(
        {"kernel": kernel.name, "degree": kernel.degree, "gamma": kernel.gamma, "coef0": kernel.coef0}
    )
    stored.require(kernel.function is None and isinstance(kernel.gamma, Real), "the kernel is not settled")
    stored.require((kernel.name == "linear") == (fitted["coef"] is not None), "only a linear kernel has coef")
    stored.typed(fitted["sparse"], "sparse", bool)
    stored.typed(fitted["backend"], "backend", str)
    for attempt in stored.typed(fitted["attempts"], "attempts", list):
        stored.typed(attempt, "each of attempts", Attempt)
    stored.require(len(fitted["certificates"]) == len(fitted["intercept"]), "a certificate is missing")
    for certificate in fitted["certificates"]:
        stored.typed(certificate, "each of certificates", Certificate)
        figures = certificate.primal, certificate.dual, certificate.gap, certificate.violation
        stored.require(all(isinstance(each, Real) for each in figures), "a certificate must hold numbers")
