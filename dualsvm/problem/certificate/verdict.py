"""What a certificate says, and the test that decides it.

P is the primal objective at an answer's (w, b), and D is the dual objective at its α. The optimum lies between them,
and P − D is the duality gap. A violation is the relative amount by which the answer breaks one of the ``CONDITIONS``.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dualsvm._util import Floats, Ints, Mask

DEFAULT_TOL = 1e-6
"""The largest relative duality gap, and the largest relative violation, that a certificate allows by default."""

MOST_ROUNDING = 1e-4
"""If rounding could hide a relative gap above both this and ``tol``, the answer is not certified: float64 cannot tell
whether it is right.
"""

_MOST_FORGIVEN = 1e-7
"""A relative gap above ``tol`` passes if rounding explains it, but only up to this value."""

CONDITIONS = {
    "box": "0 ≤ α ≤ u",
    "equality": "the equality constraint on α",
    "weights": "w = Σ αᵢ yᵢ xᵢ",
    "margin": "the hard margin",
    "side": "a side constraint",
    "convex": "a Convex constraint",
    "conjugate": "the dual constraint of the convex term",
}
"""For each key of ``Certificate.violations``, the words by which a message names that condition."""

_REASONS = (
    "the answer holds numbers that are not finite",
    "the kernel is indefinite, so the answer is no proven optimum, only a stationary point to within {gap:.1e}",
    "{condition} is broken by {violation:.1e}, above the tolerance {tol:g}",
    "the dual value is above the primal, which no convex problem allows",
    "the relative duality gap is {gap:.1e}, above the tolerance {tol:g}",
    "rounding alone could hide a relative gap of {hidden:.1e}",
)
"""The message for each test that an answer can fail, in the order of the tests in ``Certificates._failure``."""


@dataclass(frozen=True)
class Certificate:
    """What is proven about an answer.

    Attributes:
        primal: P, an upper bound on the optimal objective.
        dual: D, a lower bound on it.
        gap: ``absolute_gap`` divided by the size of the objective. That size leaves out what outlying targets or sample
            weights add. If the optimum is zero, a size from the data's scale is used instead.
        absolute_gap: |P − D|. If D is above P by more than rounding explains, it is P − D, and the answer fails.
        w_error: A bound on the distance from w to the optimal w, in the kernel's norm.
        violation: The worst of ``violations``.
        certified: Whether the gap and the violation are both within ``tol``, the problem is convex, and rounding is
            too small to hide a large gap.
        tol: The tolerance that was asked for.
        rounding: How much of ``absolute_gap`` may be rounding error.
        violations: The scaled breach of each condition, under the keys of ``CONDITIONS``.
        reason: Which condition fails, or None for a certified answer.
    """

    primal: float
    dual: float
    gap: float
    absolute_gap: float
    w_error: float
    violation: float
    certified: bool
    tol: float = DEFAULT_TOL
    rounding: float = 0.0
    violations: dict[str, float] = field(default_factory=dict)
    reason: str | None = None

    @property
    def badness(self) -> tuple[bool, float]:
        """A key that sorts certificates from best to worst."""
        return not self.certified, max(abs(self.gap), self.violation)

    def __bool__(self) -> bool:
        """Whether the answer is certified, so that ``assert model.certificate_`` can fail."""
        return bool(self.certified)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        figures = f"primal {self.primal:.10g}, dual {self.dual:.10g}, gap {self.gap:.1e}"
        if self.certified:
            return f"certified: {figures}, violation {self.violation:.1e}"
        return f"not certified: {self.reason} ({figures})"


@dataclass(frozen=True, eq=False)
class Certificates(Sequence[Certificate]):
    """A certificate for each program of a batch. Every array has an entry for each.

    Attributes:
        difference: P − D, computed so that a large term in both P and D costs no accuracy. It is NaN if the answer is
            not finite.
        scale: What ``difference`` is divided by to give the relative gap.
        w_moved: If P was evaluated at w times a factor just above 1, so that every margin holds, the distance from w to
            that scaled w, and otherwise zero. It is infinite under an L1 penalty, where the gap does not bound the
            error in w.
        convex: Whether the programs are convex. If not, the gap only shows how nearly stationary an answer is.
    """

    primal: Floats
    dual: Floats
    difference: Floats
    scale: Floats
    rounding: Floats
    violations: dict[str, Floats]
    tol: float
    w_moved: Floats
    convex: bool = True

    def __len__(self) -> int:
        return len(self.primal)

    @cached_property
    def _violation(self) -> Floats:
        return np.asarray(np.max(list(self.violations.values()), axis=0))

    @cached_property
    def _failure(self) -> Ints:
        """The position in ``_REASONS`` of the first test that fails, or one past the last."""
        allowed = np.maximum(self.tol * self.scale, np.minimum(self.rounding, _MOST_FORGIVEN * self.scale))
        passes = (
            ~np.isnan(self.difference),
            np.full(len(self), self.convex),
            self._violation <= self.tol,
            self.difference >= -self.rounding,
            self.difference <= allowed + self.rounding,
            (self.difference <= allowed) & (self.rounding <= max(self.tol, MOST_ROUNDING) * self.scale),
            np.zeros(len(self), dtype=bool),
        )
        return np.asarray(np.argmin(passes, axis=0))

    @property
    def certified(self) -> Mask:
        return np.asarray(self._failure == len(_REASONS))

    @property
    def worst(self) -> int:
        """The position of the certificate with the greatest ``badness``."""
        with np.errstate(divide="ignore", invalid="ignore"):
            badness = np.fmax(np.abs(self.difference) / self.scale, self._violation)
        return int(np.lexsort((badness, ~self.certified))[-1])

    def __getitem__(self, position: int) -> Certificate:  # type: ignore[override]
        failure, tol, inf = self._failure[position], self.tol, np.inf
        if not failure:
            return Certificate(inf, -inf, inf, inf, inf, inf, False, tol, reason=_REASONS[0])
        figures = self.primal, self.dual, self.difference, self.scale, self.rounding, self.w_moved
        primal, dual, difference, scale, rounding, moved = (float(each[position]) for each in figures)
        difference = difference if difference < -rounding else abs(difference)
        gap = difference / scale if scale else 0.0
        violations = {name: float(values[position]) for name, values in self.violations.items()}
        broken = max(violations, key=violations.__getitem__)
        violation, reason = violations[broken], None
        if failure < len(_REASONS):
            hidden = rounding / (max(scale, rounding) or 1.0)
            sizes = {"violation": violation, "gap": gap, "hidden": hidden, "tol": tol}
            reason = _REASONS[failure].format(condition=CONDITIONS[broken], **sizes)
        w_error = (2 * (abs(difference) + rounding)) ** 0.5 + moved if self.convex else inf
        proven = primal, dual, gap, difference, w_error, violation
        return Certificate(*proven, not reason, tol, rounding, violations, reason)


def rejudged(old: Certificate, primal: float, scale: float, w_moved: float = 0.0) -> Certificate:
    """A new certificate from ``old``'s dual value and violations, and a ``primal`` value that was computed elsewhere.

    The gap is relative to ``scale``, and ``w_moved`` is the distance from the answer's w to the w at which ``primal``
    was evaluated.
    """
    P, D, size, error, moved = np.c_[[primal, old.dual, scale, old.rounding, w_moved]]
    violations = {name: np.array([value]) for name, value in old.violations.items()}
    return Certificates(P, D, P - D, size, error, violations, old.tol, moved)[0]
