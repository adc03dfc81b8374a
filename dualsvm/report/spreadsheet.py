"""A report as CSV: a row for each problem and backend."""

from dualsvm.comparison.document import csv_text
from dualsvm.comparison.results import Report

_FIGURES = (
    "status", "version", "seconds", "seconds_min", "seconds_max", "solver_seconds", "runs", "calls", "iterations",
    "first_gap", "raw_gap", "raw_violation", "gap", "objective", "b", "claims_success", "default_accuracy",
    "reason",
)  # fmt: skip


def spreadsheet(report: Report) -> str:
    """The columns after ``backend`` are keys of a backend's JSON."""
    rows = [
        [problem.name, len(problem.problem.program), problem.verdict, name, *map(figures.get, _FIGURES)]
        for problem in report.problems
        for name, outcome in problem.backends.items()
        for figures in [outcome.to_dict(problem.problem)]
    ]
    return csv_text([["problem", "variables", "verdict", "backend", *_FIGURES], *rows])
