"""A comparison's report as HTML, Markdown, JUnit XML or CSV."""

import re
from typing import Any

import jinja2
from markupsafe import Markup

from dualsvm.comparison.auditing import Audit
from dualsvm.comparison.document import TONES, Block, Heading, Paragraph, csv_text, plain_text
from dualsvm.comparison.results import Report, details, duration
from dualsvm.data.words import printable
from dualsvm.report import charts

_MOST_DRAWN = 60
"""The most problems that get charts on the HTML page, the worst first. More would make it slow to open."""
_FEWEST_PROFILED = 10
"""The fewest problems for which performance profiles are drawn. With fewer, a profile is a few steps of noise."""


def page(report: Report) -> str:
    """The report as an HTML page.

    It has the verdict, a grid of problems by backends, a summary, and each problem's table and charts, the worst first.
    """
    sections = [
        (problem, details(problem), charts.of_problem(problem) if place < _MOST_DRAWN else [])
        for place, problem in enumerate(report.worst_first())
    ]
    overall = charts.performance_profiles(report.problems) if len(report.problems) >= _FEWEST_PROFILED else []
    if report.is_summarised and (scatter := charts.time_against_accuracy(report.problems)):
        overall.append(scatter)
    backends = list(dict.fromkeys(name for problem in report.problems for name in problem.backends))
    return _render("page.html", report=report, backends=backends, sections=sections, overall=overall)


def _render(template: str, **values: Any) -> str:
    """A template of this package, filled with ``values``. Markup and control characters in them are escaped."""
    loader = jinja2.PackageLoader("dualsvm.report", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, finalize=_visible)
    environment.globals.update(duration=duration, tones=TONES, frame=charts.FRAME, most_drawn=_MOST_DRAWN)
    return environment.get_template(template).render(values)


def _visible(value: Any) -> Any:
    """A template's value with its control characters escaped, unless it is HTML that is already rendered."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#!@]|^[-+=](?!\d)|:(?=\S)|(?<=www)\.")
"""What to escape in Markdown, since it could start emphasis, a link, HTML, maths, an emoji, a list or a cell."""
_NUMBERED = re.compile(r"^(\d+)([.)](?: |$))")
"""A leading "1." or "1)", which Markdown would read as the start of a numbered list."""


def markdown(report: Report, everything: bool = False) -> str:
    """The verdict first, then what the terminal shows."""
    blocks = [report.conclusion(), *report.body(everything)]
    return "\n\n".join(["## dualsvm", *map(_block, blocks)]) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {_text(block.text)}"
    if isinstance(block, Paragraph):
        return (f"**{block.label}**: " if block.label else "") + "\n\n".join(map(_text, block.lines))
    rule = ["---:" if kind == "n" else "---" for kind in block.layout]
    rows = [list(map(_text, block.header)), rule, *(list(map(_text, row)) for row in block.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _text(text: str) -> str:
    # Leading spaces would start a block of code.
    return _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(text).lstrip()))


def junit(report: Report) -> str:
    """JUnit XML, in which a problem is a failure exactly when it keeps the command from exiting with 0."""
    cases = []
    for problem in report.problems:
        faults, seconds = report.faults(problem), sum(run.seconds or 0.0 for run in problem.backends.values())
        cases.append((problem.name, faults, plain_text(details(problem)) if faults else "", seconds))
    return _render("junit.xml", cases=cases, versions=report.versions)


def audit_junit(result: Audit, name: str) -> str:
    """JUnit XML with one test case, which fails unless the model is certified."""
    faults = [] if result.certified else [str(result.reason)]
    return _render("junit.xml", cases=[(name, faults, str(result), 0.0)], versions={})


_FIGURES = (
    "status", "version", "seconds", "seconds_min", "seconds_max", "solver_seconds", "runs", "calls", "iterations",
    "first_gap", "raw_gap", "raw_violation", "gap", "objective", "b", "claims_success", "default_accuracy",
    "reason",
)  # fmt: skip


def spreadsheet(report: Report) -> str:
    """CSV with a row for each problem and backend. The columns after ``backend`` are named as in the JSON report."""
    rows = [
        [problem.name, len(problem.problem.program), problem.verdict, name, *map(figures.get, _FIGURES)]
        for problem in report.problems
        for name, outcome in problem.backends.items()
        for figures in [outcome.to_dict(problem.problem)]
    ]
    return csv_text([["problem", "variables", "verdict", "backend", *_FIGURES], *rows])
