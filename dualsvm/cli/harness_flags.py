"""The flags that compare, record and check share, and what they stand for."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dualsvm.errors import InputError
from dualsvm.files.atomic import check_writable, write_text

if TYPE_CHECKING:
    from dualsvm.harness.comparison import Progress
    from dualsvm.harness.results import Report


def _flag(spelling: str, metavar: str, help: str, panel: str = "Comparison") -> Any:
    return typer.Option(spelling, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


Backends = Annotated[
    list[str] | None,
    _flag(
        "--backends", "A,B", "Backends that must all run. Default: osqp, clarabel, gurobi and scs, if usable."
    ),
]
RawOptions = Annotated[
    list[str] | None, _flag("--option", "BACKEND.KEY=VALUE", "A solver's own option. Repeatable.")
]
Tol = Annotated[float | None, _flag("--tol", "T", "The gap that each raw answer must prove. Default: 1e-6.")]
MatchTol = Annotated[
    float | None, _flag("--match-tol", "T", "How closely refined answers must match. Default: 1e-8.")
]
Strict = Annotated[bool, _flag("--strict", "", "Count the verdict 'equivalent' as a failure.")]
TimeLimit = Annotated[float | None, _flag("--time-limit", "S", "Seconds for each solve. Default: 60.")]
Jobs = Annotated[int | None, _flag("--jobs", "N", "Solves to run at once; -1 for all cores.")]
Scheduler = Annotated[str | None, _flag("--scheduler", "ADDRESS", "Solve on this Dask cluster.")]
Json = Annotated[bool, _flag("--json", "", "Print one JSON document in place of the tables.", "Output")]
Details = Annotated[bool, _flag("--details", "", "Show every problem's table, however many.", "Output")]
Junit = Annotated[Path | None, _flag("--junit", "FILE", "Also write JUnit XML.", "Output")]
Markdown = Annotated[Path | None, _flag("--markdown", "FILE", "Also write a Markdown summary.", "Output")]
Html = Annotated[Path | None, _flag("--html", "FILE", "Also write a self-contained web page.", "Output")]


def plan_fields(backends: list[str] | None, option: list[str] | None, **others: Any) -> dict[str, Any]:
    """The fields of a ``Plan`` that the user set."""
    options: dict[str, dict[str, Any]] = {}
    for text in option or []:
        name, equals, value = text.partition("=")
        backend, _, key = name.strip().partition(".")
        if not (backend and key and equals):
            raise InputError(f"--option takes BACKEND.KEY=VALUE, such as osqp.max_iter=500, not {text!r}.")
        options.setdefault(backend.lower(), {})[key] = _option_value(value.strip())
    given = {"backends": ",".join(backends) if backends else None, "options": options, **others}
    return {name: value for name, value in given.items() if value is not None}


def _option_value(text: str) -> Any:
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    return json.loads(text.lower()) if text.lower() in ("true", "false") else text


@contextmanager
def solving(scheduler: str | None) -> Iterator[Progress]:
    """Show progress, and use the cluster if there is one."""
    from dualsvm.report.terminal import showing_progress

    with ExitStack() as stack:
        if scheduler is not None:
            from dualsvm.distributed.cluster import on_cluster

            stack.enter_context(on_cluster(scheduler))
        yield stack.enter_context(showing_progress())


@dataclass(frozen=True)
class Outputs:
    """Where a report goes."""

    as_json: bool
    details: bool
    junit: Path | None
    markdown: Path | None
    html: Path | None

    def check(self, inputs: list[Path | str], *more: Path) -> None:
        """Refuse now, before any long work, a file that cannot be written or that would replace another."""
        taken = {path.resolve() for path in inputs if isinstance(path, Path)}
        for path in filter(None, (self.junit, self.markdown, self.html, *more)):
            check_writable(path)
            if path.resolve() in taken:
                raise InputError(
                    f"Cannot write {path}: this command also reads or writes it. Choose another name."
                )
            taken.add(path.resolve())

    def emit(self, report: Report) -> None:
        from dualsvm.report import html, junit, markdown, terminal

        # The files come first, so that a reader who closes the pipe early does not lose them.
        if self.junit:
            write_text(self.junit, junit.junit(report))
        if self.markdown:
            write_text(self.markdown, markdown.markdown(report, self.details))
        if self.html:
            write_text(self.html, html.page(report))
        if self.as_json:
            terminal.show_json(report.to_dict())
        else:
            terminal.show([*report.body(self.details), report.conclusion()])
