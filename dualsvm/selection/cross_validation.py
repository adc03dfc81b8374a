"""Cross-validation of many candidates at once, for ``SVCCV``, ``SVRCV`` and the command line.

A candidate is an estimator with one combination of C, γ and ε. Each fold is validated as a fit on its own rows would
be, so its classes, its class weights and the value of ``gamma="scale"`` are its own. Candidates with the same γ form a
``Path``: they share one kernel matrix with each other and, where the folds' kernels are equal, across folds. Each
candidate's solve is warm-started from the previous candidate's solution.

A model has one "problem", which is one dual quadratic program, for each pair of classes or each class against the rest.
A regression has one in all. A ``ProblemSet`` is some of them with their kernel matrix, ``points``, and a ``Training``
is validated data with its kernel and weights.
"""

import time
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from scipy import linalg
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils import _safe_indexing, column_or_1d, indexable

from dualsvm._util import Floats, Ints, slices, thread_limit, tuning
from dualsvm.errors import BackendError, InputError
from dualsvm.estimators import Solved, assembled, input_errors, reported_sign, rounded, with_values
from dualsvm.estimators.base import BaseSVM, validated
from dualsvm.estimators.fitting import fit_problems, run_all
from dualsvm.estimators.problems import ProblemSet, problem_sets
from dualsvm.estimators.training import Training, checked_weights, encoded_groups, settled_kernel
from dualsvm.matrices import inner_products
from dualsvm.problem import LOW_RANK_WIDTH, FactorOperator, KernelOperator, StoredOperator
from dualsvm.selection.scoring import Scorer, score_reader
from dualsvm.solve import Neighbour, Settings, may_batch

Split = tuple[Ints, Ints]
"""The rows to fit, and the rows to score."""

_MOST_COPIED_ENTRIES = 2**25
"""The most entries of X (256 MB) that the folds being solved may hold together, since each copies its rows. If all
folds would hold more, they are solved a few at a time.
"""


@dataclass(frozen=True, eq=False)
class CVData:
    """The data of a search, both as the user gave it, for scorers, and validated.

    Attributes:
        model: An unfitted estimator that knows the number and the names of the features.
        training: The validated data, with the classes encoded. Its ``groups`` also go to the folds of
            ``probability=True``.
        X: The user's own rows, in a form that can be indexed.
        y: The targets, with the user's own labels for classes.
        weight: ``sample_weight``, or None.
    """

    model: BaseSVM
    training: Training
    X: Any
    y: Any
    weight: Floats | None

    @classmethod
    def checked(
        cls, estimator: BaseSVM, X: Any, y: Any, weight: Any = None, sensitive: Any = None, groups: Any = None
    ) -> Self:
        model, training = validated(estimator, X, y, sample_weight=weight, sensitive=sensitive)
        training = replace(training, groups=encoded_groups(groups, len(training.y)))
        weight = None if weight is None else checked_weights(weight, len(training.y))
        y = training.y if training.classes is None else column_or_1d(y)
        return cls(model, training, indexable(X)[0], y, weight)

    def with_gram_factor(self, matrix_rows: int) -> Self:
        """This data with fewer columns, if the kernel is linear and X has far more features than rows.

        X is replaced by the pivoted Cholesky factor of its Gram matrix X Xᵀ. The factor's rows have the same inner
        products, so every fit gives the same decision values, at a fraction of the cost. ``matrix_rows`` is the most
        rows whose Gram matrix may be held in memory.
        """
        training, count = self.training, len(self.y)
        is_wide = training.kernel.is_linear and training.X.size > 4 * count**2 and count <= matrix_rows
        if not is_wide or _has_terms_on_w(training) or not _suits_gram(FactorOperator(training.X)):
            return self
        factor, order, rank, _ = linalg.lapack.dpstrf(inner_products(training.X, training.X), lower=True)
        X = np.tril(factor)[np.argsort(order), : max(rank, 1)]
        return replace(self, training=replace(training, X=X), X=X)

    @cached_property
    def place(self) -> Ints:
        """Each row's position in the kernel matrix that the folds share.

        With three classes or more and a kernel on features, that matrix is sorted by class, so that the rows of a pair
        of classes are two contiguous runs. Otherwise the rows keep their order.
        """
        y, is_sorted = self.training.y, len(self.training.parts) > 1 and self.training.kernel.reads_features
        return np.argsort(np.argsort(y, kind="stable")) if is_sorted else np.arange(len(y))

    def features(self, rows: Ints, fitted_on: Ints) -> Any:
        """X for ``rows``. With a precomputed kernel, it has only the columns of the training rows ``fitted_on``."""
        if self.training.kernel.is_precomputed:
            return self.training.X[np.ix_(rows, fitted_on)]
        return self.X[rows] if type(self.X) is np.ndarray else _safe_indexing(self.X, rows)

    def weights(self, rows: Ints) -> Floats | None:
        return None if self.weight is None else self.weight[rows]


@dataclass(frozen=True, eq=False)
class Fold:
    """The split at ``position``, with its training rows validated as for a fit of their own.

    ``training`` holds only the rows ``train``, and ``model`` is the unfitted estimator that validated them.
    """

    position: int
    train: Ints
    test: Ints
    model: BaseSVM
    training: Training

    @classmethod
    def of(cls, rows: CVData, position: int, split: Split) -> Self:
        (train, test), model, whole = split, copy(rows.model), rows.training
        sensitive = None if whole.sensitive is None else np.asarray(whole.sensitive)[train]
        groups = whole.groups[train] if whole.groups is not None and model._uses_groups() else None
        try:
            X = rows.features(train, train)
            training = model._training(X, rows.y[train], rows.weights(train), sensitive, groups)
        except InputError as error:
            raise type(error)(f"The training rows of split {position} cannot be fitted. {error}") from error
        return cls(position, train, test, model, training)


@dataclass
class FoldFit:
    """One candidate on one fold.

    Attributes:
        score: What the scorer returned, or NaN.
        failure: Why the candidate could not be fitted, if it could not.
        scoring_error: What the scorer raised, if it did.
        solved: The solutions of the candidate's programs, which are kept only until they have been scored.
    """

    score: Any = np.nan
    failure: str | None = None
    certified: bool = True
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    scoring_error: str | None = None
    solved: list[Solved] = field(default_factory=list)

    def set_score(self, scorer: Scorer, *arguments: Any) -> None:
        """Set ``score`` to ``scorer(*arguments)``. As in ``GridSearchCV``, an error is recorded and leaves NaN."""
        try:
            self.score = scorer(*arguments)
        except Exception as error:
            self.scoring_error = f"{type(error).__name__}: {error}"


FoldFits = list[list[FoldFit]]
"""For each candidate, its outcome on each split."""


def splits_of(cv: Any, rows: CVData, groups: Any) -> list[Split]:
    """The splits that ``GridSearchCV`` would make, except that a number of folds also keeps ``groups`` together."""
    classes, count = rows.training.classes, len(rows.y)
    if isinstance(cv, str):
        raise InputError(f"cv must be a number of folds, 'loo', a splitter or a list of splits, not {cv!r}.")
    cv = 5 if cv is None else cv
    if isinstance(cv, Integral) and groups is not None and (distinct := len(np.unique(groups))) < int(cv):
        raise InputError(f"There are fewer groups ({distinct}) than folds ({cv}). Lower cv, or use cv='loo'.")
    if isinstance(cv, Integral) and classes is not None:
        sizes = np.bincount(rows.training.y[rows.training.y >= 0])
        if sizes.min() < cv:
            label = classes.tolist()[sizes.argmin()]
            cause = f"The class {label!r} has fewer rows ({sizes.min()}) than there are folds ({cv})."
            raise InputError(f"{cause} Lower cv, merge or drop that class, or give a splitter such as KFold.")
    with input_errors():
        if isinstance(cv, Integral) and groups is not None:
            cv = GroupKFold(cv) if classes is None else StratifiedGroupKFold(cv)
        splitter, every = check_cv(cv, rows.y, classifier=classes is not None), np.arange(count)
        splits = [(every[train], every[test]) for train, test in splitter.split(rows.X, rows.y, groups)]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise InputError("cv gave no splits, or one with an empty side. If it is an iterator, use a list.")
    return splits


def cross_validated(
    models: Sequence[BaseSVM], rows: CVData, splits: list[Split], scorer: Scorer, n_jobs: int | None = None
) -> FoldFits:
    """For each model, its outcome on each split.

    Args:
        models: The candidates. They may differ in C, ε and γ.
        rows: The data.
        splits: Its splits.
        scorer: Scores a candidate on a split's held-out rows.
        n_jobs: As for joblib.
    """
    settings, count, jobs = rows.model._settings(rows.training), len(rows.y), effective_n_jobs(n_jobs)
    rows = rows if scorer.needs_model else rows.with_gram_factor(settings.matrix_rows)
    training, found = rows.training, {}
    variables = count * (2 if training.classes is None else len(training.classes) - 1)
    most_folds = min(tuning.BATCH_VARIABLES // variables, _MOST_COPIED_ENTRIES // max(training.X.size, 1))
    with thread_limit() as cores:
        # Paths that run side by side on threads each hold a kernel matrix. If ``cache_size`` has no room for a matrix
        # on every core, the paths run in turn, and the solver spreads each path's problems over the cores.
        has_room = settings.matrix_rows**2 >= cores * count**2 or jobs > 1
    on_threads = scorer.is_quick and has_room and may_batch(settings) and training.kernel.function is None
    if jobs > 1:
        progress = settings.progress if rows.model.verbose else None
        settings = replace(settings, cache_size=settings.cache_size / jobs, progress=progress)
    for some in slices(len(splits), most_folds):
        folds = [Fold.of(rows, position, splits[position]) for position in range(some.start, some.stop)]
        tasks = ((path, same) for path in _by_gamma(models) for same in _by_kernel(folds, path))
        paths = [Path(rows, path, same, settings, scorer) for path, same in tasks]
        for outcomes in run_all(Path.outcomes, paths, n_jobs, on_threads):
            found.update(outcomes)
    return [[found[k, position] for position in range(len(splits))] for k in range(len(models))]


def _by_gamma(models: Sequence[Any]) -> list[dict[int, Any]]:
    """For each γ, a dictionary of the models with that γ, keyed by their position in ``models``.

    Each dictionary is in the order in which to solve its models: by ε, and then by C.
    """
    keys = [[getattr(model, name, 0) for name in ("epsilon", "C")] for model in models]
    order = sorted(range(len(models)), key=keys.__getitem__)
    gammas = dict.fromkeys(model.gamma for model in models)
    return [{k: models[k] for k in order if models[k].gamma == gamma} for gamma in gammas]


def _by_kernel(folds: list[Fold], path: dict[int, BaseSVM]) -> list[list[Fold]]:
    """Give each fold the kernel of the candidates in ``path``, and group the folds that can share one kernel matrix.

    Consecutive folds share if their kernels are equal, which ``gamma="scale"`` can prevent. Each fold is alone if its
    solver needs the features: for ``LinearSVC`` and ``LinearSVR``, and with constraints or an l1 penalty. It is also
    alone if the kernel must be checked for definiteness, since separate fits would check each fold's own matrix.
    """
    model = next(iter(path.values()))
    folds = [replace(fold, training=with_kernel_of(model, fold.training)) for fold in folds]
    training = folds[0].training
    if model.spec.is_linear or _has_terms_on_w(training) or not training.kernel.semidefinite:
        return [[fold] for fold in folds]
    return [list(same) for _, same in groupby(folds, key=lambda fold: fold.training.kernel)]


def with_kernel_of(model: BaseSVM, training: Training) -> Training:
    """``training`` with the kernel of ``model``, which may have another γ."""
    return replace(training, kernel=settled_kernel(model._parameters(), training.X, training.row_weight))


def for_many_solves(problem_set: ProblemSet, model: BaseSVM, most_rows: int) -> ProblemSet:
    """``problem_set`` with its kernel matrix computed once and stored, for repeated solves.

    It is returned unchanged if it has more than ``most_rows`` rows. A linear kernel, which is held as X itself in a
    ``FactorOperator``, is also left unchanged if its features are few, are needed by the solver, or would lose accuracy
    in a Gram matrix.
    """
    points = problem_set.points
    if isinstance(points, StoredOperator) or len(points) > most_rows:
        return problem_set
    if isinstance(points, FactorOperator):
        is_low_rank = points.width <= min(len(points) // 2, LOW_RANK_WIDTH)
        needs_features = model.spec.is_linear or _has_terms_on_w(problem_set.training)
        if is_low_rank or needs_features or not _suits_gram(points):
            return problem_set
    return replace(problem_set, points=points.stored())


def _has_terms_on_w(training: Training) -> bool:
    """Whether the program has constraints or penalties on w, which the Gram matrix cannot express."""
    return bool(training.constraints or training.parameters.get("penalty") == "l1")


def _suits_gram(points: FactorOperator) -> bool:
    """Whether a linear kernel's features are alike enough in size for their Gram matrix to be accurate.

    No entry of X may be larger in magnitude than 1,000 times the median of the features' ranges. The rounding error of
    a much larger feature's products would drown what a typical feature adds to an inner product.
    """
    low, high = points.range
    spreads = (high - low)[high > low]
    return bool(len(spreads) and max(-low.min(), high.max()) <= min(1e3 * np.median(spreads), 1e50))


@dataclass(frozen=True, eq=False)
class Path:
    """Candidates that share a kernel, on folds that share its matrix: one independent task of a search.

    Attributes:
        models: The candidates by their position in the grid, in the order in which to solve them.
    """

    rows: CVData
    models: dict[int, BaseSVM]
    folds: list[Fold]
    settings: Settings
    scorer: Scorer

    def outcomes(self) -> dict[tuple[int, int], FoldFit]:
        """The outcomes, by the position of the candidate and that of the fold."""
        rows, first, most_rows, shared = self.rows, self.folds[0], self.settings.matrix_rows, None
        found = {(k, fold.position): FoldFit() for k in self.models for fold in self.folds}
        try:
            sets = ((f, each) for f in self.folds for each in problem_sets(f.training, most_rows))
            if len(self.folds) == 1:
                for fold, each in sets:
                    self._follow([(fold, for_many_solves(each, fold.model, most_rows))], found)
            else:
                training, order = replace(rows.training, kernel=first.training.kernel), np.argsort(rows.place)
                whole = ProblemSet(training, [], order, training.points(order, most_rows))
                shared, place = for_many_solves(whole, first.model, most_rows).points, rows.place
                members = [(f, replace(each, shared=(shared, place[f.train[each.rows]]))) for f, each in sets]
                self._follow(members, found)
        except InputError as error:
            # The kernel matrix was refused, as an indefinite one can be, so no candidate can be fitted.
            return {key: FoldFit(failure=str(error)) for key in found}
        for fold in self.folds:
            self._score(fold, shared, {k: found[k, fold.position] for k in self.models})
        return found

    def _follow(self, members: list[tuple[Fold, ProblemSet]], found: dict[tuple[int, int], FoldFit]) -> None:
        """Solve each candidate in turn on all ``members``, and add the solutions or failures to ``found``.

        Each member is a fold with a set of its problems, such as its pairs of classes.
        """
        start, sets = None, [each for _, each in members]
        for k, model in self.models.items():
            outcomes, began = [found[k, fold.position] for fold, _ in members], time.perf_counter()
            try:
                start = self._step(model, sets, start, outcomes)
            except (InputError, BackendError):
                # One fold can fail the whole batch, as when a hard margin has no solution on it. The other folds may
                # still have one, so each is solved again alone.
                for each, outcome in zip(sets, outcomes, strict=True):
                    try:
                        self._step(model, [replace(each, shared=None)], None, [outcome])
                    except (InputError, BackendError) as error:
                        outcome.failure = str(error)
            for outcome in outcomes:
                outcome.fit_seconds += (time.perf_counter() - began) / len(outcomes)

    def _step(
        self, model: Any, sets: list[ProblemSet], start: Neighbour | None, outcomes: list[FoldFit]
    ) -> Neighbour | None:
        """Solve ``sets`` for the candidate ``model``, and add each set's solutions to its entry of ``outcomes``.

        ``start`` is the previous candidate's solution, as a warm start, or None. Returns the same for the next
        candidate.
        """
        limit, report, kernel = self.settings.time_limit, self.settings.progress, sets[0].training.kernel
        values = [f"{name} {getattr(model, name):.3g}" for name in ("C", "epsilon") if hasattr(model, name)]
        label = ", ".join(values + [f"gamma {kernel.gamma:.3g}"] * ("gamma" in kernel.parameters))
        progress = report and (lambda backend, gap: report(f"{label}  {backend}", gap))
        settings = replace(self.settings, time_limit=limit and limit * len(sets), progress=progress)
        fits, start = fit_problems(model, sets, settings, start, calibrate=self.scorer.needs_model)
        for outcome, fit in zip(outcomes, fits, strict=True):
            outcome.solved.append(fit.solved)
            outcome.certified &= not (fit.results.failures or fit.solved.uncertified_folds)
        return start

    def _score(self, fold: Fold, shared: KernelOperator | None, outcomes: dict[int, FoldFit]) -> None:
        """Score each candidate on the fold's held-out rows.

        ``shared`` is the kernel matrix of all folds, if there is one. If it is stored, and the scorer needs only
        decision values, those are computed from its entries without building a model.
        """
        rows, training, entries = self.rows, fold.training, None
        if isinstance(shared, StoredOperator) and not self.scorer.needs_model:
            entries = shared.K.take(rows.place[fold.test], axis=1)[rows.place[fold.train]]
        X = rows.features(fold.test, fold.train) if entries is None else None
        reader = score_reader(fold.model, training)
        for k, outcome in outcomes.items():
            solved, outcome.solved, began = outcome.solved, [], time.perf_counter()
            if outcome.failure:
                continue
            if entries is not None:
                given: tuple[Any, Any] = reader, _scores(solved, entries)
            else:
                model = with_values(fold.model, **self.models[k]._parameters())
                model.decision_, model.record_ = assembled(training, solved, model.spec.is_linear)
                given = (model, X) if self.scorer.needs_model else (reader, model._scores(X))
            outcome.set_score(self.scorer, *given, rows.y[fold.test], rows.weights(fold.test))
            outcome.score_seconds = time.perf_counter() - began


def _scores(solved: list[Solved], entries: Floats) -> Floats:
    """The decision values of a fold's held-out rows, with a column for each problem, in scikit-learn's signs.

    ``entries`` is the kernel matrix of the fold's training rows against its held-out rows.
    """
    scores = np.vstack([each.by_row(len(entries)) @ entries + each.b[:, None] for each in solved]).T
    return rounded(reported_sign(scores.shape[1]) * scores, max(each.resolution for each in solved))
