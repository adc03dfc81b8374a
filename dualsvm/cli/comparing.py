"""The commands that check solvers and models: compare, fuzz, record, check, audit, export-problem and backends."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

import typer

import dualsvm
from dualsvm.cli.cluster import on_cluster
from dualsvm.cli.messages import BAD_ANSWER, UNAVAILABLE, say, show, showing_progress, warn
from dualsvm.cli.options import DATA_HELP, FLAGS, JSON, ModelFile, flag, raw_options
from dualsvm.data.options import DataOptions, FormatOptions
from dualsvm.data.words import counted
from dualsvm.errors import BackendError, InfeasibleError, InputError
from dualsvm.selection.options import ModelOptions
from dualsvm.storage.atomic import check_writable, write_text

if TYPE_CHECKING:
    from dualsvm.comparison.gate.suites import Case
    from dualsvm.comparison.plan import Plan, Study
    from dualsvm.comparison.results import Report


T = TypeVar("T")

_flag = functools.partial(flag, panel="Comparison")
_SHRINK = flag("--shrink", "DIR", "Write a small case and a script for each fault.", panel="Output")


def _data(others: str) -> Any:
    """The DATA argument, whose help ends with the ``others`` that a command accepts in place of a data file."""
    return typer.Argument(metavar="DATA", help=f"{DATA_HELP} Or {others}.")


@dataclass(frozen=True)
class ComparisonFlags:
    """How to compare, and where the report goes. ``flags.toml`` says what each flag means."""

    backends: list[str] | None = None
    option: list[str] | None = None
    tol: float | None = None
    match_tol: float | None = None
    strict: bool = False
    single_call: bool = False
    as_given: bool = False
    time_limit: float | None = None
    repeat: int | None = None
    isolate: bool | None = None
    jobs: int | None = None
    scheduler: str | None = None
    json: bool = False
    details: bool = False
    junit: Path | None = None
    markdown: Path | None = None
    html: Path | None = None
    csv: Path | None = None

    def plan_fields(self, is_suite: bool) -> dict[str, Any]:
        """The settings that the user gave, as keyword arguments of the comparison's ``Plan``.

        If ``is_suite``, ``isolate`` (solving in separate processes) is on by default, unless there is a
        ``--scheduler``.
        """
        if self.isolate and self.scheduler is not None:
            raise InputError("--isolate solves on this machine, and --scheduler on a cluster. Leave out one.")
        same = ("tol", "match_tol", "strict", "single_call", "as_given", "time_limit", "repeat")
        given = {name: getattr(self, name) for name in same} | {"n_jobs": self.jobs}
        given["backends"] = ",".join(self.backends) if self.backends else None
        given["isolate"] = is_suite and self.scheduler is None if self.isolate is None else self.isolate
        given["options"] = raw_options(self.option or [])
        return {name: value for name, value in given.items() if value is not None and value is not False}

    def run(self, studies: Sequence["Study"], plan: "Plan") -> "Report":
        """Compare the backends on each of ``studies`` (a model with its data), on the ``--scheduler`` cluster if any.

        After Ctrl-C this returns a report of what had finished. ``emit`` prints that, and then ends the command.
        """
        from dualsvm.comparison.runner import compare_studies

        with on_cluster(self.scheduler):
            return _reported(lambda status: compare_studies(studies, plan, status))

    def check_outputs(self, source: Path, cases: Sequence["Case"], *more: Path) -> None:
        """Before any long work, refuse an output file that cannot be written, or would replace an input or output.

        The inputs are ``source`` and the data files of ``cases``. The outputs are the report files and ``more``.
        """
        read = [source, *(case.data for case in cases)]
        taken = {path.resolve() for path in read if isinstance(path, Path)}
        for path in filter(None, (self.junit, self.markdown, self.html, self.csv, *more)):
            check_writable(path)
            if path.resolve() in taken:
                raise InputError(f"This command also reads or writes {path}. Choose another name.")
            taken.add(path.resolve())

    def emit(self, report: "Report") -> None:
        """Write the report files and print the report. If it was cut short by Ctrl-C, raise ``KeyboardInterrupt``."""
        from dualsvm.report import formats

        # The files come first, so that a reader who closes the pipe early does not lose them.
        markdown = functools.partial(formats.markdown, everything=self.details)
        renderers: list[Callable[..., str]] = [formats.junit, markdown, formats.page, formats.spreadsheet]
        for path, render in zip((self.junit, self.markdown, self.html, self.csv), renderers, strict=True):
            if path:
                write_text(path, render(report))
        show(report.to_dict() if self.json else [*report.body(self.details), report.conclusion()])
        if report.interrupted:
            raise KeyboardInterrupt


def compare(
    flags: ComparisonFlags,
    model: ModelOptions,
    reading: DataOptions,
    data: Annotated[str | None, _data("a SUITE.toml or an exported program. Default: the example")] = None,
    suite: bool = flag("--suite", "", "Run the built-in suite, and rank the backends.", False),
    folder: Path | None = _SHRINK,
) -> None:
    """Solve one SVM on several backends, and check that they and the default fit agree.

    Exits with 0 if they agree, 1 if they disagree, 2 for bad input or no solution, 3 if too few ran or finished.
    """
    from dualsvm.comparison import program_files
    from dualsvm.comparison.gate import suites
    from dualsvm.comparison.plan import Plan, Study

    if suite and data is not None:
        raise InputError("--suite runs the built-in suite, so it takes no DATA. Leave out one of the two.")
    plan, source = Plan(**flags.plan_fields(suite or suites.is_suite(data))), Path(data or "")
    _check_folder(folder)
    if not program_files.is_program_file(data):
        cases = suites.cases_from(str(suites.BUILTIN_SUITE) if suite else data, reading, model)
        flags.check_outputs(source, cases)
        studies = suites.load_cases(cases, warn)
    elif (reading, model) == (DataOptions(), ModelOptions()):
        flags.check_outputs(source, [])
        studies = [Study(source.name, None, None, program=program_files.read_program(source))]
    else:
        raise InputError(f"{data} holds a whole program. Leave out the model and data options.")
    flags.emit(report := flags.run(studies, plan))
    _shrink(report, folder)
    raise typer.Exit(report.exit_code)


def fuzz(
    backends: list[str] = _flag("--backends", "A,B", "Names such as scs,osqp,osqp:loose; or all.", ...),
    seconds: float = _flag("--seconds", "S", "Start no program after this long. Default: 60.", 60),
    seed: int = _flag("--seed", "N", "The seed of the first program. Default: 0.", 0),
    programs: int | None = _flag("--programs", "N", "Stop after this many programs."),
    option: list[str] | None = _flag("--option", *FLAGS["Comparison"]["option"]),
    folder: Path | None = _SHRINK,
    as_json: bool = JSON,
) -> None:
    """Look for a solver's false claims of success, on random programs.

    Exits with 0 if there are none, 1 if there are any, 2 for bad input, 3 if a backend is unavailable.
    """
    _check_folder(folder)
    more: dict[str, Any] = {"programs": programs, "options": raw_options(option or [])}
    names = ",".join(backends)
    report = _reported(lambda status: dualsvm.fuzz(names, seconds, seed, progress=status, **more))
    show(report.to_dict() if as_json else report.blocks())
    if report.interrupted:
        raise KeyboardInterrupt
    _shrink(report, folder)
    raise typer.Exit(0 if report.ok else BAD_ANSWER)


def _reported(work: Callable[[Callable[[str], None]], T]) -> T:
    """Call ``work`` with a function that shows its progress, and return its result, or its report so far on Ctrl-C."""
    from dualsvm.backends.quiet import stdout_to_stderr
    from dualsvm.comparison.runner import Interrupted

    try:
        with showing_progress() as status, stdout_to_stderr():
            return work(status)
    except Interrupted as stop:
        return cast(T, stop.report)


def _shrink(report: Any, folder: Path | None) -> None:
    """For ``--shrink``: write to ``folder`` a small case and a script that reproduce each fault in ``report``."""
    if folder:
        lines = _reported(lambda status: dualsvm.shrink(report, folder, status))
        for line in lines or ["No backend is blamed, so there is nothing to shrink."]:
            say(line)


def _check_folder(folder: Path | None) -> None:
    if folder:
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        if not nearest.is_dir():
            raise InputError(f"--shrink takes a folder, and {nearest} is a file. Choose another name.")
        check_writable(nearest / "case.qps")


def record(
    flags: ComparisonFlags,
    model: ModelOptions,
    reading: DataOptions,
    output: Path = flag("-o --output", "FILE", "The baseline to write.", ...),
    data: Annotated[str | None, _data("a SUITE.toml. Default: the built-in suite")] = None,
) -> None:
    """Compare the backends, and store the answers as a baseline for dualsvm check.

    Writes nothing if they disagree (exit 1) or too few ran or finished (exit 3).
    """
    from dualsvm.comparison.gate.baseline import is_storable, unrecordable, write_baseline
    from dualsvm.comparison.gate.suites import BUILTIN_SUITE, cases_from, is_suite, load_cases
    from dualsvm.comparison.plan import Plan

    source = str(BUILTIN_SUITE) if data is None else data
    plan = Plan(**flags.plan_fields(is_suite(source)))
    cases = cases_from(source, reading, model)
    flags.check_outputs(Path(data or ""), cases, output)
    for backend, options in plan.options.items():
        for key in (key for key, value in options.items() if not is_storable(value)):
            warn(f"A baseline stores no text as an option. Give --option {backend}.{key} to check too.")

    report = flags.run(load_cases(cases, warn), plan)
    refused = unrecordable(report)
    if not (refused or report.interrupted):
        definitions = [case.to_dict(output.resolve().parent) for case in cases]
        write_baseline(output, definitions, report, Path(source) if is_suite(source) else None)
    flags.emit(report)
    if refused:
        say(f"error: Nothing was recorded, because the verdict on {refused[0].name} is {refused[0].verdict}.")
        raise typer.Exit(UNAVAILABLE if refused[0].verdict == "incomplete" else BAD_ANSWER)
    say(f"Recorded {counted(len(report.problems), 'problem')} in {output}.")


def check(
    flags: ComparisonFlags,
    path: Annotated[Path, typer.Argument(metavar="BASELINE.json", help="A file from dualsvm record.")],
    max_slowdown: float | None = flag("--max-slowdown", "FACTOR", "Fail if a total time grows by more."),
    max_iterations: float | None = flag("--max-iterations", "RATIO", "Fail if iterations grow by more."),
) -> None:
    """Solve a baseline's problems again, and fail if an answer has changed.

    The backends, tolerances and options default to the recorded ones.

    Exits with 0 for no drift, 1 for drift or changed data, 2 for bad input, 3 if a backend is missing or timed out.
    """
    from dualsvm.comparison.gate.baseline import read_baseline, suite_edits
    from dualsvm.comparison.gate.check import against_baseline
    from dualsvm.comparison.gate.suites import load_cases

    if max_slowdown is not None and not max_slowdown >= 1:
        raise InputError(f"--max-slowdown is a factor, 1 or more, not {max_slowdown:g}.")
    baseline, cases = read_baseline(path)
    baseline.check_iteration_ratio(max_iterations)
    flags.check_outputs(path, cases)
    report = flags.run(load_cases(cases, warn), baseline.plan(**flags.plan_fields(is_suite=True)))
    checked = against_baseline(baseline, report, max_slowdown, max_iterations)
    flags.emit(replace(checked, suite_edits=suite_edits(baseline, cases, path)))
    raise typer.Exit(checked.exit_code)


def audit(
    model: ModelFile,
    data: Annotated[str, typer.Argument(metavar="DATA", help="The file that it was trained on.")],
    reading: FormatOptions,
    C: float | None = flag("-C", "C", "svm-train's -c."),
    nu: float | None = flag("--nu", "X", "svm-train's -n."),
    epsilon: float | None = flag("--epsilon", "X", "svm-train's -p."),
    class_weight: str | None = flag("--class-weight", "LABEL=W,...", "svm-train's -w."),
    weights: str | None = flag("--weights", "COLUMN", "Default: as in dualsvm fit."),
    tol: float = flag("--tol", "T", "The relative gap and breach to allow. Default: 0.01.", 1e-2),
    time_limit: float = flag("--time-limit", "S", "Seconds to find the optimum. Default: 60.", 60),
    as_json: bool = JSON,
    junit: str | None = flag("--junit", "FILE", "Also write JUnit XML."),
) -> None:
    """Check that a model is optimal for its training data. Exits with 1 if it is not."""
    from dualsvm.comparison.auditing import audit_file
    from dualsvm.report.formats import audit_junit

    if junit is not None:
        check_writable(junit, model, data)
    given: dict[str, Any] = {"C": C, "nu": nu, "epsilon": epsilon, "tol": tol, "time_limit": time_limit}
    given |= {"class_weight": class_weight, "weights": weights}
    with showing_progress():
        result = audit_file(dualsvm.read_model(model), data, reading, **given)
    if junit is not None:
        write_text(junit, audit_junit(result, f"{model} on {data}"))
    show(result.to_dict() if as_json else result.blocks())
    raise typer.Exit(0 if result.certified else BAD_ANSWER)


def export_problem(
    model: ModelOptions,
    reading: DataOptions,
    output: Path = flag("-o --output", "FILE", "A .qps, .mps or .npz.", ...),
    data: Annotated[str | None, _data("a SUITE.toml. Default: the worked example, C=1000")] = None,
) -> None:
    """Write the quadratic program for another solver, with its certified optimum.

    Several problems get numbered files. Exits with 1 if an optimum could not be certified.
    """
    from dualsvm.comparison.gate.suites import cases_from, load_cases
    from dualsvm.comparison.plan import DEFAULT_TIME_LIMIT
    from dualsvm.comparison.program_files import check_exportable, export_program
    from dualsvm.comparison.verdicts import named_problems
    from dualsvm.steps import Settings, solve

    studies = load_cases(cases_from(data, reading, model), warn)
    problems = [each for study in studies for each in named_problems(study)]
    numbered = (output.with_stem(f"{output.stem}-{number + 1}") for number in range(len(problems)))
    files = dict(zip(numbered if len(problems) > 1 else [output], problems, strict=True))
    for path, named in files.items():
        check_exportable(named.problem.program, path)
        check_writable(path, data or "")

    code = 0
    for path, named in files.items():
        result, failure = None, None
        try:
            with showing_progress():
                result = solve(named.problem.program, Settings(time_limit=DEFAULT_TIME_LIMIT))
            found, failure = f"optimum {-result.certificate.dual + 0.0:.10g}", result.certificate.reason
        except InfeasibleError:
            found = "no solution"
        except BackendError as error:
            failure = str(error).removesuffix(".")
        if failure:
            found, code = f"no certified optimum ({failure})", BAD_ANSWER
        export_program(named.problem.program, path, result, named.name)
        say(f"Wrote {path}: {named.name}; {found}.")
    raise typer.Exit(code)


def backends(as_json: bool = JSON) -> None:
    """Show which backends are usable, their versions and licence limits, and how to install the rest."""
    from dualsvm.backends.table import describe_backends
    from dualsvm.comparison.results import installed

    described = describe_backends()
    document = {"format": 1, "backends": [info.to_dict() for info in described]}
    show(document if as_json else [installed(described)])
