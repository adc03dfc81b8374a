"""Many programs over the same points, laid end to end, so that one array operation serves them all."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from dualsvm.arrays import Floats, Ints, Mask, Matrix
from dualsvm.matrices import dense
from dualsvm.problem.program import Program, Solution

_OUTLINE_VARIABLES = 1000


@dataclass(frozen=True, eq=False)
class Solutions:
    """An answer to each program of a stack.

    Attributes:
        alpha: The dual variables, end to end.
        multipliers: Shape (programs, equalities).
        w: For a linear kernel, shape (programs, features). Without it, scores come from α.
    """

    alpha: Floats
    multipliers: Floats
    w: Floats | None = None

    @classmethod
    def of(cls, solution: Solution) -> Self:
        return cls(
            solution.alpha, solution.multipliers[None], None if solution.w is None else solution.w[None]
        )


@dataclass(frozen=True, eq=False)
class Stack:
    """Programs of one kind, such as a classifier's class pairs. Only a stack of one may have side constraints.

    Attributes:
        variables: Every program's variables, end to end. Its ``d`` is the first program's.
        starts: Where each program's variables begin, and where the last ones end.
        d: Shape (programs, equalities).
    """

    variables: Program
    starts: Ints
    d: Floats

    @classmethod
    def of(cls, program: Program) -> Self:
        return cls(program, np.array([0, len(program)]), program.d[None])

    def __len__(self) -> int:
        return len(self.d)

    def span(self, position: int) -> slice:
        """Where one program's variables are."""
        return slice(self.starts[position], self.starts[position + 1])

    def program(self, position: int) -> Program:
        if len(self) == 1:
            return self.variables
        span = self.span(position)
        return replace(self.variables.subset(np.arange(span.start, span.stop)), d=self.d[position])

    def solution(self, solutions: Solutions, position: int) -> Solution:
        w = None if solutions.w is None else solutions.w[position]
        return Solution(solutions.alpha[self.span(position)], solutions.multipliers[position], w)

    @property
    def outline(self) -> Program:
        """A program with the scales of them all."""
        count = len(self.variables)
        if len(self) == 1 or count <= _OUTLINE_VARIABLES:
            return self.variables
        return self.variables.subset(np.arange(0, count, count // _OUTLINE_VARIABLES))

    @cached_property
    def owner(self) -> Ints:
        """Each variable's program."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def sum(self, values: Floats | Mask) -> Floats:
        """For each program, the sum over its variables."""
        return np.add.reduceat(values, self.starts[:-1], dtype=np.float64)

    def max(self, values: Floats) -> Floats:
        return np.maximum.reduceat(values, self.starts[:-1])

    def spread_out(self, per_program: Any) -> Any:
        """For each variable, its program's value."""
        return per_program[0] if len(self) == 1 else per_program[self.owner]

    def at_equality(self, per_equality: Floats) -> Any:
        """For each variable, its equality's value, or zero if it has none."""
        if len(self) == 1:
            return self.variables.spread_out(per_equality[0])
        padded = np.hstack([per_equality, np.zeros((len(self), 1))])
        return padded[self.owner, self.variables.equality]

    def equality_sums(self, values: Floats) -> Floats:
        """Shape (programs, equalities): the sum over each equality's variables."""
        sums = [self.sum(values * members) for members in self.variables.members]
        return np.array(sums).reshape(self.d.shape[::-1]).T

    def combine(self, coefficients: Floats, X: Matrix) -> Floats:
        """For each program, the sum over its variables of the coefficient times that point's row of ``X``."""
        point = self.variables.point
        if len(self) == 1:
            return np.asarray(X.T @ np.bincount(point, coefficients, X.shape[0]))[None]
        return dense(sparse.csr_array((coefficients, point, self.starts), (len(self), X.shape[0])) @ X)

    def scores(self, alpha: Floats, w: Floats | None = None) -> Floats:
        """⟨w, φ⟩ at each variable's point, with its own program's w."""
        variables = self.variables
        if len(self) == 1:
            return variables.scores(alpha, None if w is None else w[0])
        if w is not None and variables.linear is not None:
            return np.asarray(variables.linear.X @ w.T)[variables.point, self.owner]
        return variables.points.stacked_times(variables.point, self.starts, variables.sign * alpha)
