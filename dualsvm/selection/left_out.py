"""The fits that each leave out one row, as programs of a batch that all start from the full answer."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints, Matrix
from dualsvm._util.threads import slices
from dualsvm.constraints import Parity
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.batches import ProblemSet
from dualsvm.estimators.problems import Problem
from dualsvm.estimators.record import Solved, keeps_w
from dualsvm.estimators.training import Training
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.certificate import Certificate
from dualsvm.problem.kernels.operators import FactorOperator, TileOperator
from dualsvm.problem.models import with_offsets
from dualsvm.selection.joint import for_many_solves, unproven
from dualsvm.selection.pivots import Pivots
from dualsvm.selection.workers import run_all
from dualsvm.solve.choice import may_batch
from dualsvm.solve.result import Results
from dualsvm.solve.route import solve_batch
from dualsvm.solve.settings import Settings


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
        found = solve_batch(batch, settings, carry_w=keeps_w(training))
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
        found = solve_batch(reduced, settings, start, carry_w=w is not None)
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
