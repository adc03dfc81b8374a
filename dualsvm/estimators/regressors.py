"""ε-SVR and ν-SVR."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from dualsvm.arrays import Floats
from dualsvm.errors import InputError
from dualsvm.estimators.base import BaseSVM, Fitted
from dualsvm.estimators.lazy import lazy_for_dask, score_with
from dualsvm.estimators.training import Training
from dualsvm.problem.certificate import DEFAULT_TOL
from dualsvm.problem.points import Points
from dualsvm.problem.program import Program
from dualsvm.specs import MODELS


class _Regressor(RegressorMixin, BaseSVM):  # type: ignore[misc]
    @lazy_for_dask
    def predict(self, X: Any) -> Floats:
        """The predicted target for each row."""
        return self._scores(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the target's variance that the predictions explain."""
        return score_with(r2_score, self.predict(X), y, sample_weight)


class SVR(_Regressor):
    """ε-support vector regression. See ``SVC`` for what differs from scikit-learn.

    ``alpha_[0]`` belongs to the rows above the tube, and ``alpha_[1]`` to those below it.

    Args:
        C: The cost of an error outside the tube. With ``inf``, every target must lie within it.
        epsilon: Half of the tube's width.
    """

    spec = MODELS["svr"]
    __metadata_request__fit: ClassVar = {"sensitive": True}

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        fit_intercept: bool = True,
        constraints: Any = None,
        shrinking: bool = True,
        tol: float = DEFAULT_TOL,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        backend: str = "auto",
        backend_options: Mapping[str, Any] | None = None,
        time_limit: float | None = None,
        indefinite: str = "error",
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, sensitive: Any = None) -> Self:
        """Fit and certify. ``sensitive`` flags the rows of one group, for a ``Parity`` constraint."""
        return self._fit(X, y, sample_weight, sensitive)


class NuSVR(_Regressor):
    """ν-support vector regression. See ``SVC`` for what differs from scikit-learn.

    Args:
        nu: A bound on the share of rows outside the tube from above, and of support vectors from below.
        C: The cost of an error outside the tube. It must be finite.

    Attributes:
        epsilon_: Half of the tube's width, which the fit chose.
    """

    spec = MODELS["nu-svr"]

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = DEFAULT_TOL,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        backend: str = "auto",
        backend_options: Mapping[str, Any] | None = None,
        time_limit: float | None = None,
        indefinite: str = "error",
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit and certify."""
        return self._fit(X, y, sample_weight)

    def _program(self, points: Points, y: Floats, weight: Floats) -> Program:
        if math.isinf(self.C):
            raise InputError("NuSVR needs a finite C, since its α must sum to C × nu × the number of rows.")
        return super()._program(points, y, weight)

    def _store_coefficients(self, training: Training, fitted: list[Fitted]) -> None:
        super()._store_coefficients(training, fitted)
        self.epsilon_ = fitted[0].half_width
