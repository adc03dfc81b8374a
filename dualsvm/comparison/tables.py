"""The tables of a report."""

import statistics
from collections.abc import Callable, Sequence

from dualsvm.backends.table import COMPARED_BY_DEFAULT, BackendInfo
from dualsvm.comparison.document import Block, Heading, Paragraph, Table
from dualsvm.comparison.outcome import Outcome
from dualsvm.comparison.problem_report import ProblemReport, by_study, default_accuracy_note
from dualsvm.comparison.ranking import Standing, common_ground
from dualsvm.estimators.problems import Problem
from dualsvm.solve.distance import weight_norm

_NOTHING = "-"


def details(report: ProblemReport) -> list[Block]:
    """A problem's name, a row for each backend, the spread of their answers, and the notes."""
    program = report.problem.program
    w_title = "w" if program.linear else "‖w‖"
    header: Sequence[str] = (
        "backend",
        "status",
        "time",
        "calls",
        "first gap",
        "raw gap",
        "objective",
        w_title,
        "b",
    )
    blocks: list[Block] = [
        Heading(report.name),
        Table(
            header,
            "wsnnnnntn",
            [_backend_row(report.problem, outcome) for outcome in report.backends.values()],
        ),
    ]
    if repeated := [run for run in report.backends.values() if len(run.times) > 1]:
        header = ("time", "runs", "median", "least", "most", "in solver", "in dualsvm")
        blocks.append(Table(header, "wnnnnnn", list(map(_time_row, repeated))))
    stages = {"raw": report.raw_spread, "refined": report.spread}
    if rows := [[stage, *map(_small, apart.to_dict().values())] for stage, apart in stages.items() if apart]:
        blocks.append(Table(("spread", "α", "w", "b"), "wnnn", rows))
    if notes := report.notes:
        blocks.append(Paragraph(notes))
    return blocks


def overview(problems: Sequence[ProblemReport], label_of: Callable[[Sequence[ProblemReport]], str]) -> Table:
    """A row for each model, with the worst figures of its class pairs."""
    rows = []
    for pairs in by_study(problems):
        runs = [run for pair in pairs for run in pair.backends.values() if run.ran]
        name = pairs[0].study.name + (f" ({len(pairs)} pairs)" if len(pairs) > 1 else "")
        solved = f"{sum(run.correct for run in runs)}/{len(runs)}"
        gap = max((abs(run.raw.certificate.gap) for run in runs if run.raw), default=None)
        apart = max((pair.spread.worst for pair in pairs if pair.spread), default=None)
        rows.append((name, label_of(pairs), solved, _small(gap), _small(apart)))
    return Table(("problem", "verdict", "solved", "raw gap", "spread"), "tsnnn", rows)


def ranking(standings: Sequence[Standing]) -> Table:
    rows = []
    for place, each in enumerate(standings, 1):
        shares = _share(each.solved, each.ran), _share(each.claimed_truly, each.claimed)
        rows.append(
            (str(place), each.backend, *shares, duration(each.solver_seconds), duration(each.seconds))
        )
    return Table(("rank", "backend", "solved", "true claims", "in solver", "mean time"), "nwnnnn", rows)


def ranking_notes(problems: Sequence[ProblemReport]) -> list[str]:
    """What a reader needs in order to weigh the ranking."""
    (names, common), notes = common_ground(problems), _unavailable(problems)
    runs = [run for problem in problems for run in problem.backends.values() if run.ran]
    if len(common) < len(problems):
        notes.append(
            f"The ranking covers the {len(common)} of {len(problems)} problems that all of these ran on."
        )
    if unranked := list(dict.fromkeys(run.backend for run in runs if run.backend not in names)):
        notes.append(f"Not ranked, since too few problems would be left: {', '.join(unranked)}.")
    if own := list(dict.fromkeys(run.backend for run in runs if run.default_accuracy)):
        notes.append(default_accuracy_note(own))
    return notes


def _unavailable(problems: Sequence[ProblemReport]) -> list[str]:
    """A line for each backend that did not run everywhere, with its first reason."""
    reasons: dict[str, list[str | None]] = {}
    for outcome in (each for problem in problems for each in problem.backends.values() if not each.ran):
        reasons.setdefault(outcome.backend, []).append(outcome.reason)
    return [
        f"{name} is unavailable for {len(each)} of {len(problems)} problems. The first: {each[0]}."
        for name, each in reasons.items()
    ]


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


def _backend_row(problem: Problem, outcome: Outcome) -> list[str]:
    row = [outcome.backend, outcome.status, duration(outcome.seconds)]
    row += [str(outcome.log.calls or _NOTHING), _small(outcome.log.first_gap)]
    if not (outcome.raw and outcome.final):
        return row + [_NOTHING] * 4
    weights, b = problem.w_and_b(outcome.final.solution)
    if weights is None:
        w = f"{weight_norm(problem.program, outcome.final.solution):.6g}"
    else:
        w = ", ".join(f"{each + 0.0:.6g}" for each in weights[:2])
        w = f"({w}{', …' if len(weights) > 2 else ''})"
    objective = f"{outcome.final.certificate.dual + 0.0:.9g}"
    return [*row, _small(outcome.raw.certificate.gap), objective, w, f"{b + 0.0:.6g}"]


def _small(value: float | None) -> str:
    return _NOTHING if value is None else f"{value:.1e}" if value else "0"


def _share(part: int, whole: int) -> str:
    return f"{part}/{whole} ({100 * part // whole}%)" if whole else _NOTHING
