"""Reading a training file into a ``Dataset``, and learning its ``Preparation``.

The preparation records the choice of columns, the one-hot encoding, the imputation and the scaling, so that the same
steps can be applied to later files.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualsvm._util import Floats, Ints, Mask, Matrix
from dualsvm.data import roles
from dualsvm.data.libsvm import SparseRows, find_serials
from dualsvm.data.options import DataOptions, Task
from dualsvm.data.preparation import Preparation, SparseSchema, TableSchema
from dualsvm.data.sources import Source, open_source, source_name
from dualsvm.data.table import Column, Table, check_complete
from dualsvm.data.words import counted, listing, quote
from dualsvm.errors import InputError, within


@dataclass(frozen=True, kw_only=True)
class Description:
    """How a file was read. ``str`` gives it as a sentence."""

    source: str
    format: str
    rows: int
    features: int
    rows_in_file: int
    rows_dropped: int
    """The number of rows that were left out for a missing value."""
    target: str | None
    classes: int | None
    scale: str
    layout: dict[str, Any]
    """What was found about how the file is written, such as its header, delimiter and decimal mark."""
    encoded: dict[str, int] = field(default_factory=dict)
    """The number of categories of each one-hot encoded column."""
    imputed: dict[str, int] = field(default_factory=dict)
    """The number of cells filled in each column."""
    dropped: list[str] = field(default_factory=list)
    """The columns that are not a feature, the target, the groups or the weights. For LIBSVM text, dropped indices."""
    groups: str | None = None
    n_groups: int | None = None
    weights: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return asdict(self)

    def __str__(self) -> str:
        target = "no target" if self.target is None else f"target {quote(self.target)}"
        if self.classes is not None:
            target += f" with {counted(self.classes, 'class', 'classes')}"
        complete = self.rows_in_file - self.rows_dropped
        form = {
            self.format: True,
            f"sheet {quote(self.layout.get('sheet'))}": "sheet" in self.layout,
            "no header": self.layout.get("header") is False,
            "decimal commas": self.layout.get("decimal") == ",",
            "indices from 0": self.layout.get("first_index") == 0,
        }
        titles = self.layout.get("title_lines", 0)
        cells = counted(sum(self.imputed.values()), "value")
        steps = {
            f"{counted(self.rows, 'row')}, {counted(self.features, 'feature')}, {target}": True,
            f"{counted(self.n_groups or 0, 'group')} in {quote(self.groups)}": self.groups,
            f"weighted by {quote(self.weights)}": self.weights,
            f"skipped {counted(titles, 'line')} above the table": titles,
            f"one-hot encoded {listing(list(self.encoded))}": self.encoded,
            f"left out {listing(self.dropped)}": self.dropped,
            f"dropped {counted(self.rows_dropped, 'row')} with missing values": self.rows_dropped,
            f"imputed {cells} in {listing(list(self.imputed))}": self.imputed,
            f"sampled from {complete:,} rows": self.rows < complete,
            f"{self.scale} scaling": self.scale != "none",
        }
        # Each key is a clause, which is shown if its value is true.
        return f"{self.source} ({', '.join(filter(form.get, form))}): {'; '.join(filter(steps.get, steps))}."


@dataclass(frozen=True)
class Dataset:
    """Training data, ready for an estimator's ``fit``."""

    X: Matrix
    y: NDArray[Any] | None
    """Integers or text for classes, float64 for regression, and None for a one-class model."""
    encoded: Matrix
    """``X`` before imputation and scaling, for ``preparation.fit_scaling`` to learn from a fold."""
    lines: Ints
    """Each row's line in the file."""
    preparation: Preparation
    description: Description
    warnings: tuple[str, ...]
    positions: Ints | None = None
    """The positions of these rows among the file's rows of data, from 0, or None if all rows are used."""
    groups: NDArray[Any] | None = None
    """Each row's group, if a column was named for it."""
    weights: Floats | None = None
    """Each row's weight, if a column was named for it."""

    @property
    def feature_names(self) -> Sequence[str]:
        """A name for each column of ``X``."""
        return self.preparation.feature_names


NO_COMPLETE_ROW = "Every row has a missing value. Leave out the emptiest columns with --drop."
_MISSING_REMEDY = "Fill it in, or give --missing drop or --missing impute."


def read_data(
    source: Source = None,
    options: DataOptions | None = None,
    task: Task = "classes",
    precomputed: bool | None = None,
) -> Dataset:
    """Read training data as the command line does.

    Args:
        source: A file in any supported format, the name of a bundled set such as ``"iris"``, or None for the worked
            example, which is the first two classes and features of iris.
        options: Which columns to use, and how to impute and scale them.
        task: ``"classes"``, ``"regression"``, or ``"none"`` for a one-class model.
        precomputed: Whether the model takes a kernel matrix. With None, the file's content decides.

    Returns:
        The features ``X``, the targets ``y``, the ``preparation`` for ``read_rows``, a ``description`` and any
        ``warnings``.

    Raises:
        InputError: The file cannot be used. The message gives the line, the cause and the remedy.
    """
    options = options or DataOptions()
    if options.no_target and task != "none":
        raise InputError("--no-target is for --model one-class. The other models need a target.")
    with within(source_name(source)):
        na_values = tuple(value for value in options.na_values if value not in options.keep_text)
        content = open_source(source, options, na_values, expected=None, expects_libsvm=False)
        if isinstance(content, SparseRows):
            return TrainingReader(source_name(source), options, task).libsvm(content, precomputed)
        options = replace(options, keep_case=options.keep_case or content.keeps_case)
        return TrainingReader(source_name(source), options, task).table(content, bool(precomputed))


@dataclass
class TrainingReader:
    """Turns one file's content into a ``Dataset``, collecting the target, the labels and the warnings."""

    source: str
    options: DataOptions
    task: Task
    warnings: list[str] = field(default_factory=list)
    target: Column | None = None
    labels: tuple[str, ...] | None = None
    y: NDArray[Any] | None = None

    def table(self, content: Table, is_kernel: bool) -> Dataset:
        """The ``Dataset`` of a table's chosen columns, with text one-hot encoded.

        ``is_kernel`` says that the table is a precomputed kernel matrix.
        """
        options, found = self.options, roles.assign_roles(content, self.options, self.task, is_kernel)
        self.target, self.warnings = found.target, found.warnings
        if self.target and self.target.missing.all():
            raise InputError(f"The target, {quote(self.target.name)}, is empty. Name another with --target.")
        about_rows = list(found.row_facts.values())
        if options.missing == "error":
            check_complete(about_rows, "Fill it in, or give --missing drop.")
            check_complete(found.needed, " ".join([_MISSING_REMEDY, *found.na_warnings[:1]]))
        usable = np.ones(len(content.columns[0].lines), dtype=bool)
        # A row that lacks its group or weight is dropped even with --missing impute, which fills in only features.
        for each in about_rows + found.needed * (options.missing == "drop"):
            usable &= ~each.missing
        rows = self._select(usable, found.is_target_declared)
        columns = [column.take(rows) for column in found.features]
        schema = found.learn_schema(columns, options.keep_case)
        X = schema.encode(columns, options.keep_case)[0]
        imputed = {column.name: count for column in columns if (count := int(column.missing.sum()))}
        layout = {"header": content.has_header, **content.details}
        facts: dict[str, Any] = {"format": content.format, "layout": layout, "imputed": imputed}
        groups = weights = None
        if column := found.row_facts.get("groups"):
            names = roles.learn_categories(column := column.take(rows), options.keep_case, self.warnings)
            groups = roles.read_target(column, "classes", names if column.words else None, options.keep_case)
            facts |= {"groups": column.name, "n_groups": len(names)}
        if column := found.row_facts.get("weights"):
            weights, facts["weights"] = roles.read_weights(column.take(rows)), column.name
        data = self._dataset(schema, X, columns[0].lines, rows, usable, facts)
        return replace(data, groups=groups, weights=weights)

    def libsvm(self, content: SparseRows, precomputed: bool | None) -> Dataset:
        """The ``Dataset`` of LIBSVM text: its chosen indices, or the square matrix of a precomputed kernel."""
        options = self.options
        self.target = None if options.no_target else content.labels
        if self.target is None and self.task != "none":
            raise InputError("Its rows have no labels. Start each with one, or use --model one-class.")
        if options.missing == "impute":
            raise InputError("LIBSVM text is never imputed. Leave out --missing impute.")
        content.check_finite(options.missing == "drop", "Correct it, or for nan give --missing drop.")
        if self.target and self.task != "none" and options.missing == "error":
            check_complete([self.target], _MISSING_REMEDY)
        first = int(not content.uses_zero) if options.first_index is None else options.first_index
        written = content.counted_from(first)
        indices = range(first, first + written.shape[1])
        chosen, dropped = _indices(options.features, indices), _indices(options.drop, indices)
        selected = tuple(i for i in chosen or indices if i not in dropped) if chosen or dropped else None
        if selected == () or not indices:
            raise InputError("No index is left for a feature. Keep at least one.")
        schema = SparseSchema(first, len(indices), selected)
        X = schema.encode(written)[0]
        usable = np.ones(X.shape[0], dtype=bool)
        usable[np.searchsorted(X.indptr, np.flatnonzero(np.isnan(X.data)), side="right") - 1] = False
        rows = self._select(usable, is_categorical=False)
        facts = {"format": "LIBSVM", "layout": {"first_index": first}, "dropped": list(map(str, dropped))}
        if options.first_index is None and (serials := find_serials(content, precomputed)) is not None:
            options.refuse(("features", "drop", "scale"), "a precomputed kernel")
            schema = SparseSchema(0, len(indices), tuple(serials[rows].tolist()))
            X, facts = schema.encode(written)[0], {"format": "LIBSVM precomputed kernel", "layout": {}}
        return self._dataset(schema, X[rows], content.lines[rows], rows, usable, facts)

    def learn_target(self, column: Column, is_categorical: bool) -> None:
        """Set ``labels`` and ``y`` from a column in which no value is missing."""
        if self.task == "classes":
            self.labels = roles.learn_labels(column, is_categorical, self.options.keep_case, self.warnings)
        self.y = roles.read_target(column, self.task, self.labels, self.options.keep_case)

    def preparation(self, schema: TableSchema | SparseSchema) -> Preparation:
        """The preparation without its scaling, which is learnt from the encoded rows afterwards."""
        shared = {key: getattr(self.options, key) for key in ("keep_case", "na_values", "missing", "scale")}
        return Preparation(schema, self.task, self.labels, **shared)

    def describe(self, schema: TableSchema | SparseSchema, **facts: Any) -> Description:
        """A description from ``facts`` about the rows and the format, and from what has been learnt."""
        target = None if self.target is None else self.target.name
        if isinstance(schema, TableSchema):
            used = {target, facts.get("groups"), facts.get("weights"), *schema.feature_columns}
            facts["encoded"] = {f.name: len(f.categories) for f in schema.features if f.categories}
            facts["dropped"] = [name for name in schema.columns if name not in used]
        classes = len(np.unique(self.y)) if self.y is not None and self.task == "classes" else None
        facts |= {"features": len(schema.feature_names), "target": target, "classes": classes}
        return Description(source=self.source, scale=self.options.scale, **facts)

    def _select(self, usable: Mask, is_categorical: bool) -> Ints:
        """Set ``labels`` and ``y``, and return the positions of the rows to train on.

        Those are the ``usable`` rows that have a target, or a sample of them with ``--sample``. Rows with no target are
        set to False in ``usable``, in place. ``is_categorical``: the target was declared to hold classes.
        """
        target = None if self.task == "none" else self.target
        if target:
            usable &= ~target.missing
        if not (rows := np.flatnonzero(usable)).size:
            raise InputError(NO_COMPLETE_ROW)
        if target:
            self.learn_target(target.take(rows), is_categorical)
        classes = self.y if self.task == "classes" else None
        sample = roles.sample_rows(len(rows), self.options.sample, self.options.seed, classes)
        self.y = None if self.y is None else self.y[sample]
        return rows[sample]

    def _dataset(
        self, schema: Any, encoded: Matrix, lines: Ints, rows: Ints, usable: Mask, facts: dict[str, Any]
    ) -> Dataset:
        preparation = self.preparation(schema)
        scaling = preparation.fit_scaling(encoded)
        if scaling.scale is not None and scaling.shift is None:
            self.warnings.append("The features were divided but not shifted, so that the data stays sparse.")
        facts |= {"rows": len(rows), "rows_in_file": len(usable), "rows_dropped": int(np.sum(~usable))}
        preparation, description = replace(preparation, scaling=scaling), self.describe(schema, **facts)
        X, positions = scaling.apply(encoded), None if len(rows) == len(usable) else rows
        return Dataset(X, self.y, encoded, lines, preparation, description, tuple(self.warnings), positions)


def _indices(names: tuple[str, ...], indices: range) -> dict[int, None]:
    """The LIBSVM indices that an option names, in order and without repeats, as the keys of a dict."""
    for name in names:
        if not (name.isdecimal() and len(name) < 10 and int(name) in indices):
            raise InputError(f"There is no index {quote(name)}. Give {indices.start} to {indices.stop - 1}.")
    return dict.fromkeys(map(int, names))
