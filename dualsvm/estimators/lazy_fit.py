"""A linear SVC or SVR on Dask collections. The workers build their chunks' programs with the model's own code."""

import time
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import validate_data

from dualsvm.arrays import Floats, Ints
from dualsvm.constraints import Parity
from dualsvm.distributed.chunks import Chunk, Chunks, no_rows
from dualsvm.distributed.outline import outline_of
from dualsvm.distributed.shares import Piece, share_out
from dualsvm.distributed.solving import solve_pieces
from dualsvm.errors import InputError, TooLargeError
from dualsvm.estimators.base import BaseSVM, Fitted, Part
from dualsvm.estimators.parameters import check_parameters, input_errors, settings_of
from dualsvm.estimators.sides import constrained, listed
from dualsvm.estimators.training import Training, checked_weights
from dualsvm.kernels import LinearKernel
from dualsvm.problem.convexity import feature_points
from dualsvm.problem.matrices import take_rows
from dualsvm.problem.points import LinearPoints
from dualsvm.problem.program import THIN_WIDTH
from dualsvm.solve.result import Attempt
from dualsvm.solve.settings import Settings

_LINEAR = LinearKernel()


def fit_lazily(
    model: BaseSVM, X: Any, y: Any, sample_weight: Any, sensitive: Any
) -> tuple[Training, list[Fitted]]:
    """Solve each of the model's problems in turn, with the whole cluster. The result is for ``model._store``."""
    model.__dict__.pop("intercept_", None)
    settings = _checked_settings(model, X, y)
    deadline = settings.deadline()
    with input_errors():
        validate_data(model, no_rows(X), skip_check_array=True)
        model.n_features_in_ = X.shape[1]
        given = {"y": y, "sample_weight": sample_weight, "sensitive": sensitive}
        data = _Data(model, X, {name: each for name, each in given.items() if each is not None})
    fitted = [
        data.solve(part, replace(settings, time_limit=deadline - time.monotonic())) for part in model._parts()
    ]
    return data.summary(), fitted


def _checked_settings(model: BaseSVM, X: Any, y: Any) -> Settings:
    parameters, in_memory = model.get_params(deep=False), "or pass X.compute() if the data fits in memory"
    check_parameters(parameters)
    settings, width = settings_of(parameters), no_rows(X).shape[1]
    if not model.spec.fits_on_dask:
        raise InputError(
            f"{type(model).__name__} cannot be fitted on a Dask collection. Use a linear SVC or SVR, {in_memory}."
        )
    if model.kernel != "linear":
        raise InputError(
            f"A fit on a Dask collection needs kernel='linear', not {model.kernel!r}. Map the rows with a Nyström "
            f"approximation (sklearn.kernel_approximation.Nystroem; docs/dask.md has an example), {in_memory}."
        )
    if others := {settings.backend, *settings.options} - {"auto", "ipm"}:
        raise InputError(
            f"Only ipm runs on a Dask collection, not {min(others)}. Use backend='auto', {in_memory}."
        )
    if not 0 < width <= THIN_WIDTH:
        raise TooLargeError(
            f"A fit on a Dask collection takes 1 to {THIN_WIDTH:,} features, and X has {width:,}. "
            f"Reduce them, {in_memory}."
        )
    if y is None:
        raise InputError(f"{type(model).__name__} requires y to be passed, but the target y is None.")
    return settings


class _Data:
    """The chunks on the workers, and what the client has to know of them."""

    def __init__(self, model: BaseSVM, X: Any, columns: dict[str, Any]) -> None:
        weight = columns.get("sample_weight")
        self._unit = (
            float(checked_weights(columns.pop("sample_weight"), 1)[0]) if np.isscalar(weight) else 1.0
        )
        self._model, self._chunks, self._width = model, Chunks(X, columns), X.shape[1]
        self._has_groups = "sensitive" in columns
        labels, totals = map(
            np.concatenate, zip(*self._chunks.each(_label_totals, is_classifier(model)), strict=True)
        )
        checked_weights(totals, len(totals))
        if is_classifier(model):
            # Each label's total stands for its rows. Weightless copies keep scikit-learn from finding labels rare.
            model._targets_and_weights(np.tile(labels, 3), self._unit * np.r_[totals, 0 * totals, 0 * totals])
        self._reader = _Reader(model, self._unit)

    def solve(self, part: Part, settings: Settings) -> Fitted:
        model, began = self._model, time.monotonic()
        pieces = share_out(self._chunks.held, partial(self._reader.piece, part))
        outline, sides = outline_of(pieces), None
        assert outline.linear is not None
        feature_points(_LINEAR, outline.linear.X)  # It refuses data that would overflow.
        if constraints := listed(model.constraints):
            groups = self._groups(any(isinstance(each, Parity) for each in constraints))
            names, flip = getattr(model, "feature_names_in_", None), len(getattr(model, "classes_", ())) > 2
            outline, sides = constrained(outline, constraints, groups, np.arange(2), names, flip)
        solved = solve_pieces(pieces, outline, settings)
        if part is None:
            coefficients = solved.alpha[0] - solved.alpha[1]
        else:
            coefficients = solved.alpha[0].copy()
            np.negative(coefficients, out=coefficients, where=self._classes[solved.support] == part[0])
        attempt = Attempt("ipm", time.monotonic() - began, solved.certificate.reason)
        return Fitted(
            solved.support, solved.alpha, coefficients, solved.w, solved.b, None,
            sides.shadow_prices(solved.sides) if sides else [],
            solved.certificate, "ipm", (attempt,), solved.steps, solved.unrefined, solved.at_limit,
        )  # fmt: skip

    def summary(self) -> Training:
        """As much of the training data as ``_store`` reads."""
        ones = np.broadcast_to(1.0, self._chunks.starts[-1])
        y = self._classes if is_classifier(self._model) else None
        return Training(_Rows(self._chunks, (len(ones), self._width)), y, ones, ones, _LINEAR)

    @cached_property
    def _classes(self) -> Ints:
        return np.concatenate(self._chunks.each(_Reader.positions, self._reader))

    def _groups(self, needed: bool) -> Training:
        """The mean row of each of Parity's groups, as training data that has the same contrast."""
        ones, means, flags = np.ones(2), np.zeros((2, self._width)), None
        if needed and self._has_groups:
            sums = np.sum(self._chunks.each(_Reader.group_sums, self._reader), axis=0)
            present = sums[:, -1] > 0
            means[present] = sums[present, :-1] / sums[present, -1:]
            flags = np.array([False, present.all()])
        return Training(means, None, ones, ones, _LINEAR, flags)


class _Rows:
    """Stands in for X, whose rows stay lazy when they are picked."""

    def __init__(self, chunks: Chunks, shape: tuple[int, int]) -> None:
        self._chunks, self.shape = chunks, shape

    def __getitem__(self, rows: Ints) -> Any:
        return self._chunks[rows]


def _row_weights(chunk: Chunk) -> Floats:
    weight = np.asarray(chunk.columns.get("sample_weight", np.ones(chunk.X.shape[0])), dtype=np.float64)
    assert_all_finite(weight, input_name="sample_weight")
    if weight.min() < 0:
        row = chunk.start + weight.argmin()
        raise InputError(f"Row {row} has a negative sample_weight. Use 0 to leave a row out.")
    return weight


def _label_totals(has_classes: bool, chunk: Chunk) -> tuple[Any, Floats]:
    """Check a chunk's targets and weights, and total the weights by label. Regression has one label."""
    y, weight = chunk.columns["y"], _row_weights(chunk)
    if (missing := pd.isna(y)).any():
        raise InputError(f"Row {chunk.start + missing.argmax()} has no target. Drop it, or fill it in.")
    assert_all_finite(y if has_classes else y.astype(np.float64), input_name="y")
    if not has_classes:
        return np.zeros(1), weight.sum(keepdims=True)
    labels, label_of_row = np.unique(y, return_inverse=True)
    if type_of_target(np.tile(labels, 3)) == "continuous":
        raise InputError(
            "Unknown label type: continuous. A classifier needs classes; for a quantity, use SVR."
        )
    return labels, np.bincount(label_of_row, weight).astype(np.float64)


class _Reader:
    """Makes sense of a chunk on its worker, for one model."""

    def __init__(self, model: BaseSVM, unit: float) -> None:
        self._model, self._unit = clone(model), unit
        self._classes, self._factors = getattr(model, "classes_", None), getattr(model, "class_weight_", None)

    def positions(self, chunk: Chunk) -> Ints:
        """Each row's place in ``classes_``, or −1 if its class has no weight."""
        assert self._classes is not None
        y = chunk.columns["y"]
        places = np.searchsorted(self._classes, y).clip(max=len(self._classes) - 1)
        return np.where(self._classes[places] == y, places, -1).astype(np.int16)

    def piece(self, part: Part, chunk: Chunk) -> Piece | None:
        training = self._training(chunk)
        rows, y = self._model._rows_and_targets(training, part)
        if not len(rows):
            return None
        points = LinearPoints(take_rows(chunk.X, rows))
        with np.errstate(over="ignore"):
            return Piece(self._model._program(points, y, training.weight[rows]), chunk.start + rows)

    def group_sums(self, chunk: Chunk) -> Floats:
        """For the rows outside the sensitive group and those in it: their weighted sum, and then their weight."""
        flags = chunk.columns["sensitive"]
        if not np.isin(flags, (0, 1)).all():
            raise InputError("sensitive must hold True or False for each row, such as frame['group'] == 'a'.")
        weights = np.array([flags == 0, flags == 1]) * self._training(chunk).row_weight
        return np.column_stack([(chunk.X.T @ weights.T).T, weights.sum(axis=1)])

    def _training(self, chunk: Chunk) -> Training:
        weight = self._unit * _row_weights(chunk)
        if self._factors is None:
            return Training(chunk.X, chunk.columns["y"].astype(np.float64), weight, weight, _LINEAR)
        y = self.positions(chunk)
        weight = weight * (y >= 0)
        return Training(chunk.X, y, weight, weight * self._factors[y], _LINEAR)
