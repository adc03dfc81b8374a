"""From a data file to a model file."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualsvm.data.dataset import Description
from dualsvm.data.options import DataOptions
from dualsvm.data.parquet import is_parquet
from dualsvm.data.training import read_data
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators.options import ModelOptions, flag_of
from dualsvm.estimators.parameters import check_parameters, settings_of
from dualsvm.estimators.specs import MODELS
from dualsvm.fitting.diagnosis import warn_of_constant_class
from dualsvm.fitting.selection import Folds, Selection, cross_validate
from dualsvm.problem.kernels import KERNELS
from dualsvm.storage import atomic
from dualsvm.storage.model import Model
from dualsvm.storage.model_file import write_model
from dualsvm.storage.state import unfitted


@dataclass(frozen=True)
class FileFit:
    """A fitted estimator, with where it was written, how its data was read and how it was chosen."""

    output: str
    description: Description
    feature_names: Sequence[str]
    estimator: Any
    selection: Selection | None
    seconds: float


def fit_file(
    source: str,
    output: str,
    data_options: DataOptions,
    options: ModelOptions,
    solver: dict[str, Any],
    folds: Folds | None = None,
    on_cluster: bool = False,
    scoring: str | None = None,
) -> FileFit:
    """Read, choose by cross-validation if ``folds`` is given, fit, and write the model.

    Args:
        source: The data.
        output: The model file. It is checked before the work, and written even if the fit is not certified.
        data_options: How to read the data.
        options: The model, or a grid of them.
        solver: Further parameters of the estimator, such as ``backend`` and ``tol``.
        folds: The number of folds, or ``"loo"``.
        on_cluster: Whether a Dask client is active, so that Parquet data can stay on its workers.
        scoring: The name of the scorer that chooses.
    """
    # Whatever can be refused is refused before any data is read.
    kernel = KERNELS[options.kernel]
    if folds is None and max(len(options.C), len(options.gamma)) > 1:
        raise InputError(
            "Several values of -C or --gamma need --cv K to choose among them. Add it, or give one."
        )
    if kernel.is_precomputed and (data_options.scale != "none" or data_options.sample):
        raise InputError("--scale and --sample would spoil a precomputed kernel. Leave them out.")
    if unused := set(solver) - set(unfitted(options.model).get_params()):
        raise InputError(f"--model {options.model} has no use for {flag_of(min(unused))}. Leave it out.")
    check_parameters(solver)
    settings_of(unfitted(options.model, **solver).get_params())
    atomic.check_apart(source, output)
    atomic.check_writable(output)

    suits_dask = kernel.is_linear and MODELS[options.model].fits_on_dask and folds is None
    if on_cluster and suits_dask and is_parquet(source):
        from dualsvm.data.lazy_parquet import read_lazily

        data: Any = read_lazily(source, data_options, options.task)
    else:
        data = read_data(source, data_options, options.task, kernel.is_precomputed)
    for message in data.warnings:
        warn_caller(message)
    labels = None if options.class_weight in (None, "balanced") else np.asarray(data.y)
    estimators = [each.set_params(**solver) for each in options.estimators(data.feature_names, labels)]
    began = time.perf_counter()
    selection = None if folds is None else cross_validate(estimators, data, folds, scoring)
    estimator = estimators[selection.best if selection else 0].fit(data.X, data.y)
    seconds = time.perf_counter() - began
    model = Model(estimator, data.preparation, data.positions)
    write_model(model, output)
    warn_of_constant_class(model, data.X, data.y)
    return FileFit(output, data.description, data.feature_names, estimator, selection, seconds)
