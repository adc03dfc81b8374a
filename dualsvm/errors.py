"""dualsvm's exception classes, the helpers that word their messages, and the function that issues its warnings."""

import importlib.util
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile


class DualSVMError(Exception):
    """The base of all of dualsvm's errors."""


class InputError(DualSVMError, ValueError):
    """The data, a file or an option cannot be used. The message gives the cause and the remedy."""


class InfeasibleError(InputError):
    """The problem is proven to have no solution, as when a hard margin is asked of classes that overlap."""


class TooLargeError(InputError):
    """The work is past a stated limit, or would not fit in memory."""


class BackendError(DualSVMError):
    """A backend gave no answer."""


class UnavailableError(DualSVMError):
    """A backend or an extra is not installed, or a licence refuses the problem."""


@contextmanager
def within(place: str) -> Iterator[None]:
    """Start the message of any ``InputError`` with ``place``, such as a file's name, unless that is empty."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",) if place else error.args
        raise


def check_limit(count: int, limit: int, what: str, remedy: str) -> None:
    """Raise ``TooLargeError`` if ``count`` is over ``limit``. The count replaces the last ``{}`` in ``what``."""
    if count > limit:
        before, _, after = what.rpartition("{}")
        raise TooLargeError(f"{before}{count:,}{after}, and the limit is {limit:,}. {remedy}")


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however many frames of dualsvm and scikit-learn lie below it."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = takewhile(lambda module: module.partition(".")[0] in ("dualsvm", "sklearn"), modules)
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)


def install_command(extra: str) -> str:
    """How to install ``extra``, which is a key of ``[project.optional-dependencies]`` in ``pyproject.toml``."""
    return f'pip install ".[{extra}]" in a clone of dualsvm'


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise an error that names ``extra`` unless ``module``, which it provides, is installed."""
    if importlib.util.find_spec(module) is None:
        remedy = f"run {install_command(extra)}"
        raise UnavailableError(f"{purpose} needs the '{extra}' extra ({module}): {remedy}.")
