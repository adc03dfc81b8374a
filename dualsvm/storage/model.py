"""A fitted estimator with its data preparation, which together predict from raw rows.

Raw rows have the training file's columns. The preparation selects, one-hot encodes, imputes and scales them.
"""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from dualsvm._util import Floats, Ints, Matrix
from dualsvm.data import limits
from dualsvm.data.options import FormatOptions, Task
from dualsvm.data.predicting import Origin, PreparedRows, RawRows, RowReader
from dualsvm.data.preparation import Preparation, SparseSchema
from dualsvm.data.words import counted, fold, listing, number_text, quote
from dualsvm.errors import InputError, check_limit, warn_caller
from dualsvm.estimators.regressors import regression_scores
from dualsvm.matrices import column_range, is_dask
from dualsvm.problem import KERNELS, Kernel


@dataclass(frozen=True)
class Predictions:
    """A prediction for each row of the input.

    Attributes:
        values: Labels, numbers, or for a one-class model +1 and −1.
        rows: The input as it was read, with its targets and warnings.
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
    """What a model file holds. ``read_model`` returns one.

    Attributes:
        estimator: The fitted estimator, which takes prepared features.
        preparation: The training file's columns, encodings and scaling. None if the model was fitted on arrays in
            Python, or by LIBSVM.
        positions: Which of the training file's rows were used, if not all were.
        first_index: Without a preparation, the index of the first feature in LIBSVM text.
        weights: The name of the training file's column of sample weights, if it had one. ``dualsvm audit`` needs it.
    """

    estimator: Any
    preparation: Preparation | None = None
    positions: Ints | None = None
    first_index: int = 1
    weights: str | None = None

    @property
    def is_foreign(self) -> bool:
        """Whether the model came from a LIBSVM model file, which has no C, row numbers or certificate."""
        # Read through ``vars``, since ``estimator.record_`` would compute a checksum of every support vector.
        return vars(self.estimator)["record_"] is None

    @property
    def task(self) -> Task:
        """What the model predicts: ``"classes"``, ``"regression"``, or ``"none"`` for a one-class model."""
        return cast(Task, self.estimator.spec.task)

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
        """Raw rows as the features that ``estimator`` takes, in the result's ``X``. The arguments are ``predict``'s."""
        preparation = self.preparation or self._plain_preparation()
        if impute and self.preparation is None:
            raise InputError("Only a model from 'dualsvm fit' can impute. Leave out --missing impute.")
        if impute and isinstance(preparation.schema, SparseSchema):
            raise InputError("LIBSVM text is never imputed. Leave out --missing impute.")
        impute = preparation.missing != "error" if impute is None else impute
        names, is_kernel = tuple(getattr(self.estimator, "feature_names_in_", ())), self.kernel.is_precomputed
        origin: Origin = "libsvm" if self.is_foreign else "python" if self.preparation is None else "file"
        reader = RowReader(preparation, options or FormatOptions(), impute, keep, origin, names, is_kernel)
        return reader.read(source)

    def _plain_preparation(self) -> Preparation:
        """A preparation that changes nothing, for a model that was not fitted from a file."""
        width = self.estimator.n_features_in_
        check_limit(width - 1, limits.MAX_FEATURES, "The highest index is {}", "Use the library.")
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
        threshold: float | None = None,
    ) -> Predictions:
        """Predict raw rows, after encoding, imputing and scaling them as in training.

        Args:
            source: A DataFrame with the training file's columns, a list with a dict of them for each row, or the path
                of a data file. Columns are matched by name, extra ones are ignored, and the target may be absent.
            options: How a file is written, where that cannot be found from its content.
            impute: Whether to fill in missing values, or refuse them. The default is to fill them in if training
                allowed missing values.
            scores: Add the decision values to the result's ``columns``.
            probabilities: Add each class's probability. The model must have been fitted with probabilities.
            keep: Columns of ``source``, such as an id, to copy to the result's ``columns`` as text.
            threshold: For two classes, the least decision value that means the second class, in place of 0.

        Returns:
            The predictions as ``values``, in the order of the rows. ``rows.warnings`` names unknown categories and
            imputed values.

        Raises:
            InputError: A column is absent, or a value cannot be used. The message names it.
        """
        if scores and self.task == "regression":
            raise InputError("A regression's score is its prediction. Leave out --scores.")
        if probabilities and self.estimator.decision_.sigmoids is None:
            raise InputError("This model gives no probabilities. Fit an svc or a nu-svc with --probability.")
        classes: Any = getattr(self.estimator, "classes_", ())
        if threshold is not None and (len(classes) != 2 or np.isnan(threshold)):
            raise InputError("--threshold takes a number, for a model of two classes.")
        rows = self.read(source, options, impute, keep)
        rows = replace(rows, warnings=(*rows.warnings, *self._label_warnings(rows)))
        estimator, X = copy(self.estimator), rows.X
        vars(estimator).pop("feature_names_in_", None)  # Reading has matched the names already.
        if rows.unseen is not None and not (self.kernel.is_linear or self.kernel.is_precomputed):
            # ``rows.unseen`` has values at LIBSVM indices that training lacked. Every support vector is zero there, but
            # the values still count in the kernel's distances.
            X = sparse.hstack([sparse.csr_matrix(X), rows.unseen[:, np.unique(rows.unseen.indices)]], "csr")
            estimator = widened(estimator, X.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            # LIBSVM calls a row exactly on a one-class boundary an outlier, unlike dualsvm's ``predict``.
            if self.is_foreign and self.task == "none":
                values = np.where(estimator.decision_.scores(X)[:, 0] > 0, 1, -1)
            elif threshold is not None:
                values = classes[1 * (estimator.decision_function(X) >= threshold)]
            else:
                values = estimator.predict(X)
            figures = _figures(estimator, X, scores, probabilities)
            return Predictions(values, rows, self._summary(values, rows), figures)

    def _label_warnings(self, rows: PreparedRows) -> list[str]:
        """A warning if the target has classes that the model lacks, as from other spellings or the wrong column."""
        if self.task != "classes" or rows.y is None:
            return []
        known = comparable(self.estimator.classes_, rows.y)
        if not (unknown := np.setdiff1d(rows.y, known).tolist()):
            return []
        cause = f"The target has classes that the model does not: {listing(list(map(str, unknown)))}."
        return [f"{cause} Their rows count as wrong. The model's are {listing(list(map(str, known)))}."]

    def _summary(self, values: NDArray[Any], rows: PreparedRows) -> str | None:
        if self.task == "none":
            return f"Outliers: {_share(values < 0)}."
        if rows.y is None:
            return None
        predicted = values[rows.labelled]
        if self.task == "classes":
            return f"Accuracy: {_share(rows.y == comparable(predicted, rows.y))}."
        r2, mae, rmse = regression_scores(rows.y, predicted).values()
        explained = "" if np.isnan(r2) else f", R² {r2:.4f}"
        errors = f"root mean square {rmse:.6g}, mean absolute {mae:.6g}{explained}"
        return f"Error over {counted(len(rows.y), 'row')}: {errors}."


def widened(estimator: Any, width: int) -> Any:
    """A copy that takes ``width`` features, with every support vector zero in the new ones."""
    wide = copy(estimator)
    wide.decision_, wide.n_features_in_ = estimator.decision_.widened(width), width
    return wide


def _figures(estimator: Any, X: Matrix, scores: bool, probabilities: bool) -> dict[str, Floats]:
    """The decision values and probabilities that were asked for, by the name of their output column.

    ``estimator`` is changed, so it must be a copy.
    """
    estimator.decision_function_shape, figures = "ovr", dict[str, Floats]()
    tables = {"score": estimator.decision_function(X)} if scores else {}
    if probabilities:
        tables["probability"] = estimator.decision_.probabilities(estimator._rows(X))
    for kind, table in tables.items():
        names = [kind] if table.ndim == 1 else [f"{kind}_{_spelt(label)}" for label in estimator.classes_]
        figures |= zip(names, np.atleast_2d(table.T), strict=True)
    return figures


def _spelt(label: object) -> str:
    return number_text(label) if isinstance(label, float) else str(label)


def comparable(labels: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """A model's ``labels`` as text if a file's targets ``y`` are text, so that the two can be compared."""
    return labels.astype(str) if y.dtype.kind == "U" else labels


def _share(flags: NDArray[Any]) -> str:
    return f"{100 * flags.mean():.6g}% ({flags.sum():,} of {len(flags):,})"


def _one_line(label: object) -> str:
    """A label as it is spelt, with only line ends and a terminal's control codes made visible."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda found: repr(found[0])[1:-1], str(label))


# Why a classifier predicts one class for every row.


_SAMPLE = 200
"""About how many evenly spaced rows, or support vectors, ``_some`` takes for a quick check."""
_RANGE_RATIO = 20
"""A feature whose range is over this many times the median range is taken to be in other units.

With a linear kernel, the features are taken to be too small if every range is below 1 over this number.
"""


def warn_of_constant_class(model: Model, X: Matrix, y: Any) -> None:
    """Warn if a classifier gives all of its training rows one class. A sample is tried first, for speed."""
    if model.task != "classes":
        return
    for rows in [X] if is_dask(X) else [_some(X), X]:
        if len(predicted := np.unique(np.asarray(model.estimator.predict(rows)))) > 1:
            return
    warn_caller(constant_class_warning(model, X, np.asarray(y), predicted[0]))


def constant_class_warning(model: Model, X: Matrix, y: Any, label: Any) -> str:
    """The message for a model that gives ``label`` to all the rows ``X``, with the two likeliest causes."""
    causes = " Also, ".join(islice(_causes(model, X, y, label), 2))
    return f"The model predicts {quote(str(label))} for every row. Most likely, {causes}"


def _causes(model: Model, X: Matrix, y: Any, label: Any) -> Iterator[str]:
    """Clauses that say why the model may give ``label`` to every row, and what to do, with the likeliest first."""
    estimator, parameters = model.estimator, model.estimator.get_params(deep=False)
    factors = 1 if model.is_foreign else estimator.class_weight_
    is_favoured = np.max(factors * (estimator.classes_ == label)) > np.min(factors)
    if is_favoured:
        yield "--class-weight favours that class too much: bring the weights closer together."
    if model.kernel.reads_features and not is_dask(X):
        yield from _faults_of_scale(model, X)
    if parameters.get("constraints"):
        yield "the limits on the weights rule out what would part the classes: relax them."
    share = np.mean(y == comparable(np.array([label]), y))
    if not is_favoured and share >= 1.25 / len(estimator.classes_):
        yield f"the classes are unbalanced, with {share:.0%} of the rows in this one: try --class-weight balanced."
    softer = "C is too small" if "C" in parameters else "nu is too large"
    remedy = "raise -C" if "C" in parameters else "lower --nu"
    yield f"{softer}, or the model finds nothing in these features: {remedy}, scale them, or try another kernel."


def _faults_of_scale(model: Model, X: Matrix) -> Iterator[str]:
    """The causes of a constant prediction that lie in the features' units or in gamma."""
    decision, (low, high) = model.estimator.decision_, column_range(X)
    kernel, vectors, spread = decision.kernel, decision.vectors_at_hand, high - low
    if not spread.any():
        yield "the features are the same in every row: check which columns are used."
        return
    if vectors is not None and vectors.shape[0]:
        own_low, own_high = column_range(vectors)
        if ((spread > 0) & (own_high > own_low) & ((low > own_high) | (high < own_low))).any():
            yield "these rows lie outside the range of the training data: check their units and columns."
        if kernel.stationary:
            nearness = kernel.block(_some(X), _some(vectors))
            if np.median(nearness.max(axis=1)) < 1e-3:
                yield "gamma is too large, so no row is near a support vector: lower --gamma, or use --scale standard."
            if np.median(nearness) > 0.98:
                yield "gamma is so small that all rows look alike: raise --gamma, or use --scale standard."
    median = np.quantile(spread[spread > 0], 0.5, method="lower")
    if not kernel.is_linear and spread.max() > _RANGE_RATIO * median:
        yield "one feature is so much larger than the others that it drowns them: use --scale standard."
    elif kernel.is_linear and spread.max() < 1 / _RANGE_RATIO:
        yield "the features are so small that C cannot pay for the weights they need: use --scale standard."


def _some(X: Matrix) -> Matrix:
    return X[:: max(X.shape[0] // _SAMPLE, 1)]
