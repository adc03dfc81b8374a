"""A fitted model's methods, applied lazily to each chunk of rows."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from dask.base import compute
from dask.delayed import delayed

from dualsvm.estimators.distributed.chunks import as_vectors, no_rows, row_chunks, task


def chunk_by_chunk(model: Any, method: str, X: Any) -> Any:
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
