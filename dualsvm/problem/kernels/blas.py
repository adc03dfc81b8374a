"""SciPy's BLAS and LAPACK, called from compiled code. Numba's own wrappers allocate, and compile slowly.

Fortran takes every argument by its address, and sees a C array as its transpose.
"""

from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.extending import get_cython_function_address

from dualsvm._util.arrays import Floats
from dualsvm._util.jit import compiled, non_literal
from dualsvm._util.scratch import LINE, floats

_LOWER, _TRANSPOSED, _AS_IT_IS = (int.from_bytes(4 * letter) for letter in (b"L", b"T", b"N"))
"""Each letter four times, so that it is the first byte of an int32 in either byte order."""


def _routine(module: str, name: str, arguments: int) -> Any:
    """It is called by a symbol's name, since Numba cannot cache a function that holds an address."""
    llvmlite.binding.add_symbol(
        f"dualsvm_{name}", get_cython_function_address(f"scipy.linalg.{module}", name)
    )
    return numba.types.ExternalFunction(f"dualsvm_{name}", numba.void(*[numba.intp] * arguments))


_dpotrf = _routine("cython_lapack", "dpotrf", 5)
_dgemm = _routine("cython_blas", "dgemm", 13)


@compiled(inner=True)
def cholesky(K: Floats, space: Floats) -> bool:
    """Replace the upper triangle of K by R, with K = RᵀR, and say whether K was definite."""
    given = floats(space, non_literal(LINE))[0].view(np.int32)
    given[0], given[1] = _LOWER, len(K)
    at = np.intp(given.ctypes.data)
    _dpotrf(at, at + 4, np.intp(K.ctypes.data), at + 4, at + 8)
    return bool(given[2] == 0)


@compiled(inner=True)
def products(left: Floats, right: Floats, out: Floats, space: Floats) -> None:
    """Put left @ right.T in ``out``."""
    factors = floats(space, non_literal(LINE))[0]
    given = factors[2:].view(np.int32)
    factors[0], factors[1], given[0], given[1] = 1.0, 0.0, _TRANSPOSED, _AS_IT_IS
    given[2], given[3], given[4] = len(right), len(left), left.shape[1]
    one, at = np.intp(factors.ctypes.data), np.intp(given.ctypes.data)
    a, b, c = np.intp(right.ctypes.data), np.intp(left.ctypes.data), np.intp(out.ctypes.data)
    m, n, k = at + 8, at + 12, at + 16
    _dgemm(at, at + 4, m, n, k, one, a, k, b, k, one + 8, c, m)
