import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.datasets import dump_svmlight_file, load_breast_cancer, load_iris
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

from dualsvm import InputError, export_libsvm, read_model
from dualsvm.cli import COMMANDS, build_app
from dualsvm.problem.kernels import KERNELS, Kernel

APP = build_app(COMMANDS)
RNG = np.random.RandomState(0)
TABLE = pd.DataFrame({"a": RNG.randn(60), "b": 100 * RNG.lognormal(size=60), "c": RNG.choice(["x", "y"], 60)})
TABLE["size"] = TABLE.a + (TABLE.c == "x") + 0.5 * RNG.randn(60)
TABLE["kind"] = np.where(TABLE["size"] > 0.5, "big", "small")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.drop(columns="size").to_csv("t.csv", index=False)


def run(line, code=0):
    result = CliRunner().invoke(APP, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def fit(line, code=0):
    return json.loads(run(f"fit {line} -o m --json", code).stdout, parse_constant=pytest.fail)


def test_the_worked_example():
    X, y = load_iris(return_X_y=True)
    np.savetxt("iris.csv", np.c_[X[:100, :2], y[:100]], delimiter=",")
    summary = fit("iris.csv -C inf --backend clarabel")
    assert summary["objective"] == pytest.approx(12200 / 361, rel=1e-9)
    assert summary["w"][0] + summary["b"] == pytest.approx([120 / 19, -100 / 19, -329 / 19], rel=1e-9)
    assert (summary["params"]["C"], summary["backend"], summary["support_vectors"]) == ("inf", "clarabel", 4)
    result = run("predict m iris.csv")
    assert (result.stdout, result.stderr) == ("0\n" * 50 + "1\n" * 50, "Accuracy: 100% (100 of 100).\n")


def test_predict_takes_a_raw_file_in_any_order():
    assert "certified" in run("fit t.csv --scale standard --kernel rbf --gamma 0.5 -o m").stdout
    X = np.c_[StandardScaler().fit_transform(TABLE[["a", "b"]]), pd.get_dummies(TABLE.c)]
    expected = svm.SVC(gamma=0.5, tol=1e-9).fit(X, TABLE.kind).predict(X)
    TABLE[["c", "size", "b", "a"]].to_csv("new.csv", sep=";", decimal=",")
    result = run("predict m new.csv")
    assert (result.stdout.split(), result.stderr) == (expected.tolist(), "")


def test_missing_values_are_imputed_on_request():
    Path("gap.csv").write_text(f"a,b,c\n,5,x\n{TABLE.a.median()},5,x\n")
    fit("t.csv")
    assert "--missing impute" in run("predict m gap.csv", 2).stderr
    assert len(set(run("predict m gap.csv --missing impute").stdout.split())) == 1
    fit("t.csv --missing impute")
    assert "Imputed 1" in run("predict m gap.csv").stderr
    run("predict m gap.csv --missing error", 2)
    run("predict m gap.csv --missing drop", 2)


@pytest.mark.parametrize("model", ["svc", "svr"])
def test_cross_validation_learns_nothing_from_the_held_out_rows(model):
    X, y = (
        TABLE[["a", "b"]].mask(np.random.RandomState(1).rand(60, 2) < 0.1),
        TABLE["kind" if model == "svc" else "size"],
    )
    X.assign(y=y).to_csv("gaps.csv", index=False)
    grid = "--kernel rbf -C 10 -C 0.1 --gamma 1 --gamma 0.1"
    summary = fit(f"gaps.csv --model {model} {grid} --cv 3 --missing impute --scale standard")
    folds = (StratifiedKFold if model == "svc" else KFold)(3, shuffle=True, random_state=0)
    scoring, means = "accuracy" if model == "svc" else "neg_root_mean_squared_error", []
    for candidate in summary["cv"]["candidates"]:
        theirs = getattr(svm, model.upper())(**candidate["params"], tol=1e-9)
        pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), theirs)
        scores = cross_val_score(pipeline, X, y, cv=folds, scoring=scoring)
        assert candidate["scores"] == pytest.approx(np.abs(scores), rel=1e-4)
        means.append(scores.mean())
    assert means[summary["cv"]["best"]] == pytest.approx(max(means))
    assert summary["cv"]["candidates"][summary["cv"]["best"]]["params"].items() <= summary["params"].items()


def test_a_candidate_with_no_solution_is_one_failed_row():
    lines = run("fit t.csv --scale standard --cv 3 -C inf -C 1 -o m").stdout.splitlines()
    assert [line.split()[0] for line in lines if "failed" in line or "chosen" in line] == ["inf", "1"]


def test_sign_constraints_show_their_shadow_prices():
    X, y = load_breast_cancer(return_X_y=True)
    pd.DataFrame(np.c_[X[:200, :10], 1 - y[:200]], columns=list("abcdefghijy")).to_csv("c.csv", index=False)
    line = "c.csv --scale standard --positive a,b,c,d,e,f,g,h,i,j"
    summary = fit(line)
    assert summary["objective"] == pytest.approx(29.176052, abs=1e-6)
    assert [name for name, (price,) in summary["shadow_prices"].items() if price > 0] == ["f", "i", "j"]
    assert "shadow price" in run(f"fit {line} -o m").stdout
    run("audit m c.csv --tol 1e-9")


@pytest.mark.filterwarnings("default")
def test_an_uncertified_fit_says_so_and_exits_with_1():
    result = run("fit digits --sample 200 --kernel rbf --backend osqp --option osqp.max_iter=1 -o m", 1)
    assert "NOT CERTIFIED" in result.stdout
    assert "not certified" in result.stderr
    assert "Not certified" in run("audit m digits", 1).stdout


def test_long_work_shows_its_gap(monkeypatch):
    monkeypatch.setattr("dualsvm.cli.messages._SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setattr("dualsvm.selection.from_file.save", lambda *_, **__: time.sleep(0.3))
    assert "ipm  gap" in run("fit t.csv --backend ipm -o m").stderr


@pytest.mark.parametrize(
    "model", ["svc", "nu-svc --nu 0.8", "svr --target a", "nu-svr --target a", "one-class"]
)
def test_every_model_is_fitted_used_and_audited(model):
    summary = fit(f"t.csv --model {model} --kernel rbf --scale minmax --sample 50")
    assert len(run("predict m t.csv").stdout.split()) == 60
    audited = json.loads(run("audit m t.csv --json --tol 1e-8").stdout)
    assert audited["dual"] == pytest.approx(summary["objective"])


def test_an_export_predicts_the_same():
    fit("t.csv --drop c --scale standard")
    assert "--number-labels" in run("export m -o e", 2).stderr
    assert "1 is 'small'" in run("export m -o e --number-labels").stderr
    TABLE[["a", "b"]].to_csv("plain.csv", index=False)
    expected = run("predict m t.csv").stdout.replace("big", "0").replace("small", "1")
    assert run("predict e plain.csv").stdout == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit t.csv -C 1 -C 2 -o m", "--cv"),
        ("fit t.csv --cv 1 -o m", "--cv must be from 2"),
        ("fit t.csv --cv 3 --model one-class -o m", "has none"),
        ("fit t.csv -C inf -o m", "finite C"),
        ("fit absent.csv -o nowhere/m", "no folder"),
        ("fit t.csv -o t.csv", "being read"),
        ("fit t.csv --backend nonesuch -o m", "nonesuch"),
        ("fit t.csv --option osqp -o m", "BACKEND.KEY=VALUE"),
        ("fit t.csv --tol 2 -o m", "tol"),
        ("fit t.csv --jobs 0 -o m", "--jobs"),
        ("predict t.csv t.csv", "not a model file"),
        ("predict absent t.csv", "no such file"),
    ],
)
def test_bad_usage_gets_one_line(line, message):
    assert message in run(line, 2).stderr.splitlines()[-1]
    assert os.listdir() == ["t.csv"]


@pytest.mark.parametrize(("fault", "code"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 2)])
@pytest.mark.parametrize("line", ["fit t.csv -o old", "export m --number-labels --prepared -o old"])
def test_an_interrupted_write_leaves_the_earlier_file(line, fault, code, monkeypatch):
    def interrupt(_):
        raise fault

    fit("t.csv")
    Path("old").write_text("earlier")
    monkeypatch.setattr(os, "fsync", interrupt)
    run(line, code)
    assert Path("old").read_text() == "earlier"
    assert sorted(os.listdir()) == ["m", "old", "t.csv"]


@pytest.mark.parametrize(("known", "other"), [(("no", "yes"), "yes."), (("0", "1"), "-1")])
def test_a_class_that_the_model_lacks_is_pointed_out(known, other):
    Path("old.csv").write_text("a,y\n0,{}\n4,{}\n".format(*known))
    Path("new.csv").write_text(f"a,y\n0,{known[0]}\n4,{other}\n")
    fit("old.csv")
    warning, accuracy = run("predict m new.csv").stderr.splitlines()
    assert f"classes that the model does not: '{other}'." in warning
    assert accuracy == "Accuracy: 50% (1 of 2)."


def test_a_new_kernel_class_is_fitted_stored_and_refused_by_the_export(monkeypatch):
    class Manhattan(Kernel, listed=False):
        name, parameters, stationary, semidefinite = "manhattan", ("gamma",), True, True

        def block(self, left, right):
            return laplacian_kernel(left, right, gamma=self.gamma)

    monkeypatch.setitem(KERNELS, "manhattan", Manhattan)
    random = np.random.RandomState(1)
    X, y = random.randn(30, 4), random.randn(30)
    X[:20, 2:] = 0  # Only the rows to predict have the last two indices.
    dump_svmlight_file(X[:20], y[:20], "train", zero_based=False)
    dump_svmlight_file(X[20:], y[20:], "new", zero_based=False)
    fit("train --model svr --kernel manhattan --gamma 0.3")
    K = laplacian_kernel(X, X[:20], gamma=0.3)
    expected = svm.SVR(kernel="precomputed", tol=1e-9).fit(K[:20], y[:20]).predict(K[20:])
    np.testing.assert_allclose(np.array(run("predict m new").stdout.split(), float), expected, atol=1e-5)
    with pytest.raises(InputError, match="cannot carry the manhattan kernel"):
        export_libsvm(read_model("m"), "exported")
