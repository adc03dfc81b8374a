"""``to_sklearn``: a model, or anything of scikit-learn's that holds one, as a copy that needs no dualsvm."""

import io
import pickle
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any, cast

import numpy as np
import sklearn
from scipy import sparse
from sklearn import svm
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from dualsvm._util import Floats
from dualsvm.data.preparation import Preparation, Scaling, TableSchema
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators import BaseSVM, DecisionFunction, libsvm_sign
from dualsvm.estimators.one_class import ON_BOUNDARY
from dualsvm.matrices import dense
from dualsvm.problem import Kernel
from dualsvm.problem.kernels.functions import LaplacianKernel, as_given
from dualsvm.selection.search import Search
from dualsvm.storage.export_trial import Trial, weights_as_vectors, with_a_vector
from dualsvm.storage.libsvm_model import KERNEL_TYPES
from dualsvm.storage.model import Model


def to_sklearn(model: Any) -> Any:
    """A copy made of scikit-learn's own classes, with the same labels and the same decision values to 1e-9.

    It can be unpickled where dualsvm is not installed, and given to tools that accept only scikit-learn's classes.

    Args:
        model: A fitted estimator or search of dualsvm's; a ``Pipeline`` or another of scikit-learn's estimators
            that holds some; or a ``Model`` from ``read_model``, whose imputation and scaling become first steps.

    Returns:
        The same structure, with each of dualsvm's estimators replaced by the class of that name in ``sklearn.svm``.

    Raises:
        InputError: The copy would decide otherwise, or scikit-learn lacks the kernel or the model.

    Examples:
        >>> from dualsvm import SVC, to_sklearn
        >>> type(to_sklearn(SVC().fit([[0.0], [2.0]], [0, 1]))).__module__
        'sklearn.svm._classes'
    """
    if isinstance(model, Model):
        return _with_preparation(to_sklearn(model.estimator), model.preparation)
    if isinstance(model, BaseEstimator):
        try:
            check_is_fitted(model)
        except NotFittedError:
            raise InputError(f"This {type(model).__name__} is not fitted. Call fit first.") from None
        export, converted = _copied(model)
        if converted:
            return export
    raise InputError(f"Expected one of dualsvm's estimators, or a Pipeline with one, and got {type(model)}.")


def _with_preparation(export: Any, preparation: Preparation | None) -> Any:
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
    steps.append(("svm", export))
    # With the header's names, scikit-learn refuses a DataFrame whose columns are in another order.
    if isinstance(preparation.schema, TableSchema) and preparation.schema.has_header:
        steps[0][1].feature_names_in_ = np.array(preparation.feature_names, dtype=object)
    return Pipeline(steps) if len(steps) > 1 else export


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
                    held[id(value)] = value, counterpart(value)
            elif isinstance(value, type | FunctionType):  # By reference, so that a lambda is no obstacle.
                if (value.__module__ or "").partition(".")[0] == "dualsvm":
                    cause = f"This {type(model).__name__} holds a {value.__name__}, which needs dualsvm."
                    raise InputError(f"{cause} Convert only what predicts, such as its best_estimator_.")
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


# One fitted model as the scikit-learn estimator of its kind, with the state that scikit-learn's ``fit`` leaves.

TOLERANCE = 1e-9
"""How far an export's decision values may be off, as a share of the largest one's size if that is above 1."""

_COUNTERPARTS = ("svc", "nu-svc", "svr", "nu-svr", "one-class", "linear-svc", "linear-svr")
"""The models whose estimator has a namesake in ``sklearn.svm``."""
_OTHER_MEANING = ("tol", "max_iter", "probability")
"""Parameters that are not copied, since scikit-learn gives them another meaning or another default."""


def counterpart(model: Any) -> Any:
    """scikit-learn's estimator with the model's parameters and, if the model is fitted, its decision function."""
    if isinstance(model, Search):
        # An unfitted search becomes an unfitted model of the kind that it would fit.
        model = vars(model).get("best_estimator_") or model._template()
    export = _unfitted(model)
    if hasattr(model, "predict_proba") and "probability" not in export.get_params():
        remedy = "Fit without it, inside CalibratedClassifierCV, or export to ONNX or LIBSVM's format."
        raise InputError(f"scikit-learn {sklearn.__version__} has no probability parameter. {remedy}")
    if not model.__sklearn_is_fitted__():
        return export
    decision, record = model.decision_, model.record_
    if decision.class_order is not None and len(decision.classes) > 2:
        warn_caller("scikit-learn gives a tied vote to the lowest label, and LIBSVM to the file's first.")
    export = _filled(model, for_libsvm(model, replace(decision, class_order=None), TOLERANCE))
    vars(export).update({name: each for name, each in vars(model).items() if name.endswith("_in_")})
    if not model.spec.is_linear:
        if decision.classes is not None:
            export.class_weight_ = np.array(record.class_weight if record else np.ones(len(decision.classes)))
        export.fit_status_ = model.fit_status_ if record else 0
    export.n_iter_ = copy(model.n_iter_) if record else np.zeros(len(decision.intercept), np.int32)
    return export


def for_libsvm(
    model: BaseSVM, decision: DecisionFunction, tolerance: float, scaling: Scaling | None = None
) -> DecisionFunction:
    """``decision`` in a form from which scikit-learn's copy of LIBSVM gives the model's decision values and labels.

    The result keeps the support vectors if they reproduce the decision values. In a linear model they may not: side
    constraints add to w, and w = Σ coefficient × vector can lose digits by cancellation. Then w itself takes their
    place, as one support vector for each problem. It always does if there is a ``scaling``, or no vectors are stored.

    Args:
        model: The fitted estimator.
        decision: Its decision function, with the classes in the order to export.
        tolerance: How far a decision value may be off, as a share of the largest one's size if that is above 1.
        scaling: For a linear model, a scaling to fold into w and b, so that the export takes unscaled rows.
    """
    if not decision.kernel.reads_features:
        # With a precomputed or callable kernel, both libraries sum the very same kernel values, so no trial is needed.
        coefficients = decision.dual_coef[0, decision.outliers if decision.outliers is not None else []]
        if decision.kernel.is_precomputed and (coefficients < decision.dual_coef.max(initial=0)).any():
            warn_caller("With a precomputed kernel, the export counts all boundary rows as inliers.")
        on_boundary = ON_BOUNDARY * abs(decision.intercept[0]) * (model.spec.task == "none")
        return decision.without_ties(min(max(4 * decision.resolution, on_boundary), TOLERANCE / 2))

    def as_weights(function: Any) -> DecisionFunction:
        w, b = function.weights, function.intercept
        if scaling and scaling.scale is not None:
            w = w / scaling.scale
            b = b if scaling.shift is None else b - w @ scaling.shift
        w = sparse.csr_matrix(w) if sparse.issparse(trial.rows) and not scaling else w
        return weights_as_vectors(replace(function, intercept=b), w)

    def run(form: Any, function: DecisionFunction, rows: Any) -> tuple[Any, Floats]:
        export = _filled(model, form(function))
        rows = scaling.undo(dense(rows)) if scaling else _narrow(rows) if sparse.issparse(rows) else rows
        is_linear = model.spec.is_linear
        scores = rows @ export.coef_.T + export.intercept_ if is_linear else export._decision_function(rows)
        return export.predict(rows), scores.reshape(rows.shape[0], -1)

    trial = Trial(model, decision)
    size = max(np.abs(trial.score_range).max(), 1.0)
    allowed = tolerance * size
    # Each form is a way to rewrite the decision function, with the largest error that it may have in the trial.
    forms: list[tuple[Any, float]] = [(copy, allowed)]
    if (w := decision.weights) is not None and not model.spec.is_linear:
        has_vectors = not scaling and decision.vectors_at_hand is not None
        sums_to_w = has_vectors and abs(decision.implied_weights() - w).max() <= TOLERANCE * abs(w).max()
        # Where w is available, the support vectors are tried first, and must come within a tenth of ``TOLERANCE``.
        forms = [(copy, TOLERANCE * size / 10)] * bool(sums_to_w) + [(as_weights, allowed)]
    for form, most in forms:
        if passed := trial.passed(partial(run, form), most):
            return cast(DecisionFunction, form(passed))
    if trial.error <= allowed:
        cause = "The export would give other labels to rows that lie exactly on this model's boundary."
        raise InputError(f"{cause} Use another kernel or other parameters, or use dualsvm.save.")
    cause = f"The export's decision values would be off by {trial.error:.1g}, more than {allowed:.1g}"
    raise InputError(f"{cause}, since large terms cancel. Centre and scale the features, or lower C.")


def _unfitted(model: BaseSVM) -> Any:
    if model.spec.name not in _COUNTERPARTS:
        raise InputError(f"scikit-learn has no estimator for the model {model.spec.name}. Use dualsvm.save.")
    export, own = getattr(svm, model.spec.estimator_class.__name__)(), model._parameters()
    shared = own.keys() & export.get_params().keys() - set(_OTHER_MEANING)
    vars(export).update({name: deepcopy(own[name]) for name in shared})
    if hasattr(model, "predict_proba"):
        export.probability = True
    return export


def _set_kernel(export: Any, kernel: Kernel) -> None:
    export.degree, export.coef0, export._gamma = kernel.degree, kernel.coef0, kernel.gamma
    if kernel.is_precomputed or type(kernel) in KERNEL_TYPES.values():
        export.kernel = kernel.name
    elif type(kernel) is LaplacianKernel:
        export.kernel = partial(laplacian_kernel, gamma=kernel.gamma)
    elif kernel.function is not None:
        export.kernel = kernel.function
    else:
        raise InputError(f"scikit-learn has no {kernel.name} kernel. Fit with it as a function.")


def _filled(model: BaseSVM, decision: DecisionFunction) -> Any:
    """scikit-learn's estimator with the attributes that its ``predict`` reads, private ones too."""
    export = _unfitted(model)
    if decision.classes is not None:
        export.classes_ = decision.classes.copy()
    if model.spec.is_linear:
        weights = np.array(dense(decision.coef))
        export.coef_ = weights[0] if model.spec.task == "regression" else weights
        export.intercept_ = decision.intercept.copy()
        return export
    _set_kernel(export, decision.kernel)
    decision = with_a_vector(decision, getattr(model, "n_features_in_", 1))
    vectors, intercept = decision.support_vectors, decision.intercept.copy()
    count = decision.dual_coef.shape[1]
    support, has_classes = decision.support, decision.classes is not None
    export.shape_fit_ = model.record_.shape_fit if model.record_ else vectors.shape
    if callable(export.kernel):  # scikit-learn calls the kernel on every stored row, so store no others.
        export._BaseLibSVM__Xfit = deepcopy(as_given(vectors))
        export.shape_fit_, support = vectors.shape, None
    if callable(export.kernel) or decision.kernel.is_precomputed:
        vectors = np.empty((0, 0))
    if model.spec.task == "none":
        export.offset_ = -intercept
    export._sparse = sparse.issparse(vectors)
    layout = _all_stored if export._sparse else partial(np.array, order="C")
    export.support_vectors_ = _narrow(vectors) if export._sparse else layout(vectors)
    export.support_ = np.array(range(count) if support is None else support, np.int32)
    export._n_support = np.array(decision.n_support if has_classes else [count, count], np.int32)
    sign = libsvm_sign(len(intercept), has_classes)
    export.dual_coef_, export._dual_coef_ = layout(decision.dual_coef), layout(sign * decision.dual_coef)
    export.intercept_, export._intercept_ = intercept, sign * intercept
    sigmoids = np.empty((0, 2)) if decision.sigmoids is None else decision.sigmoids
    (export._probA, export._probB), export._effective_probability = sigmoids.T.copy(), bool(len(sigmoids))
    return export


def _narrow(vectors: Any) -> Any:
    """A copy with sorted 32-bit indices, which is what LIBSVM reads."""
    matrix = sparse.csr_matrix(vectors).sorted_indices()
    matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, np.int32)
    return matrix


def _all_stored(coefficients: Any) -> Any:
    """A sparse matrix that stores its zeros too, since scikit-learn passes its ``data`` to LIBSVM as a dense array."""
    matrix = sparse.csr_matrix(np.ones(coefficients.shape))
    matrix.data = coefficients.flatten()
    return matrix
