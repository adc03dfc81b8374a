import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

from dualsvm import SVC, SVR, InputError, NuSVC, NuSVR, OneClassSVM
from dualsvm.constraints import Bounds
from dualsvm.estimators.kkt import KKTTable, kkt_table
from dualsvm.steps import Settings, build_problems, solve, solve_raw

FLOWERS, SPECIES = load_iris(return_X_y=True)
IRIS = FLOWERS[:100, :2], SPECIES[:100]
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(50, 3))
TARGET = X[:, 0] + RANDOM.normal(size=50)


def test_the_worked_example_has_its_exact_table():
    table = kkt_table(SVC(C=1000, kernel="linear").fit(*IRIS), *IRIS)
    assert table.margin == pytest.approx((2 * IRIS[1] - 1) * (IRIS[0] @ [120, -100] - 329) / 19)
    assert not table.slack.any()
    assert str(table[table.role != "inactive"]).splitlines() == [
        "row    alpha  bound  margin  slack  role",
        " 36  15.9003   1000       1      0  free",
        " 41  17.8947   1000       1      0  free",
        " 57  16.3989   1000       1      0  free",
        " 84  17.3961   1000       1      0  free",
    ]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])
def test_every_model_matches_scikit_learn_and_its_own_solution(kind, kernel):
    y, rows = TARGET > 0 if kind in (SVC, NuSVC) else TARGET, X + 2
    options = {"nu": 0.75} if kind is NuSVC else {}
    model = kind(kernel=kernel, **options).fit(rows, y)
    peer = getattr(svm, kind.__name__)(kernel=kernel, tol=1e-9, **options).fit(rows, y)
    if kind in (SVR, NuSVR):
        level, margin = 0, getattr(model, "epsilon_", 0.1) - np.abs(y - peer.predict(rows))
    else:
        level = int(kind is not OneClassSVM)
        margin = peer.decision_function(rows) * (np.where(y, 1, -1) if level else 1)
    (problem,) = build_problems(model, rows, y)
    for table in (
        kkt_table(model, rows, y),
        KKTTable.from_solution(problem, solve(problem.program).solution),
    ):
        assert table.margin == pytest.approx(margin, abs=1e-3)
        assert table.slack == pytest.approx(np.maximum(level - margin, 0), abs=1e-3)
        assert list(table.row[table.role != "inactive"]) == sorted(peer.support_)
        assert table.margin[table.role == "free"] == pytest.approx(level, abs=1e-9)
        assert (table.role[table.slack > 1e-9] == "bounded").all()


def test_a_raw_answer_gets_the_roles_of_the_exact_one():
    model = SVC(kernel="linear")
    (problem,) = build_problems(model, X, TARGET > 0)
    raw = solve_raw(problem.program, Settings(backend="clarabel")).solution
    exact = kkt_table(model.fit(X, TARGET > 0), X, TARGET > 0)
    assert list(KKTTable.from_solution(problem, raw).role) == list(exact.role)


def test_each_pair_of_classes_has_the_table_of_its_own_fit():
    table = kkt_table(SVC(gamma=0.5).fit(FLOWERS, SPECIES), FLOWERS, SPECIES)
    last = FLOWERS[50:], SPECIES[50:]
    alone = kkt_table(SVC(gamma=0.5).fit(*last), *last)
    assert list(table[table.pair == 2].row) == list(alone.row + 50)
    assert table[table.pair == 2].margin == pytest.approx(alone.margin)
    assert list(table.to_frame()) == str(table).split()[:7]


def test_weights_set_the_bounds_and_constraints_add_no_lines():
    weight = np.arange(50) % 3
    model = SVC(C=2, kernel="linear", constraints=[Bounds(upper=0.1)]).fit(X, TARGET > 0, weight)
    table = kkt_table(model, X, TARGET > 0, weight)
    assert list(table.row) == list(np.flatnonzero(weight))
    assert list(table.bound) == list(2 * weight[weight > 0])


@pytest.mark.parametrize(
    "other", [(X[:40], TARGET[:40] > 0), (X[::-1], TARGET[::-1] > 0), (X, TARGET < 0), (X, TARGET > 0, 2.0)]
)
def test_other_data_is_refused(other):
    with pytest.raises(InputError, match="that the model was fitted on"):
        kkt_table(SVC().fit(X, TARGET > 0), *other)


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        kkt_table(SVC(), *IRIS)


@pytest.mark.parametrize("model", [OneClassSVM, SVR, NuSVR])
def test_a_conditionally_semidefinite_kernel_has_the_margins_of_its_own_scores(model):
    fitted = model(kernel=lambda left, right: -cdist(left, right)).fit(X, TARGET)
    if model is OneClassSVM:
        expected = fitted.decision_function(X)
    else:
        expected = getattr(fitted, "epsilon_", 0.1) - np.abs(TARGET - fitted.predict(X))
    assert kkt_table(fitted, X, TARGET).margin == pytest.approx(expected, abs=1e-8)
