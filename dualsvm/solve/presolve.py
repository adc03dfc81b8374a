"""Presolve: changes that make a program easier without changing the model, each with a way to undo it on an answer.

A program is the dual QP: minimise ½ αᵀQα + pᵀα subject to Aα = d and 0 ≤ α ≤ u. Each variable has a sign of ±1 and a
sample weight, and the multipliers λ of the equalities give the intercept. A batch is several programs over one kernel
matrix, end to end. A score is ⟨w, φ⟩. A side constraint is a user's limit ⟨g, w⟩ ≥ h, which the program holds as one
more variable, with g as its row of X.
"""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, tuning
from dualsvm.matrices import dense
from dualsvm.problem import Batch, Program, Solution, Solutions
from dualsvm.problem.kernels import FactorOperator, KernelOperator, StoredOperator

_OUTLIER_SCORE = 1e3
"""``Scale`` takes an entry of p for an outlying target, and clips it, if it exceeds this many times a typical score."""

Answers = TypeVar("Answers", Solution, Solutions)


class Centring:
    """A new origin for the features and for the targets.

    It applies only where the equalities make Σ sign × α zero, as an unpenalised intercept does. Then α and w do not
    depend on the origin, and only the multipliers λ change.

    Attributes:
        origin: For a linear kernel, what to subtract from each row of X. None if no feature lies far enough from zero
            to be worth a copy of X.
        offset: What to subtract from sign × p. In a regression, sign × p is ±ε − target, so the offset is about minus
            the median target. It is zero unless the targets lie far from zero.
    """

    def __init__(self, program: Program, sample: Program, is_small: bool) -> None:
        """Choose the origin. The targets' centre and scale are read from ``sample``, a subsample of ``program``.

        If the program ``is_small``, a copy of X costs little, so features are centred more readily.
        """
        self.offset = sample.targets[0] * (abs(sample.targets[0]) > 3 * sample.score_scale)
        self.origin: Floats | None = None
        if program.linear is None or not program.centrable:
            return
        X, (low, high) = program.linear.positions, program.linear.range
        reach, can_copy = high - low, not sparse.issparse(X) or np.prod(X.shape) <= tuning.DENSE_COPY_ENTRIES
        if sparse.issparse(X):
            # Centring makes a sparse X dense. So a constant column is a reason to centre only if its value is far
            # larger than the widest range of any column.
            reach, is_small = np.where(reach > 0, reach, reach.max(initial=0)), False
        if can_copy and (np.abs(low + high) > reach * (1 if is_small else 16)).any():
            self.origin = np.where(low == high, low, np.ravel(X.mean(axis=0)))

    def apply(self, program: Program) -> Program:
        """``program`` with its features and targets centred. It may be only a part of the one given to ``__init__``.

        The rows of X that stand for side constraints on w are directions and not positions, so they do not move.
        """
        if program.linear is not None and self.origin is not None:
            X, data = dense(program.linear.X) - self.origin, len(program.linear) - program.linear.directions
            X[data:] = dense(program.linear.X[data:])
            program = replace(program, points=FactorOperator(X, program.linear.directions))
        if self.offset:
            program = replace(program, p=program.p - program.sign * self.offset * (program.equality >= 0))
        return program

    def shift(self, w: Floats) -> Any:
        """What centring adds to the multipliers of an answer with the weights ``w``, or of each row of ``w``."""
        return self.offset + (0.0 if self.origin is None else (w @ self.origin)[..., None])


class Presolve:
    """A batch that is centred and, with ``merge``, has its duplicate rows merged. With ``as_given``, neither is done.

    Attributes:
        batch: The presolved programs.
    """

    def __init__(self, batch: Batch, as_given: bool, merge: bool = True) -> None:
        program, is_small = batch.variables, len(batch.variables) <= 10 * tuning.WHOLE_VARIABLES
        self._centring = None if as_given else Centring(program, batch.scale_summary, is_small)
        program, merge = (self._centring.apply(program), merge) if self._centring else (program, False)
        self.merge, starts = Merge(program, batch.owner if len(batch) > 1 else 0, merge), batch.starts
        if self.merge.merged is not None:
            starts = np.append(self.merge.merged[starts[:-1]], len(self.merge.program))
        presolved = self.merge.program
        self.batch = batch if presolved is batch.variables else Batch(presolved, starts, batch.d)

    def apply(self, answers: Answers) -> Answers:
        """Answers to the original programs, as answers to the presolved ones."""
        alpha = self.merge.totals(answers.alpha)
        return replace(answers, alpha=alpha, multipliers=answers.multipliers + self._shift(alpha, answers))

    def undo(self, answers: Answers) -> Answers:
        """Answers to the presolved programs, as answers to the original ones."""
        multipliers = answers.multipliers - self._shift(answers.alpha, answers)
        return replace(answers, alpha=self.merge.shared_out(answers.alpha), multipliers=multipliers)

    def _shift(self, alpha: Floats, answers: Answers) -> Floats | float:
        """What centring adds to the multipliers. If the answers have no w, it follows from the presolved ``alpha``."""
        if self._centring is None or self._centring.origin is None:
            return self._centring.offset if self._centring else 0.0
        if answers.w is not None:
            return np.asarray(self._centring.shift(answers.w))
        variables = self.batch.variables
        along_origin = variables.sign * variables.scores(alpha, self._centring.origin)
        moved = self.batch.sum(alpha * along_origin).reshape(*answers.multipliers.shape[:-1], 1)
        return self._centring.offset + moved


class Merge:
    """One variable for all copies of a row that agree in sign, p, equality and u / weight.

    The merged variable's u and weight are the sums over its copies. After a solve, its α is shared out among them in
    proportion to their weights. That gives the least Σ α² / weight, which is the rule that picks one of several optima.

    Attributes:
        program: The program with one variable for each set of copies.
        merged: Each original variable's place in ``program``, or None if no merge was made.
    """

    def __init__(self, program: Program, owner: Ints | int = 0, enabled: bool = True) -> None:
        """``owner`` is the number of each variable's program in a batch. Variables of two programs are never merged."""
        self.program, self._original = program, program
        self.merged: Ints | None = None
        # With a squared loss, α is unique even with duplicate rows, and merging costs more than it saves.
        if program.ridge or not enabled:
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
        leaders = program.subset(np.flatnonzero(kept))
        self.program = replace(leaders, u=self.totals(program.u), weight=self.totals(program.weight))

    def totals(self, values: Floats) -> Floats:
        """The sum of ``values``, one for each original variable, over the copies in each merged variable."""
        return values if self.merged is None else np.bincount(self.merged, values).astype(np.float64)

    def shared_out(self, alpha: Floats) -> Floats:
        """The original variables' α. If a merged variable is at its u, each copy gets exactly its own u."""
        if self.merged is None:
            return alpha
        share = self._original.weight / self.program.weight[self.merged]
        return np.where((alpha == self.program.u)[self.merged], self._original.u, alpha[self.merged] * share)


class Scale:
    """The program with ``alpha`` as the unit of α and ``score`` as that of ⟨w, φ⟩, since solvers assume sizes near 1.

    Upper bounds above ``loose`` × ``alpha`` are left out, and a regression's outlying targets are clipped. If either
    change alters the optimum, the answer fails its certificate, which is computed on the original program.
    """

    def __init__(self, program: Program, alpha: float, score: float, loose: float = np.inf) -> None:
        self._alpha, self._score = alpha, score
        points: KernelOperator
        if program.linear is not None:
            points = FactorOperator(program.linear.X[program.point] * np.sqrt(alpha / score), program.sides)
        else:
            points = StoredOperator(program.points.block(program.point) * (alpha / score))
        u = program.u / alpha
        p = np.where(np.abs(program.p) > _OUTLIER_SCORE * score, program.moderate_p, program.p) / score
        self.program = replace(
            program,
            points=points,
            point=np.arange(len(program)),
            p=p,
            u=np.where(u > loose, np.inf, u),
            d=program.d / alpha,
            ridge=program.ridge * alpha / score,
            l1=program.l1 / np.sqrt(alpha * score),
            term=program.term and program.term.scaled(np.sqrt(alpha * score)),
        )

    def undo(self, solution: Solution) -> Solution:
        unit = np.sqrt(self._alpha * self._score)
        w, term = (None if each is None else each * unit for each in (solution.w, solution.term))
        return Solution(solution.alpha * self._alpha, solution.multipliers * self._score, w, term)
