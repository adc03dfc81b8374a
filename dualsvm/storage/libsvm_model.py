"""Reading the model files of LIBSVM's svm-train."""

import warnings
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from dualsvm.arrays import Floats, Ints, Matrix
from dualsvm.data.libsvm_text import read_libsvm
from dualsvm.data.words import counted, quote
from dualsvm.errors import InputError
from dualsvm.estimators.one_vs_one import MOST_CLASSES
from dualsvm.estimators.parameters import check_parameters
from dualsvm.kernels import LinearKernel, PolynomialKernel, RBFKernel, SigmoidKernel
from dualsvm.memory import require_memory
from dualsvm.specs import MODELS
from dualsvm.storage.model import Model
from dualsvm.storage.state import unfitted

SVM_TYPES = {
    "c_svc": "svc",
    "nu_svc": "nu-svc",
    "one_class": "one-class",
    "epsilon_svr": "svr",
    "nu_svr": "nu-svr",
}
KERNEL_TYPES = {
    "linear": LinearKernel,
    "polynomial": PolynomialKernel,
    "rbf": RBFKernel,
    "sigmoid": SigmoidKernel,
}
_WHOLE = ("degree", "nr_class", "total_sv", "label", "nr_sv")
_PASSED_OVER = ("probA", "probB", "prob_density_marks")
_KEYS = ("svm_type", "kernel_type", "gamma", "coef0", "rho", *_WHOLE, *_PASSED_OVER)


class _Header:
    """The lines above ``SV``."""

    def __init__(self, lines: list[str]) -> None:
        self._values: dict[str, str] = {}
        for number, line in enumerate(lines, 1):
            key, *words = line.split() or [""]
            if key == "SV":
                self.length = number
                return
            if key and (key not in _KEYS or key in self._values):
                raise _damaged(f"line {number} starts with {quote(key)}, which is unknown or repeated")
            self._values[key] = " ".join(words)
        raise _damaged("it ends before the line 'SV'")

    def choice(self, key: str, choices: dict[str, Any]) -> Any:
        if (word := self._values.get(key, "")) not in choices:
            raise InputError(
                f"The LIBSVM model's {key} is {quote(word)}, and dualsvm reads {', '.join(choices)}. "
                "For any other, fit the data with 'dualsvm fit'."
            )
        return choices[word]

    def numbers(self, key: str, count: int = 1) -> Any:
        kind, wanted = (np.int32, "whole number") if key in _WHOLE else (np.float64, "finite number")
        if (values := _numbers(self._values.get(key, "").split(), count, kind)) is None:
            found = quote(self._values[key]) if key in self._values else "absent"
            raise _damaged(f"{key} is {found}, and must be {counted(count, wanted)}")
        return values


def read_libsvm_model(text: str) -> Model:
    """An estimator that predicts as LIBSVM does.

    Its ``classes_`` keep the file's order, since a tied vote goes to the class that comes first there.
    """
    lines = text.splitlines()
    header = _Header(lines)
    name, kernel = header.choice("svm_type", SVM_TYPES), header.choice("kernel_type", KERNEL_TYPES)
    settled = {key: header.numbers(key).item() for key in kernel.parameters}
    check_parameters(settled)
    count, total = (header.numbers(key).item() for key in ("nr_class", "total_sv"))
    is_classifier = MODELS[name].task == "classes"
    if count == 1 and is_classifier:
        raise InputError(
            "The model was trained on one class, so it decides nothing. Train it on two or more."
        )
    if not 2 <= count <= (MOST_CLASSES if is_classifier else 2):
        raise _damaged(f"nr_class is {count:,}, and must be 2 or, for a classifier, up to {MOST_CLASSES:,}")
    rho = header.numbers("rho", count * (count - 1) // 2)
    coefficients, vectors, first_index = _vectors(lines, header.length, count - 1, total)
    if not text[-1].isspace():
        warnings.warn("The model's last line has no end, so the file may be cut short.", stacklevel=2)

    estimator, sizes = unfitted(name, kernel=kernel.name, **settled), np.array([total], dtype=np.int32)
    if is_classifier:
        estimator.classes_ = header.numbers("label", count).astype(np.int64)
        sizes = header.numbers("nr_sv", count)
        if len(set(estimator.classes_)) < count or sizes.min() < 0 or sizes.sum() != total:
            raise _damaged("its labels must differ, and nr_sv must add up to total_sv")
    sign = -1.0 if is_classifier and count == 2 else 1.0  # scikit-learn's score favours the second class.
    estimator._kernel, estimator._sparse = kernel(**settled), False
    estimator.n_features_in_, estimator.n_support_ = vectors.shape[1], sizes
    estimator.support_vectors_, estimator._dual_coef = vectors, sign * coefficients
    estimator._coef = implied_weights(estimator) if kernel.is_linear else None
    estimator.intercept_ = -sign * rho
    return Model(estimator, first_index=first_index)


def pair_coefficients(dual_coef: Floats, sizes: Ints) -> Iterator[tuple[Ints, Floats]]:
    """For each problem in turn, the support vectors that take part and their coefficients."""
    ends = np.cumsum(sizes)
    if len(dual_coef) == 1:
        yield np.arange(dual_coef.shape[1]), dual_coef[0]
        return
    for i, j in combinations(range(len(sizes)), 2):
        first, second = (np.arange(ends[k] - sizes[k], ends[k]) for k in (i, j))
        yield np.r_[first, second], np.r_[dual_coef[j - 1, first], dual_coef[i, second]]


def implied_weights(estimator: Any) -> Floats:
    """A linear model's w for each problem, summed from its support vectors."""
    vectors, count = estimator.support_vectors_, len(estimator.n_support_)
    needed = 16.0 * max(count * (count - 1) // 2, 1) * vectors.shape[1]
    require_memory(needed, "The model's weights", "Renumber the features.")
    pairs = pair_coefficients(estimator._dual_coef, estimator.n_support_)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array([vectors[members].T @ coefficients for members, coefficients in pairs])


def _vectors(lines: list[str], start: int, each: int, total: int) -> tuple[Floats, Matrix, int]:
    """The coefficients, the support vectors and their first index. A line starts with ``each`` coefficients."""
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
