"""A kernel function gets the rows as the user gave them, and gives the model of the same matrix, precomputed."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

import dualsvm
from dualsvm import SVC, SVCCV, InputError, audit, c_path, compare, kkt_table, leave_one_out

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(45, 3))
Y = np.digitize(POINTS[:, 0] + RANDOM.normal(size=45) / 2, [-0.5, 0.5])
K, EVERY = rbf_kernel(POINTS), np.arange(45)

FORMS = {  # The rows in some form, and the way back to their numbers.
    "strings": ([f"row {row}" for row in EVERY], lambda A: [int(text[4:]) for text in A]),
    "graphs": (tuple({"id": row} for row in EVERY), lambda A: [graph["id"] for graph in A]),
    "ragged": ([[row] * (1 + row % 3) for row in EVERY], lambda A: [row[0] for row in A]),
    "flat integers": (EVERY.tolist(), list),
    "column of indices": (EVERY[:, None], lambda A: A[:, 0]),
    "NaN": (np.column_stack([EVERY, EVERY * np.nan]), lambda A: A[:, 0].astype(int)),
    "images": (EVERY[:, None, None] * np.ones((2, 2), np.uint8), lambda A: A[:, 1, 1]),
    "frame": (pd.DataFrame({"id": EVERY, "text": "a"}, index=EVERY[::-1]), lambda A: A["id"]),
    "series": (pd.Series(EVERY, index=EVERY[::-1]), lambda A: A.to_numpy()),
    "sparse": (sparse.csr_matrix(EVERY[:, None]), lambda A: A.toarray()[:, 0]),
}


class Lookup:
    def __init__(self, form):
        self.form = form

    def __call__(self, left, right):
        X, numbers = FORMS[self.form]
        assert type(left) is type(right) is type(X)
        assert getattr(left, "dtype", None) == getattr(X, "dtype", None)
        return K[np.ix_(numbers(left), numbers(right))]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["SVC", "NuSVR", "OneClassSVM"])
def test_rows_arrive_as_given(form, name):
    X, weight = FORMS[form][0], EVERY % 4
    method = "predict" if name == "NuSVR" else "decision_function"
    model = getattr(dualsvm, name)(kernel=Lookup(form)).fit(X, Y, sample_weight=weight)
    expected = getattr(getattr(dualsvm, name)(kernel="precomputed").fit(K, Y, weight), method)(K)
    assert_allclose(getattr(pickle.loads(pickle.dumps(model)), method)(X), expected, atol=1e-9)
    assert_allclose(getattr(model, method)(X[:1]), expected[:1], atol=1e-9)
    assert type(model.support_vectors_) is type(X)
    assert list(FORMS[form][1](model.support_vectors_)) == list(model.support_)


@pytest.mark.parametrize("form", ["strings", "frame"])
def test_every_tool_takes_such_rows(form):
    X, model = FORMS[form][0], SVC(kernel=Lookup(form), probability=True)
    twin = SVC(kernel="precomputed", probability=True).fit(K, Y)
    assert compare(model, X, Y, ["clarabel", "osqp"]).verdict == "agree"
    assert_allclose(model.fit(X, Y).predict_proba(X), twin.predict_proba(K), atol=1e-8)
    assert audit(model, X, Y).certified
    assert_allclose(kkt_table(model, X, Y).margin, kkt_table(twin, K, Y).margin, atol=1e-9)
    assert_allclose(c_path(model, X, Y, [1])[0].intercept_, twin.intercept_, atol=1e-9)
    assert_allclose(leave_one_out(model, X, Y).decision, leave_one_out(twin, K, Y).decision, atol=1e-8)
    grid = GridSearchCV(SVC(kernel=Lookup(form)), {"C": [0.1, 1, 100]}, cv=3).fit(X, Y)
    search = SVCCV(kernel=Lookup(form), Cs=[0.1, 1, 100], cv=3).fit(X, Y)
    assert_allclose(search.cv_results_["mean_test_score"], grid.cv_results_["mean_test_score"])


def test_nested_lists_of_numbers_are_an_array():
    model = SVC(kernel=lambda A, B: A @ B.T).fit(POINTS.tolist(), Y)
    assert model.score(POINTS.tolist(), Y) == SVC(kernel="linear").fit(POINTS, Y).score(POINTS, Y)


def test_a_frames_columns_are_checked_and_then_forgotten():
    frame = FORMS["frame"][0]
    model = SVC(kernel=Lookup("frame")).fit(frame, Y)
    with pytest.raises(InputError, match="feature names should match"):
        model.predict(frame.rename(columns={"text": "other"}))
    model.set_params(kernel=Lookup("strings")).fit(FORMS["strings"][0], Y)
    assert not hasattr(model, "feature_names_in_")
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    ("X", "message"),
    [("one text", "Got str"), (iter("ab"), "must be a list"), ([], "0 samples"), (["a"], "inconsistent")],
)
def test_what_holds_no_row_for_each_target_is_refused(X, message):
    with pytest.raises(InputError, match=message):
        SVC(kernel=Lookup("strings")).fit(X, [0, 1])
