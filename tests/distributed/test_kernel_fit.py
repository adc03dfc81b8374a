"""Kernel fits on Dask collections against the same fits in memory."""

import os
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from dualsvm import SVC, SVR, InfeasibleError
from dualsvm._util.progress import reporting_to

pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(900, 3))
TARGET = X[:, 0] + X[:, 1] ** 2 - 1 + 0.5 * RANDOM.normal(size=len(X))
ORDER = np.r_[np.argsort(TARGET[:400]), 400 : len(X)]  # So that the first partitions hold one class.
X, TARGET = X[ORDER], TARGET[ORDER]
Y, THREE = TARGET > 0, np.array(["low", "middle", "high"])[np.digitize(TARGET, [-1, 1])]
WEIGHT = RANDOM.integers(0, 4, len(X)).astype(float)


@pytest.fixture(autouse=True)
def small_working_sets(monkeypatch):
    """Most rows must stay on the workers, as they do at real sizes."""
    monkeypatch.setattr("dualsvm.estimators.distributed.kernel.WORKING_SET", 200)


def on_dask(X):
    return da.from_array(X, chunks=((100, 0, 1, 499, 300), -1))


def assert_same(found, expected, rows=X):
    assert found.certificate_.certified
    assert found.unrefined_ is None
    assert_array_equal(found.support_, expected.support_)
    assert_allclose(found.alpha_, expected.alpha_, atol=1e-6)
    assert_allclose(found.intercept_, expected.intercept_, atol=1e-8)
    scores = "decision_function" if hasattr(found, "classes_") else "predict"
    assert_allclose(getattr(found, scores)(rows), getattr(expected, scores)(rows), atol=1e-8)


@pytest.mark.filterwarnings("ignore:The model is constant")
@pytest.mark.parametrize(
    ("model", "X", "y", "weight"),
    [
        pytest.param(SVC(class_weight="balanced"), X, THREE, WEIGHT, id="three classes and weights"),
        pytest.param(SVR(epsilon=0.3), X, TARGET + 100, None, id="regression"),
        pytest.param(SVR(epsilon=50), X, TARGET, None, id="no support vectors"),
        pytest.param(SVC(kernel="poly", degree=2, fit_intercept=False), X, Y, None, id="no intercept"),
        pytest.param(SVC(kernel="laplacian", C=0.1), X + 1e3, Y, None, id="laplacian"),
        pytest.param(SVC(), X.round(), Y, None, id="copies of rows"),
        pytest.param(SVC(C=1e-4), X, np.argsort(np.argsort(TARGET)) < 450, None, id="no free variable"),
        pytest.param(SVC(C=np.inf), X + np.outer(Y, [9, 0, 0]), Y, None, id="hard margin"),
        pytest.param(SVC(backend="clarabel"), X, Y, None, id="a CVXPY solver"),
    ],
)
def test_equals_the_fit_in_memory(model, X, y, weight):
    expected = clone(model).set_params(backend="auto").fit(X, y, weight)
    assert_same(clone(model).fit(on_dask(X), y, weight), expected, X)


def test_sparse_partitions_and_a_pickle():
    model = SVC().fit(da.from_array(X, chunks=(300, -1)).map_blocks(sparse.csr_matrix), Y)
    assert_same(pickle.loads(pickle.dumps(model)), SVC().fit(X, Y))


def test_more_free_variables_than_a_working_set_holds_are_still_certified(monkeypatch):
    monkeypatch.setattr("dualsvm.estimators.distributed.kernel.WORKING_SET", 100)
    model, expected = SVC(gamma=30).fit(on_dask(X), Y), SVC(gamma=30).fit(X, Y)
    assert model.certificate_.certified
    assert "too many variables" in model.unrefined_
    assert model.certificate_.dual <= expected.certificate_.primal <= model.certificate_.primal


def test_an_indefinite_kernel_is_never_certified():
    with pytest.warns(ConvergenceWarning, match="indefinite"):
        model = SVC(kernel="sigmoid", gamma=0.05, indefinite="local").fit(on_dask(X), Y)
    assert abs(model.certificate_.gap) < 1e-4


@pytest.mark.parametrize("limit", [{"max_iter": 5}, {"time_limit": 1e-9}])
def test_a_limit_ends_the_fit_with_a_warning(limit):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter or time_limit"):
        SVC(**limit).fit(on_dask(X), Y)


def test_no_solution_is_proven():
    with pytest.raises(InfeasibleError, match="not separable"):
        SVC(C=np.inf).fit(on_dask(X.round()), Y)


def test_the_rows_stay_put_until_a_worker_is_killed(client):
    rounds = []

    def kill_in_the_third_round(backend, gap):
        rounds.append(gap)
        if len(rounds) == 3:
            fetched = str(client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log)))
            assert not re.search("shard-|moved-", fetched)
            victim = next(worker for worker, keys in client.has_what().items() if "moved" in str(keys))
            os.kill(client.run(os.getpid)[victim], 9)

    before = set(client.nthreads())
    with reporting_to(kill_in_the_third_round):
        model = SVC().fit(on_dask(X), Y)
    assert before - set(client.nthreads())
    assert_same(model, SVC().fit(X, Y))
