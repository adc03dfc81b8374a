"""A disagreement cut down to a small case, and the files that show it to the solver's maintainers."""

import os
import shlex
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from pprint import pformat
from string import Template
from typing import Any, NoReturn

import numpy as np
from sklearn.utils import _safe_indexing, check_array, indexable

from dualsvm._util import Ints
from dualsvm.backends.base import Backend, Request
from dualsvm.backends.plugins import FunctionBackend
from dualsvm.backends.table import find_backend
from dualsvm.comparison.claims import allowed_residual
from dualsvm.comparison.document import csv_text
from dualsvm.comparison.fuzzing import FuzzReport, random_study
from dualsvm.comparison.plan import DEFAULT_TIME_LIMIT, Plan
from dualsvm.comparison.program_files import check_exportable, export_program
from dualsvm.comparison.results import Report
from dualsvm.comparison.runner import compare_studies
from dualsvm.comparison.verdicts import ProblemReport
from dualsvm.comparison.wrappers import of_rows
from dualsvm.errors import BackendError, InfeasibleError, InputError
from dualsvm.formulation import is_factored
from dualsvm.matrices import dense
from dualsvm.problem import Program
from dualsvm.solve import Settings, solve_program, solve_raw
from dualsvm.storage.atomic import write_text

Show = Callable[[str], None] | None

MOST_TRIALS = 400
"""The most smaller data sets that are tried in shrinking one case."""
MOST_SECONDS = 300.0
"""The seconds of shrinking one case after which no further trial starts."""


def shrink(report: Report | FuzzReport, folder: str | os.PathLike[str], show: Show = None) -> list[str]:
    """Cut each fault in ``report`` down to a small case, and write a script that shows it without dualsvm.

    Rows and columns are dropped by delta debugging (Zeller and Hildebrandt), for as long as the backend is still
    blamed in the same way. That stops after 400 trials or 5 minutes for each case.

    Args:
        report: From ``compare``, which gives a case for each backend at fault; or from ``fuzz``, which gives one for
            each finding.
        folder: Where the files go. It is made if it is needed.
        show: Called with a line of progress at each trial.

    Returns:
        A line for each case, which says how far it shrank and how to run its script.
    """
    cases: list[tuple[str, str, ProblemReport, Plan]] = []
    if isinstance(report, FuzzReport):
        for finding in report.findings:
            study, as_given = random_study(finding.seed)
            plan = replace(report.plan, single_call=True, as_given=as_given, check_fit=False)
            (again,) = compare_studies([study], plan, only=[finding.backend]).problems
            cases.append((finding.backend, f"{finding.backend}_{finding.seed}", again, plan))
    else:
        failures = [each for each in report.problems if each.verdict == "disagree"]
        failures.sort(key=lambda each: len(each.problem.program))
        for name in dict.fromkeys(name for each in failures for name in each.blamed):
            cases.append((name, name, next(each for each in failures if name in each.blamed), report.plan))
    lines = []
    for name, stem, first, plan in cases:
        # A program that was built by hand has no rows to cut.
        can_shrink = first.study.program is None and name in first.blamed
        small = _Shrinker(first, name, plan, show).smallest() if can_shrink else first
        command = _write_case(small, name, plan, Path(folder), stem.replace(":", "_"))
        change = "kept at" if small is first else f"cut from {_shape(first)} to"
        lines.append(f"{name}: {change} {_shape(small)}. {command}")
    return lines


class _Shrinker:
    """Holds the smallest case so far on which the backend has the fault that it first had."""

    def __init__(self, first: ProblemReport, name: str, plan: Plan, show: Show) -> None:
        self.first = self.best = first
        self._name, self._plan, self._show = name, replace(plan, n_jobs=1, check_fit=False), show
        self._trials, self._deadline = 0, time.monotonic() + MOST_SECONDS
        # Each trial also runs one correct backend, that with the fewest calls, to show that the smaller case can be
        # solved. A false claim of success is wrong in any case, so it needs no such witness.
        witnesses = [each for each, run in first.backends.items() if run.correct and each not in first.blamed]
        witnesses.sort(key=lambda each: first.backends[each].log.calls)
        self._backends = [name, *witnesses[: not first.backends[name].log.false_claim]]
        X, kernel = first.study.X, first.problem.kernel
        is_matrix = kernel.reads_features or kernel.is_precomputed
        self._X = np.asarray(X) if is_matrix and isinstance(X, list) else indexable(X)[0]
        sizes = self._X.shape if kernel.reads_features else [first.problem.n_samples]
        self._kept: list[Ints] = [np.arange(size) for size in sizes]  # The rows, then any feature columns.

    def smallest(self) -> ProblemReport:
        if len(self.first.problem.rows) < len(self._kept[0]):
            self._try(0, self.first.problem.rows)
        while any([self._cut(axis) for axis in range(len(self._kept))]):  # noqa: C419 (every axis gets its turn)
            pass
        return self.best

    def _cut(self, axis: int) -> bool:
        """Drop halves, then quarters, down to single rows or columns. True if any was dropped."""
        size = before = len(self._kept[axis])
        while size > 1:
            size = (min(size, len(self._kept[axis])) + 1) // 2
            # Shuffled, since in a sorted file a half of the rows is often a whole class.
            order = np.random.default_rng(0).permutation(self._kept[axis])
            for start in range(0, len(order), size):
                if self._trials >= MOST_TRIALS or time.monotonic() > self._deadline:
                    return False
                if len(rest := np.setdiff1d(self._kept[axis], order[start : start + size])):
                    self._try(axis, rest)
        return len(self._kept[axis]) < before

    def _try(self, axis: int, rest: Ints) -> None:
        """Compare on only the rows (``axis`` 0) or columns (1) in ``rest``, and keep that case if the fault remains."""
        kept = [rest if each == axis else own for each, own in enumerate(self._kept)]
        self._trials += 1
        if self._show:
            self._show(f"shrinking {self._name}'s case: {_shape(self.best)}, trial {self._trials}")
        study, rows = self.first.study, kept[0]
        X, names = _safe_indexing(self._X, rows), study.feature_names
        if self.first.problem.kernel.is_precomputed:
            X = _safe_indexing(X, rows, axis=1)
        elif len(kept) > 1:
            X = _safe_indexing(X, kept[1], axis=1)
            names = None if names is None else [names[j] for j in kept[1].tolist()]
        fit_params = {key: of_rows(values, rows) for key, values in study.fit_params.items()}
        study = replace(study, X=X, y=of_rows(study.y, rows), fit_params=fit_params, feature_names=names)
        try:
            with warnings.catch_warnings(action="ignore"):
                problems = compare_studies([study], self._plan, only=self._backends).problems
        except InputError:  # Such as a class with no rows left, or a constraint on a column that has gone.
            return
        for each in problems:
            if each.blamed == (self._name,) and self._fault(each) == self._fault(self.first):
                self.best, self._kept = each, kept

    def _fault(self, report: ProblemReport) -> tuple[str, str | None]:
        outcome = report.backends[self._name]
        return outcome.status, outcome.log.false_claim.condition if outcome.log.false_claim else None


def _shape(report: ProblemReport) -> str:
    columns = f"× {np.shape(report.study.X)[1]:,}" if report.problem.kernel.reads_features else "rows"
    return f"{len(report.problem.rows):,} {columns}"


_MOST_CELLS = 1_000_000
"""The most cells (rows × features) of a case's data that are written as a .csv file. Larger data gets none."""


def _write_case(report: ProblemReport, name: str, plan: Plan, folder: Path, stem: str) -> str:
    """Write the files for the backend or variant ``name``, and say how to run the script."""
    program, best = report.problem.program, report.best
    folder.mkdir(parents=True, exist_ok=True)
    if report.problem.kernel.reads_features and np.prod(np.shape(report.study.X)) <= _MOST_CELLS:
        write_text(folder / f"case_{stem}.csv", _data(report))
    try:
        check_exportable(program, folder / f"case_{stem}.qps")
    except InputError as error:  # The other backends' cases must still be written.
        return f"There is no script. {error}"
    for suffix in ("qps", "npz"):
        export_program(program, folder / f"case_{stem}.{suffix}", best.final if best else None, report.name)
    path = folder / f"reproduce_{stem}.py"  # A file named osqp.py would shadow the solver's module.
    settings = plan.settings(report.study.estimator)[name]
    write_text(path, _script(report, name, settings))
    quoted = f'"{path}"' if os.name == "nt" else shlex.quote(str(path))
    return f"Run python {quoted}{'' if _script_name(find_backend(settings.backend)) else ' MODULE:FUNCTION'}"


def _data(report: ProblemReport) -> str:
    """The case's training data as CSV text: the features, any per-row arguments of ``fit``, and the target."""
    study = report.study
    X = dense(check_array(study.X, accept_sparse="csr", dtype=np.float64))
    names = [f"x{j + 1}" for j in range(X.shape[1])] if study.feature_names is None else study.feature_names
    given = {**study.fit_params, "target": study.y}
    more = {key: np.ravel(values).tolist() for key, values in given.items() if np.ndim(values)}
    rows = ([*X[row], *(values[row] for values in more.values())] for row in range(len(X)))
    return csv_text([[*map(str, names), *more], *rows])


def _single_call(program: Program, settings: Settings) -> tuple[Program, Request]:
    """The program and the request that the backend would get under ``--single-call``, found without calling it."""
    calls = []

    def intercept(backend: Backend, given: Program, request: Request) -> NoReturn:
        calls.append((given, request))
        raise BackendError("The blamed solver is not called, since it may crash this process.")

    with suppress(BackendError):
        solve_raw(program, replace(settings, single_call=True, intercept=intercept))
    return calls[0]


def _script(report: ProblemReport, name: str, settings: Settings) -> str:
    """The text of the reproducing script. Every value is a Python literal, so that no label can become code."""
    backend, outcome = find_backend(settings.backend), report.backends[name]
    program, request = outcome.log.false_call or _single_call(report.problem.program, settings)
    options = backend.translate(request) if hasattr(backend, "translate") else request.options
    values: dict[str, Any] = dict.fromkeys(("Q", "Z", "delta", "scales")) | {
        "problem": report.name,
        "seen": f"{name} {outcome.version or ''}: {outcome.reason or report.reason}",
        "solver": _script_name(backend),
        "options": {key: np.asarray(value).item() for key, value in options.items() if np.isscalar(value)},
        "residual": allowed_residual(backend, program, request, settings.tol),
        "tol": None if outcome.log.false_claim else settings.tol,
        "optimum": _optimum(program, report, settings),
    }
    literals = {key: repr(value) for key, value in values.items()}
    arrays = {key: getattr(program, key) for key in ("pAdu" if is_factored(program) else "QpAdu")}
    if is_factored(program):
        arrays |= {"Z": dense(program.Z), "scales": program.column_scales}
        arrays |= {"delta": program.delta} if program.ridge else {}
    literals |= {key: pformat(array.tolist(), width=100, compact=True) for key, array in arrays.items()}
    return Template(Path(__file__).with_name("reproduce.txt").read_text("utf-8")).substitute(literals)


def _script_name(backend: Backend) -> str | None:
    """The name by which the script calls the backend: "module:function", or CVXPY's name for the solver.

    It is None for dualsvm's own solvers, and for a function that another process cannot import.
    """
    if isinstance(backend, FunctionBackend):
        return backend.address
    return backend.name.upper() if backend.through_cvxpy else None


def _optimum(program: Program, report: ProblemReport, settings: Settings) -> float | None:
    """The certified minimum, from a backend that was not blamed, since the blamed one may crash this process."""
    good = (name for name, run in report.backends.items() if run.correct and name not in report.blamed)
    witness = Settings(next(good, "auto").partition(":")[0], settings.tol, DEFAULT_TIME_LIMIT)
    with suppress(BackendError, InfeasibleError):
        if (certificate := solve_program(program, witness).certificate).certified:
            return -float(certificate.dual)
    return None
