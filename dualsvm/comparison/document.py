"""A report's content as headings, paragraphs and tables, and its output as terminal text, JSON values or CSV."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from rich import box
from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from dualsvm.data.words import printable

WIDTH = 100
"""The width of a plain-text report, in characters."""

_FORMULA = re.compile(r"\s*+(?![-+][0-9]*+[.,]?[0-9]*+(?<=[0-9])(?:[eE][-+]?[0-9]+)?\Z)[-=+@＝＋－＠]")
"""The start of what a spreadsheet would compute. A signed number, such as -1.5, is not matched."""
_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""Control characters, except the tab and the newline, which a quoted CSV cell can hold."""

TONES = {
    **dict.fromkeys(("ok", "agree", "pass"), "green"),
    **dict.fromkeys(("equivalent", "incomplete", "infeasible", "unavailable", "timed out"), "yellow"),
    **dict.fromkeys(("disagree", "inaccurate", "failed", "drift", "changed data"), "red"),
}
"""The colour of each status and verdict."""


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    """Lines of text. ``label`` is a verdict to put before them."""

    lines: Sequence[str]
    label: str | None = None


class Table(NamedTuple):
    """``layout`` has a letter for each column: t for text that may wrap, w for a word, s for a status, n for a number.

    A header of empty strings is not shown.
    """

    header: Sequence[str]
    layout: str
    rows: Sequence[Sequence[str]]


Block: TypeAlias = Heading | Paragraph | Table


def plain_values(value: Any) -> Any:
    """``value`` in the types of strict JSON. A number that is not finite becomes None, and −0 becomes 0."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isfinite(value).all():
        return (value + 0.0).tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value + 0.0 if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain_values(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain_values(each) for each in value]
    return value if value is None or isinstance(value, int | str) else str(value)


def fields_of(source: object, *names: str) -> dict[str, Any]:
    """The named attributes of ``source``, for a JSON document whose keys have the same names."""
    return {name: getattr(source, name) for name in names}


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """CSV in which a spreadsheet finds no formula: text that could start one gets an apostrophe in front."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = _CONTROL_CODES.sub(lambda found: printable(found[0]), value)
        return f"'{text}" if _FORMULA.match(text) else text

    stream = io.StringIO()
    # With all text in quotes, a spreadsheet that splits at semicolons finds no cell inside it either.
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(cell, plain_values(list(row))) for row in rows)
    return stream.getvalue()


def plain_text(blocks: Iterable[Block]) -> str:
    """The blocks within ``WIDTH`` columns, with no colour."""
    stream = io.StringIO()
    write(blocks, Console(file=stream, width=WIDTH, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def write(blocks: Iterable[Block], console: Console) -> None:
    """Print the blocks. Each string is wrapped in rich's ``Text``, so that a user's labels are never read as markup."""
    for position, block in enumerate(blocks):
        if position:
            console.print()
        if isinstance(block, Heading):
            console.print(Text(printable(block.text), "bold"))
        elif isinstance(block, Paragraph):
            label = Text(f"{block.label}: ", f"bold {TONES[block.label]}") if block.label else Text()
            console.print(Text.assemble(label, "\n".join(map(printable, block.lines))))
        else:
            console.print(_table(block))


def _table(block: Table) -> rich_table.Table:
    table = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.show_header = any(block.header)
    for title, kind in zip(block.header, block.layout, strict=True):
        justify: Any = "right" if kind == "n" else "left"
        table.add_column(Text(title), justify=justify, overflow="fold", no_wrap=kind != "t")
    for row in block.rows:
        tones = (TONES.get(cell, "") * (kind == "s") for cell, kind in zip(row, block.layout, strict=True))
        table.add_row(*map(Text, map(printable, row), tones))
    return table
