"""The way of a fit: presolve → backend → refine → certify, with the next backend if the certificate fails."""

import time
from dataclasses import replace

from dualsvm._util.threads import borrowed_cores, stop_if_abandoned
from dualsvm.backends.base import Answer
from dualsvm.backends.table import CHOOSERS, find_backend
from dualsvm.errors import BackendError, InputError
from dualsvm.problem.certificate.verdict import MOST_ROUNDING, Certificate
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.validation import check_feasible, is_local, validate
from dualsvm.solve.choice import candidates
from dualsvm.solve.indefinite import on_given_kernel, stationary_point
from dualsvm.solve.job import Job, better
from dualsvm.solve.result import Attempt, Result
from dualsvm.solve.settings import Settings


def solve(program: Program, settings: Settings | None = None, start: Solution | None = None) -> Result:
    """Solve ``program`` to its canonical optimum.

    The result is the best answer found. Whether it is optimal is for ``result.certificate`` to say.

    Args:
        program: The program.
        settings: The backend, the tolerance and the limits.
        start: An answer to a similar program with the same variables, to start from. An interior-point
            backend cannot, and ``start_unused`` then says so.

    Raises:
        InfeasibleError: If a checked ray proves that there is no solution.
        UnavailableError: If the named backend cannot run this program.
        BackendError: If no backend gave any answer.
    """
    limits = settings or Settings()
    deadline = limits.deadline()

    def solve_from(convex: Program, start: Solution | None) -> Result:
        return _solve(convex, replace(limits, time_limit=deadline - time.monotonic()), start)

    if is_local(program):
        return stationary_point(program, limits, solve_from)
    validate(program)
    return on_given_kernel(program, solve_from(program, start), solve_from)


def _solve(program: Program, settings: Settings, start: Solution | None) -> Result:
    with borrowed_cores():
        job = Job(program, settings)
        check_feasible(job.inner)
        best: Result | None = None
        attempts: list[Attempt] = []
        for backend in candidates(program, settings):
            if backend.first_order and best and _is_lost_in_rounding(best.certificate):
                continue  # On such a program it would use up all its iterations, to be rejected in the same way.
            stop_if_abandoned()
            began = time.monotonic()
            try:
                result = job.run(backend, start, refining=True)
            except BackendError as error:
                attempts.append(Attempt(backend.name, time.monotonic() - began, str(error)))
            else:
                attempts.append(Attempt(backend.name, time.monotonic() - began, result.certificate.reason))
                best = better(best, result)
                if result.certificate.certified or job.rounding_forbids_proof:
                    break
                if not result.at_limit:
                    check_feasible(job.inner, job.presolve.apply(result.solution).alpha)
            if time.monotonic() >= job.deadline:
                break
    if best is None:
        failures = "; ".join(str(each.failure) for each in attempts)
        raise BackendError(
            f"No backend gave an answer: {failures}. Scale the features, or try another backend."
        )
    return replace(best, attempts=tuple(attempts))


def _is_lost_in_rounding(proof: Certificate) -> bool:
    """Whether rounding, on the scale of the relative gap, is more than a certificate allows."""
    return proof.rounding * abs(proof.gap) > max(proof.tol, MOST_ROUNDING) * abs(proof.absolute_gap)


def solve_raw(program: Program, settings: Settings) -> Result:
    """The named backend's own answer: no fallback, no refinement, and no check for infeasibility.

    Args:
        program: The program.
        settings: The backend, the tolerance and the limits.

    Raises:
        UnavailableError: If the backend cannot run this program.
        BackendError: If it gave no answer; ``NoSolutionClaim`` if it says that there is none.
    """
    validate(program)
    with borrowed_cores():
        job = Job(program, replace(settings, raw=True))
        backend = next(candidates(program, settings))
        return job.run_once(backend) if settings.single_call else job.run(backend, None, refining=False)


def refine(program: Program, result: Result, settings: Settings | None = None) -> Result:
    """The canonical optimum from ``result``, whose certificate must be of this program, since it may be kept."""
    with borrowed_cores():
        job = Job(program, settings or Settings())
        return job.refined(result, Answer(job.presolve.apply(result.solution), result.claims_optimal))


def check_settings(settings: Settings) -> None:
    """Raise ``InputError`` for an unknown backend, or for an option that would be rejected or ignored."""
    if settings.backend not in CHOOSERS:
        backend = find_backend(settings.backend)
        backend.check_options({}, settings.max_iter)
        if unused := set(settings.options) - {backend.name}:
            raise InputError(
                f"There are options for {', '.join(sorted(unused))}, but the backend is {backend.name}."
            )
    for name, options in settings.options.items():
        find_backend(name).check_options(options)
