"""C-SVC and ν-SVC."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from dualsvm.arrays import Floats, Ints
from dualsvm.errors import InfeasibleError, InputError
from dualsvm.estimators.base import Fitted
from dualsvm.estimators.one_vs_one import OneVsOne
from dualsvm.estimators.problems import Problem
from dualsvm.problem.certificate import DEFAULT_TOL, MOST_ROUNDING
from dualsvm.problem.program import Program
from dualsvm.solve.distance import is_zero_weight, weight_norm
from dualsvm.solve.result import Result
from dualsvm.specs import MODELS


class SVC(OneVsOne):
    """C-support vector classification, with a certificate of optimality.

    It takes the parameters of ``sklearn.svm.SVC`` except ``probability``, and has its attributes. Only what
    differs is listed here.

    Args:
        C: The cost of a margin error. ``inf`` asks for a hard margin.
        tol: The relative duality gap that the fit must prove. If it cannot, it warns.
        backend: ``"auto"``, or a name from ``available_backends()``. A named backend is never swapped.
        backend_options: Raw options for the named backend, or ``{backend: options}``.
        time_limit: Seconds, after which the best point so far is returned with a warning.
        max_iter: A limit on the backend's iterations for each problem, or -1.
        cache_size: Megabytes for entries of the kernel matrix.
        indefinite: ``"shift"`` raises the diagonal of an indefinite kernel instead of refusing it.
        fit_intercept: With False, b is zero and the dual has no equality.
        constraints: A list of ``Bounds``, ``Linear`` and ``Parity`` from ``dualsvm.constraints``.
        n_jobs: How many class pairs joblib solves at once.
        random_state: Chooses where the block loop starts. The canonical answer does not depend on it.

    Attributes:
        alpha_: The canonical α.
        backend_: The backend that gave the answer; the most frequent one, if class pairs differ.
        attempts_: Every backend that was tried, and why it was passed over.
        certificate_: The proof of optimality: the worst of ``certificates_``, which has one for each pair.
        unrefined_: None if the answer is the canonical optimum, and otherwise why it is not.
        shadow_prices_: For each constraint, how much the objective falls per unit that it is relaxed.
    """

    spec = MODELS["svc"]
    __metadata_request__fit: ClassVar = {"sensitive": True}

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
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


class NuSVC(OneVsOne):
    """ν-support vector classification. See ``SVC`` for what differs from scikit-learn.

    As in scikit-learn, ``coef_``, ``dual_coef_`` and ``intercept_`` are divided by the margin ρ. ``alpha_`` and
    the certificate belong to the program before that division.

    Args:
        nu: A bound on the share of margin errors from above, and on the share of support vectors from below.
    """

    spec = MODELS["nu-svc"]

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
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

    def _targets_and_weights(self, y: Any, row_weight: Floats) -> tuple[Ints, Floats]:
        """One ν has to serve pairs of different balance. It is an error only if the data lets it serve none."""
        y, weight = super()._targets_and_weights(y, row_weight)
        by_rows, by_all = (_largest_nu(np.bincount(y[y >= 0], each[y >= 0])) for each in (row_weight, weight))
        nu = self.nu * (1 - 1e-12)
        if nu > max(by_rows.max(), by_all.max()):
            raise InfeasibleError(
                f"The specified nu is infeasible: nu={self.nu:g} is above {by_all.max():.6g}, twice the smaller "
                "class's share of the weight. Lower nu, or use class_weight='balanced'."
            )
        if nu > by_all.min():
            warnings.warn(
                f"nu={self.nu:g} is infeasible for {np.count_nonzero(nu > by_all)} of {len(by_all)} class pairs, "
                f"which get their largest feasible nu. All can take nu={by_all.min():.6g} or less.",
                stacklevel=5,
            )
        return y, weight

    def _read(self, problem: Problem, result: Result) -> Fitted:
        solution, fitted = result.solution, super()._read(problem, result)
        rho = -solution.half_width
        if not result.at_limit and (rho <= 0 or _margin_is_rounding(problem.program, result)):
            raise InputError(
                f"nu is too small for this data: at nu={self.nu:g} the classes {problem.classes} overlap so much "
                "that the margin is zero or lost in rounding, and w would be noise. Raise nu, or use SVC."
            )
        rho = rho if rho > 0 else 1.0  # A fit that was cut short may have no margin yet.
        # Past a pair's largest feasible ν, the primal widens the margin over the lighter class without end.
        # Any such width is optimal at the largest ν, so it is widened in proportion to the excess.
        program = problem.program
        excess = self.nu * program.u.sum() / (2 * program.d[0])
        wider = rho * excess if excess > 1 + 1e-12 else rho
        b = fitted.b + (wider - rho) * float(np.sign(program.sign @ program.u))
        w = None if fitted.w is None else np.asarray(fitted.w / wider)
        return replace(fitted, coefficients=fitted.coefficients / wider, w=w, b=b / wider)


def _margin_is_rounding(program: Program, result: Result) -> bool:
    """Whether ½‖w‖², which is ν-SVC's whole objective, is too near zero to be proven."""
    certificate = result.certificate
    if not certificate.certified and certificate.rounding > MOST_ROUNDING * abs(certificate.dual):
        return True
    return is_zero_weight(program, result.solution, weight_norm(program, result.solution))


def _largest_nu(totals: Any) -> Floats:
    """For each pair of classes with these total weights, twice the smaller one's share."""
    first, second = (totals[side] for side in np.triu_indices(len(totals), 1))
    return np.asarray(2 * np.minimum(first, second) / (first + second))
