"""The minimum enclosing ball: minimise R² subject to ‖x − centre‖² ≤ R² for every row.

Half of its dual is ½ αᵀKα − ½ Σ αᵢ‖xᵢ‖² with Σ α = 1. Then w is the centre, and ‖x‖² − 2 f(x) is ‖x − w‖² − R².
"""

import numpy as np
from sklearn.datasets import load_iris

from dualsvm.steps import compare_program, decision_function, kernel_program, solve

X = load_iris().data
lengths = (X**2).sum(axis=1)

program = kernel_program(X, p=-lengths / 2, d=1, kernel="linear")
result = solve(program)
centre, radius = result.solution.w, np.sqrt(2 * result.certificate.dual)
outside = lengths - 2 * decision_function(program, result, X)
report = compare_program(program, ["clarabel", "osqp"])

print(f"centre {centre.round(4)}, radius {radius:.6f}")
print("rows on the sphere:", np.flatnonzero(outside > -1e-9))
print("The backends", report.verdict)
