"""The backends in order of merit, over the same problems for each."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dualsvm.comparison.problem_report import ProblemReport

_SHIFT = 0.01
"""Seconds added before the geometric mean, so that noise in the quickest solves does not decide it."""


@dataclass(frozen=True)
class Standing:
    """One backend's record.

    Attributes:
        ran: The problems that it is ranked on, which are the same for every backend.
        solved: Those on which its status is ``ok`` or ``infeasible``.
        claimed: Those on which it claimed success.
        claimed_truly: Those of them that the certificate confirms.
        seconds: The shifted geometric mean of its times. A problem not solved counts as the time limit.
        solver_seconds: The same of the time inside the solver.
    """

    backend: str
    ran: int
    solved: int
    claimed: int
    claimed_truly: int
    seconds: float
    solver_seconds: float


def common_ground(problems: Sequence[ProblemReport]) -> tuple[list[str], list[ProblemReport]]:
    """The backends to rank, and the problems on which they all ran.

    Rather than lose more than half of the problems, it leaves out the backends that ran on the fewest.
    """
    ran = {each: [name for name, run in each.backends.items() if run.ran] for each in problems}
    counts, tried = Counter(name for names in ran.values() for name in names), sum(map(bool, ran.values()))
    names = list(counts)
    while True:
        common = [each for each in problems if set(names) <= set(ran[each])]
        if 2 * len(common) >= tried:
            return names, common
        names.remove(min(names, key=counts.__getitem__))


def rank(problems: Sequence[ProblemReport]) -> list[Standing]:
    """By problems solved, then by share of true claims, then by the solver's own time."""
    names, common = common_ground(problems)
    return sorted((_standing(name, common) for name in names), key=_merit)


def _merit(standing: Standing) -> tuple[float, float, float]:
    false_share = 1 - standing.claimed_truly / standing.claimed if standing.claimed else 0
    return -standing.solved, false_share, standing.solver_seconds


def _standing(name: str, problems: Sequence[ProblemReport]) -> Standing:
    runs = [each.backends[name] for each in problems]
    claims = [run.correct for run in runs if run.claims_success]

    def mean(times: list[float | None]) -> float:
        charged = [
            (None if run.correct else problem.settings.time_limit) or seconds or 0.0
            for problem, run, seconds in zip(problems, runs, times, strict=True)
        ]
        return statistics.geometric_mean(each + _SHIFT for each in charged) - _SHIFT

    times = mean([run.seconds for run in runs]), mean([run.solver_seconds for run in runs])
    return Standing(name, len(runs), sum(run.correct for run in runs), len(claims), sum(claims), *times)
