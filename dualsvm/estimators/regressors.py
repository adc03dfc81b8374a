"""ε-SVR and ν-SVR."""

from dataclasses import replace
from typing import Any

from dualsvm._util.arrays import Floats
from dualsvm.estimators.base import BaseSVM, Constrained, score_with, takes_dask
from dualsvm.estimators.declarations import RegressorMixin, View, public, with_parameters
from dualsvm.estimators.fitting import Fit
from dualsvm.estimators.record import Solved
from dualsvm.estimators.specs import MODELS


class Regressor(RegressorMixin, BaseSVM):
    """The base of a model whose task is ``"regression"``."""

    @takes_dask
    def predict(self, X: Any) -> Floats:
        """The predicted target of each row.

        Args:
            X: The rows, in any form that ``fit`` takes. With ``kernel="precomputed"``, their kernel against the
                training rows.

        Returns:
            An array of shape (n_samples,).
        """
        return self._scores(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of ``predict(X)`` against ``y``, with each row counted by its ``sample_weight``."""
        return score_with("r2_score", self.predict(X), y, sample_weight)


@public
@with_parameters
class SVR(Regressor, Constrained):
    """ε-support vector regression. See ``SVC`` for what differs from scikit-learn.

    ``alpha_[0]`` belongs to the rows above the tube, and ``alpha_[1]`` to those below it.

    Attributes:
        C: The cost of an error outside the tube. With ``inf``, every target must lie within it.
        epsilon: Half of the tube's width.
    """

    spec = MODELS["svr"]

    C: float = 1.0
    epsilon: float = 0.1


@public
@with_parameters
class NuSVR(Regressor):
    """ν-support vector regression. See ``SVC`` for what differs from scikit-learn.

    Attributes:
        nu: A bound on the share of rows outside the tube from above, and of support vectors from below.
        C: The cost of an error outside the tube. It must be finite.
        epsilon_: Half of the tube's width, which the fit chose.
    """

    spec = MODELS["nu-svr"]

    nu: float = 0.5
    C: float = 1.0

    epsilon_ = View[float]("record_")

    def _read(self, fit: Fit) -> Solved:
        return replace(fit.solved, epsilon=fit.batch.solution(fit.results.solutions, 0).half_width)
