"""One fitted model as the scikit-learn estimator of its kind, with the state that scikit-learn's ``fit`` leaves."""

from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import laplacian_kernel

from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.decision import DecisionFunction
from dualsvm.estimators.one_class import ON_BOUNDARY
from dualsvm.estimators.pairs import libsvm_sign
from dualsvm.matrices import dense
from dualsvm.problem.kernels import Kernel
from dualsvm.problem.kernels.functions import LaplacianKernel, as_given
from dualsvm.storage.libsvm_model import KERNEL_TYPES
from dualsvm.storage.vectors import trial_rows, weights_as_vectors

TOLERANCE = 1e-9
"""How far an export's decision values may be off, as a share of their size if that is above 1."""

_COUNTERPARTS = {
    "svc": svm.SVC,
    "nu-svc": svm.NuSVC,
    "svr": svm.SVR,
    "nu-svr": svm.NuSVR,
    "one-class": svm.OneClassSVM,
    "linear-svc": svm.LinearSVC,
    "linear-svr": svm.LinearSVR,
}
_OTHER_MEANING = ("tol", "max_iter", "probability")


def counterpart(model: BaseSVM, as_weights: bool = False) -> Any:
    """scikit-learn's estimator with the model's parameters and, if it is fitted, its decisions.

    With ``as_weights``, a linear kernel gets w in the place of its support vectors even where they would serve.
    """
    if model.spec.name not in _COUNTERPARTS:
        raise InputError(f"scikit-learn has no estimator for the model {model.spec.name}. Use dualsvm.save.")
    export, own = _COUNTERPARTS[model.spec.name](), model.get_params(deep=False)
    shared = own.keys() & export.get_params().keys() - set(_OTHER_MEANING)
    vars(export).update({name: deepcopy(own[name]) for name in shared})
    if own.get("probability") not in (None, False, "deprecated"):
        export.set_params(probability=True)
    if not model.__sklearn_is_fitted__():
        return export
    decision, record = model.decision_, model.record_
    vars(export).update({name: each for name, each in vars(model).items() if name.endswith("_in_")})
    if decision.classes is not None:
        export.classes_ = decision.classes.copy()
    if model.spec.is_linear:
        export.coef_, export.intercept_ = np.array(dense(model.coef_)), decision.intercept.copy()
        export.n_iter_ = model.n_iter_
        return export
    if decision.classes is not None:
        export.class_weight_ = (
            np.ones(len(decision.classes)) if record is None else np.array(record.class_weight)
        )
    export.n_iter_ = np.zeros(len(decision.intercept), np.int32) if record is None else copy(record.n_iter)
    export.fit_status_ = 0 if record is None else record.fit_status
    _set_kernel(export, decision.kernel)
    return _with_decisions(export, model, as_weights)


def _set_kernel(export: Any, kernel: Kernel) -> None:
    export.degree, export.coef0, export._gamma = kernel.degree, kernel.coef0, kernel.gamma
    if kernel.is_precomputed or type(kernel) in KERNEL_TYPES.values():
        export.kernel = kernel.name
    elif type(kernel) is LaplacianKernel:
        export.kernel = partial(laplacian_kernel, gamma=kernel.gamma)
    elif kernel.function is not None:
        export.kernel = kernel.function
    else:
        raise InputError(
            f"scikit-learn has no {kernel.name} kernel, and its class needs dualsvm. Fit with it as a function."
        )


def _with_decisions(export: Any, model: BaseSVM, as_weights: bool) -> Any:
    """The export, with the support vectors if they give the model's decisions, and otherwise with w."""
    decision = model.decision_
    if not decision.kernel.reads_features:  # Both libraries then sum the very same kernel values.
        return _filled(export, model, decision)
    rows = trial_rows(decision, model.n_features_in_)
    needs_w = as_weights or decision.vectors_at_hand is None or bool(vars(model).get("constraints"))
    if not (decision.kernel.is_linear and needs_w):
        error = _error(_filled(export, model, decision), decision, rows)
        # Where w is at hand, nothing is gained by a sum that only just passes on these rows.
        if error <= TOLERANCE / (100 if decision.kernel.is_linear else 1):
            return export
    if (w := decision.weights) is not None:
        compact = weights_as_vectors(decision, sparse.csr_matrix(w) if sparse.issparse(rows) else w)
        if (error := _error(_filled(export, model, compact), decision, rows)) <= TOLERANCE:
            return export
    raise InputError(
        f"scikit-learn's decision values would be off by {error:.1g}, more than {TOLERANCE:g}, since large terms "
        "cancel in them. Centre and scale the features, or lower C, and fit again."
    )


def _filled(export: Any, model: BaseSVM, decision: DecisionFunction) -> Any:
    if not decision.dual_coef.size:  # LIBSVM and ONNX want a vector, so they get one that counts for nothing.
        zeros = sparse.csr_matrix((len(decision.intercept), model.n_features_in_))
        decision = weights_as_vectors(decision, zeros if decision.sparse else zeros.toarray())
        decision = replace(decision, dual_coef=0 * decision.dual_coef)
    vectors = decision.support_vectors
    intercept = decision.intercept.copy()
    count = decision.dual_coef.shape[1]
    support, has_classes = decision.support, decision.classes is not None
    export.shape_fit_ = model.record_.shape_fit if model.record_ else vectors.shape
    if callable(export.kernel):  # scikit-learn calls it on all the rows that it holds, so it gets only these.
        export._BaseLibSVM__Xfit = deepcopy(as_given(vectors))
        export.shape_fit_ = vectors.shape
        support = None
    if callable(export.kernel) or decision.kernel.is_precomputed:
        vectors = np.empty((0, 0))
    if model.spec.task == "none":
        # LIBSVM counts a row on the boundary as outside, and an exact fit has rows right on it.
        if model.record_:
            intercept += np.minimum(ON_BOUNDARY * np.abs(intercept), TOLERANCE / 2)
        export.offset_ = -intercept
    export._sparse = sparse.issparse(vectors)
    layout = _all_stored if export._sparse else partial(np.array, order="C")
    export.support_vectors_ = _narrow(vectors) if export._sparse else layout(vectors)
    export.support_ = np.array(range(count) if support is None else support, np.int32)
    export._n_support = np.array(decision.n_support if has_classes else [count, count], np.int32)
    sign = libsvm_sign(len(intercept), has_classes)
    export.dual_coef_, export._dual_coef_ = layout(decision.dual_coef), layout(sign * decision.dual_coef)
    export.intercept_, export._intercept_ = intercept, sign * intercept
    export._probA, export._probB = (
        np.empty((2, 0)) if decision.sigmoids is None else decision.sigmoids.T.copy()
    )
    export._effective_probability = decision.sigmoids is not None
    return export


def _narrow(vectors: Any) -> Any:
    """A copy with sorted 32-bit indices, which is what LIBSVM reads."""
    matrix = sparse.csr_matrix(vectors).sorted_indices()
    matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, np.int32)
    return matrix


def _all_stored(coefficients: Any) -> Any:
    """A sparse matrix that stores its zeros too, since scikit-learn hands its ``data`` on as a dense array."""
    matrix = sparse.csr_matrix(np.ones(coefficients.shape))
    matrix.data = coefficients.flatten()
    return matrix


def _error(export: Any, decision: DecisionFunction, rows: Any) -> float:
    nameless, expected = copy(export), decision.scores(rows)
    vars(nameless).pop("feature_names_in_", None)
    found = nameless._decision_function(_narrow(rows) if sparse.issparse(rows) else rows)
    return float(np.abs(found.reshape(expected.shape) - expected).max() / max(np.abs(expected).max(), 1.0))
