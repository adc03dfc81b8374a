"""How well a model's predictions match a file's targets, beside the best constant guess."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualsvm._util.arrays import Floats, Ints
from dualsvm.comparison.document import WIDTH, Block, Paragraph, Table, plain_values
from dualsvm.data.options import FormatOptions
from dualsvm.data.sources import Source, errors_named_for
from dualsvm.data.words import counted, printable, quote
from dualsvm.errors import InputError
from dualsvm.estimators.pairs import MOST_CLASSES
from dualsvm.storage.diagnosis import constant_class_warning
from dualsvm.storage.model import Model, comparable


@dataclass(frozen=True)
class Confusion:
    """How many rows of each true class (a row of ``counts``) got each prediction (a column)."""

    classes: list[Any]
    counts: Ints

    @property
    def sizes(self) -> Ints:
        return np.asarray(self.counts.sum(axis=1))

    @property
    def precision(self) -> Floats:
        """NaN for a class that is never predicted."""
        return _ratio(self.counts.diagonal(), self.counts.sum(axis=0))

    @property
    def recall(self) -> Floats:
        """NaN for a class that no row has."""
        return _ratio(self.counts.diagonal(), self.sizes)

    @property
    def scores(self) -> dict[str, float]:
        return {
            "accuracy": self.counts.trace() / self.counts.sum(),
            "balanced_accuracy": np.nanmean(self.recall),
        }


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on the rows that have a target.

    Attributes:
        guess: These rows' commonest class, or their mean.
        guess_scores: The scores of predicting that for every row.
        confusion: None for regression.
    """

    rows: int
    scores: dict[str, float]
    guess: Any
    guess_scores: dict[str, float]
    confusion: Confusion | None
    warnings: list[str]


def evaluate(
    model: Model, source: Source, options: FormatOptions | None = None, impute: bool | None = None
) -> Evaluation:
    """Predict a raw file, and compare with its targets."""
    if model.task == "none":
        raise InputError(
            "A one-class model has no target to be right about. 'dualsvm predict' gives the share of outliers."
        )
    predictions = model.predict(source, options, impute)
    rows, warnings = predictions.rows, list(predictions.rows.warnings)
    with errors_named_for(source):
        if (y := rows.y) is None:
            remedy = "Give a file with the column that the model predicts, or use 'dualsvm predict'."
            raise InputError(" ".join(["It has no targets to compare with.", *warnings, remedy]))
        if unlabelled := len(predictions.values) - len(y):
            warnings.append(f"Left out {counted(unlabelled, 'row')} with no target.")
        predicted = predictions.values[rows.labelled]
        if model.task == "regression":
            return Evaluation(len(y), _errors(y, predicted), y.mean(), _errors(y, y.mean()), None, warnings)
        confusion = _confusion(comparable(model.estimator.classes_, y), y, comparable(predicted, y))
    if (predictions.values == predicted[0]).all() and np.count_nonzero(confusion.sizes) > 1:
        warnings.append(constant_class_warning(model, rows.X, y, predicted[0]))
    commonest = int(confusion.sizes.argmax())
    constant = Confusion(
        confusion.classes, np.outer(confusion.sizes, np.arange(len(confusion.sizes)) == commonest)
    )
    return Evaluation(
        len(y), confusion.scores, confusion.classes[commonest], constant.scores, confusion, warnings
    )


def _confusion(known: NDArray[Any], y: NDArray[Any], predicted: NDArray[Any]) -> Confusion:
    classes = np.union1d(known, y)
    if (unknown := len(classes) - len(known)) > MOST_CLASSES:
        raise InputError(
            f"Its target has {unknown:,} values that are none of the model's classes. Check the column."
        )
    counts = np.zeros((len(classes), len(classes)), dtype=np.intp)
    np.add.at(counts, (np.searchsorted(classes, y), np.searchsorted(classes, predicted)), 1)
    return Confusion(classes.tolist(), counts)


def _errors(y: Floats, predicted: Any) -> dict[str, float]:
    """R² is NaN if the targets are all equal."""
    errors = predicted - y
    square = np.mean(errors**2)
    r2 = 1 - square / y.var() if y.min() < y.max() else np.nan
    return {"r2": r2, "mae": np.abs(errors).mean(), "rmse": np.sqrt(square)}


def _ratio(part: Ints, whole: Ints) -> Floats:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


# The result of ``dualsvm evaluate``, as tables and as JSON.

_TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "r2": "R²",
    "mae": "MAE",
    "rmse": "RMSE",
}
_NARROWEST = WIDTH - 20
_MOST_MISTAKES = 15


def evaluation_document(found: Evaluation) -> Any:
    document: dict[str, Any] = {"format": 1, "rows": found.rows, **found.scores}
    if confusion := found.confusion:
        document |= {
            "baseline": found.guess_scores["accuracy"],
            "classes": confusion.classes,
            "confusion": confusion.counts,
            "precision": confusion.precision,
            "recall": confusion.recall,
        }
    return plain_values(document | {"constant_guess": {"prediction": found.guess, **found.guess_scores}})


def evaluation_summary(found: Evaluation) -> list[Block]:
    confusion = found.confusion
    form = ".2%" if confusion else ".6g"
    guess = f"the commonest class, {quote(str(found.guess))}" if confusion else f"the mean, {found.guess:.6g}"
    scores = [
        [_TITLES[name], _figure(score, form), _figure(found.guess_scores[name], form)]
        for name, score in found.scores.items()
    ]
    blocks: list[Block] = [
        Paragraph([f"{counted(found.rows, 'row')}. The constant guess is {guess}."]),
        Table(["", "model", "constant guess"], "wnn", scores),
    ]
    if confusion is None:
        return blocks
    classes = [
        [str(label), f"{size:,}", _figure(precision, form), _figure(recall, form)]
        for label, size, precision, recall in zip(
            confusion.classes, confusion.sizes, confusion.precision, confusion.recall, strict=True
        )
    ]
    return [
        *blocks,
        Table(["class", "rows", "precision", "recall"], "tnnn", classes),
        *_confusion_table(confusion),
    ]


def _confusion_table(confusion: Confusion) -> list[Block]:
    """The matrix, with numbers in place of long labels. If it is still too wide, its largest mistakes."""
    labels, counts = [printable(str(label)) for label in confusion.classes], confusion.counts
    numbers = [f"({position})" for position in range(1, len(labels) + 1)]
    numbered = [f"{number} {label}" for number, label in zip(numbers, labels, strict=True)]
    for header, names in (labels, labels), (numbers, numbered):
        widths = (
            max(len(title), len(f"{most:,}")) + 2
            for title, most in zip(header, counts.max(axis=0), strict=True)
        )
        if sum(widths) + min(max(map(len, names)), 20) <= _NARROWEST:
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
