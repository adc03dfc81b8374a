"""The one route from programs to certified answers: presolve → backend → refine → certify.

A program is an SVM's dual QP, and a batch is several programs over the same kernel matrix. A single program is a batch
of one. If the quickest backend takes whole batches, it gets them all in one call. Any program that then still lacks its
canonical, certified optimum goes on alone, as a ``Job``. Of all optimal α, the canonical one has the least
Σ α² / weight.

A fit, a path, a search, leave-one-out and a comparison all call ``solve``, with these exceptions. On a Dask collection,
a linear fit runs ``ipm.follow_path`` over the partitions, and a kernel fit calls ``solve`` only on working sets.
Leave-one-out first tries pivots on the full model's KKT inverse, and calls ``solve`` where those do not serve.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dualsvm._util import EPS, Floats, require_memory, thread_limit
from dualsvm.backends.base import Answers
from dualsvm.problem import Batch, Program, Solution, Solutions, certify_batch
from dualsvm.problem.validation import is_local, validate
from dualsvm.solve.choice import Choice, batch_choice
from dualsvm.solve.indefinite import on_given_kernel, stationary_point
from dualsvm.solve.job import Job
from dualsvm.solve.presolve import Presolve
from dualsvm.solve.result import Attempt, Result, Results
from dualsvm.solve.settings import Run, Settings

_HARMLESS_ERROR = 1e-10
"""The largest estimated rounding error in a score ⟨w, x⟩ at which a model may rebuild w from α. It is negligible beside
the margin of 1. With a larger error, the solver's own w is kept.
"""
_SHARE_OF_TOL = 0.8
"""A backend that takes a whole batch aims at a relative gap of this times ``tol``. The certificate computes the gap
afresh, and may find it a little larger than the backend did.
"""


def solve(batch: Batch, settings: Settings, start: Solutions | None = None, carry_w: bool = True) -> Results:
    """Solve each program to its canonical optimum. Whether that succeeded is for its certificate to say.

    Args:
        batch: The programs.
        settings: The backend, the tolerance and the limits. The time limit is for all programs together.
        start: Answers to similar programs with the same variables, to start from. Their α need not be feasible.
        carry_w: For a linear kernel, whether to return each program's w. If not, the answers still have w if, for any
            program, Σ α × sign × x might not reproduce the w that was certified.

    Raises:
        InfeasibleError: If a program is proven to have no solution, as with a hard margin on classes that overlap.
        UnavailableError: If the named backend cannot run a program.
        BackendError: If no backend gave any answer.
    """
    deadline, carry_w = settings.deadline(), carry_w and batch.variables.linear is not None
    own_w: dict[int, Floats] = {}
    with thread_limit():
        if choice := batch_choice(batch, settings):
            run = Run(choice.backend, settings, deadline)
            found, answers = _solve_together(batch, choice, run, start, carry_w)
        else:
            found = Results.unsolved(batch, carry_w)
        for position in np.flatnonzero(~found.exact).tolist():
            if choice:
                first, answer = found.result(batch, position), answers.each(position)
                attempt = partial(Job.resume, first=first, answer=answer, most_work=choice.work)
            else:
                attempt = partial(Job.solve, start=batch.solution(start, position) if start else None)
            result = _solve_alone(program := batch.program(position), settings.until(deadline), attempt)
            found.keep(batch, position, result)
            if (w := result.solution.w) is not None and not carry_w and _needs_own_w(program, result):
                require_memory(24.0 * len(batch) * len(w), "The model's weights", "Merge some classes.")
                own_w[position] = w
    if own_w:
        weights = batch.weights(found.solutions.alpha)
        weights[list(own_w)] = list(own_w.values())
        found.solutions = replace(found.solutions, w=weights)
    return found


def _solve_together(
    batch: Batch, choice: Choice, run: Run, start: Solutions | None, carry_w: bool
) -> tuple[Results, Answers]:
    """One call of the backend on all programs, and their certificates."""
    began, count, settings = time.monotonic(), len(batch), run.settings
    prepared = run.backend.prepared(batch, settings.matrix_rows)
    presolve = Presolve(prepared, settings.as_given)
    guess = None if start is None else presolve.merge.totals(start.alpha)
    answers = run.solve_batch(presolve.batch, _SHARE_OF_TOL * settings.tol, guess, choice.work)

    found, w = answers.solutions, None
    if carry_w and presolve.batch.variables.linear is not None:
        w = presolve.batch.weights(found.alpha) if found.w is None else found.w
    solutions = presolve.undo(replace(found, w=w))
    if carry_w and w is None:  # The backend worked on the stored Gram matrix.
        solutions = replace(solutions, w=batch.weights(solutions.alpha))
    judged = batch if carry_w else prepared
    if (given := batch.variables.points.as_given) is not None:
        judged = replace(batch, variables=replace(batch.variables, points=given))
    certificates = certify_batch(judged, solutions, settings.tol, settings.raw)
    if settings.progress:
        run.report(abs(certificates[certificates.worst].gap))
    attempt = Attempt(run.backend.name, (time.monotonic() - began) / count)
    exact = answers.exact & certificates.certified & (not settings.raw)
    return Results.of(solutions, certificates, attempt, answers.iterations, exact), answers


def _solve_alone(program: Program, settings: Settings, attempt: Callable[[Job], Result]) -> Result:
    """Solve one program, by calling ``attempt`` with a ``Job``, which takes a program through the backends in turn.

    If rounding has left the kernel slightly indefinite, ``attempt`` solves with a repaired kernel, and further solves
    correct for the repair. A clearly indefinite kernel gets only a stationary point, and ``attempt`` is not called.
    """
    deadline = settings.deadline()

    def solve_from(convex: Program, start: Solution | None) -> Result:
        return Job(convex, settings.until(deadline)).solve(start)

    if is_local(program):
        return stationary_point(program, settings, solve_from)
    result = attempt(Job(program, settings))
    return result if settings.raw else on_given_kernel(program, result, solve_from)


def _needs_own_w(program: Program, result: Result) -> bool:
    """Whether the model must store the certified w, since summing it from the support vectors may give other scores."""
    error = EPS * result.solution.alpha.sum() * program.points.diagonal.max()
    return bool(error > _HARMLESS_ERROR or result.unrefined or program.sides or program.is_extended)


# ``solve`` for one program that a user hands in, as ``dualsvm.steps`` shows it.


def solve_program(
    program: Program, settings: Settings | None = None, start: Solution | None = None
) -> Result:
    """Solve ``program`` to its canonical optimum, exactly as a fit does.

    The result is the best answer found. Whether it is optimal is for ``result.certificate`` to say.

    Args:
        program: The program.
        settings: The backend, the tolerance and the limits.
        start: An answer to a similar program with the same variables, to start from. The ``ipm`` and ``alm`` backends
            cannot use one, and the result's ``start_unused`` then says so.

    Raises:
        InfeasibleError: If the program is proven to have no solution, as with a hard margin on classes that overlap.
        UnavailableError: If the named backend cannot run this program.
        BackendError: If no backend gave any answer.
    """
    settings, batch = settings or Settings(), Batch.of(program)
    if settings.raw or not is_local(program):
        validate(program)
    found = solve(batch, settings, Solutions.of(start) if start else None)
    result = found.alone or found.result(batch, 0)
    if result.refined and not result.refinement:  # Only refinement finds ``b_range``.
        return replace(refine_result(program, result, settings), attempts=result.attempts)
    return result


def solve_raw(program: Program, settings: Settings) -> Result:
    """The named backend's own answer: no fallback, no refinement, and no check for infeasibility.

    Raises:
        UnavailableError: If the backend cannot run this program.
        BackendError: If it gave no answer; ``NoSolutionClaim`` if it says that there is none.
    """
    return solve_program(program, replace(settings, raw=True))


def refine_result(program: Program, result: Result, settings: Settings | None = None) -> Result:
    """The exact, canonical optimum, from ``result``. If that fails, ``result`` with the reason in ``unrefined``.

    Since ``result`` may itself be returned, it must have a certificate for this same ``program``.
    """
    with thread_limit():
        return Job(program, settings or Settings()).refined(result)


# Solving a batch from the answers to a neighbour, which has the same variables and another C or ε.

Neighbour = tuple[Batch, Results]


def solve_next(batch: Batch, settings: Settings, last: Neighbour | None, carry_w: bool) -> Results:
    """``solve``, starting from ``last``: the batch at the previous C or ε, with its answers.

    If only C grew, and no α was at its upper bound, the last answers still hold and need only new certificates.
    """
    if last is None:
        return solve(batch, settings, None, carry_w)
    old, found = last
    if _has_same_optimum(old, found, batch):
        certificates = certify_batch(batch, found.solutions, settings.tol)
        if certificates.certified.all():
            return replace(found, certificates=certificates, iterations=np.zeros_like(found.iterations))
    return solve(batch, settings, _carried_over(old, found.solutions, batch), carry_w)


def _has_same_optimum(old: Batch, found: Results, new: Batch) -> bool:
    """Whether the exact optima ``found`` for ``old`` also solve ``new``, as it only raises bounds that no α had met."""
    before, after = old.variables, new.variables
    if not found.exact.all() or after.ridge or after.points.as_given is not None:
        return False
    is_slack = (found.solutions.alpha < before.u).all() and (before.u <= after.u).all()
    return bool(is_slack and np.array_equal(before.p, after.p) and np.array_equal(old.d, new.d))


def _carried_over(old: Batch, solutions: Solutions, new: Batch) -> Solutions:
    """A start for the batch ``new``, from the ``solutions`` of ``old``.

    A program's α are all multiplied by the new C over the old C if any of them is at its upper bound, or if its
    equalities have a non-zero right-hand side, as in the ν models. Otherwise, or if the new C is infinite, they stay as
    they are.
    """
    before, after, at_bound = old.variables.u, new.variables.u, solutions.alpha == old.variables.u
    if not np.isfinite(after[0]):
        return solutions
    grows = old.spread_out((old.sum(at_bound) > 0) | old.d.any(axis=1))
    grown = np.where(at_bound, after, solutions.alpha * (after[0] / before[0]))
    return replace(solutions, alpha=np.where(grows, grown, solutions.alpha))
