import pytest

from dualsvm.data.options import DataOptions
from dualsvm.data.predicting import read_rows
from dualsvm.data.training import read_data
from dualsvm.errors import InputError

ROWS = ["7 0:1 1:2 2:1 3:0\n", "8 0:2 1:1 2:5 3:3\n", "7 0:3 1:0 2:3 3:9\n"]
WHOLE = "".join(ROWS)


@pytest.mark.parametrize("precomputed", [None, True])
@pytest.mark.parametrize(
    ("order", "K"),
    [((0, 1, 2), [[2, 1, 0], [1, 5, 3], [0, 3, 9]]), ((2, 1), [[9, 3], [3, 5]])],
)
def test_serials_pick_the_columns_of_any_subset_in_any_order(save, order, K, precomputed):
    data = read_data(save("".join(ROWS[i] for i in order)), precomputed=precomputed)
    assert data.X.toarray().tolist() == K


def test_a_row_to_predict_has_any_serial(save):
    preparation = read_data(save(ROWS[2] + ROWS[0])).preparation
    assert read_rows(save("7 0:? 1:4 2:5 3:6\n"), preparation).X.toarray().tolist() == [[6, 4]]


def test_a_serial_is_a_feature_only_on_the_users_word(save):
    with pytest.raises(InputError, match="--kernel precomputed, or --first-index 0"):
        read_data(save(WHOLE), precomputed=False)
    assert read_data(save(WHOLE), DataOptions(first_index=0), precomputed=False).X.shape == (3, 4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0:3", "0:4", "Line 3 must start with 0:serial"),
        ("0:3", "0:1", "Line 3 must start with 0:serial"),
        ("0:2", "0:2.5", "Line 2 must start with 0:serial"),
        ("2:1", "2:4", "not symmetric"),
    ],
)
def test_wrong_serials_are_named(save, old, new, message):
    with pytest.raises(InputError, match=message):
        read_data(save(WHOLE.replace(old, new)), precomputed=True)
