"""What ``dualsvm fit`` says of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualsvm.data.dataset import Description
from dualsvm.data.words import aligned, counted, printable
from dualsvm.document import plain_values
from dualsvm.fitting.selection import Selection, named_infinity
from dualsvm.storage.state import model_name

_MOST_WEIGHTS = 20
"""With more features than this, the summary shows only the weights under a sign constraint."""


@dataclass(frozen=True)
class FitReport:
    """A fit's summary: ``str`` for people, and ``to_dict`` for JSON."""

    output: str
    description: Description
    feature_names: Sequence[str]
    estimator: Any
    selection: Selection | None
    seconds: float

    @property
    def certified(self) -> bool:
        return bool(self.estimator.certificate_.certified)

    @property
    def objective(self) -> float:
        """The dual objective, summed over the pairs of classes."""
        return float(sum(certificate.dual for certificate in self.estimator.certificates_))

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that this model and kernel use, with gamma as the number that it came to."""
        estimator, uses = self.estimator, self.estimator.spec.parameters
        own = {name: getattr(estimator, name) for name in ("C", "nu", "epsilon") if name in uses}
        kernel = {
            name: value
            for name, value in vars(estimator._kernel).items()
            if name in estimator._kernel.parameters
        }
        return {"kernel": estimator.kernel, **own, **kernel}

    @property
    def signs(self) -> dict[int, str]:
        """The limit on each feature that has one, by its position."""
        limits: dict[int, str] = {}
        for bounds in getattr(self.estimator, "constraints", None) or ():
            for side, sign in ((bounds.lower, ">= 0"), (bounds.upper, "<= 0")):
                for position in np.flatnonzero(np.asarray(side) == 0).tolist():
                    limits[position] = "= 0" if position in limits else sign
        return dict(sorted(limits.items()))

    def to_dict(self) -> dict[str, Any]:
        estimator, weights = self.estimator, self.estimator._coef
        document = {
            "format": 1,
            "output": self.output,
            "data": self.description.to_dict(),
            "model": model_name(estimator),
            "params": named_infinity(self.params),
            "classes": estimator.classes_.tolist() if hasattr(estimator, "classes_") else None,
            "objective": self.objective,
            "support_vectors": len(estimator.support_),
            "backend": estimator.backend_,
            "seconds": self.seconds,
            "certified": self.certified,
            "certificate": estimator.certificate_.to_dict(),
            "features": None if weights is None else list(self.feature_names),
            "w": None if weights is None else weights.tolist(),
            "b": estimator.intercept_.tolist(),
            "shadow_prices": {self.feature_names[i]: self._prices(i).tolist() for i in self.signs},
            "cv": self.selection and self.selection.to_dict(),
        }
        return dict(plain_values(document))

    def __str__(self) -> str:
        estimator, certificate = self.estimator, self.estimator.certificate_
        kernel, *numbers = self.params.items()
        model = [
            model_name(estimator),
            f"{kernel[1]} kernel",
            *(f"{name} = {value:.6g}" for name, value in numbers),
        ]
        pairs = len(estimator.intercept_)
        proof = f"gap {certificate.gap:.1e}, violation {certificate.violation:.1e}"
        facts = [
            ["model", ", ".join(model)],
            [
                "objective",
                f"{self.objective:.10g}" + (f", summed over {pairs} class pairs" if pairs > 1 else ""),
            ],
            ["support vectors", f"{len(estimator.support_):,} of {counted(self.description.rows, 'row')}"],
            ["backend", f"{estimator.backend_}, {self.seconds:.2f} s"],
            [
                "certificate",
                f"certified: {proof}" if self.certified else f"NOT CERTIFIED: {certificate.reason}",
            ],
            ["written to", self.output],
        ]
        parts = [printable(str(self.description)), self.selection, aligned(facts, "ll"), self._weights()]
        return "\n\n".join(str(part) for part in parts if part)

    def _prices(self, position: int) -> Any:
        """A feature's shadow price in each problem."""
        return np.atleast_2d(self.estimator.shadow_prices_[0])[:, position]

    def _weights(self) -> str | None:
        estimator, signs = self.estimator, self.signs
        is_single = estimator._coef is not None and len(estimator._coef) == 1
        shown = (
            range(len(self.feature_names))
            if is_single and len(self.feature_names) <= _MOST_WEIGHTS
            else signs
        )
        if not shown:
            return None
        columns = {"feature": [self.feature_names[i] for i in shown]}
        if is_single:
            columns["feature"].append("(intercept)")
            columns["weight"] = [
                f"{value + 0:.6g}" for value in (*estimator._coef[0, list(shown)], *estimator.intercept_)
            ]
        if signs:
            last = [""] * is_single
            columns["limit"] = [signs.get(i, "") for i in shown] + last
            columns["shadow price"] = [
                f"{self._prices(i).sum():.6g}" if i in signs else "" for i in shown
            ] + last
        table = aligned([list(columns), *zip(*columns.values(), strict=True)], "l" + "r" * (len(columns) - 1))
        if is_single and hasattr(estimator, "classes_"):
            return f"{table}\n  A positive score means {estimator.classes_.tolist()[1]!r}."
        return table
