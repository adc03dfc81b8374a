"""Baselines: the problems' definitions and canonical answers, as JSON that diffs well."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from dualsvm.comparison.plan import Plan, merged_options, within
from dualsvm.comparison.results import Report
from dualsvm.errors import InputError
from dualsvm.gate.cases import Case
from dualsvm.gate.recorded import RecordedProblem, damaged, items, member, number
from dualsvm.gate.suites import MAX_CASES, check_format, read_text
from dualsvm.storage.atomic import write_bytes

KIND = "dualsvm baseline"
FORMAT = 1
MAX_BASELINE_BYTES = 2**27


@dataclass(frozen=True)
class RecordedCase:
    case: Case
    fingerprint: str
    problems: list[RecordedProblem]


@dataclass(frozen=True)
class Baseline:
    """What a comparison found, to hold later ones against.

    Attributes:
        settings: The tolerances, time limit and raw options, as fields of a ``Plan``.
        versions: Those of Python, the libraries and the backends.
        seconds: Each backend's time, by the problem's name. It is kept apart, since it changes with every run.
    """

    settings: dict[str, Any]
    versions: dict[str, str]
    cases: list[RecordedCase]
    seconds: dict[str, dict[str, float]]

    @classmethod
    def of(cls, cases: Sequence[Case], fingerprints: Sequence[str], report: Report) -> "Baseline":
        """``report`` is the comparison of ``cases``, whose data have these fingerprints."""
        groups = (
            list(map(RecordedProblem.of, group)) for _, group in groupby(report.problems, lambda p: p.study)
        )
        used = report.problems[0].settings
        settings = {
            "tol": used.tol,
            "match_tol": report.plan.match_tol,
            "time_limit": used.time_limit or math.inf,
            "options": {
                backend: {key: value for key, value in options.items() if is_storable(value)}
                for backend, options in report.plan.options.items()
            },
        }
        if report.plan.single_call:
            settings["single_call"] = True
        seconds = {
            problem.name: {
                name: round(run.seconds, 3) for name, run in problem.backends.items() if run.seconds
            }
            for problem in report.problems
        }
        recorded = [RecordedCase(*each) for each in zip(cases, fingerprints, groups, strict=True)]
        return cls(settings, report.versions, recorded, seconds)

    @classmethod
    def load(cls, path: Path) -> "Baseline":
        """Read and check a file. Its paths are relative to it."""
        with within(str(path)):
            text = read_text(path, MAX_BASELINE_BYTES)
            try:
                document = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"It is not valid JSON ({error}). Name a file from dualsvm record."
                ) from None
            if not isinstance(document, dict) or document.get("kind") != KIND:
                raise InputError("It is not a baseline. Name a file from dualsvm record.")
            check_format(document.get("format"), FORMAT)
            versions, seconds = member(document, "versions", dict), member(document, "seconds", dict)
            if len(cases := items(document, "cases", dict)) > MAX_CASES:
                raise damaged(f"it has more than {MAX_CASES:,} cases")
            return cls(
                _read_settings(member(document, "settings", dict)),
                {name: member(versions, name, str) for name in versions},
                [_read_case(each, place, path.resolve().parent) for place, each in enumerate(cases, 1)],
                {name: _read_times(member(seconds, name, dict)) for name in seconds},
            )

    def save(self, path: Path) -> None:
        seconds = self.settings["time_limit"]
        document = {
            "kind": KIND,
            "format": FORMAT,
            "versions": self.versions,
            "settings": self.settings | {"time_limit": seconds if math.isfinite(seconds) else None},
            "cases": [
                {
                    "definition": each.case.to_dict(path.resolve().parent),
                    "data_sha256": each.fingerprint,
                    "problems": [asdict(problem) for problem in each.problems],
                }
                for each in self.cases
            ],
            "seconds": self.seconds,
        }
        text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
        # A file's name may not be UTF-8. Python's escape for such a byte is also JSON's.
        content = text.encode(errors="backslashreplace")
        if len(content) > MAX_BASELINE_BYTES:
            raise InputError(
                f"The baseline would pass the limit of {MAX_BASELINE_BYTES:,} bytes. Split the suite."
            )
        write_bytes(path, content)

    def plan(self, **given: Any) -> Plan:
        """The recorded way to compare, under the fields of ``Plan`` that are given."""
        had = list(
            dict.fromkeys(name for case in self.cases for each in case.problems for name in each.backends)
        )
        wanted = Plan(**given).backends or had
        kept = {name: options for name, options in self.settings["options"].items() if name in wanted}
        options = merged_options(kept, given.get("options", {}))
        return replace(Plan(**self.settings | given), options=options, defaults=had)


def is_storable(option: object) -> bool:
    """Text is not: it could name a file for a solver to write, and a baseline may come from anyone."""
    return isinstance(option, int) or (isinstance(option, float) and math.isfinite(option))


def _read_settings(values: dict[str, Any]) -> dict[str, Any]:
    options = member(values, "options", dict)
    if not all(is_storable(each) for backend in options for each in member(options, backend, dict).values()):
        raise damaged("a solver's option must be a number, true or false")
    settings: dict[str, Any] = {key: number(values, key) for key in ("tol", "match_tol")}
    settings["time_limit"] = math.inf if values.get("time_limit", 0) is None else number(values, "time_limit")
    settings["options"] = options
    settings["single_call"] = values.get("single_call") is True
    Plan(**settings)  # It checks their ranges, here where an error names the file.
    return settings


def _read_case(values: dict[str, Any], place: int, folder: Path) -> RecordedCase:
    with within(f"case {place}"):
        return RecordedCase(
            Case.from_dict(member(values, "definition", dict), folder),
            member(values, "data_sha256", str),
            [RecordedProblem.from_dict(each) for each in items(values, "problems", dict)],
        )


def _read_times(values: dict[str, Any]) -> dict[str, float]:
    return {backend: number(values, backend, least=0) for backend in values}
