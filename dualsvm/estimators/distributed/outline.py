"""A program of a few variables that has the scales of one too large to gather."""

from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from dualsvm._util.arrays import Floats
from dualsvm.estimators.distributed.shares import Piece, Spread, ask
from dualsvm.matrices import dense
from dualsvm.problem.certificate.sums import MAXIMUM, PartialSums
from dualsvm.problem.kernels.operators import FactorOperator
from dualsvm.problem.program import Program

_FAR = 16
"""A feature is centred if its middle is this many times further from zero than from its ends."""


_SAMPLE = 100
"""How many of each piece's variables the outline has."""


@dataclass
class _Extremes(PartialSums):
    """Each holds minus the least value and the greatest: of each feature, and of p for each sign."""

    corners: Floats = field(metadata=MAXIMUM)
    p: Floats = field(metadata=MAXIMUM)


def outline_of(pieces: Spread) -> Program:
    """Two opposite corners of the data as the points, and as variables the extremes of p and a sample."""
    extremes, samples, shared = zip(*ask(_outline, [pieces]), strict=True)
    whole, (sign, p, u, weight), first = reduce(add, extremes), np.hstack(samples), shared[0]
    count = len(p) + 4
    assert isinstance(first, Program)
    return replace(
        first,
        points=FactorOperator(whole.corners * [[-1], [1]]),
        point=np.arange(count) % 2,
        sign=np.append(sign, [1.0, 1.0, -1.0, -1.0]),
        p=np.append(p, whole.p * [-1, 1]),
        u=np.append(u, np.full(4, np.median(u))),
        equality=np.full(count, first.equality[0]),
        weight=np.append(weight, np.full(4, np.median(weight))),
    )


def _outline(piece: Piece) -> tuple[_Extremes, Floats, Program]:
    program = piece.program
    assert program.linear is not None
    low, high = program.linear.range
    by_sign = [program.p[program.sign == sign] for sign in (1, -1)]
    ends = np.array([[(-p).max(initial=-np.inf), p.max(initial=-np.inf)] for p in by_sign])
    fields = program.sign, program.p, program.u, program.weight
    sample = np.array([each[:: len(program) // _SAMPLE + 1] for each in fields])
    # One variable without its points carries what all pieces share.
    shared = replace(program.subset(np.zeros(1, dtype=np.intp)), points=FactorOperator(np.zeros((1, 0))))
    return _Extremes(np.array([-low, high]), ends), sample, shared


@dataclass(frozen=True)
class Origin:
    """A new zero for the features and for the targets, the same in every piece. Only the intercept notices."""

    features: Floats
    target: float

    @classmethod
    def of(cls, outline: Program) -> Self:
        assert outline.linear is not None
        (low, high), (centre, spread) = outline.linear.range, outline.targets
        far = outline.centrable & (np.abs(low + high) > _FAR * (high - low))
        return cls(np.where(far, (low + high) / 2, 0.0), centre if abs(centre) > _FAR * spread else 0.0)

    def apply(self, program: Program) -> Program:
        """A piece's program about this origin. Side constraints have no position, and stay as they are."""
        assert program.linear is not None
        if self.features.any() and not program.sides:
            program = replace(program, points=FactorOperator(dense(program.linear.X) - self.features))
        if self.target and not program.sides:
            program = replace(program, p=program.p - program.sign * self.target)
        return program

    def undo(self, multipliers: Floats, w: Floats) -> Floats:
        """The multipliers about the original origin."""
        return np.asarray(multipliers - self.target - self.features @ w)
