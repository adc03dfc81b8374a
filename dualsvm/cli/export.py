"""``dualsvm export``."""

from typing import Annotated

import typer

from dualsvm.cli.messages import say
from dualsvm.cli.options import MODEL_HELP, flag
from dualsvm.errors import InputError


def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    output: Annotated[str, typer.Option("-o", "--output", metavar="FILE", help="The file to write.")],
    form: Annotated[str, flag("--format", "NAME", "libsvm or onnx. Default: libsvm.")] = "libsvm",
    number_labels: Annotated[
        bool, flag("--number-labels", "", "Number the classes from 0: LIBSVM's labels are integers.")
    ] = False,
    prepared: Annotated[
        bool,
        flag("--prepared", "", "Export for data that is already encoded and scaled as in training."),
    ] = False,
) -> None:
    """Write a model in LIBSVM's format, for svm-predict, or in ONNX."""
    from dualsvm.storage.atomic import check_apart
    from dualsvm.storage.libsvm_export import export_libsvm
    from dualsvm.storage.model_file import read_model
    from dualsvm.storage.onnx_export import export_onnx

    if form not in ("libsvm", "onnx"):
        raise InputError(f"--format must be libsvm or onnx, not {form!r}.")
    if form == "onnx" and number_labels:
        raise InputError("ONNX keeps the classes' own labels. Leave out --number-labels.")
    check_apart(model, output)
    if form == "onnx":
        notes = export_onnx(read_model(model), output, prepared=prepared)
    else:
        notes = export_libsvm(read_model(model), output, number_labels=number_labels, prepared=prepared)
        if output.lower().endswith(".onnx"):
            notes.append(f"{output} is in LIBSVM's format. For ONNX, give --format onnx.")
    for note in notes:
        say(note)
