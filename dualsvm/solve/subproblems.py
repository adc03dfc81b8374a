"""Solving the subproblem over one working set, and judging what a backend under test claims of it."""

import numpy as np

from dualsvm.arrays import Floats, Ints
from dualsvm.backends.base import Answer
from dualsvm.certificate.rounding import score_error
from dualsvm.errors import BackendError
from dualsvm.problem.program import Program
from dualsvm.solve.bounds import settled
from dualsvm.solve.claims import kkt_error
from dualsvm.solve.presolve import Scale
from dualsvm.solve.settings import Run
from dualsvm.solve.shrinking import ShrunkProblem

_FINE_ACCURACY = 1e-10
"""What is asked of a direct backend whose first answer to a subproblem was of no use."""
_FINEST_ACCURACY = 1e-13
"""The last that is asked before a stall. Near the optimum, a step can gain less than an error of 1e-10 loses."""
_DOUBT = 10
"""A backend under test whose error is this many times the accuracy asked gets the subproblem again, to more digits."""


class Halt(Exception):
    """The loop has stalled, or met the user's limit, or caught a backend under test in a false claim."""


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
