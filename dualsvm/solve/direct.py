"""A whole program on a direct backend: other scalings and settings, for as long as the caller asks."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints, Mask
from dualsvm.backends.base import Answer, Options
from dualsvm.errors import BackendError
from dualsvm.matrices import stack_rows
from dualsvm.problem.certificate import Certificate
from dualsvm.problem.certificate.rounding import score_error
from dualsvm.problem.kernels.operators import FactorOperator
from dualsvm.problem.program import NO_EQUALITY, Program, Solution
from dualsvm.solve.bounds import settled
from dualsvm.solve.claims import is_far_off, kkt_error
from dualsvm.solve.presolve import Scale
from dualsvm.solve.settings import Run
from dualsvm.solve.working_sets import Halt, ShrunkProblem

_STIFF = 1e4
"""C × K, above which α is first taken to be far below C. That is so wherever the classes separate."""
_LOOSE = 1e4
"""A bound this many times the size of α is left out, since it only harms the solver's own scaling."""
_PATIENCE = 5
"""A backend under test may get this many times its usual iterations, to reach a claim."""

Sizes = tuple[float, float, float]
"""The arguments of ``Scale``."""


def whole_answers(
    program: Program, run: Run, start: Solution | None, certify: Callable[[Answer], Certificate]
) -> Iterator[Answer]:
    """One answer after another from the same backend. The caller stops at the first that is certified.

    A backend under test is judged by ``certify``. After a false claim it gets only the whole program.

    Raises:
        BackendError: If no attempt gave any numbers.
    """
    if start is not None:
        yield from _narrowed(program, run, start)
    failures, answered = list[BackendError](), False
    for effort in _efforts(run):
        guesses, tried = _first_guesses(program), list[Sizes]()
        while (
            guesses and len(tried) < tuning.MOST_SCALINGS and not (run.exhausted and (answered or failures))
        ):
            tried.append(sizes := guesses.pop(0))
            try:
                answer = _solve(program, run, sizes, effort)
            except BackendError as error:
                failures.append(error)
                continue
            answered = True
            if run.under_test:
                answer = _judged(program, run, sizes, effort, answer, certify)
            if run.log.false_claim:
                guesses.clear()  # To try scalings blindly until one is lucky would be a repair too.
            yield answer
            if np.isfinite(answer.solution.alpha).all():
                # An answer to a relaxed program cannot be judged, so it must not earn a narrowed call either.
                unjudged = run.under_test and _breaks_omitted_bound(program, answer.solution, sizes)
                if not (unjudged or run.log.false_claim):
                    yield from _narrowed(program, run, answer.solution)
                seen = _observed_sizes(program, answer.solution)
                if not any(np.allclose(np.log10(seen[:2]), np.log10(each[:2]), atol=1) for each in tried):
                    guesses.insert(0, seen)
    if not answered:
        raise failures[0]


def _efforts(run: Run) -> Iterator[int]:
    """A number for each strategy. A backend with only one still gets a call to make a false claim good."""
    yield from range(len(run.backend.strategies))
    if run.log.false_claim and len(run.backend.strategies) == 1:
        yield 1


def _strategy(run: Run, effort: int) -> Options:
    return run.backend.strategies[min(effort, len(run.backend.strategies) - 1)]


def single_answer(program: Program, run: Run) -> Answer:
    """One call, with every bound. No retry follows, so it has the iteration limit of the last strategy."""
    first, last = run.backend.strategies[0], run.backend.strategies[-1]
    strategy = {**first, **{key: last[key] for key in run.backend.iteration_options if key in last}}
    alpha, score, _ = _first_guesses(program)[0]
    return _solve(program, run, (alpha, score, np.inf), 0, strategy)


def _judged(
    program: Program,
    run: Run,
    sizes: Sizes,
    effort: int,
    answer: Answer,
    certify: Callable[[Answer], Certificate],
) -> Answer:
    """Log the answer's claim. If our own iteration limit cut a poor first call short, make it again with more.

    Otherwise a wrong solver that converges a little later would never have to claim anything.
    """
    certificate, strategy = certify(answer), _strategy(run, effort)
    excused = _breaks_omitted_bound(program, answer.solution, sizes)
    run.log.record_whole(certificate, answer.claims_optimal and not excused)
    longer = {key: _PATIENCE * strategy[key] for key in run.backend.iteration_options if key in strategy}
    has_time = time.monotonic() + 4 * _PATIENCE * run.log.seconds < run.deadline
    cut_short = longer and answer.at_limit and run.log.calls == 1 and not run.exhausted
    if cut_short and has_time and is_far_off(certificate):
        with suppress(BackendError):
            again = _solve(program, run, sizes, effort, {**strategy, **longer})
            if again.claims_optimal:
                return _judged(program, run, sizes, effort, again, certify)
    return answer


def _breaks_omitted_bound(program: Program, solution: Solution, sizes: Sizes) -> bool:
    alpha, _, loose = sizes
    return bool(((program.u / alpha > loose) & (solution.alpha > program.u)).any())


def _solve(program: Program, run: Run, sizes: Sizes, effort: int, strategy: Options | None = None) -> Answer:
    """One solve with the backend's strategy number ``effort``. Later strategies also aim at more digits."""
    accuracy = max(min(run.settings.tol * 1e-4, 1e-9) / 100**effort, 1e-13)
    scale = Scale(program, *sizes)
    answer = run.solve(scale.program, accuracy, strategy or _strategy(run, effort))
    return replace(answer, solution=scale.undo(answer.solution))


def _first_guesses(program: Program) -> list[Sizes]:
    alpha, score = program.typical_sizes
    natural, at_bound = score / program.typical_length, (alpha, score, np.inf)
    if alpha > _STIFF * natural and not program.d.any():
        return [(natural, score, _LOOSE), at_bound, (np.sqrt(alpha * natural), score, np.inf)]
    return [
        at_bound,
        (min(natural, alpha / 100), score, np.inf),
        (alpha, alpha * program.typical_length, np.inf),
    ]


def _observed_sizes(program: Program, solution: Solution) -> Sizes:
    alpha, score = program.typical_sizes
    seen = np.clip(solution.alpha, 0.0, program.u)
    if not program.score_scale:
        score = max(float(np.ptp(program.scores(seen, solution.w))), 1e-6 * score)
    return float(seen.max()) or alpha, score, _LOOSE


def _narrowed(program: Program, run: Run, solution: Solution) -> Iterator[Answer]:
    """Solve again over only the unsettled variables, adding any that then turn out to be wrong.

    A first-order solver converges far better without the many variables whose bounds are beyond doubt.
    """
    chosen: Mask = np.zeros(len(program), dtype=bool)
    answer = None
    for _ in range(tuning.MOST_NARROWINGS + 1):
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
        if chosen.mean() > 0.8 or run.exhausted:
            return
        variables = np.flatnonzero(chosen)
        if (answer := _solve_part(program, variables, alpha, run, sizes)) is None:
            return
        alpha[variables] = answer.solution.alpha[: len(variables)]
        solution = Solution(alpha, answer.solution.multipliers[: len(program.d)], answer.solution.w)


def _least_firm(program: Program, firmness: Floats) -> Mask:
    """The free variables and the violators, and as many again from the nearest to the margin on each side."""
    unsettled = firmness < 0
    spare = 10 + np.count_nonzero(unsettled) // 2
    for members in [*program.members, program.equality == NO_EQUALITY]:
        for side in (members & (program.sign > 0), members & (program.sign < 0)):
            others = np.flatnonzero(side & (firmness >= 0))
            unsettled[others[np.argsort(firmness[others])[:spare]]] = True
    return unsettled


def _solve_part(program: Program, variables: Ints, alpha: Floats, run: Run, sizes: Sizes) -> Answer | None:
    if program.linear is None:
        part = program.subproblem(variables, alpha[variables], program.scores(alpha)[variables])
    else:
        part = _with_the_rest_as_one_point(program, variables, alpha, sizes[0])
    answer = None
    for effort in range(len(run.backend.strategies)):
        try:
            answer = _solve(part, run, sizes, effort)
        except BackendError:
            continue
        if answer.claims_optimal or run.exhausted:
            break
    return answer if answer and np.isfinite(answer.solution.alpha).all() else None


def _with_the_rest_as_one_point(program: Program, variables: Ints, alpha: Floats, size: float) -> Program:
    """A linear program over ``variables``, and one more whose point is the held variables' share in w.

    An equality of its own pins that last variable. Moving the share into p instead would leave w as a small
    difference of two large vectors.
    """
    assert program.linear is not None
    part, held = program.subset(variables), alpha.copy()
    held[variables] = 0.0
    X = stack_rows(program.linear.X[part.point], np.atleast_2d(np.asarray(program.weights(held))) / size)
    return Program(
        points=FactorOperator(X, part.sides + 1),
        point=np.arange(len(part) + 1),
        sign=np.append(part.sign, 1.0),
        p=np.append(part.p, 0.0),
        u=np.append(part.u, np.inf),
        equality=np.append(part.equality, len(program.d)),
        d=np.append(part.totals(alpha[variables]), size),
        weight=np.append(part.weight, 1.0),
        sides=part.sides + 1,
        ridge=part.ridge,
    )


# Solving the subproblem over one working set, and judging what a backend under test claims of it.

_FINE_ACCURACY = 1e-10
"""What is asked of a direct backend whose first answer to a subproblem was of no use."""
_FINEST_ACCURACY = 1e-13
"""The last that is asked before a stall. Near the optimum, a step can gain less than an error of 1e-10 loses."""
_DOUBT = 10
"""A backend under test whose error is this many times the accuracy asked gets the subproblem again, to more digits."""


def step_from_gradient(shrunk: ShrunkProblem, variables: Ints, accuracy: float, run: Run) -> None:
    """Improve ``variables`` with a decomposition backend, which starts from their α and gradient."""
    program, alpha, slope = shrunk.program, shrunk.alpha[variables], shrunk.slope[variables]
    subproblem = program.subset(variables)
    answer = run.solve(subproblem, accuracy, start=(alpha, slope))
    if run.under_test:
        _judge_steps(subproblem, alpha, slope, answer, accuracy, run)
    if len(variables) == len(program) and answer.scores is not None:
        shrunk.slope[:] = answer.scores + program.sign * program.p
        shrunk.move(variables, answer.solution.alpha, stale=variables[:0])
    else:
        shrunk.move(variables, answer.solution.alpha)


def solve_directly(shrunk: ShrunkProblem, variables: Ints, accuracy: float, run: Run) -> None:
    """Improve ``variables`` with a direct backend, which gets them as a program of their own."""
    program, alpha = shrunk.program, shrunk.alpha[variables]
    # Taking λ out of p keeps the numbers small; the equalities make that change a constant.
    slope = shrunk.slope[variables] + np.append(shrunk.multipliers, 0.0)[program.equality[variables]]
    subproblem = program.subproblem(variables, alpha, slope - (program.sign * program.p)[variables])
    shrunk.move(variables, _better_alpha(subproblem, alpha, accuracy, shrunk.violation, run))


def _judge_steps(
    subproblem: Program, alpha: Floats, slope: Floats, answer: Answer, accuracy: float, run: Run
) -> None:
    """Hold a decomposition method to its claim, with slopes that it did not compute."""
    change, (size, score) = answer.solution.alpha - alpha, subproblem.typical_sizes
    after = ShrunkProblem(subproblem, answer.solution.alpha, slope + subproblem.scores(change))
    _record_first_gap(after, run)
    if answer.claims_optimal:
        noise = float(np.max(score_error(subproblem, after.alpha, subproblem.weights(after.alpha))))
        drift = np.abs(subproblem.totals(change)).max(initial=0) / after.alpha.max(initial=size)
        error = max(after.violation / score, drift)
        run.log.record_working_set(len(subproblem), error, max(accuracy, noise) / score, run.settings.tol)
    if run.log.false_claim:
        raise Halt


def _record_first_gap(answer: ShrunkProblem, run: Run) -> None:
    if run.log.calls == 1:
        run.log.first_gap = answer.gap() / (abs(answer.objective()) or 1.0)


def _better_alpha(subproblem: Program, alpha: Floats, accuracy: float, violation: float, run: Run) -> Floats:
    """A direct backend's answer is only near the bounds, and has to be put on them before it can be used."""
    score = max(np.abs(subproblem.p).max(), violation)
    size = min(subproblem.typical_sizes[0], alpha.max() or 100 * score / subproblem.typical_length)
    scale, before = Scale(subproblem, size, score), _objective(subproblem, alpha)
    rough = float(np.clip(0.1 * accuracy / score, 1e-12, 1e-4))
    tries = [
        (rough, run.backend.strategies[0]),
        *((_FINE_ACCURACY, strategy) for strategy in run.backend.strategies),
    ]
    if not run.backend.first_order:
        tries.append((_FINEST_ACCURACY, run.backend.strategies[0]))
    failure = None
    for tolerance, strategy in tries:
        asked = min(tolerance, rough)
        try:
            answer = run.solve(scale.program, asked, strategy)
        except BackendError as error:
            failure = error
            continue
        if run.under_test and not _is_credible(scale.program, answer, asked, rough, run):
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


def _is_credible(subproblem: Program, answer: Answer, asked: float, needed: float, run: Run) -> bool:
    """Judge an answer to a scaled subproblem. After a false claim, only one that is as good as ``needed`` will do."""
    error, alpha, tol = kkt_error(subproblem, answer.solution), answer.solution.alpha, run.settings.tol
    if run.log.calls == 1 and np.isfinite(error):
        slope = subproblem.scores(alpha) + subproblem.sign * subproblem.p
        _record_first_gap(ShrunkProblem(subproblem, alpha, slope), run)
    if error <= max(_DOUBT * needed, tol):
        run.log.false_claim = None
        return True
    if answer.claims_optimal:
        run.log.record_working_set(len(subproblem), error, asked, tol)
    is_first_try = asked == needed > _FINE_ACCURACY
    return not (run.log.false_claim or (answer.claims_optimal and is_first_try))


def _objective(subproblem: Program, alpha: Floats) -> float:
    return float(alpha @ (subproblem.sign * subproblem.scores(alpha) / 2 + subproblem.p))
