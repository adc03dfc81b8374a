"""One program in pieces, which stay on the workers with whatever is computed for each beside it.

A worker thread's pieces form a share, and a pass over the program is one task for each share. Every task is a
pure function of earlier ones, so Dask rebuilds what a lost worker held by running them again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.base import compute, persist
from dask.delayed import Delayed
from dask.sizeof import sizeof
from distributed import default_client, futures_of

from dualsvm._util.arrays import Ints
from dualsvm.estimators.distributed.chunks import Chunk, task
from dualsvm.problem.program import Program


@dataclass(frozen=True, eq=False)
class Piece:
    """A chunk's variables. ``rows`` are its points' places in the input; side constraints have none."""

    program: Program
    rows: Ints

    def __sizeof__(self) -> int:
        """Without the points, which are most often the chunk's own, and counted there."""
        return int(sizeof([*vars(self.program).values(), self.rows]))


@dataclass(frozen=True, eq=False)
class Held:
    """A value for each piece of a share, and a small reply for the client."""

    values: list[Any]
    reply: Any = None

    def __sizeof__(self) -> int:
        return int(sizeof(self.values))


Spread = Sequence[Delayed]
"""A ``Held`` for each share."""


def share_out(chunks: Sequence[Delayed], build: Callable[[Chunk], Piece | None]) -> Spread:
    """The pieces that ``build`` makes of the chunks. It gives None for one that has no part in the program."""
    return list(persist(*(task(_built, build)(*group) for group in _by_thread(chunks))))


def with_piece(pieces: Spread, piece: Piece) -> Spread:
    """The same pieces, and one more in the first share."""
    return list(persist(task(_extended, piece)(pieces[0]), *pieces[1:]))


def hold(work: Callable[..., Any], spreads: Sequence[Spread], *arguments: Any) -> Spread:
    """``work(*values, *arguments)`` for each piece's values in ``spreads``, left on the workers."""
    return list(persist(*map(task(_each, work, arguments, False), *spreads)))


def ask(work: Callable[..., Any], spreads: Sequence[Spread], *arguments: Any) -> list[Any]:
    """The same as ``hold``, but brought to the client."""
    return [each for reply in replies(map(task(_each, work, arguments, True), *spreads)) for each in reply]


def replies(spread: Iterable[Delayed]) -> list[Any]:
    """Wait for each share's reply. One with no pieces may have none."""
    return [reply for reply in compute(*map(task(_reply), spread)) if reply is not None]


def _by_thread(chunks: Sequence[Delayed]) -> list[list[Delayed]]:
    """Chunks that lie on one worker, in a group for each of its threads. Nobody then has a task to steal."""
    if not futures_of(chunks[0]):  # Dask's local scheduler.
        return [[chunk] for chunk in chunks]
    client = default_client()
    holders, threads = client.who_has(futures_of(list(chunks))), client.nthreads()
    on_worker = defaultdict(list)
    for chunk in chunks:
        on_worker[min(holders.get(chunk.key, ()), default="")].append(chunk)
    counts = {worker: min(threads.get(worker, len(own)), len(own)) for worker, own in on_worker.items()}
    return [on_worker[worker][first::count] for worker, count in counts.items() for first in range(count)]


def _built(build: Callable[[Chunk], Piece | None], *chunks: Chunk) -> Held:
    return Held([piece for piece in map(build, chunks) if piece is not None])


def _extended(piece: Piece, share: Held) -> Held:
    return replace(share, values=[*share.values, piece])


def _each(work: Callable[..., Any], arguments: tuple[Any, ...], as_reply: bool, *spreads: Held) -> Held:
    with np.errstate(all="ignore"):  # The certificate reports an answer that overflowed.
        results = [
            work(*values, *arguments) for values in zip(*(each.values for each in spreads), strict=True)
        ]
    return Held([], results) if as_reply else Held(results)


def _reply(held: Held) -> Any:
    return held.reply
