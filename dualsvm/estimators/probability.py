"""From decision values to probabilities: Platt's sigmoid for each pair of classes, and the coupling of the pairs.

As in LIBSVM, a score f favours a pair's first class, whose probability is 1 / (1 + exp(A f + B)).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit

from dualsvm._util import Floats, Ints, Mask, loading, slices, tuning
from dualsvm.errors import InputError
from dualsvm.estimators.pairs import sides_of_pairs
from dualsvm.estimators.training import Training
from dualsvm.estimators.validation import input_errors
from dualsvm.problem import Batch, Solutions
from dualsvm.solve import Settings, solve

_FLOOR = 1e-7
"""LIBSVM's floor on a pair's probability. It keeps the coupling well posed, and a logarithm finite."""
_LEAST_SPREAD = 1e-9
"""Scores whose standard deviation is below this differ by rounding alone, since the margin is 1."""
_MOST_STEPS = 100
"""The limit on Newton's steps for a sigmoid, and on the coupling's sweeps unless there are more classes than this."""
_MOST_HALVINGS = 40
"""How many times the line search may halve one Newton step."""


def fit_sigmoids(scores: Floats, is_first: Mask, weight: Floats, starts: Ints) -> Floats:
    """A and B as a row for each pair, by maximum likelihood.

    ``scores``, ``is_first`` and ``weight`` hold the pairs' rows end to end, and ``starts`` says where each pair's
    begin. ``is_first`` marks the rows of a pair's first class.

    A is at most zero: where held-out scores point the wrong way, as they can by chance on a few rows, every row gets
    the same probability, the first class's share of the pair, and not the reverse of what the model predicts.
    """
    owner = np.repeat(np.arange(len(starts) - 1), np.diff(starts))

    def total(values: Floats | Mask) -> Floats:
        return np.add.reduceat(values, starts[:-1], dtype=np.float64)

    # Platt's targets stop short of 0 and 1, so separable scores have a finite optimum. They count rows and
    # not weights, whose scale is arbitrary.
    firsts, seconds = total(is_first)[owner], total(~is_first)[owner]
    target = np.where(is_first, (firsts + 1) / (firsts + 2), 1 / (seconds + 2))
    weight = weight / total(weight)[owner]
    mean, base_rate = total(weight * scores), total(weight * target)
    spread = np.sqrt(total(weight * (scores - mean[owner]) ** 2))
    # The loss is convex, so its slope at A = 0 says whether the best A is negative. Only then are a pair's scores
    # ``informative``. Any other pair gets z = 0, and so A = 0.
    informative = (spread > _LEAST_SPREAD) & (total(weight * target * (scores - mean[owner])) > 0)
    unit = informative / np.maximum(spread, _LEAST_SPREAD)
    z = (scores - mean[owner]) * unit[owner]

    def loss(slope: Floats, offset: Floats) -> Floats:
        exponent = slope[owner] * z + offset[owner]
        return total(weight * (np.logaddexp(0, exponent) - (1 - target) * exponent))

    # Newton's method with backtracking, as Lin, Lin and Weng give it, for all pairs at once.
    slope, offset = np.zeros(len(mean)), np.log((1 - base_rate) / base_rate)
    current = loss(slope, offset)
    for _ in range(_MOST_STEPS):
        p = expit(-slope[owner] * z - offset[owner])
        residual, curvature = weight * (target - p), weight * p * (1 - p)
        g_a, g_b = total(residual * z), total(residual)
        h_aa, h_ab, h_bb = total(curvature * z * z) + 1e-12, total(curvature * z), total(curvature) + 1e-12
        step = np.array([h_ab * g_b - h_bb * g_a, h_ab * g_a - h_aa * g_b]) / (h_aa * h_bb - h_ab**2)
        decrease, length = -(g_a * step[0] + g_b * step[1]), np.ones(len(mean))
        for _ in range(_MOST_HALVINGS):
            trial = loss(slope + length * step[0], offset + length * step[1])
            if not (too_long := trial > current * (1 + 1e-12) - 1e-4 * length * decrease).any():
                break
            length[too_long] /= 2
        slope, offset, current = slope + length * step[0], offset + length * step[1], trial
        if decrease.max() < 1e-14:
            break
    return np.column_stack([slope * unit, offset - slope * unit * mean]) + 0.0


def class_probabilities(scores: Floats, sigmoids: Floats, count: int) -> Floats:
    """A column for each of ``count`` classes, from a column of scores for each pair."""
    first = expit(-(scores * sigmoids[:, 0] + sigmoids[:, 1])).clip(_FLOOR, 1 - _FLOOR)
    return np.hstack([first, 1 - first]) if count == 2 else _coupled(first, count)


def _coupled(first: Floats, count: int) -> Floats:
    """Each row's class probabilities p, from ``first``, the probability of the first class of each pair.

    p sums to 1 and has the least Σ (rⱼᵢ pᵢ − rᵢⱼ pⱼ)², where rᵢⱼ is the probability of i against j. This is the second
    method of Wu, Lin and Weng, for all rows at once. It has LIBSVM's stopping rule, so that a model gives the same
    probabilities in dualsvm, LIBSVM and scikit-learn.
    """
    (i, j), every = sides_of_pairs(count), np.arange(count)
    r = np.zeros((count, count, len(first)))
    r[i, j], r[j, i] = first.T, 1 - first.T
    Q = -r * r.transpose(1, 0, 2)
    Q[every, every] = np.einsum("jir,jir->ir", r, r)
    p = np.full((count, len(first)), 1 / count)
    for _ in range(max(_MOST_STEPS, count)):
        Qp = np.einsum("ijr,jr->ir", Q, p)
        pQp = (p * Qp).sum(axis=0)
        if not (unsettled := np.abs(Qp - pQp).max(axis=0) >= 0.005 / count).any():
            break
        for k in range(count):
            change = unsettled * (pQp - Qp[k]) / Q[k, k]
            p[k] += change
            pQp = (pQp + change * (change * Q[k, k] + 2 * Qp[k])) / (1 + change) ** 2
            Qp = (Qp + change * Q[k]) / (1 + change)
            p /= 1 + change
    return p.T


# Held-out scores: each row's score under a model that was fitted without its fold. The folds of all class pairs are
# solved in as few batches as possible, warm-started from the fit on all rows.

FOLDS = 5
NO_FOLD = -1
"""The fold of a variable that is never held out: a class's only row, a row without weight, or a side constraint."""

Reading = Callable[[Batch, Floats], tuple[Floats, Floats]]
"""From a batch and its multipliers to each program's intercept, and the margin by which its scores are divided."""


def calibration_folds(training: Training, seed: int) -> Ints:
    """Each row's fold, such that the fit without any one fold still has some rows of every class.

    Without groups, each class is shuffled and its rows are assigned to the folds round-robin. The only row of a
    class is in no fold, since the fit without that fold would lack the class.
    """
    rows, fold = training.rows(None), np.full(len(training.y), NO_FOLD)
    if training.groups is None:
        rows = np.random.default_rng(seed).permutation(rows)
        rows = rows[np.argsort(training.y[rows], kind="stable")]
        classes = training.y[rows]
        fold[rows] = np.where(np.bincount(classes)[classes] > 1, np.arange(len(rows)) % FOLDS, NO_FOLD)
        return fold
    with loading:
        from sklearn.model_selection import StratifiedGroupKFold

    classes, groups = training.y[rows], training.groups[rows]
    if (count := len(np.unique(groups))) < FOLDS:
        cause = f"probability=True needs at least {FOLDS} groups, one for each of its folds, and groups has {count}."
        raise InputError(f"{cause} Use CalibratedClassifierCV with fewer folds instead.")
    with input_errors():
        splitter = StratifiedGroupKFold(FOLDS, shuffle=seed != 0, random_state=seed or None)
        for position, (kept, held_out) in enumerate(splitter.split(classes, classes, groups)):
            fold[rows[held_out]] = position
            if len(lost := np.setdiff1d(classes, classes[kept])):
                label = training.classes.tolist()[lost[0]]
                cause = f"The class {label!r} occurs in too few groups for probability=True"
                raise InputError(f"{cause}: one fold holds all of its rows. Merge or drop that class.")
    return fold


def held_out_scores(
    batch: Batch, full: Solutions, fold: Ints, settings: Settings, read: Reading
) -> tuple[Floats, int]:
    """Each variable's score under the fit without its fold, and the number of those fits that were not certified.

    Args:
        batch: The programs of all rows.
        full: Their answers, from which each fold starts. They also score the variables that are in no fold.
        fold: Each variable's fold.
        settings: The time limit is for all folds together.
        read: Gives each program's intercept, and the margin by which its scores are divided, from the multipliers.
    """
    deadline, count, uncertified = settings.deadline(), len(batch), 0
    points = batch.variables.points.cached(settings.matrix_rows)
    batch, scores = replace(batch, variables=replace(batch.variables, points=points)), np.zeros(len(fold))

    def score(chosen: Mask, alpha: Floats, w: Floats | None, b: Floats, margin: Floats) -> None:
        if chosen.any():
            owner = batch.owner[chosen]
            scores[chosen] = (_scores_of(batch, chosen, alpha, w) + b[owner]) / margin[owner]

    score(fold == NO_FOLD, full.alpha, full.w, *read(batch, full.multipliers))
    # A program with side constraints, a regularizer or a ``Convex`` constraint cannot be part of a larger batch, so its
    # folds are solved one at a time.
    is_alone = batch.variables.sides or batch.variables.term
    for some in slices(FOLDS, 1 if is_alone else tuning.BATCH_VARIABLES // len(fold)):
        kept = fold != np.arange(FOLDS)[some, None]
        folds, variables, copies = _restricted(batch, kept), np.nonzero(kept)[1], (len(kept), 1)
        start = Solutions(full.alpha[variables], np.tile(full.multipliers, copies))
        found = solve(folds, settings.until(deadline), start, carry_w=full.w is not None)
        uncertified += len(found.failures)
        alpha, w = np.zeros(kept.shape), found.solutions.w
        alpha[kept] = found.solutions.alpha
        b, margin = read(folds, found.solutions.multipliers)
        for k, own in enumerate(slices(len(folds), count)):
            score(~kept[k], alpha[k], None if w is None else w[own], b[own], margin[own])
    return scores, uncertified


def _restricted(batch: Batch, kept: Mask) -> Batch:
    """A batch with a copy of every program for each fold. ``kept`` has a row for each fold, marking its variables."""
    sizes = np.add.reduceat(kept, batch.starts[:-1], axis=1, dtype=np.intp)
    variables = batch.variables.subset(np.nonzero(kept)[1])
    folds = Batch(variables, np.append(0, np.cumsum(sizes)), np.tile(batch.d, (len(kept), 1)))
    d = folds.d
    if d.any():
        # This is ν-SVC, whose equalities make each class's α sum to d = ν × half the total weight. A fold's d shrinks
        # with that weight, and further if a class's upper bounds sum to less than it.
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
