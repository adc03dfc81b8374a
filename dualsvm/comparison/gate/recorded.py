"""One problem's entry in a baseline."""

import math
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from dualsvm._util.arrays import Floats
from dualsvm.comparison.problem_report import ProblemReport
from dualsvm.errors import InputError
from dualsvm.estimators.problems import Problem
from dualsvm.problem.program import Solution
from dualsvm.solve.result import Result

DIGITS = 12
"""Significant digits that are stored. The rest are rounding, which would only clutter a diff."""

_LARGEST = 1e144
"""Sums of squares of such numbers are still finite."""
Number = Annotated[float, Meta(gt=-_LARGEST, lt=_LARGEST)]
Magnitude = Annotated[float, Meta(ge=0, lt=_LARGEST)]
Entries = dict[Annotated[int, Meta(ge=0)], Number]


class RecordedAnswer(Struct):
    """A canonical answer, with how far it can be trusted.

    Attributes:
        objective_error: A proven bound on the objective's distance from the optimum.
        w_error: The same for w.
        condition: The condition number, or None if the answer is unrefined.
        half_width: ν-SVR's ε or ν-SVC's −ρ; zero for other models.
        w: The weights that are not zero, by column. Empty for a kernel.
        alpha: The entries that are not zero, by row of the input. Regression's second half follows the first.
    """

    objective: Number
    objective_error: Magnitude
    w_error: Magnitude
    condition: Magnitude | None
    b: Number
    half_width: Number
    w: Entries
    alpha: Entries

    @classmethod
    def of(cls, problem: Problem, result: Result, condition: float | None) -> "RecordedAnswer":
        solution, certificate = problem.reported(result.solution), result.certificate
        return cls(
            _rounded(certificate.dual),
            _rounded_up(abs(certificate.absolute_gap) + certificate.rounding),
            _rounded_up(certificate.w_error),
            _rounded_up(min(condition, 1e100)) if result.refined and condition is not None else None,
            _rounded(solution.b),
            _rounded(solution.half_width) if len(solution.multipliers) == 2 else 0.0,
            {} if solution.w is None else _entries(solution.w),
            _entries(problem.alpha(solution).ravel()),
        )

    def solution(self, problem: Problem, like: Solution) -> Solution:
        """This answer in the variables of ``problem``. The side constraints' own α is taken from ``like``."""
        by_row = _filled(self.alpha, problem.alpha(like).size).reshape(-1, problem.n_samples)
        own = by_row[:, problem.rows].ravel()
        multipliers = np.array([self.b + self.half_width, self.b - self.half_width])[: len(like.multipliers)]
        w = None if like.w is None else _filled(self.w, len(like.w))
        return problem.in_program(Solution(np.concatenate([own, like.alpha[len(own) :]]), multipliers, w))


class RecordedProblem(Struct):
    """A verdict, the backends that ran, and the answer unless there is none."""

    name: str
    verdict: Literal["agree", "equivalent", "infeasible"]
    backends: Annotated[list[str], Meta(min_length=1)]
    answer: RecordedAnswer | None

    def __post_init__(self) -> None:
        if (self.verdict == "infeasible") != (self.answer is None):
            raise ValueError("a problem must have an answer unless it is infeasible, and none if it is")

    @classmethod
    def of(cls, report: ProblemReport) -> "RecordedProblem":
        assert report.verdict in ("agree", "equivalent", "infeasible")
        best, ran = report.best, [name for name, run in report.backends.items() if run.ran]
        answer = (
            RecordedAnswer.of(report.problem, best.final, best.condition) if best and best.final else None
        )
        return cls(report.name, report.verdict, ran, answer)


def damaged(fault: str) -> InputError:
    return InputError(f"The baseline is damaged: {fault}. Restore it, or run dualsvm record again.")


def _rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}") + 0.0


def _rounded_up(value: float) -> float:
    """To one digit, and never below ``value``."""
    unit = 10 ** math.floor(math.log10(value)) if value > 1e-300 else 0
    return float(f"{math.ceil(value / unit) * unit:.1g}") if unit else 0.0


def _entries(vector: Floats) -> Entries:
    return {int(index): _rounded(vector[index]) for index in np.flatnonzero(vector)}


def _filled(entries: Entries, size: int) -> Floats:
    if max(entries, default=0) >= size:
        raise damaged(f"an answer has an entry at {max(entries)}, and its problem has only {size}")
    vector = np.zeros(size)
    vector[list(entries)] = list(entries.values())
    return vector
