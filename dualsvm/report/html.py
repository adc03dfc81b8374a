"""A report as one web page, with no script and nothing to fetch."""

from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from dualsvm.comparison.document import TONES
from dualsvm.comparison.results import Report
from dualsvm.comparison.tables import details
from dualsvm.data.words import printable
from dualsvm.report import charts, svg

_MOST_DRAWN = 60
"""Past this many problems, charts for all of them would make the page slow to open."""


def page(report: Report) -> str:
    """The verdict, the summary, then each problem's table and charts, the worst first."""
    environment = jinja2.Environment(autoescape=True, finalize=_visible)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    sections = [
        (problem, details(problem), charts.of_problem(problem) if place < _MOST_DRAWN else [])
        for place, problem in enumerate(report.worst_first())
    ]
    overall = charts.performance_profiles(report.problems)
    if report.is_summarised and (scatter := charts.time_against_accuracy(report.problems)):
        overall.append(scatter)
    template.globals.update(tones=TONES, frame=svg.FRAME, most_drawn=_MOST_DRAWN)
    return template.render(report=report, sections=sections, overall=overall)


def _visible(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
