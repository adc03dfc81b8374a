import numpy as np
import pytest
from known import ALL_IRIS, HARD_W, IRIS, noisy
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_digits

from dualsvm import SVC, SVR, InputError, NuSVC, NuSVR, c_path


def test_the_worked_example_in_the_order_given():
    estimator = SVC(kernel="linear")
    models = c_path(estimator, *IRIS, Cs=[1, np.inf, 0.2, 1000, 0.001])
    expected = [[2.2272, -2.2496], HARD_W, [20 / 13, -20 / 13], HARD_W, [0.0465, -0.0329]]
    assert_allclose([model.coef_[0] for model in models], expected, rtol=1e-10)
    assert [model.C for model in models] == [1, np.inf, 0.2, 1000, 0.001]
    assert not hasattr(estimator, "classes_")


@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (SVC(), ALL_IRIS),
        (SVC(), noisy(1100)),
        (SVC(), load_digits(n_class=2, return_X_y=True)),
        (SVC(kernel="linear", backend="osqp"), noisy(300)),
        (SVC(kernel="linear", backend="ipm"), noisy(300)),
        (SVR(kernel="linear"), (ALL_IRIS[0][:, :3], ALL_IRIS[0][:, 3])),
        (NuSVR(), (IRIS[0], IRIS[0][:, 0] ** 2)),
    ],
)
def test_each_model_equals_a_separate_fit(estimator, data):
    weight = np.arange(len(data[1])) % 7
    for model in c_path(estimator, *data, [0.1, 0.3, 1.0, 3.0], sample_weight=weight):
        separate = clone(estimator).set_params(C=model.C).fit(*data, sample_weight=weight)
        assert model.certificate_.certified
        assert_allclose(model.alpha_, separate.alpha_, atol=1e-8 * model.alpha_.max())
        assert_allclose(model.intercept_, separate.intercept_, atol=1e-8)


@pytest.mark.parametrize(("estimator", "Cs"), [(NuSVC(), [1]), (SVC(), []), (SVC(), [1, -1])])
def test_bad_input(estimator, Cs):
    with pytest.raises(InputError):
        c_path(estimator, *IRIS, Cs)
