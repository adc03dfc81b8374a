"""A report as Markdown, for a CI system's summary page."""

import re

from dualsvm.comparison.document import Block, Heading, Paragraph
from dualsvm.comparison.results import Report
from dualsvm.data.words import printable

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#!@]|^[-+=](?!\d)|:(?=\S)|(?<=www)\.")
"""What could start emphasis, a link, HTML, a formula, an emoji, a list or a new cell."""
_NUMBERED = re.compile(r"^(\d+)([.)](?: |$))")


def markdown(report: Report, everything: bool = False) -> str:
    """The verdict first, then what the terminal shows."""
    blocks = [report.conclusion(), *report.body(everything)]
    return "\n\n".join(["## dualsvm", *map(_block, blocks)]) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {_text(block.text)}"
    if isinstance(block, Paragraph):
        return (f"**{block.label}**: " if block.label else "") + "\n\n".join(map(_text, block.lines))
    rule = ["---:" if kind == "n" else "---" for kind in block.layout]
    rows = [list(map(_text, block.header)), rule, *(list(map(_text, row)) for row in block.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _text(text: str) -> str:
    # Leading spaces would start a block of code.
    return _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(text).lstrip()))
