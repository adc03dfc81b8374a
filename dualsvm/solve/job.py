"""One program on its way through a backend: take its answers, refine them, and certify them."""

from dataclasses import replace

import numpy as np

from dualsvm._util import tuning
from dualsvm.backends.base import Answer, Backend
from dualsvm.errors import UnavailableError
from dualsvm.problem.certificate import Certificate, certify
from dualsvm.problem.program import Program, Solution
from dualsvm.solve.drivers import DRIVERS, Driver
from dualsvm.solve.presolve import Change, Presolve
from dualsvm.solve.refine import refine
from dualsvm.solve.refine.budget import Budget, GaveUp
from dualsvm.solve.result import Result
from dualsvm.solve.settings import Run, Settings


def better(best: Result | None, other: Result) -> Result:
    return other if best is None or other.certificate.badness < best.certificate.badness else best


def _fails_by_rounding_alone(proof: Certificate) -> bool:
    allowed = proof.tol * abs(proof.dual) + proof.rounding
    return not proof.certified and proof.violation <= proof.tol and 0 <= proof.absolute_gap <= allowed


class Job:
    """A program, presolved once for all the backends that will try it.

    Attributes:
        rounding_forbids_proof: Whether an answer was optimal as far as float64 can tell, and still not certified.
            The rounding belongs to the optimum and not to the solver, so no other attempt would do better.
    """

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program, self.settings, self.deadline = program, settings, settings.deadline()
        self.presolve = Change(program) if settings.as_given else Presolve(program, settings.job_size)
        self.inner, self.rounding_forbids_proof = self.presolve.program, False

    def run(self, backend: Backend, start: Solution | None, refining: bool) -> Result:
        """Take the backend's answers until one is certified, and return the best."""
        driver = self._driver(backend)
        run, best = driver.run, None
        for answer in driver.answers(start and self.presolve.apply(start), refining):
            result = None
            if refining and not run.exhausted:
                result = self._try_refinement(backend.name, answer)
            if not answer.rough and not (isinstance(result, Result) and result.certificate.certified):
                raw = self._certified(backend.name, answer)
                result = self._kept(raw, result or GaveUp("a limit was reached")) if refining else raw
            if isinstance(result, Result):
                run.report(abs(result.certificate.gap))
                best = better(best, result)
                if best.certificate.certified or self.rounding_forbids_proof:
                    break
        assert best is not None
        best = replace(best, start_unused=start is not None and not driver.takes_start)
        return replace(
            best, iterations=run.iterations, in_blocks=driver.in_working_sets, at_limit=run.exhausted
        )

    def run_once(self, backend: Backend) -> Result:
        """The backend's answer from one call on the whole program."""
        program, driver, most = self.inner, self._driver(backend), self.settings.matrix_rows
        if driver.in_working_sets and len(program) > most:
            raise UnavailableError(
                f"a single call needs the whole kernel matrix of {len(program):,} variables, and cache_size "
                f"allows {most:,}; raise it, or use fewer rows"
            )
        answer = driver.single_answer()
        result = self._certified(backend.name, answer)
        return replace(result, iterations=driver.run.iterations, at_limit=answer.at_limit)

    def _driver(self, backend: Backend) -> Driver:
        return DRIVERS[backend.kind](self.inner, Run(backend, self.settings, self.deadline))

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
        if outcome.certificate.certified or better(raw, outcome) is outcome:
            return outcome
        return replace(raw, unrefined=f"after it, {outcome.certificate.reason}")

    def _certified(self, backend: str, answer: Answer) -> Result:
        solution = self.presolve.undo(answer.solution)
        certificate = certify(self.program, solution, self.settings.tol, stretch=self.settings.raw)
        if not (certificate.certified or self.settings.raw) and (wider := self._with_margins_met(solution)):
            proof = certify(self.program, wider, self.settings.tol, stretch=False)
            solution, certificate = (wider, proof) if proof.certified else (solution, certificate)
        return Result(solution, certificate, backend, answer.claims_optimal)

    def _with_margins_met(self, solution: Solution) -> Solution | None:
        """The answer times the factor that meets every margin, if no α is at C and the factor is within ``tol``."""
        program, alpha, w, tol = self.program, solution.alpha, solution.w, self.settings.tol
        if program.d.any() or program.ridge or not (alpha * (1 + 2 * tol) < program.u).all():
            return None
        r, margins = program.reduced_gradient(program.scores(alpha, w), solution.multipliers), program.p < 0
        if not 0 < (needed := (r[margins] / program.p[margins]).max(initial=0)) <= min(tol, 0.5):
            return None
        factor = 1 / (1 - needed)
        return Solution(alpha * factor, solution.multipliers * factor, None if w is None else w * factor)

    def _try_refinement(self, backend: str, answer: Answer) -> Result | GaveUp:
        solution = answer.solution
        if not all(np.abs(part).max(initial=0) < 1e100 for part in (solution.alpha, solution.multipliers)):
            return GaveUp("the answer holds numbers that are not finite")
        work = tuning.REFINEMENT_WORK
        if answer.rough:  # An early try may cost about as much as getting there did.
            work = min(work, 3e8 + 300.0 * len(self.inner) * np.count_nonzero(solution.alpha))
        try:
            budget = Budget(work, self.settings.matrix_rows, self.deadline)
            found = refine(self.inner, solution, budget, answer.scores)
        except GaveUp as reason:
            return reason.with_traceback(None)  # Its frames hold a large matrix.
        result = self._certified(backend, replace(answer, solution=found.solution))
        self.rounding_forbids_proof = _fails_by_rounding_alone(result.certificate)
        free_before, free_after = (
            np.count_nonzero((each.alpha > 0) & (each.alpha < program.u))
            for each, program in ((found.solution, self.inner), (result.solution, self.program))
        )
        return replace(
            result, refinement=found, unrefined=None, copies_are_free=bool(free_after > free_before)
        )
