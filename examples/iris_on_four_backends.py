"""One dual, four solvers: their raw α differ widely, yet they describe the same model."""

import numpy as np
from sklearn.datasets import load_iris

from dualsvm import SVC, compare
from dualsvm.errors import UnavailableError
from dualsvm.steps import Settings, build_problems, refine, solve_raw

X, y = load_iris(return_X_y=True)
X, y = X[:100, :2], y[:100]  # Setosa against versicolor, by the sepal's length and width.
model = SVC(C=1000, kernel="linear")
(problem,) = build_problems(model, X, y)
ON_MARGIN = [36, 41, 57, 84]

np.set_printoptions(precision=4, suppress=True, floatmode="fixed")
raw, refined = {}, {}
for backend in ("osqp", "clarabel", "gurobi", "scs"):
    try:
        result = solve_raw(problem.program, Settings(backend=backend))
    except UnavailableError as error:
        print(error)
        continue
    raw[backend], refined[backend] = result.solution, refine(problem.program, result).solution

for title, solutions in (("As each solver gave it", raw), ("Refined to the canonical optimum", refined)):
    print(f"{title}, with α on rows {ON_MARGIN}:")
    for backend, solution in solutions.items():
        print(f"  {backend:9} α = {solution.alpha[ON_MARGIN]}  w = {solution.w}  b = {solution.b:.4f}")

# compare does all of the above, and judges it.
report = compare(model, X, y)
print(f"Verdict: {report.verdict}")
