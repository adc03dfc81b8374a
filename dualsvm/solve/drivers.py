"""How each kind of backend is driven through a program."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dualsvm._util import tuning
from dualsvm.backends.base import Answer, Kind
from dualsvm.backends.table import CHOOSERS
from dualsvm.errors import BackendError
from dualsvm.problem.program import Program, Solution, as_hard_margin
from dualsvm.solve import direct
from dualsvm.solve.bounds import feasible_start
from dualsvm.solve.settings import Run
from dualsvm.solve.working_sets import ShrunkProblem, working_set_answers


@dataclass(frozen=True)
class Driver(ABC):
    """One backend on one presolved program."""

    program: Program
    run: Run
    takes_start = True

    @property
    @abstractmethod
    def in_working_sets(self) -> bool:
        """Whether the backend gets working sets, and not the whole program."""

    @abstractmethod
    def answers(self, start: Solution | None, refining: bool) -> Iterator[Answer]:
        """One answer after another, from ``start`` if it takes one. The caller stops when it has enough."""

    @abstractmethod
    def single_answer(self) -> Answer:
        """The answer from one call on the whole program."""


class _Direct(Driver):
    @property
    def in_working_sets(self) -> bool:
        linear = self.program.linear
        is_factor = linear is not None and self.program.thin and linear.X.size <= tuning.WHOLE_FACTOR_ENTRIES
        # A first-order solver is quicker in working sets long before it has to be given them.
        is_chosen = self.run.backend.first_order and self.run.settings.backend in CHOOSERS
        most = (
            tuning.CHOSEN_WHOLE_VARIABLES
            if is_chosen and not self.program.is_stiff
            else tuning.WHOLE_VARIABLES
        )
        return not is_factor and len(self.program) > most

    def answers(self, start: Solution | None, refining: bool) -> Iterator[Answer]:
        program, run = self.program, self.run
        if self.in_working_sets:
            yield from working_set_answers(program, run, direct.solve_directly, start, refining)
            return
        try:
            yield from direct.whole_answers(program, run, start)
        except BackendError:
            if not (refining and run.exhausted):
                raise
            alpha = feasible_start(program)  # A fit that is cut short still returns a point.
            yield Answer(Solution(alpha, np.zeros(len(program.d)), program.weights(alpha)), False)

    def single_answer(self) -> Answer:
        return direct.single_answer(self.program, self.run)


class _Decomposition(Driver):
    in_working_sets = True

    def answers(self, start: Solution | None, refining: bool) -> Iterator[Answer]:
        return working_set_answers(self.program, self.run, direct.step_from_gradient, start, refining)

    def single_answer(self) -> Answer:
        program, run = as_hard_margin(self.program), self.run
        alpha, wanted = feasible_start(program, run.settings.seed), program.sign * program.p
        accuracy = run.settings.accuracy * program.typical_sizes[1]
        answer = run.solve(program, accuracy, start=(alpha, program.scores(alpha) + wanted))
        alpha = answer.solution.alpha
        multipliers = ShrunkProblem(program, alpha, program.scores(alpha) + wanted).centred_multipliers()
        return replace(answer, solution=Solution(alpha, multipliers, self.program.weights(alpha)))


class _InteriorPoint(Driver):
    in_working_sets = False
    takes_start = (
        False  # The central path cannot begin at an answer, and to narrow it down costs more than it saves.
    )

    def answers(self, start: Solution | None, refining: bool) -> Iterator[Answer]:
        yield self.single_answer()

    def single_answer(self) -> Answer:
        return self.run.solve(self.program, self.run.settings.accuracy)


DRIVERS: dict[Kind, Callable[[Program, Run], Driver]] = {
    Kind.DIRECT: _Direct,
    Kind.DECOMPOSITION: _Decomposition,
    Kind.INTERIOR_POINT: _InteriorPoint,
}
