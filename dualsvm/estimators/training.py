"""The input of ``fit`` after validation: encoded classes, the weights, and the kernel with γ as a number."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import Any, Self, cast

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from dualsvm._util import Floats, Ints, Matrix, require_memory, tuning
from dualsvm.constraints import Constraint, Parity
from dualsvm.errors import InputError, TooLargeError
from dualsvm.estimators.pairs import MOST_CLASSES, REST, Part
from dualsvm.estimators.validation import input_errors, training_data
from dualsvm.matrices import squared_norms, take_rows
from dualsvm.problem import KernelOperator, fixes_sum, kernel_operator
from dualsvm.problem.kernels import KERNELS, CallableKernel, Kernel

# These are scikit-learn's words, which programs that catch the errors look for.
_NO_WEIGHT = "Invalid input - all samples have zero or negative weights"
_ONE_CLASS = "Invalid input - all samples with positive weights belong to the same class"

_PRECOMPUTED_WHOLE_ROWS = 6000
"""A precomputed kernel matrix with up to this many rows is checked whole for being semidefinite, not in blocks.

The matrix is in memory already, and at this size the check takes seconds.
"""


@dataclass(frozen=True, eq=False)
class Training:
    """The validated arguments of ``fit``, and the binary or regression problems that they give.

    Attributes:
        X: The rows, or a precomputed kernel matrix. In a fit on Dask, the ``Partitions`` that hold them on the workers.
        y: The targets. For a classifier, each row's position in ``classes``, or −1 if its class is left out for having
            no weight.
        row_weight: ``sample_weight``, with zero for every row that is left out.
        weight: ``row_weight`` times the weight of the row's class.
        kernel: The kernel, with ``gamma`` as a number.
        classes: A classifier's labels.
        class_weight: The weight of each of ``classes``.
        parameters: The estimator's checked parameters.
        sensitive: Each row's group for a ``Parity`` constraint, not yet validated.
        groups: Each row's group for cross-validation, as a position among the sorted labels of the groups.
        names: The features' names, if X had any.
        against_rest: Whether three or more classes are each set against the rest, and not in pairs.
        sum_is_fixed: Whether the program's equalities fix the sum of the coefficients, so that it can take a kernel
            that is only conditionally semidefinite. It is left false for a kernel that is known to be semidefinite.
    """

    X: Matrix
    y: Any
    row_weight: Floats
    weight: Floats
    kernel: Kernel
    classes: Any = None
    class_weight: Floats | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    sensitive: Any = None
    groups: Ints | None = None
    names: Any = None
    against_rest: bool = False
    sum_is_fixed: bool = False

    @property
    def constraints(self) -> Sequence[Constraint]:
        return cast(Sequence[Constraint], self.parameters.get("constraints", ()))

    @property
    def is_joint(self) -> bool:
        """Whether all classes are solved together in one program, Crammer and Singer's."""
        return bool(self.parameters.get("multi_class") == "crammer_singer")

    @cached_property
    def parts(self) -> list[Part]:
        """The model's problems, in the order of ``intercept_``.

        Each is ``(i, j)`` for a pair of positions in ``classes``, ``(i, REST)`` for class i against the rest, or None
        for the single problem of a model without classes. The methods below take one of these as ``part``.
        """
        if self.against_rest:
            return [(own, REST) for own in range(len(self.classes))]
        return [None] if self.classes is None else list(combinations(range(len(self.classes)), 2))

    def rows(self, part: Part) -> Ints:
        """The positions of the rows with weight above zero in the problem ``part`` or, for None, in any problem."""
        is_member = part is None or part[1] == REST or (self.y == part[0]) | (self.y == part[1])
        return np.flatnonzero((self.weight > 0) & is_member)

    def targets(self, rows: Ints, part: Part) -> Floats:
        """The targets of ``rows`` in the problem ``part``: ``y`` itself for a model without classes, and otherwise ±1.

        The class ``part[0]`` gets −1. The later class of a pair gets +1, and so do all other classes in one-vs-rest.
        """
        return np.asarray(self.y[rows]) if part is None else np.where(self.y[rows] == part[0], -1.0, 1.0)

    def weights(self, rows: Ints, part: Part) -> Floats:
        """The weights of ``rows`` in the problem ``part``.

        In one-vs-rest, as in LIBLINEAR, only the rows of the class ``part[0]`` are multiplied by their class weight.
        """
        if part is None or part[1] != REST:
            return self.weight[rows]
        return np.where(self.y[rows] == part[0], self.weight[rows], self.row_weight[rows])

    def labels(self, part: Part) -> tuple[Any, Any] | None:
        """The labels that stand for −1 and +1 in the problem ``part``, or None for a model without classes."""
        if part is not None and part[1] == REST:
            return self.classes.tolist()[part[0]], "the rest"
        return None if part is None else tuple(self.classes[list(part)].tolist())

    def without(self, rows: Ints) -> Self:
        """The same data with no weight on ``rows``. γ and the class weights stay as they are."""
        stays = np.ones(len(self.y), dtype=bool)
        stays[rows] = False
        return replace(self, weight=self.weight * stays, row_weight=self.row_weight * stays)

    def points(self, rows: Ints, matrix_rows: int) -> KernelOperator:
        """The kernel matrix of ``rows``, checked for being semidefinite unless the kernel is known to be.

        ``matrix_rows`` is the side of the largest square of kernel entries that may be held in memory. It sets the size
        of the diagonal blocks in which a large matrix is checked.
        """
        X, whole_rows = take_rows(self.X, rows), max(matrix_rows // 2, tuning.WHOLE_VARIABLES)
        if self.kernel.is_precomputed:
            X = X if len(rows) == X.shape[1] else X[:, rows]
            whole_rows = max(whole_rows, _PRECOMPUTED_WHOLE_ROWS)
        return kernel_operator(self.kernel, X, self.parameters["indefinite"], self.sum_is_fixed, whole_rows)


def training_of(
    model: Any, parameters: dict[str, Any], X: Any, y: Any, sample_weight: Any, sensitive: Any, groups: Any
) -> Training:
    """Validate the arguments of ``model.fit``."""
    spec, classes, factors = model.spec, None, None
    with input_errors(X):
        X, y = training_data(model, X, y)
        if spec.task == "classes" and sample_weight is not None and not spec.is_linear:
            _require_two_classes(y, sample_weight, parameters)
        weight = row_weight = checked_weights(sample_weight, X.shape[0])
        if spec.task == "classes":
            classes, factors, y = encoded_classes(y, row_weight, parameters, spec.is_linear)
            row_weight = row_weight * (y >= 0)
            weight = row_weight * factors[y]
        else:
            y = np.asarray(y, dtype=np.float64)
    kernel = settled_kernel(parameters, X, row_weight)
    return replace(
        Training(X, y, row_weight, weight, kernel, classes, factors, parameters, sensitive),
        groups=encoded_groups(groups, len(y)),
        names=vars(model).get("feature_names_in_"),
        against_rest=spec.is_linear and classes is not None and len(classes) > 2,
        sum_is_fixed=not kernel.semidefinite and fixes_sum(spec.builder_for(model)),
    )


def encoded_groups(groups: Any, count: int) -> Ints | None:
    """For each of ``count`` rows, the position of its label among the sorted, distinct labels of ``groups``."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"groups has shape {labels.shape}, but there are {count} rows. Give one for each.")
    if (group := label_numbers(labels.ravel())) is None:
        raise InputError("groups has missing values, or labels of mixed types. Name every row's group.")
    return group


def label_numbers(labels: Any) -> Ints | None:
    """Each label's position among the sorted, distinct labels. None if any is missing, or they cannot be sorted."""
    with suppress(TypeError):
        distinct, numbers = np.unique(labels, return_inverse=True)
        return numbers if all(each is not None and each == each for each in distinct) else None
    return None


def checked_weights(sample_weight: Any, count: int) -> Floats:
    """``sample_weight`` as a float for each of ``count`` rows."""
    if sample_weight is None:
        return np.ones(count)
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    weight: Floats = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weight.shape != (count,):
        raise InputError(f"sample_weight has shape {weight.shape}. Give one for each of the {count} rows.")
    if weight.max() <= 0:
        cause = "Some are negative" if weight.any() else "Every sample weight is zero"
        raise InputError(f"{_NO_WEIGHT}. {cause}. At least one row needs a weight above zero.")
    if weight.min() < 0:
        raise InputError(f"Row {weight.argmin()} has a negative sample_weight. Use 0 to leave a row out.")
    return weight


def _require_two_classes(y: Any, sample_weight: Any, parameters: Mapping[str, Any]) -> None:
    """Refuse weights that leave one class. As in scikit-learn, this error comes before the one for negative weights."""
    weight = np.asarray(sample_weight)
    left = y[weight > 0] if weight.shape == y.shape and weight.dtype.kind in "biuf" else []
    if len(left) and (left == left[0]).all() and (y != left[0]).any():
        so = ", so the specified nu is infeasible" if "nu" in parameters else ""
        raise InputError(f"{_ONE_CLASS}{so}. A classifier needs at least two classes with weight above zero.")


def encoded_classes(
    y: Any, row_weight: Floats, parameters: Mapping[str, Any], is_liblinear: bool = False
) -> tuple[Any, Floats, Ints]:
    """The classes that have any weight, their class weights, and each row's position among them or −1.

    ``is_liblinear`` is for ``LinearSVC``. Its problem has a solution even if only one class has weight, as happens in a
    small bag of an ensemble, so in that case all classes are kept.
    """
    # ``check_classification_targets`` would take a fifth of a small fit's time. It is skipped for whole numbers whose
    # range is at most half the number of rows, since those always pass it.
    is_whole = y.dtype.kind in "biu" or (y.dtype.kind == "f" and (y == np.clip(y, -1e9, 1e9).round()).all())
    if not is_whole or 2 * (float(y.max()) - float(y.min()) + 1) > len(y):
        check_classification_targets(y)
    labels, label_of_row = np.unique(y, return_inverse=True)
    totals = np.bincount(label_of_row, row_weight)
    factors = _class_factors(parameters["class_weight"], labels, totals)
    present = totals * factors > 0
    if is_liblinear and present.sum() == 1:
        present[:] = True
    if (count := int(present.sum())) < 2:
        weighted = " with weight above zero" if len(labels) > 1 else ""
        raise InputError(f"A classifier needs at least two classes{weighted}; got {count} class.")
    if count > MOST_CLASSES:
        remedy = "If the target is a quantity, use SVR."
        raise TooLargeError(f"There are {count:,} classes, and the limit is {MOST_CLASSES:,}. {remedy}")
    if count > 2 and any(isinstance(each, Parity) for each in parameters["constraints"]):
        raise InputError(f"Parity limits one score, and {count} classes have many. Fit one against the rest.")
    require_memory(8.0 * count * len(y), f"A model of {count:,} classes", "Merge some classes.")
    return labels[present], factors[present], np.where(present, np.cumsum(present) - 1, -1)[label_of_row]


def _class_factors(class_weight: Any, labels: Any, totals: Any) -> Floats:
    """The weight of each class in ``labels``, from the ``class_weight`` parameter.

    ``totals`` has each class's sum of ``sample_weight``. ``"balanced"`` uses those in place of row counts, so that a
    weight of 2 equals a repeated row.
    """
    if class_weight is None:
        return np.ones(len(labels))
    if not isinstance(class_weight, Mapping):
        return np.asarray(totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf))
    present = labels.tolist()
    # A label may be absent from one fold of a cross-validation. But if a class of y also has no entry, the unknown
    # label is most likely a misspelling of it.
    unknown = [label for label in class_weight if label not in present]
    if unknown and set(present) - set(class_weight):
        raise InputError(f"class_weight names {unknown}, which y does not have. It has {present[:20]}.")
    factors = [class_weight.get(label, 1.0) for label in present]
    if not all(isinstance(factor, Real) and 0 <= float(factor) < np.inf for factor in factors):
        raise InputError(f"Each class weight must be a finite number, at least 0, not {class_weight!r}.")
    return np.array(factors, dtype=np.float64)


def settled_kernel(parameters: Any, X: Matrix, row_weight: Floats, variance: float | None = None) -> Kernel:
    """The kernel that the parameters name, with ``gamma`` as a number.

    ``gamma="scale"`` needs the weighted variance of all entries of X, which is computed unless ``variance`` is given.
    """
    name, gamma = parameters["kernel"], parameters["gamma"]
    if callable(name):
        return CallableKernel(function=name)
    if not KERNELS[name].parameters:
        return Kernel.named(name)
    if gamma == "auto":
        gamma = 1 / X.shape[1]
    elif gamma == "scale":
        variance = moments_of(X, row_weight / row_weight.sum())[1] if variance is None else variance
        gamma = KERNELS[name].scaled_gamma(X.shape[1], variance) if variance > 0 else 1.0
    return KERNELS[name](float(gamma), int(parameters["degree"]), float(parameters["coef0"]))


def moments_of(X: Matrix, share: Floats) -> tuple[float, float]:
    """The mean and the variance of all entries of ``X``, with its rows weighted by ``share``, which sums to 1."""
    if not share.all():
        X, share = take_rows(X, np.flatnonzero(share)), share[share > 0]
    mean = float((share @ X).sum()) / X.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(X):
            variance = float(share @ squared_norms(X) / X.shape[1] - mean * mean)
        else:
            variance = float(share @ squared_norms(X - mean) / X.shape[1])
    if not variance > 1e-12 * mean * mean and X.min() == X.max():  # Then the variance is only rounding error.
        return float(X.min()), 0.0
    if not np.isfinite(variance):
        raise InputError("The features are so large that their variance overflows. Scale them.")
    return mean, variance
