"""The compiled solver on whole batches, against the CVXPY route on one program at a time."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm

from dualsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, c_path
from dualsvm._util import tuning
from dualsvm.problem.kernels.parameters import BLAS, SCATTER, TILES
from dualsvm.solve.route import solve
from dualsvm.steps import build_problems

pytest.importorskip("dualsvm._util.loops")


@pytest.fixture
def compiled_alone(monkeypatch):
    """A program that left the compiled solver would hide its faults."""
    monkeypatch.setattr("dualsvm.solve.job.Job.resume", lambda *_, **__: pytest.fail("it was not exact"))
    monkeypatch.setattr("dualsvm.backends.smo._should_store", lambda *_: False)


def rows(method, count=90):
    random = np.random.default_rng(0)
    if method == SCATTER:
        X = sparse.random_array((count, 5000), density=0.02, rng=random, format="csr")
    else:
        X = random.normal(size=(count, 100 if method == BLAS else 6))
    return X, np.arange(count) % 3


@pytest.mark.parametrize("method", [TILES, BLAS, SCATTER])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_each_way_to_compute_rows_gives_the_canonical_answer(compiled_alone, method, kernel):
    X, y = rows(method)
    model = SVC(kernel=kernel, coef0=1, backend="smo")
    assert build_problems(model, X, y)[0].program.points.parameters.method == method
    expected = SVC(kernel=kernel, coef0=1, backend="clarabel").fit(X, y)
    assert_allclose(model.fit(X, y).alpha_, expected.alpha_, atol=1e-9)
    assert_allclose(model.intercept_, expected.intercept_, atol=1e-9)


@pytest.mark.parametrize("model", [SVC(fit_intercept=False), NuSVC(), SVR(), NuSVR(), OneClassSVM()])
def test_every_model_with_copies_and_weights(compiled_alone, model):
    X, y = rows(TILES)
    X, y, weight = np.vstack([X, X[:30]]), np.append(y, y[:30]), np.linspace(0.5, 2, 120)
    expected = model.set_params(backend="clarabel").fit(X, y, weight).alpha_
    assert_allclose(model.set_params(backend="auto").fit(X, y, weight).alpha_, expected, atol=1e-9)


@pytest.mark.parametrize("method", [TILES, BLAS])
def test_rows_that_were_evicted_are_computed_again(compiled_alone, method):
    X, _ = rows(method, 1500)
    y = X[:, 0] * X[:, 1] > 0.3 * X[:, 2]
    model = SVC(C=0.3, cache_size=1).fit(X, y)
    assert len(model.support_) * len(X) > tuning.WHOLE_VARIABLES**2
    expected = svm.SVC(C=0.3, tol=1e-7).fit(X, y)
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-5)


def test_several_batches_give_the_model_of_one(monkeypatch):
    X, y = rows(TILES)[0], np.arange(90) % 6
    expected = SVC().fit(X, y)
    monkeypatch.setattr(tuning, "BATCH_VARIABLES", 70)
    model = SVC().fit(X, y)
    assert_allclose(model.dual_coef_, expected.dual_coef_, atol=1e-12)
    assert_allclose(
        [each.dual for each in model.certificates_], [each.dual for each in expected.certificates_]
    )


def test_steering_in_float32_leaves_no_trace(monkeypatch):
    X, _ = rows(TILES, 2500)
    y = X[:, 0] + X[:, 1] ** 2 > 1 + X[:, 2]
    expected = SVC().fit(X, y)
    operator = build_problems(SVC(), X, y)[0].program.points
    every, ones = np.arange(2500), np.ones(2500)
    error = operator.in_float32().times(every, every, ones) / operator.times(every, every, ones) - 1
    assert 1e-9 < np.abs(error).max() < 1e-5
    monkeypatch.setattr(tuning, "FLOAT32_FROM_VARIABLES", 0)
    monkeypatch.setattr(tuning, "SMO_MOST_SECONDS", (0, 0))
    assert_allclose(SVC().fit(X, y).alpha_, expected.alpha_, atol=1e-9)


def test_many_classes_cost_the_memory_of_their_support_vectors():
    X = sparse.random_array((240, 50_000), density=4e-4, rng=np.random.default_rng(0), format="csr")
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    y = np.arange(240) % 40
    model = SVC(kernel="linear", decision_function_shape="ovo").fit(X, y)
    assert len(pickle.dumps(model)) < 1e6  # Every pair's w would take 312 MB.
    expected = svm.SVC(kernel="linear", tol=1e-8, decision_function_shape="ovo").fit(X, y)
    assert_allclose(model.decision_function(X[:20]), expected.decision_function(X[:20]), atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_no_steps_are_spent_on_rounding(seed):
    X = np.random.default_rng(seed).normal(size=(2, 3))
    assert OneClassSVM(nu=0.8, gamma=1 / 3, backend="smo").fit(X).n_iter_ < 100


@pytest.mark.parametrize("C", [100, 1e3, 1e4, 1e5])
def test_a_start_far_above_the_optimum_still_finds_the_ties(example, C):
    model = c_path(SVC(kernel="linear"), *example, [0.001, C])[1]
    assert_allclose(model.alpha_[[36, 41, 57, 84]], np.array([5740, 6460, 5920, 6280]) / 361, rtol=1e-10)


def test_a_larger_c_that_binds_nothing_is_certified_without_a_solve(monkeypatch):
    X, y = rows(TILES)
    solved = []
    monkeypatch.setattr("dualsvm.solve.route.solve", lambda *given: solved.append(1) or solve(*given))
    models = c_path(SVC(gamma=2), X, y, [0.5, 10, 100, 1000])
    assert len(solved) == 2
    for model in models:
        expected = SVC(gamma=2, C=model.C, backend="clarabel").fit(X, y)
        assert model.certificate_.certified
        assert_allclose(model.alpha_, expected.alpha_, atol=1e-9)


@pytest.mark.parametrize("method", [TILES, BLAS, SCATTER])
@pytest.mark.parametrize("model", [SVC(gamma=5), NuSVR(gamma=5, C=100), SVC(kernel="linear")])
@pytest.mark.parametrize("count", [4, 9, 70, 700])
def test_the_working_memory_suffices_when_every_variable_is_free(monkeypatch, method, model, count):
    monkeypatch.setattr("dualsvm.backends.smo._should_store", lambda *_: False)
    X, y = rows(method, count)
    assert model.fit(X, y == 0).certificate_.certified
