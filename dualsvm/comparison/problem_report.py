"""The comparison of the backends on one problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

from dualsvm.comparison.outcome import Outcome
from dualsvm.comparison.plan import Plan, Study, model_name, named_infinity, parameters_of, within
from dualsvm.comparison.verdicts import Judgement, judge, proof_of_no_solution, spread
from dualsvm.estimators.base import build_problems
from dualsvm.estimators.problems import Problem
from dualsvm.solve.distance import Distance, is_zero_weight, weight_norm
from dualsvm.solve.settings import Settings


@dataclass(frozen=True, eq=False)
class NamedProblem:
    """One of a study's problems. Its name gives the data, the model and, if there are several, the class pair."""

    name: str
    study: Study
    problem: Problem


def named_problems(study: Study) -> list[NamedProblem]:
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
        spread: The same after refinement.
    """

    settings: Settings
    backends: dict[str, Outcome]
    raw_spread: Distance | None
    spread: Distance | None

    @classmethod
    def of(
        cls,
        named: NamedProblem,
        settings: Settings,
        outcomes: Sequence[Outcome],
        no_solution: str | None,
        plan: Plan,
    ) -> Self:
        """Measure the outcomes against each other, and judge them."""
        program, required = named.problem.program, plan.required(named.study.estimator)
        failed = next((each.raw for each in outcomes if each.status == "inaccurate"), None)
        if failed and not no_solution:  # In a large problem, a failed answer shows where to look for a ray.
            no_solution = proof_of_no_solution(program, failed.solution.alpha)
        if no_solution:
            outcomes = [outcome.given_no_solution() for outcome in outcomes]
        raw_spread = spread(program, (outcome.raw for outcome in outcomes))
        apart = spread(program, (outcome.final for outcome in outcomes))
        found = judge(program, outcomes, apart, no_solution, required, plan.match_tol)
        backends = {outcome.backend: outcome for outcome in outcomes}
        return cls(
            **vars(named),
            **vars(found),
            settings=settings,
            backends=backends,
            raw_spread=raw_spread,
            spread=apart,
        )

    def __repr__(self) -> str:
        return f"<ProblemReport {self.name!r}: {self.verdict}>"

    @property
    def best(self) -> Outcome | None:
        """The outcome whose answer has the best certificate, a refined one if possible."""

        def rank(outcome: Outcome) -> tuple[bool, bool, float]:
            assert outcome.final is not None
            failed, error = outcome.final.certificate.badness
            return failed, not outcome.final.refined, error

        return min((each for each in self.backends.values() if each.final), key=rank, default=None)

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
        if in_blocks := [name for name, each in self.backends.items() if each.raw and each.raw.in_blocks]:
            notes.append(f"Solved in working sets, and certified as a whole: {', '.join(in_blocks)}.")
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
            "b_unique": self.b_unique,
            "b_range": self.b_range,
            "rho": self.rho,
            "raw_spread": self.raw_spread.to_dict() if self.raw_spread else unknown,
            "spread": self.spread.to_dict() if self.spread else unknown,
            "backends": {name: outcome.to_dict(self.problem) for name, outcome in self.backends.items()},
        }


def default_accuracy_note(names: Sequence[str]) -> str:
    return f"At the solver's own default accuracy, unless an option sets it: {', '.join(names)}."


def by_study(problems: Sequence[ProblemReport]) -> list[list[ProblemReport]]:
    """The problems in groups: one for each model, with its pairs of classes."""
    return [list(group) for _, group in groupby(problems, key=lambda problem: problem.study)]
