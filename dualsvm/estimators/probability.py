"""From decision values to probabilities: Platt's sigmoid for each pair of classes, and the coupling of the pairs.

As in LIBSVM, a score f favours a pair's first class, whose probability is 1 / (1 + exp(A f + B)).
"""

import numpy as np
from scipy.special import expit

from dualsvm._util.arrays import Floats, Ints, Mask
from dualsvm.estimators.pairs import sides_of_pairs

_LEAST_PROBABILITY = 1e-7
"""LIBSVM's floor on a pair's probability. It keeps the coupling well posed, and a logarithm finite."""
_LEAST_SPREAD = 1e-9
"""Scores that spread less than this, beside a margin of 1, differ by rounding alone."""
_MOST_STEPS = 100
_MOST_HALVINGS = 40


def fit_sigmoids(scores: Floats, is_first: Mask, weight: Floats, starts: Ints) -> Floats:
    """A and B as a row for each pair, by maximum likelihood. The pairs' rows lie end to end, from ``starts``.

    A is at most zero: where held-out scores point the wrong way, as they can by chance on a few rows, the
    pair gets its base rate, and not the reverse of what the model predicts.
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
    # The loss is convex, so its slope at A = 0 says on which side the optimum lies.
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
    first = expit(-(scores * sigmoids[:, 0] + sigmoids[:, 1])).clip(
        _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY
    )
    return np.hstack([first, 1 - first]) if count == 2 else _coupled(first, count)


def _coupled(first: Floats, count: int) -> Floats:
    """The p that sums to 1 with the least Σ (rⱼᵢ pᵢ − rᵢⱼ pⱼ)², where rᵢⱼ is the probability of i against j.

    This is the second method of Wu, Lin and Weng, for all rows at once. It stops where LIBSVM's does, so that
    a model gives the same probabilities here, there and in scikit-learn.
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
