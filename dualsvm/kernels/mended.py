"""A kernel matrix with the changes that make it semidefinite."""

from functools import cached_property

import numpy as np

from dualsvm.arrays import Floats, Ints
from dualsvm.kernels.operators import KernelOperator


class MendedOperator(KernelOperator):
    """K[i, j] − offsets[i] − offsets[j], with ``shift`` added to the diagonal."""

    def __init__(self, base: KernelOperator, shift: float = 0.0, offsets: Floats | None = None) -> None:
        self.base, self.shift, self.offsets, self.roundoff = base, shift, offsets, base.roundoff
        if offsets is not None and (typical := np.abs(self.diagonal).mean()):
            self.roundoff *= 1 + 2 * np.abs(offsets).max() / typical

    def __len__(self) -> int:
        return len(self.base)

    def block(self, rows: Ints) -> Floats:
        entries = self.base.block(rows)
        if self.offsets is not None:
            entries -= self.offsets[rows, None] + self.offsets[rows]
        if self.shift:
            entries += self.shift * (rows[:, None] == rows)
        return entries

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        result = self.base.times(rows, columns, coefficients)
        if self.offsets is not None:
            result -= self.offsets[rows] * coefficients.sum() + self.offsets[columns] @ coefficients
        if self.shift:
            result += self.shift * np.bincount(columns, coefficients, len(self))[rows]
        return result

    @cached_property
    def diagonal(self) -> Floats:
        return self.base.diagonal + self.shift - (0.0 if self.offsets is None else 2 * self.offsets)

    @cached_property
    def first_equal(self) -> Ints:
        return np.arange(len(self)) if self.shift else self.base.first_equal

    def is_finite(self) -> bool:
        return self.base.is_finite()

    def cached(self, most_rows: int) -> KernelOperator:
        return self if len(self) > most_rows else self.stored()

    def subset(self, rows: Ints) -> KernelOperator:
        return MendedOperator(self.base.subset(rows)).mended_like(self, rows)
