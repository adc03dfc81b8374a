"""Whole figures for the command line, drawn without pyplot so that no window system is needed."""

import io
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dualsvm.data.training import Dataset
from dualsvm.errors import InputError
from dualsvm.estimators.options import ModelOptions
from dualsvm.estimators.path import c_path
from dualsvm.plot import DEFAULT_CS, PANEL_SIZE, MarginDisplay, PathDisplay, SearchDisplay
from dualsvm.report import style
from dualsvm.selection.from_file import Selection
from dualsvm.storage import atomic

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
MOST_PANELS = 36
_PANEL_INCHES = 4.0
_CHARACTERS_PER_INCH = 14


def check_destination(path: Path) -> None:
    """Raise now what drawing or saving would raise after the fits."""
    style.require_matplotlib()
    if _format(path) not in FORMATS:
        raise InputError(
            f"Cannot tell a picture's format from {path}. End the name in .png, .svg, .pdf or .jpg."
        )
    atomic.check_writable(path)


def save(figure: Any, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=_format(path), dpi=150, facecolor="white")
    atomic.write_bytes(path, content.getvalue())


def margin_figure(data: Dataset, options: ModelOptions, view: str) -> Any:
    """A panel for each C, in a row for each gamma, under one legend."""
    estimators, gammas = options.estimators(data.feature_names, data.y), len(options.gamma) or 1
    if len(estimators) > MOST_PANELS:
        raise InputError(f"That is {len(estimators)} panels, and the limit is {MOST_PANELS}. Try --path.")
    names: dict[str, Any] = {"feature_names": _axis_names(data), "target_name": data.description.target}
    displays = [
        MarginDisplay(model, data.X, data.y, view=view, **names)
        for each in estimators[:gammas]
        for model in (c_path(each, data.X, data.y, options.C) if options.C else [each.fit(data.X, data.y)])
    ]
    count = len(displays)
    columns = len(options.C) if gammas > 1 and len(options.C) > 1 else math.ceil(count / math.ceil(count / 4))
    rows, side = math.ceil(count / columns), _PANEL_INCHES * (1.5 if count == 1 else 1)
    figure = _figure(side * columns + 0.4, 0.88 * side * rows + 0.9)
    for position, display in enumerate(displays, 1):
        display.plot(figure.add_subplot(rows, columns, position), legend=False)
    entries = displays[0].legend_entries_
    across = min(len(entries), max(3, 2 * columns))
    legend = style.add_legend(figure, entries, loc="outside lower center", frameon=False, ncols=across)
    if note := displays[0].note:
        legend.set_title(textwrap.fill(note, int(_CHARACTERS_PER_INCH * side * columns)), {"size": "small"})
        legend.get_title().set(color=style.FAINT, multialignment="center")
    return figure


def path_figure(data: Dataset, options: ModelOptions) -> Any:
    """The path from the least C to the greatest, through each one that was given."""
    estimator = options.estimators(data.feature_names, data.y)[0]
    if "C" not in estimator.spec.parameters:
        raise InputError(f"--path runs over C, which --model {options.model} does not have. Leave it out.")
    if len(options.gamma) > 1:
        raise InputError("--path runs over C alone. Give --gamma once.")
    if len(set(options.C)) == 1 or math.inf in options.C:
        raise InputError("--path runs between finite values of C. Give two, such as -C 0.01 -C 100, or none.")
    ends = options.C or DEFAULT_CS
    Cs = [*options.C, *np.geomspace(min(ends), max(ends), len(DEFAULT_CS))]
    display = PathDisplay(estimator, data.X, data.y, Cs, feature_names=data.feature_names)
    figure = _figure(PANEL_SIZE[0] * display.panels, PANEL_SIZE[1])
    return display.plot(figure.subplots(1, display.panels)).figure_


def search_figure(selection: Selection) -> Any:
    """The heat map of a cross-validation."""
    grid, means = zip(*((each.params, each.mean) for each in selection.candidates), strict=True)
    display = SearchDisplay(grid, means, selection.best, selection.metric)
    return display.plot(_figure(*display.size).subplots()).figure_


def _axis_names(data: Dataset) -> Sequence[str]:
    return [name + " (scaled)" * (data.description.scale != "none") for name in data.feature_names]


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def _format(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")
