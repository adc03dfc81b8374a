"""A new comparison held against a baseline: what has changed, beyond what rounding explains."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

from dualsvm.comparison.document import Block, Paragraph, Table, plain_values
from dualsvm.comparison.gate.baseline import (
    DIGITS,
    IN_MEMORY,
    Baseline,
    RecordedAnswer,
    RecordedCase,
    RecordedProblem,
    damaged,
    input_fingerprint,
)
from dualsvm.comparison.plan import Plan
from dualsvm.comparison.results import Report
from dualsvm.comparison.solving import Outcome, rounding_reach, weight_gap
from dualsvm.comparison.verdicts import ProblemReport, by_study, listed
from dualsvm.data.words import counted
from dualsvm.solve.distance import distance

Kind = Literal["drift", "changed data", "incomplete"]

_STORED_PRECISION = 10.0 ** (1 - DIGITS)
_JITTER = 0.1
"""Seconds that any backend may lose without it counting as a slowdown."""


@dataclass(frozen=True)
class Finding:
    """One reason why a check does not pass.

    Attributes:
        problem: The problem's name.
        backend: None if the finding is about no one backend.
        quantity: objective, alpha, w, b, verdict, status, seconds, iterations, model, data, input, fit or audit.
        change: The finding in words.
        moved: How far the quantity moved, relatively.
        allowed: How far it could have.
    """

    kind: Kind
    problem: str
    backend: str | None
    quantity: str
    change: str
    moved: float | None = None
    allowed: float | None = None


def _verdict_findings(then: RecordedProblem, now: ProblemReport, plan: Plan) -> Iterator[Finding]:
    """Each way in which the comparison of one problem has got worse."""
    absent = [
        run for name, run in now.backends.items() if not run.ran and name in (*plan.named, *then.backends)
    ]
    for run in absent:
        remedy = "" if run.interrupted else "; leave it out of --backends to check without it"
        change = f"unavailable ({run.reason}){remedy}"
        yield Finding("incomplete", now.name, run.backend, "status", change)
    late = [run for run in now.backends.values() if run.status == "timed out"]
    for run in late:
        yield Finding("incomplete", now.name, run.backend, "status", f"timed out: {run.reason}")
    if now.verdict == "incomplete" and not (absent or late):
        yield Finding("incomplete", now.name, None, "verdict", now.reason)

    if now.fit and now.fit.matches is False:
        moved = now.fit.distance and now.fit.distance.worst
        yield Finding("drift", now.name, None, "fit", now.fit.message, moved, plan.match_tol)
    if now.verdict == "disagree":
        for run in map(now.backends.__getitem__, now.blamed):
            cause = now.reason if run.correct else f"{run.status}: {run.reason}"
            yield Finding("drift", now.name, run.backend, "verdict", f"{then.verdict} → disagree; {cause}")
    elif (solved := _has_solution(now)) is not None and solved != (then.answer is not None):
        change = f"{then.verdict} → {'solved' if solved else 'infeasible'}; {now.reason}"
        yield Finding("drift", now.name, None, "verdict", change)
    elif now.verdict == "equivalent" and (plan.strict or _lost_agreement(then, plan.match_tol)):
        change = "--strict refuses equivalent" if then.verdict == now.verdict else "agree → equivalent"
        yield Finding("drift", now.name, None, "verdict", f"{change}; {now.reason}")


def _answer_findings(then: RecordedProblem, now: ProblemReport, plan: Plan) -> Iterator[Finding]:
    """Each quantity of each backend's answer that has moved further than rounding explains."""
    for run in now.backends.values():
        if then.answer and run.status == "ok":
            for quantity, moved, allowed, values in _movements(then.answer, now, run, plan.match_tol):
                if not moved <= allowed:
                    change = f"{values}moved by {moved:.1e}, above {allowed:.1e}"
                    yield Finding("drift", now.name, run.backend, quantity, change, moved, allowed)


def _how_far(then: RecordedProblem, now: ProblemReport, same_shape: bool) -> tuple[str, float | None]:
    """How far the answer has moved, in words and as the largest relative distance, when the problem has changed."""
    old, best = then.answer, now.best
    if old is None or best is None or best.final is None:
        return f"the verdict was {then.verdict}, and is {now.verdict}", None
    new = RecordedAnswer.of(now.problem, best.final, best.condition)
    moves = {
        "the objective": abs(new.objective - old.objective)
        / (max(abs(new.objective), abs(old.objective)) or 1.0)
    }
    if same_shape:
        apart = distance(
            now.problem.program, best.final.solution, old.solution(now.problem, best.final.solution)
        )
        moves |= {"α": apart.alpha, "w": apart.w}
    moves["b"] = abs(new.b - old.b) / max(abs(new.b), abs(old.b), 1.0)
    words = listed([f"{name} moved by {move:.1e}" for name, move in moves.items()])
    return f"{words} (objective {old.objective:.10g} → {new.objective:.10g})", max(moves.values())


def slowdowns(timed: Sequence[tuple[Mapping[str, float], ProblemReport]], factor: float) -> Iterator[Finding]:
    """The backends whose total time has grown past ``factor``. Single solves are too noisy to judge.

    ``timed`` has each problem after its recorded seconds, by backend.
    """
    times: dict[str, list[tuple[str, float, float]]] = {}
    for recorded, problem in timed:
        for name, before in recorded.items():
            if (run := problem.backends.get(name)) and run.seconds:
                times.setdefault(name, []).append((problem.name, before, run.seconds))
    for name, rows in times.items():
        then, now = sum(row[1] for row in rows), sum(row[2] for row in rows)
        if now > factor * then + _JITTER:
            worst = max(rows, key=lambda row: row[2] - row[1])[0]
            change = (
                f"{then:.2f} s → {now:.2f} s over all problems, above {factor:g} times; it lost most here"
            )
            yield Finding("drift", worst, name, "seconds", change, now / then if then else None, factor)


def more_iterations(
    counted: Sequence[tuple[Mapping[str, int], ProblemReport]], ratio: float
) -> Iterator[Finding]:
    """The backends whose iterations have grown past ``ratio``, in total or in the geometric mean over the problems.

    One problem's count can jump with the last bit of rounding, and the total alone shows only the hardest problems.
    ``counted`` has each problem after its recorded iterations, by backend.
    """
    counts: dict[str, list[tuple[str, int, int]]] = {}
    for recorded, problem in counted:
        for name, before in recorded.items():
            if (run := problem.backends.get(name)) and run.iterations:
                counts.setdefault(name, []).append((problem.name, before, run.iterations))
    for name, rows in counts.items():
        then, now = sum(row[1] for row in rows), sum(row[2] for row in rows)
        typical = statistics.geometric_mean(after / before for _, before, after in rows)
        if (growth := round(max(now / then, typical), 9)) > ratio:
            worst = max(rows, key=lambda row: row[2] / row[1])[0]
            change = (
                f"{then:,} → {now:,} in all, and {typical:.3g} times as many on a typical problem; the limit is "
                f"{ratio:g} times, and they grew most here"
            )
            yield Finding("drift", worst, name, "iterations", change, growth, ratio)


def _has_solution(problem: ProblemReport) -> bool | None:
    """One backend's proof settles it, even in an incomplete comparison. None if none ran."""
    return next((run.status == "ok" for run in problem.backends.values() if run.correct), None)


def _lost_agreement(then: RecordedProblem, match_tol: float) -> bool:
    # Where the match tolerance was already out of reach, the recorded "agree" was luck.
    condition = then.answer.condition if then.answer else None
    was_luck = condition is None or rounding_reach([condition]) > match_tol
    return then.verdict == "agree" and not was_luck


def _movements(
    then: RecordedAnswer, now: ProblemReport, run: Outcome, match_tol: float
) -> Iterator[tuple[str, float, float, str]]:
    """For each quantity that both answers pin down: its name, its move, the move allowed, and its values."""
    assert run.final is not None
    problem, program, new = now.problem, now.problem.program, run.final.solution
    stored = RecordedAnswer.of(problem, run.final, run.condition)
    old, rounded = then.solution(problem, new), stored.solution(problem, new)

    size = max(abs(then.objective), abs(stored.objective)) or 1.0
    proven = (then.objective_error + stored.objective_error) / size + _STORED_PRECISION
    values = f"{then.objective:.10g} → {stored.objective:.10g}, "
    yield "objective", abs(then.objective - stored.objective) / size, max(match_tol, proven), values

    # Storing the new answer shows what storing did to the old one. Cancellation can make that large for w.
    moved, lost = distance(program, new, old), distance(program, new, rounded)
    allowed = max(
        match_tol, rounding_reach([then.condition, run.condition]), _STORED_PRECISION, 10 * lost.worst
    )
    are_canonical = then.condition is not None and stored.condition is not None
    if are_canonical:
        yield "alpha", moved.alpha, allowed, ""
        yield "b", moved.b, allowed, f"{then.b:.10g} → {stored.b:.10g}, "
    if apart := weight_gap(program, new, old):
        # However ill-conditioned or unrefined the answers are, their certificates bound w.
        bound = then.w_error + stored.w_error + 10 * weight_gap(program, new, rounded)
        proven = max(match_tol, _STORED_PRECISION, moved.w * bound / apart)
        yield "w", moved.w, min(allowed, proven) if are_canonical else proven, ""


_EXIT_CODES = {"drift": 1, "changed data": 1, "incomplete": 3, "pass": 0}
"""Worst first."""
_MOST_ROWS = 40


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport(Report):
    """A comparison that passes or fails by its baseline. ``verdict`` is still the comparison's own.

    Attributes:
        findings: Every reason why it does not pass.
        recorded_versions: The versions in the baseline.
        suite_edits: How the suite has changed since the recording, if it has.
        same_input: Whether the SVM is known to have got the recorded input, on every problem that drifted.
    """

    findings: tuple[Finding, ...]
    recorded_versions: dict[str, str]
    suite_edits: str | None = None
    same_input: bool = False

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
        cause = (
            " The SVM's input is unchanged, so the cause is in a solver, a library or a setting."
            * self.same_input
        )
        changed = "data" if "data" in quantities else "SVM's input"
        said = {
            "pass": f"no drift from the baseline in {problems}.",
            "drift": f"{quantities} changed in {share}{f', on {backends}' if backends else ''}.{cause}",
            "changed data": f"the {changed} changed in {share}. Restore it, or record again.",
            "incomplete": f"{backends or 'a second backend or the fit'} did not run or finish on {share} "
            f"({next((each.change for each in worst), '')}). Nothing else has drifted.",
        }
        return " ".join(filter(None, [said[label], versions, self.suite_edits]))

    def faults(self, problem: ProblemReport) -> list[str]:
        return [
            f"{each.kind}: {f'{each.backend}, ' if each.backend else ''}{each.quantity}: {each.change}"
            for each in self._by_problem[problem.name]
        ]

    def summary(self, with_overview: bool = True) -> list[Block]:
        return [*self._findings(), *super().summary(with_overview)]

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
    report: Report,
    max_slowdown: float | None = None,
    max_iterations: float | None = None,
    suite_edits: str | None = None,
) -> CheckReport:
    """``report`` is a new comparison of the baseline's cases."""
    findings, compared, same_input = list[Finding](), list[tuple[str, ProblemReport]](), True
    for recorded, problems in zip(baseline.cases, by_study(report.problems), strict=True):
        study, count = problems[0].study, len(recorded.problems)
        if study.fingerprint() != recorded.data_sha256:
            findings += _changed_data(recorded, problems)
            continue
        if len(problems) != count:
            raise damaged(f"{study.name} has {len(problems)} problems, not {count}")
        is_same = recorded.input_sha256 and recorded.input_sha256 == input_fingerprint(study)
        for then, now in zip(recorded.problems, problems, strict=True):
            worse, moves = (
                list(each(then, now, report.plan)) for each in (_verdict_findings, _answer_findings)
            )
            if (
                moves and is_same is False
            ):  # Every answer is certified, so no solver is to blame for the move.
                words, moved = _how_far(then, now, same_shape=True)
                change = f"the data is the same, but scaling or a pipeline step now gives the SVM other values: {words}"
                moves = [Finding("changed data", now.name, None, "input", change, moved)]
            findings += worse + moves
            same_input &= bool(is_same) or not (worse or moves)
            compared.append((then.name, now))
    if max_slowdown is not None:
        findings += slowdowns([(baseline.seconds.get(name, {}), now) for name, now in compared], max_slowdown)
    if max_iterations is not None:
        counts = [(baseline.iterations.get(name, {}), now) for name, now in compared]
        findings += more_iterations(counts, max_iterations)
    return CheckReport(
        report.problems, report.plan, tuple(findings), baseline.versions, suite_edits, same_input
    )


def _changed_data(recorded: RecordedCase, problems: Sequence[ProblemReport]) -> Iterator[Finding]:
    data, by_name = recorded.definition["data"], {each.name: each for each in recorded.problems}
    for now in problems:
        then = by_name.get(now.name)
        words, moved = _how_far(then, now, same_shape=False) if then else ("this problem is new", None)
        place = "X, y or another argument of fit" if data == IN_MEMORY else data
        yield Finding(
            "changed data", now.name, None, "data", f"the values in {place} have changed: {words}", moved
        )
