"""The backends' outcomes on one problem, and the verdict on them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import combinations, groupby
from typing import Any, Literal, Self

import numpy as np

from dualsvm._util.arrays import Floats
from dualsvm.backends.table import find_backend
from dualsvm.comparison.fit_check import FitCheck, check_fit
from dualsvm.comparison.plan import Plan, Study, model_name, named_infinity, parameters_of, within
from dualsvm.comparison.solving import Outcome, conflict
from dualsvm.errors import InfeasibleError
from dualsvm.estimators.base import build_problems
from dualsvm.estimators.problems import Problem
from dualsvm.problem.kernels import Kernel
from dualsvm.problem.program import Program
from dualsvm.problem.validation import check_feasible, validate
from dualsvm.solve.distance import Distance, distance, is_zero_weight, weight_norm
from dualsvm.solve.result import Result
from dualsvm.solve.settings import Settings

Verdict = Literal["disagree", "incomplete", "infeasible", "equivalent", "agree"]

EXIT_CODES: dict[Verdict, int] = {
    "disagree": 1,
    "incomplete": 3,
    "infeasible": 2,
    "equivalent": 0,
    "agree": 0,
}
"""Worst first."""


@dataclass(frozen=True, eq=False)
class Judgement:
    """A verdict, the reason for it as a clause, and the backends that are at fault."""

    verdict: Verdict
    reason: str
    blamed: tuple[str, ...] = ()


def severity(verdict: Verdict) -> int:
    """Zero for the best verdict, and higher for each worse one."""
    return list(reversed(EXIT_CODES)).index(verdict)


def spread(program: Program, results: Iterable[Result | None]) -> Distance | None:
    """The largest distance between any two answers. None if there are not two with finite numbers."""
    solutions = [each.solution for each in results if each and np.isfinite(each.certificate.gap)]
    apart = [distance(program, one, other) for one, other in combinations(solutions, 2)]
    return Distance(*map(max, zip(*map(astuple, apart), strict=True))) if apart else None


def proof_of_no_solution(program: Program, suspects: Floats | None = None) -> str | None:
    """Why the program has no solution, if a checked ray shows that. ``suspects`` is a failed solve's α."""
    validate(program)
    try:
        check_feasible(program, suspects)
    except InfeasibleError as error:
        return str(error)[0].lower() + str(error)[1:].removesuffix(".")
    return None


def judge(
    program: Program,
    outcomes: Sequence[Outcome],
    apart: Distance | None,
    no_solution: str | None,
    required: Collection[str],
    match_tol: float,
    fit: FitCheck | None,
) -> Judgement:
    """The worst verdict that applies. ``apart`` is the spread of the refined answers."""
    ran = [outcome for outcome in outcomes if outcome.ran]
    if wrong := [outcome for outcome in ran if outcome.wrong]:
        verbs = {"failed": "failed", "inaccurate": "is inaccurate"}
        faults = [f"{each.backend} {verbs[each.status]}" for each in wrong]
        right = [outcome.backend for outcome in ran if outcome.correct]
        rest = f"; the certificate accepts {listed(right)}" if right and not no_solution else ""
        return Judgement("disagree", listed(faults) + rest, tuple(outcome.backend for outcome in wrong))

    names = listed([outcome.backend for outcome in ran])
    agreed = f"{names} each pass the certificate, and α, w and b match within {match_tol:g}"
    found = Judgement("agree", agreed)
    if no_solution:
        found = Judgement("infeasible", no_solution)
    elif apart and not apart.worst <= match_tol:
        found = _explain_miss(program, ran, apart, match_tol)
    if found.verdict == "disagree":
        return found
    if fit and fit.matches is False:
        return Judgement(
            "disagree", f"the estimator's own fit does not give the backends' answer ({fit.message})"
        )

    if cut := [outcome.backend for outcome in outcomes if outcome.interrupted]:
        return Judgement("incomplete", f"Ctrl-C came before {listed(cut)} had finished")
    if late := {each.backend: each.reason for each in outcomes if each.status == "timed out"}:
        causes = "; ".join(dict.fromkeys(map(str, late.values()))).replace(
            "it had not finished", "unfinished"
        )
        return Judgement("incomplete", f"{listed(list(late))} timed out, with no false claim ({causes})")
    if fit and fit.unfinished:
        return Judgement("incomplete", f"the estimator's own fit gave no model: {fit.message}")
    if missing := [each for each in outcomes if not each.ran and each.backend in required]:
        reasons = [f"{each.backend} is unavailable ({each.reason})" for each in missing]
        return Judgement("incomplete", listed(reasons), tuple(each.backend for each in missing))
    if len(ran) < 2:
        which = f"only {names}" if ran else "none"
        return Judgement("incomplete", f"a comparison needs two backends, and {which} ran")
    return found


def _explain_miss(program: Program, ran: Sequence[Outcome], apart: Distance, match_tol: float) -> Judgement:
    """All answers are certified, yet they do not match. Only a measured cause excuses that."""
    results = {each.backend: each.final for each in ran if each.final}
    unrefined = {name: each.unrefined for name, each in results.items() if each.unrefined}
    # A term with a semidefinite, exponential or power cone is never refined, on any backend.
    is_refinable = program.term is None or not any(program.term.cones[3:])
    if stuck := [name for name in unrefined if is_refinable and not results[name].too_large_to_refine]:
        causes = listed([f"{name}'s answer could not be refined ({unrefined[name]})" for name in stuck])
        return Judgement("disagree", f"the answers differ by {apart.worst:.1e}, and {causes}", tuple(stuck))

    conditions = [outcome.condition for outcome in ran]
    pairs = combinations(sorted(results, key=lambda name: results[name].certificate.badness), 2)
    if conflicts := [
        (a, b) for a, b in pairs if conflict(program, results[a], results[b], conditions, match_tol)
    ]:
        better = conflicts[0][0]
        blamed = [worse for one, worse in conflicts if one == better]
        gaps = listed([f"{name} (gap {results[name].certificate.gap:.1e})" for name in blamed])
        reason = (
            f"the refined answers differ by {apart.worst:.1e}, above {match_tol:g}: {gaps} against {better}, "
            f"whose certificate is no worse (gap {results[better].certificate.gap:.1e})"
        )
        return Judgement("disagree", reason, tuple(blamed))

    if why := next(iter(unrefined.values()), None):
        cause = f"the problem is too large to refine ({why})" if is_refinable else why
        cause += f"; w matches within {apart.w:.1e}"
        cause += f", as the certificates allow, and α and b within {max(apart.alpha, apart.b):.1e}"
    else:
        condition = max(outcome.condition or 0.0 for outcome in ran)
        cause = f"a condition number of {condition:.1e} puts {match_tol:g} out of reach"
        cause += f"; α, w and b match within {apart.worst:.1e}"
    return Judgement("equivalent", f"every backend passes the certificate, but {cause}")


def listed(words: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


@dataclass(frozen=True, eq=False)
class NamedProblem:
    """One of a study's problems. Its name gives the data, the model and, if there are several, the class pair."""

    name: str
    study: Study
    problem: Problem


def named_problems(study: Study) -> list[NamedProblem]:
    if (program := study.program) is not None:
        count = len(program) - program.sides
        problem = Problem(program, np.arange(count), count, Kernel.named("precomputed"))
        return [NamedProblem(study.name, study, problem)]
    with within(study.name):
        problems = build_problems(study.estimator, study.X, study.y, **study.fit_params)
    study = replace(study, name=study.name or model_name(study.estimator))
    pairs = [
        ", {} vs {}".format(*each.classes) if each.classes and len(problems) > 1 else "" for each in problems
    ]
    return [NamedProblem(study.name + pair, study, each) for pair, each in zip(pairs, problems, strict=True)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProblemReport(Judgement, NamedProblem):
    """Every backend's outcome on one problem, and the verdict on them.

    Attributes:
        settings: The tolerance and the limits, which the backends share.
        backends: Each backend's outcome, by its name.
        raw_spread: The largest distance between two raw answers, if there are two.
        spread: The same after refinement, among the backends that are ``ok``.
        fit: How the estimator's own fit did. None if it was not run.
        interrupted: Whether Ctrl-C came before a solve or the fit had finished.
    """

    settings: Settings
    backends: dict[str, Outcome]
    raw_spread: Distance | None
    spread: Distance | None
    fit: FitCheck | None
    interrupted: bool

    @classmethod
    def of(
        cls,
        named: NamedProblem,
        settings: Settings,
        outcomes: Sequence[Outcome],
        fitted: Outcome | None,
        no_solution: str | None,
        plan: Plan,
    ) -> Self:
        """Measure the outcomes against each other, and judge them."""
        program, required = named.problem.program, plan.required(named.study.estimator)
        failed = next((each.raw for each in outcomes if each.raw and not each.correct), None)
        if failed and not no_solution:  # In a large problem, a failed answer shows where to look for a ray.
            no_solution = proof_of_no_solution(program, failed.solution.alpha)
        if no_solution:
            outcomes = [outcome.given_no_solution() for outcome in outcomes]
        raw_spread = spread(program, (outcome.raw for outcome in outcomes))
        apart = spread(program, (outcome.final for outcome in outcomes))
        fit = fitted and check_fit(named.study, named.problem, fitted, _best(outcomes), plan.match_tol)
        found = judge(program, outcomes, apart, no_solution, required, plan.match_tol, fit)
        backends = {outcome.backend: outcome for outcome in outcomes}
        return cls(
            **vars(named),
            **vars(found),
            settings=settings,
            backends=backends,
            raw_spread=raw_spread,
            spread=apart,
            fit=fit,
            interrupted=any(each.interrupted for each in (*outcomes, fitted) if each),
        )

    def __repr__(self) -> str:
        return f"<ProblemReport {self.name!r}: {self.verdict}>"

    @property
    def best(self) -> Outcome | None:
        """The outcome whose answer stands for the problem. None if no backend is ``ok``."""
        return _best(self.backends.values())

    @property
    def alpha_unique(self) -> bool | None:
        """Whether only one α is optimal. None if no answer was refined."""
        return self.best.alpha_unique if self.best else None

    @property
    def b_range(self) -> tuple[float, float] | None:
        return self.best.b_range if self.best else None

    @property
    def b_unique(self) -> bool | None:
        return None if self.b_range is None else bool(self.b_range[0] == self.b_range[1])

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
            clauses.append(
                "α is not unique, because the points on the margin are linearly dependent, "
                "so the optimal α of least norm is compared"
            )
        if self.best and self.best.w_unique is False:
            clauses.append(
                "w is not unique, because under the L1 penalty linearly dependent columns can trade their weights, "
                "so the optimal w of least norm is compared"
            )
        if self.b_range and not self.b_unique:
            low, high = self.b_range
            clauses.append(
                f"b is not unique, because no free support vector fixes it: any b from {low:.6g} to {high:.6g} "
                f"is optimal, so the {'midpoint' if high - low < float('inf') else 'finite end'} is compared"
            )
        return "; ".join(clauses) + "."

    @property
    def notes(self) -> list[str]:
        """What a reader needs beside the table of backends."""
        notes = [f"{name}: {each.reason}." for name, each in self.backends.items() if not each.correct]
        if in_blocks := [name for name, each in self.backends.items() if each.final and each.final.in_blocks]:
            notes.append(f"Solved in working sets, and certified as a whole: {', '.join(in_blocks)}.")
        if raw := [name for name, each in self.backends.items() if each.raw and not each.final]:
            notes.append(f"Shown as the backend returned it, with no refinement: {', '.join(raw)}.")
        if own := [name for name, each in self.backends.items() if each.ran and each.default_accuracy]:
            notes.append(default_accuracy_note(own))
        if unrefined := [name for name, each in self.backends.items() if each.final and each.final.unrefined]:
            notes.append(f"Shown unrefined: {', '.join(unrefined)}.")
        if (rho := self.rho) == 0:
            notes.append(
                "The margin ρ is zero: nu is too small for this data, so w is zero and fit would refuse it. "
                "Raise nu, or use SVC."
            )
        elif rho:
            notes.append(f"w and b are shown before the division by ρ = {rho:.6g} that a fitted model makes.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        unknown, estimator = dict.fromkeys(("alpha", "w", "b")), self.study.estimator
        return {
            "name": self.name,
            "model": "Program" if estimator is None else type(estimator).__name__,
            "classes": self.problem.classes,
            "params": {} if estimator is None else named_infinity(parameters_of(estimator)),
            "data": self.study.description and self.study.description.to_dict(),
            "tol": self.settings.tol,
            "time_limit": self.settings.time_limit,
            "verdict": self.verdict,
            "message": self.message,
            "blamed": self.blamed,
            "notes": self.notes,
            "alpha_unique": self.alpha_unique,
            "w_unique": self.best and self.best.w_unique,
            "b_unique": self.b_unique,
            "b_range": self.b_range,
            "rho": self.rho,
            "raw_spread": self.raw_spread.to_dict() if self.raw_spread else unknown,
            "spread": self.spread.to_dict() if self.spread else unknown,
            "backends": {name: outcome.to_dict(self.problem) for name, outcome in self.backends.items()},
            "fit": self.fit and self.fit.to_dict(),
        }


def _best(outcomes: Iterable[Outcome]) -> Outcome | None:
    """The best certificate among the refined answers, from a CVXPY solver if any has one."""

    def rank(outcome: Outcome) -> tuple[bool, bool, bool, float]:
        assert outcome.final is not None
        failed, error = outcome.final.certificate.badness
        return failed, not outcome.final.refined, not find_backend(outcome.final.backend).through_cvxpy, error

    return min((each for each in outcomes if each.final), key=rank, default=None)


def default_accuracy_note(names: Sequence[str]) -> str:
    return f"At the solver's own default accuracy, unless an option sets it: {', '.join(names)}."


def by_study(problems: Sequence[ProblemReport]) -> list[list[ProblemReport]]:
    """The problems in groups: one for each model, with its pairs of classes."""
    return [list(group) for _, group in groupby(problems, key=lambda problem: problem.study)]
