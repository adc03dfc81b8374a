"""What the exports share: a linear model's w in the place of its support vectors, and rows to try an export on."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dualsvm._util.arrays import Matrix
from dualsvm.estimators.decision import DecisionFunction
from dualsvm.estimators.pairs import sides_of_pairs

_TRIAL_ROWS = 100


def weights_as_vectors(decision: DecisionFunction, w: Matrix) -> DecisionFunction:
    """The linear model whose problems each have one vector, their row of ``w``, with a coefficient of 1."""
    groups, each = len(decision.n_support), np.arange(w.shape[0])
    first, second = sides_of_pairs(max(groups, 2))
    coefficients = np.zeros((max(groups - 1, 1), len(each)))
    coefficients[second - 1, each] = 1.0
    sizes = np.bincount(first, minlength=groups)
    return replace(
        decision, dual_coef=coefficients, n_support=sizes, support_vectors=w, support=each, coef=None
    )


def trial_rows(decision: DecisionFunction, width: int) -> Matrix:
    """Rows like the training data: support vectors, and points between them, of which many are near a boundary."""
    random, vectors = np.random.default_rng(0), decision.vectors_at_hand
    if vectors is None or not vectors.shape[0]:
        rows = random.standard_normal((min(_TRIAL_ROWS, 2**22 // width + 1), width))
        return sparse.csr_matrix(rows) if decision.sparse else rows
    one, other = (vectors[each] for each in random.integers(vectors.shape[0], size=(2, _TRIAL_ROWS)))
    between = one + sparse.diags_array(random.random(_TRIAL_ROWS)) @ (other - one)
    return (
        sparse.csr_matrix(sparse.vstack([one, between]))
        if sparse.issparse(one)
        else np.vstack([one, between])
    )
