"""Inputs on which one huge number, or a change to the kernel, could hide a wrong model."""

from dataclasses import replace

import numpy as np
import pytest
from known import IRIS, NOISY
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from dualsvm import SVC, SVR, InfeasibleError, InputError, NuSVR
from dualsvm.steps import Settings, build_problems, certify, formulate, solve


def wave(rows, far):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 4))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * random.normal(size=rows)
    y[0] = far
    return X, y


def test_a_far_target_leaves_the_other_rows_their_optimum():
    X, y = wave(3000, 1e10)
    model = SVR(C=10, gamma=5, cache_size=8).fit(X, y)
    assert model.score(X[1:], y[1:]) == pytest.approx(0.99345, abs=1e-5)


@pytest.mark.parametrize("backend", ["auto", "osqp", "clarabel", "scs"])
@pytest.mark.parametrize("model", [SVR(), SVR(kernel="linear"), NuSVR(), NuSVR(kernel="linear")])
@pytest.mark.parametrize("far", [1e6, -1e14])
def test_how_far_a_target_is_does_not_matter(model, backend, far):
    X, y = wave(60, far)
    near = wave(60, 30 * np.sign(far))
    expected = model.set_params(backend="auto").fit(*near).predict(X)
    assert model.set_params(backend=backend).fit(X, y).predict(X) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_far_target_does_not_hide_a_wrong_intercept(kernel):
    program = build_problems(SVR(kernel=kernel), *wave(60, 1e12))[0].program
    right = solve(program).solution
    assert certify(program, right).certified
    assert not certify(program, replace(right, multipliers=right.multipliers + 1e-3)).certified


def test_a_far_weight_does_not_hide_a_wrong_w():
    X, y = np.vstack([NOISY[0], np.zeros((2, 3))]), np.append(NOISY[1], [False, True])
    program = build_problems(SVC(kernel="linear"), X, y, np.append(np.ones(60), [1e8, 1e8]))[0].program
    right = solve(program).solution
    assert certify(program, right).certified
    assert not certify(program, replace(right, w=right.w * 1.01)).certified


def test_a_far_row_does_not_hide_a_wrong_intercept():
    X = IRIS[0].copy()
    X[-1, 0] = 1e13
    near = solve(build_problems(SVC(kernel="linear"), *IRIS)[0].program).solution
    program = build_problems(SVC(kernel="linear"), X, IRIS[1])[0].program
    assert near.alpha[-1] == 0
    assert not certify(program, replace(near, multipliers=near.multipliers + 1e-3)).certified


def test_a_rough_float32_kernel_keeps_its_accuracy_and_reports_the_change():
    X, y = (each[::3] for each in load_breast_cancer(return_X_y=True))
    K = X.astype(np.float32) @ X.astype(np.float32).T
    with pytest.warns(ConvergenceWarning, match=r"raised its diagonal by \d"):
        model = SVC(kernel="precomputed", C=100).fit(K, y)
    assert not model.certificate_.certified
    assert model.score(K, y) >= 0.95


@pytest.mark.parametrize("kernel", [lambda X: X @ X.T, lambda X: rbf_kernel(X, gamma=0.1)])
def test_a_float32_kernel_is_certified_as_given(kernel):
    X, y = load_iris(return_X_y=True)
    K, y = kernel(X[50:].astype(np.float32)), 2.0 * y[50:] - 3
    model = SVC(kernel="precomputed").fit(K, y)
    beta, scores = y * model.alpha_, model.decision_function(K)
    squared_norm = beta @ (scores - model.intercept_)
    primal = squared_norm / 2 + np.maximum(1 - y * scores, 0).sum()
    assert primal - (model.alpha_.sum() - squared_norm / 2) <= 1e-6 * primal
    assert scores == pytest.approx(
        svm.SVC(kernel="precomputed", tol=1e-6).fit(K, y).decision_function(K), abs=1e-2
    )


@pytest.mark.parametrize("name", ["p", "u", "d", "sign", "weight"])
@pytest.mark.parametrize("step", [formulate, lambda program: solve(program, Settings(time_limit=2))])
def test_nan_in_an_edited_program_is_named(name, step):
    program = build_problems(SVC(), *NOISY)[0].program
    getattr(program, name)[0] = np.nan
    with pytest.raises(InputError, match=rf"{name}\[0\] is nan"):
        step(program)


def test_clashing_copies_among_many_rows_are_called_not_separable():
    random = np.random.default_rng(0)
    X = random.normal(size=(2100, 3))
    y = X[:, 0] + random.normal(size=2100) > 0
    X[2] = X[0]
    with pytest.raises(InfeasibleError, match="not separable"):
        SVC(kernel="linear", C=np.inf).fit(X, y)
