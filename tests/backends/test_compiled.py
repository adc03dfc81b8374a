"""The compiled loops: each build gives the same answers, and an install without them still works."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_max_ulp
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from dualsvm import SVC, Kernel

compiled = pytest.importorskip("dualsvm._util.loops")

FITS = """
import numpy as np, dualsvm
from dualsvm._util.compiled import loops
random = np.random.default_rng(0)
X = random.normal(size=(300, 5))
y = X[:, 0] + random.normal(size=300) > 0
models = [dualsvm.SVC().fit(X, y), dualsvm.LinearSVC(loss="hinge", backend="dcd").fit(X, y)]
print(loops.__name__, *(model.backend_ for model in models), *(model.intercept_[0] for model in models))
"""


def run(script, **environment):
    ran = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ran.returncode == 0, ran.stderr
    return ran


def test_the_baseline_build_can_be_forced_and_gives_the_same_models():
    chosen, baseline = (run(FITS, DUALSVM_COMPILED=each).stdout.split() for each in ("", "baseline"))
    assert chosen[0].endswith("avx2") == bool(compiled.has_avx2())
    assert baseline[:3] == ["dualsvm._util.loops", "smo", "dcd"]
    assert_allclose(np.float64(baseline[3:]), np.float64(chosen[3:]), rtol=1e-9)


def test_without_the_compiled_loops_fits_work_and_a_slow_one_says_why_once():
    ran = run("""
import sys
sys.modules["dualsvm._util.loops"] = None
import numpy as np, dualsvm
from dualsvm.backends.table import find_backend
X = np.random.default_rng(0).normal(size=(1200, 2))
for rows in 20, 1200, 1200:
    assert dualsvm.SVC().fit(X[:rows], X[:rows, 0] > 0).certificate_.certified
    print("fitted", file=sys.stderr)
print(find_backend("smo").unusable())
""")
    assert "C compiler" in ran.stdout
    assert ["C compiler" in line for line in ran.stderr.splitlines()] == [False, True, False, False]


def test_the_compiled_exp_is_within_two_units_in_the_last_place():
    halfway = np.arange(0.5, 860) * np.log(2)  # Where the reduced argument is largest.
    x = -np.concatenate([[0.0], np.geomspace(1e-300, 600, 3000), np.linspace(0, 40, 3000), halfway, [1e4]])
    found = x[None].copy()
    compiled.kernel_of_products(found, 1.0, np.zeros(1), np.zeros(len(x)), -1)
    assert_array_max_ulp(found[0, :-1], np.exp(x[:-1]), 2)
    assert 0 <= found[0, -1] < 1e-260


@pytest.mark.parametrize("rows", [16, 33, 700])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("name", "degree"), [("rbf", 3), *(("poly", degree) for degree in range(6))])
def test_blocks_and_products_are_those_of_scikit_learn(name, degree, layout, rows):
    random = np.random.default_rng(rows)
    left, right = (layout(random.normal(size=(n, 7)) * (random.random((n, 7)) < 0.6)) for n in (rows, 150))
    expected = pairwise_kernels(left, right, name, filter_params=True, gamma=0.3, degree=degree or 1, coef0=1)
    expected = expected if degree else np.ones_like(expected)
    matrix, beta = (
        Kernel.named(name, gamma=0.3, degree=degree, coef0=1.0).matrix(left, right),
        random.normal(size=150),
    )
    assert_allclose(matrix.block(np.arange(rows), np.arange(150)), expected, rtol=1e-11, atol=1e-12)
    assert_allclose(
        matrix.times(np.arange(rows), np.arange(150), beta), expected @ beta, rtol=1e-11, atol=1e-9
    )


def test_read_only_data_is_taken_as_it_is():
    X = np.random.default_rng(0).normal(size=(80, 100))
    y = X[:, 0] > 0
    X.flags.writeable = False
    assert SVC().fit(X, y).backend_ == "smo"


def test_memory_that_cannot_be_had_raises_memory_error():
    from dualsvm.problem.kernels.parameters import fused_times, product_parameters

    too_wide, rows = product_parameters(np.eye(2), 1.0, np.zeros(2), 1)._replace(width=2**50), np.arange(2)
    with pytest.raises(MemoryError, match="could not allocate"):
        fused_times((too_wide, too_wide), rows, rows, np.ones(2), float32=False)


def test_ctrl_c_reaches_a_long_compiled_solve(monkeypatch):
    """The compiled loop has to call back into Python for a signal's handler to run."""
    calls = []

    def interrupt_after_the_start():
        calls.append(1)
        if len(calls) > 1:
            raise KeyboardInterrupt

    monkeypatch.setattr("dualsvm.backends.base.stop_if_abandoned", interrupt_after_the_start)
    random = np.random.default_rng(0)
    with pytest.raises(KeyboardInterrupt):
        SVC(C=100).fit(random.normal(size=(2000, 8)), random.integers(2, size=2000))
