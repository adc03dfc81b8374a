"""A kernel matrix of which only tiles ever exist."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from dualsvm.arrays import EPS, Floats, Ints, Matrix
from dualsvm.threads import in_parallel, slices

if TYPE_CHECKING:
    from dualsvm.kernels.base import Kernel
    from dualsvm.kernels.compiled import FusedGaussian

_TILE_ROWS = 192
_TILE_COLUMNS = 512
"""A tile of this size (0.8 MB) stays in a core's own cache between the product and the ``exp``."""


class KernelMatrix:
    """K(left, right).

    Attributes:
        roundoff: The relative error of an entry.
    """

    def __init__(self, kernel: Kernel, left: Matrix, right: Matrix) -> None:
        self.kernel, self.left, self.right, self.roundoff = kernel, left, right, EPS

    @property
    def compiled(self) -> FusedGaussian | None:
        """A compiled loop that computes the entries, if the kernel has one and it beats tiles."""
        return None

    def block(self, rows: Ints, columns: Ints) -> Floats:
        """The entries K[rows, columns]."""
        if self.compiled is not None:
            return self.compiled.block(rows, columns)
        if len(rows) * len(columns) <= 2 * _TILE_ROWS * _TILE_COLUMNS:
            return self._tiles(columns)(rows)
        entries, tile = np.empty((len(rows), len(columns))), self._tiles(columns)

        def fill(part: slice) -> None:
            entries[part] = tile(rows[part])

        self._each(fill, slices(len(rows), max(32, _TILE_ROWS * _TILE_COLUMNS // len(columns))))
        return entries

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        """K[rows, columns] @ coefficients, for a vector or a matrix of coefficients."""
        if coefficients.ndim == 1 and self.compiled is not None:
            return self.compiled.times(rows, columns, coefficients)
        result = np.zeros((len(rows), *coefficients.shape[1:]))
        for strip in slices(len(columns), _TILE_COLUMNS):
            tile, weights = self._tiles(columns[strip]), coefficients[strip]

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

    def _tiles(self, columns: Ints) -> Callable[[Ints], Floats]:
        """A function from rows to K[rows, columns], with the work on the columns done once."""
        right = self.right[columns]
        return lambda rows: self.kernel.block(self.left[rows], right)


class PrecomputedMatrix(KernelMatrix):
    """``left`` is the matrix itself, and ``right`` is not read."""

    def _tiles(self, columns: Ints) -> Callable[[Ints], Floats]:
        return lambda rows: self.left[np.ix_(rows, columns)]
