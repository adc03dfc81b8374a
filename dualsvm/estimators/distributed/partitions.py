"""Dask arrays and data frames as chunks of rows on the workers, each with its own targets and weights.

A shuffle, as in ``sort_values``, ``set_index`` or ``merge``, may order the rows differently each time that it
runs. So X and its columns are computed together, from graphs that Dask has not optimised: it would give each
a shuffle of its own.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from dask.base import compute, is_dask_collection, persist
from dask.delayed import Delayed, delayed
from dask.sizeof import sizeof
from distributed import default_client, futures_of
from sklearn.utils import check_array

from dualsvm._util.arrays import Ints, Matrix
from dualsvm.errors import InputError, warn_caller
from dualsvm.matrices import canonical
from dualsvm.problem.program import Program

_SHUFFLE = re.compile("(disk|task|simple|p2p)shuffle-|hashjoinp2p-")
"""How Dask names the tasks that end a data frame's shuffle."""


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive rows from ``start`` on. Each of ``columns`` has an entry for each row."""

    start: int
    X: Matrix
    columns: dict[str, Any]

    def __sizeof__(self) -> int:
        return int(sizeof([self.X, self.columns]))


def task(work: Callable[..., Any], *constants: Any) -> Callable[..., Delayed]:
    """``work`` as a lazy function, with its first arguments bound so that Dask does not look inside them."""
    lazy: Callable[..., Delayed] = delayed(
        partial(work, *constants), name=work.__name__.strip("_"), pure=False
    )
    return lazy


def row_chunks(data: Any) -> list[Any]:
    """The chunks of a Dask collection, each with all of the columns. Anything else is one chunk."""
    if not is_dask_collection(data):
        return [data]
    if isinstance(data, da.Array):
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
        return list(data.to_delayed(optimize_graph=False).ravel())
    return list(data.to_delayed(optimize_graph=False))


def no_rows(X: Any) -> Any:
    """An array or a data frame with the columns of ``X``."""
    if X.ndim != 2 or np.isnan(X.shape[1]):
        raise InputError(
            "X must have two dimensions and a known number of columns. For one feature, use X[:, None]."
        )
    return np.empty((0, X.shape[1])) if isinstance(X, da.Array) else X._meta


def as_vectors(rows: list[Any], columns: dict[str, Any]) -> dict[str, list[Any]]:
    """The chunks of each column as vectors. It warns of a column that a shuffle may part from the ``rows``."""
    chunks = {name: row_chunks(column) for name, column in columns.items()}
    if parted := [name for name, each in chunks.items() if _shuffles(each) != _shuffles(rows)]:
        warn_caller(
            f"The rows of X may not line up with {' and '.join(parted)}: they do not come from one run of the "
            "same shuffle (sort_values, set_index, merge), which can order rows differently each time. Take "
            "them all from one data frame and pass them as they are, or call persist() on that frame first."
        )
    return {
        name: [task(_vector, name)(c) if isinstance(c, Delayed) else _vector(name, c) for c in each]
        for name, each in chunks.items()
    }


class Chunks:
    """``X``, checked and held by the workers, with ``columns`` cut to match however they were chunked.

    Attributes:
        held: The chunks that have rows.
        starts: Each one's first row, and then the number of rows.
    """

    def __init__(self, X: Any, columns: dict[str, Any]) -> None:
        sources = row_chunks(X)
        matrices, vectors = persist(list(map(task(_matrix), sources)), as_vectors(sources, columns))
        lengths, vector_lengths = compute(
            [each.shape[0] for each in matrices],
            {name: [each.shape[0] for each in pieces] for name, pieces in vectors.items()},
        )
        filled = np.flatnonzero(lengths)
        self.starts = np.cumsum([0, *(lengths[k] for k in filled)])
        self.shape = int(self.starts[-1]), X.shape[1]
        if not len(filled):
            raise InputError("X has no rows.")
        for name, each in vector_lengths.items():
            if sum(each) != self.starts[-1]:
                raise InputError(
                    f"X has {self.starts[-1]:,} rows and {name} has {sum(each):,}. They must match."
                )
        chunks = [
            task(_chunk, int(start))(
                matrices[k],
                {name: _cut(vectors[name], vector_lengths[name], start, stop) for name in columns},
            )
            for k, start, stop in zip(filled, self.starts, self.starts[1:], strict=False)
        ]
        self.held: Sequence[Delayed] = persist(*chunks)
        sources = matrices if _shuffles(sources) else sources
        self._sources = [sources[k] for k in filled]

    def each(self, work: Callable[..., Any], *constants: Any) -> list[Any]:
        """``work(*constants, chunk)`` for each chunk."""
        return list(compute(*map(task(work, *constants), self.held)))

    def __getitem__(self, rows: Ints) -> Any:
        """Some rows of X as a lazy array. It keeps no chunk alive, unless they came from a shuffle."""
        pieces = [da.empty((0, self.shape[1]))]
        for run in np.split(rows, np.flatnonzero(rows[1:] < rows[:-1]) + 1):
            parts = np.split(run, np.searchsorted(run, self.starts[1:-1]))
            pieces += [
                da.from_delayed(task(_take, part - start)(source), (len(part), self.shape[1]), np.float64)
                for part, start, source in zip(parts, self.starts, self._sources, strict=False)
                if len(part)
            ]
        return da.concatenate(pieces)


def _shuffles(chunks: list[Any]) -> set[str]:
    keys = chunks[0].dask if isinstance(chunks[0], Delayed) else ()
    return {key[0] for key in keys if isinstance(key, tuple) and _SHUFFLE.match(key[0])}


def _matrix(chunk: Any) -> Matrix:
    if not chunk.shape[0]:
        return np.empty(chunk.shape)
    return check_array(canonical(chunk), accept_sparse="csr", dtype=np.float64, order="C", input_name="X")


def _vector(name: str, values: Any) -> Any:
    vector = np.asarray(values)
    if vector.ndim != 1 and vector.shape[1:] != (1,):
        raise InputError(f"{name} must have one entry for each row, and its shape is {vector.shape}.")
    return vector.ravel()


def _cut(pieces: list[Any], lengths: list[int], start: int, stop: int) -> list[Any]:
    """The slices of consecutive ``pieces`` that make up the entries from ``start`` to ``stop``."""
    return [
        piece[max(start - end + length, 0) : stop - end + length]
        for piece, length, end in zip(pieces, lengths, np.cumsum(lengths), strict=True)
        if length and end > start and end - length < stop
    ]


def _chunk(start: int, X: Matrix, columns: dict[str, list[Any]]) -> Chunk:
    return Chunk(start, X, {name: np.concatenate(pieces) for name, pieces in columns.items()})


def _take(rows: Ints, chunk: Any) -> Matrix:
    return _matrix(chunk)[rows]


# One program in pieces, which stay on the workers with whatever is computed for each beside it.
#
# A worker thread's pieces form a share, and a pass over the program is one task for each share. Every task is a
# pure function of earlier ones, so Dask rebuilds what a lost worker held by running them again.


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


# A fitted model's methods, applied lazily to each chunk of rows.


def map_rows(model: Any, method: str, X: Any) -> Any:
    """``model.method(X)`` as a Dask array, with a chunk for each of X that has rows."""
    columns = no_rows(X)
    probe = np.zeros((1, X.shape[1]))
    # One row shows the result's shape and type, and raises at once whatever every chunk would raise.
    nothing = getattr(model, method)(
        pd.DataFrame(probe, columns=X.columns) if isinstance(columns, pd.DataFrame) else probe
    )[:0]
    chunks, shared = row_chunks(X), delayed(model, traverse=False)
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(chunks)
    results = [
        da.from_delayed(
            task(_apply, method, nothing)(shared, chunk), (length, *nothing.shape[1:]), nothing.dtype
        )
        for chunk, length in zip(chunks, lengths, strict=True)
    ]
    return da.concatenate(results)


def gathered(predicted: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """The three vectors on the client, computed in one pass so that their rows line up."""
    chunks, weights = row_chunks(predicted), {} if sample_weight is None else {"sample_weight": sample_weight}
    chunks, vectors = compute(chunks, as_vectors(chunks, {"y": y, **weights}))
    whole = {name: np.concatenate([each for each in vector if len(each)]) for name, vector in vectors.items()}
    return np.concatenate(chunks), whole["y"], whole.get("sample_weight")


def _apply(method: str, nothing: Any, model: Any, chunk: Any) -> Any:
    return getattr(model, method)(chunk) if chunk.shape[0] else nothing
