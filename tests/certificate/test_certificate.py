"""The certificate accepts the optimum, and each known way of being wrong fails it."""

from dataclasses import replace

import numpy as np
import pytest
from known import HARD_ALPHA, HARD_B, HARD_OBJECTIVE, HARD_W, IRIS, NOISY

from dualsvm import SVC, SVR, OneClassSVM
from dualsvm.steps import Solution, build_problems, certify, solve

X, LABELS = IRIS
Y = 2.0 * LABELS - 1
OPTIMUM = Solution(HARD_ALPHA, np.array([HARD_B]), HARD_W)


def program(C):
    return build_problems(SVC(C=C, kernel="linear"), *IRIS)[0].program


@pytest.mark.parametrize("C", [1000, 1e12, np.inf])
def test_accepts_the_exact_answer(C):
    certificate = certify(program(C), OPTIMUM, tol=1e-12)
    assert certificate.certified
    assert certificate.primal == pytest.approx(HARD_OBJECTIVE, rel=1e-13)


def test_rejects_an_equality_that_holds_only_the_last_row():
    import cvxpy as cp

    alpha = cp.Variable(100)
    objective = cp.Maximize(cp.sum(alpha) - cp.sum_squares((X.T * Y) @ alpha) / 2)
    wrong = cp.Problem(objective, [alpha >= 0, alpha <= 1000, Y[-1] * alpha[-1] == 0])
    assert wrong.solve("CLARABEL") == pytest.approx(3984.91, abs=0.01)
    certificate = certify(program(1000), Solution(alpha.value, np.array([-1.452])))
    assert (certificate.certified, bool(certificate)) == (False, False)
    assert certificate.violations["equality"] > 0.01


def test_rejects_an_intercept_from_the_wrong_labels():
    support = np.flatnonzero(HARD_ALPHA)
    b = np.mean(Y[: len(support)] - X[support] @ HARD_W)
    assert not certify(program(1000), replace(OPTIMUM, multipliers=np.array([b]))).certified


def test_rejects_an_intercept_averaged_over_bounded_support_vectors():
    right = solve(program(0.2)).solution
    assert certify(program(0.2), right).certified
    assert not certify(program(0.2), replace(right, multipliers=np.array([-3.5308]))).certified


def test_rejects_a_zero_w_that_the_gap_alone_accepts():
    certificate = certify(program(1e-8), Solution(np.full(100, 1e-8), np.zeros(1), np.zeros(2)))
    assert certificate.gap < 1e-6
    assert not certificate.certified


@pytest.mark.parametrize("C", [1e10, np.inf])
def test_a_hard_margin_forgives_rounding_but_not_a_shrunken_w(C):
    def shrunk(factor):
        return certify(program(C), Solution(HARD_ALPHA, OPTIMUM.multipliers * factor, HARD_W * factor))

    assert shrunk(1 - 1e-9).certified
    assert not shrunk(0.999).certified


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_rejects_numbers_that_are_not_finite(value):
    assert not certify(program(1000), replace(OPTIMUM, w=np.array([value, 0.0]))).certified


def test_the_error_in_w_is_bounded():
    off = np.array([1e-3, 0.0])
    right = solve(program(1)).solution
    assert certify(program(1), replace(right, w=right.w + off)).w_error >= 1e-3


@pytest.mark.parametrize(
    "model", [SVR(epsilon=50), SVR(kernel="linear", epsilon=50), OneClassSVM(kernel="linear")]
)
def test_an_optimum_of_zero_is_certified(model):
    certificate = model.fit(NOISY[0], NOISY[0][:, 0]).certificate_
    assert certificate.certified
    assert abs(certificate.primal) < 1e-12
    assert certificate.gap < 1e-12
