"""Testing an export before it is returned: it must give the model's scores and labels on rows like the training data.

A score here is a decision value, and a model has one for each of its problems, such as its pairs of classes.

dualsvm rounds scores, and has a rule for the label of a score of exactly 0. Other libraries round differently and know
nothing of that rule. A row exactly on a boundary, which is common with integer features and in every one-class model,
would fall on either side. So, except in a regression, the exported intercepts are moved by a few times the other
library's measured rounding error, towards the label that dualsvm gives such a row.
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
"""Exports a decision function and runs the export on some rows. It returns their labels and their scores."""

_MOST_WORK = 2e8
"""The multiplications that scoring a trial's rows may take, at one for each entry of the support vectors per row.

This sets how many support vectors serve as trial rows, but that limit is kept between 100 and 2,000.
"""
_MOST_ENTRIES = 2**22
"""About the most entries, rows × features, in the random trial rows of a model that keeps no support vectors."""
_MOST_CHANGED = 0.005
"""The share of the trial's labels that may change because their scores are within the rounding error of a boundary."""


class Trial:
    """Rows like a model's training data, and its answers for them.

    Attributes:
        rows: Support vectors and points between them. If the model keeps none, random rows in which each feature has
            the magnitude that it had in the support vectors.
        score_range: The least and the greatest score of ``rows`` or, if the model recorded them, of its support
            vectors. Callers set their tolerances relative to it.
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
        """The decision function to export, with its intercepts moved off ties, or None if the export fails the trial.

        It fails if ``run`` changes a score by more than ``allowed``, or changes a label. A few labels may change, up to
        ``_MOST_CHANGED``, in rows that are not on a boundary but are within the export's rounding error of one.
        """
        decision, scores = self._decision, self._scores
        self.error = float(np.abs(run(decision, self.rows)[1] - scores).max())
        if self._task == "regression" or not self.error <= allowed:
            return decision if self.error <= allowed else None
        # ``gaps`` has each row's distances from a change of label: the size of each score or, in one-vs-rest, the best
        # score minus the second best. dualsvm takes a gap within ``band`` for a tie.
        is_argmax = scores.shape[1] > 1 and not len(decision.dual_coef)
        gaps = np.diff(np.sort(scores)[:, -2:]) if is_argmax else np.abs(scores)
        band = TIE_STEPS * decision.resolution
        least = band / 256
        if self._task == "none":
            # The export may be loaded into dualsvm's OneClassSVM again, which then rounds a score to 0 if it is smaller
            # than ON_BOUNDARY × |intercept|. So the intercept must move by more than that.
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
    """A linear ``decision`` rewritten so that each problem has one support vector: its row of ``w``, times 1."""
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
    """The rows of a trial, with ``width`` features.

    For a model that keeps no support vectors, ``exponents`` has each feature's magnitude as a power of two, or is None.
    """
    random, vectors = np.random.default_rng(0), decision.vectors_at_hand
    if vectors is None or not vectors.shape[0]:
        rows = random.uniform(-1, 1, (min(200, _MOST_ENTRIES // width + 1), width))
        rows = np.ldexp(rows, 0 if exponents is None else exponents)
        return sparse.csr_matrix(rows) if decision.sparse else rows
    count = int(np.clip(_MOST_WORK / max(vectors.size, 1), 100, 2000))
    # Free support vectors, with α below its upper bound, tend to have the smallest coefficients. They are preferred
    # because in a one-class model they lie on the boundary.
    free = np.argsort(np.abs(decision.dual_coef).max(axis=0), kind="stable")[: count // 2]
    some = vectors[np.union1d(free, random.permutation(vectors.shape[0])[: count // 2])]
    one, other = (vectors[each] for each in random.integers(vectors.shape[0], size=(2, 100)))
    between = one + sparse.diags_array(random.random(100)) @ (other - one)
    return sparse.vstack([some, between], "csr") if sparse.issparse(some) else np.vstack([some, between])
