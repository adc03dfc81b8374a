"""From the optimum of a kernel that was made semidefinite, to that of the kernel that predicts.

A kernel computed in float32 is off by rounding, so the solvers get it with a slightly raised diagonal. Moving
that change's effect at the current α into p, and solving again, is the proximal point method: at its fixed
point α is optimal for the kernel as it was given.

A clearly indefinite kernel needs so large a shift that such steps would crawl. Its steps are on two variables at
a time, with only the shift that those two need, and their fixed point is stationary but maybe no optimum.
"""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dualsvm.arrays import EPS
from dualsvm.certificate import certify
from dualsvm.errors import InputError
from dualsvm.kernels.convexity import least_shift
from dualsvm.kernels.mended import MendedOperator
from dualsvm.problem.program import Program, Solution
from dualsvm.solve.pair_steps import PairSteps
from dualsvm.solve.result import Attempt, Result
from dualsvm.solve.settings import Settings

Solver = Callable[[Program, Solution | None], Result]

_MOST_STEPS = 12
_MOST_EFFECT = 0.01
"""If the shift makes up more than this share of the objective, the given kernel is too rough to aim at."""
_MOST_PAIR_STEPS = 1_000_000
"""Without ``max_iter``, a descent that crawls ends here, or after 100 steps a variable if that is more."""


def on_given_kernel(program: Program, first: Result, solve: Solver) -> Result:
    """``first``, an answer to ``program``, improved for the kernel as it was given and certified on that."""
    points, tol = program.points, first.certificate.tol
    if points.as_given is None or not first.certificate.certified:
        return first
    given, result = replace(program, points=points.as_given), first
    effect = points.shift * float((program.coefficients(first.solution.alpha) ** 2).sum())
    aims = effect <= _MOST_EFFECT * abs(first.certificate.dual)
    for _ in range(_MOST_STEPS * aims):
        solution = result.solution
        if (certificate := certify(given, solution, tol, stretch=False)).certified:
            return replace(result, certificate=certificate, attempts=first.attempts)
        if result.at_limit:
            break
        change = given.scores(solution.alpha) - program.scores(solution.alpha)
        result = solve(replace(program, p=program.p + program.sign * change), solution)
    certificate = certify(given, first.solution, tol, stretch=False)
    if certificate.reason:
        change_made = f"raised its diagonal by {points.shift:.3g}" if points.shift else "made it symmetric"
        reason = (
            f"the kernel is off by rounding, as in float32, so the fit {change_made}, and on the kernel as given "
            f"{certificate.reason}. Compute the kernel in float64, or use indefinite='local'"
        )
        certificate = replace(certificate, reason=reason)
    return replace(first, certificate=certificate)


def stationary_point(program: Program, settings: Settings, solve: Solver) -> Result:
    """A point of a program that is not convex, at which the conditions of optimality hold to ``tol``.

    A backend that the user asked for takes the first step, on the whole program with its diagonal raised.
    """
    if np.isinf(program.u[: len(program) - program.sides]).any():
        raise InputError(
            "With an indefinite kernel, C=inf lets the objective fall without end. Use a finite C."
        )
    began, deadline, first = time.monotonic(), settings.deadline(), None
    if settings.backend != "auto" or settings.options:
        shifted = MendedOperator(program.points, least_shift(program.points, settings.matrix_rows))
        first = solve(replace(program, points=shifted.cached(settings.matrix_rows)), None)
    backend, steps = (first.backend, first.iterations) if first else ("smo", 0)
    descent = PairSteps(program, first.solution if first else None, settings.matrix_rows**2)
    limit = settings.max_iter or steps + max(_MOST_PAIR_STEPS, 100 * len(program))
    scale = program.score_scale or float(np.abs(descent.g).max())
    accuracy, rounding = settings.tol * scale, 64 * EPS * max(scale, float(np.abs(descent.g).max()))
    while True:
        taken = 1
        while taken and steps < limit and time.monotonic() < deadline:
            steps += (taken := descent.sweep(max(accuracy, rounding)))
        descent.refresh()
        certificate = certify(program, solution := descent.solution(), settings.tol)
        if settings.progress:
            settings.progress(backend, abs(certificate.gap))
        if taken or abs(certificate.gap) <= settings.tol or accuracy <= rounding:
            break
        accuracy /= 30
    return Result(
        solution,
        certificate,
        backend,
        iterations=steps,
        at_limit=bool(taken),
        unrefined="the problem is not convex, so it has no canonical optimum",
        attempts=(Attempt(backend, time.monotonic() - began, certificate.reason),),
    )
