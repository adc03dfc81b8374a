"""The ``dcd`` backend's method for an L1 penalty with a squared loss: proximal Newton steps on working sets.

    primal:  minimise  penalty × ‖w‖₁ + Σ max(0, −r)² / (2δ),   r = Zw + p
    dual:    maximise  −pᵀα − ½ Σ δα²   subject to   ‖Zᵀα‖∞ ≤ penalty,   α ≥ 0

Z is X with each row times its sign, and p is the dual's linear term, which is −1 for a classifier. So r is negative
where a row falls short of its margin. δ = 1 / (2C × the row's sample weight). ``penalty`` is ``program.l1``, which is 1
unless the program has been rescaled.

Each step takes the rows that fall short of their margin at the current w, on which the loss is a plain sum of squares.
It also takes a working set of columns: those where w is not zero, and those that most violate |Zᵀα| ≤ penalty at
α = max(0, −r) / δ. That leaves a lasso problem, which ``lasso.pxi`` solves by coordinate descent (Yuan, Ho and Lin,
2012). A sweep visits each column once, and every few sweeps are extrapolated by Anderson's method (Bertrand and
Massias, 2021). The method stops on the duality gap.
"""

import numpy as np

from dualsvm._util import EPS, Floats, Ints, loops
from dualsvm.backends.base import Answer, Request
from dualsvm.backends.newton import SECONDS_PER_ENTRY
from dualsvm.matrices import Rows
from dualsvm.problem import Program, Solution

_HISTORY = 6
"""The number of sweeps between two of Anderson's extrapolations. Those sweeps and an extrapolation are one round."""
_MOST_ROUNDS = 50
"""The most rounds for one lasso problem. A step that uses them all counts as a stall.

After three stalls ``proximal_newton`` gives up, since the ``alm`` backend is then the better method.
"""


def proximal_newton(program: Program, data: Rows, request: Request) -> Answer:
    """Step until the relative gap is within ``request.accuracy``, a limit is reached, or three steps have stalled.

    ``data`` is the program's X, in the form that compiled code reads.
    """
    assert program.linear is not None
    X, delta, penalty, w = program.linear.X, program.delta, program.l1, np.zeros(program.linear.width)
    r, steps, work, stalls = program.p, 0, 0.0, 0

    def objective(w: Floats, r: Floats) -> float:
        return float(penalty * np.abs(w).sum() + np.minimum(r, 0.0) ** 2 @ (0.5 / delta))

    while True:
        alpha = np.maximum(-r, 0.0) / delta
        pull, value = np.asarray(program.weights(alpha)), objective(w, r)
        # ``pull`` is Zᵀα. As in the final check of an answer, the gap is that of α scaled down until it is feasible.
        # ``shrink`` is the share of α that this scaling removes.
        shrink = 1 - penalty / max(np.abs(pull).max(), penalty)
        gap = np.abs(penalty * np.abs(w) - w * pull).sum() / (value or 1.0) + shrink
        is_done, at_limit = gap <= request.accuracy, request.is_at_limit(steps)
        request.report(min(gap, 1.0))
        if is_done or at_limit or stalls >= 3 or work > request.work:
            # After three stalls the work is reported as infinite, so that the caller next tries a backend that is not
            # first-order.
            solution, work = Solution(alpha, np.zeros(0), w), np.inf if stalls >= 3 else work
            return Answer(solution, is_done, steps, at_limit and not is_done, work=work)

        excess, used = np.abs(pull) - penalty, int(np.count_nonzero(w))
        worst = max(excess.max(), np.abs(pull - penalty * np.sign(w))[w != 0].max(initial=0))
        size = min(max(2 * used, 100), used + int(np.sum((excess > -0.02 * penalty) & (w == 0))))
        columns = np.sort(np.argpartition(np.where(w != 0, -np.inf, -excess), size - 1)[:size])
        rows, scale = np.flatnonzero(r < 0), program.sign / np.sqrt(delta)
        place = np.bincount(columns, np.arange(1, size + 1), len(w)).astype(np.intp) - 1
        B, norms = _block(data, program.point[rows].astype(np.intp), place, scale[rows])
        target = max(min(0.1, gap) * worst, 0.1 * request.accuracy * penalty)
        found, rounds = _lasso(B, norms, penalty, w[columns], r[rows] / np.sqrt(delta[rows]), target)
        entries = (2 * _HISTORY * rounds + 10) * B.values.size + 3 * X.size
        work += SECONDS_PER_ENTRY * entries + 1e-4 * rounds
        del B

        # The lasso problem left out the rows that met their margin. They can fall short of it along the step, so the
        # step is halved until the true objective does not rise.
        move, length = np.bincount(columns, found - w[columns], len(w)), 1.0
        change = program.sign * (X @ move)[program.point]
        while length > 1e-9 and objective(w + length * move, r + length * change) > value * (1 + 16 * EPS):
            length /= 2
        w, r, steps = w + length * move, r + length * change, steps + 1
        stalls += rounds == _MOST_ROUNDS or length <= 1e-9 or steps > 200


def _block(X: Rows, rows: Ints, place: Ints, scale: Floats) -> tuple[Rows, Floats]:
    """A block of X, transposed so that each of its columns is one of the ``Rows``, and those columns' squared lengths.

    The block has the given ``rows``, each times its ``scale``. Column j of X is its column ``place[j]``, or is left out
    if that is negative. Compiled code gathers it, since SciPy's indexing would hold two copies at once.
    """
    counts, norms = np.zeros(place.max() + 1, np.intp), np.zeros(place.max() + 1)
    no_room = Rows(counts, counts, np.zeros(0, np.uint32), np.zeros(0))
    loops.gather_columns(X, rows, scale, place, no_room, norms)
    starts, entries = np.cumsum(counts) - counts, counts.sum()
    columns = Rows(starts, starts.copy(), np.empty(entries, np.uint32), np.empty(entries))
    loops.gather_columns(X, rows, scale, place, columns, norms)
    return columns, norms


def _lasso(
    columns: Rows, norms: Floats, penalty: float, w: Floats, residual: Floats, target: float
) -> tuple[Floats, int]:
    """Minimise ½ ‖residual‖² + penalty × ‖w‖₁ from the given ``w``, until no KKT violation is above ``target``.

    The residual is Bw less a fixed vector, where B has the ``columns``, whose squared lengths are ``norms``. Returns
    the weights and the number of rounds, which is ``_MOST_ROUNDS`` if it gave up.
    """
    weights, residuals = np.tile(w, (_HISTORY + 1, 1)), np.tile(residual, (_HISTORY + 1, 1))
    for rounds in range(1, _MOST_ROUNDS + 1):
        if loops.lasso_sweeps(columns, norms, penalty, weights, residuals) <= target:
            return weights[-1], rounds
        # Anderson's extrapolation mixes this round's iterates, with the ``shares`` that make their successive
        # differences cancel best. The next round starts from that mix or, if its objective is worse, the last iterate.
        differences = np.diff(weights, axis=0) * np.sqrt(norms)
        gram = differences @ differences.T
        shares = np.linalg.solve(gram + 1e-12 * np.trace(gram) * np.eye(_HISTORY), np.ones(_HISTORY))
        weights[0], residuals[0] = shares @ weights[1:] / shares.sum(), shares @ residuals[1:] / shares.sum()
        mixed, last = (residuals[k] @ residuals[k] / 2 + penalty * np.abs(weights[k]).sum() for k in (0, -1))
        if not mixed < last * (1 + 4 * EPS):
            weights[0], residuals[0] = weights[-1], residuals[-1]
    return weights[-1], _MOST_ROUNDS
