"""One program on one case, in a process of its own, so that its memory is its own and it can be cut off."""

import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cases import Case
from sklearn.model_selection import GridSearchCV

PREDICTED_ROWS = (1, 10_000)
GRID = {"C": [0.1, 1, 10, 100], "gamma": [0.001, 0.01, 0.1]}

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["cases", "dualsvm.comparison.auditing", "sklearn.svm", "sklearnex.svm"])


@dataclass(frozen=True)
class Measure:
    """``seconds`` is the cap if ``capped``, and the other figures are then unknown."""

    seconds: float
    megabytes: float = np.nan
    gap: float = np.nan
    predict_seconds: tuple[float, ...] = ()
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
    return getattr(svm, case.model)(**parameters)


def best_time(work: Callable[[], object], patience: float = 2.0) -> float:
    """The least of up to 25 runs, stopping once they have taken ``patience`` seconds."""
    times: list[float] = []
    while len(times) < 25 and sum(times) < patience:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def measure(program: str, case: Case, data: tuple[Any, Any], cap: float, job: str = "fit") -> Measure:
    """``job`` is ``fit``, ``predict`` to time both, or ``search`` for a grid search in place of the fit."""
    ours, theirs = _PROCESSES.Pipe()
    process = _PROCESSES.Process(target=_child, args=(theirs, program, case, *data, job), daemon=True)
    process.start()
    theirs.close()
    try:
        ours.recv()  # The clock starts.
        if not ours.poll(cap):
            return Measure(cap, capped=True)
        ours.recv()
        return ours.recv()
    finally:
        process.kill()


def _child(pipe: Any, program: str, case: Case, X: Any, y: Any, job: str) -> None:
    warnings.simplefilter("ignore")  # A fit that fell short shows in its gap.
    model = estimator(program, case)
    sample = np.random.default_rng(0).permutation(len(y))[:200]
    model.fit(X[sample], y[sample])  # This finishes the imports.
    timed = GridSearchCV(model, GRID) if job == "search" else model
    pipe.send(None)
    seconds = best_time(lambda: timed.fit(X, y), 0.5 if job != "search" and len(y) < 5000 else 2.0)
    pipe.send(None)
    megabytes, predicting = _peak_megabytes(), []
    for count in PREDICTED_ROWS if job == "predict" else ():
        rows = X[np.arange(count) % len(X)]
        predicting.append(best_time(lambda rows=rows: model.predict(rows), 0.1))
    gap = np.nan if job == "search" else _true_gap(program, case, model, X, y)
    pipe.send(Measure(seconds, megabytes, gap, tuple(predicting)))


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def _true_gap(program: str, case: Case, model: Any, X: Any, y: Any) -> float:
    """The relative duality gap of the fitted model, by dualsvm's certificate."""
    import dualsvm

    if program == "dualsvm":
        return model.certificate_.gap
    if len(getattr(model, "classes_", ())) > 12:  # An audit solves every pair again.
        return np.nan
    if len(y) > 20_000:
        return np.nan
    own = estimator("dualsvm", replace(case, backend="auto"))
    if program == "textbook":
        return dualsvm.audit(own, X, y, alpha=model.alpha, b=model.b).gap
    if program == "oneDAL":
        return np.nan
    return dualsvm.audit(model, X, y).gap


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def ratio(value: float, at_least: bool = False) -> str:
    return ("≥ " if at_least else "") + (f"{value:.0f}×" if value >= 10 else f"{value:.2g}×")
