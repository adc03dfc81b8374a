"""A program of a few variables that has the scales of one too large to gather."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dualsvm.arrays import Floats
from dualsvm.distributed.shares import Piece, Spread, ask
from dualsvm.problem.matrices import dense
from dualsvm.problem.points import LinearPoints
from dualsvm.problem.program import Program
from dualsvm.problem.tallies import Tally

_FAR = 16
"""A feature is centred if its middle is this many times further from zero than from its ends."""


def outline_of(pieces: Spread) -> Program:
    """Two opposite corners of the data as the points, each with both signs, the extremes of p and the mean u."""
    found = ask(_extremes, [pieces])
    tally, (d, equality) = Tally.merged([each for each, _ in found]), found[0][1]
    return Program(
        LinearPoints(tally["corners"] * [[-1], [1]]),
        point=np.array([0, 1, 0, 1]),
        sign=np.array([1.0, 1.0, -1.0, -1.0]),
        p=(tally["p"] * [-1, 1]).ravel(),
        u=np.full(4, tally["bounds"] / tally["variables"]),
        equality=np.full(4, equality),
        d=d,
        weight=np.ones(4),
    )


def _extremes(piece: Piece) -> tuple[Tally, tuple[Floats, int]]:
    program = piece.program
    assert program.linear is not None
    low, high = program.linear.range
    by_sign = [program.p[program.sign == sign] for sign in (1, -1)]
    maxima = {
        "corners": np.array([-low, high]),
        "p": np.array([[(-p).max(initial=-np.inf), p.max(initial=-np.inf)] for p in by_sign]),
    }
    sums = {"bounds": program.u.sum(), "variables": len(program)}
    return Tally(sums, maxima), (program.d, int(program.equality[0]))


@dataclass(frozen=True)
class Origin:
    """A new zero for the features and for the targets, the same in every piece. Only the intercept notices."""

    features: Floats
    target: float

    @classmethod
    def of(cls, outline: Program) -> Self:
        assert outline.linear is not None
        wanted = (outline.sign * outline.p)[: len(outline) - outline.sides]
        features, target = (
            np.where(outline.centrable & (np.abs(low + high) > _FAR * (high - low)), (low + high) / 2, 0.0)
            for low, high in (outline.linear.range, (wanted.min(), wanted.max()))
        )
        return cls(features, float(target))

    def apply(self, program: Program) -> Program:
        """A piece's program about this origin. Side constraints have no position, and stay as they are."""
        assert program.linear is not None
        if self.features.any() and not program.sides:
            program = replace(program, points=LinearPoints(dense(program.linear.X) - self.features))
        if self.target and not program.sides:
            program = replace(program, p=program.p - program.sign * self.target)
        return program

    def undo(self, multipliers: Floats, w: Floats) -> Floats:
        """The multipliers about the original origin."""
        return np.asarray(multipliers - self.target - self.features @ w)
