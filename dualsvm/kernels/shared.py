"""Kernel matrices that serve many solves."""

import threading

import numpy as np
from scipy import sparse

from dualsvm.arrays import Floats
from dualsvm.kernels.functions import InnerProductKernel, RBFKernel
from dualsvm.kernels.operators import FactorOperator, KernelOperator, StoredOperator, TileOperator
from dualsvm.kernels.recipe import TILES, method_for
from dualsvm.matrices import inner_products, squared_norms

_MOST_LOSS = 100.0
"""Shared distances lose γ‖x‖² units in the last place. Past this, the kernel's own matrix does better."""


def held_whole(points: KernelOperator, most_rows: int) -> KernelOperator:
    """The matrix, stored if it has at most ``most_rows``. A thin factor stays, since solvers make use of it."""
    is_thin = isinstance(points, FactorOperator) and points.width <= min(len(points), 1000)
    return (
        points
        if is_thin or isinstance(points, StoredOperator) or len(points) > most_rows
        else points.stored()
    )


class AcrossGammas:
    """Stores matrices of the same rows that differ in γ, from one table of their distances or inner products."""

    def __init__(self) -> None:
        self._table: tuple[Floats, float] | None = None
        self._lock = threading.Lock()

    def stored(self, points: KernelOperator) -> KernelOperator:
        """``points.stored()``. Short rows need no table, since their products cost less than reading it."""
        if not isinstance(points, TileOperator) or method_for(points.X) == TILES:
            return points.stored()
        kernel = points.kernel
        if not isinstance(kernel, RBFKernel | InnerProductKernel):
            return points.stored()
        with self._lock:
            table, reach = self._table = self._table or _table(points)
        if isinstance(kernel, InnerProductKernel):
            stored = StoredOperator(kernel.of_products(table.copy()))
        elif (loss := kernel.gamma * reach) <= _MOST_LOSS:
            K = np.multiply(table, -kernel.gamma)
            stored = StoredOperator(np.exp(K, out=K))
            stored.roundoff *= 1 + loss / 8
        else:
            return points.stored()
        stored.first_equal = points.first_equal
        return stored


def _table(points: TileOperator) -> tuple[Floats, float]:
    """Squared distances for a stationary kernel and otherwise inner products, and the greatest ‖x‖² behind them."""
    X = points.X
    if points.kernel.stationary and not sparse.issparse(X):
        X = X - X.mean(axis=0)
    table, norms = inner_products(X, X), squared_norms(X)
    if points.kernel.stationary:
        table *= -2
        table += norms
        table += norms[:, None]
        np.fill_diagonal(table, 0.0)
    return table, float(norms.max())
