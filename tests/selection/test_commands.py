"""``fit --cv`` and ``influence``, against scikit-learn's pipelines."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

from dualsvm import SVC, SVRCV, load
from dualsvm.cli import COMMANDS, build_app

APP = build_app(COMMANDS)
X = np.random.default_rng(0).normal(size=(30, 2)) * [1, 3]
Y = np.where((X[:, 1] > 0) ^ (np.arange(30) == X[:, 1].argmax()), "[red]up", "down")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=["a", "b"]).assign(kind=Y).to_csv("t.csv", index=False)


def run(line, code=0):
    result = CliRunner().invoke(APP, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def candidates(line):
    return json.loads(run(f"fit t.csv {line} -o m --json").stdout)["cv"]["candidates"]


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_loo_with_a_scorer(scale):
    for each in candidates(f"--cv loo --scoring roc_auc -C 1 -C 30 --kernel rbf --gamma 0.5 --scale {scale}"):
        scaler = StandardScaler() if scale == "standard" else None
        theirs = make_pipeline(scaler, svm.SVC(**each["params"], tol=1e-9))
        decisions = cross_val_predict(theirs, X, Y, cv=LeaveOneOut(), method="decision_function")
        assert each["scores"] == pytest.approx([roc_auc_score(Y, decisions)])


@pytest.mark.parametrize("scoring", ["f1", "recall", "average_precision"])
@pytest.mark.parametrize("labels", [(1, 2), ("no", "yes")])
def test_a_scorer_of_one_class_is_of_the_positive_one(scoring, labels):
    is_positive, folds = X[:, 0] ** 2 + X[:, 1] > 2, StratifiedKFold(3, shuffle=True, random_state=0)
    pd.DataFrame(X, columns=["a", "b"]).assign(kind=np.take(labels, is_positive)).to_csv("t.csv", index=False)
    expected = cross_val_score(svm.SVC(kernel="linear", tol=1e-9), X, is_positive, cv=folds, scoring=scoring)
    assert candidates(f"--cv 3 -C 1 --scoring {scoring}")[0]["scores"] == pytest.approx(expected)


def test_a_linear_model():
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    for each in candidates("--model linear-svc --cv 3 -C 0.001 -C 1"):
        assert each["scores"] == pytest.approx(
            cross_val_score(svm.LinearSVC(**each["params"]), X, Y, cv=folds)
        )


def test_probabilities_are_scored_and_stored():
    (only,) = candidates("--cv 3 -C 1 --scoring neg_log_loss --probability")
    model, folds = SVC(kernel="linear", probability=True), StratifiedKFold(3, shuffle=True, random_state=0)
    assert only["scores"] == pytest.approx(cross_val_score(model, X, Y, cv=folds, scoring="neg_log_loss"))
    np.testing.assert_allclose(load("m").predict_proba(X), model.fit(X, Y).predict_proba(X), atol=1e-9)


def test_influence_names_the_flipped_line():
    flipped = int(X[:, 1].argmax())
    rows = json.loads(run("influence t.csv --top 3 --json").stdout)["rows"]
    assert (len(rows), rows[0]["row"], rows[0]["line"], rows[0]["prediction"]) == (
        3,
        flipped,
        flipped + 2,
        "[red]up",
    )
    assert run("influence t.csv").stdout.splitlines()[6].split()[:3] == [str(flipped + 2), "down", "[red]up"]


@pytest.mark.filterwarnings("ignore:The best score is on the edge")
def test_the_heat_map():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    from dualsvm.plot import SearchDisplay

    search = SVRCV(Cs=[10, 1, 0.1], gammas=["scale", 0.01], epsilons=[2, 0.1], cv=2).fit(X, X[:, 0])
    display, table = (
        SearchDisplay.from_estimator(search, ax=figure.subplots()),
        pd.DataFrame(search.cv_results_),
    )
    expected = table[table.param_epsilon == 0.1].mean_test_score.to_numpy().reshape(3, 2).T[::-1, ::-1]
    np.testing.assert_array_equal(display.ax_.images[0].get_array(), expected)
    column, row = np.add(display.ax_.patches[0].get_xy(), 0.5).astype(int)
    assert expected[row, column] == search.best_score_
    run("fit t.csv --cv 2 -C 1 -C inf -o m --plot map.svg")
    assert "failed" in Path("map.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit t.csv -o m --cv some", "or loo"),
        ("fit t.csv -o m --scoring f1", "needs --cv"),
        ("fit t.csv -o m --cv 3 --scoring best", "no scorer 'best'"),
        ("fit t.csv -o m --cv 3 --scoring neg_log_loss", "--probability"),
        ("fit t.csv -o m --model svr --probability", "no use for --probability"),
        ("influence t.csv --top 0", "--top"),
        ("influence t.csv -C 1 -C 2", "one -C"),
    ],
)
def test_refusals(line, message):
    assert message in run(line, 2).stderr
    assert not Path("m").exists()
