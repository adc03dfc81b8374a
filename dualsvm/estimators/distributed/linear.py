"""A linear SVC or SVR on Dask: the interior-point method over partitions, then refinement near the margin.

No step gathers X. The method's linear system is d × d, and each worker sends its share of the sums that make it.
The certificate is likewise computed from the workers' sums.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np
from dask.base import persist
from dask.sizeof import sizeof

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints, Mask
from dualsvm._util.threads import slices, thread_limit
from dualsvm.backends import ipm
from dualsvm.backends.ipm import InteriorPoint, follow_path
from dualsvm.backends.ipm_chunks import Chunk as PathChunk
from dualsvm.backends.ipm_chunks import State, Sums
from dualsvm.estimators.distributed.partitions import (
    Bundle,
    LocalProgram,
    Remote,
    ask,
    hold,
    replies,
    task,
    with_program,
)
from dualsvm.matrices import dense
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.certificate import Certificate, certify, certify_chunks
from dualsvm.problem.certificate.sums import MAXIMUM, PartialSums
from dualsvm.problem.certificate.sums import Chunk as SumsChunk
from dualsvm.problem.kernels.operators import FactorOperator
from dualsvm.problem.program import Program, Solution
from dualsvm.problem.validation import check_feasible
from dualsvm.solve.refine.budget import GaveUp
from dualsvm.solve.result import Result
from dualsvm.solve.route import refine_result
from dualsvm.solve.settings import Run, Settings

_FAR = 16
"""A feature is centred if the middle of its range is this many times further from zero than from the range's ends."""
_SAMPLE = 100
"""How many of each partition's variables the scale summary has."""


@dataclass
class _Extremes(PartialSums):
    """Minus the least value, and the greatest: ``corners`` of each feature, and ``p`` of p for each sign."""

    corners: Floats = field(metadata=MAXIMUM)
    p: Floats = field(metadata=MAXIMUM)


def scale_summary(programs: Remote) -> Program:
    """A small program with the scales of the whole, from which tolerances and starting points are taken.

    Its two points are opposite corners of the data's bounding box. Its variables are the extremes of p, and a sample.
    """
    extremes, samples, shared = zip(*ask(_summarised, [programs]), strict=True)
    whole, (sign, p, u, weight), first = reduce(add, extremes), np.hstack(samples), shared[0]
    count = len(p) + 4
    assert isinstance(first, Program)
    return replace(
        first,
        points=FactorOperator(whole.corners * [[-1], [1]]),
        point=np.arange(count) % 2,
        sign=np.append(sign, [1.0, 1.0, -1.0, -1.0]),
        p=np.append(p, whole.p * [-1, 1]),
        u=np.append(u, np.full(4, np.median(u))),
        equality=np.full(count, first.equality[0]),
        weight=np.append(weight, np.full(4, np.median(weight))),
    )


def _summarised(local: LocalProgram) -> tuple[_Extremes, Floats, Program]:
    program = local.program
    assert program.linear is not None
    low, high = program.linear.range
    by_sign = [program.p[program.sign == sign] for sign in (1, -1)]
    ends = np.array([[(-p).max(initial=-np.inf), p.max(initial=-np.inf)] for p in by_sign])
    fields = program.sign, program.p, program.u, program.weight
    sample = np.array([each[:: len(program) // _SAMPLE + 1] for each in fields])
    # One variable without its point carries the fields that are the same in every partition, such as d.
    shared = replace(program.subset(np.zeros(1, dtype=np.intp)), points=FactorOperator(np.zeros((1, 0))))
    return _Extremes(np.array([-low, high]), ends), sample, shared


@dataclass(frozen=True)
class Origin:
    """A new zero for the features and for the targets, the same in every partition. Only b depends on it."""

    features: Floats
    target: float

    @classmethod
    def of(cls, summary: Program) -> Self:
        assert summary.linear is not None
        (low, high), (centre, spread) = summary.linear.range, summary.targets
        far = summary.centrable & (np.abs(low + high) > _FAR * (high - low))
        return cls(np.where(far, (low + high) / 2, 0.0), centre if abs(centre) > _FAR * spread else 0.0)

    def apply(self, program: Program) -> Program:
        """A partition's program about this origin. Side constraints have no position, and stay as they are."""
        assert program.linear is not None
        if self.features.any() and not program.sides:
            program = replace(program, points=FactorOperator(dense(program.linear.X) - self.features))
        if self.target and not program.sides:
            program = replace(program, p=program.p - program.sign * self.target)
        return program

    def undo(self, multipliers: Floats, w: Floats) -> Floats:
        """The multipliers about the original origin."""
        return np.asarray(multipliers - self.target - self.features @ w)


# The interior-point method, with each row's iterate on its worker. A stage of a step brings back only its sums.


@dataclass(frozen=True, eq=False)
class _Cut:
    """A partition's variables in chunks that fit the processor's cache. ``is_copy`` says that X was centred."""

    chunks: list[PathChunk]
    is_copy: bool

    def __sizeof__(self) -> int:
        return sum(sizeof(chunk.X) for chunk in self.chunks) if self.is_copy else 0


class RemoteChunks:
    """``ipm.Chunks`` on a cluster. A state is released as soon as no attribute here refers to it."""

    def __init__(self, programs: Remote, origin: Origin) -> None:
        self._cuts = hold(_path_chunks, [programs], origin)
        self._states: list[Remote] = []
        self._best: Remote = []
        self._last_finite: Remote = []

    def run(self, stage: ipm.Stage, *arguments: Any) -> Sums:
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
        """The last finite iterate. If the program has no solution, it has moved far along a ray that proves so."""
        return hold(_state_alpha, [self._last_finite or self._best])


def _path_chunks(local: LocalProgram, origin: Origin) -> _Cut:
    program = origin.apply(local.program)
    chunks = [PathChunk.of(program, part) for part in slices(len(program), tuning.IPM_CHUNK_ROWS)]
    return _Cut(chunks, program.points is not local.program.points)


def _run_stage(
    stage: ipm.Stage, arguments: tuple[Any, ...], cuts: Bundle, before: Bundle | None = None
) -> Bundle:
    # The bundles already fill the worker's threads, so BLAS is kept to one.
    with thread_limit(), np.errstate(all="ignore"):
        results = [
            [stage(chunk, before and before.values[i][k], *arguments) for k, chunk in enumerate(cut.chunks)]
            for i, cut in enumerate(cuts.values)
        ]
        sums = [sums for local in results for _, sums in local]
        return Bundle(
            [[state for state, _ in local] for local in results], ipm.combined(sums) if sums else None
        )


def _state_alpha(states: list[State]) -> Floats:
    return np.concatenate([state.at.alpha for state in states])


# Refinement on a cluster: only the variables near the margin come to the client.
#
# Every other one is held at the bound that its reduced gradient points to. Those of one sign that are held at u
# act as a single variable at their mean point, so the gathered program is small and has the scales of the whole.
# It is refined as any other. If that leaves a held variable on the wrong side of the margin, it is gathered too.

USUAL_VARIABLES = 2000
"""About this many are gathered, unless more than that lie within the narrowest band."""
MOST_ENTRIES = 4_000_000
"""The limit on gathered variables × (features + 10): 32 MB, of which refinement makes a few copies."""

_BANDS = np.r_[np.geomspace(1e-5, 10, 25), np.inf]
"""The distances from the margin within which variables may be gathered, in units of the scores' size."""
_TIE = 1e-9
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class _Iterate:
    """α on the workers, and the rest of a solution."""

    alpha: Remote
    multipliers: Floats
    w: Floats


class _Split(NamedTuple):
    """Which of a partition's variables are gathered, and α with all others on a bound."""

    near: Mask
    alpha: Floats


def refined(programs: Remote, summary: Program, answer: _Iterate, settings: Settings) -> _Iterate:
    """The canonical optimum near ``answer``. Raises ``GaveUp`` if it cannot be had."""
    score_size, most = summary.typical_sizes[1], MOST_ENTRIES // (len(answer.w) + 10)
    multipliers, w, deadline = answer.multipliers, answer.w, settings.deadline()
    within = np.sum(ask(_count_within, [programs, answer.alpha], multipliers, w, score_size * _BANDS), axis=0)
    band = _BANDS[max(np.count_nonzero(within <= USUAL_VARIABLES) - 1, 0)]
    splits = hold(_split, [programs, answer.alpha], multipliers, w, score_size * band)
    gathered = 0
    for _ in range(_MOST_ROUNDS):
        count = sum(ask(_count_near, [splits]))
        if count == gathered:
            return _Iterate(hold(_alpha, [splits]), multipliers, w)
        if count > most:
            raise GaveUp(
                f"{count:,} variables are near the margin, and {most:,} may be gathered", too_large=True
            )
        small, alpha, places = _joined(ask(_gather, [programs, splits]))
        start = Solution(alpha, multipliers, w)
        left = replace(settings, time_limit=deadline - time.monotonic())
        result = refine_result(
            small, Result(start, certify(small, start, settings.tol), settings.backend), left
        )
        if result.unrefined:
            raise GaveUp(result.unrefined, result.too_large_to_refine)
        assert result.solution.w is not None
        multipliers, w, gathered = result.solution.multipliers, result.solution.w, count
        values = {key: result.solution.alpha[place] for key, place in places.items()}
        splits = hold(_write_back, [programs, splits], values, multipliers, w, score_size * _TIE)
    raise GaveUp("the set of rows near the margin did not settle")


def check_separable(programs: Remote, alpha: Remote, width: int) -> None:
    """Raise ``InfeasibleError`` if the rows with the largest α have no solution, since then neither have all."""
    count = min(USUAL_VARIABLES + 4 * width, MOST_ENTRIES // (width + 10) // len(ask(_key, [programs])) + 1)
    check_feasible(_joined(ask(_suspects, [programs, alpha], count))[0])


def _gradient(local: LocalProgram, alpha: Floats, multipliers: Floats, w: Floats) -> Floats:
    return local.program.reduced_gradient(local.program.scores(alpha, w), multipliers)


def _count_within(local: LocalProgram, alpha: Floats, multipliers: Floats, w: Floats, bands: Floats) -> Ints:
    return np.searchsorted(np.sort(np.abs(_gradient(local, alpha, multipliers, w))), bands, side="right")


def _split(local: LocalProgram, alpha: Floats, multipliers: Floats, w: Floats, band: float) -> _Split:
    program, gradient = local.program, _gradient(local, alpha, multipliers, w)
    bound = np.where(gradient > 0, 0.0, program.u)
    near = (np.abs(gradient) <= band) | np.isinf(bound) | bool(program.sides)
    # With no variable on the margin, the nearest on each side are what limits the intercept.
    for side in (program.sign * gradient > 0, program.sign * gradient < 0):
        near[np.where(side, np.abs(gradient), np.inf).argmin()] = True
    return _Split(near, np.where(near, alpha, bound))


def _count_near(split: _Split) -> int:
    return int(np.count_nonzero(split.near))


def _alpha(split: _Split) -> Floats:
    return split.alpha


def _key(local: LocalProgram) -> float:
    """A number that identifies a partition and gives their order, with the side constraints last."""
    return float(local.rows[0]) if len(local.rows) else np.inf


class _Gathered(NamedTuple):
    """The number of variables that were ``chosen`` from a partition, and those followed by its merged variables."""

    key: float
    chosen: int
    program: Program
    alpha: Floats


def _gather(local: LocalProgram, split: _Split) -> _Gathered:
    program, near = local.program, np.flatnonzero(split.near)
    parts = [_alone(program, near)]
    for sign in (1, -1):
        if len(full := np.flatnonzero(~split.near & (split.alpha > 0) & (program.sign == sign))):
            parts.append(_as_one(program.subset(full)))
    alpha = np.concatenate([split.alpha[near], *(part.u for part in parts[1:])])
    return _Gathered(_key(local), len(near), _stacked(parts), alpha)


def _suspects(local: LocalProgram, alpha: Floats, count: int) -> _Gathered:
    program = local.program
    largest = np.argsort(-alpha)[: None if program.sides else count]
    chosen = np.flatnonzero(np.isin(program.point, program.point[largest]))
    return _Gathered(_key(local), len(chosen), _alone(program, chosen), alpha[chosen])


def _write_back(
    local: LocalProgram,
    split: _Split,
    values: dict[float, Floats],
    multipliers: Floats,
    w: Floats,
    tie: float,
) -> _Split:
    """Take the refined α, and add to ``near`` each variable at a bound that is no longer clear of the margin."""
    alpha = split.alpha.copy()
    alpha[split.near] = values[_key(local)]
    clearance = np.where(alpha > 0, -1, 1) * _gradient(local, alpha, multipliers, w)
    return _Split(split.near | (clearance <= tie), alpha)


def _alone(program: Program, variables: Ints) -> Program:
    """Some of the variables, with no points but their own."""
    assert program.linear is not None
    part = program.subset(variables)
    used, point = np.unique(part.point, return_inverse=True)
    return replace(part, points=FactorOperator(dense(program.linear.X[used]), part.sides), point=point)


def _as_one(program: Program) -> Program:
    """Variables of one sign that are all at their upper bounds, merged into one at their weighted mean point."""
    assert program.linear is not None
    total, X = program.u.sum(), program.linear.X
    mean = X.T @ np.bincount(program.point, program.u / total, X.shape[0])
    return replace(
        program.subset(np.zeros(1, dtype=np.intp)),
        points=FactorOperator(mean[None, :]),
        point=np.zeros(1, dtype=np.intp),
        p=np.array([np.average(program.p, weights=program.u)]),
        u=np.array([total]),
        weight=np.array([program.weight.sum()]),
    )


def _stacked(parts: list[Program]) -> Program:
    firsts, sides = np.cumsum([0, *(len(part.points) for part in parts)]), parts[-1].sides
    names = ("sign", "p", "u", "equality", "weight")
    arrays: Any = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return replace(
        parts[0],
        points=FactorOperator(np.vstack([part.linear.X for part in parts if part.linear is not None]), sides),
        point=np.concatenate([part.point + first for part, first in zip(parts, firsts, strict=False)]),
        sides=sides,
        **arrays,
    )


def _joined(found: list[_Gathered]) -> tuple[Program, Floats, dict[float, slice]]:
    """One program with its α, and where each partition's chosen variables are in it."""
    found = sorted(found, key=lambda each: each.key)
    firsts = np.cumsum([0, *(len(each.alpha) for each in found)])
    places = {each.key: slice(first, first + each.chosen) for each, first in zip(found, firsts, strict=False)}
    return _stacked([each.program for each in found]), np.concatenate([each.alpha for each in found]), places


# The whole solve: follow the central path, refine near the margin, and certify from partial sums.

BACKEND = InteriorPoint()
ACCURACY = 1e-9
"""The gap to which the path is followed, so that few variables are left in doubt."""


@dataclass(frozen=True)
class LinearSolution:
    """What the client keeps of a solve.

    Attributes:
        support: The rows that have an α above zero, in order.
        alpha: Their α, with a row for each variable that a row has.
        sides: The α of the side constraints.
    """

    support: Ints
    alpha: Floats
    sides: Floats
    w: Floats
    b: float
    certificate: Certificate
    steps: int
    unrefined: str | None
    at_limit: bool


def solve_linear(programs: Remote, summary: Program, settings: Settings) -> LinearSolution:
    """Solve the program that consists of ``programs`` and of any side constraints that ``summary`` has."""
    assert summary.linear is not None
    if summary.sides:
        sides = _side_constraints(summary)
        check_feasible(sides)
        programs = with_program(programs, LocalProgram(sides, np.zeros(0, dtype=np.intp)))
    deadline = settings.deadline()
    run, origin = Run(BACKEND, settings, deadline), Origin.of(summary)
    chunks, width = RemoteChunks(programs, origin), summary.linear.width
    request = run.request(min(settings.tol / 100, ACCURACY))
    outcome = follow_path(chunks, width, summary.d, *summary.typical_sizes, request)
    answer = _Iterate(chunks.best_alpha(), origin.undo(outcome.multipliers, outcome.w), outcome.w)
    heading = chunks.last_alpha()
    del chunks

    certificate = _certified(programs, summary, answer, settings.tol)
    if not (certificate.certified or outcome.at_limit) and summary.hard.all():
        check_separable(programs, heading, width)
    unrefined: str | None = "a limit was reached"
    if not outcome.at_limit:
        left = replace(settings, time_limit=deadline - time.monotonic())
        answer, certificate, unrefined = _improved(programs, summary, answer, certificate, left)
    run.report(abs(certificate.gap))
    return LinearSolution(
        *_support(programs, answer),
        answer.w,
        float(answer.multipliers.sum()),
        certificate,
        outcome.steps,
        unrefined,
        outcome.at_limit,
    )


def _side_constraints(summary: Program) -> Program:
    assert summary.linear is not None
    sides = summary.subset(np.arange(len(summary) - summary.sides, len(summary)))
    points = FactorOperator(summary.linear.X[sides.point], summary.sides)
    return replace(sides, points=points, point=np.arange(summary.sides))


def _improved(
    programs: Remote, summary: Program, raw: _Iterate, certificate: Certificate, settings: Settings
) -> tuple[_Iterate, Certificate, str | None]:
    """The refined answer or, with the reason, the raw one."""
    try:
        answer = refined(programs, summary, raw, settings)
    except GaveUp as reason:
        return raw, certificate, str(reason)
    after = _certified(programs, summary, answer, settings.tol)
    if after.certified or after.badness < certificate.badness:
        return answer, after, None
    return raw, certificate, f"after it, {after.reason}"


def _certified(programs: Remote, summary: Program, answer: _Iterate, tol: float) -> Certificate:
    multipliers, w = answer.multipliers[None], answer.w[None]

    def over_chunks(method: Callable[..., Any], *arguments: Any) -> Any:
        return reduce(add, ask(_sums, [programs, answer.alpha], multipliers, w, method, arguments))

    return certify_chunks(summary, summary.d[None], over_chunks, multipliers, w, tol)[0]


def _sums(
    local: LocalProgram,
    alpha: Floats,
    multipliers: Floats,
    w: Floats,
    method: Callable[..., Any],
    arguments: Any,
) -> Any:
    return method(SumsChunk(Batch.of(local.program), Solutions(alpha, multipliers, w)), *arguments)


def _support(programs: Remote, answer: _Iterate) -> tuple[Ints, Floats, Floats]:
    """The support's rows and α, and the side constraints' α."""
    found = ask(_nonzero, [programs, answer.alpha])
    sides = next((alpha for rows, alpha in found if rows is None), np.zeros(0))
    found = sorted((each for each in found if each[0] is not None), key=lambda each: each[0][:1].tolist())
    return np.concatenate([rows for rows, _ in found]), np.hstack([alpha for _, alpha in found]), sides


def _nonzero(local: LocalProgram, alpha: Floats) -> tuple[Ints | None, Floats]:
    if local.program.sides:
        return None, alpha
    by_row = alpha.reshape(-1, len(local.rows))
    used = by_row.any(axis=0)
    rows = local.rows[used]
    return rows.astype(np.int32 if rows.max(initial=0) < 2**31 else np.int64), by_row[:, used]
