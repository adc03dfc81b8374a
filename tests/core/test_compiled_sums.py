"""The certificate's compiled sums are held to their definition in NumPy."""

import numpy as np
import pytest
from known import noisy

from dualsvm import SVC, SVR, LinearSVR, NuSVC, NuSVR, OneClassSVM
from dualsvm.steps import Solution, build_problems, certify, solve

pytest.importorskip("dualsvm._util.loops")

MODELS = [SVC(), SVC(kernel="linear", C=1e5), NuSVC(), SVR(epsilon=1.0), NuSVR(), OneClassSVM(), LinearSVR()]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("noise", [0, 1e-9, 1e-3, 1, np.nan])
@pytest.mark.parametrize("has_outliers", [False, True])
def test_both_give_the_same_certificate(model, noise, has_outliers, monkeypatch):
    (X, y), random, weight = noisy(60), np.random.default_rng(0), np.ones(60)
    y = X[:, 0] + y if "SVR" in repr(model) else y
    if has_outliers:
        weight[0], y = (
            20 if "Nu" in repr(model) else 1e3,
            y + 1e3 * (np.arange(60) == 1) * ("SVR" in repr(model)),
        )
    program = build_problems(model, X, y, sample_weight=weight)[0].program
    best = solve(program).solution
    answer = Solution(best.alpha + noise * random.normal(size=len(program)), best.multipliers + noise, best.w)

    compiled = certify(program, answer).to_dict()
    monkeypatch.setattr("dualsvm.problem.certificate.sums.loops", None)
    in_numpy = certify(program, answer).to_dict()

    assert compiled.pop("violations") == pytest.approx(in_numpy.pop("violations"), rel=1e-6, abs=1e-15)
    assert compiled.pop("reason") == in_numpy.pop("reason")
    assert compiled == pytest.approx(in_numpy, rel=1e-6, abs=1e-13)
