"""The RBF kernel's matrix, from inner products wherever rounding allows."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from dualsvm.arrays import EPS, Floats, Ints, Matrix
from dualsvm.forking import loading
from dualsvm.kernels.matrix import KernelMatrix
from dualsvm.kernels.recipe import EXPONENTIAL
from dualsvm.matrices import dense, inner_products, squared_norms

if TYPE_CHECKING:
    from dualsvm.kernels.base import Kernel

_EXPANSION_LIMIT = 1e4
"""‖x‖² + ‖z‖² − 2 x·z loses γ‖x‖² units in the last place; past this, distances are taken directly."""


class GaussianMatrix(KernelMatrix):
    """exp(−γ‖x − z‖²) between two sets of rows."""

    def __init__(self, kernel: Kernel, left: Matrix, right: Matrix) -> None:
        super().__init__(kernel, left, right)
        gamma, same = kernel.gamma, left is right
        is_dense = not (sparse.issparse(left) or sparse.issparse(right))
        if is_dense and len(right) and gamma * np.sum((origin := right.mean(axis=0)) ** 2) > 4:
            right = right - origin
            left = right if same else left - origin
        self._right_norms = gamma * squared_norms(right)
        self._left_norms = self._right_norms if same else gamma * squared_norms(left)
        # A pair with one far-out row has an entry near zero, so the smaller side sets the error.
        loss = min(self._left_norms.max(initial=0), self._right_norms.max(initial=0))
        self._direct = loss > _EXPANSION_LIMIT and (is_dense or right.shape[1] <= 4096)
        if not self._direct:
            self.left, self.right = left, right
            self.roundoff = EPS * (1 + loss / 8)

    def _tiles(self, columns: Ints) -> Callable[[Ints], Floats]:
        gamma, left, right = self.kernel.gamma, self.left, self.right[columns]
        if self._direct:
            with loading:
                from scipy.spatial.distance import cdist

            right = dense(right)
            return lambda rows: np.exp(-gamma * cdist(dense(left[rows]), right, "sqeuclidean"))
        right, right_norms = 2 * gamma * right, self._right_norms[columns]

        def gaussian(rows: Ints) -> Floats:
            tile = inner_products(left[rows], right)
            tile -= self._left_norms[rows, None]
            tile -= right_norms
            return np.exp(tile, out=tile)

        return gaussian

    def _form(self) -> tuple[float, Floats, Floats, int] | None:
        return (
            None
            if self._direct
            else (2 * self.kernel.gamma, self._left_norms, self._right_norms, EXPONENTIAL)
        )
