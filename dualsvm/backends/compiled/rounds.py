"""One round of the compiled solver: choose a working set, take steps on it, and update every score.

The variables that are firmly at a bound stay out of the working set, which is shrinking. Each round starts from
the scores of all variables, so none stays out for long by mistake.
"""

import numpy as np

from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.jit import compiled, non_literal
from dualsvm._util.scratch import floats, ints, matrix
from dualsvm.backends.compiled.state import State
from dualsvm.backends.compiled.steps import BARRED, BARS, BETA, DIAGONAL, HIGH, LOW, G, most_eager, optimise
from dualsvm.problem.kernels.recipe import BLAS
from dualsvm.problem.kernels.row_cache import BATCH, RowCache, add_rows, load

_BUCKETS = 16
"""Variables are ranked only this finely. The very worst tend to be neighbours, which have the same job."""


@compiled(inner=True)
def choose(
    state: State, multipliers: Floats, violation: float, margin: float, chosen: Ints, space: Floats
) -> tuple[Ints, bool]:
    """Fill ``chosen`` with variables that would move if their multiplier were off by ``margin`` × the violation.

    Each side of each group gets its share. Also says whether there was room for all such variables.
    """
    point, group, low, high, q, _, beta, scores = state
    sides, size = 2 * len(multipliers), len(chosen)
    bucket, space = ints(space, len(beta))
    counts, space = floats(space, sides * _BUCKETS + 1)
    credit, space = floats(space, len(counts))
    for place in range(len(counts)):
        counts[place] = credit[place] = 0.0
    steepness = (_BUCKETS - 1) / ((0.5 + margin) * violation)
    for k in range(len(beta)):
        slope = scores[point[k]] + q[k] + multipliers[group[k]]
        falls = (beta[k] >= high[k]) | ((slope > 0) & (beta[k] > low[k]))
        rank = (violation / 2 - (slope if falls else -slope)) * steepness + 0.99
        side = (2 * group[k] + 2 + falls) * _BUCKETS
        bucket[k] = side + int(max(rank, 0.0)) if rank < _BUCKETS else sides * _BUCKETS
        counts[bucket[k]] += 1
    in_play, used = len(beta) - counts[-1], 0
    for side in range(sides):
        used += counts[side * _BUCKETS] + counts[side * _BUCKETS + 1] > 0
    # Each count becomes the share of its bucket that is taken.
    for side in range(sides):
        room = in_play if in_play <= size else size / max(used, 2)
        for place in range(side * _BUCKETS, (side + 1) * _BUCKETS):
            taken = min(counts[place], room)
            counts[place], room = taken / max(counts[place], 1.0), room - taken
    counts[-1], count = 0.0, 0
    for k in range(len(beta)):
        credit[bucket[k]] += counts[bucket[k]]
        if credit[bucket[k]] > 0 and count < size:
            chosen[count], count = k, count + 1
            credit[bucket[k]] -= 1
    return chosen[:count], in_play <= size


@compiled(inner=True)
def improve(
    state: State,
    cache: RowCache,
    chosen: Ints,
    multipliers: Floats,
    space: Floats,
    accuracy: float,
    limit: int,
) -> int:
    """Take at most ``limit`` steps on the ``chosen`` variables, and return how many it took."""
    point, group, low, high, q, length, beta, scores = state
    size, loose, flat = len(chosen), len(multipliers) == 1, 1e-100
    for k in chosen:
        loose, flat = loose | (group[k] < 0), max(flat, 1e-15 * length[k] ** 2)
    groups = len(multipliers) - 1 + loose
    table, space = matrix(space, BARS + 2 * groups, size)
    own, space = ints(space, size)
    slot, space = ints(space, size)
    for i in range(size):
        k = chosen[i]
        own[i], slot[i], table[G, i] = point[k], -1, scores[point[k]] + q[k] + multipliers[group[k]]
        table[BETA, i], table[LOW, i], table[HIGH, i] = beta[k], low[k], high[k]
        table[DIAGONAL, i] = length[k] ** 2
        for each in range(groups):
            other = each != group[k] % groups
            table[BARS + 2 * each, i] = BARRED * (other | (beta[k] >= high[k]))
            table[BARS + 2 * each + 1, i] = BARRED * (other | (beta[k] <= low[k]))

    wanted, space = ints(space, non_literal(BATCH))
    rows, space = matrix(space, size, size)
    steps = filled = non_literal(0)
    while True:
        missing, steps = optimise(table, rows, slot, loose, flat, accuracy, steps, limit)
        if missing < 0:
            break
        wanted[0], count = own[missing], 1
        if cache.recipe.method == BLAS and cache.slot[own[missing]] < 0:
            count = _add_likely(table, own, cache.slot, wanted, space)
        row = cache.rows[load(cache, wanted[:count], space)]
        for i in range(size):
            rows[filled, i] = row[np.uint64(own[i])]
        slot[missing], filled = filled, filled + 1

    change = table[G]
    for i in range(size):
        change[i], beta[chosen[i]] = table[BETA, i] - beta[chosen[i]], table[BETA, i]
    add_rows(cache, own, change, scores, space)
    cache.counters[1] += 3000 + 10.0 * len(beta) + steps * (60 + 0.5 * size) + filled * size
    return int(steps)


@compiled(inner=True)
def _add_likely(table: Floats, own: Ints, slot: Ints, wanted: Ints, space: Floats) -> int:
    """Fill ``wanted`` up with the points whose rows are likely to be missed next, and return their number."""
    sides, count = len(table) - BARS, 1
    bars = matrix(space, sides, len(own))[0]
    for side in range(sides):
        for i in range(len(own)):
            bars[side, i] = table[BARS + side, i] + BARRED * (slot[own[i]] >= 0)
    for turn in range(len(wanted) - 1):
        side = turn % sides
        i = most_eager(table[G], 1.0 - 2 * (side % 2), bars[side])
        if not bars[side, i]:
            wanted[count], count, bars[side, i] = own[i], count + 1, BARRED
    return count
