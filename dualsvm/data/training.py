"""Reading training data, and learning its preparation."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualsvm.arrays import Ints, Mask, Matrix
from dualsvm.data.column import Column
from dualsvm.data.dataset import Dataset, Description
from dualsvm.data.libsvm_kernel import find_serials
from dualsvm.data.libsvm_text import SparseRows
from dualsvm.data.opening import Source, naming, open_source, source_name
from dualsvm.data.options import DataOptions, Task
from dualsvm.data.preparation import Preparation, SparseSchema, TableSchema
from dualsvm.data.roles import assign_roles, doubt, learn_categories, na_word_doubt
from dualsvm.data.table import Table
from dualsvm.data.target import learn_labels, read_target, sample_rows
from dualsvm.data.words import quote
from dualsvm.errors import InputError

_MISSING_REMEDY = "Fill it in, or give --missing drop or --missing impute."


def read_data(
    source: Source = None,
    options: DataOptions | None = None,
    task: Task = "classes",
    precomputed: bool | None = None,
) -> Dataset:
    """Read a file, a bundled set by name, or (for None) the worked example, to train a model for ``task``.

    ``precomputed`` says whether the model takes a kernel matrix. With None, LIBSVM text is what it looks like.
    """
    options = options or DataOptions()
    if options.no_target and task != "none":
        raise InputError("--no-target is for --model one-class. The other models need a target.")
    with naming(source):
        content = open_source(source, options, options.sure_na_values)
        reader = _Reader(source_name(source), options, task)
        return reader.table(content) if isinstance(content, Table) else reader.libsvm(content, precomputed)


def check_complete(columns: list[Column], remedy: str) -> None:
    """Raise an error that names the first missing value, if there is one."""
    gaps = [(int(mask.argmax()), i) for i, column in enumerate(columns) if (mask := column.missing).any()]
    if gaps:
        row, index = min(gaps)
        total = sum(int(columns[i].missing.sum()) for _, i in gaps)
        others = f" (the first of {total:,})" if total > 1 else ""
        raise InputError(f"{columns[index].place(row)}: a value is missing{others}. {remedy}")


@dataclass(frozen=True)
class _Selection:
    """The rows to train on, and their target."""

    rows: Ints
    usable: Mask
    target: str | None
    y: NDArray[Any] | None
    labels: tuple[str, ...] | None


@dataclass
class _Reader:
    name: str
    options: DataOptions
    task: Task
    warnings: list[str] = field(default_factory=list)

    def table(self, untrimmed: Table) -> Dataset:
        options, table = self.options, untrimmed.trimmed()
        self.warnings += table.warnings
        if len(table.columns) < len(untrimmed.columns) and not table.has_header and options.target is None:
            self.warnings.append(f"Every line ends empty, so column {len(table.columns)} counts as the last.")
        roles = assign_roles(table, options, self.task)
        target = roles.target
        needed = roles.features + ([target] if target and self.task != "none" else [])
        na_doubts = [text for column in needed if (text := na_word_doubt(column, options))]
        if options.missing == "error":
            check_complete(needed, " ".join([_MISSING_REMEDY, *na_doubts[:1]]))
        self.warnings += na_doubts
        usable = np.ones(len(table.columns[0].lines), dtype=bool)
        for column in roles.features:
            if options.missing == "drop":
                usable &= ~column.missing
            is_vouched_for = options.features or column.name in roles.declared
            if not is_vouched_for and (warning := doubt(column, column.name == table.names[0])):
                self.warnings.append(warning)
        if target and self.task == "none" and options.target is None and table.format != "bundled":
            self.warnings.append(
                f"The last column, {quote(target.name)}, was taken for a target and left out. "
                "Give --no-target if it is a feature."
            )
        selection = self._select(usable, target, target is not None and target.name in roles.declared)
        columns = [column.take(selection.rows) for column in roles.features]
        features: dict[str, tuple[str, ...] | None] = dict.fromkeys(column.name for column in columns)
        for column in columns:
            if column.name in roles.categorical:
                features[column.name], warnings = learn_categories(column, options.keep_case)
                self.warnings += warnings
        schema = TableSchema(tuple(table.names), table.has_header, selection.target, features)
        return self._finish(
            schema,
            schema.encode(columns, options.keep_case)[0],
            columns[0].lines,
            selection,
            format=table.format,
            layout={"header": table.has_header, **table.details},
            encoded={name: len(categories) for name, categories in features.items() if categories},
            imputed={column.name: count for column in columns if (count := int(column.missing.sum()))},
            dropped=[name for name in table.names if name not in features and name != selection.target],
        )

    def libsvm(self, content: SparseRows, precomputed: bool | None) -> Dataset:
        options = self.options
        if content.labels is None and self.task != "none":
            raise InputError("Its rows have no labels. Start each with one, or use --model one-class.")
        if options.missing == "impute":
            raise InputError("LIBSVM text is never imputed. Leave out --missing impute.")
        content.check_finite(
            options.missing == "drop", "Correct it; --missing drop leaves out rows with nan."
        )
        if content.labels and self.task != "none" and options.missing == "error":
            check_complete([content.labels], _MISSING_REMEDY)
        if options.first_index is None and (serials := find_serials(content, precomputed)) is not None:
            return self._kernel(content, serials)
        first = int(not content.uses_zero) if options.first_index is None else options.first_index
        X = content.counted_from(first)
        indices = range(first, first + X.shape[1])
        chosen, dropped = _indices(options.features, indices), _indices(options.drop, indices)
        selected = tuple(i for i in chosen or indices if i not in dropped) if chosen or dropped else None
        if selected == () or not indices:
            raise InputError("No index is left for a feature. Keep at least one.")
        schema = SparseSchema(first, len(indices), selected)
        X = schema.encode(X)[0]
        usable = np.ones(X.shape[0], dtype=bool)
        usable[np.searchsorted(X.indptr, np.flatnonzero(np.isnan(X.data)), side="right") - 1] = False
        selection = self._select(usable, None if options.no_target else content.labels, False)
        return self._finish(
            schema,
            X[selection.rows],
            content.lines[selection.rows],
            selection,
            format="LIBSVM",
            layout={"first_index": first},
            dropped=[str(index) for index in dropped],
        )

    def _kernel(self, content: SparseRows, serials: Ints) -> Dataset:
        """The square matrix, whose columns are the indices that the chosen rows' serials name."""
        self.options.refuse(("features", "drop", "scale"), "a precomputed kernel")
        content.check_finite(False, "Correct it: a row of a precomputed kernel cannot lack a value.")
        target = None if self.options.no_target else content.labels
        selection = self._select(np.ones(len(serials), dtype=bool), target, False)
        schema = SparseSchema(0, content.X.shape[1], tuple(serials[selection.rows].tolist()))
        K, lines = schema.encode(content.X[selection.rows])[0], content.lines[selection.rows]
        return self._finish(schema, K, lines, selection, format="LIBSVM precomputed kernel", layout={})

    def _select(self, usable: Mask, target: Column | None, is_categorical: bool) -> _Selection:
        """Read the target and take the sample. A target is never imputed: a row without one is dropped."""
        options, y, labels = self.options, None, None
        if target and self.task != "none":
            usable = usable & ~target.missing
        rows = np.flatnonzero(usable)
        if not rows.size:
            raise InputError("Every row has a missing value. Leave out the emptiest columns with --drop.")
        if target and self.task != "none":
            if self.task == "classes":
                labels, warnings = learn_labels(target.take(rows), is_categorical, options.keep_case)
                self.warnings += warnings
            y = read_target(target.take(rows), self.task, labels, options.keep_case)
        sample = sample_rows(len(rows), options.sample, options.seed, y if self.task == "classes" else None)
        name = None if target is None else target.name
        return _Selection(rows[sample], usable, name, None if y is None else y[sample], labels)

    def _finish(
        self,
        schema: TableSchema | SparseSchema,
        matrix: Matrix,
        lines: Ints,
        selection: _Selection,
        **facts: Any,
    ) -> Dataset:
        options, y = self.options, selection.y
        na_values = tuple(dict.fromkeys(options.na_values))
        preparation = Preparation(
            schema, self.task, selection.labels, options.keep_case, na_values, options.missing, options.scale
        )
        scaling = preparation.fit_scaling(matrix)
        if scaling.scale is not None and scaling.shift is None:
            self.warnings.append("The features were divided but not shifted, so that the data stays sparse.")
        description = Description(
            source=self.name,
            rows=matrix.shape[0],
            features=matrix.shape[1],
            rows_in_file=len(selection.usable),
            rows_dropped=int(np.count_nonzero(~selection.usable)),
            target=selection.target,
            classes=len(np.unique(y)) if y is not None and self.task == "classes" else None,
            scale=options.scale,
            **facts,
        )
        preparation = replace(preparation, scaling=scaling)
        positions = None if len(selection.rows) == len(selection.usable) else selection.rows
        return Dataset(
            scaling.apply(matrix), y, matrix, lines, preparation, description, tuple(self.warnings), positions
        )


def _indices(names: tuple[str, ...], indices: range) -> dict[int, None]:
    """The LIBSVM indices that an option names, in order and without repeats."""
    for name in names:
        if not (name.isdecimal() and len(name) < 10 and int(name) in indices):
            raise InputError(
                f"There is no index {quote(name)}. Give one from {indices.start} to {indices.stop - 1}."
            )
    return dict.fromkeys(map(int, names))
