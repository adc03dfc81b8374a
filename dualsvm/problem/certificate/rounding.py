"""Bounds on float64's rounding errors, computed from the sizes in a given program and answer.

Each variable of a program has a point φ, which is its row in the kernel's feature space, and w = Σ sign × α × φ. A
variable's score is ⟨w, φ⟩, without the intercept.
"""

import numpy as np

from dualsvm._util import EPS, Floats
from dualsvm.matrices import row_products, take_rows
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.program import Program

ULPS = 8
"""The error allowed to a sum, in units in the last place of the sum of its terms' magnitudes."""


def weight_error(program: Program, alpha: Floats) -> Floats:
    """For a linear kernel, the error in each entry of w when it is summed from α.

    Only Σ|α| matters, so ``alpha`` may be that sum.
    """
    return ULPS * EPS * float(np.abs(alpha).sum()) * _column_reach(program)


def score_error(program: Program, alpha: Floats, w: Floats | None) -> Floats | float:
    """The error in ⟨w, φ⟩ at each variable's point, as ``Program.scores`` computes it."""
    if program.linear is not None and w is not None:
        # Adding w's own error to |w| keeps this bound above zero when w is zero.
        return float(ULPS * EPS * _column_reach(program) @ (np.abs(w) + weight_error(program, alpha)))
    lengths = np.sqrt(np.abs(program.points.diagonal))[program.point]
    return np.asarray(ULPS * program.points.roundoff * (np.abs(alpha) @ lengths) * lengths)


def batch_score_error(batch: Batch, solutions: Solutions, at_stake: Floats) -> Floats:
    """The error in each variable's score ⟨w, φ⟩, from that row's own size, so that one huge row inflates no other's.

    For a linear kernel, a quick bound that is the same for all rows of a program comes first. ``at_stake`` is the size
    of each variable's reduced gradient. A smaller error cannot change that gradient's sign, so a variable keeps the
    quick bound if it is below ``at_stake``. The others get a bound from their own row.
    """
    variables, w = batch.variables, solutions.w
    if variables.linear is None or w is None:
        lengths = np.sqrt(np.abs(variables.points.diagonal))[variables.point]
        weighted = batch.spread_out(batch.sum(np.abs(solutions.alpha) * lengths))
        return np.asarray(ULPS * variables.points.roundoff * weighted * lengths)
    error = np.full(len(variables), batch.spread_out(ULPS * EPS * np.abs(w) @ _column_reach(variables)))
    close = np.flatnonzero(error >= at_stake)
    rows = take_rows(variables.linear.magnitudes, variables.point[close])
    error[close] = ULPS * EPS * row_products(rows, np.abs(w), batch.owner[close])
    return error


def _column_reach(program: Program) -> Floats:
    """The largest magnitude of each feature."""
    assert program.linear is not None
    reach = program.linear.reach
    # A side constraint can reach a column where the data is all zero.
    return np.where(reach > 0, reach, reach.max() or 1.0) if program.sides else reach
