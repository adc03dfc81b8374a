"""What a solve returns."""

from dataclasses import dataclass, field, replace
from typing import Self

from dualsvm.certificate import Certificate, certify
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.validation import validate, validate_solution
from dualsvm.solve.refine.refinement import Refinement


@dataclass(frozen=True)
class Attempt:
    """One backend's try at a problem.

    Attributes:
        backend: Its name.
        seconds: How long it took, with refinement and the certificate.
        failure: Why its answer was not certified, or None if it was.
    """

    backend: str
    seconds: float
    failure: str | None = None


@dataclass(frozen=True)
class Result:
    """An answer to the original program, with its certificate.

    Attributes:
        solution: α, the multipliers and, for a linear kernel, w.
        certificate: What is proven about ``solution``.
        backend: The backend that gave it.
        claims_optimal: Whether that backend reported success.
        iterations: The backend's iterations in all.
        in_blocks: Whether the backend was given working sets and not the whole program.
        at_limit: Whether the user's limit on time or iterations ended the solve.
        refinement: Uniqueness and conditioning, if ``solution`` is the canonical optimum.
        unrefined: Otherwise, why it is not.
        too_large_to_refine: Whether the reason is the size limit.
        copies_are_free: Whether merged copies of a row can trade α between them.
        attempts: Every backend that was tried, in order.
        start_unused: Whether a start was given, and the backend is of a kind that cannot take one.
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
        """With a certificate for ``program``. A result that a user hands in may be from before an edit."""
        validate(program)
        validate_solution(program, self.solution)
        return replace(self, certificate=certify(program, self.solution, self.certificate.tol))

    @property
    def refined(self) -> bool:
        return self.unrefined is None

    @property
    def alpha_unique(self) -> bool | None:
        """Whether only one α is optimal. None if the answer is unrefined."""
        return None if self.refinement is None else not self.copies_are_free and self.refinement.alpha_unique

    @property
    def b_range(self) -> tuple[float, float] | None:
        """The least and the greatest optimal intercept. None if the answer is unrefined."""
        if self.refinement is None:
            return None
        low, high = (end - self.refinement.solution.b + self.solution.b for end in self.refinement.b_range)
        return low, high
