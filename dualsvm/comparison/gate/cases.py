"""A problem's definition in a form that files can hold: where the data is, how to read it, and the model."""

import math
import os
import re
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from dualsvm.comparison.plan import Study, model_name, within
from dualsvm.data.options import DataOptions, Task
from dualsvm.data.table import BUNDLED
from dualsvm.data.training import Dataset, read_data
from dualsvm.data.words import quote
from dualsvm.errors import InputError
from dualsvm.estimators.options import ModelOptions
from dualsvm.problem.kernels import KERNELS

BUILTIN = Path(__file__).with_name("builtin")
"""The built-in suite and its data. Baselines refer to these files, so their values must never change."""
EXAMPLE = "builtin:example"

OPTION_TYPES = typing.get_type_hints(DataOptions) | typing.get_type_hints(ModelOptions)
_KIND_NAMES = {str: "text", float: "a number", int: "a whole number", bool: "true or false"}
_OPTIONS_IN_NAMES = ("target", "missing", "scale", "sample", "seed")
_NOT_TEXT = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")
"""What no command line can hold. The other surrogates stand for bytes in a name that is not UTF-8."""


@dataclass(frozen=True)
class Case:
    """One model on one data set.

    Attributes:
        data: A file, or the name of a bundled or built-in set.
        model: It has at most one C and one gamma.
        title: What reports call the data, in place of its file's name.
    """

    data: Path | str
    reading: DataOptions
    model: ModelOptions
    title: str | None = None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], folder: Path, files_first: bool = False) -> "Case":
        """Check and read a definition. With ``files_first``, a file in ``folder`` hides a bundled set."""
        for key in values:
            check_key(key)
        data, title = values.get("data"), _scalar("name", values.get("name"), str | None)
        if not isinstance(data, str) or not data or _NOT_TEXT.search(data):
            raise InputError("'data' must be a file's path, or the name of a bundled set.")
        reading, model = (
            {key: typed(key, value) for key, value in values.items() if key in group.__dataclass_fields__}
            for group in (DataOptions, ModelOptions)
        )
        if any(len(model.get(key, ())) > 1 for key in ("C", "gamma")):
            raise InputError("'C' and 'gamma' must each be one value here.")
        return cls(locate(data, folder, files_first), DataOptions(**reading), ModelOptions(**model), title)

    def to_dict(self, folder: Path) -> dict[str, Any]:
        """The definition, with a file's path relative to ``folder``. Defaults are left out."""
        data = self.data
        if isinstance(data, Path):
            relative = relative_path(data, folder)
            data = f"./{relative}" if _is_named_set(relative) else relative
        values: dict[str, Any] = {"name": self.title} if self.title else {}
        values |= {"data": data, "model": self.model.model, "kernel": self.model.kernel}
        for group in (self.model, self.reading):
            values |= {f.name: value for f in fields(group) if (value := getattr(group, f.name)) != f.default}
        for key in {"C", "gamma"} & set(values):
            values[key] = "inf" if values[key] == (math.inf,) else values[key][0]
        return values


def relative_path(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()


def locate(data: str, folder: Path, files_first: bool = True) -> Path | str:
    """A bundled or built-in set's name as it is, and anything else as a path from ``folder``."""
    try:
        os.fsencode(data)
    except UnicodeEncodeError:
        raise InputError(
            f"This system's locale cannot spell the file {quote(data)}. Set PYTHONUTF8=1."
        ) from None
    is_named = _is_named_set(data) and not (files_first and os.path.isfile(folder / data))
    return data if is_named else folder / data


def check_key(key: str) -> None:
    known = ["name", "data", *OPTION_TYPES]
    if key not in known:
        lowered = {each.lower(): each for each in known}
        close = get_close_matches(key[:50].lower(), lowered, 1)
        remedy = f"Did you mean '{lowered[close[0]]}'?" if close else f"The keys are {', '.join(known)}."
        raise InputError(f"There is no key {quote(key)}. {remedy}")


def load_cases(cases: Sequence[Case], warn: Callable[[str], None]) -> tuple[list[Study], list[Dataset]]:
    """Read each case's data, once for all the cases that share it. The studies get distinct names."""
    read = cache(_read)
    datasets = [read(case.data, case.reading, case.model.task, case.model.kernel) for case in cases]
    studies = list(map(_study, cases, datasets))
    names = _distinct_names([study.name for study in studies], [case.reading for case in cases])
    for warning in dict.fromkeys(warning for data in datasets for warning in data.warnings):
        warn(warning)
    return [replace(study, name=name) for study, name in zip(studies, names, strict=True)], datasets


def _study(case: Case, data: Dataset) -> Study:
    title = case.title or Path(data.description.source).name
    with within(title):
        (estimator,) = case.model.estimators(data.feature_names, data.y)
    name = f"{title}: {model_name(estimator)}"
    return Study(name, estimator, data.X, data.y, {}, data.feature_names, data.description)


def _distinct_names(names: Sequence[str], readings: Sequence[DataOptions]) -> list[str]:
    """Add to equal names the data options in which they differ, and where that is not enough, their places."""
    values = defaultdict(set)
    for name, reading in zip(names, readings, strict=True):
        for key in _OPTIONS_IN_NAMES:
            values[name, key].add(getattr(reading, key))
    distinct: dict[str, None] = {}
    for place, (name, reading) in enumerate(zip(names, readings, strict=True), 1):
        own = {key: getattr(reading, key) for key in _OPTIONS_IN_NAMES if len(values[name, key]) > 1}
        full = ", ".join([name, *(f"{key}={value}" for key, value in own.items() if value is not None)])
        while full in distinct:
            full += f" #{place}"
        distinct[full] = None
    return list(distinct)


def _is_named_set(data: str) -> bool:
    return data in BUNDLED or data.startswith("builtin:")


def _read(data: Path | str, options: DataOptions, task: Task, kernel: str) -> Dataset:
    read = partial(read_data, options=options, task=task, precomputed=KERNELS[kernel].is_precomputed)
    if isinstance(data, Path):
        return read(data)
    if data == EXAMPLE:
        return read(None)
    if data in BUNDLED:
        with chdir(BUILTIN):  # Elsewhere, a file of the same name could stand in for the bundled set.
            return read(data)
    files = {f"builtin:{path.stem}": path for path in sorted(BUILTIN.glob("*.csv"))}
    if data not in files:
        raise InputError(f"There is no built-in set {quote(data)}. There are {', '.join([EXAMPLE, *files])}.")
    found = read(files[data])
    return replace(found, description=replace(found.description, source=files[data].stem))


def typed(key: str, value: Any) -> Any:
    """``value`` as the option's type. One value may stand for a list of one. A tuple is already converted."""
    hint = OPTION_TYPES[key]
    if type(value) is tuple:
        return value
    if typing.get_origin(hint) is not tuple:
        return _scalar(key, value, hint)
    values = value if type(value) is list else [value]
    return tuple(_scalar(key, each, typing.get_args(hint)[0]) for each in values)


def _scalar(key: str, value: Any, hint: Any) -> Any:
    kinds = [kind for kind in typing.get_args(hint) or [hint] if kind in _KIND_NAMES]
    if type(value) is str and _NOT_TEXT.search(value):
        raise InputError(f"'{key}' holds a character that is not text: {quote(value)}.")
    if type(value) is int and abs(value) >= 2**63:
        raise InputError(f"'{key}' is too large.")
    if kinds == [str] and type(value) is int:  # A column's number.
        return str(value)
    try:
        return msgspec.convert(math.inf if value == "inf" and float in kinds else value, hint)
    except msgspec.ValidationError:
        wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds)
        raise InputError(f"'{key}' must be {wanted}, not {value!r:.50}.") from None
