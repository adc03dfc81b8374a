"""``dualsvm plot``."""

from pathlib import Path
from typing import Annotated

import typer

from dualsvm.cli.messages import say, warn
from dualsvm.cli.options import DATA_HELP, flag
from dualsvm.data.options import DataOptions
from dualsvm.errors import InputError
from dualsvm.estimators.options import ModelOptions

_VIEW_HELP = (
    "plane: the features, or a slice along their principal components. score: the model's score across. "
    "Default: plane up to two features or past two classes, else score."
)


def plot(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The picture: .png, .svg, .pdf or .jpg.")
    ],
    model: ModelOptions,
    reading: DataOptions,
    source: Annotated[
        str | None, typer.Argument(metavar="DATA", help=f"{DATA_HELP} Default: the worked example.")
    ] = None,
    path: Annotated[
        bool, flag("--path", "", "Draw the margin, the support vectors and w against C.")
    ] = False,
    view: Annotated[str, typer.Option(metavar="NAME", help=_VIEW_HELP, show_default=False)] = "auto",
) -> None:
    """Draw the boundary, the margins and the support vectors, with a panel for each C."""
    from dualsvm.comparison.gate.suites import example_options
    from dualsvm.data.training import read_data
    from dualsvm.problem.kernels import KERNELS
    from dualsvm.report.plots import figures

    if path and view != "auto":
        raise InputError("--path has no use for --view. Leave one of them out.")
    figures.check_destination(output)
    model = example_options(model) if source is None and not path else model
    data = read_data(source, reading, model.task, KERNELS[model.kernel].is_precomputed)
    say(str(data.description))
    warn(*data.warnings)
    figures.save(
        figures.path_figure(data, model) if path else figures.margin_figure(data, model, view), output
    )
    say(f"Wrote {output}.")
