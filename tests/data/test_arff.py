import re

import pytest

from dualsvm.data.options import DataOptions
from dualsvm.data.predicting import read_rows
from dualsvm.data.training import read_data
from dualsvm.errors import InputError

HEADER = """% About the data
@RELATION 'a survey'

@attribute mass integer
@ATTRIBUTE 'the region' {EU, 'far east', NA}  % Where
@attribute\tgrade{1,2}
@attribute y {no,yes}
@data
"""
ROWS = {
    "dense": "1.5,EU,1,yes\n% A note\n0, 'far east', 2, no % Another\n3,NA,1,no\n",
    "sparse": "{0 1.5, 3 yes}\n\n{1 'far east', 2 2}\n{0 3,1 NA}\n",
    "trailing commas and mixed marks": "1.5,EU,1,yes,\n\n0 'far east',2 no,\n3, NA 1,no\n",
    "tabs": '1.5\tEU\t1\tyes\n\n0\t"far east"\t2\tno\n3 NA 1 no\n',
}


@pytest.mark.parametrize("form", ROWS)
def test_attributes_become_named_columns(save, form):
    path = save(HEADER + ROWS[form])
    data = read_data(path)
    regions = [f"the region={name}" for name in ("EU", "NA", "far east")]
    assert data.feature_names == ["mass", *regions, "grade=1", "grade=2"]
    assert data.X.tolist() == [[1.5, 1, 0, 0, 1, 0], [0, 0, 0, 1, 0, 1], [3, 0, 1, 0, 1, 0]]
    assert (data.y.tolist(), data.lines.tolist(), data.warnings) == (["yes", "no", "no"], [9, 11, 12], ())
    assert data.description.format == "ARFF"
    assert read_rows(path, data.preparation).X.tolist() == data.X.tolist()


@pytest.mark.parametrize("values", ["{1.1,1.10,2}", "{1.1, 1.10, 2,}", "{1.1 1.10 2}", "{a,A,b}"])
def test_declared_values_stay_apart(save, values):
    labels = re.findall(r"[\w.]+", values)
    rows = "".join(f"{i}.5,{label}\n" for i, label in enumerate(labels))
    data = read_data(path := save(f"@relation r\n@attribute x real\n@attribute y {values}\n@data\n{rows}"))
    assert data.y.tolist() == labels
    for source in path, save("x,y\n" + rows):
        assert read_rows(source, data.preparation).y.tolist() == labels


def test_strings_dates_and_missing_values(save):
    header = '@relation r\n@attribute day date "yyyy-MM-dd"\n@attribute a real\n@attribute y string\n@data\n'
    text = header + "2024-01-02,1,'5%, or so'\n?,?,b\n2024-01-03,3,b\n"
    data = read_data(save(text), DataOptions(drop=("day",), missing="impute"))
    assert (data.X.tolist(), data.y.tolist()) == ([[1], [2], [3]], ["5%, or so", "b", "b"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "1,EU,1,no\n2,US,1,no\n", "Line 10 is not ARFF: .* does not list"),
        (HEADER + "1,EU,no\n", "Line 9 is not ARFF: its values do not match"),
        (HEADER + "x,EU,1,no\n", "Line 9 is not ARFF: .* not a number"),
        (HEADER + "1,EU,1,no,{2}\n", "Line 9 .*ARFF.* weight"),
        (HEADER + "1,EU,1,no\n2,?,1,no\n", "Line 10, column 'the region': a value is missing"),
        (HEADER.replace("integer", "relational"), "Line 4 is not ARFF"),
        ("A title\n" + HEADER + ROWS["dense"], "Line 1 is not ARFF"),
        (HEADER, "ARFF file holds no data"),
    ],
    ids=range(8),
)
def test_an_error_names_the_format_and_the_line(save, content, message):
    with pytest.raises(InputError, match=message):
        read_data(save(content))
