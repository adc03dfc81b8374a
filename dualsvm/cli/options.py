"""Groups of options that several commands share.

A command declares a parameter whose type is a dataclass, such as ``ModelOptions``, with no default.
The user sees a flag for each of that class's fields, with its help from ``flags.toml``. The command gets one
checked instance.
"""

import csv
import functools
import inspect
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

from dualsvm.data.options import flag_of
from dualsvm.errors import InputError
from dualsvm.selection.options import number_or_text

DATA_HELP = "A CSV, Excel, LIBSVM, ARFF or Parquet file, - for stdin, or iris, wine, breast_cancer, digits or diabetes."
_MODEL_HELP = "A model file from 'dualsvm fit', dualsvm.save or LIBSVM's svm-train."
FLAGS: dict[str, dict[str, tuple[str, str]]]
FLAGS = tomllib.loads(Path(__file__).with_name("flags.toml").read_text(encoding="utf-8"))


def flag(spellings: str, metavar: str, help: str, default: Any = None, panel: str | None = None) -> Any:
    """A Typer option, to use as a parameter's default value. A ``default`` of ``...`` makes the option required.

    Typer does not show the default, so ``help`` should state it.
    """
    shown: Any = {"metavar": metavar, "help": help, "rich_help_panel": panel, "show_default": False}
    return typer.Option(default, *spellings.split(), **shown)


switch = functools.partial(flag, metavar="", default=False)
JSON = flag("--json", *FLAGS["Output"]["json"], False)
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL_HELP)]


def split_names(lists: list[str]) -> tuple[str, ...]:
    """The names in comma-separated lists. One that holds a comma is quoted, as in a CSV file."""
    rows = csv.reader((" ".join(text.splitlines()) for text in lists), skipinitialspace=True)
    return tuple(name.strip() for row in rows for name in row if name.strip())


def raw_options(texts: list[str]) -> dict[str, dict[str, Any]]:
    """``{backend: {key: value}}``, from the values of ``--option BACKEND.KEY=VALUE``: the solvers' own options."""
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


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """``command``, with each parameter whose type is a dataclass replaced by a flag for each of that class's fields."""
    own = inspect.signature(command, eval_str=True).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}
    owner = {field.name: (name, field.type) for name, group in groups.items() for field in fields(group)}

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given: dict[str, dict[str, Any]] = {name: {} for name in groups}
        for name, (group, hint) in owner.items():
            if (value := arguments.pop(f"group_{name}")) not in (None, []):
                if name in ("C", "gamma"):
                    value = tuple(number_or_text(text.strip()) for text in ",".join(value).split(","))
                given[group][name] = split_names(value) if hint == tuple[str, ...] else value
        command(**arguments, **{name: group(**given[name]) for name, group in groups.items()})

    parameters = [item.replace(kind=item.KEYWORD_ONLY) for item in own if item.name not in groups]
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    for panel, flags in FLAGS.items():
        for name in filter(owner.__contains__, flags):
            hint = owner[name][1]
            spelling = f"--{name}/--no-{name}" if hint == bool | None else flag_of(name)
            kind: Any = list[str] if get_origin(hint) is tuple else hint
            # Each flag defaults to None, so that the defaults live in the group's dataclass alone.
            option = flag(spelling, *flags[name], panel=panel)
            parameters.append(keyword(f"group_{name}", default=option, annotation=kind | None))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
