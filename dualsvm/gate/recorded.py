"""One problem's entry in a baseline, and strict reading of the values in it."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dualsvm.arrays import Floats
from dualsvm.comparison.problem_report import ProblemReport
from dualsvm.comparison.verdicts import Verdict
from dualsvm.errors import InputError
from dualsvm.estimators.problems import Problem
from dualsvm.problem.program import Solution
from dualsvm.solve.result import Result

T = TypeVar("T")

DIGITS = 12
"""Significant digits that are stored. The rest are rounding, which would only clutter a diff."""

_JSON_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


@dataclass(frozen=True)
class RecordedAnswer:
    """A canonical answer, with how far it can be trusted.

    Attributes:
        objective_error: A proven bound on the objective's distance from the optimum.
        w_error: The same for w.
        condition: The condition number, or None if the answer is unrefined.
        half_width: ν-SVR's ε or ν-SVC's −ρ; zero for other models.
        w: The weights that are not zero, by column. Empty for a kernel.
        alpha: The entries that are not zero, by row of the input. Regression's second half follows the first.
    """

    objective: float
    objective_error: float
    w_error: float
    condition: float | None
    b: float
    half_width: float
    w: Mapping[int, float]
    alpha: Mapping[int, float]

    @classmethod
    def of(cls, problem: Problem, result: Result, condition: float | None) -> "RecordedAnswer":
        solution, certificate = result.solution, result.certificate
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

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "RecordedAnswer":
        return cls(
            number(values, "objective"),
            number(values, "objective_error", least=0),
            number(values, "w_error", least=0),
            None if values.get("condition", 0) is None else number(values, "condition", least=0),
            number(values, "b"),
            number(values, "half_width"),
            _read_entries(values, "w"),
            _read_entries(values, "alpha"),
        )

    def solution(self, problem: Problem, like: Solution) -> Solution:
        """This answer in the variables of ``problem``. The side constraints' own α is taken from ``like``."""
        by_row = _filled(self.alpha, problem.alpha(like).size).reshape(-1, problem.n_samples)
        own = by_row[:, problem.rows].ravel()
        multipliers = np.array([self.b + self.half_width, self.b - self.half_width])[: len(like.multipliers)]
        w = None if like.w is None else _filled(self.w, len(like.w))
        return Solution(np.concatenate([own, like.alpha[len(own) :]]), multipliers, w)


@dataclass(frozen=True)
class RecordedProblem:
    """A verdict, the backends that ran, and the answer unless there is none."""

    name: str
    verdict: Verdict
    backends: list[str]
    answer: RecordedAnswer | None

    @classmethod
    def of(cls, report: ProblemReport) -> "RecordedProblem":
        best = report.best
        answer = (
            RecordedAnswer.of(report.problem, best.final, best.condition) if best and best.final else None
        )
        return cls(
            report.name, report.verdict, [name for name, run in report.backends.items() if run.ran], answer
        )

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "RecordedProblem":
        verdict = values.get("verdict")
        if verdict not in ("agree", "equivalent", "infeasible"):
            raise damaged("'verdict' must be agree, equivalent or infeasible")
        answer = None if verdict == "infeasible" else RecordedAnswer.from_dict(member(values, "answer", dict))
        return cls(member(values, "name", str), verdict, items(values, "backends", str), answer)


def damaged(fault: str) -> InputError:
    return InputError(f"The baseline is damaged: {fault}. Restore it, or run dualsvm record again.")


def member(values: Mapping[str, Any], key: str, kind: type[T]) -> T:
    if not isinstance(value := values.get(key), kind):
        raise damaged(f"{key!r:.50} must be {_JSON_NAMES[kind]}")
    return value


def items(values: Mapping[str, Any], key: str, kind: type[T]) -> list[T]:
    """A list with at least one item."""
    found = member(values, key, list)
    if not found or not all(isinstance(each, kind) for each in found):
        raise damaged(f"'{key}' must have one or more items, each {_JSON_NAMES[kind]}")
    return found


def number(values: Mapping[str, Any], key: str, least: float = -math.inf) -> float:
    """A number whose square is finite."""
    value: Any = values.get(key)
    if type(value) not in (int, float) or not (
        abs(value) < math.sqrt(sys.float_info.max) / 1e10 and value >= least
    ):
        raise damaged(f"{key!r:.50} must be a finite number{', 0 or more' if least == 0 else ''}")
    return float(value)


def _rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}") + 0.0


def _rounded_up(value: float) -> float:
    """To one digit, and never below ``value``."""
    unit = 10 ** math.floor(math.log10(value)) if value > 1e-300 else 0
    return float(f"{math.ceil(value / unit) * unit:.1g}") if unit else 0.0


def _entries(vector: Floats) -> dict[int, float]:
    return {int(index): _rounded(vector[index]) for index in np.flatnonzero(vector)}


def _read_entries(values: Mapping[str, Any], key: str) -> dict[int, float]:
    entries = member(values, key, dict)
    if not all(index.isdecimal() and len(index) < 19 for index in entries):
        raise damaged(f"the keys of '{key}' must be positions")
    return {int(index): number(entries, index) for index in entries}


def _filled(entries: Mapping[int, float], size: int) -> Floats:
    if max(entries, default=0) >= size:
        raise damaged(f"an answer has an entry at {max(entries)}, and its problem has only {size}")
    vector = np.zeros(size)
    vector[list(entries)] = list(entries.values())
    return vector
