import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from numpy.testing import assert_allclose

from dualsvm import SVC, compare
from dualsvm.report.charts import of_problem
from dualsvm.report.formats import page

LABELS = ["<script>alert(1)</script>", "[red]*a*|`b` ![c](d) &amp;", "{{ 7 * 7 }}\x1b"]
FILES = "--junit r.xml --markdown r.md --html r.html"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_labels_stay_text_in_every_format(cli):
    rows = [f'{i + i % 3 * 9},{i % 2},"{LABELS[i % 3]}"' for i in range(9)]
    Path("_a_.csv").write_text("\n".join(["<b>,v,label", *rows]))
    ran = cli(f"compare _a_.csv --backends clarabel,scs {FILES}")
    html = Page(Path("r.html").read_text("utf-8"))
    markdown = Page(MarkdownIt().enable("table").render(Path("r.md").read_text("utf-8")))
    names = " ".join(case.get("name") for case in ElementTree.parse("r.xml").iter("testcase"))
    for text in (" ".join(ran.out.split()), html.text, markdown.text, names):
        assert all(label.replace("\x1b", r"\x1b") in text for label in [*LABELS, "_a_.csv"])
    assert not (html.tags - {"a"} | markdown.tags) & {"script", "img", "link", "a", "em", "code"}
    assert "table" in html.tags & markdown.tags


@pytest.mark.parametrize("name", ["1. a.csv", "12. a.csv", "2024) a.csv", "    a.csv", "+ a.csv"])
def test_a_file_name_starts_no_markdown_block(cli, table, name):
    table.rename(name)
    cli("compare --backends clarabel,scs --markdown r.md", name)
    assert f"<p>{name.strip()} (CSV)" in MarkdownIt().render(Path("r.md").read_text("utf-8"))


def test_an_axis_far_from_zero_counts_from_its_first_tick(example):
    X, y = example
    html = page(compare(SVC(kernel="linear"), X + np.array([1e7, 0]), y, ["clarabel", "scs"]))
    labels = re.findall(r'text-anchor="middle">([^<]*)', html)[-5:]
    assert labels == ["0", "1", "2", "feature 1 -10000005", "feature 2"]


def test_every_format_shows_a_failure(cli):
    assert cli(f"compare -C 1000 -C 1 --option osqp.max_iter=30 {FILES}").code == 1
    suite = ElementTree.parse("r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "2")
    assert "osqp" in suite.find("testcase/failure").get("message")
    assert Path("r.md").read_text("utf-8").startswith("## dualsvm\n\n**disagree**")
    html = Path("r.html").read_text("utf-8")
    assert html.index("<h1>disagree") < html.index("<table")
    assert all(
        title in html for title in ("Time against accuracy", "Raw and canonical α", "Decision boundary")
    )
    assert not re.search(r"https?:|src=|url\(", html)


def test_changed_data_fails_in_junit_though_the_backends_agree(cli, table):
    cli("record d.csv -o b.json --backends clarabel,scs")
    table.write_text(table.read_text() + "9,9,b\n")
    assert cli(f"check b.json {FILES}").code == 1
    assert ElementTree.parse("r.xml").find(".//failure").get("message").startswith("changed data")
    assert "<h1>changed data" in Path("r.html").read_text("utf-8")


def test_the_page_of_a_check_marks_the_problem_that_drifted(cli, table):
    cli("record d.csv -o b.json --backends clarabel,scs -C 1 -C 2 -C 3 -C 4 -C 5")
    document = json.loads(Path("b.json").read_text("utf-8"))
    document["cases"][2]["problems"][0]["answer"]["b"] = -3
    Path("b.json").write_text(json.dumps(document))
    assert cli("check b.json --html r.html").code == 1
    html = Path("r.html").read_text("utf-8")
    assert re.findall(r'<td class="s \w+">(\w+)', html)[:5] == ["drift", "pass", "pass", "pass", "pass"]
    assert re.findall(r"<summary><b[^>]*>(\w+)</b>.*(C=.)", html)[:2] == [("drift", "C=3"), ("pass", "C=1")]
    assert html.index("-3 → -2") < html.index("raw gap")


def test_a_suites_page_opens_with_a_linked_grid_and_profiles_need_ten_problems():
    X = np.arange(10.0)[:, None]
    six, ten = (page(compare(SVC(), X[:n], np.arange(n) // 2, ["clarabel", "highs"])) for n in (8, 10))
    assert ["Performance profile" in each for each in (six, ten)] == [False, True]
    assert re.findall(r"<th [^>]*>(\w+)", six)[:5] == ["problem", "result", "clarabel", "highs", "fit"]
    links = re.findall(r'href="#([^"]+)"', six)
    assert (len(set(links)), links) == (6, re.findall(r' id="([^"]+)"', six))


def test_the_drawn_boundary_is_the_exact_one(example):
    chart = of_problem(compare(SVC(C=1000, kernel="linear"), *example, ["clarabel", "scs"]).problems[0])[-1]
    pixels = np.array(re.findall(r"[\d.]+", chart.series[-1].path), dtype=float).reshape(-1, 2).T
    x, y = (
        axis.low + (each - axis.start) / (axis.end - axis.start) * (axis.high - axis.low)
        for axis, each in zip((chart.x, chart.y), pixels, strict=True)
    )
    assert len(x) > 50
    assert_allclose((120 * x - 100 * y - 329) / 19, 0, atol=0.01)
