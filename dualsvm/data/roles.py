"""Which columns of a training table are the target and the features, and which of them look wrong."""

import re
from dataclasses import dataclass

import numpy as np

from dualsvm.data import limits
from dualsvm.data.column import Column
from dualsvm.data.options import NA_VALUES, DataOptions, Task
from dualsvm.data.preparation import Feature, TableSchema
from dualsvm.data.table import NAMELESS_INDEX, Table
from dualsvm.data.target import learn_categories
from dualsvm.data.words import fold, listing, quote
from dualsvm.errors import InputError

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|rownames?)$)|[a-z](Id|ID)$")
_DATE = re.compile(r"\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3})[-/. ]\d{1,4}([T ].*)?")
_QUANTITY = re.compile(r"[-+]?\d[\d.,]* ?([^\d\s.,]{1,8}\d?)")
_FRACTION = re.compile(r"\d[.,]\d")
_FEW_ROWS = 20
_STRAY_REMEDY = (
    "Correct the cell, list the word in --na-values if it marks a missing value, "
    "or name the column in --categorical or --drop."
)


@dataclass(frozen=True)
class Roles:
    """The columns of a table that a model is to use."""

    table: Table
    target: Column | None
    features: list[Column]
    needed: list[Column]
    """The features, and after them the target if the task has a use for it."""
    categorical: set[str]
    """The names of the features whose values are categories, by their content or on the user's word."""
    is_target_declared: bool
    """Whether the user or the file gave the target as categorical."""
    na_warnings: list[str]
    warnings: list[str]

    def learn_schema(self, columns: list[Column], keep_case: bool) -> TableSchema:
        """The schema, with the categories that occur in ``columns``: the features, in the rows to train on."""
        features = []
        for column in columns:
            name, categories = column.name, None
            if name in self.categorical:
                categories = learn_categories(column, keep_case, self.warnings)
                if not categories:
                    raise InputError(f"Column {quote(name)} has no values in the rows used. --drop it.")
                what = f"The text column {quote(name)} has {{}} different values"
                limits.check_limit(len(categories), limits.MAX_CATEGORIES, what, "Leave it out with --drop.")
            features.append(Feature(name, categories))
        target = None if self.target is None else self.target.name
        return TableSchema(tuple(self.table.names), self.table.has_header, target, features)


def _choose_columns(
    table: Table, options: DataOptions, task: Task
) -> tuple[Column | None, list[Column], set[str]]:
    """The target, the features, and the names that the user or the file gave as categorical."""
    chosen, dropped, declared = (
        list(dict.fromkeys(table.find(name, f"--{flag}") for name in getattr(options, flag)))
        for flag in ("features", "drop", "categorical")
    )
    kept = [index for index in range(len(table.columns)) if index not in dropped]
    target = None if options.no_target or not kept else kept[-1]
    if options.target is not None:
        target = table.find(options.target, "--target")
    if target in chosen or target in dropped:
        raise InputError(
            f"Column {quote(table.names[target])} is the target, so --features and --drop cannot name it. "
            "Choose another target with --target."
        )
    if target in declared and task == "regression":
        raise InputError(
            f"A regression cannot take its target {quote(table.names[target])} as --categorical. "
            "Leave it out of that list, or use --model svc."
        )
    if not chosen:
        chosen = [i for i in kept if i != target and (i > 0 or i in declared or not _is_row_index(table))]
    features = [table.columns[index] for index in chosen if index not in dropped]
    if not features:
        hint = "Keep another" if len(table.columns) > 1 else "If it has more than one, give --delimiter"
        raise InputError(f"No column is left for a feature. {hint}.")
    names = {*table.nominal, *(table.names[index] for index in declared)}
    return None if target is None else table.columns[target], features, names


def assign_roles(content: Table, options: DataOptions, task: Task) -> Roles:
    """Apply the options that name columns. A stray word in a numeric feature is an error."""
    table, warnings = content.trimmed(), list(content.warnings)
    if len(table.columns) < len(content.columns) and not table.has_header and options.target is None:
        warnings.append(f"Every line ends empty, so column {len(table.columns)} counts as the last.")
    y, features, names = _choose_columns(table, options, task)

    def resolved(column: Column) -> Column:
        """In a column of numbers, the words of --keep-text are missing values after all."""
        bare = column.without(options.keep_text)
        return bare if column.name not in names and bare.is_numeric() else column

    features, y = list(map(resolved, features)), y and resolved(y)
    categorical = {column.name for column in features if column.name in names or not column.is_numeric()}
    for column in features:
        if column.missing.all():
            raise InputError(f"Column {quote(column.name)} has no values. Leave it out with --drop.")
        if column.name not in categorical:
            column.as_numbers(_STRAY_REMEDY)
        is_confirmed = options.features or column.name in names
        if not is_confirmed and (looks := _suspect_kind(column, column.name == table.names[0])):
            warnings.append(f"Column {quote(column.name)} looks like {looks}.")
    if y and task == "none" and options.target is None and table.format != "bundled":
        warnings.append(
            f"The last column, {quote(y.name)}, was taken for a target and left out. "
            "Give --no-target if it is a feature."
        )
    needed = features + ([y] if y and task != "none" else [])
    na_warnings = [
        f"In the text column {quote(column.name)}, {listing(column.na_words)} counts as missing. "
        f"If it is a value, give --keep-text {','.join(column.na_words)}."
        for column in needed
        if column.na_words and not column.is_numeric() and options.na_values == NA_VALUES
    ]
    is_declared = y is not None and y.name in names
    return Roles(table, y, features, needed, categorical, is_declared, na_warnings, warnings + na_warnings)


def _suspect_kind(column: Column, is_first: bool) -> str | None:
    """What a column looks like, with a remedy, if that is an id, dates, or numbers that were read as text."""
    words, drop = column.words[:100], f"If so, leave it out with --drop {quote(column.name)}"
    encoded = "and each one became a category"
    if words and all(map(_DATE.fullmatch, words)):
        return f"dates, {encoded}. {drop}"
    units = {found[1] if (found := _QUANTITY.fullmatch(word)) else None for word in words}
    if len(units) == 1 and len(words) > 2 and (unit := units.pop()):
        return f"numbers with the unit {quote(unit)}, {encoded}. Delete the unit, or confirm it with --categorical"
    if words and all(_FRACTION.search(fold(word)) for word in words):
        return f"numbers, such as {quote(words[0])}, {encoded}. Write plain ones, or confirm it with --categorical"
    return f"an id. {drop}" if _looks_like_id(column, is_first) else None


def _looks_like_id(column: Column, is_first: bool) -> bool:
    rows, values = len(column.lines), column.numbers
    is_named_so = bool(_ID_NAME.search(column.name))
    if rows < _FEW_ROWS and not is_named_so:
        return False
    if column.words:
        return 2 * len(column.words) > rows
    if (values != np.round(values)).any():
        return False
    if (np.diff(values) == 1).all():
        return True
    # Long whole numbers that lead a table are codes, unless a name says what they measure.
    could_be_code = is_first and values.min() >= 1000 and (column.name == "1" or (np.diff(values) > 0).all())
    return bool((is_named_so or could_be_code) and len(np.unique(values)) > 0.9 * rows)


def _is_row_index(table: Table) -> bool:
    """Whether the first column is the nameless index that pandas and R write."""
    first = table.columns[0]
    is_nameless = table.has_header and first.name in (NAMELESS_INDEX, "Unnamed: 0")
    return bool(is_nameless and (first.words or (first.numbers == np.round(first.numbers)).all()))
