"""How far apart two answers to one program (an SVM's dual QP) are.

A score is ⟨w, φ⟩. The kernel's own norm is that of its feature space: ‖w‖² = βᵀKβ, where β has the points' coefficients
in w.
"""

from dataclasses import dataclass

import numpy as np

from dualsvm._util import EPS
from dualsvm.problem import Program, Solution, score_error, weight_error


@dataclass(frozen=True)
class Distance:
    """Relative differences.

    Attributes:
        alpha: The largest difference in α, relative to α's largest entry.
        w: The difference in w, in the kernel's own norm, relative to ‖w‖.
        b: The largest difference in an equality's multiplier, such as the intercept, relative to the multiplier's size
            or to 1, whichever is greater. For ν-SVC and the one-class SVM, that floor of 1 rises if the scores are
            huge.
    """

    alpha: float = 0.0
    w: float = 0.0
    b: float = 0.0

    @property
    def worst(self) -> float:
        return max(self.alpha, self.w, self.b)


def distance(program: Program, one: Solution, other: Solution) -> Distance:
    """The distance between two answers. A quantity that is zero in both is measured against the data's scale."""
    alpha_size = max(np.abs(one.alpha).max(), np.abs(other.alpha).max())
    size, score = program.typical_sizes
    natural = min(size, score / np.abs(program.points.diagonal).max(initial=EPS))
    alpha = np.abs(one.alpha - other.alpha).max() / max(alpha_size, 1e-6 * natural)

    # Where p is zero, as in ν-SVC, nothing fixes the scale of the scores ⟨w, φ⟩. They can be huge, and a multiplier
    # that should be zero then has their rounding error. So the floor grows with them.
    floor = max(1.0, 0.0 if program.score_scale else 1e-4 * program.typical_sizes[1])
    sizes = np.maximum(floor, np.maximum(np.abs(one.multipliers), np.abs(other.multipliers)))
    b = (np.abs(one.multipliers - other.multipliers) / sizes).max(initial=0)

    w_size = max(weight_norm(program, one), weight_norm(program, other))
    if is_zero_weight(program, one, w_size):
        w_size = max(np.abs(one.alpha).sum(), natural) * np.sqrt(program.typical_length)
    return Distance(float(alpha), float(weight_gap(program, one, other) / w_size), float(b))


def weight_gap(program: Program, one: Solution, other: Solution) -> float:
    """‖w − w′‖ in the kernel's own norm, which is what a certificate's ``w_error`` bounds."""
    w = None if one.w is None or other.w is None else one.w - other.w
    return weight_norm(program, Solution(one.alpha - other.alpha, one.multipliers, w))


def weight_norm(program: Program, solution: Solution) -> float:
    """‖w‖ in the kernel's own norm."""
    w = program.weights(solution.alpha) if solution.w is None else solution.w
    if w is not None:
        return float(np.linalg.norm(w))
    coefficients = program.coefficients(solution.alpha)
    support = np.flatnonzero(coefficients)
    beta = coefficients[support]
    return float(np.sqrt(abs(beta @ program.points.times(support, support, beta))))


def is_zero_weight(program: Program, solution: Solution, norm: float) -> bool:
    """Whether ``norm``, which is ‖w‖, is so small that it may be only the rounding error of summing w from α."""
    if program.linear is None:
        return bool(norm**2 <= 16 * np.sum(abs(solution.alpha) * score_error(program, solution.alpha, None)))
    errors = weight_error(program, solution.alpha)
    # With huge features, a real w can be below that rounding error too. But it then still changes the scores ⟨w, x⟩, so
    # w counts as zero only if its effect on them is negligible.
    silent = not program.score_scale or norm * np.sqrt(program.typical_length) <= 1e-6 * program.score_scale
    return not norm or (silent and norm <= 1e3 * float(np.median(errors[errors > 0]) if errors.any() else 0))
