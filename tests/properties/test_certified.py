"""A fit that says "certified" has a gap within ``tol``, by a judge that shares no code with the certificate.

``DUALSVM_CASES=5000`` tries more cases. A case depends on its number alone.
"""

import os
import warnings
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pytest
from properties.judge import judge
from scipy import sparse

from dualsvm import SVC, SVR, DualSVMError, NuSVC, NuSVR, OneClassSVM
from dualsvm.solve.refine.active_set import GaveUp

MODELS = [SVC, SVR, NuSVC, NuSVR, OneClassSVM]
FORMS = ["dense", "float32", "sparse", "precomputed", "float32 precomputed"]
OUTLIERS = ["none", "target", "weight", "column"]
PATHS = [
    "whole",
    "unrefined",
    "working sets",
    "dask",
    "unrefined working sets",
    "small cache",
    "unrefined dask",
]
HARD = (2043, 4243)
"""A far column beside α just off its bounds, and a far weight on a ν-SVR with no tube."""


class Case(NamedTuple):
    model: Any
    X: Any
    y: Any
    weight: Any
    far: int | None
    form: str
    outlier: str
    path: str


def case(number):
    random, path = np.random.default_rng(number), PATHS[number % len(PATHS)]
    on_dask = "dask" in path
    kind = MODELS[number % (2 if on_dask else len(MODELS))]
    form, outlier = str(random.choice(FORMS[:3] if on_dask else FORMS)), str(random.choice(OUTLIERS))
    kernel = "linear" if on_dask else str(random.choice(["linear", "rbf", "poly"]))
    # An 8 MB cache, the least there is, holds 1,024 rows.
    count = 1100 if path == "small cache" else int(random.integers(20, 120))
    X, far = random.normal(size=(count, random.integers(2, 7))), None
    y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * random.normal(size=count)
    weight = random.choice([0, 0.5, 1, 1, 3], count) if random.random() < 0.5 else np.ones(count)
    if kind in (SVC, NuSVC):
        y = np.digitize(y, np.quantile(y, [0.5] if random.random() < 0.7 else [1 / 3, 2 / 3]))
    if kind is OneClassSVM:
        X += 2
    if form == "sparse":
        X[:, 2:] *= random.random(X[:, 2:].shape) < 0.3
    if outlier == "target" and kind in (SVR, NuSVR):
        far, y[0], weight[0] = 0, random.choice([-1, 1]) * 10 ** random.uniform(3, 11), 1.0
    elif outlier == "weight" and kind is not NuSVC:  # No ν would be feasible.
        far, weight[0] = 0, 10 ** random.uniform(3, 9)
    elif outlier == "column" and kernel != "poly":
        X[:, -1] *= 10 ** random.uniform(2, 8 if "precomputed" not in form else 3)
    else:
        outlier = "none"

    gamma = 10 ** random.uniform(-1.5, 0)
    if "precomputed" in form:
        X = X.astype(np.float32) if "float32" in form else X
        X, norms = X @ X.T, (X * X).sum(axis=1)
        X = (
            np.exp(-gamma * np.maximum(norms + norms[:, None] - 2 * X, 0))
            if kernel == "rbf" and outlier != "column"
            else X
        )
        kernel = "precomputed"
    X = X.astype(np.float32) if "float32" in form else sparse.csr_array(X) if form == "sparse" else X
    drawn = {
        "C": 10 ** random.uniform(-2, 2),
        "nu": random.uniform(0.5, 0.7) if kind is NuSVC else random.uniform(0.1, 0.8),
        "epsilon": random.choice([0, 0.1, 0.5]),
        "fit_intercept": bool(random.random() < 0.8),
        "decision_function_shape": "ovo",
        "tol": random.choice([1e-6, 1e-4]),
    }
    if path == "small cache":
        drawn["cache_size"] = 1
    if "working sets" in path and find_spec("dualsvm._util.loops"):
        drawn["backend"] = "smo"
    model = kind(kernel=kernel, gamma=gamma, degree=2, coef0=1.0, time_limit=20)
    model.set_params(**{name: value for name, value in drawn.items() if name in model.get_params()})
    return Case(model, X, y, weight, far, form, outlier, path)


def give_up(*_):
    raise GaveUp("it is turned off")


@pytest.mark.parametrize("number", sorted({*range(int(os.environ.get("DUALSVM_CASES", 35))), *HARD}))
def test_a_certified_fit_is_optimal(number, monkeypatch):
    model, X, y, weight, far, form, outlier, path = case(number)
    given, about = X, f"{model}, {X.shape} {form}, far: {outlier}, {path}"
    if "unrefined" in path:
        monkeypatch.setattr("dualsvm.solve.job.refine", give_up)
        monkeypatch.setattr("dualsvm.solve.working_sets._solve_reduced", lambda *_: False)
        # A backend that takes a whole batch refines for itself.
        monkeypatch.setattr("dualsvm.solve.route.batch_choice", lambda *_: None)
    if "dask" in path:
        pytest.importorskip("distributed")
        monkeypatch.setattr("dualsvm.estimators.distributed.linear.USUAL_VARIABLES", 20)
        given = pytest.importorskip("dask.array").from_array(X, (X.shape[0] // 2 + 1, -1), asarray=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            model.fit(given, y, weight)
        except DualSVMError as error:
            if isinstance(model, NuSVC) and "nu is" in str(error):
                return
            raise
    said = " ".join(str(each.message) for each in caught)
    if not model.certificate_.certified:
        # Saying so is sound, but only hard input may need to.
        assert "not certified" in said
        is_hard = outlier != "none" or form == "float32 precomputed" or "unrefined" in path
        assert is_hard or "time_limit" in said, f"{about}: {said}"
        return
    assert model.unrefined_ or "unrefined" not in path
    gap, breach = judge(model, X, y, weight, far)
    assert breach <= model.tol, about
    # The judge's scale and the certificate's are both the objective's size, but not the same number.
    assert gap <= 2 * model.tol, about


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_judge_sees_a_wrong_model_beside_a_far_target(kind, kernel):
    random = np.random.default_rng(0)
    X, weight = random.normal(size=(60, 3)) + 2, np.ones(60)
    y = X[:, 0] - 2 + 0.3 * random.normal(size=60)
    y = np.r_[1e10, y[1:]] if kind in (SVR, NuSVR) else (y > 0) * 1
    model = kind(kernel=kernel, gamma=0.5).fit(X, y)
    assert judge(model, X, y, weight, 0).gap < 1e-6
    model.intercept_ = model.intercept_ + 0.05 * (1 + abs(model.intercept_))
    assert judge(model, X, y, weight, 0).gap > 1e-4
