"""The decision function and the record, which the fitted attributes are views of."""

import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm

import dualsvm
from dualsvm import SVC, InputError
from dualsvm.constraints import Bounds
from dualsvm.estimators.decision import DecisionFunction
from dualsvm.problem.kernels.functions import RBFKernel

RANDOM = np.random.default_rng(0)
Y = np.arange(48) % 6
X = RANDOM.normal(size=(48, 3)) + Y[:, None]
WIDE = sparse.random(48, 200_000, density=1e-4, format="csr", random_state=RANDOM)


def test_many_pairs_of_many_features_cost_only_their_support_vectors(tmp_path):
    model, theirs = SVC(kernel="linear").fit(WIDE, Y), svm.SVC(kernel="linear", tol=1e-10).fit(WIDE, Y)
    dualsvm.save(model, tmp_path / "model")
    assert len(pickle.dumps(model)) < 100_000  # w would take 24 MB.
    for each in model, dualsvm.load(tmp_path / "model"):
        assert abs(each.coef_ - theirs.coef_).max() < 1e-6
        assert_allclose(each.decision_function(WIDE), theirs.decision_function(WIDE), atol=1e-6)
    dualsvm.export_libsvm(model, tmp_path / "libsvm")
    assert_array_equal(dualsvm.load(tmp_path / "libsvm").predict(WIDE), theirs.predict(WIDE))


@pytest.mark.parametrize("why", ["a far column", "constraints"])
def test_w_is_kept_where_the_support_vectors_do_not_give_it(why, monkeypatch):
    model = SVC(kernel="linear", decision_function_shape="ovo")
    rows = X[:9] * [1, 1, 1e7] if why == "a far column" else X[:9]
    model.set_params(constraints=[Bounds(lower=0)] if why == "constraints" else None)
    expected = model.fit(rows, Y[:9]).decision_function(rows)
    monkeypatch.setattr("dualsvm.estimators.record._FEW_WEIGHTS", 0)
    assert_allclose(model.fit(rows, Y[:9]).decision_function(rows), expected, atol=1e-9)


@pytest.mark.parametrize("count", [6, 40])
@pytest.mark.parametrize("rows", [1, 2000])
def test_few_and_many_rows_score_as_in_scikit_learn(count, rows, monkeypatch):
    y, new = np.arange(48) % count, np.random.default_rng(1).normal(size=(rows, 3)) * 3
    theirs = svm.SVC().fit(X, y)
    model = SVC().fit(X[:2], y[:2])
    model.decision_ = DecisionFunction(
        RBFKernel(theirs._gamma), theirs.intercept_, theirs.dual_coef_, theirs.n_support_,
        theirs.support_vectors_, classes=theirs.classes_,
    )  # fmt: skip
    monkeypatch.setattr("dualsvm.estimators.decision._MOST_SCORES", 900 * len(theirs.intercept_))
    assert_allclose(model.decision_function(new), theirs.decision_function(new), atol=1e-10)
    assert_array_equal(model.predict(new), theirs.predict(new))


def test_setting_an_attribute_changes_this_model_alone():
    model = SVC().fit(X, Y > 2)
    before, decision = model.decision_function(X), model.decision_
    model.intercept_ = model.intercept_ + 1
    assert_allclose(model.decision_function(X), before + 1, atol=1e-12)
    assert_array_equal(decision.scores(X)[:, 0], before)
    with pytest.raises(FrozenInstanceError):
        decision.intercept = 0


def test_a_failed_fit_leaves_no_model():
    model = SVC().fit(X, Y)
    with pytest.raises(InputError):
        model.fit(X, 0 * Y)
    assert not any(hasattr(model, name) for name in ("classes_", "support_", "certificate_"))
