"""A model from outside the package is one ``ModelSpec`` and its estimator."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone

import dualsvm
from dualsvm.estimators.declarations import with_parameters
from dualsvm.estimators.regressors import Regressor
from dualsvm.estimators.specs import MODELS
from dualsvm.problem.models import regression
from dualsvm.selection.options import ModelOptions
from dualsvm.steps import kernel_program

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 2))
Y = X[:, 0] + RANDOM.normal(size=60)


def pinball(points, y, weight, C, quantile):
    """Quantile regression: no tube, and a row above the fit costs ``quantile`` where one below costs the rest."""
    program = regression(points, y, weight, C, epsilon=0.0)
    return replace(program, u=program.u * np.where(program.sign > 0, quantile, 1 - quantile))


@with_parameters
class QuantileSVR(Regressor):
    C: float = 1.0
    quantile: float = 0.5


SPEC = dualsvm.ModelSpec("quantile", QuantileSVR, "regression", ("C", "quantile"), pinball)


@pytest.fixture(autouse=True)
def registered():
    dualsvm.register_model(SPEC)
    yield
    del MODELS["quantile"]


def test_it_fits():
    median = clone(QuantileSVR(C=2)).fit(X, Y)
    np.testing.assert_allclose(
        median.predict(X), svm.SVR(epsilon=0, tol=1e-10).fit(X, Y).predict(X), atol=1e-5
    )
    residuals = Y - QuantileSVR(kernel="linear", quantile=0.8).fit(X, Y).predict(X)
    assert np.mean(residuals < -1e-9) <= 0.8 <= np.mean(residuals < 1e-9)


def test_it_is_compared_stored_and_named(tmp_path):
    (model,) = ModelOptions(model="quantile", C=(3.0,)).estimators(["a", "b"])
    assert dualsvm.compare(model.set_params(quantile=0.7), X, Y, ["osqp", "clarabel"]).verdict == "agree"
    dualsvm.save(model.fit(X, Y), tmp_path / "model")
    loaded = dualsvm.load(tmp_path / "model")
    assert (type(loaded), loaded.C, loaded.quantile) == (QuantileSVR, 3.0, 0.7)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_name_is_taken_once():
    with pytest.raises(dualsvm.InputError, match="already"):
        dualsvm.register_model(replace(SPEC, name="svr"))


class HandMadeSVC(dualsvm.SVC):
    pass


def test_a_builder_can_use_kernel_program(monkeypatch):
    def hinge(points, y, weight, C):
        return kernel_program(points, p=-1, u=C * weight, d=0, sign=y)

    monkeypatch.setitem(
        MODELS, "hinge", spec := dualsvm.ModelSpec("hinge", HandMadeSVC, "classes", ("C",), hinge)
    )
    dualsvm.register_model(spec)
    labels = np.digitize(Y, [-0.5, 0.5])
    expected = dualsvm.SVC().fit(X, labels).decision_function(X)
    np.testing.assert_allclose(HandMadeSVC().fit(X, labels).decision_function(X), expected, atol=1e-7)
