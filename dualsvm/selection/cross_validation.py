"""Every candidate on every fold: what is solved together, and what it shares."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from joblib import effective_n_jobs

from dualsvm._util import tuning
from dualsvm._util.threads import borrowed_cores, slices
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM
from dualsvm.problem.kernels.shared import AcrossGammas, held_whole
from dualsvm.selection.folds import Fold, Rows, Split, with_kernel_of
from dualsvm.selection.paths import Judge, Outcome, Path
from dualsvm.selection.workers import run_all
from dualsvm.solve.choice import may_batch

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
    with borrowed_cores() as cores:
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
