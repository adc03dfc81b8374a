import importlib.util
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from dualsvm.cli import COMMANDS, build_app


@pytest.fixture
def matplotlib():
    return pytest.importorskip("matplotlib")


def run(*arguments):
    return CliRunner().invoke(build_app(COMMANDS), ["plot", *map(str, arguments)])


@pytest.fixture
def words(matplotlib, tmp_path):
    """Runs the command, and gives the picture's lines of text."""

    def draw(*arguments):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            result = run(*arguments, "-o", tmp_path / "out.svg")
        assert result.exit_code == 0, result.output
        return [node.text for node in ElementTree.parse(tmp_path / "out.svg").findall(".//{*}text")]

    return draw


def test_the_margin_widens_as_c_falls(words):
    text = words("-C", 1000, "-C", 1, "-C", 0.2)
    assert [line for line in text if line.startswith("C = ")] == ["C = 1000", "C = 1", "C = 0.2"]
    assert [line[13:18] for line in text if line.startswith("margin width")] == ["0.243", "0.632", "0.919"]


def test_each_gamma_gets_a_row(words):
    text = words("--kernel", "rbf", "--gamma", 1, "--gamma", 2, "-C", 3, "-C", "inf")
    titles = [line for line in text if line.startswith("C = ")]
    assert titles == ["C = 3, γ = 1", "C = ∞, γ = 1", "C = 3, γ = 2", "C = ∞, γ = 2"]


@pytest.mark.parametrize("options", [[], ["--path"]])
def test_names_stay_text(words, tmp_path, options):
    data = tmp_path / "prices.csv"
    data.write_text("$\\bad{ $,_<b>&,kind\n1,2,$1-$5\n2,1,$1-$5\n4,5,_rest\n5,4,_rest\n")
    expected = {"$\\bad{ $", "_<b>&"} | (set() if options else {"$1-$5", "_rest"})
    assert expected <= set(words(data, *options))


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_the_name_sets_the_format(matplotlib, tmp_path, name, start):
    assert run("--model", "one-class", "-o", tmp_path / name).exit_code == 0
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--path", "-C", 1], "Give two"),
        (["--path", "-C", 1, "-C", "inf"], "finite"),
        (["--path", "--model", "nu-svc"], "does not have"),
        (["--path", "--view", "score"], "no use for --view"),
        (["iris", "--features", "1,2", "-C", "inf"], "finite C"),
        ([f"-C{C}" for C in range(1, 40)], "the limit is 36"),
        (["-o", "picture.txt"], "End the name in"),
    ],
)
def test_a_refusal_leaves_the_earlier_picture(matplotlib, tmp_path, arguments, message):
    (picture := tmp_path / "a.png").write_text("earlier")
    result = run("-o", picture, *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "matplotlib" else find(name)
    )
    result = run("-o", tmp_path / "a.png")
    assert result.exit_code == 3
    assert 'pip install ".[plot]"' in result.stderr
