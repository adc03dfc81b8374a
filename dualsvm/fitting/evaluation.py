"""How well a model's predictions match a file's targets, beside the best constant guess."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualsvm._util.arrays import Floats, Ints
from dualsvm.data.opening import Source, errors_named_for
from dualsvm.data.options import FormatOptions
from dualsvm.data.words import counted
from dualsvm.errors import InputError
from dualsvm.estimators.pairs import MOST_CLASSES
from dualsvm.fitting.diagnosis import constant_class_warning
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
