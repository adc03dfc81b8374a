"""Two classic slips in a hand-written dual. The solver reports success both times; the certificate does not."""

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_iris

from dualsvm import SVC
from dualsvm.steps import Solution, build_problems, certify

X, y = load_iris(return_X_y=True)
X, y, C = X[:100, :2], 2.0 * y[:100] - 1, 0.2
(problem,) = build_problems(SVC(C=C, kernel="linear"), X, y)


def by_hand(*, whole_equality=True, free_rows_only=True):
    alpha = cp.Variable(len(y))
    w = X.T @ cp.multiply(y, alpha)
    # The first slip: a loop that assigns where it should add leaves only the last row in Σ yᵢαᵢ.
    total = y @ alpha if whole_equality else y[-1] * alpha[-1]
    dual = cp.Problem(
        cp.Maximize(cp.sum(alpha) - cp.sum_squares(w) / 2), [alpha >= 0, alpha <= C, total == 0]
    )
    dual.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)

    # The second slip: only a row with 0 < α < C must lie on the margin, so only such a row can give b.
    rows = alpha.value > 1e-4 * C
    if free_rows_only:
        rows &= alpha.value < (1 - 1e-4) * C
    b = np.mean(y[rows] - X[rows] @ w.value)
    return dual.status, Solution(alpha.value, multipliers=np.array([b]), w=w.value)


attempts = {
    "Written correctly": by_hand(),
    "Only the last row in the equality": by_hand(whole_equality=False),
    "b averaged over all support vectors": by_hand(free_rows_only=False),
}
certificates = {title: certify(problem.program, solution) for title, (_, solution) in attempts.items()}
for title, (status, solution) in attempts.items():
    print(f"{title}: the solver says {status}, and b = {solution.b:.4f}\n  {certificates[title]}")
