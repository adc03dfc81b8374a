"""Exports to scikit-learn and ONNX, which are judged by what those libraries compute."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import dualsvm
from dualsvm import (
    SVC,
    SVCCV,
    SVR,
    SVRCV,
    InputError,
    LinearSVC,
    LinearSVR,
    NuSVC,
    NuSVR,
    OneClassSVM,
    to_sklearn,
)
from dualsvm.constraints import Bounds

pytestmark = pytest.mark.filterwarnings("ignore:Attribute `prob:FutureWarning")

RNG = np.random.RandomState(0)
X, NEW = RNG.randn(60, 3), 2 * RNG.randn(100, 3)
SIZE = X[:, 0] - X[:, 1] + 0.5 * RNG.randn(60)
Y = np.array(["d", "a", "c", "b"])[np.digitize(SIZE, [-1, 0, 1])]
POSITIVE = [Bounds(lower=0)]

CASES = {
    "svc": (SVC(), Y),
    "two classes": (SVC(kernel="poly", coef0=1, C=3), SIZE > 0),
    "probabilities": (SVC(probability=True, decision_function_shape="ovo"), Y),
    "two probabilities": (NuSVC(probability=True), np.sign(SIZE)),
    "linear": (SVC(kernel="linear"), Y),
    "constrained": (SVC(kernel="linear", constraints=POSITIVE), Y),
    "constrained pair": (SVC(kernel="linear", constraints=POSITIVE), SIZE > 0),
    "svr": (SVR(), SIZE),
    "constrained svr": (SVR(kernel="linear", constraints=POSITIVE), SIZE),
    "no vectors": (SVR(epsilon=100), SIZE),
    "nu-svr": (NuSVR(), SIZE),
    "one-class": (OneClassSVM(), None),
    "linear-svc": (LinearSVC(), Y),
    "linear-svc pair": (LinearSVC(constraints=POSITIVE), SIZE > 0),
    "linear-svr": (LinearSVR(), SIZE),
}


def assert_same(export, model, rows):
    assert b"dualsvm" not in pickle.dumps(export)
    if is_classifier(model):
        assert export.predict(rows).tolist() == model.predict(rows).tolist()
    else:
        assert export.predict(rows) == pytest.approx(model.predict(rows), abs=1e-9)
    for method in "decision_function", "score_samples", "predict_proba":
        assert hasattr(export, method) == hasattr(model, method)
        if hasattr(model, method):
            # scikit-learn couples even two classes, by an iteration that stops early.
            close = 5e-3 if method == "predict_proba" and len(model.classes_) == 2 else 1e-9
            assert getattr(export, method)(rows) == pytest.approx(getattr(model, method)(rows), abs=close)


@pytest.mark.parametrize(
    "form", [np.array, sparse.csr_array, lambda rows: pd.DataFrame(rows, columns=[*"abc"])]
)
@pytest.mark.parametrize("case", CASES)
def test_scikit_learn_decides_the_same(case, form):
    model = clone(CASES[case][0]).fit(form(X), CASES[case][1])
    export = pickle.loads(pickle.dumps(to_sklearn(model)))
    assert type(export) is getattr(svm, type(model).__name__)
    assert_same(export, model, form(np.vstack([X, NEW])))
    if model.kernel == "linear":
        assert abs(export.coef_ - model.coef_).max() < 1e-9


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (make_pipeline(StandardScaler(), make_pipeline(SVC(break_ties=True))), Y),
        (make_pipeline(StandardScaler(), SVCCV(Cs=[1], gammas=[0.5], cv=2, probability=True)), Y),
        (SVRCV(Cs=[1], gammas=[0.5], epsilons=[0.1], cv=2), SIZE),
        (GridSearchCV(SVC(), {"C": [1, 2]}, cv=2), Y),
        (OneVsRestClassifier(NuSVC(nu=0.2)), Y),
        (SVC(kernel="laplacian"), Y),
        (SVR(kernel=np.inner), SIZE),
    ],
    ids=range(7),
)
def test_searches_nested_estimators_and_other_kernels(model, y):
    before = pickle.dumps(model.fit(X, y))
    export = to_sklearn(model)
    assert pickle.dumps(model) == before
    assert_same(export, model, NEW)


def test_a_precomputed_kernel_and_a_lambda():
    model = SVC(kernel="precomputed").fit(X @ X.T, Y)
    assert_same(to_sklearn(model), model, NEW @ X.T)
    model = make_pipeline(FunctionTransformer(lambda rows: 2 * rows), SVR()).fit(X, SIZE)
    assert to_sklearn(model).predict(NEW) == pytest.approx(model.predict(NEW), abs=1e-9)


def shared_letters(left, right):
    return np.array([[len(set(one) & set(other)) for other in right] for one in left], dtype=float)


def test_a_kernel_on_text():
    words = ["stone", "note", "tone", "onset", "lamb", "balm", "clam", "calm", "salt", "most"]
    model = SVC(kernel=shared_letters).fit(words, [0, 0, 0, 0, 1, 1, 1, 1, 2, 2])
    new = ["nose", "lab", "slot"]
    assert to_sklearn(model).decision_function(new) == pytest.approx(model.decision_function(new), abs=1e-9)


def test_it_unpickles_without_dualsvm():
    model = make_pipeline(StandardScaler(), SVC()).fit(X, Y)
    code = "import pickle, sys; sys.modules['dualsvm'] = None\n"
    code += "model, X = pickle.load(sys.stdin.buffer); print(*model.predict(X))"
    given = pickle.dumps((to_sklearn(model), NEW))
    ran = subprocess.run([sys.executable, "-c", code], input=given, capture_output=True, check=True)
    assert ran.stdout.decode().split() == model.predict(NEW).tolist()


def test_models_from_files(tmp_path):
    model = SVC(probability=True).fit(X, np.digitize(SIZE, [-1, 1]))
    for write in dualsvm.save, dualsvm.export_libsvm:
        write(model, tmp_path / "m")
        assert_same(to_sklearn(dualsvm.load(tmp_path / "m")), model, NEW)


def test_sums_that_cancel_are_replaced_by_w_or_refused():
    model = SVC(kernel="linear").fit(X + 1e4, Y)
    assert_same(to_sklearn(model), model, NEW + 1e4)
    assert len(to_sklearn(model).support_vectors_) == 6
    model = SVC(kernel="poly", degree=1, gamma=1).fit(X + 1e4, SIZE > 0)
    with pytest.raises(InputError, match="would be off by"):
        to_sklearn(model)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: SVC(), "not fitted"),
        (lambda: make_pipeline(StandardScaler(), SVC()), "not fitted"),
        (lambda: svm.SVC().fit(X, Y), "dualsvm's estimators"),
        (lambda: "model.json", "dualsvm's estimators"),
        (lambda: GridSearchCV(SVC(kernel="linear"), {"constraints": [POSITIVE]}, cv=2).fit(X, Y), "Bounds"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(InputError, match=message):
        to_sklearn(model())


def session(content):
    return pytest.importorskip("onnxruntime").InferenceSession(content)


def assert_runs_the_same(running, model, rows, prepared):
    outputs = running.run(None, {"X": rows.astype(np.float32)})
    if not is_classifier(model):
        assert outputs[0].ravel() == pytest.approx(model.predict(prepared), abs=1e-4)
        return
    assert outputs[0].tolist() == model.predict(prepared).tolist()
    if hasattr(model, "predict_proba"):
        assert outputs[1] == pytest.approx(model.predict_proba(prepared), abs=5e-3)


@pytest.mark.parametrize(
    ("case", "form"),
    [*((case, np.array) for case in CASES), ("svc", sparse.csr_array), ("svr", sparse.csr_array)],
)
def test_onnxruntime_predicts_the_same(case, form, cli):
    skl2onnx = pytest.importorskip("skl2onnx")
    model = clone(CASES[case][0]).fit(form(X), CASES[case][1])
    options = {"zipmap": False} if isinstance(model, SVC | NuSVC) else None
    graph = skl2onnx.to_onnx(to_sklearn(model), X.astype(np.float32), options=options)
    dualsvm.save(model, "m")
    ran = cli("export m -o m.onnx --format onnx")
    assert ran.code == 0, ran.err
    for content in graph.SerializeToString(), "m.onnx":
        assert_runs_the_same(session(content), model, NEW, NEW)


@pytest.mark.parametrize("model", [SVC(), SVC(kernel="linear"), NuSVC(), LinearSVC()], ids=range(4))
def test_the_last_column_of_two_classes_is_the_score_of_the_second(model, cli):
    pytest.importorskip("skl2onnx")
    dualsvm.save(model.fit(X, X[:, 0] + X[:, 1] ** 2 > 0.5), "m")
    assert "a row with NaN" in cli("export m -o m.onnx --format onnx").err
    scores = session("m.onnx").run(None, {"X": NEW.astype(np.float32)})[1]
    assert scores[:, -1] == pytest.approx(model.decision_function(NEW), abs=1e-4)


@pytest.mark.parametrize("options", ["", "--scale standard"])
def test_an_export_knows_the_names_in_the_header(options, cli):
    frame = pd.DataFrame({"b": X[:, 0], "a": X[:, 1]})
    frame.assign(y=Y).to_csv("d.csv", index=False)
    cli(f"fit d.csv -o m {options}")
    model = dualsvm.read_model("m")
    assert to_sklearn(model).predict(frame).tolist() == model.predict("d.csv").values.tolist()
    with pytest.raises(ValueError, match="same order"):
        to_sklearn(model).predict(frame[["a", "b"]])


@pytest.mark.parametrize("options", ["--kernel rbf --scale minmax", "--model linear-svc --scale standard"])
def test_the_preparation_goes_with_the_export(options, cli):
    pytest.importorskip("skl2onnx")
    frame = pd.DataFrame({"a": 50 + 9 * X[:, 0], "b": X[:, 1], "c": np.where(X[:, 2] > 0, "p", "q"), "y": Y})
    frame.loc[3, "a"] = np.nan
    frame.to_csv("d.csv", index=False)
    cli(f"fit d.csv -o m --missing impute {options}")
    raw, model = np.c_[frame.a, frame.b, frame.c == "p", frame.c == "q"], dualsvm.read_model("m")
    prepared = model.read("d.csv").X
    expected = model.estimator.decision_function(prepared)
    named = pd.DataFrame(raw, columns=model.preparation.feature_names)
    assert to_sklearn(model).decision_function(named) == pytest.approx(expected, abs=1e-9)
    for flag, rows in ("", raw), ("--prepared", prepared):
        assert "'c=p', 'c=q'" in cli(f"export m -o m.onnx --format onnx {flag}").err
        assert_runs_the_same(session("m.onnx"), model.estimator, rows, prepared)
    assert json.loads(session("m.onnx").get_modelmeta().custom_metadata_map["classes"]) == [*"abcd"]


@pytest.mark.parametrize(
    ("model", "rows", "flags", "message"),
    [
        (SVC(kernel="precomputed"), X @ X.T, "", "no precomputed kernel"),
        (SVC(break_ties=True), X, "", "break_ties"),
        (SVC(), X + 1e8, "", "single precision"),
        (SVC(), X, "--number-labels", "Leave out --number-labels"),
        (SVC(), X, "--format pmml", "libsvm or onnx"),
    ],
    ids=range(5),
)
def test_what_onnx_cannot_carry_is_refused(model, rows, flags, message, cli, tmp_path):
    pytest.importorskip("skl2onnx")
    dualsvm.save(model.fit(rows, Y), "m")
    ran = cli(f"export m -o m.onnx --format onnx {flags}")
    assert (ran.code, (tmp_path / "m.onnx").exists()) == (2, False)
    assert message in ran.err


def test_the_missing_extra_is_named(cli, monkeypatch):
    dualsvm.save(SVC().fit(X, Y), "m")
    monkeypatch.setitem(sys.modules, "onnx", None)
    ran = cli("export m -o m.onnx --format onnx")
    assert ran.code == 3
    assert ".[onnx]" in ran.err
