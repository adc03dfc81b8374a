"""Text helpers: comparing words from users' files, and quoting them in messages."""

import re
import unicodedata
from functools import cache
from typing import Any

Words = tuple[str, ...]


def fold(text: str, keep_case: bool = False) -> str:
    """One spelling for words that differ only in case, spaces, single quotes around them or Unicode form."""
    plain = " ".join(unicodedata.normalize("NFKC", text).split())
    if len(plain) > 2 and plain[0] == plain[-1] == "'":
        plain = plain[1:-1]
    return plain if keep_case else plain.casefold()


def quote(value: object) -> str:
    """Users' text for a message: quoted, short, and with control characters made visible."""
    text = str(value)
    return repr(text if len(text) <= 50 else text[:47] + "...")


def listing(names: Any, most: int = 8) -> str:
    """The first few names, quoted."""
    shown = ", ".join(quote(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def number_text(value: float) -> str:
    """A number as people write it: 1, not 1.0."""
    return repr(float(value) + 0.0).removesuffix(".0")


@cache
def numeric_markers(na_values: Words) -> list[float]:
    """Those of ``na_values``, the spellings of a missing value, that are numbers, such as −999."""
    return [float(value) for value in na_values if re.fullmatch(r"-?\d+(\.\d+)?", value)]


def printable(text: str) -> str:
    """Users' text on one line, with control characters made visible."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
