"""How well a model's predictions match a file's targets, beside the best constant guess."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from dualsvm._util.arrays import Floats, Ints, Mask
from dualsvm.comparison.document import WIDTH, Block, Paragraph, Table, plain_values
from dualsvm.data.options import FormatOptions
from dualsvm.data.sources import Source, errors_named_for
from dualsvm.data.words import counted, printable, quote
from dualsvm.errors import InputError
from dualsvm.estimators.pairs import MOST_CLASSES
from dualsvm.storage.diagnosis import constant_class_warning
from dualsvm.storage.model import Model, comparable, regression_scores

_TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "r2": "R²",
    "mae": "MAE",
    "rmse": "RMSE",
}
_WIDEST_MATRIX = WIDTH - 20
_MOST_MISTAKES = 15


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on the rows that have a target. A score that is not defined is NaN.

    Attributes:
        y: The rows' targets.
        predicted: The model's predictions for them.
        guess: The best constant prediction: these rows' commonest class, or their mean.
        guess_scores: The scores of that constant.
        classes: The model's classes and the file's, sorted. Empty for regression.
        confusion: How many rows of each true class (a row) got each prediction (a column).
        rankings: For each class that has a ROC curve, which rows are of it, and their scores for it. With two
            classes, only the second has a curve.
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
    model: Model, source: Source, options: FormatOptions | None = None, impute: bool | None = None
) -> Evaluation:
    """Predict a raw file, and compare with its targets."""
    if model.task == "none":
        raise InputError(
            "A one-class model has no target to be right about. 'dualsvm predict' gives the share of outliers."
        )
    has_classes, is_calibrated = model.task == "classes", model.estimator.decision_.sigmoids is not None
    found = model.predict(source, options, impute, scores=has_classes, probabilities=is_calibrated)
    rows, warnings = found.rows, list(found.rows.warnings)
    with errors_named_for(source):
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
            raise InputError(
                f"Its target has {unknown:,} values that are none of the model's classes. Check the column."
            )
    if (found.values == found.values[0]).all() and (y != y[0]).any():
        warnings.append(constant_class_warning(model, rows.X, y, found.values[0]))
    truth, answers = np.searchsorted(classes, y), np.searchsorted(classes, predicted)
    figures, is_of = np.column_stack(list(found.figures.values()))[rows.labelled], y[:, None] == known
    probabilities = figures[:, -len(known) :] if is_calibrated else None
    # Two classes have one score, for the second. More are ranked by probability, which is finer than votes.
    ranked = figures[:, :1] if len(known) == 2 else figures[:, -len(known) :]
    curves = zip(known.tolist()[::-1], is_of.T[::-1], ranked.T[::-1], strict=False)
    rankings = {label: (own, score) for label, own, score in list(curves)[::-1] if 0 < own.sum() < len(y)}
    commonest = int(np.bincount(truth).argmax())
    shares = np.tile(is_of.mean(axis=0), (len(y), 1)) if is_calibrated else None
    unranked = {label: (own, np.zeros(len(y))) for label, (own, _) in rankings.items()}
    return Evaluation(
        y,
        predicted,
        _class_scores(truth, answers, rankings, is_of, probabilities),
        classes.tolist()[commonest],
        _class_scores(truth, commonest, unranked, is_of, shares),
        warnings,
        classes.tolist(),
        metrics.confusion_matrix(truth, answers, labels=range(len(classes))),
        rankings,
    )


def _class_scores(
    truth: Ints,
    answers: Any,
    rankings: dict[Any, tuple[Mask, Floats]],
    is_of: Mask,
    probabilities: Floats | None,
) -> dict[str, Any]:
    """With three classes or more, ROC AUC and average precision are means over each class against the rest."""
    is_right = truth == answers
    scores = {
        "accuracy": is_right.mean(),
        "balanced_accuracy": np.average(is_right, weights=1 / np.bincount(truth)[truth]),
    }
    for name, metric in (
        ("roc_auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ):
        scores[name] = np.mean([metric(*each) for each in rankings.values()] or np.nan)
    # A row of a class that the model lacks has no probability.
    has_log_loss = probabilities is not None and is_of.any(axis=1).all()
    return scores | {"log_loss": metrics.log_loss(is_of, probabilities) if has_log_loss else np.nan}


def _precision_and_recall(confusion: Ints) -> list[Floats]:
    """For each class. They are NaN if it is never predicted, and if no row has it."""
    return [
        confusion.diagonal() / np.where(whole > 0, whole, np.nan)
        for whole in (confusion.sum(0), confusion.sum(1))
    ]


def evaluation_document(found: Evaluation) -> Any:
    """What ``--json`` prints."""
    document: dict[str, Any] = {"format": 1, "rows": len(found.y), **found.scores}
    if found.classes:
        document |= {
            "baseline": found.guess_scores["accuracy"],
            "classes": found.classes,
            "confusion": found.confusion,
        }
        document["precision"], document["recall"] = _precision_and_recall(found.confusion)
    return plain_values(document | {"constant_guess": {"prediction": found.guess, **found.guess_scores}})


def evaluation_summary(found: Evaluation) -> list[Block]:
    """The scores beside the constant guess's and, for a classifier, each class's and the confusion matrix."""
    guess = (
        f"the commonest class, {quote(str(found.guess))}" if found.classes else f"the mean, {found.guess:.6g}"
    )
    lines, scores = [f"{counted(len(found.y), 'row')}. The constant guess is {guess}."], []
    for name, score in found.scores.items():
        form = ".2%" if name.endswith("accuracy") else ".4f" if found.classes else ".6g"
        if not (found.classes and math.isnan(score)):
            scores.append([_TITLES[name], _figure(score, form), _figure(found.guess_scores[name], form)])
    if found.rankings:
        which = (
            quote(str(*found.rankings))
            if len(found.rankings) == 1
            else "each class against the rest, averaged"
        )
        lines.append(f"ROC AUC and average precision are for {which}.")
    blocks: list[Block] = [Paragraph(lines), Table(["", "model", "constant guess"], "wnn", scores)]
    if not found.classes:
        return blocks
    by_class = zip(
        found.classes, found.confusion.sum(axis=1), *_precision_and_recall(found.confusion), strict=True
    )
    rows = [
        [str(label), f"{size:,}", *(_figure(share, ".2%") for share in shares)]
        for label, size, *shares in by_class
    ]
    return [*blocks, Table(["class", "rows", "precision", "recall"], "tnnn", rows), *_confusion_table(found)]


def _confusion_table(found: Evaluation) -> list[Block]:
    """The matrix, with numbers in place of long labels. If it is still too wide, its largest mistakes."""
    labels, counts = [printable(str(label)) for label in found.classes], found.confusion
    numbers = [f"({position})" for position in range(1, len(labels) + 1)]
    numbered = [f"{number} {label}" for number, label in zip(numbers, labels, strict=True)]
    for header, names in (labels, labels), (numbers, numbered):
        widths = (
            max(len(title), len(f"{most:,}")) + 2
            for title, most in zip(header, counts.max(axis=0), strict=True)
        )
        if sum(widths) + min(max(map(len, names)), 20) <= _WIDEST_MATRIX:
            rows = [[name, *(f"{count:,}" for count in row)] for name, row in zip(names, counts, strict=True)]
            title = "Confusion matrix, with a row for each true class and a column for each prediction:"
            return [Paragraph([title]), Table(["", *header], "t" + "n" * len(labels), rows)]
    mistakes = counts - np.diag(counts.diagonal())
    worst = np.argsort(-mistakes, axis=None, kind="stable")[: min(_MOST_MISTAKES, np.count_nonzero(mistakes))]
    rows = [
        [labels[i], labels[j], f"{counts[i, j]:,}"]
        for i, j in zip(*np.divmod(worst, len(labels)), strict=True)
    ]
    title = "The confusion matrix is too wide to show, and --json has it."
    if not rows:
        return [Paragraph([title])]
    return [
        Paragraph([f"{title} The commonest mistakes:"]),
        Table(["class", "predicted", "rows"], "ttn", rows),
    ]


def _figure(value: float, form: str) -> str:
    return "-" if math.isnan(value) else format(value, form)
