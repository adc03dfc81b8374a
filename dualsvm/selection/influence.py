"""Exact leave-one-out: each row's decision value under the model that is fitted without that row, or its group.

The full model is fitted once, on all rows. Each left-out row then takes the cheapest of four ways to the same answer:

1. A row with α = 0 changes nothing, if other rows fix b. This does not hold in the ν and one-class models.
2. ``Pivots`` update the full optimum from the inverse of its KKT matrix.
3. Many programs that each lack one row are solved in one batch, warm-started from the full optimum.
4. The program is built anew from the remaining rows. That is done if a whole group is left out, if there are side
   constraints, or if the kernel matrix was altered to make it semidefinite in a way that depends on the rows.

A model has a "problem" for each pair of classes or each class against the rest, or else one in all. A "program" is a
problem's dual quadratic program, and a "batch" is several programs that are solved in one call. A "refit" is one
problem without one row or group, and Δw is its w less that of the full fit. A variable is "free" if its α is strictly
between its bounds. "Side constraints" are the user's ``constraints`` on w.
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
        scores: Each row's held-out decision values, with a column for each problem, such as a pair of classes.
        moves: For each row, ‖Δw‖: how far w moves when the row, or its group, is left out.
        alpha: Each row's α in the full fit, summed over the problems.
        solves: The number of refits, whether by pivots or by a solver. The full fit is not counted.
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
        rows: Shape (refits, rows left out): positions in the training data.
        score: The change in the decision value of each of ``rows``. Its sign is that of the program's labels ±1.
            ``decision_function`` may have the opposite sign, to follow scikit-learn.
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
        # If an indefinite kernel's diagonal was raised, the full fit has already warned of that, and every refit would
        # repeat that warning.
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
    """Refuse data in which leaving out one row or group would leave the data, or a class, with no weight."""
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
    """A set of refits whose programs already exist, since they were cut out of the full fit's batch.

    ``build``, which would otherwise make the programs from the rows, returns them from ``built``.
    """

    built: tuple[Batch, Problem] = field(kw_only=True)

    def build(self, model: Any) -> tuple[Batch, Problem]:
        return self.built


@dataclass(frozen=True, eq=False)
class _FullFit:
    """The fit of one batch of problems on all rows, from which the refits without a row or group start.

    ``first`` is the position of the batch's first problem in ``intercept_``. In the methods, a ``program`` is a
    position in the batch, and a ``point`` is a position in ``fit.problem_set.rows``, the batch's training rows.
    """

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
        """Whether leaving out any row, even one with α = 0, changes the program of the other rows.

        It does if the diagonal of an indefinite kernel matrix was raised, by an amount that depends on all rows. It
        also does with a ``Parity`` constraint, which compares means over the rows.
        """
        points, constraints = self.fit.problem_set.points, self.fit.problem_set.training.constraints
        is_shifted = bool(points.shift) and points.as_given is None
        return is_shifted or any(isinstance(each, Parity) for each in constraints)

    def _needed(self) -> tuple[Ints, Ints]:
        """The (program, point) pairs, as two arrays, where leaving out the point may change the program's optimum.

        Without a row whose α is zero, the other rows' α is still optimal, and b stays the same if a free variable fixes
        it or the model has no intercept. So such a row needs no refit. That holds only if the model ``is_rowwise``:
        leaving out a row removes that row's variables and changes nothing else in the program. In the ν and one-class
        models it also changes the equalities' right-hand sides, so every row needs a refit.
        """
        batch, alpha, count = self.fit.batch, self.fit.results.solutions.alpha, len(self.fit.problem_set.rows)
        is_row = batch.variables.point < count
        has_free = batch.sum(is_row & batch.variables.is_free(alpha)) > 0
        is_settled = (has_free | (batch.d.shape[1] == 0)) & self.model.spec.is_rowwise
        matters = is_row & ((alpha > 0) | ~is_settled[batch.owner] | self._depends_on_every_row)
        return np.divmod(np.unique((batch.owner * count + batch.variables.point)[matters]), count)

    def _worth_pivoting(self) -> list[int]:
        """The programs for which ``Pivots`` applies and is quicker than a solver. Empty if the user named a solver.

        Pivots need finite upper bounds on α, a kernel that is not linear and whose diagonal was not raised, a model
        other than the ν and one-class ones, and room in memory for two copies of the program's kernel matrix.
        """
        batch, alpha = self.fit.batch, self.fit.results.solutions.alpha
        variables, sizes = batch.variables, np.diff(batch.starts)
        is_plain = np.isfinite(variables.u).all() and not (variables.points.shift or variables.linear)
        if not (is_plain and self.model.spec.is_rowwise and self.settings.backend == "auto"):
            return []
        work = sizes * batch.sum(variables.is_free(alpha))
        has_room = 2 * sizes**2 <= self.settings.matrix_rows**2
        return list(np.flatnonzero(has_room & (work >= tuning.PIVOTS_FROM_ENTRIES)).tolist())

    def _pivoted(self, position: int, points: Ints, n_jobs: int | None) -> list[_Changes]:
        """The changes to the program at ``position`` from leaving out each of ``points`` in turn, found by ``Pivots``.

        A point for which the pivots find no certified optimum is omitted, and the caller gives it to a solver.
        """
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
        # ``Solved.of``, which reads the solver's answers, assumes that a batch of one program has variables for all
        # rows of its problem, in their order. A program that is cut out of the full batch does not, so a single one is
        # built anew.
        if len(program) == 1:
            return self._rebuilt(whole.rows[point], program)
        sizes = np.diff(batch.starts)[program]
        ends = np.cumsum(sizes)
        variables = np.arange(ends[-1]) + np.repeat(batch.starts[program + 1] - ends, sizes)
        is_kept = batch.variables.point[variables] != np.repeat(point, sizes)
        variables, starts = variables[is_kept], np.append(0, np.cumsum(is_kept)[ends - 1])
        kept, parts = batch.variables.subset(variables), [whole.parts[k] for k in program.tolist()]
        reduced = Batch(kept, starts, batch.d[program])
        if not self.model.spec.is_rowwise:
            # In a model such as ν-SVC the equalities depend on all rows, so dropping a row's variables is not enough,
            # and the model's builder must make each program. The builder reads no entry of the kernel matrix, so it is
            # given a stand-in with no features, ``no_points``, and the real kernel matrix is put in afterwards.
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
        """Build problems anew without the training rows ``gone``, solve them, and return the changes.

        ``program`` is an array with the position of the one problem to solve, or None for all problems of the batch.
        """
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
        # In a batch, a pair of classes has its variables class by class. Built alone, it has them in the order of the
        # rows, so the warm start must be put in that order.
        if len(parts) == 1 < len(batch):
            variables = variables[np.argsort(batch.variables.point[variables])]
        problems = ProblemSet(training, parts, rows, points)
        return self._solved(problems, variables, program, np.tile(gone, (len(parts), 1)))

    def _solved(self, problem_set: ProblemSet, variables: Ints, program: Ints, gone: Ints) -> _Changes:
        """Solve the refits in ``problem_set``, and measure how each differs from the full fit.

        Refit k is the full fit's program ``program[k]`` without the training rows ``gone[k]``. ``variables`` lists the
        full fit's variables that remain, in the refits' order, and their α is the warm start.
        """
        full, limit = self.fit.results.solutions, self.settings.time_limit
        settings, w = replace(self.settings, time_limit=limit and limit * len(program)), full.w
        start = Solutions(full.alpha[variables], full.multipliers[program], None if w is None else w[program])
        # With side constraints there is no warm start. If all rows of a sensitive group are left out, ``Parity`` has no
        # variables for that group, and the full fit's α would have the wrong length.
        guess = None if problem_set.training.constraints else start
        (fit,), _ = fit_problems(self.model, [problem_set], settings, guess, calibrate=False)
        score, squared_move = self._measured(fit.solved, program, gone)
        score += (fit.solved.b - self.fit.solved.b[program])[:, None]
        return _Changes(self.first + program, gone, score, squared_move, fit.results.failures)

    def _measured(self, solved: Solved, program: Ints, gone: Ints) -> tuple[Floats, Floats]:
        """For each refit in ``solved``, ⟨Δw, φ(x)⟩ at its left-out rows ``gone``, and ‖Δw‖².

        Δw is the refit's w minus that of its ``program`` in the full fit. Few dual coefficients change, so this reads
        little of the kernel matrix.
        """
        full, whole, (count, width) = self.fit.solved, self.fit.problem_set, gone.shape
        X, points = whole.training.X, whole.points
        if solved.w is not None and full.w is not None:
            moved = solved.w - full.w[program]
            along = row_products(X[gone.ravel()], moved, np.arange(count).repeat(width))
            return along.reshape(gone.shape), (moved**2).sum(axis=1)
        change = solved.by_row(X.shape[0]) - full.by_row(X.shape[0])[program]
        # Each refit's left-out rows are put before its changed rows, with zero coefficients. The kernel matrix of those
        # rows times the coefficients then gives ⟨Δw, φ(x)⟩ at the left-out rows too.
        heads, starts = change.indptr[:-1].repeat(width), change.indptr + width * np.arange(count + 1)
        used, values = np.insert(change.indices, heads, gone.ravel()), np.insert(change.data, heads, 0.0)
        is_changed = points.shift or points.as_given or points.offsets is not None
        if is_changed or not np.isin(gone, whole.rows).all():
            # The fit's kernel matrix was altered to make it semidefinite, or lacks a left-out row. So use the unaltered
            # kernel, with which the model predicts, on all rows of X.
            points = TileOperator(whole.training.kernel, X)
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
        solves: How many refits were needed, each for one row or group and one problem, such as a pair of classes.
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
    """Each row's least margin y f(x) over the problems that involve its class.

    ``scores`` has the decision values, with a column for each problem. The result is NaN for a row whose class was left
    out of the fit for having no weight.
    """
    count, y = len(training.classes), training.y
    if training.against_rest:
        own, favoured = scores, np.arange(count) == y[:, None]
    else:
        is_second = np.arange(count - 1) < y[:, None]
        own = np.take_along_axis(scores, pairs_of_class(count)[y], axis=1)
        favoured = is_second if count == 2 else ~is_second
    return np.where(y >= 0, np.where(favoured, own, -own).min(axis=1), np.nan)
