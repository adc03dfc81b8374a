"""What is known of how a model was fitted, and the way from its solved problems to the model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from dualsvm.arrays import EPS, Floats, Ints, Matrix
from dualsvm.certificate import Certificate
from dualsvm.estimators.decision import DecisionFunction
from dualsvm.estimators.pairs import reported_sign
from dualsvm.estimators.problems import Problem
from dualsvm.estimators.training import Training
from dualsvm.memory import require_memory
from dualsvm.solve.result import Attempt

_FEW_WEIGHTS = 2**20
"""A linear model always keeps this many entries of w (8 MB), or as many as its training data has."""
_HARMLESS = 1e-10
"""A rounding error of this size in a score is nothing beside the margin, which is 1."""


@dataclass(frozen=True, eq=False)
class FitRecord:
    """The attributes of a fit that predicting does not need. Each has the name of the estimator's view of it.

    Attributes:
        alpha: A sparse matrix with a row for each problem, or two for regression.
        certificates: Any sequence, so that it may make each problem's certificate only when it is asked for.
        epsilon: For a regression that chooses its tube, half of the width.
    """

    alpha: Matrix
    certificates: Sequence[Certificate]
    backend: str
    attempts: Sequence[Attempt]
    n_iter: Any
    unrefined: str | None
    shadow_prices: list[Any]
    shape_fit: tuple[int, ...]
    class_weight: Floats | None = None
    epsilon: float | None = None

    @cached_property
    def certificate(self) -> Certificate:
        return max(self.certificates, key=lambda certificate: certificate.badness)

    @property
    def fit_status(self) -> int:
        return int(not self.certificate.certified)


def from_fields(values: Mapping[str, Any]) -> tuple[DecisionFunction, FitRecord | None]:
    """Both values from stored fields. A model that was not fitted here has no record."""

    def built(kind: Any) -> Any:
        return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})

    return built(DecisionFunction), built(FitRecord) if "certificates" in values else None


@dataclass(frozen=True)
class Solved:
    """What is kept of one solved problem, in the program's signs: ``support`` is its support vectors' rows."""

    support: Ints
    alpha: Floats
    coefficients: Floats
    w: Floats | None
    b: float
    shadow_prices: list[Floats]
    certificate: Certificate
    backend: str
    attempts: tuple[Attempt, ...]
    iterations: int
    unrefined: str | None
    at_limit: bool
    epsilon: float | None = None

    def without_spare_w(self, problem: Problem, training: Training) -> Self:
        """Without w, if all pairs' would outweigh the data and the support vectors give the same scores."""
        pairs = len(training.parts)
        if self.w is None or pairs == 1 or pairs * len(self.w) <= max(_FEW_WEIGHTS, training.X.size):
            return self
        error = EPS * np.abs(self.coefficients).sum() * problem.program.points.diagonal.max()
        if error <= _HARMLESS and not (self.unrefined or problem.sides):
            return replace(self, w=None)
        require_memory(24.0 * pairs * len(self.w), "The model's weights", "Merge some classes.")
        return self


def assembled(training: Training, solved: list[Solved]) -> tuple[DecisionFunction, FitRecord]:
    """The model whose problems, in the order of ``training.parts``, have these answers."""
    rows, sizes = np.concatenate([each.support for each in solved]), [len(each.support) for each in solved]
    iterations = np.clip([each.iterations for each in solved], 1, 2**31 - 1).astype(np.int32)
    prices = zip(*(each.shadow_prices for each in solved), strict=True)
    record = FitRecord(
        alpha=_alpha(solved, np.array(sizes), training.X.shape[0]),
        certificates=[each.certificate for each in solved],
        backend=Counter(each.backend for each in solved).most_common(1)[0][0],
        attempts=[attempt for each in solved for attempt in each.attempts],
        n_iter=iterations.item() if training.classes is None else iterations,
        unrefined=next((each.unrefined for each in solved if each.unrefined), None),
        shadow_prices=[each[0][()] if len(each) == 1 else np.array(each) for each in prices],
        shape_fit=training.X.shape,
        class_weight=training.class_weight,
        epsilon=solved[0].epsilon,
    )
    # Adding zero keeps the sign from making −0.
    sign, kernel = reported_sign(len(solved)), training.kernel
    coefficients = sign * np.concatenate([each.coefficients for each in solved])
    support, n_support, dual_coef = _layout(training, rows, sizes, coefficients)
    decision = DecisionFunction(
        kernel,
        sign * np.array([each.b for each in solved]) + 0.0,
        dual_coef,
        n_support.astype(np.int32),
        np.empty((0, 0)) if kernel.is_precomputed else training.X[support],
        support,
        classes=training.classes,
        sparse=sparse.issparse(training.X) and kernel.reads_features,
    )
    if not (own := {k: each.w for k, each in enumerate(solved) if each.w is not None}):
        return decision, record
    coef: Any = np.empty((len(own), training.X.shape[1])) if len(own) == len(solved) else decision.weights
    coef[list(own)] = sign * np.array(list(own.values())) + 0.0
    return replace(decision, coef=coef), record


def _layout(
    training: Training, rows: Ints, sizes: list[int], coefficients: Floats
) -> tuple[Ints, Ints, Floats]:
    """The support, its size in each class and ``dual_coef``, from the problems' rows and coefficients end to end."""
    if training.classes is None:
        return rows.astype(np.int32), np.array(sizes), coefficients[None, :]
    # Masks and narrow indices, since on a cluster the client may hold millions of support vectors.
    count, is_support = len(training.classes), np.zeros(len(training.y), dtype=bool)
    is_support[rows] = True
    by_class = [np.flatnonzero(is_support & (training.y == k)).astype(np.int32) for k in range(count)]
    support, column = np.concatenate(by_class), np.empty(len(training.y), dtype=np.int32)
    column[support] = np.arange(len(support), dtype=np.int32)
    first, second = (np.repeat(side.astype(np.int16), sizes) for side in np.triu_indices(count, 1))
    dual_coef = np.zeros((count - 1, len(support)))
    dual_coef[np.where(training.y[rows] == first, second - 1, first), column[rows]] = coefficients
    return support, np.array([len(each) for each in by_class]), dual_coef


def _alpha(solved: list[Solved], sizes: Ints, count: int) -> Matrix:
    copies = len(solved[0].alpha)
    values = np.concatenate([each.alpha.ravel() for each in solved])
    index = np.int32 if max(len(values), count) < 2**31 else np.int64
    columns = np.concatenate([each.support for each in solved for _ in range(copies)], dtype=index)
    starts = np.cumsum(np.r_[0, sizes.repeat(copies)], dtype=index)
    return sparse.csr_array((values, columns, starts), shape=(len(starts) - 1, count))
