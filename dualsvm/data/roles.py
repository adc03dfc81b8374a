"""The role of each column in a training table (target, feature, groups, weights or none), and the target's labels."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualsvm._util import Floats, Ints
from dualsvm.data import limits
from dualsvm.data.options import NA_VALUES, DataOptions, Task
from dualsvm.data.preparation import Feature, TableSchema
from dualsvm.data.table import NAMELESS_INDEX, Column, Table
from dualsvm.data.words import Words, fold, listing, quote
from dualsvm.errors import InputError, check_limit

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|rownames?)$)|[a-z](Id|ID)$")
_SUBJECT_NAME = re.compile(r"(?i)^(subject|patient|participant|animal|donor|speaker|user)s?$")
_DATE_NAME = re.compile(r"(?i)(^|[\W_])(day|date|datetime|timestamp)$")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = rf"\d{{1,4}}[-/. ](\d\d?|{_MONTH})[-/. ]\d{{1,4}}|{_MONTH} \d\d?,? \d{{4}}"
_DATE = re.compile(rf"(?i)(?=.*\d\d)({_DAY}|(19|20)\d\d-[01]\d)([T ,].*)?")
_QUANTITY = re.compile(r"[-+]?\d[\d.,]* ?([^\d\s.,]{1,8}\d?)")
"""A number followed by a unit, such as 1.5 kg. The group is the unit."""
_FRACTION = re.compile(r"\d[.,]\d")
_COLUMN_LISTS = "features", "drop", "categorical"
_FEW_ROWS = 20
"""The fewest filled rows from which a column is judged an id by its values alone.

With fewer, real measurements can look like an id by chance. Text in which no value repeats is judged from 10 rows.
"""
_STRAY_REMEDY = "Correct the cell, add the word to --na-values, or use --categorical or --drop."


@dataclass(frozen=True)
class Roles:
    """The columns of a table that a model is to use."""

    table: Table
    target: Column | None
    features: list[Column]
    needed: list[Column]
    """The features, and after them the target if the task has a use for it."""
    row_facts: dict[str, Column]
    """The columns that ``--groups`` and ``--weights`` name, by the option's name."""
    categorical: set[str]
    """The names of the features that hold categories, by their content, ``--categorical`` or an ARFF header."""
    is_target_declared: bool
    """Whether ``--categorical`` or an ARFF header says that the target is categorical."""
    na_warnings: list[str]
    """Those of the ``warnings`` that say that a word such as NA was read as a missing value."""
    warnings: list[str]

    def learn_schema(self, columns: list[Column], keep_case: bool) -> TableSchema:
        """The record of the table's columns and of each feature's categories, which is stored with the model.

        ``columns`` are the features in the rows to train on, so only the categories that occur there are learnt.
        """
        features = []
        for column in columns:
            name, categories = column.name, None
            if name in self.categorical:
                categories = learn_categories(column, keep_case, self.warnings)
                if not categories:
                    raise InputError(f"Column {quote(name)} has no values in the rows used. --drop it.")
                what = f"The text column {quote(name)} has {{}} different values"
                check_limit(len(categories), limits.MAX_CATEGORIES, what, "Leave it out with --drop.")
            features.append(Feature(name, categories))
        target = None if self.target is None else self.target.name
        return TableSchema(tuple(self.table.names), self.table.has_header, target, features)


def _choose_columns(
    table: Table, options: DataOptions, task: Task, taken: dict[str, int]
) -> tuple[Column | None, list[Column], set[str]]:
    """The target, the features, and the names of the columns that ``--categorical`` or the file call categorical.

    ``taken`` maps "groups" and "weights" to the positions of the columns that those options name.
    """
    found = ([table.find(name, f"--{flag}") for name in getattr(options, flag)] for flag in _COLUMN_LISTS)
    chosen, dropped, declared = (list(dict.fromkeys(positions)) for positions in found)
    kept = [index for index in range(len(table.columns)) if index not in (*dropped, *taken.values())]
    target = None if options.no_target or not kept else kept[-1]
    if options.target is not None:
        target = table.find(options.target, "--target")
    for flag, index in taken.items():
        if index in (target, *chosen) or list(taken.values()).count(index) > 1:
            name = quote(table.names[index])
            raise InputError(f"--{flag} names {name}, which is also the target or in use. Choose another.")
    if target in chosen or target in dropped:
        cause = f"Column {quote(table.names[target])} is the target, so --features and --drop cannot name it."
        raise InputError(f"{cause} Choose another target with --target.")
    if target in declared and task == "regression":
        cause = f"A regression cannot take its target {quote(table.names[target])} as --categorical."
        raise InputError(f"{cause} Leave it out of that list, or use --model svc.")
    if not chosen:
        chosen = [i for i in kept if i != target and (i > 0 or i in declared or not _is_row_index(table))]
    features = [table.columns[index] for index in chosen if index not in dropped]
    if not features:
        hint = "Keep another" if len(table.columns) > 1 else "If it has more than one, give --delimiter"
        raise InputError(f"No column is left for a feature. {hint}.")
    names = {*table.nominal, *(table.names[index] for index in declared)}
    return None if target is None else table.columns[target], features, names


def assign_roles(content: Table, options: DataOptions, task: Task, is_kernel: bool = False) -> Roles:
    """Apply the options that name columns, and leave out ids, dates and free text unless an option names them.

    A stray word in a numeric feature is an error. With ``is_kernel`` the table is a kernel matrix, so its columns are
    not tested for ids, dates or free text.
    """
    table, warnings = content.trimmed(), list(content.warnings)
    if len(table.columns) < len(content.columns) and not table.has_header and options.target is None:
        warnings.append(f"Every line ends empty, so column {len(table.columns)} counts as the last.")
    named = {flag: getattr(options, flag, None) for flag in ("groups", "weights")}
    taken = {flag: table.find(name, f"--{flag}") for flag, name in named.items() if name is not None}
    y, features, names = _choose_columns(table, options, task, taken)

    def resolved(column: Column) -> Column:
        """The column, with the words of --keep-text marked as missing if it is numeric."""
        bare = column.without(options.keep_text)
        return bare if column.name not in names and bare.is_numeric() else column

    features, y = list(map(resolved, features)), y and resolved(y)
    if not (options.features or is_kernel):
        features = _informative(features, table.names[0], names, warnings)
    categorical = {column.name for column in features if column.name in names or not column.is_numeric()}
    for column in features:
        if column.missing.all():
            raise InputError(f"Column {quote(column.name)} has no values. Leave it out with --drop.")
        if column.name not in categorical:
            column.as_numbers(_STRAY_REMEDY)
    if y and task == "none" and options.target is None and table.format != "bundled":
        remedy = "Give --no-target if it is a feature."
        warnings.append(f"The last column, {quote(y.name)}, was taken for a target and left out. {remedy}")
    needed = features + ([y] if y and task != "none" else [])
    na_warnings = [
        f"In the text column {quote(column.name)}, {listing(column.na_words)} counts as missing. "
        f"If it is a value, give --keep-text {','.join(column.na_words)}."
        for column in needed
        if column.na_words and not column.is_numeric() and options.na_values == NA_VALUES
    ]
    row_facts = {flag: table.columns[index] for flag, index in taken.items()}
    is_declared = y is not None and y.name in names
    warnings += na_warnings
    return Roles(table, y, features, needed, row_facts, categorical, is_declared, na_warnings, warnings)


def _informative(features: list[Column], first: str, declared: set[str], warnings: list[str]) -> list[Column]:
    """``features`` without ids, dates and free text, from which a model could only memorise its training rows.

    ``first`` is the name of the table's first column. The columns in ``declared`` are known to hold categories, and are
    always kept. ``warnings`` gains a line for each column that is left out or doubtful.
    """
    kept, left_out = [], []
    for column in features:
        name, is_declared = quote(column.name), column.name in declared
        kind = None if is_declared else _unusable_kind(column, column.name == first)
        # A lone column that counts up, such as a day's number, is what the user means to fit.
        if kind and (len(features) > 1 or column.words or _ID_NAME.search(column.name)):
            remedy = f"name it in {'--categorical' if column.words else '--features'}"
            remedy = "write plain numbers" if kind.startswith("numbers") else remedy
            left_out.append(f"Column {name} looks like {kind}, so it was left out. To use it, {remedy}.")
            continue
        kept.append(column)
        if not is_declared and (numbers := _numbers_as_text(column)):
            remedy = "Write plain numbers, or confirm it with --categorical."
            warnings.append(f"Column {name} looks like {numbers}, and each one became a category. {remedy}")
        elif not is_declared and (_ID_NAME.search(column.name) or _SUBJECT_NAME.search(column.name)):
            warnings.append(f"Column {name} is a feature. If it names rows' subjects, give it to --groups.")
    if not kept:
        raise InputError(f"No column is left for a feature. {left_out[0]}")
    warnings += left_out
    return kept


def _numbers_as_text(column: Column) -> str | None:
    """A description of the column if its words are numbers with a unit or a wrapper, such as 1.5 kg or [0.25]."""
    words = column.words[:100]
    units = {found[1] if (found := _QUANTITY.fullmatch(word)) else None for word in words}
    if len(units) == 1 and len(words) > 2 and (unit := units.pop()):
        return f"numbers with the unit {quote(unit)}"
    if words and all(_FRACTION.search(fold(word)) and len(word.split()) < 3 for word in words):
        return f"numbers, such as {quote(words[0])}"
    return None


def _unusable_kind(column: Column, is_first: bool) -> str | None:
    """What the column looks like, such as "dates" or "an id", if it is unfit for a feature, and otherwise None.

    ``is_first`` says whether it is the table's first column.
    """
    words, filled = column.words[:100], int(np.count_nonzero(~column.missing))
    is_named_id = bool(_ID_NAME.search(column.name))
    if column.words:
        if column.is_numeric() and not is_named_id:
            return None
        if 2 * sum(bool(_DATE.fullmatch(word)) for word in words) > len(words):
            return "dates"
        distinct = len(column.words) + len(np.unique(column.numbers[~np.isnan(column.numbers)]))
        if (2 * distinct > filled and (is_named_id or filled >= _FEW_ROWS)) or distinct == filled >= 10:
            return _numbers_as_text(column) or "an id or free text"
        return None
    values = column.numbers[~column.missing]
    # Under a date's name, numbers this large are a spreadsheet's count of days, or Unix time.
    if filled and _DATE_NAME.search(column.name) and values.min() > 20_000:
        return "dates"
    if filled < (2 if is_named_id else _FEW_ROWS) or not _are_whole(values, math.inf):
        return None
    ordered = np.unique(values)
    if len(ordered) == filled == ordered[-1] - ordered[0] + 1:
        return "an id"
    # Whole numbers from 1,000 up in the first column may be ids if they rise, or if no header says what they measure. A
    # first column without a header has the name "1".
    could_be_code = is_first and values.min() >= 1000 and (column.name == "1" or (np.diff(values) > 0).all())
    return "an id" if (is_named_id or could_be_code) and len(ordered) > 0.9 * filled else None


def _is_row_index(table: Table) -> bool:
    """Whether the first column is the nameless index that pandas and R write."""
    first = table.columns[0]
    is_nameless = table.has_header and first.name in (NAMELESS_INDEX, "Unnamed: 0")
    return bool(is_nameless and (first.words or (first.numbers == np.round(first.numbers)).all()))


# The target column, the weights, and samples that keep the classes' shares.

_MANY_CLASSES = 20
"""With more distinct values than this, a target may be a quantity or an id, so it is refused or warned of."""
_CLASS_REMEDY = "Correct the cell, or name the column in --categorical if its values are all labels."


def learn_labels(column: Column, is_categorical: bool, keep_case: bool, warnings: list[str]) -> Words | None:
    """The classes as text, or None if they are whole numbers.

    A target that looks continuous is an error, unless ``is_categorical`` says that it was declared to hold classes.
    """
    name, rows = quote(column.name), len(column.lines)
    if column.is_numeric() and not (is_categorical and column.words):
        values = column.as_numbers(_CLASS_REMEDY)
        count, are_whole = len(np.unique(values)), _are_whole(values)
        many, rare = count > _MANY_CLASSES, 2 * count > rows
        if not is_categorical and ((many and rare) if are_whole else (many or (rare and count > 2))):
            cause = f"The target {name} looks continuous, with {count:,} different values."
            raise InputError(f"{cause} Use --model svr to predict a number, or name classes with --target.")
        if many and not is_categorical:
            warnings.append(f"The target {name} has {count:,} classes. If it is a quantity, use --model svr.")
        if are_whole:
            return None
    labels = learn_categories(column, keep_case, warnings)
    if len(labels) > _MANY_CLASSES and 2 * len(labels) > rows and not is_categorical:
        cause = f"The target {name} has {len(labels):,} values in {rows:,} rows, which are hardly classes."
        raise InputError(f"{cause} Choose another column with --target, or confirm it with --categorical.")
    codes, _ = column.match(labels, keep_case)
    if (counts := np.bincount(codes)).min() == 1 and counts.max() >= 10:
        row = int(np.argmax(codes == counts.argmin()))
        warnings.append(f"{column.place(row)}: no other row has the class {quote(labels[codes[row]])}.")
    return labels


def read_target(column: Column, task: str, labels: tuple[str, ...] | None, keep_case: bool) -> NDArray[Any]:
    """The targets of a column in which none is missing: text spelt as in ``labels``, or numbers if that is None."""
    if labels is not None:
        codes, unknown = column.match(labels, keep_case)
        return np.array([*labels, *unknown])[codes]
    if task == "regression":
        return column.as_numbers("Regression needs a numeric target: correct the cell, or give --target.")
    values = column.as_numbers("The model's classes are numbers.")
    return values.astype(np.int64) if _are_whole(values) else values


def read_weights(column: Column) -> Floats:
    """The rows' weights, which must be numbers, none negative and not all zero."""
    weights = column.as_numbers("--weights needs a number in each row.")
    if (negative := np.flatnonzero(weights < 0)).size:
        row = int(negative[0])
        raise InputError(f"{column.place(row)}: the weight {weights[row]:g} is negative. Use 0 or more.")
    if not weights.any():
        raise InputError(f"Every weight in {quote(column.name)} is 0. Give some rows a positive weight.")
    return weights


def sample_rows(n_rows: int, size: int | None, seed: int, classes: NDArray[Any] | None) -> Ints:
    """The positions of ``size`` random rows, in rising order, or of all rows if ``size`` is None or too large.

    Each class keeps its share of the rows, and at least one row.
    """
    if size is None or size >= n_rows:
        return np.arange(n_rows)
    classes = np.zeros(n_rows) if classes is None else classes
    _, group, counts = np.unique(classes, return_inverse=True, return_counts=True)
    if size < len(counts):
        raise InputError(f"--sample {size} cannot hold a row of each of the {len(counts)} classes. Raise it.")
    # RandomState's stream is frozen, so a recorded sample is the same under every NumPy.
    order = np.random.RandomState(seed % 2**32).permutation(n_rows)
    order = order[np.argsort(group[order], kind="stable")]
    rank = np.arange(n_rows) - np.repeat(np.cumsum(counts) - counts, counts)
    # Every class's first row in the random order is taken first. The other rows follow by their quantile within their
    # class, so that any number of them holds the classes in proportion.
    turn = np.where(rank == 0, 0.0, (rank + 0.5) / np.repeat(counts, counts))
    return np.sort(order[np.argsort(turn, kind="stable")[:size]])


def learn_categories(column: Column, keep_case: bool, warnings: list[str]) -> tuple[str, ...]:
    """The sorted distinct values. Spellings that differ only in spaces or case merge into the commonest one.

    ``keep_case`` keeps upper and lower case apart. ``warnings`` gains a line if spellings were merged, and if two
    values differ only by a final full stop.
    """
    name, (codes, texts) = quote(column.name), column.factorize()
    chosen: dict[str, str] = {}
    for code in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable"):
        chosen.setdefault(fold(texts[code], keep_case), texts[code])
    values = set(chosen.values())
    if variants := sorted(set(texts) - values):
        cause = f"Column {name}: merged {listing(variants)} with values that differ only in case or spaces."
        warnings.append(f"{cause} --keep-case keeps upper and lower case apart.")
    if stopped := sorted(value for value in values if value.endswith(".") and value[:-1] in values):
        warnings.append(f"Column {name} has {listing(stopped)} with and without the full stop, kept apart.")
    return tuple(sorted(values))


def _are_whole(values: Floats, limit: float = 2**53) -> bool:
    """Whether all are whole numbers smaller than ``limit``. From 2⁵³ on, float64 cannot hold every whole number."""
    return bool(((values == np.round(values)) & (np.abs(values) < limit)).all())
