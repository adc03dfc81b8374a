"""``dualsvm compare``."""

from pathlib import Path
from typing import Annotated

import typer

from dualsvm.cli.comparing import ComparisonFlags, with_comparison_flags
from dualsvm.cli.options import DATA_HELP, flag
from dualsvm.data.options import DataOptions
from dualsvm.errors import InputError
from dualsvm.estimators.options import ModelOptions


@with_comparison_flags
def compare(
    flags: ComparisonFlags,
    model: ModelOptions,
    reading: DataOptions,
    data: Annotated[
        str | None,
        typer.Argument(
            metavar="DATA", help=f"{DATA_HELP} Or a SUITE.toml. Default: the worked example, C=1000."
        ),
    ] = None,
    suite: Annotated[bool, flag("--suite", "", "Run the built-in suite, and rank the backends.")] = False,
) -> None:
    """Solve one SVM on several backends, and check that they agree.

    Exits with 0 if they agree, 1 if they disagree, 2 for bad input or no solution, 3 if too few ran.
    """
    from dualsvm.comparison.plan import Plan
    from dualsvm.gate.suites import BUILTIN_SUITE, cases_from, is_suite

    if suite and data is not None:
        raise InputError("--suite runs the built-in suite, so it takes no DATA. Leave out one of the two.")
    plan = Plan(**flags.plan_fields(suite or is_suite(data)))
    cases = cases_from(str(BUILTIN_SUITE) if suite else data, reading, model)
    flags.check_outputs(Path(data or ""), cases)
    report, _ = flags.run(cases, plan)
    flags.emit(report)
    raise typer.Exit(report.exit_code)
