"""Solve the same problems on several backends, each alone, and judge whether they agree."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from itertools import count
from typing import Any

from joblib import Parallel, delayed

from dualsvm.backends.base import Options
from dualsvm.backends.table import with_added_backends
from dualsvm.comparison.outcome import run_backend
from dualsvm.comparison.plan import DEFAULT_MATCH_TOL, Plan, Study, check_fit_params, model_name, within
from dualsvm.comparison.problem_report import NamedProblem, ProblemReport
from dualsvm.comparison.results import Report
from dualsvm.comparison.verdicts import proof_of_no_solution
from dualsvm.data.words import printable
from dualsvm.errors import BackendError
from dualsvm.estimators.base import build_problems
from dualsvm.solve.settings import Settings


def compare(
    estimator: Any,
    X: Any,
    y: Any = None,
    backends: Sequence[str] | None = None,
    *,
    sample_weight: Any = None,
    tol: float | None = None,
    match_tol: float = DEFAULT_MATCH_TOL,
    time_limit: float | None = None,
    options: Mapping[str, Options] | None = None,
    strict: bool = False,
    n_jobs: int | None = None,
    single_call: bool = False,
    **fit_params: Any,
) -> Report:
    """Solve ``estimator``'s problems on each backend, and report whether the answers agree.

    The estimator is not changed. Its ``max_iter``, ``cache_size`` and ``backend_options`` apply to the solves.

    Args:
        estimator: One of dualsvm's estimators.
        X: The rows, as for ``fit``.
        y: The targets, as for ``fit``.
        backends: The backends, all of which must run. By default: those of OSQP, Clarabel, Gurobi and SCS
            that can, and the estimator's own if it names one.
        sample_weight: The rows' weights, as for ``fit``.
        tol: The relative gap that each raw answer must prove. By default the estimator's.
        match_tol: How closely the refined α, w and b must match.
        time_limit: Seconds for each backend on each problem. By default the estimator's, or else 60.
        options: Raw options by backend, such as ``{"osqp": {"rho": 1.0}}``, on top of the estimator's.
        strict: Whether ``equivalent`` counts as a failure.
        n_jobs: joblib's number of workers. By default the estimator's, or else that of joblib's context.
        single_call: Whether each backend gets exactly one call, on the whole program, and no retry.
        **fit_params: Other arguments of ``fit``, such as ``sensitive``.

    Raises:
        InputError: For bad data, parameters or options. A backend's failure is a row of the report.
    """
    check_fit_params("compare", fit_params)
    plan = Plan(
        backends=backends, tol=tol, match_tol=match_tol, time_limit=time_limit, options=options or {},
        strict=strict, single_call=single_call,
        n_jobs=getattr(estimator, "n_jobs", None) if n_jobs is None else n_jobs,
    )  # fmt: skip
    fit_params["sample_weight"] = sample_weight
    study = Study("", estimator, X, y, fit_params, getattr(X, "columns", None))
    return compare_studies([study], plan)


def compare_studies(
    studies: Sequence[Study], plan: Plan, show: Callable[[str], None] | None = None
) -> Report:
    """One report on all of ``studies``. Every problem is built first, so that bad input shows at once.

    ``show`` is told how many solves are done, and which one is awaited.
    """
    jobs = [job for study in studies for job in _jobs(study, plan)]
    solves = [
        delayed(with_added_backends(run_backend))(
            named.problem.program, each, bool(no_solution), plan.single_call
        )
        for named, each_backend, no_solution in jobs
        for each in each_backend
    ]
    # Without max_nbytes, large arrays would reach the workers read-only, and Numba would compile again.
    pending = Parallel(plan.n_jobs, return_as="generator", max_nbytes=None)(solves)
    reports, done = [], count()
    for named, each_backend, no_solution in jobs:
        outcomes = []
        for settings in each_backend:
            awaited = f"{settings.backend} on {named.name}"
            if show:
                show(f"{next(done)}/{len(solves)} solves done; {printable(awaited)}")
            try:
                outcomes.append(next(pending))
            except BrokenExecutor:
                raise BackendError(
                    f"A worker process died at or after {awaited}: it ran out of memory, or a solver crashed. "
                    "Run fewer jobs at once."
                ) from None
        reports.append(ProblemReport.of(named, outcomes, no_solution, plan))
    next(pending, None)  # joblib releases its workers only when the generator ends.
    return Report(tuple(reports), plan)


def _jobs(study: Study, plan: Plan) -> Iterator[tuple[NamedProblem, list[Settings], str | None]]:
    """Each problem, with the settings of each backend and, if it has no solution, the reason."""
    with within(study.name):
        problems = build_problems(study.estimator, study.X, study.y, **study.fit_params)
    study = replace(study, name=study.name or model_name(study.estimator))
    settings = plan.settings(study.estimator)
    for problem in problems:
        pair = ", {} vs {}".format(*problem.classes) if problem.classes and len(problems) > 1 else ""
        named = NamedProblem(study.name + pair, study, problem, settings[0])
        yield named, settings, proof_of_no_solution(problem.program)
