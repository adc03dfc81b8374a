"""Writing a model in ONNX. The file is tried in onnxruntime before it is written.

Kernel models and one-against-one classifiers use the SVM operators of ``ai.onnx.ml``, which take LIBSVM's layout of the
coefficients. The other linear models are a matrix product. The graph's inputs and outputs have the names that skl2onnx
gives them. skl2onnx itself is not used: it imports most of scikit-learn, and so fails with each release that removes an
estimator.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from dualsvm._util import Floats, Matrix, loading
from dualsvm.data.preparation import Scaling
from dualsvm.data.words import counted, listing
from dualsvm.errors import InputError, check_limit, require_extra
from dualsvm.estimators import DecisionFunction, libsvm_sign, sides_of_pairs
from dualsvm.matrices import dense
from dualsvm.storage.atomic import FilePath, write_bytes
from dualsvm.storage.export_trial import Trial, weights_as_vectors, with_a_vector
from dualsvm.storage.libsvm_model import KERNEL_TYPES
from dualsvm.storage.model import Model
from dualsvm.storage.model_file import model_name

_MOST_ENTRIES = 20_000_000
"""The most numbers in a file's vectors: support vectors × features or, for a linear kernel, the entries of w.

There is a limit because ONNX stores these vectors densely, with their zeros, even if the model is sparse.
"""
_TOLERANCE = 1e-3
"""How far single precision may move a decision value, as a share of the range of the decision values in the trial."""


def export_onnx(model: Any, path: FilePath, *, prepared: bool = False) -> list[str]:
    """Write a model as an ONNX file, atomically. It needs the ``onnx`` extra.

    Args:
        model: A fitted estimator, or a ``Model`` from ``read_model``, whose imputation and scaling go into the file.
        path: The file to write.
        prepared: Leave the imputation and the scaling out.

    Returns:
        Notes on the input that the file takes.

    Raises:
        InputError: ONNX lacks the model's kernel, or its single precision would change the model's predictions.
    """
    for module in "onnx", "onnxruntime":
        require_extra("onnx", module, "An export to ONNX")
    model = model if isinstance(model, Model) else Model(model)
    estimator, preparation = model.estimator, None if prepared else model.preparation
    _check_exportable(estimator)
    scaling = preparation.scaling if preparation else Scaling()
    scaling = scaling if preparation and preparation.imputes else replace(scaling, fill=None)
    decision = _tried(estimator, scaling)
    graph = _graph(estimator, decision, scaling, vars(estimator).get("decision_function_shape") != "ovo")
    names = model.preparation.feature_names if model.preparation else vars(estimator).get("feature_names_in_")
    for key, values in {"features": names, "classes": estimator.decision_.classes}.items():
        if values is not None:
            graph.metadata_props.add(key=key, value=json.dumps(np.array(list(values)).tolist()))
    write_bytes(path, graph.SerializeToString())
    listed = "" if names is None else f": {listing(names, 100)}"
    notes = [f"The input X is a float32 matrix of {counted(estimator.n_features_in_, 'column')}{listed}."]
    if scaling.scale is not None:
        notes.append("The scaling is part of the file, so give it unscaled values.")
    if scaling.fill is None:
        notes.append("It does not impute, and ONNX refuses nothing: a row with NaN gets an arbitrary answer.")
    if decision.vectors_at_hand is None and estimator.record_.score_range is None:
        notes.append("The model does not record its data's scale, so check the labels on your own rows.")
    return notes


def _check_exportable(estimator: Any) -> None:
    model_name(estimator)
    decision = estimator.decision_
    if type(kernel := decision.kernel) not in KERNEL_TYPES.values():
        raise InputError(f"ONNX has no {kernel.name} kernel. Fit with linear, poly, rbf or sigmoid.")
    if len(decision.intercept) > 1 and vars(estimator).get("break_ties"):
        raise InputError("ONNX gives a tied vote to the first class. Set break_ties=False, then export.")
    vectors = len(decision.intercept) if kernel.is_linear else decision.dual_coef.shape[1]
    what, remedy = "ONNX stores vectors with their zeros: {} numbers here", "Use LIBSVM's format."
    check_limit(vectors * estimator.n_features_in_, _MOST_ENTRIES, what, remedy)


def _tried(estimator: Any, scaling: Scaling) -> DecisionFunction:
    """The decision function to write, once onnxruntime has reproduced the model's predictions with it.

    Its intercepts may be moved a little, so that rows exactly on a boundary keep their labels.
    """
    with loading:
        from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    # onnxruntime's thread pool would busy-wait on every core, and gain nothing on so few rows.
    options.intra_op_num_threads = 1

    def run(decision: DecisionFunction, rows: Matrix) -> tuple[Any, Floats]:
        # The trial's graph has the classes' positions for labels. It has no Platt sigmoids, so that its last output
        # holds the decision values and not probabilities.
        classes = decision.classes
        plain = replace(decision, sigmoids=None, classes=None if classes is None else np.arange(len(classes)))
        graph = _graph(estimator, plain, scaling, by_class=False)
        with np.errstate(over="ignore"):
            raw = scaling.undo(dense(rows)).astype(np.float32)
        outputs = InferenceSession(graph.SerializeToString(), options).run(None, {"X": raw})
        scores = outputs[-1][:, -len(decision.intercept) :]
        return outputs[0] if classes is None else classes[outputs[0]], scores

    trial = Trial(estimator, estimator.decision_.in_file_order)
    # A constant decision function has a range of 0 but still has rounding error, so the values' size sets a floor.
    allowed = max(_TOLERANCE * np.ptp(trial.score_range), 1e-6 * np.abs(trial.score_range).max(), 1e-30)
    if (decision := trial.passed(run, allowed)) is None:
        cause = "ONNX computes in single precision, which changes this model's predictions."
        remedy = "Centre the features before they become float32, lower C, or use LIBSVM's format."
        raise InputError(f"{cause} {remedy}")
    return decision


def _graph(estimator: Any, decision: DecisionFunction, scaling: Scaling, by_class: bool) -> Any:
    """The ONNX model. With ``by_class``, three classes or more get a score for each class, and not for each pair."""
    with loading:
        from onnx import helper, numpy_helper

    nodes: list[Any] = []
    declared: list[Any] = []

    def add(operator: str, *inputs: Any, results: int = 1, **attributes: Any) -> Any:
        """Add an operator on named tensors and constant arrays. Returns its result's name, or a list of several."""
        names = [each if isinstance(each, str) else constant(np.asarray(each)) for each in inputs]
        outputs = [f"{operator}_{len(nodes)}_{k}" for k in range(results)]
        domain = "ai.onnx.ml" if operator.startswith("SVM") else ""
        nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs if results > 1 else outputs[0]

    def constant(values: Any) -> Any:
        single = values.astype(np.float32) if values.dtype.kind == "f" else values
        return add("Constant", value=numpy_helper.from_array(single))

    def declare(name: str, tensor: str | None, kind: Any, *columns: int) -> None:
        """Declare the graph's input if ``tensor`` is None, and otherwise an output ``name`` that copies ``tensor``.

        The input must be declared first.
        """
        code = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
        declared.append(helper.make_tensor_value_info(name, code, [None, *columns]))
        nodes.extend([helper.make_node("Identity", [tensor], [name])] if tensor else [])

    X, width, task, columns = "X", estimator.n_features_in_, estimator.spec.task, len(decision.intercept)
    declare(X, None, np.float32, width)
    if scaling.fill is not None:
        X = add("Where", add("IsNaN", X), scaling.fill, X)
    for operator, values in ("Sub", scaling.shift), ("Div", scaling.scale):
        X = X if values is None else add(operator, X, values)
    if task == "classes" and not estimator.spec.is_linear:
        position, scores, columns = _one_against_one(add, X, decision, width, by_class)
    elif decision.kernel.is_linear:
        scores = add("Add", add("MatMul", X, dense(decision.weights).T), decision.intercept)
    else:
        padded = with_a_vector(decision, width)
        scores = add("SVMRegressor", X, n_supports=padded.dual_coef.shape[1], **_svm_attributes(padded))
    if task == "none":
        declare("label", add("Where", add("Less", scores, 0.0), np.int64(-1), np.int64(1)), np.int64, 1)
    elif task == "classes":
        if estimator.spec.is_linear:
            both = scores if columns > 1 else add("Concat", add("Neg", scores), scores, axis=1)
            position = add("ArgMax", both, axis=1, keepdims=0)
        labels = np.array(decision.classes.tolist())
        labels = labels.astype(object if labels.dtype.kind == "U" else np.int64)
        declare("label", add("Gather", labels, position), labels.dtype)
    declare({"none": "scores", "classes": "probabilities"}.get(task, "variable"), scores, np.float32, columns)
    # Old operator sets, so that old runtimes can load the file.
    versions = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "dualsvm", declared[:1], declared[1:])
    return helper.make_model(graph, opset_imports=versions, ir_version=7, producer_name="dualsvm")


def _one_against_one(add: Any, X: str, decision: DecisionFunction, width: int, by_class: bool) -> Any:
    """Add a one-against-one classifier on the tensor ``X`` to a graph, through the ``add`` of ``_graph``.

    Returns the tensor of the winning class's position, the tensor of the probabilities or decision values, and the
    latter's number of columns.
    """
    count, sigmoids, w = len(decision.classes), decision.sigmoids, decision.weights
    decision = with_a_vector(decision, width) if w is None else weights_as_vectors(decision, w)
    own = {"classlabels_ints": range(count), "vectors_per_class": decision.n_support.tolist()}
    own |= {} if sigmoids is None else {"prob_a": sigmoids[:, 0].tolist(), "prob_b": sigmoids[:, 1].tolist()}
    position, scores = add("SVMClassifier", X, results=2, **own, **_svm_attributes(decision))
    if sigmoids is None and count == 2:
        scores = add("Neg", scores)  # LIBSVM's sign would put the higher score in the losing class's column.
    elif sigmoids is None and not by_class:
        return position, scores, len(decision.intercept)
    elif sigmoids is None:
        # As in ``decision_function``, a class gets its votes, plus its summed decision values scaled into ±⅓.
        sides = np.subtract(*np.eye(count)[sides_of_pairs(count)])
        wins = add("MatMul", add("Where", add("Greater", scores, 0.0), 1.0, 0.0), sides)
        confidence = add("Div", add("Softsign", add("MatMul", scores, sides)), 3.0)
        scores = add("Sum", wins, confidence, np.arange(count, dtype=float))
    return position, add("Gather", scores, np.argsort(decision.classes), axis=1), count


def _svm_attributes(decision: DecisionFunction) -> dict[str, Any]:
    kernel, sign = decision.kernel, libsvm_sign(len(decision.intercept), decision.classes is not None)
    parameters = np.array([kernel.gamma, kernel.coef0, kernel.degree], dtype=float)
    arrays = {"support_vectors": dense(decision.support_vectors), "coefficients": sign * decision.dual_coef}
    arrays |= {"rho": sign * decision.intercept, "kernel_params": parameters}
    return {key: each.ravel().tolist() for key, each in arrays.items()} | {"kernel_type": kernel.name.upper()}
