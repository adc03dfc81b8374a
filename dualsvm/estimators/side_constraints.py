"""From the user's constraints and regularizer to the program, and from its multipliers back to shadow prices.

``Bounds``, ``Linear`` and ``Parity`` become rows of ``G w ≥ h``. Each row is a side constraint, whose multiplier is one
more variable of the dual program. The regularizer and every ``Convex`` together become the program's convex term, a
function g(w) that is added to the primal objective.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm._util import EPS, Floats, Ints, Mask, Matrix
from dualsvm.constraints import Bounds, Constraint, Convex, Linear, Parity
from dualsvm.errors import InfeasibleError, InputError, TooLargeError, warn_caller
from dualsvm.estimators.pairs import reported_sign
from dualsvm.estimators.training import Training, label_numbers
from dualsvm.matrices import dense
from dualsvm.problem import ULPS, Program, Solution, with_side_constraints
from dualsvm.problem.terms import ConvexTerm, weight_variable, written

MOST_GROUPS = 20
"""The most distinct groups that ``sensitive`` may have for a ``Parity`` constraint.

Parity limits the gap between every pair of groups from both sides, so it adds two variables for each pair: 380 for 20
groups.
"""
_NO_LIMIT = 1e100
"""A constraint's lower or upper limit of this magnitude counts as infinite: no certified answer is so large."""


class Regularizer(Convex):
    """The ``regularizer`` parameter, wrapped so that it can travel as the last item of the list of constraints."""


@dataclass(frozen=True)
class SideConstraints:
    """How a solution's multipliers relate to the user's constraints.

    Attributes:
        shapes: The shape of each of the user's constraints' shadow prices.
        entry: For each row of ``G w ≥ h``, its place among all of those prices, laid end to end.
        factors: What each such row's multiplier, an entry of α, is multiplied by to give a price.
        term_entry: The places, among all prices, of those that belong to ``Convex`` constraints.
        term_rows: Where those prices are in ``Solution.term``, which holds the convex term's multipliers.
    """

    shapes: Sequence[tuple[int, ...]]
    entry: Ints
    factors: Floats
    term_entry: Ints
    term_rows: Ints

    def shadow_prices(self, solution: Solution) -> list[Floats]:
        """For each constraint, how much the objective falls for each unit that a limit is relaxed."""
        ends, alpha = np.cumsum([0, *(int(np.prod(shape)) for shape in self.shapes)]), solution.alpha
        prices = np.zeros(ends[-1])
        np.add.at(prices, self.entry, alpha[len(alpha) - len(self.entry) :] * self.factors)
        if solution.term is not None:
            prices[self.term_entry] = np.abs(solution.term[self.term_rows])
        return [prices[ends[k] : ends[k + 1]].reshape(shape) for k, shape in enumerate(self.shapes)]


def as_list(constraints: Any, regularizer: Any = None) -> list[Constraint]:
    """The ``constraints`` and ``regularizer`` parameters as one checked list."""
    items = [constraints] if isinstance(constraints, Constraint) else constraints or []
    if not isinstance(items, Sequence) or not all(isinstance(item, Constraint) for item in items):
        cause = "constraints must be a list of Bounds, Linear, Parity and Convex."
        raise InputError(f"{cause} Got {constraints!r} instead.")
    return [*items, *([] if regularizer is None else [Regularizer(regularizer)])]


def without_code(parameters: dict[str, Any], width: int) -> dict[str, Any]:
    """An estimator's parameters as a model file keeps them, with no Python function of w among them.

    The regularizer and each ``Convex`` become the text of the CVXPY expressions that they give for ``width`` features.
    """

    def as_text(function: Any, is_penalty: bool) -> str:
        if isinstance(function, str):
            return function
        return ", ".join(map(str, written(function, weight_variable(width), is_penalty)))

    if parameters.get("regularizer") is not None:
        parameters = parameters | {"regularizer": as_text(parameters["regularizer"], True)}
    if not any(isinstance(each, Convex) for each in as_list(parameters.get("constraints"))):
        return parameters
    items = as_list(parameters["constraints"])
    texts = [Convex(as_text(each.function, False)) if isinstance(each, Convex) else each for each in items]
    return parameters | {"constraints": texts}


def constrained(program: Program, training: Training, rows: Ints) -> tuple[Program, SideConstraints | None]:
    """``program`` with the user's constraints and regularizer added, and how to read their shadow prices.

    The user writes them for w as the model reports it. With three or more classes that is the program's −w, so they are
    multiplied by ``sign``.
    """
    if not training.constraints:
        return program, None
    sign, term_rows = reported_sign(len(training.parts)), iter(list[Ints]())
    for each in training.constraints:
        if not (training.kernel.is_linear or isinstance(each, Parity)):
            name = "A regularizer" if isinstance(each, Regularizer) else type(each).__name__
            cause = f"{name} acts on the weights w, which only kernel='linear' has."
            raise InputError(f"{cause} Parity works with any kernel.")
    if program.linear and (terms := [each for each in training.constraints if isinstance(each, Convex)]):
        w = weight_variable(training.X.shape[1])
        parts = [written(each.function, w, isinstance(each, Regularizer)) for each in terms]
        penalty = parts.pop()[0] if isinstance(terms[-1], Regularizer) else 0 * w[0]
        term = ConvexTerm.of(w, penalty, parts, program.linear.width)
        program, term_rows = replace(program, term=term.scaled(sign)), iter(term.rows)

    # A Convex has a price for each of its scalar constraints. To keep the prices in the user's order, it gets that many
    # placeholder rows in ``ranges``, with infinite limits, which add nothing to the program.
    constraints = [each for each in training.constraints if not isinstance(each, Regularizer)]
    ranges, priced = [], list[Ints]([np.zeros(0, np.intp)])
    for each in constraints:
        if isinstance(each, Convex):
            priced.append(next(term_rows))
            free = np.full(len(priced[-1]), np.inf)
            ranges.append((sparse.csr_array((len(free), training.X.shape[1])), -free, free))
        else:
            ranges.append(_range(each, training, rows))
    if not ranges:
        return program, None
    G = sign * sparse.vstack([sparse.csr_array(each[0]) for each in ranges], format="csr")
    lower, upper = (np.concatenate([each[side] for each in ranges]) for side in (1, 2))
    if (crossed := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        limits = f"a lower limit of {lower[crossed][0]:g} goes with an upper limit of {upper[crossed][0]:g}"
        raise InfeasibleError(f"The constraints contradict each other: {limits}. Relax one of them.")
    below, above = np.flatnonzero(lower > -_NO_LIMIT), np.flatnonzero(upper < _NO_LIMIT)
    factors = np.zeros(0)
    if len(limited := np.concatenate([below, above])):
        G = sparse.vstack([G[below], -G[above]], format="csr")
        h = np.concatenate([lower[below], -upper[above]])
        program, factors = with_side_constraints(program, G if program.linear else dense(G), h)
    sizes = [len(each[1]) for each in ranges]
    shapes = [() if isinstance(constraints[k], Parity) and n == 1 else (n,) for k, n in enumerate(sizes)]
    term_entry = np.flatnonzero(np.repeat([isinstance(each, Convex) for each in constraints], sizes))
    return program, SideConstraints(shapes, limited, factors, term_entry, np.concatenate(priced))


def _range(
    constraint: Bounds | Linear | Parity, training: Training, rows: Ints
) -> tuple[Matrix, Floats, Floats]:
    """The constraint as lower ≤ G w ≤ upper."""
    if isinstance(constraint, Parity):
        return _parity(constraint, training, rows)
    width, names = training.X.shape[1], training.names
    if isinstance(constraint, Bounds):
        lower = _per_column(constraint.lower, -np.inf, width, names, "Bounds' lower")
        upper = _per_column(constraint.upper, np.inf, width, names, "Bounds' upper")
        return sparse.eye_array(width), lower, upper
    G = _matrix(constraint, width, names)
    lower = _numbers(constraint.lower, -np.inf, G.shape[0], "Linear's lower", "row of G")
    return G, lower, _numbers(constraint.upper, np.inf, G.shape[0], "Linear's upper", "row of G")


def warn_of_unused_groups(constraints: list[Constraint], sensitive: Any) -> None:
    """Warn if ``sensitive`` is given without a ``Parity`` constraint.

    It is no error, since a search may pass the same ``sensitive`` to models with and without the constraint.
    """
    if sensitive is not None and not any(isinstance(each, Parity) for each in constraints):
        cause = "sensitive has no effect without a Parity constraint, so nothing limits the gap between the groups."
        warn_caller(f"{cause} Add constraints=[Parity(limit)]; Parity(np.inf) sets no limit.")


def _parity(constraint: Parity, training: Training, rows: Ints) -> tuple[Floats, Floats, Floats]:
    """Parity as −limit ≤ G w ≤ limit, where each row of G is the difference of two groups' weighted mean rows.

    For a kernel that is not linear, a row of G has instead a coefficient for each of ``rows``, which gives that
    difference in the feature space.
    """
    if not isinstance(constraint.limit, Real) or not float(constraint.limit) >= 0:
        raise InputError(f"Parity's limit must be a number, at least 0. Got {constraint.limit!r} instead.")
    if training.sensitive is None:
        cause = "Parity needs to know the groups."
        raise InputError(f"{cause} Pass sensitive=s beside X and y, with a flag or a label for each row.")
    shares = _members(training, rows) * training.row_weight[rows]
    shares /= shares.sum(axis=1, keepdims=True)
    first, second = np.triu_indices(len(shares), 1)
    directions = contrasts = shares[second] - shares[first]
    if training.kernel.is_linear:
        X = training.X[rows]
        directions = np.asarray(contrasts @ X)
        # Where two groups' means of a feature are equal, their computed difference is only rounding error, which must
        # not become a constraint.
        directions[np.abs(directions) <= ULPS * EPS * (np.abs(contrasts) @ abs(X))] = 0.0
    limits = np.full(len(directions), float(constraint.limit))
    return directions, -limits, limits


def _members(training: Training, rows: Ints) -> Mask:
    """For each group, in the order of their labels, which of ``rows`` are in it."""
    labels = np.asarray(training.sensitive)
    group = label_numbers(labels[rows]) if labels.shape == training.weight.shape else None
    if group is None:
        wanted = f"True or False, or a group's label, for each of the {len(training.weight)} rows"
        raise InputError(f"sensitive must hold {wanted}, with none missing.")
    groups = np.arange(group.max() + 1)
    if len(groups) == 1:
        raise InputError("sensitive is the same on every row in use, so Parity has no two groups to compare.")
    if len(groups) > MOST_GROUPS:
        cause = f"sensitive has {len(groups):,} groups, and the limit is {MOST_GROUPS}."
        raise TooLargeError(f"{cause} If it is a quantity, bin it.")
    return np.asarray(group == groups[:, None])


def _matrix(constraint: Linear, width: int, names: Any) -> Matrix:
    G = constraint.G
    if hasattr(G, "columns"):
        G = G.to_dict("records")
    if not sparse.issparse(G):
        if G is None or np.isscalar(G) or not len(G):
            raise InputError("Linear's G must be a matrix with a column for each feature, or one row of it.")
        one_row = hasattr(G, "items") or np.isscalar(G[0])
        rows = [G] if one_row else G
        G = np.array([_per_column(row, 0.0, width, names, "A row of Linear's G") for row in rows])
    if G.shape[1] != width or not np.isfinite(G.data if sparse.issparse(G) else G).all():
        raise InputError(f"Linear's G must have {width} columns, one for each feature, and finite entries.")
    return G


def _per_column(values: Any, absent: float, width: int, names: Any, what: str) -> Floats:
    """A number for each feature, from one number, a sequence, or a mapping by column that leaves others ``absent``."""
    if isinstance(values, Mapping) or hasattr(values, "items"):
        spread: list[Any] = [absent] * width
        for column, value in values.items():
            spread[_position(column, width, names)] = value
        values = spread
    return _numbers(values, absent, width, what, "feature")


def _position(column: Any, width: int, names: Any) -> int:
    if isinstance(column, Integral) and 0 <= int(column) < width:
        return int(column)
    if names is not None and column in list(names):
        return list(names).index(column)
    known = f"Use a position below {width}, or a DataFrame (in a Pipeline, set_output(transform='pandas'))."
    known = known if names is None else f"The columns are {', '.join(names[:20])}."
    raise InputError(f"A constraint names the column {column!r}, which X does not have. {known}")


def _numbers(values: Any, absent: float, count: int, what: str, unit: str) -> Floats:
    entries = np.asarray(values, dtype=object)
    if entries.shape in ((), (count,)):
        flat = [absent if entry is None else entry for entry in entries.ravel()]
        if all(isinstance(entry, Real) and entry == entry for entry in flat):
            return np.broadcast_to(np.array(flat, dtype=np.float64), count)
    cause = f"{what} must be one number, or {count} numbers, one for each {unit}."
    raise InputError(f"{cause} Got {values!r} instead.")
