"""A program as the compiled solver holds it, in the signed variables β = sign × α.

    minimise  ½ βᵀKβ + qᵀβ    subject to    low ≤ β ≤ high,   and a fixed sum over each equality

Its gradient is g = Kβ + q. The variables fall into groups: one for each equality, and a last for those in none.
Within a group, β is optimal when no variable that can fall has a greater g than one that can rise.
"""

from typing import NamedTuple

import numpy as np

from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.jit import compiled


class State(NamedTuple):
    """Every array has an entry for each variable, except ``scores``.

    Attributes:
        point: Each variable's position in the row cache.
        group: Its equality, or −1.
        scores: Kβ, for each point of the cache.
        length: √K[i, i].
    """

    point: Ints
    group: Ints
    low: Floats
    high: Floats
    q: Floats
    length: Floats
    beta: Floats
    scores: Floats


@compiled(inner=True)
def survey(state: State, multipliers: Floats) -> tuple[float, float]:
    """Put each equality's multiplier midway between its two extreme gradients.

    Returns:
        The worst overlap of those two, which is the violation, and the range of the scores.
    """
    point, group, low, high, q, _, beta, scores = state
    violation, least, greatest = 0.0, np.inf, -np.inf
    for own in range(-1, len(multipliers) - 1):
        rising, falling = np.inf, -np.inf
        for k in range(len(beta)):
            score, member = scores[np.uint64(point[k])], group[k] == own
            rising = min(rising, score + q[k] if member & (beta[k] < high[k]) else np.inf)
            falling = max(falling, score + q[k] if member & (beta[k] > low[k]) else -np.inf)
            least, greatest = min(least, score), max(greatest, score)
        ends = (rising < np.inf) + (falling > -np.inf)
        total = (rising if rising < np.inf else 0.0) + (falling if falling > -np.inf else 0.0)
        multipliers[own] = -total / max(ends, 1) if own >= 0 else 0.0
        violation = max(violation, falling - rising if own >= 0 else 2 * max(falling, -rising))
    return violation, greatest - least


@compiled(inner=True)
def balance(state: State, totals: Floats, seed: int) -> None:
    """Clip β to its box, and meet each equality's total by moving few variables, the free ones first."""
    _, group, low, high, _, _, beta, _ = state
    count = len(beta)
    for own in range(-1, len(totals)):
        excess, size = -totals[own] if own >= 0 else 0.0, 0.0
        for k in range(count):
            if group[k] == own:
                beta[k] = min(max(beta[k], low[k]), high[k])
                excess, size = excess + beta[k], size + abs(beta[k])
        for turn in range(2 * count if own >= 0 else 0):
            if abs(excess) <= 1e-15 * size:
                break
            # Data is often sorted, and would make a lopsided start.
            k = (seed + turn * 1_000_000_007) % count
            if group[k] == own and (turn >= count or low[k] < beta[k] < high[k]):
                moved = min(max(beta[k] - excess, low[k]), high[k])
                excess, size, beta[k] = excess + (moved - beta[k]), size + abs(moved), moved
