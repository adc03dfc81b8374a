"""Fits on Dask collections against the same fits in memory.

The tests that take ``client`` run on worker processes. The rest run the same tasks on Dask's local scheduler.
"""

import gc
import os
import pickle
import time

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import dualsvm
import dualsvm.steps
from dualsvm import SVC, SVR, InfeasibleError, InputError, NuSVC, OneClassSVM
from dualsvm._util.progress import reporting_to
from dualsvm.constraints import Bounds, Parity

pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 4))
TARGET = X @ [1.0, -2.0, 0.5, 0.0] + RANDOM.normal(size=len(X))
ORDER = np.r_[np.argsort(TARGET[:1000]), 1000 : len(X)]  # So that the first chunks hold one class.
X, TARGET = X[ORDER], TARGET[ORDER]
Y = TARGET > 0
THREE = np.array(["low", "middle", "high"])[np.digitize(TARGET, [-1, 1])]
WEIGHT = RANDOM.integers(0, 4, len(X)).astype(float)
CHUNKS = ((200, 0, 1, 1799, 1000), (3, 1))


@pytest.fixture(autouse=True)
def gather_few(monkeypatch):
    """Most rows must stay on the workers, as they do at real sizes."""
    monkeypatch.setattr("dualsvm.estimators.distributed.linear.USUAL_VARIABLES", 60)


def linear(model=SVC, **parameters):
    return model(kernel="linear", **parameters)


def lazy(X):
    return da.from_array(X, chunks=CHUNKS)


def assert_same(found, expected):
    assert found.certificate_.certified
    assert found.unrefined_ is None
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, rtol=1e-9, atol=1e-9)
    np.testing.assert_array_equal(found.support_, expected.support_)
    np.testing.assert_allclose(found.alpha_, expected.alpha_, rtol=1e-7, atol=1e-7)
    np.testing.assert_allclose(found.dual_coef_, expected.dual_coef_, rtol=1e-7, atol=1e-7)
    assert found.certificate_.certified
    for ours, theirs in zip(found.certificates_, expected.certificates_, strict=True):
        assert ours.primal == pytest.approx(theirs.primal, rel=1e-9, abs=1e-12)


def test_uneven_empty_and_single_class_chunks(client):
    weight = da.from_array(WEIGHT, chunks=450)
    model = linear(class_weight="balanced").fit(lazy(X), da.from_array(Y, chunks=700), weight)
    expected = clone(model).fit(X, Y, WEIGHT)
    assert_same(model, expected)
    np.testing.assert_array_equal(model.support_vectors_.compute(), expected.support_vectors_)
    assert model.score(lazy(X), da.from_array(Y)) == expected.score(X, Y)


@pytest.mark.filterwarnings("error:Computing mixed collections")
def test_data_frame_of_unknown_lengths_leaves_nothing_on_the_workers(client):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(target=TARGET)
    rows, kept = dd.from_pandas(frame, npartitions=5).query("target > -1"), frame.query("target > -1")
    model = linear(SVR).fit(rows[list("abcd")], rows["target"])
    expected = clone(model).fit(kept[list("abcd")], kept["target"])
    assert_same(model, expected)
    assert list(model.feature_names_in_) == list("abcd")
    assert model.score(rows[list("abcd")], rows["target"]) == pytest.approx(
        expected.score(kept[list("abcd")], kept["target"])
    )
    gc.collect()
    deadline = time.monotonic() + 5
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.has_what().values())


def test_a_worker_killed_in_mid_fit(client):
    held = []

    def kill_at_the_fifth_step(backend, gap):
        keys = client.has_what()
        held.append(sum(map(len, keys.values())))
        if len(held) == 5:
            victim = next(
                worker for worker, own in keys.items() if any("run_stage" in str(key) for key in own)
            )
            os.kill(client.run(os.getpid)[victim], 9)

    before = set(client.nthreads())
    with reporting_to(kill_at_the_fifth_step):
        model = linear().fit(lazy(X), Y)
    assert before - set(client.nthreads())
    assert_same(model, linear().fit(X, Y))
    assert held[-2] < held[2] + 10, "old states must be released"


GRID = np.round(X)


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        pytest.param(linear(class_weight={"low": 2.0}), X, THREE, id="three classes"),
        pytest.param(linear(class_weight={"middle": 0.0}), X, THREE, id="a class left out"),
        pytest.param(linear(fit_intercept=False, C=100), X, Y, id="no intercept"),
        pytest.param(linear(), X + 1e4, Y, id="far from the origin"),
        pytest.param(linear(SVR), X, TARGET + 1e4, id="targets far from zero"),
        pytest.param(linear(SVR, epsilon=50), X, TARGET, id="no support vectors"),
        pytest.param(linear(C=1e-6), X, np.argsort(np.argsort(TARGET)) < 1500, id="no free variable"),
        pytest.param(linear(), GRID, Y, id="copies of rows"),
        pytest.param(linear(C=np.inf), X + np.outer(Y, [10, 0, 0, 0]), Y, id="hard margin"),
        pytest.param(linear(constraints=[Bounds(lower=0)]), X, THREE, id="bounds"),
    ],
)
def test_equals_the_fit_in_memory(model, X, y):
    assert_same(clone(model).fit(lazy(X), y), clone(model).fit(X, y))


def test_parity_and_its_shadow_price():
    model, group = linear(SVR, constraints=[Parity(0.1)]), X[:, 0] > 0
    found = clone(model).fit(lazy(X), TARGET, WEIGHT, sensitive=da.from_array(group, chunks=999))
    expected = model.fit(X, TARGET, WEIGHT, sensitive=group)
    assert_same(found, expected)
    assert found.shadow_prices_ == pytest.approx(expected.shadow_prices_)


def test_sparse_chunks():
    rows = da.from_array(X, chunks=(1000, -1)).map_blocks(sparse.csr_matrix)
    assert_same(linear().fit(rows, Y, 2.0), linear().fit(X, Y, 2.0))


def test_rows_that_were_wrongly_held_are_gathered(monkeypatch):
    monkeypatch.setattr("dualsvm.estimators.distributed.linear.USUAL_VARIABLES", 0)
    monkeypatch.setattr("dualsvm.solve.settings.Settings.accuracy", 1e-4)
    assert_same(linear(tol=0.1).fit(lazy(X), Y), linear().fit(X, Y))


def test_too_many_rows_on_the_margin_keep_the_certified_point(monkeypatch):
    monkeypatch.setattr("dualsvm.estimators.distributed.linear.MOST_ENTRIES", 140)
    model = linear().fit(lazy(GRID), Y)
    assert model.certificate_.certified
    assert "10 may be gathered" in model.unrefined_
    assert np.linalg.norm(model.coef_ - linear().fit(GRID, Y).coef_) <= model.certificate_.w_error


@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"time_limit": 1e-9}])
def test_a_fit_cut_short_has_the_certificate_that_memory_would_give(limit, capsys):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter or time_limit"):
        model = linear(verbose=True, **limit).fit(lazy(X), Y)
    assert "ipm  gap" in capsys.readouterr().err
    program = dualsvm.steps.build_problems(linear(), X, Y)[0].program
    expected = dualsvm.steps.certify(
        program, dualsvm.steps.Solution(model.alpha_, model.intercept_, model.coef_[0])
    )
    assert model.certificate_.reason == expected.reason
    assert (model.certificate_.primal, model.certificate_.dual) == pytest.approx(
        (expected.primal, expected.dual)
    )


ONE_FLIPPED = (X[:, 0] > 0) ^ (np.arange(len(X)) == np.abs(X[:, 0] - 1).argmin())


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (linear(C=np.inf), Y, "not separable"),
        (linear(C=np.inf), ONE_FLIPPED, "not separable"),
        (linear(SVR, C=np.inf), TARGET, "No tube"),
    ],
)
def test_no_solution_is_proven(model, y, message):
    with pytest.raises(InfeasibleError, match=message):
        model.fit(lazy(X), y)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (SVC(kernel="precomputed"), (X, Y), "cannot take a precomputed"),
        (linear(NuSVC), (X, Y), "Use SVC, SVR"),
        (linear(backend="osqp"), (X, Y), "Only ipm"),
        (linear(), (X, Y[1:]), "3,000 rows and y has 2,999"),
        (linear(), (X, TARGET), "continuous"),
        (linear(), (X, 0 * Y), "two classes"),
        (linear(), (np.where(X > 3, np.nan, X), Y), "NaN"),
        (linear(SVR), (X, np.where(Y, np.inf, 0)), "infinity"),
        (linear(), (1e200 * X, Y), "overflows"),
        (linear(), (X, pd.array([*"ab" * 1499, None, "a"], dtype="string")), "Row 2998 has no target"),
        (linear(), (X, Y, np.where(np.arange(len(X)) == 2500, -1, 1)), "Row 2500 has a negative"),
        (linear(), (X, Y, 0 * WEIGHT), "Every sample weight is zero"),
        (linear(constraints=[Parity(0.1)]), (X, Y), "sensitive=s"),
    ],
)
def test_refusals(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.fit(lazy(arguments[0]), *arguments[1:])


@pytest.mark.parametrize(
    ("model", "y", "methods"),
    [
        (SVC(), THREE, ["predict", "decision_function"]),
        (linear(SVR), TARGET, ["predict"]),
        (OneClassSVM(), Y, ["predict", "decision_function", "score_samples"]),
    ],
)
def test_predictions_are_lazy(model, y, methods):
    model.fit(X[::20], y[::20])
    for method in methods:
        found, expected = getattr(model, method)(lazy(X)), getattr(model, method)(X)
        assert (found.chunks[0], found.shape, found.dtype) == (
            (200, 1, 1799, 1000),
            expected.shape,
            expected.dtype,
        )
        assert found.compute() == pytest.approx(expected)
    with pytest.raises(InputError, match="expecting 4 features"):
        model.predict(lazy(X)[:, :3])


def test_a_stored_model_needs_no_cluster(tmp_path):
    model = linear().fit(lazy(X), THREE)
    assert b"dask" not in pickle.dumps(model)
    dualsvm.save(model, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), dualsvm.load(tmp_path / "model")):
        np.testing.assert_array_equal(copy.decision_function(X), model.decision_function(X))
