"""The answer without one point, from the full answer's factorisation, by block principal pivoting.

In β = sign × α the reduced gradient is g = Kβ + q + b. At the full answer a free variable has g = 0, and every other
has β at a bound. Call that quantity its input and the other its output. With the free variables' system inverted
once, every output is a known linear function of the inputs. Leaving out a point makes only a few variables change
sides, so each left-out point needs only small systems in those. The certificate judges the result.
"""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints, Mask, Matrix
from dualsvm._util.threads import loading, slices
from dualsvm.constraints import Parity
from dualsvm.errors import InputError, warn_caller
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.decision import rounded
from dualsvm.estimators.pairs import pairs_of_class
from dualsvm.estimators.problems import Problem, ProblemSet
from dualsvm.estimators.record import Solved, assembled, keeps_w
from dualsvm.estimators.solving import run_all
from dualsvm.estimators.training import Training
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.certificate import Certificate, certify_batch
from dualsvm.problem.kernels.operators import FactorOperator, TileOperator
from dualsvm.problem.models import with_offsets
from dualsvm.problem.program import Program, Solution
from dualsvm.selection.cross_validation import Rows, for_many_solves, unproven
from dualsvm.selection.scoring import Scorer, score_reader
from dualsvm.solve.choice import may_batch
from dualsvm.solve.presolve import Merge
from dualsvm.solve.result import Results
from dualsvm.solve.route import solve
from dualsvm.solve.settings import Settings

_MOST_ROUNDS = 12
_MOST_CHANGED = 128
"""Past either, the pivots are going in circles, or a solver would be quicker."""
_NEGLIGIBLE = 1e-11
"""A gradient of this size, relative to the scores, is rounding."""
_EXACT_GAP = 1e-10
"""Nothing refines these answers, so they must prove far more than ``tol``."""
_INSIDE = 1e-8
"""A variable fixes b only if it is this far from both bounds, as a share of the largest α."""


class Pivots:
    """For a program with finite bounds, at most one equality and a d of zero, and its optimum.

    Raises:
        LinAlgError: If the free variables' system is singular.
    """

    def __init__(self, program: Program, solution: Solution, tol: float) -> None:
        merge = Merge(program)  # Copies of a row would make the system singular.
        own, count, alpha = merge.program, len(merge.program), merge.totals(solution.alpha)
        self._program, self._own, self._multipliers, self._tol = program, own, solution.multipliers, tol
        self._merged = np.arange(count) if merge.merged is None else merge.merged
        self._beta, self._free = own.sign * alpha, (alpha > 0) & (alpha < own.u)
        # The intercept is one more variable, which is always free.
        size = count + len(own.d)
        table = np.pad(own.points.block(own.point), (0, len(own.d)), constant_values=1.0)
        table[count:, count:] = 0.0
        gradient = table[:count] @ np.append(self._beta, solution.multipliers) + own.sign * own.p
        self._gradient, self._noise = np.where(self._free, 0.0, gradient), _NEGLIGIBLE * own.score_scale
        basic = np.append(np.flatnonzero(self._free), np.arange(count, size))
        inverse = np.linalg.inv(table[np.ix_(basic, basic)])
        solved = inverse @ table[basic]
        table -= table[basic].T @ solved
        table[basic], table[:, basic] = solved, -solved.T
        table[np.ix_(basic, basic)] = inverse
        self._effects = table[:count]
        """A row for each input, with its effect on every output and then on b."""

    @np.errstate(all="ignore")
    def without(self, points: Ints) -> tuple[Ints, Floats, Floats]:
        """Leave out each of ``points`` in turn.

        Returns:
            Those whose answer was found and certified, the change in each one's own score with b, and ‖Δw‖².
        """
        program = self._program
        settled, alpha, multipliers, score, squared_move = self._pivoted(points)
        if not len(points := points[settled]):
            return points, score, squared_move
        is_kept = program.point != points[:, None]
        starts, d = np.append(0, np.cumsum(is_kept.sum(axis=1))), np.tile(program.d, (len(points), 1))
        reduced = Batch(program.subset(np.nonzero(is_kept)[1]), starts, d)
        proofs = certify_batch(reduced, Solutions(alpha[is_kept], multipliers), self._tol)
        proven = proofs.certified & (proofs.difference <= _EXACT_GAP * proofs.scale + proofs.rounding)
        return points[proven], score[proven], squared_move[proven]

    def _pivoted(self, points: Ints) -> tuple[Mask, Floats, Floats, Floats, Floats]:
        """Which points settle with a unique b, and for those: α, the multipliers and the two changes."""
        program, own, count = self._program, self._own, len(self._own)
        case, gone = np.nonzero(program.point == points[:, None])
        u = np.tile(own.u, (len(points), 1))
        np.subtract.at(u, (case, self._merged[gone]), program.u[gone])
        low, high = np.minimum(own.sign * u, 0.0), np.maximum(own.sign * u, 0.0)
        beta, free = self._beta.clip(low, high), self._free & (u > 0)
        change, settled = np.zeros((len(points), self._effects.shape[1])), np.zeros(len(points), dtype=bool)
        going = np.arange(len(points))
        for _ in range(_MOST_ROUNDS):
            if not len(going):
                break
            least, most, was_free = low[going], high[going], free[going]
            reached, change[going] = self._face_optimum(beta[going], was_free)
            beta[going] = inside = np.minimum(np.maximum(reached, least), most)
            gradient = self._gradient + change[going, :count]
            can_gain = ((gradient < -self._noise) & (inside < most)) | (
                (gradient > self._noise) & (inside > least)
            )
            free[going] = is_free = (was_free & (inside == reached)) | (~was_free & can_gain)
            settled[going] = is_done = (is_free == was_free).all(axis=1)
            going = going[~is_done & (np.count_nonzero(is_free != self._free, axis=1) <= _MOST_CHANGED)]
        if len(own.d):
            settled &= np.minimum(beta - low, high - beta).max(axis=1) > _INSIDE * np.abs(beta).max(axis=1)
        score = np.zeros(len(points))
        score[case] = change[case, self._merged[gone]]
        beta, change = beta[settled], change[settled]
        alpha = (np.abs(beta) / u[settled])[:, self._merged] * program.u
        squared_move = np.einsum("ij,ij->i", beta - self._beta, change[:, :count]).clip(0)
        return settled, alpha, self._multipliers + change[:, count:], score[settled], squared_move

    def _face_optimum(self, beta: Floats, free: Mask) -> tuple[Floats, Floats]:
        """The best β if only ``free`` may move, and the change in g, followed by that in b."""
        count, moved = len(self._own), beta - self._beta
        is_swapped = free != self._free
        has_input = is_swapped | (~free & (moved != 0))
        # Each case gets as many inputs as the one with the most. The extra ones come out as zero.
        width = max(int(np.count_nonzero(has_input, axis=1).max()), 1)
        chosen = np.argsort(~has_input, axis=1, kind="stable")[:, :width]
        place = np.arange(len(beta))[:, None], chosen
        wanted = np.where(free[place], -self._gradient[chosen], moved[place]) * has_input[place]
        system = np.where(
            is_swapped[place][:, :, None],
            self._effects[chosen[:, None, :], chosen[:, :, None]],
            np.eye(width),
        )
        diagonal = np.einsum("kii->ki", system)
        # One singular case must not stop all.
        diagonal += is_swapped[place] * (1e-15 * np.abs(diagonal) + 1e-30)
        inputs = np.linalg.solve(system, wanted[:, :, None])[:, :, 0]
        layout = inputs.ravel(), chosen.ravel(), width * np.arange(len(beta) + 1)
        change = sparse.csr_array(layout, (len(beta), count)) @ self._effects
        reached = np.where(free & self._free, self._beta + change[:, :count], beta)
        reached[place] = np.where(
            is_swapped[place] & free[place], self._beta[chosen] + inputs, reached[place]
        )
        change[:, :count] *= ~self._free
        change[place] += inputs * self._free[chosen]
        return reached, change


# The fits that each leave out one row, as programs of a batch that all start from the full answer.


@dataclass(frozen=True)
class Changes:
    """What leaving out ``row`` does to ``problem``, with an entry for each solve.

    Attributes:
        score: The change in the row's own score, in the program's sign.
        squared_move: ‖Δw‖².
    """

    problem: Ints
    row: Ints
    score: Floats
    squared_move: Floats
    unproven: list[Certificate]


def left_out(model: BaseSVM, training: Training, n_jobs: int | None) -> tuple[list[Solved], list[Changes]]:
    """The full fit, and the changes to it. A row and a problem that they do not list change nothing."""
    solved: list[Solved] = []
    settings, changes, first = model._settings(training), [], 0
    on_threads = may_batch(settings) and training.kernel.function is None and not training.constraints
    for problem_set in model._problem_sets(training, training.parts, settings, together=True):
        if not problem_set.points.convex:
            raise InputError(
                'With indefinite="local" this kernel has many stationary points, so a fit without a row has no one '
                'answer. Use indefinite="shift", or a semidefinite kernel such as rbf.'
            )
        problem_set = for_many_solves(problem_set, model, settings)
        batch, problem = model._batch(problem_set)
        found = solve(batch, settings, carry_w=keeps_w(training))
        own = model._read(Solved.of(batch, problem, found), problem_set, batch, found)
        full = _Full(model, settings, problem_set, batch, problem, found, own, first)
        first += len(batch)
        solved.append(own)
        program, point = full.needed()
        for position in full.worth_pivoting():
            changes += (pivoted := full.pivoted(position, point[program == position], n_jobs))
            is_done = np.isin(problem_set.rows[point], np.concatenate([[], *(each.row for each in pivoted)]))
            remains = (program != position) | ~is_done
            program, point = program[remains], point[remains]
        size = max(len(batch.variables) // len(batch), 0 if own.w is None else own.w.shape[1] // 20)
        alone = batch.variables.sides or full.depends_on_every_row or problem_set.points.offsets is not None
        runs = slices(len(point), 1 if alone else max(tuning.LEFT_OUT_VARIABLES // size, 8))
        with warnings.catch_warnings() if problem_set.points.shift else nullcontext():
            if problem_set.points.shift:  # The full fit has said so, and each row would again.
                warnings.filterwarnings("ignore", "The .* kernel is indefinite")
            changes += run_all(partial(full.without, program, point), runs, n_jobs, on_threads and not alone)
    return solved, changes


@dataclass(frozen=True, eq=False)
class _Full:
    """A problem_set with its answer. ``first`` is the position of its first program among the model's problems."""

    model: BaseSVM
    settings: Settings
    problem_set: ProblemSet
    batch: Batch
    problem: Problem
    found: Results
    solved: Solved
    first: int

    @property
    def depends_on_every_row(self) -> bool:
        """Whether any row changes the others' program: through an indefinite kernel, or a group's mean."""
        points, constraints = self.problem_set.points, self.problem_set.training.constraints
        is_shifted = bool(points.shift) and points.as_given is None
        return is_shifted or not points.convex or any(isinstance(each, Parity) for each in constraints)

    def needed(self) -> tuple[Ints, Ints]:
        """Each program and point that needs a solve.

        Without a row whose α is zero, the others' α is still the optimum, and a free variable still fixes b.
        That fails if the equalities' right-hand sides count the rows, as those of the ν models do.
        """
        batch, alpha, count = self.batch, self.found.solutions.alpha, len(self.problem_set.rows)
        is_row = batch.variables.point < count
        has_free = batch.sum(is_row & (alpha > 0) & (alpha < batch.variables.u)) > 0
        is_settled = (has_free | (batch.d.shape[1] == 0)) & ~batch.d.any(axis=1)
        is_settled &= self.model.spec.fits_on_dask and not self.depends_on_every_row
        matters = is_row & ((alpha > 0) | ~is_settled[batch.owner])
        return np.divmod(np.unique((batch.owner * count + batch.variables.point)[matters]), count)

    def worth_pivoting(self) -> list[int]:
        """The programs that ``Pivots`` can take, and is quicker on. A backend that the user named gets them all."""
        batch, settings, alpha = self.batch, self.settings, self.found.solutions.alpha
        variables, sizes = batch.variables, np.diff(batch.starts)
        is_plain = variables.points is self.problem_set.points and not (
            variables.points.shift or variables.linear
        )
        is_plain = is_plain and self.model.spec.fits_on_dask and bool(np.isfinite(variables.u).all())
        if not is_plain or settings.backend != "auto":
            return []
        work = sizes * batch.sum((alpha > 0) & (alpha < variables.u))
        has_room = 2 * sizes**2 <= settings.matrix_rows**2
        return list(np.flatnonzero(has_room & (work >= tuning.PIVOTS_FROM_ENTRIES)).tolist())

    def pivoted(self, position: int, points: Ints, n_jobs: int | None) -> list[Changes]:
        """The changes to one program, for those of ``points`` that pivots settle."""
        span, solution = self.batch.span(position), self.batch.solution(self.found.solutions, position)
        program = self.batch.variables.subset(np.arange(span.start, span.stop))
        runs = [points[run] for run in slices(len(points), max(tuning.LEFT_OUT_VARIABLES // len(program), 8))]
        try:
            found = run_all(Pivots(program, solution, self.settings.tol).without, runs, n_jobs, True)
        except np.linalg.LinAlgError:
            return []
        return [
            Changes(
                np.full(len(done), self.first + position),
                self.problem_set.rows[done],
                score,
                squared_move,
                [],
            )
            for done, score, squared_move in found
        ]

    def without(self, programs: Ints, points: Ints, run: slice) -> Changes:
        """Solve the ``run`` of the programs, each without its point."""
        program, point, batch, full = programs[run], points[run], self.batch, self.found.solutions
        sizes = np.diff(batch.starts)[program]
        ends = np.cumsum(sizes)
        variables = np.arange(ends[-1]) + np.repeat(batch.starts[program + 1] - ends, sizes)
        is_kept = batch.variables.point[variables] != np.repeat(point, sizes)
        variables, starts = variables[is_kept], np.append(0, np.cumsum(is_kept)[ends - 1])
        problem_set = replace(self.problem_set, parts=[self.problem_set.parts[k] for k in program.tolist()])
        if len(program) == 1:
            problem_set = self._batch_without(problem_set, point[0])
            reduced, problem = self.model._batch(problem_set)
            # A problem_set of one has its rows in their own order, and not class by class.
            variables = (
                variables[np.argsort(batch.variables.point[variables])] if len(batch) > 1 else variables
            )
        else:
            reduced, problem = self._batch_of(problem_set, variables, starts, batch.d[program]), self.problem
        limit, w = self.settings.time_limit, None if full.w is None else full.w[program]
        settings = replace(self.settings, time_limit=limit and limit * len(program))
        start = Solutions(full.alpha[variables], full.multipliers[program], w)
        found = solve(reduced, settings, start, carry_w=w is not None)
        solved = Solved.of(reduced, problem, found)
        if (
            problem_set.training.classes is not None
        ):  # Only a classifier may report another w than its program's.
            solved = self.model._read(solved, problem_set, reduced, found)
        score, squared_move = self._measured(solved, program, point)
        score += solved.b - self.solved.b[program]
        return Changes(
            self.first + program, self.problem_set.rows[point], score, squared_move, unproven(found)
        )

    def _batch_without(self, problem_set: ProblemSet, point: int) -> ProblemSet:
        old = problem_set.training
        stays = np.arange(len(old.y)) != problem_set.rows[point]
        training = replace(old, weight=old.weight * stays, row_weight=old.row_weight * stays)
        return next(self.model._problem_sets(training, problem_set.parts, self.settings, together=False))

    def _batch_of(self, problem_set: ProblemSet, variables: Ints, starts: Ints, d: Floats) -> Batch:
        kept = self.batch.variables.subset(variables)
        if self.model.spec.fits_on_dask:
            return Batch(kept, starts, d)
        # Only the builder knows how such a program depends on its rows. It reads no entry of the kernel.
        build, training, programs = self.model.spec.builder_for(self.model), problem_set.training, []
        copies = len(self.solved.alpha)
        for part, start, end in zip(problem_set.parts, starts, starts[1:], strict=False):
            own = kept.point[start : start + (end - start) // copies]
            rows, no_points = problem_set.rows[own], FactorOperator(np.empty((len(own), 0)))
            built = build(no_points, training.targets(rows, part), training.weights(rows, part))
            programs.append(with_offsets(replace(built, points=kept.points, point=own[built.point])))
        return Batch.joined(programs)

    def _measured(self, solved: Solved, program: Ints, point: Ints) -> tuple[Floats, Floats]:
        """⟨Δw, φ⟩ at each left-out point, and ‖Δw‖². Few coefficients move, so this reads little of the kernel."""
        full, problem_set = self.solved, self.problem_set
        if solved.w is not None and full.w is not None:
            moved, X = solved.w - full.w[program], problem_set.training.X[problem_set.rows[point]]
            along = X.multiply(moved) if sparse.issparse(X) else X * moved
            return np.ravel(along.sum(axis=1)), (moved**2).sum(axis=1)
        change = _coefficients(solved, problem_set.rows) - _coefficients(full, problem_set.rows)[program]
        # Each run begins with its left-out point, which adds nothing, so that the product has a score for it.
        heads, starts = change.indptr[:-1], change.indptr + np.arange(len(point) + 1)
        used, values = np.insert(change.indices, heads, point), np.insert(change.data, heads, 0.0)
        points = problem_set.points
        # The model predicts with it unmended.
        if points.shift or points.as_given or points.offsets is not None:
            points, used = (
                TileOperator(problem_set.training.kernel, problem_set.training.X),
                problem_set.rows[used],
            )
        products = points.batch_times(used, starts, values)
        return products[starts[:-1]], np.add.reduceat(products * values, starts[:-1]).clip(0)


def _coefficients(solved: Solved, rows: Ints) -> Matrix:
    """A sparse matrix with a row for each problem and a column for each of ``rows``."""
    place = np.repeat(np.arange(len(solved.b)), solved.sizes), np.searchsorted(rows, solved.support)
    return sparse.csr_array((solved.coefficients, place), (len(solved.b), len(rows)))


def require_spare_rows(training: Training) -> None:
    """Refuse data that has no model of the same kind once some row is gone."""
    rows = training.rows(None)
    if len(rows) < 2:
        raise InputError("Leaving a row out needs at least two rows with any weight, and there is 1 sample.")
    if training.classes is not None and (sizes := np.bincount(training.y[rows])).min() < 2:
        raise InputError(
            f"The class {training.classes.tolist()[sizes.argmin()]!r} has only one row, so the model without that "
            "row would not know the class. Drop the row, or merge the class with another."
        )


# Exact leave-one-out, and its table of the rows that the others contradict.

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut:
    """What the model says of each row when it is fitted without that row. Arrays are in the input's order.

    Attributes:
        decision: What ``decision_function`` gives, or for regression ``predict``.
        predictions: What ``predict`` gives.
        score: Their accuracy or R², with ``sample_weight``. For a one-class model, the share of inliers.
        target: y, or None for a one-class model.
        contradiction: How strongly the other rows speak against this one. For classes it is −y f(x), in the worst
            pair of the row's class, and above 0 if that pair gets the row wrong. For regression it is |y − f(x)|,
            and for a one-class model −f(x).
        alpha: The row's α in the fit of all rows, summed over class pairs.
        move: ‖w − w without the row‖ in the kernel's feature space, with all class pairs' w end to end.
        solves: How many programs had to be solved, beside the full fit.
        certified: Whether all of them were certified, and the full fit too.
    """

    decision: Floats
    predictions: Any
    score: float
    target: Any
    contradiction: Floats
    alpha: Floats
    move: Floats
    solves: int
    certified: bool

    @property
    def ranking(self) -> Ints:
        """The rows' positions, with the most contradicted first."""
        return np.argsort(-self.contradiction, kind="stable")

    def to_frame(self) -> pd.DataFrame:
        """A line for each row, in the input's order. ``sort_values("rank")`` puts the most contradicted first."""
        with loading:
            import pandas as pd

        columns = {
            "target": self.target,
            "prediction": self.predictions,
            "decision": self.decision if self.decision.ndim == 1 else None,
            "contradiction": self.contradiction,
            "alpha": self.alpha,
            "move": self.move,
            "rank": np.argsort(self.ranking) + 1,
        }
        return pd.DataFrame({name: each for name, each in columns.items() if each is not None}).rename_axis(
            "row"
        )

    def __repr__(self) -> str:
        top = self.to_frame().iloc[self.ranking[:10]].to_string(float_format="{:.4g}".format)
        return (
            f"Leave-one-out score {self.score:.6g} on {len(self.alpha):,} rows. The most contradicted:\n{top}"
        )


def leave_one_out(
    estimator: BaseSVM,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    sensitive: Any = None,
    n_jobs: int | None = None,
) -> LeaveOneOut:
    """Each row's decision value under the model that is fitted without it, as that many refits would give.

    γ and the class weights stay at their values for all rows. A row's whole weight is left out.

    Args:
        estimator: One of dualsvm's estimators. It is not changed. Its ``time_limit`` holds for each row.
        X: The rows.
        y: The targets.
        sample_weight: As for ``fit``.
        sensitive: As for ``fit``.
        n_jobs: How many workers joblib uses. The compiled solver uses all cores without it.
    """
    if not isinstance(estimator, BaseSVM):
        kind = f"{type(estimator).__module__}.{type(estimator).__name__}"
        raise InputError(
            f"leave_one_out needs one of dualsvm's models, such as dualsvm.SVC, and got {kind}. "
            "For a Pipeline, transform X first; for a search, give its best_estimator_."
        )
    rows = Rows.checked(clone(estimator), X, y, sample_weight, sensitive)
    model, training = rows.model, rows.training
    scores, moves, solves, failures = left_out_scores(model, training, n_jobs)
    if failures:
        message = f"{len(failures):,} of the fits that leave out a row are not certified: {failures[0]}."
        warn_caller(message, ConvergenceWarning)
    reader, task = score_reader(model, training), model.spec.task
    predictions = reader.predict(scores)
    if task == "none":
        score, against = np.average(predictions > 0, weights=rows.weight), -scores[:, 0]
    else:
        score = Scorer.checked(None, model, training)(reader, scores, rows.y, rows.weight)
        against = np.abs(rows.y - predictions) if task == "regression" else -_margins(scores, training)
    assert model.record_ is not None
    return LeaveOneOut(
        predictions if task == "regression" else reader.decision_function(scores),
        predictions,
        float(score),
        None if task == "none" else rows.y,
        against,
        model.record_.alpha.sum(axis=0),
        moves,
        solves,
        not failures,
    )


def left_out_scores(
    model: BaseSVM, training: Training, n_jobs: int | None
) -> tuple[Floats, Floats, int, list[str | None]]:
    """Fit ``model``, and leave out each row.

    Returns:
        The scores with a column for each problem, each row's move in w, the number of solves, and the reason of
        each certificate that failed.
    """
    require_spare_rows(training)
    solved, changes = left_out(model, training, n_jobs)
    model.decision_, model.record_ = decision, record = assembled(training, solved, model.spec.is_linear)
    scores, squared_moves = np.array(decision.raw_scores(training.X)), np.zeros(len(training.y))
    for each in changes:
        scores[each.row, each.problem] += decision.sign * each.score
        np.add.at(squared_moves, each.row, each.squared_move)
    doubtful = [record.certificate, *(certificate for each in changes for certificate in each.unproven)]
    reasons = [certificate.reason for certificate in doubtful if not certificate.certified]
    return (
        rounded(scores, decision.resolution),
        np.sqrt(squared_moves),
        sum(len(each.row) for each in changes),
        reasons,
    )


def _margins(scores: Floats, training: Training) -> Floats:
    """Each row's least margin over the problems that hold it. A row of a class without weight has none."""
    count, y = len(training.classes), training.y
    if training.against_rest:
        own, favoured = scores, np.arange(count) == y[:, None]
    else:
        is_second = np.arange(count - 1) < y[:, None]
        own = np.take_along_axis(scores, pairs_of_class(count)[y], axis=1)
        favoured = is_second if count == 2 else ~is_second
    return np.where(y >= 0, np.where(favoured, own, -own).min(axis=1), np.nan)
