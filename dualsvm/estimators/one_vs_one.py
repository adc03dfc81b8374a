"""Labels, class weights, and one problem for each pair of classes, in LIBSVM's layout."""

from collections.abc import Mapping
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from dualsvm.arrays import Floats, Ints
from dualsvm.constraints import Parity
from dualsvm.errors import InputError, TooLargeError
from dualsvm.estimators.base import BaseSVM, Fitted, Part
from dualsvm.estimators.lazy import lazy_for_dask, score_with
from dualsvm.estimators.sides import listed
from dualsvm.estimators.training import Training
from dualsvm.kernels.matrix import KernelMatrix
from dualsvm.memory import require_memory

MOST_CLASSES = 1000
"""Half a million pairs."""


class OneVsOne(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    """Each program has +1 for the later class. With more than two classes, scikit-learn reports the reverse."""

    def _targets_and_weights(self, y: Any, row_weight: Floats) -> tuple[Ints, Floats]:
        check_classification_targets(y)
        labels, label_of_row = np.unique(y, return_inverse=True)
        totals = np.bincount(label_of_row, row_weight)
        factors = _class_factors(self.class_weight, labels, totals)
        present = totals * factors > 0
        if (count := int(present.sum())) < 2:
            weighted = " with weight above zero" if len(labels) > 1 else ""
            raise InputError(f"A classifier needs at least two classes{weighted}; got {count} class.")
        if count > MOST_CLASSES:
            raise TooLargeError(
                f"There are {count:,} classes, and the limit is {MOST_CLASSES:,}. If the target is a quantity, use SVR."
            )
        if count > 2 and any(isinstance(each, Parity) for each in listed(getattr(self, "constraints", None))):
            raise InputError(
                f"Parity limits one score, and {count} classes have many. Fit one class against the rest."
            )
        weights_size = self.n_features_in_ * count * (count - 1) if self.kernel == "linear" else 0
        require_memory(
            8.0 * (weights_size + count * len(y)), f"A model of {count:,} classes", "Merge some classes."
        )
        self.classes_, self.class_weight_ = labels[present], factors[present]
        return np.where(present, np.cumsum(present) - 1, -1)[label_of_row], row_weight * factors[label_of_row]

    def _parts(self) -> list[Part]:
        return list(self._pairs())

    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.classes_)), 2))

    def _rows_and_targets(self, training: Training, part: Part) -> tuple[Ints, Floats]:
        assert part is not None
        rows = np.flatnonzero(((training.y == part[0]) | (training.y == part[1])) & (training.weight > 0))
        return rows, np.where(training.y[rows] == part[1], 1.0, -1.0)

    def _store_coefficients(self, training: Training, fitted: list[Fitted]) -> None:
        count = len(self.classes_)
        # Masks and 32-bit indices, since on a cluster the client may hold millions of support vectors.
        is_support = np.zeros(len(training.y), dtype=bool)
        for each in fitted:
            is_support[each.support] = True
        by_class = [np.flatnonzero(is_support & (training.y == k)).astype(np.int32) for k in range(count)]
        self.support_ = support = np.concatenate(by_class)
        self.n_support_ = np.array([len(rows) for rows in by_class], dtype=np.int32)
        self.n_iter_ = np.array([min(max(each.iterations, 1), 2**31 - 1) for each in fitted], dtype=np.int32)
        column, sign = np.empty(len(training.y), dtype=np.int32), 1.0 if count == 2 else -1.0
        column[self.support_] = np.arange(len(support), dtype=np.int32)
        # A support vector has a coefficient against each other class, in order, with its own class skipped.
        self._dual_coef = np.zeros((count - 1, len(support)))
        for (i, j), each in zip(self._pairs(), fitted, strict=True):
            against = np.where(training.y[each.support] == i, np.int16(j - 1), np.int16(i))
            self._dual_coef[against, column[each.support]] = sign * each.coefficients
        self._coef = None if fitted[0].w is None else sign * np.array([each.w for each in fitted]) + 0.0
        self.intercept_ = sign * np.array([each.b for each in fitted]) + 0.0

    def _kernel_scores(self, matrix: KernelMatrix, rows: Ints, columns: Ints) -> Floats:
        count = len(self.classes_)
        if count == 2:
            return super()._kernel_scores(matrix, rows, columns)
        pair = np.zeros((count, count), dtype=np.intp)
        pair[np.triu_indices(count, 1)] = np.arange(len(self.intercept_))
        scores, ends = np.zeros((len(self.intercept_), len(rows))), np.cumsum(self.n_support_)
        for own, (first, last) in enumerate(zip(ends - self.n_support_, ends, strict=True)):
            shares = matrix.times(rows, columns[first:last], self._dual_coef[:, first:last].T)
            scores[np.delete(pair[own] + pair[:, own], own)] += shares.T
        return scores.T

    @lazy_for_dask
    def decision_function(self, X: Any) -> Floats:
        """The signed score for two classes; otherwise a column for each class or, with ``"ovo"``, for each pair."""
        scores = self._scores(X)
        if len(self.classes_) == 2:
            return scores[:, 0]
        return scores if self.decision_function_shape == "ovo" else self._votes_with_confidence(scores)

    @lazy_for_dask
    def predict(self, X: Any) -> Any:
        """The class of each row, by the pairs' votes. A tie goes to the first class, unless ``break_ties``."""
        check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'.")
        scores = self._scores(X)
        if len(self.classes_) == 2:
            return self.classes_[(scores[:, 0] >= 0).astype(np.intp)]
        votes = (
            self._votes_with_confidence(scores) if self.break_ties else self._tally(scores > 0, scores <= 0)
        )
        return self.classes_[votes.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted correctly."""
        return score_with(accuracy_score, self.predict(X), y, sample_weight)

    def _votes_with_confidence(self, scores: Floats) -> Floats:
        """Votes, plus the summed scores squeezed into ±⅓, where they can break a tie but never outvote."""
        confidence = self._tally(scores, -scores)
        votes = self._tally(scores >= 0, scores < 0)
        votes += confidence / (3 * (np.abs(confidence) + 1))
        return votes

    def _tally(self, for_first: Any, for_second: Any) -> Floats:
        """Each class's total, given what every pair awards to its first and to its second class."""
        totals = np.zeros((len(self.classes_), len(for_first)))
        for (i, j), first, second in zip(self._pairs(), for_first.T, for_second.T, strict=True):
            totals[i] += first
            totals[j] += second
        return totals.T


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
