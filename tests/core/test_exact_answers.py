"""The worked example and the primal problem, on every backend."""

import numpy as np
import pytest
from known import EVERY, HARD_ALPHA, HARD_B, HARD_OBJECTIVE, HARD_W, IRIS, NOISY, OVERLAP, primal
from numpy.testing import assert_allclose, assert_array_equal

import dualsvm
from dualsvm import SVC
from dualsvm.steps import Settings, build_problems, certify, formulate, solve, solve_raw

EXACT = {
    1000: (HARD_OBJECTIVE, HARD_W, HARD_B),
    np.inf: (HARD_OBJECTIVE, HARD_W, HARD_B),
    1: (10.49344, [2.2272, -2.2496], -4.94176),
    0.2: (816 / 169, [20 / 13, -20 / 13], -47 / 13),
    0.001: (0.09837767, [0.0465, -0.0329], -0.15977),
}


@pytest.mark.parametrize("backend", EVERY)
@pytest.mark.parametrize("C", EXACT)
def test_worked_example(backend, C):
    objective, w, b = EXACT[C]
    model = SVC(C=C, kernel="linear", backend=backend).fit(*IRIS)
    assert model.backend_ == backend
    assert model.certificate_.certified
    assert_allclose([model.certificate_.primal, model.certificate_.dual], objective, rtol=1e-11)
    assert_allclose(model.coef_[0], w, rtol=1e-11)
    assert_allclose(model.intercept_, b, rtol=1e-11)
    if C >= 1000:
        assert_allclose(model.alpha_, HARD_ALPHA, rtol=1e-11)


@pytest.mark.parametrize("backend", EVERY)
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("SVC", {"C": 3.0}),
        ("NuSVC", {"nu": 0.8}),
        ("SVR", {"C": 3.0, "epsilon": 0.3}),
        ("NuSVR", {"C": 3.0, "nu": 0.4}),
        ("OneClassSVM", {"nu": 0.3}),
    ],
)
def test_raw_answer_solves_the_primal(backend, name, parameters):
    X, y = NOISY[0] + 1, NOISY[1] if "SVC" in name else NOISY[0][:, 0] ** 3
    value, w = primal(name, X, y, **parameters)
    (problem,) = build_problems(getattr(dualsvm, name)(kernel="linear", **parameters), X, y)
    raw = solve_raw(problem.program, Settings(backend))
    assert raw.certificate.certified
    assert not raw.refined
    assert raw.certificate.primal == pytest.approx(value, rel=1e-6)
    assert np.linalg.norm(raw.solution.w - w) <= raw.certificate.w_error + 1e-7


@pytest.mark.parametrize("backend", EVERY)
def test_without_an_intercept(backend):
    value, w = primal("SVC", *OVERLAP, intercept=False)
    model = SVC(kernel="linear", fit_intercept=False, backend=backend).fit(*OVERLAP)
    assert model.intercept_ == 0
    assert model.certificate_.dual == pytest.approx(value, rel=1e-9)
    assert_allclose(model.coef_[0], w, atol=1e-6)


@pytest.mark.parametrize(
    ("C", "alpha_unique", "b_range"),
    [(1000, False, [HARD_B, HARD_B]), (0.001, True, [-1.09546, 0.77592])],
)
def test_uniqueness_is_reported(C, alpha_unique, b_range):
    result = solve(build_problems(SVC(C=C, kernel="linear"), *IRIS)[0].program)
    assert result.alpha_unique is alpha_unique
    assert_allclose(result.b_range, b_range, rtol=1e-10)


def test_copies_share_their_alpha_and_bounds_are_exact():
    X, y = np.vstack([NOISY[0]] * 2), np.tile(NOISY[1], 2)
    doubled, weighted = SVC(C=0.3).fit(X, y), SVC(C=0.6).fit(*NOISY)
    assert_allclose(doubled.alpha_, np.tile(weighted.alpha_ / 2, 2), atol=1e-12)
    assert_array_equal(doubled.alpha_ == 0.3, np.tile(weighted.alpha_ == 0.6, 2))
    assert (doubled.alpha_ == 0.3).any()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_cvxpy_form_can_be_solved_by_hand(kernel):
    (problem,) = build_problems(SVC(kernel=kernel), *IRIS)
    form = formulate(problem.program)
    form.problem.solve("CLARABEL")
    assert certify(problem.program, form.solution()).certified
    assert form.solution().b == pytest.approx(SVC(kernel=kernel).fit(*IRIS).intercept_[0], abs=1e-5)
