"""What one part of a program contributes to the certificate: a few sums and maxima over its variables.

A program in memory is a single part. On a cluster, each chunk of rows is one, and only its tallies travel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from dualsvm.arrays import EPS, Floats
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.rounding import ULPS, score_error


@dataclass(frozen=True)
class Tally:
    """Named numbers or arrays. Over several parts, ``sums`` are added and ``maxima`` maximised."""

    sums: dict[str, Any] = field(default_factory=dict)
    maxima: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.sums[name] if name in self.sums else self.maxima[name]

    @classmethod
    def merged(cls, tallies: Sequence["Tally"]) -> "Tally":
        return cls(
            {name: np.sum([each[name] for each in tallies], axis=0) for name in tallies[0].sums},
            {name: np.max([each[name] for each in tallies], axis=0) for name in tallies[0].maxima},
        )


class Tallier(Protocol):
    def __call__(self, count: Callable[..., Tally], *arguments: Any) -> Tally:
        """``count(part, *arguments)``, merged over all parts."""


class Repair(NamedTuple):
    """How to move α onto one equality: each variable gives up ``share`` of its room."""

    row: int
    excess: float
    longest_move: float
    free_only: bool = False
    share: float = 0.0


class Part:
    """Some of a program's variables, with their α and the whole answer's w and λ."""

    def __init__(self, program: Program, solution: Solution) -> None:
        self.program, self.solution = program, solution

    def sizes(self) -> Tally:
        """How large α and its bounds are, and how far α is from feasible."""
        program, alpha = self.program, self.solution.alpha
        size, bounded = np.abs(alpha), np.isfinite(program.u)
        padded = np.maximum(size, np.where(bounded, program.u, 1.0))
        sums = {
            "variables": len(alpha),
            "unbounded": len(alpha) - np.count_nonzero(bounded),
            "bounds": program.u.sum(where=bounded),
            "size": size.sum(),
            "padded size": padded.sum(),
            "clipped size": self._clipped.sum(),
            "totals": program.totals(alpha),
            "clipped totals": program.totals(self._clipped),
        }
        maxima = {
            "largest": size.max(),
            "padded largest": padded.max(),
            "clipped largest": self._clipped.max(),
            "outside box": np.abs(alpha - self._clipped).max(),
            "squared length": 0.0 if bounded.all() else np.abs(program.points.diagonal).max(),
        }
        return Tally(sums, maxima)

    def room(self, repair: Repair) -> Tally:
        """How far the variables can move to mend an equality."""
        room = np.abs(self._moves(repair))
        return Tally({"all": room.sum(), "free": room @ self._free})

    def objectives(self, repairs: list[Repair], noise: float | None) -> Tally:
        """The terms of the primal value at (w, λ), and of the dual value at the repaired α."""
        program, alpha, feasible = self.program, self.solution.alpha, self._clipped
        for repair in repairs:
            feasible = feasible + repair.share * self._moves(repair)
        shortfall, error = self._shortfall(noise)
        # A hard constraint's breach is charged at its own multiplier, and also counts as a violation.
        price = np.where(np.isfinite(program.u), program.u, feasible)
        sums: dict[str, Any] = {
            "penalty": price @ shortfall,
            "linear term": program.p @ feasible,
            "rounding": feasible @ error,
            "size": feasible.sum(),
        }
        if self.solution.w is not None:
            sums["implied w"] = program.weights(feasible)
        else:  # Without w, a part's scores come from its own α, so it must be the only part.
            moved = program.scores(feasible - alpha) if (feasible != alpha).any() else 0.0
            sums["squared norm"] = (program.sign * alpha) @ self._scores
            sums["dual squared norm"] = (program.sign * feasible) @ (self._scores + moved)
        return Tally(sums, self._stretch_limits(shortfall))

    def breaches(self, noise: float | None, within_reach: float) -> Tally:
        """The worst relative shortfall of a hard margin, and of a side constraint."""
        program, data = self.program, len(self.program) - self.program.sides
        breach = np.isinf(program.u) * self._shortfall(noise)[0] / np.maximum(np.abs(program.p), within_reach)
        return Tally(maxima={"margin": breach[:data].max(initial=0), "side": breach[data:].max(initial=0)})

    @cached_property
    def _clipped(self) -> Floats:
        return np.clip(self.solution.alpha, 0.0, self.program.u)

    @property
    def _free(self) -> Any:
        return (self._clipped > 0) & (self._clipped < self.program.u)

    @cached_property
    def _scores(self) -> Floats:
        return self.program.scores(self.solution.alpha, self.solution.w)

    @cached_property
    def gradient(self) -> Floats:
        """The reduced gradient r."""
        return self.program.reduced_gradient(self._scores, self.solution.multipliers)

    def _moves(self, repair: Repair) -> Floats:
        program, alpha = self.program, self._clipped
        direction = -np.sign(repair.excess) * program.sign
        room = np.where(direction < 0, alpha, np.minimum(program.u - alpha, repair.longest_move))
        movers = program.members[repair.row]
        return np.asarray(direction * room * (movers & self._free if repair.free_only else movers))

    def _shortfall(self, noise: float | None) -> tuple[Floats, Floats]:
        """max(0, −r), and r's rounding error. ``noise`` is that of a linear kernel's scores."""
        program, solution = self.program, self.solution
        sizes = np.abs(program.p) + program.spread_out(np.abs(solution.multipliers))
        error = (score_error(program, solution.alpha, None) if noise is None else noise) + ULPS * EPS * sizes
        # A shortfall within rounding is none: times a huge C, it would raise a false alarm.
        return np.where(self.gradient < -error, -self.gradient, 0.0), error

    def _stretch_limits(self, shortfall: Floats) -> dict[str, float]:
        """If (w, b) is divided by 1 − t: the least t that meets every margin, and minus the most that the rest bear."""
        p, gradient = self.program.p, self.gradient
        margins = p < 0
        tightening = ~margins & (gradient < p)
        with np.errstate(divide="ignore"):
            excess = -gradient[tightening] / p[tightening]
        return {
            "stretch needed": (shortfall[margins] / -p[margins]).max(initial=0),
            "stretch refused": np.where(p[tightening] == 0, np.inf, excess).max(initial=-np.inf),
        }
