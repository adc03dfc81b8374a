import warnings

import numpy as np
import pytest
from sklearn import svm

from dualsvm import OneClassSVM

X = np.random.default_rng(0).normal(size=(200, 3))


@pytest.mark.parametrize(("kernel", "rows"), [("linear", X), ("poly", X), ("precomputed", X @ X.T)])
def test_a_zero_w_is_explained(kernel, rows):
    with pytest.warns(UserWarning, match="w is zero.*surround"):
        OneClassSVM(kernel=kernel, degree=1, nu=0.1).fit(rows)


def test_most_rows_on_the_boundary():
    with pytest.warns(UserWarning, match="65% of the training rows lie on the boundary"):
        model = OneClassSVM(nu=0.01, gamma=2).fit(X)
    expected = svm.OneClassSVM(nu=0.01, gamma=2, tol=1e-10).fit(X).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("kernel", "rows"), [("rbf", X), ("linear", X + 5), ("linear", (X + 5) * 1e-8), ("poly", X + 5)]
)
def test_a_sound_model_has_no_warning(kernel, rows):
    with warnings.catch_warnings(action="error"):
        OneClassSVM(kernel=kernel, nu=0.1).fit(rows)
