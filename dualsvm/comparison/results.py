"""The result of a comparison."""

import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

from dualsvm.comparison import tables
from dualsvm.comparison.document import Block, Paragraph, plain_text, plain_values
from dualsvm.comparison.plan import Plan
from dualsvm.comparison.problem_report import ProblemReport
from dualsvm.comparison.ranking import Standing, rank
from dualsvm.comparison.verdicts import EXIT_CODES, Verdict, listed, severity

FORMAT = 1

_MOST_DETAILED = 4
"""A report on more problems than this is a summary, with details of only so many of the worst."""
_LIBRARIES = ("dualsvm", "cvxpy", "numpy", "scipy", "scikit-learn", "pandas")


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Whether the backends agree. ``print`` it, or read ``verdict``, ``ok`` and ``to_dict()``.

    Attributes:
        problems: One for each model and pair of classes.
        plan: How the comparison was run.
    """

    problems: tuple[ProblemReport, ...]
    plan: Plan

    @property
    def verdict(self) -> Verdict:
        """The worst of the problems' verdicts."""
        return _worst_verdict(self.problems)

    @property
    def exit_code(self) -> int:
        """What the command line exits with."""
        return 1 if self.plan.strict and self.verdict == "equivalent" else EXIT_CODES[self.verdict]

    @property
    def ok(self) -> bool:
        """Whether the verdict is ``agree``, or ``equivalent`` in a comparison that is not strict."""
        return self.exit_code == 0

    @property
    def label(self) -> str:
        """The report's result in one word."""
        return self.label_of(self.problems)

    def label_of(self, problems: Sequence[ProblemReport]) -> str:
        """The result of the worst of ``problems``, in one word."""
        return _worst_verdict(problems)

    @property
    def message(self) -> str:
        """The verdict's reason, in plain words."""
        if len(self.problems) == 1:
            return self.problems[0].message
        if self.verdict == "agree":
            return (
                f"on all {len(self.problems)} problems, every backend that ran passes the certificate, "
                f"and α, w and b match within {self.plan.match_tol:g}."
            )
        counts = Counter(problem.verdict for problem in self.problems)
        tally = listed([f"{counts[verdict]} {verdict}" for verdict in EXIT_CODES if counts[verdict]])
        worst = self.worst_first()[0]
        return f"of {len(self.problems)} problems, {tally}. On {worst.name}: {worst.reason}."

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C cut the comparison short. The solves that had not finished are then ``unavailable``."""
        return any(run.interrupted for problem in self.problems for run in problem.backends.values())

    @property
    def is_summarised(self) -> bool:
        """Whether there are too many problems to show each in detail."""
        return len(self.problems) > _MOST_DETAILED

    @property
    def ranking(self) -> list[Standing]:
        return rank(self.problems)

    @property
    def versions(self) -> dict[str, str]:
        """The versions of Python, the libraries and the backends that ran."""
        runs = (run for problem in self.problems for run in problem.backends.values())
        backends = {run.backend: run.version for run in runs if run.ran and run.version}
        libraries = {name: metadata.version(name) for name in _LIBRARIES}
        return {"python": platform.python_version(), **libraries, **backends}

    def faults(self, problem: ProblemReport) -> list[str]:
        """Why ``problem`` keeps the report from being ``ok``; empty if it does not."""
        passes = problem.verdict == "agree" or (problem.verdict == "equivalent" and not self.plan.strict)
        return [] if passes else [f"{problem.verdict}: {problem.message}"]

    def worst_first(self) -> list[ProblemReport]:
        return sorted(self.problems, key=lambda each: (not self.faults(each), -severity(each.verdict)))

    def conclusion(self) -> Paragraph:
        return Paragraph([self.message], self.label)

    def summary(self) -> list[Block]:
        """How the data was read and, for many problems, their overview and the ranking."""
        read = dict.fromkeys(str(each.study.description) for each in self.problems if each.study.description)
        blocks: list[Block] = [Paragraph(list(read))] if 0 < len(read) <= _MOST_DETAILED else []
        if self.is_summarised:
            blocks += [tables.overview(self.problems, self.label_of), tables.ranking(self.ranking)]
            if notes := tables.ranking_notes(self.problems):
                blocks.append(Paragraph(notes))
        return blocks

    def body(self, everything: bool = False) -> list[Block]:
        """The summary, then the details of every problem or, if there are many, of the worst."""
        blocks, shown = self.summary(), list(self.problems)
        if self.is_summarised and not everything:
            shown = [each for each in self.worst_first() if each.verdict != "agree"][:_MOST_DETAILED]
        for problem in shown:
            blocks += tables.details(problem)
            if len(self.problems) > 1:
                blocks.append(Paragraph([problem.message], problem.verdict))
        return blocks

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints, in the types of strict JSON."""
        document = {
            "format": FORMAT,
            "verdict": self.verdict,
            "ok": self.ok,
            "message": self.message,
            "match_tol": self.plan.match_tol,
            "single_call": self.plan.single_call,
            "repeat": self.plan.repeat,
            "isolate": self.plan.isolate,
            "interrupted": self.interrupted,
            "versions": self.versions,
            "ranking": [asdict(standing) for standing in self.ranking],
            "problems": [problem.to_dict() for problem in self.problems],
        }
        return dict(plain_values(document))

    def __str__(self) -> str:
        return plain_text([*self.body(), self.conclusion()])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.label}: {self.message}>"

    def __bool__(self) -> bool:
        """So that ``assert compare(...)`` can fail."""
        return self.ok


def _worst_verdict(problems: Sequence[ProblemReport]) -> Verdict:
    return max((problem.verdict for problem in problems), key=severity)
