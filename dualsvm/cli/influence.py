"""``dualsvm influence``."""

from typing import Annotated

import typer

from dualsvm._util.progress import showing_progress
from dualsvm.cli.messages import BAD_ANSWER, warn
from dualsvm.cli.options import DATA_HELP, flag
from dualsvm.data.options import DataOptions
from dualsvm.errors import InputError
from dualsvm.estimators.options import ModelOptions


def influence(
    source: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    model: ModelOptions,
    reading: DataOptions,
    top: Annotated[int, flag("--top", "N", "How many rows to show. Default: 10.")] = 10,
    as_json: Annotated[bool, flag("--json", "", "Print the table as JSON.")] = False,
) -> None:
    """List the rows that the others contradict most, by leaving out each row in turn."""
    from dualsvm.data.training import read_data
    from dualsvm.problem.kernels import KERNELS
    from dualsvm.report import terminal
    from dualsvm.report.influence import influence_document, influence_summary
    from dualsvm.selection.influence import leave_one_out

    if top < 1:
        raise InputError(f"--top must be 1 or more, not {top}.")
    if max(len(model.C), len(model.gamma)) > 1:
        raise InputError(
            "influence takes one -C and one --gamma. To choose among several, use 'dualsvm fit --cv'."
        )
    data = read_data(source, reading, model.task, KERNELS[model.kernel].is_precomputed)
    warn(*data.warnings)
    with showing_progress():
        found = leave_one_out(model.estimators(data.feature_names, data.y)[0], data.X, data.y)
    if as_json:
        terminal.show_json(influence_document(found, data, top))
    else:
        terminal.show(influence_summary(found, data, top))
    raise typer.Exit(0 if found.certified else BAD_ANSWER)
