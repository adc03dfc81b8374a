"""Models over a list of C, each started from its neighbour."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone

from dualsvm._util.arrays import Ints
from dualsvm._util.threads import in_parallel, thread_limit
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.problems import ProblemSet
from dualsvm.estimators.record import Solved, keeps_w
from dualsvm.estimators.validation import check_parameters
from dualsvm.solve.choice import may_batch
from dualsvm.solve.route import solve_next

Model = TypeVar("Model", bound=BaseSVM)


def c_path(
    estimator: Model, X: Any, y: Any, Cs: Iterable[float], sample_weight: Any = None, **fit_params: Any
) -> list[Model]:
    """One fitted, certified model for each C, in the order given.

    Each equals what ``fit`` would give. The data is checked and prepared once, and the values are solved from
    the least up, each from the answer before it. ``time_limit`` holds for each solve.

    Args:
        estimator: One of dualsvm's that has a C. It is not changed, and its own C is not used.
        X: The rows.
        y: The targets.
        Cs: The values of C.
        sample_weight: As for ``fit``.
        **fit_params: Other arguments of ``fit``, such as ``sensitive``.
    """
    if not isinstance(estimator, BaseSVM) or "C" not in estimator.spec.parameters:
        raise InputError(
            f"c_path needs one of dualsvm's estimators that has a C, such as SVC, and got {type(estimator).__name__}."
        )
    if not (values := list(Cs)):
        raise InputError("Cs is empty. Give at least one value of C.")
    for C in values:
        check_parameters({"C": C})
    template = clone(estimator)
    training = template._training(X, y, sample_weight, **fit_params)
    settings = template._settings(training)
    models: list[Model] = [copy(template).set_params(C=C) for C in values]
    fitted: list[list[Solved]] = [[] for _ in values]
    order = np.argsort(values, kind="stable")

    def follow(problem_set: ProblemSet, steps: Ints) -> None:
        last = None
        for k in steps:
            batch, problem = models[k]._batch(problem_set)
            found = solve_next(batch, settings, last, keeps_w(training))
            read = models[k]._read(Solved.of(batch, problem, found), problem_set, batch, found)
            fitted[k].append(models[k]._calibrated(read, problem_set, batch, found, settings))
            proven = found.exact.all() or all(found.certificates)
            last = (batch, found) if proven else None

    for problem_set in template._problem_sets(training, training.parts, settings, together=True):
        shared = replace(problem_set, points=problem_set.points.cached(settings.matrix_rows))
        with thread_limit() as cores:
            # A single program leaves the other cores idle, so each follows every so-manyth value.
            lanes = min(cores, len(values) // 4) if len(problem_set.parts) == 1 and may_batch(settings) else 1
            lanes = max(lanes, 1) if training.kernel.function is None else 1
            in_parallel(partial(follow, shared), [order[lane::lanes] for lane in range(lanes)])
    return [model._store(training, each) for model, each in zip(models, fitted, strict=True)]
