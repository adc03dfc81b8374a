"""Baselines: a comparison's cases and their answers, recorded as JSON that diffs well, for later runs to match.

A case is one model on one data set. It has one problem (a quadratic program), or several for three classes or more.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from dualsvm._util import Floats
from dualsvm.comparison.gate import suites
from dualsvm.comparison.gate.suites import BUILTIN_SUITE, IN_MEMORY, MAX_CASES, Case
from dualsvm.comparison.plan import Plan, merged_options
from dualsvm.comparison.results import Report
from dualsvm.comparison.verdicts import ProblemReport, by_study
from dualsvm.data.words import counted
from dualsvm.errors import InputError, check_limit, within
from dualsvm.estimators import Problem
from dualsvm.problem import Solution
from dualsvm.solve import Result
from dualsvm.storage.atomic import write_bytes

DIGITS = 12
"""Significant digits that are stored. The rest are rounding, which would only clutter a diff."""

_LARGEST = 1e144
"""A limit on stored numbers, so that sums of their squares cannot overflow."""
Number = Annotated[float, Meta(gt=-_LARGEST, lt=_LARGEST)]
Magnitude = Annotated[float, Meta(ge=0, lt=_LARGEST)]
Entries = dict[Annotated[int, Meta(ge=0)], Number]
"""A sparse vector: its nonzero entries, by index."""


class RecordedAnswer(Struct):
    """One problem's answer, with how far it can be trusted. If it is refined, its α is the optimal one of least norm.

    Attributes:
        objective_error: A proven bound on the objective's distance from the optimum.
        w_error: The same for w.
        condition: The condition number, or None if the answer is unrefined.
        half_width: ν-SVR's ε or ν-SVC's −ρ; zero for other models.
        w: The weights that are not zero, by column. Empty unless the kernel is linear.
        alpha: The entries that are not zero, by row of the input. For regression, row i's α* is at n_samples + i.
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
            _rounded_up(min(certificate.w_error, 1e100)),
            _rounded_up(min(condition, 1e100)) if result.refined and condition is not None else None,
            _rounded(solution.b),
            _rounded(solution.half_width) if len(solution.multipliers) == 2 else 0.0,
            {} if solution.w is None else _entries(solution.w),
            _entries(problem.alpha(solution).ravel()),
        )

    def solution(self, problem: Problem, like: Solution) -> Solution:
        """This answer as a solution of ``problem``'s program.

        A baseline does not store the multipliers of the user's constraints on w, so those are taken from ``like``,
        another solution of the same program.
        """
        by_row = _filled(self.alpha, problem.alpha(like).size).reshape(-1, problem.n_samples)
        own = by_row[:, problem.rows].ravel()
        multipliers = np.array([self.b + self.half_width, self.b - self.half_width])[: len(like.multipliers)]
        if len(like.multipliers) > 2:  # Crammer–Singer's multipliers follow from w, and are not stored.
            multipliers = like.multipliers
        w = None if like.w is None else _filled(self.w, len(like.w))
        return problem.in_program(Solution(np.concatenate([own, like.alpha[len(own) :]]), multipliers, w))


class RecordedProblem(Struct):
    """A problem's verdict, the backends that ran on it, and its answer, which is None if it is infeasible."""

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
        run, ran = report.best, [name for name, each in report.backends.items() if each.ran]
        answer = RecordedAnswer.of(report.problem, run.final, run.condition) if run and run.final else None
        return cls(report.name, report.verdict, ran, answer)


def damaged(fault: str) -> InputError:
    return InputError(f"The baseline is damaged: {fault}. Restore it, or run dualsvm record again.")


def _rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}") + 0.0


def _rounded_up(value: float) -> float:
    """``value`` rounded up to one significant digit."""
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


KIND = "dualsvm baseline"
"""The value of the key "kind", which marks a JSON file as a baseline."""
FORMAT = 1
"""The version of the baseline's layout."""
MAX_BASELINE_BYTES = 2**27
_BUILTIN_SUITE = "builtin:suite"
"""What a baseline stores in place of the built-in suite's path, which depends on the installation."""

Tolerance = Annotated[float, Meta(gt=0, lt=1)]


class RecordedSettings(Struct, omit_defaults=True):
    """How the comparison was run. A ``time_limit`` of None is no limit.

    ``audit_tol`` is the tolerance for the audit of a scikit-learn estimator's own fit, if the user set one.
    """

    tol: Tolerance
    match_tol: Tolerance
    time_limit: Annotated[float, Meta(gt=0)] | None
    options: dict[str, dict[str, Any]]
    single_call: bool = False
    as_given: bool = False
    audit_tol: Tolerance | None = None

    def __post_init__(self) -> None:
        if not all(is_storable(each) for options in self.options.values() for each in options.values()):
            raise ValueError("a solver's option must be a number, true or false")


class RecordedCase(Struct, omit_defaults=True):
    """One model on one data set. The hashes are of the user's data, and of the rows that reached the SVM."""

    definition: dict[str, Any]
    data_sha256: str
    problems: Annotated[list[RecordedProblem], Meta(min_length=1)]
    input_sha256: str | None = None


class Baseline(Struct, omit_defaults=True):
    """A comparison's recorded answers, with which later ones are compared.

    Attributes:
        versions: Those of Python, the libraries and the backends.
        seconds: Each backend's time, by the problem's name. It is kept apart, since it changes with every run.
        iterations: Each backend's iterations, by the problem's name. A baseline from the first release has neither
            these nor ``suite``.
        suite: The path of the TOML file that listed the cases, relative to the baseline, or "builtin:suite".
    """

    versions: dict[str, str]
    settings: RecordedSettings
    cases: Annotated[list[RecordedCase], Meta(min_length=1, max_length=MAX_CASES)]
    seconds: dict[str, dict[str, Magnitude]]
    iterations: dict[str, dict[str, Annotated[int, Meta(ge=1, lt=2**62)]]] = {}
    suite: Annotated[str, Meta(max_length=4096)] | None = None

    def check_iteration_ratio(self, ratio: float | None) -> None:
        if ratio is not None and not (isinstance(ratio, Real) and float(ratio) >= 1):
            raise InputError(f"The limit on iterations is a ratio, 1 or more, not {ratio!r}.")
        if ratio is not None and not any(self.iterations.values()):
            raise InputError("The baseline holds no iteration counts to compare. Record it again.")

    def plan(self, **given: Any) -> Plan:
        """The recorded settings as a ``Plan``. The fields in ``given`` override them."""
        had = dict.fromkeys(name for case in self.cases for each in case.problems for name in each.backends)
        wanted, recorded = Plan(**given).backends or had, msgspec.structs.asdict(self.settings)
        kept = {name: options for name, options in self.settings.options.items() if name in wanted}
        recorded["time_limit"] = self.settings.time_limit or math.inf
        del recorded["audit_tol"]
        options = merged_options(kept, given.get("options", {}))
        return replace(Plan(**recorded | given), options=options, defaults=list(had))


def read_baseline(path: Path) -> tuple[Baseline, list[Case]]:
    """The validated baseline at ``path``, and the cases that it defines. Their data paths are relative to the file."""
    baseline, cases = read_baseline_alone(path), []
    for number, each in enumerate(baseline.cases, 1):
        if each.definition.get("data") == IN_MEMORY:
            raise InputError(f"{path}: Its data is in no file. Check it with assert_matches_baseline.")
        with within(f"{path}: case {number}"):
            cases.append(Case.from_dict(each.definition, path.resolve().parent))
    return baseline, cases


def read_baseline_alone(path: Path) -> Baseline:
    """The validated baseline at ``path``, without reading its definitions as cases."""
    with within(str(path)):
        text = suites.read_text(path, MAX_BASELINE_BYTES)
        try:
            document = json.loads(text)  # Unlike msgspec's parser, it takes a file name that is not UTF-8.
        except (ValueError, RecursionError) as error:
            raise InputError(f"It is not valid JSON ({error}). Name a file from dualsvm record.") from None
        if not isinstance(document, dict) or document.get("kind") != KIND:
            raise InputError("It is not a baseline. Name a file from dualsvm record.")
        suites.check_format(document.get("format"), FORMAT)
        try:
            return msgspec.convert(document, Baseline, str_keys=True)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise damaged(str(error)) from None


def suite_edits(baseline: Baseline, cases: Sequence[Case], path: Path) -> str | None:
    """How the suite now differs from the ``cases`` of the baseline at ``path``. Comments and order do not count."""
    if baseline.suite is None:
        return None
    folder = path.resolve().parent
    suite = BUILTIN_SUITE if baseline.suite == _BUILTIN_SUITE else folder / baseline.suite
    try:
        present = suites.read_suite(suite) if suite.is_file() else None
    except (OSError, ValueError):
        present = None
    if present is None:
        return f"The suite {baseline.suite} is gone or unreadable, so any edits to it are unknown."
    then, now = ({json.dumps(case.to_dict(folder)) for case in each} for each in (cases, present))
    edits = f"{counted(len(now - then), 'case')} added and {len(then - now)} removed"
    said = f"The suite {baseline.suite} has been edited since the recording, with {edits}."
    return None if then == now else f"{said} Only the recorded cases were checked; run dualsvm record again."


def unrecordable(report: Report) -> list[ProblemReport]:
    """The problems that keep a report from being a baseline. An infeasible problem can be recorded."""
    return [each for each in report.worst_first() if report.faults(each) and each.verdict != "infeasible"]


def write_baseline(
    path: Path, cases: list[Any], report: Report, suite: Path | None = None, audit_tol: float | None = None
) -> None:
    """``report`` is the comparison of the ``cases``, which are given as their definitions."""
    plan, used = report.plan, report.problems[0].settings
    options = {name: {k: v for k, v in own.items() if is_storable(v)} for name, own in plan.options.items()}
    how = used.tol, plan.match_tol, used.time_limit, options, plan.single_call, plan.as_given, audit_tol
    baseline = Baseline(report.versions, RecordedSettings(*how), [], {})
    for case, problems in zip(cases, by_study(report.problems), strict=True):
        study, answers = problems[0].study, list(map(RecordedProblem.of, problems))
        input_sha256 = suites.fingerprint_in_memory({"X": study.X})
        baseline.cases.append(RecordedCase(case, study.fingerprint(), answers, input_sha256))
    for problem in report.problems:
        runs = problem.backends.items()
        baseline.seconds[problem.name] = {name: round(run.seconds, 3) for name, run in runs if run.seconds}
        baseline.iterations[problem.name] = {name: run.iterations for name, run in runs if run.iterations}
    if suite is not None:
        relative = suites.relative_path(suite, path.resolve().parent)
        baseline.suite = _BUILTIN_SUITE if suite == BUILTIN_SUITE else relative
    document = {"kind": KIND, "format": FORMAT, **msgspec.to_builtins(baseline)}
    text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
    # A file's name may not be UTF-8. Python's escape for such a byte is also JSON's.
    content = f"{text}\n".encode(errors="backslashreplace")
    check_limit(len(content), MAX_BASELINE_BYTES, "The baseline would have {} bytes", "Split the suite.")
    write_bytes(path, content)


def is_storable(option: object) -> bool:
    """Whether a baseline may hold this value of a solver's option: a finite number or a Boolean.

    Text is refused, since in an untrusted baseline it could name a file for the solver to overwrite.
    """
    return isinstance(option, int) or (isinstance(option, float) and math.isfinite(option))
