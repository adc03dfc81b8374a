"""Baselines: the problems' definitions and canonical answers, as JSON that diffs well."""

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

from dualsvm._util.arrays import Floats
from dualsvm.comparison.gate.fingerprints import fingerprint_in_memory
from dualsvm.comparison.gate.suites import (
    BUILTIN_SUITE,
    MAX_CASES,
    Case,
    check_format,
    read_suite,
    read_text,
    relative_path,
)
from dualsvm.comparison.plan import Plan, Study, merged_options, within
from dualsvm.comparison.results import Report
from dualsvm.comparison.verdicts import ProblemReport, by_study
from dualsvm.data.words import counted
from dualsvm.errors import InputError
from dualsvm.estimators.problems import Problem
from dualsvm.problem.program import Solution
from dualsvm.solve.result import Result
from dualsvm.storage.atomic import write_bytes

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
            _rounded_up(min(certificate.w_error, 1e100)),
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
        if len(like.multipliers) > 2:  # Crammer–Singer's, one for each row, follow from w.
            multipliers = like.multipliers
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


KIND = "dualsvm baseline"
FORMAT = 1
MAX_BASELINE_BYTES = 2**27
IN_MEMORY = "python:"
"""Stands for the data of a baseline from ``assert_matches_baseline``."""
_BUILTIN_SUITE = "builtin:suite"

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
    """What a comparison found, to hold later ones against.

    Attributes:
        versions: Those of Python, the libraries and the backends.
        seconds: Each backend's time, by the problem's name. It is kept apart, since it changes with every run.
        iterations: Its iterations, likewise. A baseline from the first release has none, and names no suite.
        suite: The suite that the cases came from, relative to the baseline.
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
        """The recorded way to compare, under the fields of ``Plan`` that are given."""
        had = [
            *dict.fromkeys(name for case in self.cases for each in case.problems for name in each.backends)
        ]
        wanted = Plan(**given).backends or had
        kept = {name: options for name, options in self.settings.options.items() if name in wanted}
        recorded: dict[str, Any] = msgspec.structs.asdict(self.settings) | {
            "time_limit": self.settings.time_limit or math.inf
        }
        del recorded["audit_tol"]
        options = merged_options(kept, given.get("options", {}))
        return replace(Plan(**recorded | given), options=options, defaults=had)


def read_baseline(path: Path) -> tuple[Baseline, list[Case]]:
    """A checked file, and the cases that it defines. Its paths are relative to it."""
    baseline, cases = read_baseline_alone(path), []
    for number, each in enumerate(baseline.cases, 1):
        if each.definition.get("data") == IN_MEMORY:
            raise InputError(
                f"{path}: Its data is in no file. Check it from Python, with assert_matches_baseline."
            )
        with within(f"{path}: case {number}"):
            cases.append(Case.from_dict(each.definition, path.resolve().parent))
    return baseline, cases


def read_baseline_alone(path: Path) -> Baseline:
    with within(str(path)):
        text = read_text(path, MAX_BASELINE_BYTES)
        try:
            document = json.loads(text)  # Unlike msgspec's parser, it takes a file name that is not UTF-8.
        except (ValueError, RecursionError) as error:
            raise InputError(f"It is not valid JSON ({error}). Name a file from dualsvm record.") from None
        if not isinstance(document, dict) or document.get("kind") != KIND:
            raise InputError("It is not a baseline. Name a file from dualsvm record.")
        check_format(document.get("format"), FORMAT)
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
        present = read_suite(suite) if suite.is_file() else None
    except (OSError, ValueError):
        present = None
    if present is None:
        return f"The suite {baseline.suite} is gone or unreadable, so any edits to it are unknown."
    then, now = ({json.dumps(case.to_dict(folder)) for case in each} for each in (cases, present))
    return (
        None
        if then == now
        else (
            f"The suite {baseline.suite} has been edited since the recording, with {counted(len(now - then), 'case')} "
            f"added and {len(then - now)} removed. Only the recorded cases were checked; run dualsvm record again."
        )
    )


def input_fingerprint(study: Study) -> str:
    """A hash of the rows that the SVM is given, after any scaling or pipeline step."""
    return fingerprint_in_memory({"X": study.X})


def unrecordable(report: Report) -> list[ProblemReport]:
    """The problems that keep a report from being a baseline. Having no solution is an answer worth guarding."""
    return [each for each in report.worst_first() if report.faults(each) and each.verdict != "infeasible"]


def write_baseline(
    path: Path,
    definitions: Sequence[dict[str, Any]],
    report: Report,
    suite: Path | None = None,
    audit_tol: float | None = None,
) -> None:
    """``report`` is the comparison of the cases with these definitions."""
    plan, used = report.plan, report.problems[0].settings
    options = {
        backend: {key: value for key, value in each.items() if is_storable(value)}
        for backend, each in plan.options.items()
    }
    settings = RecordedSettings(
        used.tol, plan.match_tol, used.time_limit, options, plan.single_call, plan.as_given, audit_tol
    )
    recorded = [
        RecordedCase(
            case, study.fingerprint(), list(map(RecordedProblem.of, problems)), input_fingerprint(study)
        )
        for case, problems in zip(definitions, by_study(report.problems), strict=True)
        for study in [problems[0].study]
    ]
    seconds = {
        problem.name: {name: round(run.seconds, 3) for name, run in problem.backends.items() if run.seconds}
        for problem in report.problems
    }
    iterations = {
        problem.name: {name: run.iterations for name, run in problem.backends.items() if run.iterations}
        for problem in report.problems
    }
    source = None if suite is None else relative_path(suite, path.resolve().parent)
    source = _BUILTIN_SUITE if suite == BUILTIN_SUITE else source
    document = msgspec.to_builtins(Baseline(report.versions, settings, recorded, seconds, iterations, source))
    text = json.dumps(
        {"kind": KIND, "format": FORMAT, **document}, indent=1, ensure_ascii=False, allow_nan=False
    )
    # A file's name may not be UTF-8. Python's escape for such a byte is also JSON's.
    content = f"{text}\n".encode(errors="backslashreplace")
    if len(content) > MAX_BASELINE_BYTES:
        raise InputError(
            f"The baseline would pass the limit of {MAX_BASELINE_BYTES:,} bytes. Split the suite."
        )
    write_bytes(path, content)


def is_storable(option: object) -> bool:
    """Text is not stored: it could name a file for a solver to write, and a baseline may come from anyone."""
    return isinstance(option, int) or (isinstance(option, float) and math.isfinite(option))
