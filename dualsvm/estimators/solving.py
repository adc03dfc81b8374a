"""Independent pieces of work, on this process's threads or on joblib's workers."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from joblib import Parallel, delayed, effective_n_jobs

from dualsvm._util.threads import in_parallel
from dualsvm.backends.table import with_added_backends

Task = TypeVar("Task")
Result = TypeVar("Result")


def run_all(
    work: Callable[[Task], Result], tasks: Sequence[Task], n_jobs: int | None, on_threads: bool
) -> list[Result]:
    """``work`` on each task. Without ``n_jobs`` or a joblib context, work that suits threads takes all cores."""
    if (jobs := min(effective_n_jobs(n_jobs), len(tasks))) > 1:
        parallel = Parallel(jobs, prefer="threads" if on_threads else None)
        return list(parallel(delayed(with_added_backends(work))(task) for task in tasks))
    return in_parallel(work, tasks) if on_threads and n_jobs is None else [work(task) for task in tasks]
