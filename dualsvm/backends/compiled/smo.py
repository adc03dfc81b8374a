"""The compiled solver's entry: a run of a stack's programs, each from its start to a polished answer."""

from typing import NamedTuple

import numpy as np

from dualsvm.arrays import EPS, Floats, Ints
from dualsvm.backends.compiled.polish import NEAR, UNFINISHED, polish
from dualsvm.backends.compiled.rounds import choose, improve
from dualsvm.backends.compiled.state import State, balance, survey
from dualsvm.jit import compiled
from dualsvm.kernels.recipe import Recipe
from dualsvm.kernels.row_cache import RowCache, add_rows, open_cache

_TINY = 32
"""A program of so few variables goes straight to its goal, since a round costs more than its steps."""


class Plan(NamedTuple):
    """How to solve each program.

    Attributes:
        accuracy: Above zero, the violation to stop at, without polishing. Then q is the gradient at the start.
        scale: The range of scores that the programs ask for, or zero.
        margin: A variable is left out if its bound holds by this share of the violation.
        work: The nanoseconds, as estimated, after which a program is left unfinished.
        pace: ``tuning.SMO_PACE``.
    """

    accuracy: float
    scale: float
    roundoff: float
    margin: float
    working_set: int
    most_free: int
    most_steps: int
    work: float
    seed: int
    pace: tuple[float, float, float, float]


@compiled
def solve_run(
    recipe: Recipe, every: State, starts: Ints, totals: Floats, plan: Plan, space: Floats, results: Floats
) -> None:
    """Solve the programs that begin at ``starts``.

    ``every`` holds all programs' variables, with points as rows of the recipe and a score for each variable. Its
    β and scores are set, and each line of ``results`` gets the status, the steps and the multipliers.
    """
    place, points = np.zeros(len(recipe.offsets), np.intp), np.empty(len(recipe.offsets), np.intp)
    inner, outer = space[: plan.working_set**2], space[plan.working_set**2 :]
    for program in range(len(starts) - 1):
        first, end = starts[program], starts[program + 1]
        local, count = np.empty(end - first, np.intp), 0
        for k in range(first, end):
            if not place[every.point[k]]:
                points[count], place[every.point[k]], count = every.point[k], count + 1, count + 1
            local[k - first] = place[every.point[k]] - 1
        cache, scores = open_cache(recipe, points[:count], outer), np.zeros(count)
        state = State(
            local,
            every.group[first:end],
            every.low[first:end],
            every.high[first:end],
            every.q[first:end],
            every.length[first:end],
            every.beta[first:end],
            scores,
        )
        if not plan.accuracy:
            balance(state, totals[program], plan.seed)
            add_rows(cache, local, state.beta, scores)
        results[program, 0], results[program, 1] = _solve(state, cache, plan, inner, results[program][2:])
        for k in range(first, end):
            every.scores[k], place[every.point[k]] = scores[local[k - first]], 0


@compiled(inline=True)
def _solve(state: State, cache: RowCache, plan: Plan, space: Floats, multipliers: Floats) -> tuple[int, int]:
    (handover, whole_cut, partial_cut, steps_each), steps, counters = plan.pace, 0, cache.counters
    _, _, low, high, _, length, beta, _ = state
    while steps < plan.most_steps and counters[1] < plan.work:
        violation, spread = survey(state, multipliers)
        goal = plan.accuracy or handover * (min(max(spread, 0.01 * plan.scale), plan.scale) or spread)
        free, weighted, longest = 0, 0.0, 0.0
        for k in range(len(beta)):
            free += low[k] < beta[k] < high[k]
            weighted, longest = weighted + abs(beta[k]) * length[k], max(longest, length[k])
        # No step can remove a violation that is only rounding.
        goal = plan.accuracy or max(goal, 4 * EPS * (weighted * longest + plan.scale))
        if violation > goal:
            chosen, complete = choose(state, multipliers, violation, plan.margin, plan.working_set)
            accuracy = max(0.9 * goal, (whole_cut if complete else partial_cut) * violation)
            if len(state.beta) <= _TINY:
                accuracy = 0.9 * max(goal, 0.1 * handover * plan.scale * (not plan.accuracy))
                accuracy = min(accuracy, violation / 2)
            limit = min(int(steps_each * len(chosen)) + 100, plan.most_steps - steps)
            taken = improve(state, cache, chosen, multipliers, space, accuracy, limit)
            steps += taken
            if taken:
                continue
        if plan.accuracy:
            return 0, steps
        # While a second factorisation would cost more than further steps, these make sure that one is enough.
        if handover < 1e-6 or free**3 / 100 < 0.1 * counters[1]:
            status = polish(state, cache, multipliers, plan.roundoff, plan.most_free)
            if status != UNFINISHED or handover < 1e-6:
                return min(status, NEAR), steps
        handover /= 20
    return UNFINISHED, steps
