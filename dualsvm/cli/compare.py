"""``dualsvm compare``."""

from pathlib import Path
from typing import Annotated

import typer

from dualsvm.cli import harness_flags as flags
from dualsvm.cli.messages import warn
from dualsvm.cli.options import DATA_HELP
from dualsvm.errors import InputError
from dualsvm.estimators.options import ModelOptions
from dualsvm.files.options import DataOptions


def compare(
    model: ModelOptions,
    reading: DataOptions,
    data: Annotated[
        str | None,
        typer.Argument(
            metavar="[DATA]", help=f"{DATA_HELP} Or a SUITE.toml. Default: the worked example, C=1000."
        ),
    ] = None,
    suite: Annotated[
        bool, typer.Option("--suite", help="Run the built-in suite, and rank the backends.")
    ] = False,
    backends: flags.Backends = None,
    option: flags.RawOptions = None,
    tol: flags.Tol = None,
    match_tol: flags.MatchTol = None,
    strict: flags.Strict = False,
    time_limit: flags.TimeLimit = None,
    jobs: flags.Jobs = None,
    scheduler: flags.Scheduler = None,
    as_json: flags.Json = False,
    details: flags.Details = False,
    junit: flags.Junit = None,
    markdown: flags.Markdown = None,
    html: flags.Html = None,
) -> None:
    """Solve one SVM on several backends, and check that they agree.

    Exits with 0 if they agree, 1 if they disagree, 2 for bad input or no solution, 3 if too few ran.
    """
    from dualsvm.harness.cases import load_cases
    from dualsvm.harness.comparison import compare_studies
    from dualsvm.harness.plan import Plan
    from dualsvm.harness.suites import BUILTIN_SUITE, cases_from

    if suite and data is not None:
        raise InputError("--suite runs the built-in suite, so it takes no DATA. Leave out one of the two.")
    given = flags.plan_fields(
        backends, option, tol=tol, match_tol=match_tol, time_limit=time_limit, n_jobs=jobs
    )
    plan = Plan(**given, strict=strict)
    cases = cases_from(str(BUILTIN_SUITE) if suite else data, reading, model)
    outputs = flags.Outputs(as_json, details, junit, markdown, html)
    outputs.check([Path(data or ""), *(case.data for case in cases)])
    studies = [study for study, _ in load_cases(cases, warn)]
    with flags.solving(scheduler) as progress:
        report = compare_studies(studies, plan, progress)
    outputs.emit(report)
    raise typer.Exit(report.exit_code)
