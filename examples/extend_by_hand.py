"""Take the CVXPY problem and add to it: here, a cap on the total slack that is spent on one class.

A limit Σ ξᵢ ≤ B on one class belongs to the primal. Its multiplier μ ≥ 0 raises that class's cost from C to
C + μ, so in the dual it lifts the bound on those α by μ, and adds μB to the objective that is minimised.
"""

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_iris

from dualsvm import SVC
from dualsvm.steps import build_problems, certify, formulate

X, y = load_iris(return_X_y=True)
X, y = X[50:, :2], np.where(y[50:] == 2, 1, -1)
C, BUDGET, protected = 1.0, 10.0, y > 0

# With C = ∞ the formulation has no upper bounds, which leaves room for ours.
(problem,) = build_problems(SVC(C=np.inf, kernel="linear"), X, y)
form = formulate(problem.program)
mu = cp.Variable(nonneg=True)
extended = cp.Problem(
    cp.Minimize(form.problem.objective.expr + BUDGET * mu),
    [*form.problem.constraints, form.alpha <= C + mu * protected],
)
extended.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
solution = form.solution()

plain = SVC(C=C, kernel="linear").fit(X, y)
for name, scores in {"Plain": plain.decision_function(X), "Capped": X @ solution.w + solution.b}.items():
    slack = np.maximum(1 - y * scores, 0)
    print(
        f"{name}: slack {slack[protected].sum():.3f} on virginica, {slack[~protected].sum():.3f} on versicolor"
    )

# The answer must be the ordinary SVM with that raised cost, and the certificate can check that.
(weighted,) = build_problems(SVC(C=C, kernel="linear", class_weight={1: 1 + mu.value / C}), X, y)
certificate = certify(weighted.program, solution)
print(f"The cap raises virginica's cost by μ = {mu.value:.4f}\n{certificate}")
