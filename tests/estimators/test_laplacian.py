import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import laplacian_kernel

from dualsvm import SVC, SVR, InputError, Kernel, compare, load
from dualsvm.problem.kernels.functions import KERNELS, LaplacianKernel

X, Y = load_iris(return_X_y=True)


def wide(rows, seed):
    """Signed entries, a few crowded columns, many rare ones and an empty row."""
    random = np.random.default_rng(seed)
    kept = random.random((rows, 900)) < np.where(np.arange(900) < 5, 0.7, 0.02)
    kept[0] = False
    return random.normal(size=kept.shape) * kept


@pytest.mark.parametrize("left", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("right", [np.asarray, sparse.csr_array])
def test_entries_are_scikit_learns(left, right):
    A, B = wide(40, 0), wide(30, 1)
    assert_allclose(LaplacianKernel(0.1).block(left(A), right(B)), laplacian_kernel(A, B, 0.1), rtol=1e-13)


def test_a_sparse_fit_equals_libsvms_on_the_precomputed_kernel():
    A, new = wide(300, 0), wide(250, 1)
    model = SVR(kernel="laplacian", gamma=0.05).fit(sparse.csr_array(A), A[:, 0])
    peer = svm.SVR(kernel="precomputed", tol=1e-9).fit(laplacian_kernel(A, gamma=0.05), A[:, 0])
    expected = peer.predict(laplacian_kernel(new, A, 0.05))
    assert model.certificate_
    assert_allclose(model.predict(sparse.csr_array(new)), expected, atol=1e-5)
    assert_allclose(model.predict(new[3:4]), expected[3:4], atol=1e-5)


def test_the_default_gamma_ignores_the_unit():
    scores = [SVC(kernel="laplacian").fit(X * unit, Y).decision_function(X * unit) for unit in (1, 1000)]
    assert_allclose(*scores, atol=1e-9)


def test_backends_agree():
    assert compare(SVC(kernel="laplacian"), X[50:], Y[50:]).verdict == "agree"


def test_command_line_and_model_file(cli):
    np.savetxt("d.csv", np.column_stack([X, Y])[50:], delimiter=",")
    assert cli("fit d.csv -o m --kernel laplacian --gamma 0.5").code == 0
    K = laplacian_kernel(X[50:], gamma=0.5)
    peer = svm.SVC(kernel="precomputed", tol=1e-9).fit(K, Y[50:])
    assert_allclose(load("m").decision_function(X[50:]), peer.decision_function(K), atol=1e-5)
    assert_allclose(np.array(cli("predict m d.csv").out.split(), float), peer.predict(K))
    assert "cannot carry the laplacian kernel" in cli("export m -o e").err


def test_a_misspelt_name_is_answered_with_the_users_kernels_too(monkeypatch):
    monkeypatch.setitem(KERNELS, "cauchy", Kernel)
    with pytest.raises(InputError, match=r"one of .*laplacian.*cauchy"):
        SVC(kernel="cauchi").fit(X, Y)
