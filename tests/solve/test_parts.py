"""Presolve, working sets, shrinking, the active-set method and the canonical choice, each against exact answers."""

import math

import numpy as np
import pytest
from known import HARD_ALPHA, HARD_B, HARD_W, IRIS
from numpy.testing import assert_allclose, assert_array_equal

from dualsvm import SVC, SVR
from dualsvm.backends.table import BACKENDS
from dualsvm.problem.batch import Batch
from dualsvm.solve import direct as subproblems
from dualsvm.solve.bounds import balanced
from dualsvm.solve.presolve import Presolve, Scale
from dualsvm.solve.refine import refine
from dualsvm.solve.refine.active_set import ActiveSetMethod, Budget, GaveUp
from dualsvm.solve.settings import Run
from dualsvm.solve.working_sets import ShrunkProblem, working_set_answers
from dualsvm.steps import Settings, Solution, build_problems, certify

# On a line, the inner two points have the margin: w = 1, b = −2, and each has α = 1/2.
LINE = np.array([[-3.0], [1], [3], [8]]), np.array([0, 0, 1, 1])
LINE_ALPHA = np.array([0, 0.5, 0.5, 0])
HARD = Solution(HARD_ALPHA, np.array([HARD_B]), HARD_W)


def program_of(X, y, C=1000, gram=False, **fit_params):
    estimator = SVC(C=C, kernel="precomputed" if gram else "linear")
    return build_problems(estimator, X @ X.T if gram else X, y, **fit_params)[0].program


def shrunk_at(program, alpha):
    return ShrunkProblem(program, alpha, program.scores(alpha) + program.sign * program.p)


def ample():
    return Budget(1e12, 1000, math.inf)


def test_centring_moves_only_the_intercept():
    centre = Presolve(Batch.of(program_of(*IRIS)), as_given=False)
    moved = centre.apply(HARD)
    assert_allclose(centre.batch.variables.linear.X.mean(axis=0), 0, atol=1e-14)
    assert moved.b == pytest.approx(HARD_B + IRIS[0].mean(axis=0) @ HARD_W)
    assert certify(centre.batch.variables, moved, 1e-10)
    assert centre.undo(moved).b == pytest.approx(HARD_B, rel=1e-14)


def test_centring_takes_a_common_offset_out_of_the_targets():
    # The flattest line within 1/2 of (0, 0) and (1, 2) is x + 1/2.
    (problem,) = build_problems(SVR(kernel="linear", C=9, epsilon=0.5), [[0.0], [1]], [1e6, 1e6 + 2])
    centre = Presolve(Batch.of(problem.program), as_given=False)
    found = centre.undo(refine(centre.batch.variables, Solution(np.zeros(4), np.zeros(1)), ample()).solution)
    assert np.abs(centre.batch.variables.p).max() < 3
    assert_allclose([*found.w, found.b], [1, 1e6 + 0.5], rtol=1e-14)


def test_merging_adds_the_copies_bounds_and_shares_alpha_back_by_weight():
    X, y = np.array([[1.0], [3], [1], [1]]), np.array([0, 1, 0, 1])  # The last has the other label.
    merge = Presolve(Batch.of(program_of(X, y, C=1, sample_weight=[1, 5, 3, 2])), as_given=False)
    assert_array_equal(merge.batch.variables.u, [4, 5, 2])
    shared = merge.undo(Solution(np.array([2.0, 0, 2]), np.zeros(1)))
    assert_array_equal(shared.alpha, [0.5, 0, 1.5, 2])
    assert_array_equal(merge.apply(shared).alpha, [2, 0, 2])


@pytest.mark.parametrize("gram", [False, True])
def test_scaling_changes_only_the_units(gram):
    scale = Scale(program_of(*LINE, gram=gram), alpha=0.25, score=4.0)
    exact = Solution(LINE_ALPHA * 4, np.array([-0.5]), None if gram else np.ones(1))
    assert certify(scale.program, exact, 1e-12)
    assert_allclose([*scale.undo(exact).alpha, scale.undo(exact).b], [*LINE_ALPHA, -2])


def test_balancing_moves_the_free_variables_if_it_can_and_else_the_cheapest():
    program = program_of(*LINE, C=1)
    assert_allclose(balanced(program, np.array([1, 0.5, 1, 0.25]), np.zeros(4)), [1, 0.375, 1, 0.375])
    assert_array_equal(balanced(program, np.array([1.0, 0, 0, 0]), np.array([0.0, 0, 5, -5])), [1, 0, 0, 1])


def test_the_violation_and_the_gap_close_at_the_optimum():
    shrunk = shrunk_at(program_of(*LINE), np.zeros(4))
    assert shrunk.violation == 2  # Every slope is ±1.
    shrunk.move(np.array([1, 2]), np.array([0.5, 0.5]))
    assert_array_equal(shrunk.slope, [-2, 2, 2, 7])  # w x − y
    assert (shrunk.violation, shrunk.gap(), shrunk.objective(), *shrunk.multipliers) == (0, 0, -0.5, -2)


@pytest.mark.parametrize(("margin", "kept"), [(1, [1, 2]), (4.5, [0, 1, 2]), (5.5, [0, 1, 2, 3])])
def test_shrinking_keeps_what_is_within_a_margin_of_moving(margin, kept):
    assert np.flatnonzero(shrunk_at(program_of(*LINE), LINE_ALPHA).in_play(margin)).tolist() == kept


def test_a_working_set_of_two_is_the_maximal_violating_pair():
    program = program_of(*LINE, C=0.01)
    shrunk = shrunk_at(program, np.array([0.0, 0.01, 0, 0.01]))
    shrunk.slope[:] = [0.03, 0.0, -0.03, 0.0]
    shrunk.survey()
    assert shrunk.choose_working_set(np.zeros(0, int), 2, np.random.default_rng(0)).tolist() == [0, 2]


@pytest.mark.parametrize("shrinking", [True, False])
def test_small_working_sets_reach_the_exact_answer(shrinking, monkeypatch):
    program, sizes = program_of(*IRIS, C=0.2), []
    monkeypatch.setattr(type(BACKENDS["clarabel"]), "working_set_sizes", lambda *_: (24, 24))

    def improve(shrunk, variables, accuracy, run):
        sizes.append((len(variables), len(shrunk.alpha)))
        subproblems.solve_directly(shrunk, variables, accuracy, run)

    run = Run(BACKENDS["clarabel"], Settings(tol=1e-9, shrinking=shrinking), math.inf)
    answer = next(working_set_answers(program, run, improve, None, offer_rough=False))
    assert_allclose([*answer.solution.w, answer.solution.b], np.array([20, -20, -47]) / 13, rtol=1e-4)
    assert max(chosen for chosen, _ in sizes) <= 24
    assert (min(in_play for _, in_play in sizes) < 100) == shrinking


@pytest.mark.parametrize("gram", [False, True])
def test_the_active_set_method_finds_the_optimum_from_zero(gram):
    method = ActiveSetMethod(program_of(*IRIS, gram=gram), np.zeros(100), None, ample())
    method.to_optimum()
    assert_allclose(method.scores + method.multipliers, IRIS[0] @ HARD_W + HARD_B, atol=1e-9)


def test_the_active_set_method_keeps_to_its_budget():
    with pytest.raises(GaveUp, match="work budget"):
        ActiveSetMethod(program_of(*IRIS), np.zeros(100), None, Budget(1, 1000, math.inf)).to_optimum()


@pytest.mark.parametrize("gram", [False, True])
def test_the_canonical_alpha_has_the_least_norm(gram):
    found = refine(program_of(*IRIS, gram=gram), Solution(np.zeros(100), np.zeros(1)), ample())
    assert_allclose(found.solution.alpha, HARD_ALPHA, atol=1e-8)
    assert (found.alpha_unique, found.b_range[0]) == (False, found.b_range[1])


def test_the_canonical_intercept_is_the_middle_of_its_range():
    # All α are at C, so w = 13 C, and b may move until the point at −3 or at 8 reaches its margin.
    found = refine(program_of(*LINE, C=0.01), Solution(np.zeros(4), np.zeros(1)), ample())
    assert_allclose([*found.b_range, found.solution.b], [-0.61, -0.04, -0.325])
    assert found.alpha_unique
