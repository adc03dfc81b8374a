"""What one backend did on one problem."""

import statistics
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from dualsvm.backends.table import find_backend
from dualsvm.comparison.claims import Referee
from dualsvm.estimators.problems import Problem
from dualsvm.solve.result import Result
from dualsvm.solve.settings import Settings

Status = Literal["ok", "inaccurate", "failed", "infeasible", "unavailable"]


@dataclass(frozen=True)
class Outcome:
    """One backend's result on one problem.

    Attributes:
        backend: Its name, with the label of a variant.
        version: Its version, if it is installed.
        status: Earned by the raw answer alone.
        reason: Why the status is not ``ok``.
        times: For each run, the time to the raw answer and its certificate, and the part spent in the solver.
        default_accuracy: Whether dualsvm has no way to tell this solver what accuracy to reach.
        interrupted: Whether Ctrl-C came before it had finished.
        log: Its calls, and any false claim of success among them.
        raw: The backend's own answer.
        final: That answer refined, or as it was if refinement stopped short.
        crashed: Whether it ended in an exception, as opposed to giving up.
        alpha_unique: Whether only one α is optimal. This and the next two are None if unrefined.
        b_range: The least and the greatest optimal intercept.
        condition: Rounding may move the refined answer by about this many times float64's epsilon.
    """

    backend: str
    version: str | None
    status: Status
    reason: str | None = None
    times: tuple[tuple[float, float], ...] = ()
    default_accuracy: bool = False
    interrupted: bool = False
    raw: Result | None = None
    final: Result | None = None
    crashed: bool = False
    alpha_unique: bool | None = None
    b_range: tuple[float, float] | None = None
    condition: float | None = None
    log: Referee = field(default_factory=Referee)

    @classmethod
    def failed(cls, name: str, settings: Settings, **fields: Any) -> "Outcome":
        backend = find_backend(settings.backend)
        return cls(name, backend.version(), "failed", default_accuracy=not backend.takes_accuracy, **fields)

    @property
    def seconds(self) -> float | None:
        """The median time of its runs."""
        return statistics.median(whole for whole, _ in self.times) if self.times else None

    @property
    def solver_seconds(self) -> float | None:
        """The median time inside the solver."""
        return statistics.median(own for _, own in self.times) if self.times else None

    @property
    def iterations(self) -> int:
        """Over all its calls. Zero if it gave no answer, or does not count them."""
        return int(self.raw.iterations) if self.raw else 0

    @property
    def ran(self) -> bool:
        return self.status != "unavailable"

    @property
    def correct(self) -> bool:
        return self.status in ("ok", "infeasible")

    @property
    def claims_success(self) -> bool:
        return self.raw is not None and (self.raw.claims_optimal or bool(self.log.false_claim))

    def given_no_solution(self) -> "Outcome":
        """The outcome once a ray has proven that there is no solution: giving up was then right."""
        if self.crashed or not self.ran:
            return self
        unsolved = replace(self, final=None, alpha_unique=None, b_range=None, condition=None)
        if self.claims_success:
            reason = "it claimed success on a problem that has no solution"
            return replace(unsolved, status="inaccurate", reason=reason)
        return replace(unsolved, status="infeasible", reason="there is no solution", raw=None)

    def to_dict(self, problem: Problem) -> dict[str, Any]:
        raw, final = self.raw, self.final
        w, b = problem.w_and_b(final.solution) if final else (None, None)
        return {
            "status": self.status,
            "reason": self.reason,
            "version": self.version,
            "seconds": self.seconds,
            "seconds_min": min((whole for whole, _ in self.times), default=None),
            "seconds_max": max((whole for whole, _ in self.times), default=None),
            "solver_seconds": self.solver_seconds,
            "runs": len(self.times),
            "default_accuracy": self.default_accuracy,
            "calls": self.log.calls,
            "first_gap": self.log.first_gap,
            "raw_gap": raw and raw.certificate.gap,
            "gap": final and final.certificate.gap,
            "objective": final and final.certificate.dual,
            "alpha": final and problem.alpha(final.solution),
            "w": w,
            "b": b,
            "multipliers": final and problem.reported(final.solution).multipliers,
            "raw_violation": raw and raw.certificate.violation,
            "claims_success": self.claims_success,
            "iterations": raw and raw.iterations,
            "in_blocks": raw and raw.in_blocks,
            "unrefined": final and final.unrefined,
            "condition": self.condition,
        }
