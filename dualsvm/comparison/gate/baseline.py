"""Baselines: the problems' definitions and canonical answers, as JSON that diffs well."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from dualsvm.comparison.gate.cases import Case, relative_path
from dualsvm.comparison.gate.recorded import Magnitude, RecordedProblem, damaged
from dualsvm.comparison.gate.suites import BUILTIN_SUITE, MAX_CASES, check_format, read_suite, read_text
from dualsvm.comparison.plan import Plan, merged_options, within
from dualsvm.comparison.problem_report import ProblemReport, by_study
from dualsvm.comparison.results import Report
from dualsvm.data.words import counted
from dualsvm.errors import InputError
from dualsvm.storage.atomic import write_bytes

KIND = "dualsvm baseline"
FORMAT = 1
MAX_BASELINE_BYTES = 2**27
IN_MEMORY = "python:"
"""Stands for the data of a baseline from ``assert_matches_baseline``."""
_BUILTIN_SUITE = "builtin:suite"

Tolerance = Annotated[float, Meta(gt=0, lt=1)]


class RecordedSettings(Struct, omit_defaults=True):
    """How the comparison was run. A ``time_limit`` of None is no limit."""

    tol: Tolerance
    match_tol: Tolerance
    time_limit: Annotated[float, Meta(gt=0)] | None
    options: dict[str, dict[str, Any]]
    single_call: bool = False

    def __post_init__(self) -> None:
        if not all(is_storable(each) for options in self.options.values() for each in options.values()):
            raise ValueError("a solver's option must be a number, true or false")


class RecordedCase(Struct):
    definition: dict[str, Any]
    data_sha256: str
    problems: Annotated[list[RecordedProblem], Meta(min_length=1)]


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


def unrecordable(report: Report) -> list[ProblemReport]:
    """The problems that keep a report from being a baseline. Having no solution is an answer worth guarding."""
    return [each for each in report.worst_first() if report.faults(each) and each.verdict != "infeasible"]


def write_baseline(
    path: Path,
    definitions: Sequence[dict[str, Any]],
    fingerprints: Iterable[str],
    report: Report,
    suite: Path | None = None,
) -> None:
    """``report`` is the comparison of the cases with these definitions, whose data have these fingerprints."""
    plan, used = report.plan, report.problems[0].settings
    options = {
        backend: {key: value for key, value in each.items() if is_storable(value)}
        for backend, each in plan.options.items()
    }
    settings = RecordedSettings(used.tol, plan.match_tol, used.time_limit, options, plan.single_call)
    recorded = [
        RecordedCase(case, fingerprint, list(map(RecordedProblem.of, problems)))
        for case, fingerprint, problems in zip(
            definitions, fingerprints, by_study(report.problems), strict=True
        )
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
