"""The hot loops over the data, compiled by Numba. Only imported when the ``fast`` extra is there."""

import math

import numpy as np

from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.jit import compiled
from dualsvm._util.scratch import LINE, block, floats
from dualsvm._util.threads import in_parallel, slices
from dualsvm.problem.kernels.recipe import EXPONENTIAL, STORED, Recipe

_TILE_BYTES = 2048
"""One feature of a tile's rows. The loops over them are the ones that vectorise."""
_LANES = 512
"""Threads get rows in multiples of this many, which is whole tiles."""

_ENTRIES_PER_TASK = 200_000
"""Less than this is not worth waking another thread for."""

_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))
_TAYLOR32 = tuple(map(np.float32, _TAYLOR))
_ROUNDER = 1.5 * 2.0**52
_LN2_HIGH = float(np.float32(math.log(2)))
_LN2_LOW = -1.904654299957768e-09


@compiled
def _exp(x: float) -> float:
    """eˣ for x ≤ 0, to about one unit in the last place. Unlike libm's, it vectorises."""
    x = max(x, -600.0)  # Far enough from underflow that no product with a coefficient is subnormal.
    shifted = x * (1 / math.log(2)) + _ROUNDER  # Its low bits now hold the nearest integer to x / ln 2.
    twos = shifted - _ROUNDER
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    # The Taylor series in Estrin's order, whose short chains of dependence keep the processor busy.
    c, square = _TAYLOR, rest * rest
    fourth = square * square
    low = c[1] + c[2] * rest + (c[3] + c[4] * rest) * square
    middle = c[5] + c[6] * rest + (c[7] + c[8] * rest) * square
    high = c[9] + c[10] * rest + (c[11] + c[12] * rest) * square
    series = 1 + rest * (low + (middle + high * fourth) * fourth)
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


@compiled(inner=True)
def _exp32(x: np.float32) -> np.float32:
    """The same in float32, of which a vector holds twice as many."""
    x, c = max(x, np.float32(-60)), _TAYLOR32
    shifted = x * np.float32(1 / math.log(2)) + np.float32(1.5 * 2**23)
    rest = x - (shifted - np.float32(1.5 * 2**23)) * np.float32(_LN2_HIGH)
    square = rest * rest
    series = c[0] + rest + square * (c[2] + c[3] * rest + square * (c[4] + c[5] * rest + c[6] * square))
    return series * np.int32((np.float32(shifted).view(np.int32) + np.int32(127)) << 23).view(np.float32)


@compiled(inner=True)
def finish(values: Floats, degree: int) -> None:
    """Apply a recipe's function, in place."""
    if degree == EXPONENTIAL and values.itemsize == 4:
        for k in range(len(values)):
            values[k] = _exp32(np.float32(values[k]))
    elif degree == EXPONENTIAL:
        for k in range(len(values)):
            values[k] = _exp(values[k])
    elif degree == 3:  # The default, which unlike the general power vectorises.
        for k in range(len(values)):
            values[k] *= values[k] * values[k]
    elif degree != 1:
        for k in range(len(values)):
            values[k] **= degree


@compiled(allocates=False)
def finish_tile(products: Floats, scale: float, left: Floats, right: Floats, degree: int) -> None:
    """Turn a tile of inner products into entries of K, in place. ``left`` and ``right`` are the rows' offsets."""
    for i in range(len(products)):
        row, own = products[i], left[i]
        for j in range(len(row)):
            row[j] = scale * row[j] - own - right[j]
        finish(row, degree)


@compiled(inner=True)
def add_lines(indices: Ints, values: Floats, tile: Floats, sums: Floats) -> None:
    """Add ``values @ tile[indices]`` to ``sums``: for a sparse row, its inner product with each column."""
    end = len(indices)
    for k in range(0, end, 4):  # Four lines a pass, since the loop is bound by its stores.
        kb, kc, kd = min(k + 1, end - 1), min(k + 2, end - 1), min(k + 3, end - 1)
        a, b, c, d = tile[indices[k]], tile[indices[kb]], tile[indices[kc]], tile[indices[kd]]
        va, vb, vc, vd = values[k], values[kb] * (kb > k), values[kc] * (kc > kb), values[kd] * (kd > kc)
        for lane in range(len(sums)):
            sums[lane] = sums[lane] + va * a[lane] + vb * b[lane] + vc * c[lane] + vd * d[lane]


@compiled(inner=True)
def _sweep(
    right: Recipe, columns: Ints, coefficients: Floats, lines: Floats, lanes: int, out: Floats
) -> None:
    """One tile against every column. ``lines`` holds the rows' offsets, two lines of scratch, and the tile."""
    offset, entries, partial, tile = lines[0], lines[1][:lanes], lines[2], lines[3:]
    for j in range(len(columns)):
        own = right.offsets[columns[j]]
        for lane in range(lanes):
            entries[lane] = offset[lane] - own
        first, end = right.starts[columns[j]], right.starts[columns[j] + 1]
        add_lines(right.indices[first:end], right.values[first:end], tile, entries)
        finish(entries, right.degree)
        if not len(coefficients):
            for lane in range(out.shape[1]):
                out[j, lane] = entries[lane]
            continue
        coefficient = coefficients[j]
        for lane in range(lanes):
            partial[lane] += coefficient * entries[lane]
        if j % 128 == 127 or j == len(columns) - 1:  # Summing in two stages keeps rounding small.
            for lane in range(out.shape[1]):
                out[0, lane] += partial[lane]
                partial[lane] = 0.0


@compiled
def _fused(left: Recipe, rows: Ints, right: Recipe, columns: Ints, coefficients: Floats, out: Floats) -> None:
    """K[i, j] into ``out[j, i]`` or, given coefficients, its weighted sum over j onto ``out[0, i]``.

    The rows are unpacked a tile at a time, and the columns stay sparse.
    """
    most = min(_TILE_BYTES // left.values.itemsize, (len(rows) + 31) // 32 * 32)
    space = np.zeros((left.width + 4) * most, left.values.dtype)
    # A vector that straddles two cache lines loads slowly.
    skipped = -np.int64(space.ctypes.data) % 64 // space.itemsize
    lines = space[skipped : skipped + (left.width + 3) * most].reshape((left.width + 3, most))
    for first in range(0, len(rows), most):
        count = min(most, len(rows) - first)
        for lane in range(count):
            row = rows[first + lane]
            lines[0, lane] = -left.offsets[row]
            for k in range(left.starts[row], left.starts[row + 1]):
                lines[3 + left.indices[k], lane] = left.scale * left.values[k]
        _sweep(right, columns, coefficients, lines, (count + 31) // 32 * 32, out[:, first : first + count])
        for lane in range(count):
            for k in range(left.starts[rows[first + lane]], left.starts[rows[first + lane] + 1]):
                lines[3 + left.indices[k], lane] = 0.0


@compiled(allocates=False)
def _stored_times(
    K: Floats, rows: Ints, starts: Ints, coefficients: Floats, out: Floats, space: Floats
) -> None:
    whole, space = floats(space, len(K))
    weights, space = floats(space, len(space) // 2)
    columns = space.view(np.uint32)
    for run in range(len(starts) - 1):
        first, end, used = starts[run], starts[run + 1], 0
        own, sums = rows[first:end], out[first:end]
        for k in range(first, end):
            columns[used], weights[used] = rows[k], coefficients[k]
            used += coefficients[k] != 0
        if 2 * len(own) > len(K):  # Reading rows whole is quicker than picking out most of each.
            for i in range(len(K)):
                whole[i] = 0.0
            add_lines(columns[:used], weights[:used], K, whole)
            for i in range(len(own)):
                sums[i] = whole[own[i]]
            continue
        for j in range(used):
            line, weight = K[columns[j]], weights[j]
            for i in range(len(own)):
                sums[i] += weight * line[np.uint64(own[i])]


@compiled
def _fused_runs(recipe: Recipe, rows: Ints, starts: Ints, coefficients: Floats, out: Floats) -> None:
    for run in range(len(starts) - 1):
        first, end, used = starts[run], starts[run + 1], 0
        columns, weights = np.empty(end - first, np.intp), np.empty(end - first)
        for k in range(first, end):
            columns[used], weights[used] = rows[k], coefficients[k]
            used += coefficients[k] != 0
        sums = out[first:end].reshape((1, end - first))
        if used:
            _fused(recipe, rows[first:end], recipe, columns[:used], weights[:used], sums)


@compiled
def compressed(X: Floats) -> tuple[Ints, Ints, Floats]:
    """Dense rows in CSR form: their starts, column indices and values."""
    starts = np.zeros(len(X) + 1, np.int64)
    indices, values = np.empty(X.size, np.uint32), np.empty(X.size)
    filled = 0
    for row in range(X.shape[0]):
        for column in range(X.shape[1]):
            indices[filled], values[filled] = column, X[row, column]
            filled += X[row, column] != 0
        starts[row + 1] = filled
    return starts, indices, values


def fused_block(left: Recipe, rows: Ints, right: Recipe, columns: Ints) -> Floats:
    """K[rows, columns] between two sets of rows whose recipes use tiles."""
    entries, rows, columns = np.empty((len(rows), len(columns))), _indices(rows), _indices(columns)

    def fill(some: slice) -> None:
        _fused(right, columns, left, rows[some], np.empty(0), entries[some])

    in_parallel(fill, slices(len(rows), max(_ENTRIES_PER_TASK // max(len(columns), 1), _LANES)))
    return entries


def fused_times(left: Recipe, rows: Ints, right: Recipe, columns: Ints, coefficients: Floats) -> Floats:
    """The same block times a vector, without the block."""
    sums, coefficients = np.zeros(len(rows)), np.array(coefficients, left.values.dtype)
    rows, columns = _indices(rows), _indices(columns)

    def add(some: slice) -> None:
        _fused(left, rows[some], right, columns, coefficients, sums[some].reshape(1, -1))

    if len(columns):
        tiles = -(-len(rows) // _LANES)
        parts = slices(tiles, max(_ENTRIES_PER_TASK // (_LANES * len(columns)), tiles // 16))
        in_parallel(add, [slice(part.start * _LANES, part.stop * _LANES) for part in parts])
    return sums


def batch_times(recipe: Recipe, rows: Ints, starts: Ints, coefficients: Floats) -> Floats:
    """``KernelOperator.batch_times`` for a symmetric matrix that is stored or uses tiles."""
    sums, runs, rows = np.zeros(len(rows)), len(starts) - 1, _indices(rows)
    entries = (len(rows) * np.count_nonzero(coefficients) + 1) / runs / runs

    def add(some: slice) -> None:
        own = starts[some.start : some.stop + 1]
        if recipe.method == STORED:
            space = block(len(recipe.dense) + 2 * (own[-1] - own[0]) + 4 * LINE)
            _stored_times(recipe.dense, rows, own, coefficients, sums, space)
        else:
            _fused_runs(recipe, rows, own, coefficients, sums)

    in_parallel(add, slices(runs, max(int(_ENTRIES_PER_TASK / entries), runs // 16)))
    return sums


def _indices(rows: Ints) -> Ints:
    """One array type, one compilation."""
    return np.array(rows, dtype=np.intp)


@compiled
def weighted_products(starts: Ints, indices: Ints, values: Floats, weights: Floats, width: int) -> Floats:
    """Xᵀ diag(weights) X for a CSR matrix with sorted indices."""
    lower = np.zeros((width, width))
    for row in range(len(weights)):
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            scaled, column = weights[row] * values[k], np.uint32(indices[k])
            for other in range(np.uint64(starts[row]), k + np.uint64(1)):
                lower[column, np.uint32(indices[other])] += scaled * values[other]
    for i in range(width):
        for j in range(i):
            lower[j, i] = lower[i, j]
    return lower
