"""The RBF kernel's matrix, from inner products wherever rounding allows."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from dualsvm.arrays import EPS, Floats, Ints, Matrix
from dualsvm.forking import loading
from dualsvm.kernels.matrix import Form, KernelMatrix
from dualsvm.kernels.recipe import EXPONENTIAL
from dualsvm.matrices import dense, inner_products, squared_norms, take_rows

if TYPE_CHECKING:
    from dualsvm.kernels.base import Kernel

_EXPANSION_LIMIT = 1e4
"""‖x‖² + ‖z‖² − 2 x·z loses γ‖x‖² units in the last place; past this, distances are taken directly."""


class GaussianMatrix(KernelMatrix):
    """exp(−γ‖x − z‖²) between two sets of rows."""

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
        if self._origin is not None and sparse.issparse(left):  # Moving it would make it dense.
            return GaussianMatrix(self.kernel, left, sparse.csr_array(self._given))
        other = object.__new__(GaussianMatrix)
        vars(other).update(
            {name: each for name, each in vars(self).items() if name not in ("recipe", "_fused")}
        )
        other._set_left(left)
        return other

    def _set_left(self, left: Matrix) -> None:
        if left is self._given:
            moved, self._left_norms = self._moved, self._right_norms
        else:
            moved = left if self._origin is None else dense(left) - self._origin
            self._left_norms = self.kernel.gamma * squared_norms(moved)
        # A pair with one far-out row has an entry near zero, so the smaller side sets the error.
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
        right_norms = self._right_norms[columns]

        def gaussian(rows: Ints) -> Floats:
            tile = inner_products(2 * gamma * left[rows], right)
            tile -= self._left_norms[rows, None]
            tile -= right_norms
            return np.exp(tile, out=tile)

        return gaussian

    def _form(self) -> Form | None:
        if self._direct:
            return None
        return 2 * self.kernel.gamma, self._left_norms, self._right_norms, EXPONENTIAL
