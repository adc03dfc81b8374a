"""Cases, each one model on one data set, and the TOML suites that list them.

A case's data is a file, a bundled set (one of scikit-learn's, such as "iris"), or a built-in set ("builtin:NAME", which
comes with dualsvm).
"""

import hashlib
import json
import math
import os
import re
import tomllib
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy import sparse

from dualsvm._util import loading
from dualsvm.comparison.document import plain_values
from dualsvm.comparison.plan import Study, model_name
from dualsvm.comparison.program_files import is_program_file
from dualsvm.data.options import DataOptions, Task
from dualsvm.data.sources import decode
from dualsvm.data.table import BUNDLED
from dualsvm.data.training import Dataset, read_data
from dualsvm.data.words import quote
from dualsvm.errors import InputError, check_limit, within
from dualsvm.estimators import MODELS
from dualsvm.problem import KERNELS
from dualsvm.selection.options import ModelOptions, kernel_options

BUILTIN = Path(__file__).with_name("builtin")
"""The folder of the built-in suite and its data. Baselines hold hashes of that data, so it must never change."""
EXAMPLE = "builtin:example"
"""The name of the worked example's data: the first two classes and the first two features of iris."""
IN_MEMORY = "python:"
"""What a baseline has as its "data" if ``assert_matches_baseline`` recorded it from arrays, and not from a file."""

OPTION_TYPES = typing.get_type_hints(DataOptions) | typing.get_type_hints(ModelOptions)
"""The type of each option that a case may set, by its key."""
_KIND_NAMES = {str: "text", float: "a number", int: "a whole number", bool: "true or false"}
_OPTIONS_IN_NAMES = ("target", "missing", "scale", "sample", "seed")
"""The data options that are added to the names of cases that would otherwise have the same name."""
_NOT_TEXT = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")
"""NUL and the surrogates that no file name can hold. Python uses the other surrogates for a name's non-UTF-8 bytes."""


@dataclass(frozen=True)
class Case:
    """One model on one data set.

    Attributes:
        data: A file, or the name of a bundled or built-in set.
        reading: How to read and prepare the data.
        model: The model's options, with at most one value of C and one of gamma.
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
    """A bundled or built-in set's name as it is, and anything else as a path from ``folder``.

    With ``files_first``, a file in ``folder`` hides a set of the same name.
    """
    try:
        os.fsencode(data)
    except UnicodeEncodeError:
        raise InputError(f"This locale cannot spell the file {quote(data)}. Set PYTHONUTF8=1.") from None
    is_named = _is_named_set(data) and not (files_first and os.path.isfile(folder / data))
    return data if is_named else folder / data


def check_key(key: str) -> None:
    known = ["name", "data", *OPTION_TYPES]
    if key not in known:
        lowered = {each.lower(): each for each in known}
        close = get_close_matches(key[:50].lower(), lowered, 1)
        remedy = f"Did you mean '{lowered[close[0]]}'?" if close else f"The keys are {', '.join(known)}."
        raise InputError(f"There is no key {quote(key)}. {remedy}")


def load_cases(cases: Sequence[Case], warn: Callable[[str], None]) -> list[Study]:
    """Read each case's data, once for all the cases that share it. The studies get distinct names."""
    read = cache(_read)
    datasets = [read(case.data, case.reading, case.model.spec.task, case.model.kernel) for case in cases]
    studies = list(map(_study, cases, datasets))
    names = _distinct_names([study.name for study in studies], [case.reading for case in cases])
    for warning in dict.fromkeys(warning for data in datasets for warning in data.warnings):
        warn(warning)
    return [replace(study, name=name) for study, name in zip(studies, names, strict=True)]


def _study(case: Case, data: Dataset) -> Study:
    title = case.title or Path(data.description.source).name
    with within(title):
        (estimator,) = case.model.estimators(data.feature_names, data.y)
    name = f"{title}: {model_name(estimator)}"
    study = Study(name, estimator, data.X, data.y, {}, data.feature_names, data.description)
    return replace(study, fingerprint=partial(file_fingerprint, data.encoded, data.y))


def _distinct_names(names: Sequence[str], readings: Sequence[DataOptions]) -> list[str]:
    """Add to equal names the data options in which they differ, and if that is not enough, their positions."""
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
    if is_program_file(data):
        raise InputError(f"{data} holds a program, and only dualsvm compare takes that. Name a data file.")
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


FORMAT = 1
"""The version of a suite file's layout."""
BUILTIN_SUITE = BUILTIN / "suite.toml"
MAX_CASES = 10_000
"""The most cases in a suite, once its lists are expanded into all their combinations."""
MAX_SUITE_BYTES = 2**18

_PARAMETERS = ("C", "gamma", "degree", "coef0", "nu", "epsilon", "class_weight", "no_intercept")
_AXES = ("data", "model", "kernel", *_PARAMETERS, "scale", "sample")
"""The keys whose lists form a Cartesian product. For any other key a list is one value, such as some columns."""
_MOST_DOTS = 200
"""The most dots on one line of a suite, which limits the length of a dotted key and so the parser's memory."""
_EXAMPLE_C = 1000.0
"""The worked example's C, for a classifier that is given none."""


def is_suite(source: str | None) -> bool:
    return source is not None and source.lower().endswith(".toml")


def cases_from(source: str | None, reading: DataOptions, model: ModelOptions) -> list[Case]:
    """The cases that a command line asks for: a suite, or a grid on a data set or on the worked example."""
    if source is not None and is_suite(source):
        if (reading, model) != (DataOptions(), ModelOptions()):
            raise InputError("A suite sets its own model and data options. Leave them out.")
        return read_suite(Path(source))
    model = example_options(model) if source is None else model
    data = EXAMPLE if source is None else locate(source, Path())
    models = [replace(model, C=(C,)) for C in model.C] or [model]
    models = [replace(each, gamma=(gamma,)) for each in models for gamma in model.gamma] or models
    return [Case(data, reading, each) for each in models]


def example_options(model: ModelOptions) -> ModelOptions:
    """The options for the worked example: a classifier that has a C gets the example's, unless one is given."""
    takes_it = model.spec.task == "classes" and "C" in model.spec.parameters
    return replace(model, C=model.C or (_EXAMPLE_C,)) if takes_it else model


def read_suite(path: Path) -> list[Case]:
    """Every combination that the file lists. Its paths are relative to the file."""
    with within(str(path)):
        text = read_text(path, MAX_SUITE_BYTES)
        # tomllib's memory grows with the square of a dotted key's length.
        dots = max(line.count(".") for line in text.split("\n"))
        check_limit(dots, _MOST_DOTS, "A line has {} dots", "Break it up.")
        try:
            document = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"It is not valid TOML: {error}.") from None
        check_format(document.pop("format", FORMAT), FORMAT)
        tables = document.pop("case", None)
        if document:
            raise InputError(f"The key {quote(next(iter(document)))} must be under a [[case]].")
        if not tables or type(tables) is not list or any(type(table) is not dict for table in tables):
            raise InputError("It lists no cases. Start each with a line [[case]].")
        cases: list[Case] = []
        for number, table in enumerate(tables, 1):
            with within(f"case {number}"):
                cases += _expand(table, path.parent, len(cases))
        return list(dict.fromkeys(cases))


def read_text(path: Path, most_bytes: int) -> str:
    with path.open("rb") as file:
        content = file.read(most_bytes + 1)
    check_limit(len(content), most_bytes, "It has at least {} bytes", "Split it.")
    try:
        return decode(content, None)
    except InputError:
        raise InputError("It is not UTF-8 text. Save it as that.") from None


def check_format(found: object, known: int) -> None:
    if type(found) is not int or found < 1:
        raise InputError(f"'format' must be a whole number, such as {known}, not {found!r:.20}.")
    if found > known:
        raise InputError(f"Its format is {found!r:.20}, and this dualsvm reads {known}. Upgrade it.")


def _expand(table: dict[str, Any], folder: Path, earlier: int) -> list[Case]:
    """The cases of one [[case]] table: every combination of its lists. ``earlier`` counts the cases before it."""
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise InputError("A key is there twice, with a dash and with an underscore. Keep one.")
    for key in values:
        check_key(key)
    # Converted once, a long list of columns is shared by the combinations instead of copied for each.
    values |= {key: typed(key, values[key]) for key in values if key in OPTION_TYPES and key not in _AXES}
    axes = {key: values[key] for key in _AXES if type(values.get(key)) is list}
    if empty := [key for key, each in axes.items() if not each]:
        raise InputError(f"The list '{empty[0]}' is empty. Give a value, or leave it out.")
    total = earlier + math.prod(map(len, axes.values()))
    check_limit(total, MAX_CASES, "The suite has at least {} combinations", "Split it.")
    combinations = [values | dict(zip(axes, point, strict=True)) for point in product(*axes.values())]
    # A key is dropped from the combinations that have no use for it: gamma beside kernel = ["linear", "rbf"] is for rbf
    # alone. A key that no combination uses is kept, so that it is refused as an error.
    used = {key for each in combinations for key in each if _has_use(key, each)}
    cases = ({key: one[key] for key in one if key not in used or _has_use(key, one)} for one in combinations)
    return [Case.from_dict(each, folder, files_first=True) for each in cases]


def _has_use(key: str, values: dict[str, Any]) -> bool:
    """Whether the model and the kernel in ``values`` take the option ``key``."""
    model_options = {name: spec.options for name, spec in MODELS.items()}
    for axis, uses in (("model", model_options), ("kernel", kernel_options())):
        users = [name for name, options in uses.items() if key in options]
        if users and values.get(axis, getattr(ModelOptions, axis)) not in users:
            return False
    return True


# Hashes of data, by which a check tells changed data from drift. Only the values count, not how they are stored.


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
    """Bytes that depend only on the matrix's shape and values, and not on its dtype, sparsity or byte order."""
    X = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    layout = [np.asarray(integers, dtype="<i8").tobytes() for integers in (X.shape, X.indptr, X.indices)]
    values = np.where(np.isnan(X.data), np.inf, X.data)  # NaN has many bit patterns.
    return b"".join([*layout, values.astype("<f8").tobytes()])
