"""Reading the model files of LIBSVM's svm-train."""

from dataclasses import replace
from typing import Any

import numpy as np

from dualsvm._util import Floats, Matrix
from dualsvm.data.libsvm import read_libsvm
from dualsvm.data.words import counted, quote
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators import MODELS, MOST_CLASSES, DecisionFunction, check_parameters, libsvm_sign
from dualsvm.problem.kernels.functions import LinearKernel, PolynomialKernel, RBFKernel, SigmoidKernel
from dualsvm.storage.model import Model

_MODELS = "svc", "nu-svc", "one-class", "svr", "nu-svr"
SVM_TYPES = dict(zip(("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr"), _MODELS, strict=True))
"""dualsvm's model for each ``svm_type``."""
_KERNELS: tuple[Any, ...] = LinearKernel, PolynomialKernel, RBFKernel, SigmoidKernel
KERNEL_TYPES = dict(zip(("linear", "polynomial", "rbf", "sigmoid"), _KERNELS, strict=True))
"""The kernel's class for each ``kernel_type``."""
_WHOLE = ("degree", "nr_class", "total_sv", "label", "nr_sv")
"""The header's keys whose values are whole numbers."""
_KEYS = ("svm_type", "kernel_type", "gamma", "coef0", "rho", *_WHOLE, "probA", "probB", "prob_density_marks")


class _Header(dict[str, str]):
    """The header of a model file, which ends at the line ``SV``, as a dict from each key to the text after it.

    ``length`` is its number of lines, with that last one.
    """

    def __init__(self, lines: list[str]) -> None:
        for number, line in enumerate(lines, 1):
            key, *words = line.split() or [""]
            if key == "SV":
                self.length = number
                return
            if key and (key not in _KEYS or key in self):
                raise _damaged(f"line {number} starts with {quote(key)}, which is unknown or repeated")
            self[key] = " ".join(words)
        raise _damaged("it ends before the line 'SV'")

    def choice(self, key: str, choices: dict[str, Any]) -> Any:
        if (word := self.get(key, "")) not in choices:
            cause = f"The LIBSVM model's {key} is {quote(word)}, and dualsvm reads {', '.join(choices)}."
            raise InputError(f"{cause} For any other, fit the data with 'dualsvm fit'.")
        return choices[word]

    def numbers(self, key: str, count: int = 1) -> Any:
        kind, wanted = (np.int32, "whole number") if key in _WHOLE else (np.float64, "finite number")
        if (values := _numbers(self.get(key, "").split(), count, kind)) is None:
            found = quote(self[key]) if key in self else "absent"
            raise _damaged(f"{key} is {found}, and must be {counted(count, wanted)}")
        return values


def read_libsvm_model(text: str) -> Model:
    """The model in a file's text. Its estimator predicts as LIBSVM does.

    Its ``classes_`` are sorted, as scikit-learn's metrics assume, whatever their order in the file.
    """
    lines = text.splitlines()
    header = _Header(lines)
    name, kernel = header.choice("svm_type", SVM_TYPES), header.choice("kernel_type", KERNEL_TYPES)
    given = {key: header.numbers(key).item() for key in kernel.parameters}
    check_parameters(given)
    count, total = (header.numbers(key).item() for key in ("nr_class", "total_sv"))
    is_classifier = MODELS[name].task == "classes"
    if count == 1 and is_classifier:
        raise InputError("The model was trained on one class, so it is constant. Train it on two or more.")
    if not 2 <= count <= (MOST_CLASSES if is_classifier else 2):
        raise _damaged(f"nr_class is {count:,}, and must be 2 or, for a classifier, up to {MOST_CLASSES:,}")
    rho = header.numbers("rho", count * (count - 1) // 2)
    dual_coef, vectors, first_index = _vectors(lines, header.length, count - 1, total)
    if not text[-1].isspace():
        warn_caller("The model's last line has no end, so the file may be cut short.")

    labels, sizes, sign = None, np.array([total], dtype=np.int32), libsvm_sign(len(rho), is_classifier)
    if is_classifier:
        labels, sizes = header.numbers("label", count).astype(np.int64), header.numbers("nr_sv", count)
        if len(set(labels)) < count or sizes.min() < 0 or sizes.sum() != total:
            raise _damaged("its labels must differ, and nr_sv must add up to total_sv")
    intercept, dual_coef = -sign * rho, sign * dual_coef
    decision = DecisionFunction(kernel(**given), intercept, dual_coef, sizes, vectors, classes=labels)
    estimator = MODELS[name].estimator_class(kernel=kernel.name, **given)
    if not is_classifier:
        # LIBSVM's probability models for a regression (probA, the scale of the noise) and for one class
        # (prob_density_marks) are kept only to be exported again. ``extras`` has each key's number of values.
        extras = {"probA": 1, "prob_density_marks": 10}
        estimator._libsvm_extras = {key: header.numbers(key, extras[key]) for key in extras if key in header}
    elif "probA" in header or "probB" in header:
        sigmoids = np.column_stack([header.numbers(key, len(rho)) for key in ("probA", "probB")])
        decision, estimator.probability = replace(decision, sigmoids=sigmoids), True
    if labels is not None and (np.diff(labels) < 0).any():
        order = np.argsort(labels)
        decision = replace(decision.reordered(order), class_order=np.argsort(order))
    estimator.decision_, estimator.record_ = replace(decision, coef=decision.weights), None
    estimator.n_features_in_ = vectors.shape[1]
    return Model(estimator, first_index=first_index)


def _vectors(lines: list[str], start: int, each: int, total: int) -> tuple[Floats, Matrix, int]:
    """The dual coefficients, the support vectors, and whether their indices start at 0 or 1.

    ``lines[start:]`` must hold ``total`` vectors, and each of their lines starts with ``each`` coefficients.
    """
    coefficients, rows = [], [""] * start  # Blank lines keep the line numbers of the data reader's errors.
    for number, line in enumerate(lines[start:], start + 1):
        words = line.split(maxsplit=each)
        if words:
            if (values := _numbers(words[:each], each, np.float64)) is None:
                raise _damaged(f"line {number} must start with {counted(each, 'finite coefficient')}")
            coefficients.append(values)
        rows.append(" ".join(["0", *words[each:]]) if words else "")
    if len(coefficients) != total:
        raise _damaged(f"total_sv is {total:,}, and it has {counted(len(coefficients), 'support vector')}")
    content = read_libsvm("\n".join([*rows, "0"]))  # The extra row lets a model have no vector at all.
    content.check_finite(False, "Train the model again on finite data.")
    first_index = int(not content.uses_zero)
    vectors = content.counted_from(first_index)[:total]
    vectors.resize(total, max(vectors.shape[1], 1))
    return np.reshape(coefficients, (total, each)).T, vectors, first_index


def _numbers(words: list[str], count: int, kind: type) -> Any:
    """``count`` finite numbers, or None if the words are anything else."""
    try:
        values: Any = np.array(words, dtype=kind)
    except (ValueError, OverflowError):
        return None
    return values if len(values) == count and np.isfinite(values).all() else None


def _damaged(fault: str) -> InputError:
    return InputError(f"The LIBSVM model is damaged: {fault}. Restore it from a copy, or train it again.")
