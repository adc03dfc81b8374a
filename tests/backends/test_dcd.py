"""Dual coordinate descent on wide sparse rows."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

import dualsvm
from dualsvm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, OneClassSVM
from dualsvm.backends.table import BACKENDS
from dualsvm.constraints import Bounds
from dualsvm.matrices import dense

pytest.importorskip("dualsvm._util.loops")


def documents(rows, width, words):
    """Rows like tf-idf, of which a few words are common, and a noisy score for each."""
    random = np.random.default_rng(0)
    columns = (width * random.random(rows * words) ** 3).astype(np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * words
    X = sparse.csr_matrix((random.random(rows * words), columns, starts), (rows, width))
    X.sum_duplicates()
    X = normalize(X)
    return X, X @ random.normal(size=width) + 0.3 * random.normal(size=rows)


X, SCORE = documents(1500, 4000, 20)
TWO, FOUR = SCORE > 0.3, np.digitize(SCORE, [-0.7, 0, 0.7])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (LinearSVC(), FOUR),
        (LinearSVC(loss="hinge", intercept_scaling=0.5), TWO),
        (LinearSVR(), SCORE),
        (LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.1, fit_intercept=False), SCORE),
        (SVC(kernel="linear"), TWO),
        (SVR(kernel="linear"), SCORE),
    ],
)
def test_auto_picks_it_and_w_is_within_the_proven_distance(model, y):
    theirs = getattr(svm, type(model).__name__)(tol=1e-7, max_iter=10**6)
    shared = {"C", "loss", "epsilon", "kernel", "fit_intercept", "intercept_scaling"} & {*theirs.get_params()}
    theirs.set_params(**{name: getattr(model, name) for name in shared}).fit(X, y)
    model.fit(X, y)
    assert [(each.backend, each.failure) for each in model.attempts_] == [("dcd", None)] * len(
        model.intercept_
    )
    assert "wide data" in model.unrefined_
    assert np.max(model.n_iter_) < 1000
    apart = np.atleast_2d(dense(model.coef_ - theirs.coef_))
    for distance, proof in zip(np.linalg.norm(apart, axis=1), model.certificates_, strict=True):
        assert distance <= proof.w_error < 0.2


@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="linear", C=1e-6),
        SVC(kernel="linear", C=np.inf),
        NuSVC(kernel="linear", nu=0.3),
        OneClassSVM(kernel="linear"),
        LinearSVC(constraints=[Bounds(lower={0: 0.5, 1: 0.5})]),
    ],
)
def test_it_takes_every_linear_program(model):
    report = dualsvm.compare(model, X[:150], TWO[:150], ["dcd", "clarabel"])
    assert report.verdict == "agree"


def test_working_sets_take_a_squared_loss():
    rows, y = X[:1100], TWO[:1100]
    expected = svm.LinearSVC(tol=1e-10).fit(rows, y)
    np.testing.assert_allclose(LinearSVC(backend="smo").fit(rows, y).coef_, expected.coef_, atol=1e-8)


def test_auto_moves_on_where_it_crawls(monkeypatch):
    monkeypatch.setattr(type(BACKENDS["dcd"]), "cost", lambda *given: 1e-9)
    monkeypatch.setattr(type(BACKENDS["smo"]), "takes_batches", False)
    model = LinearSVC(loss="hinge", C=100).fit(*datasets.load_breast_cancer(return_X_y=True))
    assert model.certificate_.certified
    assert model.attempts_[0].backend == "dcd" != model.backend_


def test_max_iter_counts_sweeps():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert LinearSVC(max_iter=2).fit(X, TWO).n_iter_ == 2


@pytest.mark.parametrize("model", [LinearSVC(), SVC(kernel="linear")])
def test_memory_stays_within_three_times_the_matrix(model):
    rows, score = documents(6000, 20_000, 150)
    model.fit(X, TWO)
    tracemalloc.start()
    try:
        model.fit(rows, score > 0)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * (rows.data.nbytes + rows.indices.nbytes) + kept
