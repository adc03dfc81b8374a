"""Parquet read in partitions, against the same table read whole."""

import numpy as np
import pandas as pd
import pytest

from dualsvm import InputError
from dualsvm.data.dask_parquet import read_on_cluster
from dualsvm.data.options import DataOptions
from dualsvm.data.training import read_data

pytest.importorskip("dask.dataframe")


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": random.normal(1000, 3, 300),
            "constant": 0.1,
            "gappy": np.where(np.arange(300) < 100, np.nan, random.normal(size=300)),
            "colour": np.r_[random.choice(["red", "Red", "red", "green"], 299), ["blue"]],
            "grade": random.integers(0, 3, 300),
            "label": random.choice(["yes", "no"], 300),
        }
    )
    frame.loc[250, "size"] = np.nan
    for number, part in enumerate([frame[:100], frame[:0], frame[100:130], frame[130:]]):
        part.to_parquet(tmp_path / f"part{number}.parquet", index=False)
    return tmp_path


@pytest.mark.parametrize(
    ("options", "task"),
    [
        ({"scale": "standard"}, "classes"),
        ({"scale": "minmax", "drop": ("gappy",), "categorical": ("grade",), "keep_case": True}, "classes"),
        ({"target": "grade", "features": ("size", "colour"), "na_values": ("green",)}, "classes"),
        ({"target": "size"}, "regression"),
    ],
)
def test_equals_the_data_read_whole(folder, options, task):
    options = DataOptions(missing="drop", **options)
    found, expected = read_on_cluster(folder, options, task), read_data(folder, options, task)
    np.testing.assert_allclose(found.X.compute(), expected.X, atol=1e-9)
    np.testing.assert_array_equal(found.y.compute(), expected.y)
    assert found.preparation.schema == expected.preparation.schema
    assert found.preparation.labels == expected.preparation.labels
    assert str(found.description) == str(expected.description)
    assert found.warnings == expected.warnings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": ("gappy",)}, "Row 251, column 'size': a value is missing"),
        ({"missing": "drop", "target": "size"}, "looks continuous"),
        ({"missing": "impute"}, "Use --missing drop"),
        ({"sample": 10}, "--sample"),
        ({"delimiter": ";"}, "no meaning for Parquet"),
        ({"target": "absent"}, "no column 'absent'"),
    ],
)
def test_refusals(folder, options, message):
    with pytest.raises(InputError, match=message):
        read_on_cluster(folder, DataOptions(**options), "classes")


def test_a_damaged_file(tmp_path):
    (tmp_path / "data.parquet").write_bytes(b"PAR1\x15 and no more")
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read_on_cluster(tmp_path / "data.parquet", DataOptions(), "classes")


def test_many_rare_classes_beside_a_common_one_are_still_classes(tmp_path):
    labels = np.r_[np.zeros(200, int), 1:25]
    pd.DataFrame({"x": np.sin(np.arange(224)), "label": labels}).to_parquet(path := tmp_path / "data.parquet")
    found, expected = (read(path, DataOptions(), "classes") for read in (read_on_cluster, read_data))
    np.testing.assert_array_equal(found.y.compute(), labels)
    assert found.warnings == expected.warnings
