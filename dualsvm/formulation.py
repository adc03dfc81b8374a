"""The SVM dual in CVXPY. Every model, every CVXPY backend and every working set goes through ``formulate``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from dualsvm._util.arrays import Floats
from dualsvm.errors import InputError
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.validation import validate_fields

if TYPE_CHECKING:
    import cvxpy as cp


def formulate(program: Program) -> Formulation:
    """Write ``minimise ½ αᵀQα + pᵀα subject to Aα = d, 0 ≤ α ≤ u`` as a CVXPY problem."""
    import cvxpy as cp

    validate_fields(program)
    alpha = cp.Variable(len(program), name="alpha")
    bounded = np.flatnonzero(np.isfinite(program.u))  # A hard margin or a squared loss has no upper bound.
    box = [alpha >= 0] + ([alpha[bounded] <= program.u[bounded]] if len(bounded) else [])
    equality = program.A @ alpha == program.d if len(program.d) else None

    if is_factored(program):
        # Q = ZZᵀ, so αᵀQα = ‖w‖² with w = Zᵀα. Each row of that link is divided by its column's scale.
        w = cp.Variable(program.Z.shape[1], name="w")
        unscale = sparse.diags_array(1 / _link_scales(program))
        link = (unscale @ program.Z.T) @ alpha == unscale @ w
        quadratic = cp.sum_squares(w)
        if program.ridge:  # A squared loss adds a diagonal to Q.
            quadratic += cp.quad_form(alpha, cp.psd_wrap(sparse.diags_array(program.delta, format="csc")))
    else:
        w, link = None, None
        quadratic = cp.quad_form(alpha, cp.psd_wrap(program.Q))

    constraints = [constraint for constraint in (equality, link, *box) if constraint is not None]
    problem = cp.Problem(cp.Minimize(quadratic / 2 + program.p @ alpha), constraints)
    return Formulation(program, problem, alpha, equality, w, link)


def is_factored(program: Program) -> bool:
    """Whether the program is written with Z. For few and very wide rows, Q itself is the smaller form."""
    return program.linear is not None and program.linear.width <= max(len(program), 100)


def variable_count(program: Program) -> int:
    """How many variables a solver sees."""
    return len(program) + (program.linear.width if program.linear and is_factored(program) else 0)


def _link_scales(program: Program) -> Floats:
    scales = program.column_scales
    return np.where(scales > 0, scales, 1.0)


@dataclass(frozen=True, eq=False)
class Formulation:
    """A program as CVXPY objects, to solve as it is or to extend by hand.

    Attributes:
        program: What was formulated.
        problem: The CVXPY problem.
        alpha: The dual variables.
        equality: Aα = d, if the model has an intercept. Its multipliers give b.
        w: In the factored form, the dual's own variable Zᵀα. A constraint on it restricts α, and so gives
            another problem than the SVM with that constraint on its weights. For that, use ``Bounds`` or
            ``Linear`` from ``dualsvm.constraints``.
        link: In the factored form, the equality that ties w to α.
    """

    program: Program
    problem: cp.Problem
    alpha: cp.Variable
    equality: cp.Constraint | None
    w: cp.Variable | None
    link: cp.Constraint | None

    def solution(self) -> Solution:
        """The values that the last solve left in the variables and constraints."""
        if self.alpha.value is None:
            raise InputError(
                f"The variables have no values, and the problem's status is {self.problem.status}. Call "
                "form.problem.solve(), or solve a problem of your own that holds form.problem.constraints."
            )
        alpha = np.asarray(self.alpha.value, dtype=np.float64)
        multipliers = np.zeros(0) if self.equality is None else np.ravel(self.equality.dual_value)
        if self.w is None or self.link is None:
            return Solution(alpha, multipliers, self.program.weights(alpha))
        # w is both a variable and the link's multiplier. On a large column the variable is a small
        # difference of large terms, and the multiplier is the accurate one; on a small column, the reverse.
        scales = _link_scales(self.program)
        w = np.where(scales > 1, np.ravel(self.link.dual_value) / scales, np.ravel(np.asarray(self.w.value)))
        return Solution(alpha, multipliers, w)
