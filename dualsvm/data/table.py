"""A table in memory, whatever its file's format. Each cell is a number, a word or a missing value.

A word is any text that is not a number, and may hold spaces. Text is parsed once for each distinct value, and not once
for each cell.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import datasets

from dualsvm._util import Floats, Ints, Mask
from dualsvm.data.words import Words, fold, listing, number_text, numeric_markers, quote
from dualsvm.errors import InputError

_THOUSANDS_MARKS = {".": ", \u00a0\u202f'", ",": ". \u00a0\u202f'"}
"""For each decimal mark, the characters that may stand between thousands."""
_DIGITS = r"(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{1}][0-9]{{3}})+)(?:[{0}][0-9]*)?|[{0}][0-9]+)"
"""A template for the pattern of an unsigned number. Field 0 is the decimal mark, and field 1 the thousands marks."""
_NUMBER = f"[-+−]?{_DIGITS}(?:[eE][-+]?[0-9]+)?"
NUMBERS = {mark: re.compile(_NUMBER.format(mark, others)) for mark, others in _THOUSANDS_MARKS.items()}
"""For each decimal mark, a number that is written with it, and perhaps with marks between its thousands."""
_PLAIN_DIGITS = {mark: str.maketrans(f"{mark}−", ".-", others) for mark, others in _THOUSANDS_MARKS.items()}
_AMOUNT = re.compile(r"[-+]?[$€£¥] ?[-+]?[\d.,]+|[-+]?[\d., ]+[%$€£¥]|\([\d.,]+\)")
"""A number with a currency or per cent sign, or in the brackets with which accounts show a negative amount."""
_QUOTE = """['"`´‘’‚“”„«»]"""
_QUOTED_NUMBER = re.compile(rf"[=b]?\\?{_QUOTE}+ *[-+−]?[.,]?\d[\d., ]*([eE][-+]?\d+)?(\\|{_QUOTE})*")


def has_equal_numbers(categories: Collection[str]) -> bool:
    """Whether two categories, such as 1.1 and 1.10, would become one if they were read as numbers."""
    numbers = [float(c.translate(_PLAIN_DIGITS["."])) for c in filter(NUMBERS["."].fullmatch, categories)]
    return len(set(numbers)) < len(numbers)


@dataclass(frozen=True)
class Column:
    """One column of a table, with an entry of ``numbers``, ``codes`` and ``lines`` for each cell.

    If cell i is a number, it is ``numbers[i]``, and ``codes[i]`` is −1. If it is a word, it is ``words[codes[i]]``, and
    ``numbers[i]`` is NaN. A missing cell has both NaN and −1.
    """

    name: str
    numbers: Floats
    codes: Ints
    words: list[str]
    lines: Ints
    """Each cell's line or row in the file, counted from 1. ``line_noun`` is what messages call it."""
    line_noun: str = "Line"
    na_words: tuple[str, ...] = ()
    """The words that were read as missing here but might be real values, as NA might stand for North America."""

    @classmethod
    def parse(
        cls, name: str, cells: Any, lines: Ints, marks: Words, decimal: str | None = ".", noun: str = "Line"
    ) -> Self:
        """Split a Series or an array into numbers, words and missing values.

        ``marks`` are the spellings of a missing value, such as NA. ``decimal`` is the decimal mark. If it is None, text
        is never read as a number.
        """
        if cells.dtype.kind in "iuf":
            numbers = np.asarray(cells, dtype=float)
            if markers := numeric_markers(marks):
                numbers = np.where(np.isin(numbers, markers), np.nan, numbers)
            return cls(name, numbers, np.broadcast_to(-1, len(cells)), [], lines, noun)
        try:
            codes, distinct = pd.factorize(np.asarray(cells, dtype=object))
        except TypeError as error:
            raise InputError(f"Column {quote(name)} must hold plain numbers and text ({error}).") from None
        texts = [(each.decode() if isinstance(each, bytes) else str(each)).strip() for each in distinct]
        # The extra last entry is for empty cells, whose code is −1.
        values, word_codes = np.full(len(texts) + 1, np.nan), np.full(len(texts) + 1, -1)
        words: list[str] = []
        for code, text in enumerate(texts):
            if not text or text in marks:
                continue
            if decimal and NUMBERS[decimal].fullmatch(text):
                values[code] = float(text.translate(_PLAIN_DIGITS[decimal]))
            else:
                word_codes[code] = len(words)
                words.append(text)
        values[np.isin(values, numeric_markers(marks))] = np.nan
        na_words = tuple(dict.fromkeys(text for text in texts if text in marks and text.isalpha()))
        return cls(name, values[codes], word_codes[codes], words, lines, noun, na_words)

    @property
    def missing(self) -> Mask:
        """Which cells have no value."""
        return np.asarray(np.isnan(self.numbers) & (self.codes < 0))

    def take(self, rows: Ints) -> Self:
        """The column restricted to ``rows``, which are distinct and in order."""
        if len(rows) == len(self.numbers):
            return self
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows], lines=self.lines[rows])

    def without(self, words: Collection[str]) -> Self:
        """The column with every cell that holds one of ``words`` made missing."""
        if not words or not self.words:
            return self
        stays = np.array([word not in words for word in self.words])
        codes = np.r_[np.where(stays, np.cumsum(stays) - 1, -1), -1][self.codes]
        return replace(self, codes=codes, words=list(compress(self.words, stays)))

    def place(self, row: int) -> str:
        """Where a cell is, to start a message with."""
        return f"{self.line_noun} {self.lines[row]}, column {quote(self.name)}"

    def is_numeric(self) -> bool:
        """Whether the column was meant to hold numbers, so that a word in it is a mistake and not a category."""
        if not self.words:
            return True
        numbers = self.numbers[~np.isnan(self.numbers)]
        if len(numbers) >= np.count_nonzero(self.codes >= 0) or len(pd.unique(numbers)) > len(self.words):
            return True
        quoted = sum(bool(_QUOTED_NUMBER.fullmatch(word)) for word in self.words)
        return 2 * quoted >= len(self.words) or all(map(_AMOUNT.fullmatch, self.words))

    def as_numbers(self, remedy: str = "Correct the cell.") -> Floats:
        """The values, NaN where missing. A word or an infinity is an error."""
        if self.words and (strays := np.flatnonzero(self.codes >= 0)).size:
            word = self.words[self.codes[strays[0]]]
            others = f" (nor are {len(strays) - 1:,} more in this column)" if len(strays) > 1 else ""
            if re.fullmatch(r"[-+]?\d*[.,]\d+", word):
                remedy = "Use one decimal mark throughout, and name it with --decimal."
            elif _QUOTED_NUMBER.fullmatch(word):
                remedy = "Delete the quotes around the numbers, or name the column in --categorical."
            elif _AMOUNT.fullmatch(word):
                remedy = "Write plain numbers, with no currency, per cent sign or brackets."
            elif strays.tolist() == [0] and self.line_noun == "Line":
                remedy += " If the header has two lines, delete one, or pass over the first with --skip-rows."
            raise InputError(f"{self.place(strays[0])}: {quote(word)} is not a number{others}. {remedy}")
        if (infinite := np.flatnonzero(np.isinf(self.numbers))).size:
            raise InputError(f"{self.place(infinite[0])}: the number is infinite. Correct the cell.")
        return self.numbers

    def factorize(self) -> tuple[Ints, list[str]]:
        """Each cell's position (−1 if missing) in the list of the values that occur, and that list, all as text."""
        if (long := np.flatnonzero(np.abs(self.numbers) >= 2**53)).size:
            remedy = "Put a letter before each code, so that it is read as text."
            raise InputError(f"{self.place(long[0])}: the number is too long to be stored exactly. {remedy}")
        number_codes, numbers = pd.factorize(self.numbers)
        codes = np.where(number_codes >= 0, number_codes + len(self.words), self.codes)
        texts = self.words + [number_text(number) for number in numbers]
        used = np.unique(codes[codes >= 0])
        return np.where(codes < 0, -1, np.searchsorted(used, codes)), [texts[code] for code in used]

    def match(self, categories: tuple[str, ...], keep_case: bool) -> tuple[Ints, list[str]]:
        """Each cell's position in ``categories``, or −1 if it is missing, and the values that match no category.

        Those unknown values get the positions from ``len(categories)`` on. Matching ignores extra spaces, and ignores
        case unless ``keep_case``.
        """
        codes, texts = self.factorize()
        position = {fold(category, keep_case): index for index, category in enumerate(categories)}
        keys, unknown = [fold(text, keep_case) for text in texts], list[str]()
        for key, text in zip(keys, texts, strict=True):
            if key not in position:
                position[key] = len(categories) + len(unknown)
                unknown.append(text)
        return np.array([*map(position.get, keys), -1])[codes], unknown


def check_complete(columns: list[Column], remedy: str) -> None:
    """Raise an error that names the first missing value, if there is one."""
    if gaps := [column for column in columns if column.missing.any()]:
        first, total = min(gaps, key=lambda c: c.missing.argmax()), sum(c.missing.sum() for c in gaps)
        others = f" (the first of {total:,})" if total > 1 else ""
        raise InputError(f"{first.place(int(first.missing.argmax()))}: a value is missing{others}. {remedy}")


BUNDLED = ("iris", "wine", "breast_cancer", "digits", "diabetes")
"""The data sets that come with scikit-learn, whose names may be given in place of a file's."""
NAMELESS_INDEX = "(index)"
"""The name of a first column whose header cell is empty."""
_SUMMARY = re.compile(r"(?i)((?P<total>(grand |sub-?)?totals?|sums?)|means?|average|avg|median)( \(.*\))?\W*")
"""A word that starts a row of totals or averages below a table."""


@dataclass(frozen=True)
class Table:
    """Columns of equal length. A column that has no name in the file is named by its number, counted from 1.

    The exception is an empty first cell in a header, which gives the name ``NAMELESS_INDEX``.
    """

    columns: list[Column]
    format: str
    has_header: bool = True
    details: dict[str, Any] = field(default_factory=dict)
    """What was found about the file's layout."""
    warnings: list[str] = field(default_factory=list)
    nominal: Collection[str] = ()
    """The names of the columns that the file itself declares to hold categories."""
    cells: Callable[[int], "pd.Series[Any]"] | None = None
    """Returns the column at a position as the file spells it, so that a code such as 007 or NA stays text."""
    keeps_case: bool = False
    """Whether the file itself declares categories that differ only in case."""

    @cached_property
    def names(self) -> list[str]:
        """The columns' names, which are all different."""
        return [column.name for column in self.columns]

    def named(self, name: str) -> int | None:
        """The position of the column with this name, or of the only one that differs in case or spaces."""
        alike = self._positions.get(fold(name), [])
        return next((index for index in alike if len(alike) == 1 or self.names[index] == name), None)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for index, name in enumerate(self.names):
            positions[fold(name)].append(index)
        return positions

    def find(self, wanted: str, flag: str) -> int:
        """The position of the column that the user gave by name or by number."""
        if (index := self.named(wanted)) is not None:
            return index
        count = len(self.columns)
        if re.fullmatch(r"-?[0-9]{1,9}", wanted) and 1 <= abs(number := int(wanted)) <= count:
            return number - 1 if number > 0 else count + number
        names = f"one of {listing(self.names, 20)}, or " if self.has_header else ""
        raise InputError(f"{flag}: there is no column {quote(wanted)}. Give {names}a number up to {count}.")

    def as_text(self, wanted: Collection[str], flag: str) -> dict[str, list[str]]:
        """The cells of the columns that the user gave by name or by number. An absent value is empty."""
        assert self.cells is not None
        positions, rows = [self.find(each, flag) for each in wanted], len(self.columns[0].lines)
        found = {self.names[index]: self.cells(index).iloc[:rows] for index in positions}
        return {name: cells.astype(str).where(cells.notna(), "").tolist() for name, cells in found.items()}

    def trimmed(self, fewest: int = 1) -> "Table":
        """The table without the nameless, empty last columns that a delimiter at the end of each line makes.

        At least ``fewest`` columns are kept.
        """
        count = len(self.columns)
        while count > fewest and (last := self.columns[count - 1]).name == str(count) and last.missing.all():
            count -= 1
        return replace(self, columns=self.columns[:count])

    def without_totals(self, most: int = 5) -> "Table":
        """Without the rows of sums or means that people add below a table, up to ``most``. A warning names each."""
        lines = self.columns[0].lines
        if not most or len(lines) < 3 or not _ends_with_totals(self.columns):
            return self
        shorter = []
        for column in self.columns:
            last = column.codes[-1]
            unused = [column.words[last]] if last >= 0 and last not in column.codes[:-1] else []
            shorter.append(column.take(np.arange(len(lines) - 1)).without(unused))
        said = f"Line {lines[-1]} looks like a row of totals, so it was left out. If it is data, move it up."
        return replace(self, columns=shorter, warnings=[*self.warnings, said]).without_totals(most - 1)


def _ends_with_totals(columns: list[Column]) -> bool:
    """Whether the last row starts with a word such as "Total" that no other row has, or holds the columns' sums."""
    filled = [column for column in columns if column.codes[-1] >= 0 or not np.isnan(column.numbers[-1])]
    rows = len(columns[0].lines)
    if filled and (code := filled[0].codes[-1]) >= 0 and code not in filled[0].codes[:-1]:
        # In a short table, a word such as "average" may well be a category that occurs once.
        found = _SUMMARY.fullmatch(filled[0].words[code])
        if found and (found["total"] or rows > 10):
            return True
    numeric = [column.numbers for column in filled if column.codes[-1] < 0]
    above = [(values[:-1], values[-1]) for values in numeric if np.count_nonzero(values[:-1]) > 4]
    with np.errstate(all="ignore"):  # A spreadsheet adds unrounded values, so its sums match only roughly.
        sums = sum(abs(np.nansum(values) - last) < 2e-3 * abs(last) for values, last in above)
    return bool(sums >= max(2, len(numeric) / 2))


def read_bundled(name: str | None, na_values: tuple[str, ...]) -> Table:
    """One of ``BUNDLED``, with class names for labels. None gives the first two classes and features of iris."""
    bunch = getattr(datasets, f"load_{name or 'iris'}")(as_frame=True)
    frame = bunch.frame
    if "target_names" in bunch:
        frame["target"] = bunch.target_names[bunch.target]
    return from_frame(frame if name else frame.iloc[:100, [0, 1, -1]], "bundled", na_values)


def from_frame(
    frame: pd.DataFrame, kind: str, na_values: tuple[str, ...], lines: Ints | None = None, noun: str = "Row"
) -> Table:
    """A DataFrame as a table in the format ``kind``. Messages name a row by ``noun`` and its entry in ``lines``."""
    rows = np.arange(1, len(frame) + 1) if lines is None else lines
    names = distinct_names([str(name).strip() for name in frame.columns], frame.shape[1])
    named = zip(names, frame.items(), strict=True)
    columns = [Column.parse(name, cells, rows, na_values, noun=noun) for name, (_, cells) in named]
    return Table(columns, kind, cells=lambda position: frame.iloc[:, position])


def distinct_names(header: list[str], width: int) -> list[str]:
    """A name for each of ``width`` columns: its number if it has none, and a suffix if it repeats another.

    An empty first cell in the header gives ``NAMELESS_INDEX``.
    """
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for index in range(width):
        given = " ".join(header[index].split()) if index < len(header) else ""
        name = stem = given or (NAMELESS_INDEX if header and index == 0 else str(index + 1))
        while name in names:
            repeats[stem] += 1
            name = f"{stem}.{repeats[stem]}"
        names[name] = None
    return list(names)
