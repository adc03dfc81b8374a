"""A table of the optimality (KKT) conditions, row by row.

It gives each training row's α, margin and slack, and its ``role``: whether α is 0, between its bounds or at its upper
bound.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dualsvm._util import Floats, Ints, Mask
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM, build_problems
from dualsvm.estimators.problems import Problem
from dualsvm.problem import DEFAULT_TOL, Solution, with_offsets

INACTIVE, FREE, BOUNDED = "inactive", "free", "bounded"

_OTHER_DATA = "Give the X, y and sample_weight that the model was fitted on."


@dataclass(frozen=True, eq=False, repr=False)
class KKTTable:
    """The optimality conditions, with a line for each training row whose weight is above zero.

    With more than two classes, a row has a line for each problem that it is in: each pair with its class or, in
    ``LinearSVC``, each class against the rest. Print the table, or index it like an array: ``table[table.alpha > 0]``
    keeps the support vectors.

    Attributes:
        row: The row's position in the input.
        alpha: Its α. For regression, the α of the side of the tube that the row is nearer to.
        bound: The upper bound on that α.
        margin: For a classifier y f(x), which should reach 1. For regression ε − |y − f(x)|, and for a one-class model
            f(x), both of which should reach 0.
        slack: How far ``margin`` falls short of that 1 or 0, and 0 if it does not.
        role: ``"inactive"`` (α = 0), ``"free"`` (α strictly between 0 and ``bound``) or ``"bounded"`` (α at ``bound``).
        pair: Which problem the line belongs to, as a position in ``intercept_``.
        index: The index of X, if that was a data frame.
    """

    row: Ints
    alpha: Floats
    bound: Floats
    margin: Floats
    slack: Floats
    role: NDArray[np.str_]
    pair: Ints
    index: Any = None

    @classmethod
    def from_solution(cls, problem: Problem, solution: Solution) -> "KKTTable":
        """The table of any answer to ``problem``, optimal or not."""
        program = problem.program
        gradient = program.reduced_gradient(program.scores(solution.alpha, solution.w), solution.multipliers)
        if problem.classes is not None and len(program.d) == 2 and solution.half_width < 0:
            # This is ν-SVC, whose ``half_width`` is −ρ. It reports its scores divided by the margin ρ.
            gradient = gradient / -solution.half_width
        return _table(problem, problem.row_alpha(solution), gradient[: len(program) - program.sides], 0)

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, lines: slice | Ints | Mask) -> "KKTTable":
        index = lines if isinstance(lines, slice) else np.atleast_1d(lines)
        return KKTTable(**{name: column[index] for name, column in self._columns().items()}, index=self.index)

    def to_frame(self) -> pd.DataFrame:
        """The same columns in a pandas DataFrame. If X was a data frame, each line has its row's label."""
        return pd.DataFrame(self._columns(), None if self.index is None else self.index[self.row])

    def __repr__(self) -> str:
        cells = [
            [name, *(format(value, ".6g" if column.dtype.kind == "f" else "") for value in column)]
            for name, column in self._columns().items()
            if name != "pair" or self.pair.any()
        ]
        widths = [max(map(len, column)) for column in cells]
        return "\n".join("  ".join(map(str.rjust, line, widths)) for line in zip(*cells, strict=True))

    def _columns(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "index"}


def kkt_table(
    model: BaseSVM, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any
) -> KKTTable:
    """Each training row's α, margin and slack in a fitted model, and whether its α is 0, free or at its bound.

    Args:
        model: One of dualsvm's estimators, fitted.
        X: The rows that it was fitted on.
        y: Their targets.
        sample_weight: As it was given to ``fit``.
        **fit_params: Other arguments that ``fit`` had, such as ``sensitive``.

    Returns:
        A line for each row with weight above zero and, with more than two classes, for each problem that holds the row.

    Raises:
        InputError: If the data is not what the model was fitted on.
    """
    problems = build_problems(model, X, y, sample_weight, **fit_params)
    if model.record_ is None:
        raise InputError("This model was read from a file, and has no α for each training row. Fit it again.")
    if problems[0].joint_classes:
        raise InputError("Under multi_class='crammer_singer' a row has no one margin. Read alpha_ instead.")
    alphas = np.atleast_2d(model.alpha_)
    if problems[0].n_samples != alphas.shape[1] or len(problems) != len(model.intercept_):
        raise InputError(f"This data has other rows or classes than the model's. {_OTHER_DATA}")
    scores, tables, record = pair_scores(model, X), [], model.record_
    for pair, (problem, alpha) in enumerate(zip(problems, np.split(alphas, len(problems)), strict=True)):
        program, own = problem.program, slice(len(problem.program) - problem.program.sides)
        # ``wanted`` is the linear term p, in the units of the reported scores. The ν models' own p lacks a level that
        # the fit chose, so every classifier gets −1, for a margin of 1, and ν-SVR gets its fitted ε added.
        # For a conditionally semidefinite kernel, ``with_offsets`` has added a multiple of Σ d to ``program.p``. But
        # ``scores`` use the user's own kernel, so a second call with d negated takes that term out again.
        p = with_offsets(replace(program, d=-program.d)).p
        wanted = -1.0 if problem.classes is not None else p[own] + (record.epsilon or 0.0)
        score = scores[problem.rows, pair][program.point[own]]
        gradient, alpha = program.sign[own] * score + wanted, alpha[:, problem.rows]
        if record.unrefined is None and record.certificate.certified:
            size = (np.abs(score) + np.abs(wanted)).max() + abs(model.intercept_[pair])
            allowed = 1e-4 * size * alpha.max() + record.certificates[pair].rounding
            # The model is an exact optimum, which meets the KKT conditions on its training data. If ``breach``, each
            # variable's violation of complementary slackness, is beyond rounding, then the caller gave other data.
            flat, bound = alpha.ravel(), program.u[own]
            slope = gradient + program.delta[own] * flat
            breach = np.where(slope > 0, flat, -np.minimum(bound - flat, flat.max())) * slope
            if breach.max() > allowed or (flat > bound * (1 + DEFAULT_TOL)).any():
                raise InputError(f"The model is not the optimum of this data. {_OTHER_DATA}")
        tables.append(_table(problem, alpha, gradient, pair)._columns())
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return KKTTable(**columns, index=index_of(X))


def index_of(X: Any) -> Any:
    """The index of a pandas data frame or series, and None for anything else."""
    return X.index if hasattr(X, "iloc") else None


def pair_scores(model: BaseSVM, X: Any) -> Floats:
    """f(x) with a column for each problem, in the signs of the solved programs and not in scikit-learn's.

    A classifier's score is positive for the later class of a pair, or for the rest in one-vs-rest. A one-class model's
    rows on the boundary score exactly 0, even those that it counts as outliers.
    """
    return replace(model.decision_, outliers=None).scores(model._rows(X)) * model.decision_.sign


def _table(problem: Problem, alpha: Floats, gradient: Floats, pair: int) -> KKTTable:
    """The table of the problem at position ``pair``.

    ``alpha`` has shape (1, rows), or (2, rows) for the two sides of a regression's tube. ``gradient`` has the same
    entries end to end, each its variable's ``margin`` less the 1 or 0 that the margin should reach.
    """
    program, count = problem.program, len(problem.rows)
    gradient, bound = gradient.reshape(alpha.shape), program.u[:count]
    # Of a regression row's two variables, show the one with the larger α or, if they are equal, the lesser gradient.
    nearer = np.lexsort((gradient, -alpha), axis=0)[0], np.arange(count)
    alpha, gradient = alpha[nearer], gradient[nearer]
    gradient = np.where(np.abs(gradient) > 1e-12 * np.abs(gradient).max(), gradient, 0.0)
    # A solver's approximate α may be near a bound without being on it. It counts as at the bound if its distance from
    # there, relative to the largest α, is within the row's gradient, relative to the largest gradient and capped at
    # ``DEFAULT_TOL``.
    pull = np.clip(gradient / (np.abs(gradient).max() or 1.0), -DEFAULT_TOL, DEFAULT_TOL) * alpha.max()
    at_zero, at_bound = alpha <= np.maximum(pull, 0), bound - alpha <= np.maximum(-pull, 0)
    role = np.where(at_zero, INACTIVE, np.where(at_bound, BOUNDED, FREE))
    margin, slack = gradient + (problem.classes is not None), np.where(gradient < 0, -gradient, 0.0)
    return KKTTable(problem.rows, alpha, bound, margin, slack, role, np.full(count, pair))
