"""A linear SVC or SVR on Dask collections. The workers build their chunks' programs with the model's own code."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import validate_data

from dualsvm._util.arrays import Floats, Ints
from dualsvm.constraints import Parity
from dualsvm.errors import InputError, TooLargeError
from dualsvm.estimators.decision import score_resolution
from dualsvm.estimators.distributed.linear import BACKEND, outline_of, solve_pieces
from dualsvm.estimators.distributed.partitions import Chunk, Chunks, Piece, no_rows, share_out
from dualsvm.estimators.record import Solved
from dualsvm.estimators.sides import constrained
from dualsvm.estimators.training import Part, Training, checked_weights, encoded_classes
from dualsvm.estimators.validation import input_errors, settings_of
from dualsvm.matrices import take_rows
from dualsvm.problem.kernels import LinearKernel, kernel_class
from dualsvm.problem.kernels.convexity import kernel_operator
from dualsvm.problem.kernels.operators import FactorOperator
from dualsvm.problem.program import LOW_RANK_WIDTH, Program
from dualsvm.solve.result import Attempt
from dualsvm.solve.settings import Settings

_LINEAR = LinearKernel()


def fit_on_dask(
    model: Any, X: Any, y: Any, sample_weight: Any, sensitive: Any, groups: Any
) -> tuple[Training, list[Solved]]:
    """Solve each of the model's problems in turn, with the whole cluster. The training's rows stay lazy."""
    parameters = model._begin(sensitive, groups)
    settings = _checked_settings(model, parameters, X, y)
    deadline, unit, build = settings.deadline(), 1.0, model.spec.builder_for(model)
    with input_errors():
        validate_data(model, no_rows(X), skip_check_array=True)
        model.n_features_in_ = X.shape[1]
        if np.isscalar(sample_weight):
            unit, sample_weight = float(checked_weights(sample_weight, 1)[0]), None
        given = {"y": y, "sample_weight": sample_weight, "sensitive": sensitive}
        chunks = Chunks(X, {name: each for name, each in given.items() if each is not None})
        has_classes = model.spec.task == "classes"
        labels, totals = map(np.concatenate, zip(*chunks.each(_label_totals, has_classes), strict=True))
        checked_weights(totals, len(totals))
        classes = factors = None
        if has_classes:
            # Each label's total stands for its rows. Weightless copies keep scikit-learn from finding labels rare.
            weights = unit * np.r_[totals, 0 * totals, 0 * totals]
            classes, factors, _ = encoded_classes(np.tile(labels, 3), weights, parameters)
    reader = _Reader(build, unit, classes, factors)
    y = np.concatenate(chunks.each(_Reader.positions, reader)) if has_classes else None
    ones, names = np.broadcast_to(1.0, chunks.shape[0]), vars(model).get("feature_names_in_")
    training = Training(chunks, y, ones, ones, _LINEAR, classes, factors, parameters, names=names)
    training = replace(training, against_rest=model.spec.is_linear and len(training.parts) > 1)
    groups = _groups(training, reader, sensitive is not None)
    return training, [
        _solved(training, groups, reader, part, replace(settings, time_limit=deadline - time.monotonic()))
        for part in training.parts
    ]


def _checked_settings(model: Any, parameters: dict[str, Any], X: Any, y: Any) -> Settings:
    settings, width = settings_of(parameters), no_rows(X).shape[1]
    in_memory = "or pass X.compute() if the data fits in memory"
    if not model.spec.fits_on_dask:
        raise InputError(
            f"{type(model).__name__} cannot be fitted on a Dask collection. Use a linear model with a C, {in_memory}."
        )
    if not kernel_class(model.kernel).is_linear:
        raise InputError(
            f"A fit on a Dask collection needs kernel='linear', not {model.kernel!r}. Map the rows with a Nyström "
            f"approximation (sklearn.kernel_approximation.Nystroem; docs/dask.md has an example), {in_memory}."
        )
    if parameters.get("probability") not in (None, False, "deprecated"):
        raise InputError(
            "A fit on a Dask collection cannot take probability=True. Fit without, and calibrate on rows that "
            f"you held back with CalibratedClassifierCV(FrozenEstimator(model)), {in_memory}."
        )
    if others := {settings.backend, *settings.options} - {"auto", BACKEND.name}:
        raise InputError(
            f"Only {BACKEND.name} runs on a Dask collection, not {min(others)}. Use backend='auto', {in_memory}."
        )
    if not 0 < width <= LOW_RANK_WIDTH:
        raise TooLargeError(
            f"A fit on a Dask collection takes 1 to {LOW_RANK_WIDTH:,} features, and X has {width:,}. "
            f"Reduce them, {in_memory}."
        )
    if y is None:
        raise InputError(f"{type(model).__name__} requires y to be passed, but the target y is None.")
    return settings


def _groups(training: Training, reader: "_Reader", has_groups: bool) -> Training:
    """The mean row of each of Parity's groups, as training data that has the same contrast."""
    means, flags = np.zeros((2, training.X.shape[1])), None
    if has_groups and any(isinstance(each, Parity) for each in training.constraints):
        sums = np.sum(training.X.each(_Reader.group_sums, reader), axis=0)
        present = sums[:, -1] > 0
        means[present] = sums[present, :-1] / sums[present, -1:]
        flags = np.array([False, present.all()])
    return replace(training, X=means, row_weight=np.ones(2), weight=np.ones(2), sensitive=flags)


def _solved(
    training: Training, groups: Training, reader: "_Reader", part: Part, settings: Settings
) -> Solved:
    began, pieces = time.monotonic(), share_out(training.X.held, partial(reader.piece, part))
    outline = outline_of(pieces)
    assert outline.linear is not None
    kernel_operator(_LINEAR, outline.linear.X)  # It refuses data that would overflow.
    outline, sides = constrained(outline, groups, np.arange(2))
    found = solve_pieces(pieces, outline, settings)
    if part is None:
        coefficients = found.alpha[0] - found.alpha[1]
    else:
        coefficients = found.alpha[0].copy()
        np.negative(coefficients, out=coefficients, where=training.y[found.support] == part[0])
    attempt = Attempt(BACKEND.name, time.monotonic() - began, found.certificate.reason)
    w, b = outline.split_intercept(found.w[None], np.array([found.b]))
    size = found.alpha.sum() * outline.points.diagonal.max()
    return Solved(
        support=found.support,
        alpha=found.alpha,
        coefficients=coefficients,
        sizes=np.array([len(found.support)]),
        w=w,
        b=b,
        shadow_prices=sides.shadow_prices(found.sides) if sides else [],
        certificates=[found.certificate],
        backends=[BACKEND.name],
        attempts=[(attempt,)],
        iterations=np.array([found.steps]),
        unrefined=[found.unrefined],
        at_limit=found.at_limit,
        resolution=0.0 if part is None else score_resolution(min(size, 1.0), b[0]),
    )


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
    """Makes sense of a chunk on its worker, for one model. ``unit`` multiplies every weight."""

    def __init__(
        self, build: Callable[..., Program], unit: float, classes: Any, factors: Floats | None
    ) -> None:
        self._build, self._unit, self._classes, self._factors = build, unit, classes, factors

    def positions(self, chunk: Chunk) -> Ints:
        """Each row's place in ``classes_``, or −1 if its class has no weight."""
        y = chunk.columns["y"]
        places = np.searchsorted(self._classes, y).clip(max=len(self._classes) - 1)
        return np.where(self._classes[places] == y, places, -1).astype(np.int16)

    def piece(self, part: Part, chunk: Chunk) -> Piece | None:
        training = self._training(chunk)
        rows = training.rows(part)
        y = training.targets(rows, part)
        if not len(rows):
            return None
        points = FactorOperator(take_rows(chunk.X, rows))
        with np.errstate(over="ignore"):
            return Piece(self._build(points, y, training.weights(rows, part)), chunk.start + rows)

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
