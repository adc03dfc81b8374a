"""A kernel SVC or SVR on Dask: decomposition, with the rows and their gradient on the workers.

Each worker thread holds a shard: some rows, their α and their scores f = Kβ, where β = sign × α. A variable is free if
its α is strictly between its bounds. In a round:

1. every worker adds the last change of β to its scores, and replies with its free variables and with those that
   violate the KKT conditions most;
2. the client solves the program over that working set with the ordinary ``solve``, while all other α stay fixed.

The program is the dual QP, with the linear term p and the bounds 0 ≤ α ≤ u. A working set has a fixed largest size, so
a round's traffic does not grow with the number of rows. Once every variable outside the working set is at a bound and
meets its KKT condition strictly, the working set's canonical optimum (the one with the least Σ α² / sample weight) is
that of the whole program. The usual certificate then checks the answer on freshly computed scores, through a
``RemoteOperator``.

Every task is a pure function of earlier tasks, so Dask rebuilds a lost worker's state by running them again.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import compress, count
from typing import Any, NamedTuple, cast

import numpy as np
from dask.base import annotate, compute, persist
from dask.delayed import Delayed
from dask.sizeof import sizeof
from distributed import default_client, futures_of

from dualsvm._util import EPS, Floats, Ints, Matrix, thread_limit
from dualsvm.estimators.distributed.linear import stacked
from dualsvm.estimators.distributed.partitions import LocalProgram, task
from dualsvm.matrices import stack_rows
from dualsvm.problem import FactorOperator, Kernel, KernelOperator, Program, Solution, TileOperator, certify
from dualsvm.solve import Result, Settings, may_batch, solve_program
from dualsvm.solve.bounds import movable
from dualsvm.solve.presolve import Merge

WORKING_SET = 4000
"""About the most variables at a bound that one working set takes, in total over all shards."""
_FREE_PER_BOUNDED = 2
"""A working set also takes free variables, up to this many times ``WORKING_SET``."""
_ROUGH_TOL = 1e-2
"""Early working sets are solved only to this relative gap, since later rounds would undo any further accuracy."""
_EXACT_FROM_GAP = 1e-2
"""Once the whole program's relative duality gap is this small, working sets are solved exactly."""
_PATIENCE = 20
"""The fit stops after more than this many rounds in a row without progress in the gap or the objective. After more than
half as many, working sets are solved exactly.
"""


class RemoteOperator(KernelOperator):
    """The kernel matrix of one problem's training rows, which stay on the workers.

    Products with the matrix are computed there. The client holds only the diagonal, and fetches rows for a ``block``.

    Attributes:
        shards: For each worker thread that has rows of the problem, a Dask handle to their ``LocalProgram``: the rows
            of X, their dual variables and their positions in the training data.
        places: For each shard, the positions of its rows among the rows of this kernel matrix.
    """

    def __init__(self, kernel: Kernel, shards: Sequence[Delayed], rows: Ints) -> None:
        described = compute(*map(task(_described), shards))
        self.kernel, self.shards = kernel, list(compress(shards, described))
        own_rows, diagonals, roundoffs, convex = zip(*filter(None, described), strict=True)
        self.places = [np.searchsorted(rows, each) for each in own_rows]
        self.roundoff, self.convex = max(roundoffs), all(convex)
        self._order = np.argsort(np.concatenate(self.places))
        self._holders = default_client().who_has(futures) if (futures := futures_of(self.shards)) else {}
        self.diagonal = np.concatenate(diagonals)[self._order]

    def beside(self, k: int, work: Callable[..., Delayed], *inputs: Delayed) -> Delayed:
        """The task ``work(shard, *inputs)``, placed on the worker that holds shard ``k``, unless that worker has died.

        Left to itself, Dask often runs such a task on another worker, and copies the whole shard there.
        """
        holders = self._holders.get(self.shards[k].key)
        with annotate(**{"workers": list(holders), "allow_other_workers": True} if holders else {}):
            return work(self.shards[k], *inputs)

    def block(self, rows: Ints) -> Floats:
        X, positions = self._taken(rows)
        return TileOperator(self.kernel, reduce(stack_rows, compute(*X))).block(np.argsort(positions))

    def times(self, rows: Ints, columns: Ints, coefficients: Floats) -> Floats:
        X, positions = self._taken(columns)
        work = task(_times, coefficients[positions])
        products = compute(*(self.beside(k, work, *X) for k in range(len(self.shards))))
        return np.asarray(np.concatenate(products)[self._order[rows]])

    def _taken(self, rows: Ints) -> tuple[list[Delayed], Ints]:
        """Tasks that fetch the rows ``rows`` of X, one for each shard, and the order in which they arrive.

        With the tasks' results stacked, row i is the one that ``rows[positions[i]]`` names, where ``positions`` is the
        second value returned.
        """
        starts, wanted = np.cumsum([0, *map(len, self.places)]), self._order[rows]
        positions = np.argsort(wanted, kind="stable")
        parts = np.split(wanted[positions], np.searchsorted(wanted[positions], starts[1:-1]))
        return [self.beside(k, task(_rows, part - starts[k])) for k, part in enumerate(parts)], positions


def _described(shard: LocalProgram | None) -> tuple[Ints, Floats, float, bool] | None:
    """What the client needs of a shard: its row positions, and its kernel's diagonal, rounding error and convexity."""
    if shard is None:  # This thread holds no row of the problem.
        return None
    points = shard.program.points
    return shard.rows, points.diagonal, points.roundoff, points.convex


def _rows(points: Ints, shard: Any) -> Matrix:
    return shard.program.points.X[points]


def _times(coefficients: Floats, shard: Any, *parts: Matrix) -> Floats:
    """K(the shard's rows, the rows of the matrices ``parts`` stacked) @ ``coefficients``."""
    points = shard.program.points
    with thread_limit():
        matrix = points.kernel.matrix(points.X, reduce(stack_rows, parts))
        return np.asarray(matrix.times(np.arange(len(points)), np.arange(len(coefficients)), coefficients))


@dataclass(frozen=True, eq=False)
class _State:
    """A shard's iterate, which stays on its worker.

    Attributes:
        merge: The shard's program, with the variables of duplicate rows merged into one.
        alpha: The α of those merged variables.
        scores: ⟨w, φ⟩ at each of the shard's rows.
    """

    merge: Merge
    alpha: Floats
    scores: Floats

    def __sizeof__(self) -> int:
        return int(sizeof([self.alpha, self.scores, LocalProgram(self.merge.program, np.zeros(0, np.intp))]))


class _Offer(NamedTuple):
    """A shard's part of the next working set, and its share of the whole program's duality gap and objective.

    Attributes:
        chosen: The variables' positions in the shard.
        points: Their rows' positions in the shard, each once.
        program: The program of those variables. It has a linear kernel, whatever the model's is, since it serves only
            to carry their rows of X to the client. ``_working_set`` puts the model's kernel back.
        alpha: The variables' current α.
        scores: ⟨w, φ⟩ at each of ``points``.
        gap: The whole shard's share of the duality gap.
        objective: The whole shard's share of ½ αᵀQα + pᵀα.
        clearance: How firmly the shard's variables outside the last working set are held at their bounds. With r for
            the reduced gradient, it is the least of r where α = 0, −r where α = u, and −|r| where α is free. If it is
            above zero, all of those variables are at a bound and meet their KKT conditions strictly.
    """

    chosen: Ints
    points: Ints
    program: Program
    alpha: Floats
    scores: Floats
    gap: float
    objective: float
    clearance: float


def _started(shard: LocalProgram) -> _State:
    merge = Merge(shard.program)
    return _State(merge, np.zeros(len(merge.program)), np.zeros(len(shard.rows)))


def _moved(chosen: Ints, alpha: Floats, change: Floats, shard: Any, state: _State, *X: Matrix) -> _State:
    """The shard's next state: its ``chosen`` variables are set to ``alpha``, and its scores are brought up to date.

    ``X`` holds the rows, from all shards, whose β changed, and ``change`` says by how much.
    """
    new = state.alpha.copy()
    new[chosen] = alpha
    return _State(state.merge, new, state.scores + _times(change, shard, *X) if len(change) else state.scores)


def _offer(last: Any, multipliers: Floats, quota: int, seed: int, state: _State) -> _Offer:
    """Choose a shard's part of the next working set. ``last`` is the ``chosen`` of the shard's previous offer.

    Of the variables at a bound, it takes up to ``quota`` whose β most needs to rise, and as many whose β most needs to
    fall. It adds up to 2 × ``quota`` × ``_FREE_PER_BOUNDED`` free variables.
    """
    program, alpha, random = state.merge.program, state.alpha, np.random.default_rng(seed)
    scores = state.scores[program.point]
    gradient, free = program.reduced_gradient(scores, multipliers), program.is_free(alpha)
    chosen = [_most_urgent(np.flatnonzero(free), -np.abs(gradient), 2 * quota * _FREE_PER_BOUNDED, random)]
    for direction, can_move in zip((1, -1), movable(program, alpha), strict=True):
        cost = direction * program.sign * gradient
        chosen.append(_most_urgent(np.flatnonzero(can_move & ~free), cost, quota, random))
    variables = np.sort(np.concatenate(chosen))
    part = program.subset(variables)
    points, point = np.unique(part.point, return_inverse=True)
    clearance = np.where(free, -np.abs(gradient), np.where(alpha > 0, -gradient, gradient))
    clearance[last] = np.inf
    room = np.where(np.isinf(program.u), alpha.max() or 1.0, program.u - alpha)
    gap = float(alpha @ np.maximum(gradient, 0) - room @ np.minimum(gradient, 0))
    figures = gap, float(alpha @ (program.sign * scores / 2 + program.p)), float(clearance.min())
    part = replace(part, points=FactorOperator(cast(TileOperator, program.points).X[points]), point=point)
    return _Offer(variables, points, part, alpha[variables], state.scores[points], *figures)


def _most_urgent(variables: Ints, cost: Floats, most: int, random: np.random.Generator) -> Ints:
    """Up to ``most`` of ``variables``, by least ``cost``. A negative cost is a violation of the KKT conditions.

    The worst violators tend to be near each other in feature space, so updating a few of them removes the others'
    violations. If there are more violators than ``most``, only an eighth of those chosen are therefore the worst, and
    the rest are violators drawn at random.
    """
    variables = random.permutation(variables)
    variables = variables[np.argsort(cost[variables], kind="stable")]
    worst, violators = most // 8 + 1, int(np.count_nonzero(cost[variables] < 0))
    random.shuffle(variables[worst:violators])
    return variables[:most]


def _alpha(state: _State) -> Floats:
    """The shard's α, with each merged variable shared out among its duplicate rows."""
    return state.merge.shared_out(state.alpha)


def solve_remote(program: Program, settings: Settings) -> Result:
    """Solve and certify a program whose kernel matrix is a ``RemoteOperator``.

    The rounds start from α = 0, so any equality of the program must have a right-hand side of zero.
    """
    remote = cast(RemoteOperator, program.points)
    states, last = _rounds(program, remote, settings)
    by_row = np.zeros((len(program) // len(remote), len(remote)))
    for place, own in zip(remote.places, compute(*map(task(_alpha), states)), strict=True):
        by_row[:, place] = own.reshape(len(by_row), -1)
    solution = Solution(by_row.ravel(), last.solution.multipliers)
    certificate = certify(program, solution, settings.tol, rescale=False)
    return replace(last, solution=solution, certificate=certificate)


def _rounds(program: Program, remote: RemoteOperator, settings: Settings) -> tuple[Sequence[Delayed], Result]:
    """Solve working sets until the program is solved, a limit is reached or progress stops.

    Returns the shards' final states, and the last working set's result with the iterations of all rounds.
    """
    shards, deadline, quota = remote.shards, settings.deadline(), WORKING_SET // (2 * len(remote.shards)) + 1
    states, multipliers = persist(*map(task(_started), shards)), np.zeros(len(program.d))
    offers = compute(*map(task(_offer, [], multipliers, quota, settings.seed), states))
    # Early working sets are solved only to ``_ROUGH_TOL``, provided that the settings allow SMO (``may_batch``). No
    # other solver's rough α is feasible and has exact zeros. Every working set is solved exactly for an indefinite
    # kernel, and for a hard margin, since only the exact solve checks for infeasibility.
    is_exact = not (may_batch(settings) and remote.convex and np.isfinite(program.u).all())
    least_gap, last_objective, stalled, iterations = np.inf, 0.0, 0, 0
    for seed in count(settings.seed + 1):
        steps_left = settings.max_iter and settings.max_iter - iterations
        left = replace(settings.until(deadline), progress=None, max_iter=steps_left)
        left = left if is_exact else replace(left, raw=True, tol=max(_ROUGH_TOL, left.tol))
        working_set, alpha = _working_set(offers, remote)
        result = solve_program(working_set, left, Solution(alpha, multipliers) if alpha.any() else None)
        new, multipliers = result.solution.alpha.clip(0, working_set.u), result.solution.multipliers
        states = persist(*_moves(offers, new, working_set.coefficients(new - alpha), states, remote))
        asking = (task(_offer, each.chosen, multipliers, quota, seed) for each in offers)
        offers = compute(*(ask(state) for ask, state in zip(asking, states, strict=True)))

        objective = sum(each.objective for each in offers)
        gap = sum(each.gap for each in offers) / (abs(objective) or 1e-300)
        # The gap can rise for many rounds while a large program gains support vectors, but the objective always falls.
        is_better = gap < 0.99 * least_gap or objective < last_objective - 1e-4 * abs(objective)
        least_gap, last_objective, stalled = min(gap, least_gap), objective, 0 if is_better else stalled + 1
        result = replace(result, iterations=(iterations := iterations + result.iterations))
        if settings.progress:
            settings.progress(result.backend, min(gap, 1.0))
        tie = 1e3 * EPS * max(program.score_scale, *(np.abs(each.scores).max() for each in offers))
        is_clear = min(each.clearance for each in offers) > tie
        if is_exact and is_clear:
            break
        if result.at_limit or time.monotonic() >= deadline or iterations >= (settings.max_iter or np.inf):
            return states, replace(result, at_limit=True, unrefined="a limit was reached")
        is_full = any(len(each.chosen) >= 2 * quota * (1 + _FREE_PER_BOUNDED) for each in offers)
        if (gap <= settings.tol / 2 and (is_full or stalled > 1)) or stalled > _PATIENCE:
            return states, replace(result, unrefined="too many variables lie on the margin, or it stalled")
        is_exact = is_exact or is_clear or gap <= _EXACT_FROM_GAP or stalled > _PATIENCE // 2
    return states, result


def _working_set(offers: Sequence[_Offer], remote: RemoteOperator) -> tuple[Program, Floats]:
    """The program over the offered variables, with the effect of all others moved into p, and their current α."""
    program = stacked([each.program for each in offers], partial(TileOperator, remote.kernel))
    points, alpha = program.points, np.concatenate([each.alpha for each in offers])
    points.convex = remote.convex
    others = np.concatenate([each.scores for each in offers])
    others[program.point] -= program.scores(alpha)
    # ``others`` is the part of each score that comes from variables outside the working set. All copies of a row take
    # it from the same copy. Those on different workers would otherwise differ in p by rounding, which would then decide
    # how they share α.
    p = program.p + program.sign * others[points.first_equal][program.point]
    return replace(program, p=p, d=program.totals(alpha)), alpha


def _moves(
    offers: Sequence[_Offer], alpha: Floats, change: Floats, states: Any, remote: RemoteOperator
) -> list[Delayed]:
    """A task for each shard's next state, from the working set's new ``alpha`` and the ``change`` of β at its rows.

    Each worker needs the rows of X whose β changed. It fetches them from the other workers, and not from the client.
    """
    alphas = np.split(alpha, np.cumsum([len(each.chosen) for each in offers])[:-1])
    changes = np.split(change, np.cumsum([len(each.points) for each in offers])[:-1])
    X = [remote.beside(k, task(_rows, offers[k].points[own != 0])) for k, own in enumerate(changes)]
    moves = [task(_moved, offer.chosen, alphas[k], change[change != 0]) for k, offer in enumerate(offers)]
    return [remote.beside(k, move, states[k], *X) for k, move in enumerate(moves)]
