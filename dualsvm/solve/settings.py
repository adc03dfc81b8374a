"""What the user asks of a solve, and the limits that follow from it while it runs.

A program is an SVM's dual QP, a batch is several programs over one kernel matrix, and a backend is a solver. A
backend's strategies are its own sets of options, which are tried in turn. Refinement takes a backend's answer to the
exact optimum and, if there are several, to the canonical one, which has the least Σ α² / sample weight.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dualsvm._util import Floats, machine_bytes, tuning
from dualsvm.backends.base import Answer, Answers, Backend, LimitReached, Options, Request
from dualsvm.problem import DEFAULT_TOL, Batch, Program


@dataclass(frozen=True)
class Settings:
    """How to solve a program.

    Attributes:
        backend: A backend's name, ``"auto"`` for the quickest, or ``"cvxpy"`` for the quickest CVXPY solver.
        tol: The largest relative duality gap that the certificate allows.
        time_limit: Seconds for the whole solve, not counting the time to certify the last answer.
        max_iter: A limit on the backend's iterations.
        options: For each backend, by its name, options under the solver's own names.
        cache_size: Megabytes for entries of the kernel matrix.
        shrinking: Whether variables that are firmly at a bound may be set aside for a while.
        progress: Called with a backend's name and its current relative gap.
        job_size: The number of training rows in the whole fit, of which a program, such as a class pair's, may have
            only some. If it exceeds the program's size, it replaces that size in two decisions: whether to try CVXPY
            before ``ipm``, and whether to merge duplicate rows.
        seed: For the solvers' random choices, such as where to start. The canonical answer does not depend on it.
        raw: Whether to return the first backend's own answer, with no refinement, no fallback to another
            backend and no check for infeasibility. Only under ``backend="auto"`` may a compiled solver that does
            not finish still hand over to the next backend.
        single_call: With ``raw``, whether to call the backend exactly once, on the whole program.
        as_given: With ``single_call``, whether to skip centring, the merging of duplicate rows and scaling too.
        intercept: A hook to observe each call, unrelated to the model's intercept. It is called in place of
            ``backend.solve(program, request)``, with the backend as its first argument. It can end the solve by
            returning an answer that is ``final``. It does not see a call on a batch of several programs.
    """

    backend: str = "auto"
    tol: float = DEFAULT_TOL
    time_limit: float | None = None
    max_iter: int | None = None
    options: Mapping[str, Options] = field(default_factory=dict)
    cache_size: float = 200.0
    shrinking: bool = True
    progress: Callable[[str, float], None] | None = None
    job_size: int = 0
    seed: int = 0
    raw: bool = False
    single_call: bool = False
    as_given: bool = False
    intercept: Callable[[Backend, Program, Request], Answer] | None = None

    @cached_property
    def matrix_rows(self) -> int:
        """The number of rows in the largest square block of the kernel matrix that may be held.

        The block fits in ``cache_size`` and in a quarter of the machine's memory, but ``tuning.WHOLE_VARIABLES`` rows
        are always allowed.
        """
        entries = int(min(self.cache_size * 2**20, machine_bytes() / 4, 1e15) / 8)
        return max(tuning.WHOLE_VARIABLES, math.isqrt(entries))

    @property
    def accuracy(self) -> float:
        """The relative gap to ask of a backend that measures the gap itself.

        It is far below ``tol``, so that the answer leaves refinement in doubt about few variables as to whether they
        belong at a bound.
        """
        return min(self.tol / 100, 1e-9)

    def deadline(self) -> float:
        """When a solve that starts now must end, on the clock of ``time.monotonic``."""
        return math.inf if self.time_limit is None else time.monotonic() + self.time_limit

    def until(self, deadline: float) -> "Settings":
        """These settings with the time that is left until ``deadline`` as their limit."""
        left = max(deadline - time.monotonic(), 0.0)
        return self if deadline == math.inf else replace(self, time_limit=left)

    def note(self, message: str) -> None:
        """Under ``verbose``, say why the solve is taking a slower way."""
        getattr(self.progress, "note", lambda _: None)(message)


class Run:
    """One backend at work on one program or batch, with the user's limits counted across all of its calls."""

    def __init__(self, backend: Backend, settings: Settings, deadline: float) -> None:
        self.backend, self.settings, self.iterations = backend, settings, 0
        self.deadline, self._stopped, self.work = deadline, False, 0.0
        given = settings.options.get(backend.name, {})
        self._options = {backend.spelling(key): value for key, value in given.items()}
        self._max_iter = self._options.pop(backend.total_iterations_option, settings.max_iter)
        # ``_capped`` says that the user's backend options set a limit on time or iterations. Reaching that ends the
        # run, whereas reaching a limit that a strategy sets only leads on to the next strategy.
        self._capped = any(key in self._options for key in backend.limit_options)

    @property
    def exhausted(self) -> bool:
        """Whether the user's limit on time or iterations is used up."""
        is_late = time.monotonic() >= self.deadline
        return self._stopped or is_late or self.iterations >= (self._max_iter or math.inf)

    def request(self, accuracy: float, strategy: Options | None = None, **more: Any) -> Request:
        """A ``Request`` with the time and iterations that are left. The user's options override the strategy's."""
        seconds = None if self.deadline == math.inf else max(self.deadline - time.monotonic(), 0.0)
        options, max_iter, settings = dict(strategy or {}), None, self.settings
        if self._max_iter is not None:
            max_iter = max(self._max_iter - self.iterations, 1)
            for key in self.backend.iteration_options:
                options[key] = min(options.get(key, max_iter), max_iter)
        more |= {"matrix_rows": settings.matrix_rows, "shrinking": settings.shrinking, "seed": settings.seed}
        return Request(accuracy, seconds, max_iter, options | self._options, report=self.report, **more)

    def solve(
        self, program: Program, accuracy: float, strategy: Options | None = None, **more: Any
    ) -> Answer:
        """Call the backend, and count what it used. ``more`` has further fields of the ``Request``."""
        call = self.settings.intercept or type(self.backend).solve
        try:
            answer = call(self.backend, program, self.request(accuracy, strategy, **more))
        except LimitReached:
            self._stopped = self._capped or self._max_iter is not None
            raise
        self.iterations, self.work = self.iterations + answer.iterations, self.work + answer.work
        self._stopped = answer.final or (self._capped and answer.at_limit)
        return answer

    def solve_batch(self, batch: Batch, accuracy: float, guess: Floats | None, work: float) -> Answers:
        """Call a backend that takes batches, from the α ``guess``, with ``work`` estimated seconds a program.

        Only a batch of one goes through ``solve``, and so through the ``settings.intercept`` hook.
        """
        if len(batch) == 1:
            return Answers.of([self.solve(batch.variables, accuracy, guess=guess, work=work)])
        return self.backend.solve_batch(batch, self.request(accuracy, guess=guess, work=work))

    def report(self, gap: float) -> None:
        if self.settings.progress:
            self.settings.progress(self.backend.name, gap)
