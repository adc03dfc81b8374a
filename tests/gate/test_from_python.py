"""Pipelines, scikit-learn's estimators, and baselines of data that is in no file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler

from dualsvm import SVC, InputError, audit, compare
from dualsvm.report.formats import page
from dualsvm.testing import assert_backends_agree, assert_matches_baseline

TWO = ["clarabel", "scs"]
ROWS, LABELS = [[0, 0], [1, 0], [1, 1], [3, 0], [3, 1], [4, 2.5]], list("aaabbb")


@pytest.mark.parametrize(
    "last",
    [
        svm.SVC(kernel="linear", C=0.3, tol=1e-10),
        svm.LinearSVC(intercept_scaling=3, tol=1e-10),
        SVC(kernel="linear"),
    ],
    ids=["SVC", "LinearSVC", "own"],
)
def test_a_pipeline_poses_the_problem_that_it_would_fit(overlap, last):
    pipeline, weight = make_pipeline(MinMaxScaler(), last), np.arange(100) % 3 + 1.0
    given = {f"{pipeline.steps[1][0]}__sample_weight": weight}
    report = assert_backends_agree(pipeline, *overlap, TWO, **given)
    assert not hasattr(pipeline[0], "scale_")
    pipeline.fit(*overlap, **given)
    row = report.to_dict()["problems"][0]["backends"]["scs"]
    assert [*row["w"], row["b"]] == pytest.approx([*last.coef_[0], *last.intercept_], rel=1e-4)
    assert "Decision boundary" in page(report)


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (GridSearchCV(SVC(), {}), "no best_estimator_"),
        (make_pipeline(StandardScaler(), Ridge()), "Got Ridge"),
    ],
)
def test_what_poses_no_such_problem_is_refused(estimator, words):
    with pytest.raises(InputError, match=words):
        compare(estimator, ROWS, LABELS)


def test_a_baseline_is_written_only_on_request_and_only_if_the_backends_agree(tmp_path, substitute, lie):
    substitute("wrong", lie)
    with pytest.raises(AssertionError, match="no baseline"):
        assert_matches_baseline(SVC(), ROWS, LABELS, tmp_path / "b.json")
    with pytest.raises(AssertionError, match="Nothing was recorded"):
        assert_matches_baseline(SVC(), ROWS, LABELS, tmp_path / "b.json", True, backends=["scs", "wrong"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.csr_array])
def test_the_stored_sample_matches_the_same_values_in_any_container(form):
    path = Path(__file__).with_name("baseline-1-in-memory.json")
    assert json.loads(path.read_text())["cases"][0]["problems"][0]["answer"]["b"] == -2
    assert assert_matches_baseline(SVC(kernel="linear"), form(ROWS), pd.Series(LABELS), path).label == "pass"


def test_each_kind_of_change_is_named(cli, tmp_path):
    def pipeline(scaler=StandardScaler, **parameters):
        columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder=scaler())
        return make_pipeline(columns, svm.SVC(**parameters))

    frame, path = pd.DataFrame(ROWS, columns=["u", "v"]).assign(town=[*"xyxyx", None]), tmp_path / "b.json"
    assert_matches_baseline(pipeline(), frame, LABELS, path, update=True, backends=TWO)
    assert_matches_baseline(pipeline(), frame, LABELS, path, max_iterations=1)
    for words, model, X, more in [
        ("C 1.0 → 2", pipeline(C=2), frame, {}),
        ("objective", pipeline(MinMaxScaler), frame, {}),
        ("changed data", pipeline(), frame.replace({"y": "z"}), {}),
        ("changed data", pipeline(), frame, {"sample_weight": np.arange(6)}),
    ]:
        with pytest.raises(AssertionError, match=words):
            assert_matches_baseline(model, X, LABELS, path, **more)
    assert "assert_matches_baseline" in cli("check b.json").err


def test_update_replaces_no_other_file(table):
    with pytest.raises(InputError, match="not valid JSON"):
        assert_matches_baseline(SVC(), ROWS, LABELS, table, update=True)


@pytest.mark.parametrize("change", [{"tol": 5}, {"max_iter": 2}])
def test_the_gate_audits_scikit_learns_own_fit(overlap, tmp_path, change):
    def pipeline(**parameters):
        return make_pipeline(StandardScaler(), svm.SVC(C=10, **parameters))

    path = tmp_path / "b.json"
    assert_matches_baseline(pipeline(), *overlap, path, update=True, backends=TWO)
    with pytest.raises(AssertionError, match=r"audit changed"):
        assert_matches_baseline(pipeline(**change), *overlap, path)
    with pytest.raises(AssertionError, match=r"Nothing was recorded: scikit-learn's own fit"):
        assert_matches_baseline(pipeline(**change), *overlap, path, update=True, backends=TWO)


def test_a_looser_audit_is_recorded(overlap, tmp_path):
    model, path = svm.SVC(C=10, tol=1.9), tmp_path / "b.json"
    assert not audit(model.fit(*overlap), *overlap)
    assert_matches_baseline(model, *overlap, path, update=True, audit_tol=0.5, backends=TWO)
    assert assert_matches_baseline(model, *overlap, path).ok


def test_a_transformers_rounding_is_not_laid_on_the_solvers(overlap, tmp_path):
    def pipeline(kind):
        return make_pipeline(FunctionTransformer(lambda X: (X / 3).astype(kind).astype(float)), SVC(C=100))

    assert_matches_baseline(pipeline(float), *overlap, tmp_path / "b.json", update=True, backends=TWO)
    with pytest.raises(AssertionError) as failure:
        assert_matches_baseline(pipeline(np.float32), *overlap, tmp_path / "b.json")
    text = " ".join(str(failure.value).split())
    assert all(words in text for words in ("the SVM's input changed", "moved by"))
    assert "clarabel" not in text
