"""``dualsvm export``."""

from typing import Annotated

import typer

from dualsvm.cli.messages import say
from dualsvm.cli.options import MODEL_HELP, flag


def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    output: Annotated[str, typer.Option("-o", "--output", metavar="FILE", help="The LIBSVM model to write.")],
    number_labels: Annotated[
        bool, flag("--number-labels", "", "Number the classes from 0: LIBSVM's labels are integers.")
    ] = False,
    prepared: Annotated[
        bool,
        flag("--prepared", "", "Export for data that is already encoded and scaled as in training."),
    ] = False,
) -> None:
    """Write a model in LIBSVM's format, for svm-predict."""
    from dualsvm.storage.atomic import check_apart
    from dualsvm.storage.libsvm_export import export_libsvm
    from dualsvm.storage.model_file import read_model

    check_apart(model, output)
    for note in export_libsvm(read_model(model), output, number_labels=number_labels, prepared=prepared):
        say(note)
