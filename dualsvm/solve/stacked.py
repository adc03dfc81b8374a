"""Solve a whole stack: all programs in one go where a backend can, and one by one where that falls short."""

import time
from dataclasses import replace

import numpy as np

from dualsvm import tuning
from dualsvm.arrays import EPS, Floats, Mask
from dualsvm.backends.base import Backend, StackRequest
from dualsvm.certificate import certify_stack
from dualsvm.kernels.recipe import BLAS, Recipe
from dualsvm.memory import require_memory
from dualsvm.problem.program import Program
from dualsvm.problem.stack import Solutions, Stack
from dualsvm.solve.choice import may_stack, stack_backend
from dualsvm.solve.dispatch import refine, solve
from dualsvm.solve.presolve import StackPresolve
from dualsvm.solve.result import Attempt, Result
from dualsvm.solve.settings import Settings
from dualsvm.solve.stack_result import StackResult
from dualsvm.threads import borrowed_cores

_HARMLESS = 1e-10
"""A rounding error of this size in a score is nothing beside the margin, which is 1."""
_TOO_LARGE = (
    f"more than {tuning.DCD_MOST_REFINED} support vectors of wide data are off their bounds, and solving for them "
    "exactly would need their whole kernel matrix"
)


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
    deadline, carry_w = settings.deadline(), carry_w and stack.variables.linear is not None
    own_w: dict[int, Floats] = {}
    with borrowed_cores():
        held = _with_entries_at_hand(stack, settings)
        if choice := stack.variables.points.convex and stack_backend(held, settings):
            backend, seconds, overran = choice
            request = settings.stack_request(start.alpha if start else None, seconds, deadline)
            found, finished = _at_once(stack, held, backend, request, settings, carry_w)
        else:
            found = StackResult.unsolved(stack, carry_w)
        for position in np.flatnonzero(~found.exact).tolist():
            if found.unrefined[position]:
                continue
            program, left = stack.program(position), replace(settings, time_limit=deadline - time.monotonic())
            if choice:
                result = _finished(program, found.result(stack, position), finished[position], left, overran)
            else:
                result = solve(program, left, stack.solution(start, position) if start else None)
            found.keep(stack, position, result)
            if (w := result.solution.w) is not None and not carry_w and _needs_own_w(program, result):
                require_memory(24.0 * len(stack) * len(w), "The model's weights", "Merge some classes.")
                own_w[position] = w
    if own_w:
        weights = stack.weights(found.solutions.alpha)
        weights[list(own_w)] = list(own_w.values())
        found.solutions = replace(found.solutions, w=weights)
    return found


def _with_entries_at_hand(stack: Stack, settings: Settings) -> Stack:
    """The stack with its whole kernel matrix, if compiled code cannot compute rows, or not quickly enough."""
    points = stack.variables.points
    if not may_stack(settings) or len(points) > settings.matrix_rows or stack.variables.sides:
        return stack
    if stack.variables.ridge:  # Only backends that read X take a stack with a squared loss.
        return stack
    if points.recipe is not None and not _is_quicker_whole(stack, points.recipe):
        return stack
    return replace(stack, variables=replace(stack.variables, points=points.stored()))


def _is_quicker_whole(stack: Stack, recipe: Recipe) -> bool:
    """Whether all of K, in long rows and on all cores, costs less than the rows that the solves will ask for."""
    size, is_linear = len(stack.variables) / len(stack), stack.variables.linear is not None
    if recipe.entry_cost < tuning.CHEAP_ENTRY:
        return size <= tuning.SHORT_ROW < len(stack)
    if size <= tuning.TINY_PROGRAM:
        return True
    return not is_linear and (
        len(recipe.offsets) <= tuning.SMALL_MATRIX or (len(stack) > 1 and recipe.method == BLAS)
    )


def _at_once(
    stack: Stack, held: Stack, backend: Backend, request: StackRequest, settings: Settings, carry_w: bool
) -> tuple[StackResult, Mask]:
    """The backend's answers to all programs, with their certificates, and which are near enough to refine."""
    began, count, presolve = time.monotonic(), len(stack), StackPresolve(held)
    if request.start is not None:
        request = request._replace(start=presolve.apply(request.start))
    answer = backend.solve_stack(presolve.stack, request)
    solutions = presolve.undo(answer.alpha, answer.multipliers, stack if carry_w else None, answer.w)
    judged = stack if carry_w else held
    if (given := stack.variables.points.as_given) is not None:
        judged = replace(stack, variables=replace(stack.variables, points=given))
    certificates = certify_stack(judged, solutions, settings.tol)
    if settings.progress:
        settings.progress(backend.name, abs(certificates[certificates.worst].gap))
    attempt = Attempt(backend.name, (time.monotonic() - began) / count)
    found = StackResult(
        solutions,
        certificates,
        backends=[backend.name] * count,
        attempts=[(attempt,)] * count,
        iterations=answer.steps,
        unrefined=[None] * count,
        at_limit=np.zeros(count, dtype=bool),
        exact=answer.exact & certificates.certified,
    )
    if answer.too_large is not None:
        for position in np.flatnonzero(answer.too_large & certificates.certified).tolist():
            found.unrefined[position] = _TOO_LARGE
    return found, answer.finished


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


def _needs_own_w(program: Program, result: Result) -> bool:
    """Whether the support vectors would give other scores than the w that was certified."""
    error = EPS * result.solution.alpha.sum() * program.points.diagonal.max()
    return bool(error > _HARMLESS or result.unrefined or program.sides)
