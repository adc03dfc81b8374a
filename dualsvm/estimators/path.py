"""Models over a list of C, each warm-started from the answer for a smaller C."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dualsvm._util import Ints, in_parallel, thread_limit
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM, Model, validated
from dualsvm.estimators.fitting import fit_problems
from dualsvm.estimators.problems import ProblemSet, problem_sets
from dualsvm.estimators.record import Solved
from dualsvm.estimators.validation import check_parameters
from dualsvm.solve import may_batch

_VALUES_PER_THREAD = 4
"""The fewest values of C that a thread is started for, since each thread's first solve has no warm start."""


def c_path(
    estimator: Model, X: Any, y: Any, Cs: Iterable[float], sample_weight: Any = None, **fit_params: Any
) -> list[Model]:
    """One fitted, certified model for each C.

    Each equals what ``fit`` would give. The data is validated once, and the values are solved from the least up,
    each from the answer for a smaller C. ``time_limit`` holds for each solve.

    Args:
        estimator: One of dualsvm's estimators that has a C. It is not changed, and its own C is not used.
        X: The rows, as for ``fit``.
        y: The targets.
        Cs: The values of C, in any order.
        sample_weight: As for ``fit``.
        **fit_params: Other arguments of ``fit``, such as ``sensitive`` or ``groups``.

    Returns:
        The fitted estimators, in the order of ``Cs``.

    Examples:
        >>> from dualsvm import SVC, c_path
        >>> models = c_path(SVC(kernel="linear"), [[0], [1], [2], [3]], [0, 0, 1, 1], Cs=[0.1, 10])
        >>> [len(model.support_) for model in models]
        [4, 2]
    """
    if not isinstance(estimator, BaseSVM) or "C" not in estimator.spec.parameters:
        kind = type(estimator).__name__
        raise InputError(f"c_path needs one of dualsvm's estimators that has a C, such as SVC, not {kind}.")
    if not (values := list(Cs)):
        raise InputError("Cs is empty. Give at least one value of C.")
    for C in values:
        check_parameters({"C": C})
    if not type(estimator).fit.__module__.startswith("dualsvm."):
        # A subclass's own fit may do more after it has called ours, so it must run for each model.
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return [with_values(estimator, C=C).fit(X, y, **weights, **fit_params) for C in values]
    template, training = validated(estimator, X, y, sample_weight=sample_weight, **fit_params)
    settings, order = template._settings(training), np.argsort(values, kind="stable")
    models = [with_values(template, C=C) for C in values]
    solved: list[list[Solved]] = [[] for _ in values]

    def follow(problem_set: ProblemSet, steps: Ints) -> None:
        start = None
        for k in steps:
            (fit,), start = fit_problems(models[k], [problem_set], settings, start)
            solved[k].append(fit.solved)

    with thread_limit() as cores:
        for each in problem_sets(training, settings.matrix_rows):
            # A single program leaves the other cores idle, so thread k solves the sorted Cs[k::threads].
            is_parallel = len(each.parts) == 1 and may_batch(settings) and training.kernel.function is None
            threads = max(min(cores, len(values) // _VALUES_PER_THREAD), 1) if is_parallel else 1
            cached = replace(each, points=each.points.cached(settings.matrix_rows))
            in_parallel(partial(follow, cached), [order[k::threads] for k in range(threads)])
    return [model._store(training, each) for model, each in zip(models, solved, strict=True)]


def with_values(model: Model, **values: Any) -> Model:
    """A shallow copy of ``model`` with other parameters. ``clone`` and ``set_params`` take as long as a small solve."""
    other = copy(model)
    vars(other).update(values)
    return other
