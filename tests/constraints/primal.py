"""The constrained primal problems, written with nothing of dualsvm's, and the data that the tests share."""

import importlib.util

import cvxpy as cp
import numpy as np
import pytest

_random = np.random.default_rng(0)
GROUP = _random.random(60) < 0.4
X = _random.normal(size=(60, 4)) + np.outer(GROUP, [1.5, 0, 0, 0]) + [0, 3, -2, 0]
TARGET = (X - X.mean(axis=0)) @ [1.0, -1.0, 0.5, -0.3] + 0.7 * _random.normal(size=60)
LABEL = np.where(TARGET > 0, 1, -1)


def _needing(backend, module):
    return pytest.param(
        backend, marks=pytest.mark.skipif(not importlib.util.find_spec(module), reason=module)
    )


KERNEL_BACKENDS = [
    "auto",
    "osqp",
    "clarabel",
    "scs",
    _needing("gurobi", "gurobipy"),
    _needing("smo", "dualsvm._util.loops"),
]
BACKENDS = [*KERNEL_BACKENDS, "ipm"]


def solve_primal(X, y, limits, *, C=1.0, epsilon=None, weight=1.0, intercept=True):
    """The objective, w and b under the CVXPY constraints ``limits(w)``. ``epsilon`` makes it a regression."""
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    score = X @ w + b
    shortfall = 1 - cp.multiply(y, score) if epsilon is None else cp.abs(y - score) - epsilon
    constraints = [*limits(w), *([] if intercept else [b == 0])]
    if np.isinf(C):
        loss, constraints = 0, [*constraints, shortfall <= 0]
    else:
        loss = C * cp.sum(cp.multiply(weight, cp.pos(shortfall)))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss), constraints)
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return problem.value, w.value, b.value


def contrast(X, group=GROUP, weight=None):
    """The difference between the two groups' mean rows."""
    weight = np.ones(len(X)) if weight is None else weight
    return np.average(X[group], 0, weight[group]) - np.average(X[~group], 0, weight[~group])
