"""A log of a backend's calls, which holds each claim of success against the answer that came with it.

Narrowed retries and later working sets can repair a wrong answer. A fit is glad of that, but a test of the backend
must not be fooled by it.
"""

from dataclasses import dataclass

import numpy as np

from dualsvm.problem.certificate import Certificate
from dualsvm.problem.program import Program, Solution

FALSE_CLAIM_FACTOR = 100
"""Solvers measure accuracy in their own ways, so a claim is false only if it is off by more than this factor."""


@dataclass
class CallLog:
    """What one backend did on one program.

    Attributes:
        calls: How many times it was called.
        seconds: The time inside those calls, by the solver's own clock if it has one.
        first_gap: The relative gap of the first call's answer, on the program or subproblem that it was given.
        false_claim: A claim of success that was false, and that no other call on the same program made good.
    """

    calls: int = 0
    seconds: float = 0.0
    first_gap: float | None = None
    false_claim: str | None = None

    def record_whole(self, certificate: Certificate, claimed: bool) -> None:
        """Judge the latest call, which was on the whole program."""
        if self.calls == 1:
            self.first_gap = certificate.gap
        if certificate.certified:
            self.false_claim = None
        elif claimed and not self.false_claim and is_far_off(certificate):
            self.false_claim = f"it claimed success, but {certificate.reason}"

    def record_working_set(self, size: int, error: float, asked: float, tol: float) -> None:
        """Judge a claim on a working set of ``size`` variables. No claim is held to more than the whole's ``tol``."""
        if not self.false_claim and not error <= FALSE_CLAIM_FACTOR * max(asked, tol):
            self.false_claim = (
                f"it claimed success, but its error on a working set of {size} variables is {error:.1e}, "
                f"where {asked:.1e} was asked"
            )


def is_far_off(certificate: Certificate) -> bool:
    """Whether the gap or the violation is too large for an honest claim of success."""
    failed, error = certificate.badness
    return failed and not error <= FALSE_CLAIM_FACTOR * certificate.tol


def kkt_error(program: Program, solution: Solution) -> float:
    """How far an answer to a program of unit scale is from optimal, as solvers' stopping rules measure it.

    First-order methods bound the residuals, and interior-point methods the gap, so either may be small.
    """
    if not (np.isfinite(solution.alpha).all() and np.isfinite(solution.multipliers).all()):
        return np.inf
    alpha, size = solution.alpha, max(np.abs(solution.alpha).max(), np.abs(program.d).max(initial=1.0))
    inside, scores = np.clip(alpha, 0.0, program.u), program.scores(alpha)
    breach = max(np.abs(alpha - inside).max(), np.abs(program.totals(alpha) - program.d).max(initial=0))
    gradient = program.reduced_gradient(scores, solution.multipliers, alpha)
    room = np.where(gradient > 0, inside, np.minimum(program.u - inside, size))
    residual = np.minimum(np.abs(gradient), room).max() / np.abs(scores).max(initial=1.0)
    objective = alpha @ ((program.sign * scores + program.delta * alpha) / 2 + program.p)
    gap = np.abs(gradient) @ room / max(abs(objective), 1.0)
    return float(max(breach / size, min(residual, gap)))
