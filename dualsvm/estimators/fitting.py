"""The one route from a model's problems to their answers: build, solve, read and calibrate.

A fit in memory, ``c_path``, a search and leave-one-out all call ``fit_problems``. They differ only in which problems
they hand it, and in where the solver starts. A fit on Dask does not come here: see ``distributed/fit.py``.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from dualsvm._util import in_parallel, slices
from dualsvm.backends.table import with_added_backends
from dualsvm.estimators.pairs import Part
from dualsvm.estimators.problems import Problem, ProblemSet, problem_sets
from dualsvm.estimators.record import Solved, keeps_w
from dualsvm.estimators.training import Training
from dualsvm.problem import Batch, Solutions
from dualsvm.solve import Neighbour, Results, Settings, may_batch, solve, solve_next

if TYPE_CHECKING:
    from dualsvm.estimators.base import BaseSVM

Task = TypeVar("Task")
Value = TypeVar("Value")
Start = Neighbour | Solutions | None


@dataclass(eq=False)
class Fit:
    """A set of problems that were solved as one batch, such as class pairs, with their programs and solutions.

    Attributes:
        problem_set: The problems.
        batch: Their programs.
        problem: The map from the batch's variables to the training rows.
        results: The solver's answers to the programs.
        solved: Those answers as the model reports them.
    """

    problem_set: ProblemSet
    batch: Batch
    problem: Problem
    results: Results
    solved: Solved


def fit_problems(
    model: BaseSVM, sets: list[ProblemSet], settings: Settings, start: Start = None, calibrate: bool = True
) -> tuple[list[Fit], Neighbour | None]:
    """Build the programs of ``sets`` with the model's parameters, solve them in one batch, and read the answers.

    Args:
        model: The estimator. It is not changed.
        sets: Usually one set of problems. Several, such as the folds of a search, must have a ``shared`` kernel matrix.
            Solving them in one batch halves the time of a small search, which is mostly Python's overhead.
        settings: The solver's settings. The time limit is for all the problems together.
        start: Where the solver starts: what an earlier call returned for the same sets and another C or ε, or
            ``Solutions`` with a first guess at α, or None for no warm start.
        calibrate: Whether to add what the model needs beyond its scores: Platt's sigmoids for probabilities, or a
            one-class model's labels for the rows on its boundary.

    Returns:
        A ``Fit`` for each set, and a ``start`` for the next call, which is None unless all were certified.
    """
    deadline, carry_w = settings.deadline(), keeps_w(sets[0].training)
    batches, problems = zip(*(each.build(model) for each in sets), strict=True)
    whole = batches[0] if sets[0].shared is None else _joined(sets, batches)
    if isinstance(start, Solutions):
        found = solve(whole, settings, start, carry_w)
    else:
        found = solve_next(whole, settings, start, carry_w)
    fits = []
    for k, own in enumerate(_separated(found, whole, batches)):
        fit = Fit(sets[k], batches[k], problems[k], own, Solved.of(batches[k], problems[k], own))
        fit.solved = model._read(fit)
        if calibrate:
            fit.solved = model._calibrated(fit, settings.until(deadline))
        fits.append(fit)
    return fits, None if found.failures else (whole, found)


def _joined(sets: Sequence[ProblemSet], batches: Sequence[Batch]) -> Batch:
    """The batches end to end, with their variables pointing into the kernel matrix that the sets share."""
    moved = []
    for each, batch in zip(sets, batches, strict=True):
        assert each.shared is not None
        points, place = each.shared
        moved.append(replace(batch.variables, points=points, point=place[batch.variables.point]))
    whole = Batch.joined(moved)
    ends = [batch.starts[1:] + start for batch, start in zip(batches, whole.starts, strict=False)]
    return Batch(whole.variables, np.concatenate([[0], *ends]), np.vstack([batch.d for batch in batches]))


def _separated(found: Results, whole: Batch, batches: Sequence[Batch]) -> list[Results]:
    """The answers to ``whole``, split among the batches that were joined to make it."""
    if len(batches) == 1:
        return [found]
    ends, every, parts = np.cumsum([0, *map(len, batches)]).tolist(), found.solutions, []
    for own in map(slice, ends, ends[1:]):
        alpha = every.alpha[whole.starts[own.start] : whole.starts[own.stop]]
        solutions = Solutions(alpha, every.multipliers[own], None if every.w is None else every.w[own])
        each = found.backends, found.attempts, found.iterations, found.unrefined, found.at_limit, found.exact
        certificates = [found.certificates[k] for k in range(own.start, own.stop)]
        parts.append(Results(solutions, certificates, *(cast(Any, values)[own] for values in each)))
    return parts


def fit_all(model: BaseSVM, training: Training, settings: Settings, n_jobs: int | None) -> list[Solved]:
    """Solve all of the model's problems, in the order of ``training.parts``, on ``n_jobs`` of joblib's workers."""
    parts = training.parts
    # The time limit's ``end`` is by the wall clock, the only clock that a worker on another machine shares.
    end = None if settings.time_limit is None else time.time() + settings.time_limit
    jobs = 1 if len(parts) == 1 or training.is_joint else min(effective_n_jobs(n_jobs), len(parts))
    if jobs == 1:
        return _fit_parts(model, training, settings, end, parts)
    # About four tasks for each worker: enough to balance the load, without sending the data once for every pair.
    tasks = [parts[some] for some in slices(len(parts), -(-len(parts) // (4 * jobs)))]
    settings = settings if model.verbose else replace(settings, progress=None)
    work = partial(_fit_parts, model, training, settings, end)
    return list(chain.from_iterable(run_all(work, tasks, jobs, may_batch(settings))))


def _fit_parts(
    model: BaseSVM, training: Training, settings: Settings, end: float | None, parts: list[Part]
) -> list[Solved]:
    """Solve the problems that ``parts`` names, in as few batches as memory allows. ``end`` is a ``time.time()``."""
    deadline = np.inf if end is None else time.monotonic() + end - time.time()
    sets = problem_sets(training, settings.matrix_rows, parts)
    return [fit_problems(model, [each], settings.until(deadline))[0][0].solved for each in sets]


def run_all(
    work: Callable[[Task], Value], tasks: Sequence[Task], n_jobs: int | None, on_threads: bool
) -> list[Value]:
    """``work`` on each task, in joblib's workers if ``n_jobs`` or a joblib context asks for several.

    ``on_threads`` says that ``work`` releases the GIL. The tasks then run on threads, and use all cores if ``n_jobs``
    is None.
    """
    if (jobs := min(effective_n_jobs(n_jobs), len(tasks))) > 1:
        parallel = Parallel(jobs, prefer="threads" if on_threads else None)
        return list(parallel(delayed(with_added_backends(work))(task) for task in tasks))
    return in_parallel(work, tasks) if on_threads and n_jobs is None else [work(task) for task in tasks]
