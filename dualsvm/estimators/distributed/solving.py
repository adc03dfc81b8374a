"""The way of a fit on a cluster: follow the path, refine near the margin, and certify from partial sums."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from dualsvm._util.arrays import Floats, Ints
from dualsvm.backends.ipm import InteriorPoint, follow_path
from dualsvm.estimators.distributed.margin import Answer, check_separable, refined
from dualsvm.estimators.distributed.outline import Origin
from dualsvm.estimators.distributed.path import RemoteChunks
from dualsvm.estimators.distributed.shares import Piece, Spread, ask, with_piece
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.certificate import Certificate, certify_chunks
from dualsvm.problem.certificate.sums import Chunk
from dualsvm.problem.kernels.operators import FactorOperator
from dualsvm.problem.program import Program
from dualsvm.problem.validation import check_feasible
from dualsvm.solve.refine.budget import GaveUp
from dualsvm.solve.settings import Run, Settings

BACKEND = InteriorPoint()
ACCURACY = 1e-9
"""The gap to which the path is followed, so that few variables are left in doubt."""


@dataclass(frozen=True)
class Outcome:
    """What the client keeps of a solve.

    Attributes:
        support: The rows that have an α above zero, in order.
        alpha: Their α, with a row for each variable that a row has.
        sides: The α of the side constraints.
    """

    support: Ints
    alpha: Floats
    sides: Floats
    w: Floats
    b: float
    certificate: Certificate
    steps: int
    unrefined: str | None
    at_limit: bool


def solve_pieces(pieces: Spread, outline: Program, settings: Settings) -> Outcome:
    """Solve the program that consists of ``pieces`` and of any side constraints that ``outline`` has."""
    assert outline.linear is not None
    if outline.sides:
        sides = _side_constraints(outline)
        check_feasible(sides)
        pieces = with_piece(pieces, Piece(sides, np.zeros(0, dtype=np.intp)))
    deadline = settings.deadline()
    run, origin = Run(BACKEND, settings, deadline), Origin.of(outline)
    chunks, width = RemoteChunks(pieces, origin), outline.linear.width
    request = run.request(min(settings.tol / 100, ACCURACY))
    outcome = follow_path(chunks, width, outline.d, *outline.typical_sizes, request)
    answer = Answer(chunks.best_alpha(), origin.undo(outcome.multipliers, outcome.w), outcome.w)
    heading = chunks.last_alpha()
    del chunks

    certificate = _certified(pieces, outline, answer, settings.tol)
    if not (certificate.certified or outcome.at_limit) and outline.hard.all():
        check_separable(pieces, heading, width)
    unrefined: str | None = "a limit was reached"
    if not outcome.at_limit:
        left = replace(settings, time_limit=deadline - time.monotonic())
        answer, certificate, unrefined = _improved(pieces, outline, answer, certificate, left)
    run.report(abs(certificate.gap))
    return Outcome(
        *_support(pieces, answer),
        answer.w,
        float(answer.multipliers.sum()),
        certificate,
        outcome.steps,
        unrefined,
        outcome.at_limit,
    )


def _side_constraints(outline: Program) -> Program:
    assert outline.linear is not None
    sides = outline.subset(np.arange(len(outline) - outline.sides, len(outline)))
    points = FactorOperator(outline.linear.X[sides.point], outline.sides)
    return replace(sides, points=points, point=np.arange(outline.sides))


def _improved(
    pieces: Spread, outline: Program, raw: Answer, certificate: Certificate, settings: Settings
) -> tuple[Answer, Certificate, str | None]:
    """The refined answer or, with the reason, the raw one."""
    try:
        answer = refined(pieces, outline, raw, settings)
    except GaveUp as reason:
        return raw, certificate, str(reason)
    after = _certified(pieces, outline, answer, settings.tol)
    if after.certified or after.badness < certificate.badness:
        return answer, after, None
    return raw, certificate, f"after it, {after.reason}"


def _certified(pieces: Spread, outline: Program, answer: Answer, tol: float) -> Certificate:
    multipliers, w = answer.multipliers[None], answer.w[None]

    def over_chunks(method: Callable[..., Any], *arguments: Any) -> Any:
        return reduce(add, ask(_sums, [pieces, answer.alpha], multipliers, w, method, arguments))

    return certify_chunks(outline, outline.d[None], over_chunks, multipliers, w, tol)[0]


def _sums(
    piece: Piece, alpha: Floats, multipliers: Floats, w: Floats, method: Callable[..., Any], arguments: Any
) -> Any:
    return method(Chunk(Batch.of(piece.program), Solutions(alpha, multipliers, w)), *arguments)


def _support(pieces: Spread, answer: Answer) -> tuple[Ints, Floats, Floats]:
    """The support's rows and α, and the side constraints' α."""
    found = ask(_nonzero, [pieces, answer.alpha])
    sides = next((alpha for rows, alpha in found if rows is None), np.zeros(0))
    found = sorted((each for each in found if each[0] is not None), key=lambda each: each[0][:1].tolist())
    return np.concatenate([rows for rows, _ in found]), np.hstack([alpha for _, alpha in found]), sides


def _nonzero(piece: Piece, alpha: Floats) -> tuple[Ints | None, Floats]:
    if piece.program.sides:
        return None, alpha
    by_row = alpha.reshape(-1, len(piece.rows))
    used = by_row.any(axis=0)
    rows = piece.rows[used]
    return rows.astype(np.int32 if rows.max(initial=0) < 2**31 else np.int64), by_row[:, used]
