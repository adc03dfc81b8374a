"""The backends in order of merit over many problems."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from dualsvm.comparison.problem_report import ProblemReport

_SHIFT = 0.01
"""Seconds added before the geometric mean, so that noise in the quickest solves does not decide it."""


@dataclass(frozen=True)
class Standing:
    """One backend's record.

    Attributes:
        ran: The problems that it was available for.
        solved: Those on which its status is ``ok`` or ``infeasible``.
        claimed: Those on which it claimed success.
        claimed_truly: Those of them that the certificate confirms.
        seconds: The shifted geometric mean of its times. A problem not solved counts as the time limit.
    """

    backend: str
    ran: int
    solved: int
    claimed: int
    claimed_truly: int
    seconds: float


def rank(problems: Sequence[ProblemReport]) -> list[Standing]:
    """The backends that ran: by share solved, then by share of true claims, then by time."""
    names = dict.fromkeys(name for problem in problems for name, each in problem.backends.items() if each.ran)
    return sorted((_standing(name, problems) for name in names), key=_merit)


def _merit(standing: Standing) -> tuple[float, float, float]:
    false_share = 1 - standing.claimed_truly / standing.claimed if standing.claimed else 0
    return -standing.solved / standing.ran, false_share, standing.seconds


def _standing(name: str, problems: Sequence[ProblemReport]) -> Standing:
    runs = [
        (run, each.settings.time_limit) for each in problems if (run := each.backends.get(name)) and run.ran
    ]
    times = [(None if run.correct else limit) or run.seconds or 0.0 for run, limit in runs]
    claims = [run.correct for run, _ in runs if run.claims_success]
    mean = statistics.geometric_mean(each + _SHIFT for each in times) - _SHIFT
    return Standing(name, len(runs), sum(run.correct for run, _ in runs), len(claims), sum(claims), mean)
