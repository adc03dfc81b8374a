import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from constraints.primal import GROUP, LABEL, TARGET, X, contrast
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dualsvm import SVC, SVR, InputError, c_path
from dualsvm.constraints import Bounds, Linear, Parity

FRAME = pd.DataFrame(X, columns=list("abcd"))


def linear(*constraints):
    return SVC(kernel="linear", constraints=list(constraints))


def test_a_clone_and_a_pickle_keep_their_constraints():
    model = linear(Bounds(lower=np.zeros(4)), Linear({0: 1, 2: 1}, upper=0.5)).fit(X, LABEL)
    for copy in (clone(model), pickle.loads(pickle.dumps(model))):
        assert copy.fit(X, LABEL).coef_ == pytest.approx(model.coef_)
    assert model.coef_[0, [0, 2]].sum() == pytest.approx(0.5)


def test_a_grid_search_chooses_among_constraints():
    grid = {"constraints": [[Bounds(0, 0)], [Bounds(-5, 5)], [Bounds(upper=np.zeros(4))]]}
    search = GridSearchCV(linear(), grid, cv=3, error_score="raise").fit(X, LABEL)
    assert search.best_index_ == 1


@pytest.mark.parametrize(
    ("named", "placed"),
    [
        (Bounds(lower={"b": 0}), Bounds(lower=[None, 0, None, None])),
        (Bounds(upper=pd.Series({"c": 0.1, "a": 0.2})), Bounds(upper=[0.2, np.inf, 0.1, np.inf])),
        (Linear({"b": 1, "a": -1}, lower=0), Linear([-1, 1, 0, 0], lower=0)),
        (Linear(pd.DataFrame({"b": [1], "a": [-1]}), lower=0), Linear([[-1, 1, 0, 0]], lower=0)),
    ],
)
def test_columns_can_be_named(named, placed):
    model = linear(named).fit(FRAME, LABEL)
    assert model.coef_ == pytest.approx(linear(placed).fit(X, LABEL).coef_)
    assert model.shadow_prices_[0].any()


def test_names_follow_their_columns_through_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), linear(Bounds(lower={"b": 0}))).set_output(transform="pandas")
    assert pipeline.fit(FRAME[list("bcda")], LABEL)[-1].coef_[0, 0] == 0


@pytest.mark.parametrize(("kind", "y"), [(SVC, LABEL), (SVR, TARGET)])
@pytest.mark.parametrize("routing", [False, True])
def test_sensitive_reaches_each_fold_through_a_pipeline(kind, y, routing):
    pipeline = make_pipeline(StandardScaler(), kind(constraints=[Parity(0.05)]))
    name = "sensitive" if routing else f"{kind.__name__.lower()}__sensitive"
    kept = {"return_estimator": True, "return_indices": True, "error_score": "raise"}
    with sklearn.config_context(enable_metadata_routing=routing):
        folds = cross_validate(pipeline, X, y, cv=3, params={name: pd.Series(GROUP)}, **kept)
    for model, rows in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        scores = getattr(model, "decision_function", model.predict)(X[rows])
        assert contrast(scores, GROUP[rows]) == pytest.approx(0.05)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_path_equals_separate_fits(kernel):
    model = SVC(kernel=kernel, constraints=[Parity(0.05)])
    for each in c_path(model, X, LABEL, [0.01, 1, 100], sensitive=GROUP):
        alone = clone(each).fit(X, LABEL, sensitive=GROUP)
        assert each.decision_function(X) == pytest.approx(alone.decision_function(X), abs=1e-8)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_weights_equal_repetition(kernel):
    model, times = SVC(kernel=kernel, constraints=[Parity(0.05)]), np.arange(60) % 3
    rows = np.repeat(np.arange(60), times)
    weighted = clone(model).fit(X, LABEL, times, sensitive=GROUP).decision_function(X)
    assert weighted == pytest.approx(
        model.fit(X[rows], LABEL[rows], sensitive=GROUP[rows]).decision_function(X)
    )


@pytest.mark.parametrize(
    ("model", "y", "sensitive", "message"),
    [
        (SVC(constraints=[Bounds(lower=0)]), LABEL, None, "only kernel='linear'"),
        (linear(Bounds(lower=[0, 0])), LABEL, None, "4 numbers"),
        (linear(Bounds(lower=np.nan)), LABEL, None, "one number"),
        (linear(Bounds(lower={"e": 0})), LABEL, None, "The columns are a, b, c, d"),
        (linear(Linear([[1, 2]], lower=0)), LABEL, None, "4 numbers"),
        (linear(Linear([1, np.inf, 0, 0], lower=0)), LABEL, None, "finite"),
        (linear("w >= 0"), LABEL, None, "list of Bounds"),
        (linear(Parity(-1)), LABEL, GROUP, "at least 0"),
        (linear(Parity(1)), LABEL, None, "sensitive=s"),
        (linear(Parity(1)), LABEL, np.where(GROUP, 1, np.nan), "none missing"),
        (linear(Parity(1)), LABEL, X[:, 0], "the limit is 20"),
        (linear(Parity(1)), LABEL, pd.array([None, *GROUP[1:]], dtype="boolean"), "True or False"),
        (linear(Parity(1)), LABEL, np.ones(60), "same on every row"),
        (linear(Parity(1)), np.arange(60) % 3, GROUP, "3 classes"),
    ],
)
def test_a_slip_is_named(model, y, sensitive, message):
    with pytest.raises(InputError, match=message):
        model.fit(FRAME, y, sensitive=sensitive)


def test_groups_without_parity_are_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="no effect without a Parity"):
        free = SVC().fit(X, LABEL, sensitive=GROUP)
    unlimited = SVC(constraints=[Parity(np.inf)]).fit(X, LABEL, sensitive=GROUP)
    assert unlimited.decision_function(X) == pytest.approx(free.decision_function(X), abs=1e-9)
