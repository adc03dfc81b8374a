"""The work, memory and time that refinement may use."""

import time

import numpy as np

from dualsvm._util import tuning
from dualsvm.problem.program import Program


class GaveUp(Exception):
    """Refinement stopped short. The message says why."""

    def __init__(self, reason: str, too_large: bool = False) -> None:
        super().__init__(reason)
        self.too_large = too_large


class Budget:
    """What refinement may spend. Work is counted and not timed, so that results do not depend on the machine."""

    def __init__(self, work: float, matrix_rows: int, deadline: float) -> None:
        self._work, self.matrix_rows, self._deadline = work, matrix_rows, deadline

    def spend(self, work: float) -> None:
        self._work -= work
        if self._work < 0:
            raise GaveUp("its work budget ran out")
        if time.monotonic() > self._deadline:
            raise GaveUp("the time limit was reached")

    def uses_factor(self, program: Program, count: int) -> bool:
        """Whether a face of ``count`` variables is solved from X or from K. Raises if neither fits."""
        if program.ridge and program.linear is not None and program.thin and count > program.linear.width:
            return True  # Its system is only as large as w, and X stays as it is.
        if (
            program.linear is not None
            and program.thin
            and count * program.linear.width <= tuning.FACE_FACTOR_ENTRIES
        ):
            # Only the largest columns count: twice as many as there are variables are enough to give K its full rank.
            scales = np.sort(program.column_scales[program.column_scales > 0])[-2 * count :]
            uneven = len(scales) and scales[-1] > 30 * scales[0]
            # K is the quicker of the two for many columns, but it squares the spread of their scales.
            if (
                uneven
                or program.linear.width <= tuning.FACE_FACTOR_WIDTH
                or count > min(self.matrix_rows, 8 * program.linear.width)
            ):
                return True
        if count > self.matrix_rows:
            raise GaveUp(
                f"{count:,} support vectors are on the margin, and cache_size allows for {self.matrix_rows:,}",
                too_large=True,
            )
        if count**3 / 3 > self._work:  # A factorisation cannot be interrupted, so it must not be started.
            raise GaveUp("its work budget ran out")
        return False
