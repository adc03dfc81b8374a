"""Blocks, the built-in backends and memory, at sizes where Q is never whole."""

import tracemalloc

import numpy as np
import pytest
from known import needing, noisy, primal
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels

import dualsvm
from dualsvm import SVC, TooLargeError
from dualsvm._util.compiled import loops
from dualsvm.problem.kernels import Kernel
from dualsvm.steps import Settings, build_problems, formulate, solve_raw


@pytest.mark.parametrize("backend", needing("osqp", "clarabel", "scs", "smo"))
def test_blocks_reach_the_optimum_on_their_own(backend, monkeypatch):
    monkeypatch.setattr("dualsvm._util.tuning.SMO_MOST_SECONDS", (0, 0))
    X, y = noisy(1100, 4)
    y = X[:, 0] + 0.2 * y > 0
    reference = svm.SVC(tol=1e-8).fit(X, y)
    (problem,) = build_problems(SVC(), X, y)
    raw = solve_raw(problem.program, Settings(backend))
    assert raw.in_blocks
    assert raw.certificate.certified
    scores = problem.program.scores(raw.solution.alpha) + raw.solution.b
    assert_allclose(scores, reference.decision_function(X), atol=5e-3)


def test_a_sound_solver_is_asked_for_enough_digits_to_finish_in_blocks(monkeypatch):
    monkeypatch.setattr("dualsvm._util.tuning.WHOLE_VARIABLES", 100)
    random = np.random.default_rng(3)
    X = (random.random((700, 300)) < 0.1 * random.random((700, 1)) ** 2) * 1.0
    (problem,) = build_problems(SVC(), X, random.random(700) < 0.04)
    raw = solve_raw(problem.program, Settings("clarabel", tol=2e-7))
    assert raw.in_blocks
    assert raw.certificate.certified


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_every_model_on_a_built_in_backend(name, kernel):
    pytest.importorskip("dualsvm._util.loops")
    X, y = noisy(1500, 6)
    X, y = X + 1, X[:, 0] + 0.2 * y > 0 if "SVC" in name else np.sin(X[:, 0]) + y / 4
    backend = "smo" if kernel == "rbf" else "ipm"
    model = getattr(dualsvm, name)(kernel=kernel, backend=backend).fit(X, y)
    reference = getattr(svm, name)(kernel=kernel, tol=1e-7).fit(X, y)
    method = "predict" if "SVR" in name else "decision_function"
    expected = getattr(reference, method)(X)
    assert model.unrefined_ is None
    assert model.certificate_.gap < 1e-11
    assert_allclose(getattr(model, method)(X), expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("backend", needing("smo"))
def test_a_squared_loss_in_working_sets(backend, monkeypatch):
    monkeypatch.setattr("dualsvm._util.tuning.SMO_MOST_SECONDS", (0, 0))
    random = np.random.default_rng(0)
    X, y = (
        sparse.random_array((1300, 2000), density=0.01, rng=random, format="csr"),
        random.random(1300) > 0.5,
    )
    model = dualsvm.LinearSVC(backend=backend).fit(X, y)
    assert_allclose(model.coef_, svm.LinearSVC(tol=1e-10).fit(X, y).coef_, atol=1e-8)


def test_many_classes_of_wide_sparse_rows():
    random = np.random.default_rng(0)
    X, y = (
        sparse.random_array((900, 3000), density=0.01, rng=random, format="csr"),
        random.integers(0, 12, 900),
    )
    model, reference = SVC(kernel="linear").fit(X, y), svm.SVC(kernel="linear", tol=1e-8).fit(X, y)
    assert abs(model.coef_ - reference.coef_).max() < 1e-6


@pytest.mark.parametrize("backend", needing("smo"))
def test_a_single_call_takes_all_variables_as_its_working_set(backend, monkeypatch):
    monkeypatch.setattr("dualsvm._util.tuning.SMO_MOST_SECONDS", (0, 0))
    X, y = noisy(300, 4)
    y = X[:, 0] + y > 0
    (problem,) = build_problems(SVC(), X, y)
    raw = solve_raw(problem.program, Settings(backend, single_call=True))
    scores = problem.program.scores(raw.solution.alpha) + raw.solution.b
    assert raw.certificate.certified
    assert_allclose(scores, svm.SVC(tol=1e-8).fit(X, y).decision_function(X), atol=1e-4)


def test_merged_copies_shrinking_and_the_seed_do_not_change_the_answer():
    pytest.importorskip("dualsvm._util.loops")
    X, y = noisy(2100, 4)  # Too many, even when merged, for one working set.
    copies = np.arange(2100) % 3 + 1
    weighted = SVC().fit(X, y, sample_weight=copies)
    for parameters in ({}, {"shrinking": False, "random_state": 3}):
        model = SVC(**parameters).fit(X.repeat(copies, axis=0), y.repeat(copies))
        assert_allclose(model.alpha_, (weighted.alpha_ / copies).repeat(copies), atol=1e-9)


def test_ipm_over_several_chunks_of_sparse_rows():
    random = np.random.default_rng(0)
    X = sparse.random_array((18_000, 15), density=0.1, rng=random, format="csr")
    y = X @ random.normal(size=15) + 0.3 * random.normal(size=18_000) > 0
    model = SVC(kernel="linear", backend="ipm").fit(X, y)
    value, w = primal("SVC", X.toarray(), y)
    assert (model.backend_, model.unrefined_) == ("ipm", None)
    assert model.certificate_.primal == pytest.approx(value, rel=1e-9)
    assert_allclose(model.coef_.toarray()[0], w, atol=1e-5)


def _peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_no_square_array_in_fitting_or_predicting():
    pytest.importorskip("dualsvm._util.loops")
    X, y = noisy(12_000, 5)
    SVC().fit(X[:2000], y[:2000]).predict(X)  # Loading the compiled code is not part of the measure.
    assert _peak_bytes(lambda: SVC(cache_size=10).fit(X, y).predict(X)) < 8 * 12_000**2 / 30


def test_wide_sparse_data_stays_sparse():
    pytest.importorskip("dualsvm._util.loops")
    random = np.random.default_rng(0)
    X = sparse.random_array((1200, 200_000), density=2e-4, rng=random, format="csr")
    y, model = random.random(1200) < 0.5, SVC(kernel="linear")
    model.fit(X, y)
    assert _peak_bytes(lambda: model.fit(X, y)) < 8 * 1200 * 200_000 / 20
    assert_allclose(
        model.coef_.toarray(),
        svm.SVC(kernel="linear", tol=1e-9).fit(sparse.csr_matrix(X), y).coef_.toarray(),
        atol=1e-6,
    )


def test_past_the_cache_size_a_fit_is_certified_but_unrefined():
    pytest.importorskip("dualsvm._util.loops")
    model = SVC(gamma=5, C=10, cache_size=1).fit(*noisy(1500, 8))
    assert model.certificate_.certified
    assert "cache_size" in model.unrefined_


def test_a_stall_ends_with_a_warning():
    pytest.importorskip("dualsvm._util.loops")
    X, y = noisy(1100, 3)
    with pytest.warns(ConvergenceWarning):
        model = SVC(kernel="poly", degree=2, gamma=1.0, backend="smo").fit(X + 1e5, y)
    assert not model.certificate_.certified


def test_work_that_cannot_fit_is_refused_with_its_size():
    rows = 10**11
    with pytest.raises(TooLargeError, match=r"would need [\d,.]+ GB"):
        SVC().fit(np.broadcast_to(0.0, (rows, 50)), np.broadcast_to(0, rows))
    with pytest.raises(TooLargeError, match=r"whole of Q.*would need [\d,.]+ GB"):
        formulate(build_problems(SVC(), *noisy(500_000, 2))[0].program)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["rbf", "poly", "sigmoid"])
def test_tiled_products_match_the_plain_formula(name, layout):
    random = np.random.default_rng(0)
    A, B = (random.normal(size=(n, 11)) * (random.random((n, 11)) < 0.6) for n in (1500, 700))
    K = pairwise_kernels(A, B, name, filter_params=True, gamma=0.7, degree=3, coef0=0.5)
    rows, columns, coefficients = random.permutation(1500)[:1111], np.arange(3, 700), random.normal(size=697)
    matrix = Kernel.named(name, gamma=0.7, degree=3, coef0=0.5).matrix(layout(A), layout(B))
    assert (matrix.parameters is not None) == (name != "sigmoid" and loops is not None)
    expected = K[np.ix_(rows, columns)]
    assert_allclose(matrix.block(rows, columns), expected, rtol=1e-12, atol=1e-14)
    assert_allclose(
        matrix.times(rows, columns, coefficients), expected @ coefficients, atol=1e-13 * np.abs(K).max()
    )
