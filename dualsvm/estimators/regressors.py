"""ε-SVR and ν-SVR."""

from dataclasses import replace
from typing import Any

from sklearn.metrics import r2_score

from dualsvm._util.arrays import Floats
from dualsvm.estimators.base import BaseSVM, Constrained, lazy_for_dask, score_with
from dualsvm.estimators.declarations import RegressorMixin, View, with_parameters
from dualsvm.estimators.problems import ProblemSet
from dualsvm.estimators.record import Solved
from dualsvm.estimators.specs import MODELS
from dualsvm.problem.batch import Batch
from dualsvm.solve.result import Results


class Regressor(RegressorMixin, BaseSVM):
    """The base of a model whose task is ``"regression"``."""

    @lazy_for_dask
    def predict(self, X: Any) -> Floats:
        """The predicted target for each row."""
        return self._scores(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the target's variance that the predictions explain."""
        return score_with(r2_score, self.predict(X), y, sample_weight)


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

    def _read(self, solved: Solved, problem_set: ProblemSet, batch: Batch, found: Results) -> Solved:
        return replace(solved, epsilon=batch.solution(found.solutions, 0).half_width)
