"""From the optimum of a kernel that was made semidefinite, to that of the kernel that predicts.

A kernel computed in float32 is off by rounding, so the solvers get it with a slightly raised diagonal. Moving
that change's effect at the current α into p, and solving again, is the proximal point method: at its fixed
point α is optimal for the kernel as it was given.
"""

from collections.abc import Callable
from dataclasses import replace

from dualsvm.certificate import certify
from dualsvm.problem.program import Program, Solution
from dualsvm.solve.result import Result

_MOST_STEPS = 12
_MOST_EFFECT = 0.01
"""If the shift makes up more than this share of the objective, the given kernel is too rough to aim at."""


def on_given_kernel(program: Program, first: Result, solve: Callable[[Program, Solution], Result]) -> Result:
    """``first``, an answer to ``program``, improved for the kernel as it was given and certified on that."""
    points, tol = program.points, first.certificate.tol
    if points.as_given is None or not first.certificate.certified:
        return first
    given, result = replace(program, points=points.as_given), first
    effect = points.shift * float((program.coefficients(first.solution.alpha) ** 2).sum())
    aims = effect <= _MOST_EFFECT * abs(first.certificate.dual)
    for _ in range(_MOST_STEPS * aims):
        solution = result.solution
        if (certificate := certify(given, solution, tol)).certified:
            return replace(result, certificate=certificate, attempts=first.attempts)
        if result.at_limit:
            break
        change = given.scores(solution.alpha) - program.scores(solution.alpha)
        result = solve(replace(program, p=program.p + program.sign * change), solution)
    certificate = certify(given, first.solution, tol)
    if certificate.reason:
        change_made = f"raised its diagonal by {points.shift:.3g}" if points.shift else "made it symmetric"
        reason = (
            f"the kernel is off by rounding, as in float32, so the fit {change_made}, and on the kernel as given "
            f"{certificate.reason}. Compute the kernel in float64"
        )
        certificate = replace(certificate, reason=reason)
    return replace(first, certificate=certificate)
