"""Inputs that break other SVM tools."""

import warnings

import numpy as np
import pytest
from known import ALL_IRIS, CANCER, EVERY, FOUR, HARD_B, HARD_W, IRIS, NOISY, OVERLAP, needing, noisy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from dualsvm import SVC, SVR, InfeasibleError, InputError, NuSVC, NuSVR
from dualsvm.constraints import Bounds

X, Y = IRIS


def linear(**parameters):
    return SVC(kernel="linear", **parameters)


@pytest.mark.parametrize("backend", needing("auto", "osqp", "scs", "ipm", "smo"))
def test_unscaled_cancer(backend):
    assert linear(C=100, backend=backend).fit(*CANCER).certificate_.primal == pytest.approx(
        2892.0885, abs=1e-4
    )


@pytest.mark.parametrize("backend", EVERY)
class TestExtremeScales:
    def test_one_huge_column(self, backend):
        certificate = linear(backend=backend).fit(NOISY[0] * [1, 1, 1e7], NOISY[1]).certificate_
        assert certificate.primal == pytest.approx(26.591979, abs=1e-6)
        assert certificate.gap < 1e-9

    def test_far_from_the_origin(self, backend):
        assert_allclose(linear(backend=backend).fit(X + 10_000, Y).coef_[0], [2.2272, -2.2496], rtol=1e-9)

    def test_huge_features(self, backend):
        model = linear(backend=backend).fit(X * 1e5, Y)
        assert_allclose(model.coef_[0], HARD_W / 1e5, rtol=1e-9)
        assert_allclose(model.intercept_, HARD_B, rtol=1e-9)
        assert_array_equal(model.support_, [36, 41, 57, 84])

    def test_tiny_features_with_a_hard_margin(self, backend):
        assert_allclose(linear(C=np.inf, backend=backend).fit(X * 1e-6, Y).coef_[0], HARD_W * 1e6, rtol=1e-9)

    def test_tiny_c(self, backend):
        model = linear(C=1e-8, backend=backend).fit(X, Y)
        assert_array_equal(model.alpha_, 1e-8)
        assert_allclose(model.coef_[0], 1e-8 * (2 * Y - 1) @ X, rtol=1e-9)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_overlapping_classes_have_no_hard_margin(kernel):
    with pytest.raises(InfeasibleError, match=r"not separable.*finite C"):
        SVC(C=np.inf, kernel=kernel).fit(*OVERLAP)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_large_problem_with_no_hard_margin(kernel):
    X, y = noisy(3000, 10)
    X[-1], y[-1] = X[0], ~y[0]
    with pytest.raises(InfeasibleError, match="not separable"):
        SVC(C=np.inf, kernel=kernel).fit(X, y)


def test_a_tube_that_cannot_hold_the_targets():
    with pytest.raises(InfeasibleError, match="No tube"):
        SVR(C=np.inf, kernel="linear").fit(NOISY[0], NOISY[0][:, 0] ** 2)


def test_a_polynomial_kernel_that_cancels_badly():
    rows = [[1, 99999], [2, 99999]]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = SVC(kernel="poly", degree=2, gamma="auto").fit(rows, [0, 1])
    assert model.certificate_.certified != bool(caught)
    assert_array_equal(model.predict(rows), [0, 1])


@pytest.mark.parametrize("precomputed", [False, True])
def test_zero_weights_leave_rows_out(precomputed):
    data, kernel = (X @ X.T, "precomputed") if precomputed else (X, "linear")
    model = SVC(kernel=kernel).fit(data, Y, sample_weight=np.arange(100) >= 10)
    without = linear().fit(X[10:], Y[10:])
    assert_array_equal(model.support_, without.support_ + 10)
    assert_allclose(model.alpha_, np.r_[np.zeros(10), without.alpha_], atol=1e-9)
    assert_allclose(model.decision_function(data), without.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_class_of_zero_weight_is_left_out(kernel):
    X, y = ALL_IRIS
    other_two = SVC(kernel=kernel).fit(X[50:], y[50:])
    for model in (
        SVC(kernel=kernel, class_weight={0: 0}).fit(X, y),
        SVC(kernel=kernel).fit(X, y, sample_weight=y != 0),
    ):
        assert_array_equal(model.classes_, [1, 2])
        assert_allclose(model.decision_function(X), other_two.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_weights_equal_repetition(class_weight):
    weight = np.random.RandomState(0).randint(0, 4, 100)
    weighted = SVC(class_weight=class_weight).fit(X, Y, sample_weight=weight)
    repeated = SVC(class_weight=class_weight).fit(X.repeat(weight, axis=0), Y.repeat(weight))
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-10)


@pytest.mark.parametrize(("rows", "cache_size"), [(60, 200), (1200, 1)])
def test_an_indefinite_kernel_is_refused_unless_shifted(rows, cache_size):
    model = SVC(kernel="sigmoid", gamma=0.5, coef0=-1, indefinite="error", cache_size=cache_size)
    X, y = noisy(rows)
    with pytest.raises(InputError, match=r'sigmoid kernel is indefinite.*indefinite="shift"'):
        model.fit(X, y)
    model.set_params(indefinite="shift").fit(X, y)
    K = np.tanh(0.5 * X @ X.T - 1)
    shifted = SVC(kernel="precomputed").fit(K - np.linalg.eigvalsh(K)[0] * np.eye(rows), y)
    assert model.certificate_.dual == pytest.approx(shifted.certificate_.dual, rel=0.02)


def test_an_asymmetric_kernel_is_refused():
    K = X @ X.T
    K[3, 7] += 0.01
    with pytest.raises(InputError, match="not symmetric"):
        SVC(kernel="precomputed").fit(K, Y)


@pytest.mark.parametrize("backend", FOUR + needing("highs", "smo"))
def test_a_gram_matrix_computed_in_float32(backend):
    single = X.astype(np.float32)
    model = SVC(kernel="precomputed", backend=backend).fit(single @ single.T, Y)
    assert model.certificate_.dual == pytest.approx(10.49344, rel=1e-5)


@pytest.mark.parametrize("backend", EVERY)
def test_a_nu_that_leaves_no_margin(backend):
    with pytest.raises(InputError, match="nu is too small for this data"):
        NuSVC(nu=0.3, kernel="linear", backend=backend).fit(*OVERLAP)


def test_a_nu_whose_margin_is_lost_in_rounding():
    line = np.random.default_rng(0).normal(size=(21, 1))
    labels = np.isin(np.arange(21), [0, 2, 3, 17, 18, 20])
    with pytest.raises(InputError, match="nu is too small for this data"):
        NuSVC(nu=0.2, gamma=1.0, backend="clarabel").fit(line, labels)


def test_an_objective_that_rounds_to_zero_is_not_certified():
    model = NuSVR(C=10.0, nu=0.2, kernel="poly", degree=2, gamma=0.5, coef0=1.0, backend="clarabel")
    with pytest.warns(ConvergenceWarning, match="rounding alone"):
        model.fit([[1257.3022, 1e4], [-1321.0486, 1e4]], [1.0, -1.0])


@pytest.mark.parametrize("backend", needing("auto", "osqp", "scs", "smo", "ipm"))
def test_non_negative_weights(backend):
    X, benign = CANCER[0][:200, :10], CANCER[1][:200]
    model = linear(constraints=[Bounds(lower=0)], backend=backend).fit((X - X.mean(0)) / X.std(0), 1 - benign)
    assert model.certificate_.primal == pytest.approx(29.176052, abs=1e-6)
    assert_array_equal(np.flatnonzero(model.coef_[0] == 0), [5, 8, 9])


def test_rbf_with_distances_that_dwarf_the_bandwidth():
    X, y = NOISY[0] + 1e7 * (np.arange(60) % 2)[:, None], NOISY[1]
    K = np.exp(-(((X[:, None] - X) ** 2).sum(axis=2)))
    assert_allclose(SVC(gamma=1).fit(X, y).alpha_, SVC(kernel="precomputed").fit(K, y).alpha_, atol=1e-9)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [2, 1, 0]])
def test_rounding_in_a_w_of_zero_breaks_no_tie(order):
    X, y, weight = np.array([[-1.3], [0.1], [0.1]]), np.array([1.0, -1, 1]), np.array([1, 1, 3])
    model = NuSVR(C=0.1, nu=0.8, kernel="linear").fit(X[order], y[order], weight[order])
    least_norm = np.array([[3, 0, 13], [3, 8, 5]]) / 80
    assert model.alpha_ == pytest.approx(least_norm[:, order], abs=1e-12)


@pytest.mark.parametrize("backend", needing("auto", "clarabel"))
@pytest.mark.parametrize("step", [1, -1])
def test_rounding_in_a_w_of_zero_fails_no_certificate(step, backend):
    random = np.random.default_rng(3)
    X, y = random.integers(2, size=(15, 2)), 5 * random.normal(size=15)
    model = SVR(C=0.1, gamma=1, backend=backend).fit(np.delete(X, 5, 0)[::step], np.delete(y, 5)[::step])
    assert model.unrefined_ is None
    assert model.intercept_[0] == pytest.approx(0.74777, abs=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_the_certificate_is_of_the_scores_that_the_model_returns(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(60, 4))
    y = np.where(X[:, 0] + 0.05 * random.normal(size=60) > 0, 1, -1)
    X = X * 10 ** random.uniform(4, 6) + 10 ** random.uniform(7, 12)
    model = linear(C=100).fit(X, y)
    primal = (model.coef_**2).sum() / 2 + 100 * np.maximum(1 - y * model.decision_function(X), 0).sum()
    assert primal == pytest.approx(model.certificate_.dual, rel=2e-6, abs=0)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_nu_regression_of_tiny_targets_interpolates_them(noise):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 10))
    y = 1e-3 * (X[:, 0] + noise * random.normal(size=300))
    model = NuSVR(C=100, time_limit=30).fit(X, y)
    assert model.certificate_.gap < 1e-7
    assert_allclose(model.predict(X), y, atol=1e-16)
    assert_allclose(model.alpha_.sum(axis=1), 100 * 0.5 * 300 / 2)


def test_a_large_nu_problem_with_no_margin_is_refused_before_any_limit():
    X, y = noisy(4000, 8)
    with pytest.raises(InputError, match="nu is too small"):
        NuSVC(max_iter=200_000).fit((X + 3) * np.logspace(-2, 5, 8), y)
