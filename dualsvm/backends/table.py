"""The table of backends, which are the solvers of the dual QP, and the functions that add, find and list them."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from dualsvm._util import loading
from dualsvm.backends import alm, cvxpy_solvers, dcd, ipm, smo
from dualsvm.backends.base import Backend, Costs
from dualsvm.backends.cvxpy_solvers import CvxpyBackend, installed_solvers
from dualsvm.backends.plugins import FunctionBackend, load_plugin, plugins
from dualsvm.errors import InputError, install_command

_TABLE: tuple[Backend, ...] = (
    CvxpyBackend(
        "osqp",
        costs=Costs(startup=0.017, linear_row=2e-4, kernel_row=2e-4, kernel_entry=1e-6),
        first_order=True,
        accuracy_options=("eps_abs", "eps_rel"),
        iteration_options=("max_iter",),
        time_option="time_limit",
        # OSQP's adaptive step size ρ is quick when it works, but stalls near 1e-4 on many linear-kernel problems.
        strategies=({"max_iter": 4000}, {"adaptive_rho": False, "max_iter": 200_000}),
        working_set_size=256,
        interrupted=lambda raw: raw.info.status == "interrupted",
    ),
    cvxpy_solvers.ClarabelBackend(
        "clarabel",
        costs=Costs(startup=0.012, linear_row=3e-5, kernel_row=0.0, kernel_entry=7e-7),
        accuracy_options=("tol_gap_abs", "tol_gap_rel", "tol_feas"),
        iteration_options=("max_iter",),
        time_option="time_limit",
        # Clarabel's default regularisation and its test for infeasibility are too coarse when C × K(x, x) is huge.
        strategies=(
            {},
            {"static_regularization_constant": 1e-12, "tol_infeas_abs": 1e-14, "tol_infeas_rel": 1e-14},
        ),
    ),
    cvxpy_solvers.GurobiBackend(
        "gurobi",
        package="gurobipy",
        install=install_command("gurobi"),
        costs=Costs(startup=0.014, linear_row=4e-5, kernel_row=0.0, kernel_entry=8e-7),
        accuracy_options=("BarConvTol", "BarQCPConvTol"),
        iteration_options=("BarIterLimit", "IterationLimit"),
        time_option="TimeLimit",
        # The barrier method goes first, and the simplex method second.
        strategies=({}, {"Method": 0, "FeasibilityTol": 1e-9, "OptimalityTol": 1e-9}),
        interrupted=lambda raw: raw["model"].Status == 11,  # GRB.INTERRUPTED
    ),
    cvxpy_solvers.ScsBackend(
        "scs",
        costs=Costs(startup=0.016, linear_row=1e-4, kernel_row=1.6e-4, kernel_entry=1e-8),
        first_order=True,
        accuracy_options=("eps_abs", "eps_rel"),
        iteration_options=("max_iters",),
        time_option="time_limit_secs",
        strategies=({"max_iters": 5000}, {"max_iters": 100_000, "eps_infeas": 1e-12}),
        interrupted=lambda raw: raw["info"]["status_val"] == -5,  # SCS_SIGINT
        stopped_early=lambda raw: "reached" in raw["info"]["status"],
    ),
    smo.SequentialMinimal(),
    ipm.BACKEND,
    dcd.CoordinateDescent(),
    alm.AugmentedLagrangianBackend(),
    cvxpy_solvers.HighsBackend(
        "highs",
        package="highspy",
        accuracy_options=("primal_feasibility_tolerance", "dual_feasibility_tolerance"),
        iteration_options=("qp_iteration_limit",),
        time_option="time_limit",
        # HiGHS's default regularisation limits the accuracy, but helps where Q is singular, so it is tried second.
        strategies=(
            {"qp_regularization_value": 0.0, "qp_iteration_limit": 100_000},
            {"qp_iteration_limit": 100_000},
        ),
    ),
    CvxpyBackend(
        "piqp",
        accuracy_options=("eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel"),
        iteration_options=("max_iter",),
    ),
)

BACKENDS: dict[str, Backend] = {backend.name: backend for backend in _TABLE}

CHOOSERS = ("auto", "cvxpy")
"""The values of ``backend`` that leave dualsvm to choose the quickest: "auto" among all, "cvxpy" among CVXPY's."""

ALL = "all"
"""In a comparison's list of backends, this stands for ``all_solvers()``."""

COMPARED_BY_DEFAULT = ("osqp", "clarabel", "gurobi", "scs")

_PACKAGES = {"proxqp": "proxsuite", "copt": "coptpy"}
"""The package to install for a CVXPY solver outside the table, where it is not named after the solver."""


def register_backend(backend: Backend | str, solve: Callable[..., tuple[Any, ...]] | None = None) -> None:
    """Add a backend, which fits and comparisons can then name. It replaces one that was added under that name.

    Args:
        backend: A ``Backend``, or a name for ``solve``.
        solve: ``solve(Q, p, A, d, u, **options)``, which minimises ½ αᵀQα + pᵀα subject to Aα = d and
            0 ≤ α ≤ u. It gets dense arrays, and returns α and the λ for which Qα + p + Aᵀλ is zero on free α.
            After those, it may return a status and its number of iterations. "optimal", "solved" or no status
            claims success, and a status that contains "limit" says that a limit was reached. If ``solve`` has a
            parameter named ``accuracy`` or ``time_limit``, that gets the tolerance to stop at, or the seconds left.
    """
    if isinstance(backend, str) and callable(solve):
        backend = FunctionBackend(backend.lower(), solve)
    elif not isinstance(backend, Backend) or solve is not None:
        raise InputError("register_backend takes an instance of Backend, or a name and a function.")
    taken = [*CHOOSERS, ALL, *(each.name for each in _TABLE)]
    if backend.name in taken or not re.fullmatch(r"[a-z0-9_-]+", backend.name):
        remedy = f"Use lower-case letters, digits, '_' and '-', and none of {', '.join(taken)}."
        raise InputError(f"A backend cannot be named '{backend.name}'. {remedy}")
    BACKENDS[backend.name] = backend


def with_added_backends(work: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap ``work`` for another process, so that it first registers there the backends that were added in this one."""
    added = {name: BACKENDS[name] for name in BACKENDS.keys() - {each.name for each in _TABLE}}
    return partial(_add_and_run, added, work)


def _add_and_run(added: dict[str, Backend], work: Callable[..., Any], *arguments: Any) -> Any:
    BACKENDS.update(added)
    return work(*arguments)


def find_backend(name: str) -> Backend:
    """The backend of this name: one in the table, a registered one, a plugin, or any other QP solver of CVXPY's."""
    key = str(name).lower()
    if key in BACKENDS:
        return BACKENDS[key]
    if key in plugins():
        return BACKENDS.setdefault(key, load_plugin(key))
    if key.upper() in _quadratic_solvers():
        return CvxpyBackend(key, _PACKAGES.get(key, key))
    remedy = f"Choose from {', '.join(BACKENDS | plugins())}, or name another of CVXPY's QP solvers."
    raise InputError(f"There is no backend named '{name}'. {remedy}")


def _quadratic_solvers() -> list[str]:
    """CVXPY's names for the solvers that take a quadratic objective, directly or as a second-order cone."""
    with loading:
        from cvxpy.constraints import SOC
        from cvxpy.reductions.solvers.defines import QP_SOLVERS, SOLVER_MAP_CONIC

    conic = [name for name, solver in SOLVER_MAP_CONIC.items() if SOC in solver.SUPPORTED_CONSTRAINTS]
    return [*QP_SOLVERS, *conic]


@dataclass(frozen=True)
class BackendInfo:
    """A backend on this machine.

    Attributes:
        name: What to pass as ``backend``.
        usable: Whether it can run here.
        version: Its version, if it is installed.
        size_limit: The most variables that its licence allows, if there is a limit.
        reason: Why it is not usable.
        install: How to get it.
    """

    name: str
    usable: bool
    version: str | None
    size_limit: int | None
    reason: str | None
    install: str

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def describe_backends() -> list[BackendInfo]:
    """Every backend in the table, then plugins and other installed CVXPY solvers for quadratic programs."""
    solvers = {name.lower() for name in installed_solvers() if name in _quadratic_solvers()}
    others = sorted({*solvers, *plugins()} - {*BACKENDS})
    described = []
    for backend in map(find_backend, [*BACKENDS, *others]):
        reason = backend.unusable()
        version, limit = backend.version(), backend.size_limit()
        described.append(BackendInfo(backend.name, not reason, version, limit, reason, backend.install))
    return described


def available_backends() -> list[str]:
    """The names of the backends that can run on this machine."""
    return [info.name for info in describe_backends() if info.usable]


def all_solvers() -> list[str]:
    """Every installed CVXPY solver for quadratic programs, and every backend that was added."""
    built_in = [each.name for each in _TABLE if not each.through_cvxpy]
    absent = [each.name for each in _TABLE if not each.version()]
    return [info.name for info in describe_backends() if info.name not in (*built_in, *absent)]
