"""A user's convex term g(w) in the primal: a penalty, plus constraints, which add 0 where they hold and ∞ elsewhere.

CVXPY rewrites any such term in conic form, over x = (w, t), where t are auxiliary variables:

    g(w) = min over t of  ½ xᵀPx + cᵀx + offset    subject to    b − Ax ∈ K

K is a product of simple cones, and K* is its dual cone. In this file, K, A and b are not the SVM's kernel matrix,
equalities and intercept. The dual of the SVM needs g's conjugate, which conic duality gives from the same data:

    g*(s) = min over z and x of  ½ xᵀPx + bᵀz − offset    subject to    Px + c + Aᵀz = (s, 0),   z ∈ K*

So any pair (z, x) that meets those conditions gives an s and an upper bound on g*(s), and NumPy can check that it does.

A user gives the penalty as an estimator's ``regularizer``, and the constraints as ``Convex`` objects. Each is a
function of a CVXPY variable w.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualsvm._util import EPS, Floats, Ints, Matrix, loading
from dualsvm.errors import InputError

_EVALUATING = threading.Lock()
"""A CVXPY expression is evaluated by giving its variable a value, so only one thread may do that at a time."""


class Cones(NamedTuple):
    """The factors of K, in the order of A's rows. This is SCS's format.

    Attributes:
        zero: The number of equalities.
        nonneg: The number of inequalities.
        soc: The length of each second-order cone {(t, v): ‖v‖ ≤ t}.
        psd: The side of each semidefinite matrix. Its lower triangle is stored, times √2 off the diagonal.
        exp: The number of exponential cones, with three rows each.
        p3d: The exponent of each power cone, with three rows each.
    """

    zero: int
    nonneg: int
    soc: list[int]
    psd: list[int]
    exp: int
    p3d: list[float]

    def rows(self) -> list[Ints]:
        """For each field, the rows of A that belong to it."""
        psd = sum(side * (side + 1) // 2 for side in self.psd)
        ends = np.cumsum([self.zero, self.nonneg, sum(self.soc), psd, 3 * self.exp, 3 * len(self.p3d)])
        return np.split(np.arange(ends[-1]), ends[:-1])

    def matrices(self) -> Sequence[tuple[Ints, Floats]]:
        """For each semidefinite cone, two arrays in the shape of its matrix.

        The first has the row of A that stores each entry. The second has the factor by which the stored entry is
        multiplied: 1 on the diagonal, and √2 off it.
        """
        found, start = [], self.zero + self.nonneg + sum(self.soc)
        for side in self.psd:
            rows, upper = np.zeros((side, side), np.intp), np.triu_indices(side)
            rows[upper] = rows.T[upper] = start + np.arange(len(upper[0]))
            found.append((rows, np.where(np.eye(side), 1.0, np.sqrt(2))))
            start += len(upper[0])
        return found

    def dual_constraints(self, z: Any) -> list[Any]:
        """z ∈ K*, for a CVXPY variable z. The cones ``nonneg``, ``soc`` and ``psd`` are their own duals."""
        import cvxpy as cp

        _, nonneg, soc, _, exp, power = self.rows()
        constraints = [z[nonneg] >= 0] if self.nonneg else []
        sizes = np.array(self.soc, np.intp)
        for size in set(self.soc):  # One constraint for all cones of a size is far quicker to compile.
            heads = soc[np.cumsum(sizes) - sizes][sizes == size]
            constraints.append(cp.SOC(z[heads], z[heads + np.arange(1, size)[:, None]]))
        constraints += [cp.multiply(z[rows], 1 / factors) >> 0 for rows, factors in self.matrices()]
        if self.exp:
            constraints.append(cp.ExpCone(z[exp[::3]] - z[exp[1::3]], -z[exp[::3]], z[exp[2::3]]))
        if len(a := np.array(self.p3d)):
            constraints.append(cp.PowCone3D(z[power[::3]] / a, z[power[1::3]] / (1 - a), z[power[2::3]], a))
        return constraints

    def into_dual(self, z: Floats) -> Floats:
        """z, moved into the dual cone K*. The move is small if z is near K*, and a z in K* stays where it is."""
        (_, nonneg, soc, _, exp, power), z = self.rows(), z.copy()
        z[nonneg] = np.maximum(z[nonneg], 0.0)
        if self.soc:
            heads, tails = np.cumsum(self.soc) - self.soc, z[soc]
            tails[heads] = 0.0
            z[soc[heads]] = np.maximum(z[soc[heads]], np.sqrt(np.add.reduceat(tails**2, heads)))
        for rows, factors in self.matrices():
            values, vectors = np.linalg.eigh(np.nan_to_num(z[rows]) / factors)
            z[rows] = (vectors * np.maximum(values, 0.0)) @ vectors.T * factors
        # The dual exponential cone has u < 0 < w and v ≥ u (1 + log(w / −u)).
        u, w = np.minimum(z[exp[::3]], -1e-150), np.maximum(z[exp[2::3]], 1e-150)
        z[exp] = np.column_stack([u, np.maximum(z[exp[1::3]], u * (1 + np.log(w / -u))), w]).ravel()
        u, v, a = np.maximum(z[power[::3]], 0.0), np.maximum(z[power[1::3]], 0.0), np.array(self.p3d)
        most = (u / a) ** a * (v / (1 - a)) ** (1 - a)
        z[power] = np.column_stack([u, v, np.clip(z[power[2::3]], -most, most)]).ravel()
        return z


class TermCheck(NamedTuple):
    """What a convex term adds to a certificate.

    Attributes:
        s: The point at which the conjugate is bounded. The weights that the SVM's dual implies are Σ sign × α × φ − s.
        value: The user's penalty at w.
        conjugate: An upper bound on g*(s).
        gap: g(w) + g*(s) − sᵀw, which is zero at the optimum. It also includes |t|ᵀ|e|, where t is the auxiliary
            variables' part of x, and e is their part of Px + c + Aᵀz, which should be zero.
        rounding: How much of ``gap`` may be rounding error.
        violations: The relative breach of the user's constraints by w, and of the condition e = 0 by (z, x).
    """

    s: Floats
    value: float
    conjugate: float
    gap: float
    rounding: float
    violations: dict[str, float]


@dataclass(frozen=True, eq=False)
class ConvexTerm:
    """The term, both as the user wrote it and in conic form. The first entries of x are all of the program's w.

    Attributes:
        variable: The CVXPY variable in the user's expressions. It has no entry for an intercept's constant feature.
        penalty: A scalar CVXPY expression.
        constraints: The user's CVXPY constraints, then those that keep w in the penalty's domain.
        rows: For each of the user's ``Convex`` objects, its rows of A. Those entries of z are its multipliers.
        unit: ``variable`` is this times the program's w. It is negative where a model reports −w.
    """

    variable: Any
    penalty: Any
    constraints: list[Any]
    rows: list[Ints]
    P: Matrix
    c: Floats
    A: Matrix
    b: Floats
    offset: float
    cones: Cones
    unit: float = 1.0

    @classmethod
    def of(cls, w: Any, penalty: Any, groups: list[list[Any]], width: int) -> ConvexTerm:
        """The term for a ``penalty`` and ``groups`` of constraints on the CVXPY variable ``w``.

        Each group holds the constraints of one ``Convex``. The program has ``width`` weights. ``w`` stands for all of
        them, except the last if that belongs to the constant feature that gives the intercept.
        """
        import cvxpy as cp

        constraints = [each for group in groups for each in group]
        # The last constraint always holds. It makes sure that the conic form has all of w, and at least one row.
        problem = cp.Problem(cp.Minimize(penalty), [*constraints, np.zeros(w.size) @ w <= 1])
        try:
            data, _, inverse = problem.get_problem_data("SCS", ignore_dpp=True)
        except (ValueError, cp.SolverError) as error:
            cause = "CVXPY cannot put the regularizer or a Convex in conic form"
            raise InputError(f"{cause}: {error}") from error
        A, b, c, layout = sparse.csr_array(data["A"]), data["b"], data["c"], data["param_prob"]
        if not all(np.isfinite(each).all() for each in (A.data, b, c)):
            cause = "The regularizer or a Convex holds NaN or infinity."
            raise InputError(f"{cause} Leave out a limit that is infinite.")
        is_w = np.isin(np.arange(len(c)) - layout.var_id_to_col[w.id], np.arange(w.size))
        place = np.where(is_w, np.cumsum(is_w), width + np.cumsum(~is_w)) - 1
        reorder = sparse.eye_array(len(c) - w.size + width, format="csr")[place]
        P = sparse.csr_array(reorder.T @ data.get("P", sparse.csr_array((len(c), len(c)))) @ reorder)
        ends = zip(layout.constraints, np.cumsum([each.size for each in layout.constraints]), strict=True)
        rows = {each.id: range(end - each.size, end) for each, end in ends}
        priced = [np.array([k for each in group for k in rows.get(each.id, ())], int) for group in groups]
        cones = Cones(*(getattr(data["dims"], name) for name in Cones._fields))
        conic = P, c @ reorder, A @ reorder, b, float(inverse[-1]["offset"]), cones
        return cls(w, penalty, constraints + penalty.domain, priced, *conic)

    def holds_at_zero(self) -> bool:
        """Whether w = 0 meets all of the term's constraints, so that they cannot contradict each other."""
        return not self._evaluated(np.zeros(self.variable.size), 1.0)[1]

    def scaled(self, unit: float) -> ConvexTerm:
        """The term g(unit × w) / unit², for a program whose w is the present one's divided by ``unit``."""
        size, flip = abs(unit), np.sign(unit)
        c, b, offset = self.c / unit, self.b / size, self.offset / unit**2
        return replace(self, c=c, A=self.A * flip, b=b, offset=offset, unit=self.unit * unit)

    def split(self, point: Floats | None) -> list[Floats]:
        """The vectors z and x, from ``point``, a ``Solution.term`` that holds them end to end. None gives zeros."""
        return np.split(np.zeros(sum(self.A.shape)) if point is None else point, [len(self.b)])

    def check(self, w: Floats, point: Floats | None, typical_w: float) -> TermCheck:
        """Evaluate the user's own expressions at ``w``, and bound the conjugate from ``point``, which holds z and x.

        z is first moved into the dual cone. Violations are relative to the size of w, and ``typical_w`` takes the place
        of that size if it is larger.
        """
        z, x = self.split(point)
        z, Px = self.cones.into_dual(z), self.P @ x
        s, residual = np.split(Px + self.c + self.A.T @ z, [len(w)])
        sizes = abs(self.P) @ np.abs(x) + np.abs(self.c) + abs(self.A).T @ np.abs(z)
        conjugate = float(x @ Px / 2 + self.b @ z - self.offset)
        value, breach = self._evaluated(w, max(np.abs(w).max(), typical_w))
        gap = abs(value + conjugate - s @ w) + np.abs(residual) @ np.abs(x[len(w) :])
        terms = abs(value) + abs(self.offset) + np.abs(self.b) @ np.abs(z) + sizes[: len(w)] @ np.abs(w)
        size = max(sizes.max(), np.abs(w).max(), typical_w)
        violations = {"convex": breach, "conjugate": float(np.abs(residual).max(initial=0) / size)}
        return TermCheck(s, value, conjugate, float(gap), float(8 * EPS * terms), violations)

    def _evaluated(self, w: Floats, size: float) -> tuple[float, float]:
        """The penalty at ``w``, and the worst breach of a constraint.

        A breach is relative to the values that the constraint's two sides take at ``w``, and at another point
        about ``size`` away. So multiplying a constraint by a tiny number does not hide its breach.
        """
        own = self.unit * w[: self.variable.size]
        if not np.isfinite(own).all():
            return np.inf, np.inf
        sizes = np.full(len(self.constraints), 1e-300)
        with _EVALUATING, np.errstate(all="ignore"):
            for point in (own + abs(self.unit) * size * (1 + np.sin(np.arange(len(own)) ** 1.5) / 2), own):
                self.variable.value = point
                for k, constraint in enumerate(self.constraints):
                    sides = np.hstack([np.ravel(arg.value) for arg in constraint.args])
                    sizes[k] = max(sizes[k], np.abs(np.nan_to_num(sides, posinf=0)).max())
            breaches = [np.max(constraint.violation()) for constraint in self.constraints]
            value = float(np.sum(self.penalty.value)) / self.unit**2
        return value, float(np.max(breaches / sizes, initial=0))


def written(function: Callable[[Any], Any] | Any, w: Any, is_penalty: bool) -> list[Any]:
    """Call the user's ``function`` on the CVXPY variable ``w``, and check that the result is convex and uses only w.

    A regularizer (``is_penalty``) gives a list with one scalar expression, and a ``Convex`` a list of constraints.
    """
    import cvxpy as cp

    name = "regularizer" if is_penalty else "Convex"
    example = "lambda w: cp.norm1(w)" if is_penalty else "lambda w: [cp.norm2(w) <= 1]"
    if not callable(function):
        stored = " A model file keeps only its text: set it again." if isinstance(function, str) else ""
        cause = f"A {name} needs a function of w, such as {example}."
        raise InputError(f"{cause} Got {function!r} instead.{stored}")
    try:
        result = function(w)
    except Exception as error:  # CVXPY raises a plain Exception if a NumPy function is applied to w.
        cause = f"The {name} fails on w, which is a CVXPY variable of shape {w.shape}"
        raise InputError(f"{cause}: {str(error).strip()}") from error
    if is_penalty and isinstance(result, int | float):
        result = cp.Constant(result)
    items = list(result) if isinstance(result, Sequence) and not is_penalty else [result]
    for item in items:
        if not isinstance(item, cp.Expression if is_penalty else cp.Constraint):
            kind = "one CVXPY expression" if is_penalty else "CVXPY constraints"
            raise InputError(f"A {name} must return {kind}, as {example} does. Got {item!r} instead.")
        others = [each for each in item.variables() if each is not w]
        if isinstance(item, cp.FiniteSet) or any(each.integer_idx or each.boolean_idx for each in others):
            fault = "uses an integer variable, so it is not convex. Relax it, as cp.norm1(w) relaxes a count"
        elif others:
            fault = f"uses the variable {others[0].name()}. It may use only the w that it is given"
        elif unset := [each for each in item.parameters() if each.value is None]:
            fault = f"uses the parameter {unset[0].name()}, which has no value. Give it one"
        elif is_penalty and (item.size != 1 or item.is_complex()):
            fault = f"has the shape {item.shape}, and must be one real number. Sum it with cp.sum"
        elif not (item.is_convex() if is_penalty else item.is_dcp()):
            fault = "is not convex by CVXPY's rules (DCP). Write it with convex atoms, such as cp.norm1 or cp.square"
        else:
            continue
        raise InputError(f"The {name} {str(item)[:200]} {fault}.")
    return items


def weight_variable(width: int) -> Any:
    """The CVXPY variable that a user's functions are given."""
    with loading:
        import cvxpy as cp

    return cp.Variable(width, name="w")
