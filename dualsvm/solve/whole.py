"""A whole program on a CVXPY backend: better scaling and other settings, for as long as the caller asks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dualsvm.arrays import Floats
from dualsvm.backends.base import Answer, Options
from dualsvm.errors import BackendError
from dualsvm.problem.program import Program, Solution
from dualsvm.solve.bounds import settled
from dualsvm.solve.conditioning import Scale
from dualsvm.solve.settings import Run

_STIFF = 1e4
"""C × K, above which α is first taken to be far below C. That is so wherever the classes separate."""
_LOOSE = 1e4
"""A bound this many times the size of α is left out, since it only harms the solver's own scaling."""
_NARROWINGS = 8

Sizes = tuple[float, float, float]


def whole_answers(program: Program, run: Run, start: Solution | None) -> Iterator[Answer]:
    """One answer after another from the same backend. The caller stops at the first that is certified.

    Raises:
        BackendError: If no attempt gave any numbers.
    """
    accuracy = float(np.clip(run.settings.tol * 1e-4, 1e-13, 1e-9))
    if start is not None:
        yield from _narrowed(program, run, start, accuracy, run.backend.strategies[0])
    failures, answered = [], False
    for strategy in run.backend.strategies:
        guesses, tried = _first_guesses(program), list[Sizes]()
        while guesses and len(tried) < 4:
            tried.append(sizes := guesses.pop(0))
            try:
                answer = _solve(program, run, sizes, accuracy, strategy)
            except BackendError as error:
                failures.append(error)
                if run.capped and "limit" in str(error):
                    run.stop()
            else:
                answered = True
                yield answer
                if not run.exhausted and np.isfinite(answer.solution.alpha).all():
                    yield from _narrowed(program, run, answer.solution, accuracy, strategy)
                    seen = _observed_sizes(program, answer.solution)
                    if not any(np.allclose(np.log10(seen[:2]), np.log10(each[:2]), atol=1) for each in tried):
                        guesses.insert(0, seen)
            if run.exhausted:
                break
        if run.exhausted:
            break
        accuracy = max(accuracy / 100, 1e-13)
    if not answered:
        raise failures[0]


def _solve(program: Program, run: Run, sizes: Sizes, accuracy: float, strategy: Options) -> Answer:
    scale = Scale(program, *sizes)
    answer = run.backend.solve(scale.program, run.request(accuracy, strategy))
    run.iterations += answer.iterations
    if answer.at_limit and run.capped:
        run.stop()
    return replace(answer, solution=scale.undo(answer.solution))


def _first_guesses(program: Program) -> list[Sizes]:
    alpha, score = program.typical_sizes
    natural = score / program.typical_length
    if alpha > _STIFF * natural and not program.d.any():
        return [(natural, score, _LOOSE), (alpha, score, np.inf), (np.sqrt(alpha * natural), score, np.inf)]
    return [(alpha, score, np.inf), (min(natural, alpha / 100), score, np.inf)]


def _observed_sizes(program: Program, solution: Solution) -> Sizes:
    alpha, score = program.typical_sizes
    seen = np.clip(solution.alpha, 0.0, program.u)
    if not program.score_scale:
        score = max(float(np.ptp(program.scores(seen, solution.w))), 1e-6 * score)
    return float(seen.max()) or alpha, score, _LOOSE


def _narrowed(
    program: Program, run: Run, start: Solution, accuracy: float, strategy: Options
) -> Iterator[Answer]:
    """Solve again over only the unsettled variables, adding any that then turn out to be wrong.

    A first-order solver converges far better without the many variables whose bounds are beyond doubt.
    """
    solution, chosen = start, np.zeros(len(program), dtype=bool)
    for _ in range(_NARROWINGS):
        gradient = program.reduced_gradient(program.scores(solution.alpha, solution.w), solution.multipliers)
        size, score, _ = _observed_sizes(program, solution)
        alpha = settled(program, solution.alpha, gradient, score)
        wanted = _unsettled(program, alpha, gradient, spare=not chosen.any())
        if not (wanted & ~chosen).any() or (wanted | chosen).mean() > 0.8 or run.exhausted:
            return
        chosen |= wanted
        variables = np.flatnonzero(chosen)
        block = program.block(variables, alpha[variables], program.scores(alpha)[variables], factored=True)
        try:
            answer = _solve(block, run, (size, score, _LOOSE), accuracy, strategy)
        except BackendError:
            return
        alpha[variables] = 0.0
        held, part = program.weights(alpha), answer.solution
        alpha[variables] = part.alpha
        solution = Solution(
            alpha, part.multipliers, None if held is None or part.w is None else held + part.w
        )
        if not np.isfinite(alpha).all():
            return
        yield replace(
            answer,
            solution=solution,
            rough=bool(
                (
                    _unsettled(
                        program,
                        alpha,
                        program.reduced_gradient(program.scores(alpha, solution.w), solution.multipliers),
                        False,
                    )
                    & ~chosen
                ).any()
            ),
        )


def _unsettled(program: Program, alpha: Floats, gradient: Floats, spare: bool) -> np.ndarray:
    """The free variables and the violators; with ``spare``, also as many again from beside the margin."""
    firmness = np.where(alpha <= 0, gradient, np.where(alpha >= program.u, -gradient, -np.inf))
    unsettled = firmness < 0
    if spare:
        count = np.count_nonzero(unsettled)
        for members in [*program.members, program.equality < 0]:
            for side in (members & (program.sign > 0), members & (program.sign < 0)):
                candidates = np.flatnonzero(side & ~unsettled)
                unsettled[candidates[np.argsort(firmness[candidates])[: 5 + count // 2]]] = True
    return unsettled
