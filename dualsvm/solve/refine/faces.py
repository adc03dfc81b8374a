"""The step to the optimum of a face: the KKT system on the free variables, with all others held.

Both solvers work in the signed variables β = sign × α. Given the reduced gradient g on the free variables,
they find the change δ that keeps each equality's sum and makes g + K δ constant on each equality.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from dualsvm._util import tuning
from dualsvm._util.arrays import EPS, Floats, Ints
from dualsvm.backends.ipm import newton_solver
from dualsvm.backends.ipm_chunks import Chunk, weighted_products
from dualsvm.matrices import dense
from dualsvm.problem.certificate.rounding import ULPS
from dualsvm.problem.program import Program

_FAINT = 1e-3
"""A column is faint if it is this many times smaller than one that would move the scores."""


@dataclass(frozen=True)
class Step:
    """A change in the free variables.

    Attributes:
        beta: The change.
        w: The change in w, where the solver knows it better than Xᵀβ does.
        endless: Whether the objective falls without curvature along it, so that only a bound ends it.
    """

    beta: Floats
    w: Floats | None = None
    endless: bool = False


def equality_marks(program: Program, variables: Ints) -> Floats:
    """A column of zeros and ones for each equality that holds any of ``variables``."""
    marks = program.equality[variables, None] == np.arange(len(program.d))
    return np.asarray(marks[:, marks.any(axis=0)], dtype=np.float64)


def scaled_rows(program: Program, variables: Ints, floor: float = 0.0) -> tuple[Floats, Floats]:
    """For a thin factor, [X / scales, equality marks] on ``variables``, and the scales, none below ``floor``."""
    assert program.linear is not None
    low, high = program.linear.range
    scales = np.maximum(-low, high)
    scales = np.where(scales > 0, np.maximum(scales, floor), scales.max() or 1.0)
    X = dense(program.linear.X[program.point[variables]])
    return np.hstack([X / scales, equality_marks(program, variables)]), scales


def numerical_rank(singular_values: Floats, shape: tuple[int, ...]) -> int:
    return int(np.count_nonzero(singular_values > ULPS * EPS * max(shape) * singular_values.max(initial=0)))


class FactorFace:
    """Solves from the data itself, which stays accurate when the columns' scales differ by many orders."""

    def __init__(self, program: Program, free: Ints, alpha: Floats) -> None:
        # A column of scale s adds about s² α to a score. Magnifying one that adds next to nothing would magnify
        # the rounding in its weight, so it keeps its size, and its weight follows from α.
        telling = np.sqrt(program.typical_sizes[1] / (alpha.max() or program.typical_sizes[0]))
        floor = _FAINT * min(telling, program.column_scales.max())
        self._rows, self._scales = scaled_rows(program, free, floor)
        self._faint = np.flatnonzero(self._scales == floor)
        self._open = np.ones(len(free), dtype=bool)
        self.work = 0.0

    def hold(self, positions: Ints) -> None:
        """Take variables off the face."""
        self._open[positions] = False

    def step(self, gradient: Floats, noise: float) -> Step:
        step, faint = self._step(gradient, noise), self._faint
        assert step.w is not None
        step.w[faint] = step.beta @ self._rows[:, faint] * self._scales[faint]
        return step

    def _step(self, gradient: Floats, noise: float) -> Step:
        rows, g, width = self._rows[self._open], gradient[self._open], len(self._scales)
        rows = rows[:, np.r_[np.ones(width, dtype=bool), rows[:, width:].any(axis=0)]]
        self.work += 3 * tuning.CALL_WORK + 40.0 * rows.size * min(rows.shape)
        left, values, right = np.linalg.svd(rows, full_matrices=len(rows) < rows.shape[1])
        rank = numerical_rank(values, rows.shape)
        left, values, right, null = left[:, :rank], values[:rank], right[:rank].T, right[rank:].T
        change = np.zeros(len(gradient))

        # What no (w, λ) can cancel of the gradient is a direction along which Q is flat.
        leftover = g - left @ (left.T @ g)
        if rank < len(g) and np.abs(leftover).max() > noise + 10 * ULPS * EPS * np.linalg.norm(g):
            change[self._open] = left @ (left.T @ leftover) - leftover
            return Step(change, np.zeros(width), endless=True)

        # Of all (δw, δλ) that cancel the gradient, the one with the least ‖δw‖ is Xᵀδ for a feasible δ.
        move = -right @ (left.T @ g / values)
        if null.size:
            move -= (
                null @ np.linalg.lstsq(null[:width] / self._scales[:, None], move[:width] / self._scales)[0]
            )
        w = move[:width] / self._scales
        change[self._open] = left @ (right[:width].T @ (w / self._scales) / values)
        return Step(change, w)


class GramFace:
    """Solves by one Cholesky factorisation, which also serves after variables leave the face.

    A ridge at the level of rounding makes a singular K definite. Along a flat direction the step is then
    enormous, so that it runs to the next bound, as it should.
    """

    def __init__(self, program: Program, free: Ints) -> None:
        self.variables, self._marks = free, equality_marks(program, free)
        self._open = np.ones(len(free), dtype=bool)
        self._basis = np.empty((len(free), 0))
        self.work = len(free) ** 3 / 3 + 100.0 * len(free) ** 2
        self._ridge, failed = ULPS * program.points.roundoff * len(free) / 100, True
        while failed:
            self._ridge *= 100
            K = program.points.block(program.point[free]).T  # LAPACK's order, so that it works in place.
            np.einsum("ii->i", K)[:] += program.delta[free]
            self._size = np.abs(K.diagonal()).max() or 1.0
            # Adding a constant on each equality changes no feasible step, and removes a null direction.
            for mark in self._marks.T:
                linalg.blas.dsyr(self._size / len(free), mark, a=K, lower=True, overwrite_a=True)
            np.einsum("ii->i", K)[:] += self._ridge * self._size
            self._factor, failed = linalg.lapack.dpotrf(K, lower=True, overwrite_a=True, clean=False)
        self._forbid(self._marks)

    def condition(self) -> float:
        """An estimate of the largest diagonal entry over the least eigenvalue, or infinity if K is singular."""
        inverse = linalg.lapack.dpocon(self._factor, self._size, uplo="L")[0]
        return 1 / inverse if inverse > 100 * self._ridge else np.inf

    def hold(self, positions: Ints) -> None:
        """Take variables off the face."""
        self._open[positions] = False
        self._forbid((np.arange(len(self._open))[:, None] == positions).astype(np.float64))

    def _forbid(self, normals: Floats) -> None:
        """Keep later steps orthogonal to each column of ``normals``."""
        for normal in normals.T:
            whitened = self._solve(normal)
            rest = self._project(self._project(whitened))
            if (length := np.linalg.norm(rest)) > 1e-10 * np.linalg.norm(whitened):
                self._basis = np.column_stack([self._basis, rest / length])

    def _project(self, vector: Floats) -> Floats:
        return vector - self._basis @ (self._basis.T @ vector)

    def _solve(self, vector: Floats, transposed: bool = False) -> Floats:
        self.work += tuning.CALL_WORK / 3 + 5.0 * len(vector) * (len(vector) + 4 * self._basis.shape[1])
        return np.asarray(linalg.blas.dtrsv(self._factor, vector, lower=True, trans=transposed))

    def step(self, gradient: Floats, noise: float) -> Step:
        whitened = self._project(self._project(self._solve(gradient * self._open)))
        change = -self._solve(whitened, transposed=True) * self._open
        for mark in self._marks.T * self._open:
            change -= mark * (mark @ change / max(mark.sum(), 1))
        return Step(change)


# The step to the optimum of a face under a squared loss, from a system that is only as large as (w, λ).
#
# With M as in ``ipm_chunks``, a change y in (w, λ) moves each row's α by −(r + My) / δ, which eliminates the rows.
# Side constraints have no δ, and are solved for from their Schur complement.


class RidgeFace:
    """A face of a thin program on which some variables have a squared loss."""

    def __init__(self, program: Program, free: Ints) -> None:
        rows = Chunk.of(program.subset(free), slice(None))
        # Steps are in sign × α, so M has no signs.
        self._rows = replace(rows, marks=equality_marks(program, free).T, sign=np.ones(len(free)))
        self._is_side, self._open = program.delta[free] == 0, np.ones(len(free), dtype=bool)
        self._theta = 1 / np.where(self._is_side, np.inf, program.delta[free])
        self.work = 0.0

    def hold(self, positions: Ints) -> None:
        """Take variables off the face."""
        self._open[positions] = False

    def step(self, gradient: Floats, noise: float) -> Step:
        rows, theta, width = self._rows, self._theta * self._open, self._rows.X.shape[1]
        self.work += tuning.CALL_WORK + (10.0 + width) * rows.X.size + width**3
        products = rows.transposed_times(theta * gradient, *(rows.marks * theta))
        solve = newton_solver(weighted_products(rows.X, theta), products[1:])
        y, change = -solve(products[0]), np.zeros(len(gradient))
        if len(sides := np.flatnonzero(self._is_side & self._open)):
            G = np.hstack([dense(rows.X[sides]), rows.marks.T[sides]])
            moves = np.array([solve(row) for row in G])
            schur = G @ moves.T
            # As on a GramFace, a ridge at the level of rounding sends a flat direction to the next bound.
            ridge = ULPS * EPS * len(sides) * np.where(schur.diagonal() > 0, schur.diagonal(), 1.0)
            change[sides] = -np.linalg.solve(schur + np.diag(ridge), gradient[sides] + G @ y)
            y += change[sides] @ moves
        return Step(change - theta * (gradient + rows.times(y)), y[:width])
