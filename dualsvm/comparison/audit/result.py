"""What an audit found."""

from dataclasses import dataclass, field
from typing import Any

from dualsvm.comparison.document import Paragraph, Table, plain_text, plain_values
from dualsvm.problem.certificate.verdict import CONDITIONS, Certificate


@dataclass(frozen=True)
class Audit(Certificate):
    """The certificate of a model's worst problem, and how far a model that fails is from optimal.

    Attributes:
        classes: For a classifier, that problem's two classes.
        part: In a meta-estimator, which of its SVMs has that problem, such as "fold 2".
        problems: How many problems the model has: one for each pair of classes.
        failed: How many of them are not certified.
        inferred: The parameters that a LIBSVM model file lacks and its coefficients gave.
        optimum: If the model fails, the certified optimal objective.
        w_distance: The distance from w to the optimal w, relative to the longer of the two.
        b_distance: The distance from b to the nearest optimal b.
        no_optimum: Why a model that fails has no ``optimum``.
    """

    classes: tuple[Any, Any] | None = None
    problems: int = 1
    failed: int = 0
    inferred: dict[str, float] = field(default_factory=dict)
    optimum: float | None = None
    w_distance: float | None = None
    b_distance: float | None = None
    no_optimum: str | None = None
    part: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return {"format": 1, **plain_values(super().to_dict())}

    def __str__(self) -> str:
        verdict = (
            f"Certified: optimal within {self.tol:g}." if self.certified else f"Not certified: {self.reason}."
        )
        rows = []
        if self.part:
            rows.append(
                ("problems", f"{self.failed} of {self.problems} fail; the worst, shown here, is {self.part}")
            )
        elif self.problems > 1 and self.classes:
            pair = " and ".join(map(repr, self.classes))
            rows.append(
                ("class pairs", f"{self.failed} of {self.problems} fail; the worst, shown here, is {pair}")
            )
        if found := [f"{name} = {value:.6g}" for name, value in self.inferred.items()]:
            rows.append(("inferred", ", ".join(found)))
        rows += [("primal", f"{self.primal:.10g}"), ("dual", f"{self.dual:.10g}"), ("gap", f"{self.gap:.1e}")]
        broken = [(CONDITIONS[name], size) for name, size in self.violations.items() if size > self.tol]
        rows += [("broken", f"{condition}, by {size:.1e}") for condition, size in broken]
        if not broken:
            rows.append(("violation", f"{self.violation:.1e}"))
        if self.optimum is not None:
            rows.append(("optimum", f"{self.optimum:.10g}"))
            rows.append(("distance", f"w is off by {self.w_distance:.2%}, and b by {self.b_distance:.3g}"))
        if self.no_optimum:
            rows.append(("optimum", self.no_optimum))
        return plain_text([Paragraph([verdict]), Table(("", ""), "wt", rows)])
