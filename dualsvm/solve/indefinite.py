"""Kernels that are not semidefinite: slightly so through rounding, or clearly so.

A kernel computed in float32 is off by rounding, so the solvers get it repaired: made symmetric, or with a small shift
added to its diagonal. ``points.as_given`` keeps the user's own kernel, which is the one that predicts. A proximal step
adds to the dual's linear term p the gradient under the user's kernel minus that under the repaired one, both at the
current α, and solves again. At a fixed point of these steps, α is optimal for the user's kernel.

A clearly indefinite kernel needs so large a shift that such steps would converge very slowly. It gets SMO's steps,
as in LIBSVM. They end at a stationary point, which need not be an optimum.
"""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dualsvm._util import EPS, Ints, loops
from dualsvm.backends.table import BACKENDS
from dualsvm.errors import InputError
from dualsvm.problem import NO_EQUALITY, Program, Solution, certify
from dualsvm.problem.kernels import least_shift
from dualsvm.problem.kernels.operators import ShiftedOperator
from dualsvm.solve.direct import step_from_gradient
from dualsvm.solve.result import Attempt, Result
from dualsvm.solve.settings import Run, Settings
from dualsvm.solve.working_sets import ShrunkProblem, working_set_answers

Solver = Callable[[Program, Solution | None], Result]
"""Solves a convex program (a dual QP), from a starting answer if one is given."""

_MOST_STEPS = 12
"""The most proximal steps, each a whole solve, towards the optimum for the user's kernel. If they give no certified
answer, the answer on the repaired kernel is kept.
"""
_MOST_EFFECT = 0.01
"""The largest share of the dual objective that shift × Σ β² may be, where β has the points' coefficients in w.

Beyond it, the user's kernel is too far from semidefinite, and no proximal step is tried.
"""


def on_given_kernel(program: Program, first: Result, solve: Solver) -> Result:
    """Improve ``first``, an answer on a kernel that was repaired for rounding, and certify it on the user's own kernel.

    ``first`` is returned as it is if the kernel needed no repair, or if ``first`` is not certified even on the repaired
    one. If the proximal steps fail, it is returned with its certificate on the user's kernel.
    """
    points, tol = program.points, first.certificate.tol
    if points.as_given is None or not first.certificate.certified:
        return first
    given, result = replace(program, points=points.as_given), first
    effect = points.shift * float((program.coefficients(first.solution.alpha) ** 2).sum())
    aims = effect <= _MOST_EFFECT * abs(first.certificate.dual)
    for _ in range(_MOST_STEPS * aims):
        solution = result.solution
        if (certificate := certify(given, solution, tol, rescale=False)).certified:
            return replace(result, certificate=certificate, attempts=first.attempts)
        if result.at_limit:
            break
        change = given.scores(solution.alpha) - program.scores(solution.alpha)
        result = solve(replace(program, p=program.p + program.sign * change), solution)
    certificate = certify(given, first.solution, tol, rescale=False)
    if certificate.reason:
        change_made = f"raised its diagonal by {points.shift:.3g}" if points.shift else "made it symmetric"
        reason = (
            f"the kernel is off by rounding, as in float32, so the fit {change_made}, and on the kernel as given "
            f"{certificate.reason}. Compute the kernel in float64, or use indefinite='local'"
        )
        certificate = replace(certificate, reason=reason)
    return replace(first, certificate=certificate)


def stationary_point(program: Program, settings: Settings, solve: Solver) -> Result:
    """For a program that is not convex, a point at which the KKT conditions hold to ``tol``, found by SMO.

    If the user named a backend or gave backend options, the program is first solved under those settings with the
    kernel's diagonal raised until it is convex, and SMO starts from that answer.
    """
    if np.isinf(program.u[: len(program) - program.sides]).any():
        raise InputError("With an indefinite kernel and C=inf the objective has no minimum. Use a finite C.")
    began, deadline, first = time.monotonic(), settings.deadline(), None
    if settings.backend != "auto" or settings.options:
        shifted = ShiftedOperator(program.points, least_shift(program.points, settings.matrix_rows))
        first = solve(replace(program, points=shifted.cached(settings.matrix_rows)), None)
    # Without convexity a small gap proves nothing. The loop aims at a gap far below ``tol``, so that the KKT conditions
    # then hold to ``tol``.
    run = Run(BACKENDS["smo"], replace(settings, tol=settings.tol / 1e4), deadline)
    improve, name = (step_from_gradient, "smo") if loops else (_pair_steps, "pair-steps")
    start = first.solution if first else None
    answer = next(working_set_answers(program, run, improve, start, offer_rough=False))
    certificate = certify(program, answer.solution, settings.tol)
    attempt = Attempt(name, time.monotonic() - began, certificate.reason)
    result = Result(answer.solution, certificate, first.backend if first else name, attempts=(attempt,))
    reason = "the problem is not convex, so it has no canonical optimum"
    return replace(result, iterations=run.iterations, at_limit=run.exhausted, unrefined=reason)


def _pair_steps(shrunk: ShrunkProblem, variables: Ints, accuracy: float, run: Run) -> None:
    """SMO on the working set ``variables`` of ``shrunk``, in NumPy, for an install without the compiled solvers.

    In β = sign × α, a step raises βᵢ and lowers βⱼ by the same amount. Both are in the same equality, which therefore
    still holds. Variables that are in no equality can also pair with a dummy variable, appended last, which has no
    bounds and a zero row of K.
    """
    part = shrunk.program.subset(variables)
    K, g = np.pad(part.points.block(part.point), (0, 1)), np.append(shrunk.slope[variables], 0.0)
    beta, group = np.append(part.sign * shrunk.alpha[variables], 0.0), np.append(part.equality, NO_EQUALITY)
    reach = part.sign * part.u
    low, high = np.append(reach.clip(max=0), -np.inf), np.append(reach.clip(0), np.inf)
    for members in [group == each for each in set(group.tolist())] * len(part):
        i = np.where(members & (beta < high), g, np.inf).argmin()
        gain = np.where(members & (beta > low) & members[i] & (beta[i] < high[i]), g - g[i], 0.0).clip(0)
        if gain.max() > accuracy / 2 and not run.exhausted:
            curvature = np.maximum(K[i, i] + K.diagonal() - 2 * K[i], EPS)
            j = (gain**2 / curvature).argmax()
            step = min(gain[j] / curvature[j], high[i] - beta[i], beta[j] - low[j])
            beta[i] = high[i] if step == high[i] - beta[i] else beta[i] + step
            beta[j] = low[j] if step == beta[j] - low[j] else beta[j] - step
            g, run.iterations = g + step * (K[i] - K[j]), run.iterations + 1
    shrunk.move(variables, np.abs(beta[:-1]))
