"""Solve the same problems on several backends, each alone, and judge whether they agree."""

from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import dataclass, fields
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from dualsvm.backends.base import Options
from dualsvm.backends.cvxpy_solvers import installed_solvers
from dualsvm.backends.table import with_added_backends
from dualsvm.comparison.isolation import Lost, isolated
from dualsvm.comparison.plan import DEFAULT_MATCH_TOL, Plan, Study
from dualsvm.comparison.results import Report
from dualsvm.comparison.solving import Outcome, run_backend
from dualsvm.comparison.verdicts import NamedProblem, ProblemReport, named_problems, proof_of_no_solution
from dualsvm.comparison.wrappers import study_of
from dualsvm.data.words import printable
from dualsvm.errors import BackendError, InputError
from dualsvm.estimators.problems import Problem
from dualsvm.problem.kernels import Kernel
from dualsvm.problem.program import Program
from dualsvm.problem.validation import validate
from dualsvm.solve.settings import Settings


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a comparison. ``report`` holds the solves that had finished."""

    def __init__(self, report: Report) -> None:
        self.report = report


@dataclass(frozen=True)
class Entry:
    """A problem that is ready to be solved: the settings of each backend and, if it has no solution, why."""

    named: NamedProblem
    settings: dict[str, Settings]
    no_solution: str | None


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
    repeat: int = 1,
    isolate: bool = False,
    **fit_params: Any,
) -> Report:
    """Solve ``estimator``'s problems on each backend, and report whether the answers agree.

    The estimator is not changed. Its ``max_iter``, ``cache_size`` and ``backend_options`` apply to the solves.

    Args:
        estimator: An SVM of dualsvm's or scikit-learn's, or a Pipeline or fitted search that ends in one.
        X: The rows, as for ``fit``.
        y: The targets, as for ``fit``.
        backends: The backends, all of which must run. By default: those of OSQP, Clarabel, Gurobi and SCS
            that can, and the estimator's own if it names one. ``"all"`` adds every installed solver that can,
            and ``"osqp:loose"`` is OSQP once more, with the options given under that name.
        sample_weight: The rows' weights, as for ``fit``.
        tol: The relative gap that each raw answer must prove. By default the estimator's.
        match_tol: How closely the refined α, w and b must match.
        time_limit: Seconds for each backend on each problem. By default the estimator's, or else 60.
        options: Raw options by backend, such as ``{"osqp": {"rho": 1.0}}``, on top of the estimator's.
        strict: Whether ``equivalent`` counts as a failure.
        n_jobs: joblib's number of workers. By default the estimator's, or else that of joblib's context.
        single_call: Whether each backend gets exactly one call, on the whole program, and no retry.
        repeat: How many times to run each solve. The report gives the median time and the range.
        isolate: Whether to solve in worker processes, so that a crash or a hang is only a ``failed`` row.
        **fit_params: Other arguments of ``fit``, such as ``sensitive``.

    Raises:
        InputError: For bad data, parameters or options. A backend's failure is a row of the report.
        KeyboardInterrupt: On Ctrl-C. If any solve had finished, it has the attribute ``report``.
    """
    study = study_of(estimator, X, y, {"sample_weight": sample_weight, **fit_params})
    plan = Plan(
        backends=backends,
        tol=tol,
        match_tol=match_tol,
        time_limit=time_limit,
        options=options or {},
        strict=strict,
        single_call=single_call,
        repeat=repeat,
        isolate=isolate,
        n_jobs=study.estimator.get_params().get("n_jobs") if n_jobs is None else n_jobs,
    )
    return compare_studies([study], plan)


def compare_program(
    program: Program, backends: Sequence[str] | None = None, *, name: str = "program", **arguments: Any
) -> Report:
    """As ``compare``, for a program that was built or edited by hand.

    Args:
        program: The program, which is validated first.
        backends: As for ``compare``.
        name: What the report calls it.
        **arguments: The arguments of ``compare`` from ``tol`` to ``isolate``.
    """
    validate(program)
    if unknown := sorted(set(arguments) - {each.name for each in fields(Plan)}):
        raise InputError(f"compare_program takes no argument '{unknown[0]}'.")
    plan = Plan(backends=backends, **{key: value for key, value in arguments.items() if value is not None})
    count = len(program) - program.sides
    problem = Problem(program, np.arange(count), count, Kernel.named("precomputed"))
    named = NamedProblem(name, Study(name, None, None), problem)
    return compare_entries([Entry(named, plan.settings(None), proof_of_no_solution(program))], plan)


def compare_studies(
    studies: Sequence[Study], plan: Plan, show: Callable[[str], None] | None = None
) -> Report:
    """One report on all of ``studies``. Every problem is built first, so that bad input shows at once.

    ``show`` is told how many solves are done, and which one is awaited.
    """
    return compare_entries([entry for study in studies for entry in entries(study, plan)], plan, show)


def entries(study: Study, plan: Plan) -> list[Entry]:
    problems, settings = named_problems(study), plan.settings(study.estimator)
    return [Entry(each, settings, proof_of_no_solution(each.problem.program)) for each in problems]


def compare_entries(
    problems: Sequence[Entry], plan: Plan, show: Callable[[str], None] | None = None
) -> Report:
    """Run every backend on every problem, and judge."""
    solves = [(entry, name) for entry in problems for name in entry.settings]
    done: dict[int, Outcome] = {}
    try:
        with closing(_outcomes(solves, plan)) as pending:
            awaited = 0
            while awaited < len(solves):
                place = f"{solves[awaited][1]} on {solves[awaited][0].named.name}"
                if show:
                    show(f"{len(done)}/{len(solves)} solves done; {printable(place)}")
                done.update([next(pending)])
                awaited = next(each for each in count(awaited) if each not in done)
            next(pending, None)  # joblib releases its workers only when the generator ends.
        return _judged(problems, done, plan)
    except BrokenExecutor:
        raise BackendError(
            f"A worker process died at or after {place}: it ran out of memory, or a solver crashed. "
            "Run fewer jobs at once, or add --isolate to keep the other results."
        ) from None
    except KeyboardInterrupt:
        if not done:
            raise
        raise Interrupted(_judged(problems, done, plan)) from None


def _outcomes(solves: Sequence[tuple[Entry, str]], plan: Plan) -> Generator[tuple[int, Outcome], None, None]:
    """Each solve's position and outcome, as they finish."""
    run = with_added_backends(run_backend)
    tasks = [
        partial(run, name, entry.named.problem.program, entry.settings[name], plan, bool(entry.no_solution))
        for entry, name in solves
    ]
    if not plan.isolate:
        parallel = Parallel(plan.n_jobs, return_as="generator_unordered", max_nbytes=None)
        yield from parallel(delayed(_numbered)(*each) for each in enumerate(tasks))
        return
    installed_solvers()  # Imported once here, CVXPY is at hand in every forked worker.
    with closing(isolated(tasks, effective_n_jobs(plan.n_jobs))) as results:
        for position, result in results:
            if isinstance(result, Lost):
                entry, name = solves[position]
                result = Outcome.failed(name, entry.settings[name], reason=result.reason, crashed=True)
            yield position, result


def _numbered(position: int, task: Callable[[], Outcome]) -> tuple[int, Outcome]:
    return position, task()


def _judged(problems: Sequence[Entry], done: Mapping[int, Outcome], plan: Plan) -> Report:
    reports, positions = [], count()
    for entry in problems:
        outcomes = [
            done.get(next(positions))
            or Outcome(name, None, "unavailable", "Ctrl-C came first", interrupted=True)
            for name in entry.settings
        ]
        reports.append(
            ProblemReport.of(
                entry.named, next(iter(entry.settings.values())), outcomes, entry.no_solution, plan
            )
        )
    return Report(tuple(reports), plan)
