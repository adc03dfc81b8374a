"""Presolve: changes that make a program easier without changing the model. Each stands beside its inverse."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints
from dualsvm.matrices import dense
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.kernels.operators import FactorOperator, KernelOperator, StoredOperator
from dualsvm.problem.program import Program, Solution

_FAR_SCORE = 1e3


class Change:
    """A program in easier terms. This base class changes nothing."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def apply(self, solution: Solution) -> Solution:
        """An answer to the original program, as one to ``self.program``."""
        return solution

    def undo(self, solution: Solution) -> Solution:
        """An answer to ``self.program``, as one to the original."""
        return solution


class Centre(Change):
    """Move the origin into the data, and the targets' median to zero. Only the multipliers change."""

    def __init__(self, program: Program, outline: Program | None = None) -> None:
        self.origin, self.offset, outline = _origin(program), np.zeros(len(program.d)), outline or program
        if program.linear is not None and self.origin is not None:
            X = dense(program.linear.X) - self.origin
            data = len(X) - program.linear.directions
            X[data:] = dense(program.linear.X[data:])
            program = replace(program, points=FactorOperator(X, program.linear.directions))
        if abs(outline.targets[0]) > 3 * outline.score_scale:
            self.offset += outline.targets[0]
            program = replace(program, p=program.p - program.sign * program.spread_out(self.offset))
        self.program = program

    def _shift(self, solution: Solution) -> Floats:
        return self.offset + (0.0 if self.origin is None or solution.w is None else self.origin @ solution.w)

    def apply(self, solution: Solution) -> Solution:
        return replace(solution, multipliers=solution.multipliers + self._shift(solution))

    def undo(self, solution: Solution) -> Solution:
        return replace(solution, multipliers=solution.multipliers - self._shift(solution))


def _origin(program: Program) -> Floats | None:
    """A new origin, if the model ignores it and some feature lies far enough from zero to be worth a copy of X."""
    if program.linear is None or not program.centrable:
        return None
    X, (low, high) = program.linear.positions, program.linear.range
    reach, is_small = high - low, len(program) <= 10 * tuning.WHOLE_VARIABLES
    if sparse.issparse(X):
        # Centring would fill it, which a constant column of ordinary size does not justify.
        reach, is_small = np.where(reach > 0, reach, reach.max(initial=0)), False
    far = np.abs(low + high) > reach * (1 if is_small else 16)
    if not far.any() or (sparse.issparse(X) and X.shape[0] * X.shape[1] > tuning.DENSE_COPY_ENTRIES):
        return None
    return np.where(low == high, low, np.ravel(X.mean(axis=0)))


class Merge(Change):
    """One variable for all copies of a row. Sharing its α out by weight is what the canonical rule does too."""

    def __init__(self, program: Program, owner: Ints | int = 0) -> None:
        """``owner`` tells the programs of a batch apart, whose variables are never merged with each other's."""
        self.program, self._original = program, program
        self.merged: Ints | None = None
        # Copies are no ties under a squared loss, and finding them costs more than it saves.
        if program.ridge:
            return
        kind = program.points.first_equal
        if (kind == np.arange(len(kind))).all():
            return
        shared, leader = np.flatnonzero((np.bincount(kind)[kind] > 1)[program.point]), np.arange(len(program))
        kind = kind[program.point] + len(kind) * owner
        # Sharing α by weight respects each copy's bound only if u is in proportion to the weight. That ratio is
        # compared without its last bits, which u = C × weight has rounded.
        mantissa, exponent = np.frexp(program.weight / program.u)
        ratio = np.ldexp(np.round(mantissa * 2.0**44), exponent)
        keys = np.array([each[shared] for each in (ratio, program.equality, program.p, program.sign, kind)])
        order = np.lexsort(keys)
        is_leader = np.diff(keys[:, order], prepend=np.inf).any(axis=0)
        leader[shared[order]] = shared[order][is_leader][np.cumsum(is_leader) - 1]
        kept = leader == np.arange(len(leader))
        self.merged = (np.cumsum(kept) - 1)[leader]
        self.program = replace(
            program.subset(np.flatnonzero(kept)),
            u=self.totals(program.u),
            weight=self.totals(program.weight),
        )

    def totals(self, values: Floats) -> Floats:
        return values if self.merged is None else np.bincount(self.merged, values).astype(np.float64)

    def apply(self, solution: Solution) -> Solution:
        return replace(solution, alpha=self.totals(solution.alpha))

    def undo(self, solution: Solution) -> Solution:
        return replace(solution, alpha=self.shared_out(solution.alpha))

    def shared_out(self, alpha: Floats) -> Floats:
        if self.merged is None:
            return alpha
        share = self._original.weight / self.program.weight[self.merged]
        return np.where((alpha == self.program.u)[self.merged], self._original.u, alpha[self.merged] * share)


class Presolve(Change):
    """Centring, then merging. A small program is not merged, so that each backend shows how it treats copies."""

    def __init__(self, program: Program, job_size: int = 0) -> None:
        self._centre = Centre(program)
        merging = max(len(program), job_size) > tuning.MERGE_FROM_VARIABLES
        self._merge = (Merge if merging else Change)(self._centre.program)
        self.program = self._merge.program

    def apply(self, solution: Solution) -> Solution:
        return self._merge.apply(self._centre.apply(solution))

    def undo(self, solution: Solution) -> Solution:
        return self._centre.undo(self._merge.undo(solution))


class BatchPresolve:
    """The same changes for all programs of a batch at once. Copies are always merged, since they are ties."""

    def __init__(self, batch: Batch) -> None:
        self._centre = Centre(batch.variables, batch.scale_summary)
        self._merge, starts = Merge(self._centre.program, batch.owner if len(batch) > 1 else 0), batch.starts
        if self._merge.merged is not None:
            starts = np.append(self._merge.merged[starts[:-1]], len(self._merge.program))
        self.batch = (
            batch if self._merge.program is batch.variables else Batch(self._merge.program, starts, batch.d)
        )

    def apply(self, alpha: Floats) -> Floats:
        return self._merge.totals(alpha)

    def undo(
        self, alpha: Floats, multipliers: Floats, linear: Batch | None, w: Floats | None = None
    ) -> Solutions:
        """The answers to the original programs. Given those in their linear form, they carry w, or else Zᵀα."""
        batch, origin, shared = self.batch, self._centre.origin, self._merge.shared_out(alpha)
        if linear is None:
            w = None
        elif w is None:
            w = linear.weights(shared) if batch.variables.linear is None else batch.weights(alpha)
        if origin is not None and batch.variables.linear is not None:
            along = (batch.variables.linear.X @ origin)[batch.variables.point]
            moved = batch.sum(batch.variables.sign * alpha * along) if w is None else w @ origin
            multipliers = multipliers - moved[:, None]
        return Solutions(shared, multipliers - self._centre.offset, w)


class Scale(Change):
    """Measure α and the scores in units of their own sizes, since solvers' tolerances assume sizes near 1.

    Upper bounds beyond ``loose`` units are left out, and so is the distance of a far target. If the answer
    depends on either, its certificate fails.
    """

    def __init__(self, program: Program, alpha: float, score: float, loose: float = np.inf) -> None:
        self._alpha, self._score = alpha, score
        points: KernelOperator
        if program.linear is not None:
            points = FactorOperator(program.linear.X[program.point] * np.sqrt(alpha / score), program.sides)
        else:
            points = StoredOperator(program.points.block(program.point) * (alpha / score))
        u = program.u / alpha
        p = np.where(np.abs(program.p) > _FAR_SCORE * score, program.moderate_p, program.p) / score
        self.program = replace(
            program,
            points=points,
            point=np.arange(len(program)),
            p=p,
            u=np.where(u > loose, np.inf, u),
            d=program.d / alpha,
            ridge=program.ridge * alpha / score,
        )

    def undo(self, solution: Solution) -> Solution:
        w = None if solution.w is None else solution.w * np.sqrt(self._alpha * self._score)
        return Solution(solution.alpha * self._alpha, solution.multipliers * self._score, w)
