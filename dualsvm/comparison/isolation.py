"""Tasks in worker processes, such that a crash or a hang costs only the task that caused it.

A worker lives from task to task. joblib's pools do not serve here: they fail every task once one worker dies, and
cannot kill a single one.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from joblib import cpu_count
from joblib.externals import loky
from threadpoolctl import threadpool_limits

from dualsvm.backends.cvxpy_solvers import installed_solvers
from dualsvm.errors import InputError

Watch = Callable[[float], None]
"""A task calls this to set its deadline, in seconds from the call, at which it is killed. It starts with none."""
Work = Callable[[Any, Watch], Any]
"""A function from a task and its ``Watch`` to the task's result."""

_CAN_FORK = sys.platform == "linux"
"""Whether workers start by fork, which saves their imports. On macOS, system libraries are unsafe after a fork."""


class Lost(NamedTuple):
    """Stands for the result of a task whose process died, or was killed at its deadline (``timed_out``).

    ``reason`` is worded to go inside a report's sentence, as in "it crashed its process (exit code 1)".
    """

    reason: str
    timed_out: bool = False


def isolated(work: Work, tasks: Iterable[Any], jobs: int) -> Generator[tuple[Any, Any], None, None]:
    """Each task with the result of ``work(task, watch)``, as they finish. No worker outlives the generator.

    A task is a small value other than None, and is only taken from ``tasks`` once a worker is free.
    """
    if multiprocessing.current_process().daemon:
        cause = "A daemonic process, such as a worker of multiprocessing.Pool, cannot start isolated workers."
        raise InputError(f"{cause} Pass isolate=False, or use concurrent.futures.ProcessPoolExecutor.")
    installed_solvers()  # Imported once here, CVXPY is already loaded in every forked worker.
    waiting, workers = iter(tasks), list[_Worker]()
    threads = max(cpu_count() // jobs, 1) if jobs > 1 else None
    try:
        while True:
            for task in islice(waiting, jobs - len(workers)):
                workers.append(_Worker(work, threads))
                workers[-1].begin(task)
            if not workers:
                return
            soonest = min(worker.deadline for worker in workers) - time.monotonic()
            wait([worker.connection for worker in workers], min(max(soonest, 0.0), 1.0))
            for worker in list(workers):
                for result in worker.results():
                    yield worker.task, result
                    if not isinstance(result, Lost) and (task := next(waiting, None)) is not None:
                        worker.begin(task)
                    else:
                        worker.stop()
                        workers.remove(worker)
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    """A process that runs one task at a time, with native thread pools of at most ``threads`` if that is given."""

    def __init__(self, work: Work, threads: int | None) -> None:
        # Unlike multiprocessing's spawn, loky does not run the user's script again, and can send its functions.
        context: Any = multiprocessing.get_context("fork") if _CAN_FORK else loky.backend.get_context("loky")
        self.connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, work, threads))
        self._process.start()
        far_end.close()

    def begin(self, task: Any) -> None:
        self.task, self.deadline, self._allowed = task, math.inf, math.inf
        # If the process has died, ``results`` will say how.
        with suppress(OSError):
            self.connection.send(task)

    def results(self) -> list[Any]:
        """A list of the task's result or of a ``Lost``, or an empty list while the task is running within its deadline.

        An exception that the task raised is raised here.
        """
        alive = self._process.is_alive()
        try:
            while self.connection.poll():
                kind, value = self.connection.recv()
                if kind == "result":
                    return [value]
                if kind == "error":
                    raise value
                self._allowed, self.deadline = value, time.monotonic() + value
        except (EOFError, ConnectionError):
            self._process.join(1.0)
            alive = False
        if not alive:
            code = self._process.exitcode
            killed_by = -code if code and code < 0 else 0
            end = f"signal {killed_by}, {signal.strsignal(killed_by)}" if killed_by else f"exit code {code}"
            return [Lost(f"it crashed its process ({end})")]
        if time.monotonic() >= self.deadline:
            return [Lost(f"it ignored the time limit, and was killed after {self._allowed:g} s", True)]
        return []

    def stop(self) -> None:
        if self._process.is_alive():  # loky's processes have no kill().
            os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self._process.join()
        self.connection.close()


def _serve(connection: Any, work: Work, threads: int | None) -> None:
    """A worker's main loop. For each task it sends any "watch" deadlines, and then a "result" or an "error"."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    # Send stdout to stderr, to keep solvers' logs out of the parent's report. Python's stream objects are replaced too,
    # since another thread may have held their locks at the fork.
    os.dup2(2, 1)
    sys.stdout = sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    with suppress(EOFError, ConnectionError), threadpool_limits(threads):
        while True:
            task = connection.recv()
            try:
                message = "result", work(task, lambda seconds: connection.send(("watch", seconds)))
            except BaseException as error:
                message = "error", error
            connection.send(message)


def _end_with(parent: int) -> None:
    """End this worker once its parent has gone, since a parent that is killed cannot stop its workers."""
    while os.getppid() == parent:
        time.sleep(1.0)
    os._exit(1)
