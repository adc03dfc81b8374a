"""A kernel matrix K(left, right) between two sets of rows, which is computed on demand and never held whole.

Blocks and products are computed in one of two ways. Rows with few non-zeros go through the "fused" compiled loop of
``products.pxi``, which takes the inner products and applies the kernel's function in one pass. For any other rows, or a
kernel that the loop does not know, K is computed in "tiles", which here are rectangular pieces of K. The constant
``TILES`` is another thing: it marks rows that suit the fused loop.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from dualsvm._util import EPS, Floats, Ints, Matrix, in_parallel, loading, loops, slices
from dualsvm.matrices import dense, inner_products, squared_norms, take_rows
from dualsvm.problem.kernels import parameters as compiled
from dualsvm.problem.kernels.parameters import EXPONENTIAL, TILES, KernelParameters, method_for

if TYPE_CHECKING:
    from dualsvm.problem.kernels.functions import Kernel

_TILE_ROWS = 192
_TILE_COLUMNS = 512
"""The rows and the columns of K in a tile. At 0.8 MB, it stays in a core's own cache between the inner products and the
kernel's function.
"""

_LEAST_FUSED_ROWS = 16
"""The fewest left rows for the fused loop. It works on 32 or 64 rows at once, so with fewer it would mostly idle, and K
is computed in tiles instead.
"""
_FLOAT32_ROUNDOFF = 4e-9
"""The assumed relative error of K @ coefficients in float32, for an RBF kernel on rows near the origin. For rows
further out it is multiplied by 1 + max γ‖x‖² / 8. It is below float32's ε, since errors mostly cancel, and is never
used to certify.
"""
_MIRRORED_FROM_WIDTH = 30
"""With at least this many features, computing one triangle of a symmetric block of K and copying it to the other is
quicker than computing both.
"""

Form = tuple[float, Floats, Floats, int]
"""(scale, a, b, degree) for a kernel K[i, j] = f(scale × xᵢ·zⱼ − a[i] − b[j]), as in ``KernelParameters``.

a and b are the "offsets" of the left and of the right rows, and f is the power ``degree`` or the exponential.
"""


class KernelMatrix:
    """K(left, right).

    Attributes:
        roundoff: The relative error of an entry.
    """

    def __init__(self, kernel: Kernel, left: Matrix, right: Matrix) -> None:
        self.kernel, self.left, self.right, self.roundoff = kernel, left, right, EPS
        self._float32 = False

    def in_float32(self) -> KernelMatrix | None:
        """A copy of this square matrix that computes products in float32, which takes half the time.

        None unless the compiled loops can do that, which needs an RBF kernel.
        """
        form = self._form() if loops else None
        if not (form and form[3] == EXPONENTIAL and (self._fused or self._is_dense)):
            return None
        rough = copy(self)
        rough._float32, rough.roundoff = True, _FLOAT32_ROUNDOFF * (1 + form[1].max() / 8)
        if not self._fused:
            rough.left = rough.right = self.left.astype(np.float32)
        return rough

    def with_left(self, left: Matrix) -> KernelMatrix:
        """K(``left``, self.right) for new left rows. A subclass may reuse what it has computed from the right rows."""
        return self.kernel.matrix(left, self.right)

    def _form(self) -> Form | None:
        """The kernel as a function of inner products, or None if this class does not compute it from those."""
        return None

    @cached_property
    def parameters(self) -> KernelParameters | None:
        """The left rows and the kernel's constants, for compiled code. None if that code cannot compute this kernel."""
        form = self._form() if loops else None
        return form and compiled.product_parameters(self.left, form[0], form[1], form[3])

    @property
    def _is_dense(self) -> bool:
        return not (sparse.issparse(self.left) or sparse.issparse(self.right))

    @cached_property
    def _fused(self) -> compiled.Both | None:
        """The ``KernelParameters`` of the left rows and of the right rows, for the fused compiled loop.

        None if that loop cannot compute this matrix, or if computing tiles of K with BLAS would be quicker.
        """
        if self.left.shape[0] < _LEAST_FUSED_ROWS or not (form := self._form()):
            return None
        most_filled = 14 + 0.4 * self.left.shape[1]
        blas_is_quicker = self._is_dense and compiled.filled_entries(self.right) > most_filled
        if blas_is_quicker or {method_for(self.left), method_for(self.right)} != {TILES}:
            return None
        if self.parameters is None or self.left is self.right:
            return self.parameters and (self.parameters, self.parameters)
        return self.parameters, compiled.product_parameters(self.right, form[0], form[2], form[3])

    def block(self, rows: Ints, columns: Ints) -> Floats:
        """The entries K[rows, columns]."""
        if fused := self._fused:
            return compiled.fused_block(fused[0], rows, fused[1], columns)
        if len(rows) * len(columns) <= 2 * _TILE_ROWS * _TILE_COLUMNS:
            return np.asarray(self._quickest_tiles(columns)(rows), np.float64)
        entries, width = np.empty((len(rows), len(columns))), self.left.shape[1] if self._form() else 0
        mirrors = rows is columns and self.left is self.right and width >= _MIRRORED_FROM_WIDTH
        tile = self._quickest_tiles(columns)

        def fill(part: slice) -> None:
            entries[part] = tile(rows[part])

        def fill_both_sides(part: slice) -> None:
            upper = self._quickest_tiles(columns[part.start :])(rows[part])
            entries[part.start :, part], entries[part, part.start :] = upper.T, upper

        # BLAS repacks the columns for each tile, so with many features taller tiles beat cache-sized ones.
        height = max(32, _TILE_ROWS * _TILE_COLUMNS // len(columns), min(width, _TILE_ROWS))
        self._each(fill_both_sides if mirrors else fill, slices(len(rows), height))
        return entries

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        """K[rows, columns] @ coefficients, for a vector or a matrix of coefficients."""
        if coefficients.ndim == 1 and (fused := self._fused):
            return compiled.fused_times(fused, rows, columns, coefficients, self._float32)
        coefficients = coefficients.astype(np.float32) if self._float32 else coefficients
        if 0 < len(rows) * len(columns) <= _TILE_ROWS * _TILE_COLUMNS:
            return np.asarray(self._quickest_tiles(columns)(rows) @ coefficients, np.float64)
        result = np.zeros((len(rows), *coefficients.shape[1:]))
        for strip in slices(len(columns), _TILE_COLUMNS):
            tile, weights = self._quickest_tiles(columns[strip]), coefficients[strip]

            def add(part: slice, tile: Callable[[Ints], Floats] = tile, weights: Floats = weights) -> None:
                result[part] += tile(rows[part]) @ weights

            self._each(add, slices(len(rows), _TILE_ROWS * _TILE_COLUMNS // max(len(weights), 64)))
        return result

    def _each(self, work: Callable[[slice], None], parts: list[slice]) -> None:
        if self.kernel.function is None:
            in_parallel(work, parts)
        else:
            for part in parts:  # A user's function need not be safe to call from two threads.
                work(part)

    def _quickest_tiles(self, columns: Ints) -> Callable[[Ints], Floats]:
        """A function from rows to K[rows, columns].

        If the kernel is a function of inner products, one compiled pass turns those into entries of K, where NumPy
        would take several. Otherwise, or without the compiled module, the function is that of ``_tiles``.
        """
        if not (loops and (form := self._form())):
            return self._tiles(columns)
        scale, left_offsets, right_offsets, degree = form
        right, right_offsets = take_rows(self.right, columns), right_offsets[columns]

        def tile(rows: Ints) -> Floats:
            left = take_rows(self.left, rows)
            entries = left @ right.T if self._is_dense else np.ascontiguousarray(inner_products(left, right))
            # Naming the type spares Cython's dispatch on it, which takes as long as a tile of one row.
            finish = loops.kernel_of_products["float" if entries.itemsize == 4 else "double"]
            finish(entries, float(scale), left_offsets[rows], right_offsets, int(degree))
            return np.asarray(entries)

        return tile

    def _tiles(self, columns: Ints) -> Callable[[Ints], Floats]:
        """A function from rows to K[rows, columns], with the work on the columns done once."""
        right = take_rows(self.right, columns) if self.kernel.reads_features else self.right[columns]
        return lambda rows: self.kernel.block(self.left[rows], right)


class PolynomialMatrix(KernelMatrix):
    def _form(self) -> Form:
        left, right = (np.full(X.shape[0], -self.kernel.coef0 / 2) for X in (self.left, self.right))
        return self.kernel.gamma, left, right, self.kernel.degree


class PrecomputedMatrix(KernelMatrix):
    """``left`` is the matrix itself, and ``right`` is not read."""

    def _tiles(self, columns: Ints) -> Callable[[Ints], Floats]:
        return lambda rows: self.left[np.ix_(rows, columns)]


# The RBF kernel's matrix, from inner products wherever rounding allows.

_EXPANSION_LIMIT = 1e4
"""The largest γ‖x‖² at which ‖x − z‖² is computed as ‖x‖² + ‖z‖² − 2 x·z. That form costs an entry of K about γ‖x‖²
units in the last place, so if both the left and the right rows pass this limit, distances are computed from x − z.
Sparse left rows with over 4,096 features are the exception, since they would have to be made dense.
"""


class GaussianMatrix(KernelMatrix):
    """exp(−γ‖x − z‖²) between two sets of rows.

    If dense right rows lie far from zero, their mean is subtracted from both sets. That keeps the distances, and
    reduces the rounding error of computing them from inner products.
    """

    def __init__(self, kernel: Kernel, left: Matrix, right: Matrix) -> None:
        super().__init__(kernel, left, right)
        self._given, self._origin = right, None
        if not sparse.issparse(right) and len(right):
            origin = right.mean(axis=0)
            self._origin = origin if kernel.gamma * (origin @ origin) > 4 else None
        self._moved = right if self._origin is None else right - self._origin
        self._right_norms = kernel.gamma * squared_norms(self._moved)
        self._right_reach = self._right_norms.max(initial=0)
        self._set_left(left)

    def with_left(self, left: Matrix) -> KernelMatrix:
        if self._origin is not None and sparse.issparse(left):  # Centring would make ``left`` dense.
            return GaussianMatrix(self.kernel, left, sparse.csr_array(self._given))
        # A copy without the cached values, which belong to the old left rows.
        other = object.__new__(GaussianMatrix)
        vars(other).update({k: each for k, each in vars(self).items() if k not in ("parameters", "_fused")})
        other._set_left(left)
        return other

    def _set_left(self, left: Matrix) -> None:
        if left is self._given:
            moved, self._left_norms = self._moved, self._right_norms
        else:
            moved = left if self._origin is None else dense(left) - self._origin
            self._left_norms = self.kernel.gamma * squared_norms(moved)
        # If only one row of a pair is far from the origin, their entry is near zero. So the error is set by whichever
        # of the left and the right rows has the smaller greatest γ‖x‖².
        loss = min(self._left_norms.max(initial=0), self._right_reach)
        self._direct = loss > _EXPANSION_LIMIT and not (sparse.issparse(left) and left.shape[1] > 4096)
        self.left, self.right = (left, self._given) if self._direct else (moved, self._moved)
        self.roundoff = EPS if self._direct else EPS * (1 + loss / 8)

    def _tiles(self, columns: Ints) -> Callable[[Ints], Floats]:
        gamma, left, right = self.kernel.gamma, self.left, take_rows(self.right, columns)
        if self._direct:
            with loading:
                from scipy.spatial.distance import cdist

            right = dense(right)
            return lambda rows: np.exp(-gamma * cdist(dense(left[rows]), right, "sqeuclidean"))
        own, others = self._left_norms[:, None], self._right_norms[columns]
        return lambda rows: np.exp(inner_products(2 * gamma * left[rows], right) - own[rows] - others)

    def _form(self) -> Form | None:
        if self._direct:
            return None
        return 2 * self.kernel.gamma, self._left_norms, self._right_norms, EXPONENTIAL
