import copy
import json
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from dualsvm import InputError
from dualsvm.backends.table import BACKENDS
from dualsvm.comparison.gate.baseline import read_baseline

HERE = Path(__file__).parent
TWO = "--backends clarabel,scs"


@pytest.fixture
def recorded(cli, table, tmp_path):
    """A baseline of the table, and a function that edits its one problem or the whole document."""
    assert cli("record d.csv -o b.json --backends osqp,clarabel,scs").code == 0
    path = tmp_path / "b.json"

    def edit(change):
        document = json.loads(path.read_text("utf-8"))
        change(document["cases"][0]["problems"][0], document)
        path.write_text(json.dumps(document))

    return edit


def found(ran):
    return {(each["backend"], each["quantity"]) for each in ran.json["findings"]}


def test_a_baseline_of_format_1_still_checks(cli):
    ran = cli("check --json --strict", HERE / "baseline-1.json")
    assert (ran.code, ran.json["result"], len(ran.json["problems"])) == (0, "pass", 7)


def test_the_baseline_holds_the_exact_answer(recorded, tmp_path):
    answer = read_baseline(tmp_path / "b.json")[0].cases[0].problems[0].answer
    assert (answer.objective, answer.b, answer.w[0]) == (0.5, -2, 1)
    assert answer.alpha == {1: 0.25, 2: 0.25, 3: 0.25, 4: 0.25}


def test_other_algorithms_and_thread_counts_are_no_drift(cli):
    assert cli(f"record -C 1000 -C 0.001 -C 1e-8 builtin:example -o b.json {TWO}").code == 0
    with threadpool_limits(1):
        assert cli("check b.json --strict --backends osqp,ipm --option osqp.rho=3.0").code == 0
    assert cli("check b.json --strict --option scs.acceleration_lookback=0").code == 0


def test_a_moved_folder_and_another_way_of_saving_are_no_drift(cli, recorded, table, tmp_path):
    (tmp_path / "moved").mkdir()
    text = table.read_text().replace("0,0,a", "-0.0,0e0,a").replace("\n", "\r\n")
    (tmp_path / "moved/d.csv").write_bytes(text.encode("utf-8-sig"))
    shutil.move(tmp_path / "b.json", tmp_path / "moved")
    table.unlink()
    assert cli("check moved/b.json").code == 0


def test_a_file_does_not_stand_in_for_a_bundled_set(cli, table):
    assert cli(f"record iris --sample 12 -o bundled.json {TWO}").code == 0
    table.rename("iris")
    assert cli(f"record iris -o file.json {TWO}").code == 0
    assert (cli("check bundled.json").code, cli("check file.json").code) == (0, 0)


@pytest.mark.parametrize("name", ["a\xa0b.csv", "a\u3000b.csv", "caf\udce9.csv"], ids=ascii)
def test_any_file_that_is_recorded_can_be_checked(cli, table, name):
    try:
        table.rename(name)
    except (OSError, UnicodeError):
        pytest.skip("the file system refuses the name")
    assert (cli(f"record -o b.json {TWO}", name).code, cli("check b.json").code) == (0, 0)


def test_noise_around_zero_is_no_drift(cli, recorded):
    recorded(lambda problem, _: problem["answer"]["w"].update({"1": -3e-16}))
    recorded(lambda problem, _: problem["answer"]["alpha"].update({"0": 1e-15, "5": -0.0}))
    assert cli("check b.json").code == 0


@pytest.mark.parametrize(
    ("quantity", "value"),
    [("objective", 0.5000001), ("b", -2.000001), ("w", {"0": 1.0000001}), ("alpha", {"1": 0.5, "3": 0.5})],
)
def test_each_quantity_raises_its_own_alarm(cli, recorded, quantity, value):
    recorded(lambda problem, _: problem["answer"].update({quantity: value}))
    ran = cli(f"check b.json --json {TWO}")
    assert (ran.code, found(ran)) == (1, {("clarabel", quantity), ("scs", quantity)})


def test_drift_names_the_problem_the_move_and_the_versions(cli, recorded):
    recorded(
        lambda problem, document: (problem["answer"].update(b=-2.5), document["versions"].update(scs="0.1"))
    )
    text = " ".join(cli("check b.json").out.split())
    assert all(words in text for words in ("d.csv: SVC", "-2.5 → -2", "2.0e-01", "scs 0.1 →"))


@pytest.mark.parametrize("condition", [None, 1e15])
def test_an_unrefined_or_ill_conditioned_answer_still_pins_w(cli, recorded, condition):
    recorded(lambda problem, _: problem["answer"].update(condition=condition, alpha={"1": 0.5, "3": 0.5}))
    assert cli("check b.json").code == 0
    recorded(lambda problem, _: problem["answer"].update(w={"0": 1.01}))
    assert found(cli(f"check b.json --json {TWO}")) == {("clarabel", "w"), ("scs", "w")}


def test_a_worse_verdict_is_drift(cli, recorded, substitute, lie):
    substitute("osqp", lie)
    ran = cli("check b.json --json")
    assert (ran.code, found(ran), ran.json["changed_versions"]["osqp"][1]) == (
        1,
        {("osqp", "verdict")},
        "9.9",
    )


def test_changed_data_is_not_called_drift(cli, recorded, table):
    table.write_text(table.read_text().replace("2.5", "2.6"))
    ran = cli("check b.json --json")
    assert (ran.code, ran.json["result"], found(ran)) == (1, "changed data", {(None, "data")})
    table.write_text(table.read_text().replace("3,", "2,"))
    assert "(objective 0.5 → 2)" in cli("check b.json --json").json["findings"][0]["change"]


def test_a_time_out_is_no_drift(cli, recorded):
    ran = cli("check b.json --json --time-limit 1e-9 --option osqp.max_iter=1 --backends osqp,ipm")
    assert (ran.code, ran.json["result"], "--time-limit" in ran.json["message"]) == (3, "incomplete", True)


def raises(solve, *call):
    raise ZeroDivisionError("planted")


def stops_early(solve, *call):
    """An α that is certified, and that the solver passes off as exact."""
    answers = solve(*call)
    answers.solutions.multipliers[:] += 1e-7
    return answers._replace(each=lambda position: replace(answers.each(position), exact=True))


@pytest.mark.parametrize("fault", [raises, stops_early])
def test_a_fault_in_the_compiled_solver_fails_the_gate(cli, monkeypatch, fault):
    pytest.importorskip("dualsvm._util.loops")
    line, solver = f"builtin:rings --kernel rbf {TWO}", type(BACKENDS["smo"])
    fit = cli(f"record {line} -o b.json --json").json["problems"][0]["fit"]
    assert fit == {"backend": "smo", "certified": True, "matches": True}
    honest = solver.solve_batch
    monkeypatch.setattr(solver, "solve_batch", lambda *call: fault(honest, *call))
    ran = cli("check b.json --json --no-isolate")
    assert (ran.code, found(ran), ran.json["problems"][0]["fit"]["matches"]) == (1, {(None, "fit")}, False)
    assert (cli(f"compare {line}").code, cli(f"record {line} -o new.json").code) == (1, 1)


def test_a_missing_backend_exits_3_unless_left_out(cli, table, substitute):
    assert cli("record d.csv -o b.json --option osqp.rho=1.0").code == 0
    substitute("osqp", version=None)
    ran = cli("check b.json --json")
    assert (ran.code, found(ran)) == (3, {("osqp", "status")})
    assert cli(f"check b.json {TWO}").code == 0


def test_a_backend_that_was_missing_is_not_asked_for(cli, table, substitute):
    substitute("gurobi", version=None)
    assert (cli("record d.csv -o b.json").code, cli("check b.json").code) == (0, 0)


def test_slowdown_counts_only_when_asked(cli, recorded, substitute):
    recorded(
        lambda problem, document: document["seconds"].update({problem["name"]: {"osqp": 0.01, "scs": 99}})
    )
    substitute("osqp", lambda *request: time.sleep(0.2) or BACKENDS["clarabel"].solve(*request))
    assert cli("check b.json").code == 0
    assert found(cli("check b.json --json --max-slowdown 2")) == {("osqp", "seconds")}


def test_no_solution_is_recorded_and_guarded(cli, recorded):
    assert cli(f"record builtin:xor -C inf -o x.json {TWO}").code == 0
    assert cli("check x.json").code == 0
    recorded(lambda problem, _: problem.update(verdict="infeasible", answer=None))
    assert found(cli("check b.json --json")) == {(None, "verdict")}
    assert cli("check b.json --json --backends scs").json["result"] == "drift"
    assert cli("check x.json --json --backends scs").json["result"] == "incomplete"


@pytest.mark.parametrize(("flags", "code"), [("--option osqp.max_iter=2", 1), ("--backends scs", 3)])
def test_a_bad_run_is_not_recorded(cli, recorded, tmp_path, flags, code):
    before = (tmp_path / "b.json").read_bytes()
    ran = cli(f"record d.csv -o b.json {flags}")
    assert (ran.code, (tmp_path / "b.json").read_bytes()) == (code, before)
    assert "Nothing was recorded" in ran.err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda _, document: document.update(format=2), "Upgrade"),
        (
            lambda _, document: document["settings"].update(options={"scs": {"log_csv_filename": "x"}}),
            "a number",
        ),
        (lambda problem, _: problem["answer"].update(b="x"), "cases[0].problems[0].answer.b"),
        (lambda problem, _: problem.update(answer=None), "must have an answer"),
        (lambda problem, _: problem["answer"].update(alpha={"9" * 17: 1}), "has only 6"),
        (lambda _, document: document["cases"][0]["definition"].update(encoding="\0"), "not text"),
        (lambda _, document: document["cases"][0]["definition"].update(data="\ud800"), "'data' must"),
        (lambda problem, document: document["cases"][0]["problems"].append(problem), "damaged"),
    ],
)
def test_a_damaged_baseline_is_refused(cli, recorded, change, words):
    recorded(change)
    ran = cli("check b.json")
    assert ran.code == 2
    assert words in ran.err


def places(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def test_any_value_anywhere_loads_or_gets_a_clear_error(recorded, tmp_path):
    path = tmp_path / "b.json"
    text = path.read_text("utf-8")
    original, texts = (
        json.loads(text),
        [text[:cut] for cut in range(0, len(text), 97)] + ["[" * 10**5, "9" * 5000],
    )
    for *parents, last in places(original):
        for value in (None, True, -1, 10**400, float("nan"), "", "\0", [], [[]], {}, {"a": []}):
            node = document = copy.deepcopy(original)
            for key in parents:
                node = node[key]
            node[last] = value
            texts.append(json.dumps(document))
    refusals = []
    for each in texts:
        path.write_text(each, "utf-8")
        try:
            read_baseline(path)
        except InputError as error:
            refusals.append(str(error))
    assert len(refusals) > 0.75 * len(texts)
    assert all(each.startswith(str(path)) for each in refusals)
