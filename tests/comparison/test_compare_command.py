import numpy as np
import pytest
from joblib.externals.loky.process_executor import TerminatedWorkerError
from numpy.testing import assert_allclose

TWO = "--backends clarabel,scs"


def test_the_worked_example_is_exact_on_every_backend(cli):
    ran = cli("compare --json")
    (problem,) = ran.json["problems"]
    assert (ran.code, ran.json["format"], ran.json["verdict"]) == (0, 1, "agree")
    assert (problem["classes"], problem["params"]) == (
        ["setosa", "versicolor"],
        {"C": 1000, "kernel": "linear"},
    )
    assert (problem["alpha_unique"], problem["b_unique"]) == (False, True)
    assert problem["raw_spread"]["alpha"] > 1e-3 > 1e-9 > max(problem["spread"].values())
    assert list(problem["backends"]) == ["osqp", "clarabel", "gurobi", "scs"]
    alpha = np.zeros(100)
    alpha[[36, 41, 57, 84]] = np.array([5740, 6460, 5920, 6280]) / 361
    for name, row in problem["backends"].items():
        if (name, row["version"]) != ("gurobi", None):
            assert row["status"] == "ok"
            assert_allclose(row["alpha"], alpha, rtol=0, atol=1e-9)
            exact = [120 / 19, -100 / 19, -329 / 19, 12200 / 361]
            assert_allclose([*row["w"], row["b"], row["objective"]], exact, rtol=0, atol=1e-9)


def test_a_crippled_backend_is_named(cli):
    ran = cli("compare --option osqp.max_iter=30")
    assert ran.code == 1
    assert "disagree: osqp" in ran.out


def test_a_problem_for_each_C_and_pair_in_parallel(cli):
    problems = cli(f"compare iris -C 1 -C inf {TWO} --json --jobs 2 --isolate").json["problems"]
    assert [each["params"]["C"] for each in problems] == [1] * 3 + ["inf"] * 3
    assert [each["verdict"] for each in problems] == ["agree"] * 5 + ["infeasible"]
    assert problems[2]["classes"] == ["versicolor", "virginica"]
    assert problems[2]["backends"]["scs"]["alpha"][:50] == [0] * 50


@pytest.mark.parametrize("classes", [2, 4])
def test_the_report_fits_with_long_labels_and_many_features(cli, tmp_path, classes):
    X = np.random.RandomState(0).randn(3 * classes, 40) * 1e-5
    rows = [f"{','.join(map(str, row))},{'長' * 70}{chr(97 + i % classes)}" for i, row in enumerate(X)]
    (tmp_path / "d.csv").write_text("\n".join(rows), "utf-8")
    short, long = (cli(f"compare d.csv --no-header -C inf {TWO} {flag}").out for flag in ("", "--details"))
    assert max(len(line) + line.count("長") for line in (short + long).splitlines()) <= 100
    assert len(short.splitlines()) < 30
    assert long.count("objective") == classes * (classes - 1) // 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--option max_iter=3", "BACKEND.KEY=VALUE"),
        ("--option osqp.nope=3", "osqp rejects"),
        ("--option highs.presolve=off", "options for highs"),
        ("--backends nope,scs", "no backend named"),
        ("--time-limit 0", "time limit"),
        ("--html no/page.html", "no folder"),
        ("d.csv --junit d.csv", "also reads"),
        ("d.csv --suite", "takes no DATA"),
        ("--suite -C 3", "sets its own"),
        ("missing.csv", "no such file"),
    ],
)
def test_bad_usage(cli, table, line, words):
    ran = cli(f"compare {line}")
    assert (ran.code, ran.out) == (2, "")
    assert words in ran.err


def test_backends(cli, substitute):
    substitute("gurobi", version=None)
    rows = {row["name"]: row for row in cli("backends --json").json["backends"]}
    assert (rows["osqp"]["usable"], rows["gurobi"]["usable"]) == (True, False)
    text = cli("backends").out
    assert rows["osqp"]["version"] in text
    assert "not installed; run" in text


def test_a_dead_worker_is_an_error_and_no_verdict(cli, monkeypatch):
    def die(*_):
        raise TerminatedWorkerError("killed")

    monkeypatch.setattr("dualsvm.comparison.runner.run_backend", die)
    ran = cli(f"compare {TWO}")
    assert (ran.code, ran.out) == (2, "")
    assert "A worker process died" in ran.err


@pytest.mark.parametrize("option", ["verbose", "log_to_console"])
def test_a_solvers_log_goes_to_stderr(cli, table, capfd, option):
    pytest.importorskip("highspy")
    ran = cli(f"compare d.csv --backends highs,scs --json --option highs.{option}=true")
    out, err = capfd.readouterr()
    assert (ran.json["ok"], out, "HiGHS" in err + ran.err) == (True, "", True)


def test_an_option_that_piqp_finds_invalid_is_named(cli, table):
    pytest.importorskip("piqp")
    ran = cli("compare d.csv --backends piqp,scs --option piqp.tau=2")
    assert (ran.code, "piqp rejects the options tau=2" in ran.err) == (2, True)
