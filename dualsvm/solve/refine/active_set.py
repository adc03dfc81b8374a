"""An active-set method that takes a nearly optimal point to an exactly optimal one.

It steps to the optimum of the current face, fixing each variable that meets a bound on the way. Then it frees
the variables whose reduced gradient has the wrong sign, and repeats until there are none.
"""

from collections import Counter

import numpy as np

from dualsvm._util.arrays import EPS, Floats, Ints
from dualsvm.problem.certificate.rounding import ULPS, score_error
from dualsvm.problem.program import Program
from dualsvm.solve.bounds import middle, movable, multiplier_range
from dualsvm.solve.refine.budget import Budget, GaveUp
from dualsvm.solve.refine.faces import FactorFace, GramFace, RidgeFace


class ActiveSetMethod:
    """A primal active-set method (Nocedal and Wright, section 16.5), at its current point.

    Attributes:
        alpha: Always feasible.
        w: For a linear kernel. It is updated step by step, so that the rounding error of Zᵀα, which can be
            far larger than w's own, stays one fixed and harmless perturbation.
        slope: The reduced gradient in the signed variables, sign × r.
        noise: How much of each slope may be rounding.
        face: The last face that was solved, with its variables.
    """

    def __init__(self, program: Program, alpha: Floats, scores: Floats | None, budget: Budget) -> None:
        self.program, self.alpha, self._budget = program, alpha, budget
        self.w = program.weights(alpha)
        self.scores = program.scores(alpha, self.w) if scores is None else scores
        self.face: tuple[FactorFace | GramFace | RidgeFace, Ints] | None = None
        self.price()

    def price(self) -> None:
        """Set the multipliers, and from them the slopes."""
        program, wanted = self.program, self.program.sign * (self.program.p + self.program.delta * self.alpha)
        self.can_rise, self.can_fall = movable(program, self.alpha)
        self.free = self.can_rise & self.can_fall
        # λ is split into one variable's p and the rest. At a tiny C, adding p first would round the scores away.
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
        self.noise = score_error(program, self.alpha, self.w) + ULPS * EPS * (
            np.abs(wanted) + program.delta * self.alpha
        )

    def to_optimum(self) -> None:
        """Pivot until the optimality conditions hold to rounding."""
        visits: Counter[int] = Counter()
        last_residual, first = np.inf, True
        while True:
            residual = np.abs(self.slope[self.free]).max(initial=0)
            wrong = np.maximum(-self.slope * self.can_rise, self.slope * self.can_fall) * ~self.free
            violators = np.flatnonzero(wrong > self.noise + (0 if first else 2 * residual))
            stationary = (np.abs(self.slope[self.free]) <= self.noise[self.free] / ULPS).all()
            # A face's solve is repeated for as long as that helps, which mends an ill-conditioned one.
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
        """A few violators from each side of each equality, since a variable cannot move without a partner."""
        count = 2 + np.count_nonzero(self.free) // 8
        violators = violators[np.argsort(-wrong[violators], kind="stable")]
        side = 2 * self.program.equality[violators] + self.can_rise[violators]
        return np.concatenate(
            [violators[:0], *(violators[side == each][:count] for each in set(side.tolist()))]
        )

    def _descend(self, free: Ints) -> None:
        """Go to the optimum over ``free``, holding each variable that reaches a bound."""
        program = self.program
        if self.face is None or not np.array_equal(self.face[1], free):
            self.face = None  # Frees its matrix before the next one is made.
            if not self._budget.uses_factor(program, len(free)):
                self.face = GramFace(program, free), free
            elif program.delta[free].any():
                self.face = RidgeFace(program, free), free
            else:
                self.face = FactorFace(program, free, self.alpha), free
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
            self.face = face, free[:0]  # It now describes no set of variables in full.

    def _move(self, free: Ints, alpha: Floats, w_is_moved: bool) -> None:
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
