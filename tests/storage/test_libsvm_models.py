import ctypes
import random
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import get_scorer
from threadpoolctl import threadpool_limits

import dualsvm
from dualsvm import SVC, SVR, InputError, NuSVC, NuSVR, OneClassSVM
from dualsvm.constraints import Bounds, Parity
from dualsvm.data.options import DataOptions
from dualsvm.selection.from_file import fit_file
from dualsvm.selection.options import ModelOptions
from dualsvm.storage.libsvm_export import export_libsvm
from dualsvm.storage.model_file import read_model

libsvm = pytest.importorskip("libsvm.svmutil")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """LIBSVM starts OpenMP's threads for each row that it predicts, which crawls on a busy machine."""
    with threadpool_limits(1):
        yield


RNG = np.random.RandomState(0)
X, NEW = RNG.randn(60, 3).round(3), 2 * RNG.randn(300, 5).round(3)
SCORE = X[:, 0] - X[:, 1] + 0.5 * RNG.randn(60)
Y = np.array([7, -2, 30, 4])[np.digitize(SCORE, [-1, 0, 1])]


def text_of(rows, y=None):
    labels = np.zeros(len(rows)) if y is None else y
    pairs = (" ".join(f"{j + 1}:{x}" for j, x in enumerate(row)) for row in rows)
    return "".join(f"{label} {line}\n" for label, line in zip(labels, pairs, strict=True))


def libsvm_says(path, rows):
    # The C function: the Python wrapper of this name overruns a buffer for ν-SVC with more than two classes.
    model = libsvm.svm_load_model(str(path))
    return np.array([libsvm.libsvm.svm_predict(model, libsvm.gen_svm_nodearray(row)[0]) for row in rows])


def trained(tmp_path, y, options):
    libsvm.svm_save_model(str(tmp_path / "model"), libsvm.svm_train(y, X, f"-q {options}"))
    return tmp_path / "model"


@pytest.mark.parametrize("kernel", range(4))
@pytest.mark.parametrize(
    ("kind", "y"), [(0, Y), (0, np.sign(SCORE)), (1, Y), (2, Y), (3, SCORE), (4, SCORE)], ids=range(6)
)
def test_import_predicts_as_libsvm_does(kind, y, kernel, tmp_path, save):
    path = trained(tmp_path, y, f"-s {kind} -t {kernel} -r 0.3 -n 0.4 -b 1")
    model = read_model(save(path.read_text().replace("\n", "\r\n")))
    for width in (2, 3, 5):
        predicted = model.predict(save(text_of(NEW[:, :width]))).values
        np.testing.assert_allclose(predicted, libsvm_says(path, NEW[:, :width]), rtol=1e-9, atol=1e-9)


def libsvm_probabilities(path, rows):
    model = libsvm.svm_load_model(str(path))
    found = [(ctypes.c_double * model.nr_class)() for _ in rows]
    for row, space in zip(rows, found, strict=True):
        libsvm.libsvm.svm_predict_probability(model, libsvm.gen_svm_nodearray(row)[0], space)
    return np.array(found)[:, np.argsort(model.get_labels())]


@pytest.mark.parametrize("y", [Y, np.sign(SCORE), -np.sign(SCORE)], ids=["four", "two", "reversed"])
@pytest.mark.parametrize(("kind", "estimator"), [(0, SVC(kernel="linear")), (1, NuSVC(nu=0.4))], ids=str)
def test_probabilities_go_both_ways(kind, estimator, y, tmp_path):
    path, rows = trained(tmp_path, y, f"-s {kind} -n 0.4 -b 1"), NEW[:, :3]
    assert dualsvm.load(path).predict_proba(rows) == pytest.approx(
        libsvm_probabilities(path, rows), abs=1e-10
    )
    model = clone(estimator).set_params(probability=True).fit(X, y)
    export_libsvm(model, path)
    assert libsvm_probabilities(path, rows) == pytest.approx(model.predict_proba(rows), abs=1e-10)
    path.write_text(re.sub("probB.*\n", "", path.read_text()))
    with pytest.raises(InputError, match="probB is absent"):
        dualsvm.load(path)


def test_a_tied_vote_goes_to_the_first_label_in_the_file(save):
    path = save(
        "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 1\n"
        "rho -1 1 -1\nlabel 9 2 5\nnr_sv 1 0 0\nSV\n0 0 1:1\n"
    )
    assert dualsvm.load(path).predict([[1.0]]) == libsvm_says(path, np.ones((1, 1))) == 9
    assert dualsvm.load(path, n_features=3).predict([[1.0, 2, 3]]) == 9


@pytest.mark.parametrize("labels", ["1 -1", "-1 1"])
def test_a_perfect_model_has_an_auc_of_1_in_either_order_of_labels(labels, save):
    header = f"svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 0\nlabel {labels}\n"
    path = save(header + "probA -3\nprobB 0\nnr_sv 1 0\nSV\n1 1:1\n")
    model, rows = dualsvm.load(path), np.array([[-2.0], [-1], [1], [2], [0]])
    y = libsvm_says(path, rows)
    assert model.predict(rows).tolist() == y.tolist()
    for each in model, dualsvm.to_sklearn(model):
        assert get_scorer("roc_auc")(each, rows, y) == 1
        assert get_scorer("neg_log_loss")(each, rows[:4], y[:4]) > -0.05


@pytest.mark.parametrize("options", ["-t 0 -b 1", "-t 2", "-s 3 -b 1", "-s 2 -b 1"])
def test_a_model_is_written_back_as_it_came(options, tmp_path):
    path = trained(tmp_path, Y, options)
    export_libsvm(dualsvm.load(path), tmp_path / "again")

    def header(file):
        lines = map(str.split, file.read_text().partition("SV\n")[0].splitlines()[2:])
        return {key: list(map(float, values)) for key, *values in lines}

    assert header(tmp_path / "again") == header(path)
    assert libsvm_says(tmp_path / "again", NEW) == pytest.approx(libsvm_says(path, NEW), abs=1e-12)


def test_onnx_has_sorted_columns_and_libsvms_ties(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    path, rows = trained(tmp_path, np.array([7, -2, 30, 4])[np.arange(60) % 4], "-c 100"), NEW[:, :3]
    dualsvm.export_onnx(model := dualsvm.load(path), tmp_path / "m")
    labels, scores = runtime.InferenceSession(str(tmp_path / "m")).run(None, {"X": rows.astype(np.float32)})
    assert labels.tolist() == model.predict(rows).tolist() == libsvm_says(path, rows).tolist()
    assert scores == pytest.approx(model.decision_function(rows), abs=1e-3)
    assert (labels != model.classes_[scores.round().argmax(axis=1)]).any()  # Some votes are tied.


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (SVC(), Y),
        (SVC(kernel="linear"), Y),
        (SVC(kernel="poly", coef0=1), SCORE > 0),
        (SVC(kernel="sigmoid", indefinite="shift"), np.sign(SCORE)),
        (SVC(kernel="linear", constraints=[Bounds(lower=0)]), Y),
        (SVC(kernel="linear", constraints=[Bounds(lower=0)]), SCORE > 0),
        (SVC(constraints=[Parity(0.1)]), SCORE > 0),
        (NuSVC(nu=0.4), Y),
        (SVR(kernel="linear", constraints=[Bounds(lower=0)]), SCORE),
        (SVR(epsilon=100), SCORE),
        (NuSVR(), SCORE),
        (OneClassSVM(), None),
    ],
    ids=range(12),
)
def test_libsvm_predicts_from_an_export_as_the_model_does(estimator, y, tmp_path):
    extra = {"sensitive": X[:, 0] > 0} if "Parity" in repr(estimator) else {}
    model, rows = clone(estimator).fit(sparse.csr_matrix(X), y, **extra), np.vstack([X, NEW[:, :3]])
    export_libsvm(model, tmp_path / "m")
    np.testing.assert_allclose(libsvm_says(tmp_path / "m", rows), model.predict(rows), atol=1e-10)
    np.testing.assert_allclose(
        dualsvm.load(tmp_path / "m", None if len(model.support_) else 3).predict(rows),
        1.0 * model.predict(rows),
        atol=1e-10,
    )


def fitted_on(path, model, **reading):
    fit_file(str(path), f"{path}.json", DataOptions(**reading), model, {})
    return read_model(f"{path}.json")


@pytest.mark.parametrize(
    ("kernel", "reading"),
    [
        ("linear", {"scale": "standard"}),
        ("linear", {"features": ("3", "1")}),
        ("poly", {"drop": ("2",)}),
        ("rbf", {}),
    ],
)
def test_an_export_takes_the_raw_file(kernel, reading, save, tmp_path):
    model = fitted_on(save(text_of(X + 2, Y)), ModelOptions(kernel=kernel), **reading)
    export_libsvm(model, tmp_path / "m")
    assert model.predict(save(text_of(NEW))).values.tolist() == libsvm_says(tmp_path / "m", NEW).tolist()


def test_what_the_format_cannot_carry_is_refused(save, tmp_path):
    table = pd.DataFrame({"x": SCORE, "colour": np.where(Y > 5, "red", "blue"), "y": Y}).to_csv(index=False)
    refused = {
        "--number-labels": SVC().fit(X, np.where(SCORE > 0, "yes", "no")),
        "break_ties": SVC(break_ties=True).fit(X, Y),
        "precomputed": SVC(kernel="precomputed").fit(X @ X.T, Y),
        "one-hot": fitted_on(save(table), ModelOptions()),
        "--scale": fitted_on(save(text_of(X, Y)), ModelOptions(kernel="rbf"), scale="minmax"),
        "left out": fitted_on(save(text_of(X, Y)), ModelOptions(kernel="rbf"), drop=("1",)),
    }
    for message, model in refused.items():
        with pytest.raises(InputError, match=message):
            export_libsvm(model, tmp_path / "m")
    assert not (tmp_path / "m").exists()

    worded = refused["--number-labels"]
    assert export_libsvm(worded, tmp_path / "m", number_labels=True) == ["Labels: 0 is 'no', 1 is 'yes'."]
    assert (libsvm_says(tmp_path / "m", X) == (worded.predict(X) == "yes")).all()
    export_libsvm(refused["--scale"], tmp_path / "m", prepared=True)
    assert (libsvm_says(tmp_path / "m", X) == refused["--scale"].estimator.predict(X)).all()


ROUNDS = 100
ODD = [
    "",
    "-1",
    "0",
    "2",
    "2000000000",
    "9" * 30,
    "nan",
    "1e999",
    "1e300",
    "x",
    "\n",
    "0:1",
    "99999999999:1",
    "\0",
    "é",
    "SV",
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", ["-t 0", "-t 1", "-s 2", "-s 3"])
def test_fuzzed_files_predict_or_get_a_clear_error(options, tmp_path, save):
    lines, rng = trained(tmp_path, Y, options).read_text().splitlines(), random.Random(options)
    rows, refused = save(text_of(NEW[:4])), 0
    for _ in range(ROUNDS):
        words = [line.split() for line in lines]
        line = rng.choice(words[: rng.choice([10, 100])])
        line[rng.randrange(len(line))] = rng.choice(ODD)
        try:
            assert len(read_model(save("\n".join(map(" ".join, words)) + "\n")).predict(rows).values) == 4
        except InputError:
            refused += 1
    assert refused > ROUNDS / 2


def test_a_file_that_was_cut_short_is_noticed(tmp_path, save):
    text = trained(tmp_path, Y, "").read_text()
    with pytest.raises(InputError, match="total_sv is"):
        read_model(save(text[: text.rindex("\n", 0, -1)]))
    with pytest.warns(UserWarning, match="cut short"):
        read_model(save(text.rstrip()[:-1]))


def test_the_index_zero_counts_as_in_libsvm_though_no_vector_has_it(tmp_path, save):
    path = trained(tmp_path, SCORE, "-s 3 -t 2")
    rows = [dict(enumerate(row)) for row in NEW[:5, :4].tolist()]
    text = "".join("0 " + " ".join(f"{j}:{x}" for j, x in row.items()) + "\n" for row in rows)
    predictions = read_model(path).predict(save(text))
    np.testing.assert_allclose(predictions.values, libsvm_says(path, rows), rtol=1e-9)
    assert "--first-index 0" in predictions.rows.warnings[0]


@pytest.mark.parametrize(
    "line", ["rho inf", "rho nan", "rho 1 2", "gamma 1e999", "coef0 -inf", "degree 2.5", "label 1.5 -1"]
)
def test_a_field_that_is_out_of_range_is_named(line, tmp_path, save):
    key, value = line.split(maxsplit=1)
    text = re.sub(f"(?m)^{key} .*", line, trained(tmp_path, np.sign(SCORE), "-t 1").read_text())
    with pytest.raises(InputError, match=f"{key} is '{value}'"):
        read_model(save(text))


@pytest.mark.parametrize("labels", [(0, 2**31), (0.0, 2.0**40), ("0.5", "1.5"), (-(2**31) - 1, 1)])
def test_labels_that_libsvm_would_truncate_are_refused(labels, tmp_path):
    with pytest.raises(InputError, match="label field holds 32-bit integers"):
        export_libsvm(SVC().fit(X, np.array(labels)[1 * (SCORE > 0)]), tmp_path / "m")


def test_the_widest_labels_are_exported_whole(tmp_path):
    model = SVC().fit(X, np.where(SCORE > 0, 2**31 - 1, -(2**31)))
    export_libsvm(model, tmp_path / "m")
    assert (libsvm_says(tmp_path / "m", X) == model.predict(X)).all()


def test_a_precomputed_kernel_file_predicts_as_in_libsvm(save):
    K, new, y = X @ X.T, NEW[:40, :3] @ X.T, np.sign(SCORE)
    rows = np.random.RandomState(0).permutation(60)[:45]
    training = save("".join(text_of(K[[i]], y[[i]]).replace(" ", f" 0:{i + 1} ", 1) for i in rows))
    theirs = libsvm.svm_train(*libsvm.svm_read_problem(str(training)), "-q -t 4 -e 1e-9")
    expected = [
        libsvm.libsvm.svm_predict(theirs, libsvm.gen_svm_nodearray([0, *row], isKernel=True)[0])
        for row in new.tolist()
    ]
    model = fitted_on(training, ModelOptions(kernel="precomputed"))
    for serial in ("0:? ", "0:7 ", ""):
        assert model.predict(save(text_of(new).replace(" 1:", f" {serial}1:"))).values.tolist() == expected
    with pytest.raises(InputError, match="every training row"):
        model.predict(save(text_of(new[:, :30])))
    with pytest.raises(InputError, match="--kernel precomputed"):
        fitted_on(training, ModelOptions())
