"""A fitted estimator with its data preparation, which together predict from a raw file."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from dualsvm._util.arrays import Floats, Ints, Matrix
from dualsvm.data import limits
from dualsvm.data.options import FormatOptions, Task
from dualsvm.data.predicting import PreparedRows, RawRows, RowReader
from dualsvm.data.preparation import Preparation, SparseSchema
from dualsvm.data.words import counted, fold, listing, number_text
from dualsvm.errors import InputError
from dualsvm.problem.kernels import KERNELS, Kernel


@dataclass(frozen=True)
class Predictions:
    """A prediction for each row of a file.

    Attributes:
        values: Labels, numbers, or for a one-class model +1 and −1.
        rows: The file as it was read, with its targets and warnings.
        summary: The accuracy or error, if the file has targets; for a one-class model, the outliers' share.
        figures: The decision values and probabilities that were asked for, by the name of their column.
    """

    values: NDArray[Any]
    rows: PreparedRows
    summary: str | None
    figures: dict[str, Floats] = field(default_factory=dict)

    @property
    def columns(self) -> dict[str, list[Any]]:
        """The file's kept columns, the prediction and the figures. ``pandas.DataFrame`` takes it."""
        own = {name: values.tolist() for name, values in {"prediction": self.values, **self.figures}.items()}
        kept: dict[str, list[Any]] = {}
        for name, cells in self.rows.kept.items():
            while name in own or name in kept:
                name = f"input_{name}"
            kept[name] = cells
        return kept | own

    def __str__(self) -> str:
        spell = number_text if self.values.dtype.kind == "f" else _one_line
        return "\n".join(map(spell, self.values.tolist()))


@dataclass(frozen=True, eq=False)
class Model:
    """What a model file holds.

    Attributes:
        estimator: The fitted estimator, which takes prepared features.
        preparation: The training file's columns, encodings and scaling. None if there was no such file.
        positions: Which of the training file's rows were used, if not all were.
        first_index: Without a preparation, the index of the first feature in LIBSVM text.
    """

    estimator: Any
    preparation: Preparation | None = None
    positions: Ints | None = None
    first_index: int = 1

    @property
    def is_foreign(self) -> bool:
        """Whether it came from a LIBSVM model file, which has no C, row numbers or certificate."""
        return self.estimator.record_ is None

    @property
    def task(self) -> Task:
        """What the model needs of a target."""
        task: Task = self.estimator.spec.task
        return task

    @property
    def kernel(self) -> type[Kernel]:
        """The class of the model's kernel."""
        return KERNELS[self.estimator.kernel]

    def read(
        self,
        source: RawRows,
        options: FormatOptions | None = None,
        impute: bool | None = None,
        keep: Sequence[str] = (),
    ) -> PreparedRows:
        """A raw file as the estimator's features. With ``impute=None``, training decides on missing values."""
        preparation = self.preparation or self._plain_preparation()
        if impute and self.preparation is None:
            raise InputError(
                "Only a model from 'dualsvm fit' has values to impute. Leave out --missing impute."
            )
        if impute and isinstance(preparation.schema, SparseSchema):
            raise InputError("LIBSVM text is never imputed. Leave out --missing impute.")
        return RowReader(
            preparation,
            options or FormatOptions(),
            impute=preparation.missing != "error" if impute is None else impute,
            precomputed=self.kernel.is_precomputed,
            trained_on_file=self.preparation is not None,
            names=list(getattr(self.estimator, "feature_names_in_", ())),
            from_libsvm=self.is_foreign,
            keep=keep,
        ).read(source)

    def _plain_preparation(self) -> Preparation:
        """What the estimator alone says of its input: the number of features, the task and the labels."""
        width = self.estimator.n_features_in_
        limits.check_limit(
            width - 1, limits.MAX_FEATURES, "The model's highest index is {}", "Use the library."
        )
        has_words = self.task == "classes" and self.estimator.classes_.dtype.kind in "bUO"
        labels = tuple(map(str, self.estimator.classes_)) if has_words else ()
        keep_case = len(set(map(fold, labels))) < len(labels)
        return Preparation(SparseSchema(self.first_index, width), self.task, labels or None, keep_case)

    def predict(
        self,
        source: RawRows,
        options: FormatOptions | None = None,
        impute: bool | None = None,
        *,
        scores: bool = False,
        probabilities: bool = False,
        keep: Sequence[str] = (),
    ) -> Predictions:
        """Predict every row of a raw file. The keywords add to the result's ``columns``, as the command's flags do."""
        if scores and self.task == "regression":
            raise InputError("A regression's score is its prediction. Leave out --scores.")
        if probabilities and self.estimator.decision_.sigmoids is None:
            raise InputError(
                "This model gives no probabilities. Fit an svc or a nu-svc with --probability, "
                "or leave out --probabilities."
            )
        rows = self.read(source, options, impute, keep)
        rows = replace(rows, warnings=(*rows.warnings, *self._label_warnings(rows)))
        estimator, X = copy(self.estimator), rows.X
        vars(estimator).pop("feature_names_in_", None)  # Reading has matched the names already.
        if rows.unseen is not None and not (self.kernel.is_linear or self.kernel.is_precomputed):
            # Every support vector is zero at these indices, but they count in distances.
            X = sparse.hstack([sparse.csr_matrix(X), rows.unseen[:, np.unique(rows.unseen.indices)]], "csr")
            estimator = widened(estimator, X.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            if self.is_foreign and self.task == "none":  # LIBSVM counts its boundary as outside.
                values = np.where(estimator.decision_.scores(X)[:, 0] > 0, 1, -1)
            else:
                values = estimator.predict(X)
            figures = _figures(estimator, X, scores, probabilities)
            return Predictions(values, rows, self._summary(values, rows), figures)

    def _label_warnings(self, rows: PreparedRows) -> list[str]:
        """Classes that the model cannot predict point to other spellings, or to the wrong column."""
        if self.task != "classes" or rows.y is None:
            return []
        known = comparable(self.estimator.classes_, rows.y)
        if not (unknown := np.setdiff1d(rows.y, known).tolist()):
            return []
        return [
            f"The target has classes that the model does not: {listing(list(map(str, unknown)))}. "
            f"Their rows count as wrong. The model's are {listing(list(map(str, known)))}."
        ]

    def _summary(self, values: NDArray[Any], rows: PreparedRows) -> str | None:
        if self.task == "none":
            return f"Outliers: {_share(values < 0)}."
        if rows.y is None:
            return None
        predicted = values[rows.labelled]
        if self.task == "classes":
            return f"Accuracy: {_share(rows.y == comparable(predicted, rows.y))}."
        errors, variance = predicted - rows.y, rows.y.var()
        explained = f", R² {1 - np.mean(errors**2) / variance:.4f}" if variance else ""
        return (
            f"Error over {counted(len(errors), 'row')}: root mean square {np.sqrt(np.mean(errors**2)):.6g}, "
            f"mean absolute {np.abs(errors).mean():.6g}{explained}."
        )


def widened(estimator: Any, width: int) -> Any:
    """A copy that takes ``width`` features, with every support vector zero in the new ones."""
    wide = copy(estimator)
    wide.decision_, wide.n_features_in_ = estimator.decision_.widened(width), width
    return wide


def _figures(estimator: Any, X: Matrix, scores: bool, probabilities: bool) -> dict[str, Floats]:
    """Named columns of figures. ``estimator`` is a copy, which may be changed."""
    tables: dict[str, Floats] = {}
    figures: dict[str, Floats] = {}
    if scores:
        estimator.decision_function_shape = "ovr"
        tables["score"] = estimator.decision_function(X)
    if probabilities:
        tables["probability"] = estimator.decision_.probabilities(estimator._rows(X))
    for kind, table in tables.items():
        names = [kind] if table.ndim == 1 else [f"{kind}_{_spelt(label)}" for label in estimator.classes_]
        figures |= zip(names, np.atleast_2d(table.T), strict=True)
    return figures


def _spelt(label: object) -> str:
    return number_text(label) if isinstance(label, float) else str(label)


def comparable(labels: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """A model's labels in the type of a file's."""
    return labels.astype(str) if y.dtype.kind == "U" else labels


def _share(flags: NDArray[Any]) -> str:
    return f"{100 * flags.mean():.6g}% ({flags.sum():,} of {len(flags):,})"


def _one_line(label: object) -> str:
    """A label as it is spelt, with only line ends and a terminal's control codes made visible."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda found: repr(found[0])[1:-1], str(label))
