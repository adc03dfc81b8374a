"""Checks on values that come back from JSON. Each error is a clause, which the file's reader puts in context."""

from typing import Any, TypeVar

import msgspec
import numpy as np

from dualsvm.errors import InputError

T = TypeVar("T")


def require(condition: object, fault: str) -> None:
    """Raise unless ``condition`` holds."""
    if not condition:
        raise InputError(fault)


def typed(value: Any, name: str, kind: type[T]) -> T:
    """``value`` as ``kind``, which may be a struct. An array in it is stored as a list of floats."""
    try:
        return value if type(value) is kind else msgspec.convert(value, kind, dec_hook=_float_array)
    except msgspec.ValidationError as error:
        raise InputError(f"{name} is wrong ({error})") from None


def _float_array(_: type, value: Any) -> Any:
    return np.array(msgspec.convert(value, list[float]))
