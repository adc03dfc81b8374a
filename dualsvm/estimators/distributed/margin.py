"""Refinement on a cluster: only the variables near the margin come to the client.

Every other one is held at the bound that its reduced gradient points to. Those of one sign that are held at u
act as a single variable at their mean point, so the gathered program is small and has the scales of the whole.
It is refined as any other. If that leaves a held variable on the wrong side of the margin, it is gathered too.
"""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dualsvm._util.arrays import Floats, Ints, Mask
from dualsvm.estimators.distributed.shares import Piece, Spread, ask, hold
from dualsvm.matrices import dense
from dualsvm.problem.certificate import certify
from dualsvm.problem.kernels.operators import FactorOperator
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.validation import check_feasible
from dualsvm.solve.dispatch import refine
from dualsvm.solve.refine.budget import GaveUp
from dualsvm.solve.result import Result
from dualsvm.solve.settings import Settings

USUAL_VARIABLES = 2000
"""About this many are gathered, unless more than that lie within the narrowest band."""
MOST_ENTRIES = 4_000_000
"""The limit on gathered variables × (features + 10): 32 MB, of which refinement makes a few copies."""

_BANDS = np.r_[np.geomspace(1e-5, 10, 25), np.inf]
"""Distances from the margin, in units of the scores' size."""
_TIE = 1e-9
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class Answer:
    """α on the workers, and the rest of a solution."""

    alpha: Spread
    multipliers: Floats
    w: Floats


class _Split(NamedTuple):
    """Which of a piece's variables are gathered, and α with all others on a bound."""

    near: Mask
    alpha: Floats


def refined(pieces: Spread, outline: Program, answer: Answer, settings: Settings) -> Answer:
    """The canonical optimum near ``answer``. Raises ``GaveUp`` if it cannot be had."""
    score_size, most = outline.typical_sizes[1], MOST_ENTRIES // (len(answer.w) + 10)
    multipliers, w, deadline = answer.multipliers, answer.w, settings.deadline()
    within = np.sum(ask(_count_within, [pieces, answer.alpha], multipliers, w, score_size * _BANDS), axis=0)
    band = _BANDS[max(np.count_nonzero(within <= USUAL_VARIABLES) - 1, 0)]
    splits = hold(_split, [pieces, answer.alpha], multipliers, w, score_size * band)
    gathered = 0
    for _ in range(_MOST_ROUNDS):
        count = sum(ask(_count_near, [splits]))
        if count == gathered:
            return Answer(hold(_alpha, [splits]), multipliers, w)
        if count > most:
            raise GaveUp(
                f"{count:,} variables are near the margin, and {most:,} may be gathered", too_large=True
            )
        small, alpha, places = _joined(ask(_gather, [pieces, splits]))
        start = Solution(alpha, multipliers, w)
        left = replace(settings, time_limit=deadline - time.monotonic())
        result = refine(small, Result(start, certify(small, start, settings.tol), settings.backend), left)
        if result.unrefined:
            raise GaveUp(result.unrefined, result.too_large_to_refine)
        assert result.solution.w is not None
        multipliers, w, gathered = result.solution.multipliers, result.solution.w, count
        values = {key: result.solution.alpha[place] for key, place in places.items()}
        splits = hold(_write_back, [pieces, splits], values, multipliers, w, score_size * _TIE)
    raise GaveUp("the set of rows near the margin did not settle")


def check_separable(pieces: Spread, alpha: Spread, width: int) -> None:
    """Raise ``InfeasibleError`` if the rows with the largest α hold a ray, which is then one of the whole."""
    count = min(USUAL_VARIABLES + 4 * width, MOST_ENTRIES // (width + 10) // len(ask(_key, [pieces])) + 1)
    check_feasible(_joined(ask(_suspects, [pieces, alpha], count))[0])


def _gradient(piece: Piece, alpha: Floats, multipliers: Floats, w: Floats) -> Floats:
    return piece.program.reduced_gradient(piece.program.scores(alpha, w), multipliers)


def _count_within(piece: Piece, alpha: Floats, multipliers: Floats, w: Floats, bands: Floats) -> Ints:
    return np.searchsorted(np.sort(np.abs(_gradient(piece, alpha, multipliers, w))), bands, side="right")


def _split(piece: Piece, alpha: Floats, multipliers: Floats, w: Floats, band: float) -> _Split:
    program, gradient = piece.program, _gradient(piece, alpha, multipliers, w)
    bound = np.where(gradient > 0, 0.0, program.u)
    near = (np.abs(gradient) <= band) | np.isinf(bound) | bool(program.sides)
    # With no variable on the margin, the nearest on each side are what limits the intercept.
    for side in (program.sign * gradient > 0, program.sign * gradient < 0):
        near[np.where(side, np.abs(gradient), np.inf).argmin()] = True
    return _Split(near, np.where(near, alpha, bound))


def _count_near(split: _Split) -> int:
    return int(np.count_nonzero(split.near))


def _alpha(split: _Split) -> Floats:
    return split.alpha


def _key(piece: Piece) -> float:
    """What tells pieces apart and orders them, with the side constraints last."""
    return float(piece.rows[0]) if len(piece.rows) else np.inf


class _Gathered(NamedTuple):
    """A piece's ``chosen`` variables, followed by any that stand for others."""

    key: float
    chosen: int
    program: Program
    alpha: Floats


def _gather(piece: Piece, split: _Split) -> _Gathered:
    program, near = piece.program, np.flatnonzero(split.near)
    parts = [_alone(program, near)]
    for sign in (1, -1):
        if len(full := np.flatnonzero(~split.near & (split.alpha > 0) & (program.sign == sign))):
            parts.append(_as_one(program.subset(full)))
    alpha = np.concatenate([split.alpha[near], *(part.u for part in parts[1:])])
    return _Gathered(_key(piece), len(near), _stacked(parts), alpha)


def _suspects(piece: Piece, alpha: Floats, count: int) -> _Gathered:
    program = piece.program
    largest = np.argsort(-alpha)[: None if program.sides else count]
    chosen = np.flatnonzero(np.isin(program.point, program.point[largest]))
    return _Gathered(_key(piece), len(chosen), _alone(program, chosen), alpha[chosen])


def _write_back(
    piece: Piece, split: _Split, values: dict[float, Floats], multipliers: Floats, w: Floats, tie: float
) -> _Split:
    """Take the refined α, and mark each held variable that is no longer clear of the margin."""
    alpha = split.alpha.copy()
    alpha[split.near] = values[_key(piece)]
    clearance = np.where(alpha > 0, -1, 1) * _gradient(piece, alpha, multipliers, w)
    return _Split(split.near | (clearance <= tie), alpha)


def _alone(program: Program, variables: Ints) -> Program:
    """Some of the variables, with no points but their own."""
    assert program.linear is not None
    part = program.subset(variables)
    used, point = np.unique(part.point, return_inverse=True)
    return replace(part, points=FactorOperator(dense(program.linear.X[used]), part.sides), point=point)


def _as_one(program: Program) -> Program:
    """Variables of one sign as a single one, which at its bound does what they all do at theirs."""
    assert program.linear is not None
    total, X = program.u.sum(), program.linear.X
    mean = X.T @ np.bincount(program.point, program.u / total, X.shape[0])
    return replace(
        program.subset(np.zeros(1, dtype=np.intp)),
        points=FactorOperator(mean[None, :]),
        point=np.zeros(1, dtype=np.intp),
        p=np.array([np.average(program.p, weights=program.u)]),
        u=np.array([total]),
        weight=np.array([program.weight.sum()]),
    )


def _stacked(parts: list[Program]) -> Program:
    firsts, sides = np.cumsum([0, *(len(part.points) for part in parts)]), parts[-1].sides
    names = ("sign", "p", "u", "equality", "weight")
    arrays: Any = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return replace(
        parts[0],
        points=FactorOperator(np.vstack([part.linear.X for part in parts if part.linear is not None]), sides),
        point=np.concatenate([part.point + first for part, first in zip(parts, firsts, strict=False)]),
        sides=sides,
        **arrays,
    )


def _joined(found: list[_Gathered]) -> tuple[Program, Floats, dict[float, slice]]:
    """One program with its α, and where each piece's chosen variables are in it."""
    found = sorted(found, key=lambda each: each.key)
    firsts = np.cumsum([0, *(len(each.alpha) for each in found)])
    places = {each.key: slice(first, first + each.chosen) for each, first in zip(found, firsts, strict=False)}
    return _stacked([each.program for each in found]), np.concatenate([each.alpha for each in found]), places
