from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from constraints.primal import BACKENDS, GROUP, KERNEL_BACKENDS, LABEL, TARGET, X, contrast, solve_primal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from dualsvm import SVC, SVR, InfeasibleError, compare
from dualsvm.constraints import Bounds, Linear, Parity
from dualsvm.steps import Solution, build_problems, certify, solve

G = np.array([[1.0, 1, 0, 0], [0, 0, 2, -1]])
CASES = {
    "signs": ([Bounds(lower=0)], lambda w: [w >= 0]),
    "box": ([Bounds(-0.3, [0.4, 1, None, 9])], lambda w: [w >= -0.3, w[[0, 1, 3]] <= [0.4, 1, 9]]),
    "away from zero": ([Bounds(lower={1: 0.7})], lambda w: [w[1] >= 0.7]),
    "fixed": ([Bounds({0: 0.3}, {0: 0.3})], lambda w: [w[0] == 0.3]),
    "rows": ([Linear(G, [0.5, None], [2, 0.2])], lambda w: [G[0] @ w >= 0.5, G @ w <= [2, 0.2]]),
    "equations": ([Linear(G, [1, 0], [1, 0])], lambda w: [G @ w == [1, 0]]),
    "repeated": ([Bounds(lower=0), Bounds(lower=0), Linear(np.ones(4), 0)], lambda w: [w >= 0]),
    "parity": ([Parity(0.1)], lambda w: [cp.abs(contrast(X) @ w) <= 0.1]),
    "all three": (
        [Bounds(upper=0.3), Linear(G[0], lower=-0.2), Parity(0)],
        lambda w: [w <= 0.3, G[0] @ w >= -0.2, contrast(X) @ w == 0],
    ),
}
MODELS = pytest.mark.parametrize(
    ("kind", "y", "epsilon"), [(SVC, LABEL, None), (SVR, TARGET, 0.1)], ids=["svc", "svr"]
)


def fit(kind, y, constraints, rows=X, weight=None, **options):
    model = kind(**{"kernel": "linear", **options}, constraints=constraints)
    return model.fit(rows, y, weight, **({"sensitive": GROUP} if Parity in map(type, constraints) else {}))


def assert_optimal(model, reference):
    objective, w, _ = reference
    assert model.certificate_.certified
    assert model.unrefined_ is None
    assert model.certificate_.primal == pytest.approx(objective, rel=1e-8)
    assert sparse.csr_array(model.coef_).toarray()[0] == pytest.approx(w, abs=1e-5)


@MODELS
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_each_backend_finds_the_primal_optimum(kind, y, epsilon, case, backend):
    constraints, limits = CASES[case]
    assert_optimal(fit(kind, y, constraints, backend=backend), solve_primal(X, y, limits, epsilon=epsilon))


@MODELS
@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
@pytest.mark.parametrize("limit", [0, 0.1])
def test_parity_under_rbf_is_the_primal_on_explicit_features(kind, y, epsilon, backend, limit):
    features, weight = np.linalg.cholesky(rbf_kernel(X, gamma=0.3)), 1.0 + np.arange(60) % 3
    difference = contrast(features, weight=weight)
    objective, w, b = solve_primal(
        features, y, lambda w: [cp.abs(difference @ w) <= limit], epsilon=epsilon, weight=weight
    )
    model = fit(kind, y, [Parity(limit)], weight=weight, kernel="rbf", gamma=0.3, backend=backend)
    scores = getattr(model, "decision_function", model.predict)(X)
    assert model.certificate_.primal == pytest.approx(objective, rel=1e-8)
    assert scores == pytest.approx(features @ w + b, abs=1e-5)
    assert contrast(scores, weight=weight) == pytest.approx(limit, abs=1e-12)


@pytest.mark.parametrize("backend", ["auto", "osqp", "scs", "ipm"])
def test_signs_on_the_cancer_data(backend):
    rows, benign = load_breast_cancer(return_X_y=True)
    model = fit(SVC, benign[:200] == 0, [Bounds(lower=0)], scale(rows[:200, :10]), backend=backend)
    assert model.certificate_.primal == pytest.approx(29.176052, abs=1e-6)
    assert list(np.flatnonzero(model.coef_[0] <= 0)) == [5, 8, 9]
    assert not model.coef_[0, [5, 8, 9]].any()


@MODELS
@pytest.mark.parametrize("backend", BACKENDS)
def test_an_active_bound_is_met_exactly(kind, y, epsilon, backend):
    model = fit(
        kind, y, [Bounds({1: -0.1, 3: 0.7}, {0: 0.3, 3: 0.7})], X * [7, 1.3, 1, 0.01], backend=backend
    )
    assert model.coef_[0, [1, 3]].tolist() == [-0.1, 0.7]
    assert fit(kind, y, [Bounds(upper={0: 0.03})], X * 7, backend=backend).coef_[0, 0] == 0.03


@MODELS
@pytest.mark.parametrize("case", ["signs", "equations", "all three"])
@pytest.mark.parametrize("change", ["sparse", "shifted", "no intercept", "tiny C", "large C", "scales"])
def test_awkward_problems(kind, y, epsilon, case, change):
    constraints, limits = CASES[case]
    C, intercept = {"tiny C": 1e-4, "large C": 1e3}.get(change, 1.0), change != "no intercept"
    rows = X * [1, 1e3, 1e-3, 1] if change == "scales" else X
    if change == "scales" and case == "all three":
        constraints, limits = constraints[:2], lambda w: [w <= 0.3, G[0] @ w >= -0.2]
    given = {"sparse": sparse.csr_array(X), "shifted": X + 1e4}.get(change, rows)
    model = fit(kind, y, constraints, given, C=C, fit_intercept=intercept)
    assert_optimal(model, solve_primal(rows, y, limits, C=C, epsilon=epsilon, intercept=intercept))


@pytest.mark.parametrize("backend", BACKENDS)
def test_constraints_that_leave_only_zero(backend):
    model = fit(SVC, LABEL, [Bounds(0, 0)], backend=backend)
    assert not model.coef_.any()
    assert model.certificate_.primal == pytest.approx(2 * min((LABEL > 0).sum(), (LABEL < 0).sum()))


def test_a_bound_reaches_a_constant_column_and_wide_data():
    rows = np.random.default_rng(1).normal(size=(60, 150))
    rows[:, 0], rows[:, 1] = 0, 5
    model = fit(SVC, LABEL, [Bounds(lower=0.01)], rows)
    assert_optimal(model, solve_primal(rows, LABEL, lambda w: [w >= 0.01]))
    assert model.coef_.min() == model.coef_[0, 0] == model.coef_[0, 1] == 0.01


def test_a_hard_margin_takes_constraints():
    rows, y = load_iris(return_X_y=True)
    rows, y = rows[:100], 2 * y[:100] - 1
    reference = solve_primal(rows, y, lambda w: [w[2] <= 0.2], C=np.inf)
    assert_optimal(fit(SVC, y, [Bounds(upper={2: 0.2})], rows, C=np.inf), reference)
    with pytest.raises(InfeasibleError, match="constraints"):
        fit(SVC, y, [Bounds(-0.01, 0.01)], rows, C=np.inf)


def test_every_row_of_a_multiclass_coef_obeys():
    rows, y = load_iris(return_X_y=True)
    model = fit(SVC, y, [Bounds(lower=-0.5)], rows)
    for coef, pair in zip(model.coef_, [(0, 1), (0, 2), (1, 2)], strict=True):
        used = np.isin(y, pair)
        _, w, _ = solve_primal(rows[used], np.where(y[used] == pair[0], 1, -1), lambda w: [w >= -0.5])
        assert coef == pytest.approx(w, abs=1e-5)
    assert set(model.coef_[model.shadow_prices_[0] > 0]) == {-0.5}


@MODELS
@pytest.mark.parametrize(
    ("kernel", "relaxed"),
    [
        ("linear", lambda by: Bounds(lower={1: -by})),
        ("linear", lambda by: Bounds(upper={0: 0.2 + by})),
        ("linear", lambda by: Linear(10 * G[0], lower=5 - by, upper=50)),
        ("linear", lambda by: Parity(0.1 + by)),
        ("rbf", lambda by: Parity(0.1 + by)),
    ],
)
def test_a_shadow_price_is_the_slope_of_the_objective(kind, y, epsilon, kernel, relaxed):
    tight, model, loose = (fit(kind, y, [relaxed(by)], kernel=kernel) for by in (-1e-6, 0, 1e-6))
    slope = (tight.certificate_.primal - loose.certificate_.primal) / 2e-6
    assert slope > 0.1
    assert np.sum(model.shadow_prices_[0]) == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_an_idle_constraint_changes_nothing_and_costs_nothing(kernel):
    idle = [Parity(1e6), *([Bounds(-1e9, 1e9), Bounds()] if kernel == "linear" else [])]
    model, plain = fit(SVC, LABEL, idle, kernel=kernel), SVC(kernel=kernel).fit(X, LABEL)
    assert model.alpha_ == pytest.approx(plain.alpha_, abs=1e-9)
    assert not any(np.any(price) for price in model.shadow_prices_)


@pytest.mark.parametrize(("kernel", "constraint"), [("linear", Bounds(lower=0)), ("rbf", Parity(0.1))])
@pytest.mark.parametrize("C", [1e-8, 1])
def test_the_certificate_rejects_an_answer_that_ignores_its_constraints(kernel, constraint, C):
    constraint = replace(constraint, limit=0.1 * C) if kernel == "rbf" else constraint
    (plain,) = build_problems(SVC(kernel=kernel, C=C), X, LABEL)
    model = SVC(kernel=kernel, C=C, constraints=[constraint])
    (problem,) = build_problems(model, X, LABEL, **({"sensitive": GROUP} if kernel == "rbf" else {}))
    free = solve(plain.program).solution
    padded = Solution(np.pad(free.alpha, (0, problem.program.sides)), free.multipliers, free.w)
    assert "side constraint" in certify(problem.program, padded).reason


@MODELS
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "constraints",
    [
        [Bounds(1, 0)],
        [Bounds(lower=1), Bounds(upper=0.999)],
        [Bounds(lower=0), Linear(np.ones(4), upper=-1)],
        [Linear(np.zeros(4), lower=1)],
        [Bounds(1, 1), Parity(0.01)],
    ],
    ids=["crossed", "apart", "sum", "zero row", "parity"],
)
def test_contradictions_are_infeasible(kind, y, epsilon, backend, constraints):
    with pytest.raises(InfeasibleError, match="constraints"):
        fit(kind, y, constraints, backend=backend)


@MODELS
@pytest.mark.parametrize("case", ["signs", "equations", "repeated", "all three", "rbf"])
def test_the_backends_agree(kind, y, epsilon, case):
    constraints = CASES["parity" if case == "rbf" else case][0]
    model = kind(kernel="rbf" if case == "rbf" else "linear", constraints=constraints)
    report = compare(model, X, y, **({"sensitive": GROUP} if Parity in map(type, constraints) else {}))
    assert report.verdict == "agree", report


def test_compare_reports_a_contradiction():
    model = SVC(kernel="linear", constraints=[Bounds(lower=0), Linear(np.ones(4), upper=-1)])
    assert compare(model, X, LABEL).verdict == "infeasible"


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_parity_between_groups_with_equal_means_changes_nothing(kernel):
    rows, y = np.vstack([X, X[::-1]]), np.concatenate([LABEL, LABEL[::-1]])
    model = SVC(kernel=kernel, constraints=[Parity(0)]).fit(rows, y, sensitive=np.arange(120) < 60)
    assert model.certificate_.primal == pytest.approx(SVC(kernel=kernel).fit(rows, y).certificate_.primal)


def test_a_limit_as_large_as_a_float_can_be_is_idle():
    model = fit(SVC, LABEL, [Bounds(0, 1e300)], time_limit=2)
    assert model.coef_ == pytest.approx(fit(SVC, LABEL, [Bounds(lower=0)]).coef_)
