"""``regularizer`` and ``Convex``, against the primal problem written directly in CVXPY."""

import os
import warnings
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from known import ALL_IRIS, CANCER, needing
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale

import dualsvm
from dualsvm import SVC, SVR, InfeasibleError, InputError, LinearSVC, LinearSVR, UnavailableError
from dualsvm.constraints import Bounds, Convex, Linear, Parity
from dualsvm.matrices import dense
from dualsvm.steps import Settings, build_problems, certify, formulate, solve

X, Y = scale(CANCER[0][:200, :10]), 1 - CANCER[1][:200]
KNOWN = {
    "lasso": ({"regularizer": lambda w: 3 * cp.norm1(w)}, 43.0497807, [5, 6, 8]),
    "fused": ({"regularizer": lambda w: 2 * cp.tv(w)}, 35.1000151, []),
    "groups": ({"regularizer": lambda w: 8 * (cp.norm2(w[:5]) + cp.norm2(w[5:]))}, 49.121167, []),
    "l1 ball": ({"constraints": Convex(lambda w: cp.norm1(w) <= 2)}, 44.7199010, [3, 4, 5, 6, 8, 9]),
    "ordered": ({"constraints": Convex(lambda w: [cp.norm2(w) <= 1, cp.diff(w[:4]) >= 0])}, 41.898844, []),
}


def linear(**parameters):
    return SVC(kernel="linear", **parameters)


def primal(model, X, y, weight=1.0, limits=lambda w: []):
    """The optimal value and w of a model with two classes or a target."""
    w, b = cp.Variable(X.shape[1]), cp.Variable() if model.fit_intercept else cp.Constant(0)
    score = X @ w + b
    loss = cp.pos(
        1 - cp.multiply(2 * y - 1, score) if is_classifier(model) else cp.abs(y - score) - model.epsilon
    )
    loss = cp.square(loss) if "squared" in getattr(model, "loss", "") else loss
    penalised = cp.hstack([w, b / model.intercept_scaling]) if hasattr(model, "loss") else w
    norm = cp.norm1(penalised) if getattr(model, "penalty", "") == "l1" else cp.sum_squares(penalised) / 2
    term = model.regularizer(w) if model.regularizer else 0
    problem = cp.Problem(cp.Minimize(norm + model.C * cp.sum(cp.multiply(weight, loss)) + term), limits(w))
    with warnings.catch_warnings(action="ignore"):
        try:
            problem.solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9)
        except cp.SolverError:
            problem.solve("SCS", eps=1e-9)
    return problem.value, w.value


@pytest.mark.parametrize("backend", needing("auto", "clarabel", "scs", "osqp"))
@pytest.mark.parametrize("name", KNOWN)
def test_known_answers(name, backend):
    parameters, objective, zeros = KNOWN[name]
    model = linear(**parameters, backend=backend)
    if backend == "osqp" and name in ("groups", "ordered"):
        with pytest.raises(UnavailableError, match="needs a second-order cone"):
            model.fit(X, Y)
        return
    assert model.fit(X, Y).certificate_.certified
    assert_allclose([model.certificate_.primal, model.certificate_.dual], objective, atol=1e-6)
    assert_array_equal(np.flatnonzero(model.coef_[0] == 0), zeros)
    assert model.unrefined_ is None


def test_wide_data_whose_newton_system_is_too_large_to_factorise():
    X = np.random.default_rng(0).normal(size=(40, 1500))
    y = 1 * (X[:, :5].sum(axis=1) > 0)
    model = linear(regularizer=lambda w: 0.5 * cp.norm1(w), backend="alm").fit(X, y)
    objective, w = primal(model, X, y)
    assert model.certificate_.primal == pytest.approx(objective, rel=1e-7)
    assert_allclose(model.coef_[0], w, atol=1e-4)


def random_case(seed):
    """A model with a random penalty and random constraints, its data, and the constraints as a function."""
    r = np.random.default_rng(seed)
    n, d = r.integers(10, 70), r.choice([4, 6, 20])
    X = (
        r.integers(0, 3, (n, d)) * 1.0
        if r.random() < 0.4
        else r.normal(size=(n, d)) * 10 ** r.uniform(-1, 1, d)
    )
    y, size, G = scale(X[:, :3].sum(axis=1)) + r.normal(size=n), 10 ** r.uniform(-1, 1), r.normal(size=(2, d))
    penalties = [
        None,
        lambda w: size * cp.norm1(w),
        lambda w: size * (cp.norm1(w) + cp.sum_squares(w - 0.5)) + 3,
        lambda w: size * cp.mixed_norm(cp.reshape(w, (-1, 2), order="C"), 2, 1),
        lambda w: size * cp.tv(w) + G[0] @ w / 100,
        lambda w: size * cp.norm_inf(w),
        lambda w: size * cp.sum(cp.huber(G @ w, 0.1)),
        lambda w: size * cp.sum_largest(cp.abs(w), 2),
    ]
    constraints = [
        lambda w: [],
        lambda w: [cp.norm2(w) <= 1 / size],
        lambda w: [cp.diff(w) >= 0],
        lambda w: [G @ w == [0.1, 0], cp.norm1(w) <= 30],
        lambda w: [w >= 0, cp.sum(w) == 1],
    ]
    models = [
        linear(),
        SVR(kernel="linear"),
        LinearSVC(),
        LinearSVC(loss="hinge", intercept_scaling=3),
        LinearSVC(penalty="l1"),
        LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.2),
    ]
    model, regularizer, limits = (each[r.integers(len(each))] for each in (models, penalties, constraints))
    bounds = [Bounds(upper=5.0, lower=-0.4)] * (r.random() < 0.3)
    model.set_params(regularizer=regularizer, constraints=[Convex(limits), *bounds], C=10 ** r.uniform(-2, 2))
    y = (y > np.quantile(y, 0.6)) * 1 if is_classifier(model) else y
    weight = r.choice([0.5, 1, 2], n) if r.random() < 0.5 else np.ones(n)
    model.set_params(fit_intercept=r.random() < 0.8)
    return model, X, y, weight, lambda w: limits(w) + [w <= 5, w >= -0.4] * len(bounds)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DUALSVM_CASES", 240)) // 10))
@pytest.mark.filterwarnings("ignore:The model is constant")
def test_random_terms_solve_the_primal(seed):
    model, X, y, weight, limits = random_case(seed)
    value, w = primal(model, X, y, weight, limits)
    if np.isinf(value):
        with pytest.raises(InfeasibleError):
            model.fit(X, y, weight)
        return
    model.fit(X, y, weight)
    assert_allclose([model.certificate_.primal, model.certificate_.dual], value, rtol=2e-6, atol=1e-8)
    order = np.random.default_rng(0).permutation(len(y))
    other = (
        clone(model).set_params(backend="clarabel").fit(sparse.csr_array(X[order]), y[order], weight[order])
    )
    if getattr(model, "penalty", "") != "l1":
        assert model.unrefined_ is other.unrefined_ is None
        assert_allclose(model.coef_.ravel(), w, atol=1e-3 * max(1, np.abs(w).max()))
    if model.unrefined_ is other.unrefined_ is None:
        assert_allclose(dense(other.coef_), model.coef_, atol=1e-7)
        assert_array_equal(dense(other.coef_) == 0, model.coef_ == 0)
        assert_allclose(other.intercept_, model.intercept_, atol=1e-7)
        assert_allclose(other.alpha_, model.alpha_[..., order], atol=1e-6 * max(model.alpha_.max(), 1e-3))


@pytest.mark.parametrize(
    "regularizer",
    [
        lambda w: 3 * cp.norm1(w) + cp.log_sum_exp(w),
        lambda w: 3 * cp.norm1(w) + cp.normNuc(cp.reshape(w, (2, 5), order="C")),
        lambda w: 3 * cp.norm1(w) + cp.sum(cp.rel_entr(cp.abs(np.ones(10)), w + 2)),
    ],
)
def test_other_cones_are_certified_and_said_not_to_be_canonical(regularizer):
    model = linear(regularizer=regularizer).fit(X, Y)
    value, w = primal(model, X, Y)
    assert model.certificate_.primal == pytest.approx(value, rel=1e-6)
    assert_array_equal(model.coef_[0] == 0, np.abs(w) < 1e-6)
    assert "not made canonical" in model.unrefined_


def test_a_whole_group_is_exactly_zero():
    model = linear(regularizer=lambda w: 30 * (cp.norm2(w[:4]) + cp.norm2(w[4:8]) + cp.norm2(w[8:]))).fit(
        X, Y
    )
    assert_array_equal(np.flatnonzero(model.coef_[0] == 0), [8, 9])


@pytest.mark.parametrize("model", [linear(), LinearSVC()])
def test_with_several_classes_the_term_is_on_each_row_of_coef(model):
    rows, label = scale(ALL_IRIS[0]), ALL_IRIS[1]
    signs = clone(model).set_params(constraints=[Convex(lambda w: w >= 0)], regularizer=lambda w: w[1])
    tilted = signs.fit(rows, label)
    pair = label < 2 if isinstance(model, SVC) else label >= 0
    w = primal(tilted, rows[pair], (label[pair] == 0) * 1, limits=lambda w: [w >= 0])[1]
    assert tilted.coef_.min() == 0
    assert_allclose(tilted.coef_[0], w, atol=1e-5)


def test_beside_the_other_constraints_each_has_its_shadow_prices():
    def fitted(radius):
        limits = [Parity(0.1), Convex(lambda w: cp.norm2(w) <= radius), Linear(np.ones(10), upper=9)]
        return linear(constraints=limits, regularizer=cp.norm1).fit(X, Y, sensitive=X[:, 1] > 0)

    model = fitted(1.0)
    slope = (model.certificate_.primal - fitted(1 + 1e-6).certificate_.primal) / 1e-6
    assert [np.shape(each) for each in model.shadow_prices_] == [(), (1,), (1,)]
    assert model.shadow_prices_[1] == pytest.approx(slope, rel=1e-4)


def test_searches_paths_probabilities_and_leaving_out():
    model = linear(regularizer=lambda w: 3 * cp.norm1(w))
    search = GridSearchCV(model, {"regularizer": [None, model.regularizer]}, cv=2, error_score="raise").fit(
        X, Y
    )
    assert search.best_estimator_.certificate_.certified
    for fitted in dualsvm.c_path(model, X, Y, [1, 0.3]):
        assert_allclose(fitted.coef_, clone(fitted).fit(X, Y).coef_, atol=1e-9)
    likely = clone(model).set_params(probability=True).fit(X, Y).predict_proba(X)[:, 1]
    assert np.mean((likely > 0.5) == Y) > 0.9
    left_out = dualsvm.leave_one_out(model, X[30:50], Y[30:50]).decision
    assert left_out[7] == pytest.approx(
        model.fit(np.delete(X[30:50], 7, 0), np.delete(Y[30:50], 7)).decision_function(X[[37]])[0]
    )


def test_the_certificate_sees_each_kind_of_wrong_answer():
    model = linear(regularizer=cp.norm1, constraints=[Convex(lambda w: 1e-9 * cp.norm2(w) <= 1e-9)])
    program = build_problems(model, X, Y)[0].program
    right = solve(program).solution
    free = solve(build_problems(model.set_params(constraints=None), X, Y)[0].program).solution
    assert certify(program, right).certified
    assert "Convex constraint" in certify(program, replace(right, w=1.001 * right.w)).reason
    for wrong in (
        replace(right, w=0.999 * right.w),
        replace(right, term=None),
        replace(right, term=1.01 * right.term),
        replace(right, term=-right.term),
        replace(right, alpha=free.alpha),
    ):
        assert not certify(program, wrong).certified


def test_a_constant_in_the_penalty_hides_no_gap():
    program = build_problems(linear(regularizer=lambda w: cp.norm1(w) + 1e6), X, Y)[0].program
    right = solve(program).solution
    assert not certify(program, replace(right, multipliers=right.multipliers + 0.01)).certified


def test_the_cvxpy_form_with_a_term_can_be_solved_by_hand():
    program = build_problems(linear(**KNOWN["ordered"][0]), X, Y)[0].program
    form = formulate(program)
    assert -form.problem.solve("CLARABEL") == pytest.approx(41.898844, abs=1e-5)
    assert certify(program, form.solution()).certified
    with pytest.raises(UnavailableError, match="takes no L1 penalty, regularizer or Convex"):
        solve(program, Settings("ipm"))


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"regularizer": lambda w: -cp.norm1(w)}, "not convex"),
        ({"constraints": [Convex(lambda w: cp.norm2(w) >= 1)]}, "not convex"),
        ({"regularizer": cp.abs}, r"has the shape \(10,\)"),
        ({"regularizer": lambda w: np.ones(3) @ w}, r"fails on w.*shape \(10,\)"),
        ({"regularizer": lambda w: cp.norm1(w - cp.Variable(name="v"))}, "uses the variable v"),
        ({"constraints": [Convex(lambda w: w <= cp.Variable(10, boolean=True))]}, "integer variable"),
        ({"regularizer": lambda w: cp.Parameter(nonneg=True) * cp.norm1(w)}, "has no value"),
        ({"regularizer": lambda w: w >= 0}, "must return one CVXPY expression"),
        ({"constraints": [Convex(cp.norm1)]}, "must return CVXPY constraints"),
        ({"regularizer": 0.5}, "needs a function of w"),
        ({"regularizer": lambda w: cp.norm1(w - np.inf)}, "NaN or inf"),
        ({"regularizer": cp.norm1, "kernel": "rbf"}, "only kernel='linear'"),
        ({"constraints": [Convex(lambda w: w >= 0)], "kernel": "poly"}, "only kernel='linear'"),
    ],
)
def test_a_bad_term_is_refused_by_its_cause(parameters, cause):
    with pytest.raises(InputError, match=cause):
        linear().set_params(**parameters).fit(X, Y)


@pytest.mark.parametrize(
    "parameters",
    [
        {"constraints": [Convex(lambda w: [cp.norm2(w) <= 1, w[0] >= 1.001])]},
        {"constraints": [Convex(lambda w: cp.norm1(w) <= 1), Bounds(lower=0.2)]},
        {"constraints": [Convex(lambda w: w[0] <= -1)], "regularizer": lambda w: -cp.log(w[0])},
        {"constraints": [Convex(lambda w: cp.norm2(w) <= 0.1)], "C": np.inf},
    ],
)
def test_contradictions_are_proven(parameters):
    with pytest.raises(InfeasibleError):
        linear(**parameters).fit(X[:40], Y[:40])


def test_a_model_file_keeps_the_text_and_no_code(tmp_path):
    model = linear(regularizer=lambda w: 3 * cp.norm1(w), constraints=[Convex(lambda w: w[0] >= 1)]).fit(X, Y)
    dualsvm.save(model, tmp_path / "m")
    loaded = dualsvm.load(tmp_path / "m")
    assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert loaded.certificate_ == model.certificate_
    assert "norm1(w)" in loaded.regularizer
    assert "w[0]" in loaded.constraints[0].function
    with pytest.raises(InputError, match="keeps only its text"):
        loaded.fit(X, Y)
