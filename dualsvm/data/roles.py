"""Which columns of a training table are the target and the features, and which of them look wrong."""

import re
from dataclasses import dataclass

import numpy as np

from dualsvm.data import limits
from dualsvm.data.column import Column
from dualsvm.data.options import NA_VALUES, DataOptions, Task
from dualsvm.data.table import NAMELESS_INDEX, Table
from dualsvm.data.target import spelling_warnings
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
    """The columns that a model is to use."""

    target: Column | None
    features: list[Column]
    categorical: set[str]
    """The names of the columns whose values are categories, by their content or on the user's word."""
    declared: set[str]
    """The names that the user or the file gave as categorical."""


def assign_roles(table: Table, options: DataOptions, task: Task) -> Roles:
    """Apply the options that name columns. A stray word in a numeric feature is an error."""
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
    names = {*table.nominal, *(table.columns[index].name for index in declared)}

    def is_text(column: Column) -> bool:
        return column.name in names or not column.without(options.keep_text).is_numeric()

    def settled(column: Column) -> Column:
        return column if is_text(column) else column.without(options.keep_text)

    categorical = {column.name for column in features if is_text(column)}
    features = list(map(settled, features))
    for column in features:
        if column.missing.all():
            raise InputError(f"Column {quote(column.name)} has no values. Leave it out with --drop.")
        if column.name not in categorical:
            column.as_numbers(_STRAY_REMEDY)
    return Roles(None if target is None else settled(table.columns[target]), features, categorical, names)


def learn_categories(column: Column, keep_case: bool) -> tuple[tuple[str, ...], list[str]]:
    """A text column's categories, and warnings about their spelling."""
    categories, variants = column.categories(keep_case)
    if not categories:
        raise InputError(f"Column {quote(column.name)} has no values in the rows used. --drop it.")
    what = f"The text column {quote(column.name)} has {{}} different values"
    limits.check_limit(len(categories), limits.MAX_CATEGORIES, what, "Leave it out with --drop.")
    return tuple(categories), spelling_warnings(column, categories, variants)


def na_word_doubt(column: Column, options: DataOptions) -> str:
    """What to say if some of a text column's missing values may be real words, as NA is among regions."""
    if not column.na_words or column.is_numeric() or options.na_values != NA_VALUES:
        return ""
    return (
        f"In the text column {quote(column.name)}, {listing(column.na_words)} counts as missing. "
        f"If it is a value, give --keep-text {','.join(column.na_words)}."
    )


def doubt(column: Column, is_first: bool) -> str | None:
    """A warning if a feature looks like an id, dates or numbers with a unit: poor categories all."""
    remedy = f"If so, leave it out with --drop {quote(column.name)}."
    if column.words and all(_DATE.fullmatch(word) for word in column.words[:100]):
        return f"Column {quote(column.name)} looks like dates, and each one became a category. {remedy}"
    if unit := _shared_unit(column.words[:100]):
        return (
            f"Column {quote(column.name)} looks like numbers with the unit {quote(unit)}, and each one became "
            "a category. Delete the unit from the cells, or confirm it with --categorical."
        )
    if column.words and all(_FRACTION.search(fold(word)) for word in column.words[:100]):
        return (
            f"Column {quote(column.name)} looks like numbers, such as {quote(column.words[0])}, and each one "
            "became a category. Write plain numbers, or confirm it with --categorical."
        )
    if _looks_like_id(column, is_first):
        return f"Column {quote(column.name)} looks like an id. {remedy}"
    return None


def _shared_unit(words: list[str]) -> str | None:
    units = {found[1] if (found := _QUANTITY.fullmatch(word)) else None for word in words}
    return units.pop() if len(units) == 1 and len(words) > 2 else None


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
