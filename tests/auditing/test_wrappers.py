"""SVMs inside scikit-learn's meta-estimators."""

from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from dualsvm import InputError, audit

X, y = load_iris(return_X_y=True)
X, y = X[::3], np.array(["p", "q", "r"])[y[::3]]
SCALED = make_pipeline(StandardScaler(), SVC())


@pytest.mark.parametrize(
    ("model", "problems"),
    [
        (GridSearchCV(SCALED, {"svc__C": [1, 2]}, cv=2), 3),
        (OneVsRestClassifier(SCALED), 3),
        (OneVsOneClassifier(SVC()), 3),
        (CalibratedClassifierCV(SCALED, cv=2), 6),
        (CalibratedClassifierCV(SVC(), cv=2, ensemble=False), 3),
        (CalibratedClassifierCV(FrozenEstimator(SVC().fit(X, y))), 3),
        (
            CalibratedClassifierCV(
                OneVsRestClassifier(SVC()), cv=StratifiedKFold(2, shuffle=True, random_state=0)
            ),
            6,
        ),
    ],
)
def test_every_svm_inside_is_judged(model, problems):
    result = audit(model.fit(X, y), X, y)
    assert (result.certified, result.problems) == (True, problems)
    assert audit(model, X, y, C=0.1).failed == problems


def test_the_faulty_part_is_named():
    weight = np.arange(50) % 2 + 1
    model = CalibratedClassifierCV(SVC(kernel="linear"), cv=3).fit(X, y, sample_weight=weight)
    model.calibrated_classifiers_[1].estimator.intercept_[2] += 0.5
    result = audit(model, X, y, weight)
    assert (result.part, result.classes, result.failed) == ("fold 2", ("q", "r"), 1)


def test_weights_that_reach_only_the_calibration_are_not_held_against_the_svm():
    weight = np.arange(50) % 2 + 1
    with pytest.warns(UserWarning, match="only be used for the calibration"):
        model = CalibratedClassifierCV(SCALED, cv=2).fit(X, y, sample_weight=weight)
    assert audit(model, X, y, weight).certified


def test_labels_that_are_constant_have_no_svm():
    flags = np.column_stack([y == "p", X[:, 1] > 3, np.ones(50)]).astype(int)
    with pytest.warns(UserWarning, match="all training examples"):
        model = OneVsRestClassifier(SVC()).fit(X, flags)
    assert audit(model, X, flags).problems == 2


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (GridSearchCV(SVC(), {"C": [1]}, cv=2, refit=False), "refit=True"),
        (CalibratedClassifierCV(SVC(), cv=StratifiedKFold(2, shuffle=True)), "random_state"),
    ],
)
def test_it_says_what_it_needs(model, words):
    with pytest.raises(InputError, match=words):
        audit(model.fit(X, y), X, y)


def test_junit(cli, table, tmp_path):
    assert cli("fit d.csv -o <m>.json").code == 0
    for more, failures in (("", 0), ("-C 0.01", 1)):
        assert cli(f"audit <m>.json d.csv --junit a.xml {more}").code == failures
        (case,) = ElementTree.parse(tmp_path / "a.xml").iter("testcase")
        assert (case.get("name"), len(case)) == ("<m>.json on d.csv", failures)
    assert cli("audit <m>.json d.csv --junit d.csv").code == 2
