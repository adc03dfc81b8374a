"""A semismooth Newton augmented Lagrangian method, for a linear kernel with an L1 penalty, a convex term or many
equalities (after Li, Sun and Toh, 2018). It is the ``alm`` backend, and ``solve/refine/extended.py`` uses it to take
any backend's answer to the exact optimum. A convex term is a user's own penalty or constraints on w, in conic form.

Every such primal is a saddle problem in x = (w, t, λ) and y = (sign × α, the L1 penalty's subgradient, z):

    min over x, max over y ∈ Y:   ½ xᵀHx + cᵀx − yᵀ(Mx + q) − ½ Σ δ y²

Here t has the convex term's auxiliary variables, z the multipliers of its cones, and λ those of the dual's equalities.
The SVM's dual is  min ½ αᵀQα + pᵀα  subject to  Aα = d, 0 ≤ α ≤ u, and δ is what a squared loss adds to Q's diagonal.
H and c hold λᵀd, the convex term's objective, and ½‖w‖² unless an L1 penalty replaces it. Y is a product of intervals
and second-order cones. If the equalities are many, as in Crammer–Singer, they are constraints of Y too, and x has no λ.

Subtracting the proximal term Σ (y − centre)² / (2σ), where ``centre`` is an earlier y, makes the best y a projection,

    y(x) = the point of Y nearest to (centre − σ (Mx + q)) / (1 + σδ)

and leaves a smooth convex function of x, with the gradient Hx + c − Mᵀy(x). Minimising that by Newton's method is one
subproblem. Then the centre moves to y, σ grows, and the process repeats. Since y is a projection, an entry at a bound
lies exactly on it. The code writes μ = 1/σ and θ = 1 / (μ + δ). A row with δ > 0 needs no proximal term, and has μ = 0.
"""

import math
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any, Self

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from dualsvm._util import EPS, Floats, Ints, Matrix
from dualsvm.backends.base import Answer, Backend, Kind, Request
from dualsvm.backends.ipm import newton_solver
from dualsvm.matrices import best_layout, dense, scale_rows, stack_rows, take_rows
from dualsvm.problem import certify
from dualsvm.problem.program import FEW_EQUALITIES, Program, Solution

_GROWTH, _MOST_GROWTH = 4.0, 1e13
"""The usual factor by which σ grows at a move of the centre, and the most by which it may grow in all."""
_MOST_STEPS = 1500
"""The most Newton steps in one solve. After that, the last centre is the answer, with no claim that it is optimal."""
_MOST_CG_STEPS = 500
"""The most iterations of conjugate gradients for one Newton step. The step then goes along their last iterate."""


@dataclass(frozen=True, eq=False)
class Saddle:
    """The saddle problem's data. ``q`` and the arrays from ``delta`` to ``group`` have an entry for each row of M.

    Attributes:
        low: With ``high``, the interval of each y. It is the whole line within a second-order cone.
        sigma: Each row's starting σ. It is chosen so that σ × (Mx + q) is about as large as that row's y.
        cone: Each row's second-order cone, or −1. A cone's rows are consecutive.
        group: Each row's equality Σ y = d, or −1. Equalities are constraints of Y like this only if there are more than
            ``FEW_EQUALITIES``. Otherwise their λ is a part of x.
        size: About the size of the objective.
        d: The right-hand sides of the equalities in ``group``.
    """

    H: Matrix
    c: Floats
    M: Matrix
    q: Floats
    delta: Floats
    low: Floats
    high: Floats
    sigma: Floats
    cone: Ints
    group: Ints
    size: float
    d: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, program: Program, alpha_size: float) -> Self:
        """The saddle problem of ``program``, whose α is expected to be about ``alpha_size``.

        M has a row for each of the program's variables, then under an L1 penalty one for each weight, then one for each
        row of the convex term's constraints.
        """
        assert program.linear is not None
        X, term = sparse.csr_array(take_rows(program.linear.X, program.point)), program.term
        count, ratio = len(program), alpha_size / program.typical_sizes[1]
        width, score, is_few = X.shape[1], program.typical_sizes[1], len(program.d) <= FEW_EQUALITIES
        A, P = sparse.csr_array((0, width)), sparse.csr_array((width, width))
        b, c = np.zeros(0), np.zeros(width)
        if term:
            A, b, P, c = term.A, term.b, term.P, term.c
        zero, nonneg, soc = term.cones[:3] if term else (0, 0, [])
        E, boxed = abs(program.sparse_A[: len(program.d) * is_few].T), width * bool(program.l1)
        X.resize(count, len(c))
        extra = sparse.vstack([sparse.eye_array(boxed, len(c)), -A], format="csr")
        extra.resize(extra.shape[0], len(c) + E.shape[1])
        M = sparse.vstack([sparse.hstack([X, sparse.csr_array(E)], format="csr"), extra], format="csr")
        H = sparse.csr_array(P + sparse.diags_array(1.0 * (np.arange(len(c)) < width - boxed)))
        H.resize(M.shape[1], M.shape[1])
        # ``extra`` has M's rows for the L1 penalty and the convex term. Each starts with σ = 1 / ``softness``, at which
        # it adds about ``curvature`` to the Newton matrix's diagonal, for the entries of x that it involves.
        # ``curvature`` is H's diagonal, plus what the rows of X add to that diagonal divided by √count.
        curvature = ratio * np.bincount(X.indices, X.data**2, M.shape[1]) / math.sqrt(count) + H.diagonal()
        curvature[curvature == 0] = np.median(curvature[curvature > 0]) if curvature.any() else 1.0
        softness = extra.power(2) @ (1 / curvature)
        cone = np.repeat(np.arange(-1, len(soc)), [boxed + zero + nonneg, *soc])
        softness[cone >= 0] = (np.bincount(cone + 1, softness, 1)[1:] / soc)[cone[cone >= 0]]
        reach, counts = program.sign * program.u, [boxed, zero, nonneg, sum(soc)]
        return cls(
            H,
            np.r_[c, program.d[: E.shape[1]]],
            M,
            q=np.r_[program.sign * program.p, np.zeros(boxed), b],
            delta=np.r_[program.delta, np.zeros(len(cone))],
            low=np.r_[np.minimum(reach, 0.0), np.repeat([-program.l1, -np.inf, 0.0, -np.inf], counts)],
            high=np.r_[np.maximum(reach, 0.0), np.repeat([program.l1, np.inf, np.inf, np.inf], counts)],
            sigma=np.r_[np.full(count, ratio), 1 / np.where(softness > 0, softness, 1 / ratio)],
            cone=np.r_[np.full(count, -1), cone],
            group=np.r_[np.where(is_few, -1, program.equality), np.full(len(cone), -1)],
            size=alpha_size * score,
            d=program.d[E.shape[1] :],
        )

    def packed(self, program: Program, solution: Solution) -> tuple[Floats, Floats]:
        """The saddle problem's x and y, from an answer to ``program``."""
        w = np.asarray(program.weights(solution.alpha) if solution.w is None else solution.w)
        z, x = program.term.split(solution.term) if program.term else (w[:0], w)
        y = np.r_[program.sign * solution.alpha, np.zeros(len(w) * bool(program.l1)), z]
        x = np.r_[w, x[len(w) :], solution.multipliers[len(self.d) :]]
        if program.l1:
            y[len(program) :][: len(w)] = (self.H @ x + self.c - self.M.T @ y)[: len(w)]
        return x, y

    def unpacked(self, program: Program, x: Floats, y: Floats, multipliers: Floats) -> Solution:
        """The inverse of ``packed``. ``multipliers`` are those of the equalities that are kept in Y."""
        assert program.linear is not None
        x, own = np.split(x, [len(x) - len(program.d) + len(self.d)])
        w, term = x[: program.linear.width].copy(), program.term
        if program.l1:
            w[np.abs(y[len(program) :][: len(w)]) < program.l1] = 0.0
        point = np.r_[y[len(y) - len(term.b) :], x] if term else None
        return Solution(np.abs(y[: len(program)]), np.r_[own, multipliers], w, point)


class AugmentedLagrangian:
    """The method's state, with the current x and y, which ``step`` advances.

    Its constructor takes the starting x and y; ``growth``, the factor on ``saddle.sigma`` to begin with;
    ``most_dense``, the most unknowns for which the Newton system may be formed as a dense matrix; and ``multipliers``,
    the starting λ of the equalities that are constraints of Y.

    Attributes:
        centre: x, y, and the λ of the equalities that are kept in Y, at the last move of the centre.
        error: The relative residual of the optimality conditions at the last move of the centre.
        work: The multiplications so far, as estimated.
    """

    def __init__(
        self, saddle: Saddle, x: Floats, y: Floats, growth: float, most_dense: int, multipliers: Floats
    ) -> None:
        self.saddle, self.x, self.y = saddle, x, y
        self._growth, self._most_dense = growth / _GROWTH, most_dense
        self._multipliers = multipliers
        self.centre, self.error, self.work = (x, y, self._multipliers), np.inf, 0.0
        self._in_cone, self._grouped = np.flatnonzero(saddle.cone >= 0), np.flatnonzero(saddle.group >= 0)
        self._heads = np.flatnonzero(np.diff(saddle.cone[self._in_cone], prepend=-1))
        self._cone = np.cumsum(np.isin(np.arange(len(self._in_cone)), self._heads)) - 1
        M, self._is_hard = saddle.M, False
        self._M, self._H = best_layout(M), best_layout(saddle.H)
        self._magnitudes = abs(self._M).T
        diagonal = M.power(2).T @ saddle.sigma / len(y)
        diagonal[diagonal == 0] = 1.0
        # Where H's diagonal is zero, a weak proximal term draws x towards its value at the centre, which keeps the
        # Newton system definite. That term's weights are ``_pull``, which is ``_stiffness`` scaled down as σ grows.
        self._stiffness = diagonal * (saddle.H.diagonal() == 0)
        self._least_size = np.sqrt(diagonal * saddle.size)
        self._recentre()

    def _recentre(self) -> None:
        """Start the next subproblem: grow σ, and move the centre to the current x and y."""
        saddle, self._growth = self.saddle, min(self._growth * _GROWTH, _MOST_GROWTH)
        self._mu = np.where(saddle.delta > 0, 0.0, 1 / (self._growth * saddle.sigma))
        self._theta, self._pull = 1 / (self._mu + saddle.delta), self._stiffness / self._growth**1.5
        self._x_centre, self._y_centre, self._steps = self.x, self.y, 0
        r = self._M @ self.x + saddle.q + np.append(self._multipliers, 0.0)[saddle.group]
        # Steps update ``_v``, which is y before its projection. Computing it anew from x at each step would multiply
        # fresh rounding errors by σ.
        self._v, self.y, shift = self._project(self._theta * (self._mu * self.y - r))
        self._multipliers = self._multipliers + shift

    def step(self) -> bool:
        """Take one Newton step, if one can still gain. Returns whether the subproblem then ended, and the centre moved.

        A subproblem ends when its gradient is only rounding error, when a step gains little, or after 30 steps.
        """
        saddle, Hx = self.saddle, self._H @ self.x
        gradient, pull = Hx + saddle.c - self._M.T @ self.y, self._pull * (self.x - self._x_centre)
        sizes = self._magnitudes @ np.abs(self.y) + np.abs(Hx) + np.abs(saddle.c) + self._least_size
        moved = float(self._mu @ (self.y - self._y_centre) ** 2)
        self.work += 3e6 + 20.0 * saddle.M.nnz
        # ``noise`` is the gradient's rounding error. Its second term is for the projection onto a second-order cone,
        # which subtracts numbers as large as ``_v``, the unprojected y. Those grow with σ.
        noise = 64 * EPS * sizes + 4 * EPS * (self._magnitudes @ np.abs(self._v * (saddle.cone >= 0)))
        may_gain = (np.abs(gradient + pull) > noise).any() and self._steps < 30
        if may_gain and self._descend(-gradient - pull) > 0.01 * (moved + pull @ (self.x - self._x_centre)):
            return False
        size = max(float(np.abs(self.y) @ np.abs(saddle.q) + self.x @ Hx), saddle.size)
        self.error = max(math.sqrt(moved / self._growth / size), np.max(abs(gradient) / sizes, initial=0))
        # A larger σ makes the next subproblem harder, so σ grows faster after an easy one and waits after a hard one.
        self._growth *= _GROWTH if self._steps <= 3 else 1 / _GROWTH if self._steps > 15 else 1
        self.centre = self.x, self.y, self._multipliers
        self._recentre()
        return True

    def _descend(self, descent: Floats) -> float:
        """Take the Newton step or, if that overshoots, go to about where the objective's derivative along it is zero.

        ``descent`` is the negative gradient. Returns its product with the full step, which is the decrease that the
        gradient alone predicts.
        """
        move, v, y = self._newton(descent), self._v, self.y
        change, decrease = self._M @ move, float(move @ descent)
        curvature = float(move @ (self._H @ move + self._pull * move))
        projected = cache(lambda length: self._project(v - length * self._theta * change))

        def slope(length: float) -> float:
            self.work += 1e6 + 200.0 * len(y) * (1 + 5 * bool(len(self.saddle.d)))
            return float(length * curvature - decrease - (length and change @ (projected(length)[1] - y)))

        length = 1.0
        if slope(1.0) > 0.1 * decrease > 0:
            length = optimize.brentq(slope, 0.0, 1.0, xtol=1e-30, rtol=0.1, disp=False)
        self._v, self.y, shift = projected(length)
        self.x, self._multipliers = self.x + length * move, self._multipliers + shift
        self._steps += 1
        return decrease

    def _project(self, v: Floats) -> tuple[Floats, Floats, Floats]:
        """Project ``v`` onto Y, by first changing the λ of the equalities in Y so that the result will meet them.

        Returns ``v`` after that change, its projection, and the change in λ.
        """
        saddle, shift = self.saddle, np.zeros(len(self.saddle.d))
        if len(shift):
            shift = self._equality_shift(v[self._grouped])
            v = v - self._theta * np.append(shift, 0.0)[saddle.group]
        y = np.clip(v, saddle.low, saddle.high)
        if len(self._in_cone):
            t, length, unit = self._polar(v)
            height, radius = np.maximum((t + length) / 2, t).clip(0), np.clip((t + length) / 2, 0.0, length)
            y[self._in_cone] = unit * radius[self._cone]
            y[self._in_cone[self._heads]] = height
        return v, y, shift

    def _polar(self, v: Floats) -> tuple[Floats, Floats, Floats]:
        """For each second-order cone's part (t, u) of ``v``: t, ‖u‖, and (0, u / ‖u‖) in the cone's rows."""
        tails = v[self._in_cone]
        t, tails[self._heads] = tails[self._heads], 0.0
        length = np.sqrt(np.bincount(self._cone, tails**2))
        return t, length, tails / np.maximum(length, 1e-300)[self._cone]

    def _equality_shift(self, v: Floats) -> Floats:
        """For each equality in Y, the change Δλ in its multiplier at which Σ clip(v − θ Δλ, low, high) = d.

        It is found by Newton's method, with bisection as a safeguard.
        """
        saddle, count = self.saddle, len(self.saddle.d)
        arrays: Any = saddle.group, self._theta, saddle.low, saddle.high
        group, theta, low, high = (each[self._grouped] for each in arrays)
        reach = (np.abs(v).max() + 2 * np.abs(self._y_centre).max() + np.abs(saddle.d).max()) / theta.min()
        shift: Floats = np.zeros(count)
        below, above = shift - reach, shift + reach
        rows = np.arange(len(v))
        tolerance = 8 * EPS * (np.abs(saddle.d) + np.bincount(group, np.abs(np.clip(v, low, high)), count))
        is_open = np.ones(count, dtype=bool)
        for _ in range(100):
            own = group[rows]
            moved = v[rows] - theta[rows] * shift[own]
            y = np.clip(moved, low[rows], high[rows])
            excess = np.bincount(own, y, count) - saddle.d
            slope = np.bincount(own, theta[rows] * (y == moved), count)
            below, above = np.where(excess > 0, shift, below), np.where(excess < 0, shift, above)
            guess: Floats = shift + excess / np.maximum(slope, 1e-100)
            is_open &= (np.abs(excess) > tolerance + 8 * EPS * slope * np.abs(shift)) & (above > below)
            if not is_open.any():
                break
            guess = np.where((below < guess) & (guess < above), guess, (below + above) / 2)
            shift = np.where(is_open, guess, shift)
            rows = rows[is_open[own]]
        return shift

    def _curvature(self) -> tuple[Ints, Matrix, Floats]:
        """The Newton matrix's term Mᵀ θ J M, where J is the derivative of the projection onto Y, and θ is ``_theta``.

        Returns ``rows``, B and ``weights``, such that the term is Bᵀ diag(weights) B. B starts with those ``rows`` of M
        whose y is free to move. Then come combinations of rows, for J's low-rank terms from equalities and cones.
        """
        saddle, v, count = self.saddle, self._v, len(self._v)
        weights, combinations, factors = self._theta * ((v > saddle.low) & (v < saddle.high)), [], []
        if len(saddle.d):  # An equality's free variables must keep their sum, so a lone one cannot move.
            free = self._grouped[weights[self._grouped] > 0]
            weights[free] *= np.bincount(saddle.group[free])[saddle.group[free]] > 1
            groups, place = np.unique(saddle.group[free := free[weights[free] > 0]], return_inverse=True)
            combinations.append(sparse.csr_array((weights[free], (place, free)), (len(groups), count)))
            factors.append(-1 / np.bincount(place, weights[free]))
        if len(rows := self._in_cone):
            # A cone's part of v is (t, length × unit). Where that is in neither the cone nor its polar, J has the
            # eigenvalue 1 along (1, unit), 0 along (1, −unit), and ``a`` in all other directions.
            t, length, unit = self._polar(v)
            a = np.clip((1 + t / np.maximum(length, 1e-150)) / 2, 0.0, 1.0)
            theta = self._theta[rows[self._heads]]
            weights[rows] *= a[self._cone]
            for side, factor in ((1, 1 - a), (-1, -a)):
                entries = side * unit
                entries[self._heads] = 1.0
                combinations.append(sparse.csr_array((entries, (self._cone, rows)), (len(a), count)))
                factors.append(theta * factor * (np.abs(t) < length) / 2)
        rows = np.flatnonzero(weights)
        B = reduce(stack_rows, (R @ self._M for R in combinations), self._M[rows])
        return rows, B, np.concatenate([weights[rows], *factors])

    def _newton(self, descent: Floats) -> Floats:
        """Solve the Newton system by Cholesky's method or by conjugate gradients, whichever is quicker."""
        (rows, B, weights), width = self._curvature(), len(descent)
        sparse_work = 100.0 * B.size**2 / max(len(weights), 1) if sparse.issparse(B) else np.inf
        dense_work = (len(weights) + 50.0) * width * (width + 50)
        direct_work = min(sparse_work, dense_work) + width**3 / 3 + 100.0 * width**2
        each_work = 1e6 + (60.0 if sparse.issparse(B) else 20.0) * B.size + 300.0 * width
        if width <= self._most_dense and direct_work < (_MOST_CG_STEPS if self._is_hard else 60) * each_work:
            B = B if sparse_work < dense_work else dense(B)
            N, self.work = dense(self._H) + dense(B.T @ scale_rows(B, weights)), self.work + direct_work
            return newton_solver(N, self._pull + EPS * N.diagonal())(descent)
        # The preconditioner is the Newton matrix built from H and only the ``short`` rows of B: those with few
        # non-zeros, which mostly come from the L1 penalty or the convex term. If the other, ``long`` rows are few,
        # Woodbury's identity adds their terms exactly. If they are many, only the diagonal of their terms is added, and
        # only where H's diagonal is zero.
        lengths, BT, H = (B != 0).sum(axis=1), B.T, self.saddle.H
        is_cone = (np.arange(len(weights)) >= len(rows)) & (not len(self.saddle.d))
        is_short = lengths <= np.where(is_cone, 50, 3)
        short, long = sparse.csr_array(B[np.flatnonzero(is_short)]), np.flatnonzero(~is_short * weights)
        is_few = len(long) < min(width / 3, 1e7 / width, 1000)
        diagonal = ((BT * BT) @ (weights * ~is_short)).clip(0) * (self._pull > 0) * (1e-9 if is_few else 1.0)
        S = H + short.T @ scale_rows(short, weights[is_short]) + sparse.diags_array(self._pull + diagonal)
        pivots = S.diagonal()
        S = sparse.csc_array(S + 64 * EPS * sparse.diags_array(pivots))
        solve = near = splu(S).solve if S.nnz > width else lambda u: (u.T / pivots).T
        if is_few and len(long):
            U = near(dense(B[long]).T)
            inner = linalg.lu_factor(B[long] @ U + np.diag(1 / weights[long]), check_finite=False)
            self.work += len(long) * (len(long) + 100.0) * width

            def solve(u: Floats) -> Floats:
                return np.asarray(near(u) - U @ linalg.lu_solve(inner, u @ U, check_finite=False))

        N = LinearOperator(H.shape, lambda u: H @ u + self._pull * u + BT @ (weights * (B @ u)), dtype=float)
        done: list[Floats] = []
        inverse = LinearOperator(H.shape, solve, dtype=float)
        move, _ = cg(N, descent, rtol=0.03, maxiter=_MOST_CG_STEPS, M=inverse, callback=done.append)
        self.work += (len(done) + 20) * each_work
        self._is_hard = len(done) * each_work > direct_work
        return np.asarray(move)


def has_newton_form(program: Program) -> bool:
    """Whether this method applies: the kernel is linear, and no semidefinite, exponential or power cone is needed."""
    return program.linear is not None and not (program.term and any(program.term.cones[3:]))


class AugmentedLagrangianBackend(Backend):
    name = "alm"
    kind = Kind.INTERIOR_POINT
    takes_extended = True
    total_iterations_option = "max_iter"

    def refusal(self, program: Program) -> str | None:
        if program.linear is None:
            return "it needs a linear kernel"
        if has_newton_form(program):
            return None
        return "it takes no cone but the second-order; use clarabel or scs"

    def cost(self, program: Program, size: int) -> float:
        """Expected seconds. With very many features, an L1 penalty or a convex term takes many steps.

        The estimate is infinite unless the kernel is linear and the program has an L1 penalty, a convex term or many
        equalities. Without those, other built-in solvers are quicker.
        """
        if program.linear is None or not program.is_extended:
            return math.inf
        each_entry = 3e-7 if program.is_low_rank or not (program.term or program.l1) else 6e-6
        return 2e-3 + size * (1e-5 + each_entry * program.linear.filled)

    @np.errstate(all="ignore")  # An overflow shows as an answer that is not certified.
    def solve(self, program: Program, request: Request) -> Answer:
        alpha_size, score = program.typical_sizes
        length = float(program.points.diagonal.mean()) or 1.0
        saddle = Saddle.of(program, alpha_size if program.ridge else min(alpha_size, score / length))
        x, y = np.zeros(len(saddle.c)), np.zeros(len(saddle.q))
        method = AugmentedLagrangian(saddle, x, y, 1.0, request.matrix_rows, np.zeros(len(saddle.d)))
        solution, is_done, steps = saddle.unpacked(program, *method.centre), False, 0
        while not (at_limit := request.is_at_limit(steps)) and steps < _MOST_STEPS:
            steps += 1
            if method.step():
                solution = saddle.unpacked(program, *method.centre)
                proof = certify(program, solution, request.accuracy) if method.error < 1e-4 else None
                request.report(min(abs(proof.gap) if proof is not None else method.error, 1.0))
                if (is_done := bool(proof) or method.error < 1e-13) or not np.isfinite(method.error):
                    break
        return Answer(solution, is_done, steps, at_limit, work=method.work / 2e10)
