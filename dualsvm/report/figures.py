"""Whole figures for the command line, drawn without pyplot so that no window system is needed."""

import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics

from dualsvm.data.training import Dataset
from dualsvm.errors import InputError
from dualsvm.estimators import c_path
from dualsvm.plot import DEFAULT_CS, MOST_ROWS, PANEL_SIZE, MarginDisplay, PathDisplay, SearchDisplay
from dualsvm.report import style
from dualsvm.report.evaluation import Evaluation
from dualsvm.selection.from_file import Selection
from dualsvm.selection.options import ModelOptions
from dualsvm.storage import atomic

MOST_PANELS = 36
"""The most panels in a figure of margins, which has one for each combination of C and gamma."""
_PANEL_INCHES = 4.0
"""The width of one such panel."""
_CHARACTERS_PER_INCH = 14
"""How much of the note above the legend fits in an inch of the figure's width, for wrapping it."""


def check_destination(path: Path, *inputs: str) -> None:
    """Raise now the error that drawing or saving would raise after the work. ``inputs`` must not be overwritten."""
    style.require_matplotlib()
    if path.suffix[1:].lower() not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise InputError(f"Cannot tell the format of {path}. End the name in .png, .svg, .pdf or .jpg.")
    atomic.check_writable(path, *inputs)


def save(figure: Any, path: Path) -> None:
    """Write a figure atomically, in the format that the path's suffix names."""
    with atomic.replacing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=150, facecolor="white")


def margin_figure(data: Dataset, options: ModelOptions, view: str) -> Any:
    """A panel for each C, in a row for each gamma, under one legend."""
    X, y = data.X, data.y
    estimators, gammas = options.estimators(data.feature_names, y), len(options.gamma) or 1
    if len(estimators) > MOST_PANELS:
        raise InputError(f"That is {len(estimators)} panels, and the limit is {MOST_PANELS}. Try --path.")
    features = [name + " (scaled)" * (data.description.scale != "none") for name in data.feature_names]
    names: dict[str, Any] = {"feature_names": features, "target_name": data.description.target}
    paths = (c_path(each, X, y, options.C) if options.C else [each.fit(X, y)] for each in estimators[:gammas])
    displays = [MarginDisplay(model, X, y, view=view, **names) for path in paths for model in path]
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
    """The regularisation path, from the least C that was given to the greatest, or else over the default range."""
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
    grid, means = zip(*((each["params"], each["mean"]) for each in selection.candidates), strict=True)
    display = SearchDisplay(grid, means, selection.best, selection.metric)
    return display.plot(_figure(*display.size).subplots()).figure_


def evaluation_figure(found: Evaluation) -> Any:
    """A classifier's ROC curves, precision–recall curves and confusion matrix, or a regression's residuals."""
    if not found.classes:
        figure, errors = _figure(9.6, 4.6), metrics.PredictionErrorDisplay.from_predictions
        look = {"subsample": MOST_ROWS, "random_state": 0, "scatter_kwargs": {"s": 12, "alpha": 0.6}}
        for ax, kind in zip(figure.subplots(1, 2), ("actual", "residual"), strict=True):
            errors(found.y, found.predicted, kind=f"{kind}_vs_predicted", ax=ax, **look)
        return figure
    roc, precision, matrix = (figure := _figure(14, 4.8)).subplots(1, 3)
    for ax, display, title, names in (
        (roc, metrics.RocCurveDisplay, "ROC AUC", ("False positive rate", "True positive rate")),
        (precision, metrics.PrecisionRecallDisplay, "Average precision", ("Recall", "Precision")),
    ):
        curves = found.rankings.items()
        entries = [(display.from_predictions(*each, ax=ax).line_, style.label(name)) for name, each in curves]
        style.add_legend(ax, entries, loc="lower center").set_visible(0 < len(entries) <= style.COLOUR_COUNT)
        score = found.scores["roc_auc" if ax is roc else "average_precision"]
        style.finish(ax, f"{title} {score:.3f}" if entries else "No curve: the rows have one class", *names)
    roc.plot([0, 1], [0, 1], color=style.FAINT, linestyle="dashed", linewidth=0.8)
    # The dashed baseline: a random guess has a precision equal to the class's share of the rows.
    for is_positive, _ in found.rankings.values():
        precision.axhline(is_positive.mean(), color=style.FAINT, linestyle="dashed", linewidth=0.8)
    labels = list(map(style.label, found.classes))
    look = {"include_values": len(labels) <= 15, "xticks_rotation": 90 * (len("".join(labels)) > 40)}
    confusion = metrics.ConfusionMatrixDisplay(found.confusion, display_labels=labels)
    confusion.plot(ax=matrix, cmap="Blues", colorbar=False, **look)
    matrix.set_title(f"Accuracy {found.scores['accuracy']:.1%}", fontsize="medium")
    style.keep_plain(*matrix.get_xticklabels(), *matrix.get_yticklabels())
    return figure


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")
