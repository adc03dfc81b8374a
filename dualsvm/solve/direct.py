"""Solves on a direct backend: a whole program, retried with other scalings and settings, or one working set.

A program is the dual QP: minimise ½ αᵀQα + pᵀα subject to Aα = d and 0 ≤ α ≤ u. A direct backend, such as a CVXPY
solver, gets the QP's matrices and solves it from scratch. Its strategies are sets of options to try in turn. ``run``
holds the backend and what is left of the user's limits. The file also has SMO's step on one working set,
``step_from_gradient``.

A score is ⟨w, φ⟩, without the intercept. A variable is free if its α is strictly between its bounds, and held if a
solve may not move it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dualsvm._util import Floats, Ints, Mask, tuning
from dualsvm.backends.base import Answer, Options
from dualsvm.errors import BackendError
from dualsvm.matrices import stack_rows
from dualsvm.problem import NO_EQUALITY, FactorOperator, Program, Solution
from dualsvm.solve.bounds import settled
from dualsvm.solve.presolve import Scale
from dualsvm.solve.settings import Run
from dualsvm.solve.working_sets import Halt, ShrunkProblem

_STIFF = 1e4
"""If C × K(x, x) exceeds this many times a typical score, and the equalities have d = 0, the first scaling that is
tried assumes that α is far below C, as on separable data. Otherwise it assumes that α is about C.
"""
_LOOSE = 1e4
"""Some scalings leave out each upper bound that is more than this many times the unit of α. Such a bound is unlikely to
be reached, and harms the solver's own scaling.
"""
Sizes = tuple[float, float, float]
"""A scaling, in three numbers: the unit of α, the unit of the scores, and the largest upper bound that is kept,
measured in that unit of α.
"""


def whole_answers(program: Program, run: Run, start: Solution | None) -> Iterator[Answer]:
    """One answer after another from the same backend. The caller stops at the first that is certified.

    Each strategy is tried with several scalings. ``start``, and each answer to the whole program, is followed by solves
    over only the variables that it leaves near the margin.

    Raises:
        BackendError: If no attempt gave any numbers.
    """
    if start is not None:
        yield from _reduced_answers(program, run, start)
    failures, answered = list[BackendError](), False
    for effort in range(len(run.backend.strategies)):
        guesses, tried = _first_guesses(program), list[Sizes]()
        while guesses and len(tried) < tuning.MOST_SCALINGS:
            if run.exhausted and (answered or failures):
                break
            tried.append(sizes := guesses.pop(0))
            try:
                answer = _solve(program, run, sizes, effort)
            except BackendError as error:
                failures.append(error)
                continue
            answered = True
            yield answer
            if np.isfinite(answer.solution.alpha).all():
                yield from _reduced_answers(program, run, answer.solution)
                seen = _observed_sizes(program, answer.solution)
                if not any(np.allclose(np.log10(seen[:2]), np.log10(each[:2]), atol=1) for each in tried):
                    guesses.insert(0, seen)
    if not answered:
        raise failures[0]


def single_answer(program: Program, run: Run) -> Answer:
    """The backend's answer from exactly one call, on a program that keeps all of its upper bounds.

    The call has the first strategy's options but, since no retry follows, the last strategy's iteration limit.
    """
    first, last = run.backend.strategies[0], run.backend.strategies[-1]
    strategy = {**first, **{key: last[key] for key in run.backend.iteration_options if key in last}}
    if run.settings.as_given:
        return run.solve(program, _accuracy(run, 0), strategy)
    return _solve(program, run, _first_guesses(program)[0], 0, strategy)


def _accuracy(run: Run, effort: int) -> float:
    """What to ask of the solver's residuals, so that the relative gap will be within ``tol``.

    ``effort`` is the number of the strategy, from 0. Each later one asks for two more digits.
    """
    return max(min(run.settings.tol * 1e-4, 1e-9) / 100.0**effort, 1e-13)


def _solve(program: Program, run: Run, sizes: Sizes, effort: int, strategy: Options | None = None) -> Answer:
    """One solve with the backend's strategy number ``effort``. Later strategies also aim at more digits."""
    scale = Scale(program, *sizes)
    answer = run.solve(scale.program, _accuracy(run, effort), strategy or run.backend.strategies[effort])
    return replace(answer, solution=scale.undo(answer.solution))


def _first_guesses(program: Program) -> list[Sizes]:
    """The scalings to try, in order. The first keeps every upper bound, so that it is no relaxation."""
    alpha, score = program.typical_sizes
    # ``alpha`` is the size of an α at its upper bound, and ``natural`` that of one α which alone gives a typical score.
    natural, at_bound = score / program.typical_length, (alpha, score, np.inf)
    if alpha > _STIFF * natural and not program.d.any():
        between = (np.sqrt(alpha * natural), score, np.inf)
        return [(natural, score, np.inf), (natural, score, _LOOSE), at_bound, between]
    small = (min(natural, alpha / 100), score, np.inf)
    return [at_bound, small, (alpha, alpha * program.typical_length, np.inf)]


def _observed_sizes(program: Program, solution: Solution) -> Sizes:
    """A scaling that fits an answer: the unit of α is its largest entry, and bounds far above that are left out."""
    alpha, score = program.typical_sizes
    seen = np.clip(solution.alpha, 0.0, program.u)
    if not program.score_scale:
        score = max(float(np.ptp(program.scores(seen, solution.w))), 1e-6 * score)
    return float(seen.max()) or alpha, score, _LOOSE


def _reduced_answers(program: Program, run: Run, solution: Solution) -> Iterator[Answer]:
    """Answers from solving again over only the variables that ``solution`` leaves near the margin.

    The others are held at their bounds. Any of them that then violates the KKT conditions joins the next solve, and
    until none does, the answers are marked ``rough``. A first-order solver converges far better without the many
    variables whose bounds are beyond doubt.
    """
    if program.is_extended:
        return
    chosen: Mask = np.zeros(len(program), dtype=bool)
    answer = None
    for solved in range(tuning.MOST_REDUCTIONS + 1):
        sizes = _observed_sizes(program, solution)
        scores = program.scores(solution.alpha, solution.w)
        gradient = program.reduced_gradient(scores, solution.multipliers, solution.alpha)
        alpha = settled(program, solution.alpha, gradient, sizes[1])
        firmness = np.where(alpha <= 0, gradient, np.where(alpha >= program.u, -gradient, -np.inf))
        if answer is not None:
            complete = not ((firmness < -run.settings.tol * sizes[1]) & ~chosen).any()
            yield replace(answer, solution=solution, rough=not complete)
            if complete:
                return
        chosen |= _least_firm(program, firmness)
        if chosen.mean() > 0.8 or run.exhausted or solved == tuning.MOST_REDUCTIONS:
            return
        variables = np.flatnonzero(chosen)
        if (answer := _solve_part(program, variables, alpha, run, sizes)) is None:
            return
        alpha[variables] = answer.solution.alpha[: len(variables)]
        solution = Solution(alpha, answer.solution.multipliers[: len(program.d)], answer.solution.w)


def _least_firm(program: Program, firmness: Floats) -> Mask:
    """A mask of the free variables, the KKT violators and, for each equality and sign, the others nearest the margin.

    ``firmness`` is the reduced gradient, signed so that it is positive where it holds a variable at its bound. It is −∞
    for a free variable.
    """
    unsettled = firmness < 0
    spare = 10 + np.count_nonzero(unsettled) // 2
    for members in [*program.members, program.equality == NO_EQUALITY]:
        for side in (members & (program.sign > 0), members & (program.sign < 0)):
            others = np.flatnonzero(side & (firmness >= 0))
            unsettled[others[np.argsort(firmness[others])[:spare]]] = True
    return unsettled


def _solve_part(program: Program, variables: Ints, alpha: Floats, run: Run, sizes: Sizes) -> Answer | None:
    """Solve for ``variables`` with all others held at ``alpha``. None if no strategy gives a finite answer."""
    if program.linear is None:
        part = program.subproblem(variables, alpha[variables], program.scores(alpha)[variables])
    else:
        part = _with_the_rest_as_one_point(program, variables, alpha, sizes[0])
    answer = None
    for effort in range(len(run.backend.strategies)):
        with suppress(BackendError):
            answer = _solve(part, run, sizes, effort)
            if answer.claims_optimal or run.exhausted:
                break
    return answer if answer and np.isfinite(answer.solution.alpha).all() else None


def _with_the_rest_as_one_point(program: Program, variables: Ints, alpha: Floats, size: float) -> Program:
    """For a linear kernel, the program over ``variables`` and one extra variable that stands for all the others.

    Let v be the other variables' part of w, their Σ α × sign × x. The extra variable's row of X is v / ``size``, and an
    equality of its own pins its α at ``size``, the unit of α. Moving v's effect into p instead would leave w as a small
    difference of two large vectors.
    """
    assert program.linear is not None
    part, held = program.subset(variables), alpha.copy()
    held[variables] = 0.0
    X = stack_rows(program.linear.X[part.point], np.atleast_2d(np.asarray(program.weights(held))) / size)
    part = replace(part, point=np.arange(len(part)), d=np.append(part.totals(alpha[variables]), size))
    part = part.with_variables(len(part), 1.0, 0.0, np.inf, len(program.d), 1.0)
    return replace(part, points=FactorOperator(X, part.sides), intercept_scaling=0.0)


# Solving the subproblem over one working set.

_FINE_ACCURACY = 1e-10
"""If a direct backend's first answer to a working set does not lower the objective, each of its strategies is tried
with a solver tolerance of at most this.
"""
_FINEST_ACCURACY = 1e-13
"""The solver tolerance for a last try at a working set, which a first-order backend does not get. Near the optimum, an
error of ``_FINE_ACCURACY`` can be as large as the fall in the objective.
"""


def step_from_gradient(shrunk: ShrunkProblem, variables: Ints, accuracy: float, run: Run) -> None:
    """Improve ``variables`` in ``shrunk``, in place, with a backend such as SMO that starts from their α and gradient.

    ``shrunk`` holds the current α and gradient of the working-set loop. Its other variables are held. ``accuracy`` is
    the violation of the KKT conditions at which the backend may stop.
    """
    program, alpha, slope = shrunk.program, shrunk.alpha[variables], shrunk.slope[variables]
    subproblem = program.subset(variables)
    answer = run.solve(subproblem, accuracy, start=(alpha, slope))
    if len(variables) == len(program) and answer.scores is not None:
        shrunk.slope[:] = answer.scores + program.sign * program.p
        shrunk.move(variables, answer.solution.alpha, stale=variables[:0])
    else:
        shrunk.move(variables, answer.solution.alpha)


def solve_directly(shrunk: ShrunkProblem, variables: Ints, accuracy: float, run: Run) -> None:
    """Improve ``variables`` in ``shrunk``, in place, by giving them to a direct backend as a program of their own."""
    program, alpha = shrunk.program, shrunk.alpha[variables]
    # Adding the current multipliers λ to the gradient keeps the subproblem's p small. Since the equalities hold, that
    # changes its objective only by a constant.
    slope = shrunk.slope[variables] + np.append(shrunk.multipliers, 0.0)[program.equality[variables]]
    subproblem = program.subproblem(variables, alpha, slope - (program.sign * program.p)[variables])
    shrunk.move(variables, _better_alpha(subproblem, alpha, accuracy, shrunk.violation, run))


def _better_alpha(subproblem: Program, alpha: Floats, accuracy: float, violation: float, run: Run) -> Floats:
    """Solve ``subproblem`` for an α with a lower objective than ``alpha``, or raise ``Halt`` if no try gives one.

    ``violation`` is the current largest violation of the KKT conditions, and ``accuracy`` is the one to aim at. The
    backend's α is only near its bounds, so it is snapped to them. A try's ``BackendError`` is raised in place of
    ``Halt`` if the backend has done no iteration in the whole run and no limit has been reached.
    """
    score = max(np.abs(subproblem.p).max(), violation)
    size = min(subproblem.typical_sizes[0], alpha.max() or 100 * score / subproblem.typical_length)
    scale, before = Scale(subproblem, size, score), _objective(subproblem, alpha)
    rough = float(np.clip(0.1 * accuracy / score, 1e-12, 1e-4))
    strategies = run.backend.strategies
    tries = [(rough, strategies[0]), *((_FINE_ACCURACY, each) for each in strategies)]
    if not run.backend.first_order:
        tries.append((_FINEST_ACCURACY, strategies[0]))
    failure = None
    for tolerance, strategy in tries:
        try:
            answer = run.solve(scale.program, min(tolerance, rough), strategy, is_working_set=True)
        except BackendError as error:
            failure = error
            continue
        solution = scale.undo(answer.solution)
        gradient = subproblem.reduced_gradient(subproblem.scores(solution.alpha), solution.multipliers)
        improved = settled(subproblem, solution.alpha, gradient, subproblem.typical_length * size)
        if _objective(subproblem, improved) < before:
            return improved
        if run.exhausted:
            break
    if failure and not run.iterations and not run.exhausted:
        raise failure
    raise Halt


def _objective(subproblem: Program, alpha: Floats) -> float:
    return float(alpha @ (subproblem.sign * subproblem.scores(alpha) / 2 + subproblem.p))
