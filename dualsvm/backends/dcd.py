"""Dual coordinate descent as a backend, for a linear kernel with any number of features. It forms no entry of K.

The sweeps over the variables are compiled (``dcd.pxi``), and this module decides when to stop. The number of sweeps
grows with C‖x‖², so where they converge slowly, or where Newton's method is known to be quicker, ``newton.py`` takes
over. An L1 penalty goes to ``lasso.py``.

A program is the dual QP  min ½ αᵀQα + pᵀα  subject to  Aα = d, 0 ≤ α ≤ u, and a batch is several of them over the same
X. A squared loss adds δ to Q's diagonal, and a score is ⟨w, x⟩. The equalities Aα = d are met by an augmented
Lagrangian, with the penalty parameter ρ. A side constraint is a user's constraint ⟨g, w⟩ ≥ h: it adds g to X as one
more row, whose variable has no upper bound and is in no equality.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualsvm._util import EPS, Floats, Ints, in_parallel, loops, tuning
from dualsvm.backends.base import Answer, Answers, CompiledBackend, Costs, Kind, Request
from dualsvm.backends.lasso import proximal_newton
from dualsvm.backends.newton import SECONDS_PER_ENTRY, newton, objective_scale, suits_newton
from dualsvm.matrices import Rows
from dualsvm.problem import Batch, Program, Solution

_SWEEP_ENTRIES = 20_000
"""The work charged for the Python around each call of the compiled sweeps, as a number of entries of X read."""
_FEW_WEIGHTS = 2**24
"""A limit on the number of weights, programs × features, that a batch's answers hold.

If there are more than this, and more than X has entries, each w is dropped to save memory, and later steps work from α.
Programs with no equality always keep their w.
"""
_TOO_MANY = f"more than {tuning.DCD_MOST_REFINED} {{}}, and an exact solve would cost more than the fit"
"""The reason given for skipping refinement, the later step that would take an answer to the exact optimum.

Its placeholder takes the things of which there are too many.
"""


class CoordinateDescent(CompiledBackend):
    name = "dcd"
    kind = Kind.DESCENT
    costs = Costs(startup=0.003)
    takes_extended = True

    def refusal(self, program: Program) -> str | None:
        if program.term or (program.l1 and (program.sides or len(program.d) or not program.ridge)):
            return "it takes no regularizer or Convex, and an L1 penalty only on its own; use alm or a CVXPY solver"
        return self.unusable() or (None if program.linear is not None else "it needs a linear kernel")

    def cost(self, program: Program, size: int) -> float:
        """The expected seconds for a program like ``program``, with ``size`` variables.

        The number of sweeps grows with C‖x‖², but levels off when the features are so many that the data is nearly
        separable.
        """
        is_refused = program.is_extended and (self.refusal(program) or not program.l1)
        if (linear := program.linear) is None or is_refused:
            return math.inf
        if program.l1:
            return 1e-3 + 1e-8 * size * linear.filled
        each_pass = size * (2e-8 + linear.filled * (2e-9 if sparse.issparse(linear.X) else 7e-10))
        if suits_newton(program, size):
            return 1e-5 + 1e-7 * size + 5e-11 * size * linear.filled**2
        length = float(linear.diagonal.mean())
        stiffness = program.typical_bound * length / program.typical_sizes[1] if length else 0.0
        sweeps = 60 * (1 + stiffness) if program.is_low_rank else min(15 * (1 + stiffness), 100)
        return self.costs.startup + sweeps * each_pass

    def batch_cost(self, batch: Batch, matrix_rows: int) -> float:
        if batch.variables.linear is None or batch.variables.hard.any():
            return math.inf
        return self.cost(batch.scale_summary, int(batch.starts[1]))

    def solve_batch(self, batch: Batch, request: Request) -> Answers:
        variables, linear = batch.variables, batch.variables.linear
        assert linear is not None
        by_newton, rows = suits_newton(variables, len(variables) // len(batch)), Rows.of(linear.X)
        keeps_w = len(batch) * linear.width <= max(_FEW_WEIGHTS, linear.X.size) or not batch.d.size
        is_wide = not variables.is_low_rank and (sparse.issparse(linear.X) or variables.ridge > 0)

        def solve_one(position: int) -> Answer:
            span, program = batch.span(position), batch.variables_of(position)
            if program.l1:
                answer = proximal_newton(program, rows, request)
                used = np.count_nonzero(np.asarray(answer.solution.w))
                if used > tuning.DCD_MOST_REFINED:
                    answer.unrefined = _TOO_MANY.format("weights are not zero")
                return answer
            guess = None if request.guess is None else np.clip(request.guess[span], 0.0, program.u)
            if by_newton:
                warm = None if guess is None else Solution(guess, np.zeros(0), program.weights(guess))
                answer = newton(program, rows, request, Answer(warm, False) if warm else None)
            else:
                answer = _Descent(program, rows, guess, request.seed).run(request)
                if not (answer.claims_optimal or answer.at_limit or answer.work >= request.work):
                    answer = newton(program, rows, request, answer)
            if is_wide and program.is_free(answer.solution.alpha).sum() > tuning.DCD_MOST_REFINED:
                answer.unrefined = _TOO_MANY.format("support vectors of wide data are off their bounds")
            return answer if keeps_w else replace(answer, solution=replace(answer.solution, w=None))

        if linear.X.size < tuning.DCD_THREAD_ENTRIES:
            return Answers.of(list(map(solve_one, range(len(batch)))))
        return Answers.of(in_parallel(solve_one, range(len(batch))))


class Variables(NamedTuple):
    """A program's data, as the compiled sweeps read it.

    Attributes:
        point: Each variable's row of X.
        group: Each variable's equality, as a position in ``Iterate.shift``. The last position stands for none.
        curvature: Q's diagonal, without the intercept's constant feature, plus the ρ of the variable's group.
        rho: ρ for each group.
    """

    point: Ints
    group: Ints
    sign: Floats
    p: Floats
    u: Floats
    delta: Floats
    curvature: Floats
    rho: Floats


class Iterate(NamedTuple):
    """What a sweep changes.

    Attributes:
        shift: What is added to the scores of each equality's variables: its multiplier, plus ρ × ``excess``. One more
            entry, which stays zero, serves the variables in no equality.
        excess: Aα − d. If a constant feature stands in for the intercept, it is Σ sign × α over the training rows.
        order: The indices of the variables, in the order of the sweep. Those that shrinking has kept come first.
        random: The state of the generator that shuffles them.
    """

    alpha: Floats
    w: Floats
    shift: Floats
    excess: Floats
    order: Ints
    random: Ints


class _Descent:
    """A program and the current iterate.

    As in LIBLINEAR, a constant feature of value ``intercept_scaling`` may stand in for the intercept b. That feature
    would add its square to each entry of Q's diagonal, and so shorten every step. So the sweeps skip it, and meet the
    equality Σ sign × α = b / intercept_scaling² instead, with b as its multiplier. ``_give`` is 1 / intercept_scaling²
    in that case, and otherwise zero.
    """

    def __init__(self, program: Program, rows: Rows, guess: Floats | None, seed: int) -> None:
        assert program.linear is not None
        self._program, self._rows, constant = program, rows, program.intercept_scaling
        is_data = program.is_data
        # The constant feature is the last entry of each training row, so ending the row one entry early skips it. The
        # rows of side constraints, which are X's last ``directions`` rows, keep their full length.
        if constant:
            is_row_of_data = np.arange(len(rows.ends)) < len(rows.ends) - program.linear.directions
            self._rows = rows._replace(ends=rows.ends - is_row_of_data)
        # The last group is that of the variables in no equality, and has ρ = 0.
        group = is_data - 1 if constant else program.equality.astype(np.intp)
        lengths = np.maximum(program.points.diagonal[program.point] - is_data * constant**2, 0.0)
        self._length, (size, self._score) = float(lengths.mean()), program.typical_sizes
        self._give = constant**-2 if constant else 0.0
        # ρ is normally a share of the mean ‖x‖². At a tiny C, Aα − d is tiny too, so the second argument of ``max``
        # raises ρ until the multiplier can cross the scores' range in a few sweeps.
        rho = max(tuning.DCD_PENALTY * self._length, self._score / (size * len(program)))
        self._rho = np.append(np.full(1 if constant else len(program.d), 1 / (1 / rho + self._give)), 0.0)
        curvature = np.maximum(lengths + program.delta + self._rho[group], EPS**2 * self._length)
        floats = (np.array(each, np.float64) for each in (program.sign, program.p, program.u, program.delta))
        point, (sign, p, u, delta) = np.array(program.point, np.intp), floats
        self._variables = Variables(point, group % len(self._rho), sign, p, u, delta, curvature, self._rho)
        alpha = np.zeros(len(program)) if guess is None else guess
        w = np.zeros(program.linear.width) if guess is None else np.asarray(program.weights(alpha))
        totals = program.sign @ (alpha * is_data) if constant else program.totals(alpha) - program.d
        excess, state = np.append(totals, 0), np.array([seed + 1], np.uint64)
        self._at = Iterate(alpha, w, self._rho * excess, excess, np.arange(len(program)), state)

    def run(self, request: Request) -> Answer:
        """Sweep until the gap is within the accuracy, a limit is reached, or the gap falls too slowly.

        A sweep estimates the gap only from the variables that shrinking has kept. So now and then a check measures the
        true gap, by a pass over all variables that moves none. Work is counted in entries of X read.
        """
        at, size, sweeps, work = self._at, len(self._program), 0, 0.0
        count, margin, wanted = size, math.inf, math.inf
        checked_work, checked_shift, mark_work, mark_gap = 0.0, at.shift.copy(), 0.0, math.inf
        full = size * (self._rows.values.size / len(self._rows.ends) + 12) + _SWEEP_ENTRIES
        patience = full * tuning.DCD_PATIENCE[bool(self._program.ridge)]
        shrink = tuning.DCD_SHRINK_MARGIN * request.shrinking
        sweep = partial(loops.dcd_sweeps, self._rows, self._variables, at, shrink, self._give)
        while True:
            limit = 1 if sweeps < 2 else min((request.max_iter or 2**30) - sweeps, 2**30)
            taken, read, count, slack, worst, breach = sweep(count, margin, tuning.DCD_RELAXATION, limit)
            sweeps, work = sweeps + taken, work + read + _SWEEP_ENTRIES
            margin = shrink * worst if shrink else math.inf
            if sweeps <= 2 or count == size:
                scale = objective_scale(self._program, self._solution())
            running = self._gap(slack, breach, scale)
            at_limit = request.is_at_limit(sweeps)
            is_due = running <= max(wanted, request.accuracy) or work > checked_work + patience / 2
            # The variables that shrinking set aside may be wrong once the multipliers in ``shift`` have moved by over
            # four times ``worst``, the largest projected gradient. So all variables are then checked.
            is_due |= work > checked_work + 2 * full and np.abs(at.shift - checked_shift).max() > 4 * worst
            if not (is_due or at_limit) or (sweeps == 1 and not at_limit):
                wanted = min(wanted, running * tuning.DCD_CHECK_CUT) if sweeps == 1 else wanted
                continue
            at.order[:], scale = np.arange(size), objective_scale(self._program, self._solution())
            _, read, count, slack, _, breach = sweep(size, margin, 0.0, 1)
            gap, work = self._gap(slack, breach, scale), work + read
            checked_work, checked_shift, wanted = work, at.shift.copy(), gap * tuning.DCD_CHECK_CUT
            request.report(min(gap, 1.0))
            if gap < mark_gap / 10:
                mark_work, mark_gap = work, gap
            is_slow = work > mark_work + patience or not math.isfinite(slack)
            is_done, seconds = gap <= request.accuracy, work * SECONDS_PER_ENTRY
            if is_done or at_limit or is_slow or seconds > request.work:
                return Answer(self._solution(), is_done, sweeps, at_limit and not is_done, work=seconds)

    def _residual(self) -> Floats:
        """Each equality's left side less its right: Aα − d, or Σ sign × α − b / intercept_scaling²."""
        return (self._at.excess - self._give * self._at.shift)[:-1]

    def _gap(self, slack: float, breach: float, scale: float) -> float:
        """The error to compare with the accuracy: the relative gap, or a relative violation of a constraint if larger.

        ``slack`` is the sum of the variables' terms of the duality gap, and ``scale`` is the size of the objective.
        ``breach`` is the most by which w misses a hard margin or a side constraint. Repairing the equalities would move
        w by about their residual times a typical row, so half the square of that distance is added to the gap.
        """
        residual, total = float(np.abs(self._residual()).sum()), float(self._at.alpha.sum())
        gap = slack + residual**2 * (self._program.intercept_scaling**2 or self._length) / 2
        return max(gap / scale, residual / (total or 1.0), 4 * breach / self._score)

    def _solution(self) -> Solution:
        at, constant = self._at, self._program.intercept_scaling
        if constant:
            at.w[-1] = at.shift[0] / constant
        return Solution(at.alpha, at.shift[: len(self._program.d)], at.w)
