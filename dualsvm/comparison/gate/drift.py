"""What has changed between a baseline and a new comparison, beyond what rounding explains."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from dualsvm.comparison.gate.recorded import DIGITS, RecordedAnswer, RecordedProblem
from dualsvm.comparison.outcome import Outcome
from dualsvm.comparison.plan import Plan
from dualsvm.comparison.problem_report import ProblemReport
from dualsvm.comparison.verdicts import rounding_reach, weight_gap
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
        quantity: objective, alpha, w, b, verdict, status, seconds, iterations, model or data.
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


def problem_findings(then: RecordedProblem, now: ProblemReport, plan: Plan) -> Iterator[Finding]:
    """Everything that is worse or different about one problem, on unchanged data."""
    absent = [
        run for name, run in now.backends.items() if not run.ran and name in (*plan.named, *then.backends)
    ]
    for run in absent:
        remedy = "" if run.interrupted else "; leave it out of --backends to check without it"
        change = f"unavailable ({run.reason}){remedy}"
        yield Finding("incomplete", now.name, run.backend, "status", change)
    if now.verdict == "incomplete" and not absent:
        yield Finding("incomplete", now.name, None, "verdict", now.reason)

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

    for run in now.backends.values():
        if then.answer and run.status == "ok":
            for quantity, moved, allowed, values in _movements(then.answer, now, run, plan.match_tol):
                if not moved <= allowed:
                    change = f"{values}moved by {moved:.1e}, above {allowed:.1e}"
                    yield Finding("drift", now.name, run.backend, quantity, change, moved, allowed)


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
