"""``dualsvm predict``."""

from typing import Annotated

import typer

from dualsvm.cli.messages import say, warn
from dualsvm.cli.options import DATA_HELP, MODEL_HELP, flag, split_names
from dualsvm.data.options import FormatOptions
from dualsvm.errors import InputError

Missing = Annotated[
    str | None, flag("--missing", "ACTION", "For missing values: error or impute. Default: as in training.")
]


def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    reading: FormatOptions,
    missing: Missing = None,
    scores: Annotated[bool, flag("--scores", "", "Write CSV, with the decision values.")] = False,
    probabilities: Annotated[
        bool,
        flag("--probabilities", "", "Write CSV, with each class's probability. Needs fit --probability."),
    ] = False,
    keep: Annotated[
        list[str] | None, flag("--keep", "A,B", "Write CSV, with these columns of DATA, such as an ID.")
    ] = None,
) -> None:
    """Print a prediction for each row. If the file has targets, the accuracy or error goes to stderr."""
    from dualsvm.comparison.document import csv_text
    from dualsvm.storage.model_file import read_model

    kept = split_names(keep or [])
    if keep and not kept:
        raise InputError("--keep names no column. Give names or numbers, as in --keep id,name.")
    predictions = read_model(model).predict(
        data, reading, imputes(missing), scores=scores, probabilities=probabilities, keep=kept
    )
    warn(*predictions.rows.warnings)
    if scores or probabilities or kept:
        columns = predictions.columns
        print(csv_text([list(columns), *zip(*columns.values(), strict=True)]), end="", flush=True)
    else:
        print(predictions, flush=True)
    if predictions.summary:
        say(predictions.summary)


def imputes(missing: str | None) -> bool | None:
    """Whether ``--missing`` asks for imputation. None leaves it to the model."""
    if missing not in (None, "error", "impute"):
        raise InputError(
            f"--missing must be error or impute, since every row gets a prediction, not {missing!r}."
        )
    return None if missing is None else missing == "impute"
