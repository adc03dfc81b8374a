"""The flags that compare, record and check share, and what they stand for."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from dualsvm._util.progress import showing_progress
from dualsvm.cli.messages import warn
from dualsvm.cli.options import flag, raw_options
from dualsvm.errors import InputError
from dualsvm.estimators.distributed import on_cluster
from dualsvm.storage.atomic import check_writable, write_text

if TYPE_CHECKING:
    from dualsvm.comparison.gate.cases import Case
    from dualsvm.comparison.plan import Plan
    from dualsvm.comparison.results import Report


_flag = functools.partial(flag, panel="Comparison")
_output = functools.partial(flag, panel="Output")

Json = Annotated[bool, _output("--json", "", "Print one JSON document in place of the tables.")]
_BACKENDS_HELP = "Names such as scs,osqp,osqp:loose; or all. Default: osqp, clarabel, gurobi, scs, if usable."


@dataclass(frozen=True)
class ComparisonFlags:
    """How to compare, and where the report goes."""

    backends: Annotated[list[str] | None, _flag("--backends", "A,B", _BACKENDS_HELP)] = None
    option: Annotated[
        list[str] | None, _flag("--option", "BACKEND.KEY=VALUE", "A solver's own option. Repeatable.")
    ] = None
    tol: Annotated[
        float | None, _flag("--tol", "T", "The gap that each raw answer must prove. Default: 1e-6.")
    ] = None
    match_tol: Annotated[
        float | None, _flag("--match-tol", "T", "How closely refined answers must match. Default: 1e-8.")
    ] = None
    strict: Annotated[bool, _flag("--strict", "", "Count the verdict 'equivalent' as a failure.")] = False
    single_call: Annotated[
        bool, _flag("--single-call", "", "Call each backend once, on the whole program.")
    ] = False
    time_limit: Annotated[
        float | None, _flag("--time-limit", "S", "Seconds for each solve. Default: 60.")
    ] = None
    repeat: Annotated[
        int | None, _flag("--repeat", "N", "Run each solve N times, and report the median time.")
    ] = None
    isolate: Annotated[
        bool | None,
        _flag(
            "--isolate/--no-isolate",
            "",
            "Survive a solver that crashes or hangs. Default: for suites and check.",
        ),
    ] = None
    jobs: Annotated[int | None, _flag("--jobs", "N", "Solves to run at once; -1 for all cores.")] = None
    scheduler: Annotated[str | None, _flag("--scheduler", "ADDRESS", "Solve on this Dask cluster.")] = None
    as_json: Json = False
    details: Annotated[bool, _output("--details", "", "Show every problem's table, however many.")] = False
    junit: Annotated[Path | None, _output("--junit", "FILE", "Also write JUnit XML.")] = None
    markdown: Annotated[Path | None, _output("--markdown", "FILE", "Also write a Markdown summary.")] = None
    html: Annotated[Path | None, _output("--html", "FILE", "Also write a self-contained web page.")] = None
    csv: Annotated[
        Path | None, _output("--csv", "FILE", "Also write a row for each problem and backend.")
    ] = None

    def plan_fields(self, is_suite: bool) -> dict[str, Any]:
        """The fields of a ``Plan`` that the user set. A suite is isolated unless a cluster runs it."""
        if self.isolate and self.scheduler is not None:
            raise InputError("--isolate solves on this machine, and --scheduler on a cluster. Leave out one.")
        given = {
            "backends": ",".join(self.backends) if self.backends else None,
            "options": raw_options(self.option or []),
            "tol": self.tol,
            "match_tol": self.match_tol,
            "strict": self.strict,
            "single_call": self.single_call or None,
            "time_limit": self.time_limit,
            "n_jobs": self.jobs,
            "repeat": self.repeat,
            "isolate": is_suite and self.scheduler is None if self.isolate is None else self.isolate,
        }
        return {name: value for name, value in given.items() if value is not None}

    def run(self, cases: Sequence[Case], plan: Plan) -> tuple[Report, Iterator[str]]:
        """Compare, on the cluster if there is one. Gives the report, and the fingerprint of each case's data.

        After Ctrl-C, the report holds what had finished, and ``emit`` ends the command.
        """
        from dualsvm.comparison.gate.cases import load_cases
        from dualsvm.comparison.gate.fingerprint import fingerprint
        from dualsvm.comparison.runner import Interrupted, compare_studies

        studies, datasets = load_cases(cases, warn)
        try:
            with on_cluster(self.scheduler), showing_progress() as show:
                report = compare_studies(studies, plan, show)
        except Interrupted as stop:
            report = stop.report
        return report, map(fingerprint, datasets)

    def check_outputs(self, source: Path, cases: Sequence[Case], *more: Path) -> None:
        """Refuse now, before any long work, a file that cannot be written or that would replace another."""
        read = [source, *(case.data for case in cases)]
        taken = {path.resolve() for path in read if isinstance(path, Path)}
        for path in filter(None, (self.junit, self.markdown, self.html, self.csv, *more)):
            check_writable(path)
            if path.resolve() in taken:
                raise InputError(
                    f"Cannot write {path}: this command also reads or writes it. Choose another name."
                )
            taken.add(path.resolve())

    def emit(self, report: Report) -> None:
        from dualsvm.report import html, junit, markdown, spreadsheet, terminal

        # The files come first, so that a reader who closes the pipe early does not lose them.
        if self.junit:
            write_text(self.junit, junit.junit(report))
        if self.markdown:
            write_text(self.markdown, markdown.markdown(report, self.details))
        if self.html:
            write_text(self.html, html.page(report))
        if self.csv:
            write_text(self.csv, spreadsheet.spreadsheet(report))
        if self.as_json:
            terminal.show_json(report.to_dict())
        else:
            terminal.show([*report.body(self.details), report.conclusion()])
        if report.interrupted:
            raise KeyboardInterrupt


def with_comparison_flags(command: Callable[..., None]) -> Callable[..., None]:
    """``command`` with its parameter ``flags`` replaced by the flags of ``ComparisonFlags``."""
    fields = inspect.signature(ComparisonFlags, eval_str=True).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "flags"]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(flags=ComparisonFlags(**{name: arguments.pop(name) for name in fields}), **arguments)

    run.__signature__ = inspect.Signature([*own, *fields.values()])  # type: ignore[attr-defined]
    return run
