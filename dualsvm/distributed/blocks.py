"""Dask arrays and data frames as blocks of rows on the workers, each with its own targets and weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.base import compute, is_dask_collection, persist
from dask.delayed import Delayed, delayed
from dask.sizeof import sizeof
from sklearn.utils import check_array

from dualsvm.arrays import Ints, Matrix
from dualsvm.errors import InputError


@dataclass(frozen=True, eq=False)
class Block:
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


def row_chunks(data: Any) -> list[Delayed]:
    """The chunks of a Dask collection, each with all of the columns."""
    if hasattr(data, "numblocks"):
        return list(data.rechunk(dict.fromkeys(range(1, data.ndim), -1)).to_delayed().ravel())
    return list(data.to_delayed())


def no_rows(X: Any) -> Any:
    """An array or a data frame with the columns of ``X``."""
    if X.ndim != 2 or np.isnan(X.shape[1]):
        raise InputError(
            "X must have two dimensions and a known number of columns. For one feature, use X[:, None]."
        )
    return X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1]))


class Blocks:
    """``X``, checked and held by the workers, with ``columns`` cut to match however they were chunked.

    Attributes:
        held: The blocks that have rows.
        starts: Each one's first row, and then the number of rows.
    """

    def __init__(self, X: Any, columns: dict[str, Any]) -> None:
        self._width, chunks = X.shape[1], row_chunks(X)
        lazy = {name: row_chunks(each) for name, each in columns.items() if is_dask_collection(each)}
        matrices, vectors = persist(
            [task(_matrix)(chunk) for chunk in chunks],
            {name: [task(_vector, name)(chunk) for chunk in each] for name, each in lazy.items()},
        )
        lengths, vector_lengths = compute(
            [each.shape[0] for each in matrices],
            {name: [each.shape[0] for each in pieces] for name, pieces in vectors.items()},
        )
        for name in columns.keys() - lazy.keys():
            vectors[name] = [_vector(name, columns[name])]
            vector_lengths[name] = [len(vectors[name][0])]
        filled = np.flatnonzero(lengths)
        self.starts = np.cumsum([0, *(lengths[k] for k in filled)])
        if not len(filled):
            raise InputError("X has no rows.")
        for name, each in vector_lengths.items():
            if sum(each) != self.starts[-1]:
                raise InputError(
                    f"X has {self.starts[-1]:,} rows and {name} has {sum(each):,}. They must match."
                )
        blocks = [
            task(_block, int(start))(
                matrices[k],
                {name: _cut(vectors[name], vector_lengths[name], start, stop) for name in columns},
            )
            for k, start, stop in zip(filled, self.starts, self.starts[1:], strict=False)
        ]
        self.held: Sequence[Delayed] = persist(*blocks)
        self._sources = [chunks[k] for k in filled]

    def each(self, work: Callable[..., Any], *constants: Any) -> list[Any]:
        """``work(*constants, block)`` for each block."""
        return list(compute(*map(task(work, *constants), self.held)))

    def rows(self, runs: Sequence[Ints]) -> Any:
        """The rows in ``runs``, each of which ascends, as a lazy array. It keeps no block alive."""
        import dask.array as da

        pieces = [da.empty((0, self._width))]
        for run in runs:
            parts = np.split(run, np.searchsorted(run, self.starts[1:-1]))
            pieces += [
                da.from_delayed(task(_take, rows, start)(source), (len(rows), self._width), np.float64)
                for rows, start, source in zip(parts, self.starts, self._sources, strict=False)
                if len(rows)
            ]
        return da.concatenate(pieces)


def _matrix(chunk: Any) -> Matrix:
    return check_array(
        chunk, accept_sparse="csr", dtype=np.float64, order="C", ensure_min_samples=0, input_name="X"
    ) if chunk.shape[0] else np.empty(chunk.shape)  # fmt: skip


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


def _block(start: int, X: Matrix, columns: dict[str, list[Any]]) -> Block:
    return Block(start, X, {name: np.concatenate(pieces) for name, pieces in columns.items()})


def _take(rows: Ints, start: int, chunk: Any) -> Matrix:
    return _matrix(chunk)[rows - start]
