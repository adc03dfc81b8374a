"""LinearSVC and LinearSVR against scikit-learn run to convergence, and against the primal in CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, svm
from sklearn.base import clone, is_classifier

import dualsvm
from dualsvm import LinearSVC, LinearSVR
from dualsvm.constraints import Bounds, Linear

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 4)) + 0.5
TARGET = X @ [1.0, -2.0, 0.5, 0.0] + 1 + RANDOM.normal(size=90)
TWO, THREE = (TARGET > 0).astype(int), np.digitize(TARGET, [-0.5, 2])
WEIGHT = RANDOM.integers(0, 4, 90).astype(float)
MODELS = [
    (LinearSVC, "squared_hinge", TWO),
    (LinearSVC, "hinge", TWO),
    (LinearSVR, "squared_epsilon_insensitive", TARGET),
    (LinearSVR, "epsilon_insensitive", TARGET),
]
each_model = pytest.mark.parametrize(("kind", "loss", "y"), MODELS, ids=[each[1] for each in MODELS])


def assert_same_model(ours, theirs, atol=1e-6):
    assert ours.certificate_.certified
    assert ours.coef_.shape == theirs.coef_.shape
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=atol)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=atol)


def primal(model, X, y, limits=lambda w: []):
    """The optimal value, w and b, from the problem as scikit-learn's manual states it."""
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    score = X @ w + b
    miss = 1 - cp.multiply(2 * y - 1, score) if is_classifier(model) else cp.abs(y - score) - model.epsilon
    loss = cp.sum(cp.pos(miss) ** 2 if "squared" in model.loss else cp.pos(miss))
    size = cp.sum_squares(w) + (b / model.intercept_scaling) ** 2
    problem = cp.Problem(cp.Minimize(size / 2 + model.C * loss), limits(w))
    problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return problem.value, w.value, b.value


def assert_solves_primal(model, X, y, limits=lambda w: []):
    value, w, b = primal(model, X, y, limits)
    assert model.certificate_.certified
    assert model.unrefined_ is None
    assert model.certificate_.primal == pytest.approx(value, rel=1e-8)
    np.testing.assert_allclose(np.r_[model.coef_.ravel(), model.intercept_], np.r_[w, b], atol=1e-5)


@each_model
@pytest.mark.parametrize("intercept", [{"intercept_scaling": 3.0}, {"fit_intercept": False}])
def test_it_is_scikit_learns_problem(kind, loss, y, intercept):
    own = {"class_weight": {0: 2.0, 1: 0.5}} if kind is LinearSVC else {"epsilon": 0.2}
    parameters = {"C": 0.3, "loss": loss, **own, **intercept}
    for target in [y, THREE] if kind is LinearSVC else [y]:
        theirs = getattr(svm, kind.__name__)(tol=1e-11, max_iter=10**6, dual=True, **parameters)
        ours = kind(**parameters).fit(X, target, WEIGHT)
        assert_same_model(ours, theirs.fit(X, target, WEIGHT))
        np.testing.assert_allclose(ours.predict(-X), theirs.predict(-X), atol=1e-5)


@each_model
def test_every_backend_solves_the_primal(kind, loss, y):
    for backend in {"osqp", "clarabel", "scs", "gurobi", "ipm", "smo", "dcd"} & {
        *dualsvm.available_backends()
    }:
        assert_solves_primal(kind(loss=loss, backend=backend).fit(X, y), X, y)
    assert dualsvm.compare(kind(loss=loss), X, y).verdict == "agree"


@each_model
def test_side_constraints(kind, loss, y):
    constraints = [Bounds(lower=0), Linear([[1, 0, 1, 0], [2, 0, 2, 0]], upper=[0.3, 0.6])]
    model = kind(loss=loss, constraints=constraints).fit(X, y)
    assert_solves_primal(model, X, y, lambda w: [w >= 0, w[0] + w[2] <= 0.3])


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("C", [1e-6, 1, 1e6])
def test_unscaled_columns_are_certified(loss, C):
    model = LinearSVC(loss=loss, C=C).fit(*datasets.load_breast_cancer(return_X_y=True))
    assert model.certificate_.certified
    assert model.unrefined_ is None


@each_model
def test_a_path_equals_its_fits(kind, loss, y):
    y = THREE if kind is LinearSVC else y
    for model in dualsvm.c_path(kind(loss=loss), X, y, [10, 0.1]):
        assert_same_model(model, kind(loss=loss, C=model.C).fit(X, y), atol=1e-9)


@pytest.mark.parametrize(
    "bad", [{"penalty": "l0"}, {"multi_class": "ovo"}, {"loss": "log"}, {"intercept_scaling": 0}]
)
def test_what_it_cannot_do_is_refused(bad):
    with pytest.raises(dualsvm.InputError, match=f"'{next(iter(bad))}' parameter"):
        LinearSVC(**bad).fit(X, TWO)


def test_layouts_give_the_same_model():
    single = sparse.random(300, 2000, 0.01, "csr", np.float32, random_state=0)
    y, long = np.arange(300) % 3, single.astype(np.float64)
    long.indices, long.indptr = long.indices.astype(np.int64), long.indptr.astype(np.int64)
    expected = svm.LinearSVC(tol=1e-11, max_iter=10**5).fit(single, y)
    for rows in single, long, single.tocsc(), single.toarray():
        assert_same_model(LinearSVC().fit(rows, y), expected)


@each_model
def test_audit_tells_a_converged_model_from_a_stopped_one(kind, loss, y):
    y = THREE if kind is LinearSVC else y
    theirs = getattr(svm, kind.__name__)(loss=loss, intercept_scaling=2, tol=1e-9, max_iter=10**6, dual=True)
    assert dualsvm.audit(theirs.fit(X, y, WEIGHT), X, y, WEIGHT, tol=1e-6).certified
    theirs.intercept_ = theirs.intercept_ + 0.5
    found = dualsvm.audit(theirs, X, y, WEIGHT)
    assert not found.certified
    assert found.b_distance == pytest.approx(0.5, abs=1e-5)


@each_model
def test_dask_gives_the_same_model(kind, loss, y):
    array = pytest.importorskip("dask.array")
    pytest.importorskip("distributed")
    y, model = THREE if kind is LinearSVC else y, kind(loss=loss, constraints=[Bounds(upper=0.5)])
    lazy = clone(model).fit(array.from_array(X, (40, 4)), array.from_array(y, 40))
    assert_same_model(lazy, model.fit(X, y))


def test_a_wide_file_goes_through_the_command_line(cli):
    rows, y = sparse.random(60, 10**5, 1e-4, "csr", random_state=RANDOM), np.arange(60) % 3
    datasets.dump_svmlight_file(rows, y, "wide.txt", zero_based=False)
    assert cli("fit wide.txt -o model --model linear-svc --loss hinge").code == 0
    assert dualsvm.load("model").loss == "hinge"
    assert cli("predict model wide.txt").out.split() == list(map(str, y))
