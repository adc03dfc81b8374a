"""The kernel matrices of class pairs, which share each class's block against itself."""

from functools import cached_property

import numpy as np

from dualsvm.arrays import Floats, Ints
from dualsvm.kernels.operators import KernelOperator, StoredOperator, TileOperator
from dualsvm.threads import in_parallel


class ClassBlocks:
    """Points in the order of their classes. A pair then needs only the quarter of its matrix between the two."""

    def __init__(self, points: TileOperator, sizes: Ints) -> None:
        self.points, self.members = points, np.split(np.arange(len(points)), np.cumsum(sizes)[:-1])
        _ = points.recipe, points.first_equal  # Found once, before threads would each do so.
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
