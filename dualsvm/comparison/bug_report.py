"""The files that show one backend's fault to its maintainers: the data, the program, and a script."""

from contextlib import suppress
from dataclasses import replace
from importlib import resources
from pathlib import Path
from pprint import pformat
from string import Template
from typing import Any, NoReturn

import numpy as np
from sklearn.utils import check_array

from dualsvm.backends.base import Backend, Request
from dualsvm.backends.cvxpy_solvers import CvxpyBackend
from dualsvm.backends.plugins import FunctionBackend
from dualsvm.backends.table import find_backend
from dualsvm.comparison.document import csv_text
from dualsvm.comparison.plan import Plan
from dualsvm.comparison.problem_report import ProblemReport
from dualsvm.comparison.program_files import check_exportable, export_program
from dualsvm.errors import BackendError, InfeasibleError
from dualsvm.formulation import is_factored
from dualsvm.matrices import dense
from dualsvm.problem.program import Program
from dualsvm.solve.dispatch import solve, solve_raw
from dualsvm.solve.settings import Settings
from dualsvm.storage.atomic import write_text

_MOST_CELLS = 1_000_000
"""Larger data is no small case, and is left out."""


def write_bug_report(report: ProblemReport, name: str, plan: Plan, folder: Path) -> str:
    """Write the files for the backend or variant ``name``, and give the command that runs the script."""
    stem, program, best = name.replace(":", "_"), report.problem.program, report.best
    check_exportable(program, folder / f"case_{stem}.qps")
    folder.mkdir(parents=True, exist_ok=True)
    for suffix in ("qps", "npz"):
        export_program(program, folder / f"case_{stem}.{suffix}", best.final if best else None, report.name)
    if report.problem.kernel.reads_features and np.prod(np.shape(report.study.X)) <= _MOST_CELLS:
        write_text(folder / f"case_{stem}.csv", _data(report))
    path = folder / f"reproduce_{stem}.py"  # Under the solver's own name, it would hide the solver's module.
    settings = plan.settings(report.study.estimator)[name]
    write_text(path, _script(report, name, settings))
    return f"python {path}" + ("" if _script_name(find_backend(settings.backend)) else " MODULE:FUNCTION")


def _data(report: ProblemReport) -> str:
    study = report.study
    X = dense(check_array(study.X, accept_sparse="csr", dtype=np.float64))
    names = [f"x{j + 1}" for j in range(X.shape[1])] if study.feature_names is None else study.feature_names
    given = {**study.fit_params, "target": study.y}
    more = {key: np.ravel(values).tolist() for key, values in given.items() if np.ndim(values)}
    rows = ([*X[row], *(values[row] for values in more.values())] for row in range(len(X)))
    return csv_text([[*map(str, names), *more], *rows])


class _Call(Exception):
    """Carries a call's program and request out, in place of an answer."""


def _intercept(backend: Backend, program: Program, request: Request) -> NoReturn:
    raise _Call(program, request)


def _single_call(program: Program, settings: Settings) -> tuple[Program, Request]:
    """The scaled program and the request that the backend gets under ``--single-call``."""
    try:
        solve_raw(program, replace(settings, single_call=True, intercept=_intercept))
    except _Call as call:
        return call.args[0], call.args[1]
    raise AssertionError("a single answer takes a call")


def _script(report: ProblemReport, name: str, settings: Settings) -> str:
    """Every value goes in as a Python literal, so that no name or label can become code."""
    backend, outcome = find_backend(settings.backend), report.backends[name]
    program, request = _single_call(report.problem.program, settings)
    options = backend.translate(request) if isinstance(backend, CvxpyBackend) else request.options
    values: dict[str, Any] = {
        "problem": report.name,
        "seen": f"{name} {outcome.version or ''}: {outcome.reason or report.reason}",
        "solver": _script_name(backend),
        "options": {
            key: value.item() if isinstance(value, np.generic) else value
            for key, value in options.items()
            if np.isscalar(value)
        },
        "tol": settings.tol,
        "optimum": _optimum(program, report, settings),
        "Q": None if is_factored(program) else program.Q.tolist(),
        "Z": dense(program.Z).tolist() if is_factored(program) else None,
        "delta": program.delta.tolist() if is_factored(program) and program.ridge else None,
        "scales": program.column_scales.tolist() if is_factored(program) else None,
    }
    values |= {key: getattr(program, key).tolist() for key in ("p", "A", "d", "u")}
    template = resources.files(__package__).joinpath("reproduce.txt").read_text("utf-8")
    return Template(template).substitute({key: _literal(value) for key, value in values.items()})


def _script_name(backend: Backend) -> str | None:
    """How the script calls the backend, if it can without dualsvm."""
    if isinstance(backend, FunctionBackend):
        return backend.address
    return backend.name.upper() if backend.through_cvxpy else None


def _literal(value: Any) -> str:
    return pformat(value, width=100, compact=True) if isinstance(value, list) else repr(value)


def _optimum(program: Program, report: ProblemReport, settings: Settings) -> float | None:
    """From a backend that did well, since the blamed one may crash this process."""
    good = [name for name, run in report.backends.items() if run.correct and name not in report.blamed]
    for name in good or ["auto"]:
        with suppress(BackendError, InfeasibleError):
            chosen = replace(settings, backend=name.partition(":")[0], options={}, max_iter=None)
            if (certificate := solve(program, chosen).certificate).certified:
                return -float(certificate.dual)
    return None
