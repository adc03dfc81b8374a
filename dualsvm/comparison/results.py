"""The report of a comparison: its verdict, the ranking of the backends, and its tables."""

import platform
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from importlib import metadata
from typing import Any

import numpy as np

from dualsvm.backends.table import COMPARED_BY_DEFAULT, BackendInfo
from dualsvm.comparison import verdicts
from dualsvm.comparison.document import Block, Heading, Paragraph, Table, fields_of, plain_text, plain_values
from dualsvm.comparison.plan import Plan
from dualsvm.comparison.solving import Outcome
from dualsvm.comparison.verdicts import EXIT_CODES, ProblemReport, Verdict, listed, note_on, severity
from dualsvm.estimators import Problem
from dualsvm.solve import weight_norm

_SHIFT = 0.01
"""Seconds added to each time before the geometric mean and taken off after, so that the quickest do not decide it."""


@dataclass(frozen=True)
class Standing:
    """One backend's row in the ranking.

    Attributes:
        ran: The number of problems that it is ranked on, which are the same for every backend.
        solved: On how many of them its status is ``ok`` or ``infeasible``.
        claimed: On how many it claimed success.
        claimed_truly: How many of those claims were right.
        seconds: The shifted geometric mean of its times. A problem not solved counts as the time limit, if there is
            one.
        solver_seconds: The same mean of the time inside the solver, which leaves out dualsvm's own work.
    """

    backend: str
    ran: int
    solved: int
    claimed: int
    claimed_truly: int
    seconds: float
    solver_seconds: float


def common_ground(problems: Sequence[ProblemReport]) -> tuple[list[str], list[ProblemReport]]:
    """The backends to rank, and the problems on which they all ran.

    The backend that ran on the fewest problems is left out, again and again, until the rest share at least half of the
    problems on which any backend ran.
    """
    ran = {each: [name for name, run in each.backends.items() if run.ran] for each in problems}
    counts, tried = Counter(name for names in ran.values() for name in names), sum(map(bool, ran.values()))
    names = list(counts)
    while True:
        common = [each for each in problems if set(names) <= set(ran[each])]
        if 2 * len(common) >= tried:
            return names, common
        names.remove(min(names, key=counts.__getitem__))


def _standing(name: str, problems: Sequence[ProblemReport]) -> Standing:
    runs = [each.backends[name] for each in problems]
    claims = [run.correct for run in runs if run.claims_success]
    times = np.array([(run.seconds or 0.0, run.solver_seconds or 0.0) for run in runs])
    for row, (problem, run) in enumerate(zip(problems, runs, strict=True)):
        if problem.settings.time_limit and not run.correct:
            times[row] = problem.settings.time_limit
    means = (statistics.geometric_mean(column + _SHIFT) - _SHIFT for column in times.T)
    return Standing(name, len(runs), sum(run.correct for run in runs), len(claims), sum(claims), *means)


def _merit(standing: Standing) -> tuple[float, float, float]:
    """A sort key that puts the best backend first: most solved, then least share of false claims, then quickest."""
    false_share = 1 - standing.claimed_truly / standing.claimed if standing.claimed else 0
    return -standing.solved, false_share, standing.solver_seconds


FORMAT = 1
"""The version of the JSON that ``Report.to_dict`` gives."""

_MOST_DETAILED = 4
"""The most problems that a report shows in detail. With more, it shows an overview and this many of the worst."""
_LIBRARIES = ("dualsvm", "cvxpy", "numpy", "scipy", "scikit-learn", "pandas")


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Whether the backends agree. ``print`` it, or read ``verdict``, ``ok`` and ``to_dict()``.

    Attributes:
        problems: A report on each quadratic program. A model has one, or with three classes or more, one for each pair
            of classes or for each class against the rest.
        plan: How the comparison was run.
    """

    problems: tuple[ProblemReport, ...]
    plan: Plan

    @property
    def verdict(self) -> Verdict:
        """The worst of the problems' verdicts."""
        return max((problem.verdict for problem in self.problems), key=severity)

    @property
    def exit_code(self) -> int:
        """What the command line exits with."""
        return 1 if self.plan.strict and self.verdict == "equivalent" else EXIT_CODES[self.verdict]

    @property
    def ok(self) -> bool:
        """Whether the verdict is ``agree``, or ``equivalent`` in a comparison that is not strict."""
        return self.exit_code == 0

    @property
    def label(self) -> str:
        """The report's result in one word."""
        return self.label_of(self.problems)

    def label_of(self, problems: Sequence[ProblemReport]) -> str:
        """The result of the worst of ``problems``, in one word."""
        return max((problem.verdict for problem in problems), key=severity)

    @property
    def message(self) -> str:
        """The verdict's reason, in plain words."""
        if len(self.problems) == 1:
            return self.problems[0].message
        if self.verdict == "agree":
            matching = f"α, w and b match within {self.plan.match_tol:g}"
            return f"on all {len(self.problems)} problems, all that ran are certified, and {matching}."
        counts = Counter[str](problem.verdict for problem in self.problems)
        tally = listed([f"{counts[verdict]} {verdict}" for verdict in EXIT_CODES if counts[verdict]])
        worst = self.worst_first()[0]
        return f"of {len(self.problems)} problems, {tally}. On {worst.name}: {worst.reason}."

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C cut the comparison short. The solves that had not finished are then ``unavailable``."""
        return any(each.interrupted for each in self.problems)

    @property
    def is_summarised(self) -> bool:
        """Whether there are too many problems to show each in detail."""
        return len(self.problems) > _MOST_DETAILED

    @property
    def ranking(self) -> list[Standing]:
        """The backends by problems solved, then by share of true claims, then by the solver's own time."""
        names, common = common_ground(self.problems)
        return sorted((_standing(name, common) for name in names), key=_merit)

    @property
    def versions(self) -> dict[str, str]:
        """The versions of Python, the libraries and the backends that ran."""
        runs = (run for problem in self.problems for run in problem.backends.values())
        backends = {run.backend: run.version for run in runs if run.ran and run.version}
        libraries = {name: metadata.version(name) for name in _LIBRARIES}
        return {"python": platform.python_version(), **libraries, **backends}

    def faults(self, problem: ProblemReport) -> list[str]:
        """Why ``problem`` keeps the report from being ``ok``; empty if it does not."""
        passes = problem.verdict == "agree" or (problem.verdict == "equivalent" and not self.plan.strict)
        return [] if passes else [f"{problem.verdict}: {problem.message}"]

    def worst_first(self) -> list[ProblemReport]:
        """The problems, with those that make the report fail first, and then from the worst verdict to the best."""
        return sorted(self.problems, key=lambda each: (not self.faults(each), -severity(each.verdict)))

    def conclusion(self) -> Paragraph:
        return Paragraph([self.message], self.label)

    def summary(self, with_overview: bool = True) -> list[Block]:
        """How the data was read, if in only a few ways, and for many problems their overview table and the ranking."""
        read = dict.fromkeys(str(each.study.description) for each in self.problems if each.study.description)
        blocks: list[Block] = [Paragraph(list(read))] if 0 < len(read) <= _MOST_DETAILED else []
        if self.is_summarised:
            blocks += [_overview(self)] if with_overview else []
            blocks.append(_ranking_table(self.ranking))
            if notes := _summary_notes(self.problems):
                blocks.append(Paragraph(notes))
        return blocks

    def body(self, everything: bool = False) -> list[Block]:
        """The summary, then each problem's details.

        If there are many problems, only the worst few of those that do not agree get details, unless ``everything``.
        """
        blocks, shown = self.summary(), list(self.problems)
        if self.is_summarised and not everything:
            shown = [each for each in self.worst_first() if each.verdict != "agree"][:_MOST_DETAILED]
        for problem in shown:
            blocks += details(problem)
            if len(self.problems) > 1:
                blocks.append(Paragraph([problem.message], problem.verdict))
        return blocks

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints, in the types of strict JSON."""
        head = {"format": FORMAT, "verdict": self.verdict, "ok": self.ok, "message": self.message}
        head |= fields_of(self.plan, "match_tol", "single_call", "as_given", "repeat", "isolate")
        head |= fields_of(self, "interrupted", "versions")
        ranking, problems = list(map(asdict, self.ranking)), [each.to_dict() for each in self.problems]
        return dict(plain_values(head | {"ranking": ranking, "problems": problems}))

    def __str__(self) -> str:
        return plain_text([*self.body(), self.conclusion()])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.label}: {self.message}>"

    def __bool__(self) -> bool:
        """So that ``assert compare(...)`` can fail."""
        return self.ok


_NOTHING = "-"
"""What a table's cell shows when it has no value."""


def details(report: ProblemReport) -> list[Block]:
    """A problem's name, a row for each backend, the largest distances between their answers, and the notes."""
    program = report.problem.program
    w_title = "w" if program.linear else "‖w‖"
    header = ["backend", "status", "time", "calls", "first gap", "raw gap", "objective", w_title, "b"]
    rows = [_backend_row(report.problem, outcome) for outcome in report.backends.values()]
    blocks: list[Block] = [Heading(report.name), Table(header, "wsnnnnntn", rows)]
    if repeated := [run for run in report.backends.values() if len(run.times) > 1]:
        header = ["time", "runs", "median", "least", "most", "in solver", "in dualsvm"]
        blocks.append(Table(header, "wnnnnnn", list(map(_time_row, repeated))))
    stages = {"raw": report.raw_spread, "refined": report.spread}
    if rows := [[stage, *map(_small, astuple(apart))] for stage, apart in stages.items() if apart]:
        blocks.append(Table(("spread", "α", "w", "b"), "wnnn", rows))
    if notes := ([f"fit: {report.fit.message}."] if report.fit else []) + report.notes:
        blocks.append(Paragraph(notes))
    return blocks


def _overview(report: Report) -> Table:
    """A row for each model on its data, with the worst verdict, gap and distance among its problems."""
    rows = []
    for pairs in verdicts.by_study(report.problems):
        runs = [run for pair in pairs for run in pair.backends.values() if run.ran]
        name = pairs[0].study.name + (f" ({len(pairs)} problems)" if len(pairs) > 1 else "")
        solved = f"{sum(run.correct for run in runs)}/{len(runs)}"
        gap = max((abs(run.raw.certificate.gap) for run in runs if run.raw), default=None)
        apart = max((pair.spread.worst for pair in pairs if pair.spread), default=None)
        rows.append((name, report.label_of(pairs), solved, _small(gap), _small(apart)))
    return Table(("problem", "verdict", "solved", "raw gap", "spread"), "tsnnn", rows)


def _ranking_table(standings: Sequence[Standing]) -> Table:
    rows = []
    for place, each in enumerate(standings, 1):
        shares = _share(each.solved, each.ran), _share(each.claimed_truly, each.claimed)
        rows.append((str(place), each.backend, *shares, *map(duration, (each.solver_seconds, each.seconds))))
    return Table(("rank", "backend", "solved", "true claims", "in solver", "mean time"), "nwnnnn", rows)


def _summary_notes(problems: Sequence[ProblemReport]) -> list[str]:
    """The lines under the ranking: how the estimators' own fits did, and what the ranking leaves out."""
    (ranked, common), notes = common_ground(problems), []
    if fits := [each.fit for each in problems if each.fit and each.fit.matches is not None]:
        names = listed(list(dict.fromkeys(each.backend for each in fits if each.backend))) or "no backend"
        matching = f"{sum(bool(each.matches) for each in fits)} of the {len(fits)} problems compared"
        notes.append(f"fit: on {names}; it matches the backends on {matching}.")
    runs = [run for problem in problems for run in problem.backends.values()]
    for name, reasons in verdicts.grouped((run.backend, run.reason) for run in runs if not run.ran).items():
        share = f"{len(reasons)} of {len(problems)} problems"
        notes.append(f"{name} is unavailable for {share}. The first: {reasons[0]}.")
    if len(common) < len(problems):
        notes.append(f"The ranking covers the {len(common)} of {len(problems)} problems that all ran on.")
    notes += note_on("Not ranked, since it ran on too few", runs, lambda r: r.ran and r.backend not in ranked)
    return notes + note_on(verdicts.DEFAULT_ACCURACY, runs, lambda run: run.ran and run.default_accuracy)


def installed(backends: Sequence[BackendInfo]) -> Table:
    """What is usable on this machine, and how to get the rest."""
    rows = []
    for info in backends:
        status = "ok" if info.usable else "unavailable"
        compared = "by default" if info.name in COMPARED_BY_DEFAULT else "if named"
        note = info.reason or (f"its licence allows {info.size_limit} variables" if info.size_limit else "")
        rows.append((info.name, status, info.version or _NOTHING, compared, note))
    return Table(("backend", "status", "version", "compared", "note"), "wswwt", rows)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return _NOTHING
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _time_row(outcome: Outcome) -> list[str]:
    times, ours = [whole for whole, _ in outcome.times], [max(whole - own, 0) for whole, own in outcome.times]
    figures = outcome.seconds, min(times), max(times), outcome.solver_seconds, statistics.median(ours)
    return [outcome.backend, str(len(times)), *map(duration, figures)]


@np.errstate(all="ignore")  # A wrong answer may hold any numbers.
def _backend_row(problem: Problem, outcome: Outcome) -> list[str]:
    row = [outcome.backend, outcome.status, duration(outcome.seconds)]
    row += [str(outcome.log.calls or _NOTHING), _small(outcome.log.first_gap)]
    if not (outcome.raw and (shown := outcome.shown)):
        return row + [_NOTHING] * 4
    weights, b = problem.w_and_b(shown.solution)
    if weights is None:
        w = f"{weight_norm(problem.program, shown.solution):.6g}"
    else:
        w = ", ".join(f"{each + 0.0:.6g}" for each in weights[:2])
        w = f"({w}{', …' if len(weights) > 2 else ''})"
    objective = f"{shown.certificate.dual + 0.0:.9g}"
    return [*row, _small(outcome.raw.certificate.gap), objective, w, f"{b + 0.0:.6g}"]


def _small(value: float | None) -> str:
    """A gap or a distance, to two significant digits."""
    return _NOTHING if value is None else f"{value:.1e}" if value else "0"


def _share(part: int, whole: int) -> str:
    return f"{part}/{whole} ({100 * part // whole}%)" if whole else _NOTHING
