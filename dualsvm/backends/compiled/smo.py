"""The compiled solver's entry: a run of a batch's programs, each from its start to a polished answer."""

from typing import NamedTuple

from dualsvm._util.arrays import EPS, Floats, Ints
from dualsvm._util.jit import compiled
from dualsvm._util.scratch import LINE, floats, ints
from dualsvm.backends.compiled.polish import NEAR, UNFINISHED, polish
from dualsvm.backends.compiled.rounds import choose, improve
from dualsvm.backends.compiled.state import State, balance, survey
from dualsvm.problem.kernels.recipe import STORED, Recipe
from dualsvm.problem.kernels.row_cache import RowCache, add_rows, open_cache, scratch_for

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


def scratch_entries(recipe: Recipe, plan: Plan, variables: int, equalities: int) -> int:
    """The most of ``space`` that ``solve_run`` takes, for programs of up to so many variables."""
    points, size, free = len(recipe.offsets), plan.working_set, min(plan.most_free, variables)
    sides = 2 * equalities + 2
    stepping = size * (size + 2 * sides + 8) + 40 * sides
    polishing = free * (free + free // 16 + equalities + 32) + sides
    vectors = 3 * points + 8 * variables + 64 * LINE
    return scratch_for(recipe, min(points, 2 * variables)) + max(stepping, polishing) + vectors


@compiled(allocates=False)
def solve_run(
    recipe: Recipe,
    every: State,
    starts: Ints,
    totals: Floats,
    plan: Plan,
    room: Floats,
    space: Floats,
    results: Floats,
) -> None:
    """Solve the programs that begin at ``starts``, with ``room`` for rows of K.

    ``every`` holds all programs' variables, with points as rows of the recipe and a score for each variable. Its
    β and scores are set, and each line of ``results`` gets the status, the steps and the multipliers.
    """
    place, space = ints(space, len(recipe.offsets))
    points, space = ints(space, len(place))
    for i in range(len(place)):
        place[i] = -1
    for program in range(len(starts) - 1):
        first, end = starts[program], starts[program + 1]
        local, rest = ints(space, end - first)
        # Reading a stored row whole is quicker than picking out most of it.
        count = len(place) if recipe.method == STORED and 2 * len(local) > len(place) else 0
        for i in range(count):
            points[i] = place[i] = i
        for k in range(first, end):
            if place[every.point[k]] < 0:
                points[count], place[every.point[k]], count = every.point[k], count, count + 1
            local[k - first] = place[every.point[k]]
        scores, rest = floats(rest, count)
        for i in range(count):
            scores[i], place[points[i]] = 0.0, -1
        cache, rest = open_cache(recipe, points[:count], room, rest)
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
        status, steps = _solve(state, cache, totals[program], plan, rest, results[program][2:])
        results[program, 0], results[program, 1] = status, steps
        for k in range(first, end):
            every.scores[k] = scores[local[k - first]]


@compiled(inline=True)
def _solve(
    state: State, cache: RowCache, totals: Floats, plan: Plan, space: Floats, multipliers: Floats
) -> tuple[int, int]:
    seats, space = ints(space, plan.working_set)
    (handover, whole_cut, partial_cut, steps_each), steps, counters = plan.pace, 0, cache.counters
    point, _, low, high, _, length, beta, scores = state
    afresh, heaviest = not plan.accuracy, 0.0
    while steps < plan.most_steps and counters[1] < plan.work:
        if afresh:
            for i in range(len(scores)):
                scores[i] = 0.0
            balance(state, totals, plan.seed)
            add_rows(cache, point, beta, scores, space)
            afresh, heaviest = False, 0.0
        violation, spread = survey(state, multipliers)
        goal = plan.accuracy or handover * (min(max(spread, 0.01 * plan.scale), plan.scale) or spread)
        free, weighted, longest = 0, 0.0, 0.0
        for k in range(len(beta)):
            free += low[k] < beta[k] < high[k]
            weighted, longest = weighted + abs(beta[k]) * length[k], max(longest, length[k])
        heaviest = max(heaviest, weighted)
        # No step can remove a violation that is only rounding.
        goal = plan.accuracy or max(goal, 4 * EPS * (weighted * longest + plan.scale))
        if violation > goal:
            chosen, complete = choose(state, multipliers, violation, plan.margin, seats, space)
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
        # The scores still hold the rounding of a far larger β, in which the polish would miss a tie.
        if heaviest > 4 * weighted:
            afresh = True
            continue
        # While a second factorisation would cost more than further steps, these make sure that one is enough.
        if handover < 1e-6 or free**3 / 100 < 0.1 * counters[1]:
            status = polish(state, cache, multipliers, plan.roundoff, plan.most_free, space)
            if status != UNFINISHED or handover < 1e-6:
                return min(status, NEAR), steps
        handover /= 20
    return UNFINISHED, steps
