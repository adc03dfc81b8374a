"""How well a model's predictions match a file's targets, beside the best constant guess."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from dualsvm._util import Floats, Ints, Mask
from dualsvm.comparison.document import WIDTH, Block, Paragraph, Table, plain_values
from dualsvm.data.options import FormatOptions
from dualsvm.data.sources import Source, source_name
from dualsvm.data.words import counted, printable, quote
from dualsvm.errors import InputError, within
from dualsvm.estimators import MOST_CLASSES
from dualsvm.estimators.regressors import regression_scores
from dualsvm.storage.model import Model, comparable, constant_class_warning

_TITLES = {"roc_auc": "ROC AUC", "r2": "R²", "mae": "MAE", "rmse": "RMSE"}
_AREAS = {"roc_auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
"""The metrics that are areas under a curve, and so need decision values or probabilities in place of predictions."""
_WIDEST_MATRIX = WIDTH - 20
"""The greatest width, in characters, at which a confusion matrix is printed."""
_MOST_MISTAKES = 15
"""How many of the commonest (true, predicted) mistakes are listed in place of a matrix that is too wide."""


@dataclass(frozen=True)
class Evaluation:
    """A model's metrics, such as accuracy or R², on the rows that have a target. One that is not defined is NaN.

    Attributes:
        y: The rows' targets.
        predicted: The model's predictions for them.
        scores: The model's metrics, by name.
        guess: The best constant prediction: these rows' commonest class, or their mean.
        guess_scores: The metrics of that constant.
        classes: The model's classes and the file's, sorted. Empty for regression.
        confusion: How many rows of each true class (a row) got each prediction (a column).
        rankings: For each class that has a ROC curve, which rows are of it, and every row's decision value or
            probability for it. With two classes, only the second has a curve.
    """

    y: NDArray[Any]
    predicted: NDArray[Any]
    scores: dict[str, float]
    guess: Any
    guess_scores: dict[str, float]
    warnings: list[str]
    classes: list[Any] = field(default_factory=list)
    confusion: Any = None
    rankings: dict[Any, tuple[Mask, Floats]] = field(default_factory=dict)


def evaluate(
    model: Model, source: Source, options: FormatOptions, impute: bool | None, threshold: float | None
) -> Evaluation:
    """Predict the rows of a data file, which is encoded and scaled as in training, and compare with its targets."""
    if model.task == "none":
        raise InputError("A one-class model has no target to be right about. Use 'dualsvm predict'.")
    has_classes, is_calibrated = model.task == "classes", model.estimator.decision_.sigmoids is not None
    asked = {"scores": has_classes, "probabilities": is_calibrated}
    found = model.predict(source, options, impute, threshold=threshold, keep=(), **asked)
    rows, warnings = found.rows, list(found.rows.warnings)
    with within(source_name(source)):
        if (y := rows.y) is None:
            remedy = "Give a file with the column that the model predicts, or use 'dualsvm predict'."
            raise InputError(" ".join(["It has no targets to compare with.", *warnings, remedy]))
        if unlabelled := len(found.values) - len(y):
            warnings.append(f"Left out {counted(unlabelled, 'row')} with no target.")
        predicted = comparable(found.values[rows.labelled], y)
        if not has_classes:
            scores, guess_scores = regression_scores(y, predicted), regression_scores(y, y.mean())
            return Evaluation(y, predicted, scores, y.mean(), guess_scores, warnings)
        classes = np.union1d(known := comparable(model.estimator.classes_, y), y)
        if (unknown := len(classes) - len(known)) > MOST_CLASSES:
            raise InputError(f"Its target has {unknown:,} values that are not classes. Check the column.")
    if threshold is None and (found.values == found.values[0]).all() and (y != y[0]).any():
        warnings.append(constant_class_warning(model, rows.X, y, found.values[0]))
    figures = np.column_stack(list(found.figures.values()))[rows.labelled]
    is_of, labels = y[:, None] == known, known.tolist()
    # ``figures`` has the decision values, followed by any probabilities. Two classes have one decision value, for the
    # second. With more, the last columns are used: probabilities if there are any, which rank rows more finely than
    # votes.
    ranked = {1: figures[:, 0]} if len(known) == 2 else dict(enumerate(figures.T[-len(known) :]))
    rankings = {labels[k]: (is_of[:, k], ranked[k]) for k in ranked if 0 < is_of[:, k].sum() < len(y)}
    truth, answers = np.searchsorted(classes, y), np.searchsorted(classes, predicted)
    commonest, every = int(np.bincount(truth).argmax()), classes.tolist()
    scores = _class_scores(truth, answers, rankings.values())
    guess_scores = _class_scores(truth, commonest, [(own, np.zeros(len(y))) for own, _ in rankings.values()])
    if is_calibrated and is_of.any(axis=1).all():  # A row of a class that the model lacks has no probability.
        scores["log_loss"] = metrics.log_loss(is_of, figures[:, -len(known) :])
        guess_scores["log_loss"] = metrics.log_loss(is_of, np.tile(is_of.mean(axis=0), (len(y), 1)))
    counts = metrics.confusion_matrix(truth, answers, labels=range(len(every)))
    return Evaluation(y, predicted, scores, every[commonest], guess_scores, warnings, every, counts, rankings)


def _class_scores(truth: Ints, answers: Any, rankings: Collection[tuple[Mask, Floats]]) -> dict[str, Any]:
    """A classifier's metrics. Past two classes, ROC AUC and average precision are one-vs-rest means.

    ``truth`` and ``answers`` are the true and the predicted classes, as positions. The log loss is left as NaN.
    """
    is_right = truth == answers
    balanced = np.average(is_right, weights=1 / np.bincount(truth)[truth])
    areas = {name: np.mean([area(*each) for each in rankings] or np.nan) for name, area in _AREAS.items()}
    return {"accuracy": is_right.mean(), "balanced_accuracy": balanced, **areas, "log_loss": np.nan}


def _precision_and_recall(counts: Ints) -> list[Floats]:
    """Each class's precision, NaN if the class is never predicted, and its recall, NaN if no row has the class."""
    return [counts.diagonal() / np.where(total, total, np.nan) for total in (counts.sum(0), counts.sum(1))]


def evaluation_document(found: Evaluation) -> Any:
    """What ``--json`` prints."""
    document: dict[str, Any] = {"format": 1, "rows": len(found.y), **found.scores}
    if found.classes:
        document |= {"baseline": found.guess_scores["accuracy"], "classes": found.classes}
        precision, recall = _precision_and_recall(found.confusion)
        document |= {"confusion": found.confusion, "precision": precision, "recall": recall}
    return plain_values(document | {"constant_guess": {"prediction": found.guess, **found.guess_scores}})


def evaluation_summary(found: Evaluation) -> list[Block]:
    """The model's metrics beside the constant guess's.

    A classifier also gets each class's precision and recall, and the confusion matrix.
    """
    classes, guess, scores = found.classes, found.guess, []
    guess = f"the commonest class, {quote(guess)}" if classes else f"the mean, {guess:.6g}"
    lines = [f"{counted(len(found.y), 'row')}. The constant guess is {guess}."]
    for name, score in found.scores.items():
        form = ".2%" if name.endswith("accuracy") else ".4f" if classes else ".6g"
        if not (classes and math.isnan(score)):
            title = _TITLES.get(name, name.replace("_", " "))
            scores.append([title, _figure(score, form), _figure(found.guess_scores[name], form)])
    if found.rankings:
        which = quote(*found.rankings) if len(found.rankings) == 1 else "each class in turn, averaged"
        lines.append(f"ROC AUC and average precision are for {which}.")
    blocks: list[Block] = [Paragraph(lines), Table(["", "model", "constant guess"], "wnn", scores)]
    if not classes:
        return blocks
    labels, counts = [printable(str(label)) for label in classes], found.confusion
    precision, recall = ([_figure(each, ".2%") for each in part] for part in _precision_and_recall(counts))
    rows = list(zip(labels, map("{:,}".format, counts.sum(axis=1)), precision, recall, strict=True))
    by_class = Table(["class", "rows", "precision", "recall"], "tnnn", rows)
    return [*blocks, by_class, *_confusion_table(labels, counts)]


def _confusion_table(labels: list[str], counts: Ints) -> list[Block]:
    """The matrix, with numbers in place of long labels. If it is still too wide, its largest mistakes."""
    numbers = [f"({position})" for position in range(1, len(labels) + 1)]
    numbered = [f"{number} {label}" for number, label in zip(numbers, labels, strict=True)]
    for header, names in (labels, labels), (numbers, numbered):
        widths = np.maximum(list(map(len, header)), [len(f"{most:,}") for most in counts.max(axis=0)]) + 2
        if sum(widths) + min(max(map(len, names)), 20) <= _WIDEST_MATRIX:
            rows = [[name, *(f"{count:,}" for count in row)] for name, row in zip(names, counts, strict=True)]
            title = "Confusion matrix, with a row for each true class and a column for each prediction:"
            return [Paragraph([title]), Table(["", *header], "t" + "n" * len(labels), rows)]
    mistakes = sorted(np.argwhere(counts - np.diag(counts.diagonal())).tolist(), key=lambda at: -counts[*at])
    rows = [[labels[i], labels[j], f"{counts[i, j]:,}"] for i, j in mistakes[:_MOST_MISTAKES]]
    title = "The confusion matrix is too wide to show, and --json has it."
    table = Table(["class", "predicted", "rows"], "ttn", rows)
    return [Paragraph([f"{title} The commonest mistakes:"]), table] if rows else [Paragraph([title])]


def _figure(value: float, form: str) -> str:
    return "-" if math.isnan(value) else format(value, form)
