"""``dualsvm evaluate``."""

from typing import Annotated

import typer

from dualsvm.cli.messages import warn
from dualsvm.cli.options import DATA_HELP, MODEL_HELP, flag
from dualsvm.cli.predict import Missing, imputes
from dualsvm.data.options import FormatOptions


def evaluate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    reading: FormatOptions,
    missing: Missing = None,
    as_json: Annotated[bool, flag("--json", "", "Print the scores as JSON.")] = False,
) -> None:
    """Score a model on a file that has targets, beside a constant guess."""
    from dualsvm.fitting import evaluation
    from dualsvm.report import terminal
    from dualsvm.report.evaluation import evaluation_document, evaluation_summary
    from dualsvm.storage.model_file import read_model

    found = evaluation.evaluate(read_model(model), data, reading, imputes(missing))
    warn(*found.warnings)
    if as_json:
        terminal.show_json(evaluation_document(found))
    else:
        terminal.show(evaluation_summary(found))
