"""Parity over more than two groups."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from constraints.primal import LABEL, X, solve_primal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from dualsvm import SVC, audit, compare
from dualsvm.constraints import Parity

GROUPS = np.array(["a", "b", "c", "d"])[np.argsort(np.argsort(X[:, 0])) // 15]


@pytest.mark.parametrize("limit", [0, 0.2])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_every_pair_of_groups_is_held_as_in_the_primal(kernel, limit):
    values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=0.3))
    features = X if kernel == "linear" else vectors * np.sqrt(values)
    means = [features[name == GROUPS].mean(axis=0) for name in "abcd"]
    gaps = np.array([one - other for one, other in combinations(means, 2)])
    objective, w, _ = solve_primal(features, LABEL, lambda w: [cp.abs(gaps @ w) <= limit])

    model = SVC(kernel=kernel, gamma=0.3, constraints=[Parity(limit)])
    model.fit(sparse.csr_array(X), LABEL, sensitive=GROUPS)
    scores = model.decision_function(X)
    assert model.certificate_.primal == pytest.approx(objective)
    assert scores - model.intercept_ == pytest.approx(features @ w, abs=1e-5)
    assert np.ptp([scores[name == GROUPS].mean() for name in "abcd"]) == pytest.approx(limit, abs=1e-9)
    assert model.shadow_prices_[0].shape == (6,)
    assert audit(model, X, LABEL, sensitive=GROUPS, tol=1e-6)
    assert compare(model, X, LABEL, ["clarabel", "scs"], sensitive=GROUPS).verdict == "agree"
