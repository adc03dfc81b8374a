"""Which backends a solve tries, and in what order."""

import math
from collections.abc import Iterator

from dualsvm.backends.base import Backend
from dualsvm.backends.table import BACKENDS, find_backend
from dualsvm.errors import UnavailableError
from dualsvm.problem.program import Program
from dualsvm.solve.settings import Settings


def candidates(program: Program, settings: Settings) -> Iterator[Backend]:
    """The backends to try, best first. Each is looked at only when its turn comes, to spare its import."""
    if settings.backend != "auto":
        backend = find_backend(settings.backend)
        if reason := backend.refusal(program):
            raise UnavailableError(f"The {backend.name} backend is unavailable: {reason}.")
        yield backend
        return
    size = max(len(program), settings.job_size)
    costs = {name: backend.cost(program, size) for name, backend in BACKENDS.items()}
    for backend in (
        BACKENDS[name] for name in sorted(costs, key=costs.__getitem__) if costs[name] < math.inf
    ):
        # A licence with a size limit is for evaluation only, so the user has to ask for it by name.
        if not backend.refusal(program) and backend.size_limit() is None:
            yield backend


def backend_order(program: Program, settings: Settings | None = None) -> list[str]:
    """The backends that a solve would try, without solving."""
    return [backend.name for backend in candidates(program, settings or Settings())]
