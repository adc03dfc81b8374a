"""Programs that no estimator stands for."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from known import NOISY
from sklearn.metrics.pairwise import euclidean_distances, laplacian_kernel

from dualsvm import SVC, InputError
from dualsvm.constraints import Parity
from dualsvm.report.formats import page
from dualsvm.steps import (
    Settings,
    build_problems,
    compare_program,
    decision_function,
    export_program,
    kernel_program,
    matrix_program,
    refine,
    solve,
)

X, LABELS = NOISY


@pytest.mark.parametrize("seed", range(12))
def test_any_program_of_the_form_reaches_cvxpys_optimum(seed):
    """Up to three equalities, with unequal bounds, mixed signs, and points that repeat."""
    random, count, rows = np.random.default_rng(seed), 30, seed % 4
    sign, u, equality = (
        random.choice([-1, 1], count),
        random.uniform(0.1, 3, count),
        np.arange(count) % max(rows, 1),
    )
    d = np.bincount(equality, sign * u * random.random(count))[:rows]
    if seed % 3 == 0 and rows:
        d = d - d.mean()
    program = kernel_program(
        random.normal(size=(20, 3)) + 5, point=random.integers(20, size=count), sign=sign, u=u, d=d,
        p=random.normal(size=count).round(), equality=equality if rows else None, kernel=["linear", "rbf"][seed // 6],
    )  # fmt: skip
    alpha = cp.Variable(count, bounds=[0, u])
    objective = cp.quad_form(alpha, cp.psd_wrap(program.Q)) / 2 + program.p @ alpha
    optimum = cp.Problem(cp.Minimize(objective), [program.A @ alpha == d] if rows else []).solve("CLARABEL")
    result = solve(program)
    assert result.certificate.certified
    assert -result.certificate.dual == pytest.approx(optimum, rel=1e-6)
    assert compare_program(program, ["clarabel", "scs"]).verdict == "agree"


@pytest.mark.parametrize(
    "kernel", ["linear", "rbf", laplacian_kernel, lambda a, b: -euclidean_distances(a, b)]
)
def test_an_estimators_program_scores_as_the_estimator_does(kernel):
    model, group = SVC(kernel=kernel, constraints=[Parity(0.01)]), X[:, 0] > np.median(X[:, 0])
    program, new = build_problems(model, X, LABELS, sensitive=group)[0].program, X[:7] + 0.1
    scores = decision_function(program, solve(program), kernel(new, X) if callable(kernel) else new)
    assert scores == pytest.approx(model.fit(X, LABELS, sensitive=group).decision_function(new))
    with pytest.raises(InputError, match="columns"):
        decision_function(program, solve(program), new[:, :1])


def test_a_programs_report_takes_every_form(substitute, lie):
    substitute("wrong", lie)
    report = compare_program(kernel_program(X, p=-1, u=1), ["wrong", "scs"], name="<mine>", repeat=2)
    assert report.to_dict()["problems"][0]["blamed"] == ["wrong"]
    assert "&lt;mine&gt;" in page(report)
    assert "median" in str(report)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: kernel_program(X, p=[1, 2]), "p must be one number"),
        (lambda: kernel_program(X, p=np.nan), r"p\[0\] is nan"),
        (lambda: kernel_program(X, p=0, u=0.001, d=1), "can only sum"),
        (lambda: kernel_program(X, p=0, d=[1, 1]), "holds no variable"),
        (lambda: kernel_program(X, p=0, d=1, equality=np.arange(len(X)) % 2 - 1), "in no equality"),
        (lambda: matrix_program(-np.eye(2), 0, [[1, 1]], [1], 1), "indefinite"),
        (lambda: matrix_program(np.eye(2), 0, [[1, 2]], [1], 1), "Column 1"),
        (lambda: matrix_program(np.eye(2), 0, [[1, 1]], [1, 1], 1), "shapes"),
        (lambda: compare_program(replace(kernel_program(X, p=0), u=np.ones(3))), "program's u"),
        (lambda: compare_program(build_problems(SVC(), X, LABELS)[0]), "Take the .program"),
        (lambda: compare_program(kernel_program(X, p=0), C=1), "no argument 'C'"),
    ],
)
def test_a_slip_is_named(build, words):
    with pytest.raises(InputError, match=words):
        build()


def test_a_result_from_before_an_edit_proves_nothing_of_the_edited_program(tmp_path):
    before = matrix_program(np.eye(2), [-1, -1], None, None, 5)
    result, edited = solve(before), replace(before, u=np.full(2, 0.1))
    with pytest.warns(UserWarning, match="does not solve this program"):
        export_program(edited, tmp_path / "p.npz", result)
    assert "optimum" not in np.load(tmp_path / "p.npz")
    late = refine(edited, result, Settings(time_limit=0))
    assert late.certificate.certified == np.allclose(late.solution.alpha, 0.1)
    assert refine(edited, result).certificate.dual == pytest.approx(0.19)
    with pytest.raises(InputError, match="Give an answer to this program"):
        refine(matrix_program(np.eye(3), -1, None, None, 5), result)


@pytest.mark.parametrize("differ_in", ["u", "equality"])
def test_copies_of_a_row_stay_apart_if_their_bounds_or_equalities_differ(differ_in):
    """2,002 variables are enough for presolve to merge copies."""
    random, second = np.random.default_rng(0), np.arange(2002) >= 1001
    rows, sign = np.tile(random.normal(size=(1001, 2)), (2, 1)), np.tile(random.choice([-1, 1], 1001), 2)
    varied = {"u": {"u": 1 + 4 * second, "d": 0}, "equality": {"u": 1, "d": [3, -9], "equality": second * 1}}
    program = kernel_program(rows, p=-1, sign=sign, kernel="linear", **varied[differ_in])
    alpha = cp.Variable(2002, bounds=[0, program.u])
    objective = cp.sum_squares(program.Z.T @ alpha) / 2 - cp.sum(alpha)
    optimum = cp.Problem(cp.Minimize(objective), [program.A @ alpha == program.d]).solve("CLARABEL")
    certificate = solve(program).certificate
    assert certificate.certified
    assert -certificate.dual == pytest.approx(optimum, rel=1e-6)


def test_a_solution_from_cvxpy_can_be_refined_but_only_after_a_solve():
    from dualsvm import steps

    program = kernel_program([[0.0], [2.0]], p=-1, u=5, d=0, sign=[-1, 1], kernel="linear")
    form = steps.formulate(program)
    with pytest.raises(InputError, match=r"form\.problem\.solve"):
        form.solution()
    form.problem.solve("SCS")
    assert steps.refine(program, form.solution()).solution.alpha == pytest.approx([0.5, 0.5], abs=1e-14)
