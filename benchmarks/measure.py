"""One program on one case, in a process of its own, so that its memory is its own and it can be cut off."""

import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cases import Case


@dataclass(frozen=True)
class Measure:
    """``seconds`` is the cap if ``capped``, and the other figures are then unknown."""

    seconds: float
    megabytes: float = np.nan
    gap: float = np.nan
    data_megabytes: float = np.nan
    predict_seconds: float = np.nan
    capped: bool = False


class Textbook:
    """The dual as it is usually written by hand: the whole Gram matrix, at the solver's default settings."""

    def __init__(self, case: Case) -> None:
        self.case = case

    def fit(self, X: Any, y: Any) -> "Textbook":
        import cvxpy as cp
        from sklearn.metrics.pairwise import pairwise_kernels

        K = pairwise_kernels(X, metric=self.case.kernel, filter_params=True, gamma=1 / (X.shape[1] * X.var()))
        sign, alpha = 2.0 * y - 1, cp.Variable(len(y))
        equality = sign @ alpha == 0
        objective = cp.quad_form(alpha, cp.psd_wrap(np.outer(sign, sign) * K)) / 2 - cp.sum(alpha)
        cp.Problem(cp.Minimize(objective), [equality, alpha >= 0, alpha <= self.case.C]).solve(
            self.case.backend.upper()
        )
        self.alpha, self.b = alpha.value, float(equality.dual_value)
        return self


def estimator(program: str, case: Case) -> Any:
    parameters = {"kernel": case.kernel} | ({} if case.model in ("NuSVC", "OneClassSVM") else {"C": case.C})
    if program == "dualsvm":
        import dualsvm

        return getattr(dualsvm, case.model)(backend=case.backend, **parameters)
    if program == "textbook":
        return Textbook(case)
    if program == "oneDAL":
        from sklearnex import svm
    else:
        from sklearn import svm
    if program == "LinearSVC":
        return svm.LinearSVC(C=case.C, loss="hinge")
    return getattr(svm, case.model)(cache_size=2000, **parameters)


def best_time(work: Callable[[], object]) -> float:
    """The least of up to five runs, stopping once they have taken four seconds."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 4:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def measure(program: str, case: Case, folder: Path | None, cap: float, predict: bool = False) -> Measure:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_child, args=(theirs, program, case, folder, predict), daemon=True)
    process.start()
    theirs.close()
    try:
        ours.recv()  # The data is loaded, and the clock starts.
        if not ours.poll(cap):
            return Measure(cap, capped=True)
        ours.recv()
        return ours.recv()
    finally:
        process.kill()


def _child(pipe: Any, program: str, case: Case, folder: Path | None, predict: bool) -> None:
    warnings.simplefilter("ignore")  # A fit that fell short shows in its gap.
    X, y = case.load(folder)
    model = estimator(program, case)
    # Imports and compiled code are loaded on a sample that is large enough to take the same route.
    sample = np.random.default_rng(0).permutation(len(y))[
        : 10_500 if program == "dualsvm" and case.backend == "auto" else 200
    ]
    model.fit(X[sample], y[sample])
    pipe.send(None)
    seconds = best_time(lambda: model.fit(X, y))
    pipe.send(None)
    megabytes = _peak_megabytes()
    predict_seconds = best_time(lambda: model.predict(X[:5000])) if predict else np.nan
    size = (X.data.nbytes * 1.5 if hasattr(X, "nnz") else X.nbytes) / 1e6
    pipe.send(Measure(seconds, megabytes, _true_gap(program, case, model, X, y), size, predict_seconds))


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def _true_gap(program: str, case: Case, model: Any, X: Any, y: Any) -> float:
    """The relative duality gap of the fitted model, by dualsvm's certificate."""
    import dualsvm

    if program == "dualsvm":
        return model.certificate_.gap
    if program == "textbook":
        return dualsvm.audit(
            estimator("dualsvm", Case(case.data, case.kernel, case.C)), X, y, alpha=model.alpha, b=model.b
        ).gap
    if program == "LinearSVC":  # It keeps no α, so its primal value is set against the optimum.
        hinge = np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0).sum()
        return 1 - estimator("dualsvm", case).fit(X, y).certificate_.dual / (
            (model.coef_**2).sum() / 2 + case.C * hinge
        )
    if program == "oneDAL" and len(model.classes_) == 2:  # It lists the classes' vectors in another order.
        alpha = np.bincount(model.support_, np.abs(model.dual_coef_[0]), len(y))
        return dualsvm.audit(estimator("dualsvm", case), X, y, alpha=alpha, b=model.intercept_[0]).gap
    return dualsvm.audit(model, X, y).gap
