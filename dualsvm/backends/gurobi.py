"""Gurobi differs from the other CVXPY solvers in having a licence, which CVXPY's errors do not mention."""

import os
from functools import cache
from typing import Any

from dualsvm.backends.adapter import CvxpyBackend
from dualsvm.backends.base import Request
from dualsvm.problem.formulation import variable_count
from dualsvm.problem.program import Program

_BUNDLED_LIMIT = 200
"""Variables in a quadratic program, under the evaluation licence that comes with gurobipy."""


class GurobiBackend(CvxpyBackend):
    def unusable(self) -> str | None:
        if reason := super().unusable():
            return reason
        import gurobipy

        try:
            _environment(os.getpid())
        except gurobipy.GurobiError as error:
            return f"its licence does not start: {error}"
        return None

    def size_limit(self) -> int | None:
        return None if self.unusable() else _licence_limit()

    def refusal(self, program: Program) -> str | None:
        limit, count = self.size_limit(), variable_count(program)
        if limit is not None and count > limit:
            return f"its size-limited licence allows {limit} variables, and this problem has {count}"
        return self.unusable()

    def translate(self, request: Request) -> dict[str, Any]:
        # Without NonConvex=0, rounding in Q can silently start a global search.
        # With its dual reductions, it can claim an optimum for a hard margin that has none.
        fixed = {"env": _environment(os.getpid()), "NonConvex": 0, "DualReductions": 0}
        return fixed | super().translate(request)


@cache
def _environment(process_id: int) -> Any:
    """One for each process. Only an environment that starts silent keeps the licence banner off stdout."""
    import gurobipy

    return gurobipy.Env(params={"OutputFlag": 0})


@cache
def _licence_limit() -> int | None:
    """Gurobi has no query for this, so try a model that is just too large for the bundled licence."""
    import gurobipy

    with gurobipy.Model(env=_environment(os.getpid())) as model:
        x = model.addMVar(_BUNDLED_LIMIT + 1)
        model.setObjective(x @ x)
        try:
            model.optimize()
        except gurobipy.GurobiError as error:
            if error.errno != gurobipy.GRB.Error.SIZE_LIMIT_EXCEEDED:
                raise
            return _BUNDLED_LIMIT
    return None
