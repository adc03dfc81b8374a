"""The backends' outcomes on one problem (one quadratic program), and the verdict on them.

An outcome's ``raw`` answer is the backend's own. If that passes the certificate, ``final`` is the same answer refined
to the exact optimum, or left as it was if refinement stopped short.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, astuple, replace
from itertools import combinations, groupby
from typing import Any, Literal, NamedTuple

import numpy as np

from dualsvm._util import Floats
from dualsvm.backends.table import find_backend
from dualsvm.comparison.document import fields_of
from dualsvm.comparison.plan import Plan, Study, model_name, named_infinity, parameters_of
from dualsvm.comparison.solving import Outcome, conflict
from dualsvm.errors import InfeasibleError, within
from dualsvm.estimators import Problem, build_problems
from dualsvm.problem import Kernel, Program, Solution, check_feasible, validate
from dualsvm.solve import Distance, Result, Settings, distance, is_zero_weight, weight_norm

Verdict = Literal["disagree", "incomplete", "infeasible", "equivalent", "agree"]

EXIT_CODES = {"disagree": 1, "incomplete": 3, "infeasible": 2, "equivalent": 0, "agree": 0}
"""The command line's exit code for each verdict. ``severity`` relies on the order, which is worst first."""
DEFAULT_ACCURACY = "At the solver's own default accuracy, unless an option sets it"
"""The heading of the note that lists the backends to which dualsvm cannot pass an accuracy."""

_Finding = tuple[Verdict, str, Iterable[str]]
"""A verdict, the reason for it as a clause, and the backends that are at fault."""


def severity(verdict: Verdict) -> int:
    """Zero for the best verdict, and higher for each worse one."""
    return list(reversed(EXIT_CODES)).index(verdict)


def spread(program: Program, results: Iterable[Result | None]) -> Distance | None:
    """The largest distance between any two answers. None if there are not two with finite numbers."""
    solutions = [each.solution for each in results if each and np.isfinite(each.certificate.gap)]
    apart = [distance(program, one, other) for one, other in combinations(solutions, 2)]
    return Distance(*map(max, zip(*map(astuple, apart), strict=True))) if apart else None


def proof_of_no_solution(program: Program, suspects: Floats | None = None) -> str | None:
    """Why the program has no solution, if a Farkas certificate shows that, and otherwise None.

    ``suspects`` is a failed solve's α. In a program too large to search whole, its largest entries are searched.
    """
    validate(program)
    try:
        check_feasible(program, suspects)
    except InfeasibleError as error:
        return str(error)[0].lower() + str(error)[1:].removesuffix(".")
    return None


def listed(words: Sequence[str]) -> str:
    """The words as an English list, such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


class FitCheck(NamedTuple):
    """How the estimator's own fit did on one problem.

    Attributes:
        backend: The backend that the fit used, or None if it gave no model.
        certified: Whether the model says that it is certified.
        matches: Whether it has the backends' answer. None if there was nothing to compare.
        message: These facts in words, with the distance from the backends' answer, or the error that the fit raised.
    """

    backend: str | None
    certified: bool
    matches: bool | None
    message: str


def _completed(problem: Problem, own: Solution, reference: Outcome) -> Solution:
    """A fitted model's answer ``own`` as a whole solution of the program, completed from ``reference``.

    ``own`` has only the training rows' α, b and w. It lacks the multipliers of the user's constraints on w, and the
    difference between the two multipliers of ν-SVC or ν-SVR, whose mean is b.
    """
    assert reference.final is not None
    like, b, w = problem.reported(reference.final.solution), own.b, own.w
    if problem.joint_classes:  # The model does not keep Crammer and Singer's own α.
        return replace(like, w=w)
    # Two multipliers mean a ν model. Once ν reaches the most that a pair's class sizes allow, every b on a half-line is
    # optimal. The reference has the finite end of it and a fitted ν-SVC does not, so any b on it counts as equal.
    if len(like.multipliers) == 2 and reference.b_range and np.isinf(reference.b_range).any():
        low, high = np.add(reference.b_range, like.b - reference.final.solution.b)
        b = like.b if low <= b <= high else b
    alpha = np.concatenate([own.alpha, like.alpha[len(own.alpha) :]])
    return problem.in_program(Solution(alpha, like.multipliers + (b - like.b), w))


def check_fit(study: Study, problem: Problem, fit: Outcome, best: Outcome | None, tol: float) -> FitCheck:
    """Compare the estimator's own answer ``fit`` with ``best``, the best of the backends' outcomes, if there is one."""
    if (found := fit.final) is None:
        return FitCheck(None, False, False if fit.wrong and best else None, str(fit.reason))
    certified = found.certificate.certified
    said = f"{found.backend}, {'certified' if certified else f'not certified ({found.certificate.reason})'}"
    if best is None or best.final is None:
        return FitCheck(found.backend, certified, None, f"{said}; no backend has an answer to compare")
    if study.program is None:
        found = replace(found, solution=_completed(problem, found.solution, best))
    apart = distance(problem.program, found.solution, best.final.solution)
    if matches := not conflict(problem.program, found, best.final, best.condition, tol):
        said += f", and it matches {best.backend} within {max(apart.worst, tol):.1g}"
        said += " (unrefined)" * (apart.worst > tol and not found.refined)
    else:
        said += f", but it differs from {best.backend}: α by {apart.alpha:.1e}, w by {apart.w:.1e}, b by {apart.b:.1e}"
    return FitCheck(found.backend, certified, matches, said)


class NamedProblem(NamedTuple):
    """One of a study's problems, with the reason why it has no solution, if that has been proven."""

    name: str
    study: Study
    problem: Problem
    no_solution: str | None


def named_problems(study: Study) -> Iterator[NamedProblem]:
    """A study's problems, each with the study's name and, if there are several, with its own two classes."""
    if (program := study.program) is not None:
        count = len(program) - program.sides
        problems = [Problem(program, np.arange(count), count, Kernel.named("precomputed"))]
    else:
        with within(study.name):
            problems = build_problems(study.estimator, study.X, study.y, **study.fit_params)
    study = replace(study, name=study.name or model_name(study.estimator))
    for each in problems:
        pair = ", {} vs {}".format(*each.classes) if each.classes and len(problems) > 1 else ""
        yield NamedProblem(study.name + pair, study, each, proof_of_no_solution(each.program))


class ProblemReport:
    """Every backend's outcome on one problem, and the verdict on them.

    Attributes:
        name: The data, the model and, if there are several, the class pair.
        settings: The tolerance and the limits, which the backends share.
        backends: Each backend's outcome, by its name.
        best: The outcome whose answer is the reference for the others. None if no backend is ``ok``.
        alpha_unique: Whether only one α is optimal. This and the next two are None if no answer was refined.
        b_range: The least and the greatest optimal intercept.
        b_unique: Whether those two are equal.
        raw_spread: The largest distance between two raw answers, if there are two.
        spread: The same after refinement, among the backends that are ``ok``.
        fit: How the estimator's own fit did. None if it was not run.
        interrupted: Whether Ctrl-C came before a solve or the fit had finished.
        verdict: The worst of the verdicts that apply.
        reason: Why, worded to go inside a sentence.
        blamed: The backends that are at fault.
    """

    def __init__(
        self, named: NamedProblem, settings: Settings, runs: list[Outcome], fit: Outcome | None, plan: Plan
    ) -> None:
        self.name, self.study, self.problem, no_solution = named
        self.settings, self._match_tol, program = settings, plan.match_tol, named.problem.program
        failed = next((each.raw for each in runs if each.raw and not each.correct), None)
        if failed and not no_solution:  # A failed solve's α shows where to look for a Farkas ray.
            no_solution = proof_of_no_solution(program, failed.solution.alpha)
        outcomes = [each.given_no_solution() if no_solution else each for each in runs]
        self.backends = {each.backend: each for each in outcomes}
        self.best = min((each for each in outcomes if each.final), key=_rank_as_reference, default=None)
        self.alpha_unique = self.best.alpha_unique if self.best else None
        self.b_range = self.best.b_range if self.best else None
        self.b_unique = None if self.b_range is None else bool(self.b_range[0] == self.b_range[1])
        self.raw_spread = spread(program, (each.raw for each in outcomes))
        self.spread = spread(program, (each.final for each in outcomes))
        self.fit = check_fit(self.study, self.problem, fit, self.best, plan.match_tol) if fit else None
        self.interrupted = any(each.interrupted for each in (*outcomes, fit) if each)
        findings = self._findings(no_solution, plan, fit)
        self.verdict, self.reason, blamed = max(findings, key=lambda finding: severity(finding[0]))
        self.blamed = tuple(blamed)

    def _findings(self, no_solution: str | None, plan: Plan, fit: Outcome | None) -> Iterator[_Finding]:
        """Each verdict that applies. Among equally bad ones, the first is reported."""
        runs, required = self.backends.values(), plan.required(self.study.estimator)
        solves = [*runs, fit] if fit else list(runs)
        ran = [each.backend for each in runs if each.ran]
        if wrong := {each.backend: each.status for each in runs if each.wrong}:
            faults = [f"{name} {'is ' * (status == 'inaccurate')}{status}" for name, status in wrong.items()]
            right = [each.backend for each in runs if each.correct]
            rest = f"; the certificate accepts {listed(right)}" if right and not no_solution else ""
            yield "disagree", listed(faults) + rest, wrong
        if self.spread and not self.spread.worst <= self._match_tol:
            yield self._explain_mismatch(self.spread)
        if self.fit and self.fit.matches is False:
            yield "disagree", f"the estimator's own fit lacks the backends' answer ({self.fit.message})", ()
        if cut := [each.backend for each in solves if each.interrupted]:
            yield "incomplete", f"Ctrl-C came before {listed(cut)} had finished", ()
        if late := {each.backend: each.reason for each in solves if each.status == "timed out"}:
            causes = "; ".join(dict.fromkeys(map(str, late.values())))
            yield "incomplete", f"{listed(list(late))} timed out, with no false claim: {causes}", ()
        if missing := {run.backend: run.reason for run in runs if not run.ran and run.backend in required}:
            reasons = [f"{name} is unavailable ({why})" for name, why in missing.items()]
            yield "incomplete", listed(reasons), missing
        if len(ran) < 2:
            which = f"only {ran[0]}" if ran else "none"
            yield "incomplete", f"a comparison needs two backends, and {which} ran", ()
        if no_solution:
            yield "infeasible", no_solution, ()
        matching = f"α, w and b match within {self._match_tol:g}"
        yield "agree", f"{listed(ran)} each pass the certificate, and {matching}", ()

    def _explain_mismatch(self, apart: Distance) -> _Finding:
        """The verdict on certified answers that differ by more than the match tolerance.

        It is ``equivalent`` if the condition number explains the difference, or if the problem is too large to refine
        or of a kind that is never refined. Otherwise it is ``disagree``.
        """
        program, tol = self.problem.program, self._match_tol
        results = {name: each.final for name, each in self.backends.items() if each.final}
        unrefined = {name: each.unrefined for name, each in results.items() if each.unrefined}
        # ``term`` is the user's convex penalty or constraint, and ``cones[3:]`` are its semidefinite, exponential and
        # power cones. A program with any of those is never refined, on any backend.
        is_refinable = program.term is None or not any(program.term.cones[3:])
        if stuck := [name for name in unrefined if is_refinable and not results[name].too_large_to_refine]:
            causes = listed([f"{name}'s answer could not be refined ({unrefined[name]})" for name in stuck])
            return "disagree", f"the answers differ by {apart.worst:.1e}, and {causes}", stuck
        condition = max(each.condition or 0.0 for each in self.backends.values())
        for better, reference in sorted(results.items(), key=lambda item: item[1].certificate.badness):
            blamed = [name for name in results if conflict(program, reference, results[name], condition, tol)]
            if blamed:
                gaps = listed([f"{name} (gap {results[name].certificate.gap:.1e})" for name in blamed])
                reason = f"the refined answers differ by {apart.worst:.1e}, above {tol:g}: {gaps} against "
                reason += f"{better}, whose certificate is no worse (gap {reference.certificate.gap:.1e})"
                return "disagree", reason, blamed
        cause = f"a condition number of {condition:.1e} puts {tol:g} out of reach"
        matching = f"α, w and b match within {apart.worst:.1e}"
        if why := next(iter(unrefined.values()), None):
            cause = f"the problem is too large to refine ({why})" if is_refinable else why
            matching += f", and w within {apart.w:.1e}, as the certificates allow"
        return "equivalent", f"every backend passes the certificate, but {cause}; {matching}", ()

    def __repr__(self) -> str:
        return f"<ProblemReport {self.name!r}: {self.verdict}>"

    @property
    def rho(self) -> float | None:
        """ν-SVC's margin, by which a fitted model divides w and b. None for other models."""
        final, program = self.best and self.best.final, self.problem.program
        if not (final and self.problem.classes and "nu" in self.study.estimator.spec.parameters):
            return None
        is_zero = is_zero_weight(program, final.solution, weight_norm(program, final.solution))
        return 0.0 if is_zero else max(-final.solution.half_width, 0.0)

    @property
    def message(self) -> str:
        """The reason for the verdict, with what is not unique and why."""
        clauses = [self.reason]
        if self.alpha_unique is False:
            cause = "the points on the margin are linearly dependent"
            clauses.append(f"α is not unique, because {cause}, so the optimal α of least norm is compared")
        if self.best and self.best.w_unique is False:
            cause = "under the L1 penalty linearly dependent columns can trade their weights"
            clauses.append(f"w is not unique, because {cause}, so the optimal w of least norm is compared")
        if self.b_range and not self.b_unique:
            low, high = self.b_range
            chosen = "midpoint" if np.isfinite(high - low) else "finite end"
            cause = f"no free support vector fixes it: any b from {low:.6g} to {high:.6g} is optimal"
            clauses.append(f"b is not unique, because {cause}, so the {chosen} is compared")
        return "; ".join(clauses) + "."

    @property
    def notes(self) -> list[str]:
        """What a reader needs beside the table of backends."""
        runs = self.backends.values()
        notes = [f"{each.backend}: {each.reason}." for each in runs if not each.correct]
        in_blocks = "Solved in working sets, and certified as a whole"
        notes += note_on(in_blocks, runs, lambda run: run.final and run.final.in_blocks)
        notes += note_on("Shown unrefined", runs, lambda run: run.shown and run.shown.unrefined)
        notes += note_on(DEFAULT_ACCURACY, runs, lambda run: run.ran and run.default_accuracy)
        if (rho := self.rho) == 0:
            notes.append("The margin ρ is zero: nu is too small for this data, and fit refuses it.")
        elif rho:
            notes.append(f"w and b are shown before the division by ρ = {rho:.6g} that a fitted model makes.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        unknown, estimator = dict.fromkeys(("alpha", "w", "b")), self.study.estimator
        return {
            **fields_of(self, "name", "verdict", "message", "blamed", "notes"),
            **fields_of(self, "alpha_unique", "b_unique", "b_range", "rho"),
            **fields_of(self.settings, "tol", "time_limit"),
            "model": "Program" if estimator is None else type(estimator).__name__,
            "classes": self.problem.classes,
            "params": {} if estimator is None else named_infinity(parameters_of(estimator)),
            "data": self.study.description and self.study.description.to_dict(),
            "w_unique": self.best and self.best.w_unique,
            "raw_spread": asdict(self.raw_spread) if self.raw_spread else unknown,
            "spread": asdict(self.spread) if self.spread else unknown,
            "backends": {name: outcome.to_dict(self.problem) for name, outcome in self.backends.items()},
            "fit": self.fit and fields_of(self.fit, "backend", "certified", "matches"),
        }


def _rank_as_reference(outcome: Outcome) -> tuple[bool, bool, bool, float]:
    """A sort key for the reference answer: certified first, then refined, then from CVXPY, then of least error."""
    assert outcome.final is not None
    failed, error = outcome.final.certificate.badness
    return failed, not outcome.final.refined, not find_backend(outcome.final.backend).through_cvxpy, error


def note_on(fact: str, runs: Iterable[Outcome], applies: Callable[[Outcome], Any]) -> list[str]:
    """A line that lists the backends of which ``fact`` holds, if there are any."""
    names = dict.fromkeys(run.backend for run in runs if applies(run))
    return [f"{fact}: {', '.join(names)}."] if names else []


def grouped(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    """The values of each key, in order. A key that is missing gives an empty list."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def by_study(problems: Sequence[ProblemReport]) -> list[list[ProblemReport]]:
    """The problems in groups, one for each model on its data. A group has several with three classes or more."""
    return [list(group) for _, group in groupby(problems, key=lambda problem: problem.study)]
