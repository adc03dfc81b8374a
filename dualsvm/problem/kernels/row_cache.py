"""Rows of the kernel matrix over some points, computed inside compiled code when first needed, and then kept."""

from typing import NamedTuple

import numpy as np

from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.jit import compiled, non_literal
from dualsvm._util.scratch import LINE, floats, ints, matrix
from dualsvm.problem.kernels.blas import products
from dualsvm.problem.kernels.compiled import add_lines, finish
from dualsvm.problem.kernels.recipe import BLAS, STORED, TILES, Recipe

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
        used: For each slot, whether it has been used since then.
        counters: The hand's position, and the nanoseconds of work done so far, as estimated.
    """

    recipe: Recipe
    points: Ints
    data: Floats
    offsets: Floats
    rows: Floats
    slot: Ints
    holder: Ints
    used: Ints
    counters: Floats


def scratch_for(recipe: Recipe, count: int) -> int:
    """The entries that a cache of ``count`` points takes beside its rows, counting those to compute a row."""
    lines = {TILES: count + _RUN, BLAS: count + BATCH}.get(recipe.method, 1) + 1
    return lines * recipe.width + (4 + BATCH * (recipe.method == BLAS)) * count + BATCH + 16 * LINE


@compiled(inner=True)
def open_cache(recipe: Recipe, points: Ints, room: Floats, space: Floats) -> tuple[RowCache, Floats]:
    """A cache whose rows lie in ``room``, and the rest of ``space``. Given all points in order, a stored K is it."""
    count, width, method = len(points), recipe.width, recipe.method
    offsets, space = floats(space, count)
    slot, space = ints(space, count)
    holder, space = ints(space, count)
    used, space = ints(space, count)
    counters, space = floats(space, non_literal(2))
    lines = count if method == BLAS else -(-count // _RUN) * width if method == TILES else 1
    data, rest = matrix(space, lines, min(count, _RUN) if method == TILES else width)
    for k in range(data.size * (method != BLAS)):
        space[k] = 0.0
    is_whole, counters[0], counters[1] = method == STORED and count == len(recipe.dense), 0.0, 0.0
    for i in range(count):
        point = points[i]
        offsets[i], slot[i], holder[i], used[i] = recipe.offsets[point], i if is_whole else -1, -1, 0
        if method == BLAS:
            for k in range(width):
                data[i, k] = recipe.scale * recipe.dense[point, k]
        elif method == TILES:
            for k in range(recipe.starts[point], recipe.starts[point + 1]):
                data[i // _RUN * width + recipe.indices[k], i % _RUN] = recipe.scale * recipe.values[k]
    rows = recipe.dense if is_whole else matrix(room, min(count, len(room) // count), count)[0]
    return RowCache(recipe, points, data, offsets, rows, slot, holder, used, counters), rest


@compiled(inner=True)
def load(cache: RowCache, wanted: Ints, space: Floats) -> int:
    """The slot of the row of ``wanted[0]``. If BLAS has to compute it, it adds those of the next that are missing."""
    recipe, points, data, offsets, rows, slot, holder, used, counters = cache
    first = wanted[0]
    if slot[first] >= 0:
        used[slot[first]] = 1
        return int(slot[first])
    (batch, space), count = ints(space, non_literal(BATCH)), non_literal(0)
    for i in wanted[: len(wanted) if recipe.method == BLAS else 1]:
        if slot[i] < 0 and count < BATCH:
            hand = int(counters[0])
            while used[hand]:
                used[hand], hand = 0, (hand + 1) % len(rows)
            if holder[hand] >= 0:
                slot[holder[hand]] = -1
            slot[i], holder[hand], used[hand], counters[0] = hand, i, 1, (hand + 1) % len(rows)
            batch[count], count = i, count + 1
    counters[1] += count * len(points) * recipe.entry_cost
    out, point, width = rows[slot[first]], points[first], recipe.width
    starts, indices, values, dense = recipe.starts, recipe.indices, recipe.values, recipe.dense
    if recipe.method == STORED:
        for j in range(len(points)):
            out[j] = dense[point, np.uint64(points[j])]
    elif recipe.method == TILES:
        begin, end = starts[point], starts[point + 1]
        for start in range(0, len(points), _RUN):
            run, others, own = out[start : start + _RUN], offsets[start : start + _RUN], offsets[first]
            for j in range(len(run)):
                run[j] = -own - others[j]
            add_lines(indices[begin:end], values[begin:end], data[start // _RUN * width :], run)
            finish(run, recipe.degree)
    elif recipe.method == BLAS:
        left, space = matrix(space, count, width)
        inner, space = matrix(space, count, len(points))
        for i in range(count):
            for k in range(width):
                left[i, k] = dense[points[batch[i]], k]
        products(left, data, inner, space)
        for i in range(count):
            row, own = rows[slot[batch[i]]], offsets[batch[i]]
            for j in range(len(points)):
                row[j] = inner[i, j] - own - offsets[j]
            finish(row, recipe.degree)
    else:
        for k in range(starts[point], starts[point + 1]):
            data[0, indices[k]] = recipe.scale * values[k]
        for j in range(len(points)):
            out[j] = _sparse_dot(recipe, points[j], data[0]) - offsets[first] - offsets[j]
        for k in range(starts[point], starts[point + 1]):
            data[0, indices[k]] = 0.0
        finish(out, recipe.degree)
    return int(slot[first])


@compiled(inner=True)
def add_rows(cache: RowCache, which: Ints, weights: Floats, sums: Floats, space: Floats) -> None:
    """Add ``weights @ K[which]`` to ``sums``. Rows at hand go first, before computing others evicts them."""
    recipe, rows, slot, moved = cache.recipe, cache.rows, cache.slot, 0
    for weight in weights:
        moved += weight != 0
    if recipe.degree == 1 and recipe.method == TILES and moved * len(recipe.offsets) > 3 * len(recipe.values):
        _add_through_w(cache, which, weights, sums, space)
        return
    missing, space = ints(space, len(which))
    held, space = floats(space, len(which))
    factors, space = matrix(space, non_literal(2), len(which))
    places, held_count, count = held.view(np.uint32), 0, 0
    for k in range(len(which)):
        place, weight = slot[which[k]], weights[k]
        if weight and place < 0:
            missing[count], factors[0, count], count = which[k], weight, count + 1
        elif weight:
            places[held_count], factors[1, held_count], held_count = place, weight, held_count + 1
            cache.used[place] = 1
    add_lines(places[:held_count], factors[1], rows, sums)
    for k in range(count):
        row, weight = rows[load(cache, missing[k:count], space)], factors[0, k]
        for j in range(len(sums)):
            sums[j] += weight * row[j]
    cache.counters[1] += 0.25 * len(which) * len(sums)


@compiled(inner=True)
def _add_through_w(cache: RowCache, which: Ints, weights: Floats, sums: Floats, space: Floats) -> None:
    """For a linear kernel, one pass over the data serves any number of rows."""
    recipe, points, offsets = cache.recipe, cache.points, cache.offsets
    w, total, constant = floats(space, recipe.width)[0], 0.0, 0.0
    for k in range(len(w)):
        w[k] = 0.0
    for i in range(len(which)):
        point, total, constant = (
            points[which[i]],
            total + weights[i],
            constant + weights[i] * offsets[which[i]],
        )
        for k in range(recipe.starts[point], recipe.starts[point + 1] if weights[i] else 0):
            w[recipe.indices[k]] += recipe.scale * weights[i] * recipe.values[k]
    for j in range(len(sums)):
        sums[j] += _sparse_dot(recipe, points[j], w) - total * offsets[j] - constant
    cache.counters[1] += len(sums) * (2 + len(recipe.values) / len(recipe.offsets))


@compiled(inner=True)
def _sparse_dot(recipe: Recipe, row: int, w: Floats) -> float:
    total = 0.0
    for k in range(np.uint64(recipe.starts[row]), np.uint64(recipe.starts[row + 1])):
        total += w[recipe.indices[k]] * recipe.values[k]
    return total
