"""Kernels that are semidefinite only on the equalities, and those that are not at all."""

import numpy as np
import pytest
from known import FOUR, needing
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import additive_chi2_kernel, sigmoid_kernel

import dualsvm
from dualsvm import SVC, InputError, audit, c_path, compare, kkt_table, load, save
from dualsvm.constraints import Parity
from dualsvm.steps import build_problems, formulate

MODELS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
SIGMOID = {"kernel": "sigmoid", "gamma": 0.5, "coef0": -1}


def noisy(rows=60):
    random = np.random.RandomState(0)
    X = random.randn(rows, 3)
    return X, (X[:, 0] + random.randn(rows) > 0) * 1.0


X, Y = noisy()


def minus_distance(A, B):
    return -cdist(A, B)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def local(model, X, y, **fit_params):
    with pytest.warns(ConvergenceWarning, match="no proven optimum, only a stationary point") as caught:
        model.set_params(indefinite="local").fit(X, y, **fit_params)
    assert len(caught) == 1
    assert not model.certificate_.certified
    return model


def breach(model, K, y):
    """How far a C-SVC is from the conditions of optimality, in units of the margin."""
    margin = (2 * y - 1) * (K[:, model.support_] @ model.dual_coef_[0] + model.intercept_) - 1
    return max((margin * (model.alpha_ > 0)).max(), (-margin * (model.alpha_ < model.C)).max())


@pytest.mark.parametrize("backend", ["auto", *FOUR, *needing("smo")])
def test_the_additive_chi_squared_kernel(backend):
    digits, label = load_digits(return_X_y=True)
    rows = 150 if backend == "gurobi" else 300  # Its evaluation licence has a limit.
    K, y = additive_chi2_kernel(digits[:rows] / 16), (label[:rows] > 4) * 1
    model = SVC(kernel="precomputed", backend=backend).fit(K, y)
    assert model.certificate_
    assert breach(model, K, y) < 1e-9
    if rows == 300:
        assert model.certificate_.dual == pytest.approx(26.89472357, abs=1e-8)
        assert model.intercept_[0] == pytest.approx(-2.8369, abs=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_negative_distance_gives_libsvms_model(name):
    model, new = getattr(dualsvm, name)(kernel=minus_distance).fit(X, Y), X[:9] + 0.3
    peer = getattr(svm, name)(kernel=minus_distance, tol=1e-9).fit(X, Y)
    assert model.certificate_
    assert_allclose(scores(model, new), scores(peer, new), atol=1e-4)


def test_the_one_class_objective_is_that_of_the_kernel_as_given():
    K = minus_distance(X, X)
    model = dualsvm.OneClassSVM(kernel="precomputed").fit(K)
    assert model.certificate_.dual == pytest.approx(-model.alpha_ @ K @ model.alpha_ / 2, rel=1e-12)


def test_minus_half_the_squared_distance_is_the_linear_kernel():
    iris, label = load_iris(return_X_y=True)
    shared = {"decision_function_shape": "ovo", "probability": True, "random_state": 0}
    model = SVC(kernel=lambda A, B: -cdist(A, B, "sqeuclidean") / 2, **shared).fit(iris, label)
    linear = SVC(kernel="linear", **shared).fit(iris, label)
    assert_allclose(model.decision_function(iris), linear.decision_function(iris), atol=1e-8)
    assert_allclose(model.predict_proba(iris), linear.predict_proba(iris), atol=1e-6)


def test_a_conditional_kernel_under_a_parity_constraint():
    fitted = [
        SVC(kernel=kernel, constraints=[Parity(0.01)]).fit(X, Y, sensitive=X[:, 0] > 0).decision_function(X)
        for kernel in (lambda A, B: -cdist(A, B, "sqeuclidean") / 2, "linear")
    ]
    assert_allclose(*fitted, atol=1e-8)


def test_a_conditional_kernel_that_is_too_large_to_hold():
    X, y = noisy(1100)
    model = SVC(kernel=minus_distance, cache_size=1).fit(X, y)
    assert model.certificate_
    assert breach(model, minus_distance(X, X), y) < 1e-8


def test_a_conditional_kernel_in_float32():
    K = (-cdist(X, X, "sqeuclidean")).astype(np.float32)
    model = SVC(kernel="precomputed", C=0.1).fit(K, Y)
    assert model.certificate_
    assert breach(model, K, Y) < 1e-4


def test_every_report_has_the_b_of_the_kernel_as_given():
    model = SVC(kernel=minus_distance).fit(X, Y)
    report = compare(model, X, Y, ["clarabel", "osqp"])
    assert report.verdict == "agree"
    assert report.to_dict()["problems"][0]["backends"]["osqp"]["b"] == pytest.approx(model.intercept_[0])
    assert f"{model.intercept_[0]:.6g}" in str(report)
    assert c_path(model, X, Y, [0.1, 1])[1].intercept_ == pytest.approx(model.intercept_)
    assert audit(svm.SVC(kernel=minus_distance, tol=1e-9).fit(X, Y), X, Y, tol=1e-5).certified
    assert not audit(model, X, Y, alpha=model.alpha_, b=model.intercept_[0] + 0.2).certified


def test_without_an_intercept_a_conditional_kernel_is_refused():
    with pytest.raises(InputError, match=r"conditionally semidefinite.*Fit an intercept"):
        SVC(kernel=minus_distance, fit_intercept=False).fit(X, Y)


def test_the_refusal_names_both_remedies():
    with pytest.raises(InputError, match=r'indefinite="local".*indefinite="shift"'):
        SVC(**SIGMOID, indefinite="error").fit(X, Y)


@pytest.mark.parametrize(
    ("rows", "parameters"),
    [(60, {}), (60, {"backend": "clarabel"}), (60, {"fit_intercept": False}), (1100, {"cache_size": 1})],
)
def test_a_local_fit_is_stationary(rows, parameters):
    X, y = noisy(rows)
    model = local(SVC(**SIGMOID, **parameters), X, y)
    assert breach(model, sigmoid_kernel(X, gamma=0.5, coef0=-1), y) <= 1e-6
    assert model.backend_ == parameters.get(
        "backend", "smo" if "smo" in dualsvm.available_backends() else "pair-steps"
    )
    assert model.certificate_.gap <= model.tol
    assert model.certificate_.violation < 1e-12


@pytest.mark.parametrize("name", MODELS)
def test_a_mildly_indefinite_kernel_gives_libsvms_model(name):
    mild = {"kernel": "sigmoid", "gamma": 0.1, "coef0": -1} | ({"nu": 0.9} if name == "NuSVC" else {})
    model, peer = local(getattr(dualsvm, name)(**mild), X, Y), getattr(svm, name)(**mild, tol=1e-9).fit(X, Y)
    assert_allclose(scores(model, X), scores(peer, X), atol=1e-3)


def test_a_local_fit_keeps_a_parity_constraint():
    group = X[:, 0] > 0
    values = local(SVC(**SIGMOID, constraints=[Parity(0.1)]), X, Y, sensitive=group).decision_function(X)
    assert abs(values[group].mean() - values[~group].mean()) <= 0.1 + 1e-6


def test_a_local_model_has_probabilities_a_table_and_a_file(tmp_path):
    model = local(SVC(**SIGMOID, probability=True), X, Y)
    save(model, tmp_path / "m")
    assert_allclose(load(tmp_path / "m").predict_proba(X), model.predict_proba(X))
    assert not load(tmp_path / "m").certificate_
    assert_allclose(kkt_table(model, X, Y).alpha, model.alpha_)


def test_local_changes_nothing_for_a_kernel_that_can_be_certified():
    assert SVC(kernel=minus_distance, indefinite="local").fit(X, Y).certificate_


def test_a_local_fit_heeds_max_iter():
    with pytest.warns(ConvergenceWarning, match="terminated early.*no proven optimum"):
        assert SVC(**SIGMOID, indefinite="local", max_iter=3).fit(X, Y).n_iter_ == 3


def test_nothing_proves_or_compares_a_local_fit():
    model = local(SVC(**SIGMOID), X, Y)
    for step in (compare, audit, lambda *given: formulate(build_problems(*given)[0].program)):
        with pytest.raises(InputError, match="without an optimum"):
            step(model, X, Y)
    with pytest.raises(InputError, match="Use a finite C"):
        model.set_params(C=np.inf).fit(X, Y)


@pytest.mark.parametrize("name", MODELS)
def test_leaving_a_row_out_of_a_conditional_kernel_equals_a_refit(name):
    model = getattr(dualsvm, name)(kernel=minus_distance)
    found = dualsvm.leave_one_out(model, X[:16], Y[:16]).decision
    for row in range(16):
        model.fit(np.delete(X[:16], row, axis=0), np.delete(Y[:16], row))
        assert found[row] == pytest.approx(scores(model, X[[row]])[0], abs=1e-8)


def test_by_default_only_the_sigmoid_and_noisy_matrices_are_fitted_locally():
    K, noise = np.exp(-cdist(X, X, "sqeuclidean") / 10), np.random.default_rng(0).normal(size=(60, 60))
    for matrix in (K.round(4), K + 0.002 * (noise + noise.T), K + 0.002 * noise):
        with pytest.warns(ConvergenceWarning, match="only a stationary point"):
            model = SVC(kernel="precomputed").fit(matrix, Y)
        assert_allclose(model.decision_function(K), SVC(gamma=0.1).fit(X, Y).decision_function(X), atol=0.2)
    with pytest.warns(ConvergenceWarning, match="only a stationary point"):
        assert not SVC(**SIGMOID).fit(X, Y).certificate_.certified
    with pytest.raises(InputError, match="is indefinite on this data"):
        SVC(kernel="precomputed").fit(K + 0.1 * (noise + noise.T), Y)
