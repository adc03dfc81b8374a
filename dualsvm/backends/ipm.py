"""A predictor–corrector interior-point method (Mehrotra, 1992), for a linear kernel with few columns.

The program is  min ½ αᵀQα + pᵀα  subject to  Aα = d, 0 ≤ α ≤ u, and λ has the multipliers of its equalities.
Write y = (w, λ) and let M have the row sⱼ (xⱼ, eⱼ) for each variable, where sⱼ is its sign and eⱼ marks its equality.
The reduced gradient is r = My + p. With z and ξ for the multipliers of α ≥ 0 and α ≤ u, the method drives μ to zero in

    r = z − ξ        α z = μ        (u − α) ξ = μ        Mᵀα = (w, d)

The variables come in chunks. Eliminating a chunk's z and ξ from the Newton system leaves Δα = θ (h − MΔy), with
θ = 1 / (z/α + ξ/(u − α)) and h = μ/α − μ/(u − α) − r. So the chunk adds MᵀθM and Mᵀθh to a system that is only as large
as y. A squared loss adds δ to Q's diagonal, and so δα to r and δ to 1/θ.

Each stage (``begin``, ``predict``, ``correct``, ``advance``) is a pure function from a chunk and its state to a new
state and a few sums. So a chunk may be in this process or on a Dask worker.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import linalg, sparse

from dualsvm._util import EPS, Floats, Matrix, in_parallel, loops, slices, tuning
from dualsvm.backends.base import Answer, Backend, Kind, Request
from dualsvm.matrices import Rows, dense, scale_rows, take_rows
from dualsvm.problem import LOW_RANK_WIDTH, Program, Solution


@dataclass(frozen=True)
class Chunk:
    """The fixed data of some variables: each one's row of X, sign, p, u and, for a squared loss, δ.

    ``marks`` has a row for each equality, with a one for each variable that is in it and zeros elsewhere.
    """

    X: Matrix
    marks: Floats
    sign: Floats
    p: Floats
    u: Floats
    delta: Floats | None = None

    @classmethod
    def all_of(cls, program: Program) -> list["Chunk"]:
        """The program's variables, in chunks that fit the processor's cache."""
        assert program.linear is not None
        marks, chunks = 1.0 * (program.equality == np.arange(len(program.d))[:, None]), []
        for part in slices(len(program), tuning.IPM_CHUNK_ROWS):
            X = take_rows(program.linear.X, program.point[part])
            delta = program.delta[part] if program.ridge else None
            chunks.append(cls(X, marks[:, part], program.sign[part], program.p[part], program.u[part], delta))
        return chunks

    def times(self, y: Floats) -> Floats:
        """The product of the chunk's rows of M with the vector y."""
        width = self.X.shape[1]
        return np.asarray(self.sign * (self.X @ y[:width] + np.dot(y[width:], self.marks)))

    def transposed_times(self, *vectors: Floats) -> Floats:
        """Mᵀv for each vector, as rows."""
        signed = np.array(vectors) * self.sign
        for_w = (self.X.T @ signed.T).T if sparse.issparse(self.X) else signed @ self.X
        return np.hstack([for_w, signed @ self.marks.T])


def weighted_products(X: Matrix, theta: Floats) -> Floats:
    """Xᵀ diag(θ) X. Rows with a θ of zero are skipped, unless X is sparse and the compiled code is missing."""
    if sparse.issparse(X) and not loops:
        return dense(X.T @ scale_rows(X, theta))
    total = np.zeros((X.shape[1],) * 2)
    if sparse.issparse(X):
        loops.weighted_products(Rows.of(X), theta, total)
        return total
    # BLAS needs only half the work for a product BᵀB, so the rows are scaled by √|θ| to get that form. The rows with a
    # negative θ make a product of their own, which is subtracted.
    for add, rows in (np.add, np.flatnonzero(theta > 0)), (np.subtract, np.flatnonzero(theta < 0)):
        for part in slices(len(rows), max(tuning.IPM_CACHED_ENTRIES // len(total), 512)):
            block, size = take_rows(X, rows[part]), np.abs(theta[rows[part]])
            # A squared loss without row weights has the same θ in every row, and then needs no scaled copy.
            if (size != size[0]).any():
                block, size = block * np.sqrt(size)[:, None], np.ones(1)
            add(total, size[0] * (block.T @ block), out=total)
    return total


class Point(NamedTuple):
    """A chunk's unknowns, or a change in them. ``room`` is u − α, stored so that it stays accurate as α nears u."""

    alpha: Floats
    room: Floats
    z: Floats
    xi: Floats


class State(NamedTuple):
    """A chunk's current unknowns ``at``, their reduced gradient and θ, and the direction in which they will move."""

    at: Point
    r: Floats
    theta: Floats
    direction: Point | None = None


class Sums(NamedTuple):
    """What a chunk sends back from a stage. The chunks' ``added`` are summed, and the greatest ``largest`` is kept."""

    added: tuple[Floats, ...]
    largest: float = 0.0


def begin(
    chunk: Chunk, _: State | None, y: Floats, alpha_size: float, score_size: float
) -> tuple[State, Sums]:
    """The first stage: choose a point well inside the box, and set up the first Newton system.

    ``alpha_size`` and ``score_size`` are the typical sizes of α and of ⟨w, x⟩. A variable with no upper bound keeps
    ξ = 0 and an infinite ``room`` throughout.
    """
    alpha = np.minimum(chunk.u / 2, alpha_size)
    r = chunk.times(y) + chunk.p
    room = chunk.u - alpha
    xi = np.isfinite(room) * (np.maximum(-r, 0) + score_size) * alpha / room
    return _linearise(chunk, Point(alpha, room, np.maximum(r, 0) + score_size, xi), r)


def advance(chunk: Chunk, state: State, y: Floats, step: float) -> tuple[State, Sums]:
    """Move along the direction, and set up the next Newton system."""
    assert state.direction is not None
    at = Point(*(value + step * change for value, change in zip(state.at, state.direction, strict=True)))
    return _linearise(chunk, at, chunk.times(y) + chunk.p)


def _linearise(chunk: Chunk, at: Point, r: Floats) -> tuple[State, Sums]:
    """The chunk's state at the point ``at``, and its share of the Newton system. ``r`` is My + p.

    Three things are to be summed. The first is XᵀθX. The second has the rows Mᵀα, Mᵀθr and Mᵀθ(1/α − 1/room), and then
    MᵀθM's rows for λ. The third has four numbers: the sum of the products αz and (u − α)ξ, how many such products there
    are, the chunk's pᵀα + ½ Σ δα², which is its part of the dual objective besides ½‖w‖², and its loss in the primal.
    """
    bounded, shortfall, stiffness = np.isfinite(at.room), np.maximum(-r, 0), at.z / at.alpha + at.xi / at.room
    price, p = chunk.u if bounded.all() else np.where(bounded, chunk.u, at.alpha), chunk.p
    if (delta := chunk.delta) is not None:
        price, p = np.where(delta > 0, shortfall / (2 * delta), price), p + delta * at.alpha / 2
        r, stiffness = r + delta * at.alpha, stiffness + delta
    theta = 1 / stiffness
    # MᵀθM's rows for λ come from the same pass over X as the right-hand sides.
    vectors = at.alpha, theta * r, theta * (1 / at.alpha - 1 / at.room)
    products = chunk.transposed_times(*vectors, *(chunk.marks * (theta * chunk.sign)))
    scalars = np.array([_complementarity(at, at), len(r) + bounded.sum(), p @ at.alpha, price @ shortfall])
    return State(at, r, theta), Sums((weighted_products(chunk.X, theta), products, scalars))


def predict(chunk: Chunk, state: State, dy: Floats) -> tuple[State, Sums]:
    """The predictor step, which aims straight at μ = 0.

    ``added`` has the step's second-order terms: one for the corrector's right-hand side, and Δαᵀ(Δz − Δξ) for the sum
    of the products αz and (u − α)ξ. ``largest`` is one over the step length at which α, u − α, z or ξ first hits zero.
    """
    at = state.at
    change = _direction(chunk, state, dy, 0.0, 0.0)
    error = change.alpha * (change.z / at.alpha + change.xi / at.room)
    sums = (chunk.transposed_times(state.theta * error)[0], np.array(change.alpha @ (change.z - change.xi)))
    return state._replace(direction=change), Sums(sums, _shrinkage(at, change))


def correct(chunk: Chunk, state: State, dy: Floats, mu: float) -> tuple[State, Sums]:
    """The corrector step, which aims at μ = ``mu`` and makes up for the predictor's second-order error."""
    at, guess = state.at, state.direction
    assert guess is not None
    moved = guess.alpha
    below, above = (mu - moved * guess.z) / at.alpha, (mu + moved * guess.xi) / at.room
    change = _direction(chunk, state, dy, below, above)
    return state._replace(direction=change), Sums((), _shrinkage(at, change))


def _direction(chunk: Chunk, state: State, dy: Floats, below: Floats | float, above: Floats | float) -> Point:
    """The change in the chunk's unknowns that goes with the change ``dy`` in y.

    ``below`` is the target for the product αz, divided by α. ``above`` is that for (u − α)ξ, divided by u − α.
    """
    at = state.at
    alpha = state.theta * (below - above - state.r - chunk.times(dy))
    return Point(alpha, -alpha, below - at.z * (1 + alpha / at.alpha), above - at.xi * (1 - alpha / at.room))


def _shrinkage(at: Point, change: Point) -> float:
    """The largest fraction of its value that any of α, u − α, z and ξ loses in a full step. At 1, it reaches zero."""
    values = *at[:3], np.maximum(at.xi, 1e-300)  # For an unbounded variable, ξ and its change are both zero.
    return -float(min(0.0, *((delta / value).min() for value, delta in zip(values, change, strict=True))))


def _complementarity(primal: Point, dual: Point) -> float:
    """Σ αz + Σ (u − α)ξ, with α from ``primal`` and z and ξ from ``dual``. An infinite u adds nothing."""
    return float(primal.alpha @ dual.z + np.where(dual.xi > 0, primal.room, 0.0) @ dual.xi)


# The method's outer loop, which sees only the chunks' sums.

Stage = Callable[..., tuple[State, Sums]]

_MOST_STEPS = 300
"""The most predictor–corrector steps in one solve. After that, the best iterate so far is the answer."""
_PATIENCE = 30
"""After this many steps without a smaller duality gap, the method has stalled, and returns its best iterate."""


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
        self._chunks = Chunk.all_of(program)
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


@np.errstate(all="ignore")  # If there is no solution the iterates overflow, which ends the loop.
def follow_path(chunks: Chunks, summary: Program, request: Request) -> Answer:
    """Follow the central path until the relative gap is within the accuracy, or stops falling.

    ``summary`` is the program, or one with just a sample of its variables. It is read only for d, the number of
    features and the typical sizes of α and of ⟨w, x⟩. The answer has the best (w, λ) and an empty α. The α that goes
    with them stays with the chunks, which saved it in ``keep``.
    """
    width, d, (alpha_size, score_size) = len(summary.column_scales), summary.d, summary.typical_sizes
    y = best_y = np.zeros(width + len(d))
    sums = chunks.run(begin, y, alpha_size, score_size)
    best, best_step, best_gap, negligible = np.inf, 0, np.inf, 0.0
    for count in range(_MOST_STEPS + 1):
        normal, products, (complementarity, pairs, linear_term, penalty) = sums.added
        implied, pull, centring = products[:3]
        w, v = y[:width], implied[:width]
        residual = implied - np.r_[w, d]
        primal, dual = w @ w / 2 + y[width:] @ d + penalty, -(v @ v) / 2 - linear_term
        error = max(abs(primal - dual), complementarity) + score_size * np.abs(residual[width:]).sum()
        # The relative gap needs a floor for its divisor, in case the optimal objective is zero.
        negligible = negligible or EPS**2 * complementarity
        if error < best or not count:
            best, best_step, best_y = error, count, y
            best_gap = error / max(abs(primal), abs(dual), negligible)
            chunks.keep()
            request.report(best_gap)
        at_limit = request.is_at_limit(count)
        # Once the gap is tiny, two steps that fail to lower it show that only rounding error is left.
        stalled = count - best_step >= (2 if best_gap < 1e-7 else _PATIENCE) or best <= negligible
        if best_gap <= request.accuracy or at_limit or stalled or not np.isfinite(error + normal.sum()):
            break

        matrix = np.vstack([np.hstack([normal, products[3:, :width].T]), products[3:]])
        solve = newton_solver(matrix, (np.arange(len(y)) < width).astype(float))
        predictor = chunks.run(predict, solve(residual - pull))
        second_order, curvature = predictor.added
        reach = 1 / max(predictor.largest, 1.0)
        remaining = max(1 - reach + reach**2 * float(curvature) / complementarity, 0.0)
        mu = min(remaining, 1.0) ** 3 * complementarity / pairs
        dy = solve(residual - pull + mu * centring - second_order)
        step = min(1.0, 0.995 / max(chunks.run(correct, dy, mu).largest, 0.5))
        y = y + step * dy
        sums = chunks.run(advance, y, step)
    solution = Solution(np.zeros(0), best_y[width:], best_y[:width])
    is_done = best_gap <= max(request.accuracy, 1e-8)
    return Answer(solution, bool(is_done), count, at_limit and best_gap > request.accuracy)


def newton_solver(products: Floats, diagonal: Floats | float = 1.0) -> Callable[[Floats], Floats]:
    """A solver for (diag(``diagonal``) + ``products``) x = right-hand side, by a Cholesky factorisation."""
    matrix = products.copy()
    matrix.flat[:: len(matrix) + 1] += diagonal
    unit = 1 / np.sqrt(np.maximum(matrix.diagonal(), np.finfo(float).tiny))
    matrix *= unit[:, None] * unit
    factor, failed = linalg.lapack.dpotrf(matrix)
    jitter = EPS
    # In late steps θ spans many orders of magnitude, so rounding can lose ``diagonal`` and leave the matrix indefinite.
    # An ever larger multiple of the identity is then added until the factorisation succeeds.
    while failed and jitter < 1:
        jitter *= 10
        factor, failed = linalg.lapack.dpotrf(matrix + jitter * np.eye(len(matrix)))
    return lambda right: unit * linalg.lapack.dpotrs(factor, unit * right)[0]


class InteriorPoint(Backend):
    name = "ipm"
    kind = Kind.INTERIOR_POINT
    total_iterations_option = "max_iter"

    def cost(self, program: Program, size: int) -> float:
        """Expected seconds. Each of some 25 steps forms a features × features matrix from X, and factorises it."""
        if program.linear is None or not program.is_low_rank:
            return np.inf
        filled, width = program.linear.filled, program.linear.width
        return 0.007 + size * (3e-6 + 5e-8 * filled + 6e-10 * filled * width) + 5e-10 * width**3

    def refusal(self, program: Program) -> str | None:
        if program.is_low_rank:
            return super().refusal(program)
        return f"it needs a linear kernel with at most {LOW_RANK_WIDTH:,} features"

    def solve(self, program: Program, request: Request) -> Answer:
        answer = follow_path(chunks := _LocalChunks(program), program, request)
        return replace(answer, solution=replace(answer.solution, alpha=np.concatenate(chunks.best)))


BACKEND = InteriorPoint()
