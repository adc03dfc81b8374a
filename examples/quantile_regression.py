"""Kernel quantile regression: minimise ½‖w‖² + C Σ pinball(y − f(x)).

Its dual is that of ε-SVR with ε = 0, and unequal bounds for the rows above and below the curve.
"""

import numpy as np

from dualsvm.steps import compare_program, decision_function, kernel_program, solve

C, GAMMA, QUANTILE, ROWS = 10.0, 0.5, 0.9, 60
random = np.random.default_rng(0)
X = random.uniform(0, 6, (ROWS, 1))
y = np.sin(X[:, 0]) + 0.1 * (1 + X[:, 0]) * random.normal(size=ROWS)

program = kernel_program(
    X,
    point=np.tile(np.arange(ROWS), 2),
    sign=np.repeat([1, -1], ROWS),
    p=np.concatenate([-y, y]),
    u=np.repeat([C * QUANTILE, C * (1 - QUANTILE)], ROWS),
    d=0,
    kernel="rbf",
    gamma=GAMMA,
)
result = solve(program)
curve = decision_function(program, result, X)
report = compare_program(program, ["clarabel", "osqp"])

print(result.certificate)
print(f"{np.mean(y > curve + 1e-9):.0%} of the rows lie above the {QUANTILE} quantile.")
print("The backends", report.verdict)
