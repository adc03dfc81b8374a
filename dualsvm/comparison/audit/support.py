"""Finding a model's support vectors among the training rows."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from dualsvm._util.arrays import Floats, Ints, Matrix
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.matrices import dense
from dualsvm.problem.kernels import kernel_class


def is_from_libsvm_file(model: Any) -> bool:
    """Such a fitted model has neither row numbers nor its training parameters."""
    return not hasattr(model, "support_")


def support_rows(model: Any, X: Matrix, y: Any, weight: Floats) -> Ints:
    """The row of ``X`` that each support vector is. The model's own row numbers count only if they hold."""
    if not is_from_libsvm_file(model):
        support: Ints = np.asarray(model.support_)
        is_away = isinstance(model, BaseSVM) and model.decision_.vectors_at_hand is None
        if not kernel_class(model.kernel).reads_features or is_away:
            if X.shape[0] != model.shape_fit_[0]:
                raise InputError(
                    f"The model was fitted on {model.shape_fit_[0]:,} rows. Give those, in order."
                )
            return support
        # scikit-learn numbers its rows after it has dropped those of zero weight.
        for rows in (np.arange(X.shape[0]), np.flatnonzero(weight)):
            if support.max(initial=-1) < len(rows) and _match_rows(rows[support], model, X, y, weight):
                return rows[support]
    return _find_by_value(model, X, y, weight)


def vector_labels(model: Any) -> Any:
    """Each support vector's class, or None if the model has no classes."""
    return np.repeat(model.classes_, model.n_support_) if is_classifier(model) else None


def _match_rows(rows: Ints, model: Any, X: Matrix, y: Any, weight: Floats) -> bool:
    labels = vector_labels(model)
    if not weight[rows].all() or (labels is not None and (y[rows] != labels).any()):
        return False
    return not len(rows) or not (sparse.csr_matrix(X[rows]) != sparse.csr_matrix(model.support_vectors_)).nnz


def _find_by_value(model: Any, X: Matrix, y: Any, weight: Floats) -> Ints:
    """Match by value and class. Each row serves once, so that a repeated row keeps its own bound."""
    labels, coefficients = vector_labels(model), dense(model.dual_coef_)
    candidates, wanted = defaultdict(list), defaultdict(list)
    for row, key in enumerate(_keys(X, None if labels is None else y)):
        if weight[row] > 0:
            candidates[key].append(row)
    for vector, key in enumerate(_keys(model.support_vectors_, labels)):
        wanted[key].append(vector)
    if lost := [vector for key, vectors in wanted.items() for vector in vectors[len(candidates[key]) :]]:
        raise InputError(
            f"{len(lost):,} of the model's {coefficients.shape[1]:,} support vectors match no row of the data "
            f"(the first is number {min(lost) + 1}). Give the training data, scaled and labelled as it was then. "
            "After a step that encodes its training rows differently, such as TargetEncoder, audit the SVM alone, "
            "on the matrix that it was fitted on."
        )
    # Among equal rows, the greatest coefficient goes to the greatest target, or else to the greatest weight.
    is_regression = labels is None and y is not None
    size, rank = (coefficients[0], y) if is_regression else (np.abs(coefficients).sum(axis=0), weight)
    support = np.empty(len(size), dtype=np.intp)
    for key, vectors in wanted.items():
        rows = sorted(candidates[key], key=rank.__getitem__)
        for place, vector in enumerate(sorted(vectors, key=size.__getitem__)):
            support[vector] = rows[place if size[vector] < 0 else place - len(vectors)]
    return support


def _keys(X: Matrix, labels: Any) -> Iterator[Hashable]:
    """What identifies each row, at the eight digits that LIBSVM writes."""
    matrix = sparse.csr_matrix(X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    values, which = np.unique(matrix.data, return_inverse=True)
    rounded = np.array([float(f"{value:.8g}") for value in values])[which]
    entries = np.column_stack([matrix.indices, rounded])
    for row, (first, last) in enumerate(zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True)):
        yield None if labels is None else labels[row], entries[first:last].tobytes()
