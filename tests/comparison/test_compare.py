import time
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import dualsvm
from dualsvm import SVC, InputError, compare
from dualsvm.backends.base import Answer
from dualsvm.backends.table import BACKENDS
from dualsvm.comparison import solving
from dualsvm.constraints import Bounds, Parity
from dualsvm.problem.program import Solution
from dualsvm.testing import assert_backends_agree

TWO = ["clarabel", "scs"]


def linear(**parameters):
    return SVC(kernel="linear", **parameters)


def statuses(report):
    return {name: run.status for name, run in report.problems[0].backends.items()}


def zeros(program, request):
    return Answer(Solution(np.zeros(len(program)), np.zeros(len(program.d))), claims_optimal=True)


@pytest.fixture
def tamper(monkeypatch):
    """Change what refinement returns for scs."""

    def install(change):
        real = solving.refine_result

        def refine(program, raw, settings):
            final = real(program, raw, settings)
            return change(raw, final) if raw.backend == "scs" else final

        monkeypatch.setattr(solving, "refine_result", refine)

    return install


def nudged(final, **changes):
    alpha = final.solution.alpha * (1 + 1e-6)
    return replace(
        final,
        solution=replace(final.solution, alpha=alpha),
        certificate=replace(final.certificate, gap=1e-9),
        **changes,
    )


def test_a_backend_that_claims_a_wrong_answer_is_named(example, substitute, lie):
    substitute("osqp", lie)
    report = compare(linear(C=1000), *example, ["osqp", *TWO])
    assert (report.verdict, report.ok, bool(report), report.problems[0].blamed) == (
        "disagree",
        False,
        False,
        ("osqp",),
    )
    assert "osqp: it claimed success, but" in str(report)
    last = report.ranking[-1]
    assert (last.backend, last.solved, last.claimed, last.claimed_truly) == ("osqp", 0, 1, 0)
    assert last.seconds == pytest.approx(60)


def test_blame_follows_the_certificate_not_the_majority(example, substitute, lie):
    substitute("osqp", lie)
    substitute("scs", lie)
    assert compare(linear(), *example, ["osqp", *TWO]).problems[0].blamed == ("osqp", "scs")


@pytest.mark.parametrize("error", [ZeroDivisionError, MemoryError, SystemExit])
def test_a_crash_is_one_failed_row(example, substitute, error):
    def crash(program, request):
        raise error("boom")

    substitute("osqp", crash)
    report = compare(linear(), *example, ["osqp", *TWO])
    assert statuses(report) == {"osqp": "failed", "clarabel": "ok", "scs": "ok"}
    assert "boom" in report.problems[0].backends["osqp"].reason


def test_an_answer_of_nans_is_inaccurate_and_still_reported(example, substitute):
    substitute(
        "osqp", lambda program, _: Answer(Solution(np.full(len(program), np.nan), np.full(1, np.nan)), True)
    )
    report = compare(SVC(), *example, ["osqp", *TWO])
    row = report.to_dict()["problems"][0]["backends"]["osqp"]
    assert (row["status"], row["raw_gap"], row["b"]) == ("inaccurate", None, None)
    assert report.problems[0].spread.worst < 1e-8
    assert "not finite" in str(report)


def test_slow_is_not_wrong_but_a_late_false_claim_is(example, substitute):
    def slow(claims):
        return lambda qp, ask: time.sleep(ask.seconds or 0) or replace(zeros(qp, ask), claims_optimal=claims)

    substitute("osqp", slow(False))
    report = compare(linear(), *example, ["osqp", "clarabel"], time_limit=0.3)
    assert (report.verdict, report.exit_code, report.problems[0].blamed) == ("incomplete", 3, ())
    assert statuses(report)["osqp"] == "timed out"
    assert all(words in report.message for words in ("0.3 s", "--time-limit"))
    substitute("osqp", slow(True))
    assert compare(linear(), *example, ["osqp"], time_limit=0.05).problems[0].blamed == ("osqp",)


def test_only_a_named_backend_must_be_available(example, substitute):
    substitute("gurobi", version=None)
    default = compare(linear(), *example)
    assert (default.verdict, statuses(default)["gurobi"]) == ("agree", "unavailable")
    assert "not installed" in str(default)
    assert compare(linear(), *example, ["gurobi", *TWO]).exit_code == 3
    assert compare(linear(backend="gurobi"), *example).verdict == "incomplete"
    assert compare(linear(), *example, ["scs", "SCS"]).verdict == "incomplete"


def test_gurobi_past_its_licence_is_unavailable():
    pytest.importorskip("gurobipy")
    if BACKENDS["gurobi"].size_limit() is None:
        pytest.skip("this licence has no size limit")
    X = np.random.RandomState(0).randn(201, 2)
    run = compare(SVC(), X, X[:, 0] > 0, ["gurobi"]).problems[0].backends["gurobi"]
    assert run.status == "unavailable"
    assert "allows 200 variables" in run.reason


def test_no_backend_claims_to_separate_xor():
    assert compare(linear(C=np.inf), [[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1]).verdict == "infeasible"


def test_no_solution(overlap, substitute):
    report = compare(linear(C=np.inf), *overlap, TWO)
    assert (report.verdict, report.exit_code) == ("infeasible", 2)
    assert set(statuses(report).values()) == {"infeasible"}
    assert "not separable" in report.message
    substitute("osqp", zeros)
    report = compare(linear(C=np.inf), *overlap, ["osqp", "clarabel"])
    assert (report.verdict, statuses(report)) == (
        "disagree",
        {"osqp": "inaccurate", "clarabel": "infeasible"},
    )


def test_refined_answers_that_differ_blame_the_worse_certificate(example, tamper):
    tamper(lambda raw, final: nudged(final))
    report = compare(linear(), *example, ["scs", "clarabel"])
    assert (report.verdict, report.problems[0].blamed) == ("disagree", ("scs",))


def test_a_condition_number_excuses_a_miss(example, tamper):
    tamper(lambda raw, final: nudged(final, refinement=replace(final.refinement, condition=1e10)))
    report = compare(linear(), *example, TWO)
    assert (report.verdict, report.exit_code) == ("equivalent", 0)
    assert "1.0e+10" in report.message
    assert "within 1.0e-06" in report.message
    assert compare(linear(), *example, TWO, strict=True).exit_code == 1


@pytest.mark.parametrize(
    ("too_large", "w_factor", "verdict"),
    [(True, 1, "equivalent"), (False, 1, "disagree"), (True, 1.1, "disagree")],
)
def test_only_size_excuses_an_unrefined_answer(example, tamper, too_large, w_factor, verdict):
    def unrefined(raw, final):
        solution = replace(raw.solution, w=raw.solution.w * w_factor)
        return replace(raw, solution=solution, unrefined="why", too_large_to_refine=too_large)

    tamper(unrefined)
    assert compare(linear(C=1000), *example, TWO).verdict == verdict


def test_what_is_not_unique_is_explained(example):
    (problem,) = compare(linear(C=0.001), *example, TWO).problems
    assert (problem.alpha_unique, problem.b_unique) == (True, False)
    assert "any b from -1.09546 to 0.77592" in problem.message


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_every_model_agrees_with_scikit_learn(example, name, kernel):
    from sklearn import svm

    X, y = example[0][::2], example[1][::2]
    problem = assert_backends_agree(getattr(dualsvm, name)(kernel=kernel), X, y, TWO).to_dict()["problems"][0]
    theirs = getattr(svm, name)(kernel=kernel, tol=1e-9).fit(X, y)
    for row in problem["backends"].values():
        assert_allclose(row["b"] / (problem["rho"] or 1), theirs.intercept_[0], rtol=1e-3, atol=1e-3)
        assert np.shape(row["alpha"]) == ((2, 50) if name.endswith("SVR") else (50,))
        assert (row["w"] is None) == (kernel == "rbf")


def test_a_zero_margin_is_explained(overlap):
    report = compare(dualsvm.NuSVC(kernel="linear", nu=0.3), *overlap, TWO)
    assert report.problems[0].rho == 0
    assert "nu is too small" in str(report)


def test_weights_constraints_and_sparse_rows(example):
    X, y = example
    model = linear(constraints=[Bounds(lower=0), Parity(5)])
    weight = np.arange(100) >= 10
    report = compare(
        model, sparse.csr_array(X), y, TWO, sample_weight=weight, sensitive=np.arange(100) % 2 == 0
    )
    row = report.to_dict()["problems"][0]["backends"]["scs"]
    assert (report.verdict, len(row["alpha"]), row["alpha"][:10], row["w"][1]) == ("agree", 100, [0] * 10, 0)
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize("parameters", [{"max_iter": 2}, {"backend_options": {"scs": {"max_iters": 2}}}])
def test_the_estimators_limits_apply(example, parameters):
    assert "scs" in compare(linear(**parameters), *example, TWO).problems[0].blamed


def test_the_estimators_tolerance_applies_unless_one_is_given(example):
    model = linear(tol=1e-3, cache_size=7)
    assert compare(model, *example, TWO).problems[0].best.raw.certificate.tol == 1e-3
    settings = compare(model, *example, TWO, tol=1e-5).problems[0].settings
    assert (settings.tol, settings.cache_size) == (1e-5, 7)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"backends": ["nope"]}, "no backend named"),
        ({"backends": []}, "empty"),
        ({"backends": TWO, "options": {"osqp": {"rho": 1.0}}}, "options for osqp"),
        ({"options": {"rho": 1.0}}, "whose they are"),
        ({"options": {"osqp": {"nope": 1}}}, "rejects"),
        ({"tol": 0}, "above 0"),
        ({"match_tol": np.nan}, "above 0"),
        ({"n_jobs": 0}, "jobs"),
        ({"tolerance": 1}, "no argument 'tolerance'"),
    ],
)
def test_bad_arguments(example, arguments, words):
    with pytest.raises(InputError, match=words):
        compare(linear(), *example, **arguments)


def test_the_assertions_message_is_the_report(example):
    with pytest.raises(AssertionError, match=r"(?s)raw gap.*disagree: osqp"):
        assert_backends_agree(linear(C=1000), *example, options={"osqp": {"max_iter": 30}})
