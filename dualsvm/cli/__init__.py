"""The command line: arguments and exit codes, and no logic.

A command is a function that ``COMMANDS`` lists. It imports NumPy, pandas and the solvers inside its
body, so that ``--help`` and ``--version`` answer at once.
"""

from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import typer

from dualsvm.cli import comparing, models
from dualsvm.cli.messages import guarded
from dualsvm.cli.options import with_option_groups

_SOLVERS = comparing.compare, comparing.fuzz, comparing.export_problem, comparing.backends
_MODELS = models.fit, models.predict, models.influence, models.evaluate, models.export
_IN_ORDER: Any = *_SOLVERS, *_MODELS, comparing.audit, comparing.record, comparing.check, models.plot
COMMANDS = {command.__name__.replace("_", "-"): command for command in _IN_ORDER}


def main(args: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    build_app(COMMANDS)(args, prog_name="dualsvm")


def build_app(commands: Mapping[str, Callable[..., None]]) -> typer.Typer:
    """An application whose commands all take option groups, and report errors and warnings alike."""
    settings: Any = {"context_settings": {"help_option_names": ["-h", "--help"]}, "no_args_is_help": True}
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, **settings)
    app.callback()(_root)
    for name, command in commands.items():
        app.command(name)(guarded(with_option_groups(command)))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"dualsvm {version('dualsvm')}")
        raise typer.Exit


_VERSION = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version.")


def _root(_: bool = _VERSION) -> None:
    """Support vector machines with a proof of optimality, from one CVXPY dual on any backend."""
