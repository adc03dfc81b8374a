"""``LinearSVC``'s other two problems, against scikit-learn run to convergence and against their primals."""

import cvxpy as cp
import numpy as np
import pytest
from known import ALL_IRIS, CANCER, needing, noisy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.preprocessing import scale

import dualsvm
from dualsvm import InputError, LinearSVC
from dualsvm.steps import Solution, build_problems, certify, solve

X, Y = noisy(80, 12)
IRIS = scale(ALL_IRIS[0]), ALL_IRIS[1]
CONVERGED = {"tol": 1e-11, "max_iter": 1_000_000, "random_state": 0}


def l1_objective(model, X, y):
    margins = np.where(y, 1, -1) * model.decision_function(X)
    return (
        np.abs(model.coef_).sum()
        + abs(model.intercept_[0])
        + model.C * np.sum(np.maximum(1 - margins, 0) ** 2)
    )


@pytest.mark.parametrize(
    "backend", needing("auto", "dcd", "alm", "clarabel", "osqp", "scs", "gurobi", "highs")
)
def test_l1_is_scikit_learns_model_on_every_backend(backend):
    model = LinearSVC(penalty="l1", C=0.1, backend=backend).fit(X, Y)
    peer = svm.LinearSVC(penalty="l1", C=0.1, **CONVERGED).fit(X, Y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-7)
    assert_array_equal(model.coef_ == 0, peer.coef_ == 0)
    assert model.certificate_.dual == pytest.approx(l1_objective(peer, X, Y), rel=1e-9)
    assert model.unrefined_ is None


@pytest.mark.parametrize("problem", [{"penalty": "l1"}, {"multi_class": "crammer_singer"}])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("more", [{"fit_intercept": False}, {"intercept_scaling": 2, "class_weight": {1: 3}}])
def test_classes_weights_and_intercepts(problem, classes, more, tmp_path):
    rows, y = IRIS[0], np.minimum(IRIS[1], classes - 1)
    weight = np.random.default_rng(0).integers(1, 4, len(y))
    model = LinearSVC(C=0.05, **problem, **more).fit(sparse.csr_array(rows), y, weight)
    peer = svm.LinearSVC(C=0.05, **problem, **more, **CONVERGED).fit(rows.repeat(weight, 0), y.repeat(weight))
    assert_allclose(model.decision_function(rows), peer.decision_function(rows), atol=1e-6)
    dualsvm.save(model, tmp_path / "m")
    assert_array_equal(dualsvm.load(tmp_path / "m").predict(rows), model.predict(rows))
    assert_allclose(dualsvm.c_path(model, rows, y, [0.01, 0.05], weight)[1].coef_, model.coef_, atol=1e-9)


@pytest.mark.parametrize("backend", needing("auto", "clarabel"))
def test_copied_columns_share_their_weight(backend):
    model = LinearSVC(penalty="l1", backend=backend)
    w, copied = clone(model).fit(X, Y).coef_[0], np.c_[X, X[:, 0], -X[:, 0]]
    assert_allclose(model.fit(copied, Y).coef_[0], np.r_[w[0] / 3, w[1:], w[0] / 3, -w[0] / 3], atol=1e-9)
    assert solve(build_problems(model, copied, Y)[0].program).w_unique is False
    assert solve(build_problems(model, X, Y)[0].program).w_unique is True


def test_l1_on_wide_sparse_data_and_on_unscaled_data():
    random = np.random.default_rng(0)
    wide = sparse.random_array((1500, 5000), density=0.005, format="csr", rng=random)
    for rows, y in (wide, wide @ random.normal(size=5000) > 0), (CANCER[0], CANCER[1] > 0):
        model = LinearSVC(penalty="l1").fit(rows, y)
        assert model.certificate_.primal == pytest.approx(l1_objective(model, rows, y), rel=1e-9)
        assert model.certificate_.gap <= 1e-6


def test_l1_selects_features_and_knows_the_least_c():
    ours, theirs = (
        SelectFromModel(kind(penalty="l1", C=0.03)).fit(X, Y) for kind in (LinearSVC, svm.LinearSVC)
    )
    assert_array_equal(ours.get_support(), theirs.get_support())
    with pytest.warns(UserWarning, match="constant"):
        assert not LinearSVC(penalty="l1", C=svm.l1_min_c(X, Y)).fit(X, Y).coef_.any()


def test_an_alpha_outside_the_l1_ball_proves_nothing():
    program = build_problems(LinearSVC(penalty="l1"), X, Y)[0].program
    best = solve(program)
    # At w = 0 this α has no complementary slack, and a dual value far above the optimum.
    proof = certify(program, Solution(np.full(len(Y), 2.0), np.zeros(0), np.zeros(13)))
    assert not proof.certified
    assert proof.dual <= best.certificate.dual <= proof.primal


@pytest.mark.parametrize("backend", needing("auto", "clarabel", "scs", "osqp"))
def test_crammer_singer_solves_its_primal(backend):
    rows, y = np.round(IRIS[0][::2]), IRIS[1][::2]
    W, own = cp.Variable((5, 3)), np.eye(3)[y]
    scores = np.c_[rows, np.ones(len(y))] @ W
    losses = cp.max(scores + 1 - own, axis=1) - cp.sum(cp.multiply(scores, own), axis=1)
    value = cp.Problem(cp.Minimize(cp.sum_squares(W) / 2 + cp.sum(losses))).solve("CLARABEL")
    model = LinearSVC(multi_class="crammer_singer", backend=backend).fit(rows, y)
    assert model.certificate_.primal == pytest.approx(value, rel=1e-7)
    assert_allclose(np.c_[model.coef_, model.intercept_].T, W.value, atol=1e-3)
    backwards = LinearSVC(multi_class="crammer_singer").fit(rows[::-1], y[::-1])
    assert_allclose(backwards.alpha_[:, ::-1], model.alpha_, atol=1e-8)


@pytest.mark.parametrize(
    "parameters",
    [
        {"penalty": "l1", "loss": "hinge"},
        {"penalty": "l1", "multi_class": "crammer_singer"},
        {"regularizer": cp.norm1, "multi_class": "crammer_singer"},
    ],
)
def test_what_does_not_go_together_is_refused(parameters):
    with pytest.raises(InputError, match="Unsupported set of arguments"):
        LinearSVC(**parameters).fit(X, Y)
