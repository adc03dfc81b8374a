"""No fit or prediction writes to what it is given. The arrays are read-only, so a write would raise."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from dualsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from dualsvm.constraints import Linear

RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(40, 4)) + 3).astype(np.float32).astype(np.float64)
Y = (X[:, 0] + 0.3 * RANDOM.normal(size=40) > 3) * 1.0
WEIGHT = RANDOM.uniform(1, 2, 40)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def untidy(matrix, kind=sparse.csr_matrix, dtype=np.float64):
    """Each row's entries in falling order, and each as two halves."""
    count, width = matrix.shape
    values = np.tile(matrix[:, ::-1] / 2, 2).ravel().astype(dtype)
    columns = np.tile(np.arange(width, dtype=np.int32)[::-1], 2 * count)
    starts = np.arange(count + 1, dtype=np.int32) * 2 * width
    result = kind((values, columns, starts), shape=matrix.shape)
    for part in result.data, result.indices, result.indptr:
        part.flags.writeable = False
    return result


FORMS = {
    "dense": read_only,
    "csr": untidy,
    "csr float32": lambda matrix: untidy(matrix, sparse.csr_array, np.float32),
    "csc": lambda matrix: untidy(matrix.T).T,
}


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
@pytest.mark.parametrize(
    ("kernel", "form"),
    [*((k, form) for k in ("linear", "rbf") for form in FORMS), ("precomputed", "dense"), ("poly", "csr")],
)
def test_input_is_untouched(kind, kernel, form):
    rows = X @ X.T if kernel == "precomputed" else X
    given, expected = FORMS[form](rows), kind(kernel=kernel).fit(rows, Y, WEIGHT)
    model = clone(expected).fit(given, read_only(Y), read_only(WEIGHT))
    method = "predict" if kind in (SVR, NuSVR) else "decision_function"
    np.testing.assert_allclose(getattr(model, method)(given), getattr(expected, method)(rows), atol=1e-6)
    assert form == "dense" or given.nnz == 2 * rows.size


def test_a_constraint_is_untouched():
    G = np.array([[1.0, 0.5, 0.5, 0.25]])
    found, expected = (
        SVC(kernel="linear", constraints=[Linear(each, upper=0.1)]).fit(X, Y) for each in (untidy(G), G)
    )
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-9)


def test_a_dask_chunk_is_untouched():
    da = pytest.importorskip("dask.array")
    pytest.importorskip("distributed")
    from dask import delayed

    lazy = da.from_delayed(delayed(untidy)(X), X.shape, np.float64)
    found, expected = (SVC(kernel="linear").fit(each, Y) for each in (lazy, X))
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-9)
