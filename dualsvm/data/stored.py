"""Strict reading of values that come back from JSON."""

import sys
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from dualsvm.arrays import Floats
from dualsvm.errors import InputError

T = TypeVar("T")


class Damage(InputError):
    """A stored value that dualsvm would not have written. A file's reader can reword ``fault``."""

    fault = ""


def require(condition: object, fault: str) -> None:
    """Raise unless ``condition`` holds."""
    if not condition:
        damage = Damage(f"The stored preparation is damaged: {fault}. Fit the model again.")
        damage.fault = fault
        raise damage


def record(value: object, name: str, keys: Collection[str]) -> dict[str, Any]:
    """An object with exactly these keys."""
    found = typed(value, name, dict)
    require(set(found) == set(keys), f"{name} must have the keys {', '.join(keys)}")
    return found


def typed(value: Any, name: str, kind: type[T]) -> T:
    """A value of exactly this type, so that true is not taken for 1."""
    require(type(value) is kind, f"{name} must be of type {kind.__name__}")
    checked: T = value
    return checked


def choice(value: object, name: str, choices: Collection[T]) -> T:
    """One of ``choices``."""
    matches = [option for option in choices if type(option) is type(value) and option == value]
    require(matches, f"{name} must be one of {', '.join(map(str, choices))}")
    return matches[0]


def distinct(value: object, name: str, kind: type[T]) -> tuple[T, ...]:
    """A list of different values of one type."""
    items = tuple(typed(item, f"each of {name}", kind) for item in typed(value, name, list))
    require(len(set(items)) == len(items), f"{name} has repeats")
    return items


def floats(value: object, name: str, length: int) -> Floats:
    """A list of ``length`` finite numbers."""
    items = typed(value, name, list)
    finite = all(type(item) in (int, float) and abs(item) <= sys.float_info.max for item in items)
    require(finite and len(items) == length, f"{name} must be {length} finite numbers")
    return np.array(items, dtype=float)
