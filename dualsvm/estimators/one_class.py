"""The one-class SVM."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from dualsvm._util.arrays import Floats, Ints
from dualsvm.errors import warn_caller
from dualsvm.estimators.base import BaseSVM, lazy_for_dask
from dualsvm.estimators.decision import score_resolution
from dualsvm.estimators.declarations import OutlierMixin, with_parameters
from dualsvm.estimators.problems import ProblemSet
from dualsvm.estimators.record import Solved
from dualsvm.estimators.specs import MODELS
from dualsvm.problem.batch import Batch
from dualsvm.solve.distance import is_zero_weight, weight_norm
from dualsvm.solve.result import Results

ON_BOUNDARY = 1e-11
"""A score this close to the offset, relative to its size, is the offset.

An exact fit puts its free support vectors right on the boundary, and rounding must not decide their side.
"""


@with_parameters
class OneClassSVM(OutlierMixin, BaseSVM):
    """Novelty detection. See ``SVC`` for what differs from scikit-learn. A row on the boundary is an inlier.

    Attributes:
        nu: A bound on the share of outliers from above, and on the share of support vectors from below.
    """

    spec = MODELS["one-class"]

    nu: float = 0.5

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit and certify. ``y`` is only there for pipelines."""
        return self._fit(X, None, sample_weight)

    def _read(self, solved: Solved, problem_set: ProblemSet, batch: Batch, found: Results) -> Solved:
        program, result = batch.variables, found.result(batch, 0)
        solution, points = result.solution, np.flatnonzero(result.solution.alpha)
        norms, rho = program.points.diagonal[points], abs(float(solved.b[0]))
        # The objective is ½‖w‖², so a w of zero shows in it without another pass over the kernel.
        norm = (
            np.sqrt(2 * abs(result.certificate.dual))
            if solution.w is None
            else weight_norm(program, solution)
        )
        if result.certificate.certified and is_zero_weight(program, solution, norm):
            warn_caller(
                "w is zero, so the model is constant and calls every row an inlier. A one-class SVM separates the "
                "rows from the origin of the kernel's feature space, and these rows surround it, as centred data "
                "does with a linear kernel. Use kernel='rbf', or move the data away from the origin."
            )
            w, size = (
                None if solved.w is None else np.zeros_like(solved.w),
                solution.alpha.sum() * norms.max(),
            )
            return replace(solved, w=w, b=np.zeros(1), resolution=score_resolution(size))
        is_free = (solution.alpha > 0) & (solution.alpha < program.u)
        if result.refined and (share := np.average(is_free, weights=program.u)) > 0.5:
            warn_caller(
                f"{share:.0%} of the training rows lie on the boundary. The model follows single rows, and may "
                "flag far more new ones than nu. Lower gamma, or raise nu."
            )
        if program.points.shift or program.points.offsets is not None:
            # The model predicts with the kernel as it was given, and not with the one that was solved.
            norms = norms - program.points.shift
            norms += 0.0 if program.points.offsets is None else 2 * program.points.offsets[points]
        outliers = _within_share(solution.alpha[points], program.u[points], float(program.d[0]))
        return replace(
            solved, resolution=score_resolution(rho / 16), outliers=outliers, outlier_norms=norms[outliers]
        )

    @property
    def offset_(self) -> Floats:
        """ρ, such that ``decision_function = score_samples − offset_``."""
        return np.asarray(-self.intercept_)

    @lazy_for_dask
    def decision_function(self, X: Any) -> Floats:
        """Positive inside the boundary, and negative outside."""
        scores = self._scores(X)[:, 0]
        return np.where(np.abs(scores) <= ON_BOUNDARY * np.abs(self.offset_), 0.0, scores)

    @lazy_for_dask
    def score_samples(self, X: Any) -> Floats:
        """⟨w, φ(x)⟩ for each row."""
        return self.decision_function(X) + self.offset_

    @lazy_for_dask
    def predict(self, X: Any) -> Ints:
        """+1 for an inlier and −1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)


def _within_share(alpha: Floats, weight: Floats, allowed: float) -> Ints:
    """The support vectors with the greatest α ÷ weight, for as long as their total weight is within ``allowed``.

    Rows with equal ratios, such as copies of one row, are taken all or none, so the order of the rows has no say.
    Rows outside the boundary have α = weight, so they come first, and they always fit because Σ α = ``allowed``.
    """
    order = np.argsort(-alpha / weight)
    ratio, total = (alpha / weight)[order], np.cumsum(weight[order])
    ends_tie = np.append(ratio[1:] < ratio[:-1] * (1 - 1e-7), True)
    count = np.flatnonzero(ends_tie & (total <= allowed * (1 + 1e-9))).max(initial=-1) + 1
    return np.sort(order[:count])
