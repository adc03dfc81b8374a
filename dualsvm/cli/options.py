"""Groups of options that several commands share.

A command declares a parameter of type ``ModelOptions``, ``FormatOptions`` or one of its subclasses, with no default.
The user sees a flag for each of that class's fields, and the command gets one checked instance.
"""

import csv
import functools
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Annotated, Any

import typer

from dualsvm.data.options import MISSING_POLICIES, SCALINGS, DataOptions, FormatOptions, StudyOptions
from dualsvm.errors import InputError
from dualsvm.estimators.options import ModelOptions, number_or_text
from dualsvm.estimators.specs import MODELS

DATA_HELP = "A CSV, Excel, LIBSVM, ARFF or Parquet file, - for stdin, or iris, wine, breast_cancer, digits or diabetes."
MODEL_HELP = "A model file from 'dualsvm fit', dualsvm.save or LIBSVM's svm-train."


def flag(spelling: str, metavar: str, help: str, panel: str | None = None) -> Any:
    """An option whose help says its default in words. A switch has an empty ``metavar``."""
    return typer.Option(spelling, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


@dataclass(frozen=True)
class _Field:
    """How one field of a group appears on the command line."""

    kind: Any
    metavar: str
    help: str
    spelling: str | None = None
    convert: Callable[[Any], Any] = lambda value: value


def split_names(lists: list[str]) -> tuple[str, ...]:
    """The names in comma-separated lists. One that holds a comma is quoted, as in a CSV file."""
    rows = csv.reader((" ".join(text.splitlines()) for text in lists), skipinitialspace=True)
    return tuple(name.strip() for row in rows for name in row if name.strip())


def raw_options(texts: list[str]) -> dict[str, dict[str, Any]]:
    """Each backend's options, from the values of ``--option BACKEND.KEY=VALUE``."""
    options: dict[str, dict[str, Any]] = {}
    for text in texts:
        if not (found := re.fullmatch(r"\s*([^.=]+)\.([^=]+?)\s*=\s*(.*?)\s*", text)):
            raise InputError(f"--option takes BACKEND.KEY=VALUE, such as osqp.max_iter=500, not {text!r}.")
        options.setdefault(found[1].lower(), {})[found[2]] = _typed(found[3])
    return options


def _typed(text: str) -> Any:
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _values(lists: list[str]) -> tuple[float | str, ...]:
    """The values of a flag that can be repeated, and can list several between commas."""
    return tuple(number_or_text(text.strip()) for each in lists for text in each.split(","))


def _names(help: str) -> _Field:
    return _Field(list[str], "A,B", help, convert=split_names)


def _models_with(option: str) -> str:
    return ", ".join(name for name, spec in MODELS.items() if option in spec.options)


_FIELDS = {
    "Model": {
        "model": _Field(str, "NAME", f"One of {', '.join(MODELS)}. Default: svc."),
        "C": _Field(
            list[str], "C,...", "Cost of a violation; inf for a hard margin. Default: 1.", "-C", _values
        ),
        "kernel": _Field(str, "NAME", "linear (default), rbf, laplacian, poly, sigmoid or precomputed."),
        "gamma": _Field(list[str], "G,...", "A number, scale or auto. Default: scale.", None, _values),
        "degree": _Field(int, "N", "Degree of the poly kernel. Default: 3."),
        "coef0": _Field(float, "X", "Constant in the poly and sigmoid kernels. Default: 0."),
        "nu": _Field(float, "X", f"For {_models_with('nu')}. Default: 0.5."),
        "epsilon": _Field(
            float,
            "X",
            f"The error that costs nothing, for {_models_with('epsilon')}. Default: 0.1, or 0 for linear-svr.",
        ),
        "loss": _Field(
            str,
            "NAME",
            "For linear-svc, squared-hinge (default) or hinge. For linear-svr, epsilon-insensitive (default) or "
            "squared-epsilon-insensitive.",
        ),
        "penalty": _Field(str, "NAME", "For linear-svc: l2 (default), or l1 for few nonzero weights."),
        "multi_class": _Field(str, "NAME", "For linear-svc: ovr (default) or crammer-singer."),
        "intercept_scaling": _Field(
            float,
            "X",
            f"For {_models_with('intercept_scaling')}: the larger, the less b is penalised. Default: 1.",
        ),
        "class_weight": _Field(str, "WEIGHTS", "balanced, or LABEL=WEIGHT,..."),
        "no_intercept": _Field(bool, "", "Fix the intercept b at 0."),
        "indefinite": _Field(
            str, "ACTION", "For an indefinite kernel: auto (default), error, shift or local."
        ),
        "positive": _names("Features whose weights must be 0 or more."),
        "negative": _names("Features whose weights must be 0 or less."),
    },
    "Data": {
        "target": _Field(
            str, "COLUMN", "The column to predict, by name or number from 1. Default: the last."
        ),
        "no_target": _Field(bool, "", "For one-class: every column is a feature."),
        "groups": _Field(str, "COLUMN", "Each row's subject. Its rows are held out together in every fold."),
        "weights": _Field(str, "COLUMN", "Each row's weight, in the fit and in the held-out scores."),
        "features": _names("Use only these columns."),
        "drop": _names("Leave out these columns."),
        "categorical": _names("Treat these columns as categories, even if they hold numbers."),
        "keep_case": _Field(bool, "", "Keep apart labels and categories that differ only in case."),
        "na_values": _names("What marks a missing value, in place of NA, ?, null and the like."),
        "keep_text": _names("Words such as NA that are values in a text column, and not missing."),
        "missing": _Field(
            str, "ACTION", f"For missing values: {', '.join(MISSING_POLICIES)}. Default: error."
        ),
        "scale": _Field(str, "METHOD", f"One of {', '.join(SCALINGS)}. Default: none."),
        "sample": _Field(int, "N", "Use N random rows, keeping the classes' shares."),
        "seed": _Field(int, "N", "The seed of --sample. Default: 0."),
    },
    "File format": {
        "encoding": _Field(str, "NAME", "Such as cp1252 or utf-16. Default: UTF-8."),
        "delimiter": _Field(str, "MARK", "A character, or tab or space. Default: found from the file."),
        "decimal": _Field(str, "MARK", "A point or a comma. Default: found from the file."),
        "header": _Field(bool, "", "Whether the first line names the columns.", "--header/--no-header"),
        "skip_rows": _Field(int, "N", "The number of lines above the table."),
        "first_index": _Field(int, "0|1", "Where the indices of LIBSVM text start."),
        "sheet": _Field(str, "NAME", "The sheet of an Excel workbook. Default: the first."),
    },
}
_GROUPS = (ModelOptions, StudyOptions, DataOptions, FormatOptions)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """``command`` with each parameter that is a group replaced by the group's flags."""
    own = inspect.signature(command, eval_str=True).parameters.values()
    groups = {parameter.name: parameter.annotation for parameter in own if parameter.annotation in _GROUPS}
    owner = {field.name: name for name, group in groups.items() for field in fields(group)}
    flags = {
        name: (panel, each) for panel in _FIELDS for name, each in _FIELDS[panel].items() if name in owner
    }

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given: dict[str, dict[str, Any]] = {name: {} for name in groups}
        for name, (_, each) in flags.items():
            if (value := arguments.pop(f"group_{name}")) not in (None, []):
                given[owner[name]][name] = each.convert(value)
        command(**arguments, **{name: group(**given[name]) for name, group in groups.items()})

    parameters = [item.replace(kind=item.KEYWORD_ONLY) for item in own if item.name not in groups]
    parameters += [_parameter(name, panel, each) for name, (panel, each) in flags.items()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(name: str, panel: str, field: _Field) -> inspect.Parameter:
    """A flag that defaults to None, so that the defaults live in the group's dataclass alone."""
    spelling = field.spelling or "--" + name.replace("_", "-")
    option = flag(spelling, field.metavar, field.help, panel)
    annotation = Annotated[field.kind | None, option]  # type: ignore[name-defined]
    return inspect.Parameter(
        f"group_{name}", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
