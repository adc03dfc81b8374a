"""Dask arrays and data frames as partitions of rows on the workers, each with its own targets and weights.

The "columns" here are the vectors that go with X: ``y``, ``sample_weight`` and ``sensitive``. A shuffle, as in
``sort_values``, ``set_index`` or ``merge``, may order the rows differently each time that it runs. So X and the columns
are computed together, from graphs that Dask has not optimised, since optimising would give each of them a shuffle of
its own.

A chunk is one piece of the user's Dask collection. A partition is a non-empty chunk of X's rows, validated, with the
matching entries of the columns. A program is an SVM's dual QP.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, cast

import dask.array as da
import numpy as np
import pandas as pd
from dask.base import compute, is_dask_collection, persist
from dask.delayed import Delayed, delayed
from dask.sizeof import sizeof
from distributed import default_client, futures_of
from sklearn.utils import check_array

from dualsvm._util import Ints, Matrix
from dualsvm.errors import InputError, warn_caller
from dualsvm.matrices import canonical, stack_rows
from dualsvm.problem import Program

_SHUFFLE = re.compile("(disk|task|simple|p2p)shuffle-|hashjoinp2p-")
"""How Dask names the tasks that end a data frame's shuffle."""


@dataclass(frozen=True, eq=False)
class Partition:
    """Consecutive rows of X, from row ``start`` on. ``columns`` holds their y, sample_weight and sensitive, by name."""

    start: int
    X: Matrix
    columns: dict[str, Any]

    def __sizeof__(self) -> int:
        return int(sizeof([self.X, self.columns]))


def task(work: Callable[..., Any], *constants: Any) -> Callable[..., Delayed]:
    """``work`` as a function that makes Dask tasks, with ``constants`` as its first arguments.

    They are bound with ``partial``, so that Dask does not search them for other tasks or collections.
    """
    name = work.__name__.strip("_")
    return cast(Callable[..., Delayed], delayed(partial(work, *constants), name=name, pure=False))


def row_chunks(data: Any) -> list[Any]:
    """The chunks of a Dask collection's rows, each with the collection's full width. Anything else is one chunk."""
    if not is_dask_collection(data):
        return [data]
    if isinstance(data, da.Array):
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
        return list(data.to_delayed(optimize_graph=False).ravel())
    return list(data.to_delayed(optimize_graph=False))


def no_rows(X: Any) -> Any:
    """An array or a data frame with the features of ``X`` and no rows."""
    if X.ndim != 2 or np.isnan(X.shape[1]):
        raise InputError("X must have two dimensions and a known width. For one feature, use X[:, None].")
    return np.empty((0, X.shape[1])) if isinstance(X, da.Array) else X._meta


def as_vectors(rows: list[Any], columns: dict[str, Any]) -> dict[str, list[Any]]:
    """The chunks of each of ``columns``, as one-dimensional arrays or tasks that give them.

    ``rows`` are the chunks of X. A warning is given if a column and X do not come from the same shuffles, so that their
    rows may be in different orders.
    """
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


class Partitions:
    """``X``, checked and held by the workers, with ``columns`` cut at the same rows as X, whatever their own chunks.

    Attributes:
        held: The partitions that have rows.
        starts: The position in X of each held partition's first row, and last the number of rows in X.
        gathers: Whether ``self[rows]`` brings those rows to the client, which a model with a non-linear kernel needs
            for its support vectors. If not, it gives a Dask array.
    """

    def __init__(self, X: Any, columns: dict[str, Any], gathers: bool) -> None:
        self.gathers, sources = gathers, row_chunks(X)
        matrices, vectors = persist(list(map(task(_matrix), sources)), as_vectors(sources, columns))
        lazy_lengths = {name: [each.shape[0] for each in vector] for name, vector in vectors.items()}
        lengths, vector_lengths = compute([each.shape[0] for each in matrices], lazy_lengths)
        filled = np.flatnonzero(lengths)
        self.starts = np.cumsum([0, *(lengths[k] for k in filled)])
        self.shape = (count := sum(lengths)), X.shape[1]
        if not len(filled):
            raise InputError("X has no rows.")
        for name, each in vector_lengths.items():
            if sum(each) != count:
                raise InputError(f"X has {count:,} rows and {name} has {sum(each):,}. They must match.")
        chunks = []
        for k, start, stop in zip(filled, self.starts, self.starts[1:], strict=False):
            own = {name: _cut(vectors[name], vector_lengths[name], start, stop) for name in columns}
            chunks.append(task(_chunk, int(start))(matrices[k], own))
        self.held: Sequence[Delayed] = persist(*chunks)
        sources = matrices if _shuffles(sources) else sources
        self._sources = [sources[k] for k in filled]

    def each(self, work: Callable[..., Any], *constants: Any) -> list[Any]:
        """``work(*constants, partition)`` for each partition, brought to the client."""
        return list(compute(*map(task(work, *constants), self.held)))

    def per_thread(self, function: Callable[..., Any], *constants: Any) -> Sequence[Delayed]:
        """``function(*constants, *partitions)`` for the partitions of each worker thread, left on the workers.

        Each worker's partitions are divided among its threads. With one task for each thread, no worker is idle, so
        Dask has no reason to move a task, and its data, to another worker.
        """
        work = task(function, *constants)
        if not futures_of(self.held[0]):  # Dask's local scheduler.
            return list(persist(*map(work, self.held)))
        client, on_worker = default_client(), defaultdict(list)
        holders, threads = client.who_has(futures_of(list(self.held))), client.nthreads()
        for each in self.held:
            on_worker[min(holders.get(each.key, ()), default="")].append(each)
        counts = {worker: min(threads.get(worker, len(own)), len(own)) for worker, own in on_worker.items()}
        return list(persist(*(work(*on_worker[name][k::n]) for name, n in counts.items() for k in range(n))))

    def __getitem__(self, rows: Ints) -> Any:
        """Some rows of X: in the client's memory with ``gathers``, and otherwise as a lazy Dask array.

        That array reads from the user's own collection, so it does not keep the partitions in the workers' memory. If X
        came from a shuffle, it reads and keeps the computed chunks instead, since a second run might reorder the rows.
        """
        width, taken = self.shape[1], []
        for run in np.split(rows, np.flatnonzero(rows[1:] < rows[:-1]) + 1):
            parts = np.split(run, np.searchsorted(run, self.starts[1:-1]))
            own = zip(parts, self.starts, self._sources, strict=False)
            taken += [(task(_take, part - start)(X), len(part)) for part, start, X in own if len(part)]
        if self.gathers:
            return reduce(stack_rows, compute(*(each for each, _ in taken)) or [np.empty((0, width))])
        arrays = (da.from_delayed(each, (length, width), np.float64) for each, length in taken)
        return da.concatenate([da.empty((0, width)), *arrays])


def _shuffles(chunks: list[Any]) -> set[str]:
    """The names of the shuffles in the task graph of ``chunks``."""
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


def _cut(vectors: list[Any], lengths: list[int], start: int, stop: int) -> list[Any]:
    """The slices of consecutive ``vectors`` that make up the entries from ``start`` to ``stop``."""
    return [
        vector[max(start - end + length, 0) : stop - end + length]
        for vector, length, end in zip(vectors, lengths, np.cumsum(lengths), strict=True)
        if length and end > start and end - length < stop
    ]


def _chunk(start: int, X: Matrix, columns: dict[str, list[Any]]) -> Partition:
    return Partition(start, X, {name: np.concatenate(parts) for name, parts in columns.items()})


def _take(rows: Ints, chunk: Any) -> Matrix:
    return _matrix(chunk)[rows]


# One program whose variables are divided among the partitions, and stay on the workers.
#
# The partitions of one worker thread form a bundle, and a pass over the program is one task for each bundle. Every
# task is a pure function of earlier ones, so Dask rebuilds what a lost worker held by running them again.


@dataclass(frozen=True, eq=False)
class LocalProgram:
    """The part of a program that one partition holds or, for a non-linear kernel, one worker thread.

    ``rows`` are the positions in X of the part's training rows. A user's linear constraints on w form a part of their
    own, whose ``rows`` is empty.
    """

    program: Program
    rows: Ints

    def __sizeof__(self) -> int:
        """The size in bytes that Dask uses to manage memory, and to run each task where most of its input lies.

        With a linear kernel, the program's matrix of rows is most often the ``Partition``'s own X, which is counted
        with that partition and so left out here.
        """
        X = None if self.program.linear else getattr(self.program.points, "X", None)
        return int(sizeof([*vars(self.program).values(), self.rows, X]))


@dataclass(frozen=True, eq=False)
class Bundle:
    """One worker thread's result: ``values``, one for each partition, and a small ``reply`` for the client."""

    values: list[Any]
    reply: Any = None

    def __sizeof__(self) -> int:
        return int(sizeof(self.values))


Remote = Sequence[Delayed]
"""A value for every partition, kept on the workers as a ``Bundle`` for each thread."""


def hold(work: Callable[..., Any], remotes: Sequence[Remote], *arguments: Any) -> Remote:
    """``work(*values, *arguments)`` for each partition's values in ``remotes``, left on the workers."""
    return list(persist(*map(task(_each, work, arguments, False), *remotes)))


def ask(work: Callable[..., Any], remotes: Sequence[Remote], *arguments: Any) -> list[Any]:
    """``work(*values, *arguments)`` for each partition's values in ``remotes``, returned to the client."""
    return [each for reply in replies(map(task(_each, work, arguments, True), *remotes)) for each in reply]


def replies(remote: Iterable[Delayed]) -> list[Any]:
    """Bring each bundle's ``reply`` to the client, leaving out any that is None, as an empty bundle's may be."""
    return [reply for reply in compute(*map(task(_reply), remote)) if reply is not None]


def _each(work: Callable[..., Any], arguments: tuple[Any, ...], as_reply: bool, *remotes: Bundle) -> Bundle:
    """Call ``work`` on each partition's values in one worker thread's bundles.

    With ``as_reply`` the results are to go to the client, and otherwise they stay on the worker.
    """
    with np.errstate(all="ignore"):  # The certificate reports an answer that overflowed.
        results = [work(*own, *arguments) for own in zip(*(each.values for each in remotes), strict=True)]
    return Bundle([], results) if as_reply else Bundle(results)


def _reply(held: Bundle) -> Any:
    return held.reply


# A fitted model's methods, applied to each chunk of rows.


def map_rows(model: Any, method: str, X: Any) -> Any:
    """``model.method(X)`` as a lazy Dask array, with a chunk for each chunk of the rows of X."""
    columns = no_rows(X)
    probe = np.zeros((1, X.shape[1]))
    # One row shows the result's shape and type, and raises at once whatever every chunk would raise.
    row = pd.DataFrame(probe, columns=X.columns) if isinstance(columns, pd.DataFrame) else probe
    nothing = getattr(model, method)(row)[:0]
    chunks, shared, apply = row_chunks(X), delayed(model, traverse=False), task(_apply, method, nothing)
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(chunks)
    shapes = [(length, *nothing.shape[1:]) for length in lengths]
    results = zip((apply(shared, chunk) for chunk in chunks), shapes, strict=True)
    return da.concatenate([da.from_delayed(each, shape, nothing.dtype) for each, shape in results])


def gathered(predicted: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """The predictions, targets and weights on the client, computed in one pass so that their rows line up."""
    chunks, weights = row_chunks(predicted), {} if sample_weight is None else {"sample_weight": sample_weight}
    chunks, vectors = compute(chunks, as_vectors(chunks, {"y": y, **weights}))
    whole = {name: np.concatenate([each for each in vector if len(each)]) for name, vector in vectors.items()}
    return np.concatenate(chunks), whole["y"], whole.get("sample_weight")


def _apply(method: str, nothing: Any, model: Any, chunk: Any) -> Any:
    """``model.method(chunk)``. A chunk with no rows gives ``nothing``, an empty array of the right shape and type."""
    return getattr(model, method)(chunk) if chunk.shape[0] else nothing
