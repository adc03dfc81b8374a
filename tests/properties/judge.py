"""The duality gap of a fitted model, from the user's data and public attributes. It imports nothing of dualsvm's.

The losses come from the model's own predictions. Sums are in long double, so that a far target, which adds a
large constant to both objectives, does not swamp their difference.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

LONG = np.longdouble
ROUNDING = 64 * np.finfo(np.float64).eps


class Judgement(NamedTuple):
    """``gap`` is relative to the objective without the far row. ``breach`` is α's, of its box and equalities."""

    gap: float
    breach: float


def long(values):
    return np.asarray(values.toarray() if sparse.issparse(values) else values).astype(LONG)


def kernel_matrix(model, X):
    if model.kernel == "precomputed":
        return X
    if model.kernel == "rbf":
        return np.exp(-model.gamma * sum(np.subtract.outer(column, column) ** 2 for column in X.T))
    return (model.gamma * (X @ X.T) + model.coef0) ** model.degree


def judge(model, X, y, weight, far):
    """The worst over the model's problems. ``far`` is the row with a far target or weight, if there is one.

    Any feasible α bounds the optimum, so the closer of two bounds counts. One puts α on each bound that it nearly
    meets, lest a far target multiply the difference. The other does not, lest a far column multiply the move.
    """
    return min(_judged(model, X, y, weight, far, near) for near in (1e-9, 0.0))


def _judged(model, X, y, weight, far, near):
    kind, count = type(model).__name__, len(weight)
    scores = long(model.predict(X) if "SVR" in kind else model.decision_function(X)).reshape(count, -1)
    X, alphas = long(X), long(model.alpha_).reshape(-1, count)
    K = None if model.kernel == "linear" else kernel_matrix(model, X)
    found = []
    for pair, (rows, signs, flip) in enumerate(_problems(kind, y, weight)):
        alpha = (alphas if "SVR" in kind else alphas[[pair]])[:, rows]
        u = long(getattr(model, "C", 1.0) * weight[rows])
        outside = max(-alpha.min(), (alpha - u).max())
        alpha = np.where(alpha > u * (1 - near), u, np.maximum(alpha, 0))
        unit = flip * _margin(model, pair, alpha) if kind == "NuSVC" else flip
        f, b, c = unit * scores[rows, pair], unit * model.intercept_[pair], (signs * alpha).sum(axis=0)
        if K is None:
            w = unit * long(model.coef_)[pair]
            norm, dual_norm, size = w @ w, np.sum((c @ X[rows]) ** 2), abs(X[rows]) @ abs(w)
            noise = np.sum((ROUNDING * abs(c) @ abs(X[rows])) ** 2)
        else:
            own = K[np.ix_(rows, rows)]
            norm, dual_norm, size = c @ (f - b), c @ own @ c, abs(own) @ abs(c)
            noise = 0.0

        # Each variable asks that sign × f reach its level. What a ν model chose adds ``chosen`` to the primal.
        target, total = long(y[rows]), getattr(model, "nu", 0.0) * u.sum()
        ordinary = rows != far
        level, linear, chosen, shown, sums = 1.0, alpha.sum(), 0.0, 0.0, [(signs * alpha).sum()]
        if kind == "SVR":
            level = signs * target - model.epsilon
            linear = np.sum(level * alpha)
        elif kind == "NuSVR":
            level, linear = signs * target - model.epsilon_, c @ target
            chosen, shown = total * model.epsilon_, model.nu * u[ordinary].sum() * abs(model.epsilon_)
            sums = [each.sum() - total / 2 for each in alpha]
        elif kind == "NuSVC":
            total = min(total, 2 * u[signs[0] > 0].sum(), 2 * u[signs[0] < 0].sum())
            level, linear, chosen = abs(unit), 0.0, -total * abs(unit)
            sums = [alpha[signs == sign].sum() - total / 2 for sign in (1, -1)]
        elif kind == "OneClassSVM":
            level, linear, chosen, sums = 0.0, 0.0, total * b, [alpha.sum() - total]
        if not getattr(model, "fit_intercept", True):
            sums = [0.0]

        # A shortfall within the rounding of f is none: times a far weight, it would raise a false alarm.
        error, shortfall = ROUNDING * (size + abs(b)), level - signs * f
        losses = u * np.where(shortfall > error, shortfall, 0.0)
        primal, dual = norm / 2 + losses.sum() + chosen, linear - dual_norm / 2
        scale = abs(norm) / 2 + (
            0.0 if kind in ("NuSVC", "OneClassSVM") else losses[:, ordinary].sum() + shown
        )
        forgiven = noise + np.sum(alpha * error) + 8 * np.finfo(LONG).eps * abs(primal)
        outside = max(outside, *map(abs, sums))
        excess = max(abs(primal - dual) - forgiven, 0.0)
        found.append((excess and excess / scale, outside and outside / alpha.sum()))
    return Judgement(*map(float, np.max(found, axis=0)))


def _problems(kind, y, weight):
    """Each problem's rows, its variables' signs, and the sign with which scikit-learn reports it."""
    rows = np.flatnonzero(weight)
    if "SVC" not in kind:
        return [(rows, np.array([[1.0], [-1.0]] if "SVR" in kind else [[1.0]]), 1.0)]
    classes = np.unique(y[rows])
    pairs = [(rows[np.isin(y[rows], pair)], pair[1]) for pair in combinations(classes, 2)]
    return [
        (own, np.where(y[own] == last, 1.0, -1.0)[None], 1.0 if len(pairs) == 1 else -1.0)
        for own, last in pairs
    ]


def _margin(model, pair, alpha):
    """ρ, by which ν-SVC's reported coefficients have been divided."""
    i, j = list(combinations(range(len(model.classes_)), 2))[pair]
    by_class = np.split(abs(long(model.dual_coef_)), np.cumsum(model.n_support_)[:-1], axis=1)
    return alpha.sum() / (by_class[i][j - 1].sum() + by_class[j][i].sum())
