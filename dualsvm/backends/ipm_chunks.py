"""The interior-point method's work on one chunk of variables.

Write y = (w, λ) and let M have the row sⱼ (xⱼ, eⱼ) for each variable, where eⱼ marks its equality, so that
r = My + p. With z and ξ for the multipliers of α ≥ 0 and α ≤ u, the method drives μ to zero in

    r = z − ξ        α z = μ        (u − α) ξ = μ        Mᵀα = (w, d)

Eliminating a chunk's own unknowns from the Newton system leaves Δα = θ (h − MΔy), with θ = 1 / (z/α + ξ/(u − α)).
A squared loss adds δα to r and δ to 1/θ. So the chunk adds MᵀθM and Mᵀθh
to a system that is only as large as y.

Each stage is a pure function from a chunk and its state to a new state and a few sums. Nothing in it depends
on where the chunk lives.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Matrix
from dualsvm._util.compiled import loops
from dualsvm._util.threads import slices
from dualsvm.matrices import Rows, dense, scale_rows, take_rows
from dualsvm.problem.program import Program


@dataclass(frozen=True)
class Chunk:
    """The fixed data of some variables. ``marks`` has a row of zeros and ones for each equality."""

    X: Matrix
    marks: Floats
    sign: Floats
    p: Floats
    u: Floats
    delta: Floats | None = None

    @classmethod
    def of(cls, program: Program, part: slice) -> "Chunk":
        assert program.linear is not None
        marks = program.equality[part] == np.arange(len(program.d))[:, None]
        X = take_rows(program.linear.X, program.point[part])
        delta = program.delta[part] if program.ridge else None
        return cls(X, marks.astype(np.float64), program.sign[part], program.p[part], program.u[part], delta)

    def times(self, y: Floats) -> Floats:
        """My."""
        width = self.X.shape[1]
        return np.asarray(self.sign * (self.X @ y[:width] + np.dot(y[width:], self.marks)))

    def transposed_times(self, *vectors: Floats) -> Floats:
        """Mᵀv for each vector, as rows."""
        signed = np.array(vectors) * self.sign
        for_w = (self.X.T @ signed.T).T if sparse.issparse(self.X) else signed @ self.X
        return np.hstack([for_w, signed @ self.marks.T])


def weighted_products(X: Matrix, theta: Floats) -> Floats:
    """Xᵀ diag(θ) X. Rows with a θ of zero cost nothing."""
    if sparse.issparse(X) and not loops:
        return dense(X.T @ scale_rows(X, theta))
    total = np.zeros((X.shape[1],) * 2)
    if sparse.issparse(X):
        loops.weighted_products(Rows.of(X), theta, total)
        return total
    # BLAS computes half of a product of a matrix with its own transpose, so each sign of θ is summed on its own.
    for add, rows in (np.add, np.flatnonzero(theta > 0)), (np.subtract, np.flatnonzero(theta < 0)):
        for part in slices(len(rows), max(tuning.IPM_CACHED_ENTRIES // len(total), 512)):
            scaled = take_rows(X, rows[part]) * np.sqrt(np.abs(theta[rows[part]]))[:, None]
            add(total, scaled.T @ scaled, out=total)
    return total


class Point(NamedTuple):
    """A chunk's unknowns, or a change in them. ``room`` is u − α, kept apart so that it stays accurate."""

    alpha: Floats
    room: Floats
    z: Floats
    xi: Floats


class State(NamedTuple):
    """A point with its reduced gradient and θ, and the direction in which it will move."""

    at: Point
    r: Floats
    theta: Floats
    direction: Point | None = None


class Sums(NamedTuple):
    """What a chunk sends back: ``added`` is summed over the chunks, and ``largest`` maximised."""

    added: tuple[Floats, ...]
    largest: float = 0.0


def begin(
    chunk: Chunk, _: State | None, y: Floats, alpha_size: float, score_size: float
) -> tuple[State, Sums]:
    """A point well inside the box. An unbounded variable has ξ = 0 and infinite room for ever."""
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
    """The step that aims straight at μ = 0: how far it can go, and its second-order error."""
    at = state.at
    change = _direction(chunk, state, dy, 0.0, 0.0)
    error = change.alpha * (change.z / at.alpha + change.xi / at.room)
    sums = (chunk.transposed_times(state.theta * error)[0], np.array(change.alpha @ (change.z - change.xi)))
    return state._replace(direction=change), Sums(sums, _shrinkage(at, change))


def correct(chunk: Chunk, state: State, dy: Floats, mu: float) -> tuple[State, Sums]:
    """The step that aims at ``mu``, and makes up for the predictor's error."""
    at, guess = state.at, state.direction
    assert guess is not None
    moved = guess.alpha
    below, above = (mu - moved * guess.z) / at.alpha, (mu + moved * guess.xi) / at.room
    change = _direction(chunk, state, dy, below, above)
    return state._replace(direction=change), Sums((), _shrinkage(at, change))


def _direction(chunk: Chunk, state: State, dy: Floats, below: Floats | float, above: Floats | float) -> Point:
    """The change that goes with Δy, where ``below`` and ``above`` are the values that z and ξ aim at."""
    at = state.at
    alpha = state.theta * (below - above - state.r - chunk.times(dy))
    return Point(alpha, -alpha, below - at.z * (1 + alpha / at.alpha), above - at.xi * (1 - alpha / at.room))


def _shrinkage(at: Point, change: Point) -> float:
    """The largest share of itself that an unknown loses in a full step."""
    values = *at[:3], np.maximum(at.xi, 1e-300)  # For an unbounded variable, ξ and its change are both zero.
    return -float(min(0.0, *((delta / value).min() for value, delta in zip(values, change, strict=True))))


def _complementarity(primal: Point, dual: Point) -> float:
    return float(primal.alpha @ dual.z + np.where(dual.xi > 0, primal.room, 0.0) @ dual.xi)
