"""Probabilities, against refits on each fold, a general optimiser and scikit-learn."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn import datasets, svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from dualsvm import SVC, InputError, NuSVC, c_path
from dualsvm.constraints import Bounds, Parity
from dualsvm.estimators.probability import FOLDS, calibration_folds
from dualsvm.solve.route import solve

X, Y = datasets.make_classification(90, 4, n_informative=3, n_redundant=0, n_classes=3, random_state=0)
WEIGHT = np.random.default_rng(0).choice([0.0, 0.5, 1.0, 3.0], len(Y))


def platt(scores, is_first, weight):
    target = np.where(is_first, (is_first.sum() + 1) / (is_first.sum() + 2), 1 / ((~is_first).sum() + 2))
    design = np.column_stack([scores, np.ones(len(scores))])
    return optimize.root(lambda ab: design.T @ (weight * (target - expit(-design @ ab))), [0, 0], tol=1e-12).x


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (SVC(gamma=0.3), 2),
        (SVC(gamma=0.3, class_weight={0: 3.0}), 3),
        (SVC(gamma=0.3, C=np.inf), 2),
        (SVC(kernel="linear", fit_intercept=False), 3),
        (SVC(kernel="linear", backend="clarabel"), 2),
        (SVC(kernel="linear", constraints=[Bounds(lower=-0.2, upper=0.2)]), 2),
        (SVC(kernel=lambda left, right: -cdist(left, right)), 3),
        (NuSVC(kernel=lambda left, right: -cdist(left, right)), 2),
        (NuSVC(gamma=0.3, nu=0.4), 3),
        (NuSVC(kernel="linear", nu=0.7), 2),
    ],
    ids=range(10),
)
def test_sigmoids_are_those_of_refits_on_each_fold(model, classes):
    rows, y, weight = X[classes > Y], Y[classes > Y], WEIGHT[classes > Y]
    fitted = clone(model).set_params(probability=True).fit(rows, y, weight)
    fold = calibration_folds(clone(model)._training(rows, y, weight), 0)
    scores = np.zeros((len(y), len(fitted.intercept_)))
    for k in range(FOLDS):
        refit = clone(model).set_params(decision_function_shape="ovo").fit(rows, y, weight * (fold != k))
        scores[fold == k] = refit.decision_function(rows[fold == k]).reshape(-1, scores.shape[1])
    for pair, (i, j) in enumerate(zip(*np.triu_indices(classes, 1), strict=True)):
        own = np.isin(y, (i, j)) & (weight > 0)
        expected = platt(scores[own, pair] * (-1 if classes == 2 else 1), y[own] == i, weight[own])
        assert [fitted.probA_[pair], fitted.probB_[pair]] == pytest.approx(expected, abs=1e-6)
    assert np.array_equal(fitted.decision_function(X), clone(model).fit(rows, y, weight).decision_function(X))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["breast_cancer", "wine"])
def test_log_loss_and_signs_match_scikit_learn(name):
    rows, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    train, test, y_train, y_test = train_test_split(scale(rows), y, test_size=0.4, random_state=0)
    ours, theirs = (kind(probability=True, random_state=0).fit(train, y_train) for kind in (SVC, svm.SVC))
    assert log_loss(y_test, ours.predict_proba(test)) < 1.05 * log_loss(y_test, theirs.predict_proba(test))
    assert ours.probA_ == pytest.approx(theirs.probA_, rel=0.25)
    assert ours.probB_ == pytest.approx(theirs.probB_, abs=0.3)
    assert np.exp(ours.predict_log_proba(test)).sum(axis=1) == pytest.approx(1)


def test_every_route_gives_the_same_probabilities():
    model = SVC(kernel="linear", probability=True)
    expected = clone(model).fit(X, Y).predict_proba(X)
    assert np.array_equal(clone(model).fit(X, Y).predict_proba(X), expected)
    assert not np.allclose(clone(model).set_params(random_state=1).fit(X, Y).predict_proba(X), expected)
    others = [
        clone(model).fit(sparse.csr_array(X), Y).predict_proba(sparse.csr_array(X)),
        clone(model).set_params(kernel="precomputed").fit(X @ X.T, Y).predict_proba(X @ X.T),
        clone(model).set_params(n_jobs=2).fit(X, Y).predict_proba(X),
        clone(model).fit(np.r_[X[:5], X], np.r_[Y[:5], Y], np.arange(95) >= 5).predict_proba(X),
        pickle.loads(pickle.dumps(c_path(model, X, Y, [0.1, 1.0])[1])).predict_proba(X),
    ]
    for found in others:
        assert found == pytest.approx(expected, abs=1e-7)


def test_a_parity_that_never_binds_changes_nothing():
    free = SVC(probability=True).fit(X, Y == 0)
    held = SVC(probability=True, constraints=[Parity(100.0)]).fit(X, Y == 0, sensitive=X[:, 0] > 0)
    assert held.predict_proba(X) == pytest.approx(free.predict_proba(X), abs=1e-7)


@pytest.mark.parametrize("model", [SVC(probability=True), NuSVC(nu=0.1, probability=True)], ids=str)
@pytest.mark.parametrize("y", [[0, 1], [0, 0, 1, 1], [0, 0, 0, 0, 1, 2, 2]], ids=str)
def test_tiny_classes_never_reverse_the_model(model, y):
    rows = np.array(y)[:, None] + 0.1 * X[: len(y)]
    probabilities = model.fit(rows, y).predict_proba(rows)
    assert (model.probA_ <= 0).all()
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert probabilities[0, 0] > probabilities[-1, 0]


def test_scores_that_say_nothing_give_the_base_rate():
    model = SVC(probability=True).fit(np.ones((40, 2)), [0] * 30 + [1] * 10)
    assert model.predict_proba([[1, 1]])[0, 0] == pytest.approx((30 * 31 / 32 + 10 / 12) / 40)


@pytest.mark.parametrize("off", [False, "deprecated"])
def test_the_methods_follow_the_parameter(off):
    model = SVC(probability=off).fit(X, Y)
    assert not hasattr(model, "predict_proba")
    assert not hasattr(model, "predict_log_proba")
    assert model.probA_.shape == model.probB_.shape == (0,)
    with pytest.raises(NotFittedError, match="fitted with probability=False"):
        model.set_params(probability=True).predict_proba(X)
    with pytest.raises(ValueError, match="'probability' parameter must be True or False"):
        SVC(probability="yes").fit(X, Y)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_a_fit_that_is_cut_short_warns_and_still_gives_probabilities(kind):
    with pytest.warns(ConvergenceWarning):
        model = kind(probability=True, max_iter=1).fit(X, Y)
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)


def test_folds_that_are_not_certified_get_their_own_warning(monkeypatch):
    def hurried(batch, settings, *more, **named):
        return solve(batch, replace(settings, max_iter=1), *more, **named)

    monkeypatch.setattr("dualsvm.estimators.probability.solve", hurried)
    with pytest.warns(ConvergenceWarning, match="15 of the held-out fits"):
        assert SVC(probability=True).fit(X, Y).certificate_.certified


def test_dask_rows_can_be_scored_but_not_fitted():
    lazy = pytest.importorskip("dask.array").from_array(X, chunks=(40, -1))
    model = SVC(kernel="linear", probability=True)
    with pytest.raises(ValueError, match="probability=True"):
        model.fit(lazy, Y)
    assert model.fit(X, Y).predict_proba(lazy).compute() == pytest.approx(model.predict_proba(X))


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_groups_keep_the_probabilities_honest_about_new_subjects(kind):
    random, subject = np.random.default_rng(1), np.arange(30).repeat(6)
    rows, y = random.normal(size=(30, 8))[subject] + 0.01 * random.normal(size=(180, 8)), subject % 2
    model = kind(probability=True, gamma=0.3)
    assert model.fit(rows, y).predict_proba(rows).max() > 0.95
    assert model.fit(rows, y, groups=subject).predict_proba(rows).max() < 0.9
    with pytest.raises(InputError, match=r"at least 5 groups.*has 3"):
        model.fit(rows, y, groups=subject % 3)
    with pytest.raises(InputError, match="class 1 occurs in too few groups"):
        model.fit(rows, y, groups=np.where(y == 1, -1, subject))
    with pytest.warns(UserWarning, match="no effect without probability"):
        kind().fit(rows, y, groups=subject)
