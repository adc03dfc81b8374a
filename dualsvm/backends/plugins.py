"""Backends that installed packages offer through an entry point. Each is imported only once it is named."""

from dataclasses import dataclass
from functools import cache
from importlib import metadata

from dualsvm.backends.base import Answer, Backend, Options, Request
from dualsvm.backends.function import FunctionBackend
from dualsvm.errors import UnavailableError
from dualsvm.forking import loading
from dualsvm.problem.program import Program

GROUP = "dualsvm.backends"


@dataclass(frozen=True)
class _Broken(Backend):
    """Stands in for a plugin that does not load, so that it is listed with the reason and stops no other."""

    name: str
    reason: str
    install = "pip install its package again"

    def version(self) -> None:
        return None

    def unusable(self) -> str:
        return self.reason

    def check_options(self, options: Options, max_iter: int | None = None) -> None:
        """With nothing to ask, no option is known to be wrong."""

    def solve(self, program: Program, request: Request) -> Answer:
        raise UnavailableError(self.reason)


@cache
def plugins() -> dict[str, metadata.EntryPoint]:
    return {entry.name.lower(): entry for entry in metadata.entry_points(group=GROUP)}


def load_plugin(name: str) -> Backend:
    """The entry point names a function as ``register_backend`` takes it, or an instance of ``Backend``."""
    entry = plugins()[name]
    try:
        with loading:
            found = entry.load()
    except Exception as error:  # Someone else's code, which can fail in any way.
        return _Broken(name, f"{entry.value} fails to load: {type(error).__name__}: {error}")
    if isinstance(found, Backend) and found.name == name:
        return found
    if callable(found) and not isinstance(found, type):
        return FunctionBackend(name, found, entry.dist.version if entry.dist else None)
    return _Broken(name, f"{entry.value} must be a function, or an instance of Backend named '{name}'")
