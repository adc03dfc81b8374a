"""Training data from Parquet files that only the workers read.

Each partition goes through the code that reads a file in memory. The client sees only summaries of them.
"""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dualsvm.arrays import Floats
from dualsvm.data.column import Column
from dualsvm.data.dataset import Description
from dualsvm.data.opening import naming
from dualsvm.data.options import TEXT_ONLY, DataOptions, Task
from dualsvm.data.preparation import Preparation, TableSchema
from dualsvm.data.roles import assign_roles, doubt, learn_categories, na_word_doubt
from dualsvm.data.scaling import Scaling
from dualsvm.data.table import Table, from_frame
from dualsvm.data.target import learn_labels, read_target
from dualsvm.data.training import check_complete
from dualsvm.data.words import quote
from dualsvm.errors import InputError, require_extra

_HEAD_ROWS = 100
_MOST_VALUES = 20_000
_MOST_REPEATS = 10
"""A value seen this often is plainly not rare, which is all that the checks on a target ask."""


@dataclass(frozen=True)
class LazyDataset:
    """Like ``Dataset``, with Dask arrays for ``X`` and ``y``."""

    X: Any
    y: Any
    preparation: Preparation
    description: Description
    warnings: tuple[str, ...]

    @property
    def feature_names(self) -> Sequence[str]:
        """A name for each column of ``X``."""
        return self.preparation.feature_names


def read_lazily(path: str | os.PathLike[str], options: DataOptions, task: Task) -> LazyDataset:
    """Read a Parquet file, or a folder of them, that every worker can open at the same path."""
    require_extra("dask", "dask", "Reading Parquet on a cluster")
    with naming(path):
        _check_options(options, task)
        return _read(os.fspath(path), options, task)


def _check_options(options: DataOptions, task: Task) -> None:
    options.refuse(TEXT_ONLY, "Parquet")
    if options.keep_text:
        raise InputError("--keep-text is for a fit on one machine. List the true marks in --na-values.")
    if task == "none" or options.no_target:
        raise InputError("Only SVC and SVR are fitted on a cluster, and they need a target.")
    if options.sample is not None:
        raise InputError("--sample is for a fit on one machine. Leave out --sample or --scheduler.")
    if options.missing == "impute":
        raise InputError(
            "--missing impute needs exact medians, which a cluster does not compute. "
            "Use --missing drop, or fill the values in first."
        )


class _Partitions:
    """The files' partitions. They are read afresh for each pass, so that no copy of the raw data is held."""

    def __init__(self, path: str, options: DataOptions) -> None:
        import dask.dataframe as dd
        from dask.base import compute
        from dask.delayed import delayed

        try:
            frame = dd.read_parquet(os.path.abspath(path) if os.path.exists(path) else path)
            self._frames, self._na_values = frame.to_delayed(), options.na_values
            lengths = compute(*map(delayed(len), self._frames))
        except (OSError, ValueError) as error:
            raise InputError(
                f"It cannot be read as Parquet ({error}). Name a Parquet file or folder that the workers can open."
            ) from None
        self.rows, self._starts = sum(lengths), np.cumsum([0, *lengths[:-1]])
        if not self.rows:
            raise InputError("It has no rows.")
        self._filled = np.flatnonzero(lengths)

    def lazily(self, work: Callable[[Table], Any]) -> list[Any]:
        from dask.delayed import delayed

        task = delayed(partial(_on_table, work, self._na_values), name="read", pure=False)
        return [task(self._frames[k], self._starts[k]) for k in self._filled]

    def each(self, work: Callable[[Table], Any]) -> list[Any]:
        from dask.base import compute

        return list(compute(*self.lazily(work)))


def _on_table(work: Callable[[Table], Any], na_values: tuple[str, ...], frame: Any, start: int) -> Any:
    return work(_table(frame, start + 1 + np.arange(len(frame)), na_values))


def _table(frame: pd.DataFrame, lines: Any, na_values: tuple[str, ...]) -> Table:
    return from_frame(frame, "Parquet", na_values, lines)


def _read(path: str, options: DataOptions, task: Task) -> LazyDataset:
    import dask.array as da

    partitions = _Partitions(path, options)
    heads = partitions.each(_head)
    head = Table([_joined(pieces) for pieces in zip(*heads, strict=True)], "Parquet")
    roles = assign_roles(head, options, task)
    assert roles.target is not None
    target, names = roles.target.name, [column.name for column in roles.features]
    unvouched = (
        [] if options.features else [each for each in roles.features if each.name not in roles.declared]
    )
    warnings = [text for column in unvouched if (text := doubt(column, column is head.columns[0]))]
    warnings += [text for each in (*roles.features, roles.target) if (text := na_word_doubt(each, options))]

    counted = [name for name in names if name in roles.categorical] + [target] * (task == "classes")
    counts = partitions.each(partial(_count_values, [*names, target], counted, options.missing))
    if not (rows := sum(lengths := [length for length, _ in counts])):
        raise InputError("Every row has a missing value. Leave out the emptiest columns with --drop.")
    values = {name: _digest(name, [found[name] for _, found in counts]) for name in counted}
    features: dict[str, tuple[str, ...] | None] = dict.fromkeys(names)
    for name in filter(roles.categorical.__contains__, names):
        features[name], more = learn_categories(values[name], options.keep_case)
        warnings += more
    labels, classes = None, np.zeros(0)
    if task == "classes":
        labels, more = learn_labels(values[target], target in roles.declared, options.keep_case)
        classes = np.unique(read_target(values[target], task, labels, options.keep_case))
        warnings += more

    schema = TableSchema(tuple(head.names), True, target, features)
    na_values = tuple(dict.fromkeys(options.na_values))
    preparation = Preparation(
        schema, task, labels, options.keep_case, na_values, options.missing, options.scale
    )
    summaries = [each for each in partitions.each(partial(_summary, preparation)) if each is not None]
    preparation = replace(preparation, scaling=_scaling(preparation, np.array(summaries)))
    width = len(schema.feature_names)
    pairs = [
        pair
        for pair in zip(partitions.lazily(partial(_prepared, preparation)), lengths, strict=True)
        if pair[1]
    ]
    X = da.concatenate([da.from_delayed(pair[0], (length, width), np.float64) for pair, length in pairs])
    y = da.concatenate([da.from_delayed(pair[1], (length,), classes.dtype) for pair, length in pairs])
    description = Description(
        source=path,
        format="Parquet",
        rows=rows,
        features=width,
        rows_in_file=partitions.rows,
        rows_dropped=partitions.rows - rows,
        target=target,
        classes=len(classes) or None,
        scale=options.scale,
        layout={"header": True},
        encoded={name: len(categories) for name, categories in features.items() if categories},
        dropped=[name for name in head.names if name not in features and name != target],
    )
    return LazyDataset(X, y, preparation, description, tuple(warnings))


def _head(table: Table) -> list[Column]:
    """The first values of each column, from which its kind is judged."""
    heads = [column.take(np.flatnonzero(~column.missing)[:_HEAD_ROWS]) for column in table.columns]
    return [_joined([column]) for column in heads]


def _joined(pieces: Sequence[Column]) -> Column:
    """The pieces end to end, with only the words that they use."""
    cells = [each.words[code] if code >= 0 else None for each in pieces for code in each.codes]
    codes, words = pd.factorize(np.array(cells, dtype=object))
    numbers, lines = (
        np.concatenate([getattr(each, name) for each in pieces]) for name in ("numbers", "lines")
    )
    na_words = tuple(dict.fromkeys(word for each in pieces for word in each.na_words))
    return replace(pieces[0], numbers=numbers, codes=codes, words=list(words), lines=lines, na_words=na_words)


def _complete(table: Table, names: list[str], missing: str) -> list[Column]:
    """The named columns, in the rows that have a value in all of them."""
    columns = [table.columns[table.names.index(name)] for name in names]
    if missing == "error":
        check_complete(columns, "Fill it in, or give --missing drop.")
    rows = np.flatnonzero(~np.any([column.missing for column in columns], axis=0))
    return [column.take(rows) for column in columns]


def _count_values(
    names: list[str], counted: list[str], missing: str, table: Table
) -> tuple[int, dict[str, list[tuple[str, int, int]]]]:
    """The number of usable rows, and each value of the ``counted`` columns with its count and first row."""
    columns, found = _complete(table, names, missing), {}
    for column in (column for column in columns if column.name in counted):
        codes, texts = column.spellings()
        if len(texts) > _MOST_VALUES:
            raise InputError(
                f"Column {quote(column.name)} has over {_MOST_VALUES:,} different values, which are hardly "
                "classes or categories. Leave it out with --drop or, to predict a number, use --model svr."
            )
        _, first, counts = np.unique(codes, return_index=True, return_counts=True)
        found[column.name] = list(zip(texts, counts.tolist(), column.lines[first].tolist(), strict=True))
    return len(columns[0].lines), found


def _digest(name: str, partitions: list[list[tuple[str, int, int]]]) -> Column:
    """A short column with the same values as the whole one, the commonest first."""
    counts: Counter[str] = Counter()
    first: dict[str, int] = {}
    for text, count, line in (entry for entries in partitions for entry in entries):
        counts[text] += count
        first.setdefault(text, line)
    cells = [text for text, count in counts.most_common() for _ in range(min(count, _MOST_REPEATS))]
    return _table(pd.DataFrame({name: cells}), np.array([first[text] for text in cells]), ()).columns[0]


def _prepared(preparation: Preparation, table: Table) -> tuple[Floats, Any]:
    schema = preparation.schema
    assert isinstance(schema, TableSchema)
    assert schema.target is not None
    *features, target = _complete(table, [*schema.features, schema.target], preparation.missing)
    X = preparation.scaling.apply(schema.encode(features, preparation.keep_case)[0])
    return X, read_target(target, preparation.task, preparation.labels, preparation.keep_case)


def _summary(preparation: Preparation, table: Table) -> Floats | None:
    """For each feature: the number of rows, the mean, the variance, the least, the greatest and a typical value."""
    X, _ = _prepared(preparation, table)
    if not len(X):
        return None
    typical = replace(preparation, scale="none").fit_scaling(X).fill
    return np.array([np.full(X.shape[1], len(X)), X.mean(0), X.var(0), X.min(0), X.max(0), typical])


def _scaling(preparation: Preparation, summaries: Floats) -> Scaling:
    """The whole data's scaling. The values that fill gaps in later files are medians of the partitions' own."""
    counts, means, variances, lows, highs, typical = summaries.transpose(1, 0, 2)
    ends = np.array([lows.min(axis=0), highs.max(axis=0)])
    if preparation.scale == "standard":  # Two rows with the data's mean and variance stand in for it.
        mean = np.average(means, axis=0, weights=counts)
        deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=counts))
        ends = np.where(ends[0] < ends[1], [mean - deviation, mean + deviation], ends)
    return replace(preparation.fit_scaling(ends), fill=preparation.fit_scaling(typical).fill)
