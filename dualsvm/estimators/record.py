"""What is known of how a model was fitted, and the way from its solved problems to the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy import sparse

from dualsvm._util.arrays import EPS, Floats, Ints, Matrix
from dualsvm.estimators.decision import DecisionFunction, score_resolution
from dualsvm.estimators.pairs import reported_sign, sides_of_pairs
from dualsvm.estimators.problems import Problem
from dualsvm.estimators.training import Training
from dualsvm.problem.batch import Batch, Solutions
from dualsvm.problem.certificate import Certificate, Certificates
from dualsvm.solve.result import Attempt, Results

_FEW_WEIGHTS = 2**20
"""A linear model always keeps this many entries of w (8 MB), or as many as its training data has."""


@dataclass(frozen=True, eq=False)
class FitRecord:
    """The attributes of a fit that predicting does not need. Each has the name of the estimator's view of it.

    Attributes:
        alpha: A sparse matrix with a row for each problem, or two for regression.
        certificates: Any sequence, so that it may make each problem's certificate only when it is asked for.
        epsilon: For a regression that chooses its tube, half of the width.
    """

    alpha: Matrix
    certificates: Sequence[Certificate]
    backend: str
    attempts: Sequence[Attempt]
    n_iter: Any
    unrefined: str | None
    shadow_prices: list[Any]
    shape_fit: tuple[int, ...]
    class_weight: Floats | None = None
    epsilon: float | None = None

    @cached_property
    def certificate(self) -> Certificate:
        if isinstance(self.certificates, Certificates):
            return self.certificates[self.certificates.worst]
        return max(self.certificates, key=lambda certificate: certificate.badness)

    @property
    def fit_status(self) -> int:
        return int(not self.certificate.certified)


def from_fields(values: Mapping[str, Any]) -> tuple[DecisionFunction, FitRecord | None]:
    """Both values from stored fields. A model that was not fitted here has no record."""

    def built(kind: Any) -> Any:
        return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})

    return built(DecisionFunction), built(FitRecord) if "certificates" in values else None


@dataclass(frozen=True)
class Solved:
    """What is kept of some solved problems, in the programs' signs.

    The first three arrays hold the problems' support vectors end to end, and the other fields have an entry for
    each problem. Only a single problem has more than one row of ``alpha``, side constraints or an ``epsilon``.

    Attributes:
        support: The support vectors' rows.
        sizes: How many each problem has.
        sigmoids: As ``DecisionFunction`` has them.
        unproven_folds: How many of the held-out fits behind the sigmoids were not certified.
    """

    support: Ints
    alpha: Floats
    coefficients: Floats
    sizes: Ints
    w: Floats | None
    b: Floats
    shadow_prices: list[Floats]
    certificates: Sequence[Certificate]
    backends: list[str]
    attempts: list[tuple[Attempt, ...]]
    iterations: Ints
    unrefined: list[str | None]
    at_limit: bool
    epsilon: float | None = None
    sigmoids: Floats | None = None
    unproven_folds: int = 0
    resolution: float = 0.0
    outliers: Ints | None = None
    outlier_norms: Floats | None = None

    @classmethod
    def of(cls, batch: Batch, problem: Problem, found: Results) -> Self:
        solutions, prices = found.solutions, []
        is_classifier = problem.classes is not None or len(batch) > 1
        if len(batch) == 1:
            solution = batch.solution(solutions, 0)
            alpha, coefficients = problem.row_alpha(solution), problem.coefficients(solution)
            used = np.flatnonzero(alpha.any(axis=0) | (coefficients != 0))
            support, sizes = problem.rows[used], np.array([len(used)])
            prices = problem.sides.shadow_prices(solution.alpha) if problem.sides else []
        else:
            alpha, coefficients = solutions.alpha[None], batch.variables.sign * solutions.alpha
            used = np.flatnonzero(solutions.alpha)
            support = problem.rows[batch.variables.point[used]]
            sizes = np.diff(np.searchsorted(used, batch.starts))
        b = solutions.multipliers.sum(axis=1) / max(batch.d.shape[1], 1)
        if problem.offsets is not None and len(batch) == 1:
            b = np.array([problem.reported(solution).b])
        elif problem.offsets is not None:
            b -= batch.sum(coefficients * problem.offsets[batch.variables.point])
        w, b = batch.variables.split_intercept(_without_noise(batch, solutions), b)
        size = batch.sum(solutions.alpha).max() * np.abs(batch.variables.points.diagonal).max()
        resolution = score_resolution(min(size, 1.0), np.abs(b).max())
        return cls(
            support=support,
            alpha=alpha[:, used],
            coefficients=coefficients[used],
            sizes=sizes,
            w=w,
            b=b,
            shadow_prices=prices,
            certificates=found.certificates,
            backends=found.backends,
            attempts=found.attempts,
            iterations=found.iterations,
            unrefined=found.unrefined,
            at_limit=bool(found.at_limit.any()),
            resolution=resolution if is_classifier else 0.0,
        )


def _without_noise(batch: Batch, solutions: Solutions) -> Floats | None:
    """w, with exactly 0 for each weight that is only the rounding error of Σ αᵢ yᵢ xᵢ and moves no score.

    Otherwise feature selection would rank that noise, and a constant model would not be seen to be one.
    """
    w, linear = solutions.w, batch.variables.linear
    if w is None or linear is None:
        return w
    low, high = linear.range
    reach = np.maximum(-low, high)
    # A ν model's p sets no scale for the scores, but its multipliers do.
    scale = batch.scale_summary.score_scale or np.abs(solutions.multipliers).max(initial=0)
    problem, column = np.nonzero((np.abs(w) * reach <= 1e-12 * scale) & (w != 0))
    if len(column):
        is_noise = (
            np.abs(w[problem, column]) <= 1e4 * EPS * batch.sum(solutions.alpha)[problem] * reach[column]
        )
        w = w.copy()
        w[problem[is_noise], column[is_noise]] = 0.0
    return w


def keeps_w(training: Training) -> bool:
    """Whether a linear model keeps w for every problem. All pairs' can far outweigh the data."""
    problems = len(training.parts)
    return training.kernel.is_linear and (
        problems == 1
        or training.against_rest
        or problems * training.X.shape[1] <= max(_FEW_WEIGHTS, training.X.size)
    )


def assembled(
    training: Training, solved: list[Solved], only_w: bool = False
) -> tuple[DecisionFunction, FitRecord]:
    """The model whose problems, in the order of ``training.parts``, have these answers.

    With ``only_w``, it keeps no support vectors and no coefficients for them.
    """

    def joined(name: str) -> Any:
        if len(solved) == 1:
            return getattr(solved[0], name)
        values = [getattr(each, name) for each in solved]
        return np.concatenate(values) if isinstance(values[0], np.ndarray) else list(chain(*values))

    rows, sizes = joined("support"), joined("sizes")
    iterations = np.minimum(np.maximum(joined("iterations"), 1), 2**31 - 1).astype(np.int32)
    prices = zip(*(each.shadow_prices for each in solved), strict=True)
    backends = joined("backends")
    record = FitRecord(
        alpha=_alpha(solved, rows, sizes, training.X.shape[0]),
        certificates=joined("certificates"),
        backend=max(dict.fromkeys(backends), key=backends.count),
        attempts=list(chain.from_iterable(joined("attempts"))),
        n_iter=iterations.item() if training.classes is None else iterations,
        unrefined=next(filter(None, joined("unrefined")), None),
        shadow_prices=[each[0][()] if len(each) == 1 else np.array(each) for each in prices],
        shape_fit=training.X.shape,
        class_weight=training.class_weight,
        epsilon=solved[0].epsilon,
    )
    # Adding zero keeps the sign from making −0.
    sign, kernel = reported_sign(len(sizes)), training.kernel
    if only_w:
        support: Ints = np.flatnonzero(np.bincount(rows)).astype(np.int32)
        groups = np.zeros_like(support) if training.classes is None else training.y[support]
        n_support: Ints = np.bincount(
            groups, minlength=1 if training.classes is None else len(training.classes)
        )
        return DecisionFunction(
            kernel,
            intercept=sign * joined("b") + 0.0,
            dual_coef=np.empty((0, 0)),
            n_support=n_support.astype(np.int32),
            support_vectors=None,
            support=support,
            coef=sign * joined("w") + 0.0,
            classes=training.classes,
            resolution=max(each.resolution for each in solved),
        ), record
    support, n_support, dual_coef = _layout(training, rows, sizes, sign * joined("coefficients"))
    decision = DecisionFunction(
        kernel,
        sign * joined("b") + 0.0,
        dual_coef,
        n_support.astype(np.int32),
        np.empty((0, 0)) if kernel.is_precomputed else training.X[support],
        support,
        classes=training.classes,
        sparse=sparse.issparse(training.X) and kernel.reads_features,
        sigmoids=None if solved[0].sigmoids is None else joined("sigmoids"),
        resolution=max(each.resolution for each in solved),
        outliers=solved[0].outliers,
        outlier_norms=solved[0].outlier_norms,
    )
    if not (own := [each.w for each in solved if each.w is not None]):
        return decision, record
    coef: Any = np.empty((len(sizes), training.X.shape[1])) if len(own) == len(solved) else decision.weights
    coef[np.repeat([each.w is not None for each in solved], [len(each.b) for each in solved])] = (
        sign * np.vstack(own) + 0.0
    )
    return replace(decision, coef=coef), record


def _layout(training: Training, rows: Ints, sizes: Ints, coefficients: Floats) -> tuple[Ints, Ints, Floats]:
    """The support, its size in each class and ``dual_coef``, from the problems' rows and coefficients end to end."""
    if training.classes is None:
        return rows.astype(np.int32), sizes, coefficients[None, :]
    # Masks and narrow indices, since on a cluster the client may hold millions of support vectors.
    count, is_support = len(training.classes), np.zeros(len(training.y), dtype=bool)
    is_support[rows] = True
    support, column = np.flatnonzero(is_support).astype(np.int32), np.empty(len(training.y), dtype=np.int32)
    support = support[np.argsort(training.y[support], kind="stable")]
    column[support] = np.arange(len(support), dtype=np.int32)
    first, second = (np.repeat(side, sizes) for side in sides_of_pairs(count))
    dual_coef = np.zeros((count - 1, len(support)))
    dual_coef[np.where(training.y[rows] == first, second - 1, first), column[rows]] = coefficients
    return support, np.bincount(training.y[support], minlength=count), dual_coef


def _alpha(solved: list[Solved], rows: Ints, sizes: Ints, count: int) -> Matrix:
    copies = len(solved[0].alpha)
    values = np.concatenate([each.alpha.ravel() for each in solved])
    index = np.int32 if max(len(values), count) < 2**31 else np.int64
    starts = np.zeros(copies * len(sizes) + 1, index)
    np.cumsum(sizes.repeat(copies), out=starts[1:])
    return sparse.csr_array(
        (values, np.concatenate([rows] * copies, dtype=index), starts), (len(starts) - 1, count)
    )
