"""One program on its way through the backends: take each one's answers, refine them, and certify them.

A program is an SVM's dual QP, and a backend is a solver. A raw answer is a backend's own. Refinement takes it to the
exact optimum and, if there are several, to the canonical one, which has the least Σ α² / sample weight. A rough answer
is known to miss ``tol``, and serves only as a start for refinement. Presolve centres the data and merges duplicate
rows.

A backend's ``Kind`` says how it is called. A direct one is a general QP solver, which gets the matrices of the whole
program or of a working set. A decomposition one is SMO, which improves a working set from its current α and gradient.
The other kinds get the whole program. A first-order backend, of any kind, needs more iterations the worse the program
is conditioned.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from dualsvm._util import stop_if_abandoned, tuning
from dualsvm.backends.base import Answer, Backend, Kind
from dualsvm.backends.table import CHOOSERS
from dualsvm.errors import BackendError, UnavailableError
from dualsvm.problem import MOST_ROUNDING, Batch, Certificate, certify, check_feasible, validate
from dualsvm.problem.program import Program, Solution, as_hard_margin
from dualsvm.solve import direct
from dualsvm.solve.bounds import certified_model, feasible_start, margin_is_lost
from dualsvm.solve.choice import candidates
from dualsvm.solve.presolve import Presolve
from dualsvm.solve.refine import refine
from dualsvm.solve.refine.active_set import Budget, GaveUp
from dualsvm.solve.result import Attempt, Result
from dualsvm.solve.settings import Run, Settings
from dualsvm.solve.working_sets import ShrunkProblem, working_set_answers


def better(best: Result | None, other: Result) -> Result:
    """The better result: one that is certified, then one with the lesser max(gap, violation), then ``best``."""
    return other if best is None or other.certificate.badness < best.certificate.badness else best


def _is_proven(result: Result | GaveUp | None) -> bool:
    return isinstance(result, Result) and result.certificate.certified


def _fails_by_rounding_alone(proof: Certificate) -> bool:
    """Whether a feasible answer is not certified, although its gap is within ``tol`` once rounding is allowed for."""
    allowed = proof.tol * abs(proof.dual) + proof.rounding
    return not proof.certified and proof.violation <= proof.tol and 0 <= proof.absolute_gap <= allowed


def _is_lost_in_rounding(proof: Certificate) -> bool:
    """Whether the gap's rounding error, relative to the objective, exceeds both ``tol`` and ``MOST_ROUNDING``.

    Such an answer cannot be certified, however small its gap.
    """
    return proof.rounding * abs(proof.gap) > max(proof.tol, MOST_ROUNDING) * abs(proof.absolute_gap)


class Job:
    """A program, presolved once for all the backends that will try it.

    Attributes:
        rounding_forbids_proof: Whether an answer was optimal as far as float64 can tell and still not certified, or
            showed that ν-SVC's margin is too narrow for float64. The cause is then the program and not the solver, so
            no further backend is tried.
    """

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program, self.settings, self.deadline = program, settings, settings.deadline()
        self.rounding_forbids_proof = False

    @cached_property
    def presolve(self) -> Presolve:
        # A small program keeps its duplicate rows, so that a comparison shows how each backend treats them.
        is_large = max(len(self.program), self.settings.job_size) > tuning.MERGE_FROM_VARIABLES
        return Presolve(Batch.of(self.program), self.settings.as_given, merge=is_large)

    @property
    def inner(self) -> Program:
        """The presolved program, which is what backends and refinement see."""
        return self.presolve.batch.variables

    def resume(self, first: Result, answer: Answer, most_work: float) -> Result:
        """Finish a program that a backend has already tried as part of a batch of programs.

        That backend's answer is not certified, or not known to be the only optimum. It is refined or, failing that, the
        backends are tried in turn. If a limit or the settings rule those out, it is returned as it is.

        Args:
            first: That answer with its certificate.
            answer: What the backend said of it.
            most_work: The estimated seconds that the backend was allowed. If it used them up, the backends that are not
                first-order methods are tried first.
        """
        settings, why = self.settings, first.certificate.reason
        unrefined = "a limit was reached" if answer.at_limit else answer.unrefined or Result.unrefined
        first = replace(first, claims_optimal=answer.claims_optimal, at_limit=answer.at_limit)
        first = replace(first, unrefined=unrefined)
        must_stop = answer.at_limit or answer.final or settings.single_call
        if must_stop or (not why and (settings.raw or answer.unrefined)):
            return replace(first, attempts=(replace(first.attempts[0], failure=why),))
        if answer.claims_optimal and self.program.points.as_given is None and not settings.raw:
            result = self.refined(first, answer.work)
            if result.certificate.certified or (self.rounding_forbids_proof and not self.program.score_scale):
                return replace(result, attempts=first.attempts)
        overran, self.rounding_forbids_proof = not answer.claims_optimal and answer.work >= most_work, False
        why = "it overran the time that the next backend should take" if overran else why
        settings.note(f"{first.backend} did not finish: {why}")
        if settings.max_iter is not None and not overran:
            self.settings = replace(settings, max_iter=max(settings.max_iter - first.iterations, 1))
        result = self.solve(None if overran else first.solution, first_order_last=overran)
        if result.backend == first.backend:
            return replace(result, iterations=result.iterations + first.iterations, start_unused=False)
        return replace(result, attempts=(replace(first.attempts[0], failure=why), *result.attempts))

    def solve(self, start: Solution | None, first_order_last: bool = False) -> Result:
        """Try the backends in their order until an answer is certified, and return the best answer.

        With ``settings.raw``, only the first backend is tried.
        """
        validate(self.program)
        backends = candidates(self.program, self.settings, first_order_last)
        if self.settings.raw:
            return self._run(next(backends), start)
        check_feasible(self.inner)
        best: Result | None = None
        attempts: list[Attempt] = []
        for backend in backends:
            if backend.first_order and best and _is_lost_in_rounding(best.certificate):
                continue  # It would reach its iteration limit, and then also fail on rounding.
            stop_if_abandoned()
            began = time.monotonic()
            try:
                result = self._run(backend, start)
            except BackendError as error:
                attempts.append(Attempt(backend.name, time.monotonic() - began, str(error)))
            else:
                attempts.append(Attempt(backend.name, time.monotonic() - began, result.certificate.reason))
                best = better(best, result)
                if result.certificate.certified or self.rounding_forbids_proof:
                    break
                if not result.at_limit:
                    check_feasible(self.inner, self.presolve.apply(result.solution).alpha)
            self.settings.note(f"{backend.name} did not finish: {attempts[-1].failure}")
            if time.monotonic() >= self.deadline:
                break
        if best is None:
            failures = "; ".join(str(each.failure) for each in attempts)
            cause = f"No backend gave an answer: {failures}."
            raise BackendError(f"{cause} Scale the features, or try another backend.")
        return replace(best, attempts=tuple(attempts))

    def refined(self, raw: Result, work: float = np.inf) -> Result:
        """The canonical optimum from the backend's own result ``raw``, or ``raw`` itself if refinement fails.

        ``work`` is the estimated seconds that the solve of ``raw`` took, and limits what refinement may spend.
        """
        answer = Answer(self.presolve.apply(raw.solution), raw.claims_optimal, work=work)
        kept = self._kept(raw, self._try_refinement(raw.backend, answer))
        return replace(kept, iterations=raw.iterations, in_blocks=raw.in_blocks, at_limit=raw.at_limit)

    def _run(self, backend: Backend, start: Solution | None) -> Result:
        """Take one backend's answers until one is certified, and return the best."""
        run, best, refining = Run(backend, self.settings, self.deadline), None, not self.settings.raw
        in_blocks = self._needs_working_sets(backend)
        for answer in self._answers(run, start and self.presolve.apply(start), in_blocks):
            result: Result | GaveUp | None = None
            if refining and answer.exact:
                result = replace(self._certified(backend.name, answer), unrefined=None)
            if refining and not run.exhausted and not _is_proven(result):
                result = self._try_refinement(backend.name, answer)
            if not answer.rough and not _is_proven(result):
                raw = self._certified(backend.name, answer)
                result = self._kept(raw, result or GaveUp("a limit was reached")) if refining else raw
            if isinstance(result, Result):
                run.report(abs(result.certificate.gap))
                best = better(best, result)
                if best.certificate.certified or self.rounding_forbids_proof:
                    break
        assert best is not None
        is_single, unused = self.settings.single_call, bool(start) and backend.kind is Kind.INTERIOR_POINT
        best = replace(best, iterations=run.iterations, in_blocks=in_blocks and not is_single)
        return replace(best, at_limit=answer.at_limit if is_single else run.exhausted, start_unused=unused)

    def _needs_working_sets(self, backend: Backend) -> bool:
        """Whether the backend gets the program one working set at a time, and not whole."""
        program, linear = self.inner, self.inner.linear
        if backend.kind is not Kind.DIRECT:
            return backend.kind is Kind.DECOMPOSITION
        has_small_factor = linear and program.is_low_rank and linear.X.size <= tuning.WHOLE_FACTOR_ENTRIES
        if program.is_extended or has_small_factor:
            return False
        # A first-order solver is quicker on working sets than on the whole program, well before memory requires them.
        # So it gets them from a smaller number of variables, unless the user named it or the program is badly
        # conditioned, as at a huge C.
        is_chosen = backend.first_order and self.settings.backend in CHOOSERS and not program.is_stiff
        return len(program) > (tuning.CHOSEN_WHOLE_VARIABLES if is_chosen else tuning.WHOLE_VARIABLES)

    def _answers(self, run: Run, start: Solution | None, in_blocks: bool) -> Iterator[Answer]:
        """One answer after another, each by calling the backend in the way that its ``Kind`` asks for.

        ``in_blocks`` says whether the backend should get working sets, and not the whole program.
        """
        program, kind, settings = self.inner, run.backend.kind, self.settings
        if settings.single_call and in_blocks and len(program) > settings.matrix_rows:
            cause = f"a single call needs the whole kernel matrix of {len(program):,} variables"
            remedy = "raise it, or use fewer rows"
            raise UnavailableError(f"{cause}, and cache_size allows {settings.matrix_rows:,}; {remedy}")
        if kind in (Kind.INTERIOR_POINT, Kind.DESCENT):
            guess = start.alpha if start and kind is Kind.DESCENT else None
            yield run.solve(program, settings.accuracy, guess=guess)
        elif settings.single_call:
            yield (direct.single_answer if kind is Kind.DIRECT else _one_working_set)(program, run)
        elif in_blocks:
            improve = direct.solve_directly if kind is Kind.DIRECT else direct.step_from_gradient
            yield from working_set_answers(program, run, improve, start, offer_rough=not settings.raw)
        else:
            try:
                yield from direct.whole_answers(program, run, start)
            except BackendError:
                if settings.raw or not run.exhausted:
                    raise
                alpha = feasible_start(program)  # A fit that is cut short still returns a point.
                yield Answer(Solution(alpha, np.zeros(len(program.d)), program.weights(alpha)), False)

    def _kept(self, raw: Result, refined: Result | GaveUp) -> Result:
        """The refined answer, unless there is none or the raw one is better."""
        if isinstance(refined, GaveUp):
            self.settings.note(f"refinement stopped: {refined}")
            return replace(raw, unrefined=str(refined), too_large_to_refine=refined.too_large)
        if refined.certificate.certified or better(raw, refined) is refined:
            return refined
        return replace(raw, unrefined=f"after it, {refined.certificate.reason}")

    def _certified(self, backend: str, answer: Answer) -> Result:
        """An answer to the presolved program, as a result for the original one with a certificate, which may fail."""
        solution, tol = self.presolve.undo(answer.solution), self.settings.tol
        if self.settings.raw:
            return Result(solution, certify(self.program, solution, tol), backend, answer.claims_optimal)
        solution, certificate = certified_model(self.program, solution, tol, answer.exact)
        return Result(solution, certificate, backend, answer.claims_optimal)

    def _try_refinement(self, backend: str, answer: Answer) -> Result | GaveUp:
        """Refine an answer to the presolved program and certify it, or return a ``GaveUp`` that says why not."""
        solution = answer.solution
        if not all(np.abs(part).max(initial=0) < 1e100 for part in (solution.alpha, solution.multipliers)):
            return GaveUp("the answer holds numbers that are not finite")
        # Refinement's budget is in multiplications: 4e9, plus 4e10 (about a second's worth) for each estimated second
        # of the backend's solve, up to a fixed limit.
        work = min(tuning.REFINEMENT_WORK, 4e9 + 4e10 * answer.work)
        if answer.rough:  # Refining a rough answer may cost about as much as the solve so far.
            work = min(work, 3e8 + 300.0 * len(self.inner) * np.count_nonzero(solution.alpha))
        if margin_is_lost(self.inner, solution.alpha, answer.scores):
            work, self.rounding_forbids_proof = min(work, 2e8), True
        try:
            budget = Budget(work, self.settings.matrix_rows, self.deadline)
            found = refine(self.inner, solution, budget, answer.scores)
        except GaveUp as reason:
            # The traceback is dropped, since its frames would keep a large matrix in memory.
            return reason.with_traceback(None)
        result = self._certified(backend, replace(answer, solution=found.solution, exact=True))
        self.rounding_forbids_proof |= _fails_by_rounding_alone(result.certificate)
        # A free variable (0 < α < u) that presolve merged from duplicate rows becomes several free ones when the merge
        # is undone. Those copies can trade α, which is then not unique.
        merged = self.inner.is_free(found.solution.alpha).sum()
        added = self.program.is_free(result.solution.alpha).sum() - merged
        return replace(result, refinement=found, unrefined=found.shortfall, copies_are_free=bool(added > 0))


def _one_working_set(program: Program, run: Run) -> Answer:
    """SMO's answer from exactly one call, with all variables as its working set."""
    # SMO reads only the kernel matrix, so a squared loss's term on Q's diagonal is moved into that matrix.
    kernel_form = as_hard_margin(program)
    alpha, wanted = feasible_start(kernel_form, run.settings.seed), program.sign * program.p
    accuracy = run.settings.accuracy * kernel_form.typical_sizes[1]
    answer = run.solve(kernel_form, accuracy, start=(alpha, kernel_form.scores(alpha) + wanted))
    alpha = answer.solution.alpha
    multipliers = ShrunkProblem(kernel_form, alpha, kernel_form.scores(alpha) + wanted).centred_multipliers()
    return replace(answer, solution=Solution(alpha, multipliers, program.weights(alpha)))
