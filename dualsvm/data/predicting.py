"""Turning raw rows, from a file or a DataFrame, into the features that a fitted model takes.

Raw rows have the columns of the training file, before any one-hot encoding, imputation or scaling. The model's
``Preparation`` records those steps, and its ``schema`` says which columns or LIBSVM indices are features.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from dualsvm._util import Floats, Ints, Matrix
from dualsvm.data.libsvm import SparseRows
from dualsvm.data.options import TEXT_ONLY, FormatOptions
from dualsvm.data.preparation import Feature, Preparation, SparseSchema, TableSchema
from dualsvm.data.roles import read_target
from dualsvm.data.sources import Source, open_source, source_name
from dualsvm.data.table import NAMELESS_INDEX, Column, Table, check_complete, from_frame, has_equal_numbers
from dualsvm.data.words import Words, counted, listing, numeric_markers, quote
from dualsvm.errors import InputError, within

RawRows: TypeAlias = Source | pd.DataFrame | Sequence[Mapping[str, Any]]
"""A data file, a DataFrame with the training file's columns, or a dict of those columns for each row."""
Origin: TypeAlias = Literal["file", "python", "libsvm"]
"""Where a model was fitted: on a data file, on arrays in Python, or by LIBSVM's svm-train.

The last two have no encoding or scaling, and take plain numbers from either a table or LIBSVM text.
"""
_FEW_ROWS = 100
"""The most rows for which a DataFrame's numeric columns are copied in one step, and not parsed one by one."""


@dataclass(frozen=True)
class PreparedRows:
    """A file prepared for a fitted model: one row of ``X`` for each of its rows, in order."""

    X: Matrix
    y: NDArray[Any] | None
    """The targets of the rows at the positions ``labelled``, or None if the file has none that could be read."""
    labelled: Ints
    lines: Ints
    """Each row's line in the file, or its number in a DataFrame, counted from 1."""
    warnings: tuple[str, ...]
    unseen: Matrix | None = None
    """Values at LIBSVM indices that training lacked, as CSR. They count in a kernel's distances."""
    kept: dict[str, list[str]] = field(default_factory=dict)
    """The columns that ``keep`` asked to copy to the output, by name, with their cells as the file spells them."""


def read_rows(
    source: RawRows, preparation: Preparation, options: FormatOptions | None = None, impute: bool = False
) -> PreparedRows:
    """Encode, impute and scale new rows as the training file's were.

    Args:
        source: A data file, a DataFrame of raw columns, or a list of dicts.
        preparation: The ``preparation`` of ``read_data``'s result.
        options: How the file is written, where that cannot be found from its content.
        impute: Fill in missing values even if training allowed none. They are an error otherwise.

    Returns:
        ``X`` with a row for each row of data, in order, and ``y`` for those that have a target.
    """
    impute = impute or preparation.missing != "error"
    return RowReader(preparation, options or FormatOptions(), impute).read(source)


@dataclass(frozen=True)
class RowReader:
    """Turns raw rows into the features that one model takes."""

    preparation: Preparation
    options: FormatOptions
    impute: bool
    keep: Sequence[str] = ()
    """The columns to copy to the output as text, by name or number."""
    origin: Origin = "file"
    names: Words = ()
    """The ``feature_names_in_`` of a model from Python, if it has them."""
    precomputed: bool = False
    """Whether the model's kernel is precomputed, so that a row holds its kernel values with the training rows."""

    def read(self, source: RawRows) -> PreparedRows:
        """Prepare every row of ``source``, in order."""
        schema, kept = self.preparation.schema, self.preparation.kept_text
        na_values = tuple(value for value in self.preparation.na_values if value not in kept)
        names = self.names
        if isinstance(schema, TableSchema) and schema.has_header:
            names = tuple(schema.feature_columns)
        if isinstance(source, str | os.PathLike | None):
            with within(source_name(source)):
                expects_libsvm = self.origin == "file" and isinstance(schema, SparseSchema)
                return self._content(open_source(source, self.options, na_values, names, expects_libsvm))
        self.options.refuse(TEXT_ONLY, "rows that are already in memory")
        return self._frame(_as_frame(source), na_values)

    def _frame(self, frame: pd.DataFrame, na_values: tuple[str, ...]) -> PreparedRows:
        """Prepare a DataFrame.

        If it has few rows, its columns of plain finite numbers are copied in one step, since parsing each column would
        take longer than predicting.
        """
        schema, marks, lines = self.preparation.schema, numeric_markers(na_values), np.arange(len(frame)) + 1
        is_quick = len(frame) <= _FEW_ROWS and frame.columns.is_unique and not self.keep
        cells = dict(zip(frame.columns.tolist(), frame.to_numpy(object).T, strict=True)) if is_quick else {}
        if isinstance(schema, TableSchema) and schema.has_header and {*schema.feature_columns} <= set(cells):
            parsed, names, in_bulk = schema.bulk
            if (numbers := _clean_numbers([cells[name] for name in names], marks)) is not None:
                own = [name for name in (*parsed.feature_columns, schema.target) if name in cells]
                columns = [Column.parse(str(name), cells[name], lines, na_values, noun="Row") for name in own]
                table = Table(columns, "frame", cells=lambda position: frame[own[position]])
                return self._table(table, parsed, (numbers, in_bulk))
        elif self.origin != "file" and len(cells) == len(schema.feature_names):
            numbers = _clean_numbers([cells.get(name, [None]) for name in self.names or cells], marks)
            if numbers is not None:
                return self._finished(numbers, lines, [], None)
        return self._content(from_frame(frame, "frame", na_values))

    def _content(self, content: Table | SparseRows) -> PreparedRows:
        schema = self.preparation.schema
        if isinstance(content, SparseRows) and isinstance(schema, SparseSchema):
            if self.keep:
                raise InputError("It is LIBSVM text, which has no columns to keep. Leave out --keep.")
            return self._libsvm(content, schema)
        if isinstance(content, Table) and isinstance(schema, TableSchema):
            return self._table(content, schema)
        if isinstance(content, Table) and self.origin != "file":
            table = content.trimmed(width := len(schema.feature_names))
            return self._table(replace(table, has_header=True), _plain_schema(table, width, self.names))
        found, trained = ("a table", "LIBSVM text")[:: 1 if isinstance(content, Table) else -1]
        raise InputError(f"It is {found}, but the model was trained on {trained}. Give the same format.")

    def _table(self, table: Table, schema: TableSchema, bulk: Any = None) -> PreparedRows:
        """Prepare a table.

        ``bulk`` is given if ``_frame`` has already read some numeric features, which ``schema`` then omits. It is a
        pair: their values, and a mask of their columns in the whole X.
        """
        found = (_by_name if table.has_header and schema.has_header else _by_position)(table, schema)

        def column(name: str, categories: tuple[str, ...] | None) -> Column:
            own = found[name]
            if categories and has_equal_numbers(categories):  # 1.10 must not be read as 1.1.
                cells = np.array(table.as_text([own.name], "")[own.name])
                return Column.parse(name, cells, own.lines, self.preparation.na_values, decimal=None)
            if not categories and own.words and {"True", "False"}.issuperset(own.words):
                # In a numeric feature, True and False stand for 1 and 0.
                flags = np.where(own.codes < 0, own.numbers, (np.array(own.words) == "True")[own.codes])
                return replace(own.without(own.words), numbers=flags)
            return own if categories else own.without(self.preparation.kept_text)

        columns = [column(each.name, each.categories) for each in schema.features]
        X, warnings = schema.encode(columns, self.preparation.keep_case)
        if np.isnan(X).any():
            if not self.impute:
                other = ", or give --missing impute (impute=True) to use the training data's typical value"
                check_complete(columns, f"Fill it in{other * (self.origin == 'file')}.")
            gaps = {each.name: count for each in columns if (count := int(each.missing.sum()))}
            missing = counted(sum(gaps.values()), "missing value")
            warnings.append(f"Imputed {missing} in {listing(list(gaps))} from the training data.")
        if bulk:
            X, parsed = np.empty((len(X), len(bulk[1]))), X
            X[:, bulk[1]], X[:, ~bulk[1]] = bulk[0], parsed
        target = column(schema.target, self.preparation.labels) if schema.target in found else None
        rows = self._finished(X, columns[0].lines, [*table.warnings, *warnings], target)
        return replace(rows, kept=table.as_text(self.keep, "--keep"))

    def _libsvm(self, content: SparseRows, schema: SparseSchema) -> PreparedRows:
        """Prepare LIBSVM text. Values at indices that training lacked go into the result's ``unseen``."""
        given, warnings = self.options.first_index, []
        first = schema.first_index if given is None else given
        # Whether the model's indices start at 0, but 0 is not a feature. That is so in LIBSVM's format for a
        # precomputed kernel, where the index 0 holds each row's serial number.
        skips_zero = schema.first_index == 0 and 0 not in schema.indices
        last = max(schema.selected or schema.indices[-1:]) - schema.first_index + first
        if self.precomputed and content.X.shape[1] <= last:
            cause = f"Its highest index is {content.X.shape[1] - 1:,}, and the model's kernel needs {last:,}."
            warnings.append(f"{cause} Give each row's value with every training row, zeros too.")
            if skips_zero:  # LIBSVM's precomputed format writes its zeros, so values are missing.
                raise InputError(warnings[0])
        if (skips_zero and not first) or (self.precomputed and first):
            # An empty column takes the place of the index 0, such as a precomputed kernel's serial numbers.
            zeros = sparse.csr_matrix((len(content.lines), 1))
            content = replace(content, X=sparse.hstack([zeros, content.X[:, 1:]], "csr"))
        content.check_finite(False, "Correct it.")
        # LIBSVM never renumbers indices, and its model file shows the index 0 only if a support vector has it. So for
        # such a model an index 0 here is no error, but a feature at which every support vector is zero.
        as_written = self.origin == "libsvm" and given is None
        X, unseen = schema.encode(content.X[:, first:] if as_written else content.counted_from(first))
        if unseen.nnz:
            count = counted(int(np.count_nonzero(np.diff(unseen.indptr))), "row")
            warnings.append(f"Indices past {first + schema.width - 1}, training's last, occur in {count}.")
            if given is None and first == 0 and not content.uses_zero:
                warnings.append("Training counted from 0. If this file counts from 1, give --first-index 1.")
        if as_written and first and content.uses_zero:
            cause = "The index 0 occurs here and in no support vector, so it counts as a feature of its own."
            warnings.append(f"{cause} If the model was trained on indices from 1, give --first-index 0.")
            unseen = sparse.hstack([unseen, content.X[:, :1]], format="csr")
        rows = self._finished(X, content.lines, warnings, content.labels)
        return replace(rows, unseen=unseen if unseen.nnz else None)

    def _finished(self, X: Matrix, lines: Ints, warnings: list[str], target: Column | None) -> PreparedRows:
        """The rows imputed and scaled, with the targets of those that have one."""
        own, y, known = self.preparation, None, np.arange(0)
        if target and own.task != "none" and not target.missing.all():
            try:
                rows = np.flatnonzero(~target.missing)
                y, known = read_target(target.take(rows), own.task, own.labels, own.keep_case), rows
            except InputError as error:  # The features are valid, so the rows can still be predicted.
                warnings.append(f"The target was not read. {error}")
        return PreparedRows(own.scaling.apply(X), y, known, lines, tuple(warnings))


def _as_frame(rows: Any) -> pd.DataFrame:
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        # As one block of objects, since pandas would otherwise infer a type for each column in turn.
        names = list({name: None for row in rows for name in row})
        cells = np.fromiter((row.get(name) for row in rows for name in names), dtype=object)
        rows = pd.DataFrame(cells.reshape(len(rows), len(names)), columns=names, dtype=object)
    if not isinstance(rows, pd.DataFrame):
        cause = f"Expected a file's path, a DataFrame or a list of dicts, and got a {type(rows).__name__}."
        raise InputError(f"{cause} Put a single dict in a list, and give an array to the model's estimator.")
    if rows.empty:
        raise InputError("There are no rows to predict.")
    return rows


def _clean_numbers(columns: list[Any], marks: list[float]) -> Floats | None:
    """The columns as a matrix, or None unless all cells are finite numbers and none is in ``marks``.

    ``marks`` are the numbers that stand for a missing value, such as −999.
    """
    if not all(issubclass(kind, Real) for kind in {type(cell) for column in columns for cell in column}):
        return None
    numbers = np.array(columns, dtype=float).T
    return numbers if np.isfinite(numbers).all() and not np.isin(numbers, marks).any() else None


def _plain_schema(table: Table, width: int, names: Sequence[str]) -> TableSchema:
    """Which columns are the features and the target, for a model that was not fitted on a data file.

    The ``width`` features are found by their ``names`` if the model has names and the table a header, and are otherwise
    the first columns. If just one column is left over, it is the target.
    """
    columns = [name for name in table.names if name != NAMELESS_INDEX]
    if names and table.has_header:
        found = _by_name(table, TableSchema(tuple(names), True, None, list(map(Feature, names))))
        features = [found[name].name for name in names]
    elif len(columns) - width in (0, 1):
        features = columns[:width]
    else:
        remedy = f"Give the model's {counted(width, 'feature')} in order, and perhaps the target after them."
        raise InputError(f"It has {counted(len(columns), 'column')}. {remedy}")
    spare = set(columns) - set(features)
    if target := spare.pop() if len(spare) == 1 else None:
        table.warnings.append(f"The spare column, {quote(target)}, was taken for the target.")
    return TableSchema(tuple(columns), True, target, list(map(Feature, features)))


def _by_name(table: Table, schema: TableSchema) -> dict[str, Column]:
    """The table's columns by their names in training. A name may differ in case or spaces."""
    found = {column.name: column for column in table.columns}
    for name in [*schema.feature_columns, schema.target]:
        if name is None or name in found or (index := table.named(name)) is None:
            continue
        if table.columns[index].name not in schema.columns:  # "x" cannot stand in for "X" if both exist.
            found[name] = table.columns[index]
    if absent := [name for name in schema.feature_columns if name not in found]:
        raise InputError(f"The data lacks {listing(absent)}. Its columns are {listing(table.names)}.")
    return found


def _by_position(table: Table, schema: TableSchema) -> dict[str, Column]:
    """The table's columns by their names in training, where the table or the training file has no header.

    The number of columns tells which layout the table has: all of the training file's columns or only those that the
    model uses, and either with or without the target.
    """
    features = set(schema.feature_columns)
    used = [name for name in schema.columns if name in features or name == schema.target]
    layouts = product((schema.columns, used), (None, schema.target))
    orders = [[name for name in names if name != absent] for names, absent in layouts]
    first = int(table.names[0] == NAMELESS_INDEX != schema.columns[0])
    columns, filled = table.columns[first:], len(table.trimmed().columns) - first
    # An empty last column may be a missing value, or only a delimiter that ends each line.
    fitting = [order for order in orders if filled <= len(order) <= len(columns)]
    if len({tuple(i for i, name in enumerate(order) if name in features) for order in fitting}) == 1:
        return dict(zip(fitting[0], columns, strict=False))
    cause = "they could lack either the target or the unused column" if fitting else "that fits no layout"
    if fitting and filled < len(columns):
        cause = "the last is empty, so they fit more than one layout"
    header = ", or add its header" * schema.has_header
    remedy = f"Give the training file's {len(schema.columns)} columns in their order{header}."
    raise InputError(f"Its {counted(len(columns), 'column')} have no usable names, and {cause}. {remedy}")
