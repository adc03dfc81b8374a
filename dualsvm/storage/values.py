"""Python and NumPy values as strict JSON, and back. Only the types named here exist, so no code is run."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any

import numpy as np
import pandas as pd
from msgspec import Meta, Struct
from msgspec.structs import asdict
from scipy import sparse

from dualsvm._util.memory import require_memory
from dualsvm.constraints import Bounds, Linear, Parity
from dualsvm.data import stored
from dualsvm.errors import InputError
from dualsvm.problem.certificate import Certificate
from dualsvm.problem.kernels import Kernel
from dualsvm.solve.result import Attempt

_RECORDS = {kind.__name__.lower(): kind for kind in (Bounds, Linear, Parity, Certificate, Attempt, Kernel)}
_ARRAY_TYPE = r"^(u?int(8|16|32|64)|float(16|32|64)|bool|str|object)$"
_ENTRIES: dict[str, Any] = {"f": float, "b": bool, "U": str, "O": str | int | float | bool | None}
"""What an array of each of NumPy's kinds may hold, if not integers."""


class _Array(Struct, forbid_unknown_fields=True):
    type: Annotated[str, Meta(pattern=_ARRAY_TYPE)]
    shape: list[Annotated[int, Meta(ge=0)]]
    values: list[Any]


class _Sparse(Struct, forbid_unknown_fields=True):
    shape: tuple[int, int]
    starts: list[int]
    columns: list[int]
    values: list[float]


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
        kind = "str" if value.dtype.kind in "UT" else value.dtype.name
        if not re.match(_ARRAY_TYPE, kind):
            raise InputError(f"A model file cannot hold values of type {kind}. Use plain numbers and text.")
        items = value.ravel().tolist()
        is_plain = value.dtype.kind == "f" and np.isfinite(value).all()  # Spares a call for each number.
        return {"array": asdict(_Array(kind, list(value.shape), items if is_plain else encode(items)))}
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


def decode(value: Any) -> Any:
    """The inverse of ``encode``. Anything that it would not have written is an ``InputError``."""
    if isinstance(value, list):
        return [decode(item) if isinstance(item, list | dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [("float", "inf" | "-inf" | "nan" as text)]:
            return float(text)
        case [("tuple", list(items))]:
            return tuple(decode(items))
        case [("dict", list(items))]:
            return dict(decode(items))
        case [("array", content)]:
            return _decode_array(stored.typed(content, "an array", _Array))
        case [("sparse", content)]:
            return _decode_sparse(stored.typed(content, "a matrix", _Sparse))
        case [(kind, dict(content))] if kind in _RECORDS:
            build: Any = Kernel.named if kind == "kernel" else _RECORDS[kind]
            return build(**{key: decode(item) for key, item in content.items()})
    raise InputError("a typed value must have one key, which names a known type")


def _decode_array(array: _Array) -> Any:
    entry = _ENTRIES.get(np.dtype(array.type).kind, int)
    values = stored.typed(decode(array.values), f"an array of {array.type}", list[entry])  # type: ignore[valid-type]
    if entry is str:  # NumPy pads every entry to the longest.
        longest = max(map(len, values), default=0)
        require_memory(4.0 * longest * len(values), "Its text", "The file is not a sound model.")
    return np.array(values, dtype=array.type).reshape(array.shape)


def _decode_sparse(parts: _Sparse) -> Any:
    matrix = sparse.csr_matrix((parts.values, parts.columns, parts.starts), shape=parts.shape, dtype=float)
    # SciPy's compiled loops trust the indices, and its own check skips a matrix that claims to be empty.
    stored.require((np.diff(parts.starts) >= 0).all(), "a matrix's starts must rise")
    matrix.check_format(full_check=True)
    return matrix
