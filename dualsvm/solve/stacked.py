"""Solve a whole stack: all programs in one go where a backend can, and one by one where that falls short."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dualsvm import tuning
from dualsvm.arrays import EPS, Floats, Ints, Mask
from dualsvm.backends.base import Backend, StackAnswer, StackRequest
from dualsvm.certificate import Certificate, certify_stack
from dualsvm.memory import require_memory
from dualsvm.problem.program import Program
from dualsvm.problem.stack import Solutions, Stack
from dualsvm.solve.choice import may_stack, stack_backend
from dualsvm.solve.dispatch import refine, solve
from dualsvm.solve.presolve import StackPresolve
from dualsvm.solve.result import Attempt, Result
from dualsvm.solve.settings import Settings
from dualsvm.threads import borrowed_cores

_HARMLESS = 1e-10
"""A rounding error of this size in a score is nothing beside the margin, which is 1."""
_TOO_LARGE = (
    f"more than {tuning.DCD_MOST_REFINED} support vectors of wide data are off their bounds, and solving for them "
    "exactly would need their whole kernel matrix"
)


@dataclass(eq=False)
class StackResult:
    """An answer to each program of a stack. The fields are those of ``Result``, with an entry for each program.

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

    def result(self, stack: Stack, position: int) -> Result:
        return Result(
            stack.solution(self.solutions, position), self.certificates[position], self.backends[position],
            iterations=int(self.iterations[position]), at_limit=bool(self.at_limit[position]),
            unrefined=self.unrefined[position], attempts=self.attempts[position],
        )  # fmt: skip


def solve_stack(
    stack: Stack, settings: Settings, start: Solutions | None = None, carry_w: bool = True
) -> StackResult:
    """Solve each program to its canonical optimum, and certify it, as ``solve`` does for one.

    Args:
        stack: The programs.
        settings: The backend, the tolerance and the limits. The time limit is for all programs together.
        start: Where to begin. Its α need not be feasible.
        carry_w: For a linear kernel, whether to give each program's w. If not, the answers have it only where
            summing it from α would cancel.
    """
    deadline, count = settings.deadline(), len(stack)
    carry_w = carry_w and stack.variables.linear is not None
    with borrowed_cores():
        held = _with_entries_at_hand(stack, settings)
        if not stack.variables.points.convex or (choice := stack_backend(held, settings)) is None:
            found, answer, overran = _unsolved(stack, carry_w), None, False
        else:
            backend, seconds, overran = choice
            request = StackRequest(
                None,
                seconds,
                deadline,
                settings.max_iter,
                settings.matrix_rows,
                settings.shrinking,
                settings.seed,
                settings.tol,
            )
            found, answer = _at_once(stack, held, backend, request, settings, start, carry_w)
        if not (pending := [k for k in np.flatnonzero(~found.exact).tolist() if not found.unrefined[k]]):
            return found
        own_w: dict[int, Floats] = {}
        found.certificates = certificates = list(found.certificates)
        for position in pending:
            program, left = stack.program(position), replace(settings, time_limit=deadline - time.monotonic())
            if answer is None:
                result = solve(program, left, stack.solution(start, position) if start else None)
            else:
                result = _finished(
                    program, found.result(stack, position), answer.finished[position], left, overran
                )
            certificates[position] = result.certificate
            _keep(found, stack, position, result)
            if result.solution.w is not None and not carry_w and _needs_own_w(program, result):
                require_memory(
                    24.0 * count * len(result.solution.w), "The model's weights", "Merge some classes."
                )
                own_w[position] = result.solution.w
    if own_w:
        w = stack.weights(found.solutions.alpha)
        w[list(own_w)] = list(own_w.values())
        found.solutions = replace(found.solutions, w=w)
    return found


def _with_entries_at_hand(stack: Stack, settings: Settings) -> Stack:
    """The stack with its whole kernel matrix, if compiled code cannot compute rows, or not quickly enough."""
    points, size = stack.variables.points, len(stack.variables) / len(stack)
    if not may_stack(settings) or len(points) > settings.matrix_rows or stack.variables.sides:
        return stack
    if stack.variables.ridge:  # Only backends that read X take a stack with a squared loss.
        return stack
    if points.recipe is not None and (
        points.recipe.entry_cost < tuning.CHEAP_ENTRY or size > tuning.TINY_PROGRAM
    ):
        return stack
    return replace(stack, variables=replace(stack.variables, points=points.stored()))


def _unsolved(stack: Stack, carry_w: bool) -> StackResult:
    count, linear, nothing = len(stack), stack.variables.linear, np.zeros(len(stack), dtype=bool)
    w = np.zeros((count, linear.width)) if linear is not None and carry_w else None
    unproven = Certificate(math.inf, -math.inf, math.inf, math.inf, math.inf, math.inf, False)
    return StackResult(
        Solutions(np.zeros(len(stack.variables)), np.zeros(stack.d.shape), w), [unproven] * count, [""] * count,
        [()] * count, np.zeros(count, np.intp), [None] * count, nothing, nothing.copy(),
    )  # fmt: skip


def _at_once(
    stack: Stack, held: Stack, backend: Backend, request: StackRequest, settings: Settings,
    start: Solutions | None, carry_w: bool,
) -> tuple[StackResult, StackAnswer]:  # fmt: skip
    """The backend's answers to all programs, with their certificates."""
    began, count, presolve = time.monotonic(), len(stack), StackPresolve(held)
    answer = backend.solve_stack(
        presolve.stack, request._replace(start=presolve.apply(start.alpha) if start else None)
    )
    solutions = presolve.undo(answer.alpha, answer.multipliers, stack if carry_w else None, answer.w)
    judged = stack if carry_w else held
    if (given := stack.variables.points.as_given) is not None:
        judged = replace(stack, variables=replace(stack.variables, points=given))
    certificates = certify_stack(judged, solutions, settings.tol)
    if settings.progress:
        settings.progress(backend.name, abs(certificates[certificates.worst].gap))
    attempt = Attempt(backend.name, (time.monotonic() - began) / count)
    found = StackResult(
        solutions, certificates, [backend.name] * count, [(attempt,)] * count, answer.steps, [None] * count,
        np.zeros(count, dtype=bool), answer.exact & certificates.certified,
    )  # fmt: skip
    if answer.too_large is not None:
        for position in np.flatnonzero(answer.too_large & certificates.certified).tolist():
            found.unrefined[position] = _TOO_LARGE
    return found, answer


def _finished(program: Program, first: Result, is_near: bool, settings: Settings, overran: bool) -> Result:
    """From an answer that the stack's backend left with ties, or unfinished, to the canonical optimum."""
    if is_near and program.points.as_given is None:
        result = refine(program, first, settings)
        if result.certificate.certified:
            return replace(result, attempts=first.attempts)
    if settings.max_iter is not None:  # The limit is on one solve, which then has to start over.
        return solve(program, settings)
    result = solve(program, replace(settings, overran=overran), None if overran else first.solution)
    if result.backend == first.backend:
        return replace(result, iterations=result.iterations + first.iterations)
    why = first.certificate.reason if is_near else "it overran the time that the next backend should take"
    return replace(result, attempts=(replace(first.attempts[0], failure=why), *result.attempts))


def _keep(found: StackResult, stack: Stack, position: int, result: Result) -> None:
    solutions, solution = found.solutions, result.solution
    solutions.alpha[stack.span(position)], solutions.multipliers[position] = (
        solution.alpha,
        solution.multipliers,
    )
    if solutions.w is not None:
        solutions.w[position] = solution.w
    found.backends[position], found.attempts[position] = result.backend, result.attempts
    found.iterations[position], found.at_limit[position] = result.iterations, result.at_limit
    found.unrefined[position] = result.unrefined


def _needs_own_w(program: Program, result: Result) -> bool:
    """Whether the support vectors would give other scores than the w that was certified."""
    error = EPS * result.solution.alpha.sum() * program.points.diagonal.max()
    return bool(error > _HARMLESS or result.unrefined or program.sides)
