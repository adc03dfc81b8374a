"""The answers of a ``LinearSVC`` or ``LinearSVR``, which gives only w and b.

Any feasible α bounds the optimum from below, so dualsvm finds one itself. The primal value is the model's own,
and the gap is then how far that lies above the optimum.
"""

from typing import Any

import numpy as np

from dualsvm.errors import InputError
from dualsvm.estimators.problems import Problem
from dualsvm.matrices import dense
from dualsvm.problem.batch import Batch
from dualsvm.problem.program import Solution
from dualsvm.solve.route import solve_batch
from dualsvm.solve.settings import Settings


def linear_answers(
    model: Any, problems: list[Problem], tol: float, time_limit: float | None
) -> list[Solution]:
    """For each problem, the model's weights beside a nearly optimal α."""
    weights, program = np.atleast_2d(dense(model.coef_)), problems[0].program
    assert program.linear is not None
    width = program.linear.width - bool(program.intercept_scaling)
    if weights.shape[1] != width:
        raise InputError(
            f"The model has {weights.shape[1]:,} features, and the data {width:,}. Give the training data."
        )
    if len(weights) != len(problems):
        raise InputError("The data has other classes than the model. Give the training data.")
    if program.intercept_scaling:
        weights = np.column_stack([weights, np.ravel(model.intercept_) / program.intercept_scaling])
    elif np.any(model.intercept_):
        raise InputError("The model has an intercept, though fit_intercept is False. Set it as in training.")
    # Against the rest, a program has −1 for the class that the model's score favours.
    weights = weights if len(problems) == 1 else -weights
    settings = Settings(tol=min(tol / 10, 1e-6), time_limit=time_limit and time_limit / len(problems))
    return [
        Solution(solve_batch(Batch.of(problem.program), settings).solutions.alpha, np.zeros(0), w)
        for problem, w in zip(problems, weights, strict=True)
    ]
