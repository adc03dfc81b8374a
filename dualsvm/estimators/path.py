"""Models over a list of C, each started from its neighbour."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone

from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.parameters import check_parameters
from dualsvm.estimators.record import Solved
from dualsvm.kernels.operators import KernelOperator, StoredOperator, TileOperator
from dualsvm.problem.program import Program, Solution
from dualsvm.solve.dispatch import solve

Model = TypeVar("Model", bound=BaseSVM)

_CHEAP_FEATURES = 50
"""With no more features in a row than this, computing an entry of K again is quicker than fetching it."""


def c_path(
    estimator: Model, X: Any, y: Any, Cs: Iterable[float], sample_weight: Any = None, **fit_params: Any
) -> list[Model]:
    """One fitted, certified model for each C, in the order given.

    Each equals what ``fit`` would give. The data is checked and prepared once, and the values are solved from
    the least up, each from the answer before it. ``time_limit`` holds for each solve.

    Args:
        estimator: An ``SVC``, ``SVR`` or ``NuSVR``. It is not changed, and its own C is not used.
        X: The rows.
        y: The targets.
        Cs: The values of C.
        sample_weight: As for ``fit``.
        **fit_params: Other arguments of ``fit``, such as ``sensitive``.
    """
    if not isinstance(estimator, BaseSVM) or "C" not in estimator.spec.parameters:
        raise InputError(
            f"c_path needs one of dualsvm's SVC, SVR and NuSVR, and got {type(estimator).__name__}."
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
    for part in training.parts:
        rows, _ = training.rows_and_targets(part)
        points = training.points(rows, template.indefinite == "shift", settings.matrix_rows)
        points, last = _held_if_costly(points, settings.matrix_rows), None
        for k in np.argsort(values, kind="stable"):
            problem = models[k]._problem(training, part, settings, points)
            result = solve(problem.program, settings, last and _carried_over(*last, problem.program))
            fitted[k].append(models[k]._read(problem, result).without_spare_w(problem, training))
            last = (problem.program, result.solution) if result.certificate.certified else None
    return [model._store(training, each) for model, each in zip(models, fitted, strict=True)]


def _held_if_costly(points: KernelOperator, matrix_rows: int) -> KernelOperator:
    """The kernel matrix computed once for the whole path, if that pays and it fits in the cache."""
    if not isinstance(points, TileOperator) or len(points) > matrix_rows:
        return points
    if points.kernel.function is None and points.X.size <= _CHEAP_FEATURES * len(points):
        return points
    return StoredOperator(points.block(np.arange(len(points))), points.roundoff)


def _carried_over(old: Program, solution: Solution, new: Program) -> Solution:
    """A start for ``new``. While any α is at its bound, they all grow with C, which keeps them feasible."""
    at_bound = solution.alpha == old.u
    if not np.isfinite(new.u[0]) or not (at_bound.any() or old.d.any()):
        return solution
    return replace(solution, alpha=np.where(at_bound, new.u, solution.alpha * (new.u[0] / old.u[0])))
