"""Warm starts, and problems on which a fit must neither linger nor cycle."""

import numpy as np
import pytest
from known import needing, noisy
from numpy.testing import assert_allclose

from dualsvm import SVC, InputError, NuSVC
from dualsvm.backends.cvxpy_solvers import CvxpyBackend
from dualsvm.solve.settings import Run
from dualsvm.steps import Settings, build_problems, solve


def gaussian(rows, columns):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    return X, X[:, 0] + random.normal(size=rows) > 0


@pytest.mark.parametrize("backend", needing("clarabel", "smo"))
def test_direct_and_decomposition_backends_use_a_warm_start(backend, monkeypatch):
    program, work, call = build_problems(SVC(kernel="linear"), *noisy(400))[0].program, [], Run.solve

    def counted(run, part, *arguments, **named):
        answer = call(run, part, *arguments, **named)
        work.append(len(part) * answer.iterations)
        return answer

    monkeypatch.setattr(Run, "solve", counted)
    cold = solve(program, Settings(backend))
    cold_work = sum(work)
    warm = solve(program, Settings(backend), cold.solution)
    assert_allclose(warm.solution.alpha, cold.solution.alpha, atol=1e-10)
    assert sum(work) - cold_work < cold_work / 3
    assert not warm.start_unused


def test_an_interior_point_backend_says_that_it_took_no_start():
    program = build_problems(SVC(kernel="linear"), *noisy())[0].program
    cold = solve(program, Settings("ipm"))
    assert (cold.start_unused, solve(program, Settings("ipm"), cold.solution).start_unused) == (False, True)


def test_no_first_order_backend_is_tried_once_rounding_rejects_an_answer():
    X, y = gaussian(120, 4)
    (problem,) = build_problems(SVC(kernel="poly", gamma="auto"), X * [100, 30, 10, 1] + 100, y)
    result = solve(problem.program)
    assert result.certificate.certified or "rounding alone" in result.certificate.reason
    assert not {"scs", "osqp", "smo"} & {attempt.backend for attempt in result.attempts[1:]}


def test_a_nu_that_is_too_small_is_named_after_one_call(monkeypatch):
    calls, call = [], CvxpyBackend.solve
    monkeypatch.setattr(CvxpyBackend, "solve", lambda *given: calls.append(given[0].name) or call(*given))
    with pytest.raises(InputError, match="nu is too small"):
        NuSVC().fit(*gaussian(900, 2))
    assert len(calls) <= 1


@pytest.mark.parametrize("shape", [(100, 384), (100, 10)])
@pytest.mark.parametrize("factor", [1e-8, 1e-32])
def test_faint_columns_are_refined_and_change_nothing(shape, factor):
    X, y = gaussian(*shape)
    without = SVC(kernel="linear").fit(np.delete(X, [5, 7], axis=1), y)
    X[:, [5, 7]] *= factor
    model = SVC(kernel="linear").fit(X, y)
    assert (model.certificate_.certified, model.unrefined_) == (True, None)
    assert_allclose(model.alpha_, without.alpha_, atol=1e-10)
    assert_allclose(model.coef_, model.dual_coef_ @ model.support_vectors_, rtol=1e-8)
