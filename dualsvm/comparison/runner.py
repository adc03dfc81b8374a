"""Solve the same problems on several backends, with no fallback between them, and judge whether they agree.

A backend's raw answer is the one that it returns. The refined answer is the exact optimum that dualsvm's active-set
method reaches from it.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from dualsvm.backends.base import Options
from dualsvm.backends.table import with_added_backends
from dualsvm.comparison.isolation import Lost, Watch, isolated
from dualsvm.comparison.plan import DEFAULT_MATCH_TOL, Plan, Study
from dualsvm.comparison.results import Report
from dualsvm.comparison.solving import Outcome, fit_outcomes, solve_alone, with_refined_answer
from dualsvm.comparison.verdicts import NamedProblem, ProblemReport, named_problems
from dualsvm.comparison.wrappers import study_of, svm_to_fit
from dualsvm.data.words import printable
from dualsvm.errors import BackendError, InputError
from dualsvm.estimators import NuSVC
from dualsvm.problem import Program, validate
from dualsvm.solve import Settings

_SECONDS_IF_INFEASIBLE = 2.0
"""The time limit on a problem proven to have no solution. A backend runs only to see if it falsely claims success."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a comparison or a fuzz run. ``report`` holds the solves that had finished."""

    def __init__(self, report: Any) -> None:
        self.report = report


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
    as_given: bool = False,
    repeat: int = 1,
    isolate: bool = False,
    **fit_params: Any,
) -> Report:
    """Solve ``estimator``'s problems on each backend, and report whether the answers agree.

    Each backend's own answer must pass the certificate, with no false claim of success on the way. The refined
    answers must then match each other, and the answer of the estimator's own ``fit``.

    The estimator is not changed. Its ``max_iter``, ``cache_size`` and ``backend_options`` apply to the solves.

    Args:
        estimator: An SVM of dualsvm's or scikit-learn's, or a Pipeline or fitted search that ends in one.
        X: The rows, as for ``fit``.
        y: The targets, as for ``fit``.
        backends: The backends, all of which must run. By default: those of OSQP, Clarabel, Gurobi and SCS
            that can, and the estimator's own if it names one. ``"all"`` adds every installed solver that can,
            and ``"osqp:loose"`` is OSQP once more, with the options given under that name.
        sample_weight: The rows' weights, as for ``fit``.
        tol: The relative duality gap that each backend's own answer must prove, before refinement. By default the
            estimator's.
        match_tol: How closely the refined α, w and b must match.
        time_limit: Seconds for each backend on each problem. By default the estimator's, or else 60. A backend
            that reaches it is ``timed out``, and the verdict is then ``incomplete``.
        options: The solvers' native options by backend, such as ``{"osqp": {"rho": 1.0}}``, on top of the estimator's.
        strict: Whether ``equivalent`` counts as a failure.
        n_jobs: joblib's number of workers. By default the estimator's, or else that of joblib's context.
        single_call: Whether each backend gets exactly one call, on the whole program, and no retry.
        as_given: Whether that one call is on the program as it was built, with no centring or scaling.
        repeat: How many times to run each solve. The report gives the median time and the range.
        isolate: Whether to solve in worker processes, so that a crash or a hang is only a ``failed`` row.
        **fit_params: Other arguments of ``fit``, such as ``sensitive``.

    Returns:
        The report. ``print`` it, or read ``verdict``, ``ok`` and ``to_dict()``.

    Raises:
        InputError: For bad data, parameters or options. A backend's failure is a row of the report.
        KeyboardInterrupt: On Ctrl-C. If any solve had finished, it has the attribute ``report``.

    Example:
        >>> from dualsvm import SVC, compare
        >>> compare(SVC(), [[0], [1], [3], [4]], [0, 0, 1, 1], ["osqp", "clarabel"]).verdict
        'agree'
    """
    study = study_of(svm_to_fit(estimator, X, y, {"sample_weight": sample_weight, **fit_params}))
    n_jobs = study.estimator.get_params().get("n_jobs") if n_jobs is None else n_jobs
    plan = Plan(backends=backends, options=options or {}, tol=tol, match_tol=match_tol, time_limit=time_limit)
    plan = replace(plan, single_call=single_call, as_given=as_given, repeat=repeat, isolate=isolate)
    return compare_studies([study], replace(plan, strict=strict, n_jobs=n_jobs))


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
    return compare_studies([Study(name, None, None, program=program)], plan)


_Task = tuple[int, int, str | None]
"""A study's position, the position of one of its problems, and a backend's name, or None for the estimator's fit."""
_Entry = tuple[list[NamedProblem], dict[str, Settings]]
"""A study's problems, and each backend's settings for them."""


def compare_studies(
    studies: Sequence[Study], plan: Plan, show: Callable[[str], None] | None = None, only: Sequence[str] = ()
) -> Report:
    """One report on all of ``studies``. Every problem is built first, so that bad input shows at once.

    Args:
        studies: The estimators and their data.
        plan: How to compare.
        show: Called with a line of progress: how many solves are done, and which one is awaited.
        only: Those of the plan's backends to run, if not all.
    """
    entries, work = list[_Entry](), dict[_Task, Callable[..., Any]]()
    for number, study in enumerate(studies):
        named, settings = list(named_problems(study)), plan.settings(study.estimator)
        entries.append((named, settings := {name: settings[name] for name in only or settings}))
        for (place, each), name in product(enumerate(named), settings):
            arguments = name, each.problem.program, settings[name], plan.repeat, bool(each.no_solution)
            work[number, place, name] = partial(with_added_backends(run_backend), *arguments)
        if plan.check_fit:
            problems, shared = [each.problem for each in named], next(iter(settings.values()))
            work[number, 0, None] = partial(with_added_backends(fit_outcomes), study, problems, shared)
    done: dict[_Task, Any] = {}
    try:
        with closing(_results(work, plan)) as pending:
            for number, place, backend in work:
                where = f"{backend or 'the fit'} on {entries[number][0][place].name}"
                while (number, place, backend) not in done:
                    if show:
                        show(f"{len(done)}/{len(work)} solves done; {printable(where)}")
                    done.update([next(pending)])
            next(pending, None)  # joblib releases its workers only when the generator ends.
    except BrokenExecutor:
        cause = f"A worker process died at or after {where}: it ran out of memory, or a solver crashed."
        raise BackendError(f"{cause} Run fewer jobs at once, or add --isolate.") from None
    except KeyboardInterrupt:
        if done:
            raise Interrupted(Report(tuple(_judged(entries, done, plan)), plan)) from None
        raise
    return Report(tuple(_judged(entries, done, plan)), plan)


def _results(work: dict[_Task, Callable[..., Any]], plan: Plan) -> Generator[tuple[_Task, Any], None, None]:
    """Each task with its result, as they finish."""
    if plan.isolate:
        yield from isolated(lambda task, watch: work[task](watch), work, effective_n_jobs(plan.n_jobs))
    else:
        unwatched = delayed(lambda task, run: (task, run(lambda seconds: None)))
        parallel = Parallel(plan.n_jobs, return_as="generator_unordered", max_nbytes=None)
        yield from parallel(unwatched(*each) for each in work.items())


def _judged(entries: Sequence[_Entry], done: Mapping[_Task, Any], plan: Plan) -> Iterator[ProblemReport]:
    """A report on each problem. A task that is missing from ``done`` counts as cut off by Ctrl-C."""

    def outcome(result: Outcome | Lost | None, blank: Outcome) -> Outcome:
        if isinstance(result, Lost):
            return blank.after_loss(result)
        return result or Outcome(blank.backend, None, "unavailable", "Ctrl-C came first", interrupted=True)

    for number, (problems, settings) in enumerate(entries):
        fits, shared = done.get((number, 0, None)), next(iter(settings.values()))
        blanks = {name: Outcome.failed(name, own) for name, own in settings.items()}
        # A fit that raised ``InputError`` has the status "infeasible". That refusal is right only if one of the study's
        # problems has no solution, or for a ν-SVC, whose margin may be zero. Otherwise the fit has failed.
        may_refuse = any(each.no_solution or isinstance(each.study.estimator, NuSVC) for each in problems)
        for place, named in enumerate(problems):
            fit = outcome(fits[place] if isinstance(fits, list) else fits, Outcome("fit", None, "failed"))
            fit = replace(fit, status="failed") if fit.status == "infeasible" and not may_refuse else fit
            outcomes = [outcome(done.get((number, place, name)), blank) for name, blank in blanks.items()]
            yield ProblemReport(named, shared, outcomes, fit if plan.check_fit else None, plan)


def run_backend(
    name: str, program: Program, settings: Settings, repeat: int, has_no_solution: bool, watch: Watch
) -> Outcome:
    """One backend's outcome on one program. Its answer is refined too, unless the program is known to be infeasible."""
    if has_no_solution:
        settings = replace(settings, time_limit=min(settings.time_limit or np.inf, _SECONDS_IF_INFEASIBLE))
    outcome = solve_alone(name, program, settings, watch, repeat)
    return outcome if has_no_solution else with_refined_answer(outcome, program, settings)
