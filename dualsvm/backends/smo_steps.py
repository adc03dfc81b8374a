"""The compiled loop of sequential minimal optimisation, in the signed variables β = sign × α.

    minimise  ½ βᵀKβ + qᵀβ    subject to    low ≤ β ≤ high,   and a fixed sum over each equality

Raising βᵢ and lowering βⱼ by the same t keeps the sum. With g = Kβ + q the objective changes by
−t (gⱼ − gᵢ) + ½ t² (Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ), so the best t is their ratio, clipped to the box. i is the variable
with the least g that can rise, and j the partner that gains most (second-order selection).

LLVM vectorises an integer maximum but not a search for a float's position. So each search packs the position
into the low bits of the float and takes the maximum of those as integers.
"""

import numpy as np

from dualsvm.arrays import Floats, Ints
from dualsvm.jit import compiled
from dualsvm.kernels.compiled import Recipe, fill_row

_POSITION = (1 << 12) - 1
"""The bits that hold a position, which allows working sets of up to 4,096."""
_BARRED = 1e300

Cache = tuple[Floats, Ints, Recipe]
"""Room for the rows of K; where each row is in it, or −1, followed by the number in use; and how to make more."""


@compiled
def _key(value: float, position: int) -> int:
    """An integer that sorts as ``value`` does, with ``position`` in its lowest bits."""
    bits = np.float64(value).view(np.int64)
    return ((bits ^ ((bits >> 63) & 0x7FFF_FFFF_FFFF_FFFF)) & ~_POSITION) | position  # type: ignore[return-value]


@compiled
def _best_to_raise(g: Floats, cannot_rise: Floats) -> int:
    best = _key(-np.inf, 0)
    for k in range(len(g)):
        best = max(best, _key(-g[k] - cannot_rise[k], k))
    return best & _POSITION


@compiled
def _best_partner(
    row_i: Floats, diagonal: Floats, g: Floats, cannot_fall: Floats, i: int, flat: float
) -> tuple[int, float]:
    """The partner for ``i`` that lowers the objective most, and the largest violation of any partner."""
    best = steepest = _key(0.0, 0)
    least, own = g[i], diagonal[i]
    for k in range(len(g)):
        slope = max(g[k] - cannot_fall[k] - least, 0.0)
        curvature = max(own + diagonal[k] - 2 * row_i[k], flat)
        best = max(best, _key(slope * slope / curvature, k))
        steepest = max(steepest, _key(slope, k))
    worst = steepest & _POSITION
    return best & _POSITION, g[worst] - cannot_fall[worst] - least


@compiled
def _moved(value: float, step: float, low: float, high: float) -> float:
    """``value + step``, landing exactly on a bound that it reaches."""
    return high if step >= high - value else low if step <= low - value else value + step


@compiled
def _row(cache: Cache, i: int) -> Floats:
    """Row ``i`` of K, computed if this is its first use."""
    rows, slot, recipe = cache
    if slot[i] < 0:
        slot[i] = slot[-1]
        slot[-1] += 1
        fill_row(recipe, i, rows[slot[i]])
    row: Floats = rows[slot[i]]
    return row


@compiled
def optimise(
    cache: Cache, diagonal: Floats, g: Floats, beta: Floats, low: Floats, high: Floats, equality: Ints,
    accuracy: float, limit: int,
) -> int:  # fmt: skip
    """Improve ``beta`` and ``g`` in place, and return the number of steps taken."""
    flat = 1e-15 * diagonal.max() + 1e-100
    # Group e bars all but the variables of equality e that can move. The last group is for those in none.
    groups = equality.max() + 2
    cannot_rise, cannot_fall = np.full((groups, len(g)), _BARRED), np.full((groups, len(g)), _BARRED)
    for k in range(len(g)):
        cannot_rise[equality[k], k] = _BARRED * (beta[k] >= high[k])
        cannot_fall[equality[k], k] = _BARRED * (beta[k] <= low[k])
    turns = groups if equality.min() < 0 else groups - 1

    steps = idle = group = 0
    while steps < limit and idle < turns:
        group, idle = (group + 1) % turns, idle + 1
        i = _best_to_raise(g, cannot_rise[group])
        if group < groups - 1:
            row_i = _row(cache, i)
            j, violation = _best_partner(row_i, diagonal, g, cannot_fall[group], i, flat)
            if cannot_rise[group, i] or violation <= accuracy:
                continue
            step = (g[j] - g[i]) / max(diagonal[i] + diagonal[j] - 2 * row_i[j], flat)
            rise = fall = min(step, high[i] - beta[i], beta[j] - low[j])
        else:  # A variable in no equality moves alone.
            j = _best_to_raise(-g, cannot_fall[group])
            pull_up, pull_down = -g[i] - cannot_rise[group, i], g[j] - cannot_fall[group, j]
            if 2 * max(pull_up, pull_down) <= accuracy:
                continue
            if pull_up > pull_down:
                j, rise, fall = i, min(pull_up / max(diagonal[i], flat), high[i] - beta[i]), 0.0
            else:
                i, rise, fall = j, 0.0, min(pull_down / max(diagonal[j], flat), beta[j] - low[j])
        beta[i] = _moved(beta[i], rise, low[i], high[i])
        beta[j] = _moved(beta[j], -fall, low[j], high[j])
        row_i, row_j = _row(cache, i), _row(cache, j)
        for k in range(len(g)):
            g[k] += rise * row_i[k] - fall * row_j[k]
        for k in (i, j):
            cannot_rise[group, k] = _BARRED * (beta[k] >= high[k])
            cannot_fall[group, k] = _BARRED * (beta[k] <= low[k])
        steps, idle = steps + 1, 0
    return steps
