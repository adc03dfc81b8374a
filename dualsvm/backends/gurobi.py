"""What is particular to Gurobi: its licence, its names and statuses, and its test of convexity."""

import os
from functools import cache
from typing import Any

from scipy import sparse

from dualsvm.arrays import EPS
from dualsvm.backends.adapter import CvxpyBackend
from dualsvm.backends.base import Options, Request
from dualsvm.forking import loading
from dualsvm.problem.formulation import variable_count
from dualsvm.problem.program import Program

_BUNDLED_LIMIT = 200
"""Variables in a quadratic program, under the evaluation licence that comes with gurobipy."""

_STATUSES = {
    # Stopped by Cutoff, IterationLimit, NodeLimit, TimeLimit, SolutionLimit, BestObjStop, WorkLimit, SoftMemLimit.
    **dict.fromkeys((6, 7, 8, 9, 10, 15, 16, 17), "user_limit"),
    13: "optimal_inaccurate",  # SUBOPTIMAL: it could not meet its tolerances.
    14: "solver_error",  # INPROGRESS
}
"""The codes that CVXPY misreads. It takes each for a limit or an error, and for infeasibility if α is missing."""
_OTHER_LIMITS = ("WorkLimit", "SoftMemLimit", "MemLimit", "Cutoff", "BestObjStop", "BestBdStop")

_RIDGES = (0, 1, 10, 100, 1000)
"""What is added to Q's diagonal in turn, in units of its size × its largest entry × ε.

A smooth kernel has eigenvalues that rounding leaves just below zero, and Gurobi refuses those whatever ``PSDTol``
says. It also drops entries below 1e-13. The certificate still judges the answer against the true Q.
"""


class GurobiBackend(CvxpyBackend):
    def unusable(self) -> str | None:
        if reason := super().unusable():
            return reason
        import gurobipy

        try:
            with loading:
                _environment(os.getpid())
        except gurobipy.GurobiError as error:
            return f"its licence does not start: {error}"
        return None

    def size_limit(self) -> int | None:
        if self.unusable():
            return None
        with loading:
            return _licence_limit()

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

    @property
    def limit_options(self) -> tuple[str, ...]:
        return super().limit_options + _OTHER_LIMITS

    def spelling(self, option: str) -> str:
        """Gurobi ignores letter case and underscores."""
        return _parameter_names().get(option.replace("_", "").lower(), option)

    def is_verbose(self, options: Options) -> bool:
        return super().is_verbose(options) or bool(options.get("OutputFlag"))

    def status(self, raw: Any, reported: str) -> str:
        return _STATUSES.get(raw["model"].Status, reported)

    def run_solver(self, solver: Any, data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> Any:
        from gurobipy import GRB

        P = data["P"]
        unit = P.shape[0] * EPS * P.diagonal().max() * sparse.eye_array(P.shape[0])
        for ridge in _RIDGES:
            try:
                raw = super().run_solver(solver, data | {"P": P + ridge * unit}, verbose, dict(options))
            except Exception as error:
                if ridge == _RIDGES[-1] or getattr(error.__cause__, "errno", 0) != GRB.Error.Q_NOT_PSD:
                    raise
            else:
                if raw["model"].Status != GRB.LOADED:  # Older versions of CVXPY swallow the error.
                    break
        return raw


@cache
def _parameter_names() -> dict[str, str]:
    from gurobipy import GRB

    return {name.lower(): name for name in dir(GRB.Param) if not name.startswith("_")}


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
