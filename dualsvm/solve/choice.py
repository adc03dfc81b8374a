"""Which backends a solve tries, and in what order: that of their expected times."""

import logging
import math
from collections.abc import Iterator
from functools import cache
from itertools import islice

from dualsvm._util import tuning
from dualsvm._util.compiled import loops, why_not_compiled
from dualsvm.backends.base import Backend
from dualsvm.backends.table import BACKENDS, CHOOSERS, find_backend
from dualsvm.errors import UnavailableError
from dualsvm.problem.batch import Batch
from dualsvm.problem.program import Program
from dualsvm.solve.settings import Settings


def candidates(program: Program, settings: Settings) -> Iterator[Backend]:
    """The backends to try, best first. Each is looked at only when its turn comes, to spare its import."""
    if settings.backend not in CHOOSERS:
        backend = find_backend(settings.backend)
        if reason := backend.refusal(program):
            raise UnavailableError(f"The {backend.name} backend is unavailable: {reason}.")
        yield backend
        return
    allowed = (each for each in _allowed(settings) if loops or not each.takes_batches)
    costs = {each.name: each.cost(program, len(program)) for each in allowed}
    cvxpy_first = not loops and _suits_cvxpy(program, max(len(program), settings.job_size))

    if why_not_compiled and settings.backend == "auto" and min(costs.values()) > tuning.SLOW_SECONDS:
        _say_why_slow()

    def rank(name: str) -> tuple[bool, bool, float]:
        backend = BACKENDS[name]
        return (
            settings.overran and backend.first_order,
            cvxpy_first and not backend.through_cvxpy,
            costs[name],
        )

    ranked = (BACKENDS[name] for name in sorted(costs, key=rank) if costs[name] < math.inf)
    # A licence with a size limit is for evaluation only, so the user has to ask for it by name.
    usable = (each for each in ranked if not each.refusal(program) and each.size_limit() is None)
    yield from islice(usable, tuning.MOST_LARGE_ATTEMPTS if len(program) > tuning.WHOLE_VARIABLES else None)


@cache
def _say_why_slow() -> None:
    """Once in a process. It is no warning, since the fit is as right as any."""
    logging.getLogger("dualsvm").warning("This fit is slower than it could be: %s.", why_not_compiled)


def _suits_cvxpy(program: Program, size: int) -> bool:
    """Whether the base install keeps to CVXPY, as it does for as long as that is quick. ``size`` is the job's."""
    entries = 0 if program.linear is None or size <= tuning.WHOLE_VARIABLES else program.linear.X.size
    return size <= tuning.CVXPY_THIN_VARIABLES and entries <= tuning.CVXPY_THIN_ENTRIES


def backend_order(program: Program, settings: Settings | None = None) -> list[str]:
    """The backends that ``solve`` would try, without solving."""
    return [backend.name for backend in candidates(program, settings or Settings())]


def may_batch(settings: Settings) -> bool:
    """Whether these settings leave room for a backend that takes whole batches."""
    return bool(_batchers(settings))


def batch_backend(batch: Batch, settings: Settings) -> tuple[Backend, float, bool] | None:
    """The backend that should get the whole batch, if any is expected to beat solving program by program.

    Also gives the seconds that it may spend on a program, and whether another should take over after them.
    """
    if not (batchers := _batchers(settings)):
        return None
    cost, backend = math.inf, batchers[0]
    for each in batchers:
        if cost > tuning.NEGLIGIBLE_SECONDS and (own := each.batch_cost(batch)) < cost:
            cost, backend = own, each
    outline, size = batch.scale_summary, len(batch.variables) // len(batch)
    rival = min(
        (each.cost(outline, size) for each in _allowed(settings) if not each.first_order), default=math.inf
    )
    most_expected, most_seconds = tuning.BATCH_MOST_EXPECTED[len(batch) > 1], tuning.BATCH_MOST_SECONDS
    if backend.sees_interrupts and cost < math.inf:
        most_expected = most_seconds = math.inf
    if cost > min(rival, most_expected):
        return None
    rival *= tuning.OVERRUN
    seconds = min(rival, most_seconds, settings.time_limit or math.inf)
    return backend, seconds, seconds == rival


def _allowed(settings: Settings) -> list[Backend]:
    if settings.backend not in CHOOSERS:
        return [find_backend(settings.backend)]
    return [each for each in BACKENDS.values() if settings.backend == "auto" or each.through_cvxpy]


def _batchers(settings: Settings) -> list[Backend]:
    """Raw options are for a backend's single solves, so a backend that has any gets no batches."""
    backends = (
        each for each in _allowed(settings) if each.takes_batches and each.name not in settings.options
    )
    return [each for each in backends if not each.unusable()]
