"""Training data from Parquet files that only a Dask cluster's workers read.

Each partition goes through the code that reads a file in memory. The client receives only each column's first values,
the counts of categories and classes, and the statistics for scaling.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import compute
from dask.delayed import delayed

from dualsvm._util import Floats
from dualsvm.data.options import TEXT_ONLY, DataOptions, Task
from dualsvm.data.preparation import Preparation, Scaling, TableSchema
from dualsvm.data.roles import assign_roles, read_target
from dualsvm.data.sources import source_name
from dualsvm.data.table import Column, Table, check_complete, from_frame
from dualsvm.data.training import NO_COMPLETE_ROW, Dataset, TrainingReader
from dualsvm.data.words import quote
from dualsvm.errors import InputError, within

_MOST_VALUES = 20_000
"""A column of categories or classes is refused if it has more distinct values than this in one partition.

To tell categories from ids, the client also fetches roughly this many of each text column's first cells, in all.
"""
_MOST_REPEATS = 10
"""The most copies of one value that ``_representative`` keeps. The checks on a target only ask if a class is rare."""


def read_on_cluster(path: str | os.PathLike[str], options: DataOptions, task: Task) -> Dataset:
    """A Parquet file or folder that every worker can open at the same path, as a ``Dataset`` of Dask arrays.

    The result's ``lines``, which would give each row's line in the file, is empty.
    """
    with within(source_name(path)):
        options.refuse(TEXT_ONLY, "Parquet")
        options.refuse(("sample", "keep_text"), "data that stays on a cluster")
        if task == "none" or options.no_target:
            raise InputError("Only SVC and SVR are fitted on a cluster, and they need a target.")
        if options.missing == "impute":
            raise InputError("A cluster computes no exact medians to impute. Use --missing drop.")
        return _read(TrainingReader(os.fspath(path), options, task))


def _read(reader: TrainingReader) -> Dataset:
    def each(work: Callable[..., Any], parts: list[Any], *arguments: Any) -> list[Any]:
        return list(map(delayed(partial(work, *arguments), name="read", pure=False), parts))

    options = reader.options
    tables, total = _partitions(reader.source, options.na_values)
    heads = zip(*compute(*each(_head, tables, _MOST_VALUES // len(tables) + 100)), strict=True)
    roles = assign_roles(Table(list(map(_joined, heads)), "Parquet"), options, reader.task)
    reader.target, reader.warnings = roles.target, roles.warnings
    parts = each(_complete, tables, [column.name for column in roles.needed], options.missing)

    *features, target = roles.needed
    counted = roles.categorical | ({target.name} if reader.task == "classes" else set())
    lengths, tallies = zip(*compute(*each(_count_values, parts, counted)), strict=True)
    if not (rows := sum(lengths)):
        raise InputError(NO_COMPLETE_ROW)
    values = {name: _representative(name, [tally[name] for tally in tallies]) for name in counted}
    reader.learn_target(values.get(target.name, target), roles.is_target_declared)
    schema = roles.learn_schema([values.get(column.name, column) for column in features], options.keep_case)

    preparation = reader.preparation(schema)
    width = len(schema.feature_names)
    kind = np.asarray(reader.y).dtype
    pairs = [pair for pair in zip(each(_encoded, parts, preparation), lengths, strict=True) if pair[1]]
    encoded = da.concatenate([da.from_delayed(pair[0], (length, width), float) for pair, length in pairs])
    y = da.concatenate([da.from_delayed(pair[1], (length,), kind) for pair, length in pairs])
    preparation = replace(preparation, scaling=_scaling(preparation, encoded))
    X = encoded.map_blocks(preparation.scaling.apply, meta=np.zeros((0, 0)))
    counts = {"rows": rows, "rows_in_file": total, "rows_dropped": total - rows}
    description = reader.describe(schema, format="Parquet", layout={"header": True}, **counts)
    return Dataset(X, y, encoded, np.arange(0), preparation, description, tuple(reader.warnings))


def _partitions(path: str, na_values: tuple[str, ...]) -> tuple[list[Any], int]:
    """A delayed table for each partition, and the number of rows. Each pass reads the files again, to save memory."""
    try:
        frames = dd.read_parquet(os.path.abspath(path) if os.path.exists(path) else path).to_delayed()
        starts = np.cumsum([1, *compute(*map(delayed(len), frames))])
    except (OSError, ValueError) as error:
        raise InputError(f"It cannot be read as Parquet ({error}). Give a path that workers see.") from None
    if not (filled := np.flatnonzero(np.diff(starts))).size:
        raise InputError("It has no rows.")
    table, lines = delayed(from_frame), delayed(np.arange)
    tables = [table(frames[k], "Parquet", na_values, lines(starts[k], starts[k + 1])) for k in filled]
    return tables, int(starts[-1] - 1)


def _head(words: int, table: Table) -> list[Column]:
    """The first values of each column: ``words`` of them if it has any text, and otherwise 100.

    From these the client judges whether the column holds numbers, holds categories, or is to be left out. A text column
    needs many values, to tell categories from ids.
    """
    heads = (c.take(np.flatnonzero(~c.missing)[: words if c.words else 100]) for c in table.columns)
    return [_joined([head]) for head in heads]


def _joined(parts: Sequence[Column]) -> Column:
    """One column from its pieces in ``parts``, end to end. Its ``words`` keeps only those that some cell holds."""
    cells = [each.words[code] if code >= 0 else None for each in parts for code in each.codes]
    codes, words = pd.factorize(np.array(cells, dtype=object))
    numbers, lines = np.hstack([each.numbers for each in parts]), np.hstack([each.lines for each in parts])
    na_words = tuple(dict.fromkeys(word for each in parts for word in each.na_words))
    return replace(parts[0], numbers=numbers, codes=codes, words=list(words), lines=lines, na_words=na_words)


def _complete(names: list[str], missing: str, table: Table) -> list[Column]:
    """The named columns, in the rows that have a value in all of them. If ``missing`` is "error", all rows must."""
    columns = [table.columns[table.names.index(name)] for name in names]
    if missing == "error":
        check_complete(columns, "Fill it in, or give --missing drop.")
    rows = np.flatnonzero(~np.any([column.missing for column in columns], axis=0))
    return [column.take(rows) for column in columns]


def _count_values(counted: set[str], columns: list[Column]) -> tuple[int, dict[str, pd.DataFrame]]:
    """A partition's number of rows, and each value of the ``counted`` columns with its count and first row."""
    tallies = {}
    for column in (column for column in columns if column.name in counted):
        codes, texts = column.factorize()
        if len(texts) > _MOST_VALUES:
            cause = f"Column {quote(column.name)} has over {_MOST_VALUES:,} different values."
            raise InputError(f"{cause} Leave it out with --drop or, to predict a number, use --model svr.")
        _, first, counts = np.unique(codes, return_index=True, return_counts=True)
        tallies[column.name] = pd.DataFrame({"count": counts, "line": column.lines[first]}, index=texts)
    return len(columns[0].lines), tallies


def _representative(name: str, tallies: list[pd.DataFrame]) -> Column:
    """A short column that stands in for a whole one when its categories or classes are learnt.

    ``tallies`` has each partition's counts of the values. The result holds the values with the commonest first, each
    repeated as often as it occurs, but as a rule at most ``_MOST_REPEATS`` times.
    """
    total = pd.concat(tallies).groupby(level=0, sort=False).agg({"count": "sum", "line": "min"})
    total = total.sort_values("count", ascending=False, kind="stable")
    # A target is refused if it has under two rows for each value, so no repeat is dropped until there are that many.
    most = (2 * len(total) - total["count"].cumsum() + total["count"]).clip(lower=_MOST_REPEATS)
    lines = total["line"].repeat(total["count"].clip(upper=most).tolist())
    return from_frame(pd.DataFrame({name: lines.index}), "Parquet", (), lines.to_numpy()).columns[0]


def _encoded(preparation: Preparation, columns: list[Column]) -> tuple[Floats, Any]:
    """One partition's unscaled features and its targets. The last of ``columns`` is the target."""
    assert isinstance(preparation.schema, TableSchema)
    X = preparation.schema.encode(columns[:-1], preparation.keep_case)[0]
    return X, read_target(columns[-1], preparation.task, preparation.labels, preparation.keep_case)


def _scaling(preparation: Preparation, X: Any) -> Scaling:
    """The scaling, learnt from all rows of the Dask array ``X``.

    The values that fill in missing cells are used only on later files. They are the medians of the partitions' medians,
    or for a text column the category that is the commonest in the most partitions.
    """
    fit = replace(preparation, scale="none").fit_scaling
    fills = X.map_blocks(lambda part: np.array([fit(part).fill]), chunks=(1, X.shape[1]), dtype=float)
    low, high, mean, deviation, fills = compute(X.min(0), X.max(0), X.mean(0), X.std(0), fills)
    ends = np.array([low, high])
    if preparation.scale == "standard":  # Two rows with the data's mean and variance give the same scaling.
        ends = np.where(low < high, [mean - deviation, mean + deviation], ends)
    return replace(preparation.fit_scaling(ends), fill=fit(fills).fill)
