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
    "l1": (LinearSVC(penalty="l1"), Y),
    "crammer-singer": (LinearSVC(multi_class="crammer_singer"), Y),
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
    pytest.importorskip("onnxruntime")
    model = clone(CASES[case][0]).fit(form(X), CASES[case][1])
    dualsvm.save(model, "m")
    ran = cli("export m -o m.onnx --format onnx")
    assert ran.code == 0, ran.err
    assert_runs_the_same(session("m.onnx"), model, NEW, NEW)


def test_skl2onnx_takes_the_scikit_learn_export():
    skl2onnx, model = pytest.importorskip("skl2onnx", exc_type=ImportError), SVC(probability=True).fit(X, Y)
    graph = skl2onnx.to_onnx(to_sklearn(model), X.astype(np.float32), options={"zipmap": False})
    assert_runs_the_same(session(graph.SerializeToString()), model, NEW, NEW)


def run_in_onnx(model, rows, path):
    pytest.importorskip("onnxruntime")
    dualsvm.export_onnx(model, path)
    pytest.importorskip("onnx").checker.check_model(str(path), full_check=True)
    running = session(str(path))
    outputs = running.run(None, {"X": rows.astype(np.float32)})
    assert [each.shape[1:] for each in running.get_outputs()] == [list(each.shape[1:]) for each in outputs]
    return outputs


@pytest.mark.parametrize("shape", ["ovo", "ovr"])
def test_the_scores_of_four_classes_have_their_declared_shape(shape, tmp_path):
    model = SVC(decision_function_shape=shape).fit(X, Y)
    assert run_in_onnx(model, NEW, tmp_path / "m")[1] == pytest.approx(model.decision_function(NEW), abs=1e-4)


R = np.random.default_rng(0)
BITS, COUNTS = R.integers(2, size=(300, 4)) * 1.0, R.poisson(1, (2000, 2)) * 1.0
LEVEL = np.digitize(BITS.sum(1) + R.normal(size=300), [1.5, 2.5])
TIED = {
    "svc": (SVC(kernel="linear"), BITS, LEVEL),
    "linear-svc": (LinearSVC(loss="hinge"), BITS, LEVEL),
    "counts": (OneClassSVM(nu=0.05), COUNTS, None),
    "tenths": (OneClassSVM(nu=0.05), COUNTS / 10, None),
    "isolated rows": (OneClassSVM(nu=0.02), np.r_[R.normal(size=(300, 6)), 50 * np.eye(6)[:3]], None),
    "constant": (OneClassSVM(kernel="linear"), X - X.mean(axis=0), None),
}


@pytest.mark.filterwarnings("ignore:w is zero")
@pytest.mark.parametrize("case", TIED)
def test_rows_exactly_on_a_boundary_keep_their_labels(case, tmp_path):
    model, rows, y = TIED[case]
    labels = (model := clone(model).fit(rows, y)).predict(rows).tolist()
    assert to_sklearn(model).predict(rows).tolist() == labels
    if case != "linear-svc":
        dualsvm.export_libsvm(model, tmp_path / "m")
        assert dualsvm.load(tmp_path / "m").predict(rows).tolist() == labels
    assert run_in_onnx(model, rows, tmp_path / "m")[0].ravel().tolist() == labels


@pytest.mark.parametrize("model", [LinearSVC(), LinearSVR(), SVC(kernel="linear")], ids=str)
def test_unix_times_are_refused_though_the_file_holds_no_row(model, cli):
    pytest.importorskip("onnxruntime")
    start = 1.7e9 + 1e5 * X[:, 0]
    dualsvm.save(model.fit(np.c_[start, start + 40 * SIZE], 1 * (SIZE > 0)), "m", support_vectors=False)
    assert "single precision" in cli("export m -o m.onnx --format onnx").err


def test_a_scikit_learn_without_probability_is_named(monkeypatch):
    model, get_params = SVC(probability=True).fit(X, Y), svm.SVC.get_params
    monkeypatch.setattr(
        svm.SVC, "get_params", lambda self: {k: v for k, v in get_params(self).items() if k != "probability"}
    )
    with pytest.raises(InputError, match="has no probability parameter"):
        to_sklearn(model)


@pytest.mark.parametrize("model", [SVC(), SVC(kernel="linear"), NuSVC(), LinearSVC()], ids=range(4))
def test_the_last_column_of_two_classes_is_the_score_of_the_second(model, cli):
    pytest.importorskip("onnxruntime")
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
    pytest.importorskip("onnxruntime")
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
    pytest.importorskip("onnxruntime")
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
