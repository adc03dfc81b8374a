"""``dualsvm record``."""

from pathlib import Path
from typing import Annotated

import typer

from dualsvm.cli.comparing import ComparisonFlags, with_comparison_flags
from dualsvm.cli.messages import BAD_ANSWER, UNAVAILABLE, say, warn
from dualsvm.cli.options import DATA_HELP
from dualsvm.data.options import DataOptions
from dualsvm.data.words import counted
from dualsvm.estimators.options import ModelOptions


@with_comparison_flags
def record(
    flags: ComparisonFlags,
    model: ModelOptions,
    reading: DataOptions,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="BASELINE.json", help="The file to write.")
    ],
    data: Annotated[
        str | None,
        typer.Argument(metavar="DATA", help=f"{DATA_HELP} Or a SUITE.toml. Default: the built-in suite."),
    ] = None,
) -> None:
    """Compare the backends, and store the answers as a baseline for dualsvm check.

    Writes nothing if they disagree (exit 1) or too few ran (exit 3).
    """
    from dualsvm.comparison.gate.baseline import is_storable, unrecordable, write_baseline
    from dualsvm.comparison.gate.suites import BUILTIN_SUITE, cases_from, is_suite
    from dualsvm.comparison.plan import Plan

    source = str(BUILTIN_SUITE) if data is None else data
    plan = Plan(**flags.plan_fields(is_suite(source)))
    cases = cases_from(source, reading, model)
    flags.check_outputs(Path(data or ""), cases, output)
    for backend, options in plan.options.items():
        for key in (key for key, value in options.items() if not is_storable(value)):
            warn(
                f"A baseline stores only numbers, true and false. Give --option {backend}.{key} to check too."
            )

    report, fingerprints = flags.run(cases, plan)
    refused = unrecordable(report)
    if not (refused or report.interrupted):
        definitions = [case.to_dict(output.resolve().parent) for case in cases]
        write_baseline(output, definitions, fingerprints, report, Path(source) if is_suite(source) else None)
    flags.emit(report)
    if refused:
        say(f"error: Nothing was recorded, because the verdict on {refused[0].name} is {refused[0].verdict}.")
        raise typer.Exit(UNAVAILABLE if refused[0].verdict == "incomplete" else BAD_ANSWER)
    say(f"Recorded {counted(len(report.problems), 'problem')} in {output}.")
