"""Hashes of data, by which a check tells changed data from drift. Only the values count, not how they are stored."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm._util.threads import loading
from dualsvm.comparison.document import plain_values


def file_fingerprint(X: Any, y: Any) -> str:
    """A hash of the values that were read from a file."""
    y = y if y is None or y.dtype.kind != "f" else y + 0.0
    labels = json.dumps(None if y is None else y.tolist()).encode()
    return hashlib.sha256(_matrix_bytes(X) + labels).hexdigest()


def fingerprint_in_memory(arguments: Mapping[str, Any]) -> str:
    """A hash of the arguments of ``fit``. Only the values count, whether in an array, a frame or a list."""
    with loading:
        import pandas as pd

    digest = hashlib.sha256()
    for name in sorted(name for name, values in arguments.items() if values is not None):
        digest.update(name.encode())
        if sparse.issparse(values := arguments[name]):
            digest.update(_matrix_bytes(values))
            continue
        frame = pd.DataFrame([values] if np.isscalar(values) else values).infer_objects()
        numbers = frame.select_dtypes(["number", "bool"]).to_numpy(np.float64, na_value=np.nan)
        digest.update(_matrix_bytes(numbers))
        if (rest := frame.select_dtypes(exclude=["number", "bool"]).astype(object)).size:
            digest.update(json.dumps(plain_values(rest.where(rest.notna(), None).to_numpy())).encode())
    return digest.hexdigest()


def _matrix_bytes(matrix: Any) -> bytes:
    X = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    layout = [np.asarray(integers, dtype="<i8").tobytes() for integers in (X.shape, X.indptr, X.indices)]
    values = np.where(np.isnan(X.data), np.inf, X.data)  # NaN has many forms.
    return b"".join([*layout, values.astype("<f8").tobytes()])
