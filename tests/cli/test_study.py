"""A study from a table to served predictions: groups, weights, the default grid, scores and raw rows."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics, svm
from sklearn.model_selection import LeaveOneGroupOut, StratifiedGroupKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import dualsvm
from dualsvm import SVC, SVCCV, SVRCV, InputError, LinearSVC, leave_one_out, read_model
from dualsvm.cli import COMMANDS, build_app

pytestmark = pytest.mark.filterwarnings("ignore:The best score is on the edge")

R = np.random.default_rng(0)
SUBJECT = R.permutation(np.arange(120) % 20)
X = R.normal(size=(20, 6))[SUBJECT] + 0.05 * R.normal(size=(120, 6))
Y, WEIGHT = np.where(SUBJECT % 2, "sick", "Łódź"), R.integers(0, 4, 120)
FRAME = pd.DataFrame(X).add_prefix("x").assign(outcome=Y, subject=SUBJECT, weight=WEIGHT)
FIT = "fit s.csv -o m --json --groups subject"


@pytest.fixture(autouse=True)
def files(cli):
    FRAME.drop(columns="weight").to_csv("s.csv", index=False)
    FRAME.to_csv("w.csv", index=False)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_no_subject_is_on_both_sides_of_a_fold(scale, cli):
    theirs = make_pipeline(
        StandardScaler() if scale == "standard" else None, svm.SVC(C=10, gamma=1, tol=1e-9)
    )
    options = f"--kernel rbf -C 10 --gamma 1 --scale {scale}"
    assert (
        cli(f"fit s.csv -o m --json --drop subject --cv 5 {options}").json["cv"]["candidates"][0]["mean"] == 1
    )
    (grouped,) = cli(f"{FIT} --cv 5 {options}").json["cv"]["candidates"]
    assert grouped["scores"] == pytest.approx(
        cross_val_score(theirs, X, Y, groups=SUBJECT, cv=StratifiedGroupKFold(5))
    )
    assert grouped["mean"] < 0.7
    (pooled,) = cli(f"{FIT} --cv loo --scoring roc_auc {options}").json["cv"]["candidates"]
    scores = cross_val_predict(
        theirs, X, Y, groups=SUBJECT, cv=LeaveOneGroupOut(), method="decision_function"
    )
    assert pooled["mean"] == pytest.approx(metrics.roc_auc_score(Y, scores), abs=1e-3)


def test_groups_and_weights_reach_the_search_the_probabilities_and_influence(cli):
    named = "w.csv --groups subject --weights weight --kernel rbf --json"
    found = cli(f"fit {named} --cv 4 --probability -o m").json
    search = SVCCV(cv=4, probability=True).fit(X, Y, sample_weight=WEIGHT, groups=SUBJECT)
    assert (found["data"]["features"], found["data"]["target"]) == (6, "outcome")
    assert [each["params"] for each in found["cv"]["candidates"]] == list(
        map(pytest.approx, search.cv_results_["params"])
    )
    assert [each["mean"] for each in found["cv"]["candidates"]] == pytest.approx(
        search.cv_results_["mean_test_score"]
    )
    assert dualsvm.load("m").predict_proba(X) == pytest.approx(search.predict_proba(X), abs=1e-8)
    assert cli("audit m w.csv").code == 0
    assert cli(f"influence {named}").json["score"] == pytest.approx(
        leave_one_out(SVC(), X, Y, WEIGHT, groups=SUBJECT).score
    )


def test_a_threshold_comes_from_held_out_scores(cli):
    assert cli(f"{FIT} --cv 4 -C 1 --scale standard --held-out h.csv").code == 0
    held, theirs = pd.read_csv("h.csv"), make_pipeline(StandardScaler(), svm.SVC(kernel="linear", tol=1e-9))
    expected = cross_val_predict(
        theirs, X, Y, groups=SUBJECT, cv=StratifiedGroupKFold(4), method="decision_function"
    )
    assert (held["line"].tolist(), held["target"].tolist()) == (list(range(2, 122)), Y.tolist())
    assert held["score"].to_numpy() == pytest.approx(expected, abs=1e-3)
    scores = read_model("m").predict("s.csv", scores=True).figures["score"]
    labels = np.where(scores >= 0.4, "Łódź", "sick")
    assert (labels != read_model("m").predict("s.csv").values).any()
    assert cli("predict m s.csv --threshold 0.4").out.split() == labels.tolist()
    assert cli("evaluate m s.csv --threshold 0.4 --json").json["accuracy"] == (labels == Y).mean()
    cli("fit iris -o m")
    assert "two classes" in cli("predict m iris --threshold 0").err


def test_the_grid_is_the_default_or_a_list(cli):
    def grid(options):
        return [each["params"] for each in cli(f"{FIT} --cv 2 {options}").json["cv"]["candidates"]]

    assert grid("-C 0.1,1 -C 10") == [{"C": 0.1}, {"C": 1}, {"C": 10}]
    assert len(grid("--model linear-svc")) == 7
    assert len(grid("--model nu-svc --kernel rbf")) == 5
    expected = SVRCV(kernel="linear", cv=2).fit(X[:, 1:], X[:, 0]).cv_results_["params"]
    assert grid("--model svr --target x0 --drop outcome") == list(map(pytest.approx, expected))


@pytest.mark.parametrize("option", [{"penalty": "l1"}, {"multi_class": "crammer_singer"}], ids=str)
def test_the_other_linear_classifiers(option, cli):
    ((name, value),) = option.items()
    flag = f"--{name} {value}".replace("_", "-")
    FRAME.assign(outcome=SUBJECT % 3).drop(columns="weight").to_csv("s.csv", index=False)
    found = cli(f"{FIT} --model linear-svc {flag} -C 0.1,1 --cv 2").json
    for each in found["cv"]["candidates"]:
        model = LinearSVC(**option, **each["params"])
        assert each["scores"] == pytest.approx(
            cross_val_score(model, X, SUBJECT % 3, groups=SUBJECT, cv=StratifiedGroupKFold(2))
        )
    assert dualsvm.load("m").coef_ == pytest.approx(
        LinearSVC(**option, C=found["params"]["C"]).fit(X, SUBJECT % 3).coef_
    )
    duals = [each.dual for each in dualsvm.load("m").certificates_]
    assert found["objective"] == pytest.approx(duals[0] if name == "multi_class" else sum(duals))
    assert "no use for" in cli(f"{FIT} {flag}").err


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, "--groups patient", "--groups: there is no column 'patient'"),
        ({}, "--weights mass", "--weights: there is no column 'mass'"),
        ({}, "--groups outcome --target outcome", "also the target"),
        ({}, "--groups subject --weights weight --cv 21", "'subject' has 20 groups"),
        ({"weight": -2}, "--weights weight", "Line 5, column 'weight': the weight -2 is negative"),
        ({"weight": "heavy"}, "--weights weight", "Line 5, column 'weight': 'heavy' is not a number"),
        ({"subject": None}, "--groups subject", "Line 5, column 'subject': a value is missing"),
        ({}, "--kernel rbf --no-support-vectors", "cannot be left out"),
    ],
    ids=range(8),
)
def test_bad_input_is_named(change, options, message, cli):
    frame = FRAME.astype(object)
    for name, value in change.items():
        frame.loc[3, name] = value
    frame.to_csv("w.csv", index=False)
    ran = cli(f"fit w.csv -o m --target outcome {options}")
    assert (ran.code, Path("m").exists()) == (2, False)
    assert message in ran.err


@pytest.mark.parametrize(
    ("data", "model"), [("breast_cancer", "svc"), ("wine", "svc"), ("digits", "linear-svc")]
)
def test_the_summary_lists_the_largest_weights(data, model, cli):
    shown = cli(f"fit {data} --model {model} --scale standard --sample 200 -o m").out
    fitted = read_model("m")
    for w in fitted.estimator.coef_:
        largest = np.abs(w).argmax()
        assert re.search(f"{fitted.preparation.feature_names[largest]} +{w[largest]:.6g}", shown)


@pytest.mark.parametrize("count", [2, 3])
def test_evaluate_ranks_as_scikit_learn_does(count, cli):
    y = np.digitize(X[:, 0] + R.normal(size=120), [-0.4, 0.4][: count - 1])
    FRAME.assign(outcome=y).drop(columns="weight").to_csv("s.csv", index=False)
    cli(FIT)
    assert cli("evaluate m s.csv --json").json["log_loss"] is None
    cli(f"{FIT} --probability")
    found, probabilities = cli("evaluate m s.csv --json").json, dualsvm.load("m").predict_proba(X)
    scores = probabilities if count > 2 else dualsvm.load("m").decision_function(X)
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, scores, multi_class="ovr"))
    assert found["average_precision"] == pytest.approx(metrics.average_precision_score(y, scores))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, probabilities))
    assert found["constant_guess"]["roc_auc"] == 0.5


@pytest.mark.parametrize(
    ("options", "words"), [("", ["ROC AUC", "Precision", "$a^$"]), ("--model svr --target x0", ["Residuals"])]
)
def test_evaluate_draws(options, words, cli):
    pytest.importorskip("matplotlib")
    FRAME.replace("sick", "$a^$").drop(columns="weight").to_csv("s.csv", index=False)
    cli(f"{FIT} {options}")
    assert cli("evaluate m s.csv --plot e.svg").code == 0
    assert all(word in Path("e.svg").read_text(encoding="utf-8") for word in words)


def test_predict_reads_stdin_and_writes_utf_8(cli):
    cli(FIT)
    expected, content = cli("predict m s.csv --keep outcome").out, Path("s.csv").read_bytes()
    ran = CliRunner("cp1252").invoke(build_app(COMMANDS), ["predict", "m", "-", "--keep", "outcome"], content)
    assert ran.stdout_bytes.decode() == expected
    assert cli("predict m s.csv --keep outcome -o p.csv").out == ""
    assert Path("p.csv").read_text(encoding="utf-8") == expected
    assert (cli("predict m s.csv -o s.csv").code, Path("s.csv").read_bytes()) == (2, content)


def test_frames_and_dicts_are_read_as_the_file_is(cli):
    frame = FRAME.assign(site=np.where(WEIGHT > 1, "north", "south"), flag=WEIGHT % 2)
    frame.loc[5, "x2"] = frame.loc[6, "site"] = None
    frame.to_csv("w.csv", index=False)
    cli("fit w.csv --target outcome --groups subject --missing impute --scale standard --kernel rbf -o m")
    model = read_model("m")
    expected = model.read("w.csv").X
    raw = frame.drop(columns=["outcome", "subject"]).iloc[:, ::-1]
    for rows in slice(None), slice(7, 9), slice(5, 6), slice(6, 7):
        part = raw[rows]
        for form in (
            part,
            part.to_dict("records"),
            part.convert_dtypes(),
            part.astype({"flag": bool}),
            part.rename(columns=str.upper),
        ):
            assert model.read(form).X.tolist() == expected[rows].tolist()
    assert model.predict(raw).values.tolist() == model.predict("w.csv").values.tolist()
    for rows, message in [
        (raw.drop(columns="x3"), "lacks 'x3'"),
        (raw.drop(columns="site").to_dict("records"), "lacks 'site'"),
        (raw.assign(x4="tall"), "Row 1, column 'x4': 'tall' is not a number"),
        (raw.assign(x4=[[1]] * 120), "'x4' must hold plain numbers"),
        (X, "a DataFrame or a list of dicts"),
        ([], "no rows"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(rows)


def test_a_model_from_python_matches_a_frame_by_name():
    features = FRAME.iloc[:, :6]
    dualsvm.save(model := SVC().fit(features, Y), "m")
    for rows in features.iloc[:, ::-1], features.iloc[:30, ::-1], FRAME, FRAME.to_dict("records"):
        assert read_model("m").predict(rows).values.tolist() == model.predict(features[: len(rows)]).tolist()
