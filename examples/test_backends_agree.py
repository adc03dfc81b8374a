"""Guard your own model against a solver upgrade. Run with: pytest examples/test_backends_agree.py"""

import pytest
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from dualsvm import SVC
from dualsvm.testing import assert_backends_agree


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_backends_agree_on_wine(kernel):
    X, y = load_wine(return_X_y=True)
    # Named backends must all run, so a missing one fails the test too.
    assert_backends_agree(SVC(C=10, kernel=kernel), scale(X), y, backends=["osqp", "clarabel", "scs"])
