"""Labels, rankings, outliers and a search's choice do not depend on rounding."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

from dualsvm import SVC, SVCCV, LinearSVC, OneClassSVM

pytestmark = pytest.mark.filterwarnings(
    "ignore:The best score is on the edge", "ignore:.*lie on the boundary"
)


def binary_features(seed, cuts=(1.5, 2.5)):
    random = np.random.default_rng(seed)
    X = random.integers(2, size=(300, 4))
    return X, np.digitize(X.sum(1) + random.normal(size=300), cuts)


def with_three_far_rows():
    X = np.random.default_rng(0).normal(size=(1000, 10))
    X[[0, 1, 2], [0, 1, 2]] += 50
    return X


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cuts", [(2,), (1.5, 2.5)])
@pytest.mark.parametrize("model", [SVC(kernel="linear"), SVC(gamma=0.1), LinearSVC(loss="hinge")], ids=repr)
def test_labels_and_rankings_survive_a_shuffle_and_another_backend(model, cuts, seed):
    X, y = binary_features(seed, cuts)
    first, order = clone(model).fit(X, y), np.random.default_rng(1).permutation(len(y))
    for backend in "auto", "clarabel":
        other = clone(model).set_params(backend=backend).fit(X[order], y[order])
        assert (other.predict(X) == first.predict(X)).all()
        ranks = [np.unique(each.decision_function(X), return_inverse=True)[1] for each in (first, other)]
        assert (ranks[0] == ranks[1]).all()


def test_a_row_on_the_boundary_gets_the_class_that_libsvm_or_liblinear_gives_it():
    X, y, middle = [[0.1], [0.7]], ["a", "b"], [[0.4]]
    model = SVC(kernel="linear", C=100).fit(X, y)
    assert model.decision_function([*X, *middle]).tolist() == [-1, 1, 0]
    assert model.predict(middle) == ["b"]
    assert LinearSVC().fit([[-0.3], [0.3]], y).predict([[0.0]]) == ["a"]


def test_a_tiny_c_keeps_the_ranking():
    X = np.random.default_rng(0).normal(size=(41, 2))
    model = SVC(kernel="linear", C=1e-10).fit(X, X[:, 0] > 0.3)
    assert (np.argsort(model.decision_function(X)) == np.argsort(X @ model.coef_[0])).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_search_agrees_with_grid_search_on_tied_scores(seed):
    X, y = binary_features(seed, (2,))
    ours = SVCCV(scoring="roc_auc", Cs=[0.1, 1, 10], gammas=[0.1]).fit(X, y)
    theirs = GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [0.1]}, scoring="roc_auc").fit(X, y)
    assert ours.best_params_ == theirs.best_params_
    assert (ours.cv_results_["mean_test_score"] == theirs.cv_results_["mean_test_score"]).all()


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
def test_isolated_rows_are_outliers(form):
    X, model = with_three_far_rows(), OneClassSVM(nu=0.01)
    if form == "precomputed":
        X, model.kernel = rbf_kernel(X, gamma=0.05), form
    X = sparse.csr_array(X) if form == "sparse" else X
    labels = model.fit_predict(X)
    assert (labels[:3] == -1).all()
    assert (labels == -1).sum() == 10
    assert set(np.argsort(-model.alpha_)[:10]) == set(np.flatnonzero(labels == -1))
    assert (pickle.loads(pickle.dumps(model)).predict(X[:20]) == labels[:20]).all()
    assert ((model.score_samples(X) < model.offset_) == (labels == -1)).all()


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_copies_are_flagged_together_and_within_nu(kernel):
    X = np.random.default_rng(0).poisson(1, (2000, 2)) + 1.0
    labels = OneClassSVM(nu=0.05, kernel=kernel).fit_predict(X)
    assert np.mean(labels == -1) <= 0.05
    rows, first, counts = np.unique(X, axis=0, return_index=True, return_counts=True)
    gamma = 1 / (2 * X.var())
    merged = OneClassSVM(nu=0.05, kernel=kernel, gamma=gamma, backend="clarabel").fit(rows, None, counts)
    assert (merged.predict(X) == labels).all()
    assert (merged.predict(rows) == labels[first]).all()


def test_the_outliers_do_not_depend_on_the_features_unit():
    X = np.random.default_rng(0).normal(size=(100, 4)) + 5
    labels = [OneClassSVM(kernel="linear", nu=0.105).fit_predict(X * unit) for unit in (1, 1e-7, 1e7)]
    assert (labels[0] == -1).sum() == 10
    assert (labels[0] == labels[1]).all()
    assert (labels[0] == labels[2]).all()


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_a_one_class_model_of_rows_around_the_origin_has_one_answer(kernel):
    X = np.random.default_rng(0).normal(size=(100, 2))
    with pytest.warns(UserWarning, match="w is zero"):
        model = OneClassSVM(kernel=kernel).fit(X - X.mean(axis=0))
    assert not model.decision_function(X).any()
    assert (model.predict(X) == 1).all()
    assert kernel == "poly" or not model.coef_.any()
