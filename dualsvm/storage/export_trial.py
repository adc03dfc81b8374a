"""Testing an export before it is returned: it must give the model's scores and labels on rows like the training data.

Other libraries round differently and know nothing of dualsvm's rule for ties. A row exactly on a boundary, which is
common with integer features and in every one-class model, would fall on either side. So the exported intercepts are
moved by a little more than the other library's measured rounding error, towards the side that the model gives a tie.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Matrix
from dualsvm.estimators import TIE_STEPS, DecisionFunction, sides_of_pairs
from dualsvm.estimators.one_class import ON_BOUNDARY

Run = Callable[[DecisionFunction, Matrix], tuple[Any, Floats]]
"""Exports a function and runs the export on some rows. It returns their labels, and a score for each problem."""

_MOST_WORK = 2e8
"""A trial has between 100 and 2,000 support vectors: as many as this number of multiplications can score."""
_MOST_ENTRIES = 2**22
_MOST_CHANGED = 0.005
"""The share of the trial's labels that may change because their scores are within the rounding error of a boundary."""


class Trial:
    """Rows like a model's training data, and its answers for them.

    Attributes:
        rows: Support vectors and points between them or, if the model keeps none, random rows of their magnitude.
        score_range: The least and the greatest score of the support vectors. Tolerances are relative to it.
        error: The largest difference in a score that the last call of ``passed`` found.
    """

    def __init__(self, estimator: Any, decision: DecisionFunction) -> None:
        self._decision, self._task, record = decision, estimator.spec.task, estimator.record_
        self.rows = _rows(decision, estimator.n_features_in_, record and record.column_exponents)
        self._scores, self.error = decision.raw_scores(self.rows), 0.0
        stored = record and record.score_range
        self.score_range = np.array([self._scores.min(), self._scores.max()]) if stored is None else stored
        reference = copy(estimator)  # It predicts with ``decision``, from arrays that have no feature names.
        vars(reference).pop("feature_names_in_", None)
        reference.decision_ = decision
        self._labels = reference.predict(self.rows)

    def passed(self, run: Run, allowed: float) -> DecisionFunction | None:
        """The function to export, or None if ``run`` changes a label, or a score by more than ``allowed``."""
        decision, scores = self._decision, self._scores
        self.error = float(np.abs(run(decision, self.rows)[1] - scores).max())
        if self._task == "regression" or not self.error <= allowed:
            return decision if self.error <= allowed else None
        # Each row's distances from a change of label. In one-vs-rest, the best score minus the second best.
        is_argmax = scores.shape[1] > 1 and not len(decision.dual_coef)
        gaps = np.diff(np.sort(scores)[:, -2:]) if is_argmax else np.abs(scores)
        band = TIE_STEPS * decision.resolution
        least = band / 256
        if self._task == "none":
            # dualsvm's OneClassSVM may load the export again, and it rounds scores in this band to 0.
            band = max(band, ON_BOUNDARY * abs(decision.intercept[0]))
            least += min(2 * ON_BOUNDARY * abs(decision.intercept[0]), allowed / 50)
        margin = 4 * max(self.error, gaps[gaps <= band].max(initial=0)) + least
        moved = decision.without_ties(min(margin, allowed / (scores.shape[1] if is_argmax else 2)))
        labels, found = run(moved, self.rows)
        self.error = float(np.abs(found - scores).max())
        is_close = ((gaps > band) & (gaps <= 2 * self.error)).any(axis=1)
        is_changed = np.ravel(labels) != self._labels
        keeps_labels = not is_changed[~is_close].any() and is_changed.mean() <= _MOST_CHANGED
        return moved if keeps_labels and self.error <= allowed else None


def weights_as_vectors(decision: DecisionFunction, w: Matrix) -> DecisionFunction:
    """A linear model in which each problem has one support vector, its row of ``w``, with a coefficient of 1."""
    groups, each = len(decision.n_support), np.arange(w.shape[0])
    first, second = sides_of_pairs(max(groups, 2))
    coefficients = np.zeros((max(groups - 1, 1), len(each)))
    coefficients[second - 1, each] = 1.0
    vectors: Any = {"support_vectors": w, "support": each, "n_support": np.bincount(first, minlength=groups)}
    return replace(decision, dual_coef=coefficients, coef=None, **vectors)


def with_a_vector(decision: DecisionFunction, width: int) -> DecisionFunction:
    """``decision`` with at least one support vector, as LIBSVM and ONNX need. An added one has the coefficient 0."""
    if decision.dual_coef.size:
        return decision
    zeros = sparse.csr_matrix((len(decision.intercept), width))
    padded = weights_as_vectors(decision, zeros if decision.sparse else zeros.toarray())
    return replace(padded, dual_coef=0 * padded.dual_coef)


def _rows(decision: DecisionFunction, width: int, exponents: Any) -> Matrix:
    random, vectors = np.random.default_rng(0), decision.vectors_at_hand
    if vectors is None or not vectors.shape[0]:
        rows = random.uniform(-1, 1, (min(200, _MOST_ENTRIES // width + 1), width))
        rows = np.ldexp(rows, 0 if exponents is None else exponents)
        return sparse.csr_matrix(rows) if decision.sparse else rows
    count = int(np.clip(_MOST_WORK / max(vectors.size, 1), 100, 2000))
    # Free support vectors have the smallest coefficients. In a one-class model they lie on the boundary.
    free = np.argsort(np.abs(decision.dual_coef).max(axis=0), kind="stable")[: count // 2]
    some = vectors[np.union1d(free, random.permutation(vectors.shape[0])[: count // 2])]
    one, other = (vectors[each] for each in random.integers(vectors.shape[0], size=(2, 100)))
    between = one + sparse.diags_array(random.random(100)) @ (other - one)
    return sparse.vstack([some, between], "csr") if sparse.issparse(some) else np.vstack([some, between])
