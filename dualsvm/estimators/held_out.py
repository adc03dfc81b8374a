"""Each row's score under a model that was fitted without its fold. Every fold of every pair is one more program."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dualsvm import tuning
from dualsvm.arrays import Floats, Ints, Mask
from dualsvm.estimators.training import Training
from dualsvm.problem.stack import Solutions, Stack
from dualsvm.solve.settings import Settings
from dualsvm.solve.stacked import solve_stack
from dualsvm.threads import slices

FOLDS = 5
NO_FOLD = -1

Reading = Callable[[Stack, Floats], tuple[Floats, Floats]]
"""From a stack and its multipliers to each program's intercept, and the margin by which its scores are divided."""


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
    stack: Stack, full: Solutions, fold: Ints, settings: Settings, read: Reading
) -> tuple[Floats, int]:
    """A score for each variable, and the number of fits that were not certified.

    Args:
        stack: The programs of all rows.
        full: Their answers, from which each fold starts. They also score the variables that are in no fold.
        fold: Each variable's fold.
        settings: The time limit is for all folds together.
        read: How the model makes scores of an answer.
    """
    deadline, count, unproven = settings.deadline(), len(stack), 0
    points = stack.variables.points.cached(settings.matrix_rows)
    stack, scores = replace(stack, variables=replace(stack.variables, points=points)), np.zeros(len(fold))

    def score(chosen: Mask, alpha: Floats, w: Floats | None, b: Floats, margin: Floats) -> None:
        if chosen.any():
            owner = stack.owner[chosen]
            scores[chosen] = (_scores_of(stack, chosen, alpha, w) + b[owner]) / margin[owner]

    score(fold == NO_FOLD, full.alpha, full.w, *read(stack, full.multipliers))
    for some in slices(FOLDS, 1 if stack.variables.sides else max(tuning.STACK_VARIABLES // len(fold), 1)):
        kept = fold != np.arange(FOLDS)[some, None]
        folds, variables, copies = _restricted(stack, kept), np.nonzero(kept)[1], (len(kept), 1)
        start = Solutions(full.alpha[variables], np.tile(full.multipliers, copies))
        left = replace(settings, time_limit=max(deadline - time.monotonic(), 0.0))
        found = solve_stack(folds, left, start, carry_w=full.w is not None)
        unproven += sum(not found.certificates[k].certified for k in np.flatnonzero(~found.exact).tolist())
        alpha, w = np.zeros(kept.shape), found.solutions.w
        alpha[kept] = found.solutions.alpha
        b, margin = read(folds, found.solutions.multipliers)
        for k, own in enumerate(slices(len(folds), count)):
            score(~kept[k], alpha[k], None if w is None else w[own], b[own], margin[own])
    return scores, unproven


def _restricted(stack: Stack, kept: Mask) -> Stack:
    """For each row of ``kept``, every program with only those variables."""
    sizes = np.add.reduceat(kept, stack.starts[:-1], axis=1, dtype=np.intp)
    variables = stack.variables.subset(np.nonzero(kept)[1])
    folds = Stack(variables, np.append(0, np.cumsum(sizes)), np.tile(stack.d, (len(kept), 1)))
    d = folds.d
    if d.any():
        # What the α must sum to shrinks with the weight, and further if one class could not reach it.
        share = folds.sum(variables.weight) / np.tile(stack.sum(stack.variables.weight), len(kept))
        room = folds.equality_sums(variables.u)
        d = np.sign(d) * np.minimum(np.abs(d) * share[:, None], room.min(axis=1, keepdims=True))
    return Stack(replace(variables, d=d[0]), folds.starts, d)


def _scores_of(stack: Stack, chosen: Mask, alpha: Floats, w: Floats | None) -> Floats:
    """⟨w, φ⟩ at the chosen variables' points."""
    if len(stack) > 1 or w is not None:
        return stack.scores(alpha, w)[chosen]
    program, used = stack.variables, np.flatnonzero(alpha)
    return program.points.times(program.point[chosen], program.point[used], (program.sign * alpha)[used])
