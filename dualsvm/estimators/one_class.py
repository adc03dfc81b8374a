"""The one-class SVM."""

from typing import Any, Self

import numpy as np

from dualsvm._util.arrays import Floats, Ints
from dualsvm.errors import warn_caller
from dualsvm.estimators.base import BaseSVM, lazy_for_dask
from dualsvm.estimators.declarations import OutlierMixin, with_parameters
from dualsvm.estimators.problems import ProblemSet
from dualsvm.estimators.record import Solved
from dualsvm.estimators.specs import MODELS
from dualsvm.problem.batch import Batch
from dualsvm.problem.program import Program
from dualsvm.solve.distance import is_zero_weight, weight_norm
from dualsvm.solve.result import Result, Results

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
        result = found.result(batch, 0)
        if result.certificate.certified and (flaw := _flaw(batch.variables, result)):
            warn_caller(flaw)
        return solved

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


def _flaw(program: Program, result: Result) -> str | None:
    """Why this optimum is of no use for finding outliers, if it is not."""
    solution = result.solution
    # The objective is ½‖w‖², so a w of zero shows in it without another pass over the kernel.
    norm = np.sqrt(2 * abs(result.certificate.dual)) if solution.w is None else weight_norm(program, solution)
    if is_zero_weight(program, solution, norm):
        return (
            "w is zero, so the decision values are only rounding error. A one-class SVM separates the rows from "
            "the origin of the kernel's feature space, and these rows surround it, as centred data does with a "
            "linear kernel. Use kernel='rbf', or move the data away from the origin."
        )
    share = np.average((solution.alpha > 0) & (solution.alpha < program.u), weights=program.u)
    if result.refined and share > 0.5:
        return (
            f"{share:.0%} of the training rows lie on the boundary, where they count as inliers. The model "
            "follows single rows, and may flag fewer of them than nu and far more new ones. "
            "Lower gamma, or raise nu."
        )
    return None
