"""``dualsvm compare``."""

from pathlib import Path
from typing import Annotated

import typer

from dualsvm._util.progress import showing_progress
from dualsvm.cli.comparing import ComparisonFlags, with_comparison_flags
from dualsvm.cli.messages import say
from dualsvm.cli.options import DATA_HELP, flag
from dualsvm.data.options import DataOptions
from dualsvm.errors import InputError
from dualsvm.estimators.options import ModelOptions
from dualsvm.storage.atomic import check_writable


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
    folder: Annotated[
        Path | None,
        flag("--shrink", "DIR", "Write a small case and a script for each blamed backend.", "Output"),
    ] = None,
) -> None:
    """Solve one SVM on several backends, and check that they agree.

    Exits with 0 if they agree, 1 if they disagree, 2 for bad input or no solution, 3 if too few ran.
    """
    from dualsvm.comparison.gate.suites import BUILTIN_SUITE, cases_from, is_suite
    from dualsvm.comparison.plan import Plan
    from dualsvm.comparison.shrinking import shrink

    if suite and data is not None:
        raise InputError("--suite runs the built-in suite, so it takes no DATA. Leave out one of the two.")
    plan = Plan(**flags.plan_fields(suite or is_suite(data)))
    cases = cases_from(str(BUILTIN_SUITE) if suite else data, reading, model)
    flags.check_outputs(Path(data or ""), cases)
    if folder:
        _check_folder(folder)
    report, _ = flags.run(cases, plan)
    flags.emit(report)
    if folder:
        with showing_progress() as show:
            lines = shrink(report, folder, show)
        for line in lines or ["No backend is blamed, so there is nothing to shrink."]:
            say(line)
    raise typer.Exit(report.exit_code)


def _check_folder(folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not nearest.is_dir():
        raise InputError(f"--shrink takes a folder, and {nearest} is a file. Choose another name.")
    check_writable(nearest / "case.qps")
