"""All that a fitted model needs in order to predict."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from dualsvm._util.arrays import Floats, Ints, Matrix
from dualsvm._util.memory import require_memory
from dualsvm._util.threads import slices
from dualsvm.estimators.distributed import is_lazy
from dualsvm.estimators.pairs import by_pair, libsvm_sign, pairs_of_class, reported_sign, votes
from dualsvm.estimators.probability import class_probabilities
from dualsvm.matrices import best_layout, dense
from dualsvm.problem.kernels import Kernel
from dualsvm.problem.kernels.matrix import KernelMatrix

_MOST_SCORES = 2**22
"""Votes are counted for so many scores at a time (32 MB), since many classes have very many pairs."""
_FEW_ENTRIES = 50_000
"""A kernel matrix of this size is quicker to compute whole than class by class."""


@dataclass(frozen=True, eq=False)
class DecisionFunction:
    """f(x) = Σ coefficient × K(support vector, x) + b for each problem, in scikit-learn's layout and signs.

    Attributes:
        support_vectors: A lazy array after a fit on a cluster, and None once that model has been stored.
        support: Their rows in the training data. A LIBSVM file has none.
        coef: A linear model's own w, which then predicts: summing it from the support vectors can cancel badly.
            Many pairs of many features leave it out, unless a sum does cancel.
        sparse: Whether scikit-learn would report sparse matrices.
        sigmoids: For a model that gives probabilities, Platt's A and B as a row for each pair, in LIBSVM's signs.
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

    @property
    def sign(self) -> float:
        """The factor between these numbers and the programs'."""
        return reported_sign(len(self.intercept))

    @property
    def vectors_at_hand(self) -> Matrix | None:
        """The support vectors, or None if they stayed on a cluster. Such a model is linear, and needs only w."""
        return None if is_lazy(self.support_vectors) else self.support_vectors

    @property
    def weights(self) -> Floats | None:
        """w for each problem, or None if the kernel is not linear."""
        if self.coef is not None or not self.kernel.is_linear:
            return None if self.coef is None else dense(self.coef)
        needed = 16.0 * len(self.intercept) * self.support_vectors.shape[1]
        require_memory(needed, "The model's weights", "Renumber the features, or merge some classes.")
        return dense(self.implied_weights())

    def implied_weights(self) -> Matrix:
        """A linear model's w, summed from its support vectors. It is sparse if they are."""
        return self._by_pair @ self.support_vectors

    def scores(self, X: Matrix) -> Floats:
        """f(x) for checked rows, with a column for each problem."""
        if self.coef is not None:
            return dense(X @ self.coef.T) + self.intercept
        matrix = self._matrix.with_left(best_layout(X) if self.kernel.reads_features else X)
        rows, columns = np.arange(X.shape[0]), np.arange(self.dual_coef.shape[1])
        if self.kernel.is_precomputed:
            columns = np.asarray(self.support, dtype=np.intp)
        if len(self.intercept) == 1:
            return matrix.times(rows, columns, self.dual_coef[0])[:, None] + self.intercept
        if 0 < len(rows) * len(columns) <= _FEW_ENTRIES:
            return np.asarray((self._by_pair @ matrix.block(rows, columns).T).T + self.intercept)
        scores, ends = np.zeros((len(self.intercept), len(rows))), np.cumsum(self.n_support)
        for pairs, own in zip(
            pairs_of_class(len(ends)), map(slice, ends - self.n_support, ends), strict=True
        ):
            scores[pairs] += matrix.times(rows, columns[own], self.dual_coef[:, own].T).T
        return scores.T + self.intercept

    def votes(self, X: Matrix, with_confidence: bool) -> Floats:
        """For three classes or more, a column of votes for each."""
        parts = slices(X.shape[0], _MOST_SCORES // len(self.intercept))
        return np.concatenate(
            [votes(self.scores(X[part]), len(self.classes), with_confidence) for part in parts]
        )

    def probabilities(self, X: Matrix) -> Floats:
        """For a model with ``sigmoids``, a column for each class."""
        assert self.sigmoids is not None
        sign, count = libsvm_sign(len(self.intercept), has_classes=True), len(self.classes)
        parts = slices(X.shape[0], _MOST_SCORES // count**2)
        return np.concatenate(
            [class_probabilities(sign * self.scores(X[part]), self.sigmoids, count) for part in parts]
        )

    def widened(self, width: int) -> Self:
        """The same function of ``width`` features, with every support vector zero in the new ones."""
        vectors = sparse.csr_matrix(self.support_vectors, copy=True)
        coef = None if self.coef is None else np.pad(self.coef, ((0, 0), (0, width - vectors.shape[1])))
        vectors.resize(vectors.shape[0], width)
        return replace(self, support_vectors=vectors, coef=coef)

    def for_scoring(self) -> Self:
        """Without what ``scores`` does not read."""
        if self.coef is None:
            return self
        return replace(self, dual_coef=np.empty((0, 0)), support=None, support_vectors=None)

    @cached_property
    def _matrix(self) -> KernelMatrix:
        vectors = best_layout(self.support_vectors) if self.kernel.reads_features else self.support_vectors
        return self.kernel.matrix(vectors, vectors)

    @cached_property
    def _by_pair(self) -> Matrix:
        return by_pair(self.dual_coef, self.n_support)

    def __getstate__(self) -> dict[str, Any]:
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return state | {"support_vectors": self.vectors_at_hand}
