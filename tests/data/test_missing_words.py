import pytest

from dualsvm.data.options import DataOptions
from dualsvm.data.predicting import read_rows
from dualsvm.data.training import read_data
from dualsvm.errors import InputError

REGIONS = "a,region,y\n1,EU,p\n2,NA,q\nNA,APAC,p\n4,EU,q\n"


@pytest.mark.parametrize("missing", ["impute", "drop"])
@pytest.mark.parametrize("word", ["NA", "null", "nan"])
def test_a_word_taken_for_missing_is_named_with_the_flag(save, missing, word):
    [said] = read_data(save(REGIONS.replace("NA", word)), DataOptions(missing=missing)).warnings
    assert f"'region', '{word}' counts as missing" in said
    assert f"--keep-text {word}" in said


def test_the_error_names_the_flag_too(save):
    with pytest.raises(InputError, match="--keep-text NA"):
        read_data(save(REGIONS))


def test_a_kept_word_is_a_category_and_still_missing_among_numbers(save):
    data = read_data(save(REGIONS), DataOptions(missing="impute", keep_text=("NA",)))
    assert data.feature_names == ["a", "region=APAC", "region=EU", "region=NA"]
    assert data.X.tolist() == [[1, 0, 1, 0], [2, 0, 0, 1], [2, 1, 0, 0], [4, 0, 1, 0]]
    assert data.warnings == ()
    assert read_rows(save("a,region\nNA,NA\n"), data.preparation).X.tolist() == [[2, 0, 0, 1]]


def test_a_kept_word_is_a_class(save):
    path = save("a,y\n1,EU\n2,NA\n3,EU\n4,NA\n")
    assert "--keep-text NA" in read_data(path, DataOptions(missing="drop")).warnings[0]
    data = read_data(path, DataOptions(keep_text=("NA",)))
    assert data.y.tolist() == read_rows(path, data.preparation).y.tolist() == ["EU", "NA", "EU", "NA"]
