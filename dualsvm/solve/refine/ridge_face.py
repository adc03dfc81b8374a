"""The step to the optimum of a face under a squared loss, from a system that is only as large as (w, λ).

With M as in ``ipm_chunks``, a change y in (w, λ) moves each row's α by −(r + My) / δ, which eliminates the rows.
Side constraints have no δ, and are solved for from their Schur complement.
"""

from dataclasses import replace

import numpy as np

from dualsvm import tuning
from dualsvm.arrays import EPS, Floats, Ints
from dualsvm.backends.ipm import newton_solver
from dualsvm.backends.ipm_chunks import Chunk, weighted_products
from dualsvm.certificate.rounding import ULPS
from dualsvm.matrices import dense
from dualsvm.problem.program import Program
from dualsvm.solve.refine.faces import Step, equality_marks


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
