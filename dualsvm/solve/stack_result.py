"""The answers to a stack's programs, with what is known of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dualsvm.arrays import Ints, Mask
from dualsvm.certificate import Certificate
from dualsvm.problem.stack import Solutions, Stack
from dualsvm.solve.result import Attempt, Result

_UNPROVEN = Certificate(math.inf, -math.inf, math.inf, math.inf, math.inf, math.inf, certified=False)


@dataclass(eq=False)
class StackResult:
    """The fields are those of ``Result``, with an entry for each program.

    Attributes:
        exact: Whether the stack's backend found the one optimum, so that nothing was left to refine.
    """

    solutions: Solutions
    certificates: Sequence[Certificate]
    backends: list[str]
    attempts: list[tuple[Attempt, ...]]
    iterations: Ints
    unrefined: list[str | None]
    at_limit: Mask
    exact: Mask

    @classmethod
    def unsolved(cls, stack: Stack, carry_w: bool) -> Self:
        """Room for the answers."""
        count, linear = len(stack), stack.variables.linear
        w = np.zeros((count, linear.width)) if linear is not None and carry_w else None
        return cls(
            Solutions(np.zeros(len(stack.variables)), np.zeros(stack.d.shape), w),
            certificates=[_UNPROVEN] * count,
            backends=[""] * count,
            attempts=[()] * count,
            iterations=np.zeros(count, np.intp),
            unrefined=[None] * count,
            at_limit=np.zeros(count, dtype=bool),
            exact=np.zeros(count, dtype=bool),
        )

    def result(self, stack: Stack, position: int) -> Result:
        return Result(
            stack.solution(self.solutions, position),
            self.certificates[position],
            self.backends[position],
            iterations=int(self.iterations[position]),
            at_limit=bool(self.at_limit[position]),
            unrefined=self.unrefined[position],
            attempts=self.attempts[position],
        )

    def keep(self, stack: Stack, position: int, result: Result) -> None:
        """Replace one program's answer."""
        if not isinstance(self.certificates, list):
            self.certificates = list(self.certificates)
        self.certificates[position] = result.certificate
        self.solutions.alpha[stack.span(position)] = result.solution.alpha
        self.solutions.multipliers[position] = result.solution.multipliers
        if self.solutions.w is not None:
            self.solutions.w[position] = result.solution.w
        self.backends[position], self.attempts[position] = result.backend, result.attempts
        self.iterations[position], self.at_limit[position] = result.iterations, result.at_limit
        self.unrefined[position] = result.unrefined
