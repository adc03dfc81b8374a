"""Writing a model in ONNX, by way of scikit-learn and skl2onnx. The file is tried in onnxruntime first."""

import json
import os
import warnings
from typing import Any

import numpy as np
from sklearn import svm

from dualsvm._util.arrays import Floats
from dualsvm._util.threads import loading
from dualsvm.data.preparation import Scaling
from dualsvm.data.words import counted, listing
from dualsvm.errors import InputError, TooLargeError, require_extra
from dualsvm.matrices import dense
from dualsvm.storage import atomic
from dualsvm.storage.libsvm_model import KERNEL_TYPES
from dualsvm.storage.model import Model
from dualsvm.storage.sklearn_export import counterpart, trial_rows, with_preparation

_MOST_ENTRIES = 20_000_000
"""The converter makes a Python object of each entry of each vector, zeros too."""
_TOLERANCE = 1e-3
"""How far single precision may move a score, as a share of the scores' spread."""
_OPTIONS = {svm.SVC: {"zipmap": False}, svm.NuSVC: {"zipmap": False}, svm.LinearSVC: {"nocl": False}}
"""Plain matrices as outputs. Without an option of its own, a pipeline's LinearSVC gets one that it rejects."""


def export_onnx(model: Model, path: str | os.PathLike[str], *, prepared: bool = False) -> list[str]:
    """Write the file atomically, and return notes on its input. With ``prepared``, it neither imputes nor scales."""
    for module in "skl2onnx", "onnxruntime":
        require_extra("onnx", module, "An export to ONNX")
    estimator, preparation = model.estimator, None if prepared else model.preparation
    _check_exportable(estimator, model.task == "classes")
    graph = _converted(with_preparation(counterpart(estimator, as_weights=True), preparation), model)
    if _has_two_scores(estimator):
        _negate_last_output(graph.graph)
    names = model.preparation.feature_names if model.preparation else vars(estimator).get("feature_names_in_")
    facts = {"features": names, "classes": estimator.decision_.classes}
    for key, values in facts.items():
        if values is not None:
            graph.metadata_props.add(key=key, value=json.dumps(np.array(list(values)).tolist()))
    content = graph.SerializeToString()
    _check_answers(content, model, preparation.scaling if preparation else Scaling())
    atomic.write_bytes(path, content)
    columns = counted(estimator.n_features_in_, "column") + (
        "" if names is None else f": {listing(names, 100)}"
    )
    notes = [f"The input X is a float32 matrix of {columns}."]
    if preparation and preparation.scale != "none":
        notes.append("The scaling is part of the file, so give it unscaled values.")
    if not (preparation and preparation.imputes):
        notes.append("It does not impute, and ONNX refuses nothing: a row with NaN gets an arbitrary answer.")
    return notes


def _check_exportable(estimator: Any, has_classes: bool) -> None:
    decision = estimator.decision_
    if type(kernel := decision.kernel) not in KERNEL_TYPES.values():
        raise InputError(f"ONNX has no {kernel.name} kernel. Fit with linear, poly, rbf or sigmoid.")
    if has_classes and len(decision.classes) > 2 and vars(estimator).get("break_ties"):
        raise InputError("ONNX gives a tied vote to the first class. Set break_ties=False, then export.")
    vectors = len(decision.intercept) if kernel.is_linear else decision.dual_coef.shape[1]
    if (entries := vectors * estimator.n_features_in_) > _MOST_ENTRIES:
        raise TooLargeError(
            f"ONNX stores vectors with their zeros: {entries:,} numbers here, and the limit is {_MOST_ENTRIES:,}. "
            "Use LIBSVM's format, or fewer features."
        )


def _converted(export: Any, model: Model) -> Any:
    with loading:
        from skl2onnx import convert_sklearn
        from skl2onnx.common.data_types import FloatTensorType

    inputs = [("X", FloatTensorType([None, model.estimator.n_features_in_]))]
    with warnings.catch_warnings():
        # It reads attributes that scikit-learn has deprecated.
        warnings.simplefilter("ignore", FutureWarning)
        return convert_sklearn(export, "dualsvm", inputs, options=_OPTIONS)


def _has_two_scores(estimator: Any) -> bool:
    """Whether the file holds a two-class model's score twice, once with each sign."""
    decision = estimator.decision_
    is_pair = decision.classes is not None and len(decision.classes) == 2
    return is_pair and not estimator.spec.is_linear and decision.sigmoids is None


def _negate_last_output(graph: Any) -> None:
    """The converter keeps LIBSVM's sign, which puts the higher score in the column of the losing class."""
    name = graph.output[-1].name
    for node in graph.node:
        node.output[:] = [f"negated_{name}" if each == name else each for each in node.output]
    graph.node.add(op_type="Neg", name="Negate", input=[f"negated_{name}"], output=[name])


def _check_answers(content: bytes, model: Model, scaling: Scaling) -> None:
    """Refuse a file whose single precision changes predictions that are not close calls."""
    with loading:
        from onnxruntime import InferenceSession

    estimator, decision = model.estimator, model.estimator.decision_
    rows = trial_rows(decision, estimator.n_features_in_)
    rows = dense(rows[:: rows.shape[0] * rows.shape[1] // _MOST_ENTRIES + 1])
    raw = rows * (1 if scaling.scale is None else scaling.scale) + (
        0 if scaling.shift is None else scaling.shift
    )
    with np.errstate(over="ignore"):
        outputs = InferenceSession(content).run(None, {"X": raw.astype(np.float32)})
    scores: Floats = decision.scores(rows)
    # A constant function has no spread, and is still rounded.
    allowed = max(_TOLERANCE * np.ptp(scores), 1e-6 * np.abs(scores).max())
    if model.task == "classes":
        nameless = counterpart(estimator, as_weights=True)
        vars(nameless).pop("feature_names_in_", None)
        same = nameless.predict(rows).astype(outputs[0].dtype) == outputs[0]
        is_sound = same[np.abs(scores).min(axis=1) > allowed].all()
        if scores.shape[1] == 1 and decision.sigmoids is None:
            is_sound &= np.abs(outputs[-1][:, -1:] - scores).max() <= allowed
    else:
        is_sound = np.abs(outputs[-1] - scores).max() <= allowed
    if not is_sound:
        raise InputError(
            "ONNX computes in single precision, which changes this model's predictions. Its features are too far "
            "from zero beside their spread, or C is very large. Centre them, or use LIBSVM's format."
        )
