"""LIBLINEAR's models as instances of the one program.

They have no equality. The intercept is the weight of a constant feature, and is penalised as the others are.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from dualsvm.arrays import Floats
from dualsvm.kernels.operators import FactorOperator
from dualsvm.matrices import with_constant_column
from dualsvm.problem.models import classification, regression
from dualsvm.problem.program import Program

_EXTENDED: WeakKeyDictionary[FactorOperator, dict[float, FactorOperator]] = WeakKeyDictionary()
"""The points with their constant feature. Every class, and every C of a path, shares that one copy of X."""


def linear_classification(
    points: FactorOperator,
    y: Floats,
    weight: Floats,
    C: float,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> Program:
    """``LinearSVC``'s program, for labels ±1."""
    program = classification(points, y, weight, C, fit_intercept=False)
    return _varied(program, C, loss == "squared_hinge", fit_intercept * float(intercept_scaling))


def linear_regression(
    points: FactorOperator,
    target: Floats,
    weight: Floats,
    C: float,
    epsilon: float = 0.0,
    loss: str = "epsilon_insensitive",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> Program:
    """``LinearSVR``'s program."""
    program = regression(points, target, weight, C, epsilon, fit_intercept=False)
    is_squared = loss == "squared_epsilon_insensitive"
    return _varied(program, C, is_squared, fit_intercept * float(intercept_scaling))


def _varied(program: Program, C: float, is_squared: bool, constant: float) -> Program:
    if is_squared:
        program = replace(program, u=np.full(len(program), np.inf), ridge=0.5 / float(C))
    if constant:
        assert program.linear is not None
        program = replace(program, points=_extended(program.linear, constant), intercept_scaling=constant)
    return program


def _extended(points: FactorOperator, constant: float) -> FactorOperator:
    known = _EXTENDED.setdefault(points, {})
    if constant not in known:
        extended = FactorOperator(with_constant_column(points.X, constant))
        extended.diagonal = points.diagonal + constant**2
        known[constant] = extended
    return known[constant]
