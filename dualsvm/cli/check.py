"""``dualsvm check``."""

from pathlib import Path
from typing import Annotated

import typer

from dualsvm.cli.comparing import Shared, with_shared_flags
from dualsvm.errors import InputError


@with_shared_flags
def check(
    shared: Shared,
    path: Annotated[Path, typer.Argument(metavar="BASELINE.json", help="A file from dualsvm record.")],
    max_slowdown: Annotated[
        float | None,
        typer.Option(
            metavar="FACTOR", help="Fail if a backend's total time grows by more. Default: no limit."
        ),
    ] = None,
) -> None:
    """Solve a baseline's problems again, and fail if an answer has changed.

    The backends, tolerances and options default to the recorded ones.

    Exits with 0 for no drift, 1 for drift or changed data, 2 for bad input, 3 if a backend is missing.
    """
    from dualsvm.gate.baseline import Baseline
    from dualsvm.gate.cases import fingerprint
    from dualsvm.gate.check import against_baseline

    if max_slowdown is not None and not max_slowdown >= 1:
        raise InputError(f"--max-slowdown is a factor, 1 or more, not {max_slowdown:g}.")
    baseline = Baseline.load(path)
    cases = [each.case for each in baseline.cases]
    shared.check_outputs(path, cases)
    report, datasets = shared.run(cases, baseline.plan(**shared.plan_fields()))
    checked = against_baseline(baseline, list(map(fingerprint, datasets)), report, max_slowdown)
    shared.emit(checked)
    raise typer.Exit(checked.exit_code)
