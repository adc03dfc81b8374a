"""What was learnt from a training file, so that another file can be made into the same features."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import accumulate
from typing import Any, Self

import numpy as np
from scipy import sparse

from dualsvm.arrays import Floats, Ints, Matrix
from dualsvm.data import limits, stored
from dualsvm.data.column import Column
from dualsvm.data.libsvm_text import IndexNames
from dualsvm.data.options import MISSING_POLICIES, NA_VALUES, SCALINGS, TASKS
from dualsvm.data.scaling import Scaling
from dualsvm.data.words import listing, quote

FORMAT = 1


@dataclass(frozen=True)
class TableSchema:
    """The columns of a training table, and what became of each."""

    columns: tuple[str, ...]
    """All of them, in the file's order, which is what a file with no header is matched against."""
    has_header: bool
    target: str | None
    features: dict[str, tuple[str, ...] | None]
    """Each feature column's categories, or None if it holds numbers."""

    @property
    def feature_names(self) -> Sequence[str]:
        """A name for each column of the encoded matrix; "sex=male" for a category."""
        return [
            name if category is None else f"{name}={category}"
            for name, categories in self.features.items()
            for category in categories or [None]
        ]

    @property
    def blocks(self) -> list[slice]:
        """The part of the encoded matrix that each feature column fills."""
        widths = [len(categories or [None]) for categories in self.features.values()]
        return [slice(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]

    def encode(self, columns: list[Column], keep_case: bool) -> tuple[Floats, list[str]]:
        """The unscaled matrix, NaN where a value is missing, and a warning for each unknown category."""
        blocks, warnings = self.blocks, []
        shape = len(columns[0].lines), blocks[-1].stop
        limits.check_dense_size(*shape, "Use fewer rows, or --drop the text columns with the most values.")
        X = np.zeros(shape)
        for column, categories, block in zip(columns, self.features.values(), blocks, strict=True):
            if categories is None:
                X[:, block.start] = column.as_numbers()
                continue
            codes, unknown = column.match(categories, keep_case)
            known = np.flatnonzero((codes >= 0) & (codes < len(categories)))
            X[known, block.start + codes[known]] = 1.0
            X[codes < 0, block] = np.nan
            if unknown:
                warnings.append(
                    f"Column {quote(column.name)} has values that training did not: {listing(unknown)}. "
                    "They count as none of the known ones."
                )
        return X, warnings

    @classmethod
    def from_dict(cls, value: object) -> Self:
        """A checked schema from its stored form."""
        found = stored.record(value, "table", [field.name for field in fields(cls)])
        columns = stored.distinct(found["columns"], "columns", str)
        target = stored.choice(found["target"], "target", (None, *columns))
        features = {}
        for pair in stored.typed(found["features"], "features", list):
            entry = stored.record(pair, "a feature", ("name", "categories"))
            name, values = stored.typed(entry["name"], "a feature's name", str), entry["categories"]
            stored.require(
                name not in features and values != [], "a feature is repeated or has no categories"
            )
            features[name] = None if values is None else stored.distinct(values, "categories", str)
        stored.require(features and set(features) <= set(columns) - {target}, "features must be columns")
        return cls(columns, stored.typed(found["has_header"], "has_header", bool), target, features)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON. The features are a list, because their order matters."""
        features = [{"name": name, "categories": v and list(v)} for name, v in self.features.items()]
        return {**vars(self), "columns": list(self.columns), "features": features}


@dataclass(frozen=True)
class SparseSchema:
    """The indices of a training file in LIBSVM's format."""

    first_index: int
    width: int
    selected: tuple[int, ...] | None = None
    """The indices that are features, if they are not all."""

    @property
    def feature_names(self) -> Sequence[str]:
        """Each feature's index as the training file wrote it."""
        return IndexNames(self.selected or range(self.first_index, self.first_index + self.width))

    def encode(self, X: Matrix) -> tuple[Matrix, Matrix]:
        """Split ``X``, which starts at the first index, into the features and the columns beyond them."""
        X = sparse.csr_matrix((X.data, X.indices, X.indptr), shape=(X.shape[0], max(X.shape[1], self.width)))
        if self.selected is None:
            return X[:, : self.width], X[:, self.width :]
        return X[:, np.array(self.selected) - self.first_index].sorted_indices(), X[:, :0]

    @classmethod
    def from_dict(cls, value: object) -> Self:
        """A checked schema from its stored form."""
        found = stored.record(value, "libsvm", [field.name for field in fields(cls)])
        first = stored.choice(found["first_index"], "first_index", (0, 1))
        width = stored.typed(found["width"], "width", int)
        stored.require(1 <= width <= limits.MAX_FEATURES + 1, "width is out of range")
        if found["selected"] is None:
            return cls(first, width)
        selected = stored.distinct(found["selected"], "selected", int)
        stored.require(selected and all(0 <= i - first < width for i in selected), "selected is out of range")
        return cls(first, width, selected)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return {**vars(self), "selected": self.selected and list(self.selected)}


@dataclass(frozen=True)
class Preparation:
    """Everything between a raw file and a model's features. ``read_rows`` applies it to a file."""

    schema: TableSchema | SparseSchema
    task: str
    labels: tuple[str, ...] | None = None
    """The classes, if they are text, so that another file's spellings can be matched to them."""
    keep_case: bool = False
    na_values: tuple[str, ...] = NA_VALUES
    missing: str = "error"
    scale: str = "none"
    scaling: Scaling = field(default_factory=Scaling)

    @property
    def feature_names(self) -> Sequence[str]:
        """A name for each column of the prepared matrix."""
        return self.schema.feature_names

    @property
    def kept_text(self) -> set[str]:
        """The marks of a missing value that training took for categories or classes."""
        features = self.schema.features.values() if isinstance(self.schema, TableSchema) else ()
        return set(self.na_values) & {word for words in (*features, self.labels) for word in words or ()}

    def fit_scaling(self, encoded: Matrix, rows: Ints | slice = slice(None)) -> Scaling:
        """Imputation and scaling learnt from some rows of the encoded, unscaled matrix, such as a fold."""
        if isinstance(self.schema, SparseSchema):
            is_small = encoded.shape[0] * encoded.shape[1] <= limits.SMALL_DENSE_CELLS
            return Scaling.fit(encoded[rows], self.scale, can_shift=is_small)
        pairs = zip(self.schema.blocks, self.schema.features.values(), strict=True)
        return Scaling.fit(encoded[rows], self.scale, [block for block, categories in pairs if categories])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return {
            "format": FORMAT,
            "kind": "table" if isinstance(self.schema, TableSchema) else "libsvm",
            **vars(self),
            "schema": self.schema.to_dict(),
            "labels": self.labels and list(self.labels),
            "na_values": list(self.na_values),
            "scaling": self.scaling.to_dict(),
        }

    @classmethod
    def from_dict(cls, value: object) -> Self:
        """The inverse of ``to_dict``. Anything that it would not have written is an ``InputError``."""
        version = stored.typed(value, "it", dict).get("format")
        stored.require(
            version == FORMAT, f"its format is not {FORMAT}, so a newer dualsvm may have written it"
        )
        found = stored.record(value, "it", ["format", "kind", *(field.name for field in fields(cls))])
        is_table = stored.choice(found["kind"], "kind", ("table", "libsvm")) == "table"
        schema = (
            TableSchema.from_dict(found["schema"]) if is_table else SparseSchema.from_dict(found["schema"])
        )
        scaling = Scaling.from_dict(found["scaling"], len(schema.feature_names))
        stored.require(is_table == (scaling.fill is not None), "a table, and only a table, has fill values")
        stored.require(found["labels"] != [], "labels is empty")
        return cls(
            schema,
            stored.choice(found["task"], "task", TASKS),
            None if found["labels"] is None else stored.distinct(found["labels"], "labels", str),
            stored.typed(found["keep_case"], "keep_case", bool),
            stored.distinct(found["na_values"], "na_values", str),
            stored.choice(found["missing"], "missing", MISSING_POLICIES),
            stored.choice(found["scale"], "scale", SCALINGS),
            scaling,
        )
