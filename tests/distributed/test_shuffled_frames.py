"""Rows keep their own labels, weights and groups, in whatever order a shuffle leaves them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from dualsvm import SVC, SVR
from dualsvm.constraints import Parity

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
pytest.importorskip("distributed")

RANDOM = np.random.default_rng(0)
FEATURES = ["a", "b", "c"]
FRAME = pd.DataFrame(RANDOM.normal(size=(600, 3)), columns=FEATURES)
FRAME["target"] = FRAME.a - FRAME.b + 0.3 * RANDOM.normal(size=600)
FRAME["label"], FRAME["group"] = FRAME.target > 0, FRAME.a + FRAME.c > 0
FRAME["key"], FRAME["weight"] = RANDOM.integers(0, 7, 600), RANDOM.uniform(0.1, 3, 600)
KEYS = pd.DataFrame({"key": range(7), "other": 1.0})

REORDERINGS = {
    "sort_values": lambda frame: frame.sort_values("key"),
    "shuffle": lambda frame: frame.shuffle("key"),
    "set_index": lambda frame: frame.set_index("key"),
    "merge": lambda frame: frame.merge(dd.from_pandas(KEYS, npartitions=3), on="key", broadcast=False),
    "at random": lambda frame: frame.map_partitions(lambda part: part.sample(frac=1)),
}

pytestmark = pytest.mark.filterwarnings("error:The rows of X may not line up")


def reordered(how):
    return REORDERINGS[how](dd.from_pandas(FRAME, npartitions=6))


def assert_as_in_memory(model, frame, target):
    found, expected = (
        clone(model).fit(each[FEATURES], each[target], each.weight, sensitive=each.group)
        for each in (frame, FRAME)
    )
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-9)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, atol=1e-9)
    score = expected.score(FRAME[FEATURES], FRAME[target], FRAME.weight)
    assert expected.score(frame[FEATURES], frame[target], frame.weight) == pytest.approx(score, abs=1e-12)


@pytest.mark.parametrize("how", REORDERINGS)
def test_fit_and_score(how):
    assert_as_in_memory(SVC(kernel="linear", constraints=[Parity(0.5)]), reordered(how), "label")


@pytest.mark.parametrize("how", ["sort_values", "merge"])
def test_on_a_cluster(client, how):
    frame = reordered(how)
    assert_as_in_memory(SVR(kernel="linear", constraints=[Parity(0.5)]), frame, "target")
    with pytest.warns(UserWarning, match="may not line up with y"):
        SVR().fit(FRAME[FEATURES].values, FRAME.target).score(frame[FEATURES].values, frame.target.values)


def test_support_vectors_are_the_rows_that_were_fitted():
    frame = reordered("shuffle")
    model = SVC(kernel="linear").fit(frame[FEATURES], frame.label)
    np.testing.assert_allclose(model.dual_coef_ @ model.support_vectors_.compute(), model.coef_, atol=1e-9)


@pytest.mark.parametrize("detach", [lambda column: column.values, lambda column: column.compute()])
def test_a_column_with_a_shuffle_of_its_own_is_warned_of(detach):
    frame = reordered("sort_values")
    with pytest.warns(UserWarning, match=r"may not line up with y.*persist\(\)"):
        SVC(kernel="linear").fit(frame[FEATURES], detach(frame.label))
    frame = frame.persist()
    model = SVC(kernel="linear").fit(frame[FEATURES], detach(frame.label))
    assert model.score(FRAME[FEATURES], FRAME.label) > 0.9
