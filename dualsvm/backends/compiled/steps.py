"""The steps of sequential minimal optimisation on one working set.

Raising βᵢ and lowering βⱼ by the same t keeps their equality's sum, and changes the objective by
−t (gⱼ − gᵢ) + ½ t² (Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ). So the best t is their ratio, clipped to the box. i is the variable
with the least g that can rise, and j the partner that gains most (second-order selection).

LLVM vectorises an integer maximum but not a search for a float's position. So each search packs the position
into the low bits of the float and takes the maximum of those as integers.
"""

import numpy as np

from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.jit import compiled

_POSITION = (1 << 12) - 1
"""The bits that hold a position, which allows working sets of up to 4,096."""
BARRED = 1e300

G, BETA, LOW, HIGH, DIAGONAL, BARS = range(6)
"""The lines of a working set's table. From ``BARS`` on, each group has two: ``BARRED`` for all but its variables
that can rise, and the same for those that can fall."""


@compiled(inner=True)
def _key(value: float, position: int) -> int:
    """An integer that sorts as ``value`` does, with ``position`` in its lowest bits."""
    bits = np.float64(value).view(np.int64)
    return ((bits ^ ((bits >> 63) & 0x7FFF_FFFF_FFFF_FFFF)) & ~_POSITION) | position  # type: ignore[return-value]


@compiled(inner=True)
def most_eager(g: Floats, direction: float, bars: Floats) -> int:
    """The variable that gains most from moving in ``direction``, of those that are not barred."""
    best = _key(-np.inf, 0 * len(g))
    for k in range(len(g)):
        best = max(best, _key(-direction * g[k] - bars[k], k))
    return best & _POSITION


@compiled(inner=True)
def _best_partner(
    row_i: Floats, diagonal: Floats, g: Floats, cannot_fall: Floats, i: int, flat: float
) -> tuple[int, float]:
    """The partner for ``i`` that lowers the objective most, and the largest violation of any partner."""
    best = steepest = _key(0.0, 0 * i)
    least, own = g[i], diagonal[i]
    for k in range(len(g)):
        slope = max(g[k] - cannot_fall[k] - least, 0.0)
        curvature = max(own + diagonal[k] - 2 * row_i[k], flat)
        best = max(best, _key(slope * slope / curvature, k))
        steepest = max(steepest, _key(slope, k))
    worst = steepest & _POSITION
    return best & _POSITION, g[worst] - cannot_fall[worst] - least


@compiled(inner=True)
def optimise(
    table: Floats, rows: Floats, slot: Ints, loose: bool, flat: float, accuracy: float, steps: int, limit: int
) -> tuple[int, int]:
    """Step until no pair breaks optimality by more than ``accuracy``, or a row of K is missing.

    Args:
        table: The working set, which is changed in place.
        rows: Row i of K is ``rows[slot[i]]``, unless that slot is −1.
        loose: Whether the last group is of the variables in no equality, which move alone.
        flat: A floor for the curvature.
        steps: The steps taken so far, which may reach ``limit``.

    Returns:
        The variable whose row is missing, or −1, and the steps taken so far.
    """
    g, beta, low, high, diagonal = table[G], table[BETA], table[LOW], table[HIGH], table[DIAGONAL]
    groups, idle = (len(table) - BARS) // 2, 0
    while steps < limit and idle < groups:
        group = (steps + idle) % groups
        cannot_rise, cannot_fall, idle = table[BARS + 2 * group], table[BARS + 2 * group + 1], idle + 1
        i = most_eager(g, 1.0, cannot_rise)
        if loose and group == groups - 1:
            j = most_eager(g, -1.0, cannot_fall)
            pull_up, pull_down = -g[i] - cannot_rise[i], g[j] - cannot_fall[j]
            if 2 * max(pull_up, pull_down) <= accuracy:
                continue
            if pull_up > pull_down:
                j, rise, fall = i, min(pull_up / max(diagonal[i], flat), high[i] - beta[i]), 0.0
            else:
                i, rise, fall = j, 0.0, min(pull_down / max(diagonal[j], flat), beta[j] - low[j])
        else:
            if cannot_rise[i]:
                continue
            if slot[i] < 0:
                return i, steps
            j, violation = _best_partner(rows[slot[i]], diagonal, g, cannot_fall, i, flat)
            if violation <= accuracy:
                continue
            step = (g[j] - g[i]) / max(diagonal[i] + diagonal[j] - 2 * rows[slot[i], j], flat)
            rise = fall = min(step, high[i] - beta[i], beta[j] - low[j])
        if slot[j] < 0:
            return j, steps
        # A variable that reaches a bound lands exactly on it.
        beta[i] = high[i] if rise >= high[i] - beta[i] else beta[i] + rise
        beta[j] = low[j] if fall >= beta[j] - low[j] else beta[j] - fall
        row_i, row_j = slot[i], slot[j]
        for k in range(len(g)):
            g[k] += rise * rows[row_i, k] - fall * rows[row_j, k]
        for k in (i, j):
            cannot_rise[k], cannot_fall[k] = BARRED * (beta[k] >= high[k]), BARRED * (beta[k] <= low[k])
        steps, idle = steps + 1, 0
    return -1, steps
