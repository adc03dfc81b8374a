"""``dualsvm predict``."""

from typing import Annotated

import typer

from dualsvm.cli.messages import say, warn
from dualsvm.cli.options import DATA_HELP, MODEL_HELP
from dualsvm.data.options import FormatOptions
from dualsvm.errors import InputError


def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    reading: FormatOptions,
    missing: Annotated[
        str | None,
        typer.Option(metavar="ACTION", help="For missing values: error or impute. Default: as in training."),
    ] = None,
) -> None:
    """Print a prediction for each row. If the file has targets, the accuracy or error goes to stderr."""
    from dualsvm.storage.model_file import read_model

    if missing not in (None, "error", "impute"):
        raise InputError(
            f"--missing must be error or impute, since every row gets a prediction, not {missing!r}."
        )
    predictions = read_model(model).predict(data, reading, None if missing is None else missing == "impute")
    warn(*predictions.rows.warnings)
    print(predictions, flush=True)
    if predictions.summary:
        say(predictions.summary)
