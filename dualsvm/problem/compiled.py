"""The two hot loops over the data, compiled by Numba. Only imported when the ``fast`` extra is there."""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from scipy import sparse

from dualsvm.arrays import Floats, Ints, Matrix
from dualsvm.threads import in_parallel, slices

Function = TypeVar("Function", bound=Callable[..., Any])
Rows = tuple[Ints, Ints, Floats]
"""A CSR matrix as its row starts, column indices and values."""


def compiled(function: Function) -> Function:
    """Compile once and cache on disk. Fused multiply-adds are allowed, but no reordering of sums."""
    return cast(
        Function, numba.njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")(function)
    )


_LANES = 128
"""Rows in a tile. The loops over them are the ones that vectorise."""

_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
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
    series = 0.0
    for k in range(len(_TAYLOR)):
        series = series * rest + _TAYLOR[k]
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


@compiled
def _gaussian_sums(
    left: Rows, left_norms: Floats, rows: Ints, right: Rows, right_norms: Floats, columns: Ints,
    coefficients: Floats, gamma: float, width: int,
) -> Floats:  # fmt: skip
    """Σⱼ coefficientⱼ exp(−γ‖xᵢ − zⱼ‖²). The rows are unpacked a tile at a time; the columns stay sparse."""
    sums = np.zeros(len(rows))
    tile, offset = np.empty((width, _LANES)), np.zeros(_LANES)
    exponent, partial = np.empty(_LANES), np.zeros(_LANES)
    starts, indices, values = right
    for first in range(0, len(rows), _LANES):
        count = min(_LANES, len(rows) - first)
        tile[:] = 0.0
        for lane in range(count):
            row = rows[first + lane]
            offset[lane] = -left_norms[row]
            for k in range(left[0][row], left[0][row + 1]):
                tile[left[1][k], lane] = 2 * gamma * left[2][k]
        for j in range(len(columns)):
            k, end = starts[columns[j]], starts[columns[j] + 1]
            norm, coefficient = right_norms[columns[j]], coefficients[j]
            for lane in range(count):
                exponent[lane] = offset[lane] - norm
            while k + 4 <= end:  # Four features a pass, since the loop is bound by its stores.
                a, b, c, d = indices[k], indices[k + 1], indices[k + 2], indices[k + 3]
                va, vb, vc, vd = values[k], values[k + 1], values[k + 2], values[k + 3]
                for lane in range(count):
                    exponent[lane] += (
                        va * tile[a, lane] + vb * tile[b, lane] + vc * tile[c, lane] + vd * tile[d, lane]
                    )
                k += 4
            for rest in range(k, end):
                a, va = indices[rest], values[rest]
                for lane in range(count):
                    exponent[lane] += va * tile[a, lane]
            for lane in range(count):
                partial[lane] += coefficient * _exp(exponent[lane])
            if j % 128 == 127 or j == len(columns) - 1:  # Summing in two stages keeps rounding small.
                for lane in range(count):
                    sums[first + lane] += partial[lane]
                    partial[lane] = 0.0
    return sums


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


def gaussian_product(
    left: Matrix, left_norms: Floats, right: Matrix, right_norms: Floats, gamma: float
) -> Callable[[Ints, Ints, Floats], Floats]:
    """A function for K[rows, columns] @ coefficients under the RBF kernel. The norms include γ."""
    packed_left = _rows(left)
    packed_right = packed_left if right is left else _rows(right)

    def product(rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        coefficients = np.array(coefficients)  # One array type, hence one compilation.

        def part(some: slice) -> Floats:
            return _gaussian_sums(
                packed_left, left_norms, rows[some], packed_right, right_norms, columns,
                coefficients, gamma, left.shape[1],
            )  # fmt: skip

        step = max(4 * _LANES, 500_000 // max(len(columns), 1), len(rows) // 32)
        return np.concatenate([np.empty(0), *in_parallel(part, slices(len(rows), step))])

    return product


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
