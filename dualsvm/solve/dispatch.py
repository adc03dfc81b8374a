"""The way of a fit: condition → backend → refine → certify, with the next backend if the certificate fails."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dualsvm.backends.base import Answer, Backend
from dualsvm.backends.table import find_backend
from dualsvm.errors import BackendError, InputError, UnavailableError
from dualsvm.problem.certificate import certify
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.rays import check_feasible
from dualsvm.problem.validation import validate
from dualsvm.solve.bounds import feasible_start, settled
from dualsvm.solve.choice import candidates, needs_working_sets
from dualsvm.solve.claims import CallLog
from dualsvm.solve.presolve import Presolve
from dualsvm.solve.proximal import on_given_kernel
from dualsvm.solve.refine import refinement
from dualsvm.solve.refine.budget import Budget, GaveUp
from dualsvm.solve.result import Attempt, Result
from dualsvm.solve.settings import Run, Settings
from dualsvm.solve.whole import single_answer, whole_answers
from dualsvm.solve.working_sets import single_call_answer, working_set_answers
from dualsvm.threads import borrowed_cores

_REFINEMENT_WORK = 4e11
"""Multiplications that refining an answer may take: some ten seconds."""


def solve(program: Program, settings: Settings | None = None, start: Solution | None = None) -> Result:
    """Solve ``program`` to its canonical optimum.

    The result is the best answer found. Whether it is optimal is for ``result.certificate`` to say.

    Args:
        program: The program.
        settings: The backend, the tolerance and the limits.
        start: An answer to a similar program with the same variables, to start from.

    Raises:
        InfeasibleError: If a checked ray proves that there is no solution.
        UnavailableError: If the named backend cannot run this program.
        BackendError: If no backend gave any answer.
    """
    validate(program)
    limits = settings or Settings()
    deadline = limits.deadline()

    def solve_from(convex: Program, start: Solution | None) -> Result:
        return _solve(convex, replace(limits, time_limit=deadline - time.monotonic()), start)

    return on_given_kernel(program, solve_from(program, start), solve_from)


def _solve(program: Program, settings: Settings, start: Solution | None) -> Result:
    with borrowed_cores():
        job = _Job(program, settings)
        check_feasible(job.inner)
        best: Result | None = None
        attempts: list[Attempt] = []
        for backend in candidates(program, settings):
            began = time.monotonic()
            try:
                result = job.run(backend, start, refining=True)
            except BackendError as error:
                attempts.append(Attempt(backend.name, time.monotonic() - began, str(error)))
            else:
                attempts.append(Attempt(backend.name, time.monotonic() - began, result.certificate.reason))
                best = _better(best, result)
                if result.certificate.certified:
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


def solve_raw(
    program: Program, settings: Settings, log: CallLog | None = None, single_call: bool = False
) -> Result:
    """The named backend's own answer: no fallback, no refinement, and no check for infeasibility.

    Args:
        program: The program.
        settings: The backend, the tolerance and the limits.
        log: Takes the backend's calls, and any false claim of success. Retries do not repair such a claim.
        single_call: Call the backend exactly once, on the whole program.

    Raises:
        UnavailableError: If the backend cannot run this program.
        BackendError: If it gave no answer; ``NoSolutionClaim`` if it says that there is none.
    """
    validate(program)
    with borrowed_cores():
        job, backend, log = _Job(program, settings), next(candidates(program, settings)), log or CallLog()
        return job.run_once(backend, log) if single_call else job.run(backend, None, refining=False, log=log)


def refine(program: Program, result: Result, settings: Settings | None = None) -> Result:
    """``result`` refined to the canonical optimum, or as it was with the reason in ``unrefined``."""
    validate(program)
    with borrowed_cores():
        job = _Job(program, settings or Settings())
        return job.refined(result, Answer(job.presolve.apply(result.solution), result.claims_optimal))


def check_settings(settings: Settings) -> None:
    """Raise ``InputError`` for an unknown backend, or for an option that would be rejected or ignored."""
    if settings.backend != "auto":
        backend = find_backend(settings.backend)
        backend.check_options({}, settings.max_iter)
        if unused := set(settings.options) - {backend.name}:
            raise InputError(
                f"There are options for {', '.join(sorted(unused))}, but the backend is {backend.name}."
            )
    for name, options in settings.options.items():
        find_backend(name).check_options(options)


def _better(best: Result | None, other: Result) -> Result:
    return other if best is None or other.certificate.badness < best.certificate.badness else best


class _Job:
    """A program, conditioned once for all the backends that will try it."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program, self.settings, self.deadline = program, settings, settings.deadline()
        self.presolve = Presolve(program, settings.job_size)
        self.inner = self.presolve.program

    def run(
        self, backend: Backend, start: Solution | None, refining: bool, log: CallLog | None = None
    ) -> Result:
        """Take the backend's answers until one is certified, and return the best."""
        run = Run(backend, self.settings, self.deadline, log)
        in_blocks = needs_working_sets(self.inner, backend)
        best = None
        for answer in self._answers(run, in_blocks, start, refining):
            result = None
            if refining and not run.exhausted:
                result = self._try_refinement(backend.name, answer)
            if not answer.rough and not (isinstance(result, Result) and result.certificate.certified):
                raw = self._certified(backend.name, answer)
                result = self._kept(raw, result or GaveUp("a limit was reached")) if refining else raw
            if isinstance(result, Result):
                run.report(abs(result.certificate.gap))
                best = _better(best, result)
                if best.certificate.certified:
                    break
        assert best is not None
        return replace(best, iterations=run.iterations, in_blocks=in_blocks, at_limit=run.exhausted)

    def run_once(self, backend: Backend, log: CallLog) -> Result:
        """The backend's answer from one call on the whole program."""
        program, run = self.inner, Run(backend, self.settings, self.deadline, log)
        in_blocks, most = needs_working_sets(program, backend), self.settings.matrix_rows
        if in_blocks and len(program) > most:
            raise UnavailableError(
                f"a single call needs the whole kernel matrix of {len(program):,} variables, and cache_size "
                f"allows {most:,}; raise it, or use fewer rows"
            )
        if not backend.built_in:
            answer = single_answer(program, run)
        else:
            answer = single_call_answer(program, run) if in_blocks else self._built_in_answer(run)
        result = self._certified(backend.name, answer)
        log.record_whole(result.certificate, answer.claims_optimal)
        return replace(result, iterations=run.iterations, at_limit=answer.at_limit)

    def _built_in_answer(self, run: Run) -> Answer:
        return run.solve(self.inner, min(self.settings.tol / 100, 1e-9))

    def _answers(self, run: Run, in_blocks: bool, start: Solution | None, refining: bool) -> Iterator[Answer]:
        program, name = self.inner, run.backend.name
        start = None if start is None else self.presolve.apply(start)
        if in_blocks:
            alpha = None if start is None else settled(program, start.alpha, np.zeros(len(program)), math.inf)
            yield from working_set_answers(program, run, alpha, offer_rough=refining)
        elif run.backend.built_in:
            answer = self._built_in_answer(run)
            if run.under_test:
                run.log.record_whole(self._certified(name, answer).certificate, answer.claims_optimal)
            yield answer
        else:
            try:
                yield from whole_answers(
                    program, run, start, lambda each: self._certified(name, each).certificate
                )
            except BackendError:
                if not (refining and run.exhausted):
                    raise
                alpha = feasible_start(program)  # A fit that is cut short still returns a point.
                yield Answer(Solution(alpha, np.zeros(len(program.d)), program.weights(alpha)), False)

    def refined(self, raw: Result, answer: Answer) -> Result:
        outcome = self._try_refinement(raw.backend, answer)
        if isinstance(outcome, Result):
            outcome = replace(
                outcome, iterations=raw.iterations, in_blocks=raw.in_blocks, at_limit=raw.at_limit
            )
        return self._kept(raw, outcome)

    def _kept(self, raw: Result, outcome: Result | GaveUp) -> Result:
        """The refined answer, unless there is none or the raw one is better."""
        if isinstance(outcome, GaveUp):
            return replace(raw, unrefined=str(outcome), too_large_to_refine=outcome.too_large)
        if outcome.certificate.certified or _better(raw, outcome) is outcome:
            return outcome
        return replace(raw, unrefined=f"after it, {outcome.certificate.reason}")

    def _certified(self, backend: str, answer: Answer) -> Result:
        solution = self.presolve.undo(answer.solution)
        return Result(
            solution, certify(self.program, solution, self.settings.tol), backend, answer.claims_optimal
        )

    def _try_refinement(self, backend: str, answer: Answer) -> Result | GaveUp:
        solution = answer.solution
        if not all(np.abs(part).max(initial=0) < 1e100 for part in (solution.alpha, solution.multipliers)):
            return GaveUp("the answer holds numbers that are not finite")
        work = _REFINEMENT_WORK
        if answer.rough:  # An early try may cost about as much as getting there did.
            work = min(work, 3e8 + 300.0 * len(self.inner) * np.count_nonzero(solution.alpha))
        try:
            budget = Budget(work, self.settings.matrix_rows, self.deadline)
            found = refinement.refine(self.inner, solution, budget, answer.scores)
        except GaveUp as reason:
            return reason.with_traceback(None)  # Its frames hold a large matrix.
        result = self._certified(backend, replace(answer, solution=found.solution))
        free_before, free_after = (
            np.count_nonzero((each.alpha > 0) & (each.alpha < program.u))
            for each, program in ((found.solution, self.inner), (result.solution, self.program))
        )
        return replace(
            result, refinement=found, unrefined=None, copies_are_free=bool(free_after > free_before)
        )
