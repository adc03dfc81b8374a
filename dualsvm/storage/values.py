"""Python and NumPy values as strict JSON, and back. Only the types named here exist, so no code is run."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dualsvm.constraints import Bounds, Linear, Parity
from dualsvm.data import stored
from dualsvm.errors import InputError
from dualsvm.kernels import Kernel
from dualsvm.memory import require_memory
from dualsvm.problem.certificate import Certificate
from dualsvm.solve.result import Attempt

_RECORDS = {kind.__name__.lower(): kind for kind in (Bounds, Linear, Parity, Certificate, Attempt, Kernel)}
_NOT_FINITE = ("inf", "-inf", "nan")
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_ENTRIES: dict[str, set[type]] = {
    **{name: {int} for name in _INTEGERS},
    **{name: {float} for name in ("float16", "float32", "float64")},
    "bool": {bool},
    "str": {str},
    "object": {str, int, float, bool, type(None)},
}
"""The types of array, and what each may hold."""


def encode(value: Any) -> Any:
    """``value`` in JSON's types. Whatever JSON lacks becomes an object with one key, which names its type."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | range):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if sparse.issparse(value):
        matrix = sparse.csr_matrix(value, dtype=np.float64)
        parts = {"starts": matrix.indptr, "columns": matrix.indices, "values": matrix.data}
        return {"sparse": {"shape": list(matrix.shape), **{k: part.tolist() for k, part in parts.items()}}}
    if isinstance(value, np.ndarray):
        return {"array": _encode_array(value)}
    if isinstance(value, pd.DataFrame):
        return encode(value.to_dict("records"))
    if isinstance(value, Mapping | pd.Series):
        return {"dict": [encode([key, item]) for key, item in value.items()]}
    if isinstance(value, Kernel):
        return {"kernel": {name: encode(item) for name, item in value.to_dict().items()}}
    if type(value) in _RECORDS.values():
        content = {field.name: encode(getattr(value, field.name)) for field in fields(value)}
        return {type(value).__name__.lower(): content}
    raise InputError(f"A model file cannot hold a {type(value).__name__}. Use plain numbers and text.")


def _encode_array(array: Any) -> dict[str, Any]:
    kind = "str" if array.dtype.kind in "UT" else array.dtype.name
    if kind not in _ENTRIES:
        raise InputError(f"A model file cannot hold values of type {kind}. Use plain numbers and text.")
    values = array.ravel().tolist()
    if kind == "object" or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        values = encode(values)
    return {"type": kind, "shape": list(array.shape), "values": values}


def decode(value: Any) -> Any:
    """The inverse of ``encode``. Anything that it would not have written is an ``InputError``."""
    if isinstance(value, list):
        return [decode(item) if isinstance(item, list | dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    stored.require(len(value) == 1, "a typed value must have one key")
    ((kind, content),) = value.items()
    match stored.choice(kind, "a value's type", ("float", "tuple", "dict", "array", "sparse", *_RECORDS)):
        case "float":
            return float(stored.choice(content, "a float", _NOT_FINITE))
        case "tuple":
            return tuple(decode(stored.typed(content, "a tuple", list)))
        case "dict":
            return dict(decode(stored.typed(content, "a dict", list)))
        case "array":
            return _decode_array(stored.record(content, "an array", ("type", "shape", "values")))
        case "sparse":
            return _decode_sparse(
                stored.record(content, "a matrix", ("shape", "starts", "columns", "values"))
            )
    build: Any = Kernel.named if kind == "kernel" else _RECORDS[kind]
    return build(**{key: decode(item) for key, item in stored.typed(content, kind, dict).items()})


def _decode_array(found: dict[str, Any]) -> Any:
    kind = stored.choice(found["type"], "an array's type", _ENTRIES)
    return _vector(decode(found["values"]), kind).reshape(_vector(found["shape"], "uint64"))


def _decode_sparse(found: dict[str, Any]) -> Any:
    indices = _vector(found["columns"], "int64"), _vector(found["starts"], "int64")
    shape = tuple(_vector(found["shape"], "int64"))
    matrix = sparse.csr_matrix((_vector(found["values"], "float64"), *indices), shape=shape)
    # SciPy's compiled loops trust the indices, and its own check skips a matrix that claims to be empty.
    stored.require((np.diff(indices[1]) >= 0).all(), "a matrix's starts must rise")
    matrix.check_format(full_check=True)
    return matrix


def _vector(values: Any, kind: str) -> Any:
    types = set(map(type, stored.typed(values, "an array's values", list)))
    stored.require(types <= _ENTRIES[kind], f"an array of {kind} holds something else")
    if kind == "str":
        longest = max(map(len, values), default=0)
        require_memory(4.0 * longest * len(values), "Its text", "The file is not a sound model.")
    return np.array(values, dtype=kind)
