"""Builds each model's dual as a ``Program``, in the notation of ``program.py``.

That program minimises ½ αᵀQα + pᵀα subject to Aα = d and 0 ≤ α ≤ u, and each variable has a sign of ±1. ``points`` is
the kernel matrix of the training rows, and a point is one row in the kernel's feature space. ``weight`` is positive,
with an entry for each point: the row's weight times its class's weight. A regression has two variables for each row: α,
of sign +1, and α*, of sign −1.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import optimize, sparse

from dualsvm._util import EPS, Floats, Ints, Matrix, require_memory
from dualsvm.errors import InputError
from dualsvm.matrices import scale_rows, squared_norms, stack_rows, with_constant_column
from dualsvm.problem.kernels import ExtendedOperator, FactorOperator, KernelOperator, StoredOperator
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
    """ν-SVC: p = 0, α ≤ weight, and each class's α sum to half of ν × the total weight.

    That sum is capped at the lighter class's weight, which is the most that its α can reach.
    """
    half = min(nu * weight.sum() / 2, weight[y > 0].sum(), weight[y < 0].sum())
    return _program(points, y, np.zeros(len(y)), weight, weight, [half, -half])


def nu_regression(points: KernelOperator, target: Floats, weight: Floats, C: float, nu: float) -> Program:
    """ν-SVR: as ε-SVR with ε = 0, and each copy's α sum to half of C × ν × the total weight."""
    if np.isinf(C):
        raise InputError("NuSVR needs a finite C, since its α must sum to C × nu × the number of rows.")
    half = C * nu * weight.sum() / 2
    sign, weight = np.repeat([1.0, -1.0], len(target)), np.tile(weight, 2)
    return _program(points, sign, -sign * np.tile(target, 2), C * weight, weight, [half, -half])


def paired_rows(program: Program) -> int:
    """The number of rows, if each has two variables of opposite sign as in a regression. Otherwise 0."""
    half = len(program) // 2
    has_pairs = 2 * half == len(program) and (program.point[:half] == program.point[half:]).all()
    return half if has_pairs and (program.sign[:half] > program.sign[half:]).all() else 0


def without_tube(program: Program) -> Program | None:
    """For a ν-SVR's program, the program of the ε-SVR with ε = 0 on the same rows. For any other, None.

    The result's one equality is the sum of the ν-SVR's two.
    """
    rows = paired_rows(program) if len(program.d) == 2 else 0
    if not rows or (program.p[:rows] + program.p[rows:]).any():
        return None
    return replace(program, equality=0 * program.equality, d=program.d.sum(keepdims=True))


def with_surplus(program: Program, net: Floats) -> Floats | None:
    """The optimal α of the ν-SVR ``program`` if its tube has no width, from ``net``, the α of the ε-SVR with ε = 0.

    All α and α* together must still sum to C × ν × the total weight. So the same amount is added to both variables of a
    row, which keeps w, and the amounts are those with the least Σ (α² + α*²) / weight. Returns None if ``net`` already
    reaches that sum, in which case the tube has a width. It also returns None if the amount to add is more than the
    upper bounds have room for.
    """
    rows = len(program) // 2
    u, weight, size = program.u[:rows], program.weight[:rows], net[:rows] + net[rows:]
    surplus = program.d[0] - net[:rows].sum()
    if not 1e-9 * program.d[0] < surplus < (u - size).sum():
        return None

    def shares(level: float) -> Floats:
        return np.asarray(np.clip(level * weight - size / 2, 0.0, u - size))

    level = optimize.brentq(lambda level: shares(level).sum() - surplus, 0.0, (u / weight).max(), xtol=1e-300)
    alpha = net + np.tile(shares(level), 2)
    return np.where(program.u - alpha <= 8 * EPS * program.u, program.u, alpha)


def one_class(points: KernelOperator, y: Floats, weight: Floats, nu: float) -> Program:
    """The one-class SVM: p = 0, α ≤ weight, and α sums to ν × the total weight. It has no use for y."""
    return _program(points, np.ones(len(weight)), np.zeros(len(weight)), weight, weight, [nu * weight.sum()])


def fixes_sum(build: Callable[[KernelOperator, Floats, Floats], Program]) -> bool:
    """Whether the programs that ``build`` makes have every variable in an equality, which fixes Σ sign × α."""
    program = build(StoredOperator(np.eye(2)), np.array([-1.0, 1.0]), np.ones(2))
    return bool((program.equality != NO_EQUALITY).all())


def with_offsets(program: Program) -> Program:
    """``program``, with p corrected for a kernel that was made semidefinite as K[i, j] − a[i] − a[j].

    The a are ``program.points.offsets``. The equalities fix Σ sign × α at σ = Σ d. So the change of kernel lowers
    ½ αᵀQα by σ × Σ (sign × α × a), which is linear in α, and adding σ × sign × a to p makes up for it. Nothing is
    needed if σ is zero.
    """
    if (offsets := program.points.offsets) is None or program.centrable:
        return program
    return replace(program, p=program.p + program.d.sum() * program.sign * offsets[program.point])


def _program(
    points: KernelOperator, sign: Floats, p: Floats, u: Floats, weight: Floats, d: list[float]
) -> Program:
    """A program with an equality for each entry of ``d``, which has at most two.

    A single equality holds every variable. Of two, the first holds the variables of sign +1, and the second the rest.
    """
    equality = sign < 0 if len(d) == 2 else np.full(len(sign), 0 if d else NO_EQUALITY)
    point = np.arange(len(sign)) % len(points)
    return Program(points, point, sign, p, u, equality.astype(np.int8), np.array(d), weight)


# LIBLINEAR's models.
#
# The intercept comes from a constant feature, whose weight is penalised as the others are. So it needs no equality.

_EXTENDED: WeakKeyDictionary[FactorOperator, dict[float, FactorOperator]] = WeakKeyDictionary()
"""A cache of X with a constant feature appended, keyed by the original ``points`` and then by the constant's value.
Every class, and every C of a path, shares that one copy of X.
"""


def linear_classification(points: Any, y: Floats, weight: Floats, C: float, **form: Any) -> Program:
    """``LinearSVC``'s program, for labels ±1. ``form`` holds the other arguments of ``_liblinear``."""
    return _liblinear(classification(points, y, weight, C, fit_intercept=False), C, **form)


def linear_regression(points: Any, y: Any, weight: Floats, C: float, epsilon: float, **form: Any) -> Program:
    """``LinearSVR``'s program."""
    return _liblinear(regression(points, y, weight, C, epsilon, fit_intercept=False), C, **form)


def crammer_singer(points: Any, y: Ints, weight: Floats, C: float, constant: float, classes: int) -> Program:
    """Crammer and Singer's multi-class SVM, where ``y`` has each row's position among the ``classes``.

    w is the classes' weight vectors end to end, and row i's loss is the greatest of [m ≠ yᵢ] + (wₘ − w_yᵢ)ᵀxᵢ over all
    classes m. The bracket is 1 if m ≠ yᵢ and otherwise 0. So each pair of a class m and a row i has a variable, with
    p = −[m ≠ yᵢ]. That variable's point has xᵢ in the block of class yᵢ, and −xᵢ in that of m. A row's variables sum to
    C × weight, and that equality's multiplier is the row's loss. If ``constant`` is not zero, each block ends with a
    feature of that value, for the class's intercept.
    """
    if np.isinf(C):
        raise InputError("multi_class='crammer_singer' needs a finite C, since each row's α must sum to it.")
    X = sparse.csr_array((_extended(points, constant) if constant else points).X)
    require_memory(80.0 * classes * X.nnz, "Crammer and Singer's program", "Use multi_class='ovr'.")
    row, other = np.tile(np.arange(len(y)), classes), np.repeat(np.arange(classes), len(y))
    index = np.int32 if classes * max(2 * X.nnz, X.shape[1]) < 2**31 else np.int64
    columns = X.indices + np.repeat(y * X.shape[1], np.diff(X.indptr)).astype(index)
    own = sparse.csr_array((X.data, columns, X.indptr), (len(y), classes * X.shape[1]))
    Z = FactorOperator(own[row] - sparse.block_diag([X] * classes, format="csr"))
    p, d = np.where(other == y[row], 0.0, -1.0), C * weight
    # The equalities already bound α by d. With u = 2d no α reaches its upper bound, which keeps the equalities'
    # multipliers unique.
    return Program(Z, np.arange(len(row)), np.ones(len(row)), p, 2 * d[row], row, d, weight[row])


def _liblinear(
    program: Program, C: float, loss: str, fit_intercept: bool, intercept_scaling: float, penalty: str = "l2"
) -> Program:
    """``program`` with the estimator's loss and penalty, and with a constant feature for its intercept."""
    if loss.startswith("squared_"):
        program = replace(program, u=np.full(len(program), np.inf), ridge=0.5 / float(C))
    if constant := fit_intercept * float(intercept_scaling):
        assert program.linear is not None
        program = replace(program, points=_extended(program.linear, constant), intercept_scaling=constant)
    return replace(program, l1=1.0) if penalty == "l1" else program


def _extended(points: FactorOperator, constant: float) -> FactorOperator:
    """``points`` with a last feature that is ``constant`` in every row."""
    known = _EXTENDED.setdefault(points, {})
    if constant not in known:
        extended = FactorOperator(with_constant_column(points.X, constant))
        extended.diagonal = points.diagonal + constant**2
        known[constant] = extended
    return known[constant]


# Side constraints ⟨g, w⟩ ≥ h, as extra variables of the same program.
#
# The constraint's multiplier μ adds μ g to w and −μ h to the objective, exactly as a data point g with p = −h would. μ
# has no upper bound and is in no equality, so the constraint puts no limit on the intercept.


def with_side_constraints(program: Program, G: Matrix, h: Floats) -> tuple[Program, Floats]:
    """Add the constraints ``G w ≥ h``.

    For a linear kernel ``G`` has a column for each feature. For any other it has a column for each point,
    and its row c stands for the direction Σᵢ cᵢ φᵢ.

    Returns:
        The larger program, and the factor by which each row of ``G`` and ``h`` was multiplied. A constraint's shadow
        price is its variable's α times that factor.
    """
    points: KernelOperator
    if program.linear is None:
        factors = np.ones(len(h))
        points = ExtendedOperator(program.points, np.asarray(G))
    else:
        G = sparse.csr_array(G, copy=True)
        G.resize(len(h), program.linear.width)  # No constraint limits the intercept's constant feature.
        factors = _to_size_of_data(G, program.column_scales)
        points = FactorOperator(stack_rows(program.linear.X, scale_rows(G, factors)), directions=len(h))
    added = np.arange(len(program.points), len(points))
    lengths = points.diagonal[added]
    weight = 1 / np.where(lengths > 0, lengths, 1.0)
    ones = np.ones(len(h))
    own: Any = added, ones, -h * factors, np.inf * ones, np.full(len(h), NO_EQUALITY, np.int8), weight
    return replace(program.with_variables(*own), points=points), factors


def _to_size_of_data(G: Matrix, scales: Floats) -> Floats:
    """For each row of ``G``, a factor that brings the length of ``row / scales`` near 1.

    ``scales`` has each feature's size in the data, so the row's entries are then about as large as a training row's, or
    smaller. The factors are powers of two, so that multiplying by them is exact.
    """
    scales = np.where(scales > 0, scales, scales.max() or 1.0)
    lengths = np.sqrt(squared_norms(G @ sparse.diags_array(1 / scales)))
    return np.exp2(-np.round(np.log2(np.where(lengths > 0, lengths, 1.0))))
