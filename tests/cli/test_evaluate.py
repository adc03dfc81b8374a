"""``evaluate``, the CSV of ``predict``, and the warning about a model that predicts one class."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import dualsvm

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.standard_normal((90, 2)), columns=["u", "v"])
SIZE = FRAME.u + 0.7 * RNG.standard_normal(90)
KIND = np.array(["=low", "[b]mid", "top"])[np.digitize(SIZE, [0, 0.8])]


def written(frame, name="d.csv"):
    frame.to_csv(name, index=False)
    return name


def test_a_classifier_is_scored_as_scikit_learn_scores_it(cli):
    assert cli("fit -o m", written(FRAME.assign(kind=KIND))).code == 0
    y = np.array(["new", *KIND[1:]])
    ran = cli("evaluate m --json", written(FRAME.assign(kind=[*y[:-1], None])))
    y, predicted, found = y[:-1], dualsvm.load("m").predict(FRAME.to_numpy()[:-1]), ran.json
    assert "Left out 1 row with no target" in ran.err
    assert found["classes"] == sorted(set(y))
    assert found["confusion"] == metrics.confusion_matrix(y, predicted).tolist()
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, predicted))
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y, predicted))
    assert found["baseline"] == pytest.approx(np.mean(y == "=low"))
    for key, score in ("precision", metrics.precision_score), ("recall", metrics.recall_score):
        expected = score(y, predicted, average=None, zero_division=np.nan)
        assert np.array(found[key], dtype=float) == pytest.approx(expected, nan_ok=True)
    text = cli("evaluate m d.csv").out
    assert f"{found['accuracy']:.2%}" in text
    assert text.count("[b]mid") == 3


def test_a_regression_is_scored_beside_the_mean(cli):
    cli("fit -o m --model svr", written(FRAME.assign(size=SIZE)))
    found, predicted = cli("evaluate m d.csv --json").json, dualsvm.load("m").predict(FRAME.to_numpy())
    scores = {
        "r2": metrics.r2_score,
        "mae": metrics.mean_absolute_error,
        "rmse": metrics.root_mean_squared_error,
    }
    for key, score in scores.items():
        assert found[key] == pytest.approx(score(SIZE, predicted))
        assert found["constant_guess"][key] == pytest.approx(score(SIZE, np.full(90, SIZE.mean())), abs=1e-12)
    assert cli("evaluate m --json", written(FRAME.assign(size=0.1))).json["r2"] is None
    assert "Leave out --scores" in cli("predict m d.csv --scores").err


def test_many_classes_show_their_commonest_mistakes(cli):
    rows = pd.DataFrame({"x": np.arange(60) // 2, "y": [f"class {k // 2}" for k in range(60)]})
    dualsvm.save(dualsvm.SVC(gamma=1).fit(rows[["x"]], rows.y), "m")
    rows.loc[:1, "x"] = 7
    assert cli("evaluate m", written(rows)).out.split()[-5:] == ["class", "0", "class", "7", "2"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate m new.csv", "no targets"),
        ("evaluate outliers d.csv", "no target to be right about"),
        ("predict m d.csv --probabilities", "--probability"),
        ("predict m d.csv --keep id", "no column 'id'"),
        ("predict m d.csv --keep ,", "names no column"),
        ("predict outliers rows.txt --keep 1", "no columns to keep"),
    ],
)
def test_refusals(cli, table, tmp_path, line, message):
    cli("fit d.csv -o m")
    dualsvm.save(dualsvm.OneClassSVM().fit(FRAME, None), "outliers")
    written(FRAME, "new.csv")
    (tmp_path / "rows.txt").write_text("1 1:2 2:1\n")
    ran = cli(line)
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err


@pytest.mark.parametrize("y", [KIND, KIND == "top"], ids=["three", "two"])
def test_the_csv_holds_the_estimators_figures(cli, y):
    model = dualsvm.SVC(probability=True).fit(FRAME, y)
    dualsvm.save(model, "m")
    out = cli("predict m --scores --probabilities", written(FRAME)).out
    found = pd.read_csv(io.StringIO(out))
    assert [str(each).lstrip("'") for each in found.prediction] == list(map(str, model.predict(FRAME)))
    assert found.filter(like="score").to_numpy().squeeze() == pytest.approx(model.decision_function(FRAME))
    probabilities = found[[f"probability_{label}" for label in model.classes_]]
    assert probabilities.to_numpy() == pytest.approx(model.predict_proba(FRAME))


def test_kept_cells_are_as_written_and_no_formula(cli, table):
    cli("fit d.csv -o m")
    same = ["NA", "", "a,b", 'say "x"', "two\nlines", "-5.20", "+1e3", "نیم\u200cفاصله"]
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "-1\n+cmd"]
    notes = [*same, *formulas, "\x1b[2J"]
    ids = ["007", "1.10", "12345678901234567890", *map(str, range(len(notes) - 3))]
    rows = pd.DataFrame({"id": ids, "=note": notes, "prediction": "old", "v": 0, "u": 4})
    header, *found = csv.reader(
        io.StringIO(cli("predict m --keep ID,2 --keep prediction", written(rows)).out)
    )
    assert header == ["id", "'=note", "input_prediction", "prediction"]
    assert [row[0] for row in found] == ids
    assert [row[1] for row in found] == [*same, *(f"'{each}" for each in formulas), r"\x1b[2J"]
    assert {row[3] for row in found} == {"b"}


@pytest.mark.parametrize(
    ("features", "options", "cause"),
    [
        (FRAME, "-C 0.0001", "--class-weight balanced"),
        (FRAME, "--class-weight True=1000 -C 0.0001", "--class-weight favours"),
        (FRAME, "--kernel rbf --gamma 1e-6", "gamma is so small"),
        (FRAME, "--negative u --drop v", "the limits on the weights"),
        (FRAME / 1e4, "", "features are so small"),
        (FRAME * [1, 1e4], "--kernel rbf", "drowns them"),
        (FRAME * 0, "", "the same in every row"),
        (FRAME, "", None),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_one_class_for_every_row_gets_its_cause(cli, features, options, cause):
    fitted = cli(f"fit -o m {options}", written(features.assign(y=FRAME.u > 0.7)))
    for ran in fitted, cli("evaluate m d.csv"):
        assert ran.code == 0
        assert ("for every row" in ran.err) == bool(cause)
        assert not cause or cause in ran.err.split("Also")[0]


def test_causes_that_only_new_rows_show(cli):
    cli("fit -o m --kernel rbf --gamma 1e6", written(FRAME.assign(kind=KIND)))
    assert "gamma is too large" in cli("evaluate m", written((FRAME + 0.01).assign(kind=KIND), "new.csv")).err
    cli("fit d.csv -o m")
    assert "check their units" in cli("evaluate m", written((FRAME + 100).assign(kind=KIND))).err
    assert cli("evaluate m", written((FRAME + 100).assign(kind="top"))).err == ""
