"""What some of a program's variables contribute to its certificate: a few sums and maxima.

A batch in memory is a single ``Chunk``. On a Dask cluster each partition of the rows is one, and only the sums travel.
Every sum has an entry for each program of the batch.

The program minimises ½ αᵀQα + pᵀα subject to Aα = d and 0 ≤ α ≤ u, and λ has the equalities' multipliers. P and D are
the primal and dual objectives, whose formulas are in ``__init__.py``, and ŵ is the w that α implies. A variable's score
is ⟨w, φ⟩, and r = sign × (score + λ) + p is its reduced gradient.

A variable's "shortfall" is max(0, −r): how far its row is from meeting its margin. Its "target" is sign × p, which in a
regression is ±ε less the row's y. It is "free" if 0 < α < u, and "hard" if it belongs to a constraint with no slack: a
hard margin, or a user's side constraint ⟨g, w⟩ ≥ h.
"""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dualsvm._util import EPS, Floats, loops
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.certificate.rounding import ULPS, batch_score_error

MAXIMUM = {"combine": np.maximum}
"""The metadata of a field whose values from two chunks are combined by taking the greater, and not the sum."""


@dataclass
class PartialSums:
    """The results of one chunk. ``a + b`` adds each field, or takes the greater if its metadata is ``MAXIMUM``."""

    def __add__(self, other: Self) -> Self:
        pairs = ((each, getattr(self, each.name), getattr(other, each.name)) for each in fields(self))
        return type(self)(*(each.metadata.get("combine", np.add)(own, its) for each, own, its in pairs))


@dataclass
class Sizes(PartialSums):
    """How large α is, and how far from feasible.

    Attributes:
        variables: The number of variables.
        unbounded: How many of them belong to a hard margin or a side constraint.
        size: Σ|α|.
        totals: Aα, of shape (programs, equalities).
        clipped_totals: The same after α is clipped to [0, u].
        largest: The largest |α|.
        outside_box: The furthest that an α lies outside [0, u].
    """

    variables: Floats
    unbounded: Floats
    size: Floats
    totals: Floats
    clipped_totals: Floats
    largest: Floats = field(metadata=MAXIMUM)
    outside_box: Floats = field(metadata=MAXIMUM)


@dataclass
class Room(PartialSums):
    """For each equality, the total distance that its variables can move in the direction that restores it.

    ``free`` counts only the free variables, and ``every`` counts all. Each has the shape (programs, equalities).
    """

    free: Floats
    every: Floats


@dataclass
class Objectives(PartialSums):
    """The terms of P at (w, λ), and of D at the repaired α: α clipped to [0, u] and moved onto the equalities.

    Attributes:
        loss: Σ u max(0, −r), or the squared loss.
        ordinary_loss: The same, leaving out each loss that is above ``Limits.outlier_loss``.
        linear_term: pᵀα. For a squared loss, which adds δ to Q's diagonal, it also includes ½ Σ δα².
        ordinary_pull: Σ α × |target − ``Limits.centre``|, over the variables whose targets are not outliers.
        outlier_pulls: How many support vectors have an outlying target.
        slack: Σ α max(0, r) + (u − α) max(0, −r), which is zero when complementary slackness holds.
        rounding: How much of ``slack`` may be rounding error in r.
        totals: Aα, of shape (programs, equalities).
        implied: If the answer has explicit weights w, the weights ŵ that α implies. Otherwise, the three columns
            ‖w‖², ‖ŵ‖² and ‖w − ŵ‖².
        implied_error: The rounding error of ŵ if the answer has explicit weights, and otherwise that of ‖w‖².
        rescale_needed: The least t such that (w, b) / (1 − t) meets every margin.
        rescale_refused: Minus the greatest t at which (w, b) / (1 − t) still has r ≥ 0 wherever p ≥ 0. It is negated so
            that chunks can be combined by taking the maximum.
        margin: The worst relative shortfall of a hard margin.
        side: The same for a side constraint.
    """

    loss: Floats
    ordinary_loss: Floats
    linear_term: Floats
    ordinary_pull: Floats
    outlier_pulls: Floats
    slack: Floats
    rounding: Floats
    rescale_needed: Floats = field(metadata=MAXIMUM)
    rescale_refused: Floats = field(metadata=MAXIMUM)
    totals: Floats
    implied: Floats
    implied_error: Floats
    margin: Floats = field(metadata=MAXIMUM)
    side: Floats = field(metadata=MAXIMUM)


class Repair(NamedTuple):
    """How to move α onto the equalities. Each field has the shape (programs, equalities), or broadcasts to it.

    Attributes:
        excess: Aα − d, after α is clipped to [0, u].
        longest_move: The most that any α may rise, which keeps the move of an unbounded variable finite.
        free_share: If the free variables alone can restore the equality, the share of its longest possible move that
            each of them makes. Otherwise 0.
        share: If the free variables cannot, the share of its longest move that every variable makes. Otherwise 0.
    """

    excess: Floats
    longest_move: Floats
    free_share: Any = None
    share: Any = None


class Limits(NamedTuple):
    """The scales that are the same for every chunk.

    Attributes:
        centre: The targets' centre.
        outlier_target: A target further than this from the centre is an outlier.
        outlier_loss: A row's loss above this is an outlier.
        outlier_bound: A finite upper bound u above this is an outlier.
        reach: For each program, the size that scores can reach. A hard constraint's breach is relative to this, or to
            its |p| if that is larger.
        forgiven: The largest shortfall of a margin that may be put down to rounding.
    """

    centre: float
    outlier_target: float
    outlier_loss: float
    outlier_bound: float
    reach: Floats
    forgiven: float


class Chunk:
    """Some variables of a batch, with their α and the whole answer's w and λ."""

    def __init__(self, batch: Batch, solutions: Solutions) -> None:
        self.batch, self.solutions, self.variables = batch, solutions, batch.variables
        self._clipped = np.minimum(np.maximum(solutions.alpha, 0.0), self.variables.u)
        self._is_compiled = bool(loops) and self.variables.u.max() < np.inf

    def _compiled(self, *floats: Floats) -> list[Any]:
        """The programs' starts and then ``floats``, in the types that ``sums.pxi`` takes."""
        return [self.batch.starts.astype(np.intp), *(np.ascontiguousarray(each, float) for each in floats)]

    def sizes(self) -> Sizes:
        batch, alpha, sign = self.batch, self.solutions.alpha, self.variables.sign
        count = (batch.starts[1:] - batch.starts[:-1]) * 1.0
        if self._is_compiled:
            sums, totals = np.zeros((3, len(batch))), np.zeros((4, *batch.d.shape))
            starts, *floats = self._compiled(sign, self.variables.u, alpha)
            loops.certificate_sizes(starts, self.variables.equality.astype(np.intp), *floats, sums, totals)
            return Sizes(count, 0 * count, sums[0], totals[0], totals[1], sums[1], sums[2])
        outside, size = batch.max(np.abs(alpha - self._clipped)), np.abs(alpha)
        totals = batch.equality_sums(sign * alpha)
        clipped_totals = batch.equality_sums(sign * self._clipped) if outside.any() else totals
        unbounded = batch.sum(self.variables.hard)
        return Sizes(count, unbounded, batch.sum(size), totals, clipped_totals, batch.max(size), outside)

    def room(self, repair: Repair) -> Room:
        room, is_free = np.abs(self._moves(repair)), self.variables.is_free(self._clipped)
        return Room(self.batch.equality_sums(room * is_free), self.batch.equality_sums(room))

    def objectives(self, repair: Repair | None, limits: Limits) -> Objectives:
        batch, (p, u, sign) = self.batch, (self.variables.p, self.variables.u, self.variables.sign)
        alpha = self._clipped
        if repair is not None:
            if_free = batch.at_equality(repair.free_share) * self.variables.is_free(alpha)
            alpha = alpha + (batch.at_equality(repair.share) + if_free) * self._moves(repair)
        scores = batch.scores(self._predicting.alpha, self.solutions.w)
        multipliers = batch.at_equality(self.solutions.multipliers)
        r = sign * (scores + multipliers) + p
        error = ULPS * EPS * (np.abs(p) + np.abs(multipliers))
        in_score = batch_score_error(batch, self._predicting, np.abs(r) - error)
        error += in_score
        of_alpha = batch.equality_sums(sign * alpha), *self._implied(alpha, scores, in_score)
        if self._is_compiled:
            sums, none = np.zeros((9, len(batch))), np.zeros(len(batch))
            loops.certificate_objectives(*self._compiled(sign, p, u, alpha, r, error), limits, sums)
            return Objectives(*sums, *of_alpha, none, none)  # type: ignore[call-arg]
        sure = r < -np.minimum(error, limits.forgiven)
        # ``sure`` marks the shortfalls that rounding does not excuse, whose loss is u × shortfall. Any other shortfall
        # costs only α × shortfall, since a rounding error times a huge u would fail a right answer. A hard constraint
        # has no finite u, so its shortfall costs α × shortfall too, and is also reported as a violation.
        shortfall = np.maximum(-r, 0.0)
        price = np.where(sure & ~self.variables.hard, u, alpha)
        loss, unpaid, linear_term = price * shortfall, (price - alpha) * shortfall, p * alpha
        if self.variables.ridge:
            delta, hard = self.variables.delta, self.variables.hard
            loss = np.where(hard, loss, shortfall**2 / (2 * delta))
            unpaid = np.where(hard, unpaid, (delta * alpha - shortfall) ** 2 / (2 * delta))
            linear_term += delta * alpha**2 / 2
        # A variable that has α = u and is marked in ``sure`` adds nothing to the gap, however large its r and r's
        # error. So the gap's rounding error is summed only over the other variables, and those with p = 0.
        doubtful = ~(sure & (alpha == u)) | (p == 0)
        distance = np.abs(sign * p - limits.centre)
        is_outlier = distance > limits.outlier_target
        return Objectives(
            batch.sum(loss),
            batch.sum(loss * (loss <= limits.outlier_loss)),
            batch.sum(linear_term),
            batch.sum(alpha * distance * ~is_outlier),
            batch.sum(is_outlier & (alpha > 0)),
            batch.sum(alpha * np.maximum(r, 0.0) + unpaid),
            batch.sum(alpha * error * doubtful),
            *self._rescale_limits(r, shortfall * sure, limits.outlier_bound),
            *of_alpha,
            *self._breaches(shortfall * sure, limits.reach),
        )

    @cached_property
    def _predicting(self) -> Solutions:
        """The answer with an α that holds only what prediction uses, which is each row's net coefficient in w.

        A regression's row has two variables, and each gets half of that coefficient.

        In a ν-SVR with no tube, both α of a row can be huge while their difference is tiny. The scores' rounding
        error is that of the difference. A batch of several, or an answer with explicit weights w, is left as it is.
        """
        variables, solutions = self.variables, self.solutions
        if len(self.batch) > 1 or solutions.w is not None or len(variables) <= len(variables.points):
            return solutions
        beta = variables.coefficients(solutions.alpha) if solutions.beta is None else solutions.beta
        copies = np.bincount(variables.point)[variables.point]
        return replace(solutions, alpha=variables.sign * beta[variables.point] / copies)

    def _moves(self, repair: Repair) -> Floats:
        """Each variable's longest move in the direction that restores its equality."""
        alpha, at_equality = self._clipped, self.batch.at_equality
        direction = -np.sign(at_equality(repair.excess)) * self.variables.sign
        upward = np.minimum(self.variables.u - alpha, at_equality(repair.longest_move))
        return np.asarray(direction * np.where(direction < 0, alpha, upward))

    def _implied(self, feasible: Floats, scores: Floats, error: Floats) -> tuple[Floats, Floats]:
        """``Objectives.implied`` and ``implied_error``: the w that α implies, or three norms, and the rounding error.

        ``feasible`` is α after it was clipped and moved onto the equalities. ``error`` is the rounding error of each of
        ``scores``.
        """
        batch, sign, linear = self.batch, self.variables.sign, self.variables.linear
        if self.solutions.w is not None and linear is not None:
            error = ULPS * EPS * batch.combine(feasible, linear.magnitudes)
            return batch.combine(sign * feasible, linear.X), error
        # Without w, a chunk's scores come from its own α, so it must be the only chunk.
        alpha, change = self._predicting.alpha, feasible - self.solutions.alpha
        if self.solutions.beta is not None:
            change = feasible - alpha
        squared = batch.sum(sign * alpha * scores)
        moved = np.abs(batch.sum(sign * change * batch.scores(change))) if change.any() else 0 * squared
        norms = np.array([squared, squared + 2 * batch.sum(sign * change * scores) + moved, moved])
        return norms.T, batch.sum(np.abs(alpha) * error)[:, None]

    def _rescale_limits(self, r: Floats, shortfall: Floats, outlier_bound: float) -> tuple[Floats, Floats]:
        """``Objectives.rescale_needed`` and ``rescale_refused``. Infinity in either rules out scaling (w, b) up."""
        p = self.variables.p
        if self.variables.ridge:  # Every support vector of a squared loss is meant to fall short.
            return np.full(len(self.batch), np.inf), np.full(len(self.batch), np.inf)
        margins = p < 0
        needed = self.batch.max(np.where(margins, shortfall / -p, 0.0))
        # Under an outlying sample weight, even a tiny shortfall is a real loss, and rescaling must not hide it.
        if (is_outlier := self.variables.u > outlier_bound).any():
            hidden = self.batch.sum(shortfall * (is_outlier & ~self.variables.hard))
            needed = np.where(hidden > 0, np.inf, needed)
        if margins.all():
            return needed, np.full(len(needed), -np.inf)
        refused = np.where(~margins & (r < p), np.where(p == 0, np.inf, -r / p), -np.inf)
        return needed, self.batch.max(refused)

    def _breaches(self, shortfall: Floats, reach: Floats) -> tuple[Floats, Floats]:
        """The worst relative shortfall of a hard margin, and that of a side constraint."""
        batch, variables = self.batch, self.variables
        if not variables.hard.any():
            return np.zeros(len(batch)), np.zeros(len(batch))
        breach = variables.hard * shortfall / np.maximum(np.abs(variables.p), batch.spread_out(reach))
        return batch.max(breach * variables.is_data), batch.max(breach * ~variables.is_data)
