"""Solve a whole batch: all programs in one go where a backend can, and one by one where that falls short."""

import time
from dataclasses import replace

import numpy as np

from dualsvm._util import tuning
from dualsvm._util.arrays import EPS, Floats, Mask
from dualsvm._util.memory import require_memory
from dualsvm._util.threads import borrowed_cores
from dualsvm.backends.base import Backend, BatchRequest
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.certificate import certify_batch
from dualsvm.problem.kernels.parameters import BLAS, KernelParameters
from dualsvm.problem.program import Program
from dualsvm.solve.choice import batch_backend, may_batch
from dualsvm.solve.dispatch import refine, solve
from dualsvm.solve.presolve import BatchPresolve
from dualsvm.solve.result import Attempt, Result, Results
from dualsvm.solve.settings import Settings

_HARMLESS = 1e-10
"""A rounding error of this size in a score is nothing beside the margin, which is 1."""
_TOO_LARGE = (
    f"more than {tuning.DCD_MOST_REFINED} support vectors of wide data are off their bounds, and solving for them "
    "exactly would need their whole kernel matrix"
)


def solve_batch(
    batch: Batch, settings: Settings, start: Solutions | None = None, carry_w: bool = True
) -> Results:
    """Solve each program to its canonical optimum, and certify it, as ``solve`` does for one.

    Args:
        batch: The programs.
        settings: The backend, the tolerance and the limits. The time limit is for all programs together.
        start: Where to begin. Its α need not be feasible.
        carry_w: For a linear kernel, whether to give each program's w. If not, the answers have it only where
            summing it from α would cancel.
    """
    deadline, carry_w = settings.deadline(), carry_w and batch.variables.linear is not None
    own_w: dict[int, Floats] = {}
    with borrowed_cores():
        held = _with_entries_at_hand(batch, settings)
        if choice := batch.variables.points.convex and batch_backend(held, settings):
            backend, seconds, overran = choice
            request = settings.batch_request(start.alpha if start else None, seconds, deadline)
            found, finished = _at_once(batch, held, backend, request, settings, carry_w)
        else:
            found = Results.unsolved(batch, carry_w)
        for position in np.flatnonzero(~found.exact).tolist():
            if found.unrefined[position]:
                continue
            program, left = batch.program(position), replace(settings, time_limit=deadline - time.monotonic())
            if choice:
                result = _finished(program, found.result(batch, position), finished[position], left, overran)
            else:
                result = solve(program, left, batch.solution(start, position) if start else None)
            found.keep(batch, position, result)
            if (w := result.solution.w) is not None and not carry_w and _needs_own_w(program, result):
                require_memory(24.0 * len(batch) * len(w), "The model's weights", "Merge some classes.")
                own_w[position] = w
    if own_w:
        weights = batch.weights(found.solutions.alpha)
        weights[list(own_w)] = list(own_w.values())
        found.solutions = replace(found.solutions, w=weights)
    return found


def _with_entries_at_hand(batch: Batch, settings: Settings) -> Batch:
    """The batch with its whole kernel matrix, if compiled code cannot compute rows, or not quickly enough."""
    points = batch.variables.points
    if not may_batch(settings) or len(points) > settings.matrix_rows or batch.variables.sides:
        return batch
    if batch.variables.ridge:  # Only backends that read X take a batch with a squared loss.
        return batch
    if points.parameters is not None and not _is_quicker_whole(batch, points.parameters):
        return batch
    return replace(batch, variables=replace(batch.variables, points=points.stored()))


def _is_quicker_whole(batch: Batch, parameters: KernelParameters) -> bool:
    """Whether all of K, in long rows and on all cores, costs less than the rows that the solves will ask for."""
    size, is_linear = len(batch.variables) / len(batch), batch.variables.linear is not None
    if parameters.entry_cost < tuning.CHEAP_ENTRY:
        return size <= tuning.SHORT_ROW < len(batch)
    if size <= tuning.TINY_PROGRAM:
        return True
    return not is_linear and (
        len(parameters.offsets) <= tuning.SMALL_MATRIX or (len(batch) > 1 and parameters.method == BLAS)
    )


def _at_once(
    batch: Batch, held: Batch, backend: Backend, request: BatchRequest, settings: Settings, carry_w: bool
) -> tuple[Results, Mask]:
    """The backend's answers to all programs, with their certificates, and which are near enough to refine."""
    began, count, presolve = time.monotonic(), len(batch), BatchPresolve(held)
    if request.start is not None:
        request = request._replace(start=presolve.apply(request.start))
    answer = backend.solve_batch(presolve.batch, request)
    solutions = presolve.undo(answer.alpha, answer.multipliers, batch if carry_w else None, answer.w)
    judged = batch if carry_w else held
    if (given := batch.variables.points.as_given) is not None:
        judged = replace(batch, variables=replace(batch.variables, points=given))
    certificates = certify_batch(judged, solutions, settings.tol)
    if settings.progress:
        settings.progress(backend.name, abs(certificates[certificates.worst].gap))
    attempt = Attempt(backend.name, (time.monotonic() - began) / count)
    found = Results(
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
    """From an answer that the batch's backend left with ties, or unfinished, to the canonical optimum."""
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


# Solving a batch from the answer to a neighbour, which has the same variables and another C or ε.

Neighbour = tuple[Batch, Results]


def solve_next(batch: Batch, settings: Settings, last: Neighbour | None, carry_w: bool) -> Results:
    """As ``solve_batch``. Once no α is at its upper bound, a larger C needs only a certificate of its own."""
    if last is None:
        return solve_batch(batch, settings, None, carry_w)
    old, found = last
    if _has_same_optimum(old, found, batch):
        certificates = certify_batch(batch, found.solutions, settings.tol)
        if certificates.certified.all():
            return replace(found, certificates=certificates, iterations=np.zeros_like(found.iterations))
    return solve_batch(batch, settings, _carried_over(old, found.solutions, batch), carry_w)


def _has_same_optimum(old: Batch, found: Results, new: Batch) -> bool:
    before, after = old.variables, new.variables
    if not found.exact.all() or after.ridge or after.points.as_given is not None:
        return False
    is_slack = (found.solutions.alpha < before.u).all() and (before.u <= after.u).all()
    return bool(is_slack and np.array_equal(before.p, after.p) and np.array_equal(old.d, new.d))


def _carried_over(old: Batch, solutions: Solutions, new: Batch) -> Solutions:
    """A start for ``new``. While any α is at its bound, they all grow with C and stay feasible."""
    before, after, at_bound = old.variables.u, new.variables.u, solutions.alpha == old.variables.u
    if not np.isfinite(after[0]):
        return solutions
    grows = old.spread_out((old.sum(at_bound) > 0) | old.d.any(axis=1))
    grown = np.where(at_bound, after, solutions.alpha * (after[0] / before[0]))
    return replace(solutions, alpha=np.where(grows, grown, solutions.alpha))
