"""Small data sets with known answers, and the primal problem, written without any of dualsvm's code."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_iris

from dualsvm import available_backends

_iris = load_iris()
IRIS = _iris.data[:100, :2], _iris.target[:100]
OVERLAP = _iris.data[50:, :2], _iris.target[50:]
ALL_IRIS = _iris.data, _iris.target
CANCER = load_breast_cancer(return_X_y=True)


def noisy(rows=60, columns=3, seed=0):
    random = np.random.RandomState(seed)
    X = random.randn(rows, columns)
    return X, X[:, 0] + random.randn(rows) > 0


NOISY = noisy()

HARD_W, HARD_B, HARD_OBJECTIVE = np.array([120, -100]) / 19, -329 / 19, 12200 / 361
HARD_ALPHA = np.zeros(100)
HARD_ALPHA[[36, 41, 57, 84]] = np.array([5740, 6460, 5920, 6280]) / 361


def needing(*names):
    """Backends as test parameters, each skipped where it is not installed."""
    usable = available_backends()
    return [
        pytest.param(name, marks=pytest.mark.skipif(name not in ("auto", *usable), reason=f"needs {name}"))
        for name in names
    ]


FOUR = needing("osqp", "clarabel", "gurobi", "scs")
EVERY = FOUR + needing("highs", "piqp", "smo", "ipm", "dcd", "alm")


def primal(model, X, y=None, *, C=1.0, nu=0.5, epsilon=0.1, intercept=True):
    """The optimal value and w of a linear model's primal problem."""
    w, b, width = cp.Variable(X.shape[1]), cp.Variable() if intercept else 0.0, cp.Variable()
    scores, n = X @ w + b, len(X)
    if model in ("SVC", "NuSVC"):
        margins = cp.multiply(np.where(y == np.max(y), 1, -1), scores)
    loss = {
        "SVC": lambda: C * cp.sum(cp.pos(1 - margins)),
        "NuSVC": lambda: cp.sum(cp.pos(width - margins)) - nu * n * width,
        "SVR": lambda: C * cp.sum(cp.pos(cp.abs(scores - y) - epsilon)),
        "NuSVR": lambda: C * (cp.sum(cp.pos(cp.abs(scores - y) - width)) + nu * n * width),
        "OneClassSVM": lambda: cp.sum(cp.pos(-scores)) + nu * n * b,
    }[model]()
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss))
    problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return problem.value, w.value
