"""Many programs over the same points, laid end to end, so that one array operation serves them all.

A program is one dual quadratic program (see ``program.py``), such as that of a pair of classes. Its points are the
training rows in the kernel's feature space, K is their kernel matrix, and each variable belongs to one point. A score
is ⟨w, φ⟩ at a point φ, without the intercept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from dualsvm._util import Floats, Ints, Mask, Matrix, slices
from dualsvm.matrices import dense, row_products, take_rows
from dualsvm.problem.kernels import StoredOperator
from dualsvm.problem.program import PER_VARIABLE, Program, Solution

_SAMPLED_VARIABLES = 1000
"""About how many variables are sampled from a batch of several programs, to estimate their scales."""
_SMALL_TABLE = 10_000
"""Up to this many programs × points, ``Batch.combine`` puts the coefficients in a dense table, which is quicker than
building a sparse one.
"""
_FEW_PROGRAMS = 12
"""If more programs than this share most points of a stored K, ``Batch.scores`` copies the rows of K that they use, and
makes one BLAS product. The copy then costs less than BLAS saves.
"""
_MOST_PRODUCTS = 2**21
"""Up to this many points × programs, scoring every point with every program's w is quicker than selecting the (point,
program) pairs that are needed. Past it, ``Batch.scores`` selects them, unless the programs share most points.
"""


@dataclass(frozen=True, eq=False)
class Solutions:
    """An answer to each program of a batch.

    Attributes:
        alpha: The dual variables of all programs, end to end.
        multipliers: Shape (programs, equalities).
        w: For a linear kernel, shape (programs, features). Without it, scores come from α.
        term: For a batch of one, ``Solution.term``: the vectors that bound the conjugate of a convex term g(w).
        beta: For a batch of one, ``Solution.beta``: each point's coefficient in w, if α would give it inexactly.
    """

    alpha: Floats
    multipliers: Floats
    w: Floats | None = None
    term: Floats | None = None
    beta: Floats | None = None

    @classmethod
    def of(cls, solution: Solution) -> Self:
        w = None if solution.w is None else solution.w[None]
        return cls(solution.alpha, solution.multipliers[None], w, solution.term, solution.beta)


@dataclass(frozen=True, eq=False)
class Batch:
    """Programs of one kind, such as a classifier's class pairs. Only a batch of one may have side constraints on w.

    Attributes:
        variables: One ``Program`` that holds every program's variables, end to end. Its ``d`` is the first program's.
        starts: Where each program's variables begin, and where the last ones end.
        d: The right-hand sides of each program's equalities, of shape (programs, equalities).
    """

    variables: Program
    starts: Ints
    d: Floats

    @classmethod
    def of(cls, program: Program) -> Self:
        return cls(program, np.array([0, len(program)]), program.d[None])

    @classmethod
    def joined(cls, programs: Sequence[Program]) -> Self:
        """A batch of ``programs``, which must share their points and number of equalities, and have no side
        constraints.
        """
        arrays: Any = {key: np.concatenate([getattr(each, key) for each in programs]) for key in PER_VARIABLE}
        starts = np.cumsum([0, *map(len, programs)])
        return cls(replace(programs[0], **arrays), starts, np.array([each.d for each in programs]))

    def __len__(self) -> int:
        return len(self.d)

    def span(self, position: int) -> slice:
        """Where one program's variables are."""
        return slice(self.starts[position], self.starts[position + 1])

    def variables_of(self, position: int) -> Program:
        """One of the programs, with the kernel matrix that they all share."""
        if len(self) == 1:
            return self.variables
        return replace(self.variables.subset(np.arange(*self.starts[position:][:2])), d=self.d[position])

    def program(self, position: int) -> Program:
        """One of the programs, with the kernel matrix cut down to the points that it uses."""
        if (own := self.variables_of(position)) is self.variables:
            return own
        used, point = np.unique(own.point, return_inverse=True)
        has_all = len(used) == len(own.points)
        return own if has_all else replace(own, points=own.points.subset(used), point=point)

    def solution(self, solutions: Solutions, position: int) -> Solution:
        w = None if solutions.w is None else solutions.w[position]
        alpha = solutions.alpha[self.span(position)]
        return Solution(alpha, solutions.multipliers[position], w, solutions.term, solutions.beta)

    @cached_property
    def scale_summary(self) -> Program:
        """A subsample of the variables of all programs, from which their scales are estimated."""
        count = len(self.variables)
        if len(self) == 1 or count <= _SAMPLED_VARIABLES:
            return self.variables
        return self.variables.subset(np.arange(0, count, count // _SAMPLED_VARIABLES))

    @cached_property
    def owner(self) -> Ints:
        """For each variable, the position of its program in the batch."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @property
    def _shares_most_points(self) -> bool:
        """Whether the average program has more variables than half the number of points, as in one-vs-rest."""
        return 2 * len(self.variables) > len(self) * len(self.variables.points)

    def sum(self, values: Floats | Mask) -> Floats:
        """For each program, the sum over its variables."""
        return np.add.reduceat(values, self.starts[:-1], dtype=np.float64)

    def max(self, values: Floats) -> Floats:
        return np.maximum.reduceat(values, self.starts[:-1])

    def spread_out(self, per_program: Any) -> Any:
        """For each variable, its program's entry of ``per_program``. A batch of one gives a scalar, to broadcast."""
        return per_program[0] if len(self) == 1 else per_program[self.owner]

    def at_equality(self, per_equality: Floats) -> Any:
        """For each variable, its entry of ``per_equality`` (programs × equalities), or zero if it is in no equality."""
        if len(self) == 1:
            return self.variables.spread_out(per_equality[0])
        if per_equality.shape[1] == 1 and self.variables.members[0].all():
            return per_equality[:, 0][self.owner]
        padded = np.hstack([per_equality, np.zeros((len(self), 1))])
        return padded[self.owner, self.variables.equality]

    def equality_sums(self, values: Floats) -> Floats:
        """Shape (programs, equalities): the sum over each equality's variables."""
        if len(self) == 1:
            return self.variables.over_equalities(np.add, values)[None]
        sums = [self.sum(values * members) for members in self.variables.members]
        return np.array(sums).reshape(self.d.shape[::-1]).T

    def combine(self, coefficients: Floats, X: Matrix) -> Floats:
        """For each program, the sum over its variables of the coefficient times that point's row of ``X``."""
        point = self.variables.point
        if len(self) == 1:
            return np.asarray(X.T @ np.bincount(point, coefficients, X.shape[0]))[None]
        if len(self) * X.shape[0] <= _SMALL_TABLE or self._shares_most_points:
            return np.asarray(self._by_point(coefficients) @ X)
        by_point = sparse.csr_array((coefficients, point, self.starts), (len(self), X.shape[0]))
        return dense(by_point @ X)

    def _by_point(self, coefficients: Floats) -> Any:
        """Shape (programs, points): the sum of the coefficients of each point's variables."""
        count, point = len(self.variables.points), self.variables.point
        return np.bincount(self.owner * count + point, coefficients, len(self) * count).reshape(-1, count)

    def weights(self, alpha: Floats) -> Floats:
        """For a linear kernel, each program's w = Σ sign × α × x, as a row."""
        assert self.variables.linear is not None
        return self.combine(self.variables.sign * alpha, self.variables.linear.X)

    def scores(self, alpha: Floats, w: Floats | None = None) -> Floats:
        """⟨w, φ⟩ at each variable's point, with its own program's w."""
        variables = self.variables
        if len(self) == 1:
            return variables.scores(alpha, None if w is None else w[0])
        if w is not None and variables.linear is not None:
            X, point = variables.linear.X, variables.point
            if X.shape[0] * len(self) <= _MOST_PRODUCTS or self._shares_most_points:
                return np.asarray(X @ w.T)[point, self.owner]
            runs = slices(len(point), _MOST_PRODUCTS // 32 * X.shape[0] // max(X.size, 1))
            return np.hstack([row_products(take_rows(X, point[run]), w, self.owner[run]) for run in runs])
        points, beta = variables.points, variables.sign * alpha
        if isinstance(points, StoredOperator) and 3 * np.count_nonzero(beta) > len(self) * len(points):
            return self.combine(beta, points.K)[self.owner, variables.point]  # Dense enough for BLAS to win.
        if isinstance(points, StoredOperator) and len(self) > _FEW_PROGRAMS and self._shares_most_points:
            # In leave-one-out, for example, the programs share most support vectors too, so few rows of K are used.
            table = self._by_point(beta)
            used = np.flatnonzero(table.any(axis=0))
            return np.asarray(table[:, used] @ points.K[used])[self.owner, variables.point]
        return points.batch_times(variables.point, self.starts, beta)
