"""Each row's score under a model that was fitted without its fold. Every fold of every pair is one more program."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dualsvm._util import tuning
from dualsvm._util.arrays import Floats, Ints, Mask
from dualsvm._util.threads import slices
from dualsvm.estimators.training import Training
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.solve.route import solve_batch
from dualsvm.solve.settings import Settings

FOLDS = 5
NO_FOLD = -1

Reading = Callable[[Batch, Floats], tuple[Floats, Floats]]
"""From a batch and its multipliers to each program's intercept, and the margin by which its scores are divided."""


def stratified_folds(training: Training, seed: int) -> Ints:
    """Each row's fold. A class is shuffled and dealt out in turn, so every fit has some of each class.

    The only row of a class is in no fold, since nothing would be left to stand for that class.
    """
    rows = np.random.default_rng(seed).permutation(training.rows(None))
    rows = rows[np.argsort(training.y[rows], kind="stable")]
    fold, classes = np.full(len(training.y), NO_FOLD), training.y[rows]
    fold[rows] = np.where(np.bincount(classes)[classes] > 1, np.arange(len(rows)) % FOLDS, NO_FOLD)
    return fold


def held_out_scores(
    batch: Batch, full: Solutions, fold: Ints, settings: Settings, read: Reading
) -> tuple[Floats, int]:
    """A score for each variable, and the number of fits that were not certified.

    Args:
        batch: The programs of all rows.
        full: Their answers, from which each fold starts. They also score the variables that are in no fold.
        fold: Each variable's fold.
        settings: The time limit is for all folds together.
        read: How the model makes scores of an answer.
    """
    deadline, count, unproven = settings.deadline(), len(batch), 0
    points = batch.variables.points.cached(settings.matrix_rows)
    batch, scores = replace(batch, variables=replace(batch.variables, points=points)), np.zeros(len(fold))

    def score(chosen: Mask, alpha: Floats, w: Floats | None, b: Floats, margin: Floats) -> None:
        if chosen.any():
            owner = batch.owner[chosen]
            scores[chosen] = (_scores_of(batch, chosen, alpha, w) + b[owner]) / margin[owner]

    score(fold == NO_FOLD, full.alpha, full.w, *read(batch, full.multipliers))
    for some in slices(FOLDS, 1 if batch.variables.sides else max(tuning.BATCH_VARIABLES // len(fold), 1)):
        kept = fold != np.arange(FOLDS)[some, None]
        folds, variables, copies = _restricted(batch, kept), np.nonzero(kept)[1], (len(kept), 1)
        start = Solutions(full.alpha[variables], np.tile(full.multipliers, copies))
        left = replace(settings, time_limit=max(deadline - time.monotonic(), 0.0))
        found = solve_batch(folds, left, start, carry_w=full.w is not None)
        unproven += sum(not found.certificates[k].certified for k in np.flatnonzero(~found.exact).tolist())
        alpha, w = np.zeros(kept.shape), found.solutions.w
        alpha[kept] = found.solutions.alpha
        b, margin = read(folds, found.solutions.multipliers)
        for k, own in enumerate(slices(len(folds), count)):
            score(~kept[k], alpha[k], None if w is None else w[own], b[own], margin[own])
    return scores, unproven


def _restricted(batch: Batch, kept: Mask) -> Batch:
    """For each row of ``kept``, every program with only those variables."""
    sizes = np.add.reduceat(kept, batch.starts[:-1], axis=1, dtype=np.intp)
    variables = batch.variables.subset(np.nonzero(kept)[1])
    folds = Batch(variables, np.append(0, np.cumsum(sizes)), np.tile(batch.d, (len(kept), 1)))
    d = folds.d
    if d.any():
        # What the α must sum to shrinks with the weight, and further if one class could not reach it.
        share = folds.sum(variables.weight) / np.tile(batch.sum(batch.variables.weight), len(kept))
        room = folds.equality_sums(variables.u)
        d = np.sign(d) * np.minimum(np.abs(d) * share[:, None], room.min(axis=1, keepdims=True))
    return Batch(replace(variables, d=d[0]), folds.starts, d)


def _scores_of(batch: Batch, chosen: Mask, alpha: Floats, w: Floats | None) -> Floats:
    """⟨w, φ⟩ at the chosen variables' points."""
    if len(batch) > 1 or w is not None:
        return batch.scores(alpha, w)[chosen]
    program, used = batch.variables, np.flatnonzero(alpha)
    return program.points.times(program.point[chosen], program.point[used], (program.sign * alpha)[used])
