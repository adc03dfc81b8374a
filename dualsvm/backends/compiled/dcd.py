"""The loops of dual coordinate descent (Hsieh and others, 2008), on CSR or dense rows.

A step minimises over one α and updates w, so it reads one row twice. An equality is held by an augmented
Lagrangian: its multiplier moves by ρ times each step, which is all that couples its variables.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.jit import compiled

_FETCHED = 128
"""Past this many entries, the processor has seen that a row is being read in order."""
_VISIT = 12
"""Visiting a variable costs about as much as reading this many entries of its row."""


class Rows(NamedTuple):
    """X. Dense rows have no ``columns``. The integers are unsigned, which spares a test at every index."""

    starts: Any
    ends: Any
    columns: Any
    values: Floats


class Variables(NamedTuple):
    """A program's data. ``group`` is the place in ``Point.shift``, and ``curvature`` is Q's diagonal plus ρ."""

    point: Ints
    group: Ints
    sign: Floats
    p: Floats
    u: Floats
    delta: Floats
    curvature: Floats
    rho: Floats


class Point(NamedTuple):
    """What the loops change.

    Attributes:
        shift: What each group adds to its scores: the multiplier, plus ρ × ``excess``.
        excess: Aα − d.
        order: Its first entries are the variables in play.
        random: The state of the generator that shuffles them.
    """

    alpha: Floats
    w: Floats
    shift: Floats
    excess: Floats
    order: Ints
    random: Any


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask the processor to bring ``array[index]`` into its cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(prefetch, [address, *map(cgutils.int32_t, (0, 3, 1))])  # To read, to keep, and as data.

    return types.void(array, index), generate


@compiled(inline=True)
def _fetch(rows: Rows, point: int) -> None:
    """Rows come in random order, so without this most of a sweep is spent waiting for memory."""
    start: Any = np.intp(rows.starts[point])
    end: Any = min(np.intp(rows.ends[point]), start + _FETCHED)
    for k in range(start, end, 8):
        _prefetch(rows.values, k)
    for k in range(start, min(end, len(rows.columns)), 16):
        _prefetch(rows.columns, k)


@compiled(inline=True)
def _score(rows: Rows, point: int, w: Floats) -> float:
    start, end, total = rows.starts[point], rows.ends[point], 0.0
    if len(rows.columns):
        for k in range(start, end):
            total += rows.values[k] * w[rows.columns[k]]
    else:
        for k in range(start, end):
            total += rows.values[k] * w[k - start]
    return total


@compiled(inline=True)
def _add(rows: Rows, point: int, factor: float, w: Floats) -> None:
    start, end = rows.starts[point], rows.ends[point]
    if len(rows.columns):
        for k in range(start, end):
            w[rows.columns[k]] += factor * rows.values[k]
    else:
        for k in range(start, end):
            w[k - start] += factor * rows.values[k]


@compiled(fastmath={"contract", "reassoc"})
def sweep(
    rows: Rows, variables: Variables, at: Point, count: int, margin: float, relaxation: float
) -> tuple[int, float, float, float, float]:
    """Step on each variable in play, in random order, and set aside those whose bound holds by ``margin``.

    With a ``relaxation`` of zero nothing moves, so that over all variables the gap is the true one.

    Returns:
        How many stay in play, the sum of their shares of the gap as they were met, the largest projected
        gradient, the largest breach of a hard constraint, and the entries that were read.
    """
    order, state = at.order, at.random[0]
    for k in range(count if relaxation else 0):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = k + np.intp((state >> np.uint64(32)) * np.uint64(count - k) >> np.uint64(32))
        order[k], order[other] = order[other], order[k]
    at.random[0] = state
    kept, gap, worst, breach, work = 0, 0.0, 0.0, 0.0, 0.0
    for k in range(count):
        j = order[k]
        _fetch(rows, variables.point[order[min(k + 2, count - 1)]])
        point, group, sign = variables.point[j], variables.group[j], variables.sign[j]
        alpha, u, delta = at.alpha[j], variables.u[j], variables.delta[j]
        r = sign * (_score(rows, point, at.w) + at.shift[group]) + variables.p[j]
        length = float(rows.ends[point] - rows.starts[point])
        work += length + _VISIT
        if (alpha == 0 and r > margin) or (alpha == u and r < -margin):
            continue
        order[kept] = j
        kept += 1
        gradient = r + delta * alpha
        if (alpha == 0 and gradient >= 0) or (alpha == u and gradient <= 0):
            continue
        worst = max(worst, abs(gradient))
        if r >= 0:
            gap += alpha * (r + delta * alpha / 2)
        elif delta:
            gap += gradient * gradient / (2 * delta)
        elif u < np.inf:
            gap -= (u - alpha) * r
        else:
            breach = max(breach, -r)
        if relaxation:
            at.alpha[j] = min(max(alpha - relaxation * gradient / variables.curvature[j], 0.0), u)
            change = sign * (at.alpha[j] - alpha)
            _add(rows, point, change, at.w)
            at.excess[group] += change
            at.shift[group] += variables.rho[group] * change
            work += length / 2
    return kept, gap, worst, breach, work
