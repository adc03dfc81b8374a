"""Writing a model in LIBSVM's format.

That format has no scaling of the features, so a linear model's scaling is folded into w and b. Scaling with any other
kernel is refused, and so is one-hot encoding, unless the user will prepare the data.
"""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Matrix
from dualsvm.data.preparation import Scaling, SparseSchema, TableSchema
from dualsvm.data.words import listing, number_text, quote
from dualsvm.errors import InputError
from dualsvm.estimators import libsvm_sign
from dualsvm.storage.atomic import FilePath, write_text
from dualsvm.storage.libsvm_model import KERNEL_TYPES, SVM_TYPES
from dualsvm.storage.model import Model
from dualsvm.storage.model_file import model_name
from dualsvm.storage.sklearn_export import for_libsvm

_TOLERANCE = 1e-4
"""How far LIBSVM's rounding may move a decision value, as a share of the largest one's size if that is above 1."""
_KERNEL_REMEDY = "Fit with linear, poly, rbf or sigmoid"


def export_libsvm(
    model: Any, path: FilePath, *, number_labels: bool = False, prepared: bool = False
) -> list[str]:
    """Write a model file that LIBSVM's svm-predict reads, and that gives the model's labels.

    Args:
        model: A fitted estimator, or a ``Model`` from ``read_model``.
        path: Where to write, atomically.
        number_labels: Number the classes from 0, in the order of ``classes_``. LIBSVM's labels are integers.
        prepared: Export for features that are already selected, encoded and scaled as in training.

    Returns:
        Notes on the data that the file must be given.

    Raises:
        InputError: The format cannot carry the model, its kernel, its labels or its data preparation.
    """
    model = model if isinstance(model, Model) else Model(model)
    estimator, name = model.estimator, model_name(model.estimator)
    decision = estimator.decision_.in_file_order
    kernel, classes = decision.kernel, decision.classes if model.task == "classes" else ()
    svm_type = _libsvm_name(SVM_TYPES, name, f"the model {name}", "Give --format onnx")
    kernel_type = _libsvm_name(KERNEL_TYPES, type(kernel), f"the {kernel.name} kernel", _KERNEL_REMEDY)
    if len(classes) > 2 and estimator.break_ties:
        raise InputError("LIBSVM gives a tied vote to the first class. Set break_ties=False, then export.")
    if number_labels and not len(classes):
        raise InputError(f"--number-labels has no meaning for {name}, which has no classes. Leave it out.")
    labels, notes = _labels(classes, number_labels)
    indices, scaling = _indices(model, prepared, notes)
    # ``for_libsvm`` tests and adjusts the export. A model read from a LIBSVM file is written back as it came.
    if not model.is_foreign:
        decision = for_libsvm(estimator, decision, _TOLERANCE, None if scaling.scale is None else scaling)
    vectors, intercept, sigmoids = decision.support_vectors, decision.intercept, decision.sigmoids
    sign = libsvm_sign(len(intercept), model.task == "classes")
    header: dict[str, Any] = {key: [getattr(kernel, key)] for key in kernel.parameters}
    header |= {"nr_class": [max(len(classes), 2)], "total_sv": [vectors.shape[0]], "rho": -sign * intercept}
    platt = {} if sigmoids is None else {"probA": sigmoids[:, 0], "probB": sigmoids[:, 1]}
    header |= {"label": labels, **platt, "nr_sv": decision.n_support} if labels else {}
    header |= vars(estimator).get("_libsvm_extras", {})
    lines = [f"svm_type {svm_type}", f"kernel_type {kernel_type}"]
    lines += [" ".join([key, *map(number_text, values)]) for key, values in header.items()]
    lines += ["SV", *_vector_lines(sign * decision.dual_coef, vectors, indices)]
    write_text(path, "\n".join(lines) + "\n")
    return notes


def _libsvm_name(names: dict[str, Any], own: Any, what: str, remedy: str) -> str:
    if own not in names.values():
        raise InputError(f"LIBSVM's format cannot carry {what}. {remedy}.")
    return next(word for word in names if names[word] == own)


def _labels(classes: Any, number_labels: bool) -> tuple[list[int], list[str]]:
    if number_labels:
        key = ", ".join(f"{number} is {quote(str(label))}" for number, label in enumerate(np.sort(classes)))
        return np.argsort(np.argsort(classes)).tolist(), [f"Labels: {key}."]
    labels = np.asarray(classes).tolist()
    if not all(isinstance(x, Real) and x % 1 == 0 and -(2**31) <= float(x) < 2**31 for x in labels):
        cause = f"LIBSVM's label field holds 32-bit integers, not {listing(list(map(str, labels)))}."
        raise InputError(f"{cause} Give --number-labels (number_labels=True) to number the classes from 0.")
    return [int(label) for label in labels], []


def _indices(model: Model, prepared: bool, notes: list[str]) -> tuple[Ints, Scaling]:
    """Each feature's index in the exported model, and the scaling to fold into w and b.

    Unless ``prepared`` says that the user will prepare the data, a step that LIBSVM cannot repeat is an error. Advice
    on the data to give LIBSVM is added to ``notes``.
    """
    estimator, preparation = model.estimator, model.preparation
    indices = np.arange(estimator.n_features_in_) + model.first_index
    if preparation is None:
        return indices, Scaling()
    schema, kernel = preparation.schema, model.kernel
    if prepared or isinstance(schema, TableSchema):
        notes.append(f"The indices from 1 stand for {listing(preparation.feature_names, 100)}.")
    if prepared:
        return indices, Scaling()
    remedy = "Fit on a file that needs no such step, or give --prepared (prepared=True) and prepare the data."
    if isinstance(schema, SparseSchema):
        indices = np.array(schema.indices)
        if schema.selected and kernel.stationary:
            raise InputError(f"LIBSVM would count the indices that were left out in RBF distances. {remedy}")
    elif encoded := [feature.name for feature in schema.features if feature.categories]:
        raise InputError(f"LIBSVM's format cannot carry the one-hot encoding of {listing(encoded)}. {remedy}")
    if preparation.scale != "none":
        if not kernel.is_linear:
            raise InputError(f"LIBSVM's format cannot carry --scale with the {kernel.name} kernel. {remedy}")
        notes.append("The scaling is worked into the weights, so give LIBSVM unscaled values.")
    if preparation.missing != "error":
        notes.append("LIBSVM imputes nothing: it reads an absent value as 0.")
    return indices, preparation.scaling


def _vector_lines(coefficients: Floats, vectors: Matrix, indices: Ints) -> list[str]:
    order = np.argsort(indices)
    matrix, indices = sparse.csr_matrix(vectors)[:, order].sorted_indices(), indices[order]
    # The first support vector gets entries at the first and the last index, even if they are zeros, so that a reader
    # can tell the number of features.
    if matrix.shape[0]:
        entry, ends = matrix.tocoo(), [0, len(indices) - 1]
        places = np.r_[entry.row, 0, 0], np.r_[entry.col, ends]
        matrix = sparse.csr_matrix((np.r_[entry.data, 0.0, 0.0], places), shape=matrix.shape)
    entries = zip(indices[matrix.indices].tolist(), matrix.data.tolist(), strict=True)
    pairs = [f"{index}:{number_text(value)}" for index, value in entries]
    spans = zip(coefficients.T, matrix.indptr[:-1], matrix.indptr[1:], strict=True)
    return [" ".join([*map(number_text, own), *pairs[first:last]]) for own, first, last in spans]
