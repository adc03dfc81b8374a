"""Which variables sit at a bound, and what that leaves open for the multipliers."""

import numpy as np

from dualsvm._util.arrays import EPS, Floats, Mask
from dualsvm.problem.program import NO_EQUALITY, Program


def settled(program: Program, alpha: Floats, gradient: Floats, score_size: float) -> Floats:
    """A feasible point near ``alpha``, with every variable that seems to belong at a bound exactly on it.

    Of a variable's distance from a bound and its reduced gradient, one is zero at the optimum. The guess is
    that it is the one that is now smaller, each measured against its own scale.
    """
    alpha = np.clip(alpha, 0.0, program.u)
    push = gradient * np.minimum(program.u, alpha.max()) / score_size
    alpha = np.where(alpha <= push, 0.0, np.where(program.u - alpha <= -push, program.u, alpha))
    return balanced(program, alpha, gradient)


def balanced(program: Program, alpha: Floats, gradient: Floats) -> Floats:
    """``alpha`` with its equalities met by moving few variables: free ones if possible, else the cheapest."""
    alpha = alpha.copy()
    for members, excess in zip(program.members, program.totals(alpha) - program.d, strict=True):
        if abs(excess) <= EPS * alpha.sum():
            continue
        direction = -np.sign(excess) * program.sign
        room = members * np.minimum(np.where(direction < 0, alpha, program.u - alpha), 2 * abs(excess))
        free = np.flatnonzero(members & (alpha > 0) & (alpha < program.u))
        if room[free].sum() > abs(excess):
            alpha[free] += direction[free] * room[free] * (abs(excess) / room[free].sum())
            continue
        order = np.flatnonzero(room)
        order = order[np.argsort((direction * gradient)[order], kind="stable")]
        taken = np.clip(abs(excess) - (np.cumsum(room[order]) - room[order]), 0.0, room[order])
        alpha[order] = np.clip(alpha[order] + direction[order] * taken, 0.0, program.u[order])
    return alpha


def movable(program: Program, alpha: Floats) -> tuple[Mask, Mask]:
    """Where the signed variable sign × α can rise, and where it can fall."""
    grows, shrinks, positive = alpha < program.u, alpha > 0, program.sign > 0
    return (positive & grows) | (~positive & shrinks), (positive & shrinks) | (~positive & grows)


def multiplier_range(slope: Floats, can_rise: Mask, can_fall: Mask) -> tuple[float, float]:
    """The values of one equality's multiplier that fit all of its variables. It is empty until α is optimal.

    ``slope`` is the objective's gradient in the signed variables.
    """
    return -float(np.where(can_rise, slope, np.inf).min()), -float(np.where(can_fall, slope, -np.inf).max())


def middle(low: float, high: float) -> float:
    """The canonical point of a range: its midpoint, or its finite end."""
    ends = [end for end in (low, high) if np.isfinite(end)]
    return sum(ends) / max(len(ends), 1)


def zero_is_optimal(program: Program) -> bool:
    """Whether α = 0 solves the program, as it does when all targets fit in the tube."""
    if program.d.any() or (program.p[program.equality == NO_EQUALITY] < 0).any():
        return False
    if (program.p < 0).all():  # A classifier.
        return False
    rises, slope = program.sign > 0, program.sign * program.p
    ranges = (multiplier_range(slope, members & rises, members & ~rises) for members in program.members)
    return all(low <= high for low, high in ranges)


def feasible_start(program: Program, seed: int = 0) -> Floats:
    """A point that meets the equalities with as few non-zero variables as they allow."""
    zero = np.zeros(len(program))
    # The order is random, since data is often sorted, and the first rows would make a lopsided start.
    return (
        balanced(program, zero, np.random.default_rng(seed).random(len(program))) if program.d.any() else zero
    )
