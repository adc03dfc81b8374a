"""What every backend takes and gives.

A program is the QP  min ½ αᵀQα + pᵀα  subject to  Aα = d, 0 ≤ α ≤ u, and a batch is several programs over the same
kernel matrix. Each variable has a sign of ±1 and a point φ in the kernel's feature space, so that w = Σ sign × α × φ.
A score is ⟨w, φ⟩, without the intercept. A working set is a subset of the variables, solved while the rest are held.

The gap is the duality gap. An answer is certified once dualsvm's own check of its gap and feasibility has passed.
Refinement is the later step that takes a backend's answer to the exact optimum.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from dualsvm._util import Floats, Ints, Mask, compiled, loops, stop_if_abandoned, tuning, why_not_compiled
from dualsvm.errors import BackendError, InputError
from dualsvm.problem import Batch, Program, Solution, Solutions

_version_of = cache(metadata.version)

Options = Mapping[str, Any]
Start = tuple[Floats, Floats]
"""A working set's feasible α, and the objective's gradient there with respect to sign × α. The gradient includes the
effect of the variables that are held fixed outside the working set."""


class NoSolutionClaim(BackendError):
    """The backend says that the dual is infeasible or unbounded. It may be wrong, so this is no proof."""


class LimitReached(BackendError):
    """The backend stopped at an iteration or time limit, and has no numbers to show."""


def _report_nothing(gap: float) -> None:
    """The default of ``Request.report``. Unlike a lambda, it can be pickled."""


@dataclass(frozen=True)
class Request:
    """One call's limits, in terms that each backend translates to its own.

    Attributes:
        accuracy: The tolerance to stop at. A built-in backend compares it with the relative gap or, if ``start`` is
            given, with the largest violation of the KKT conditions. Any other solver takes it as its own tolerance.
        seconds: The time limit.
        max_iter: The user's iteration limit.
        options: Options under the solver's own names. They override those translated from the other fields.
        start: The α and the gradient at which to begin a working set. Only a backend of ``Kind.DECOMPOSITION``, such as
            SMO, is given one.
        report: A progress callback, which the backend calls with each new estimate of its relative gap.
        held_mass: With ``start``, Σ α √K[i, i] over the variables outside the working set. The rounding error of the
            gradient is in proportion to this sum over all variables.
        enough_gap: ``start`` with an accuracy of zero asks for the working set's exact optimum. If that proves costly,
            the backend may stop at this absolute duality gap instead.
        guess: An α to begin at, for a backend that takes batches. It need not be feasible.
        work: The seconds after which a backend that takes batches should leave a program unfinished. It estimates them
            from its operations and not from a clock, so that results repeat.
        matrix_rows: The memory limit for the kernel matrix, as the number of rows of a square block that may be held.
        shrinking: Whether variables that are firmly at a bound may be set aside.
        seed: For any random choice.
        is_working_set: Whether the program is one of many working sets, so that set-up is worth reusing between calls.
        began: When ``seconds`` started to run, on the clock of ``time.monotonic``.
    """

    accuracy: float
    seconds: float | None = None
    max_iter: int | None = None
    options: Options = field(default_factory=dict)
    start: Start | None = None
    report: Callable[[float], None] = _report_nothing
    held_mass: float = 0.0
    enough_gap: float = 0.0
    guess: Floats | None = None
    work: float = math.inf
    matrix_rows: int = tuning.WHOLE_VARIABLES
    shrinking: bool = True
    seed: int = 0
    is_working_set: bool = False
    began: float = field(default_factory=time.monotonic)

    def is_at_limit(self, iterations: int | None = None) -> bool:
        """Whether the time is up, or ``iterations`` has reached ``max_iter``.

        In a worker thread whose caller has given up, as after Ctrl-C, this raises instead.
        """
        stop_if_abandoned()
        is_late = self.seconds is not None and time.monotonic() >= self.began + self.seconds
        return is_late or (iterations or 0) >= (self.max_iter or math.inf)


@dataclass(slots=True)
class Answer:
    """A backend's numbers, and what it says of them.

    Attributes:
        claims_optimal: Whether the backend says that it reached the accuracy. This proves nothing.
        at_limit: Whether it stopped at an iteration or time limit.
        scores: ⟨w, φ⟩ for each variable at ``solution``, if at hand. They save refinement a pass over the kernel.
        rough: Whether the answer is known to miss the tolerance, and is only offered as a start for refinement.
        seconds: The time that the solver itself reports, if it does.
        final: Whether the solve must end with this answer, just as if a limit that the user set had been reached.
        exact: Whether the answer is optimal to rounding and no other α is, so that there is nothing to refine.
        work: The seconds that the solve took, as estimated from its operations, or infinity if they are not known.
            The effort that refinement may spend grows with this.
        unrefined: A reason to skip refinement, or None. It takes effect only if the answer is certified as it stands.
    """

    solution: Solution
    claims_optimal: bool
    iterations: int = 0
    at_limit: bool = False
    scores: Floats | None = None
    rough: bool = False
    seconds: float | None = None
    final: bool = False
    exact: bool = False
    work: float = math.inf
    unrefined: str | None = None


class Answers(NamedTuple):
    """The answers to a batch, in arrays. Thousands of class pairs would take longer to wrap than to solve.

    Attributes:
        exact: ``Answer.exact`` for each program.
        each: Gives the whole ``Answer`` of the program at a position, for the few programs that need more work.
    """

    solutions: Solutions
    iterations: Ints
    exact: Mask
    each: Callable[[int], Answer]

    @classmethod
    def of(cls, answers: list[Answer]) -> "Answers":
        found = [answer.solution for answer in answers]
        w = None if found[0].w is None else np.array([each.w for each in found])
        alpha = np.concatenate([each.alpha for each in found])
        solutions = Solutions(alpha, np.array([each.multipliers for each in found]), w)
        iterations, exact = np.array([(each.iterations, each.exact) for each in answers]).T
        return cls(solutions, iterations, exact > 0, answers.__getitem__)


class Kind(Enum):
    """What a backend's ``solve`` is given, and what it must give back."""

    DIRECT = auto()
    """A general QP solver. It gets a whole program that fits in memory, or one working set, and gives α and the
    equalities' multipliers. The program is normally rescaled first, so that α and the scores are near 1.
    """
    DECOMPOSITION = auto()
    """A method like SMO. It gets a working set with ``Request.start``, and gives a feasible α that is no worse."""
    INTERIOR_POINT = auto()
    """It gets a whole, unscaled program of any size, and gives α, the multipliers and w. It stops on the gap."""
    DESCENT = auto()
    """As ``INTERIOR_POINT``, but it can also begin at ``Request.guess``."""


class Costs(NamedTuple):
    """Measured seconds, from which ``Backend.cost`` estimates the time of a solve.

    ``backend="auto"`` never tries a backend whose estimate is infinite, as it is with these defaults.

    Attributes:
        startup: For any program.
        linear_row: For each variable of a program that has a linear kernel with 20 features.
        kernel_row: For each variable of a program with any other kernel, or with a linear one of very many features.
        kernel_entry: For each entry of Q, in a program to which ``kernel_row`` applies.
    """

    startup: float = math.inf
    linear_row: float = math.inf
    kernel_row: float = math.inf
    kernel_entry: float = 0.0


class Backend(ABC):
    """A solver for the program. A new one needs only ``name`` and ``solve``; see ``register_backend``."""

    name: str
    kind = Kind.DIRECT
    costs = Costs()
    first_order = False
    """Whether its iterations grow with the condition number, as those of ADMM and SMO do."""
    through_cvxpy = False
    takes_batches = False
    """Whether it has ``batch_cost`` and ``solve_batch``, and runs them without the GIL."""
    takes_extended = False
    """Whether it may be given an L1 penalty, a user's convex term in w, or Crammer–Singer's many equalities."""
    takes_accuracy = True
    """Whether ``Request.accuracy`` reaches the solver. If not, reports say that it ran at its own default."""
    install = "it is built in"
    """How to get the backend."""
    strategies: tuple[Options, ...] = ({},)
    """Sets of options to try in turn until an answer is certified."""
    working_set_size = 160
    """Variables in a working set, when the problem is too large to take whole."""
    iteration_options: tuple[str, ...] = ("max_iter",)
    """The solver's own names for the options that take the iteration limit."""
    total_iterations_option = ""
    """The entry of ``iteration_options``, if any, that limits the sum of the iterations over all calls in one solve."""
    time_option: str | None = None
    """The solver's own name for the option that takes the time limit."""

    @property
    def limit_options(self) -> tuple[str, ...]:
        return self.iteration_options + ((self.time_option,) if self.time_option else ())

    def spelling(self, option: str) -> str:
        """The standard spelling of an option's name, for a solver that accepts several."""
        return option

    def cost(self, program: Program, size: int) -> float:
        """The seconds that the backend is expected to take on a program like ``program``, with ``size`` variables."""
        startup, linear_row, kernel_row, kernel_entry = self.costs
        if program.linear is not None and program.is_extended:  # Each iteration factorises all of X.
            entries = size * program.linear.filled * (1 + min(size, program.linear.width) / 200)
            return startup + (size + entries / 20) * linear_row
        if program.linear is not None and program.is_low_rank:
            return startup + size * linear_row * (1 + program.linear.filled / 20) / 2
        is_stiff = self.first_order and size <= tuning.WHOLE_VARIABLES and program.is_stiff
        # For a linear kernel with many features, an entry of K takes time in proportion to a row's stored entries.
        if program.linear is not None:
            kernel_entry += tuning.WIDE_ENTRY_COST * min(program.linear.filled, tuning.WIDE_MOST_FILLED)
        slowdown = tuning.STIFF_SLOWDOWN if is_stiff else 1
        return slowdown * (startup + size * (kernel_row + size * kernel_entry))

    def batch_cost(self, batch: Batch, matrix_rows: int) -> float:
        """The seconds that ``solve_batch`` is expected to take for each program. Infinity declines the batch."""
        return math.inf

    def prepared(self, batch: Batch, matrix_rows: int) -> Batch:
        """The same programs, with the kernel matrix in the form that suits ``solve_batch``."""
        return batch

    def solve_batch(self, batch: Batch, request: Request) -> Answers:
        """An answer to each program of a batch. Presolve may have centred and merged its rows, but it is not scaled."""
        raise NotImplementedError

    def working_set_sizes(self, program: Program) -> tuple[int, int]:
        """The number of variables in a working set, and the most variables that are solved as a single working set.

        The second limit applies to a whole program, and also to the variables that shrinking has kept.
        """
        return self.working_set_size, self.working_set_size

    def version(self) -> str | None:
        """The installed version, or None. A backend with no package of its own has dualsvm's."""
        return _version_of("dualsvm")

    @abstractmethod
    def solve(self, program: Program, request: Request) -> Answer:
        """Solve once. Raises ``BackendError`` if there are no numbers to return."""

    def unusable(self) -> str | None:
        """Why the backend cannot run on this machine, or None if it can."""
        return None if self.version() else f"not installed; run {self.install}"

    def size_limit(self) -> int | None:
        """The most variables that the licence allows, if it has a limit."""
        return None

    def refusal(self, program: Program) -> str | None:
        """Why the backend cannot take this program, or None if it can."""
        if (program.l1 or program.term) and not self.takes_extended:
            return "it takes no L1 penalty, regularizer or Convex; use alm or a CVXPY solver"
        return self.unusable()

    def check_options(self, options: Options, max_iter: int | None = None) -> None:
        """Raise ``InputError`` for an option that the backend would reject or ignore."""
        if max_iter is not None and not self.iteration_options:
            cause = f"dualsvm does not know the name of {self.name}'s iteration limit, so it cannot apply max_iter."
            raise InputError(f"{cause} Pass the solver's own option in backend_options.")
        for key, value in options.items():
            if key not in self.limit_options:
                cause = f"The {self.name} backend has no option '{key}'."
                raise InputError(f"{cause} It takes: {', '.join(self.limit_options)}.")
            if not isinstance(value, int) or value < 1:
                raise InputError(f"The option {self.name}.{key} must be a positive integer, not {value!r}.")


class CompiledBackend(Backend):
    """A built-in solver that needs dualsvm's Cython extension, ``loops``."""

    install = compiled.INSTALL
    first_order = True
    takes_batches = True
    total_iterations_option = "max_iter"

    def solve(self, program: Program, request: Request) -> Answer:
        return self.solve_batch(Batch.of(program), request).each(0)

    def version(self) -> str | None:
        return super().version() if loops else None

    def unusable(self) -> str | None:
        return why_not_compiled
