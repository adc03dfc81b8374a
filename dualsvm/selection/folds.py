"""The folds of a search, each checked and settled as a fit of its own rows would be."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, column_or_1d, indexable

from dualsvm._util.arrays import Floats, Ints
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.parameters import input_errors
from dualsvm.estimators.training import Training, checked_weights, settled_kernel

Split = tuple[Ints, Ints]
"""The rows to fit, and the rows to score."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Data as the user gave it, so that a scorer sees its own kind of X, with its checked form in ``training``.

    Attributes:
        model: An estimator that has seen the features' number and names.
        weight: ``sample_weight``, if there was one.
    """

    model: BaseSVM
    training: Training
    X: Any
    y: Any
    weight: Floats | None

    @classmethod
    def checked(cls, estimator: BaseSVM, X: Any, y: Any, weight: Any = None, sensitive: Any = None) -> Self:
        model = copy(estimator)
        training = model._training(X, y, weight, sensitive)
        weight = None if weight is None else checked_weights(weight, len(training.y))
        y = training.y if training.classes is None else column_or_1d(y)
        return cls(model, training, indexable(X)[0], y, weight)

    @cached_property
    def by_class(self) -> Ints:
        """The order of the rows in a shared kernel matrix, in which a pair reads two runs of each row."""
        training = self.training
        is_ordered = len(training.parts) > 1 and training.kernel.reads_features
        return np.argsort(training.y, kind="stable") if is_ordered else np.arange(len(training.y))

    @cached_property
    def place(self) -> Ints:
        """Each row's position in that order."""
        return np.argsort(self.by_class)

    def features(self, rows: Ints, fitted_on: Ints) -> Any:
        """X for these rows, as a model that was fitted on those others takes it."""
        if self.training.kernel.is_precomputed:
            return self.training.X[np.ix_(rows, fitted_on)]
        return self.X[rows] if type(self.X) is np.ndarray else _safe_indexing(self.X, rows)

    def weights(self, rows: Ints) -> Floats | None:
        return None if self.weight is None else self.weight[rows]


@dataclass(frozen=True, eq=False)
class Fold:
    """One split. ``training`` has only the rows ``train``, so its classes, class weights and γ are theirs."""

    position: int
    train: Ints
    test: Ints
    model: BaseSVM
    training: Training

    @classmethod
    def of(cls, rows: Rows, position: int, split: Split) -> Self:
        (train, test), model, sensitive = split, copy(rows.model), rows.training.sensitive
        sensitive = None if sensitive is None else np.asarray(sensitive)[train]
        try:
            training = model._training(
                rows.features(train, train), rows.y[train], rows.weights(train), sensitive
            )
        except InputError as error:
            raise type(error)(f"The training rows of split {position} cannot be fitted. {error}") from error
        return cls(position, train, test, model, training)


def with_kernel_of(model: BaseSVM, training: Training) -> Training:
    """``training`` with the kernel of a model that may have another γ."""
    parameters = {name: getattr(model, name) for name in ("kernel", "gamma", "degree", "coef0")}
    return replace(training, kernel=settled_kernel(parameters, training.X, training.row_weight))


def splits_of(cv: Any, rows: Rows, groups: Any) -> list[Split]:
    """The splits that ``GridSearchCV`` would make."""
    classes, count = rows.training.classes, len(rows.y)
    if isinstance(cv, str):
        raise InputError(
            f"cv must be a number of folds, 'loo', a splitter or a list of splits. Got {cv!r} instead."
        )
    if cv is None or isinstance(cv, Integral):
        cv = 5 if cv is None else cv
        if groups is not None:
            raise InputError(
                f"cv={cv} has no use for groups. Give a splitter that has, such as GroupKFold({cv})."
            )
        if classes is not None:
            _require_rows_for_each_fold(rows.training, cv)
    with input_errors():
        splitter, every = check_cv(cv, rows.y, classifier=classes is not None), np.arange(count)
        splits = [(every[train], every[test]) for train, test in splitter.split(rows.X, rows.y, groups)]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise InputError(
            "cv gave no splits, or one with an empty side. An iterator serves only one fit: use a list."
        )
    return splits


def _require_rows_for_each_fold(training: Training, folds: int) -> None:
    sizes = np.bincount(training.y[training.y >= 0])
    if sizes.min() < folds:
        raise InputError(
            f"The class {training.classes.tolist()[sizes.argmin()]!r} has fewer rows ({sizes.min()}) than there are "
            f"folds ({folds}). Lower cv, merge or drop that class, or give a splitter such as KFold."
        )
