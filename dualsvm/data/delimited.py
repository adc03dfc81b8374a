"""CSV, TSV and other delimited text.

The layout (delimiter, title lines, decimal mark and header) is found from the first lines, and pandas then parses the
whole file. Where the first lines allow two readings, the error names the flag that chooses between them.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dualsvm._util import Ints
from dualsvm.data import limits
from dualsvm.data.options import FormatOptions
from dualsvm.data.table import NUMBERS, Column, Table, distinct_names
from dualsvm.data.words import Words, counted, fold, quote
from dualsvm.errors import InputError, check_limit

_SINGLY_QUOTED = re.compile(r"(?<![^\s,;|])'[-+−]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?'(?![^\s,;|])")
_DOUBLY_QUOTED = re.compile(r'(?:^|[\t,;|]) *"')
_HEAD_LINES, _HEAD_CHARACTERS, _FEWEST_HEAD_LINES = 500, 200_000, 10
"""The layout is found from ``_HEAD_LINES`` lines, or fewer once they hold more than ``_HEAD_CHARACTERS``.

However long the lines are, ``_FEWEST_HEAD_LINES`` of them are read.
"""
_LATER_CELLS = 100_000
"""The most cells further down the file that are searched for a decimal mark, if the first lines show none."""


_RAGGED = "Put quotes around a cell that holds the delimiter, or name the delimiter with --delimiter."
_ALIGNED = "If runs of spaces and tabs align the columns, give --delimiter space."
# Since 3.1, pandas rounds correctly by default and warns of this option.
_PANDAS = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


class _Record(NamedTuple):
    """One row of the table. It spans several lines if a quoted cell holds a line break."""

    start: int
    """The number of lines above the record."""
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """How a table is written."""

    delimiter: str
    quote: str
    decimal: str
    header: list[str] | None
    titles: int
    """The number of title lines that were found above the table. It is 0 if the user gave ``skip_rows``."""
    start: int
    """The number of lines above the first row of data."""
    width: int
    """The table's number of columns."""
    text_columns: set[int]
    """The positions of the columns that, in the first lines, have a cell that is not a number, or have no number."""


def first_lines(text: str, skip: int = 0) -> list[tuple[int, str]]:
    """A bounded sample of the first lines that are not blank, each with the number of lines above it."""
    head: list[tuple[int, str]] = []
    above = position = size = 0
    for match in re.finditer(r"[^\n]+", text):
        above += text.count("\n", position, match.start())
        position = match.end()
        length = position - match.start()
        check_limit(length, limits.MAX_LINE_LENGTH, "A line has {} characters", "Is it data?")
        if above >= skip and not match[0].isspace():
            head.append((above, match[0]))
            size += length
        if len(head) >= (_FEWEST_HEAD_LINES if size > _HEAD_CHARACTERS else _HEAD_LINES):
            break
    return head


def find_layout(text: str, options: FormatOptions, na_values: Words, expected: Words | None) -> Layout:
    """The layout of ``text``. ``expected`` are the columns that a model needs, if the file is for one."""
    head = first_lines(text, options.skip_rows or 0)
    mark = _find_quote([line for _, line in head])
    delimiter = options.separator or _find_delimiter(head, mark, expected or ())
    try:
        records = _records(head, delimiter, mark)
    except csv.Error as error:
        raise InputError(f"It is not a table ({error}). Look for a quote that is never closed.") from None
    if not records:
        raise InputError("It holds no data.")
    titles = _count_titles(records) if options.skip_rows is None else 0
    records = records[titles:]
    if delimiter == "\t" and options.delimiter is None:
        _check_not_aligned(records)
    widest = max(len(record.cells) for record in records)
    limits.check_table_size(len(records), widest)
    absent = {"", *na_values}
    rows = [["" if cell in absent else cell for cell in record.cells] for record in records]
    width = _commonest(len(row) for row in rows)
    header = None
    if options.header or (options.header is None and _has_header(rows, expected)):
        header, records, rows = records[0].cells, records[1:], rows[1:]
        if not records:
            raise InputError("It has a header but no rows of data. If that line is data, give --no-header.")
        if len(header) == width - 1 and _is_index([row[0] for row in rows]) and any(row[-1] for row in rows):
            header = ["", *header]  # R writes no cell at all above its row names.
        if len(header) < _commonest(map(_filled_width, rows)):
            remedy = f"Add the missing name, or give --skip-rows {records[0].start} --no-header."
            raise InputError(f"The header has {counted(len(header), 'name')}, and most rows more. {remedy}")
        width = len(header)
    later = _later_cells(text, records[-1].start, delimiter, mark)
    decimal = options.decimal or _find_decimal((cell for row in rows for cell in row), delimiter)
    decimal = decimal or _find_decimal(islice(later, _LATER_CELLS), delimiter) or "."
    kinds = {(i, _is_number(cell)) for row in rows for i, cell in enumerate(row) if cell}
    text_columns = {i for i in range(widest) if (i, False) in kinds or (i, True) not in kinds}
    return Layout(delimiter, mark, decimal, header, titles, records[0].start, width, text_columns)


def _find_quote(lines: list[str]) -> str:
    """The quote character. It is ' only if that encloses a number and no cell starts with a double quote.

    Single quotes around text prove nothing, since text may start with an apostrophe.
    """
    is_single = any(map(_SINGLY_QUOTED.search, lines)) and not any(map(_DOUBLY_QUOTED.search, lines))
    return "'" if is_single else '"'


def _records(head: list[tuple[int, str]], delimiter: str, mark: str) -> list[_Record]:
    """The rows that are not empty in ``head``, which is from ``first_lines``. ``mark`` is the quote character."""
    lines = (line.replace("\t", " ").strip(" ") if delimiter == " " else line for _, line in head)
    reader = csv.reader(map("{}\n".format, lines), delimiter=delimiter, quotechar=mark, skipinitialspace=True)
    records, consumed = [], 0
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            records.append(_Record(head[consumed][0], stripped))
        consumed = reader.line_num
    return records


def _find_delimiter(head: list[tuple[int, str]], mark: str, expected: Collection[str]) -> str:
    """The delimiter that gives the most lines the same number of cells.

    A comma loses a tie, since it may be a decimal mark. Runs of blanks are chosen only if no other delimiter does well.
    ``mark`` is the quote character, and ``expected`` names a fitted model's columns.
    """
    if head and [fold(name) for name in expected] == [fold(head[0][1].strip(' "'))]:
        return "\t"  # The file has the model's only column, so its commas and spaces are not delimiters.

    def regularity(delimiter: str) -> float:
        try:
            widths = [len(record.cells) for record in _records(head, delimiter, mark)]
        except csv.Error:
            return 0.0
        split = Counter(width for width in widths if width > 1)
        return (split.total() + max(split.values())) / (2 * len(widths)) if split else 0.0

    scores = {delimiter: regularity(delimiter) for delimiter in "\t;|,"}
    best = max(scores, key=scores.__getitem__)
    if scores[best] < 0.5 and regularity(" ") > max(0.7, scores[best]):
        return " "
    return best if scores[best] else ","


def _check_not_aligned(records: list[_Record]) -> None:
    """Refuse tab-separated lines that make a more regular table, or more numbers, if split at every run of blanks."""
    split = [" ".join(record.cells).split() for record in records]
    if len(set(map(len, split))) > 1:
        return
    widths = {_filled_width(record.cells) for record in records}
    numbers = sum(_is_number(cell) for record in records for cell in record.cells)
    if len(widths) > 1 or sum(_is_number(cell) for row in split for cell in row) > numbers:
        raise InputError(f"Its delimiter is unclear. {_ALIGNED} Otherwise give --delimiter tab.")


def _count_titles(records: list[_Record]) -> int:
    """The number of title lines: leading records that start with a word and are far narrower than the table."""
    lengths = [_filled_width(record.cells) for record in records]
    usual = _commonest(lengths)
    for count, (record, length) in enumerate(zip(records, lengths, strict=True)):
        first = record.cells[0]
        short = length < usual and length <= max(2, usual // 2) and not _is_number(first)
        if not (short or first == "sep=" or (first.startswith("#") and length != usual)):
            return count
    return 0


def _has_header(rows: list[list[str]], expected: Collection[str] | None) -> bool:
    """Whether the first row is a header: it has the ``expected`` names, or words above columns of numbers.

    In a table that is all text and is not for a fitted model, it is a header if none of its words recurs in the column
    below. It is an error if the row could be either a header or data.
    """
    first, body = rows[0], rows[1:]
    if expected and _names_the_columns(first, expected):
        return True
    below = [[row[i] for row in body if i < len(row) and row[i]] for i in range(len(first))]
    numeric: list[tuple[str, list[str]]] = []
    textual: list[tuple[str, list[str]]] = []
    for top, cells in zip(first, below, strict=True):
        if top and cells:
            (numeric if 2 * sum(map(_is_number, cells)) >= len(cells) else textual).append((top, cells))
    numbers = [(top, cells) for top, cells in numeric if _is_number(top)]
    new_words = all(fold(top) not in map(fold, cells) for top, cells in textual)
    if not numbers:
        return bool(numeric) or (expected is None and new_words and not any(map(_is_number, first)))
    # pandas names columns 0, 1, 2 and so on by default.
    counts_up = len(numbers) > 1 and all(top == str(i) for i, (top, _) in enumerate(numbers))
    fractions = sum(not cell.lstrip("-").isdigit() for _, cells in numbers for cell in cells)
    if counts_up and new_words and 2 * fractions > sum(len(cells) for _, cells in numbers):
        return True
    # Whether every text column repeats a few categories, and has a word in the first row that is none of them.
    lone_words = textual and new_words and all(10 * len(set(cells)) <= len(cells) for _, cells in textual)
    if len(numbers) < len(numeric) or (lone_words and expected is None) or (counts_up and len(numbers) > 3):
        odd = next((top for top, _ in numeric + textual if not _is_number(top)), first[0])
        cause = f"The first line could be a header or data: it has numbers, and the odd cell {quote(odd)}."
        raise InputError(f"{cause} Say which with --header or --no-header.")
    return False


def _names_the_columns(row: list[str], expected: Collection[str]) -> bool:
    """Whether ``row`` is a header with the ``expected`` column names: all of them, or at least half.

    A name that is a number does not count towards the half, since a row of data could match it by chance.
    """
    names = {fold(name) for name in expected}
    found = names & {fold(cell) for cell in row}
    return found == names or 2 * sum(not _is_number(name) for name in found) >= len(names)


def _later_cells(text: str, start: int, delimiter: str, mark: str) -> Iterator[str]:
    """The cells of the lines from ``start`` on that might hold a decimal mark. ``mark`` is the quote character."""
    hint = re.compile(rf"\.\d|{mark}[^{mark}\n]*,\d" if delimiter == "," else r"[.,]\d")
    for line in filter(hint.search, text.split("\n")[start:]):
        with suppress(csv.Error):  # The table's own parser says what is wrong with such a line.
            yield from (cell for record in _records([(0, line)], delimiter, mark) for cell in record.cells)


def _find_decimal(cells: Iterable[str], delimiter: str) -> str | None:
    """The decimal mark with which more of the cells read as numbers, or None if no number has a point or comma."""
    marked = [cell for cell in cells if "," in cell or "." in cell]
    point, comma = ({cell for cell in marked if NUMBERS[mark].fullmatch(cell)} for mark in ".,")
    if point != comma:
        return "," if len(comma) > len(point) else "."
    # 1,234 is always ambiguous. 1.234 is so only among semicolons, which suggest a locale with decimal commas.
    if doubtful := [cell for cell in sorted(point) if "," in cell or delimiter == ";"]:
        cause = f"The mark in {quote(doubtful[0])} could stand before decimals or between thousands."
        raise InputError(f"{cause} Name the decimal mark with --decimal . or --decimal ,")
    return "." if point else None


def _filled_width(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return max((i for i, cell in enumerate(cells, 1) if cell), default=0)


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in NUMBERS.values())


def _is_index(cells: list[str]) -> bool:
    """Whether the cells could be row names: all different, and not measurements."""
    return len(set(cells)) == len(cells) and all(cell.isdigit() or not _is_number(cell) for cell in cells)


def _commonest(counts: Iterable[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))


def read_delimited(text: str, options: FormatOptions, na_values: Words, expected: Words | None) -> Table:
    """Parse a whole file. ``expected`` are the columns that a model needs, if the file is for one."""
    layout = find_layout(text, options, na_values, expected)
    body = text.split("\n", layout.start)[-1].encode(errors="replace")
    lines, counts, rows = _measure_rows(body, layout)
    limits.check_table_size(len(lines), width := max(layout.width, counts.max()))
    frame = _parse(body, layout, width, lines, na_values)
    named = enumerate(distinct_names(layout.header or [], width))
    columns = [Column.parse(name, frame[i], lines, na_values, layout.decimal).take(rows) for i, name in named]
    for surplus in columns[layout.width :]:
        if (long := surplus.lines[~surplus.missing]).size:
            remedy = f"Look for a doubled tab. {_ALIGNED}" if layout.delimiter == "\t" else _RAGGED
            raise InputError(f"Line {long[0]} has more than the table's {layout.width} cells. {remedy}")
    details = {"delimiter": layout.delimiter, "decimal": layout.decimal, "title_lines": layout.titles}
    warnings = [warning for column in columns if (warning := _swallowed_rows(column, layout))]
    if layout.titles and layout.header is None:
        above = counted(layout.titles, "short line")
        warnings.append(f"Took {above} at the top for a title. If that is data, give --skip-rows 0.")

    def as_written(position: int) -> "pd.Series[Any]":
        return _parse(body, replace(layout, text_columns={position}), width, lines, ())[position].iloc[rows]

    kind = "TSV" if layout.delimiter == "\t" else "CSV"
    table = Table(columns[: layout.width], kind, layout.header is not None, details, warnings, (), as_written)
    if (short := rows[counts[rows] < len(table.trimmed().columns)]).size:  # pandas pads them silently.
        others = f" (as do {len(short) - 1:,} more)" if len(short) > 1 else ""
        cause = f"Line {lines[short[0]]} has too few cells{others}, so its last ones count as missing."
        warnings.append(f"{cause} If an earlier cell is the absent one, mark its place.")
    return table


def _parse(body: bytes, layout: Layout, width: int, lines: Ints, na_values: tuple[str, ...]) -> pd.DataFrame:
    """The cells as pandas parses them. Blank lines are kept, so that a row's position gives its line."""
    # A text column keeps its marks of a missing value, so that messages can name them.
    by_column = {i: [""] if i in layout.text_columns else ["", *na_values] for i in range(width)}
    sep = r"\s+" if layout.delimiter == " " else layout.delimiter
    types = dict.fromkeys(layout.text_columns, str)
    dialect: Any = {"sep": sep, "quotechar": layout.quote, "skipinitialspace": True, "low_memory": False}
    columns: Any = {"header": None, "names": list(range(width)), "index_col": False, "dtype": types}
    cells: Any = {"decimal": layout.decimal, "na_values": by_column, "keep_default_na": False}
    try:
        options = dialect | columns | cells | _EXACT_FLOATS
        frame: pd.DataFrame = pd.read_csv(io.BytesIO(body), skip_blank_lines=False, **options)
    except pd.errors.ParserError as error:
        if found := re.search(r"string starting at row (\d+)", str(error)):
            line = lines[int(found[1])]
            raise InputError(f"Line {line} opens a quote that is never closed. Close it.") from None
        if "out of memory" in str(error):
            raise MemoryError from error
        raise InputError(f"It is not a table ({str(error).strip()}). {_RAGGED}") from None
    return frame


def _measure_rows(body: bytes, layout: Layout) -> tuple[Ints, Ints, Ints]:
    """Each row's line number and number of cells, and the positions of the rows that are not empty.

    A row is empty if it holds only delimiters, quotes and blanks.
    """
    mark, delimiters = layout.quote, " \t" if layout.delimiter == " " else layout.delimiter
    if mark.encode() in body:  # Mask the line ends (as CR) and the delimiters (as x) inside quoted cells.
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
    """A warning if a cell spans lines and holds just as many delimiters as that many further rows would.

    Two stray quotes make such a cell, by enclosing the rows between them.
    """
    for code, word in enumerate(column.words):
        if (rows := word.count("\n")) and word.count(layout.delimiter) == rows * (layout.width - 1) > 0:
            place, held = column.place(int(np.argmax(column.codes == code))), counted(rows, "further row")
            return f"{place}: the quotes seem to enclose {held}. If a quote is stray, delete it."
    return None
