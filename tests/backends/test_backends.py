"""Dispatch, limits, raw options, licences and silence."""

import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from known import CANCER, FOUR, IRIS, NOISY, needing, noisy
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import dualsvm
from dualsvm import SVC, SVR, BackendError, InputError, UnavailableError, available_backends, compare
from dualsvm.backends.base import LimitReached, Request
from dualsvm.backends.cvxpy_solvers import CvxpyBackend
from dualsvm.backends.table import BACKENDS
from dualsvm.steps import Settings, backend_order, build_problems, solve


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_auto_takes_the_compiled_solver_if_there_is_one_and_cvxpy_never_does(kernel):
    for backend, first in {
        "auto": "smo" if "smo" in available_backends() else "clarabel",
        "cvxpy": "clarabel",
    }.items():
        model = SVC(kernel=kernel, backend=backend).fit(*IRIS)
        assert [(attempt.backend, attempt.failure) for attempt in model.attempts_] == [(first, None)]


def test_cvxpy_goes_in_working_sets_where_that_is_quicker():
    (problem,) = build_problems(SVC(), *noisy(500))
    result = solve(problem.program, Settings("cvxpy"))
    assert (result.backend, result.in_blocks, result.certificate.certified) == ("scs", True, True)


def test_auto_leaves_a_backend_that_overruns(monkeypatch):
    if "smo" not in available_backends():
        pytest.skip("it needs the compiled solvers")
    assert SVC(kernel="linear", C=100).fit(*CANCER).certificate_.dual == pytest.approx(2892.0885, abs=1e-4)
    monkeypatch.setattr("dualsvm._util.tuning.OVERRUN", 0.01)
    model = SVC(kernel="linear", C=100).fit(*CANCER)
    assert [attempt.backend for attempt in model.attempts_] == ["smo", "ipm"]
    assert "overran" in model.attempts_[0].failure
    assert model.certificate_.dual == pytest.approx(2892.0885, abs=1e-4)


@pytest.mark.parametrize(("kernel", "rows", "first"), [("linear", 100_001, "ipm"), ("rbf", 1001, "smo")])
def test_auto_turns_to_a_built_in_backend_for_a_large_one(kernel, rows, first):
    (problem,) = build_problems(SVC(kernel=kernel), *noisy(rows))
    assert backend_order(problem.program)[0] == (first if first in available_backends() else "scs")


def _break(monkeypatch, name, error):
    sound = CvxpyBackend.solve

    def broken(self, program, request):
        if self.name == name:
            raise error
        return sound(self, program, request)

    monkeypatch.setattr(CvxpyBackend, "solve", broken)


def test_auto_falls_back_and_records_it_but_a_named_backend_is_never_swapped(monkeypatch):
    _break(monkeypatch, "clarabel", BackendError("it broke"))
    model = SVC(backend="cvxpy").fit(*IRIS)
    assert model.certificate_.certified
    assert [attempt.failure for attempt in model.attempts_] == ["it broke", None]
    assert model.backend_ == model.attempts_[1].backend != "clarabel"
    with pytest.raises(BackendError, match="it broke"):
        SVC(backend="clarabel").fit(*IRIS)


def test_ctrl_c_does_not_start_the_next_backend(monkeypatch):
    monkeypatch.setitem(BACKENDS, "clarabel", replace(BACKENDS["clarabel"], interrupted=lambda raw: True))
    with pytest.raises(KeyboardInterrupt):
        SVC(backend="cvxpy").fit(*IRIS)


@pytest.mark.parametrize("backend", FOUR + needing("auto", "highs", "smo", "ipm"))
@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"time_limit": 1e-9}])
def test_a_limit_gives_the_best_point_and_a_warning(backend, limit):
    X, y = noisy(150, 10)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter or time_limit"):
        model = SVC(kernel="linear", backend=backend, **limit).fit(X, y)
    assert not model.certificate_.certified
    assert model.predict(X).shape == y.shape


def test_raw_options_reach_the_solver():
    with pytest.warns(ConvergenceWarning):
        model = SVC(backend="osqp", backend_options={"max_iter": 7}).fit(*NOISY)
    assert model.n_iter_[0] == 7


@pytest.mark.parametrize("backend", FOUR + needing("highs", "smo", "ipm"))
def test_an_unknown_raw_option_is_an_error(backend):
    with pytest.raises(InputError, match="nonsense"):
        SVC(kernel="linear", backend=backend, backend_options={"nonsense": 1}).fit(*IRIS)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"backend": "clarabell"}, "no backend named 'clarabell'"),
        ({"backend": "scs", "backend_options": {"osqp": {"rho": 1.0}}}, "options for osqp"),
        ({"backend_options": {"rho": 1.0}}, "whose they are"),
    ],
)
def test_bad_choices(parameters, message):
    with pytest.raises(InputError, match=message):
        SVC(**parameters).fit(*IRIS)


@pytest.mark.parametrize("backend", FOUR + needing("highs", "smo", "ipm"))
def test_an_iteration_limit_past_32_bits(backend):
    assert SVC(kernel="linear", backend=backend, max_iter=10**10).fit(*NOISY).certificate_.certified


@pytest.mark.parametrize("backend", FOUR)
def test_a_limit_is_reported_however_near_the_optimum_it_is_met(backend):
    program, row = build_problems(SVC(), *NOISY)[0].program, BACKENDS[backend]
    needed = row.solve(program, Request(1e-9)).iterations
    for limit in (needed - 1, needed - 2):
        with suppress(LimitReached):
            answer = row.solve(program, Request(1e-9, max_iter=limit))
            assert answer.at_limit != answer.claims_optimal


def test_gurobi_takes_a_smooth_kernel_whose_eigenvalues_round_below_zero():
    pytest.importorskip("gurobipy")
    x, wave = np.arange(30.0)[:, None], np.linspace(0, 6, 100)
    report = compare(SVC(), x, x[:, 0] > 15, backends=["gurobi", "clarabel"]).to_dict()
    assert report["verdict"] == "agree"
    assert report["problems"][0]["backends"]["gurobi"]["objective"] == pytest.approx(5.697803489, rel=1e-9)
    assert compare(SVR(), wave[:, None], np.sin(wave), backends=["gurobi", "clarabel"]).verdict == "agree"


@pytest.mark.parametrize(("code", "at_limit"), [(13, False), (15, True), (16, True), (17, True)])
def test_gurobis_suboptimal_and_limit_statuses(code, at_limit, monkeypatch):
    pytest.importorskip("gurobipy")
    run_solver = CvxpyBackend.run_solver

    class Model:
        Status = code

        def __init__(self, model):
            self.model = model

        def __getattr__(self, name):
            return getattr(self.model, name)

    monkeypatch.setattr(
        CvxpyBackend, "run_solver", lambda *given: {"model": Model(run_solver(*given)["model"])}
    )
    answer = BACKENDS["gurobi"].solve(build_problems(SVC(), *IRIS)[0].program, Request(1e-9))
    assert (answer.claims_optimal, answer.at_limit) == (False, at_limit)


@pytest.mark.parametrize("option", ["WorkLimit", "bariterlimit", "TIME_LIMIT"])
def test_a_gurobi_limit_in_any_spelling_is_not_taken_for_infeasibility(option):
    pytest.importorskip("gurobipy")
    with pytest.raises(LimitReached):
        BACKENDS["gurobi"].solve(build_problems(SVC(), *IRIS)[0].program, Request(1e-9, options={option: 0}))


@pytest.mark.parametrize("option", ["BarIterLimit", "bariterlimit", "BAR_ITER_LIMIT"])
def test_a_raw_gurobi_limit_is_final_in_any_spelling(option):
    pytest.importorskip("gurobipy")
    with pytest.warns(ConvergenceWarning, match="Raise max_iter or time_limit"):
        SVC(backend="gurobi", backend_options={option: 2}).fit(*NOISY)


def test_ipm_says_what_it_needs():
    with pytest.raises(UnavailableError, match="linear kernel"):
        SVC(backend="ipm").fit(*IRIS)


def test_the_bundled_gurobi_licence():
    pytest.importorskip("gurobipy")
    if BACKENDS["gurobi"].size_limit() is None:
        pytest.skip("this machine has a full licence")
    assert SVC(backend="gurobi").fit(*noisy(200)).certificate_.certified
    for rows in (201, 3000):  # Blocks would fit under the limit, but no problem is reshaped for a licence.
        with pytest.raises(UnavailableError, match="licence allows 200 variables"):
            SVC(backend="gurobi").fit(*noisy(rows))
    assert "gurobi" not in backend_order(build_problems(SVC(), *IRIS)[0].program, Settings())


def test_no_solver_writes_to_stdout_and_cvxpy_loads_only_when_used():
    script = """
import sys, warnings, numpy as np, dualsvm
dualsvm.SVC(kernel="linear", backend="ipm").fit([[0], [1]], [0, 1]).predict([[2]])
assert not {"cvxpy", "dask", "jinja2", "msgspec", "rich", "sklearn.metrics", "typer"} & set(sys.modules)
from dualsvm.problem.models import classification
from dualsvm.problem.kernels.operators import StoredOperator
from dualsvm.steps import Settings, solve_raw
X, y = np.eye(4), np.array([1.0, -1, 1, -1])
dualsvm.SVC(kernel="linear", backend="ipm").fit(X, y)
assert "cvxpy" not in sys.modules
indefinite = classification(StoredOperator(np.diag([1.0, 1, -9, -9])), y, np.ones(4), 1.0)
for backend in set(dualsvm.available_backends()) - {"smo", "ipm", "dcd", "alm"}:
    dualsvm.SVC(backend=backend).fit(X, y)
    try:
        solve_raw(indefinite, Settings(backend))
    except dualsvm.BackendError:
        pass
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout == ""


def test_verbose_shows_the_gap_closing_on_stderr(capsys):
    SVC(kernel="linear", backend="ipm", verbose=True).fit(*NOISY)
    output = capsys.readouterr()
    gaps = [float(line.split()[-1]) for line in output.err.splitlines()]
    assert output.out == ""
    assert len(gaps) > 3
    assert (np.diff(gaps) < 0).all()


@pytest.mark.parametrize("model", [dualsvm.SVC(), dualsvm.SVC(fit_intercept=False), dualsvm.NuSVR()])
def test_working_sets_from_a_template_give_the_built_in_answer(model):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 3))
    y = (X[:, 0] + random.normal(size=300) > 0) * 1.0
    through_cvxpy, direct = (clone(model).set_params(backend=name).fit(X, y) for name in ("cvxpy", "auto"))
    assert (through_cvxpy.backend_, len(through_cvxpy.attempts_)) == ("scs", 1)
    assert through_cvxpy.alpha_ == pytest.approx(direct.alpha_, abs=1e-8)
