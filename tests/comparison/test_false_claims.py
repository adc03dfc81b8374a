"""Solvers with planted faults. Our retries could repair their answers, and must not hide them."""

from dataclasses import replace

import numpy as np
import pytest

from dualsvm import SVC, compare
from dualsvm._util import tuning
from dualsvm.backends.table import BACKENDS
from dualsvm.testing import assert_backends_agree


def noisy(rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 4))
    return X, X[:, 0] + random.normal(size=rows) > 0.4


def scaled_objective(solve, program, request):
    return solve(replace(program, p=1.03 * program.p), request)


def dropped_equality(solve, program, request):
    answer = solve(replace(program, equality=np.full(len(program), -1), d=np.zeros(0)), request)
    return replace(answer, solution=replace(answer.solution, multipliers=np.zeros(len(program.d))))


def loose_stop(solve, program, request):
    return solve(program, replace(request, accuracy=3e-2))


def wrong_multiplier(solve, program, request):
    answer = solve(program, request)
    return replace(answer, solution=replace(answer.solution, multipliers=-answer.solution.multipliers))


FAULTS = [scaled_objective, dropped_equality, loose_stop, wrong_multiplier]


@pytest.fixture
def plant(substitute):
    """Put Clarabel in OSQP's place, with a fault on programs above a size. Gives the sizes of its calls."""

    def install(fault, above=0):
        sizes, honest = [], BACKENDS["clarabel"].solve

        def solve(program, request):
            if len(program) > 4:  # The warm-up has four rows.
                sizes.append(len(program))
            return fault(honest, program, request) if len(program) > above else honest(program, request)

        substitute("osqp", solve)
        return sizes

    return install


@pytest.fixture
def in_blocks(monkeypatch):
    monkeypatch.setattr(tuning, "WHOLE_VARIABLES", 200)


def row(report, backend="osqp"):
    return report.to_dict()["problems"][0]["backends"][backend]


@pytest.mark.parametrize(("kernel", "above"), [("linear", 110), ("rbf", 0)])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_the_whole_program_is_blamed(plant, fault, above, kernel):
    sizes = plant(fault, above)
    report = compare(SVC(kernel=kernel), *noisy(120), ["clarabel", "osqp"])
    assert (report.exit_code, report.problems[0].blamed) == (1, ("osqp",))
    assert (row(report)["status"], row(report)["calls"]) == ("inaccurate", len(sizes))
    assert abs(row(report)["first_gap"]) > 1e-4
    assert "osqp: it claimed success" in str(report)
    assert (report.ranking[-1].claimed, report.ranking[-1].claimed_truly) == (1, 0)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_a_block_is_blamed(plant, in_blocks, fault):
    plant(fault, 140)
    report = compare(SVC(), *noisy(400), ["clarabel", "osqp"])
    assert report.problems[0].blamed == ("osqp",)
    assert (row(report)["status"], row(report)["in_blocks"]) == ("inaccurate", True)
    assert "it claimed success" in row(report)["reason"]


def test_a_blamed_row_has_the_solvers_own_values_and_the_condition(plant):
    plant(wrong_multiplier)
    report = compare(SVC(), *noisy(60), ["clarabel", "osqp"])
    assert row(report)["b"] == pytest.approx(-row(report, "clarabel")["b"], rel=1e-6)
    assert "α is optimal, but the equality's multiplier has the wrong sign" in row(report)["reason"]


def test_a_small_error_in_the_data_is_not_left_to_a_retry(plant):
    plant(lambda solve, program, request: solve(replace(program, p=1.001 * program.p), request), above=110)
    found = row(compare(SVC(kernel="linear"), *noisy(120), ["clarabel", "osqp"]))
    assert (found["status"], found["calls"], abs(found["raw_gap"]) < 1e-4) == ("inaccurate", 1, True)


def capped(solve, program, request):
    return solve(replace(program, u=np.minimum(program.u, 1e3)), request)


def zeroed(solve, program, request):
    answer = solve(program, request)
    alpha = answer.solution.alpha * (answer.solution.alpha > 1e-4)
    return replace(answer, solution=replace(answer.solution, alpha=alpha))


@pytest.mark.parametrize(("fault", "C"), [(capped, 1e5), (zeroed, 1e-5)])
def test_a_fault_with_an_absolute_threshold_shows_as_given(plant, fault, C):
    plant(fault)
    report = compare(SVC(C=C, gamma=0.003), *noisy(80), ["clarabel", "osqp"], as_given=True)
    assert (report.problems[0].blamed, report.to_dict()["as_given"]) == (("osqp",), True)


def test_the_first_call_is_on_the_true_program():
    assert (
        abs(row(compare(SVC(C=1e5, gamma=0.003), *noisy(80), ["clarabel"]), "clarabel")["first_gap"]) < 1e-6
    )


def test_an_admitted_limit_may_be_followed_by_narrowed_calls(plant):
    def admitted(solve, program, request):
        return replace(loose_stop(solve, program, request), claims_optimal=False, at_limit=True)

    sizes = plant(admitted, above=110)
    model, names = SVC(kernel="linear"), ["clarabel", "osqp"]
    found = row(assert_backends_agree(model, *noisy(120), names))
    assert found["calls"] == len(sizes) > 1
    assert found["first_gap"] > 1e-4 > 1e-6 > found["raw_gap"]
    with pytest.raises(AssertionError, match="osqp is inaccurate"):
        assert_backends_agree(model, *noisy(120), names, single_call=True)


def test_our_own_iteration_limit_does_not_hide_a_fault(monkeypatch):
    osqp, honest = BACKENDS["osqp"], type(BACKENDS["osqp"]).solve
    model, data = SVC(), noisy(120)

    def solve(backend, program, request):
        wrong = backend.name == "osqp" and len(program) > 110
        return honest(backend, replace(program, p=1.03 * program.p) if wrong else program, request)

    needed = row(compare(model, *data, ["osqp"]))["iterations"]
    monkeypatch.setitem(BACKENDS, "osqp", replace(osqp, strategies=({"max_iter": needed // 2},)))
    monkeypatch.setattr(type(osqp), "solve", solve)
    assert "it claimed success, but" in row(compare(model, *data, ["clarabel", "osqp"]))["reason"]


def test_a_retry_does_not_make_a_false_claim_good(plant):
    sizes = plant(lambda solve, *call: loose_stop(solve, *call) if len(sizes) == 1 else solve(*call))
    found = row(compare(SVC(), *noisy(120), ["clarabel", "osqp"]))
    assert (found["status"], found["calls"], sizes) == ("inaccurate", 1, [120])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_loose_tolerance_in_the_options_is_inaccurate(kernel):
    options = {"osqp": {"eps_abs": 1e-2, "eps_rel": 1e-2}}
    report = compare(SVC(kernel=kernel), *noisy(200), ["clarabel", "osqp"], options=options)
    assert report.problems[0].blamed == ("osqp",)


def test_a_single_call_is_on_the_whole_program(plant, in_blocks):
    sizes = plant(lambda solve, *call: solve(*call))
    found = row(assert_backends_agree(SVC(), *noisy(250), ["clarabel", "osqp"], single_call=True))
    assert (sizes, found["calls"], found["in_blocks"]) == ([250], 1, False)
    assert found["first_gap"] == pytest.approx(found["raw_gap"], abs=1e-13)
    assert 0 < found["solver_seconds"] < found["seconds"]


def test_a_single_call_past_the_cache_is_refused():
    report = compare(SVC(cache_size=1), *noisy(1100), ["clarabel", "scs"], single_call=True)
    assert report.verdict == "incomplete"
    assert "cache_size" in report.message


def test_a_baseline_remembers_single_call(cli, table):
    assert cli("record d.csv -o b.json --backends clarabel,scs --single-call").code == 0
    assert cli("check b.json --json").json["single_call"] is True
    cli("record d.csv -o b.json --backends clarabel,scs")
    assert cli("check b.json --json").json["single_call"] is False
    assert cli("check b.json --json --single-call").json["single_call"] is True
