"""The folds of a search, each checked and settled as a fit of its own rows would be."""

import time
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, column_or_1d, indexable

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints
from dualsvm._util.threads import slices, thread_limit
from dualsvm.errors import BackendError, InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.decision import rounded
from dualsvm.estimators.pairs import reported_sign
from dualsvm.estimators.problems import ProblemSet
from dualsvm.estimators.record import Solved, assembled, keeps_w
from dualsvm.estimators.solving import run_all
from dualsvm.estimators.training import Training, checked_weights, settled_kernel
from dualsvm.estimators.validation import input_errors
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.certificate import Certificate
from dualsvm.problem.kernels.operators import KernelOperator, StoredOperator
from dualsvm.problem.kernels.shared import AcrossGammas, held_whole
from dualsvm.selection.scoring import score_reader
from dualsvm.solve.choice import may_batch
from dualsvm.solve.result import Results
from dualsvm.solve.route import Neighbour, solve_next
from dualsvm.solve.settings import Settings

Split = tuple[Ints, Ints]
"""The rows to fit, and the rows to score."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Data as the user gave it, so that a scorer sees its own kind of X, with its checked form in ``training``.

    Attributes:
        model: An estimator that has seen the features' number and names.
        weight: ``sample_weight``, if there was one.
    """

    model: BaseSVM
    training: Training
    X: Any
    y: Any
    weight: Floats | None

    @classmethod
    def checked(cls, estimator: BaseSVM, X: Any, y: Any, weight: Any = None, sensitive: Any = None) -> Self:
        model = copy(estimator)
        training = model._training(X, y, weight, sensitive)
        weight = None if weight is None else checked_weights(weight, len(training.y))
        y = training.y if training.classes is None else column_or_1d(y)
        return cls(model, training, indexable(X)[0], y, weight)

    @cached_property
    def by_class(self) -> Ints:
        """The order of the rows in a shared kernel matrix, in which a pair reads two runs of each row."""
        training = self.training
        is_ordered = len(training.parts) > 1 and training.kernel.reads_features
        return np.argsort(training.y, kind="stable") if is_ordered else np.arange(len(training.y))

    @cached_property
    def place(self) -> Ints:
        """Each row's position in that order."""
        return np.argsort(self.by_class)

    def features(self, rows: Ints, fitted_on: Ints) -> Any:
        """X for these rows, as a model that was fitted on those others takes it."""
        if self.training.kernel.is_precomputed:
            return self.training.X[np.ix_(rows, fitted_on)]
        return self.X[rows] if type(self.X) is np.ndarray else _safe_indexing(self.X, rows)

    def weights(self, rows: Ints) -> Floats | None:
        return None if self.weight is None else self.weight[rows]


@dataclass(frozen=True, eq=False)
class Fold:
    """One split. ``training`` has only the rows ``train``, so its classes, class weights and γ are theirs."""

    position: int
    train: Ints
    test: Ints
    model: BaseSVM
    training: Training

    @classmethod
    def of(cls, rows: Rows, position: int, split: Split) -> Self:
        (train, test), model, sensitive = split, copy(rows.model), rows.training.sensitive
        sensitive = None if sensitive is None else np.asarray(sensitive)[train]
        try:
            training = model._training(
                rows.features(train, train), rows.y[train], rows.weights(train), sensitive
            )
        except InputError as error:
            raise type(error)(f"The training rows of split {position} cannot be fitted. {error}") from error
        return cls(position, train, test, model, training)


def with_kernel_of(model: BaseSVM, training: Training) -> Training:
    """``training`` with the kernel of a model that may have another γ."""
    parameters = {name: getattr(model, name) for name in ("kernel", "gamma", "degree", "coef0")}
    return replace(training, kernel=settled_kernel(parameters, training.X, training.row_weight))


def splits_of(cv: Any, rows: Rows, groups: Any) -> list[Split]:
    """The splits that ``GridSearchCV`` would make."""
    classes, count = rows.training.classes, len(rows.y)
    if isinstance(cv, str):
        raise InputError(
            f"cv must be a number of folds, 'loo', a splitter or a list of splits. Got {cv!r} instead."
        )
    if cv is None or isinstance(cv, Integral):
        cv = 5 if cv is None else cv
        if groups is not None:
            raise InputError(
                f"cv={cv} has no use for groups. Give a splitter that has, such as GroupKFold({cv})."
            )
        if classes is not None:
            _require_rows_for_each_fold(rows.training, cv)
    with input_errors():
        splitter, every = check_cv(cv, rows.y, classifier=classes is not None), np.arange(count)
        splits = [(every[train], every[test]) for train, test in splitter.split(rows.X, rows.y, groups)]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise InputError(
            "cv gave no splits, or one with an empty side. An iterator serves only one fit: use a list."
        )
    return splits


def _require_rows_for_each_fold(training: Training, folds: int) -> None:
    sizes = np.bincount(training.y[training.y >= 0])
    if sizes.min() < folds:
        raise InputError(
            f"The class {training.classes.tolist()[sizes.argmin()]!r} has fewer rows ({sizes.min()}) than there are "
            f"folds ({folds}). Lower cv, merge or drop that class, or give a splitter such as KFold."
        )


# Many solves over one kernel matrix: holding it, joining the folds' batches, and parting their answers.


def for_many_solves(problem_set: ProblemSet, model: BaseSVM, settings: Settings) -> ProblemSet:
    """``problem_set`` with its kernel matrix stored, if that fits and the model can do without the features."""
    if model.spec.is_linear or (problem_set.training.constraints and problem_set.training.kernel.is_linear):
        return problem_set
    return replace(problem_set, points=held_whole(problem_set.points, settings.matrix_rows))


def joined(batches: list[Batch], places: list[Ints], points: KernelOperator) -> Batch:
    """The batches end to end. ``places`` says where among ``points`` each batch's own points are."""
    moved = [
        replace(batch.variables, points=points, point=place[batch.variables.point])
        for batch, place in zip(batches, places, strict=True)
    ]
    whole = Batch.joined(moved)
    ends = [batch.starts[1:] + start for batch, start in zip(batches, whole.starts, strict=False)]
    return Batch(whole.variables, np.concatenate([[0], *ends]), np.vstack([batch.d for batch in batches]))


def separated(found: Results, whole: Batch, batches: list[Batch]) -> list[Results]:
    """The answer to ``whole``, as an answer to each of the batches that were joined."""
    ends, solutions = np.cumsum([0, *map(len, batches)]).tolist(), found.solutions
    return [
        Results(
            Solutions(
                solutions.alpha[whole.starts[own.start] : whole.starts[own.stop]],
                solutions.multipliers[own],
                None if solutions.w is None else solutions.w[own],
            ),
            _Some(found.certificates, range(own.start, own.stop)),
            found.backends[own],
            found.attempts[own],
            found.iterations[own],
            found.unrefined[own],
            found.at_limit[own],
            found.exact[own],
        )
        for own in map(slice, ends, ends[1:])
    ]


def unproven(found: Results) -> list[Certificate]:
    """The certificates that failed."""
    doubtful = (found.certificates[position] for position in np.flatnonzero(~found.exact).tolist())
    return [certificate for certificate in doubtful if not certificate.certified]


@dataclass(frozen=True)
class _Some(Sequence[Certificate]):
    """A batch makes each certificate only when it is asked for, and so does this part of them."""

    every: Sequence[Certificate]
    positions: range

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, position: int) -> Certificate:  # type: ignore[override]
        return self.every[self.positions[position]]


# Candidates that share a kernel, solved on some folds in turn, each from the answer before it.

Judge = Callable[[Any, Any, Any, Floats | None], Any]
"""Takes a model and the held-out X, y and weights."""


@dataclass
class Outcome:
    """One candidate on one fold. ``score`` is what the judge said, unless there was a ``failure``."""

    score: Any = np.nan
    failure: str | None = None
    certified: bool = True
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    solved: list[Solved] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Path:
    """A piece of a search that needs no other.

    Attributes:
        models: The candidates by their position in the grid, in the order in which to solve them.
        folds: They all have the same kernel. Only a semidefinite one without constraints can serve several.
        needs_model: Whether the judge gets a fitted model and the rows, or a ``score_reader`` and the scores.
    """

    rows: Rows
    models: dict[int, BaseSVM]
    folds: list[Fold]
    settings: Settings
    judge: Judge
    needs_model: bool

    def outcomes(self, points: KernelOperator | None) -> dict[tuple[int, int], Outcome]:
        """By candidate and fold. ``points`` are all the rows by class, if the folds are to be solved together."""
        found = {(k, fold.position): Outcome() for k in self.models for fold in self.folds}
        try:
            if points is not None:
                self._follow(
                    [pair for fold in self.folds for pair in self._problem_sets(fold)], points, found
                )
            for fold, problem_set in self._problem_sets(self.folds[0]) if points is None else ():
                self._follow([(fold, for_many_solves(problem_set, fold.model, self.settings))], None, found)
        except InputError as error:  # The kernel itself was refused.
            return {key: Outcome(failure=str(error)) for key in found}
        for fold in self.folds:
            self._score(fold, points, {k: found[k, fold.position] for k in self.models})
        return found

    def _problem_sets(self, fold: Fold) -> Iterator[tuple[Fold, ProblemSet]]:
        for problem_set in fold.model._problem_sets(
            fold.training, fold.training.parts, self.settings, together=True
        ):
            yield fold, problem_set

    def _follow(
        self,
        members: list[tuple[Fold, ProblemSet]],
        points: KernelOperator | None,
        found: dict[tuple[int, int], Outcome],
    ) -> None:
        last = None
        for k, model in self.models.items():
            outcomes, began = [found[k, fold.position] for fold, _ in members], time.perf_counter()
            try:
                last = self._step(model, members, points, last, outcomes)
            except (InputError, BackendError):
                # Such as a hard margin with no solution. The other folds may still have one.
                for member, outcome in zip(members, outcomes, strict=True):
                    try:
                        self._step(model, [member], None, None, [outcome])
                    except (InputError, BackendError) as error:
                        outcome.failure = str(error)
            for outcome in outcomes:
                outcome.fit_seconds += (time.perf_counter() - began) / len(outcomes)

    def _step(
        self,
        model: BaseSVM,
        members: list[tuple[Fold, ProblemSet]],
        points: KernelOperator | None,
        last: Neighbour | None,
        outcomes: list[Outcome],
    ) -> Neighbour | None:
        """Add one candidate's answers to ``outcomes``, and give a start for the next."""
        batches, problems = map(
            list, zip(*(model._batch(problem_set) for _, problem_set in members), strict=True)
        )
        places = [self.rows.place[fold.train[problem_set.rows]] for fold, problem_set in members]
        whole = batches[0] if points is None else joined(batches, places, points)
        answer = solve_next(
            whole, self._settings_for(model, len(members)), last, keeps_w(members[0][0].training)
        )
        read = []
        for (_, problem_set), batch, problem, own in zip(
            members, batches, problems, separated(answer, whole, batches), strict=True
        ):
            solved = model._read(Solved.of(batch, problem, own), problem_set, batch, own)
            if self.needs_model:
                solved = model._calibrated(solved, problem_set, batch, own, self.settings)
            read.append((solved, not (unproven(own) or solved.unproven_folds)))
        for outcome, (solved, certified) in zip(outcomes, read, strict=True):
            outcome.solved.append(solved)
            outcome.certified &= certified
        return (whole, answer) if all(outcome.certified for outcome in outcomes) else None

    def _settings_for(self, model: Any, folds: int) -> Settings:
        """The time limit is for each fold, and progress says which candidate it is of."""
        limit, report = self.settings.time_limit, self.settings.progress
        names = [name for name in ("C", "epsilon") if name in model.spec.parameters]
        values = [f"{name} {getattr(model, name):.3g}" for name in names]
        kernel = self.folds[0].training.kernel
        label = ", ".join(values + [f"gamma {kernel.gamma:.3g}"] * ("gamma" in kernel.parameters))
        return replace(
            self.settings,
            time_limit=limit and limit * folds,
            progress=report and (lambda backend, gap: report(f"{label}  {backend}", gap)),
        )

    def _score(self, fold: Fold, points: KernelOperator | None, outcomes: dict[int, Outcome]) -> None:
        rows, training = self.rows, fold.training
        entries = None
        if isinstance(points, StoredOperator) and not self.needs_model:
            entries = points.K.take(rows.place[fold.test], axis=1)
        X = rows.features(fold.test, fold.train) if entries is None else None
        reader = score_reader(fold.model, training)
        for k, outcome in outcomes.items():
            solved, outcome.solved, began = outcome.solved, [], time.perf_counter()
            if outcome.failure:
                continue
            if entries is not None:
                given: tuple[Any, Any] = reader, _scores(solved, rows.place[fold.train], entries)
            else:
                model = copy(fold.model)
                model.__dict__.update(self.models[k].get_params(deep=False))
                model.decision_, model.record_ = assembled(training, solved, model.spec.is_linear)
                given = (model, X) if self.needs_model else (reader, model._scores(X))
            outcome.score = self.judge(*given, rows.y[fold.test], rows.weights(fold.test))
            outcome.score_seconds = time.perf_counter() - began


def _scores(solved: list[Solved], place: Ints, entries: Floats) -> Floats:
    """The scores that the model would give, from the kernel of all rows against the held-out ones."""
    parts = []
    for each in solved:
        if len(each.b) == 1:
            parts.append(np.bincount(place[each.support], each.coefficients, len(entries)) @ entries + each.b)
            continue
        layout = each.coefficients, place[each.support], np.append(0, np.cumsum(each.sizes))
        parts.append(sparse.csr_array(layout, (len(each.b), len(entries))) @ entries + each.b[:, None])
    scores: Floats = np.vstack(parts).T
    return rounded(reported_sign(scores.shape[1]) * scores, max(each.resolution for each in solved))


# Every candidate on every fold: what is solved together, and what it shares.

_MOST_COPIED_ENTRIES = 2**25
"""Each fold has a copy of its rows, and only so many entries (256 MB) are held at once."""


def cross_validated(
    models: Sequence[BaseSVM],
    rows: Rows,
    splits: list[Split],
    judge: Judge,
    *,
    needs_model: bool = False,
    any_thread: bool = False,
    n_jobs: int | None = None,
) -> list[list[Outcome]]:
    """For each model, its outcome on each split.

    Args:
        models: They may differ in C, ε and γ.
        rows: The data.
        splits: Its splits.
        judge: Gives an outcome's score.
        needs_model: Whether the judge needs a fitted model, or only a ``score_reader``.
        any_thread: Whether the judge may be called on several threads at once.
        n_jobs: As for joblib.
    """
    training, count, jobs = rows.training, len(rows.y), effective_n_jobs(n_jobs)
    settings = rows.model._settings(training)
    if jobs > 1 and not rows.model.verbose:
        settings = replace(settings, progress=None)
    variables = count * (2 if training.classes is None else len(training.classes) - 1)
    most_folds = min(tuning.BATCH_VARIABLES // variables, _MOST_COPIED_ENTRIES // max(training.X.size, 1))
    found: dict[tuple[int, int], Outcome] = {}
    with thread_limit() as cores:
        # Paths side by side each hold a matrix. If the cache has no room for that, their programs share the cores.
        room = (settings.matrix_rows / count) ** 2
        on_threads = any_thread and may_batch(settings) and training.kernel.function is None
        on_threads = on_threads and (room >= cores or jobs > 1)
    lanes = jobs if jobs > 1 else cores if on_threads else 1
    table = AcrossGammas() if room >= lanes + 1 and jobs == 1 else None
    if jobs > 1:
        settings = replace(settings, cache_size=settings.cache_size / jobs)
    for some in slices(len(splits), most_folds):
        folds = [Fold.of(rows, position, splits[position]) for position in range(some.start, some.stop)]
        paths = [
            Path(rows, path, together, settings, judge, needs_model)
            for path in _by_gamma(models)
            for together in _by_kernel(folds, next(iter(path.values())))
        ]
        for outcomes in run_all(partial(_outcomes, table), paths, n_jobs, on_threads):
            found |= outcomes
    return [[found[k, position] for position in range(len(splits))] for k in range(len(models))]


def _by_gamma(models: Sequence[Any]) -> list[dict[int, Any]]:
    """The models of each γ, from the least C up. With each further ε the order turns, so all steps are short."""
    paths = []
    for gamma in dict.fromkeys(model.gamma for model in models):
        lines: dict[float, list[int]] = {}
        for k in sorted(range(len(models)), key=lambda k: getattr(models[k], "C", 0)):
            if models[k].gamma == gamma:
                lines.setdefault(getattr(models[k], "epsilon", 0), []).append(k)
        order = [lines[epsilon][:: (-1) ** turn] for turn, epsilon in enumerate(sorted(lines, reverse=True))]
        paths.append({k: models[k] for line in order for k in line})
    return paths


def _by_kernel(folds: list[Fold], model: BaseSVM) -> list[list[Fold]]:
    """The folds that can share a matrix. A kernel that must be checked is checked fold by fold, as a fit would."""
    folds = [replace(fold, training=with_kernel_of(model, fold.training)) for fold in folds]
    if model.spec.is_linear or folds[0].training.constraints or not folds[0].training.kernel.semidefinite:
        return [[fold] for fold in folds]
    return [list(same) for _, same in groupby(folds, key=lambda fold: fold.training.kernel)]


def _outcomes(table: AcrossGammas | None, path: Path) -> dict[tuple[int, int], Outcome]:
    if len(path.folds) == 1:
        return path.outcomes(None)
    training, most_rows = path.rows.training, path.settings.matrix_rows
    kernel = path.folds[0].training.kernel
    try:
        points = replace(training, kernel=kernel).points(path.rows.by_class, "error", most_rows)
    except InputError as error:
        return {(k, fold.position): Outcome(failure=str(error)) for k in path.models for fold in path.folds}
    return path.outcomes(
        table.stored(points) if table and kernel.parameters else held_whole(points, most_rows)
    )
