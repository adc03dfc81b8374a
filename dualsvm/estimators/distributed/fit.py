"""``fit`` on Dask collections: validate the partitions, and have the workers build their own variables.

A model can be fitted in this way only if each row's dual variables depend on that row alone, as in ``SVC``, ``SVR``,
``LinearSVC`` and ``LinearSVR`` but not the ν models. The workers then call the model's usual builder on their own rows.
Here ``part`` names one of the model's problems: a pair of classes, a class against the rest, or None for a regression.

A program is a problem's dual QP, or some of its variables. A model's builder is the function that makes a program from
a kernel matrix, targets and weights. A side constraint is a user's linear limit on w, such as ``Parity``. The client is
the process that called ``fit``.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import validate_data

from dualsvm._util import EPS, Floats, Ints, Matrix
from dualsvm.backends.ipm import BACKEND
from dualsvm.constraints import Convex, Parity
from dualsvm.errors import InputError, TooLargeError
from dualsvm.estimators.decision import score_resolution
from dualsvm.estimators.distributed.kernel import RemoteOperator, solve_remote
from dualsvm.estimators.distributed.linear import scale_summary, solve_linear
from dualsvm.estimators.distributed.partitions import Bundle, LocalProgram, Partition, Partitions, no_rows
from dualsvm.estimators.pairs import Part
from dualsvm.estimators.problems import ProblemSet
from dualsvm.estimators.record import Solved
from dualsvm.estimators.side_constraints import constrained
from dualsvm.estimators.training import Training, checked_weights, encoded_classes, moments_of, settled_kernel
from dualsvm.estimators.validation import input_errors, settings_of
from dualsvm.matrices import stack_rows, take_rows
from dualsvm.problem import LOW_RANK_WIDTH, Program, Solutions, kernel_operator
from dualsvm.problem.kernels import FactorOperator, Kernel, KernelOperator, TileOperator, kernel_class
from dualsvm.solve import Attempt, Result, Results, Settings

_LINEAR = Kernel.named("linear")


def fit_on_dask(
    model: Any, X: Any, y: Any, sample_weight: Any, sensitive: Any, groups: Any
) -> tuple[Training, list[Solved]]:
    """Solve each of the model's problems in turn, with the whole cluster.

    Returns the validated input, whose X stays on the workers, and the answer to each problem.
    """
    parameters = model._begin(sensitive, groups)
    settings, is_linear = _checked_settings(model, parameters, X, y), kernel_class(model.kernel).is_linear
    deadline, unit = settings.deadline(), 1.0
    with input_errors():
        validate_data(model, no_rows(X), skip_check_array=True)
        model.n_features_in_ = X.shape[1]
        if np.isscalar(sample_weight):
            unit, sample_weight = float(checked_weights(sample_weight, 1)[0]), None
        given = {"y": y, "sample_weight": sample_weight, "sensitive": sensitive}
        partitions = Partitions(X, {k: each for k, each in given.items() if each is not None}, not is_linear)
        has_classes = model.spec.task == "classes"
        labels, totals = map(np.concatenate, zip(*partitions.each(_label_totals, has_classes), strict=True))
        checked_weights(totals, len(totals))
        classes = factors = None
        if has_classes:
            # ``encoded_classes`` is given one row for each distinct label of each partition, with that label's total
            # weight. Two zero-weight copies of those rows keep scikit-learn from warning that there are nearly as many
            # classes as rows.
            weights = unit * np.r_[totals, 0 * totals, 0 * totals]
            classes, factors, _ = encoded_classes(np.tile(labels, 3), weights, parameters)
    builder = _Builder(model.spec.builder_for(model), unit, classes, factors)
    ones, names = np.broadcast_to(1.0, partitions.shape[0]), vars(model).get("feature_names_in_")
    training = Training(partitions, None, ones, ones, _LINEAR, classes, factors, parameters, names=names)
    if is_linear:
        y = np.concatenate(partitions.each(_Builder.positions, builder)) if has_classes else None
        training = replace(training, y=y, against_rest=model.spec.is_linear and len(training.parts) > 1)
        solve = partial(_solve_linear, training, _groups(training, builder, sensitive is not None), builder)
    else:
        training = _with_kernel(training, builder)
        solve = partial(_solve_kernel, model, training, builder)
    return training, [solve(part, settings.until(deadline)) for part in training.parts]


def _checked_settings(model: Any, parameters: dict[str, Any], X: Any, y: Any) -> Settings:
    """The solver's settings, after refusing whatever cannot be done on Dask."""
    settings, width, kernel = settings_of(parameters), no_rows(X).shape[1], kernel_class(model.kernel)
    in_memory = "or pass X.compute() if the data fits in memory"
    if not model.spec.is_rowwise:
        remedy = f"Use SVC, SVR, LinearSVC or LinearSVR, {in_memory}."
        raise InputError(f"{type(model).__name__} cannot be fitted on a Dask collection. {remedy}")
    refused = {
        "a precomputed or callable kernel": not kernel.reads_features,
        "indefinite='shift'": model.indefinite == "shift" and not kernel(coef0=model.coef0).semidefinite,
        "probability=True (calibrate with CalibratedClassifierCV instead)": model._uses_groups(),
        "constraints with a non-linear kernel": parameters["constraints"] and not kernel.is_linear,
        "a regularizer": parameters.get("regularizer") is not None,
        "a Convex constraint": any(isinstance(each, Convex) for each in parameters["constraints"]),
        "penalty='l1'": parameters.get("penalty") == "l1",
        "multi_class='crammer_singer'": parameters.get("multi_class") == "crammer_singer",
    }
    if what := next((what for what, is_asked in refused.items() if is_asked), None):
        raise InputError(f"A fit on a Dask collection cannot take {what}. Fit without, {in_memory}.")
    if kernel.is_linear and (others := {settings.backend, *settings.options} - {"auto", BACKEND.name}):
        cause = f"Only {BACKEND.name} fits a linear model on a Dask collection, not {min(others)}."
        raise InputError(f"{cause} Use backend='auto', {in_memory}.")
    if kernel.is_linear and not 0 < width <= LOW_RANK_WIDTH:
        cause = f"A linear fit on Dask takes 1 to {LOW_RANK_WIDTH:,} features, and X has {width:,}."
        raise TooLargeError(f"{cause} Reduce them, {in_memory}.")
    if y is None:
        raise InputError(f"{type(model).__name__} requires y to be passed, but the target y is None.")
    return settings


def _with_kernel(training: Training, builder: "_Builder") -> Training:
    """For a kernel that is not linear: ``training`` with that kernel, and with every row's target and weights.

    The targets and weights are brought to the client, which builds the whole program from them in order to certify the
    answer. ``gamma="scale"`` uses the variance of all of X, pooled from the partitions' means and variances.
    """
    vectors = training.X.each(_Builder.vectors, builder)
    y, row_weight, weight, moments = map(np.concatenate, zip(*vectors, strict=True))
    totals, means, variances = moments.T
    mean = np.average(means, weights=totals)
    variance = float(np.average(variances + (means - mean) ** 2, weights=totals))
    variance *= variance > (4 * EPS * mean) ** 2  # The means of constant data can differ by rounding.
    kernel = settled_kernel(training.parameters, training.X, row_weight, variance)
    return replace(training, y=y, row_weight=row_weight, weight=weight, kernel=kernel)


def _solve_kernel(model: Any, data: Training, builder: "_Builder", part: Part, settings: Settings) -> Solved:
    """Solve the problem ``part`` for a kernel that is not linear, with its rows left on the workers."""
    began, rows = time.monotonic(), data.rows(part)
    shards = data.X.per_thread(_Builder.shard, builder, part, data.kernel, model.indefinite)
    batch, problem = ProblemSet(data, [part], rows, RemoteOperator(data.kernel, shards, rows)).build(model)
    return Solved.of(batch, problem, _as_results(solve_remote(batch.variables, settings), began))


def _as_results(result: Result, began: float) -> Results:
    """``result`` as the ``Results`` of a batch of one. ``began`` is the ``time.monotonic`` of the solve's start."""
    attempt = Attempt(result.backend, time.monotonic() - began, result.certificate.reason)
    steps, at_limit = np.array([result.iterations]), np.array([result.at_limit])
    found = Results.of(Solutions.of(result.solution), [result.certificate], attempt, steps, np.array([False]))
    return replace(found, unrefined=[result.unrefined], at_limit=at_limit)


def _groups(training: Training, builder: "_Builder", has_groups: bool) -> Training:
    """A stand-in for ``training`` from which side constraints are built on the client, without the rows of X.

    Its two rows are the weighted means of the two ``sensitive`` groups, which give the same ``Parity`` constraint as
    all rows do. Without a ``Parity`` constraint both rows are zero, since the other constraints need only the number of
    features.
    """
    means, flags = np.zeros((2, training.X.shape[1])), None
    if has_groups and any(isinstance(each, Parity) for each in training.constraints):
        sums = np.sum(training.X.each(_Builder.group_sums, builder), axis=0)
        present = sums[:, -1] > 0
        means[present] = sums[present, :-1] / sums[present, -1:]
        flags = np.array([False, present.all()])
    return replace(training, X=means, row_weight=np.ones(2), weight=np.ones(2), sensitive=flags)


def _solve_linear(
    training: Training, groups: Training, builder: "_Builder", part: Part, settings: Settings
) -> Solved:
    """Solve the problem ``part`` for a linear kernel. ``groups`` is the two-row stand-in that ``_groups`` gives."""
    began, programs = time.monotonic(), training.X.per_thread(_Builder.bundle, builder, part)
    summary = scale_summary(programs)
    assert summary.linear is not None
    # ``summary`` is a small stand-in for the program, whose two rows are opposite corners of the data's bounding box.
    # So this call, whose result is unused, raises if the kernel would overflow on the data.
    kernel_operator(training.kernel, summary.linear.X)
    summary, sides = constrained(summary, groups, np.arange(2))
    support, alpha, result = solve_linear(programs, summary, settings)
    beta = alpha[0] - alpha[1] if part is None else alpha[0] * training.targets(support, part)
    w, b = summary.split_intercept(Solutions.of(result.solution).w, np.array([result.solution.b]))
    resolution = score_resolution(alpha.sum() * summary.points.diagonal.max(), b[0]) if part else 0.0
    prices, sizes = sides.shadow_prices(result.solution) if sides else [], np.array([len(support)])
    return Solved(support, alpha, beta, sizes, w, b, _as_results(result, began), resolution, prices)


def _row_weights(partition: Partition) -> Floats:
    weight = np.asarray(partition.columns.get("sample_weight", np.ones(partition.X.shape[0])), np.float64)
    assert_all_finite(weight, input_name="sample_weight")
    if weight.min() < 0:
        row = partition.start + weight.argmin()
        raise InputError(f"Row {row} has a negative sample_weight. Use 0 to leave a row out.")
    return weight


def _label_totals(has_classes: bool, partition: Partition) -> tuple[Any, Floats]:
    """Check a partition's targets and weights, and return its distinct labels with the total weight of each.

    A regression has no labels, so it returns a single 0 with the total weight of all rows.
    """
    y, weight = partition.columns["y"], _row_weights(partition)
    if (missing := pd.isna(y)).any():
        raise InputError(f"Row {partition.start + missing.argmax()} has no target. Drop it, or fill it in.")
    assert_all_finite(y if has_classes else y.astype(np.float64), input_name="y")
    if not has_classes:
        return np.zeros(1), weight.sum(keepdims=True)
    labels, label_of_row = np.unique(y, return_inverse=True)
    if type_of_target(np.tile(labels, 3)) == "continuous":
        raise InputError("Unknown label type: continuous. For a target that is a quantity, use SVR.")
    return labels, np.bincount(label_of_row, weight).astype(np.float64)


@dataclass(frozen=True, eq=False)
class _Builder:
    """Builds one model's dual variables for a partition, on its worker.

    Attributes:
        build: The model's builder, from a kernel matrix, targets and weights to a program.
        unit: A factor on every row's weight: ``sample_weight`` if that is a single number, and otherwise 1.
        classes: A classifier's sorted labels, or None for a regression.
        factors: The weight of each of ``classes``.
    """

    build: Callable[..., Program]
    unit: float
    classes: Any
    factors: Floats | None

    def positions(self, partition: Partition) -> Ints:
        """Each row's index in ``classes``, or −1 if its label was left out of them for having no weight."""
        y = partition.columns["y"]
        places = np.searchsorted(self.classes, y).clip(max=len(self.classes) - 1)
        return np.where(self.classes[places] == y, places, -1).astype(np.int16)

    def bundle(self, part: Part, *partitions: Partition) -> Bundle:
        """For a linear kernel, a program for each of ``partitions`` that has rows in the problem ``part``."""
        return Bundle([own for each in partitions if (own := self._program(part, each, FactorOperator))])

    def shard(self, part: Part, kernel: Kernel, indefinite: str, *parts: Partition) -> LocalProgram | None:
        """For a non-linear kernel, one program over all rows of the problem ``part`` in one worker thread's partitions.

        ``parts`` are those partitions. The result is None if they have no row in the problem.
        """

        def checked_points(X: Matrix) -> KernelOperator:
            checked, points = kernel_operator(kernel, X, indefinite=indefinite), TileOperator(kernel, X)
            points.convex = checked.convex
            return points

        columns = {name: np.concatenate([each.columns[name] for each in parts]) for name in parts[0].columns}
        rows = np.concatenate([each.start + np.arange(each.X.shape[0]) for each in parts])
        X = reduce(stack_rows, (each.X for each in parts))
        local = self._program(part, Partition(0, X, columns), checked_points)
        return local and replace(local, rows=rows[local.rows])

    def vectors(self, partition: Partition) -> tuple[Any, Floats, Floats, Floats]:
        """The partition's targets, its row weights without and with the class weights, and its moments.

        The moments have shape (1, 3): the total row weight, and the weighted mean and variance of all entries of X.
        """
        training = self._training(partition)
        total = training.row_weight.sum()
        moments = moments_of(partition.X, training.row_weight / total) if total else (0.0, 0.0)
        return training.y, training.row_weight, training.weight, np.array([[total, *moments]])

    def _program(self, part: Part, partition: Partition, points_of: Any) -> LocalProgram | None:
        """The program of the partition's rows in the problem ``part``, or None if it has no such row.

        ``points_of`` makes the kernel matrix from those rows of X.
        """
        training = self._training(partition)
        if not len(rows := training.rows(part)):
            return None
        points = points_of(take_rows(partition.X, rows))
        with np.errstate(over="ignore"):
            program = self.build(points, training.targets(rows, part), training.weights(rows, part))
        return LocalProgram(program, partition.start + rows)

    def group_sums(self, partition: Partition) -> Floats:
        """Shape (2, n_features + 1): the weighted sum of the rows of X, followed by their total weight.

        Row 0 is for the rows whose ``sensitive`` is false, and row 1 for those where it is true.
        """
        flags = partition.columns["sensitive"]
        if not np.isin(flags, (0, 1)).all():
            raise InputError("sensitive must hold True or False for each row, such as frame['group'] == 'a'.")
        weights = np.array([flags == 0, flags == 1]) * self._training(partition).row_weight
        return np.column_stack([(partition.X.T @ weights.T).T, weights.sum(axis=1)])

    def _training(self, partition: Partition) -> Training:
        """The partition as training data, with its targets and weights. Its linear kernel is a placeholder."""
        weight = self.unit * _row_weights(partition)
        if self.factors is None:
            return Training(partition.X, partition.columns["y"].astype(np.float64), weight, weight, _LINEAR)
        y = self.positions(partition)
        weight = weight * (y >= 0)
        return Training(partition.X, y, weight, weight * self.factors[y], _LINEAR)
