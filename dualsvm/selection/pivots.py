"""The optimum without one row, updated from the full optimum by block principal pivoting.

In the signed variables β = sign × α, the reduced gradient is g = Kβ + q + b, where q = sign × p is the program's linear
term and b the intercept. At the full optimum a free variable, which is strictly between its bounds, has g = 0. Every
other variable has β at a bound. Call the quantity that is fixed the variable's input: g if it is free, and β if it is
at a bound. Call the other quantity its output.

Once the free variables' KKT system has been inverted, every output is a known linear function of the inputs. Leaving
out a row moves only a few variables between free and bounded, so each left-out row needs only small linear systems in
those variables. This is over ten times quicker than a warm-started solve. Each result is certified, and a row whose
pivots fail is left to the solver. ``points`` are the rows to leave out, as indices into the kernel matrix K, and u is
the upper bound on α.
"""

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Mask
from dualsvm.problem import Batch, Program, Solution, Solutions, certify_batch
from dualsvm.solve.presolve import Merge

_MOST_ROUNDS = 12
"""The most rounds of pivots for one left-out row. A row that needs more is left to a solver, since its pivots are
cycling or the solver would be quicker.
"""
_MOST_CHANGED = 128
"""The most variables that may switch between free and bounded for one left-out row, before it is left to a solver."""
_NEGLIGIBLE = 1e-11
"""A reduced gradient below this share of the decision values' scale, ``Program.score_scale``, is rounding error. It
does not move a variable off its bound.
"""
_EXACT_GAP = 1e-10
"""The largest relative duality gap that a result of the pivots may have, beyond rounding. A row with more is left to a
solver. The limit is far below the usual ``tol``, since no later step makes these results more exact.
"""
_INSIDE = 1e-8
"""A free variable makes the intercept b unique only if it is this far from both bounds, as a share of the largest α. If
the model has an intercept and no variable is that far inside, the row is left to a solver.
"""


class Pivots:
    """The inverted KKT system of a dual program's optimum.

    Every α must have a finite upper bound. The program has either the intercept's equality Σ β = 0, or no equality.

    Raises:
        LinAlgError: If the free variables' system is singular.
    """

    def __init__(self, program: Program, solution: Solution, tol: float) -> None:
        merge = Merge(program)  # Copies of a row would make the system singular.
        own, count, alpha = merge.program, len(merge.program), merge.totals(solution.alpha)
        self._program, self._own, self._multipliers, self._tol = program, own, solution.multipliers, tol
        self._merged = np.arange(count) if merge.merged is None else merge.merged
        self._beta, self._free = own.sign * alpha, own.is_free(alpha)
        # The intercept is one more variable, which is always free. So ``table`` starts as the KKT matrix: K, bordered
        # by ones if there is an equality. It is then pivoted on the free variables, ``basic``.
        size = count + len(own.d)
        table = np.pad(own.points.block(own.point), (0, len(own.d)), constant_values=1.0)
        table[count:, count:] = 0.0
        gradient = table[:count] @ np.append(self._beta, solution.multipliers) + own.sign * own.p
        self._gradient, self._noise = np.where(self._free, 0.0, gradient), _NEGLIGIBLE * own.score_scale
        basic = np.append(np.flatnonzero(self._free), np.arange(count, size))
        inverse = np.linalg.inv(table[np.ix_(basic, basic)])
        solved = inverse @ table[basic]
        table -= table[basic].T @ solved
        table[basic], table[:, basic] = solved, -solved.T
        table[np.ix_(basic, basic)] = inverse
        self._effects = table[:count]
        """Row i is the change in every variable's output, and then in b, for a unit change in variable i's input."""

    @np.errstate(all="ignore")
    def without(self, points: Ints) -> tuple[Ints, Floats, Floats]:
        """Leave out each of ``points`` in turn.

        Returns:
            Those of ``points`` whose optimum was found and certified and, for each, the change in its own decision
            value ⟨w, φ⟩ + b, and ‖Δw‖².
        """
        program = self._program
        settled, alpha, multipliers, score, squared_move = self._pivoted(points)
        if not len(points := points[settled]):
            return points, score, squared_move
        is_kept = program.point != points[:, None]
        starts, d = np.append(0, np.cumsum(is_kept.sum(axis=1))), np.tile(program.d, (len(points), 1))
        reduced = Batch(program.subset(np.nonzero(is_kept)[1]), starts, d)
        proofs = certify_batch(reduced, Solutions(alpha[is_kept], multipliers), self._tol)
        proven = proofs.certified & (proofs.difference <= _EXACT_GAP * proofs.scale + proofs.rounding)
        return points[proven], score[proven], squared_move[proven]

    def _pivoted(self, points: Ints) -> tuple[Mask, Floats, Floats, Floats, Floats]:
        """Pivot for all of ``points`` at once. Row k of each working array is for the program without ``points[k]``.

        Returns:
            A mask of the points that reached an optimum with a unique b and, for those, α, the multipliers (b, if any),
            the change in the point's own decision value, and ‖Δw‖².
        """
        program, own, count = self._program, self._own, len(self._own)
        case, gone = np.nonzero(program.point == points[:, None])
        u = np.tile(own.u, (len(points), 1))
        np.subtract.at(u, (case, self._merged[gone]), program.u[gone])
        low, high = np.minimum(own.sign * u, 0.0), np.maximum(own.sign * u, 0.0)
        beta, free = self._beta.clip(low, high), self._free & (u > 0)
        change, settled = np.zeros((len(points), self._effects.shape[1])), np.zeros(len(points), dtype=bool)
        going = np.arange(len(points))
        for _ in range(_MOST_ROUNDS):
            if not len(going):
                break
            least, most, was_free = low[going], high[going], free[going]
            reached, change[going] = self._face_optimum(beta[going], was_free)
            beta[going] = inside = np.minimum(np.maximum(reached, least), most)
            gradient = self._gradient + change[going, :count]
            can_rise = (gradient < -self._noise) & (inside < most)
            can_gain = can_rise | ((gradient > self._noise) & (inside > least))
            free[going] = is_free = (was_free & (inside == reached)) | (~was_free & can_gain)
            settled[going] = is_done = (is_free == was_free).all(axis=1)
            going = going[~is_done & (np.count_nonzero(is_free != self._free, axis=1) <= _MOST_CHANGED)]
        if len(own.d):
            settled &= np.minimum(beta - low, high - beta).max(axis=1) > _INSIDE * np.abs(beta).max(axis=1)
        score = np.zeros(len(points))
        score[case] = change[case, self._merged[gone]]
        beta, change = beta[settled], change[settled]
        alpha = (np.abs(beta) / u[settled])[:, self._merged] * program.u
        squared_move = np.einsum("ij,ij->i", beta - self._beta, change[:, :count]).clip(0)
        return settled, alpha, self._multipliers + change[:, count:], score[settled], squared_move

    def _face_optimum(self, beta: Floats, free: Mask) -> tuple[Floats, Floats]:
        """For each row of ``beta``, the best β if the variables in ``free`` move without bounds and the rest are held.

        ``free`` has the same shape as ``beta``. The second result is the change from the full optimum in each
        variable's g, followed by the change in b.
        """
        count, moved = len(self._own), beta - self._beta
        is_swapped = free != self._free
        has_input = is_swapped | (~free & (moved != 0))
        # Each row of ``beta`` has a linear system in the variables whose input changes. The systems are padded to one
        # size, so that one call solves them all. The padding's unknowns are zero.
        width = max(int(np.count_nonzero(has_input, axis=1).max()), 1)
        chosen = np.argsort(~has_input, axis=1, kind="stable")[:, :width]
        place = np.arange(len(beta))[:, None], chosen
        wanted = np.where(free[place], -self._gradient[chosen], moved[place]) * has_input[place]
        effects = self._effects[chosen[:, None, :], chosen[:, :, None]]
        system = np.where(is_swapped[place][:, :, None], effects, np.eye(width))
        diagonal = np.einsum("kii->ki", system)
        # A tiny addition to the diagonal keeps one singular system from failing the whole call. That system's answer
        # then fails the certificate.
        diagonal += is_swapped[place] * (1e-15 * np.abs(diagonal) + 1e-30)
        inputs = np.linalg.solve(system, wanted[:, :, None])[:, :, 0]
        layout = inputs.ravel(), chosen.ravel(), width * np.arange(len(beta) + 1)
        change = sparse.csr_array(layout, (len(beta), count)) @ self._effects
        reached = np.where(free & self._free, self._beta + change[:, :count], beta)
        is_freed = is_swapped[place] & free[place]
        reached[place] = np.where(is_freed, self._beta[chosen] + inputs, reached[place])
        change[:, :count] *= ~self._free
        change[place] += inputs * self._free[chosen]
        return reached, change
