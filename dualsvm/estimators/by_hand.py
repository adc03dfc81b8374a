"""For a user who writes a dual program directly, without an estimator: building it, and scoring new rows.

A program is to minimise ½ αᵀQα + pᵀα subject to Aα = d and 0 ≤ α ≤ u.
"""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from dualsvm._util import Floats
from dualsvm.errors import InputError
from dualsvm.estimators.training import settled_kernel
from dualsvm.estimators.validation import check_parameters, input_errors
from dualsvm.matrices import best_layout, dense
from dualsvm.problem import NO_EQUALITY, Program, Solution, kernel_operator, validate, validate_solution
from dualsvm.problem.kernels import ExtendedOperator, KernelOperator, TileOperator
from dualsvm.solve import Result


def kernel_program(
    X: Any,
    *,
    p: Any,
    u: Any = np.inf,
    d: Any = (),
    sign: Any = 1.0,
    point: Any = None,
    equality: Any = None,
    kernel: Any = "rbf",
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
) -> Program:
    """The checked program with Q[j, k] = sign[j] sign[k] K(X[point[j]], X[point[k]]).

    ``p``, ``u``, ``sign`` and ``equality`` each take a value for every variable, or one for them all.

    Args:
        X: The rows, or with ``kernel="precomputed"`` their kernel matrix. In the builder of a ``ModelSpec``, give
            its ``points``, which bring the estimator's own kernel.
        p: The linear term.
        u: The upper bounds.
        d: What sign × α sums to in each equality. By default there is no equality.
        sign: 1 or -1.
        point: Each variable's row of ``X``. By default there is one variable for each row.
        equality: The position in ``d`` of each variable's equality. By default the first. The last variables
            may have -1, for none, as the multipliers of side constraints do.
        kernel: As for ``SVC``, and so are ``gamma``, ``degree`` and ``coef0``.
    """
    parameters = {"kernel": kernel, "gamma": gamma, "degree": degree, "coef0": coef0}
    check_parameters(parameters)
    with input_errors():
        d = np.array(d, np.float64, ndmin=1)
    # X comes from a builder. It may hold the rows of all classes while this program is for one pair, so the number of
    # variables is taken from p, u and sign.
    if isinstance(X, KernelOperator):
        points, count = X, max(map(np.size, (p, u, sign)))
    else:
        points = _points(X, parameters)
        count = len(points)
    point = np.arange(count if count > 1 else len(points)) % len(points) if point is None else np.array(point)

    def for_each(name: str, values: Any, kind: Any = np.float64) -> Any:
        try:
            return np.array(np.broadcast_to(values, point.shape), kind)
        except (TypeError, ValueError):
            raise InputError(f"{name} must be one number, or {point.size}: one for each variable.") from None

    equality = (0 if len(d) else NO_EQUALITY) if equality is None else equality
    sides = int(np.argmax(np.ravel(equality)[::-1] != NO_EQUALITY))
    sign, p, u = for_each("sign", sign), for_each("p", p), for_each("u", u)
    equality = for_each("equality", equality, None)
    program = Program(points, point, sign, p, u, equality, d, np.ones(point.size), sides=sides)
    validate(program)
    return program


def _points(X: Any, parameters: dict[str, Any]) -> KernelOperator:
    with input_errors():
        X = check_array(X, accept_sparse="csr", dtype=np.float64)
    settled = settled_kernel(parameters, X, np.ones(X.shape[0]))
    if settled.is_precomputed and X.shape[0] != X.shape[1]:
        raise InputError(f"A precomputed kernel matrix must be square, and this one has the shape {X.shape}.")
    return kernel_operator(settled, X)


def matrix_program(Q: Any, p: Any, A: Any, d: Any, u: Any) -> Program:
    """The checked program with these matrices, as a backend function receives them or a ``.npz`` file holds them.

    Each column of ``A`` has a single entry, 1 or -1, except that the last columns may be all zero, as those of side
    constraints are. With no equalities, ``A`` has no rows, or is None.
    """
    with input_errors():
        Q = dense(check_array(Q, accept_sparse=True, dtype=np.float64, input_name="Q"))
        A, d = np.zeros((0, len(Q))) if A is None else A, () if d is None else d
        A = dense(check_array(A, accept_sparse=True, dtype=np.float64, ensure_min_samples=0, input_name="A"))
    if Q.shape[0] != Q.shape[1] or A.shape != (np.size(d), len(Q)):
        rule = "Q must be square, and A needs its columns and a row for each entry of d."
        raise InputError(f"{rule} They have the shapes {Q.shape} and {A.shape}, and d has {np.size(d)}.")
    if not len(A):
        return kernel_program(Q, p=p, u=u, kernel="precomputed")
    is_side = np.arange(len(Q)) > np.flatnonzero(A.any(axis=0)).max(initial=len(Q) * (not A.any()))
    if (odd := ((np.count_nonzero(A, axis=0) != 1) | (np.abs(A).max(axis=0) != 1)) & ~is_side).any():
        rule = "Each column of A must have a single entry, 1 or -1."
        raise InputError(f"{rule} Column {odd.argmax()} has not.")
    sign, equality = A.sum(axis=0) + is_side, np.where(is_side, NO_EQUALITY, np.abs(A).argmax(axis=0))
    K = np.outer(sign, sign) * Q
    return kernel_program(K, p=p, u=u, d=d, sign=sign, equality=equality, kernel="precomputed")


def decision_function(program: Program, solution: Solution | Result, X: Any) -> Floats:
    """f(x) = ⟨w, φ(x)⟩ + b for each row of ``X``, where b is the mean of the equalities' multipliers.

    ``X`` normally has the rows' features. But a program keeps only its kernel matrix, and not its rows, if the kernel
    is precomputed or had to be checked for being semidefinite, as a callable kernel does. ``X`` is then the kernel
    between the new rows and the program's.
    """
    solution = solution.solution if isinstance(solution, Result) else solution
    validate(program)
    validate_solution(program, solution)
    with input_errors():
        X = check_array(X, accept_sparse="csr", dtype=np.float64)
    points = program.points.base if isinstance(program.points, ExtendedOperator) else program.points
    coefficients = program.row_coefficients(solution)
    if program.linear is not None:
        w = np.asarray(program.weights(solution.alpha) if solution.w is None else solution.w)
        w, b = program.split_intercept(w, solution.b)
        return np.asarray(_of_width(X, len(w), "feature") @ w + b)
    if isinstance(points, TileOperator) and not points.kernel.is_precomputed:
        X, support = _of_width(X, points.X.shape[1], "feature"), np.flatnonzero(coefficients)
        matrix = points.kernel.matrix(best_layout(X) if points.kernel.reads_features else X, points.X)
        return matrix.times(np.arange(X.shape[0]), support, coefficients[support]) + solution.b
    what = "row of the program: it holds only its kernel matrix, so give the kernel of new rows against those"
    # A conditionally semidefinite kernel is solved as Kᵢⱼ − aᵢ − aⱼ, with the ``offsets`` a. X holds K itself, so b is
    # converted back.
    moved = 0.0 if points.offsets is None else points.offsets @ coefficients
    return np.asarray(_of_width(X, len(points), what) @ coefficients + solution.b - moved)


def _of_width(X: Any, width: int, what: str) -> Any:
    if X.shape[1] != width:
        raise InputError(f"X has {X.shape[1]:,} columns. It needs {width:,}, one for each {what}.")
    return X
