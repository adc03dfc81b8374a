"""Small repairs to an answer: putting α on its bounds and equalities, w on its zeros, and margins at 1.

A program is the dual QP: minimise ½ αᵀQα + pᵀα subject to Aα = d and 0 ≤ α ≤ u. Each variable has a sign of ±1, which
is its coefficient in the one equality, if any, that holds it. A score is ⟨w, φ⟩, without the intercept. A variable's
reduced gradient is sign × (score + its equality's multiplier) + p. A variable is free if its α is strictly between its
bounds.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dualsvm._util import EPS, Floats, Mask
from dualsvm.problem import MOST_ROUNDING, NO_EQUALITY, Certificate, Program, Solution, certify, score_error
from dualsvm.problem.models import without_tube


def settled(program: Program, alpha: Floats, gradient: Floats, score_size: float) -> Floats:
    """A feasible point near ``alpha``, with every variable that seems to belong at a bound exactly on it.

    At the optimum, either a variable's distance from a bound or its reduced ``gradient`` is zero. So a variable is put
    on a bound if its gradient pushes it that way, and its relative distance from the bound is no more than its relative
    gradient. The distance is relative to the lesser of u and the largest α. The gradient is relative to ``score_size``,
    the size of a typical score.
    """
    alpha = np.clip(alpha, 0.0, program.u)
    push = gradient * np.minimum(program.u, alpha.max()) / score_size
    alpha = np.where(alpha <= push, 0.0, np.where(program.u - alpha <= -push, program.u, alpha))
    return balanced(program, alpha, gradient)


def balanced(program: Program, alpha: Floats, gradient: Floats) -> Floats:
    """``alpha``, changed so that it meets the equalities Aα = d.

    An equality's free variables share the change if they have room for it within their bounds. Otherwise variables take
    as much of it as they can, one after another, starting with those whose move raises the objective least according to
    ``gradient``.
    """
    alpha = alpha.copy()
    for members, excess in zip(program.members, program.totals(alpha) - program.d, strict=True):
        if abs(excess) <= EPS * alpha.sum():
            continue
        direction = -np.sign(excess) * program.sign
        room = members * np.minimum(np.where(direction < 0, alpha, program.u - alpha), 2 * abs(excess))
        free = np.flatnonzero(members & program.is_free(alpha))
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
    """The least and the greatest multiplier of one equality at which all of its variables meet the KKT conditions.

    ``slope`` is the objective's gradient with respect to sign × α. The masks mark the equality's variables whose
    sign × α can rise and can fall. If α is not optimal, the range can be empty: the first number then exceeds the
    second.
    """
    return -float(np.where(can_rise, slope, np.inf).min()), -float(np.where(can_fall, slope, -np.inf).max())


def middle(low: float, high: float) -> float:
    """The canonical point of a range: its midpoint, its finite end if it has only one, or zero if it has none."""
    ends = [end for end in (low, high) if np.isfinite(end)]
    return sum(ends) / max(len(ends), 1)


def zero_is_optimal(program: Program) -> bool:
    """Whether α = 0 solves the program, as it does when all of a regression's targets fit in the ε-tube."""
    # C-SVC has p < 0 throughout, so that raising α from zero lowers the objective.
    if program.d.any() or (program.p < 0).all() or (program.p[program.equality == NO_EQUALITY] < 0).any():
        return False
    rises, slope = program.sign > 0, program.sign * program.p
    ranges = (multiplier_range(slope, members & rises, members & ~rises) for members in program.members)
    return all(low <= high for low, high in ranges)


def margin_is_lost(program: Program, alpha: Floats, scores: Floats | None) -> bool:
    """Whether a feasible α shows that ν-SVC's margin is too narrow for float64 to prove. False for any other model.

    ν-SVC has p = 0, so its objective is ½‖w‖², and the value at any feasible α is an upper bound on the optimum. The
    margin is lost once the rounding error of that value exceeds ``MOST_ROUNDING`` times the value. The optimum is
    smaller still, so solving on would be slow and prove nothing. ``scores`` are those of ``alpha``, or None to compute
    them.
    """
    if program.score_scale or len(program.d) != 2 or without_tube(program):  # The last is true of a ν-SVR.
        return False
    if np.abs(program.totals(alpha) - program.d).max() > 1e-6 * np.abs(program.d).max():
        return False
    scores = program.scores(alpha) if scores is None else scores
    rounding = np.sum(alpha * score_error(program, alpha, program.weights(alpha)))
    return bool(MOST_ROUNDING * (program.sign * alpha) @ scores / 2 < rounding / 2)


def feasible_start(program: Program, seed: int = 0) -> Floats:
    """A point that meets the equalities with as few non-zero variables as they allow.

    A ν-SVR whose targets are all equal gets its optimum instead: α = α* = ν × u / 2, which gives w = 0. A solver's
    steps from any other point would only ever shrink w, and never land on zero.
    """
    if not program.score_scale and without_tube(program):  # A ν-SVR whose targets are all equal.
        return program.u * float(2 * program.d[0] / program.u.sum())
    # The order is random, since data is often sorted, and the first rows would make a lopsided start.
    return balanced(program, np.zeros(len(program)), np.random.default_rng(seed).random(len(program)))


def on_active_bounds(program: Program, solution: Solution, is_active: Mask) -> Solution:
    """Put an entry of w exactly on its limit, for each active constraint that involves that entry alone.

    A user's linear constraints ⟨g, w⟩ ≥ h, the side constraints, are the last variables of the program. Each has g as
    its row of X, and p = −h. ``is_active`` has an entry for every variable, and marks the constraints that hold with
    equality.
    """
    if program.linear is None or solution.w is None or not program.sides:
        return solution
    sides = np.flatnonzero(is_active & ~program.is_data)
    G, w = sparse.csr_array(program.linear.X[program.point[sides]]), solution.w.copy()
    is_bound = np.diff(G.indptr) == 1
    entries = G.indptr[:-1][is_bound]
    w[G.indices[entries]] = -program.p[sides[is_bound]] / G.data[entries]
    return replace(solution, w=w + 0.0)


def exact_weights(program: Program, solution: Solution, accuracy: float) -> Solution:
    """The answer, with each entry of w that is within a relative ``accuracy`` of zero or of a user's limit put there.

    It is for solvers in which w is an unknown of its own, as under an L1 penalty or a user's convex term. An entry
    counts as zero only if it is small in two ways. What it adds to a score must be small beside a typical score. And
    the entry must be small beside the largest entry of either w or Σ α × sign × x, since w is that sum minus the
    penalty's subgradient.
    """
    w, implied = np.asarray(solution.w), np.asarray(program.weights(solution.alpha))
    is_small = np.abs(w) <= accuracy * max(np.abs(w).max(), np.abs(implied).max())
    is_small &= np.abs(w) * program.column_scales <= accuracy * program.typical_sizes[1]
    r = program.reduced_gradient(program.scores(solution.alpha, w), solution.multipliers)
    is_active = np.abs(r) <= accuracy * program.typical_sizes[1]
    return on_active_bounds(program, replace(solution, w=np.where(is_small, 0.0, w)), is_active)


def certified_model(
    program: Program, solution: Solution, tol: float, is_exact: bool
) -> tuple[Solution, Certificate]:
    """The answer as a model should keep it, and the certificate of exactly those numbers.

    Two small repairs are tried, and each is kept only if the result is certified. First, with an L1 penalty, a convex
    term or Crammer–Singer's many equalities, the tiny entries of w are set to zero, unless ``is_exact`` says that the
    answer is already optimal to rounding. Second, if the certificate fails, w and b are scaled up by at most about
    ``tol``. That lifts margins which are a hair short of 1, and whose loss a large C magnifies.
    """
    if program.is_extended and not is_exact and solution.w is not None:
        for accuracy in (1e-5, 1e-7):
            tidy = exact_weights(program, solution, accuracy)
            if proof := certify(program, tidy, tol, rescale=False):
                return tidy, proof
    certificate, (alpha, w) = certify(program, solution, tol, rescale=False), (solution.alpha, solution.w)
    # Without w, the model is rescaled through α, which must then have room below u.
    has_room = w is not None or (alpha * (1 + 2 * tol) <= program.u).all()
    if certificate or program.d.any() or program.ridge or not has_room:
        return solution, certificate
    r, margins = program.reduced_gradient(program.scores(alpha, w), solution.multipliers), program.p < 0
    # ``needed`` is the largest relative shortfall of a margin, among the variables whose α is below u.
    needed = (r / np.where(margins, program.p, -np.inf)).max(initial=0, where=alpha < program.u)
    # The rescaled numbers are rounded afresh, which can leave a margin short again. So a larger factor may be needed.
    for share in needed * np.array([1, 1.5, 2, 3, 5]):
        if 0 < share <= min(tol, 0.5):
            factor = 1 / (1 - share)
            scaled = np.minimum(alpha * factor, program.u) if w is None else alpha
            multipliers, w_scaled = solution.multipliers * factor, None if w is None else w * factor
            wider = Solution(scaled, multipliers, w_scaled, solution.term)
            if proof := certify(program, wider, tol, rescale=False):
                return wider, proof
    return solution, certificate
