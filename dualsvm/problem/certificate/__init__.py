"""The proof of optimality, from the program and the returned numbers alone.

The symbols are those of ``program.py``: λ has the equalities' multipliers, and r is the reduced gradient. For any w
and λ, and any feasible α, weak duality gives D(α) ≤ optimum ≤ P(w, λ), where

    P = ½‖w‖² + λᵀd + Σⱼ uⱼ max(0, −rⱼ)        D = −½ αᵀQα − pᵀα

So a small P − D shows that both are nearly optimal, whoever computed them and whatever they claimed. With ŵ
for the weights that α implies, the difference is a sum of terms that are never negative:

    P − D = ½‖w − ŵ‖² + Σⱼ αⱼ max(0, rⱼ) + (uⱼ − αⱼ) max(0, −rⱼ)

It is computed in that form, in which a huge term that P and D share cancels exactly.

With a squared loss, and r without its term δα, a variable's loss is max(0, −rⱼ)² / (2δⱼ), and its share of P − D is
αⱼ max(0, rⱼ) + (δⱼ αⱼ − max(0, −rⱼ))² / (2δⱼ). δⱼ is what the squared loss adds to Q[j, j].

With a convex term g(w) in the primal, the answer also gives a vector s, at which g's convex conjugate g* is bounded,
and ŵ = Σ sign × α × φ − s. P gains g(w), D loses g*(s), and their difference gains g(w) + g*(s) − sᵀw, which is never
negative either.

The sums over the variables are taken by ``Chunk`` objects (see ``sums.py``), each of which holds some or all of the
variables. A ``summary`` is a small program that stands in for the true ones wherever only their scales matter. The
gap's "scale" is what P − D is divided by to give the relative gap.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dualsvm._util import EPS, Floats
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.certificate.rounding import ULPS
from dualsvm.problem.certificate.sums import Chunk, Limits, Objectives, Repair, Sizes
from dualsvm.problem.certificate.verdict import DEFAULT_TOL, Certificate, Certificates
from dualsvm.problem.program import NO_EQUALITY, OUTLIER, Program, Solution

_HAIR = 1e-10
"""Even if ``certify`` is called with ``rescale=False``, P may be taken at (w, b) times up to 1 + this value, which only
makes up for rounding.
"""
_FORGIVEN = 2.0**-31
"""If ``certify`` is called with ``rescale=False``, the largest shortfall of a margin, max(0, −r), that may be put down
to rounding. It is a share of the decision values' scale, which is 1 for C-SVC. A larger shortfall counts in full in the
primal loss, even if rounding is the cause.

When a classifier predicts, it normally rounds a decision value to ±1 if it is within twice this distance of that. So
its certificate holds for the decision values that it returns.
"""
_LEAST_SCALE = 1e-5
"""The gap's denominator leaves out each row's loss that is above ``Limits.outlier_loss``. Doing so never takes the
denominator below this fraction of that threshold, which matters if every loss is left out.
"""

OverChunks = Callable[..., Any]
"""Called with a method of ``Chunk`` and its arguments, it returns the sum of that method's results on all chunks."""


def certify(
    program: Program, solution: Solution, tol: float = DEFAULT_TOL, *, rescale: bool = True
) -> Certificate:
    """Check ``solution`` against ``program``. No solver's status and no cached gradient is consulted.

    With ``rescale``, P may be taken at (w, b) times a factor of up to about 1 + ``tol``, so that a huge C does not fail
    a solver for margins that are short by a hair. A fit turns that off, so as to certify the very model that predicts.
    """
    if solution.w is None:
        with np.errstate(invalid="ignore", over="ignore"):
            solution = replace(solution, w=program.weights(solution.alpha))
    return certify_batch(Batch.of(program), Solutions.of(solution), tol, rescale)[0]


def certify_batch(batch: Batch, solutions: Solutions, tol: float, rescale: bool = False) -> Certificates:
    """``certify`` for every program of a batch at once."""
    chunk = Chunk(batch, solutions)

    def over_chunks(method: Callable[..., Any], *arguments: Any) -> Any:
        return method(chunk, *arguments)

    return certify_chunks(batch.scale_summary, batch.d, over_chunks, solutions, tol, rescale)


@np.errstate(all="ignore")  # An answer that overflows is reported as such.
def certify_chunks(
    summary: Program, d: Floats, over_chunks: OverChunks, at: Solutions, tol: float, may_rescale: bool = False
) -> Certificates:
    """The certificates of programs whose variables are split into chunks, which may be on other machines.

    Args:
        summary: A small program with the same scales as the true ones: the same range in each feature, the same
            extremes of ``p`` for each sign, and typical ``p`` and ``u``.
        d: The right-hand sides of the equalities, of shape (programs, equalities).
        over_chunks: Sums a method of ``Chunk`` over all chunks. It is the only access to the variables and their α.
        at: The answers. Only their multipliers, ``w`` and ``term`` are read.
        tol: The relative gap and violation to allow.
        may_rescale: As ``rescale`` in ``certify``.
    """
    sizes, multipliers, w = over_chunks(Chunk.sizes), at.multipliers, at.w
    total = sizes.size + np.abs(d).sum(axis=1)
    limits = _limits(summary, sizes, total, may_rescale)
    terms = over_chunks(Chunk.objectives, _repair(d, sizes, over_chunks), limits)
    s_dot_w, term = 0.0, None
    if summary.term is not None and w is not None:
        # ``typical_w`` is the size of w that gives typical scores, or the most that this α can give if that is less.
        longest = summary.column_scales.max() or 1.0
        typical_w = min(summary.typical_sizes[1] / longest, total[0] * longest) or 1.0
        term = summary.term.check(w[0], at.term, typical_w)
        s_dot_w, terms.implied = abs(term.s @ w[0]), terms.implied - term.s
    norm = _l1_norm(summary, w, terms) if summary.l1 and w is not None else _squared_norm(w, terms)
    rounding = terms.rounding + norm.rounding + (term.rounding if term else 0.0)

    without_loss = norm.primal + (multipliers * d).sum(axis=1)
    primal, dual = without_loss + terms.loss, -norm.dual - terms.linear_term
    unrepaired = np.maximum(np.abs(terms.totals - d) - 2 * ULPS * EPS * total[:, None], 0.0)
    difference = norm.gap + terms.slack + (np.abs(multipliers) * unrepaired).sum(axis=1)
    if w is None and summary.points.convex:
        # A ‖w‖² that is negative beyond rounding shows a kernel that is not semidefinite, where a gap proves nothing.
        is_negative = norm.primal < -8 * (rounding + terms.implied_error[:, 0])
        difference = np.where(is_negative, 2 * norm.primal, difference)
    scale = _scale(primal, primal - difference, without_loss + terms.ordinary_loss, difference, terms, limits)
    zero_scale = _scale_of_zero_optimum(summary, d, sizes, dual, rounding)

    moved = np.full(len(d), np.inf if summary.l1 else 0.0)
    if not (summary.l1 or term):
        factor = _rescaling(d, terms, 2 * norm.primal, primal, sizes, tol if may_rescale else min(tol, _HAIR))
        if (rescaled := factor > 1).any():
            primal = np.where(rescaled, factor**2 * norm.primal, primal)
            difference = np.where(rescaled, np.abs(primal - dual), difference)
            scale = np.where(rescaled, np.maximum(primal, np.abs(dual)), scale)
            moved = (factor - 1) * np.sqrt(2 * np.abs(norm.primal))

    violations = _violations(summary, d, sizes, terms, norm.mismatch, zero_scale > 0, tol)
    if term:
        # The gap's denominator, ``scale``, gains |sᵀw| and not g(w), since a large constant in the penalty must not
        # hide the gap.
        primal, dual, difference = primal + term.value, dual - term.conjugate, difference + term.gap
        scale, zero_scale = scale + s_dot_w, zero_scale * (scale < tol * zero_scale)
        violations |= {name: np.array([breach]) for name, breach in term.violations.items()}
    largest = np.maximum(sizes.largest, np.abs(multipliers).max(axis=1, initial=0))
    difference = np.where((largest < 1e100) & (np.abs(norm.primal) < 1e200), difference, np.nan)
    scale = np.maximum(scale, zero_scale)
    is_convex = summary.points.convex
    return Certificates(primal, dual, difference, scale, rounding, violations, tol, moved, is_convex)


class _Norm(NamedTuple):
    """The part of the certificate that comes from the penalty on w, with an entry for each program.

    Attributes:
        primal: What it adds to P.
        dual: What it takes from D.
        gap: Its share of P − D.
        rounding: How much of ``gap`` may be rounding error.
        mismatch: How far each weight is from agreeing with α, beyond rounding. None if that is not checked.
    """

    primal: Floats
    dual: Floats
    gap: Floats
    rounding: Floats | float = 0.0
    mismatch: Floats | None = None


def _squared_norm(w: Floats | None, terms: Objectives) -> _Norm:
    """The terms of the L2 penalty: ½‖w‖² for P, ½‖ŵ‖² for D and ½‖w − ŵ‖² for the gap."""
    if w is None:
        return _Norm(*terms.implied.T / 2)
    mismatch = np.maximum(np.abs(w - terms.implied) - terms.implied_error, 0.0)
    halves = [_squares(each) / 2 for each in (w, terms.implied, mismatch, terms.implied_error)]
    return _Norm(halves[0], halves[1], halves[2], halves[3], mismatch)


def _l1_norm(program: Program, w: Floats, terms: Objectives) -> _Norm:
    """The terms of the L1 penalty. With l1 × ‖w‖₁ in the primal, α is feasible only if ‖ŵ‖∞ ≤ l1.

    If ‖ŵ‖∞ is larger, multiplying α by θ = l1 / ‖ŵ‖∞ makes it feasible. D is concave and D(0) = 0, so then
    D(θα) ≥ θ D(α). If the program also has a convex term, D(0) is not known, and any excess of |ŵ| over l1 counts as a
    violation instead.
    """
    excess = np.maximum(np.abs(terms.implied) - terms.implied_error - program.l1, 0.0)
    theta = 1.0 if program.term else program.l1 / (program.l1 + excess.max(axis=1))
    primal, lost = program.l1 * np.abs(w).sum(axis=1), (1 - theta) * np.abs(terms.linear_term)
    gap = np.abs(program.l1 * np.abs(w) - w * terms.implied).sum(axis=1) + lost
    rounding = (np.abs(w) * terms.implied_error).sum(axis=1)
    return _Norm(primal, lost, gap, rounding, excess if program.term else None)


def _squares(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _limits(summary: Program, sizes: Sizes, total: Floats, may_rescale: bool) -> Limits:
    """The thresholds that all chunks share. ``total`` is each program's Σ|α| + Σ|d|."""
    centre, spread = summary.targets
    reach = np.ones(len(total))
    if sizes.unbounded.any():
        # A score is at most Σα × max K(x, x). At a tiny C that is below the scores' usual scale, so the breach of a
        # hard constraint is measured against that bound instead.
        reach = np.minimum(summary.score_scale or np.inf, total * np.abs(summary.points.diagonal).max())
    outlier_target = OUTLIER * spread or np.inf
    bound, forgiven = summary.typical_bound, 0.0 if may_rescale else _FORGIVEN * summary.score_scale
    reach = np.where(reach > 0, reach, 1.0)
    return Limits(centre, outlier_target, outlier_target * bound, OUTLIER * bound, reach, forgiven or np.inf)


def _repair(d: Floats, sizes: Sizes, over_chunks: OverChunks) -> Repair | None:
    """The moves that make α meet Aα = d, after it is clipped to [0, u]. None if the clipped α already does."""
    excess = sizes.clipped_totals - d
    excess *= np.abs(excess) > ULPS * EPS * sizes.size[:, None]
    if not excess.any():
        return None
    amount = np.abs(excess)
    repair = Repair(excess, sizes.largest[:, None] + amount)
    room = over_chunks(Chunk.room, repair)
    # Free variables, with 0 < α < u, add least to the gap when they move, since their reduced gradient is zero.
    free_only = room.free >= amount
    share = np.nan_to_num(amount / np.maximum(np.where(free_only, room.free, room.every), amount))
    return repair._replace(free_share=share * free_only, share=share * ~free_only)


def _scale(
    primal: Floats, dual: Floats, ordinary: Floats, difference: Floats, terms: Objectives, limits: Limits
) -> Floats:
    """The gap's denominator: max(|P|, |D|), without what outlying targets and sample weights add to both.

    Those would make the gap of every other row look tiny. ``ordinary`` is P without the outlying losses. An outlying
    target that the model does fit inflates ‖w‖² instead, so the scale is then also capped by ``terms.ordinary_pull``:
    the part of −pᵀα that comes from the rows whose targets are not outliers, which is at least those rows' part of D.
    """
    whole = np.maximum(np.abs(primal), np.abs(dual))
    rest = np.maximum(np.abs(ordinary), np.abs(ordinary - difference))
    rest = np.where(terms.outlier_pulls > 0, np.minimum(rest, terms.ordinary_pull), rest)
    return np.asarray(np.minimum(whole, np.maximum(rest, _LEAST_SCALE * limits.outlier_loss)))


def _rescaling(
    d: Floats, terms: Objectives, squared_norm: Floats, primal: Floats, sizes: Sizes, most: float
) -> Floats:
    """For each program, the factor on (w, b) that makes every margin hold, so that the primal has no loss.

    The result is 1, for no scaling, if the factor needed is over about 1 + ``most``, if d is not zero, or if scaling
    would break another constraint or give no better bound. At a hard margin or a huge C, the scaled point bounds the
    optimum far better than (w, b) does.
    """
    needed = terms.rescale_needed
    factor = 1 / (1 - needed)
    allowed = ~d.any(axis=1) & (needed <= np.minimum(min(most, 0.5), -terms.rescale_refused))
    helps = (factor**2 * squared_norm / 2 < primal) | (sizes.unbounded == sizes.variables)
    return np.where(allowed & helps, factor, 1.0)


def _typical_total(summary: Program, sizes: Sizes) -> Floats:
    """About the most that α can sum to: the number of variables times a typical upper bound, or times 1 if none."""
    return sizes.variables * (summary.typical_bound if np.isfinite(summary.typical_bound) else 1.0)


def _scale_of_zero_optimum(
    summary: Program, d: Floats, sizes: Sizes, dual: Floats, rounding: Floats
) -> Floats:
    """If the optimum is zero, a size to measure the gap against; otherwise 0.

    The optimum is zero when w = 0 already costs nothing: all targets fit in the tube, or the reduced convex hulls of a
    ν model meet.
    """
    if summary.score_scale:
        if d.any() or (summary.p < 0).all():
            return np.zeros(len(d))
        wanted, loose = -summary.sign * summary.p, summary.equality == NO_EQUALITY
        least = summary.over_equalities(np.maximum, np.where(summary.sign > 0, wanted, -np.inf))
        most = summary.over_equalities(np.minimum, np.where(summary.sign < 0, wanted, np.inf))
        costs_nothing = (summary.p[loose] >= 0).all() and (least <= most).all()
        return _typical_total(summary, sizes) * summary.score_scale * bool(costs_nothing)
    linear = summary.linear is not None
    lengths = summary.column_scales if linear else np.sqrt(np.abs(summary.points.diagonal))
    lengths = lengths[lengths > 0] if lengths.any() else np.ones(1)
    fixed = np.abs(d).sum(axis=1)
    total = np.minimum(np.where(fixed > 0, fixed, np.inf), _typical_total(summary, sizes))
    scale = (total * (lengths.min() if linear else np.median(lengths))) ** 2
    is_zero = (np.abs(dual) <= rounding + EPS * scale) & (rounding <= np.sqrt(EPS) * scale)
    return np.where((fixed == 0) | is_zero, scale, 0.0)


def _violations(
    summary: Program,
    d: Floats,
    sizes: Sizes,
    terms: Objectives,
    mismatch: Floats | None,
    is_zero: Any,
    tol: float,
) -> dict[str, Floats]:
    """The relative breach of each condition other than the gap, under the keys of ``verdict.CONDITIONS``.

    ``mismatch`` is how far each weight is from the value that α implies, or None if that is not checked. ``is_zero``
    marks the programs whose optimal objective is zero.
    """
    largest, total = sizes.largest, sizes.size
    if is_zero.any():  # The optimal α may be zero too, and then it sets no scale.
        padding = is_zero * _typical_total(summary, sizes)
        largest, total = np.maximum(largest, padding / sizes.variables), np.maximum(total, padding)
    total = total + np.abs(d).sum(axis=1)
    largest, total = largest + (largest == 0), total + (total == 0)
    residual = np.abs(sizes.totals - d).max(axis=1, initial=0)
    violations = {"box": sizes.outside_box / largest, "equality": residual / total}
    if mismatch is not None:
        # ``mismatch`` compares w with α after α was made feasible. If α had to move far, the mismatch is α's fault,
        # which the other two violations report, so it is not counted.
        sound = np.maximum(violations["box"], violations["equality"]) <= tol
        scales = summary.column_scales
        scales = np.where(scales > 0, scales, scales.max(initial=0) or 1)
        violations["weights"] = (mismatch / scales).max(axis=1, initial=0) / total * sound
    if sizes.unbounded.any():
        violations |= {"margin": terms.margin, "side": terms.side}
    return violations
