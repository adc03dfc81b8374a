"""Holding a new comparison against a baseline."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from dualsvm.comparison.document import Block, Paragraph, Table, plain_values
from dualsvm.comparison.gate.baseline import IN_MEMORY, Baseline
from dualsvm.comparison.gate.drift import Finding, more_iterations, problem_findings, slowdowns
from dualsvm.comparison.gate.recorded import damaged
from dualsvm.comparison.problem_report import ProblemReport, by_study
from dualsvm.comparison.results import Report
from dualsvm.comparison.verdicts import listed
from dualsvm.data.words import counted

_EXIT_CODES = {"drift": 1, "changed data": 1, "incomplete": 3, "pass": 0}
"""Worst first."""
_MOST_ROWS = 40


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport(Report):
    """A comparison that passes or fails by its baseline. ``verdict`` is still the comparison's own."""

    findings: tuple[Finding, ...]
    recorded_versions: dict[str, str]
    suite_edits: str | None = None

    def label_of(self, problems: Sequence[ProblemReport]) -> str:
        kinds = {each.kind for problem in problems for each in self._by_problem[problem.name]}
        return next((kind for kind in _EXIT_CODES if kind in kinds), "pass")

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.label]

    @property
    def changed_versions(self) -> dict[str, tuple[str, str]]:
        """The recorded and the present version of each package that has changed."""
        then = self.recorded_versions
        return {name: (then[name], now) for name, now in self.versions.items() if then.get(name, now) != now}

    @property
    def message(self) -> str:
        problems = counted(len(self.problems), "problem")
        changes = [f"{name} {then} → {now}" for name, (then, now) in self.changed_versions.items()]
        versions = (
            f"Changed versions: {', '.join(changes)}." if changes else "No package's version has changed."
        )
        label = self.label
        worst = [finding for finding in self.findings if finding.kind == label]
        share = f"{len({finding.problem for finding in worst})} of {problems}"
        backends = listed(list(dict.fromkeys(finding.backend for finding in worst if finding.backend)))
        quantities = listed(list(dict.fromkeys(finding.quantity for finding in worst)))
        said = {
            "pass": f"no drift from the baseline in {problems}.",
            "drift": f"{quantities} changed in {share}{f', on {backends}' if backends else ''}.",
            "changed data": f"the data of {share} is not what was recorded. Restore it, or record again.",
            "incomplete": f"{backends or 'a second backend'} did not run on {share}. Nothing else has drifted.",
        }
        return " ".join(filter(None, [said[label], versions, self.suite_edits]))

    def faults(self, problem: ProblemReport) -> list[str]:
        return [
            f"{each.kind}: {f'{each.backend}, ' if each.backend else ''}{each.quantity}: {each.change}"
            for each in self._by_problem[problem.name]
        ]

    def summary(self) -> list[Block]:
        return [*self._findings(), *super().summary()]

    def body(self, everything: bool = False) -> list[Block]:
        """Only what has changed, unless everything is asked for."""
        return super().body(everything) if everything else self._findings()

    def to_dict(self) -> dict[str, Any]:
        own = {
            "result": self.label,
            "findings": [asdict(finding) for finding in self.findings],
            "changed_versions": self.changed_versions,
            "suite_edits": self.suite_edits,
        }
        return {**super().to_dict(), **plain_values(own)}

    @cached_property
    def _by_problem(self) -> dict[str, list[Finding]]:
        grouped = defaultdict(list)
        for each in self.findings:
            grouped[each.problem].append(each)
        return grouped

    def _findings(self) -> list[Block]:
        """A row for each change, with the backends and the problems that show it."""
        backends: dict[tuple[str, str, str], list[str]] = {}
        for each in sorted(self.findings, key=lambda finding: list(_EXIT_CODES).index(finding.kind)):
            backends.setdefault((each.problem, each.quantity, each.change), []).append(each.backend or "-")
        problems: dict[tuple[str, str, str], list[str]] = {}
        for (problem, quantity, change), names in backends.items():
            problems.setdefault((", ".join(names), quantity, change), []).append(problem)
        rows = [
            (first + (f" and {len(rest)} more" if rest else ""), *row)
            for row, (first, *rest) in problems.items()
        ]
        blocks: list[Block] = [Table(("problem", "backend", "quantity", "change"), "ttwt", rows[:_MOST_ROWS])]
        if len(rows) > _MOST_ROWS:
            blocks.append(Paragraph([f"There are {len(rows) - _MOST_ROWS:,} more, which --json lists."]))
        return blocks if rows else []


def against_baseline(
    baseline: Baseline,
    fingerprints: Iterable[str],
    report: Report,
    max_slowdown: float | None = None,
    max_iterations: float | None = None,
    suite_edits: str | None = None,
) -> CheckReport:
    """``report`` is the comparison of the baseline's cases, whose data now have these fingerprints."""
    findings: list[Finding] = []
    compared: list[tuple[str, ProblemReport]] = []
    groups = by_study(report.problems)
    for recorded, fingerprint, problems in zip(baseline.cases, fingerprints, groups, strict=True):
        data, count = recorded.definition["data"], len(recorded.problems)
        if fingerprint != recorded.data_sha256:
            place = "X, y or another argument of fit" if data == IN_MEMORY else data
            change = f"the values in {place} have changed, so the answers were not compared"
            findings += [Finding("changed data", each.name, None, "data", change) for each in problems]
            continue
        if len(problems) != count:
            raise damaged(f"{problems[0].study.name} has {len(problems)} problems, not {count}")
        for then, now in zip(recorded.problems, problems, strict=True):
            findings += problem_findings(then, now, report.plan)
            compared.append((then.name, now))
    if max_slowdown is not None:
        findings += slowdowns([(baseline.seconds.get(name, {}), now) for name, now in compared], max_slowdown)
    if max_iterations is not None:
        counts = [(baseline.iterations.get(name, {}), now) for name, now in compared]
        findings += more_iterations(counts, max_iterations)
    return CheckReport(report.problems, report.plan, tuple(findings), baseline.versions, suite_edits)
