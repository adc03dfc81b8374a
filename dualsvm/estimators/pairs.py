"""One class against another: the order of the pairs, their signs, and LIBSVM's layout of their coefficients.

A classifier solves one binary problem for each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ... In
LIBSVM's layout, ``dual_coef`` has a column for each support vector, grouped by class, and the column holds the vector's
coefficient against every other class in turn. So k classes need k − 1 rows, and not one for each pair.
"""

from functools import lru_cache

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Mask, Matrix

Part = tuple[int, int] | None
"""Names one of a model's problems.

``(i, j)`` is class i against class j, as positions in the sorted classes with i < j. ``(i, REST)`` is class i against
all the others. None is the single problem of a model without classes: a regression or a one-class model.
"""
REST = -1
"""Stands for all other classes in a ``Part``: ``(i, REST)`` is the one-vs-rest problem of class i."""
MOST_CLASSES = 1000
"""The most classes that a classifier accepts. This many make half a million class pairs, each a problem to solve."""


def reported_sign(problems: int) -> float:
    """The factor, ±1, from the solved programs' scores to those that a model with this many ``problems`` reports.

    With one problem (two classes, a regression or a one-class model) the scores are the same. With several they are
    negated: a program gives +1 to the later class of a pair, or to the rest in one-vs-rest, whereas scikit-learn's
    scores are then positive for the pair's first class, or for the class that is set against the rest.
    """
    return 1.0 if problems == 1 else -1.0


def libsvm_sign(problems: int, has_classes: bool) -> float:
    """The factor, ±1, from a model's reported scores to LIBSVM's, which are positive for a pair's first class."""
    return -reported_sign(problems) if has_classes else 1.0


@lru_cache(maxsize=4)
def sides_of_pairs(count: int) -> Ints:
    """Shape (2, n_pairs) for ``count`` classes: row 0 has each pair's first class, and row 1 its second."""
    return np.array(np.triu_indices(count, 1), dtype=np.int16)


@lru_cache(maxsize=4)
def pairs_of_class(count: int) -> Ints:
    """Shape (count, count − 1): row i has the positions of the pairs that class i forms with each other class in turn.

    A model without classes passes a ``count`` of 1, and gets ``[[0]]``, the position of its single problem.
    """
    table, upper = np.zeros((count, count), dtype=np.intp), np.triu_indices(count, 1)
    table[upper] = table.T[upper] = np.arange(len(upper[0]))
    return table[~np.eye(count, dtype=bool)].reshape(count, -1) if count > 1 else table


def by_pair(dual_coef: Floats, n_support: Ints) -> Matrix:
    """``dual_coef`` as a sparse matrix, with a row for each pair and a column for each support vector."""
    table, (against, vector) = pairs_of_class(len(n_support)), np.nonzero(dual_coef)
    pair = table[np.repeat(np.arange(len(table)), n_support)[vector], against]
    shape = table.max() + 1, dual_coef.shape[1]
    return sparse.csr_array((dual_coef[against, vector], (pair, vector)), shape)


def votes(first_wins: Mask, count: int, scores: Floats | None) -> Floats:
    """Each row's votes for each of ``count`` classes.

    ``first_wins`` has shape (n_rows, n_pairs), and is true where the pair's first class wins. If the pairs' ``scores``
    are given, each class's sum of the scores in its favour is squeezed into ±⅓ and added as a confidence, which can
    break a tie between classes but never outweigh a vote.
    """
    # Class j is second in j pairs. It starts with those votes, and loses each that the first class wins.
    total: Floats = first_wins @ _sides(count) + np.arange(count)
    if scores is not None:
        confidence = scores @ _sides(count)
        total += confidence / (3 * (np.abs(confidence) + 1))
    return total


@lru_cache(maxsize=4)
def _sides(count: int) -> Matrix:
    """A matrix with a row for each pair, holding +1 in its first class's column and −1 in its second's.

    It is dense for up to 32 classes, where a BLAS product is quicker than a sparse one.
    """
    (first, second), classes = np.triu_indices(count, 1), sparse.eye_array(count, format="csr")
    sides = classes[first] - classes[second]
    return sides.toarray() if count <= 32 else sides
