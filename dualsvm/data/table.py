"""Named columns, from delimited text, a data frame or one of scikit-learn's bundled sets."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets

from dualsvm._util.arrays import Ints
from dualsvm.data import limits
from dualsvm.data.column import Column
from dualsvm.data.layout import Layout, find_layout
from dualsvm.data.options import FormatOptions
from dualsvm.data.words import counted, fold, listing, quote
from dualsvm.errors import InputError

BUNDLED = ("iris", "wine", "breast_cancer", "digits", "diabetes")
NAMELESS_INDEX = "(index)"
"""The name of a first column whose header cell is empty."""
_RAGGED = "Put quotes around a cell that holds the delimiter, or name the delimiter with --delimiter."
# Since 3.1, pandas rounds correctly by default and warns of this option.
_PANDAS = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


@dataclass(frozen=True)
class Table:
    """Columns of equal length. One that has no name in the file is named by its number."""

    columns: list[Column]
    format: str
    has_header: bool = True
    details: dict[str, Any] = field(default_factory=dict)
    """What was found about the file's layout."""
    warnings: list[str] = field(default_factory=list)
    nominal: Collection[str] = ()
    """The names of the columns that the file itself declares to hold categories."""
    cells: Callable[[int], "pd.Series[Any]"] | None = None
    """Gives the column at a position as the file has it, with a code such as 007 or NA not read as a value."""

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
        raise InputError(
            f"{flag}: there is no column {quote(wanted)}. Give {names}a number from 1 to {count}."
        )

    def as_text(self, wanted: Collection[str], flag: str) -> dict[str, list[str]]:
        """The cells of the columns that the user gave by name or by number. An absent value is empty."""
        assert self.cells is not None
        found = {self.names[index]: self.cells(index) for index in (self.find(each, flag) for each in wanted)}
        return {name: cells.astype(str).where(cells.notna(), "").tolist() for name, cells in found.items()}

    def trimmed(self, fewest: int = 1) -> "Table":
        """Without the nameless, empty columns that a delimiter at the end of each line makes."""
        count = len(self.columns)
        while count > fewest and self.columns[count - 1].name == str(count):
            if not self.columns[count - 1].missing.all():
                break
            count -= 1
        return replace(self, columns=self.columns[:count])


def read_delimited(
    text: str, options: FormatOptions, na_values: tuple[str, ...], expected: Collection[str] | None
) -> Table:
    """CSV, TSV and their kin. ``expected`` are the columns that a model needs, if the file is for one."""
    layout = find_layout(text, options, na_values, expected)
    body = text.split("\n", layout.start)[-1].encode(errors="replace")
    lines, counts, rows = _measure_rows(body, layout)
    limits.check_table_size(len(lines), width := max(layout.width, counts.max()))
    frame = _parse(body, layout, width, lines, na_values)
    columns = [
        Column.parse(name, cells, lines, na_values, layout.decimal).take(rows)
        for name, (_, cells) in zip(_distinct_names(layout.header or [], width), frame.items(), strict=True)
    ]
    for surplus in columns[layout.width :]:
        if (long := surplus.lines[~surplus.missing]).size:
            raise InputError(f"Line {long[0]} has more than the table's {layout.width} cells. {_RAGGED}")
    details = {"delimiter": layout.delimiter, "decimal": layout.decimal, "title_lines": layout.titles}
    warnings = [warning for column in columns if (warning := _swallowed_rows(column, layout))]
    if layout.titles and layout.header is None:
        above = counted(layout.titles, "short line")
        warnings.append(f"Took {above} at the top for a title. If that is data, give --skip-rows 0.")

    def as_written(position: int) -> "pd.Series[Any]":
        return _parse(body, replace(layout, text_columns={position}), width, lines, ())[position].iloc[rows]

    kind = "TSV" if layout.delimiter == "\t" else "CSV"
    table = Table(columns[: layout.width], kind, layout.header is not None, details, warnings, (), as_written)
    if (short := rows[counts[rows] < len(table.trimmed().columns)]).size:  # pandas pads them without a word.
        others = f" (as do {len(short) - 1:,} more)" if len(short) > 1 else ""
        warnings.append(
            f"Line {lines[short[0]]} has too few cells{others}, so its last ones count as missing. "
            "If an earlier cell is the absent one, mark its place."
        )
    return table


def read_bundled(name: str | None, na_values: tuple[str, ...]) -> Table:
    """One of ``BUNDLED``, with class names for labels. None is the worked example."""
    bunch = getattr(datasets, f"load_{name or 'iris'}")(as_frame=True)
    frame = bunch.frame
    if "target_names" in bunch:
        frame["target"] = bunch.target_names[bunch.target]
    return from_frame(frame if name else frame.iloc[:100, [0, 1, -1]], "bundled", na_values)


def from_frame(
    frame: pd.DataFrame, kind: str, na_values: tuple[str, ...], lines: Ints | None = None, noun: str = "Row"
) -> Table:
    """A data frame's columns. Messages call its format ``kind``, and a row ``noun`` with one of ``lines``."""
    rows = np.arange(1, len(frame) + 1) if lines is None else lines
    names = _distinct_names([str(name).strip() for name in frame.columns], frame.shape[1])
    columns = [
        replace(Column.parse(name, cells, rows, na_values), line_noun=noun)
        for name, (_, cells) in zip(names, frame.items(), strict=True)
    ]
    return Table(columns, kind, cells=lambda position: frame.iloc[:, position])


def _parse(body: bytes, layout: Layout, width: int, lines: Ints, na_values: tuple[str, ...]) -> pd.DataFrame:
    # A text column keeps its marks of a missing value, so that messages can name them.
    by_column: Any = {i: [""] if i in layout.text_columns else ["", *na_values] for i in range(width)}
    try:
        frame: pd.DataFrame = pd.read_csv(
            io.BytesIO(body),
            sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
            quotechar=layout.quote,
            decimal=layout.decimal,
            header=None,
            names=list(range(width)),
            index_col=False,
            dtype=dict.fromkeys(layout.text_columns, str),
            na_values=by_column,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,  # So that a row's position gives its line.
            low_memory=False,
            **_EXACT_FLOATS,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"string starting at row (\d+)", str(error)):
            line = lines[int(found[1])]
            raise InputError(f"Line {line} opens a quote that is never closed. Close it.") from None
        if "out of memory" in str(error):
            raise MemoryError from error
        raise InputError(f"It is not a table ({str(error).strip()}). {_RAGGED}") from None
    return frame


def _measure_rows(body: bytes, layout: Layout) -> tuple[Ints, Ints, Ints]:
    """Each row's line and number of cells, and which rows hold anything: NA does, and bare delimiters do not."""
    mark, delimiters = layout.quote, " \t" if layout.delimiter == " " else layout.delimiter
    if mark.encode() in body:  # Within quotes, a line end becomes CR and a delimiter a letter.
        cell = f"(?<![^\n{re.escape(delimiters)}]) *+{mark}(?:[^{mark}]++|{mark}{mark})*+{mark}"
        inside = bytes.maketrans(f"\n{delimiters}".encode(), b"\r" + b"x" * len(delimiters))
        body = re.sub(cell.encode(), lambda found: found[0].lstrip(b" ").translate(inside), body)
    rows, delimiter = body.removesuffix(b"\n").split(b"\n"), layout.delimiter.encode()
    heights = np.array([row.count(b"\r") + 1 for row in rows])
    counts = [len(row.split()) if delimiter == b" " else row.count(delimiter) + 1 for row in rows]
    blanks = f" \t\r\x1a{mark}{delimiters}".encode()
    filled = np.flatnonzero([bool(row.strip(blanks)) for row in rows])
    return layout.start + 1 + np.cumsum(heights) - heights, np.array(counts), filled


def _swallowed_rows(column: Column, layout: Layout) -> str | None:
    """A warning if a quoted cell has as many delimiters as whole rows have: two stray quotes make such a cell."""
    for code, word in enumerate(column.words):
        if (rows := word.count("\n")) and word.count(layout.delimiter) == rows * (layout.width - 1) > 0:
            place, held = column.place(int(np.argmax(column.codes == code))), counted(rows, "further row")
            return f"{place}: the quotes seem to enclose {held}. If a quote is stray, delete it."
    return None


def _distinct_names(header: list[str], width: int) -> list[str]:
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
