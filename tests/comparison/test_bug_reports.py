"""Exported programs, read back by HiGHS, and disagreements cut down to a script."""

import re
import runpy
import shlex
import sys
from dataclasses import replace

import highspy
import numpy as np
import pytest

from dualsvm import SVC, compare, shrink
from dualsvm.backends.plugins import FunctionBackend
from dualsvm.backends.table import BACKENDS
from dualsvm.steps import matrix_program, solve


def read_by_highs(path):
    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("qp_regularization_value", 0.0)
    highs.readModel(str(path))
    highs.run()
    return highs.getObjectiveValue()


def run_script(path, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [str(path), *arguments])
    return runpy.run_path(str(path))


def test_the_worked_example_has_its_exact_optimum_in_both_formats(cli, tmp_path):
    assert [cli(f"export-problem -o p.{suffix}").code for suffix in ("mps", "qps", "npz")] == [0, 0, 0]
    assert (tmp_path / "p.qps").read_text() == (tmp_path / "p.mps").read_text()
    assert read_by_highs(tmp_path / "p.mps") == pytest.approx(-12200 / 361, rel=1e-8)
    with np.load(tmp_path / "p.npz") as file:
        assert [file["optimum"], *file["multipliers"]] == pytest.approx([-12200 / 361, -329 / 19])
        again = solve(matrix_program(*(file[key] for key in "QpAdu")))
        assert again.solution.alpha == pytest.approx(file["alpha"], abs=1e-7)


@pytest.mark.parametrize(
    "line",
    [
        "builtin:wave --model nu-svr --kernel rbf",
        "builtin:rings --kernel rbf -C inf --no-intercept",
        "builtin:noisy --positive x1,x2",
        "builtin:noisy --model linear-svc",
    ],
)
def test_highs_reaches_the_optimum_that_the_file_states(cli, tmp_path, line):
    assert cli(f"export-problem {line} -o p.mps").code == 0
    stated = float((tmp_path / "p.mps").read_text().splitlines()[1].removeprefix("* optimum"))
    assert read_by_highs(tmp_path / "p.mps") == pytest.approx(stated, rel=1e-7)


def test_labels_stay_in_the_comment_and_each_pair_gets_a_file(cli, tmp_path):
    (tmp_path / "d.csv").write_text('x,y\n0,"é\nENDATA"\n1,b\n2,c\n3,b\n', "utf-8")
    ran = cli("export-problem d.csv -C inf -o p.mps")
    assert (ran.code, ran.err.count("no solution")) == (0, 1)
    assert "optimum" not in (tmp_path / "p-1.mps").read_text("ascii")
    assert read_by_highs(tmp_path / "p-2.mps") == pytest.approx(-2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("export-problem -o p.lp", ".qps, .mps, .npz"),
        ("export-problem -o no/p.qps", "no folder"),
        ("export-problem digits --model svr -o p.qps", "the limit is 3,000"),
        ("compare --shrink d.csv/more", "is a file"),
    ],
)
def test_bad_usage(cli, table, line, words):
    ran = cli(line)
    assert (ran.code, ran.out) == (2, "")
    assert words in ran.err


def test_shrinking_finds_the_row_and_column_that_matter(substitute, tmp_path):
    """The solver goes wrong only if Q has an entry above a million, which one cell of the data causes."""

    def solve(program, request):
        factor = 1.1 if program.linear.X.max() > 1000 else 1
        return BACKENDS["ipm"].solve(replace(program, p=factor * program.p), request)

    substitute("odd", solve)
    BACKENDS["odd"].kind = BACKENDS["ipm"].kind
    X = np.random.default_rng(0).normal(size=(40, 6))
    X[17, 4] = 5000
    report = compare(SVC(kernel="linear"), X, np.where(X[:, 0] > 0, "=a", "b"), ["odd", "clarabel"])
    assert re.search("from 40 × 6 to [23] × [12]", shrink(report, tmp_path)[0])
    data = (tmp_path / "case_odd.csv").read_text()
    assert "5000.0," in data
    assert '"\'=a"' in data


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("model", ["--kernel linear", "--kernel rbf", "--model linear-svc"])
def test_the_script_shows_the_fault_and_clears_a_good_solver(cli, table, tmp_path, monkeypatch, model):
    table.rename(name := "'''\"\"\"\n$p.csv")
    options = f"{model} --backends scs:short,clarabel --option scs:short.max_iters=5"
    assert cli(f"compare {options} --shrink bug", name).code == 1
    script = tmp_path / "bug/reproduce_scs_short.py"
    assert "dualsvm" not in script.read_text("utf-8")
    with pytest.raises(SystemExit, match="wrong"):
        run_script(script, monkeypatch)
    assert run_script(script, monkeypatch, "clarabel")["PROBLEM"].startswith(name)


def gives_zeros(Q, p, A, d, u):
    return 0 * p, 0 * d


def test_the_script_calls_a_users_function_by_itself(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKENDS, "zeros", FunctionBackend("zeros", gives_zeros))
    monkeypatch.setattr(sys, "path", list(sys.path))
    report = compare(SVC(), np.eye(4), [0, 0, 1, 1], ["zeros", "clarabel"])
    assert shrink(report, tmp_path)[0].endswith("reproduce_zeros.py")
    with pytest.raises(SystemExit, match="wrong: complementarity"):
        run_script(tmp_path / "reproduce_zeros.py", monkeypatch)


def test_the_script_runs_with_an_option_named_solver_from_a_folder_with_a_space(cli, table, monkeypatch):
    options = "--option highs.solver=choose --option highs.qp_iteration_limit=1"
    ran = cli(f"compare d.csv --kernel rbf --backends highs,clarabel {options} --shrink", "my bugs")
    (script,) = shlex.split(ran.err.partition("Run python ")[2], posix=sys.platform != "win32")
    with pytest.warns(UserWarning, match="inaccurate"), pytest.raises(SystemExit, match="wrong"):
        run_script(script.strip('"'), monkeypatch)


@pytest.mark.parametrize(
    ("line", "suffix"),
    [
        ("builtin:wave --model nu-svr --kernel rbf", "qps"),
        ("builtin:noisy --positive x1,x2", "qps"),
        ("builtin:noisy --model linear-svc", "npz"),
    ],
)
def test_compare_reads_what_was_exported(cli, line, suffix):
    cli(f"export-problem {line} -o p.{suffix}")
    read, built = (cli(f"compare {each} --backends clarabel,highs --json") for each in (f"p.{suffix}", line))
    objectives = [each.json["problems"][0]["backends"]["clarabel"]["objective"] for each in (read, built)]
    assert (read.code, read.json["problems"][0]["fit"]["matches"]) == (0, True)
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-9)


QPS = """NAME two
ROWS
 N cost
 E e
COLUMNS
 a cost -1 e 1
 b cost -1 e -1
RHS
BOUNDS
 UP box a 5
QUADOBJ
 a a 1
 b b 1
ENDATA
"""


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("ENDATA", "", "cut short"),
        (" a a 1", " a a one", "Line 12"),
        (" a a 1", " a c 1", "no row or column is named 'c'"),
        (" a a 1", " a a nan", "NaN"),
        (" a a 1", " a a -1", "semidefinite"),
        (" E e", " L e", "not of the form"),
        (" UP box a 5", " LO box a 1", "not of the form"),
        ("e -1", "e 2", "1 or -1"),
        (QPS, "x,y\n1,2\n", "not valid QPS"),
    ],
)
def test_a_damaged_or_foreign_qp_is_refused(cli, tmp_path, old, new, words):
    (tmp_path / "p.qps").write_text(QPS.replace(old, new))
    ran = cli("compare p.qps")
    assert (ran.code, ran.out, words in ran.err, "p.qps" in ran.err) == (2, "", True, True)


def test_a_program_file_takes_no_options_and_runs_no_pickle(cli, tmp_path):
    (tmp_path / "p.qps").write_text(QPS)
    assert cli("compare p.qps --json").json["problems"][0]["backends"]["scs"]["alpha"] == pytest.approx(
        [1, 1]
    )
    np.savez(tmp_path / "p.npz", **dict.fromkeys("QpAdu", np.array([{}])))
    assert [cli(line).code for line in ("compare p.qps -C 3", "record p.qps -o b.json", "compare p.npz")] == [
        2
    ] * 3


def test_the_export_says_when_readers_would_drop_entries(cli, table, tmp_path):
    (tmp_path / "small.csv").write_text("x,y\n0,a\n1e-5,a\n2e-5,b\n3e-5,b\n")
    assert "readers of QPS" in cli("export-problem small.csv -C 1e10 -o p.qps").err
    assert "readers of QPS" not in cli("export-problem d.csv --kernel rbf --gamma 9 -o p.qps").err
