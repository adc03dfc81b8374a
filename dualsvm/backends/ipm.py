"""A predictor–corrector interior-point method for a linear kernel with few columns.

Each step solves one system as large as (w, λ), summed over chunks of rows. ``ipm_chunks`` has the algebra.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import linalg

from dualsvm._util import tuning
from dualsvm._util.arrays import EPS, Floats
from dualsvm._util.threads import in_parallel, slices
from dualsvm.backends import ipm_chunks as stages
from dualsvm.backends.base import Answer, Backend, Kind, Request
from dualsvm.backends.ipm_chunks import Chunk, State, Sums
from dualsvm.problem.program import LOW_RANK_WIDTH, Program, Solution

Stage = Callable[..., tuple[State, Sums]]

_MOST_STEPS = 300
_PATIENCE = 30
"""Steps without a smaller gap, after which the method has stalled."""


class Chunks(Protocol):
    """The variables in chunks, each with its state beside it."""

    def run(self, stage: Stage, *arguments: Any) -> Sums:
        """Replace each chunk's state by what ``stage`` makes of it, and combine the sums."""

    def keep(self) -> None:
        """Remember the current α as the best so far."""


def combined(parts: list[Sums]) -> Sums:
    added = tuple(sum(terms[1:], terms[0]) for terms in zip(*(part.added for part in parts), strict=True))
    return Sums(added, max(part.largest for part in parts))


class _LocalChunks:
    def __init__(self, program: Program) -> None:
        self._chunks = [Chunk.of(program, part) for part in slices(len(program), tuning.IPM_CHUNK_ROWS)]
        self._states: dict[int, State] = {}
        self.best: list[Floats] = []

    def run(self, stage: Stage, *arguments: Any) -> Sums:
        def one(k: int) -> Sums:
            with np.errstate(all="ignore"):  # A breakdown shows as a gap that is not finite.
                self._states[k], sums = stage(self._chunks[k], self._states.get(k), *arguments)
            return sums

        return combined(in_parallel(one, range(len(self._chunks))))

    def keep(self) -> None:
        self.best = [self._states[k].at.alpha for k in range(len(self._chunks))]


@dataclass(frozen=True)
class Outcome:
    """The best (w, λ) that the method reached. Its α is what the chunks last kept."""

    w: Floats
    multipliers: Floats
    gap: float
    steps: int
    at_limit: bool


@np.errstate(all="ignore")  # Where there is no solution the path runs off to infinity, which ends it.
def follow_path(
    chunks: Chunks, width: int, d: Floats, alpha_size: float, score_size: float, request: Request
) -> Outcome:
    """Follow the central path until the relative gap is within the accuracy, or stops falling."""
    y = best_y = np.zeros(width + len(d))
    sums = chunks.run(stages.begin, y, alpha_size, score_size)
    best, best_step, best_gap, negligible = np.inf, 0, np.inf, 0.0
    for count in range(_MOST_STEPS + 1):
        normal, products, (complementarity, pairs, linear_term, penalty) = sums.added
        implied, pull, centring = products[:3]
        w, v = y[:width], implied[:width]
        residual = implied - np.r_[w, d]
        primal, dual = w @ w / 2 + y[width:] @ d + penalty, -(v @ v) / 2 - linear_term
        error = max(abs(primal - dual), complementarity) + score_size * np.abs(residual[width:]).sum()
        negligible = negligible or EPS**2 * complementarity  # In case the optimum is zero.
        if error < best or not count:
            best, best_step, best_y = error, count, y
            best_gap = error / max(abs(primal), abs(dual), negligible)
            chunks.keep()
            request.report(best_gap)
        at_limit = request.is_at_limit(count)
        # Near the end, a step that gains nothing has met rounding, and more of them will not help.
        stalled = count - best_step >= (2 if best_gap < 1e-7 else _PATIENCE) or best <= negligible
        if best_gap <= request.accuracy or at_limit or stalled or not np.isfinite(error + normal.sum()):
            break

        solve = newton_solver(normal, products[3:])
        predictor = chunks.run(stages.predict, solve(residual - pull))
        second_order, curvature = predictor.added
        reach = 1 / max(predictor.largest, 1.0)
        remaining = max(1 - reach + reach**2 * float(curvature) / complementarity, 0.0)
        mu = min(remaining, 1.0) ** 3 * complementarity / pairs
        dy = solve(residual - pull + mu * centring - second_order)
        step = min(1.0, 0.995 / max(chunks.run(stages.correct, dy, mu).largest, 0.5))
        y = y + step * dy
        sums = chunks.run(stages.advance, y, step)
    return Outcome(best_y[:width], best_y[width:], best_gap, count, at_limit and best_gap > request.accuracy)


def newton_solver(products: Floats, equality_rows: Floats) -> Callable[[Floats], Floats]:
    """A solver for (diag(1, 0) + MᵀθM) Δy = right-hand side, given the matrix's rows for w and for λ."""
    matrix, width = products.copy(), len(products)
    matrix.flat[:: width + 1] += 1
    if len(equality_rows):
        matrix = np.vstack([np.hstack([matrix, equality_rows[:, :width].T]), equality_rows])
    unit = 1 / np.sqrt(np.maximum(matrix.diagonal(), np.finfo(float).tiny))
    matrix *= unit[:, None] * unit
    factor, failed = linalg.lapack.dpotrf(matrix)
    jitter = EPS
    # Late steps, where θ spans many orders of magnitude, can round the identity away.
    while failed and jitter < 1:
        jitter *= 10
        factor, failed = linalg.lapack.dpotrf(matrix + jitter * np.eye(len(matrix)))
    return lambda right: unit * linalg.lapack.dpotrs(factor, unit * right)[0]


class InteriorPoint(Backend):
    name = "ipm"
    kind = Kind.INTERIOR_POINT
    total_iterations_option = "max_iter"

    def cost(self, program: Program, size: int) -> float:
        """Each of some 25 steps forms a features × features matrix from the rows, and factorises it."""
        if program.linear is None or not program.is_low_rank:
            return np.inf
        filled, width = program.linear.filled, program.linear.width
        return 0.007 + size * (3e-6 + 5e-8 * filled + 6e-10 * filled * width) + 5e-10 * width**3

    def refusal(self, program: Program) -> str | None:
        if program.is_low_rank:
            return super().refusal(program)
        return f"it needs a linear kernel with at most {LOW_RANK_WIDTH:,} features"

    def solve(self, program: Program, request: Request) -> Answer:
        assert program.linear is not None
        chunks = _LocalChunks(program)
        outcome = follow_path(chunks, program.linear.width, program.d, *program.typical_sizes, request)
        solution = Solution(np.concatenate(chunks.best), outcome.multipliers, outcome.w)
        return Answer(solution, outcome.gap <= max(request.accuracy, 1e-8), outcome.steps, outcome.at_limit)
