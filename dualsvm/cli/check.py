"""``dualsvm check``."""

from pathlib import Path
from typing import Annotated

import typer

from dualsvm.cli.comparing import ComparisonFlags, with_comparison_flags
from dualsvm.errors import InputError


@with_comparison_flags
def check(
    flags: ComparisonFlags,
    path: Annotated[Path, typer.Argument(metavar="BASELINE.json", help="A file from dualsvm record.")],
    max_slowdown: Annotated[
        float | None,
        typer.Option(
            metavar="FACTOR", help="Fail if a backend's total time grows by more. Default: no limit."
        ),
    ] = None,
    max_iterations: Annotated[
        float | None,
        typer.Option(metavar="RATIO", help="Fail if a backend's iterations grow by more. Default: no limit."),
    ] = None,
) -> None:
    """Solve a baseline's problems again, and fail if an answer has changed.

    The backends, tolerances and options default to the recorded ones.

    Exits with 0 for no drift, 1 for drift or changed data, 2 for bad input, 3 if a backend is missing.
    """
    from dualsvm.comparison.gate.baseline import read_baseline, suite_edits
    from dualsvm.comparison.gate.check import against_baseline

    if max_slowdown is not None and not max_slowdown >= 1:
        raise InputError(f"--max-slowdown is a factor, 1 or more, not {max_slowdown:g}.")
    baseline, cases = read_baseline(path)
    baseline.check_iteration_ratio(max_iterations)
    flags.check_outputs(path, cases)
    report, fingerprints = flags.run(cases, baseline.plan(**flags.plan_fields(is_suite=True)))
    edits = suite_edits(baseline, cases, path)
    checked = against_baseline(baseline, fingerprints, report, max_slowdown, max_iterations, edits)
    flags.emit(checked)
    raise typer.Exit(checked.exit_code)
