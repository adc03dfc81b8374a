"""``dualsvm export-problem``."""

from pathlib import Path
from typing import Annotated

import typer

from dualsvm._util.progress import showing_progress
from dualsvm.cli.messages import BAD_ANSWER, say, warn
from dualsvm.cli.options import DATA_HELP
from dualsvm.data.options import DataOptions
from dualsvm.errors import BackendError, InfeasibleError
from dualsvm.estimators.options import ModelOptions
from dualsvm.storage.atomic import check_apart, check_writable


def export_problem(
    model: ModelOptions,
    reading: DataOptions,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The .qps, .mps or .npz file to write.")
    ],
    data: Annotated[
        str | None,
        typer.Argument(
            metavar="DATA", help=f"{DATA_HELP} Or a SUITE.toml. Default: the worked example, C=1000."
        ),
    ] = None,
) -> None:
    """Write the quadratic program for another solver, with its certified optimum.

    Several problems get numbered files. Exits with 1 if an optimum could not be certified.
    """
    from dualsvm.comparison.gate.cases import load_cases
    from dualsvm.comparison.gate.suites import cases_from
    from dualsvm.comparison.plan import DEFAULT_TIME_LIMIT
    from dualsvm.comparison.problem_report import named_problems
    from dualsvm.comparison.program_files import check_exportable, export_program
    from dualsvm.steps import Settings, solve

    settings = Settings(time_limit=DEFAULT_TIME_LIMIT)
    studies, _ = load_cases(cases_from(data, reading, model), warn)
    problems = [each for study in studies for each in named_problems(study)]
    numbered = (
        output.parent / f"{output.stem}-{number}{output.suffix}" for number in range(1, len(problems) + 1)
    )
    files = dict(zip(numbered if len(problems) > 1 else [output], problems, strict=True))
    for path, named in files.items():
        check_exportable(named.problem.program, path)
        check_apart(data or "", path)
        check_writable(path)

    code = 0
    for path, named in files.items():
        result, failure = None, None
        try:
            with showing_progress():
                result = solve(named.problem.program, settings)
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
