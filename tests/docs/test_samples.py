"""Every Python block of the README and the docs runs as it stands, a page at a time, in an empty folder."""

import importlib.util
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
EXTRA_OF_MODULE = {
    "dask": "dask",
    "distributed": "distributed",
    "dualsvm.plot": "matplotlib",
    "gurobipy": "gurobipy",
    "matplotlib": "matplotlib",
}


def script(page):
    """The page's code, with each line where it is on the page, so that a traceback points there."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n")) + textwrap.dedent(block[2])
    return code


@pytest.mark.parametrize("page", [page for page in PAGES if script(page)], ids=lambda page: page.name)
def test_the_samples_run(page, tmp_path):
    code = script(page)
    for module, extra in EXTRA_OF_MODULE.items():
        if re.search(rf"^\s*(import|from) {module}\b", code, re.MULTILINE) and not importlib.util.find_spec(
            extra
        ):
            pytest.skip(f"{extra} is not installed")
    (source := tmp_path / f"page_{page.stem}.py").write_text(code, encoding="utf-8")
    (folder := tmp_path / "empty").mkdir()
    environment = {**os.environ, "MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    result = subprocess.run(
        [sys.executable, source],
        cwd=folder,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert "ConvergenceWarning" not in result.stderr or "ConvergenceWarning" in page.read_text(
        encoding="utf-8"
    )


def test_every_page_is_in_the_site():
    listed = re.findall(r"[\w-]+\.md$", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in PAGES[1:])


def test_no_link_leaves_the_site():
    assert [page.name for page in PAGES[1:] if "](../" in page.read_text(encoding="utf-8")] == []
