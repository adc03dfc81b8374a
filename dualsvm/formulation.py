"""The SVM dual in CVXPY, which defines the right answer for every model.

Each CVXPY backend gets its problem from ``formulate``, for a whole program or for a working set. The built-in solvers
never call it: they solve the same program from its arrays. ``problem/program.py`` explains the symbols.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from dualsvm._util import Floats
from dualsvm.errors import InputError
from dualsvm.problem import Program, Solution, validate_fields

if TYPE_CHECKING:
    import cvxpy as cp


def formulate(program: Program, data: Any = None) -> Formulation:
    """Write ``minimise ½ αᵀQα + pᵀα subject to Aα = d, 0 ≤ α ≤ u`` as a CVXPY problem.

    With a convex term g(w) in the primal, the objective is ``½ ‖Zᵀα − s‖² + pᵀα + g*(s)``, where Q = ZZᵀ, g* is the
    conjugate of g, and s is one more variable. ``data`` can hold CVXPY parameters in place of the program's ``Q``,
    ``p``, ``u``, ``sparse_A`` and ``d``, to solve many programs of one shape.
    """
    import cvxpy as cp

    validate_fields(program)
    data = data or program
    alpha = cp.Variable(len(program), name="alpha")
    bounded = np.flatnonzero(np.isfinite(program.u))  # A hard margin or a squared loss has no upper bound.
    box = [alpha >= 0] + ([alpha[bounded] <= data.u[bounded]] if len(bounded) else [])
    equality = data.sparse_A @ alpha == data.d if len(program.d) else None
    g = _conjugate(program)

    if is_factored(program):
        # Q = ZZᵀ, so αᵀQα = ‖w‖² with w = Zᵀα. Each row of that equality is divided by its feature's scale.
        w = cp.Variable(program.Z.shape[1], name="w")
        unscale = sparse.diags_array(1 / _link_scales(program))
        link = (unscale @ program.Z.T) @ alpha - unscale @ g.s == unscale @ w
        # If the primal has ‖w‖₁ in place of ½‖w‖², the dual has a box in place of ½‖Zᵀα‖².
        quadratic = 0 if program.l1 else cp.sum_squares(w)
        box += [w <= program.l1, w >= -program.l1] if program.l1 else []
        if program.ridge:  # A squared loss adds a diagonal to Q.
            quadratic += cp.quad_form(alpha, cp.psd_wrap(sparse.diags_array(program.delta, format="csc")))
    else:
        w, link = None, None
        quadratic = cp.quad_form(alpha, cp.psd_wrap(data.Q))

    constraints = [each for each in (equality, link, *box, *g.constraints) if each is not None]
    problem = cp.Problem(cp.Minimize(quadratic / 2 + data.p @ alpha + g.value), constraints)
    return Formulation(program, problem, alpha, equality, w, link, g)


class _Conjugate(NamedTuple):
    """The conjugate g*(s) of the convex term, in CVXPY: it is the least ``value`` under ``constraints``.

    ``problem/terms.py`` derives it, and explains z and x. With no convex term, s and ``value`` are zero.
    """

    s: Any
    value: Any = 0
    constraints: tuple[Any, ...] = ()
    z: Any = None
    x: Any = None


def _conjugate(program: Program) -> _Conjugate:
    import cvxpy as cp

    term, width = program.term, program.linear.width if program.linear else 0
    if term is None:
        return _Conjugate(np.zeros(width))
    # x matters only where P is not zero. CVXPY has no empty variable, so a constant stands in for one.
    curved = np.flatnonzero(term.P.diagonal())
    z = cp.Variable(len(term.b), name="z")
    x = cp.Variable(len(curved), name="x") if len(curved) else np.zeros(0)
    gradient = cp.Constant(term.c) + term.A.T @ z + term.P[:, curved] @ x
    quadratic = cp.quad_form(x, cp.psd_wrap(term.P[curved][:, curved])) if x.size else 0
    value = quadratic / 2 + term.b @ z - term.offset
    on_t = gradient[width:] == 0 if len(term.c) > width else None
    return _Conjugate(gradient[:width], value, (on_t, *term.cones.dual_constraints(z)), z, x)


def is_factored(program: Program) -> bool:
    """Whether αᵀQα is written as ‖Zᵀα‖², which needs a linear kernel.

    With more features than variables, and over 100, Q itself is the smaller form. It is then used unless the program
    has an L1 penalty, a convex term or many equalities.
    """
    if program.linear is None:
        return False
    return program.is_extended or program.linear.width <= max(len(program), 100)


def variable_count(program: Program) -> int:
    """How many scalar variables ``formulate`` creates: α, w in the factored form, and a convex term's z and x."""
    own = 0 if program.term is None else len(program.term.b) + np.count_nonzero(program.term.P.diagonal())
    return len(program) + int(own) + (program.linear.width if program.linear and is_factored(program) else 0)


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
        equality: Aα = d, or None if the program has no equality. Its multipliers give b, except in the models of
            ``LinearSVC`` and ``LinearSVR``, whose intercept comes from a constant feature.
        w: If αᵀQα is written as ‖w‖² (the factored form, for a linear kernel), the dual's own variable Zᵀα. Otherwise
            None. A constraint on it restricts α, and so gives another problem than the SVM with that constraint on
            its weights. For that, use ``Convex`` from ``dualsvm.constraints``.
        link: In the factored form, the equality that ties w to α.
        conjugate: What a convex term on w adds to the dual.
    """

    program: Program
    problem: cp.Problem
    alpha: cp.Variable
    equality: cp.Constraint | None
    w: cp.Variable | None
    link: cp.Constraint | None
    conjugate: _Conjugate | None = None

    def solution(self) -> Solution:
        """The values that the last solve left in the variables and constraints."""
        program, g = self.program, self.conjugate
        duals = [each.dual_value for each in (self.equality, self.link) if each is not None]
        if any(value is None for value in (self.alpha.value, *duals)):
            status = self.problem.status
            cause = f"the solve ended as {status}" if status else "the problem has not been solved"
            remedy = "Call form.problem.solve(), or solve a problem that has all of form.problem.constraints."
            raise InputError(f"The variables have no values: {cause}. {remedy}")
        alpha = np.asarray(self.alpha.value, dtype=np.float64)
        multipliers = np.zeros(0) if self.equality is None else np.ravel(self.equality.dual_value)
        if self.w is None or self.link is None:
            return Solution(alpha, multipliers, program.weights(alpha))
        # At the optimum, the variable w and the multiplier of ``link`` both equal the weights. For a feature with
        # large values, the variable is a small difference of large terms, and the multiplier is more accurate. For one
        # with small values, the variable is. Under an L1 penalty, only the multiplier equals the weights.
        scales = _link_scales(program)
        w = np.ravel(self.link.dual_value) / scales
        w = w if program.l1 else np.where(scales > 1, w, np.ravel(np.asarray(self.w.value)))
        if program.term is None or g is None:
            return Solution(alpha, multipliers, w)
        x = np.r_[w, [] if g.constraints[0] is None else -np.ravel(g.constraints[0].dual_value)]
        x[program.term.P.diagonal() != 0] = g.x.value if g.x.size else 0.0
        return Solution(alpha, multipliers, w, np.r_[g.z.value, x])
