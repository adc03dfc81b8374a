import math

import numpy as np
import pytest

from dualsvm.errors import InputError
from dualsvm.estimators import MODELS
from dualsvm.selection.options import ModelOptions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": (1,)}, "--kernel linear has no use for --gamma"),
        ({"kernel": "rbf", "coef0": 0}, "no use for --coef0"),
        ({"kernel": "rbf", "positive": ("a",)}, "no use for --positive"),
        ({"model": "nu-svc", "C": (1,)}, "no use for -C"),
        ({"model": "nu-svr", "epsilon": 0}, "no use for --epsilon"),
        ({"model": "one-class", "no_intercept": True}, "no use for --no-intercept"),
        ({"model": "svr", "class_weight": "balanced"}, "no use for --class-weight"),
        ({"model": "tree"}, "one of svc"),
        ({"C": (math.nan,)}, "-C must be"),
        ({"kernel": "rbf", "gamma": ("big",)}, "--gamma must be"),
        ({"class_weight": "a:2"}, "LABEL=WEIGHT"),
    ],
)
def test_useless_and_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ModelOptions(**options)


def test_tasks():
    tasks = [ModelOptions(model=model).spec.task for model in MODELS]
    assert tasks == ["classes", "regression", "classes", "regression", "none", "classes", "regression"]


def test_one_estimator_for_each_c_and_gamma():
    grid = ModelOptions(kernel="rbf", C=(1, 2), gamma=("auto", "0.5")).estimators(["a"])
    assert [(model.C, model.gamma) for model in grid] == [(1, "auto"), (1, 0.5), (2, "auto"), (2, 0.5)]


def test_class_weights_find_their_labels():
    [model] = ModelOptions(class_weight="+1=3, -1=0.5").estimators(["a"], np.array([1, -1, 1]))
    assert model.class_weight == {1: 3, -1: 0.5}
    with pytest.raises(InputError, match="no class 'c'"):
        ModelOptions(class_weight="c=2").estimators(["a"], ["a", "b"])


def test_signs_become_bounds():
    [model] = ModelOptions(positive=("b",), negative=("C",)).estimators(["a", "b", "c"])
    assert list(model.constraints[0].lower) == [-math.inf, 0, -math.inf]
    assert list(model.constraints[0].upper) == [math.inf, math.inf, 0]
