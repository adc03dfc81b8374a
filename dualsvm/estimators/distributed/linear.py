"""A linear SVC or SVR on Dask: the interior-point method over partitions, then refinement near the margin.

No step gathers X. The method's linear system is features × features, and each worker sends its share of the sums that
make it. The certificate is likewise computed from the workers' sums. Refinement takes the method's approximate answer
to the exact optimum, by an active-set method on the client.

The program is the dual QP, with the linear term p, the bounds 0 ≤ α ≤ u and a sign of ±1 for each variable. A score is
⟨w, x⟩. A variable's reduced gradient is sign × (score + intercept) + p, which is zero on the margin. A side constraint
is a user's limit ⟨g, w⟩ ≥ h. Each is one more variable, and together they form one more partition, the last.

Throughout, ``programs`` holds each partition's variables on its worker, ``summary`` is the small stand-in for the whole
program that ``scale_summary`` gives, and ``at`` holds the current w and multipliers, while α stays on the workers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add, itemgetter
from typing import Any, NamedTuple, cast

import numpy as np
from dask.base import persist
from dask.sizeof import sizeof

from dualsvm._util import Floats, Ints, Mask, Matrix, thread_limit
from dualsvm.backends import ipm
from dualsvm.estimators.distributed.partitions import Bundle, LocalProgram, Remote, ask, hold, replies, task
from dualsvm.matrices import dense, stack_rows
from dualsvm.problem import Batch, Program, Solution, Solutions, check_feasible
from dualsvm.problem.certificate import Certificate, Chunk, certify, certify_chunks
from dualsvm.problem.kernels import FactorOperator, KernelOperator
from dualsvm.solve import Result, Run, Settings, refine_result
from dualsvm.solve.presolve import Centring
from dualsvm.solve.refine.active_set import GaveUp

_SAMPLE = 100
"""``scale_summary`` samples at most this many variables from each partition, evenly spaced."""


def scale_summary(programs: Remote) -> Program:
    """A small stand-in for the whole program, with its magnitudes, from which tolerances and starts are taken.

    It is never solved. Its two rows are opposite corners of the data's bounding box. Its variables are a sample of each
    partition's, and four more with the least and the greatest p of each sign.
    """
    corners, ends, samples, shared = zip(*ask(_summarised, [programs]), strict=True)
    sign, p, u, weight = np.hstack(samples)
    count, first = len(p) + 4, cast(Program, shared[0])
    sign, p = np.append(sign, [1.0, 1.0, -1.0, -1.0]), np.append(p, np.max(ends, axis=0) * [-1, 1])
    u, weight = (np.append(each, np.full(4, np.median(each))) for each in (u, weight))
    points, point = FactorOperator(np.max(corners, axis=0) * [[-1], [1]]), np.arange(count) % 2
    equality = np.full(count, first.equality[0])
    return replace(first, points=points, point=point, sign=sign, p=p, u=u, equality=equality, weight=weight)


def _summarised(local: LocalProgram) -> tuple[Floats, Floats, Floats, Program]:
    """One partition's input to ``scale_summary``.

    That is −min and max of each feature; −min and max of p for each sign; the sign, p, u and weight of a sample of its
    variables; and a program of one variable, for the fields that all partitions share.
    """
    program = local.program
    assert program.linear is not None
    low, high = program.linear.range
    by_sign = [program.p[program.sign == sign] for sign in (1, -1)]
    ends = np.array([[(-p).max(initial=-np.inf), p.max(initial=-np.inf)] for p in by_sign])
    fields = program.sign, program.p, program.u, program.weight
    sample = np.array([each[:: len(program) // _SAMPLE + 1] for each in fields])
    # One variable without its point carries the fields that are the same in every partition, such as d.
    shared = replace(program.subset(np.zeros(1, dtype=np.intp)), points=FactorOperator(np.zeros((1, 0))))
    return np.array([-low, high]), ends, sample, shared


# The interior-point method, with each row's iterate on its worker. Each step has several stages. A stage is one pass
# over the partitions, and brings back to the client only sums over their rows.


@dataclass(frozen=True, eq=False)
class _Cut:
    """A partition's variables, cut into chunks that fit the processor's cache.

    ``is_copy`` is true if the chunks hold a centred copy of X, whose memory Dask must count. Otherwise they use the
    partition's own X, which is counted already.
    """

    chunks: list[ipm.Chunk]
    is_copy: bool

    def __sizeof__(self) -> int:
        return sum(sizeof(chunk.X) for chunk in self.chunks) if self.is_copy else 0


class RemoteChunks:
    """The interior-point method's variables and iterates on a cluster, with the interface ``ipm.Chunks``.

    ``run`` applies a stage (one pass of a Newton step) to every chunk of variables, and returns the stage's sums over
    all rows. ``keep`` marks the current iterate as the best. Dask frees an iterate as soon as no attribute here refers
    to it.
    """

    def __init__(self, programs: Remote, centring: Centring) -> None:
        self._cuts = hold(_path_chunks, [programs], centring)
        self._states: list[Remote] = []
        self._best: Remote = []
        self._last_finite: Remote = []

    def run(self, stage: ipm.Stage, *arguments: Any) -> ipm.Sums:
        states = persist(*map(task(_run_stage, stage, arguments), self._cuts, *self._states))
        sums = ipm.combined(replies(states))
        self._states = [states]
        if sums.added and all(np.isfinite(each).all() for each in sums.added):
            self._last_finite = states
        return sums

    def keep(self) -> None:
        self._best = self._states[0]

    def best_alpha(self) -> Remote:
        return hold(_state_alpha, [self._best])

    def last_alpha(self) -> Remote:
        """The α of the last iterate whose sums were finite.

        If a hard margin is infeasible, α grows without limit, and its largest entries point to the rows that conflict.
        """
        return hold(_state_alpha, [self._last_finite or self._best])


def _path_chunks(local: LocalProgram, centring: Centring) -> _Cut:
    program = centring.apply(local.program)
    return _Cut(ipm.Chunk.all_of(program), program.points is not local.program.points)


def _run_stage(stage: ipm.Stage, arguments: Any, cuts: Bundle, before: Bundle | None = None) -> Bundle:
    """Apply ``stage`` to each chunk of one worker thread's partitions. ``before`` has the chunks' previous states.

    The result holds the chunks' new states, with their combined sums as its reply to the client.
    """
    # Each of the worker's threads already runs one such task, so BLAS is kept to one thread.
    with thread_limit(), np.errstate(all="ignore"):
        results = [
            [stage(chunk, before and before.values[i][k], *arguments) for k, chunk in enumerate(cut.chunks)]
            for i, cut in enumerate(cuts.values)
        ]
        sums = [sums for local in results for _, sums in local]
        states = [[state for state, _ in local] for local in results]
        return Bundle(states, ipm.combined(sums) if sums else None)


def _state_alpha(states: list[ipm.State]) -> Floats:
    return np.concatenate([state.at.alpha for state in states])


# Refinement on a cluster: only the variables near the margin come to the client.
#
# Every other variable is fixed at 0 if its reduced gradient is positive, and else at its upper bound u. In each
# partition, those of one sign at u are merged into a single variable at their mean row. So the program that is gathered
# on the client is small, and has the same w as the whole. The client refines that program. A fixed variable that ends
# on the margin or on its wrong side is gathered in the next round.

USUAL_VARIABLES = 2000
"""The number of variables that the first round of refinement aims to gather on the client.

It gathers those within the widest of ``_BANDS`` that holds at most this many. If even the narrowest band holds more, it
gathers all in that band.
"""
MOST_ENTRIES = 4_000_000
"""The most numbers that may be gathered on the client, counted as variables × (features + 10). That is 32 MB, of which
refinement makes a few copies. If more are needed, refinement gives up and the interior-point answer is kept.
"""

_BANDS = np.r_[np.geomspace(1e-5, 10, 25), np.inf]
"""The candidate limits on |reduced gradient|, the distance from the margin, as fractions of a typical score."""
_TIE = 1e-9
"""A variable whose reduced gradient is within this fraction of a typical score from 0 counts as on the margin."""
_MOST_ROUNDS = 8
"""The limit on rounds of gathering and refining, after which refinement gives up."""

_Split = tuple[Mask, Floats]
"""Which of a partition's variables are gathered, and α with all the others on a bound."""


class _Gathered(NamedTuple):
    """One partition's share of the program that is gathered on the client.

    Attributes:
        key: The number from ``_key`` that identifies the partition and gives its order.
        chosen: How many of the first variables of ``program`` are single variables of the partition. Up to two merged
            ones follow, one for each sign, which stand for the partition's other variables at their upper bounds.
        program: Those variables, with their rows.
        alpha: Their α.
    """

    key: float
    chosen: int
    program: Program
    alpha: Floats


def _refined(
    programs: Remote, summary: Program, alpha: Remote, at: Solution, settings: Settings
) -> tuple[Remote, Solution]:
    """The exact optimum, starting from ``alpha`` and from the w and multipliers of ``at``.

    Returns its α on the workers, and its w and multipliers. Among several optima it is the one with the least
    Σ α² / sample weight, as in a fit in memory. Raises ``GaveUp`` if it fails.
    """
    score_size, most = summary.typical_sizes[1], MOST_ENTRIES // (np.size(np.asarray(at.w)) + 10)
    within = np.sum(ask(_count_within, [programs], at, score_size * _BANDS), axis=0)
    band = _BANDS[max(np.count_nonzero(within <= USUAL_VARIABLES) - 1, 0)]
    splits = hold(_split, [programs, alpha], at, score_size * band)
    gathered, deadline = 0, settings.deadline()
    for _ in range(_MOST_ROUNDS):
        count = sum(ask(lambda split: np.count_nonzero(split[0]), [splits]))
        if count == gathered:
            return hold(itemgetter(1), [splits]), at
        if count > most:
            raise GaveUp(f"{count:,} variables are near the margin, and {most:,} may be gathered")
        small, values, places = _joined(ask(_gather, [programs, splits]))
        start = replace(at, alpha=values)
        raw = Result(start, certify(small, start, settings.tol), settings.backend)
        result = refine_result(small, raw, settings.until(deadline))
        if result.unrefined:
            raise GaveUp(result.unrefined)
        at, gathered = replace(result.solution, alpha=np.zeros(0)), count
        by_key = {key: result.solution.alpha[place] for key, place in places.items()}
        splits = hold(_write_back, [programs, splits], by_key, at, score_size * _TIE)
    raise GaveUp("the set of rows near the margin did not settle")


def _gradient(local: LocalProgram, at: Solution) -> Floats:
    return local.program.reduced_gradient(local.program.scores(at.alpha, at.w), at.multipliers)


def _count_within(local: LocalProgram, at: Solution, bands: Floats) -> Ints:
    """For each of ``bands``, how many of the partition's variables have a |reduced gradient| of at most that."""
    return np.searchsorted(np.sort(np.abs(_gradient(local, at))), bands, side="right")


def _split(local: LocalProgram, alpha: Floats, at: Solution, band: float) -> _Split:
    """Mark the variables to gather, and put the others on the bound that their reduced gradient pushes them to.

    Those gathered have |reduced gradient| ≤ ``band``, or are pushed towards an infinite bound, or are side constraints.
    """
    program, gradient = local.program, _gradient(local, at)
    bound = np.where(gradient > 0, 0.0, program.u)
    near = (np.abs(gradient) <= band) | np.isinf(bound) | bool(program.sides)
    # If no variable is on the margin, the range of optimal intercepts is set by the nearest variable on each side of
    # it. So those two are always gathered.
    for side in (program.sign * gradient > 0, program.sign * gradient < 0):
        near[np.where(side, np.abs(gradient), np.inf).argmin()] = True
    return near, np.where(near, alpha, bound)


def _key(local: LocalProgram) -> float:
    """A number that identifies a partition and gives their order, with the side constraints last."""
    return float(local.rows[0]) if len(local.rows) else np.inf


def _gather(local: LocalProgram, split: _Split) -> _Gathered:
    """The partition's marked variables, followed by its other variables at u, merged into one for each sign."""
    program, (near, alpha) = local.program, split
    parts = [_alone(program, np.flatnonzero(near))]
    for sign in (1, -1):
        if len(full := np.flatnonzero(~near & (alpha > 0) & (program.sign == sign))):
            parts.append(_as_one(program.subset(full)))
    alpha = np.concatenate([alpha[near], *(part.u for part in parts[1:])])
    return _Gathered(_key(local), len(parts[0]), stacked(parts), alpha)


def _suspects(local: LocalProgram, alpha: Floats, count: int) -> _Gathered:
    """The ``count`` variables with the largest α, to test a hard margin's feasibility on the client.

    In a regression, each comes with the other variable of its row. Side constraints are all taken. If no w meets the
    constraints of the rows taken from all partitions, then none meets those of the whole of X.
    """
    program = local.program
    largest = np.argsort(-alpha)[: None if program.sides else count]
    chosen = np.flatnonzero(np.isin(program.point, program.point[largest]))
    return _Gathered(_key(local), len(chosen), _alone(program, chosen), alpha[chosen])


def _write_back(local: LocalProgram, split: _Split, by_key: Any, at: Solution, tie: float) -> _Split:
    """Store the partition's refined α, which ``by_key`` holds under its key, and mark more variables to gather.

    Those are the variables that the new w and multipliers put within ``tie`` of the margin, or on its wrong side.
    """
    near, alpha = split[0], split[1].copy()
    alpha[near] = by_key[_key(local)]
    return near | (np.where(alpha > 0, -1, 1) * _gradient(local, at) <= tie), alpha


def _alone(program: Program, variables: Ints) -> Program:
    """The program of some of the variables, holding only the rows of X that they use, as a dense matrix."""
    assert program.linear is not None
    part = program.subset(variables)
    used, point = np.unique(part.point, return_inverse=True)
    return replace(part, points=FactorOperator(dense(program.linear.X[used]), part.sides), point=point)


def _as_one(program: Program) -> Program:
    """Variables of one sign that are all at their upper bounds, merged into one that adds the same to w.

    Its u and weight are their sums, and its row of X and its p are their means, weighted by u.
    """
    assert program.linear is not None
    total, X, first = program.u.sum(keepdims=True), program.linear.X, np.zeros(1, dtype=np.intp)
    mean = FactorOperator((X.T @ np.bincount(program.point, program.u / total, X.shape[0]))[None])
    p, weight = np.average(program.p, weights=program.u, keepdims=True), program.weight.sum(keepdims=True)
    return replace(program.subset(first), points=mean, point=first, p=p, u=total, weight=weight)


def _joined(found: list[_Gathered]) -> tuple[Program, Floats, dict[float, slice]]:
    """The partitions' shares as one program, that program's α, and where each partition's variables lie in it.

    The last is a dict from a partition's key to the slice of its ``chosen`` variables, which leaves out the merged
    ones.
    """
    found = sorted(found, key=lambda each: each.key)
    firsts = np.cumsum([0, *(len(each.alpha) for each in found)])
    places = {each.key: slice(first, first + each.chosen) for each, first in zip(found, firsts, strict=False)}
    return stacked([each.program for each in found]), np.concatenate([each.alpha for each in found]), places


def stacked(parts: Sequence[Any], points_of: Callable[[Matrix], KernelOperator] | None = None) -> Program:
    """One program with the variables of all ``parts``, which are programs that each hold their own rows of X.

    ``points_of`` makes the kernel matrix of the stacked rows, by default a linear one. Only the last of ``parts`` may
    have side constraints.
    """
    X, sides = reduce(stack_rows, (part.points.X for part in parts)), parts[-1].sides
    firsts = np.cumsum([0, *(len(part.points) for part in parts)])
    moved = [replace(each, point=each.point + k) for each, k in zip(parts, firsts, strict=False)]
    points = points_of(X) if points_of else FactorOperator(X, sides)
    return replace(Batch.joined(moved).variables, points=points, sides=sides)


# The whole solve: follow the central path, refine near the margin, and certify from partial sums.


def solve_linear(programs: Remote, summary: Program, settings: Settings) -> tuple[Ints, Floats, Result]:
    """Solve the program that consists of ``programs`` and of any side constraints that ``summary`` has.

    Returns:
        The positions in X of the rows that have an α above zero, in order; their α, with shape (1, rows), or (2, rows)
        for regression; and the result, whose solution has w and the multipliers, but only the α of the side
        constraints.
    """
    assert summary.linear is not None
    if summary.sides:
        check_feasible(sides := _alone(summary, np.arange(len(summary))[-summary.sides :]))
        programs = [*programs, *persist(task(Bundle, [LocalProgram(sides, np.zeros(0, np.intp))])())]
    deadline, centring = settings.deadline(), Centring(summary, summary, is_small=False)
    run, width = Run(ipm.BACKEND, settings, deadline), summary.linear.width
    chunks = RemoteChunks(programs, centring)
    path = ipm.follow_path(chunks, summary, run.request(settings.accuracy))
    shift = centring.shift(np.asarray(path.solution.w))
    at = replace(path.solution, multipliers=path.solution.multipliers - shift)
    alpha, heading = chunks.best_alpha(), chunks.last_alpha()
    del chunks

    def certified(alpha: Remote, at: Solution) -> Certificate:
        def over_chunks(method: Callable[..., Any], *arguments: Any) -> Any:
            return reduce(add, ask(_sums, [programs, alpha], at, method, arguments))

        return certify_chunks(summary, summary.d[None], over_chunks, Solutions.of(at), settings.tol)[0]

    certificate, unrefined = certified(alpha, at), cast(str | None, "a limit was reached")
    if not (certificate.certified or path.at_limit) and summary.hard.all():
        most = MOST_ENTRIES // (width + 10) // len(ask(_key, [programs])) + 1
        suspects = ask(_suspects, [programs, heading], min(USUAL_VARIABLES + 4 * width, most))
        check_feasible(_joined(suspects)[0])
    if not path.at_limit:
        try:
            after = certified(*(better := _refined(programs, summary, alpha, at, settings.until(deadline))))
            if not (after.certified or after.badness < certificate.badness):
                raise GaveUp(f"after it, {after.reason}")
            (alpha, at), certificate, unrefined = better, after, None
        except GaveUp as reason:
            unrefined = str(reason)
    run.report(abs(certificate.gap))
    _, rows, alphas = zip(*sorted(ask(_nonzero, [programs, alpha]), key=itemgetter(0)), strict=True)
    if summary.sides:
        at, rows, alphas = replace(at, alpha=alphas[-1]), rows[:-1], alphas[:-1]
    result = Result(at, certificate, ipm.BACKEND.name, iterations=path.iterations, at_limit=path.at_limit)
    return np.concatenate(rows), np.hstack(alphas), replace(result, unrefined=unrefined)


def _sums(local: LocalProgram, alpha: Floats, at: Solution, method: Any, arguments: Any) -> Any:
    """One partition's share of the certificate's sums.

    ``method`` is the method of the certificate's ``Chunk`` class that computes them, and ``arguments`` are passed to
    it.
    """
    return method(Chunk(Batch.of(local.program), Solutions.of(replace(at, alpha=alpha))), *arguments)


def _nonzero(local: LocalProgram, alpha: Floats) -> tuple[float, Ints, Floats]:
    """A partition's key, the positions in X of its support vectors, and their α. Side constraints give all their α."""
    if local.program.sides:
        return _key(local), local.rows, alpha
    by_row = alpha.reshape(-1, len(local.rows))
    used = by_row.any(axis=0)
    index_type = np.int32 if local.rows[-1] < 2**31 else np.int64
    return _key(local), local.rows[used].astype(index_type), by_row[:, used]
