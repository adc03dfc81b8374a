"""An active-set method that takes a nearly optimal point of the dual QP to an exactly optimal one.

A variable is free if its α is strictly between 0 and its upper bound u. A face is the set of free variables, with all
others held at their bounds. The method steps to the optimum of the current face, fixing each variable that meets a
bound on the way. Then it frees variables whose reduced gradient has the wrong sign, and repeats until there are none.

Each variable has a sign of ±1, and is in at most one equality, which fixes the sum of its variables' sign × α. A score
is ⟨w, φ⟩. A slope is the reduced gradient with respect to sign × α: score + sign × p + the equality's multiplier, plus
a squared loss's term.
"""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from dualsvm._util import EPS, Floats, Ints, tuning
from dualsvm.matrices import dense
from dualsvm.problem import ULPS, Program, score_error
from dualsvm.solve.bounds import middle, movable, multiplier_range


class GaveUp(Exception):
    """Refinement stopped short. The message says why, and ``too_large`` whether it needs a larger ``cache_size``."""

    def __init__(self, reason: str, too_large: bool = False) -> None:
        super().__init__(reason)
        self.too_large = too_large


@dataclass
class Budget:
    """What refinement may spend.

    Attributes:
        work: The multiplications that are left. They are counted and not timed, so that results repeat.
        matrix_rows: The side of the largest block of the kernel matrix that may be held.
        deadline: When the user's time limit ends, on the clock of ``time.monotonic``.
    """

    work: float
    matrix_rows: int
    deadline: float

    def spend(self, work: float) -> None:
        self.work -= work
        if self.work < 0 or time.monotonic() > self.deadline:
            raise GaveUp("its work budget ran out" if self.work < 0 else "the time limit was reached")

    def uses_factor(self, program: Program, count: int) -> bool:
        """Whether a face of ``count`` variables is solved from its rows of X (True) or its block of K (False).

        X is an option only for a linear kernel with few features. Raises ``GaveUp`` if neither can be afforded.
        """
        width = len(program.column_scales) if program.is_low_rank else 0
        if 0 < count * width <= tuning.FACE_FACTOR_ENTRIES:
            # With many features, K is quicker to factorise than X, but forming it squares the ratio between the
            # features' scales, and so loses accuracy if they are uneven. Only the 2 × ``count`` largest features are
            # compared, since those are enough to give K its full rank.
            scales = np.sort(program.column_scales[program.column_scales > 0])[-2 * count :]
            is_uneven = len(scales) and scales[-1] > 30 * scales[0]
            if is_uneven or width <= tuning.FACE_FACTOR_WIDTH or count > min(self.matrix_rows, 8 * width):
                return True
        if count > (most := self.matrix_rows):
            cause = f"{count:,} support vectors are on the margin, and cache_size allows for {most:,}"
            raise GaveUp(cause, too_large=True)
        if count**3 / 3 > self.work:  # A factorisation cannot be interrupted, so it must not be started.
            raise GaveUp("its work budget ran out")
        return False


class ActiveSetMethod:
    """A primal active-set method (Nocedal and Wright, section 16.5), at its current point.

    Attributes:
        alpha: Always feasible.
        w: The weights for a linear kernel, and otherwise None. They are summed from α once, and then updated step by
            step. That sum's rounding error can be far larger than that of storing w. Made only once, it is a fixed and
            harmless perturbation, and does not change from step to step.
        slope: The reduced gradient with respect to sign × α.
        noise: How much of each slope may be rounding.
        widths: For each equality, the length of the interval in which its multiplier may lie. It is zero if the
            equality has a free variable.
        face: The factorisation of the last face, and the free variables for which it can be used again. That array is
            empty if the factorisation cannot be reused.
    """

    def __init__(self, program: Program, alpha: Floats, scores: Floats | None, budget: Budget) -> None:
        self.program, self.alpha, self._budget = program, alpha, budget
        self.w = program.weights(alpha)
        self.scores = program.scores(alpha, self.w) if scores is None else scores
        self.face: tuple[FactorFace | GramFace, Ints] | None = None
        self.price()

    def price(self) -> None:
        """From the current α and scores, set the multipliers, the slopes, their ``noise`` and the ``widths``."""
        program, wanted = self.program, self.program.sign * (self.program.p + self.program.delta * self.alpha)
        self.can_rise, self.can_fall = movable(program, self.alpha)
        self.free = self.can_rise & self.can_fall
        # Each multiplier is the sum of two parts: ``exact``, which is minus the first free variable's sign × p (with
        # any squared loss's term), and the ``rest``. At a tiny C the scores are tiny too, and adding sign × p to them
        # before it is cancelled would round them away.
        exact, rest, self.widths = np.zeros((3, len(program.d)))
        for row, members in enumerate(program.members):
            if len(free := np.flatnonzero(members & self.free)):
                exact[row] = -wanted[free[0]]
                rest[row] = -np.mean(self.scores[free] + (wanted[free] + exact[row]))
            else:
                rise, fall = members & self.can_rise, members & self.can_fall
                low, high = multiplier_range(self.scores + wanted, rise, fall)
                rest[row], self.widths[row] = middle(low, high), high - low
        self.multipliers, wanted = exact + rest, wanted + program.spread_out(exact)
        self.slope = self.scores + wanted + program.spread_out(rest)
        size = np.abs(wanted) + program.delta * self.alpha
        self.noise = score_error(program, self.alpha, self.w) + ULPS * EPS * size

    def to_optimum(self) -> None:
        """Free and fix variables until the KKT conditions hold to rounding. Raises ``GaveUp`` if that fails."""
        visits: Counter[int] = Counter()
        last_residual, first = np.inf, True
        while True:
            residual = np.abs(self.slope[self.free]).max(initial=0)
            wrong = np.maximum(-self.slope * self.can_rise, self.slope * self.can_fall) * ~self.free
            violators = np.flatnonzero(wrong > self.noise + (0 if first else 2 * residual))
            stationary = (np.abs(self.slope[self.free]) <= self.noise[self.free] / ULPS).all()
            # With no violator left, the same face is solved again (iterative refinement) until the free variables'
            # slopes are rounding error, or the largest of them no longer halves.
            if not len(violators) and (stationary or residual > last_residual / 2):
                self.noise = self.noise + 2 * residual
                return
            last_residual, first = (np.inf if len(violators) else residual), False
            visits[visit := hash((self.can_rise.tobytes(), self.can_fall.tobytes()))] += 1
            if visits[visit] > 20:
                raise GaveUp("rounding made it cycle")
            self._descend(np.sort(np.concatenate([np.flatnonzero(self.free), self._worst(violators, wrong)])))
            self.price()

    def _worst(self, violators: Ints, wrong: Floats) -> Ints:
        """The ``violators`` to free next: in each equality, the worst few whose sign × α can rise, and that can fall.

        Both directions are taken, since the equality lets one rise only if another falls. ``wrong`` is the size of each
        variable's violation.
        """
        count = 2 + np.count_nonzero(self.free) // 8
        violators = violators[np.argsort(-wrong[violators], kind="stable")]
        side = 2 * self.program.equality[violators] + self.can_rise[violators]
        chosen = (violators[side == each][:count] for each in set(side.tolist()))
        return np.concatenate([violators[:0], *chosen])

    def _descend(self, free: Ints) -> None:
        """Go to the optimum over ``free``, holding each variable that reaches a bound."""
        program = self.program
        if self.face is None or not np.array_equal(self.face[1], free):
            self.face = None  # Frees its matrix before the next one is made.
            uses_X = self._budget.uses_factor(program, len(free))
            self.face = FactorFace(program, free, self.alpha) if uses_X else GramFace(program, free), free
        face = self.face[0]
        sign, u, alpha, slope = program.sign[free], program.u[free], self.alpha[free], self.slope[free]
        noise, held = float(self.noise[free].max()), 0
        while held < len(free):
            step = face.step(slope, noise)
            self._budget.spend(face.work)
            face.work = 0.0
            change = sign * step.beta
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                reach = np.where(change != 0, np.where(change > 0, u - alpha, -alpha) / change, np.inf)
            length = min(reach.min(), np.inf if step.endless else 1.0)
            if not np.isfinite(length):
                raise GaveUp("the objective seems to fall without end")
            blocked = np.flatnonzero(reach <= length)
            alpha = np.clip(alpha + length * change, 0.0, u)
            alpha[blocked] = np.where(change[blocked] > 0, u[blocked], 0.0)
            if self.w is not None and step.w is not None:
                self.w = self.w + length * step.w
            if not len(blocked):
                break
            face.hold(blocked)
            held += len(blocked)
            slope = slope if step.endless else slope * (1 - length)
        self._move(free, alpha, w_is_moved=not isinstance(face, GramFace))
        if held:
            self.face = face, free[:0]  # Invalidate the cached factorisation.

    def _move(self, free: Ints, alpha: Floats, w_is_moved: bool) -> None:
        """Give the variables ``free`` the values ``alpha``. Update the scores and, unless ``w_is_moved`` already, w."""
        program, change = self.program, np.zeros(len(self.alpha))
        change[free] = alpha - self.alpha[free]
        self.alpha[free] = alpha
        if program.linear is None or self.w is None:
            self.scores = self.scores + program.scores(change)
            self._budget.spend(5e6 + 30.0 * len(program) * len(free))
            return
        if not w_is_moved:
            self.w = self.w + program.linear.X[program.point[free]].T @ (program.sign * change)[free]
        self.scores = program.scores(self.alpha, self.w)
        self._budget.spend(5e6 + 10.0 * program.linear.X.size + 1000.0 * len(program))


# The step to the optimum of a face: the KKT system on the free variables, with all others held.
#
# ``FactorFace`` and ``GramFace`` both work in the signed variables β = sign × α. Given the slopes g of the free
# variables, they find the change Δβ that keeps each equality's sum and makes g + K Δβ the same for all variables of an
# equality, and zero for those in none.

_FAINT = 1e-3
"""A column of X is "faint" if its largest magnitude is below this fraction of the lesser of two sizes: the size at
which a column noticeably moves the scores, and that of X's largest column. ``FactorFace`` does not scale a faint column
up to 1.
"""


@dataclass(frozen=True)
class Step:
    """A change in the free variables.

    Attributes:
        beta: The change in sign × α.
        w: The change in w, if the solver of the face knows it more accurately than Xᵀ × ``beta`` would give it.
        endless: Whether the objective falls linearly in this direction, so that the step goes on until a variable meets
            a bound.
    """

    beta: Floats
    w: Floats | None = None
    endless: bool = False


def equality_marks(program: Program, variables: Ints) -> Floats:
    """A 0/1 matrix of which of ``variables`` (rows) is in which equality (columns), without any all-zero column."""
    marks = program.equality[variables, None] == np.arange(len(program.d))
    return np.asarray(marks[:, marks.any(axis=0)], dtype=np.float64)


def scaled_rows(program: Program, variables: Ints, floor: float = 0.0) -> tuple[Floats, Floats]:
    """For a linear kernel, the dense matrix [X / scales, ``equality_marks``] over ``variables``, and the scales.

    A column's scale is its largest magnitude, but at least ``floor``.
    """
    assert program.linear is not None
    scales = program.linear.reach
    scales = np.where(scales > 0, np.maximum(scales, floor), scales.max() or 1.0)
    X = dense(program.linear.X[program.point[variables]])
    return np.hstack([X / scales, equality_marks(program, variables)]), scales


def numerical_rank(singular_values: Floats, shape: tuple[int, ...]) -> int:
    return int(np.count_nonzero(singular_values > ULPS * EPS * max(shape) * singular_values.max(initial=0)))


class FactorFace:
    """Solves a face by an SVD of its rows of X, which stays accurate when the columns' scales differ by many orders."""

    def __init__(self, program: Program, free: Ints, alpha: Floats) -> None:
        # A column of scale s adds about s² α to a score, so one of scale ``telling`` adds a typical score. A faint
        # column adds next to nothing, and scaling it up to 1 would magnify the rounding error in its entry of w. So it
        # is divided only by ``floor``, and ``step`` sums the change in that entry from the change in α.
        telling = np.sqrt(program.typical_sizes[1] / (alpha.max() or program.typical_sizes[0]))
        floor = _FAINT * min(telling, program.column_scales.max())
        self._rows, self._scales = scaled_rows(program, free, floor)
        self._faint = np.flatnonzero(self._scales == floor)
        self._open = np.ones(len(free), dtype=bool)
        self.work = 0.0

    def hold(self, positions: Ints) -> None:
        """Take variables off the face."""
        self._open[positions] = False

    def step(self, gradient: Floats, noise: float) -> Step:
        """The step to the face's optimum. ``gradient`` has the slopes, and ``noise`` is their rounding error."""
        step, faint = self._step(gradient, noise), self._faint
        assert step.w is not None
        step.w[faint] = step.beta @ self._rows[:, faint] * self._scales[faint]
        return step

    def _step(self, gradient: Floats, noise: float) -> Step:
        rows, g, width = self._rows[self._open], gradient[self._open], len(self._scales)
        rows = rows[:, np.r_[np.ones(width, dtype=bool), rows[:, width:].any(axis=0)]]
        self.work += 3 * tuning.CALL_WORK + 40.0 * rows.size * min(rows.shape)
        left, values, right = np.linalg.svd(rows, full_matrices=len(rows) < rows.shape[1])
        rank = numerical_rank(values, rows.shape)
        left, values, right, null = left[:, :rank], values[:rank], right[:rank].T, right[rank:].T
        change = np.zeros(len(gradient))

        # If no change in w and in the multipliers can cancel some part of the gradient, the objective falls linearly
        # along minus that part.
        leftover = g - left @ (left.T @ g)
        if rank < len(g) and np.abs(leftover).max() > noise + 10 * ULPS * EPS * np.linalg.norm(g):
            change[self._open] = left @ (left.T @ leftover) - leftover
            return Step(change, np.zeros(width), endless=True)

        # Of all changes in w and the multipliers that cancel the gradient, the one with the least ‖Δw‖ is wanted: it
        # has Δw = XᵀΔβ for a Δβ that keeps the equalities.
        move = -right @ (left.T @ g / values)
        if null.size:
            along = np.linalg.lstsq(null[:width] / self._scales[:, None], move[:width] / self._scales)[0]
            move -= null @ along
        w = move[:width] / self._scales
        change[self._open] = left @ (right[:width].T @ (w / self._scales) / values)
        return Step(change, w)


class GramFace:
    """Solves a face by one Cholesky factorisation of its block of K, which also serves after variables leave the face.

    The equalities, and the variables that have left, are constraints on the step. With K = LLᵀ, ``_basis`` is an
    orthonormal basis for L⁻¹ times their normals, and each step projects those directions out.

    A term at the level of rounding is added to the diagonal, to make a singular K definite. Along a direction with no
    curvature the step is then enormous, so that it runs to the next bound, as it should.
    """

    def __init__(self, program: Program, free: Ints) -> None:
        self.variables, self._marks = free, equality_marks(program, free)
        self._open = np.ones(len(free), dtype=bool)
        self._basis = np.empty((len(free), 0))
        self.work = len(free) ** 3 / 3 + 100.0 * len(free) ** 2
        self._ridge, failed = ULPS * program.points.roundoff * len(free) / 100, True
        while failed:
            self._ridge *= 100
            K = program.points.block(program.point[free]).T  # LAPACK's order, so that it works in place.
            np.einsum("ii->i", K)[:] += program.delta[free]
            self._size = np.abs(K.diagonal()).max() or 1.0
            # Adding a constant to all entries of K among one equality's variables changes no step that keeps the
            # equality, and removes a direction in which K may be singular.
            for mark in self._marks.T:
                linalg.blas.dsyr(self._size / len(free), mark, a=K, lower=True, overwrite_a=True)
            np.einsum("ii->i", K)[:] += self._ridge * self._size
            self._factor, failed = linalg.lapack.dpotrf(K, lower=True, overwrite_a=True, clean=False)
        self._forbid(self._marks)

    def condition(self) -> float:
        """An estimate of the block's largest diagonal entry over its least eigenvalue. Infinity if it is singular."""
        inverse = linalg.lapack.dpocon(self._factor, self._size, uplo="L")[0]
        return 1 / inverse if inverse > 100 * self._ridge else np.inf

    def hold(self, positions: Ints) -> None:
        """Take variables off the face."""
        self._open[positions] = False
        self._forbid((np.arange(len(self._open))[:, None] == positions).astype(np.float64))

    def _forbid(self, normals: Floats) -> None:
        """Keep later steps orthogonal to each column of ``normals``."""
        for normal in normals.T:
            whitened = self._solve(normal)
            rest = self._project(self._project(whitened))
            if (length := np.linalg.norm(rest)) > 1e-10 * np.linalg.norm(whitened):
                self._basis = np.column_stack([self._basis, rest / length])

    def _project(self, vector: Floats) -> Floats:
        return vector - self._basis @ (self._basis.T @ vector)

    def _solve(self, vector: Floats, transposed: bool = False) -> Floats:
        self.work += tuning.CALL_WORK / 3 + 5.0 * len(vector) * (len(vector) + 4 * self._basis.shape[1])
        return np.asarray(linalg.blas.dtrsv(self._factor, vector, lower=True, trans=transposed))

    def step(self, gradient: Floats, noise: float) -> Step:
        whitened = self._project(self._project(self._solve(gradient * self._open)))
        change = -self._solve(whitened, transposed=True) * self._open
        for mark in self._marks.T * self._open:
            change -= mark * (mark @ change / max(mark.sum(), 1))
        return Step(change)
