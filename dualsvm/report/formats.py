"""A comparison's report as HTML, Markdown, JUnit XML or CSV."""

import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple
from xml.etree import ElementTree

import jinja2
from markupsafe import Markup

from dualsvm.comparison.auditing import Audit
from dualsvm.comparison.document import TONES, Block, Heading, Paragraph, csv_text, plain_text
from dualsvm.comparison.results import Report, details, duration
from dualsvm.data.words import printable
from dualsvm.report import charts

_MOST_DRAWN = 60
"""Past this many problems, charts for all of them would make the page slow to open."""
_FEWEST_PROFILED = 10
"""A performance profile of fewer problems is a few steps of noise."""


def page(report: Report) -> str:
    """The verdict, a grid of problems by backends, a summary, and each problem's table and charts, the worst first."""
    environment = jinja2.Environment(autoescape=True, finalize=_visible)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    sections = [
        (problem, details(problem), charts.of_problem(problem) if place < _MOST_DRAWN else [])
        for place, problem in enumerate(report.worst_first())
    ]
    overall = charts.performance_profiles(report.problems) if len(report.problems) >= _FEWEST_PROFILED else []
    if report.is_summarised and (scatter := charts.time_against_accuracy(report.problems)):
        overall.append(scatter)
    backends = list(dict.fromkeys(name for problem in report.problems for name in problem.backends))
    template.globals.update(duration=duration, tones=TONES, frame=charts.FRAME, most_drawn=_MOST_DRAWN)
    return template.render(report=report, backends=backends, sections=sections, overall=overall)


def _visible(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#!@]|^[-+=](?!\d)|:(?=\S)|(?<=www)\.")
"""What could start emphasis, a link, HTML, a formula, an emoji, a list or a new cell."""
_NUMBERED = re.compile(r"^(\d+)([.)](?: |$))")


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


class _Case(NamedTuple):
    """A JUnit test case. It fails if it has ``faults``, and ``details`` are then shown beneath them."""

    name: str
    faults: list[str]
    details: str
    seconds: float = 0.0


def junit(report: Report) -> str:
    """A problem is a failure exactly when it keeps the command from exiting with 0."""
    cases = []
    for problem in report.problems:
        faults, seconds = report.faults(problem), sum(run.seconds or 0.0 for run in problem.backends.values())
        cases.append(_Case(problem.name, faults, plain_text(details(problem)) if faults else "", seconds))
    return _suite(cases, report.versions)


def audit_junit(result: Audit, name: str) -> str:
    """One test case, which fails unless the model is certified."""
    return _suite([_Case(name, [] if result.certified else [str(result.reason)], str(result))], {})


def _suite(cases: Sequence[_Case], versions: Mapping[str, str]) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="dualsvm")
    properties = ElementTree.SubElement(suite, "properties")
    for name, version in versions.items():
        ElementTree.SubElement(properties, "property", name=name, value=printable(version))
    for case in cases:
        element = ElementTree.SubElement(
            suite, "testcase", classname="dualsvm", name=printable(case.name), time=f"{case.seconds:.3f}"
        )
        if faults := [printable(fault) for fault in case.faults]:
            failure = ElementTree.SubElement(element, "failure", message=faults[0])
            failure.text = "\n".join([*faults, "", case.details])
    failures, total = sum(bool(case.faults) for case in cases), sum(case.seconds for case in cases)
    root.attrib.update(tests=str(len(cases)), failures=str(failures), errors="0", time=f"{total:.3f}")
    suite.attrib.update(root.attrib, skipped="0")
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True), "utf-8") + "\n"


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
