"""The two hot loops over the data, compiled by Numba. Only imported when the ``fast`` extra is there."""

import math

import numpy as np
from scipy import sparse

from dualsvm.arrays import Floats, Ints, Matrix
from dualsvm.jit import compiled
from dualsvm.threads import in_parallel, slices

Rows = tuple[Ints, Ints, Floats]
"""A CSR matrix as its row starts, column indices and values."""
Recipe = tuple[Rows, Ints, Floats, Floats]
"""What ``fill_row`` needs: all rows, those of the block, the block transposed and times 2γ, and its norms."""


_LANES = 128
"""Rows in a tile. The loops over them are the ones that vectorise."""

_ENTRIES_PER_TASK = 200_000
"""Less than this is not worth waking another thread for."""

_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))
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


@compiled(inline=True)  # A call for every row of a tile would cost a tenth of the time.
def _add_products(right: Rows, row: int, tile: Floats, sums: Floats) -> None:
    """Add a sparse row's inner product with each column of ``tile``."""
    starts, indices, values = right
    end = starts[row + 1]
    for k in range(starts[row], end, 4):  # Four features a pass, since the loop is bound by its stores.
        kb, kc, kd = min(k + 1, end - 1), min(k + 2, end - 1), min(k + 3, end - 1)
        a, b, c, d = tile[indices[k]], tile[indices[kb]], tile[indices[kc]], tile[indices[kd]]
        va, vb, vc, vd = values[k], values[kb] * (kb > k), values[kc] * (kc > kb), values[kd] * (kd > kc)
        for lane in range(len(sums)):
            sums[lane] = sums[lane] + va * a[lane] + vb * b[lane] + vc * c[lane] + vd * d[lane]


@compiled
def _gaussian(
    left: Rows, left_norms: Floats, rows: Ints, right: Rows, right_norms: Floats, columns: Ints,
    gamma: float, width: int, coefficients: Floats, out: Floats,
) -> None:  # fmt: skip
    """exp(−γ‖xᵢ − zⱼ‖²) into ``out[j, i]`` or, given coefficients, its weighted sum over j onto ``out[0, i]``.

    The rows are unpacked a tile at a time, and the columns stay sparse.
    """
    space = np.zeros((width + 4) * _LANES)
    skipped = -np.int64(space.ctypes.data) % 64 // 8  # A vector that straddles two cache lines loads slowly.
    lines = space[skipped : skipped + (width + 3) * _LANES].reshape((width + 3, _LANES))
    tile, offset, exponent, partial = lines[3:], lines[0], lines[1], lines[2]
    for first in range(0, len(rows), _LANES):
        count = min(_LANES, len(rows) - first)
        for lane in range(count):
            row = rows[first + lane]
            offset[lane] = -left_norms[row]
            for k in range(left[0][row], left[0][row + 1]):
                tile[left[1][k], lane] = 2 * gamma * left[2][k]
        for j in range(len(columns)):
            norm = right_norms[columns[j]]
            for lane in range(_LANES):
                exponent[lane] = offset[lane] - norm
            _add_products(right, columns[j], tile, exponent)
            if not len(coefficients):
                for lane in range(np.uint64(count)):
                    out[j, np.uint64(first) + lane] = _exp(exponent[lane])
                continue
            coefficient = coefficients[j]
            for lane in range(_LANES):
                partial[lane] += coefficient * _exp(exponent[lane])
            if j % 128 == 127 or j == len(columns) - 1:  # Summing in two stages keeps rounding small.
                for lane in range(count):
                    out[0, first + lane] += partial[lane]
                partial[:] = 0.0
        for lane in range(count):
            for k in range(left[0][rows[first + lane]], left[0][rows[first + lane] + 1]):
                tile[left[1][k], lane] = 0.0


@compiled
def _compress(X: Floats) -> Rows:
    starts = np.zeros(len(X) + 1, np.int64)
    indices, values = np.empty(X.size, np.uint32), np.empty(X.size)
    filled = 0
    for row in range(X.shape[0]):
        for column in range(X.shape[1]):
            indices[filled], values[filled] = column, X[row, column]
            filled += X[row, column] != 0
        starts[row + 1] = filled
    return starts, indices, values


def _rows(X: Matrix) -> Rows:
    if sparse.issparse(X):
        return X.indptr.astype(np.int64), X.indices.astype(np.uint32), np.require(X.data, requirements="W")
    return _compress(X)


@compiled
def _unpacked(packed: Rows, rows: Ints, width: int, factor: float) -> Floats:
    starts, indices, values = packed
    tile = np.zeros((width, len(rows)))
    for lane, row in enumerate(rows):
        for k in range(starts[row], starts[row + 1]):
            tile[indices[k], lane] = factor * values[k]
    return tile


@compiled
def fill_row(recipe: Recipe, i: int, out: Floats) -> None:
    """Compute row ``i`` of the block that ``recipe`` describes."""
    packed, rows, tile, norms = recipe
    own = norms[i]
    for lane in range(len(out)):
        out[lane] = -own - norms[lane]
    _add_products(packed, rows[i], tile, out)
    for lane in range(len(out)):
        out[lane] = _exp(out[lane])


NO_RECIPE: Recipe = (
    (np.zeros(0, np.int64), np.zeros(0, np.uint32), np.zeros(0)),
    np.zeros(0, np.intp),
    np.zeros((0, 0)),
    np.zeros(0),
)


class FusedGaussian:
    """The RBF kernel between two sets of rows, from one fused loop. The norms include γ."""

    def __init__(
        self, left: Matrix, left_norms: Floats, right: Matrix, right_norms: Floats, gamma: float
    ) -> None:
        self._left = _rows(left), left_norms
        self._right = self._left if right is left else (_rows(right), right_norms)
        self._shape = gamma, left.shape[1]

    def recipe(self, rows: Ints) -> Recipe:
        """For computing the rows of K[rows, rows] one by one, inside compiled code."""
        (packed, norms), (gamma, width) = self._left, self._shape
        return packed, rows, _unpacked(packed, rows, width, 2 * gamma), norms[rows]

    def block(self, rows: Ints, columns: Ints) -> Floats:
        entries = np.empty((len(rows), len(columns)))

        def fill(some: slice) -> None:
            _gaussian(
                *self._right, columns, *self._left, rows[some], *self._shape, np.empty(0), entries[some]
            )

        in_parallel(fill, slices(len(rows), max(_ENTRIES_PER_TASK // max(len(columns), 1), _LANES)))
        return entries

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        sums, coefficients = np.zeros(len(rows)), np.array(coefficients)  # One array type, one compilation.

        def add(some: slice) -> None:
            out = sums[some].reshape(1, -1)
            _gaussian(*self._left, rows[some], *self._right, columns, *self._shape, coefficients, out)

        if len(columns):
            tiles = -(-len(rows) // _LANES)
            parts = slices(tiles, max(_ENTRIES_PER_TASK // (_LANES * len(columns)), tiles // 16))
            in_parallel(add, [slice(part.start * _LANES, part.stop * _LANES) for part in parts])
        return sums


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
