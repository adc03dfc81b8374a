"""Dual coordinate descent on one program: sweeps with shrinking, until the true gap is small.

Each call of compiled code is one sweep, so Ctrl-C and the limits are seen between any two.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualsvm._util import tuning
from dualsvm._util.arrays import EPS, Floats, Ints, Matrix
from dualsvm._util.compiled import loops
from dualsvm.backends.base import Answer
from dualsvm.problem.program import OUTLIER, Program, Solution

_SECONDS_PER_ENTRY = 1.5e-9
_SWEEP_ENTRIES = 10_000
"""The Python around a sweep takes as long as reading this many entries."""


class Rows(NamedTuple):
    """X in CSR form. Dense rows have no ``columns``."""

    starts: Ints
    ends: Ints
    columns: Ints
    values: Floats


class Variables(NamedTuple):
    """A program's data. ``group`` is the position in ``Iterate.shift``, and ``curvature`` is Q's diagonal plus ρ."""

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
        shift: What each group adds to its scores: the equality's multiplier, plus ρ × ``excess``.
        excess: Aα − d.
        order: Its first entries are the variables in play.
        random: The state of the generator that shuffles them.
    """

    alpha: Floats
    w: Floats
    shift: Floats
    excess: Floats
    order: Ints
    random: Ints


class Limits(NamedTuple):
    """When to stop. ``seconds`` are estimated from the work done, so that results repeat."""

    gap: float
    max_iter: int | None
    deadline: float
    seconds: float = math.inf
    shrinking: bool = True
    seed: int = 0
    report: Callable[[float], None] | None = None


def rows_of(program: Program) -> Rows:
    """X for the compiled loops, without the intercept's constant feature. Its entries are not copied."""
    assert program.linear is not None
    X: Matrix = program.linear.X
    if sparse.issparse(X):
        starts, values = X.indptr.astype(np.intp), X.data
        columns = X.indices.view(np.uint32) if X.indices.itemsize == 4 else X.indices.astype(np.uint32)
    else:
        starts, values = np.arange(len(X) + 1, dtype=np.intp) * X.shape[1], X.ravel()
        columns = np.zeros(0, np.uint32)
    ends = starts[1:].copy()
    if program.intercept_scaling:  # It is the last entry of each row of data.
        ends[: len(ends) - program.linear.directions] -= 1
    return Rows(starts, ends, np.ascontiguousarray(columns), np.ascontiguousarray(values))


class Descent:
    """A program and the current point.

    A constant feature would add its square to every curvature, and so shorten every step. It is treated as an
    equality instead, whose excess should equal b / intercept_scaling² where a true one's should be zero.
    """

    def __init__(self, program: Program, rows: Rows, start: Floats | None, seed: int) -> None:
        self._program, self._rows, constant = program, rows, program.intercept_scaling
        is_data = np.arange(len(program)) < len(program) - program.sides
        # The last group is that of the variables in no equality, and has ρ = 0.
        group = is_data - 1 if constant else program.equality.astype(np.intp)
        lengths = np.maximum(program.points.diagonal[program.point] - is_data * constant**2, 0.0)
        self._length, (size, self._score) = float(lengths.mean()), program.typical_sizes
        self._give = constant**-2 if constant else 0.0
        # At a tiny C, the second lets the multiplier cross the scores' range in a few sweeps.
        rho = max(tuning.DCD_PENALTY * self._length, self._score / (size * len(program)))
        self._rho = np.append(np.full(1 if constant else len(program.d), 1 / (1 / rho + self._give)), 0.0)
        curvature = np.maximum(lengths + program.delta + self._rho[group], EPS**2 * self._length)
        sign, p, u, delta = (
            np.array(each, np.float64) for each in (program.sign, program.p, program.u, program.delta)
        )
        self._variables = Variables(
            np.array(program.point, np.intp), group % len(self._rho), sign, p, u, delta, curvature, self._rho
        )
        alpha = np.zeros(len(program)) if start is None else np.clip(start, 0.0, program.u)
        assert program.linear is not None
        w = np.zeros(program.linear.width) if start is None else np.asarray(program.weights(alpha))
        excess = np.append(
            program.sign @ (alpha * is_data) if constant else program.totals(alpha) - program.d, 0
        )
        state = np.array([seed + 1], np.uint64)
        self._at = Iterate(alpha, w, self._rho * excess, excess, np.arange(len(program)), state)

    def run(self, limits: Limits) -> Answer:
        """Sweep until the gap is within the limit, the work is spent, or the gap has stopped halving."""
        at, size, sweeps, work = self._at, len(self._program), 0, 0.0
        count, margin, wanted = size, math.inf, math.inf
        checked_work, checked_shift, mark_work, mark_gap = 0.0, at.shift.copy(), 0.0, math.inf
        full = size * (self._rows.values.size / len(self._rows.ends) + 12) + _SWEEP_ENTRIES
        while True:
            count, slack, worst, breach, read = loops.dcd_sweep(
                self._rows, self._variables, at, count, margin, tuning.DCD_RELAXATION
            )
            sweeps, work = sweeps + 1, work + read + _SWEEP_ENTRIES
            at.shift[:-1] += self._rho[:-1] * self._residual()
            margin = tuning.DCD_SHRINK_MARGIN * worst if limits.shrinking else math.inf
            if sweeps <= 2 or count == size:
                scale = self._scale()
            running = self._gap(slack, breach, scale)
            at_limit = sweeps == limits.max_iter or time.monotonic() >= limits.deadline
            is_due = running <= max(wanted, limits.gap) or work > 2 * checked_work + 20 * full
            # A multiplier that outruns the violations in play is being pushed by variables that were set aside.
            is_due |= work > checked_work + 2 * full and np.abs(at.shift - checked_shift).max() > 4 * worst
            if not (is_due or at_limit) or (sweeps == 1 and not at_limit):
                wanted = min(wanted, running * tuning.DCD_CHECK_CUT) if sweeps == 1 else wanted
                continue
            at.order[:], scale = np.arange(size), self._scale()
            count, slack, _, breach, read = loops.dcd_sweep(
                self._rows, self._variables, at, size, margin, 0.0
            )
            gap, work = self._gap(slack, breach, scale), work + read
            checked_work, checked_shift, wanted = work, at.shift.copy(), gap * tuning.DCD_CHECK_CUT
            if limits.report:
                limits.report(min(gap, 1.0))
            if gap < mark_gap / 2:
                mark_work, mark_gap = work, gap
            patience = tuning.DCD_PATIENCE * full
            stalled = work > patience + min(4 * mark_work, 4 * patience) or not math.isfinite(slack)
            if gap <= limits.gap or at_limit or stalled or work * _SECONDS_PER_ENTRY > limits.seconds:
                return Answer(self._solution(), gap <= limits.gap, sweeps, at_limit and gap > limits.gap)

    def _residual(self) -> Floats:
        """How far each equality is from holding."""
        return (self._at.excess - self._give * self._at.shift)[:-1]

    def _scale(self) -> float:
        """|D|, without what far targets add to it, as in the certificate."""
        program, alpha, (centre, spread) = self._program, self._at.alpha, self._program.targets
        p = program.p
        if spread:
            p = program.sign * np.clip(program.sign * p, centre - OUTLIER * spread, centre + OUTLIER * spread)
        w = self._solution().w
        assert w is not None
        return float(abs(w @ w / 2 + alpha @ (p + program.delta * alpha / 2)))

    def _gap(self, slack: float, breach: float, scale: float) -> float:
        """The relative gap, or a violation if that is larger. Mending an equality moves w by about a mean row."""
        residual, total = float(np.abs(self._residual()).sum()), float(self._at.alpha.sum())
        gap = slack + residual**2 * (self._program.intercept_scaling**2 or self._length) / 2
        return max(gap / (scale or EPS**2), residual / (total or 1.0), 4 * breach / self._score)

    def _solution(self) -> Solution:
        at, constant = self._at, self._program.intercept_scaling
        if constant:
            at.w[-1] = at.shift[0] / constant
        return Solution(at.alpha, at.shift[: len(self._program.d)], at.w)
