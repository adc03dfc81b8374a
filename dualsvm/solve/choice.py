"""Which backends ``auto`` tries, in what order, and whether a backend gets the program whole."""

from collections.abc import Iterator

from dualsvm.backends.base import Backend
from dualsvm.backends.table import BACKENDS, find_backend
from dualsvm.errors import UnavailableError
from dualsvm.problem.program import Program
from dualsvm.solve.settings import WHOLE_VARIABLES, Settings

LARGE_THIN_VARIABLES = 10_000
_LARGE_THIN_ENTRIES = 1_000_000
_WHOLE_FACTOR_ENTRIES = 20_000_000
"""Past this, CVXPY's copies of a thin factor take gigabytes."""


def is_large(program: Program, job_size: int = 0) -> bool:
    """Whether a built-in backend goes first."""
    size = max(len(program), job_size)
    if program.linear is not None and program.thin:
        return size > LARGE_THIN_VARIABLES or (
            size > WHOLE_VARIABLES and program.linear.X.size > _LARGE_THIN_ENTRIES
        )
    return size > WHOLE_VARIABLES


def needs_working_sets(program: Program, backend: Backend) -> bool:
    if backend.built_in:
        return backend.name == "smo"
    if program.linear is not None and program.thin and program.linear.X.size <= _WHOLE_FACTOR_ENTRIES:
        return False
    return len(program) > WHOLE_VARIABLES


def candidates(program: Program, settings: Settings) -> Iterator[Backend]:
    """The backends to try, best first. Each is looked at only when its turn comes, to spare its import."""
    if settings.backend != "auto":
        backend = find_backend(settings.backend)
        if reason := backend.refusal(program):
            raise UnavailableError(f"The {backend.name} backend is unavailable: {reason}.")
        yield backend
        return
    order = ["clarabel", "gurobi", "scs", "osqp", "ipm", "smo"]
    if is_large(program, settings.job_size):
        order = ["ipm", "clarabel", "smo"] if program.thin else ["smo", "scs", "clarabel"]
    for backend in map(BACKENDS.__getitem__, order):
        # A licence with a size limit is for evaluation only, so the user has to ask for it by name.
        if not backend.refusal(program) and backend.size_limit() is None:
            yield backend


def backend_order(program: Program, settings: Settings | None = None) -> list[str]:
    """The backends that a solve would try, without solving."""
    return [backend.name for backend in candidates(program, settings or Settings())]
