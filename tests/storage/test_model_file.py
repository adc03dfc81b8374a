import copy
import json
import random
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_iris

import dualsvm
from dualsvm import SVC, SVR, InputError, NuSVC, NuSVR, OneClassSVM
from dualsvm.constraints import Bounds, Linear, Parity
from dualsvm.estimators.decision import DecisionFunction
from dualsvm.estimators.record import FitRecord
from dualsvm.problem.certificate import Certificates
from dualsvm.storage.model_file import checksum, read_model

FIXTURES = Path(__file__).parent / "model-format-1"
X, Y = (part[::3] for part in load_iris(return_X_y=True))
FRAME = pd.DataFrame(X, columns=["a", "é", "c", "d"])
NAMES = np.array(["zebra", "ant", "ひ"])[Y]

CASES = {
    "hard margin": (SVC(C=np.inf, kernel="linear"), X, Y == 0, {}),
    "integer keys": (SVC(class_weight={np.int64(0): 2, 2: 0.5}, random_state=3), X, Y.astype(np.uint8), {}),
    "text labels": (SVC(kernel="poly", degree=2, break_ties=True), FRAME, pd.Series(NAMES), {}),
    "sparse": (NuSVC(class_weight="balanced"), sparse.csr_matrix(X), NAMES, {}),
    "sparse linear": (SVC(kernel="linear"), sparse.csr_array(X), Y.astype(float), {}),
    "probabilities": (NuSVC(probability=True), X, NAMES, {}),
    "precomputed": (SVC(kernel="precomputed"), X @ X.T, Y, {}),
    "constraints": (
        SVC(kernel="linear", constraints=[Bounds({"é": 0}, np.full(4, np.inf)), Linear(np.eye(4)[2:], upper=0.4)]),
        FRAME, Y == 2, {},
    ),
    "parity": (SVR(constraints=[Parity(0.1)]), X, Y, {"sensitive": X[:, 0] > 6}),
    "no vectors": (SVR(epsilon=5), X, Y, {}),
    "nu-svr": (NuSVR(backend="osqp", backend_options={"polishing": True}), X, Y, {}),
    "one-class": (OneClassSVM(), X, None, {}),
}  # fmt: skip


def assert_same(one, other):
    if sparse.issparse(one):
        assert sparse.issparse(other)
        one, other = one.toarray(), other.toarray()
    if isinstance(one, np.ndarray):
        np.testing.assert_array_equal(one, other, strict=True)
    elif isinstance(one, DecisionFunction | FitRecord):
        for name in {field.name for field in fields(one)} - {"shadow_prices"}:
            assert_same(getattr(one, name), getattr(other, name))
    elif isinstance(one, Certificates):
        assert list(one) == list(other)
    else:
        assert one == other or repr(one) == repr(other)


@pytest.mark.parametrize("case", CASES)
def test_every_attribute_comes_back_exactly(case, tmp_path):
    estimator, rows, y, fit_params = CASES[case]
    model = clone(estimator).fit(rows, y, **fit_params)
    dualsvm.save(model, tmp_path / "m")
    loaded = dualsvm.load(tmp_path / "m")
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    for name in vars(model):
        assert_same(getattr(model, name), getattr(loaded, name))
    for prices in zip(model.shadow_prices_, loaded.shadow_prices_, strict=True):
        assert_same(*prices)
    assert_same(model.predict(rows), loaded.predict(rows))
    dualsvm.save(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "m").read_bytes()


@pytest.mark.parametrize("name", ["svc", "svr", "nu-svc", "nu-svr", "one-class"])
def test_format_1_still_gives_its_predictions(name):
    predicted = read_model(FIXTURES / f"{name}.json").predict(FIXTURES / "rows.csv").values
    expected = pd.read_csv(FIXTURES / "expected.csv")[name]
    pd.testing.assert_series_equal(pd.Series(predicted, name=name), expected, rtol=1e-9)


def test_format_2_still_gives_its_probabilities():
    folder = FIXTURES.with_name("model-format-2")
    expected = np.loadtxt(folder / "expected.csv", delimiter=",")
    assert dualsvm.load(folder / "svc.json").predict_proba(X[::5]) == pytest.approx(expected, rel=1e-9)


def test_load_warns_that_the_estimator_takes_scaled_features():
    with pytest.warns(UserWarning, match="takes scaled features"):
        dualsvm.load(FIXTURES / "svc.json")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: SVC(), "not fitted"),
        (lambda: SVC(kernel=lambda a, b: a @ b.T).fit(X, Y), "holds no code"),
        (lambda: svm.SVC().fit(X, Y), "dualsvm's estimators"),
    ],
)
def test_what_cannot_be_saved_is_refused(model, message, tmp_path):
    with pytest.raises(InputError, match=message):
        dualsvm.save(model(), tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_layout_is_no_damage(save):
    text = json.dumps(json.loads((FIXTURES / "svr.json").read_text()), indent=3, sort_keys=True)
    model = read_model(save("\ufeff" + text.replace("\n", "\r\n")))
    assert model.estimator.intercept_ == read_model(FIXTURES / "svr.json").estimator.intercept_


def test_a_changed_digit_or_a_cut_is_found(save):
    text, rng = (FIXTURES / "svc.json").read_text(), random.Random(0)
    digits = [place for place, character in enumerate(text) if character.isdigit()]
    for place in rng.sample(digits, 150):
        changed = text[:place] + str((int(text[place]) + 5) % 10) + text[place + 1 :]
        try:
            read_model(save(changed))
        except InputError:
            continue
        assert json.loads(changed) == json.loads(text)  # A seventeenth digit can spell the same number.
    for length in rng.sample(range(1, len(text) - 2), 30):
        with pytest.raises(InputError, match="damaged"):
            read_model(save(text[:length]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"dualsvm": "model", "format": 99}', "upgrade dualsvm"),
        ('{"format": 1, "problems": []}', "not a model file"),
        (b"\x80\x04cos\nsystem\n.", "not a model file"),
        ("", "not a model file"),
        ('{"a":' * 100_000, "damaged"),
    ],
    ids=["newer", "other JSON", "pickle", "empty", "deep"],
)
def test_other_files_are_named_for_what_they_are(content, message, save):
    with pytest.raises(InputError, match=message):
        dualsvm.load(save(content))


ROUNDS = 80
ODD = [
    None,
    True,
    -1,
    0,
    1,
    3,
    10**12,
    10**400,
    0.5,
    1e308,
    "",
    "rbf",
    [],
    [[]],
    {},
    {"float": "nan"},
    {"dict": [1]},
]


def mutated(document, rng):
    """One value replaced or removed, under a checksum that is right, so that the checks behind it are reached."""
    document = holder = copy.deepcopy(document)
    del document["sha256"]
    key = rng.choice(["fitted"] * 12 + ["parameters", "preparation", *document])
    while isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.85:
        holder = holder[key]
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD)
    return json.dumps(document | {"sha256": checksum(document)})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["svc", "svr", "nu-svc", "nu-svr", "one-class"])
def test_fuzzed_files_predict_or_get_a_clear_error(name, save):
    document, rng, refused = json.loads((FIXTURES / f"{name}.json").read_text()), random.Random(name), 0
    for _ in range(ROUNDS):
        try:
            assert len(read_model(save(mutated(document, rng))).predict(FIXTURES / "rows.csv").values) == 12
        except InputError:
            refused += 1
    assert refused > ROUNDS / 2


def test_a_model_from_the_library_takes_files(save, tmp_path):
    model = SVC().fit(FRAME, NAMES)
    dualsvm.save(model, tmp_path / "m")
    files = {
        FRAME.assign(kind=NAMES).iloc[:, ::-1].to_csv(): True,
        FRAME.to_csv(index=False, header=False): False,
        "".join(" ".join(f"{j + 1}:{x}" for j, x in enumerate(row)) + "\n" for row in X): False,
    }
    for text, has_target in files.items():
        predictions = read_model(tmp_path / "m").predict(save(text))
        assert predictions.values.tolist() == model.predict(FRAME).tolist()
        assert (predictions.summary is not None) == has_target
    with pytest.raises(InputError, match="4 features in order"):
        read_model(tmp_path / "m").predict(save("1,2\n3,4\n"))


def test_a_folder_of_parquet_files_is_read_in_order(tmp_path):
    pytest.importorskip("pyarrow")
    from dualsvm.data.training import read_data

    for part in range(12):
        pd.DataFrame({"x": [float(part)], "y": [part % 2]}).to_parquet(tmp_path / f"part.{part}.parquet")
    assert read_data(tmp_path).X.ravel().tolist() == list(range(12))


def test_a_model_fitted_on_chunks_is_saved_without_its_vectors(tmp_path):
    da = pytest.importorskip("dask.array")
    model = SVC(kernel="linear").fit(da.from_array(X, (20, 4)), da.from_array(Y == 2, 20))
    dualsvm.save(model, tmp_path / "m")
    loaded = dualsvm.load(tmp_path / "m")
    assert_same(loaded.decision_function(X), model.decision_function(X))
    assert dualsvm.audit(loaded, X, Y == 2).certified


def test_labels_are_printed_as_they_are_spelt(save, tmp_path):
    dualsvm.save(SVC().fit([[0.0], [1.0]], ["a\u200cb", "c\nd"]), tmp_path / "m")
    assert str(read_model(tmp_path / "m").predict(save("1:0\n1:1\n"))) == "a\u200cb\nc\\nd"


def test_format_3_still_gives_its_predictions():
    folder = FIXTURES.with_name("model-format-3")
    expected = pd.read_csv(folder / "expected.csv")
    for name in expected:
        predicted = read_model(folder / f"{name}.json").predict(folder / "rows.csv").values
        pd.testing.assert_series_equal(pd.Series(predicted, name=name), expected[name], rtol=1e-9)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    "estimator",
    [SVC(kernel="linear", probability=True), NuSVR(kernel="linear"), dualsvm.LinearSVC()],
    ids=str,
)
def test_without_support_vectors_a_file_holds_no_row(estimator, form, tmp_path):
    rows = np.random.default_rng(0).normal(size=(50, 300))
    model = clone(estimator).fit(form(rows), Y)
    dualsvm.save(model, tmp_path / "m", support_vectors=False)
    text, loaded = (tmp_path / "m").read_text(), dualsvm.load(tmp_path / "m")
    assert not any(repr(value) in text for value in np.abs(rows[:, :5]).ravel().tolist())
    assert len(text) < rows.size * 3
    assert loaded.predict(form(rows)) == pytest.approx(model.predict(rows), abs=1e-12)
    assert abs(loaded.coef_ - model.coef_).max() == 0
    assert not hasattr(loaded, "support_vectors_")
    assert dualsvm.audit(loaded, rows, Y).certified


def test_a_kernel_model_needs_its_support_vectors(tmp_path):
    with pytest.raises(InputError, match="rbf kernel predicts from its support vectors"):
        dualsvm.save(SVC().fit(X, Y), tmp_path / "m", support_vectors=False)
