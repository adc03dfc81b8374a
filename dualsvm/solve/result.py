"""What a solve returns.

A program is an SVM's dual QP, a batch is several programs over one kernel matrix, and a backend is a solver. Refinement
takes a backend's answer to the exact optimum and, if there are several, to the canonical one, which has the least Σ
α² / sample weight.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from dualsvm._util import Ints, Mask
from dualsvm.problem import Batch, Certificate, Program, Solution, Solutions, certify
from dualsvm.problem.validation import validate, validate_solution
from dualsvm.solve.refine import Refinement


@dataclass(frozen=True)
class Attempt:
    """One backend's try at a problem.

    Attributes:
        backend: Its name.
        seconds: How long it took, with refinement and the certificate. A batch's time is shared equally.
        failure: Why its answer was not certified, or None if it was.
    """

    backend: str
    seconds: float
    failure: str | None = None


@dataclass(frozen=True)
class Result:
    """An answer to the program as it was before any centring or merging of rows, with its certificate.

    Attributes:
        solution: α, the multipliers and, for a linear kernel, w.
        certificate: What is proven about ``solution``.
        backend: The backend that gave it.
        claims_optimal: Whether that backend reported success.
        iterations: The backend's iterations in all.
        in_blocks: Whether the backend was given working sets and not the whole program.
        at_limit: Whether the user's limit on time or iterations ended the solve.
        refinement: What refinement learnt of uniqueness and conditioning. None if it did not run or was not kept, as
            when the backend itself found the only optimum.
        unrefined: Why ``solution`` may not be the canonical optimum, or None if it is.
        too_large_to_refine: Whether refinement stopped because ``cache_size`` cannot hold the kernel matrix of the
            support vectors that lie on the margin.
        copies_are_free: Whether duplicate rows, which were solved as one, can trade α, so that α is not unique.
        attempts: Every backend that was tried, in order.
        start_unused: Whether a starting answer was given to a backend that cannot use one, such as ``ipm``.
    """

    solution: Solution
    certificate: Certificate
    backend: str
    claims_optimal: bool = False
    iterations: int = 0
    in_blocks: bool = False
    at_limit: bool = False
    refinement: Refinement | None = field(default=None, repr=False)
    unrefined: str | None = "refinement was not asked for"
    too_large_to_refine: bool = False
    copies_are_free: bool = False
    attempts: tuple[Attempt, ...] = ()
    start_unused: bool = False

    def judged_on(self, program: Program) -> Self:
        """This result with a new certificate for ``program``, which a user may have edited since it was solved."""
        validate(program)
        validate_solution(program, self.solution)
        return replace(self, certificate=certify(program, self.solution, self.certificate.tol))

    @property
    def refined(self) -> bool:
        return self.unrefined is None

    @property
    def alpha_unique(self) -> bool | None:
        """Whether only one α is optimal. None if there is no ``refinement``."""
        return None if self.refinement is None else not self.copies_are_free and self.refinement.alpha_unique

    @property
    def w_unique(self) -> bool | None:
        """Whether only one w is optimal, which only an L1 penalty leaves open. None if it is not known."""
        if self.refinement is None:
            return None if np.isinf(self.certificate.w_error) else True
        return self.refinement.w_unique

    @property
    def b_range(self) -> tuple[float, float] | None:
        """The least and the greatest optimal intercept. None if there is no ``refinement``."""
        if self.refinement is None:
            return None
        low, high = (end - self.refinement.solution.b + self.solution.b for end in self.refinement.b_range)
        return low, high


# The answers to a batch's programs, with what is known of each.

_UNPROVEN = Certificate(math.inf, -math.inf, math.inf, math.inf, math.inf, math.inf, certified=False)


@dataclass(eq=False)
class Results:
    """The answers to a batch of programs. Most fields are those of ``Result``, with an entry for each program.

    Attributes:
        exact: For each program, whether the backend that took the whole batch found its only optimum and that was
            certified, so that nothing was left to refine.
        alone: For a batch of one whose answer is not ``exact``, its whole ``Result``. A larger batch keeps no
            ``Result``, since each may hold a large matrix from refinement.
    """

    solutions: Solutions
    certificates: Sequence[Certificate]
    backends: list[str]
    attempts: list[tuple[Attempt, ...]]
    iterations: Ints
    unrefined: list[str | None]
    at_limit: Mask
    exact: Mask
    alone: Result | None = None

    @classmethod
    def of(
        cls, found: Solutions, proofs: Sequence[Certificate], attempt: Attempt, steps: Ints, exact: Mask
    ) -> Self:
        """The answers ``found`` by one ``attempt`` at all programs, with their certificates and iteration counts."""
        backends, attempts = [attempt.backend] * len(steps), [(attempt,)] * len(steps)
        return cls(found, proofs, backends, attempts, steps, [None] * len(steps), np.zeros_like(exact), exact)  # type: ignore[arg-type]

    @classmethod
    def unsolved(cls, batch: Batch, carry_w: bool) -> Self:
        """Results with α = 0 and failed certificates, for ``keep`` to fill in. ``carry_w`` makes room for w too."""
        count, linear = len(batch), batch.variables.linear
        w = np.zeros((count, linear.width)) if linear is not None and carry_w else None
        solutions = Solutions(np.zeros(len(batch.variables)), np.zeros(batch.d.shape), w)
        none = np.zeros(count, np.intp)
        return cls.of(solutions, [_UNPROVEN] * count, Attempt("", 0.0), none, none > 0)

    @property
    def failures(self) -> list[Certificate]:
        """The certificates that failed. An ``exact`` answer is known to pass, so its certificate is not built."""
        return [proof for k in np.flatnonzero(~self.exact).tolist() if not (proof := self.certificates[k])]

    def result(self, batch: Batch, position: int) -> Result:
        return Result(
            batch.solution(self.solutions, position),
            self.certificates[position],
            self.backends[position],
            claims_optimal=bool(self.exact[position]),
            iterations=int(self.iterations[position]),
            at_limit=bool(self.at_limit[position]),
            unrefined=self.unrefined[position],
            attempts=self.attempts[position],
        )

    def keep(self, batch: Batch, position: int, result: Result) -> None:
        """Replace one program's answer."""
        if len(batch) == 1:
            self.alone = result
            self.solutions = replace(self.solutions, term=result.solution.term, beta=result.solution.beta)
        if not isinstance(self.certificates, list):
            self.certificates = list(self.certificates)
        self.certificates[position] = result.certificate
        self.solutions.alpha[batch.span(position)] = result.solution.alpha
        self.solutions.multipliers[position] = result.solution.multipliers
        if self.solutions.w is not None:
            self.solutions.w[position] = result.solution.w
        self.backends[position], self.attempts[position] = result.backend, result.attempts
        self.iterations[position], self.at_limit[position] = result.iterations, result.at_limit
        self.unrefined[position] = result.unrefined
