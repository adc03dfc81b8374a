"""One class against another: the order of the pairs, their signs, and LIBSVM's layout of their coefficients.

Pairs are in the order (0, 1), (0, 2), ..., (1, 2), ... The support vectors are grouped by class, and each has a
coefficient against every other class in turn. So k classes need k − 1 rows, and not one for each pair.
"""

from functools import lru_cache

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Mask, Matrix

Part = tuple[int, int] | None
"""Which of a model's problems is meant: a pair of positions in ``classes``, or None if there is only one."""
REST = -1
"""As the second of a part, every class but the first."""
MOST_CLASSES = 1000
"""Half a million pairs."""


def reported_sign(problems: int) -> float:
    """The factor between a program's scores and those that a model of this many problems reports.

    A program has +1 for the later class. So has scikit-learn for two classes, but for more it has the reverse.
    """
    return 1.0 if problems == 1 else -1.0


def libsvm_sign(problems: int, has_classes: bool) -> float:
    """The factor between the reported scores and LIBSVM's, which always favour a pair's first class."""
    return -reported_sign(problems) if has_classes else 1.0


@lru_cache(maxsize=4)
def sides_of_pairs(count: int) -> Ints:
    """The first class of each pair, and below it the second."""
    return np.array(np.triu_indices(count, 1), dtype=np.int16)


@lru_cache(maxsize=4)
def pairs_of_class(count: int) -> Ints:
    """For each class, the positions of the pairs that it forms with the others. Without classes, one problem."""
    table, upper = np.zeros((count, count), dtype=np.intp), np.triu_indices(count, 1)
    table[upper] = table.T[upper] = np.arange(len(upper[0]))
    return table[~np.eye(count, dtype=bool)].reshape(count, -1) if count > 1 else table


def by_pair(dual_coef: Floats, n_support: Ints) -> Matrix:
    """The coefficients as a sparse matrix, with a row for each pair and a column for each support vector."""
    table, (against, vector) = pairs_of_class(len(n_support)), np.nonzero(dual_coef)
    pair = table[np.repeat(np.arange(len(table)), n_support)[vector], against]
    shape = table.max() + 1, dual_coef.shape[1]
    return sparse.csr_array((dual_coef[against, vector], (pair, vector)), shape)


def votes(first_wins: Mask, count: int, scores: Floats | None) -> Floats:
    """The votes of each of ``count`` classes, from a column for each pair that says where its first class wins.

    If the pairs' ``scores`` are given, each class's sum of them is squeezed into ±⅓ and added as a confidence, which
    can break a tie between classes but never outvote.
    """
    # Class j is second in j pairs. It starts with those votes, and loses each that the first class wins.
    total: Floats = first_wins @ _sides(count) + np.arange(count)
    if scores is not None:
        confidence = scores @ _sides(count)
        total += confidence / (3 * (np.abs(confidence) + 1))
    return total


@lru_cache(maxsize=4)
def _sides(count: int) -> Matrix:
    """A row for each pair, with +1 at its first class and −1 at its second. BLAS is quicker while it is small."""
    (first, second), classes = np.triu_indices(count, 1), sparse.eye_array(count, format="csr")
    sides = classes[first] - classes[second]
    return sides.toarray() if count <= 32 else sides
