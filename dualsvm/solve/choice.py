"""Which backends a solve tries, and in what order: that of their expected times.

A backend is a solver, a program is an SVM's dual QP, and a batch is several programs over one kernel matrix. A
first-order backend, such as SMO or an ADMM solver, needs more iterations the worse a program is conditioned.
``CHOOSERS`` holds the values of ``settings.backend``, such as ``"auto"``, that leave the choice to this module.
"""

import logging
import math
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from dualsvm._util import loops, tuning, why_not_compiled
from dualsvm.backends.base import Backend
from dualsvm.backends.table import BACKENDS, CHOOSERS, find_backend
from dualsvm.errors import InputError, UnavailableError
from dualsvm.problem import Batch, Program
from dualsvm.solve.settings import Settings


class Choice(NamedTuple):
    """A backend's place in the ranking.

    Attributes:
        seconds: What it is expected to take for each program.
        together: Whether it would get the whole batch in one call.
        work: The seconds after which the backend should leave a program to the next one. The backend estimates the time
            that it has spent by counting its operations, and not from a clock.
    """

    backend: Backend
    seconds: float
    together: bool
    work: float = math.inf


def _ranking(batch: Batch, settings: Settings, together: bool) -> list[Choice]:
    """The backends that the settings allow, quickest first.

    With ``together``, a backend that can take the whole batch in one call is ranked by its time for that.
    """
    sample, size, ranked = batch.scale_summary, len(batch.variables) // len(batch), []
    best = math.inf
    for backend in sorted(_allowed(settings), key=lambda each: not each.takes_batches):
        if backend.first_order and best < backend.costs.startup < math.inf:
            continue  # Its start-up alone exceeds the best time so far, and estimating the rest takes time too.
        if sample.is_extended and not backend.takes_extended:
            ranked.append(Choice(backend, math.inf, False))
            continue
        seconds = backend.batch_cost(batch, settings.matrix_rows) if together else math.inf
        takes_batch, best = seconds < math.inf, min(best, seconds)
        ranked.append(Choice(backend, seconds if takes_batch else backend.cost(sample, size), takes_batch))
    return sorted(ranked, key=lambda choice: choice.seconds)


def _allowed(settings: Settings) -> list[Backend]:
    if settings.backend not in CHOOSERS:
        return [find_backend(settings.backend)]
    if settings.backend == "cvxpy":
        return [each for each in BACKENDS.values() if each.through_cvxpy]
    return [each for each in BACKENDS.values() if loops or not each.takes_batches]


def may_batch(settings: Settings) -> bool:
    """Whether these settings allow a backend that takes whole batches. Such backends release the GIL."""
    return any(each.takes_batches and not each.unusable() for each in _allowed(settings))


def batch_choice(batch: Batch, settings: Settings) -> Choice | None:
    """The quickest backend, if it is one that takes the whole batch in one call. Otherwise None.

    Such backends are first-order methods, which can be far slower than expected. So the returned ``work`` limits the
    backend to ``tuning.OVERRUN`` times the expected seconds of the quickest backend that is not first-order. That
    bounds the time lost, whichever of the two is really the quicker.
    """
    if not batch.variables.points.convex or not may_batch(settings):
        return None
    first, *others = _ranking(batch, settings, together=True)
    if not first.together or first.backend.refusal(batch.scale_summary):
        return None
    rival = next((each.seconds for each in others if not each.backend.first_order), math.inf)
    return first._replace(work=tuning.OVERRUN * rival)


def candidates(program: Program, settings: Settings, first_order_last: bool = False) -> Iterator[Backend]:
    """The backends to try on one program, in order. ``first_order_last`` moves the first-order methods to the end.

    Whether a backend is usable is checked only when its turn comes, which spares the import of the later ones.
    """
    if settings.backend not in CHOOSERS:
        backend = find_backend(settings.backend)
        if reason := backend.refusal(program):
            raise UnavailableError(f"The {backend.name} backend is unavailable: {reason}.")
        yield backend
        return
    ranked = [each for each in _ranking(Batch.of(program), settings, False) if each.seconds < math.inf]
    if why_not_compiled and settings.backend == "auto" and ranked[0].seconds > tuning.SLOW_SECONDS:
        _say_why_slow()
    cvxpy_first = not loops and _suits_cvxpy(program, max(len(program), settings.job_size))
    backends = sorted(
        (choice.backend for choice in ranked),
        key=lambda each: (first_order_last and each.first_order, cvxpy_first and not each.through_cvxpy),
    )
    # A commercial solver whose licence limits the problem's size is there for evaluation only, so it is used only if
    # the user names it.
    usable = (each for each in backends if not each.refusal(program) and each.size_limit() is None)
    yield from islice(usable, tuning.MOST_LARGE_ATTEMPTS if len(program) > tuning.WHOLE_VARIABLES else None)


def backend_order(program: Program, settings: Settings | None = None) -> list[str]:
    """The backends that a fit would try on ``program``, in order, without solving.

    The first is the one that the fit uses, unless its answer fails the certificate or takes too long.
    """
    settings = settings or Settings()
    first = [choice.backend] if (choice := batch_choice(Batch.of(program), settings)) else []
    return list(dict.fromkeys(each.name for each in (*first, *candidates(program, settings))))


@cache
def _say_why_slow() -> None:
    """Log, once in a process, that the compiled solvers are missing.

    The fit is slower but still correct, so this is a log message and not a Python warning.
    """
    logging.getLogger("dualsvm").warning("This fit is slower than it could be: %s.", why_not_compiled)


def _suits_cvxpy(program: Program, size: int) -> bool:
    """Without the compiled solvers: whether a fit is small enough to try CVXPY's solvers before the built-in ``ipm``.

    The fit's ``size``, in variables, must be within one limit. For a large fit with a linear kernel, X's entries must
    be within another.
    """
    entries = 0 if program.linear is None or size <= tuning.WHOLE_VARIABLES else program.linear.X.size
    return size <= tuning.CVXPY_MOST_VARIABLES and entries <= tuning.CVXPY_LINEAR_ENTRIES


def check_settings(settings: Settings) -> None:
    """Raise ``InputError`` for an unknown backend, or for an option that would be rejected or ignored."""
    if settings.backend not in CHOOSERS:
        backend = find_backend(settings.backend)
        backend.check_options({}, settings.max_iter)
        if unused := ", ".join(sorted(set(settings.options) - {backend.name})):
            raise InputError(f"There are options for {unused}, but the backend is {backend.name}.")
    for name, options in settings.options.items():
        find_backend(name).check_options(options)
