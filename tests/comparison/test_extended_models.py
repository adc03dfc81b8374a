"""``compare``, the gate and ``audit`` on convex terms, the L1 penalty and Crammer–Singer."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from dualsvm import SVC, InputError, LinearSVC, audit, compare
from dualsvm.backends.table import find_backend
from dualsvm.steps import build_problems, export_program
from dualsvm.testing import assert_matches_baseline

X, THREE = load_wine(return_X_y=True)
X, THREE = scale(X[::5, :4]), THREE[::5]
TWO, BACKENDS = THREE == 1, ["clarabel", "scs"]


def linear(regularizer):
    return SVC(kernel="linear", regularizer=regularizer)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (linear(cp.norm1), THREE),
        (linear(lambda w: cp.norm2(w[:2])), TWO),
        (linear(lambda w: cp.sum(cp.exp(w))), TWO),
        (svm.LinearSVC(penalty="l1", max_iter=10**5), THREE),
        (svm.LinearSVC(multi_class="crammer_singer", max_iter=10**5), THREE),
        (LinearSVC(multi_class="crammer_singer"), TWO),
    ],
    ids=["norm1", "norm2", "exp", "l1", "joint", "joint of two"],
)
def test_the_gate_passes_and_the_audit_tells_right_from_wrong(model, y, tmp_path):
    assert_matches_baseline(model, X, y, tmp_path / "b.json", update=True, backends=BACKENDS)
    report = assert_matches_baseline(model, X, y, tmp_path / "b.json")
    assert all(each.fit.matches for each in report.problems)
    fitted = clone(model).fit(X, y)
    assert (audit(fitted, X, y).certified, audit(fitted, X, y, C=30).certified) == (True, False)


def test_a_solver_without_the_cone_is_unavailable():
    report = compare(linear(cp.norm2), X, TWO, ["osqp", *BACKENDS])
    assert (report.verdict, "second-order cone" in report.message) == ("incomplete", True)


def test_copied_columns_leave_w_open_and_raise_no_alarm():
    report = compare(LinearSVC(penalty="l1"), np.hstack([X, X]), TWO, BACKENDS)
    assert (report.verdict, report.to_dict()["problems"][0]["w_unique"]) == ("agree", False)
    assert "w is not unique" in report.message


@pytest.mark.parametrize("model", [linear(cp.norm1), LinearSVC(penalty="l1")], ids=["term", "l1"])
def test_a_wrong_solver_is_blamed_and_no_file_drops_the_term(model, substitute, lie, tmp_path):
    substitute("wrong", lie)
    find_backend("wrong").takes_extended = True
    assert compare(model, X, TWO, ["wrong", "clarabel"]).problems[0].blamed == ("wrong",)
    with pytest.raises(InputError, match="cannot express"):
        export_program(build_problems(model, X, TWO)[0].program, tmp_path / "p.qps")
