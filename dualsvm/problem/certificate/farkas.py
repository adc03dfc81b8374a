"""The Farkas certificate: a proof that there is no solution.

A ray is a direction δ ≥ 0 over the unbounded variables with Aδ = 0, Qδ = 0 and pᵀδ < 0. Along it the dual
improves for ever, so the primal has no feasible point. For a hard margin, δ is a point in both classes' hulls.
"""

import numpy as np
from scipy import linalg, optimize

from dualsvm._util.arrays import EPS, Floats, Ints
from dualsvm.errors import InfeasibleError
from dualsvm.matrices import dense
from dualsvm.problem.certificate.rounding import ULPS, score_error, weight_error
from dualsvm.problem.program import NO_EQUALITY, Program

_MOST_KERNEL_CANDIDATES = 1500
_MOST_FACTOR_ENTRIES = 20_000_000


def check_feasible(program: Program, suspects: Floats | None = None) -> None:
    """Raise ``InfeasibleError`` if a ray is found and passes the check.

    Args:
        program: The program.
        suspects: A failed solve's α. In a program too large to search whole, its largest entries are searched.
    """
    unbounded = np.flatnonzero(program.hard)
    if not (program.p[unbounded] < 0).any():
        return
    sides = unbounded[unbounded >= len(program) - program.sides]
    if len(sides) and _has_ray(program, sides[-_capacity(program) :]):
        raise InfeasibleError(
            "The constraints contradict each other: no w meets them all. Relax or drop one."
        )
    if len(sides) < len(unbounded) and (
        _has_clashing_copies(program) or _has_ray(program, _candidates(program, unbounded, suspects))
    ):
        what = "No tube of this width holds every target"
        if (program.p[: len(program) - program.sides] == -1).all():
            what = "The classes are not separable"
        under = " under these constraints" if len(sides) else ""
        raise InfeasibleError(
            f"{what} with this kernel{under}, so C=inf has no solution. "
            "Use a finite C (in a program, a finite u)."
        )


def _capacity(program: Program) -> int:
    if program.linear is not None and program.thin:
        return _MOST_FACTOR_ENTRIES // max(program.linear.width, 100)
    return _MOST_KERNEL_CANDIDATES


def _has_clashing_copies(program: Program) -> bool:
    """Whether two copies of a point, of opposite sign, make a ray. Under a kernel, that is the usual cause.

    This ray is exact, where a search among nearly dependent points can lose it in rounding.
    """
    data = program.hard & (np.arange(len(program)) < len(program) - program.sides)
    kind = program.points.first_equal[program.point]
    for members in [*program.members, program.equality == NO_EQUALITY]:
        least = np.full((2, len(program.points)), np.inf)
        chosen = data & members
        np.minimum.at(least, ((program.sign[chosen] > 0).astype(np.intp), kind[chosen]), program.p[chosen])
        if (least.sum(axis=0) < -np.sqrt(EPS) * np.abs(least).sum(axis=0)).any():
            return True
    return False


def _candidates(program: Program, unbounded: Ints, suspects: Floats | None) -> Ints:
    if suspects is None:
        suspects = np.random.default_rng(0).random(len(program.points))[program.point]
    return np.sort(unbounded[np.argsort(-suspects[unbounded], kind="stable")[: _capacity(program)]])


def _has_ray(program: Program, candidates: Ints) -> bool:
    """Search by non-negative least squares, then check the find against the program itself."""
    part = program.subset(candidates)
    if not (part.p < 0).any():
        return False
    gain = -part.p / np.abs(part.p).max()
    system = np.vstack([_unit_factor(part).T * part.sign, part.A, gain])
    try:
        found = optimize.nnls(system, np.eye(len(system))[-1], maxiter=10 * sum(system.shape))[0]
    except RuntimeError:  # The search ran out of iterations, which proves nothing either way.
        return False
    return _is_ray(part, found)


def _unit_factor(program: Program) -> Floats:
    """A dense matrix F with columns of size 1, such that Fᵀβ = 0 exactly when Kβ = 0."""
    if program.linear is not None and program.thin:
        factor = dense(program.linear.X[program.point])
    else:
        packed, order, rank, _ = linalg.lapack.dpstrf(program.points.block(program.point), lower=True)
        factor = np.tril(packed)[np.argsort(order), :rank]
    reach = np.abs(factor).max(axis=0)
    return np.asarray(factor[:, reach > 0] / reach[reach > 0])


def _is_ray(program: Program, ray: Floats) -> bool:
    slack = 100 * ULPS * EPS  # Least squares is exact only up to a modest multiple of rounding.
    if not -program.p @ ray > np.sqrt(EPS) * np.abs(program.p) @ ray:
        return False
    if np.abs(program.totals(ray)).max(initial=0) > slack * ray.sum():
        return False
    if (w := program.weights(ray)) is not None:
        return bool((np.abs(w) <= 100 * weight_error(program, ray)).all())
    return bool((np.abs(program.scores(ray)) <= 100 * np.asarray(score_error(program, ray, None))).all())
