"""The target column: labels or values, and samples that keep the classes' shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualsvm._util.arrays import Floats, Ints
from dualsvm.data.column import Column
from dualsvm.data.words import fold, listing, quote
from dualsvm.errors import InputError

_MANY_CLASSES = 20
_CLASS_REMEDY = "Correct the cell, or name the column in --categorical if its values are all labels."


def learn_labels(
    column: Column, is_categorical: bool, keep_case: bool, warnings: list[str]
) -> tuple[str, ...] | None:
    """The classes as text, or None if they are whole numbers. A continuous target is an error."""
    name, rows = quote(column.name), len(column.lines)
    if column.is_numeric() and not (is_categorical and column.words):
        values = column.as_numbers(_CLASS_REMEDY)
        count, are_whole = len(np.unique(values)), _are_whole(values)
        many, rare = count > _MANY_CLASSES, 2 * count > rows
        if not is_categorical and ((many and rare) if are_whole else (many or (rare and count > 2))):
            raise InputError(
                f"The target {name} looks continuous, with {count:,} values in {rows:,} rows. "
                "Use --model svr to predict a number, or choose the column of classes with --target."
            )
        if many and not is_categorical:
            warnings.append(f"The target {name} has {count:,} classes. If it is a quantity, use --model svr.")
        if are_whole:
            return None
    labels = learn_categories(column, keep_case, warnings)
    if len(labels) > _MANY_CLASSES and 2 * len(labels) > rows and not is_categorical:
        raise InputError(
            f"The target {name} has {len(labels):,} values in {rows:,} rows, which are "
            "hardly classes. Choose another column with --target, or confirm it with --categorical."
        )
    codes, _ = column.match(labels, keep_case)
    if (counts := np.bincount(codes)).min() == 1 and counts.max() >= 10:
        row = int(np.argmax(codes == counts.argmin()))
        warnings.append(f"{column.place(row)}: no other row has the class {quote(labels[codes[row]])}.")
    return labels


def read_target(column: Column, task: str, labels: tuple[str, ...] | None, keep_case: bool) -> NDArray[Any]:
    """The target of rows that all have one, in the spelling of ``labels`` if there are such."""
    if labels is not None:
        codes, unknown = column.match(labels, keep_case)
        return np.array([*labels, *unknown])[codes]
    if task == "regression":
        return column.as_numbers("Regression needs a numeric target: correct the cell, or give --target.")
    values = column.as_numbers("The model's classes are numbers.")
    return values.astype(np.int64) if _are_whole(values) else values


def sample_rows(n_rows: int, size: int | None, seed: int, classes: NDArray[Any] | None) -> Ints:
    """``size`` positions in order. Each class keeps its share, and at least one row."""
    if size is None or size >= n_rows:
        return np.arange(n_rows)
    _, group, counts = np.unique(
        np.zeros(n_rows) if classes is None else classes, return_inverse=True, return_counts=True
    )
    if size < len(counts):
        raise InputError(f"--sample {size} cannot hold a row of each of the {len(counts)} classes. Raise it.")
    # RandomState's stream is frozen, so a recorded sample is the same under every NumPy.
    order = np.random.RandomState(seed % 2**32).permutation(n_rows)
    order = order[np.argsort(group[order], kind="stable")]
    rank = np.arange(n_rows) - np.repeat(np.cumsum(counts) - counts, counts)
    turn = np.where(rank == 0, 0.0, (rank + 0.5) / np.repeat(counts, counts))
    return np.sort(order[np.argsort(turn, kind="stable")[:size]])


def learn_categories(column: Column, keep_case: bool, warnings: list[str]) -> tuple[str, ...]:
    """The sorted distinct values, each in its commonest spelling. Doubtful spellings are added to ``warnings``."""
    name, (codes, texts) = quote(column.name), column.factorize()
    chosen: dict[str, str] = {}
    for code in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable"):
        chosen.setdefault(fold(texts[code], keep_case), texts[code])
    values = set(chosen.values())
    if variants := sorted(set(texts) - values):
        warnings.append(
            f"Column {name}: merged {listing(variants)} with values that differ only in case or spaces. "
            "--keep-case keeps upper and lower case apart."
        )
    if stopped := sorted(value for value in values if value.endswith(".") and value[:-1] in values):
        warnings.append(f"Column {name} has {listing(stopped)} with and without the full stop, kept apart.")
    return tuple(sorted(values))


def _are_whole(values: Floats) -> bool:
    return bool(((values == np.round(values)) & (np.abs(values) < 2**53)).all())
