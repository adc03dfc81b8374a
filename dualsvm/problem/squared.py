"""A squared loss is a hard margin in a feature space where each variable has one more direction, all its own."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dualsvm.arrays import Floats, Ints
from dualsvm.kernels.operators import KernelOperator
from dualsvm.problem.program import Program


def as_hard_margin(program: Program) -> Program:
    """The same Q, with its diagonal inside the kernel. Methods that read only entries of K need no more."""
    if not program.ridge:
        return program
    return replace(program, points=_RaisedDiagonal(program), point=np.arange(len(program)), ridge=0.0)


class _RaisedDiagonal(KernelOperator):
    """K + diag(δ), with a point for each variable."""

    def __init__(self, program: Program) -> None:
        self._base, self._point, self._delta = program.points, program.point, program.delta
        self.roundoff = program.points.roundoff

    def __len__(self) -> int:
        return len(self._point)

    def block(self, rows: Ints) -> Floats:
        return np.asarray(self._base.block(self._point[rows]) + self._delta[rows] * (rows[:, None] == rows))

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        own = self._delta[rows] * np.bincount(columns, coefficients, len(self))[rows]
        return self._base.times(self._point[rows], self._point[columns], coefficients) + own

    @cached_property
    def diagonal(self) -> Floats:
        return self._base.diagonal[self._point] + self._delta
