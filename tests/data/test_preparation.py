import json
from pathlib import Path

import numpy as np
import pytest

from dualsvm.data.options import DataOptions, FormatOptions
from dualsvm.data.predicting import read_rows
from dualsvm.data.preparation import Preparation
from dualsvm.data.training import read_data
from dualsvm.errors import InputError

TRAINING = "y,a,colour,b\nyes,0,red,10\nno,4,blue,30\nno,1,red,20\n"
SPARSE = "1 1:1 3:2\n-1 2:5\n"
STORED = json.loads((Path(__file__).parent / "preparation-1.json").read_text())


@pytest.fixture
def preparation(save):
    return read_data(save(TRAINING), DataOptions(target="y", scale="minmax")).preparation


@pytest.mark.parametrize(
    ("content", "y"),
    [
        ("y,a,colour,b\nyes,2,red,15\n", ["yes"]),
        ("B,extra,Colour,a,y\n15,x,RED,2, Yes\n", ["yes"]),
        ("colour;b;a\nred;15,0;2\n", None),
        ("y,a,colour,b\n?,2,red,15\n", None),
        ("maybe,2,red,15\n", ["maybe"]),
        ("2,red,15", None),
    ],
)
def test_a_raw_row_in_any_layout(save, preparation, content, y):
    rows = read_rows(save(content), preparation)
    assert rows.X.tolist() == [[0.5, 0, 1, 0.25]]
    assert (None if rows.y is None else rows.y.tolist()) == y


def test_every_row_is_kept(save, preparation):
    path = save("y,a,colour,b\n,2,green,10\nNA,NA,NA,NA\nno,0,blue,10\n")
    with pytest.raises(InputError, match="Line 3, column 'a'"):
        read_rows(path, preparation)
    rows = read_rows(path, preparation, impute=True)
    assert rows.X.tolist() == [[0.5, 0, 0, 0], [0.25, 0, 1, 0.5], [0, 1, 0, 0]]
    assert (rows.labelled.tolist(), rows.y.tolist()) == ([2], ["no"])
    assert "'green'" in rows.warnings[0]
    assert "3 missing values" in rows.warnings[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [("a,b\n1,2\n", "lacks 'colour'"), ("1,2\n", "2 columns"), (SPARSE, "trained on a table")],
)
def test_a_file_that_does_not_fit(save, preparation, content, message):
    with pytest.raises(InputError, match=message):
        read_rows(save(content), preparation)


def test_libsvm_with_more_fewer_or_other_indices(save):
    preparation = read_data(save(SPARSE)).preparation
    more = read_rows(save("1 2:1 5:7\n-1\n"), preparation)
    assert more.X.toarray().tolist() == [[0, 1, 0], [0, 0, 0]]
    assert more.unseen.toarray().tolist() == [[0, 7], [0, 0]]
    fewer = read_rows(save("1:4\n"), preparation)
    assert (fewer.X.toarray().tolist(), fewer.unseen, fewer.y) == ([[4, 0, 0]], None, None)
    assert read_rows(save("1\n"), preparation).X.shape == (1, 3)
    with pytest.raises(InputError, match="--first-index 0"):
        read_rows(save("1 0:4\n"), preparation)
    assert read_rows(save("1 0:4\n"), preparation, FormatOptions(first_index=0)).X[0, 0] == 4


def test_indices_from_zero_hold_for_a_file_that_lacks_the_zero(save):
    preparation = read_data(save("1 0:1 2:2\n-1 1:5\n"), DataOptions(drop=("0",))).preparation
    assert read_rows(save("1 1:4\n"), preparation).X.toarray().tolist() == [[4, 0]]


def test_a_fold_learns_from_its_own_rows_alone(save):
    text = "a,c,y\n0,u,p\n2,u,q\n?,?,p\n100,v,q\n100,v,q\n100,v,q\n"
    data = read_data(save(text), DataOptions(missing="impute", scale="minmax"))
    scaling = data.preparation.fit_scaling(data.encoded, np.arange(3))
    assert scaling.apply(data.encoded[2:4]).tolist() == [[0.5, 1, 0], [50, 0, 1]]


def test_stored_preparations_still_open(save, preparation):
    libsvm = read_data(save(SPARSE), DataOptions(features=("3", "1"), scale="standard")).preparation
    assert [Preparation.from_dict(entry) for entry in STORED] == [preparation, libsvm]
    assert Preparation.from_dict(json.loads(json.dumps(preparation.to_dict(), sort_keys=True))) == preparation


def damaged(value):
    """Copies of a JSON value with one part replaced or removed."""
    yield from [None, True, -1, 10**400, float("nan"), "x", [], [[]], {}]
    if isinstance(value, dict):
        for key in value:
            yield {name: item for name, item in value.items() if name != key}
            yield from ({**value, key: item} for item in damaged(value[key]))
    elif isinstance(value, list):
        for i in range(len(value)):
            yield value[:i] + value[i + 1 :]
            yield from ([*value[:i], item, *value[i + 1 :]] for item in damaged(value[i]))


@pytest.mark.parametrize(("entry", "content"), list(zip(STORED, [TRAINING, SPARSE], strict=True)))
def test_a_damaged_preparation_is_refused_or_usable(save, entry, content):
    path = save(content)
    for value in damaged(entry):
        try:
            preparation = Preparation.from_dict(value)
            rows = read_rows(path, preparation)
        except InputError:
            continue
        assert preparation.to_dict() == value
        assert rows.X.shape[1] == len(preparation.feature_names)


def test_a_header_that_lacks_a_text_column_is_not_taken_for_data(save):
    preparation = read_data(save("u,v,y\na,b,p\nb,a,q\n")).preparation
    with pytest.raises(InputError, match="lacks 'v'"):
        read_rows(save("u,y\na,p\n"), preparation)


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        ("a;y\n1,5;0\n2,5;1\n", "a\n1,5\n2,5\n", [[1.5], [2.5]]),
        ("city,y\nNew York,0\nSan Jose,1\n", '"City"\n' + "San Jose\n" * 4, [[0, 1]] * 4),
        ('city,y\n"Ely, UK",0\nRome,1\n', "city\nEly, UK\nEly, UK\n", [[1, 0]] * 2),
    ],
)
def test_a_lone_column_is_not_split(save, training, new, expected):
    rows = read_rows(save(new), read_data(save(training)).preparation)
    assert (rows.X.tolist(), rows.y, rows.warnings) == (expected, None, ())


@pytest.mark.parametrize("last", ["", "NA"])
def test_an_empty_last_cell_does_not_shift_the_columns(save, last):
    target_first = read_data(save("y,a,b\n1,2,3\n0,4,5\n"), DataOptions(target="y")).preparation
    with pytest.raises(InputError, match="the last is empty"):
        read_rows(save(f"1,2,{last}\n"), target_first, impute=True)
    assert read_rows(save(f"1,2,3,{last}\n"), target_first).X.tolist() == [[2, 3]]
    target_last = read_data(save("a,b,y\n2,3,1\n4,5,0\n")).preparation
    assert read_rows(save(f"1,2,{last}\n"), target_last).X.tolist() == [[1, 2]]
    assert read_rows(save(f"1,{last}\n"), target_last, impute=True).X.tolist() == [[1, 4]]
