"""The decision function: everything that a fitted model needs in order to predict, and its rule for ties.

Integer or binary features put many rows exactly on a boundary or a margin, and give different rows equal scores.
In float64 such scores differ by rounding error, which depends on the backend and on the order of the training rows.
So a classifier's and a one-class model's scores are rounded to a ``resolution`` just above that error. Equal scores
are then equal numbers, and the estimators' ``predict`` methods state which class a score of exactly 0 gets.
"""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from dualsvm._util import EPS, Floats, Ints, Matrix, require_memory, slices
from dualsvm.estimators import pairs
from dualsvm.estimators.probability import class_probabilities
from dualsvm.matrices import best_layout, dense, first_equal_row, is_dask
from dualsvm.problem import Kernel, KernelMatrix

_MOST_SCORES = 2**22
"""The most scores or kernel entries (32 MB) that predicting holds for one slice of the rows.

Rows are taken in slices because many classes have very many pairs, each with a score for every row.
"""
_FEW_ENTRIES = 50_000
"""Up to this many kernel entries, rows × support vectors, are quicker to compute at once than class by class."""

FINEST_STEP = 2.0**-36
"""The usual resolution of a classifier's scores, about 1.5e-11."""
TIE_STEPS = 64
"""A score that is within this many times the resolution of a whole number is rounded to that number.

The boundary (0) and the margins (±1) get this wider band because the support vectors that lie on them carry the
error of a linear solve, and not only that of a sum.
"""
_SAME_POINT = 1e-11
"""Two rows are the same point of the feature space if their kernel values agree to this relative error."""


def score_resolution(terms: float, intercept: float = 0.0, unit: float = 1.0) -> float:
    """The step to which scores are rounded. It is a power of two, so the rounding itself is exact.

    The step is ``FINEST_STEP`` × ``unit``, or up to 64 times that where large terms cancel and leave more rounding
    error. It is finer only where a tiny C makes all the terms tiny. A step that would be infinite or below 1e-280 is
    returned as 0, which means no rounding.

    Args:
        terms: A bound on the sum of the sizes of a score's terms, such as Σ|coefficient| × max K(x, x).
        intercept: The largest |b|.
        unit: The size of the scores that matter: 1 for a classifier, whose margins lie at ±1.
    """
    noise = EPS * (64 * terms + 4 * abs(intercept))
    step = max(FINEST_STEP * min(terms, unit), min(noise, 64 * FINEST_STEP * unit))
    return math.ldexp(1.0, round(math.log2(step))) if 1e-280 < step < math.inf else 0.0


def rounded(scores: Floats, resolution: float) -> Floats:
    """``scores`` rounded to multiples of ``resolution``, and to a whole number if within ``TIE_STEPS`` steps of one.

    The order of two scores is never reversed. A ``resolution`` of 0 leaves them as they are.
    """
    if not resolution:
        return scores
    unit = max(1.0, resolution / (64 * FINEST_STEP))  # Above 1 only for a one-class model with huge scores.
    whole = unit * np.rint(scores / unit)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.rint((scores - whole) / resolution)
    return whole + np.where(np.abs(steps) > TIE_STEPS, steps * resolution, 0.0)


@dataclass(frozen=True, eq=False)
class DecisionFunction:
    """f(x) = Σ coefficient × K(support vector, x) + b for each problem, in scikit-learn's layout and signs.

    Attributes:
        kernel: The kernel, with ``gamma`` as a number.
        intercept: b, with shape (n_problems,).
        dual_coef: The coefficients in LIBSVM's layout: a column for each support vector, grouped by class, and a row
            for each class but the vector's own. A model without classes has one row. It is empty for ``LinearSVC`` and
            ``LinearSVR``.
        n_support: The number of support vectors in each class.
        support_vectors: Their rows, or None for ``LinearSVC`` and ``LinearSVR``. After ``SVC`` or ``SVR`` is fitted on
            Dask with a linear kernel, this is a Dask array, which pickles and model files leave out.
        support: Their positions in the training data. A LIBSVM file has none.
        coef: For a linear kernel, the solver's own w, which is then used to predict, because summing w from the support
            vectors can lose most of its digits. It is None for other kernels, or if the weights of all class pairs
            would take too much memory.
        classes: A classifier's labels.
        sparse: Whether ``dual_coef_`` and ``coef_`` are shown as sparse matrices, as scikit-learn does after a fit on
            sparse X.
        sigmoids: For a model that gives probabilities, Platt's A and B as a row for each pair, in LIBSVM's signs.
        resolution: The step to which scores are rounded, or 0 if they are not.
        outliers: For a one-class model, the positions among the support vectors of those that are outliers even
            if they lie exactly on the boundary.
        outlier_norms: K(s, s) for each of those support vectors s, by which a row is recognised as a copy of s.
        class_order: For a LIBSVM file whose labels are not sorted, their positions in ``classes``, in the file's
            order. LIBSVM breaks tied votes, and couples probabilities, in that order.
    """

    kernel: Kernel
    intercept: Floats
    dual_coef: Floats
    n_support: Ints
    support_vectors: Matrix
    support: Ints | None = None
    coef: Floats | None = None
    classes: Any = None
    sparse: bool = False
    sigmoids: Floats | None = None
    resolution: float = 0.0
    outliers: Ints | None = None
    outlier_norms: Floats | None = None
    class_order: Ints | None = None

    def __post_init__(self) -> None:
        # A user may assign a number or a list to ``intercept_`` or ``coef_``.
        object.__setattr__(self, "intercept", np.array(self.intercept, np.float64, ndmin=1, copy=None))
        object.__setattr__(self, "dual_coef", np.ascontiguousarray(self.dual_coef))
        if isinstance(self.coef, list):
            object.__setattr__(self, "coef", np.array(self.coef, np.float64, ndmin=2))

    @property
    def sign(self) -> float:
        """The factor, ±1, from these scores to those of the solved programs, where a pair's later class is +1."""
        return pairs.reported_sign(len(self.intercept))

    @property
    def tie_band(self) -> float:
        """The largest unrounded score that ``rounded`` makes 0. Comparing with it gives labels without any rounding."""
        return (TIE_STEPS + 0.5) * self.resolution

    @property
    def vectors_at_hand(self) -> Matrix | None:
        """The support vectors, or None if they stayed on a cluster. Such a model is linear, and needs only w."""
        return None if is_dask(self.support_vectors) else self.support_vectors

    @property
    def weights(self) -> Floats | None:
        """w as a dense row for each problem, or None if the kernel is not linear."""
        if self.coef is not None or not self.kernel.is_linear:
            return None if self.coef is None else dense(self.coef)
        needed = 16.0 * len(self.intercept) * self.support_vectors.shape[1]
        require_memory(needed, "The model's weights", "Renumber the features, or merge some classes.")
        return dense(self.implied_weights())

    def implied_weights(self) -> Matrix:
        """A linear model's w, summed from its support vectors. It is sparse if they are."""
        return pairs.by_pair(self.dual_coef, self.n_support) @ self.support_vectors

    def scores(self, X: Matrix) -> Floats:
        """f(x) for validated rows, with a column for each problem, rounded to the ``resolution``.

        In a one-class model, a row on the boundary that is a copy of one of the ``outliers`` gets a score just below 0.
        """
        scores = rounded(self.raw_scores(X), self.resolution)
        if self.outliers is not None and self.support_vectors is not None:
            on_boundary = np.flatnonzero(scores[:, 0] == 0)
            for part in slices(len(on_boundary), _MOST_SCORES // max(len(self.outliers), 1)):
                rows = on_boundary[part]
                scores[rows[self._are_outliers(X[rows])]] = -TIE_STEPS * self.resolution
        return scores

    def raw_scores(self, X: Matrix) -> Floats:
        """f(x) as float64 computes it, with a column for each problem, before any rounding to the ``resolution``."""
        if self.coef is not None:
            return dense(X @ self.coef.T) + self.intercept
        (matrix, columns), rows = self._against_support(X), np.arange(X.shape[0])
        if len(self.intercept) == 1:
            return matrix.times(rows, columns, self.dual_coef[0])[:, None] + self.intercept
        # A pair's score is the sum of two partial sums, one over each of its classes' support vectors. ``parts`` has,
        # for each class, its partial sums against every other class.
        (classes, first, second), coefficients = self._layout, self.dual_coef
        if 0 < len(rows) * len(columns) <= _FEW_ENTRIES:
            K = matrix.block(rows, columns).T
            parts = [coefficients[:, own].dot(K[own]) for own in classes]
        else:
            parts = [matrix.times(rows, columns[own], coefficients[:, own].T).T for own in classes]
        # ``np.array`` stacks ``parts`` in C order. ``np.concatenate`` would not, and each ``take`` would copy ``both``.
        both: Floats = np.array(parts).reshape(2 * len(first), len(rows))
        return (both.take(first, axis=0) + both.take(second, axis=0)).T + self.intercept

    def without_ties(self, margin: float | None = None) -> Self:
        """A function whose plain signs give this one's labels, for an export to a library that rounds nothing.

        Each intercept moves towards the class that wins a tie. A one-class model's coefficients also move, so that
        the ``outliers`` on its boundary fall just outside; with a precomputed kernel that cannot be done.

        Args:
            margin: How far to move the scores. It must exceed the other library's rounding error. The default
                suits float64.
        """
        margin = TIE_STEPS * self.resolution / 2 if margin is None else margin
        count = len(self.intercept)
        shift = np.full(count, self.sign)  # The later class of a pair wins a tie, and so does an inlier.
        # Only LinearSVC and LinearSVR have an empty ``dual_coef``. In LinearSVC a tie goes to the earlier class,
        # whether it is a score of 0 between two classes or equal highest scores among more.
        if not len(self.dual_coef):
            shift = -np.ones(1) if count == 1 else -np.arange(count) / 2
        moved = replace(self, intercept=self.intercept + margin * shift, resolution=0.0, outliers=None)
        if self.outliers is None or self.support_vectors is None or self.kernel.is_precomputed:
            return moved
        tied = np.flatnonzero(rounded(self.raw_scores(self.support_vectors)[:, 0], self.resolution) == 0)
        # ``tied`` are the support vectors on the boundary. Each gives an equation for the change of the coefficients,
        # and copies of a row need only one.
        if len(tied) and self.kernel.reads_features:
            tied = tied[np.unique(first_equal_row(self.support_vectors[tied]))]
        if not (wanted := -2 * margin * np.isin(tied, self.outliers)).any():
            return moved
        change, gram = np.zeros_like(self.dual_coef), self._matrix.block(tied, tied)
        change[0, tied] = linalg.lstsq(gram, wanted, 1e-12, lapack_driver="gelsy")[0]
        coef = None if self.coef is None else self.coef + change @ self.support_vectors
        return replace(moved, dual_coef=self.dual_coef + change, coef=coef)

    def votes(self, X: Matrix, with_confidence: bool) -> Floats:
        """For three classes or more, a column of the pairs' votes for each class.

        ``with_confidence`` adds less than ⅓ of a vote from the pairs' scores, as scikit-learn's ``decision_function``
        does.
        """
        if X.shape[0] > (most := max(_MOST_SCORES // len(self.intercept), 1)):
            return np.vstack([self.votes(X[part], with_confidence) for part in slices(X.shape[0], most)])
        scores = self.scores(X) if with_confidence else self.raw_scores(X)
        # A score of 0 votes for the pair's later class, as in scikit-learn's predict. scikit-learn's decision_function
        # (``with_confidence``) gives that vote to the first class instead. A model that was stored without a
        # ``resolution`` keeps that rule, so that its values do not change.
        first_wins = scores >= 0 if with_confidence and not self.resolution else scores > self.tie_band
        total = pairs.votes(first_wins, len(self.classes), scores if with_confidence else None)
        if self.class_order is not None and not with_confidence:
            # Less than one vote is subtracted, so that a tie goes to the class that comes first in the LIBSVM file.
            total -= np.argsort(self.class_order) / len(self.classes)
        return total

    def probabilities(self, X: Matrix) -> Floats:
        """For a model with ``sigmoids``, a column of probabilities for each class."""
        assert self.sigmoids is not None
        if self.class_order is not None:
            return self.in_file_order.probabilities(X)[:, np.argsort(self.class_order)]
        sign, count = pairs.libsvm_sign(len(self.intercept), has_classes=True), len(self.classes)
        parts = slices(X.shape[0], _MOST_SCORES // count**2)
        return np.vstack([class_probabilities(sign * self.scores(X[p]), self.sigmoids, count) for p in parts])

    def reordered(self, order: Ints) -> Self:
        """The same one-against-one classifier, with ``classes[order]`` as its classes."""
        count, place = len(order), np.argsort(order)
        first, second = order[pairs.sides_of_pairs(count)]
        old_pair = pairs.pairs_of_class(count)[first, second - (second > first)]
        signs = np.where(first < second, 1.0, -1.0)
        old_class = np.repeat(np.arange(count), self.n_support)
        vectors = np.argsort(place[old_class], kind="stable")
        # Row r of dual_coef is against class r, or r + 1 from the vector's own class on.
        own, rows = old_class[vectors], np.arange(count - 1)[:, None]
        other = order[rows + (rows >= place[own])]
        is_flipped = (other > own) != (place[other] > place[own])
        # In a flipped pair, a score of exactly 0 must stay with the class that it had, so b moves by one last digit.
        intercept = signs * self.intercept[old_pair]
        return replace(
            self,
            classes=self.classes[order],
            intercept=np.where(signs < 0, np.nextafter(intercept, -self.sign * np.inf), intercept),
            dual_coef=np.where(is_flipped, -1.0, 1.0) * self.dual_coef[other - (other > own), vectors],
            n_support=self.n_support[order],
            support_vectors=self.support_vectors[vectors],
            coef=None if self.coef is None else signs[:, None] * self.coef[old_pair],
            sigmoids=None if self.sigmoids is None else self.sigmoids[old_pair] * np.c_[signs**2, signs],
            class_order=None,
        )

    @cached_property
    def in_file_order(self) -> Self:
        """The function with its classes in the order of its LIBSVM file, or itself if it has no ``class_order``."""
        return self if self.class_order is None else self.reordered(self.class_order)

    def checksum(self) -> int:
        """A checksum of the arrays that ``scores`` reads, by which an edit after the fit is noticed."""
        vectors = self.support_vectors if self.coef is None and self.kernel.reads_features else None
        checksum = 0
        for array in self.intercept, self.dual_coef, self.coef, vectors:
            if array is not None:
                entries = array if isinstance(array, np.ndarray) else array.data
                checksum = zlib.crc32(np.ascontiguousarray(entries).data if entries.size else b"", checksum)
        return checksum

    def widened(self, width: int) -> Self:
        """The same function of ``width`` features, with every support vector zero in the new ones."""
        vectors = sparse.csr_matrix(self.support_vectors, copy=True)
        coef = None if self.coef is None else np.pad(self.coef, ((0, 0), (0, width - vectors.shape[1])))
        vectors.resize(vectors.shape[0], width)
        return replace(self, support_vectors=vectors, coef=coef)

    def for_scoring(self) -> Self:
        """A copy with only the arrays that ``scores`` reads, to be sent to Dask's workers."""
        if self.coef is None or self.outliers is not None:
            return self
        return replace(self, dual_coef=np.empty((0, 0)), support=None, support_vectors=None)

    def _are_outliers(self, X: Matrix) -> Any:
        """Which rows x are the same point as one of the ``outliers`` s, so that K(x, x) = K(x, s) = K(s, s)."""
        assert self.outlier_norms is not None
        matrix, columns = self._against_support(X)
        error = np.abs(matrix.block(np.arange(X.shape[0]), columns[self.outliers]) - self.outlier_norms)
        if not self.kernel.is_precomputed:  # A precomputed row does not hold K(x, x).
            error += np.abs(self.kernel.diagonal(X)[:, None] - self.outlier_norms)
        return (error <= _SAME_POINT * np.abs(self.outlier_norms)).any(axis=1)

    def _against_support(self, X: Matrix) -> tuple[KernelMatrix, Ints]:
        """The kernel matrix with the rows ``X``, and which of its columns are the support vectors'."""
        matrix = self._matrix.with_left(best_layout(X) if self.kernel.reads_features else X)
        if self.kernel.is_precomputed:
            return matrix, np.asarray(self.support, dtype=np.intp)
        return matrix, np.arange(self.dual_coef.shape[1])

    @cached_property
    def _layout(self) -> tuple[list[slice], Ints, Ints]:
        """Each class's columns of ``dual_coef``, and for each pair, where its two classes' partial sums are.

        ``raw_scores`` stacks the partial sums class by class. The two arrays are row numbers in that stack, for each
        pair's first class and for its second.
        """
        ends, count = np.cumsum(self.n_support).tolist(), len(self.n_support)
        first, second = np.argsort(pairs.pairs_of_class(count), axis=None, kind="stable").reshape(-1, 2).T
        return list(map(slice, [0, *ends], ends)), first.copy(), second.copy()

    @cached_property
    def _matrix(self) -> KernelMatrix:
        vectors = best_layout(self.support_vectors) if self.kernel.reads_features else self.support_vectors
        return self.kernel.matrix(vectors, vectors)
