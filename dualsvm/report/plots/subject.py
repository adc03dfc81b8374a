"""A fitted model or pipeline, with the data that it was fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from dualsvm._util.arrays import Floats, Ints, Matrix
from dualsvm.errors import InputError
from dualsvm.estimators.kkt import BOUNDED, FREE, KKTTable, pair_scores
from dualsvm.problem.kernels import kernel_class
from dualsvm.report.plots.style import label


@dataclass(frozen=True, eq=False)
class Subject:
    """The model and the data to draw. ``X`` is as the user has it, before any steps of a pipeline."""

    estimator: Any
    X: Any
    y: Any

    @property
    def model(self) -> Any:
        return self.estimator[-1] if isinstance(self.estimator, Pipeline) else self.estimator

    @property
    def classes(self) -> Any:
        """A classifier's classes. Other models have none."""
        return self.model.classes_ if self.model.spec.task == "classes" else ()

    @property
    def is_linear(self) -> bool:
        return kernel_class(self.model.kernel).is_linear

    def prepared(self, X: Any) -> Any:
        """``X`` as the model itself sees it."""
        has_steps = isinstance(self.estimator, Pipeline) and len(self.estimator) > 1
        return self.estimator[:-1].transform(X) if has_steps else X

    @cached_property
    def matrix(self) -> Matrix | None:
        """``X`` as numbers, or None if it holds something else, such as the strings of a string kernel."""
        if sparse.issparse(self.X):
            return sparse.csr_array(self.X, dtype=np.float64)
        try:
            matrix = np.asarray(self.X, dtype=np.float64)
        except (TypeError, ValueError):
            return None
        return matrix if matrix.ndim == 2 and np.isfinite(matrix).all() else None

    @cached_property
    def scores(self) -> Floats:
        """The training rows' scores, with a column for each problem."""
        return pair_scores(self.model, self.prepared(self.X))

    def scores_at(self, points: Floats) -> Floats:
        """The scores of other points in the space of ``matrix``."""
        named = type(self.X)(points, columns=self.X.columns) if hasattr(self.X, "iloc") else points
        return pair_scores(self.model, self.prepared(named))


def column_names(X: Any, given: Sequence[str] | None, width: int) -> list[str]:
    """The names that were given, or else a DataFrame's, or else x0, x1 and so on."""
    names = getattr(X, "columns", [f"x{k}" for k in range(width)]) if given is None else given
    if len(names) != width:
        raise InputError(f"feature_names has {len(names)} names, but there are {width} features.")
    return [label(name) for name in names]


def support_vectors(table: KKTTable) -> tuple[Ints, Ints]:
    """The free rows and the bounded rows. One that is bounded in any pair of classes counts as bounded."""
    bounded = np.unique(table.row[table.role == BOUNDED])
    return np.setdiff1d(table.row[table.role == FREE], bounded), bounded


def weight_norms(subject: Subject, table: KKTTable) -> Floats:
    """‖w‖ for each problem, in the kernel's own norm."""
    model = subject.model
    if subject.is_linear:
        return np.sqrt(np.ravel((sparse.csr_array(model.coef_) ** 2).sum(axis=1)))
    if len(model.intercept_) == 1:
        squares = model.dual_coef_ @ (subject.scores[model.support_, 0] - model.intercept_[0])
    else:
        squares = np.bincount(table.pair, table.alpha * table.margin)
    return np.sqrt(np.maximum(np.ravel(squares), 0.0))
