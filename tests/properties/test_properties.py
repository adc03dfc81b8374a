"""Seeded properties on degenerate data, for all five models and every backend.

``DUALSVM_CASES`` sets the number of cases for each property.
"""

import os
import warnings
from dataclasses import dataclass, replace

import numpy as np
from hypothesis import HealthCheck, assume, event, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels

from dualsvm import SVC, SVR, BackendError, InputError, NuSVC, NuSVR, OneClassSVM, available_backends
from dualsvm.steps import Settings, Solution, build_problems, certify, solve

seeded = settings(
    max_examples=int(os.environ.get("DUALSVM_CASES", 30)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@dataclass
class Case:
    model: object
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def fit(self, **parameters):
        try:
            return clone(self.model).set_params(**parameters).fit(self.X, self.y, sample_weight=self.weight)
        except InputError as error:
            if "nu is" not in str(error):
                raise
            return assume(False)


@st.composite
def cases(draw, models=(SVC, NuSVC, SVR, NuSVR, OneClassSVM), kernels=("linear", "rbf", "poly")):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(2, 24)), draw(st.sampled_from([1, 2, 3, 5, 30]))
    X = random.integers(-2, 3, shape).astype(float) if draw(st.booleans()) else random.normal(size=shape)
    target = np.round(X[:, 0] + draw(st.sampled_from([0, 1, 3])) * random.normal(size=len(X)))
    target[:2] = 1, -1
    if twins := draw(st.sampled_from([0, 1, -1])):  # Copies of rows, with the same or the opposite label.
        copied = random.integers(0, len(X), len(X) // 2)
        X, target = np.vstack([X, X[copied]]), np.r_[target, twins * target[copied]]
    if draw(st.booleans()):
        X = np.column_stack([X, np.full(len(X), draw(st.sampled_from([0.0, 1.0])))])
    weight = random.integers(0, 4, len(X)) if draw(st.booleans()) else np.ones(len(X), dtype=int)
    weight[:2] = np.maximum(weight[:2], 1)

    kernel = draw(st.sampled_from(kernels))
    backends = [
        name for name in available_backends() if name not in ("ipm", "dcd", "alm") or kernel == "linear"
    ]
    model = draw(st.sampled_from(models))(kernel=kernel, gamma=1 / X.shape[1], degree=2, coef0=1.0)
    choices = {
        "backend": ["auto", *backends],
        "C": [1e-3, 0.1, 1.0, 10.0, 100.0],
        "nu": [0.2, 0.5, 0.8],
        "epsilon": [0.0, 0.5, 1.0],
        "fit_intercept": [True, True, False],
    }
    model.set_params(
        **{name: draw(st.sampled_from(each)) for name, each in choices.items() if hasattr(model, name)}
    )
    return Case(model, X, np.where(target > 0, 1, -1) if is_classifier(model) else target, weight)


def scores(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


def assert_same(one, other):
    assert_allclose(one, other, atol=1e-7 * max(1.0, np.abs(other).max()))


@seeded
@given(cases(), st.sampled_from([1e-4, 1.0, 1e4]), st.sampled_from([0.0, 1e3]))
def test_a_fit_is_certified_or_says_that_it_is_not(case, factor, offset):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            certified = replace(case, X=case.X * factor + offset).fit().certificate_.certified
            complained = any(each.category is ConvergenceWarning for each in caught)
        except BackendError as error:  # A named backend can fail to give any numbers, and is never swapped.
            certified, complained = False, case.model.backend != "auto" and "Scale the features" in str(error)
    event("certified" if certified else "not certified")
    assert certified != complained
    assert certified or (factor, offset) != (1.0, 0.0)


@seeded
@given(cases(models=(SVC, SVR)))
def test_the_certified_value_is_the_primal_objective(case):
    model = case.fit()
    K = pairwise_kernels(
        case.X, metric=model.kernel, filter_params=True, gamma=model.gamma, degree=2, coef0=1
    )
    beta = model.alpha_ * case.y if is_classifier(model) else model.alpha_[0] - model.alpha_[1]
    f = K @ beta + model.intercept_
    loss = 1 - case.y * f if is_classifier(model) else np.abs(f - case.y) - model.epsilon
    assert_same(beta @ K @ beta / 2 + model.C * case.weight @ np.maximum(loss, 0), model.certificate_.dual)


@seeded
@given(cases())
def test_row_order_and_the_backend_do_not_matter(case):
    order = np.random.default_rng(0).permutation(len(case.X))
    model = case.fit()
    shuffled = Case(case.model, case.X[order], case.y[order], case.weight[order]).fit(backend="auto")
    assert_same(shuffled.alpha_, model.alpha_[..., order])
    assert_same(scores(shuffled, case.X), scores(model, case.X))


@seeded
@given(cases(models=(SVC, NuSVC, SVR, NuSVR)))
def test_swapping_the_labels_negates_the_scores(case):
    assert_same(scores(replace(case, y=-case.y).fit(), case.X), -scores(case.fit(), case.X))


@seeded
@given(cases())
def test_a_weight_equals_repetition(case):
    X, y = case.X.repeat(case.weight, axis=0), case.y.repeat(case.weight)
    assume(2 * len(X) + X.shape[1] <= 200)  # The limit of Gurobi's bundled licence.
    model, repeated = case.fit(), Case(case.model, X, y, None).fit()
    assert_same(repeated.alpha_, (model.alpha_ / np.maximum(case.weight, 1)).repeat(case.weight, axis=-1))
    assert_same(scores(repeated, case.X), scores(model, case.X))


@seeded
@given(cases(kernels=("linear", "rbf")), st.sampled_from([3.0, 1024.0]))
def test_shifting_the_features_shifts_the_model(case, offset):
    has_origin = isinstance(case.model, OneClassSVM) or not getattr(case.model, "fit_intercept", True)
    assume(case.model.kernel == "rbf" or not has_origin)
    assert_same(scores(replace(case, X=case.X + offset).fit(), case.X + offset), scores(case.fit(), case.X))


@seeded
@given(cases(kernels=("linear",)), st.sampled_from([2.0**-14, 3.0, 2.0**14]))
def test_rescaling_the_features_with_c_rescales_the_model(case, factor):
    adjusted = {"C": case.model.C / factor**2} if hasattr(case.model, "C") else {}
    scaled = scores(replace(case, X=case.X * factor).fit(**adjusted), case.X * factor)
    assert_same(
        scaled / (factor**2 if isinstance(case.model, OneClassSVM) else 1), scores(case.fit(), case.X)
    )


@seeded
@given(cases(), st.sampled_from(["alpha", "b"]), st.sampled_from([-1, 1]))
def test_a_perturbed_answer_loses_its_certificate(case, part, sign):
    case.fit()
    program = build_problems(case.model, case.X, case.y, case.weight)[0].program
    result = solve(program, Settings(case.model.backend))
    alpha, multipliers = result.solution.alpha.copy(), result.solution.multipliers
    if part == "alpha":
        assume(alpha.any())
        alpha[alpha.argmax()] *= 1 + 0.2 * sign
        # A variable in no equality whose point is the origin changes nothing but the objective's linear term.
        assume(len(program.d) or program.points.diagonal[program.point[alpha.argmax()]] > 0.1)
        assume(alpha.max() > 0.01 * program.u.max())
    else:
        assume(len(multipliers) and np.isfinite(end := result.b_range[sign > 0]))
        multipliers = multipliers + (end - result.solution.b) + sign * (1 + np.abs(multipliers).max())
    assert result.certificate.certified
    assert not certify(program, Solution(alpha, multipliers)).certified
