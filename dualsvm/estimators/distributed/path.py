"""The interior-point method's chunks, with their states on the workers. A stage brings back only its sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.base import persist
from dask.sizeof import sizeof

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats
from dualsvm._util.threads import borrowed_cores, slices
from dualsvm.backends import ipm
from dualsvm.backends.ipm_chunks import Chunk, State, Sums
from dualsvm.estimators.distributed.chunks import task
from dualsvm.estimators.distributed.outline import Origin
from dualsvm.estimators.distributed.shares import Held, Piece, Spread, hold, replies


@dataclass(frozen=True, eq=False)
class _Cut:
    """A piece in chunks small enough for the processor's cache."""

    chunks: list[Chunk]
    is_copy: bool

    def __sizeof__(self) -> int:
        return sum(sizeof(chunk.X) for chunk in self.chunks) if self.is_copy else 0


class RemoteChunks:
    """``ipm.Chunks`` on a cluster. A state is released as soon as no attribute here refers to it."""

    def __init__(self, pieces: Spread, origin: Origin) -> None:
        self._cuts = hold(_cut, [pieces], origin)
        self._states: list[Spread] = []
        self._best: Spread = []
        self._last_finite: Spread = []

    def run(self, stage: ipm.Stage, *arguments: Any) -> Sums:
        states = persist(*map(task(_run_stage, stage, arguments), self._cuts, *self._states))
        sums = ipm.combined(replies(states))
        self._states = [states]
        if sums.added and all(np.isfinite(each).all() for each in sums.added):
            self._last_finite = states
        return sums

    def keep(self) -> None:
        self._best = self._states[0]

    def best_alpha(self) -> Spread:
        return hold(_alpha, [self._best])

    def last_alpha(self) -> Spread:
        """Where the path was heading. If there is no solution, that is along a ray."""
        return hold(_alpha, [self._last_finite or self._best])


def _cut(piece: Piece, origin: Origin) -> _Cut:
    program = origin.apply(piece.program)
    chunks = [Chunk.of(program, part) for part in slices(len(program), tuning.IPM_CHUNK_ROWS)]
    return _Cut(chunks, program.points is not piece.program.points)


def _run_stage(stage: ipm.Stage, arguments: tuple[Any, ...], cuts: Held, before: Held | None = None) -> Held:
    # The shares already fill the worker's threads, so BLAS is kept to one.
    with borrowed_cores(), np.errstate(all="ignore"):
        results = [
            [stage(chunk, before and before.values[i][k], *arguments) for k, chunk in enumerate(cut.chunks)]
            for i, cut in enumerate(cuts.values)
        ]
        sums = [sums for piece in results for _, sums in piece]
        return Held(
            [[state for state, _ in piece] for piece in results], ipm.combined(sums) if sums else None
        )


def _alpha(states: list[State]) -> Floats:
    return np.concatenate([state.at.alpha for state in states])
