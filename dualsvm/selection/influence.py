"""Exact leave-one-out: each row's decision value under the model that is fitted without that row, or its group.

The full model is fitted once. Each left-out row then takes the cheapest of four ways to the same answer:

1. A row with α = 0 changes nothing, if other rows fix b.
2. ``Pivots`` update the full answer from its KKT inverse.
3. Many programs that each lack one row are solved in one batch, from the full answer.
4. If the other rows' program depends on the left-out one, or a whole group is left out, the problem is built anew.
"""

import time
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from dualsvm._util import Floats, Ints, slices, tuning
from dualsvm.constraints import Parity
from dualsvm.errors import BackendError, InputError, warn_caller
from dualsvm.estimators import BaseSVM, Solved, Training, assembled, rounded, with_values
from dualsvm.estimators.fitting import Fit, fit_problems, run_all
from dualsvm.estimators.kkt import index_of
from dualsvm.estimators.pairs import pairs_of_class
from dualsvm.estimators.problems import Problem, ProblemSet, problem_sets
from dualsvm.matrices import row_products
from dualsvm.problem import Batch, Certificate, FactorOperator, Solutions, TileOperator, with_offsets
from dualsvm.selection.cross_validation import CVData, FoldFit, FoldFits, for_many_solves, with_kernel_of
from dualsvm.selection.pivots import Pivots
from dualsvm.selection.scoring import Scorer, score_reader
from dualsvm.solve import Settings, may_batch


class LeftOut(NamedTuple):
    """The result of leaving out each row or group.

    Attributes:
        scores: Each row's held-out scores, with a column for each problem.
        moves: ‖Δw‖ for each row.
        alpha: Each row's α in the full fit, summed over the problems.
        solves: The number of programs that were solved, beside the full fit.
        failures: The certificates that failed.
    """

    scores: Floats
    moves: Floats
    alpha: Floats
    solves: int
    failures: list[Certificate]


class _Changes(NamedTuple):
    """Changes from leave-out refits. Refit k solves ``problem[k]`` without the training rows ``rows[k]``.

    Attributes:
        problem: Shape (refits,): the problem's position in ``intercept_``.
        rows: Shape (refits, rows left out).
        score: The change in the score of each of ``rows``, in the program's sign.
        squared_move: Shape (refits,): ‖Δw‖².
    """

    problem: Ints
    rows: Ints
    score: Floats
    squared_move: Floats
    failures: list[Certificate]


def left_out_scores(model: BaseSVM, training: Training, n_jobs: int | None) -> LeftOut:
    """Fit ``model``, which is not changed, and then leave out each of ``training.groups`` or else each row."""
    require_spare_rows(training)
    if training.is_joint:
        remedy = "Use cross_val_predict with cv=LeaveOneOut()."
        raise InputError(f"leave_one_out does not take multi_class='crammer_singer'. {remedy}")
    model, settings = with_values(model, probability=False), model._settings(training)
    solved: list[Solved] = []
    changes: list[_Changes] = []
    for each in problem_sets(training, settings.matrix_rows):
        if not each.points.convex:
            raise InputError(
                "This kernel is indefinite, so the problem has many stationary points, and a fit without a row has "
                'no one answer. Use indefinite="shift", or a semidefinite kernel such as rbf.'
            )
        (fit,), _ = fit_problems(model, [for_many_solves(each, model, settings.matrix_rows)], settings)
        # The full fit has already warned of the diagonal shift, and every refit would repeat that warning.
        with warnings.catch_warnings(action="ignore") if each.points.shift else nullcontext():
            changes += _FullFit(model, settings, fit, sum(len(done.b) for done in solved)).changes(n_jobs)
        solved.append(fit.solved)
    decision, record = assembled(training, solved, model.spec.is_linear)
    scores, squared_moves = np.array(decision.raw_scores(training.X)), np.zeros(len(training.y))
    for change in changes:
        scores[change.rows, change.problem[:, None]] += decision.sign * change.score
        np.add.at(squared_moves, change.rows, change.squared_move[:, None])
    certificates = [record.certificate, *(failure for change in changes for failure in change.failures)]
    failures = [each for each in certificates if not each.certified]
    scores, solves = rounded(scores, decision.resolution), sum(len(change.problem) for change in changes)
    return LeftOut(scores, np.sqrt(squared_moves), record.alpha.sum(axis=0), solves, failures)


def require_spare_rows(training: Training) -> None:
    """Refuse data that has no model of the same kind once some row or group is left out."""
    rows, unit = training.rows(None), "row" if training.groups is None else "group"
    units = rows if training.groups is None else training.groups[rows]
    if units.min() == units.max():
        raise InputError(f"Leaving a {unit} out needs two {unit}s with any weight, and there is 1 sample.")
    if training.classes is None:
        return
    sizes = np.bincount(np.unique([training.y[rows], units], axis=1)[0], minlength=len(training.classes))
    if sizes.min() < 2:
        cause = f"The class {training.classes.tolist()[sizes.argmin()]!r} has only one {unit}"
        remedy = f"Drop the {unit}, or merge the class with another."
        raise InputError(f"{cause}, so the model without that {unit} would not know the class. {remedy}")


def check_for_leaving_out(rows: CVData, scorer: Scorer) -> None:
    """Refuse data or a scorer that leave-one-out cannot take."""
    require_spare_rows(rows.training)
    if scorer.needs_probabilities:
        raise InputError("Leave-one-out gives no probabilities for this scorer. Use a number of folds.")


def by_leaving_out(models: Sequence[BaseSVM], rows: CVData, scorer: Scorer, n_jobs: int | None) -> FoldFits:
    """One outcome for each model, from leaving out each row or, if the data has groups, each group.

    All rows are scored together, since a single row has no R² and no AUC.
    """
    outcomes, training = [], rows.training
    check_for_leaving_out(rows, scorer)
    for model in models:
        began = time.perf_counter()
        try:
            left = left_out_scores(model, with_kernel_of(model, training), n_jobs)
        except (InputError, BackendError) as error:
            outcomes.append([FoldFit(failure=str(error))])
            continue
        outcome = FoldFit(certified=not left.failures, fit_seconds=time.perf_counter() - began)
        outcome.set_score(scorer, score_reader(model, training), left.scores, rows.y, rows.weight)
        outcome.score_seconds = time.perf_counter() - began - outcome.fit_seconds
        outcomes.append([outcome])
    return outcomes


@dataclass(frozen=True, eq=False)
class _Prebuilt(ProblemSet):
    """Problems whose programs were cut out of the full fit's, and so need no building."""

    built: tuple[Batch, Problem] = field(kw_only=True)

    def build(self, model: Any) -> tuple[Batch, Problem]:
        return self.built


@dataclass(frozen=True, eq=False)
class _FullFit:
    """The fit of some problems on all rows. ``first`` is the position of the first of them in ``intercept_``."""

    model: BaseSVM
    settings: Settings
    fit: Fit
    first: int

    def changes(self, n_jobs: int | None) -> list[_Changes]:
        """The changes from leaving out each row or group. Refits that would change nothing are omitted."""
        batch, problem_set, w = self.fit.batch, self.fit.problem_set, self.fit.solved.w
        training, (program, point) = problem_set.training, self._needed()
        on_threads = may_batch(self.settings) and training.kernel.semidefinite and not training.constraints
        if training.groups is not None:
            groups = np.unique(training.groups[problem_set.rows[point]])
            members = [np.flatnonzero(training.groups == group) for group in groups]
            return run_all(self._rebuilt, members, n_jobs, on_threads)
        changes = []
        for position in self._worth_pivoting():
            changes += (pivoted := self._pivoted(position, point[program == position], n_jobs))
            done = np.concatenate([[], *(each.rows[:, 0] for each in pivoted)])
            remains = (program != position) | ~np.isin(problem_set.rows[point], done)
            program, point = program[remains], point[remains]
        if training.constraints or self._depends_on_every_row or problem_set.points.offsets is not None:
            return changes + run_all(self._rebuilt, list(problem_set.rows[point, None]), n_jobs, on_threads)
        size = max(len(batch.variables) // len(batch), 0 if w is None else w.shape[1] // 20)
        runs = slices(len(point), max(tuning.LEFT_OUT_VARIABLES // size, 8))
        return changes + run_all(partial(self._batched, program, point), runs, n_jobs, on_threads)

    @property
    def _depends_on_every_row(self) -> bool:
        """Whether each row changes the other rows' program: by an indefinite kernel's shift, or by Parity's means."""
        points, constraints = self.fit.problem_set.points, self.fit.problem_set.training.constraints
        is_shifted = bool(points.shift) and points.as_given is None
        return is_shifted or any(isinstance(each, Parity) for each in constraints)

    def _needed(self) -> tuple[Ints, Ints]:
        """The pairs of a program and a point such that leaving out the point may change the program's answer.

        Without a row whose α is zero, the other rows' α is still optimal, and a free variable still fixes b. That
        holds only for a row-wise model.
        """
        batch, alpha, count = self.fit.batch, self.fit.results.solutions.alpha, len(self.fit.problem_set.rows)
        is_row = batch.variables.point < count
        has_free = batch.sum(is_row & batch.variables.is_free(alpha)) > 0
        is_settled = (has_free | (batch.d.shape[1] == 0)) & self.model.spec.is_rowwise
        matters = is_row & ((alpha > 0) | ~is_settled[batch.owner] | self._depends_on_every_row)
        return np.divmod(np.unique((batch.owner * count + batch.variables.point)[matters]), count)

    def _worth_pivoting(self) -> list[int]:
        """The programs for which ``Pivots`` applies and is quicker. There are none if the user named a backend."""
        batch, alpha = self.fit.batch, self.fit.results.solutions.alpha
        variables, sizes = batch.variables, np.diff(batch.starts)
        is_plain = np.isfinite(variables.u).all() and not (variables.points.shift or variables.linear)
        if not (is_plain and self.model.spec.is_rowwise and self.settings.backend == "auto"):
            return []
        work = sizes * batch.sum(variables.is_free(alpha))
        has_room = 2 * sizes**2 <= self.settings.matrix_rows**2
        return list(np.flatnonzero(has_room & (work >= tuning.PIVOTS_FROM_ENTRIES)).tolist())

    def _pivoted(self, position: int, points: Ints, n_jobs: int | None) -> list[_Changes]:
        """The changes to one program, for those of ``points`` whose pivots succeed."""
        batch, rows = self.fit.batch, self.fit.problem_set.rows
        program, solution = batch.variables_of(position), batch.solution(self.fit.results.solutions, position)
        runs = [points[run] for run in slices(len(points), max(tuning.LEFT_OUT_VARIABLES // len(program), 8))]
        try:
            found = run_all(Pivots(program, solution, self.settings.tol).without, runs, n_jobs, True)
        except np.linalg.LinAlgError:
            return []
        done, score, moves = map(np.concatenate, zip(*found, strict=True))
        problem = np.full(len(done), self.first + position)
        return [_Changes(problem, rows[done, None], score[:, None], moves, [])]

    def _batched(self, programs: Ints, points: Ints, run: slice) -> _Changes:
        """Solve ``programs[run]`` in one batch, each without its entry of ``points[run]``."""
        program, point, batch, whole = programs[run], points[run], self.fit.batch, self.fit.problem_set
        if len(program) == 1:  # ``Solved`` reads a batch of one by the layout of a whole problem.
            return self._rebuilt(whole.rows[point], program)
        sizes = np.diff(batch.starts)[program]
        ends = np.cumsum(sizes)
        variables = np.arange(ends[-1]) + np.repeat(batch.starts[program + 1] - ends, sizes)
        is_kept = batch.variables.point[variables] != np.repeat(point, sizes)
        variables, starts = variables[is_kept], np.append(0, np.cumsum(is_kept)[ends - 1])
        kept, parts = batch.variables.subset(variables), [whole.parts[k] for k in program.tolist()]
        reduced = Batch(kept, starts, batch.d[program])
        if not self.model.spec.is_rowwise:
            # Only the builder knows how such a program depends on its rows. It reads no entry of the kernel matrix.
            build, training, built = self.model.spec.builder_for(self.model), whole.training, []
            for part, start, end in zip(parts, starts, starts[1:], strict=False):
                own = kept.point[start : start + (end - start) // len(self.fit.solved.alpha)]
                rows, no_points = whole.rows[own], FactorOperator(np.empty((len(own), 0)))
                each = build(no_points, training.targets(rows, part), training.weights(rows, part))
                built.append(with_offsets(replace(each, points=kept.points, point=own[each.point])))
            reduced = Batch.joined(built)
        prebuilt = reduced, self.fit.problem
        problems = _Prebuilt(whole.training, parts, whole.rows, whole.points, built=prebuilt)
        return self._solved(problems, variables, program, whole.rows[point, None])

    def _rebuilt(self, gone: Ints, program: Ints | None = None) -> _Changes:
        """Build the problems anew without the rows ``gone``, and solve them: all, or the one that ``program`` holds."""
        batch, whole = self.fit.batch, self.fit.problem_set
        program = np.arange(len(batch)) if program is None else program
        training, parts = whole.training.without(gone), [whole.parts[k] for k in program.tolist()]
        rows = training.rows(parts[0] if len(parts) == 1 else None)
        if training.kernel.semidefinite:
            points = whole.points.subset(np.searchsorted(whole.rows, rows))
        else:
            points = training.points(rows, self.settings.matrix_rows)
        is_gone = np.append(np.isin(whole.rows, gone), False)[batch.variables.point.clip(max=len(whole.rows))]
        variables = np.flatnonzero(np.isin(batch.owner, program) & ~is_gone)
        # A pair on its own has its rows in their own order, and not class by class.
        if len(parts) == 1 < len(batch):
            variables = variables[np.argsort(batch.variables.point[variables])]
        problems = ProblemSet(training, parts, rows, points)
        return self._solved(problems, variables, program, np.tile(gone, (len(parts), 1)))

    def _solved(self, problem_set: ProblemSet, variables: Ints, program: Ints, gone: Ints) -> _Changes:
        """Solve problems that are the full fit's ``program`` with only its ``variables``, and measure the change."""
        full, limit = self.fit.results.solutions, self.settings.time_limit
        settings, w = replace(self.settings, time_limit=limit and limit * len(program)), full.w
        start = Solutions(full.alpha[variables], full.multipliers[program], None if w is None else w[program])
        # Parity has no variables for a sensitive group that is gone, so the full α may not fit its program.
        guess = None if problem_set.training.constraints else start
        (fit,), _ = fit_problems(self.model, [problem_set], settings, guess, calibrate=False)
        score, squared_move = self._measured(fit.solved, program, gone)
        score += (fit.solved.b - self.fit.solved.b[program])[:, None]
        return _Changes(self.first + program, gone, score, squared_move, fit.results.failures)

    def _measured(self, solved: Solved, program: Ints, gone: Ints) -> tuple[Floats, Floats]:
        """⟨Δw, φ(x)⟩ at the rows ``gone``, and ‖Δw‖². Few coefficients change, so this reads little of the kernel."""
        full, whole, (count, width) = self.fit.solved, self.fit.problem_set, gone.shape
        X, points = whole.training.X, whole.points
        if solved.w is not None and full.w is not None:
            moved = solved.w - full.w[program]
            along = row_products(X[gone.ravel()], moved, np.arange(count).repeat(width))
            return along.reshape(gone.shape), (moved**2).sum(axis=1)
        change = solved.by_row(X.shape[0]) - full.by_row(X.shape[0])[program]
        # The left-out rows are prepended to each refit's changed rows with zero coefficients, so that the product
        # of those rows' kernel matrix and coefficients also scores the left-out rows.
        heads, starts = change.indptr[:-1].repeat(width), change.indptr + width * np.arange(count + 1)
        used, values = np.insert(change.indices, heads, gone.ravel()), np.insert(change.data, heads, 0.0)
        is_changed = points.shift or points.as_given or points.offsets is not None
        if is_changed or not np.isin(gone, whole.rows).all():
            points = TileOperator(whole.training.kernel, X)  # The kernel that predicts, between any two rows.
        else:
            used = np.searchsorted(whole.rows, used)
        products = points.batch_times(used.astype(np.intp), starts, values)
        squared_move = np.add.reduceat(products * values, starts[:-1]).clip(0)
        return products[starts[:-1, None] + np.arange(width)], squared_move


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut:
    """Each row's prediction by the model that is fitted without that row, or without the row's group.

    The arrays are in the input's order.

    Attributes:
        decision: What ``decision_function`` gives, or for regression ``predict``.
        predictions: What ``predict`` gives.
        score: Their accuracy or R², with ``sample_weight``. For a one-class model, the share of inliers.
        target: y, or None for a one-class model.
        contradiction: How badly the refitted model predicts the row. For classes it is −y f(x), in the worst
            pair of the row's class, and above 0 if that pair gets the row wrong. For regression it is |y − f(x)|,
            and for a one-class model −f(x).
        alpha: The row's α in the fit of all rows, summed over class pairs.
        move: ‖w − w without the row‖ in the kernel's feature space, with all class pairs' w end to end.
        solves: How many programs had to be solved, beside the full fit.
        certified: Whether all of them were certified, and the full fit too.
        index: The index of X, if that was a data frame.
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
    index: Any = None

    @property
    def ranking(self) -> Ints:
        """The rows' positions, with the most contradicted first."""
        return np.argsort(-self.contradiction, kind="stable")

    def to_frame(self) -> pd.DataFrame:
        """A line for each row, with the input's order and index. ``sort_values("rank")`` ranks them."""
        columns = {
            "target": self.target,
            "prediction": self.predictions,
            "decision": self.decision if self.decision.ndim == 1 else None,
            "contradiction": self.contradiction,
            "alpha": self.alpha,
            "move": self.move,
            "rank": np.argsort(self.ranking) + 1,
        }
        index = pd.RangeIndex(len(self.alpha), name="row") if self.index is None else self.index
        return pd.DataFrame({name: each for name, each in columns.items() if each is not None}, index)

    def __repr__(self) -> str:
        top = self.to_frame().iloc[self.ranking[:10]].to_string(float_format="{:.4g}".format)
        summary = f"Leave-one-out score {self.score:.6g} on {len(self.alpha):,} rows."
        return f"{summary} The most contradicted:\n{top}"


def leave_one_out(
    estimator: BaseSVM,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    sensitive: Any = None,
    n_jobs: int | None = None,
) -> LeaveOneOut:
    """Each row's decision value under the model that is fitted without it, at a fraction of the cost of refits.

    γ and the class weights stay at their values for all rows. A row's whole weight is left out.

    Args:
        estimator: One of dualsvm's estimators. It is not changed. Its ``time_limit`` holds for each refit.
        X: The rows, as for ``fit``.
        y: The targets. A one-class model has none.
        sample_weight: As for ``fit``.
        groups: Each row's subject, site or the like. A row is then scored by the model without its whole group.
        sensitive: As for ``fit``.
        n_jobs: How many workers joblib uses. The compiled solvers use all cores without it.

    Returns:
        The held-out predictions, their score, and a ranking of the rows that the others contradict most.

    Raises:
        InputError: If a class has only one row or group, or the kernel is indefinite and not shifted.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> from dualsvm import SVC, leave_one_out
        >>> X, y = load_iris(return_X_y=True)
        >>> round(leave_one_out(SVC(kernel="linear"), X, y).score, 2)
        0.98
    """
    rows = CVData.checked(estimator, X, y, sample_weight, sensitive, groups)
    model, training = rows.model, rows.training
    scores, moves, alpha, solves, failures = left_out_scores(model, training, n_jobs)
    if failures:
        cause = f"{len(failures):,} of the fits that leave out a row are not certified"
        warn_caller(f"{cause}: {failures[0].reason}.", ConvergenceWarning)
    reader, task = score_reader(model, training), model.spec.task
    predictions = reader.predict(scores)
    if task == "none":
        score, against = np.average(predictions > 0, weights=rows.weight), -scores[:, 0]
    else:
        score = Scorer.checked(None, model, training)(reader, scores, rows.y, rows.weight)
        against = np.abs(rows.y - predictions) if task == "regression" else -_margins(scores, training)
    decision = predictions if task == "regression" else reader.decision_function(scores)
    held_out = decision, predictions, float(score), None if task == "none" else rows.y, against
    return LeaveOneOut(*held_out, alpha, moves, solves, not failures, index_of(X))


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
