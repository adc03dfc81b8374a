"""Validated training data, with its weights and its kernel settled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from dualsvm._util.arrays import Floats, Ints, Matrix
from dualsvm._util.memory import require_memory
from dualsvm._util.tuning import WHOLE_VARIABLES
from dualsvm.constraints import Constraint, Parity
from dualsvm.errors import InputError, TooLargeError
from dualsvm.estimators.pairs import MOST_CLASSES
from dualsvm.matrices import squared_norms, take_rows
from dualsvm.problem.kernels import KERNELS, CallableKernel, Kernel
from dualsvm.problem.kernels.convexity import kernel_operator
from dualsvm.problem.kernels.operators import KernelOperator

Part = tuple[int, int] | None
"""Which of a model's problems is meant: a pair of positions in ``classes``, or None if there is only one."""
REST = -1
"""As the second of a part, every class but the first."""

# Programs match these words of scikit-learn's.
_NO_WEIGHT = "Invalid input - all samples have zero or negative weights"
_ONE_CLASS = "Invalid input - all samples with positive weights belong to the same class"

_PRECOMPUTED_WHOLE_ROWS = 6000
"""The user holds such a matrix already, so it is checked whole for as long as that takes only seconds."""


@dataclass(frozen=True, eq=False)
class Training:
    """What ``fit`` was given.

    Attributes:
        X: The rows, or a precomputed kernel matrix.
        y: The targets, or for a classifier each row's position in ``classes``, or −1.
        row_weight: ``sample_weight``, with zero for every row that is left out.
        weight: ``row_weight`` times the class's weight.
        sensitive: The argument of that name, unchecked.
        names: The features' names, if X had any.
        against_rest: Whether three or more classes are each set against the rest, and not in pairs.
        sum_is_fixed: Whether the model can take a kernel that is only conditionally semidefinite.
    """

    X: Matrix
    y: Any
    row_weight: Floats
    weight: Floats
    kernel: Kernel
    classes: Any = None
    class_weight: Floats | None = None
    constraints: Sequence[Constraint] = ()
    sensitive: Any = None
    names: Any = None
    against_rest: bool = False
    sum_is_fixed: bool = False

    @cached_property
    def parts(self) -> list[Part]:
        if self.against_rest:
            return [(own, REST) for own in range(len(self.classes))]
        return [None] if self.classes is None else list(combinations(range(len(self.classes)), 2))

    def rows(self, part: Part) -> Ints:
        """The rows of one problem, or for None of them all."""
        counted = self.weight > 0
        return np.flatnonzero(
            counted
            if part is None or part[1] == REST
            else counted & ((self.y == part[0]) | (self.y == part[1]))
        )

    def targets(self, rows: Ints, part: Part) -> Floats:
        """The targets of some of a problem's rows. The later of two classes is +1."""
        return np.asarray(self.y[rows]) if part is None else np.where(self.y[rows] == part[0], -1.0, 1.0)

    def weights(self, rows: Ints, part: Part) -> Floats:
        """The weights of some of a problem's rows. As in LIBLINEAR, the rest have no class weight."""
        if part is None or part[1] != REST:
            return self.weight[rows]
        return np.where(self.y[rows] == part[0], self.weight[rows], self.row_weight[rows])

    def labels(self, part: Part) -> tuple[Any, Any] | None:
        """The classes that stand for −1 and +1 in a problem."""
        if part is not None and part[1] == REST:
            return self.classes.tolist()[part[0]], "the rest"
        return None if part is None else tuple(self.classes[list(part)].tolist())

    def points(self, rows: Ints, indefinite: str, matrix_rows: int) -> KernelOperator:
        """Some of the rows, in the kernel's feature space."""
        X, whole_rows = take_rows(self.X, rows), max(matrix_rows // 2, WHOLE_VARIABLES)
        if self.kernel.is_precomputed:
            X = X if len(rows) == X.shape[1] else X[:, rows]
            whole_rows = max(whole_rows, _PRECOMPUTED_WHOLE_ROWS)
        return kernel_operator(
            self.kernel, X, indefinite=indefinite, sum_is_fixed=self.sum_is_fixed, whole_rows=whole_rows
        )


def checked_weights(sample_weight: Any, count: int) -> Floats:
    if sample_weight is None:
        return np.ones(count)
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    weight: Floats = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weight.shape != (count,):
        raise InputError(
            f"sample_weight has shape {weight.shape}, but there are {count} rows. Give one for each."
        )
    if weight.max() <= 0:
        cause = "Some are negative" if weight.any() else "Every sample weight is zero"
        raise InputError(f"{_NO_WEIGHT}. {cause}. At least one row needs a weight above zero.")
    if weight.min() < 0:
        raise InputError(f"Row {weight.argmin()} has a negative sample_weight. Use 0 to leave a row out.")
    return weight


def require_two_classes(y: Any, sample_weight: Any, parameters: Mapping[str, Any]) -> None:
    """Refuse weights that leave one class. This comes first, since it would hold even if negative ones were 0."""
    weight = np.asarray(sample_weight)
    left = y[weight > 0] if weight.shape == y.shape and weight.dtype.kind in "biuf" else []
    if len(left) and (left == left[0]).all() and (y != left[0]).any():
        so = ", so the specified nu is infeasible" if "nu" in parameters else ""
        raise InputError(f"{_ONE_CLASS}{so}. A classifier needs at least two classes with weight above zero.")


def encoded_classes(y: Any, row_weight: Floats, parameters: Mapping[str, Any]) -> tuple[Any, Floats, Ints]:
    """The classes that have any weight, their class weights, and each row's position among them or −1."""
    # Whole numbers with few values need no check, which would take a fifth of a small fit.
    is_whole = y.dtype.kind in "biu" or (y.dtype.kind == "f" and (y == np.clip(y, -1e9, 1e9).round()).all())
    if not is_whole:
        check_classification_targets(y)
    labels, label_of_row = np.unique(y, return_inverse=True)
    if is_whole and 2 * len(labels) > len(y):
        check_classification_targets(y)
    totals = np.bincount(label_of_row, row_weight)
    factors = _class_factors(parameters["class_weight"], labels, totals)
    present = totals * factors > 0
    if (count := int(present.sum())) < 2:
        weighted = " with weight above zero" if len(labels) > 1 else ""
        raise InputError(f"A classifier needs at least two classes{weighted}; got {count} class.")
    if count > MOST_CLASSES:
        raise TooLargeError(
            f"There are {count:,} classes, and the limit is {MOST_CLASSES:,}. If the target is a quantity, use SVR."
        )
    if count > 2 and any(isinstance(each, Parity) for each in parameters["constraints"]):
        raise InputError(
            f"Parity limits one score, and {count} classes have many. Fit one class against the rest."
        )
    require_memory(8.0 * count * len(y), f"A model of {count:,} classes", "Merge some classes.")
    return labels[present], factors[present], np.where(present, np.cumsum(present) - 1, -1)[label_of_row]


def _class_factors(class_weight: Any, labels: Any, totals: Any) -> Floats:
    """The weight of each class. ``totals`` are the classes' row weights, so that weights equal repetition."""
    if class_weight is None:
        return np.ones(len(labels))
    if not isinstance(class_weight, Mapping):
        return np.asarray(totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf))
    present = labels.tolist()
    # A label may be absent from one fold of a cross-validation. With another left unweighted, it is a slip.
    if (unknown := [label for label in class_weight if label not in present]) and set(present) - set(
        class_weight
    ):
        raise InputError(
            f"class_weight names {unknown}, which y does not have. Its classes are {present[:20]}."
        )
    factors = [class_weight.get(label, 1.0) for label in present]
    if not all(isinstance(factor, Real) and 0 <= float(factor) < np.inf for factor in factors):
        raise InputError(
            f"Each class weight must be a finite number, at least 0. Got {class_weight!r} instead."
        )
    return np.array(factors, dtype=np.float64)


def settled_kernel(parameters: Mapping[str, Any], X: Matrix, row_weight: Floats) -> Kernel:
    """The kernel that the parameters name, with ``gamma`` turned into a number."""
    name, gamma = parameters["kernel"], parameters["gamma"]
    if callable(name):
        return CallableKernel(function=name)
    if not KERNELS[name].parameters:
        return Kernel.named(name)
    if gamma == "auto":
        gamma = 1 / X.shape[1]
    elif gamma == "scale":
        variance = _variance(X, row_weight / row_weight.sum())
        gamma = KERNELS[name].scaled_gamma(X.shape[1], variance) if variance > 0 else 1.0
    return KERNELS[name](float(gamma), int(parameters["degree"]), float(parameters["coef0"]))


def _variance(X: Matrix, share: Floats) -> float:
    """The variance of all entries, as if each row were repeated in proportion to its share."""
    rows = np.flatnonzero(share)
    X, share = take_rows(X, rows), share[rows]
    if X.min() == X.max():
        return 0.0
    mean = float(np.mean(X.T @ share))
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(X):
            variance = float(share @ squared_norms(X) / X.shape[1] - mean * mean)
        else:
            variance = float(share @ squared_norms(X - mean) / X.shape[1])
    if not np.isfinite(variance):
        raise InputError("The features are so large that their variance overflows. Scale them.")
    return variance
