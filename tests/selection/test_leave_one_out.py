"""Leave-one-out against a refit for each row."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

from dualsvm import SVC, SVR, InputError, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM, leave_one_out
from dualsvm.constraints import Bounds, Parity
from dualsvm.solve.route import solve

RANDOM, COUNT = np.random.default_rng(0), 21
X, THREE = make_classification(COUNT, 4, n_informative=4, n_redundant=0, n_classes=3, random_state=1)
TWO, TARGET = np.where(THREE == 0, "no", "yes"), np.sin(X[:, 0]) + 0.3 * RANDOM.normal(size=COUNT)
WEIGHT = RANDOM.choice([0, 0.5, 1, 3], COUNT)
COPIES = X[np.arange(COUNT) % 15]

CASES = {
    "two classes": (SVC(C=10, gamma=0.2), X, TWO, {}),
    "three classes": (SVC(gamma=0.2, decision_function_shape="ovo"), X, THREE, {"sample_weight": WEIGHT}),
    "votes": (SVC(kernel="linear", class_weight={0: 3}), sparse.csr_matrix(X), THREE, {}),
    "copies": (SVC(gamma=0.2), COPIES, TWO, {}),
    "no intercept": (SVC(gamma=0.2, fit_intercept=False), X, TWO, {}),
    "hard margin": (SVC(C=np.inf, gamma=0.5), X, TWO, {}),
    "precomputed": (SVC(kernel="precomputed"), rbf_kernel(X), THREE, {}),
    "function": (SVC(kernel=rbf_kernel), X, TWO, {}),
    "shift": (SVC(kernel="sigmoid", gamma=0.3, indefinite="shift"), X, TWO, {}),
    "conditional": (SVC(kernel="precomputed"), -euclidean_distances(X), THREE, {}),
    "conditional, one class": (OneClassSVM(kernel="precomputed"), -euclidean_distances(X), None, {}),
    "bounds": (SVC(kernel="linear", constraints=[Bounds(lower=0)]), X, TWO, {}),
    "parity": (SVC(gamma=0.2, constraints=[Parity(0.01)]), X, TWO, {"sensitive": X[:, 0] > 0}),
    "regression": (SVR(gamma=0.2, epsilon=0.3), X, TARGET, {"sample_weight": WEIGHT}),
    "b is not unique": (SVR(C=1e-3, gamma=0.2, epsilon=0.4), X, TARGET, {}),
    "wide": (SVR(kernel="linear"), RANDOM.normal(size=(COUNT, 40)), TARGET, {}),
    "nu classes": (NuSVC(gamma=0.2), X, THREE, {}),
    "nu regression": (NuSVR(kernel="linear"), X, TARGET, {"sample_weight": WEIGHT}),
    "against the rest": (LinearSVC(class_weight={0: 2}), X, THREE, {}),
    "linear regression": (LinearSVR(epsilon=0.2), sparse.csr_matrix(X), TARGET, {}),
    "one class": (OneClassSVM(gamma=0.05), X, None, {}),
}


def refits(model, X, y, fit):
    for row in range(COUNT):
        rest = np.delete(np.arange(COUNT), row)
        own = X[:, rest] if model.kernel == "precomputed" else X
        others = {name: values[rest] for name, values in fit.items()}
        yield clone(model).fit(own[rest], None if y is None else y[rest], **others), own[[row]]


@pytest.mark.filterwarnings("ignore:The sigmoid kernel is indefinite")
@pytest.mark.parametrize("name", CASES)
def test_it_equals_a_refit_for_each_row(name):
    model, X, y, fit = CASES[name]
    found, expected = leave_one_out(model, X, y, **fit), list(refits(model, X, y, fit))
    decisions = [getattr(each, "decision_function", each.predict)(row)[0] for each, row in expected]
    np.testing.assert_allclose(found.decision, decisions, atol=1e-7)
    if y is TARGET:
        assert found.score == pytest.approx(r2_score(y, decisions, sample_weight=fit.get("sample_weight")))
        return
    assert found.predictions.tolist() == [each.predict(row)[0] for each, row in expected]
    if y is not None:
        assert found.score == accuracy_score(y, found.predictions, sample_weight=fit.get("sample_weight"))


@pytest.mark.parametrize(
    "name", ["two classes", "three classes", "copies", "no intercept", "conditional", "regression", "wide"]
)
def test_pivots_give_the_solvers_answers(name, monkeypatch):
    model, X, y, fit = CASES[name]
    expected, solved = leave_one_out(model, X, y, **fit), []
    monkeypatch.setattr("dualsvm._util.tuning.PIVOTS_FROM_ENTRIES", 0)
    monkeypatch.setattr(
        "dualsvm.estimators.fitting.solve",
        lambda batch, *given, **named: solved.append(len(batch)) or solve(batch, *given, **named),
    )
    found = leave_one_out(model, X, y, **fit)
    assert sum(solved) < found.solves == expected.solves
    np.testing.assert_allclose(found.decision, expected.decision, atol=1e-9)
    np.testing.assert_allclose(found.move, expected.move, atol=1e-7)


def test_gamma_and_class_weights_stay_those_of_all_rows():
    found = leave_one_out(SVC(class_weight="balanced"), X, TWO)
    weights = {label: COUNT / 2 / np.sum(label == TWO) for label in ("no", "yes")}
    theirs = svm.SVC(gamma=1 / (4 * X.var()), class_weight=weights, tol=1e-10)
    decisions = [each.decision_function(row)[0] for each, row in refits(theirs, X, TWO, {})]
    np.testing.assert_allclose(found.decision, decisions, atol=1e-5)


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_the_table(kernel):
    model = SVC(kernel=kernel, degree=1, gamma=1, decision_function_shape="ovo")
    found, linear = leave_one_out(model, X, THREE), SVC(kernel="linear").fit(X, THREE)
    table = found.to_frame()
    moves = [np.linalg.norm(each.coef_ - linear.coef_) for each, _ in refits(linear, X, THREE, {})]
    np.testing.assert_allclose(table.move, moves, atol=1e-6)
    np.testing.assert_allclose(table.alpha, linear.alpha_.sum(axis=0), atol=1e-7)
    assert found.solves == np.count_nonzero(linear.alpha_) < 2 * COUNT
    sides = np.array([[1, 1, np.nan], [-1, np.nan, 1], [np.nan, -1, -1]])[THREE]
    np.testing.assert_allclose(table.contradiction, -np.nanmin(sides * found.decision, axis=1))
    assert table.sort_values("rank").contradiction.is_monotonic_decreasing


def test_a_flipped_label_comes_first():
    rows, y = np.linspace(-3, 3, 40)[:, None], np.arange(40) >= 20
    y[3] = True
    found = leave_one_out(SVC(kernel="linear"), rows, y)
    assert found.ranking[0] == 3
    assert repr(found).splitlines()[3].split()[:3] == ["3", "True", "False"]


@pytest.mark.filterwarnings("ignore:The sigmoid kernel is indefinite")
@pytest.mark.parametrize("name", CASES)
def test_with_groups_it_equals_a_refit_for_each_group(name):
    (model, X, y, fit), groups = CASES[name], np.array(list("abcde"))[np.arange(COUNT) % 5]
    found = leave_one_out(model, X, y, groups=groups, **fit)
    for group in "ae":
        rest, gone = np.flatnonzero(groups != group), np.flatnonzero(groups == group)
        own = X[:, rest] if model.kernel == "precomputed" else X
        others = {name: values[rest] for name, values in fit.items()}
        refit = clone(model).fit(own[rest], None if y is None else y[rest], **others)
        expected = getattr(refit, "decision_function", refit.predict)(own[gone])
        np.testing.assert_allclose(found.decision[gone], expected, atol=1e-7)
        if model.kernel == "linear":
            change = refit.coef_ - clone(model).fit(X, y, **fit).coef_
            norm = np.linalg.norm(change.toarray() if sparse.issparse(change) else change)
            np.testing.assert_allclose(found.move[gone], norm, atol=1e-6)


def test_the_frame_has_the_inputs_index():
    frame = pd.DataFrame(X, index=RANDOM.permutation(COUNT) + 100)
    target = pd.Series(TWO, frame.index)
    assert leave_one_out(SVC(), frame, target).to_frame().join(target.rename("y")).eval("target == y").all()


def test_refusals_and_warnings():
    with pytest.raises(InputError, match="class 7 has only one row"):
        leave_one_out(SVC(), X, np.append(THREE[1:], 7))
    with pytest.raises(InputError, match="one of dualsvm's estimators"):
        leave_one_out(svm.SVC(), X, TWO)
    with pytest.raises(InputError, match="class 'no' has only one group"):
        leave_one_out(SVC(), X, TWO, groups=np.where(TWO == "no", -1, np.arange(COUNT)))
    with pytest.raises(InputError, match="groups has missing values"):
        leave_one_out(SVC(), X, TWO, groups=[None, *range(COUNT - 1)])
    with pytest.raises(InputError, match="no one answer"):
        leave_one_out(SVC(kernel="sigmoid", gamma=0.3, indefinite="local"), X, TWO)
    with pytest.warns(ConvergenceWarning, match="not certified"):
        assert not leave_one_out(SVC(C=100, backend="osqp", max_iter=1), X[:8], TWO[:8]).certified
