"""Ordinary data on which first-order steps converge very slowly. Iteration counts bound the work, not a clock."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_breast_cancer

from dualsvm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR
from dualsvm.steps import backend_order, build_problems

pytest.importorskip("dualsvm._util.loops")


def one_hot_beside_a_raw_number(rows, levels):
    random = np.random.default_rng(0)
    z, hot = random.normal(size=rows), sparse.eye(levels, format="csr")[random.integers(levels, size=rows)]
    return sparse.hstack([hot, 10 * (3 + z[:, None])], format="csr"), z + random.normal(size=rows)


def test_a_raw_column_beside_one_hot_ones_takes_newton_steps():
    X, score = one_hot_beside_a_raw_number(4000, 2000)
    model = LinearSVC().fit(X, score > 0)
    assert model.certificate_
    assert [each.backend for each in model.attempts_] == ["dcd"]
    assert model.n_iter_ < 300
    expected = svm.LinearSVC(tol=1e-12).fit(X, score > 0)
    assert np.linalg.norm(model.coef_ - expected.coef_) <= model.certificate_.w_error + 1e-5


@pytest.mark.parametrize("model", [LinearSVR(), LinearSVC(loss="hinge"), SVC(kernel="linear")], ids=repr)
def test_newton_steps_also_finish_a_loss_with_a_kink(model):
    X, score = one_hot_beside_a_raw_number(600, 1100)
    y = score if isinstance(model, LinearSVR) else score > 0
    expected = model.set_params(backend="clarabel").fit(X.toarray()[:, X.getnnz(0) > 0], y).certificate_.dual
    model.set_params(backend="dcd").fit(X, y)
    assert model.certificate_
    assert model.certificate_.dual == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("rows", "width"), [(2000, 1), (7000, 2)])
def test_a_rare_class_on_few_features_is_finished_by_pivots(rows, width):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, width))
    y = X[:, 0] + 2 * random.normal(size=rows) > 4
    model = SVC().fit(X, y)
    assert model.certificate_
    assert [each.backend for each in model.attempts_] == ["smo"]
    assert model.n_iter_ < 30 * rows
    assert_allclose(model.decision_function(X), svm.SVC().fit(X, y).decision_function(X), atol=0.02)


def test_both_equalities_of_a_nu_model_get_into_each_working_set():
    random = np.random.default_rng(0)
    X = (random.normal(size=(900, 3)) + 3) * [1, 30, 1000]
    model = NuSVR(kernel="poly").fit(X, X[:, 2] / 1000 + random.normal(size=900))
    assert model.certificate_
    assert [each.backend for each in model.attempts_] == ["smo"]
    assert model.n_iter_ > 900  # Its steps did the work, and did not stall and leave it to refinement.


def test_a_tube_of_no_width_gives_the_canonical_alpha():
    random = np.random.default_rng(0)
    X, y, weight = random.normal(size=(80, 30)), random.normal(size=80), random.integers(1, 4, 80)
    quick, exact = (NuSVR(C=10, backend=name).fit(X, y, weight) for name in ("smo", "clarabel"))
    assert_allclose(quick.alpha_, exact.alpha_, atol=1e-8)
    assert_allclose(quick.predict(X), y, atol=1e-9)


@pytest.mark.parametrize("backend", ["auto", "osqp"])
@pytest.mark.parametrize("features", [3, 30])
def test_equal_targets_give_a_flat_nu_svr(backend, features):
    X = np.random.default_rng(0).normal(size=(3000, features))
    with pytest.warns(UserWarning, match="model is constant.*targets vary"):
        model = NuSVR(nu=0.4, backend=backend).fit(X, np.full(3000, 2.5))
    assert model.certificate_
    assert_allclose(model.predict(X + 0.1), 2.5, atol=1e-12)
    assert_allclose(model.alpha_, 0.2, atol=1e-12)


@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="linear"), SVC(C=np.inf), NuSVC(), SVR(), LinearSVC()], ids=repr
)
def test_backend_order_starts_with_the_backend_that_the_fit_uses(model):
    X, y = load_breast_cancer(return_X_y=True)
    X, y = (X / X.std(axis=0))[::3], y[::3]
    assert backend_order(build_problems(model, X, y)[0].program)[0] == model.fit(X, y).backend_


def test_verbose_says_why_a_fit_changes_course(capsys, monkeypatch):
    monkeypatch.setattr("dualsvm._util.tuning.OVERRUN", 0.01)
    SVC(kernel="linear", C=100, verbose=True).fit(*load_breast_cancer(return_X_y=True))
    assert "smo did not finish: it overran" in capsys.readouterr().err
