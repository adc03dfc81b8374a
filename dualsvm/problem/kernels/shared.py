"""Kernel matrices that serve many solves."""

import threading
from functools import cached_property

import numpy as np
from scipy import sparse

from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.threads import in_parallel
from dualsvm.matrices import inner_products, squared_norms
from dualsvm.problem.kernels.functions import InnerProductKernel, RBFKernel
from dualsvm.problem.kernels.operators import FactorOperator, KernelOperator, StoredOperator, TileOperator
from dualsvm.problem.kernels.parameters import TILES, method_for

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


# The kernel matrices of class pairs, which share each class's block against itself.


class ClassBlocks:
    """Points in the order of their classes. A pair then needs only the quarter of its matrix between the two."""

    def __init__(self, points: TileOperator, sizes: Ints) -> None:
        self.points, self.members = points, np.split(np.arange(len(points)), np.cumsum(sizes)[:-1])
        _ = points.parameters, points.first_equal  # Found once, before threads would each do so.
        self.own = in_parallel(points.block, self.members)


class PairOperator(KernelOperator):
    """The points of one class and then those of another. It holds no entries until it is ``stored``."""

    def __init__(self, blocks: ClassBlocks, classes: tuple[int, int]) -> None:
        self._blocks, self._classes, self.roundoff = blocks, classes, blocks.points.roundoff
        self.members = np.concatenate([blocks.members[each] for each in classes])

    def __len__(self) -> int:
        return len(self.members)

    def block(self, rows: Ints) -> Floats:
        return self._blocks.points.block(self.members[rows])

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        return self._blocks.points.times(self.members[rows], self.members[columns], coefficients)

    @cached_property
    def diagonal(self) -> Floats:
        return np.asarray(self._blocks.points.diagonal[self.members])

    @cached_property
    def first_equal(self) -> Ints:
        kinds = self._blocks.points.first_equal[self.members]
        _, first, kind = np.unique(kinds, return_index=True, return_inverse=True)
        return np.asarray(first[kind])

    def cached(self, most_rows: int) -> KernelOperator:
        return self.stored()

    def stored(self) -> StoredOperator:
        blocks, (first, second) = self._blocks, self._classes
        between = blocks.points.matrix.block(blocks.members[first], blocks.members[second])
        K = np.block([[blocks.own[first], between], [between.T, blocks.own[second]]])
        stored = StoredOperator(K, self.roundoff)
        stored.first_equal = self.first_equal
        return stored
