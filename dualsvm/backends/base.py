"""What every backend takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dualsvm.arrays import Floats
from dualsvm.errors import BackendError, InputError
from dualsvm.problem.program import Program, Solution

Options = Mapping[str, Any]
Start = tuple[Floats, Floats]
"""A feasible α, and there the objective's gradient in sign × α, which counts any variables outside the block."""


class NoSolutionClaim(BackendError):
    """The backend says that there is no solution. Only a checked ray can confirm that."""


class LimitReached(BackendError):
    """The backend stopped at an iteration or time limit, and has no numbers to show."""


@dataclass(frozen=True)
class Request:
    """One call's limits, in terms that each backend translates to its own.

    Attributes:
        accuracy: The tolerance to stop at.
        seconds: The time limit.
        max_iter: The user's iteration limit.
        options: Raw options in the backend's own names. They override the translated ones.
        start: Where to begin, for a backend that works from the gradient.
        report: Takes the backend's own estimate of the gap, whenever it has one.
    """

    accuracy: float
    seconds: float | None = None
    max_iter: int | None = None
    options: Options = field(default_factory=dict)
    start: Start | None = None
    report: Callable[[float], None] | None = None


@dataclass(frozen=True)
class Answer:
    """A backend's numbers, and what it says of them.

    Attributes:
        claims_optimal: Whether the backend says that it reached the accuracy. This proves nothing.
        at_limit: Whether it stopped at an iteration or time limit.
        scores: The scores at ``solution``, if they are at hand. They save refinement a pass.
        rough: Whether this is known to be short of the tolerance, and only offered for refinement.
        seconds: The time that the solver itself reports, if it does.
    """

    solution: Solution
    claims_optimal: bool
    iterations: int = 0
    at_limit: bool = False
    scores: Floats | None = None
    rough: bool = False
    seconds: float | None = None


class Backend(ABC):
    """A solver for the program."""

    name: str
    install: str
    """How to get the backend."""
    built_in = False
    strategies: tuple[Options, ...] = ({},)
    """Sets of options to try in turn until an answer is certified."""
    working_set_size = 160
    """Variables in a block, when the problem is too large to take whole."""
    iteration_options: tuple[str, ...] = ("max_iter",)
    """The raw options that take the iteration limit."""
    time_option: str | None = None
    """The raw option that takes the time limit."""

    @property
    def limit_options(self) -> tuple[str, ...]:
        return self.iteration_options + ((self.time_option,) if self.time_option else ())

    def spelling(self, option: str) -> str:
        """The one name under which a raw option is known here, where the solver accepts several."""
        return option

    def working_set_sizes(self, program: Program) -> tuple[int, int]:
        """The size of a block, and up to how many variables in play are better taken as a single one."""
        return self.working_set_size, self.working_set_size

    @abstractmethod
    def version(self) -> str | None:
        """The installed version, or None."""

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
        return self.unusable()

    def check_options(self, options: Options, max_iter: int | None = None) -> None:
        """Raise ``InputError`` for an option that the backend would reject or ignore."""
        for key, value in options.items():
            if key not in self.limit_options:
                raise InputError(
                    f"The {self.name} backend has no option '{key}'. It takes: {', '.join(self.limit_options)}."
                )
            if not isinstance(value, int) or value < 1:
                raise InputError(f"The option {self.name}.{key} must be a positive integer, not {value!r}.")
