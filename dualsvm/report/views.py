"""The two-dimensional view that ``MarginDisplay`` draws: each row's coordinates, and a grid of scores to contour.

A score here is the decision value f(x), with the intercept. A classifier has one for each problem. That is a pair of
classes, where the score is positive for the later class, or in ``LinearSVC`` a class against the rest, where it is
positive for the rest. Other models have one problem.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline

from dualsvm._util import Floats, Matrix
from dualsvm.errors import InputError
from dualsvm.estimators.kkt import BOUNDED, FREE, kkt_table, pair_scores
from dualsvm.matrices import column_range, dense
from dualsvm.problem import kernel_class
from dualsvm.report.style import label

VIEWS = ("auto", "plane", "score")

_FINEST_GRID, _COARSEST_GRID = 250, 30
"""The most and the fewest grid points along each axis."""
_GRID_WORK = 5e9
"""The grid is made coarser until scoring it takes about this many multiplications."""
_GRID_CHUNK = 2**22
"""About how many numbers may be held at once in scoring the grid: points × (features + support vectors + problems)."""


class Subject:
    """The model and the data to draw. ``X`` is as the user has it, before any steps of a pipeline.

    Attributes:
        classes: A classifier's classes. Other models have none.
        against_rest: Whether each problem is one class against the rest, and not a pair of classes.
        bounded: The rows whose α is at its upper bound, in any problem.
        free: The other support vectors' rows.
    """

    def __init__(self, estimator: Any, X: Any, y: Any, **fit_params: Any) -> None:
        self.X, self.y, is_pipeline = X, y, isinstance(estimator, Pipeline)
        self.model = model = estimator[-1] if is_pipeline else estimator
        self._prepare = estimator[:-1].transform if is_pipeline and len(estimator) > 1 else lambda rows: rows
        self.table = table = kkt_table(model, self._prepare(X), y, **fit_params)
        self.classes: Any = model.classes_ if model.spec.task == "classes" else ()
        self.against_rest = model.spec.is_linear and len(self.classes) > 2
        self.is_linear = kernel_class(model.kernel).is_linear
        self.bounded = np.unique(table.row[table.role == BOUNDED])
        self.free = np.setdiff1d(table.row[table.role == FREE], self.bounded)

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
        return pair_scores(self.model, self._prepare(self.X))

    def scores_at(self, points: Floats) -> Floats:
        """The scores of new points, which have the same columns as ``X`` and go through the same pipeline steps."""
        named = type(self.X)(points, columns=self.X.columns) if hasattr(self.X, "iloc") else points
        return pair_scores(self.model, self._prepare(named))

    def weight_norms(self) -> Floats:
        """‖w‖ for each problem, in the kernel's own norm."""
        if self.is_linear:
            squares = (sparse.csr_array(self.model.coef_) ** 2).sum(axis=1)
        elif len(b := self.model.intercept_) == 1:
            squares = self.model.dual_coef_ @ (self.scores[self.model.support_, 0] - b[0])
        else:
            squares = np.bincount(self.table.pair, self.table.alpha * self.table.margin)
        return np.sqrt(np.maximum(np.ravel(squares), 0.0))


def column_names(X: Any, given: Sequence[str] | None, width: int) -> list[str]:
    """The names that were given, or else a DataFrame's, or else x0, x1 and so on."""
    names = getattr(X, "columns", [f"x{k}" for k in range(width)]) if given is None else given
    if len(names) != width:
        raise InputError(f"feature_names has {len(names)} names, but there are {width} features.")
    return [label(name) for name in names]


@dataclass(frozen=True, eq=False)
class View:
    """A model and its rows in two dimensions.

    Attributes:
        points: Each row's coordinates, of shape (n_samples, 2).
        across: The grid's horizontal coordinates.
        up: The grid's vertical coordinates.
        fields: The values to contour, of shape (classes or 1, up, across). A class's values are its least score against
            any other class, or its one score against the rest, signed in its own favour. So 0 is its boundary and 1 its
            margin. For a one-class model they are the score, and for regression y − f(x).
        names: What the two axes show.
        note: How to read the picture, unless the axes are simply the data's.
    """

    points: Floats
    across: Floats
    up: Floats
    fields: Floats
    names: Sequence[str]
    note: str = ""


def make_view(subject: Subject, view: str, feature_names: Sequence[str] | None, target_name: str) -> View:
    """The view that ``view`` names.

    "plane" plots the features, or their first two principal components if there are more than two. "score" has f(x) on
    the horizontal axis. "auto" is "score" for a model with a single score, unless there are one or two features, and
    otherwise "plane". A regression has its target on the vertical axis, so its plane has room for only one feature.
    """
    if view not in VIEWS:
        raise InputError(f"The view must be one of {', '.join(VIEWS)}, not {view!r}.")
    X, one_score = subject.matrix, subject.scores.shape[1] == 1
    names = [] if X is None else column_names(subject.X, feature_names, X.shape[1])
    if is_regressor(subject.model):
        if view == "plane" and len(names) != 1:
            raise InputError("A regression fits in a plane only with one feature. Use the score view.")
        return _regression(subject, names[0] if len(names) == 1 and view != "score" else None, target_name)
    if view == "score" or (view == "auto" and one_score and len(names) not in (1, 2)):
        if not one_score:
            raise InputError("The score view needs one score, and these classes have many. Use plane.")
        return _by_score(subject, names)
    if X is None:
        raise InputError("Only rows of finite numbers lie in a plane. Pass the features that the model sees.")
    return _plane(subject, X, names)


def _regression(subject: Subject, feature: str | None, target_name: str) -> View:
    """The view with the target up, and across either the one feature or, if ``feature`` is None, the prediction."""
    target = np.ravel(np.asarray(subject.y, dtype=np.float64))
    place = subject.scores[:, 0] if feature is None else dense(subject.matrix)[:, 0]
    across, up = _axis(place, _FINEST_GRID), _axis(target, _FINEST_GRID)
    fitted = across if feature is None else subject.scores_at(across[:, None])[:, 0]
    note = "The prediction uses all features, so each row's position in the tube is exact."
    names = ["prediction f(x)" if feature is None else feature, label(target_name)]
    fields = (up[:, None] - fitted)[None]
    return View(np.column_stack([place, target]), across, up, fields, names, note if feature is None else "")


def _by_score(subject: Subject, names: list[str]) -> View:
    """The view with the score across. Up is the first feature or principal component, or else the row's number."""
    score = subject.scores[:, 0]
    height, name = np.arange(len(score), dtype=np.float64), "row"
    if subject.matrix is not None:
        points, _, _, (name, _) = _projection(subject.matrix, names)
        height = points[:, 0]
    reach = 1.0 if len(subject.classes) else 0.0
    across, up = _axis(np.append(score, [-reach, reach]), _FINEST_GRID), _axis(height, 2)
    fields = _fields(subject, np.tile(across, 2)[:, None]).reshape(-1, 2, len(across))
    note = "Horizontally: the score from all features, so each row is on its true side of every line."
    return View(np.column_stack([score, height]), across, up, fields, ["score f(x)", name], note)


def _plane(subject: Subject, X: Matrix, names: list[str]) -> View:
    """The view in the plane of the features or, if there are more than two, of their first two principal components."""
    points, origin, basis, axis_names = _projection(X, names)
    model = subject.model
    terms = len(model.intercept_) + (0 if subject.is_linear else len(model.support_))
    side = int(np.clip(np.sqrt(_GRID_WORK / (terms * (len(names) + 20))), _COARSEST_GRID, _FINEST_GRID))
    across, up = _axis(points[:, 0], side), _axis(points[:, 1], side)
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    chunks = np.array_split(grid, min(len(grid), 1 + len(grid) * (len(names) + terms) // _GRID_CHUNK))
    fields = np.hstack([_fields(subject, subject.scores_at(origin + chunk @ basis)) for chunk in chunks])
    note = f"A slice through {len(names):,} features, along their first two principal components. "
    note += "Rows are projected onto it, and can seem to be on the wrong side."
    notes = [note] * (len(names) > 2)
    if subject.against_rest:
        notes.append("Each class's lines part it from the rest. The class with the greatest score wins.")
    elif len(fields) > 2 and (fields.max(axis=0) < 0).any():
        notes.append("In white areas no class wins all of its pairs.")
    return View(points, across, up, fields.reshape(-1, side, side), axis_names, " ".join(notes))


def _projection(X: Matrix, names: list[str]) -> tuple[Floats, Floats, Floats, list[str]]:
    """The rows' coordinates in a plane, the plane's origin, its two basis vectors, and their names."""
    width = X.shape[1]
    if width <= 2 or np.array_equal(*column_range(X)):
        basis = np.eye(2, width)
        return np.asarray(X @ basis.T), np.zeros(width), basis, [*names, ""][:2]
    pca = PCA(2, random_state=0)
    points = pca.fit_transform(dense(X) if sparse.issparse(X) and X.shape[0] <= 2 else X)
    shares = enumerate(pca.explained_variance_ratio_, 1)
    names = [f"principal component {k} ({share:.0%} of variance)" for k, share in shares]
    return points, pca.mean_, pca.components_, names


def _fields(subject: Subject, scores: Floats) -> Floats:
    """``View.fields`` for points with these scores."""
    if not (count := len(subject.classes)) or subject.against_rest:
        return -scores.T if subject.against_rest else scores.T
    least = np.full((count, len(scores)), np.inf)
    for (first, second), score in zip(combinations(range(count), 2), scores.T, strict=True):
        least[first], least[second] = np.minimum(least[first], -score), np.minimum(least[second], score)
    return least


def _axis(values: Floats, count: int) -> Floats:
    """``count`` evenly spaced coordinates that span ``values``, with padding at both ends."""
    room = 0.08 * np.ptp(values) or 0.5 * np.abs(values).max() or 1.0
    return np.linspace(values.min() - room, values.max() + room, count)
