"""Each model as an instance of the one program.

``weight`` is positive, with an entry for each point: the row's weight times its class's weight.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dualsvm.arrays import Floats
from dualsvm.errors import InputError
from dualsvm.kernels.operators import KernelOperator, StoredOperator
from dualsvm.problem.program import NO_EQUALITY, Program


def classification(
    points: KernelOperator, y: Floats, weight: Floats, C: float, fit_intercept: bool = True
) -> Program:
    """C-SVC for labels ±1: p = −1, yᵀα = 0 and α ≤ C × weight. An infinite C is the hard margin."""
    return _program(points, y, np.full(len(y), -1.0), C * weight, weight, [0.0] if fit_intercept else [])


def regression(
    points: KernelOperator,
    target: Floats,
    weight: Floats,
    C: float,
    epsilon: float,
    fit_intercept: bool = True,
) -> Program:
    """ε-SVR: two signed copies of the rows, the first for those above the tube, with p = ε ∓ target."""
    sign, weight = np.repeat([1.0, -1.0], len(target)), np.tile(weight, 2)
    p = epsilon - sign * np.tile(target, 2)
    return _program(points, sign, p, C * weight, weight, [0.0] if fit_intercept else [])


def nu_classification(points: KernelOperator, y: Floats, weight: Floats, nu: float) -> Program:
    """ν-SVC: p = 0, α ≤ weight, and each class's α sum to half of ν × the total weight, or to all it can."""
    half = min(nu * weight.sum() / 2, weight[y > 0].sum(), weight[y < 0].sum())
    return _program(points, y, np.zeros(len(y)), weight, weight, [half, -half])


def nu_regression(points: KernelOperator, target: Floats, weight: Floats, C: float, nu: float) -> Program:
    """ν-SVR: as ε-SVR with ε = 0, and each copy's α sum to half of C × ν × the total weight."""
    if np.isinf(C):
        raise InputError("NuSVR needs a finite C, since its α must sum to C × nu × the number of rows.")
    half = C * nu * weight.sum() / 2
    sign, weight = np.repeat([1.0, -1.0], len(target)), np.tile(weight, 2)
    return _program(points, sign, -sign * np.tile(target, 2), C * weight, weight, [half, -half])


def one_class(points: KernelOperator, y: Floats, weight: Floats, nu: float) -> Program:
    """The one-class SVM: p = 0, α ≤ weight, and α sums to ν × the total weight. It has no use for y."""
    return _program(points, np.ones(len(weight)), np.zeros(len(weight)), weight, weight, [nu * weight.sum()])


def fixes_sum(build: Callable[[KernelOperator, Floats, Floats], Program]) -> bool:
    """Whether a builder's equalities fix the sum of the points' coefficients, as they do if they hold them all."""
    program = build(StoredOperator(np.eye(2)), np.array([-1.0, 1.0]), np.ones(2))
    return bool((program.equality != NO_EQUALITY).all())


def with_offsets(program: Program) -> Program:
    """``program`` with what the kernel's ``offsets`` took from its objective, which is nothing if d sums to zero."""
    if (offsets := program.points.offsets) is None or program.centrable:
        return program
    return replace(program, p=program.p + program.d.sum() * program.sign * offsets[program.point])


def _program(
    points: KernelOperator, sign: Floats, p: Floats, u: Floats, weight: Floats, d: list[float]
) -> Program:
    """One equality holds every variable. Of two, the first holds the positive ones and the second the rest."""
    equality = sign < 0 if len(d) == 2 else np.full(len(sign), 0 if d else NO_EQUALITY)
    point = np.arange(len(sign)) % len(points)
    return Program(points, point, sign, p, u, equality.astype(np.int8), np.array(d), weight)
