"""Working arrays for compiled code, cut from one block of memory that Python allocates.

Numba counts the references to every array that it allocates, with atomic operations that threads contend for. On
small programs that takes a quarter of the time. So each function here gives an array and the rest of the block.
A callee is given that rest, and all that it took is free again when it returns.
"""

import numpy as np

from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.jit import compiled

LINE = 8
"""Each array starts on a cache line, and so takes up to this many entries more than it has."""


def block(entries: int) -> Floats:
    """Memory that is never written to costs nothing, so ``entries`` may be generous."""
    space = np.empty(entries + LINE)
    return space[-space.ctypes.data // space.itemsize % LINE :]


@compiled(inner=True)
def floats(space: Floats, count: int) -> tuple[Floats, Floats]:
    if count > len(space):
        raise MemoryError("The compiled solver was given too little working memory.")
    return space[:count], space[(count + LINE - 1) // LINE * LINE :]


@compiled(inner=True)
def ints(space: Floats, count: int) -> tuple[Ints, Floats]:
    own, rest = floats(space, count)
    return own.view(np.int64), rest


@compiled(inner=True)
def matrix(space: Floats, rows: int, columns: int) -> tuple[Floats, Floats]:
    own, rest = floats(space, rows * columns)
    return own.reshape((rows, columns)), rest
