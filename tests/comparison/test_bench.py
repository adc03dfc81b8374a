"""What a solver's maintainer needs: any solver, fair times, and results that survive a crash."""

import csv
import ctypes
import faulthandler
import itertools
import multiprocessing
import os
import re
import time
from dataclasses import replace

import cvxpy
import pytest

from dualsvm import SVC, InputError, compare, register_backend
from dualsvm.backends import plugins
from dualsvm.backends.table import BACKENDS
from dualsvm.comparison import isolation, solving
from dualsvm.report import charts
from dualsvm.steps import build_problems, compare_program

PLUGIN = """
import cvxpy as cp

def solve(Q, p, A, d, u):
    print("chatter")
    alpha = cp.Variable(len(p))
    rules = [A @ alpha == d, alpha >= 0, alpha <= u]
    cp.Problem(cp.Minimize(cp.quad_form(alpha, cp.psd_wrap(Q)) / 2 + p @ alpha), rules).solve("CLARABEL")
    return alpha.value, rules[0].dual_value, 7
"""


def _workers():
    """Without those that joblib keeps for reuse after other tests."""
    return [each for each in multiprocessing.active_children() if "Loky" not in each.name]


@pytest.fixture(autouse=True)
def _table_is_restored():
    before = dict(BACKENDS)
    yield
    BACKENDS.clear()
    BACKENDS.update(before)
    plugins.plugins.cache_clear()


def statuses(report):
    return [{name: run.status for name, run in each.backends.items()} for each in report.problems]


def test_all_takes_cvxpy_solvers_and_plugins_and_requires_none(cli, table, tmp_path, monkeypatch):
    (tmp_path / "my_qp.py").write_text(PLUGIN)
    (info := tmp_path / "my_qp-2.5.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-qp\nVersion: 2.5\n")
    (info / "entry_points.txt").write_text("[dualsvm.backends]\nmine = my_qp:solve\nlost = no_such:solve\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins.plugins.cache_clear()
    ran = cli("compare d.csv --backends all --json")
    rows = ran.json["problems"][0]["backends"]
    assert ran.code == 0
    assert {"osqp", "clarabel", "scs", "highs"} <= set(rows)
    assert not {"smo", "ipm"} & set(rows)
    assert [rows["mine"][key] for key in ("status", "version", "iterations")] == ["ok", "2.5", 7]
    assert (rows["mine"]["default_accuracy"], rows["highs"]["default_accuracy"]) == (True, False)
    assert "fails to load" in rows["lost"]["reason"]
    assert cli("compare d.csv --backends all,lost").code == 3


@pytest.mark.parametrize(
    ("backend", "loose"),
    [
        ("osqp", {"eps_abs": 0.1, "polishing": False}),
        ("highs", {"dual_feasibility_tolerance": 0.1, "threads": 2}),
        ("piqp", {"eps_abs": 0.1, "eps_duality_gap_rel": 0.1}),
    ],
)
def test_a_variant_has_its_own_accuracy(overlap, backend, loose):
    if backend.upper() not in cvxpy.installed_solvers():
        pytest.skip(f"{backend} is not installed")
    variant = f"{backend}:loose"
    report = compare(SVC(C=10, gamma=3), *overlap, [backend, variant], options={variant: loose})
    assert statuses(report) == [{backend: "ok", variant: "inaccurate"}]


@pytest.mark.parametrize(
    "arguments", [{"backends": ["osqp:", "scs"]}, {"backends": ["osqp:a/b"]}, {"repeat": 0}, {"repeat": 2.5}]
)
def test_bad_names_and_counts_are_refused(example, arguments):
    with pytest.raises(InputError, match=r"variant|repeats"):
        compare(SVC(), *example, **arguments)


def test_repeats_give_the_median_and_catch_a_solver_that_fails_now_and_then(example, substitute, lie):
    clock, calls, solve = iter([5, 1, 30]), itertools.count(), BACKENDS["clarabel"].solve
    substitute("timed", lambda qp, ask: replace(solve(qp, ask), seconds=next(clock) if len(qp) > 4 else 0))
    substitute("flaky", lambda qp, ask: (lie if len(qp) > 4 and next(calls) else solve)(qp, ask))
    rows = compare(SVC(), *example, ["timed", "flaky"], repeat=3).to_dict()["problems"][0]["backends"]
    timed = rows["timed"]
    assert (timed["runs"], timed["calls"], timed["solver_seconds"]) == (3, 1, 5)
    assert timed["seconds_min"] <= timed["seconds"] <= timed["seconds_max"]
    assert rows["flaky"]["reason"].startswith("on run 2 of 3, it claimed success")


def test_the_ranking_and_the_profile_cover_the_same_problems(example, substitute, lie):
    def taking(seconds):
        return lambda qp, ask: replace(BACKENDS["clarabel"].solve(qp, ask), seconds=seconds)

    for name, solve in {"slow": taking(10), "quick": taking(1), "wrong": lie, "picky": taking(0.1)}.items():
        substitute(name, solve)
    BACKENDS["quick"].refusal = lambda program: "too large" if len(program) > 24 else None
    BACKENDS["picky"].refusal = lambda program: "too large" if len(program) > 15 else None
    labels = [0] * 5 + [1] * 10 + [2] * 15
    report = compare(SVC(), example[0][35:65], labels, ["slow", "quick", "wrong", "picky"])
    assert [(each.backend, each.ran) for each in report.ranking] == [("quick", 2), ("slow", 2), ("wrong", 2)]
    profile = charts.performance_profiles(report.problems)[0]
    (one, ten), (none, every) = profile.x.pixels([0, 1]), profile.y.pixels([0, 100])
    paths = {each.label: each.path for each in profile.series}
    assert f"H{one:g}V{every:g}" in paths["quick"]
    assert f"H{ten:g}V{every:g}" in paths["slow"]
    assert re.findall(r"V(.*)", paths["wrong"]) == [f"{none:g}"]


def test_csv_has_a_row_for_each_solve_and_no_formula(cli, table, tmp_path):
    table.rename("=1+1.csv")
    assert cli("compare =1+1.csv -C 1 -C 2 --backends osqp,scs --csv out.csv").code == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines()))
    assert [row["backend"] for row in rows] == ["osqp", "scs"] * 2
    assert rows[0]["problem"].startswith("'=1+1.csv")
    assert [float(rows[0][key]) for key in ("objective", "b")] == pytest.approx([0.5, -2])


def test_a_function_learns_the_accuracy_and_reports_its_status(example):
    asked = []

    def gives_up(Q, p, A, d, u, accuracy, time_limit):
        asked.append((accuracy, time_limit))
        return 0 * p, 0 * d, "optimal_inaccurate", 3

    register_backend("honest", gives_up)
    row = compare(SVC(), *example, ["honest"], single_call=True).to_dict()["problems"][0]["backends"][
        "honest"
    ]
    assert asked[-1] == pytest.approx((1e-10, 60), rel=0.1, abs=0)
    assert (row["claims_success"], row["iterations"], row["default_accuracy"]) == (False, 3, False)
    assert row["reason"].startswith("it did not claim success")


def test_isolation_in_a_pools_worker_names_the_cause(example, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    with pytest.raises(InputError, match=r"multiprocessing\.Pool"):
        compare(SVC(), *example, isolate=True)


@pytest.mark.parametrize("can_fork", sorted({isolation._CAN_FORK, False}))
def test_a_crash_costs_one_row(example, monkeypatch, can_fork):
    monkeypatch.setattr(isolation, "_CAN_FORK", can_fork)
    program = build_problems(SVC(kernel="linear"), *example)[0].program
    register_backend("quits", lambda *_: os._exit(7))
    report = compare_program(program, ["clarabel", "scs", "quits"], isolate=True, check_fit=False)
    assert statuses(report) == [{"clarabel": "ok", "scs": "ok", "quits": "failed"}]
    assert "exit code 7" in report.problems[0].backends["quits"].reason
    assert not _workers()


@pytest.mark.skipif(not isolation._CAN_FORK, reason="the patches reach only a forked worker")
def test_a_suite_survives_a_segmentation_fault_and_a_hang(cli, table, tmp_path, monkeypatch):
    register_backend("faults", lambda *_: (faulthandler.disable(), ctypes.string_at(0)))
    register_backend("hangs", lambda *_: time.sleep(600))
    (tmp_path / "s.toml").write_text('[[case]]\ndata = "d.csv"\n')
    rows = cli("compare s.toml --backends faults,osqp,scs --jobs 2 --json").json["problems"][0]["backends"]
    assert [row["status"] for row in rows.values()] == ["failed", "ok", "ok"]
    assert "signal 11" in rows["faults"]["reason"]
    monkeypatch.setattr(solving, "_GRACE_SECONDS", 0.1)
    assert "ignored the time limit" in cli("compare s.toml --backends hangs --time-limit 0.1").out
    assert not _workers()


@pytest.mark.parametrize("command", ["compare", "record -o b.json"])
def test_finished_solves_survive_ctrl_c(cli, table, tmp_path, substitute, command):
    def solve(program, request):
        if len(program) == 6 and next(calls):
            raise KeyboardInterrupt
        return BACKENDS["clarabel"].solve(program, request)

    calls = itertools.count()
    substitute("stopped", solve)
    ran = cli(f"{command} d.csv -C 1 -C 2 --backends scs,stopped --json --csv out.csv")
    assert (ran.code, ran.json["interrupted"], ran.json["ok"]) == (130, True, False)
    assert [each["verdict"] for each in ran.json["problems"]] == ["agree", "incomplete"]
    assert (tmp_path / "out.csv").read_text("utf-8").count('"ok"') == 3
    assert not (tmp_path / "b.json").exists()
