"""The result of ``dualsvm evaluate``, as tables and as JSON."""

import math
from typing import Any

import numpy as np

from dualsvm.comparison.document import WIDTH, Block, Paragraph, Table, plain_values
from dualsvm.data.words import counted, printable, quote
from dualsvm.fitting.evaluation import Confusion, Evaluation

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
    return [*blocks, Table(["class", "rows", "precision", "recall"], "tnnn", classes), *_confusion(confusion)]


def _confusion(confusion: Confusion) -> list[Block]:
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
