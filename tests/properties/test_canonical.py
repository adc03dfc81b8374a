"""What a user sees depends on neither the order of the rows nor the backend: labels, rankings, outliers, a choice.

The data is full of exact ties: integer or binary features, and copies of rows. ``DUALSVM_CASES=5000`` runs that many
cases. A case depends on its number alone.
"""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import dualsvm
from dualsvm import SVC, SVCCV, SVR, InputError, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::sklearn.exceptions.ConvergenceWarning")

MODELS = [SVC, OneClassSVM, LinearSVC, NuSVC, SVC, SVR, NuSVR, OneClassSVM, LinearSVR, SVCCV]
BACKENDS = sorted({"clarabel", "osqp", "scs", "smo", "ipm", "dcd", "alm"} & {*dualsvm.available_backends()})
CASES = int(os.environ.get("DUALSVM_CASES", 50))


def data(random, kind):
    """Rows, their targets, and new rows of the same kind."""
    shape, style = (random.integers(12, 90), random.integers(1, 6)), random.integers(3)
    draw = [
        lambda: random.integers(2, size=shape) * 1.0,
        lambda: random.poisson(1.5, shape) * 1.0,
        lambda: random.normal(size=shape)[random.integers(shape[0] // 2, size=shape[0])],
    ][style]
    X = draw()
    y = X.sum(axis=1) + random.normal(size=len(X))
    if kind in (SVR, NuSVR, LinearSVR):
        return X, np.round(y) if random.random() < 0.5 else y, draw()
    cuts = [0.5] if kind is SVCCV else [[0.5], [0.7], [1 / 3, 2 / 3]][random.integers(3)]
    return X, np.digitize(y, np.quantile(y, cuts)), draw()


def model_of(random, kind):
    choices = {
        "kernel": ["linear", "linear", "rbf", "rbf", "poly"],
        "gamma": [0.1, 0.5, 1.0],
        "degree": [2],
        "coef0": [1.0],
        "C": [0.01, 0.1, 1.0, 1.0, 10.0],
        "nu": [0.5, 0.55] if kind is NuSVC else [0.05, 0.2, 0.5],
        "epsilon": [0.0, 0.1, 0.5],
        "loss": ["hinge", "squared_hinge"] if kind is LinearSVC else ["epsilon_insensitive"],
        "decision_function_shape": ["ovo"],
    }
    known = kind().get_params()
    model = kind(
        **{name: each[random.integers(len(each))] for name, each in choices.items() if name in known}
    )
    if kind is LinearSVC and model.loss != "hinge":
        model.set_params(**[{}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}][random.integers(3)])
    return model


def another_backend(random, model):
    usable = BACKENDS if model.kernel == "linear" else sorted({*BACKENDS} - {"ipm", "dcd", "alm"})
    if getattr(model, "penalty", "l2") != "l2" or getattr(model, "multi_class", "ovr") != "ovr":
        usable = ["alm", "clarabel", "scs"]
    return ["auto", *usable][random.integers(len(usable) + 1)]


def ranks(scores):
    return [np.unique(column, return_inverse=True)[1] for column in scores.reshape(len(scores), -1).T]


@pytest.mark.parametrize("number", [k for k in range(CASES) if MODELS[k % len(MODELS)] is not SVCCV])
def test_labels_rankings_and_outliers(number):
    random, kind = np.random.default_rng(number), MODELS[number % len(MODELS)]
    (X, y, new), model = data(random, kind), model_of(random, kind)
    order, rows = random.permutation(len(X)), np.vstack([X, new])
    other = clone(model).set_params(backend=another_backend(random, model))
    try:
        model.fit(X, y)
    except InputError as error:  # The refusal of a ν must not depend on those things either.
        with pytest.raises(InputError, match=str(error)[:20]):
            other.fit(X[order], y[order])
        return
    other.fit(X[order], y[order])
    assert model.unrefined_ is other.unrefined_ is None, repr(other)
    if kind in (SVR, NuSVR, LinearSVR):
        assert_allclose(other.predict(rows), model.predict(rows), atol=1e-8, err_msg=repr(other))
        return
    assert_array_equal(other.predict(rows), model.predict(rows), repr(other))
    # Equal ranks also mean that the same rows are tied.
    assert_array_equal(ranks(other.decision_function(X)), ranks(model.decision_function(X)), repr(other))


@pytest.mark.parametrize("number", [k for k in range(CASES) if MODELS[k % len(MODELS)] is SVCCV])
def test_the_choice_of_a_search(number):
    random = np.random.default_rng(number)
    X, y, _ = data(random, SVCCV)
    kernel, scoring = (
        random.choice(["linear", "rbf"]),
        random.choice(["accuracy", "roc_auc", "average_precision"]),
    )
    fold, order = np.argsort(np.argsort(y, kind="stable")) % 3, random.permutation(len(y))
    grid = {"C": [0.1, 1, 10]} | ({"gamma": [0.1, 1]} if kernel == "rbf" else {})

    def splits(fold):
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)]

    ours = SVCCV(kernel=kernel, scoring=scoring, cv=splits(fold), **{f"{name}s": grid[name] for name in grid})
    backend = another_backend(random, ours) if number % 40 == 9 else "auto"
    peer = GridSearchCV(SVC(kernel=kernel, backend=backend), grid, scoring=scoring, cv=splits(fold[order]))
    ours.fit(X, y)
    peer.fit(X[order], y[order])
    assert_allclose(ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"], atol=1e-12)
    assert ours.best_params_ == peer.best_params_
