"""Rows of the kernel matrix over some points, computed inside compiled code when first needed, and then kept."""

from typing import NamedTuple

import numpy as np

from dualsvm.arrays import Floats, Ints, Mask
from dualsvm.jit import compiled
from dualsvm.kernels.compiled import add_products, finish
from dualsvm.kernels.recipe import BLAS, STORED, TILES, Recipe

BATCH = 64
"""BLAS computes this many rows at once, since for a single one it would be bound by memory."""

_RUN = 1024
"""A row is computed in runs of this many entries, which stay in the first-level cache between the passes."""


class RowCache(NamedTuple):
    """When it is full, the clock rule evicts a row that has not been used since the hand last passed it.

    Attributes:
        points: The points, as rows of the recipe. Every other index is a position in this array.
        data: The points' features, in the layout that the recipe's method needs.
        slot: For each point, where its row is in ``rows``, or −1.
        holder: For each slot, its point, or −1.
        counters: The hand's position, and the nanoseconds of work done so far, as estimated.
    """

    recipe: Recipe
    points: Ints
    data: Floats
    offsets: Floats
    rows: Floats
    slot: Ints
    holder: Ints
    used: Mask
    counters: Floats


@compiled(inner=True)
def open_cache(recipe: Recipe, points: Ints, space: Floats) -> RowCache:
    """An empty cache whose rows lie in ``space``."""
    count, width, runs = len(points), recipe.width, -(-len(points) // _RUN)
    offsets, lanes = np.empty(count), min(count, _RUN)
    if recipe.method == BLAS:
        data = np.empty((count, width))
    else:
        data = np.zeros((runs * width, lanes) if recipe.method == TILES else (1, width))
    slots = min(count, len(space) // count)
    slot, holder = np.empty(count, np.intp), np.empty(count, np.intp)
    for i in range(count):
        point = points[i]
        offsets[i], slot[i], holder[i] = recipe.offsets[point], -1, -1
        if recipe.method == BLAS:
            for k in range(width):
                data[i, k] = recipe.scale * recipe.dense[point, k]
        elif recipe.method == TILES:
            for k in range(recipe.starts[point], recipe.starts[point + 1]):
                data[i // _RUN * width + recipe.indices[k], i % _RUN] = recipe.scale * recipe.values[k]
    rows = space[: slots * count].reshape((slots, count))
    return RowCache(recipe, points, data, offsets, rows, slot, holder, np.zeros(slots, np.bool_), np.zeros(2))


@compiled(inner=True)
def load(cache: RowCache, wanted: Ints) -> Floats:
    """The row of ``wanted[0]``. If BLAS has to compute it, it adds those of the next that are missing."""
    recipe, points, data, offsets, rows, slot, holder, used, counters = cache
    first = wanted[0]
    if slot[first] >= 0:
        used[slot[first]] = True
        return rows[slot[first]]  # type: ignore[no-any-return]
    batch, count = np.empty(BATCH, np.intp), 0
    for i in wanted[: len(wanted) if recipe.method == BLAS else 1]:
        if slot[i] < 0 and count < BATCH:
            hand = int(counters[0])
            while used[hand]:
                used[hand], hand = False, (hand + 1) % len(rows)
            if holder[hand] >= 0:
                slot[holder[hand]] = -1
            slot[i], holder[hand], used[hand], counters[0] = hand, i, True, (hand + 1) % len(rows)
            batch[count], count = i, count + 1
    counters[1] += count * len(points) * recipe.entry_cost
    out, point, width = rows[slot[first]], points[first], recipe.width
    starts, indices, values, dense = recipe.starts, recipe.indices, recipe.values, recipe.dense
    if recipe.method == STORED:
        for j in range(len(points)):
            out[j] = dense[point, np.uint64(points[j])]
    elif recipe.method == TILES:
        for start in range(0, len(points), _RUN):
            run, others, own = out[start : start + _RUN], offsets[start : start + _RUN], offsets[first]
            for j in range(len(run)):
                run[j] = -own - others[j]
            add_products(starts, indices, values, point, data[start // _RUN * width :], run)
            finish(run, recipe.degree)
    elif recipe.method == BLAS:
        left = np.empty((count, width))
        for i in range(count):
            for k in range(width):
                left[i, k] = dense[points[batch[i]], k]
        products = np.dot(left, data.T)
        for i in range(count):
            row, own = rows[slot[batch[i]]], offsets[batch[i]]
            for j in range(len(points)):
                row[j] = products[i, j] - own - offsets[j]
            finish(row, recipe.degree)
    else:
        for k in range(starts[point], starts[point + 1]):
            data[0, indices[k]] = recipe.scale * values[k]
        for j in range(len(points)):
            total = -offsets[first] - offsets[j]
            for k in range(np.uint64(starts[points[j]]), np.uint64(starts[points[j] + 1])):
                total += data[0, indices[k]] * values[k]
            out[j] = total
        for k in range(starts[point], starts[point + 1]):
            data[0, indices[k]] = 0.0
        finish(out, recipe.degree)
    return out  # type: ignore[no-any-return]


@compiled(inner=True)
def add_rows(cache: RowCache, which: Ints, weights: Floats, sums: Floats) -> None:
    """Add ``weights @ K[which]`` to ``sums``. Rows at hand go first, before computing others evicts them."""
    missing, missing_weights, count = np.empty(len(which), np.intp), np.empty(len(which)), 0
    rows, slot, used = cache.rows, cache.slot, cache.used
    for k in range(len(which)):
        place, weight = slot[which[k]], weights[k]
        if weight and place < 0:
            missing[count], missing_weights[count], count = which[k], weight, count + 1
        elif weight:
            used[place] = True
            for j in range(len(sums)):
                sums[j] += weight * rows[place, j]
    for k in range(count):
        row, weight = load(cache, missing[k:count]), missing_weights[k]
        for j in range(len(sums)):
            sums[j] += weight * row[j]
    cache.counters[1] += 0.25 * len(which) * len(sums)
