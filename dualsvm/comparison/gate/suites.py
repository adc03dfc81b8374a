"""Suites: TOML files that list data sets × models × parameters."""

import math
import tomllib
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from dualsvm.comparison.gate.cases import BUILTIN, EXAMPLE, OPTION_TYPES, Case, check_key, locate, typed
from dualsvm.comparison.plan import within
from dualsvm.data.options import DataOptions
from dualsvm.data.sources import decode
from dualsvm.data.words import quote
from dualsvm.errors import InputError, TooLargeError
from dualsvm.estimators.options import ModelOptions, kernel_options
from dualsvm.estimators.specs import MODELS

FORMAT = 1
BUILTIN_SUITE = BUILTIN / "suite.toml"
MAX_CASES = 10_000
MAX_SUITE_BYTES = 2**18

_PARAMETERS = ("C", "gamma", "degree", "coef0", "nu", "epsilon", "class_weight", "no_intercept")
_AXES = ("data", "model", "kernel", *_PARAMETERS, "scale", "sample")
"""The keys whose lists multiply. Elsewhere a list is one value, such as some columns."""
_MOST_DOTS = 200
_EXAMPLE_C = 1000.0


def is_suite(source: str | None) -> bool:
    return source is not None and source.lower().endswith(".toml")


def cases_from(source: str | None, reading: DataOptions, model: ModelOptions) -> list[Case]:
    """The cases that a command line asks for: a suite, or a grid on a data set or on the worked example."""
    if source is not None and is_suite(source):
        if (reading, model) != (DataOptions(), ModelOptions()):
            raise InputError(
                "A suite sets its own model and data options. Leave them out, or name a data set in its place."
            )
        return read_suite(Path(source))
    model = example_options(model) if source is None else model
    data = EXAMPLE if source is None else locate(source, Path())
    models = [replace(model, C=(C,)) for C in model.C] or [model]
    models = [replace(each, gamma=(gamma,)) for each in models for gamma in model.gamma] or models
    return [Case(data, reading, each) for each in models]


def example_options(model: ModelOptions) -> ModelOptions:
    """The options for the worked example: a classifier that has a C gets the example's, unless one is given."""
    takes_it = model.task == "classes" and "C" in MODELS[model.model].parameters
    return replace(model, C=model.C or (_EXAMPLE_C,)) if takes_it else model


def read_suite(path: Path) -> list[Case]:
    """Every combination that the file lists. Its paths are relative to the file."""
    with within(str(path)):
        text = read_text(path, MAX_SUITE_BYTES)
        # tomllib's memory grows with the square of a dotted key's length.
        if any(line.count(".") > _MOST_DOTS for line in text.split("\n")):
            raise TooLargeError(f"A line has more dots than the limit of {_MOST_DOTS}. Break it up.")
        try:
            document = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"It is not valid TOML: {error}.") from None
        check_format(document.pop("format", FORMAT), FORMAT)
        tables = document.pop("case", None)
        if document:
            raise InputError(
                f"The key {quote(next(iter(document)))} is outside any [[case]]. Put it under one."
            )
        if not tables or type(tables) is not list or any(type(table) is not dict for table in tables):
            raise InputError("It lists no cases. Start each with a line [[case]].")
        cases: list[Case] = []
        for number, table in enumerate(tables, 1):
            with within(f"case {number}"):
                cases += _expand(table, path.parent, MAX_CASES - len(cases))
        return list(dict.fromkeys(cases))


def read_text(path: Path, most_bytes: int) -> str:
    with path.open("rb") as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise TooLargeError(f"It is larger than the limit of {most_bytes:,} bytes. Split it.")
    try:
        return decode(content, None)
    except InputError:
        raise InputError("It is not UTF-8 text. Save it as that.") from None


def check_format(found: object, known: int) -> None:
    if type(found) is not int or found < 1:
        raise InputError(f"'format' must be a whole number, such as {known}, not {found!r:.20}.")
    if found > known:
        raise InputError(
            f"Its format is {found!r:.20}, and this dualsvm reads format {known}. Upgrade dualsvm."
        )


def _expand(table: dict[str, Any], folder: Path, room: int) -> list[Case]:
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
    if math.prod(map(len, axes.values())) > room:
        raise TooLargeError(f"The suite has more combinations than the limit of {MAX_CASES:,}. Split it.")
    combinations = [values | dict(zip(axes, point, strict=True)) for point in product(*axes.values())]
    # gamma beside kernel = ["linear", "rbf"] is for rbf alone. A key that nothing uses stays, and is refused.
    used = {key for each in combinations for key in each if _has_use(key, each)}
    definitions = (
        {key: each[key] for key in each if key not in used or _has_use(key, each)} for each in combinations
    )
    return [Case.from_dict(each, folder, files_first=True) for each in definitions]


def _has_use(key: str, values: dict[str, Any]) -> bool:
    for chosen, uses in (
        (values.get("model", ModelOptions.model), {name: spec.options for name, spec in MODELS.items()}),
        (values.get("kernel", ModelOptions.kernel), kernel_options()),
    ):
        users = [name for name, options in uses.items() if key in options]
        if users and chosen not in users:
            return False
    return True
