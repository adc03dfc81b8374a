"""``to_sklearn``: a model, or anything of scikit-learn's that holds one, without a trace of dualsvm."""

import io
import pickle
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from dualsvm._util.arrays import Matrix
from dualsvm.data.preparation import Preparation, TableSchema
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.decision import DecisionFunction
from dualsvm.estimators.one_class import ON_BOUNDARY
from dualsvm.estimators.pairs import libsvm_sign, sides_of_pairs
from dualsvm.matrices import dense
from dualsvm.problem.kernels import Kernel
from dualsvm.problem.kernels.functions import LaplacianKernel, as_given
from dualsvm.selection.search import Search
from dualsvm.storage.libsvm_model import KERNEL_TYPES
from dualsvm.storage.model import Model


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


# One fitted model as the scikit-learn estimator of its kind, with the state that scikit-learn's ``fit`` leaves.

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
    export.fit_status_ = 0 if record is None else model.fit_status_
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


# What the exports share: a linear model's w in the place of its support vectors, and rows to try an export on.

_TRIAL_ROWS = 100


def weights_as_vectors(decision: DecisionFunction, w: Matrix) -> DecisionFunction:
    """The linear model whose problems each have one vector, their row of ``w``, with a coefficient of 1."""
    groups, each = len(decision.n_support), np.arange(w.shape[0])
    first, second = sides_of_pairs(max(groups, 2))
    coefficients = np.zeros((max(groups - 1, 1), len(each)))
    coefficients[second - 1, each] = 1.0
    sizes = np.bincount(first, minlength=groups)
    return replace(
        decision, dual_coef=coefficients, n_support=sizes, support_vectors=w, support=each, coef=None
    )


def trial_rows(decision: DecisionFunction, width: int) -> Matrix:
    """Rows like the training data: support vectors, and points between them, of which many are near a boundary."""
    random, vectors = np.random.default_rng(0), decision.vectors_at_hand
    if vectors is None or not vectors.shape[0]:
        rows = random.standard_normal((min(_TRIAL_ROWS, 2**22 // width + 1), width))
        return sparse.csr_matrix(rows) if decision.sparse else rows
    one, other = (vectors[each] for each in random.integers(vectors.shape[0], size=(2, _TRIAL_ROWS)))
    between = one + sparse.diags_array(random.random(_TRIAL_ROWS)) @ (other - one)
    return (
        sparse.csr_matrix(sparse.vstack([one, between]))
        if sparse.issparse(one)
        else np.vstack([one, between])
    )
