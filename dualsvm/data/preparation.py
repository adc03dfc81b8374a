"""What is learnt from a training file, and stored with the model, to turn other files into the same features.

A schema selects and one-hot encodes the columns. A ``Scaling`` then imputes and scales. The two are kept apart because
cross-validation must learn the scaling again inside each fold.
"""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from itertools import accumulate, compress
from typing import Annotated, Any, Self, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct, structs, to_builtins
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from dualsvm._util import Floats, Ints, Mask, Matrix
from dualsvm.data import limits
from dualsvm.data.libsvm import IndexNames
from dualsvm.data.options import NA_VALUES, MissingPolicy, ScalingMethod, Task
from dualsvm.data.table import Column
from dualsvm.data.words import listing, quote
from dualsvm.errors import InputError


@dataclass(frozen=True, eq=False)
class Scaling:
    """Replace NaN by ``fill``, subtract ``shift``, divide by ``scale``. None leaves a step out."""

    fill: Floats | None = None
    shift: Floats | None = None
    scale: Floats | None = None

    @classmethod
    def fit(cls, X: Matrix, method: str, one_hot: Sequence[slice] = (), can_shift: bool = True) -> Self:
        """Learn the values to impute and the scaling from ``X``.

        Each slice of ``one_hot`` holds the columns that encode one categorical feature, which are left as 0 and 1.
        Without ``can_shift`` the features are only divided, so that sparse data stays sparse.
        """
        fill = None if sparse.issparse(X) else _typical_row(X, one_hot)
        if method == "none":
            return cls(fill)
        with np.errstate(all="ignore"):
            shift, scale = _centre_and_spread(cls(fill).apply(X), method, can_shift)
        if not np.isfinite(scale).all():
            raise InputError("The values are too large to scale. Divide them by a power of ten first.")
        for span in one_hot:
            shift[span], scale[span] = 0.0, 1.0
        return cls(fill, shift if can_shift else None, scale)

    def apply(self, X: Matrix) -> Matrix:
        """``X`` imputed and scaled. The argument is not changed. A sparse matrix stays sparse unless it is shifted."""
        if sparse.issparse(X):
            if self.shift is None:
                return X if self.scale is None else X.multiply(1 / self.scale).tocsr()
            limits.check_dense_size(X.shape[0], X.shape[1], "Split the file into parts.")
            X = X.toarray()
        if self.fill is not None and (gaps := np.isnan(X)).any():
            X = np.where(gaps, self.fill, X)
        if self.shift is not None:
            X = X - self.shift
        return X if self.scale is None else X / self.scale

    def undo(self, X: Floats) -> Floats:
        """The values that scaled rows had before scaling. Imputation is not undone."""
        return X * (1 if self.scale is None else self.scale) + (0 if self.shift is None else self.shift)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scaling) and all(map(np.array_equal, astuple(self), astuple(other)))


def _typical_row(X: Floats, one_hot: Sequence[slice]) -> Floats:
    """The row that fills in missing values: each numeric column's median, or 0 if the column has no value.

    In each slice of ``one_hot``, it has a 1 for the commonest category.
    """
    fill, numeric = np.zeros(X.shape[1]), np.ones(X.shape[1], dtype=bool)
    for span in one_hot:
        numeric[span] = False
        fill[span][np.argmax(np.sum(X[:, span] == 1, axis=0))] = 1.0
    for index in np.flatnonzero(numeric & ~np.isnan(X).all(axis=0)):
        fill[index] = np.nanmedian(X[:, index])
    return fill


def _centre_and_spread(X: Matrix, method: str, can_shift: bool) -> tuple[Floats, Floats]:
    if method == "standard":
        scaler = StandardScaler(with_mean=False).fit(X)
        return scaler.mean_, scaler.scale_
    low, high = (np.ravel(end.toarray()) if sparse.issparse(end) else end for end in (X.min(0), X.max(0)))
    spread = high - low if can_shift else np.maximum(high, -low)
    return low, np.where(spread > 0, spread, 1.0)


FORMAT = 1
"""The version of the layout that ``Preparation.to_dict`` writes into a model file."""
_Words = Annotated[tuple[str, ...], Meta(min_length=1)]


class Feature(Struct, frozen=True):
    """A column that the model uses. It holds numbers unless it has categories."""

    name: str
    categories: _Words | None = None

    @property
    def encoded_names(self) -> list[str]:
        """Its name, or one such as "sex=male" for each category."""
        return [f"{self.name}={category}" for category in self.categories or ()] or [self.name]


class TableSchema(Struct, frozen=True, tag="table", dict=True):
    """The columns of a training table: which is the target, and how each feature is encoded."""

    columns: _Words
    """The names of all columns, used or not, in the file's order. A file with no header is matched against them."""
    has_header: bool
    target: str | None
    features: Annotated[list[Feature], Meta(min_length=1)]

    @cached_property
    def feature_columns(self) -> list[str]:
        """The names of the columns that the model uses."""
        return [feature.name for feature in self.features]

    @property
    def feature_names(self) -> Sequence[str]:
        """A name for each column of the encoded matrix."""
        return [name for feature in self.features for name in feature.encoded_names]

    @cached_property
    def spans(self) -> list[tuple[Feature, slice]]:
        """Each feature, with the columns of the encoded matrix that it fills."""
        ends = [0, *accumulate(len(feature.encoded_names) for feature in self.features)]
        return list(zip(self.features, map(slice, ends, ends[1:]), strict=True))

    @cached_property
    def bulk(self) -> "tuple[TableSchema, list[str], Mask]":
        """The features split in two, so that a small DataFrame's numbers can be copied in one step and not parsed.

        Returns a schema of the features that are still parsed, the names of those that are copied, and a mask of the
        copied ones' columns in the encoded matrix. The categorical features are parsed, and so is the first feature, so
        that the schema is never empty.
        """
        is_bulk = [place > 0 and not each.categories for place, each in enumerate(self.features)]
        rest = [each for each, bulk in zip(self.features, is_bulk, strict=True) if not bulk]
        columns = np.repeat(is_bulk, [len(each.encoded_names) for each in self.features])
        return structs.replace(self, features=rest), list(compress(self.feature_columns, is_bulk)), columns

    def encode(self, columns: list[Column], keep_case: bool) -> tuple[Floats, list[str]]:
        """The one-hot encoded, unscaled matrix of ``columns``, with NaN where a value is missing, and warnings.

        There is a warning for each column that has categories that training did not. They are encoded as all zeros.
        """
        shape = len(columns[0].lines), self.spans[-1][1].stop
        limits.check_dense_size(*shape, "Use fewer rows, or --drop the text columns with the most values.")
        X, warnings = np.zeros(shape), []
        for column, (feature, span) in zip(columns, self.spans, strict=True):
            if feature.categories is None:
                X[:, span.start] = column.as_numbers()
                continue
            codes, unknown = column.match(feature.categories, keep_case)
            known = np.flatnonzero((codes >= 0) & (codes < len(feature.categories)))
            X[known, span.start + codes[known]] = 1.0
            X[codes < 0, span] = np.nan
            if unknown:
                cause = f"Column {quote(column.name)} has values that training did not: {listing(unknown)}."
                warnings.append(f"{cause} They count as none of the known ones.")
        return X, warnings


class SparseSchema(Struct, frozen=True, tag="libsvm"):
    """The indices of a training file in LIBSVM's format."""

    first_index: Annotated[int, Meta(ge=0, le=1)]
    width: Annotated[int, Meta(ge=1, le=limits.MAX_FEATURES + 1)]
    """The number of indices from ``first_index`` to the highest in the training file."""
    selected: Annotated[tuple[int, ...], Meta(min_length=1)] | None = None
    """The indices that are features, or None if all are."""

    @property
    def indices(self) -> Sequence[int]:
        """Each feature's index as the training file wrote it."""
        return self.selected or range(self.first_index, self.first_index + self.width)

    @property
    def feature_names(self) -> Sequence[str]:
        """The indices as text."""
        return IndexNames(self.indices)

    def encode(self, X: Matrix) -> tuple[Matrix, Matrix]:
        """Split ``X``, whose column 0 is ``first_index``, into the features and the columns past ``width``.

        If only ``selected`` indices are features, all others are discarded, and the second matrix has no columns.
        """
        X = sparse.csr_matrix((X.data, X.indices, X.indptr), shape=(X.shape[0], max(X.shape[1], self.width)))
        if self.selected is None:
            return X[:, : self.width], X[:, self.width :]
        return X[:, np.array(self.selected) - self.first_index].sorted_indices(), X[:, :0]


@dataclass(frozen=True)
class Preparation:
    """The steps that turn a file's columns into a model's features. ``read_rows`` applies them to a file."""

    schema: TableSchema | SparseSchema
    task: Task
    labels: _Words | None = None
    """The classes, if they are text, so that another file's spellings can be matched to them."""
    keep_case: bool = False
    na_values: tuple[str, ...] = NA_VALUES
    missing: MissingPolicy = "error"
    scale: ScalingMethod = "none"
    scaling: Scaling = field(default_factory=Scaling)

    @property
    def feature_names(self) -> Sequence[str]:
        """A name for each column of the prepared matrix."""
        return self.schema.feature_names

    @property
    def imputes(self) -> bool:
        """Whether a missing value in new data is filled in, unless the user says otherwise."""
        return self.scaling.fill is not None and self.missing != "error"

    @cached_property
    def kept_text(self) -> set[str]:
        """Those of ``na_values`` that are categories or classes in this model, because of ``--keep-text``."""
        features = self.schema.features if isinstance(self.schema, TableSchema) else []
        return set(self.na_values) & set(self.labels or ()).union(*(f.categories or () for f in features))

    def fit_scaling(self, encoded: Matrix, rows: Ints | slice = slice(None)) -> Scaling:
        """Imputation and scaling learnt from some rows of the encoded, unscaled matrix, such as a fold."""
        if isinstance(self.schema, SparseSchema):
            is_small = encoded.shape[0] * encoded.shape[1] <= limits.SMALL_DENSE_CELLS
            return Scaling.fit(encoded[rows], self.scale, can_shift=is_small)
        return Scaling.fit(encoded[rows], self.scale, [span for f, span in self.schema.spans if f.categories])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON. The key ``kind`` says whether the schema is a "table" or "libsvm" one."""
        values = json.loads(json.dumps(to_builtins(self, enc_hook=np.ndarray.tolist)))
        return {"format": FORMAT, "kind": values["schema"].pop("type"), **values}

    @classmethod
    def from_dict(cls, value: object) -> Self:
        """The inverse of ``to_dict``. Anything that it would not have written is an ``InputError``."""
        found = typed(value, "the preparation", dict)
        require(found.get("format") == FORMAT, "a newer dualsvm may have written the preparation's format")
        tagged = typed(found.get("schema"), "the schema", dict) | {"type": found.get("kind")}
        preparation = typed(found | {"schema": tagged}, "the preparation", cls)
        require(preparation.to_dict() == found, "the preparation has a key too few or too many, or a NaN")
        schema = preparation.schema
        if isinstance(schema, TableSchema):
            used = schema.feature_columns + ([] if schema.target is None else [schema.target])
            require(set(used) <= set(schema.columns), "the features and the target must be columns")
            lists: list[Any] = [used, schema.columns, *(each.categories for each in schema.features)]
        else:
            lists = [schema.selected]
            offsets = [index - schema.first_index for index in schema.selected or ()]
            require(all(0 <= offset < schema.width for offset in offsets), "selected is out of range")
        for items in filter(None, [*lists, preparation.labels]):
            require(len(set(items)) == len(items), "a column, index, category or label is repeated")
        scaling, width = preparation.scaling, len(schema.feature_names)
        steps = [step for step in astuple(scaling) if step is not None]
        require(all(len(s) == width and np.isfinite(s).all() for s in steps), "scaling has the wrong size")
        require(scaling.scale is None or (scaling.scale > 0).all(), "scale must be positive")
        require(isinstance(schema, TableSchema) == (scaling.fill is not None), "fill belongs to tables")
        return preparation


# Checks on values from JSON. Each error is a clause, which the model file's reader puts into a sentence.


T = TypeVar("T")


def require(condition: object, fault: str) -> None:
    """Raise unless ``condition`` holds."""
    if not condition:
        raise InputError(fault)


def typed(value: Any, name: str, kind: type[T]) -> T:
    """``value`` converted to the type ``kind``, which may be a msgspec struct. The error calls the value ``name``.

    A field of ``kind`` that is a NumPy array is read from a list of floats.
    """
    try:
        return value if type(value) is kind else msgspec.convert(value, kind, dec_hook=_float_array)
    except msgspec.ValidationError as error:
        raise InputError(f"{name} is wrong ({error})") from None


def _float_array(_: type, value: Any) -> Any:
    return np.array(msgspec.convert(value, list[float]))
