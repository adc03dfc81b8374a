"""Candidates that share a kernel, solved on some folds in turn, each from the answer before it."""

import time
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from dualsvm._util.arrays import Floats, Ints
from dualsvm.errors import BackendError, InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.estimators.batches import ProblemSet
from dualsvm.estimators.pairs import reported_sign
from dualsvm.estimators.record import Solved, assembled, keeps_w
from dualsvm.problem.kernels.operators import KernelOperator, StoredOperator
from dualsvm.selection.folds import Fold, Rows
from dualsvm.selection.joint import for_many_solves, joined, separated, unproven
from dualsvm.selection.scoring import score_reader
from dualsvm.solve.route import Neighbour, solve_next
from dualsvm.solve.settings import Settings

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
    return reported_sign(scores.shape[1]) * scores
