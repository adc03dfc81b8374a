"""A new comparison of backends, checked against a recorded one (the baseline).

Drift is a verdict that has got worse, an answer that has moved further than rounding explains, or a time or an
iteration count that has grown past its limit. ``then`` is the recorded side throughout, and ``now`` the new one.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

from dualsvm.comparison.document import Block, Paragraph, Table, fields_of, plain_values
from dualsvm.comparison.gate.baseline import DIGITS, Baseline, RecordedAnswer, RecordedProblem, damaged
from dualsvm.comparison.gate.suites import IN_MEMORY, fingerprint_in_memory
from dualsvm.comparison.plan import Plan
from dualsvm.comparison.results import Report
from dualsvm.comparison.solving import Outcome, rounding_reach
from dualsvm.comparison.verdicts import ProblemReport, by_study, grouped, listed
from dualsvm.data.words import counted
from dualsvm.solve import distance, weight_gap

Kind = Literal["drift", "changed data", "incomplete"]

_Move = tuple[str, float, float, str]
"""A quantity's name, its relative change, the change allowed, and its old and new values as text."""

_STORED_PRECISION = 10.0 ** (1 - DIGITS)
"""The relative change that can come from rounding to the significant digits that a baseline stores."""
_JITTER = 0.1
"""Seconds by which a backend's total time may grow on top of the allowed factor, for timing noise."""


@dataclass(frozen=True)
class Finding:
    """One reason why a check does not pass.

    Attributes:
        problem: The problem's name.
        backend: None if the finding is about no one backend.
        quantity: What changed: objective, alpha, w, b, verdict, status, seconds, iterations, model, data (the user's),
            input (what reached the SVM after scaling or a pipeline), fit or audit.
        change: The finding in words.
        moved: How far the quantity moved, relatively.
        allowed: The largest move that would have passed.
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
    expected = {*plan.named, *then.backends}
    unfinished = [run for run in now.backends.values() if run.status == "timed out"]
    unfinished += [run for name, run in now.backends.items() if not run.ran and name in expected]
    for run in unfinished:
        remedy = "" if run.ran or run.interrupted else "; leave it out of --backends to check without it"
        yield Finding("incomplete", now.name, run.backend, "status", f"{run.status} ({run.reason}){remedy}")
    if now.verdict == "incomplete" and not unfinished:
        yield Finding("incomplete", now.name, None, "verdict", now.reason)
    if now.fit and now.fit.matches is False:
        yield Finding("drift", now.name, None, "fit", now.fit.message)
    # One backend's proof settles whether there is a solution, even in an incomplete comparison.
    solved = next((run.status == "ok" for run in now.backends.values() if run.correct), None)
    if now.verdict == "disagree":
        for run in map(now.backends.__getitem__, now.blamed):
            cause = now.reason if run.correct else f"{run.status}: {run.reason}"
            yield Finding("drift", now.name, run.backend, "verdict", f"{then.verdict} → disagree; {cause}")
    elif solved is not None and solved != (then.answer is not None):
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


def _changed_data(then: RecordedProblem | None, now: ProblemReport, quantity: str, cause: str) -> Finding:
    """A finding that says how far the answer has moved on changed data.

    ``quantity`` is "data" if the user's data has changed, or "input" if only its scaling or a pipeline step has.
    """
    old, best, problem = then and then.answer, now.best, now.problem
    if not isinstance(old, RecordedAnswer) or best is None or best.final is None:
        return Finding("changed data", now.name, None, quantity, f"{cause}; the verdict is {now.verdict}")
    new, solution = RecordedAnswer.of(problem, best.final, best.condition), best.final.solution
    moves = {"the objective": _relative(old.objective, new.objective), "b": _relative(old.b, new.b, 1.0)}
    # α and w can be compared only if the user's data is the same, since other data may have other rows and columns.
    if quantity == "input":
        apart = distance(problem.program, solution, old.solution(problem, solution))
        moves |= {"α": apart.alpha, "w": apart.w}
    words = listed([f"{name} moved by {move:.1e}" for name, move in moves.items()])
    change = f"{cause}: {words} (objective {old.objective:.10g} → {new.objective:.10g})"
    return Finding("changed data", now.name, None, quantity, change, max(moves.values()))


def _relative(one: float, other: float, least: float = 1e-300) -> float:
    return abs(one - other) / max(abs(one), abs(other), least)


def _growth(quantity: str, recorded: Any, runs: dict[str, ProblemReport], limit: float) -> Iterator[Finding]:
    """A finding for each backend whose ``seconds`` or ``iterations`` have grown past ``limit`` times the recorded.

    Single solves are too noisy to judge, so a backend's totals over the problems are compared. A total reflects only
    the hardest problems. So iterations, which no load on the machine changes, also fail if the geometric mean of the
    problems' own ratios is above the limit.
    """
    by_backend = defaultdict(list)
    for name, problem in runs.items():
        for backend, before in recorded.get(name, {}).items():
            if after := getattr(problem.backends.get(backend), quantity, None):
                by_backend[backend].append((problem.name, max(before, 1e-3), after))
    for backend, rows in by_backend.items():
        then, now = sum(row[1] for row in rows), sum(row[2] for row in rows)
        typical = statistics.geometric_mean(after / before for _, before, after in rows)
        growth = (now - _JITTER) / then if quantity == "seconds" else round(max(now / then, typical), 9)
        if growth > limit:
            change = f"{then:,.6g} → {round(now, 3):,.6g} in all, and {typical:.3g} times typically"
            change += f"; the limit is {limit:g} times, and they grew most here"
            worst = max(rows, key=lambda row: row[2] / row[1])[0]
            yield Finding("drift", worst, backend, quantity, change, growth, limit)


def _lost_agreement(then: RecordedProblem, match_tol: float) -> bool:
    """Whether the baseline has an "agree" that a later run should repeat, so that "equivalent" counts as drift."""
    # If the recorded answer was unrefined, or its condition number put match_tol out of reach, the "agree" was luck.
    condition = then.answer.condition if then.answer else None
    was_luck = condition is None or rounding_reach(condition) > match_tol
    return then.verdict == "agree" and not was_luck


def _movements(then: RecordedAnswer, now: ProblemReport, run: Outcome, match_tol: float) -> Iterator[_Move]:
    """The change in the objective and in w and, if both answers are refined, in α and b.

    An unrefined answer may be any of several tied optima, so its α and b cannot be compared.
    """
    assert run.final is not None
    problem, program, new = now.problem, now.problem.program, run.final.solution
    stored = RecordedAnswer.of(problem, run.final, run.condition)
    old, rounded = then.solution(problem, new), stored.solution(problem, new)

    size = max(abs(then.objective), abs(stored.objective)) or 1.0
    proven = (then.objective_error + stored.objective_error) / size + _STORED_PRECISION
    values = f"{then.objective:.10g} → {stored.objective:.10g}, "
    yield "objective", abs(then.objective - stored.objective) / size, max(match_tol, proven), values

    # Rounding the new answer to 12 digits estimates the rounding error of the stored one. For w it can be large.
    moved, lost = distance(program, new, old), distance(program, new, rounded)
    reach = rounding_reach(then.condition, run.condition)
    allowed = max(match_tol, reach, _STORED_PRECISION, 10 * lost.worst)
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
"""The command line's exit code for each result of a check, worst first."""
_MOST_ROWS = 40
"""The most rows in the printed table of findings."""


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport(Report):
    """A comparison that passes or fails by its baseline. ``verdict`` is still the comparison's own.

    Attributes:
        findings: Every reason why it does not pass.
        recorded_versions: The versions in the baseline.
        suite_edits: How the suite, the TOML file that lists the cases, has changed since the recording, if it has.
        same_input: Whether, on every problem that drifted, the matrix that reached the SVM is known to be the same as
            at the recording.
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
        changes = ", ".join(f"{name} {then} → {now}" for name, (then, now) in self.changed_versions.items())
        versions = f"Changed versions: {changes}." if changes else "No package's version has changed."
        label = self.label
        worst = [finding for finding in self.findings if finding.kind == label]
        share = f"{len({finding.problem for finding in worst})} of {problems}"
        backends = listed(list(dict.fromkeys(finding.backend for finding in worst if finding.backend)))
        quantities = listed(list(dict.fromkeys(finding.quantity for finding in worst)))
        cause = " The SVM's input is the same, so a solver, library or setting changed." * self.same_input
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
        own = {"result": self.label, "findings": list(map(asdict, self.findings))}
        return {**super().to_dict(), **plain_values(own | fields_of(self, "changed_versions", "suite_edits"))}

    @cached_property
    def _by_problem(self) -> dict[str, list[Finding]]:
        return grouped((each.problem, each) for each in self.findings)

    def _findings(self) -> list[Block]:
        """A row for each change, with the backends and the problems that show it."""
        ordered = sorted(self.findings, key=lambda finding: list(_EXIT_CODES).index(finding.kind))
        backends = grouped(((f.problem, f.quantity, f.change), f.backend or "-") for f in ordered)
        problems = grouped(((", ".join(names), *key[1:]), key[0]) for key, names in backends.items())
        rows = [(one + f" and {len(rest)} more" * bool(rest), *row) for row, (one, *rest) in problems.items()]
        blocks: list[Block] = [Table(("problem", "backend", "quantity", "change"), "ttwt", rows[:_MOST_ROWS])]
        if len(rows) > _MOST_ROWS:
            blocks.append(Paragraph([f"There are {len(rows) - _MOST_ROWS:,} more, which --json lists."]))
        return blocks if rows else []


def against_baseline(
    baseline: Baseline, report: Report, max_slowdown: float | None = None, max_iterations: float | None = None
) -> CheckReport:
    """Check ``report``, a new comparison of the baseline's cases, against the baseline.

    ``max_slowdown`` and ``max_iterations`` are the factors by which a backend's time and iterations may grow, or None
    for no limit.
    """
    findings, compared, same_input = list[Finding](), dict[str, ProblemReport](), True
    for recorded, problems in zip(baseline.cases, by_study(report.problems), strict=True):
        study, data = problems[0].study, recorded.definition["data"]
        if study.fingerprint() != recorded.data_sha256:
            cause = f"the values in {'X, y or the weights' if data == IN_MEMORY else data} have changed"
            by_name = {each.name: each for each in recorded.problems}
            findings += [_changed_data(by_name.get(now.name), now, "data", cause) for now in problems]
            continue
        if len(problems) != len(recorded.problems):
            raise damaged(f"{study.name} has {len(problems)} problems, not {len(recorded.problems)}")
        is_same = recorded.input_sha256 and recorded.input_sha256 == fingerprint_in_memory({"X": study.X})
        for then, now in zip(recorded.problems, problems, strict=True):
            found = list(_answer_findings(then, now, report.plan))
            # These answers are certified, so if the input has changed, no solver is to blame for their move.
            if found and is_same is False:
                cause = "the data is the same, but scaling or a pipeline step now gives the SVM other values"
                found = [_changed_data(then, now, "input", cause)]
            found = [*_verdict_findings(then, now, report.plan), *found]
            same_input &= bool(is_same) or not found
            findings += found
            compared[then.name] = now
    for quantity, limit in (("seconds", max_slowdown), ("iterations", max_iterations)):
        findings += _growth(quantity, getattr(baseline, quantity), compared, limit) if limit else ()
    return CheckReport(report.problems, report.plan, tuple(findings), baseline.versions, None, same_input)
