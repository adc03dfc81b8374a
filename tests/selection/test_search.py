"""The search against GridSearchCV over the plain estimators, which fits every candidate on every fold afresh."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dualsvm import SVC, SVCCV, SVR, SVRCV, InputError
from dualsvm.constraints import Bounds, Parity

pytestmark = pytest.mark.filterwarnings("ignore:The best score is on the edge")

RANDOM = np.random.default_rng(0)
X, THREE = make_classification(
    60, 5, n_informative=4, n_redundant=0, n_classes=3, weights=[0.5, 0.3], random_state=0
)
TWO, TARGET = (
    np.where(THREE == 0, "no", "yes"),
    np.sin(X[:, 0]) + 0.3 * X[:, 1] + 0.1 * RANDOM.normal(size=60),
)
WEIGHT = RANDOM.choice([0, 0.5, 1, 3], 60)
WIDE = np.hstack([X, 0.1 * RANDOM.normal(size=(60, 100))]) + 5
FRAME = pd.DataFrame(X, columns=list("abcde"))
LACKS_A_CLASS = [(np.flatnonzero(THREE < 2), np.arange(0, 60, 2)), (RANDOM.choice(40, 50), np.arange(40, 60))]


def inspects(model, X, y):
    return model.decision_function(X[["a", "b", "c", "d", "e"]]).sum() + model.support_.sum() + model.C


CASES = {
    "two classes": ({}, X, TWO, {}),
    "weights": ({"class_weight": "balanced", "gammas": ["scale", 0.1]}, X, THREE, {"sample_weight": WEIGHT}),
    "absent class, repeated rows": ({"cv": LACKS_A_CLASS}, X, THREE, {}),
    "groups": ({"cv": GroupKFold(3), "scoring": "f1_macro"}, X, THREE, {"groups": np.arange(60) % 7}),
    "auc": ({"scoring": "roc_auc", "n_jobs": 1}, sparse.csr_matrix(X), TWO, {"sample_weight": WEIGHT}),
    "log loss": ({"scoring": "neg_log_loss", "probability": True, "gammas": [0.1]}, X, THREE, {}),
    "function": ({"scoring": inspects}, FRAME, TWO, {}),
    "wide": ({"n_jobs": 2}, WIDE, THREE, {}),
    "shared distances": ({"epsilons": [0.1]}, WIDE, TARGET, {}),
    "shared products": ({"epsilons": [0.1], "kernel": "poly", "degree": 2}, WIDE - 5, TARGET, {}),
    "linear": ({"kernel": "linear", "gammas": None}, X, THREE, {}),
    "precomputed": ({"kernel": "precomputed", "gammas": None}, rbf_kernel(X), THREE, {}),
    "own kernel": ({"kernel": rbf_kernel, "gammas": None}, FRAME, TWO, {}),
    "bounds": ({"kernel": "linear", "gammas": None, "constraints": [Bounds(lower={"a": 0})]}, FRAME, TWO, {}),
    "parity": ({"gammas": [0.1], "constraints": [Parity(0.01)]}, X, TWO, {"sensitive": X[:, 0] > 0}),
    "regression": ({"epsilons": [0.05, 0.3]}, X, TARGET, {"sample_weight": WEIGHT}),
    "absolute error": ({"epsilons": [0.1], "scoring": "neg_mean_absolute_error"}, X, TARGET, {}),
}


def assert_like_grid_search(options, X, y, fit):
    search = (SVRCV if "epsilons" in options else SVCCV)(
        **{"Cs": [10, 0.3], "gammas": [0.05, 0.4], "cv": 3} | options
    )
    given = search.get_params()
    grid = {name: values for name in ("C", "gamma", "epsilon") if (values := given.pop(f"{name}s", None))}
    own = {name: given.pop(name) for name in ("cv", "scoring", "n_jobs")} | {"n_jobs": None}
    theirs = GridSearchCV((SVR if "epsilon" in grid else SVC)(**given), grid, **own).fit(X, y, **fit)
    ours = search.fit(X, y, **fit)
    assert set(ours.cv_results_) == {*theirs.cv_results_, "uncertified"}
    for key in (key for key in theirs.cv_results_ if key.endswith("test_score")):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-7, err_msg=key)
    assert (ours.cv_results_["params"], ours.best_params_) == (
        theirs.cv_results_["params"],
        theirs.best_params_,
    )
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@pytest.mark.parametrize("name", CASES)
def test_scores_are_those_of_grid_search(name):
    assert_like_grid_search(*CASES[name])


def test_a_kernel_past_the_cache_is_never_stored(monkeypatch):
    monkeypatch.setattr("dualsvm._util.tuning.WHOLE_VARIABLES", 50)
    monkeypatch.setattr("dualsvm.problem.kernels.operators.KernelOperator.stored", None)
    assert_like_grid_search({"cache_size": 0.001}, X, THREE, {})


@pytest.mark.parametrize(("search", "model", "own"), [(SVCCV, SVC, {"C"}), (SVRCV, SVR, {"C", "epsilon"})])
def test_the_models_other_parameters_are_all_there(search, model, own):
    theirs = {name: value for name, value in model().get_params().items() if name not in {*own, "gamma"}}
    assert theirs.items() <= search().get_params().items()


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_the_default_grid_follows_the_units(kernel):
    plain, scaled = (SVRCV(kernel=kernel, Cs=3, cv=2).fit(X * a, TARGET * b) for a, b in [(1, 1), (1000, 50)])
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (plain, scaled)), atol=1e-6)


def test_only_a_best_value_on_the_edge_warns(recwarn):
    search = SVRCV(Cs=[1], gammas=[1e-5, 0.1, 100], epsilons=[0.1]).fit(X, TARGET)
    assert (search.gamma_, len(recwarn)) == (0.1, 0)
    with pytest.warns(UserWarning, match="C = 0.01 is the greatest"):
        search.set_params(Cs=[0.001, 0.01]).fit(X, TARGET)


def test_bad_fits_warn():
    with pytest.warns(FitFailedWarning, match="2 of 4 fits failed"):
        search = SVCCV(kernel="linear", Cs=[np.inf, 1], cv=2).fit(X[:, :1], TWO)
    assert (search.C_, search.cv_results_["rank_test_score"].tolist()) == (1, [2, 1])
    with pytest.warns(ConvergenceWarning) as caught:
        search = SVCCV(Cs=[100], gammas=[0.1], cv=2, max_iter=1, backend="osqp").fit(X, TWO)
    assert "2 of the search's 2 fits are not certified" in str(caught[0].message)
    assert search.cv_results_["uncertified"].tolist() == [2]


@pytest.mark.parametrize(
    ("options", "fit", "message"),
    [
        ({"cv": 20}, {}, r"class 2 has fewer rows \(1\d\) than there are folds \(20\)"),
        ({"cv": "all"}, {}, "cv must be"),
        ({"cv": []}, {}, "no splits"),
        ({"cv": [(np.flatnonzero(THREE == 0), [1])]}, {}, "split 0 cannot be fitted.*two classes"),
        ({}, {"groups": THREE}, r"fewer groups \(3\) than folds \(5\)"),
        ({"Cs": []}, {}, "Cs is empty"),
        ({"Cs": [1, -1]}, {}, "'C' parameter must be"),
        ({"gammas": 0.1}, {}, r"such as \[0.1\]"),
        ({"gammas": [1], "kernel": "linear"}, {}, "no use for gammas"),
        ({"scoring": "acuracy"}, {}, "Did you mean 'accuracy'"),
        ({"scoring": ["accuracy"]}, {}, "one scorer's name"),
        ({"scoring": "f1"}, {}, "does not suit this target"),
        ({"scoring": "neg_log_loss"}, {}, "probability=True"),
        ({"scoring": "neg_log_loss", "probability": True, "cv": "loo"}, {}, "no probabilities"),
    ],
)
def test_bad_input_is_refused_before_any_solve(options, fit, message, monkeypatch):
    monkeypatch.setattr("dualsvm.estimators.fitting.solve_next", None)
    with pytest.raises(InputError, match=message):
        SVCCV(**options).fit(X, THREE, **fit)


def test_loo_is_a_fold_for_each_row():
    search = SVCCV(Cs=[0.5, 5], gammas=[0.2], cv="loo").fit(X, THREE)
    refits = [cross_val_score(SVC(C=C, gamma=0.2), X, THREE, cv=KFold(60)).mean() for C in (0.5, 5)]
    assert search.cv_results_["mean_test_score"].tolist() == pytest.approx(refits)


@pytest.mark.parametrize("cv", [5, "loo", GroupKFold(4)])
def test_groups_keep_a_subjects_rows_on_one_side(cv):
    random = np.random.default_rng(1)
    subject = np.arange(20).repeat(5)
    rows, y = random.normal(size=(20, 8))[subject] + 0.01 * random.normal(size=(100, 8)), subject % 2
    leaky = SVCCV(Cs=[10], gammas=[0.2], cv=KFold(5, shuffle=True, random_state=0)).fit(rows, y)
    assert leaky.best_score_ == 1
    assert SVCCV(Cs=[10], gammas=[0.2], cv=cv).fit(rows, y, groups=subject).best_score_ < 0.75


@pytest.mark.parametrize("cv", [GroupKFold(3), KFold(3)])
def test_groups_are_routed_as_to_grid_search(cv):
    arguments = {"X": X, "y": TWO, "cv": GroupKFold(2), "params": {"groups": np.arange(60) % 9}}
    with sklearn.config_context(enable_metadata_routing=True):
        ours = cross_validate(SVCCV(Cs=[0.1, 10], gammas=[0.1], cv=cv), **arguments)
        theirs = cross_validate(GridSearchCV(SVC(gamma=0.1), {"C": [0.1, 10]}, cv=cv), **arguments)
    assert ours["test_score"].tolist() == theirs["test_score"].tolist()


def test_a_scorer_that_fails_costs_only_its_candidate():
    def scorer(model, X, y):
        if model.C > 1:
            raise ValueError("too large")
        return model.score(X, y)

    with pytest.warns(UserWarning, match="Scoring failed for 2 of 4 fits.*too large"):
        search = SVCCV(Cs=[10, 1], gammas=[0.1], cv=2, scoring=scorer).fit(X, TWO)
    assert search.C_ == 1
    assert search.cv_results_["rank_test_score"].tolist() == [2, 1]
    with pytest.warns(UserWarning, match="Scoring failed for 2 of 2"):
        assert np.isnan(search.set_params(Cs=[10]).fit(X, TWO).best_score_)


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
def test_candidates_with_the_same_optimum_tie(backend):
    search = SVRCV(Cs=[3e3, 1e3, 1e4], gammas=[1], epsilons=[0.1], cv=2, backend=backend).fit(X, TARGET)
    assert search.cv_results_["rank_test_score"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("first_column", [1, 1e6])
def test_a_linear_search_on_far_more_features_than_rows(first_column):
    wide = np.random.default_rng(0).normal(size=(60, 400)) + 0.2 * THREE[:, None]
    wide[:, 0] *= first_column
    options = {"cv": 3, "scoring": "neg_mean_squared_error"}
    search = SVRCV(kernel="linear", Cs=[1e-3, 1], epsilons=[0.1], **options).fit(wide, TARGET)
    expected = GridSearchCV(SVR(kernel="linear"), {"C": [1e-3, 1]}, **options).fit(wide, TARGET)
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (search, expected)), 1e-6)
    np.testing.assert_allclose(search.coef_, expected.best_estimator_.coef_)


def test_in_a_pipeline_a_pickle_and_a_frame(capsys):
    pipeline = make_pipeline(StandardScaler(), SVCCV(Cs=2, gammas=2, cv=2, verbose=True))
    fitted = pickle.loads(pickle.dumps(clone(pipeline).fit(FRAME, TWO)))
    plain = make_pipeline(StandardScaler(), SVC(C=fitted[-1].C_, gamma=fitted[-1].gamma_)).fit(FRAME, TWO)
    np.testing.assert_allclose(fitted.decision_function(FRAME), plain.decision_function(FRAME))
    assert len(pd.DataFrame(fitted[-1].cv_results_)) == 4
    assert "C 0.0625, gamma" in capsys.readouterr().err
