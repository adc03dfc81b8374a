"""The derivation quotes real code, and the pages that teach by their output show the real output."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "docs/derivation.md").read_text(encoding="utf-8")
QUOTE = re.compile(r"In `(dualsvm/\S+\.p(?:y|xi))`, `(\w+)`:\n\n```py\n(.*?)\n```", re.DOTALL)


def squeezed(code):
    """Without white space, so that a line still matches after the formatter has wrapped it."""
    return "".join(code.split())


@pytest.mark.parametrize("quote", QUOTE.findall(TEXT), ids=lambda quote: quote[1])
def test_each_quoted_line_is_in_its_function(quote):
    path, function, lines = quote
    source = (ROOT / path).read_text(encoding="utf-8")
    # A function, in Python or Cython, ends where a line is next indented as little as its own first line.
    definition = rf"^( *)(?:def|cdef \w+) {function}\(.*?(?=^\1[^\s)]|\Z)"
    bodies = [squeezed(found[0]) for found in re.finditer(definition, source, re.DOTALL | re.MULTILINE)]
    for line in lines.splitlines():
        assert any(squeezed(line) in body for body in bodies), f"Update docs/derivation.md: {line}"


def test_each_step_leads_to_code_and_no_quote_escapes_the_check():
    steps = TEXT.split("\n## ")[1:]
    assert steps
    assert all(QUOTE.search(step) for step in steps)
    assert len(QUOTE.findall(TEXT)) == TEXT.count("```py\n")


@pytest.mark.parametrize("page", ["derivation.md", "constraints.md"])
def test_shown_output_is_real(page, capsys):
    text, names = (ROOT / "docs" / page).read_text(encoding="utf-8"), {}
    for code, shown in re.findall(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.DOTALL):
        exec(code, names)
        assert capsys.readouterr().out == shown
