"""A backend of each kind, added from outside the package."""

import numpy as np
import pytest
from known import HARD_ALPHA, HARD_B, IRIS, NOISY
from numpy.testing import assert_allclose
from scipy import optimize

from dualsvm import SVC, BackendError, InputError, available_backends, compare, register_backend
from dualsvm.backends.base import Answer, Backend, Costs, Kind
from dualsvm.backends.table import BACKENDS
from dualsvm.problem.program import Solution
from dualsvm.steps import Settings, build_problems, solve_raw


@pytest.fixture(autouse=True)
def _table_is_restored():
    before = dict(BACKENDS)
    yield
    BACKENDS.clear()
    BACKENDS.update(before)


def _slsqp():
    def solve(Q, p, A, d, u, ftol=1e-15):  # Nested, so that it reaches a worker process by value.
        alpha = optimize.minimize(
            lambda a: (a @ Q @ a / 2 + p @ a, Q @ a + p), np.zeros(len(p)), jac=True, method="SLSQP",
            bounds=optimize.Bounds(0, u), constraints=optimize.LinearConstraint(A, d, d),
            options={"ftol": ftol, "maxiter": 1000},
        ).x  # fmt: skip
        free = (alpha > 1e-7) & (alpha < u - 1e-7)
        return alpha, np.linalg.lstsq(A.T[free], -(Q @ alpha + p)[free])[0]

    return solve


class PairByPair(Backend):
    """The plainest SMO, for programs with one equality."""

    name, kind = "pairs", Kind.DECOMPOSITION

    def refusal(self, program):
        return None if len(program.d) == 1 else "it needs one equality"

    def solve(self, program, request):
        K, reach = program.Q * np.outer(program.sign, program.sign), program.sign * program.u
        beta, g = program.sign * request.start[0], request.start[1].copy()
        low, high = np.minimum(reach, 0), np.maximum(reach, 0)
        while True:
            i, j = np.where(beta < high, g, np.inf).argmin(), np.where(beta > low, g, -np.inf).argmax()
            if g[j] - g[i] <= request.accuracy:
                return Answer(Solution(np.abs(beta), np.zeros(1)), claims_optimal=True)
            step = min((g[j] - g[i]) / (K[i, i] + K[j, j] - 2 * K[i, j]), high[i] - beta[i], beta[j] - low[j])
            beta[[i, j]] += step, -step
            g += step * (K[i] - K[j])


class Cheapest(Backend):
    name, kind, costs = "cheapest", Kind.INTERIOR_POINT, Costs(startup=0, linear_row=0)

    def refusal(self, program):
        return BACKENDS["ipm"].refusal(program)

    def solve(self, program, request):
        return BACKENDS["ipm"].solve(program, request)


def test_a_function_fits_and_is_compared_in_other_processes_too():
    register_backend("mine", _slsqp())
    model = SVC(kernel="linear", C=1000, backend="mine", backend_options={"ftol": 1e-14}).fit(*IRIS)
    assert model.backend_ == "mine" in available_backends()
    assert_allclose([*model.alpha_, *model.intercept_], [*HARD_ALPHA, HARD_B], atol=1e-9)
    assert compare(SVC(), *NOISY, backends=["mine", "osqp"], n_jobs=2).verdict == "agree"


def test_a_decomposition_class_fits_and_is_compared():
    register_backend(PairByPair())
    assert_allclose(
        SVC(backend="pairs").fit(*NOISY).alpha_, SVC(backend="osqp").fit(*NOISY).alpha_, atol=1e-10
    )
    assert compare(SVC(), *NOISY, backends=["pairs", "osqp"]).verdict == "agree"


def test_auto_goes_by_what_a_backend_accepts_and_costs():
    register_backend(Cheapest())
    register_backend(PairByPair())
    assert SVC(kernel="linear").fit(*NOISY).backend_ == "cheapest"
    assert SVC().fit(*NOISY).backend_ not in ("cheapest", "pairs")


@pytest.mark.parametrize("name", ["osqp", "auto", "a,b", ""])
def test_a_name_that_is_taken_or_unusable_is_refused(name):
    with pytest.raises(InputError, match="cannot be named"):
        register_backend(name, _slsqp())


def test_a_function_is_held_to_its_signature_and_its_shapes():
    register_backend("short", lambda Q, p, A, d, u: (p[1:], d))
    for parameters, cause in [({"backend_options": {"rho": 1}}, "rho"), ({"max_iter": 5}, "max_iter")]:
        with pytest.raises(InputError, match=cause):
            SVC(backend="short", **parameters).fit(*IRIS)
    with pytest.raises(BackendError, match="short must return α"):
        SVC(backend="short").fit(*IRIS)


@pytest.mark.parametrize("status", ["time_limit", "TIME_LIMIT", "IterationLimit"])
def test_a_status_that_names_a_limit_is_read_in_any_case(status):
    register_backend("hasty", lambda Q, p, A, d, u: (np.zeros(len(p)), np.zeros(len(d)), status))
    (problem,) = build_problems(SVC(), *IRIS)
    assert solve_raw(problem.program, Settings("hasty", single_call=True)).at_limit
