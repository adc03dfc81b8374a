import bz2
import gzip
import io
import json
import lzma
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from dualsvm.data import limits
from dualsvm.data.options import DataOptions
from dualsvm.data.training import read_data
from dualsvm.errors import InputError

CLEAN = "a,b,colour,y\n1.5,2000,red,yes\n-2.25,3,blue,no\n0.5,4,red,no\n3,5,red,yes\n"
BODY = CLEAN.split("\n", 1)[1]
X = [[1.5, 2000, 0, 1], [-2.25, 3, 1, 0], [0.5, 4, 0, 1], [3, 5, 0, 1]]
Y = ["yes", "no", "no", "yes"]


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return buffer.getvalue()


def indexed(header):
    return header + "".join(f"{i},{line}\n" for i, line in enumerate(BODY.splitlines()))


SAVED_FORMS = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("2000", "2.000"),
    "quoted thousands": CLEAN.replace("2000", '"2,000"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("no\n", "no\n\n  \n,,,\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "no header": BODY,
    "pandas index": indexed(",a,b,colour,y\n"),
    "R index": indexed("a,b,colour,y\n"),
    "case and spaces": CLEAN.replace("5,red,yes", "5,RED , Yes"),
    "accents": CLEAN.replace("red", "ré", 1).replace("red", "re\u0301").replace("a,b", "高さ,ширина"),
    "quoted comma and line break": CLEAN.replace("red", '"red,\ndark"'),
    "label that ends in a line break": CLEAN.replace("blue,no", 'blue,"no\n"'),
    "single quotes": re.sub(r"[^,\n]+", r"'\g<0>'", CLEAN),
    "numbers in single quotes": re.sub(r"-?[\d.]+", r"'\g<0>'", BODY),
    "minus sign": CLEAN.replace("-", "−"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped("table.csv", "__MACOSX/._table.csv"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_gives_the_clean_result(save, form):
    data = read_data(save(SAVED_FORMS[form]))
    assert data.X.tolist() == X
    assert data.y.tolist() == Y


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("T\n\n" + CLEAN.replace("0.5", "oops"), {}, "Line 6, column 'a': 'oops' is not a number"),
        (CLEAN.replace("blue", '"b\nlue"').replace("0.5", "?"), {}, "Line 5, column 'a': a value is missing"),
        (CLEAN + "NA,NA,NA,NA\n", {}, "Line 6, column 'a': a value is missing"),
        (CLEAN.replace("0.5", "inf"), {}, "Line 4, column 'a'"),
        (CLEAN.replace("blue", "light, blue"), {}, "Line 3 has more than the table's 4 cells"),
        (CLEAN + BODY * 200 + "1,2,a,b,c\n", {}, "Line 806 has more than the table's 4 cells"),
        (CLEAN.replace("blue", '"b\nlue"') + BODY * 200 + "1,2,a,b,c\n", {}, "Line 807 has more than"),
        (CLEAN.replace("blue", '"b\nlue"') + '1,2,"red,no\n', {}, "Line 7 opens a quote"),
        (CLEAN.replace("blue", '"blue'), {}, "Line 3 opens a quote"),
        ("a,y\n'0.25,p\n'0.5,q\n", {}, "Line 2, column 'a'.* Delete the quotes"),
        ("a,y\n‘0.25’,p\n‘0.5’,q\n", {}, "Delete the quotes"),
        ('a,y\n="0.25",p\n="0.5",q\n', {}, "Delete the quotes"),
        ('"a","y"\n\'0.25\',"p"\n\'0.5\',"q"\n', {}, "Delete the quotes"),
        ("1 1: 2\n0 1: 3\n", {}, "Line 1 is not LIBSVM text"),
        (CLEAN, {"keep_text": ("EU",)}, "words that mark a missing value"),
        ("a,y\n$1,p\n$2,q\n", {}, "currency"),
        ("a,y\n1,0\n2,1\n3,oops\n", {}, "Line 4, column 'y'"),
        ("a;y\n1,234;p\n2,500;q\n", {}, "--decimal"),
        ("age,2020,y\n1,2,p\n3,4,q\n", {}, "--header or --no-header"),
        ("a,y\n1,0.5\n2,0.7\n3,1.9\n", {}, "--model svr"),
        (CLEAN.replace("red", "ré").encode("cp1252"), {}, "--encoding"),
        (CLEAN, {"encoding": "rot13"}, "not a known text encoding"),
        (CLEAN, {"target": "z"}, "no column 'z'"),
        (CLEAN, {"features": ("y",)}, "is the target"),
        (CLEAN, {"first_index": 0}, "no meaning"),
        (CLEAN, {"sample": 1}, "each of the 2 classes"),
        ("", {}, "no data"),
        ("a,b,y\n", {}, "no rows"),
        (zipped("a", "b"), {}, "holds 2 files"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "cannot be unpacked"),
        ("1 1:2\n# note\n0 1:x\n", {}, "Line 3 .* '1:x'"),
        ("1 1:2\n0 2:1 1:3\n", {}, "Line 2 .* must rise"),
        ("1 1:2\n\n0 3:nan\n", {}, "Line 3, index 3"),
        ("a,y,b\n1,,3\n2,,4\n", {"target": "y"}, "The target, 'y', is empty"),
        ("1 1:2\n0 1:3\n", {"target": "1"}, "no meaning"),
        ("1 1:2\n0 1:3\n", {"missing": "impute"}, "never imputed"),
        (f"a,y\n1,{2**53}\n2,{2**53 + 1}\n", {}, "Line 2, column 'y': the number is too long"),
        (f"a,y\n1,p\n{2**53 + 1},q\n", {"categorical": ("a",)}, "Line 3, column 'a': the number is too long"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(save, content, options, message):
    with pytest.raises(InputError, match=message):
        read_data(save(content), DataOptions(**options))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a;y\n1,234;p\n2,500;q\n", {"decimal": ","}, [[1.234], [2.5]]),
        ("a;y\n1,234;p\n2,500;q\n", {"decimal": "."}, [[1234], [2500]]),
        ("age,2020,y\n1,2,p\n3,4,q\n", {"header": True}, [[1, 2], [3, 4]]),
        ("0,1,2\n0.5,1.5,1\n2.5,3.5,0\n", {}, [[0.5, 1.5], [2.5, 3.5]]),
        ("G,H\nsize,y\n1,p\n2,q\n", {"skip_rows": 1}, [[1], [2]]),
        ("a!y\n1!p\n2!q\n", {"delimiter": "!"}, [[1], [2]]),
        ("a,y\n2,p\nmore,q\n2.0,q\n", {"categorical": ("a",)}, [[1, 0], [0, 1], [1, 0]]),
        ("a,y\nA,p\na,q\n", {"keep_case": True, "header": True}, [[1, 0], [0, 1]]),
        ("a,y\n1,p\n-99,q\n3,q\n", {"na_values": ("-99",), "missing": "drop"}, [[1], [3]]),
        ("a,y\n1,é\n2,q\n".encode("utf-16"), {"encoding": "utf-16"}, [[1], [2]]),
        (CLEAN, {"target": "3", "features": ("B", "1")}, [[2000, 1.5], [3, -2.25], [4, 0.5], [5, 3]]),
    ],
)
def test_flags_settle_what_is_ambiguous(save, content, options, expected):
    assert read_data(save(content), DataOptions(**options)).X.tolist() == expected


def test_numbers_are_read_to_the_last_bit(save):
    values = np.random.default_rng(0).normal(size=(300, 2))
    text = "".join(f"{a!r},{b!r} ,1\n" for a, b in values.tolist())
    assert (values == read_data(save(text)).X).all()


def test_numeric_labels_are_whole_numbers(save):
    assert [str(label) for label in read_data(save("+1 1:2\n-1.0 1:3\n")).y] == ["1", "-1"]


def test_imputation_takes_the_median_and_the_commonest_value(save):
    text = "a,c,y\n1,u,p\n?,v,q\n2,v,p\n9,NA,q\n100,u,\n"
    data = read_data(save(text), DataOptions(missing="impute"))
    assert data.X.tolist() == [[1, 1, 0], [2, 0, 1], [2, 0, 1], [9, 0, 1]]
    assert data.feature_names == ["a", "c=u", "c=v"]
    facts = json.loads(json.dumps(data.description.to_dict()))
    assert (facts["imputed"], facts["rows_dropped"], facts["encoded"]) == ({"a": 1, "c": 1}, 1, {"c": 2})
    assert "4 rows, 3 features, target 'y' with 2 classes" in str(data.description)


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_with_comments_and_rows_with_no_features(save, first):
    data = read_data(save(f"# about\n1 {first}:2 {first + 2}:3 # note\r\n\n-1\n"))
    assert sparse.issparse(data.X)
    assert data.X.toarray().tolist() == [[2, 0, 3], [0, 0, 0]]
    assert list(data.feature_names) == [str(first + i) for i in range(3)]
    assert data.lines.tolist() == [2, 4]


@pytest.mark.parametrize(("method", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler)])
def test_scaling_matches_scikit_learn(save, method, scaler):
    for source, raw in [("iris", load_iris().data), (save("1 1:2 3:1\n0 3:-4\n1 1:5\n"), None)]:
        data = read_data(source, DataOptions(scale=method))
        expected = scaler().fit_transform(data.encoded.toarray() if raw is None else raw)
        np.testing.assert_allclose(data.X, expected, atol=1e-14)


def test_large_sparse_data_stays_sparse_when_scaled(save, monkeypatch):
    monkeypatch.setattr(limits, "SMALL_DENSE_CELLS", 3)
    data = read_data(save("1 1:2 2:1\n0 2:-4\n"), DataOptions(scale="minmax"))
    assert data.X.toarray().tolist() == [[1, 0.25], [0, -1]]
    assert "not shifted" in data.warnings[0]


def test_a_sample_is_seeded_and_stratified(save):
    path = save("".join(f"{i}.5,{label}\n" for i, label in enumerate("a" * 150 + "b" * 49 + "c")))
    first, again, other = (read_data(path, DataOptions(sample=21, seed=seed)) for seed in (0, 0, 1))
    assert np.unique(first.y, return_counts=True)[1].tolist() == [15, 5, 1]
    assert first.lines.tolist() == again.lines.tolist() != other.lines.tolist()
    assert (first.X[:, 0] == first.lines - 0.5).all()


N = np.arange(30)
MEASURED = pd.DataFrame({"age": N * 7 % 40, "mass": N * 11 % 17 + 0.5, "y": N % 2})
USELESS = {
    "n": N + 1,
    "shuffled": N * 7 % 30,
    "patient_id": N**2 * 31 + 5,
    "code": [f"P{i:03}" for i in N],
    "day": [f"2024-01-{i % 3 + 1:02}" for i in N],
    "start_date": 45000 + N % 4,
    "visit": [f"March {i % 3 + 1}, 2024" for i in N],
    "note": [f"felt {'very ' * i}well" if i % 2 else "" for i in N],
}


@pytest.mark.parametrize("name", USELESS)
def test_ids_dates_and_free_text_are_left_out_unless_named(save, name):
    path = save(MEASURED.assign(**{name: USELESS[name]}).to_csv(index=False))
    data = read_data(path, DataOptions(target="y"))
    assert (data.feature_names, data.description.dropped) == (["age", "mass"], [name])
    assert re.match(f"Column '{name}' looks like .* left out", *data.warnings)
    for option in {"features": (name,)}, {"categorical": (name,)}:
        assert name in read_data(path, DataOptions(target="y", missing="drop", **option)).feature_names[-1]


@pytest.mark.parametrize("labels", [["Total"], [""], ["Summe"], ["TOTAL:", "Mean"]], ids=str)
def test_rows_of_totals_are_left_out(save, labels):
    frame = MEASURED.assign(site=np.where(N % 3, "a", "b"))[["site", "age", "mass", "y"]]
    totals = [
        f"{label},{','.join(map(str, row))}\n"
        for label, row in zip(labels, MEASURED.agg(["sum", "mean"]).values, strict=False)
    ]
    data, clean = (
        read_data(save(frame.to_csv(index=False) + end), task="regression") for end in ("".join(totals), "")
    )
    assert (data.X.tolist(), data.y.tolist()) == (clean.X.tolist(), clean.y.tolist())
    assert data.warnings[-1].startswith("Line 32 looks like a row of totals")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", "   ").replace("   y", "\ty").replace("   no", "\tno"),
        BODY.replace(",", "  ").replace("  y", "\ty").replace("  no", "\tno"),
        CLEAN.replace(",", "\t").replace("\tblue", "\t\tblue"),
        CLEAN.replace(",", "\t").replace("a\t", "a\t\t"),
        "a,b,y\n" + BODY,
    ],
    ids=range(5),
)
def test_the_flags_in_a_layout_error_give_the_clean_result(content, save, cli):
    failed = cli("fit -o m --json", path := save(content))
    flags = re.search(r"--delimiter space|--skip-rows \d --no-header", failed.err)[0]
    assert cli(f"fit -o m --json {flags}", path).json["w"] == cli("fit -o m --json", save(CLEAN)).json["w"]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("1,3 1:0.5 2:1\n2 1:1\n", "multi-label LIBSVM"),
        ("1,3 1:0.5 2:1\n2,3 1:1\n", "multi-label LIBSVM"),
        (
            "solver_type L2R_L2LOSS_SVC_DUAL\nnr_class 2\nlabel 1 -1\nnr_feature 2\nbias -1\nw\n0.5\n1\n",
            "LIBLINEAR model",
        ),
        ("x\n-1 1\n1 0 5\n2 3 9\n", "svm-scale"),
        ("y\n-1 1\n2 40\nx\n-1 1\n1 0 5\n", "svm-scale"),
    ],
    ids=range(5),
)
def test_libsvms_other_formats_are_named(content, name, save, cli):
    assert name in cli("fit -o m", save(content)).err
    assert "multi" in name or name in cli("predict", save(content), "iris").err


def test_a_workbook_is_read_like_its_csv(tmp_path, save):
    pytest.importorskip("openpyxl")
    frame, path = pd.read_csv(io.StringIO(CLEAN)), tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["About this study"]]).to_excel(book, sheet_name="Notes", header=False, index=False)
        pd.DataFrame([["A title"]]).to_excel(
            book, sheet_name="Rows", header=False, index=False, startcol=1, startrow=1
        )
        frame.to_excel(book, sheet_name="Rows", index=False, startrow=3, startcol=1)
    for sheet in "rows", "2":
        data = read_data(path, DataOptions(sheet=sheet))
        assert (data.X.tolist(), data.y.tolist(), data.lines.tolist()) == (X, Y, [5, 6, 7, 8])
    assert "(Excel, sheet 'Rows')" in str(data.description)
    for source, sheet, message in [
        (path, "Data", "no sheet 'Data'. There are 'Notes', 'Rows'"),
        (path, None, "'Notes', 'Rows'. Choose one with --sheet"),
        (save(CLEAN), "Rows", "--sheet has no meaning"),
        (save(zipped("xl/workbook.xml")), None, "not a sound Excel workbook"),
    ]:
        with pytest.raises(InputError, match=message):
            read_data(source, DataOptions(sheet=sheet))


def test_one_class_sets_the_last_column_aside_unless_told(save):
    path = save("1,2\n3,4.5\n")
    assert "--no-target" in read_data(path, task="none").warnings[0]
    assert read_data(path, DataOptions(no_target=True), "none").X.tolist() == [[1, 2], [3, 4.5]]


def test_the_worked_example():
    data = read_data()
    assert (load_iris().data[:100, :2] == data.X).all()
    assert data.y.tolist() == ["setosa"] * 50 + ["versicolor"] * 50


def test_a_file_wins_over_a_bundled_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_data("diabetes", task="regression").X.shape == (442, 10)
    (tmp_path / "diabetes").write_text(CLEAN)
    assert read_data("diabetes").X.tolist() == X


def test_parquet(save):
    pytest.importorskip("pyarrow")
    frame = pd.read_csv(io.StringIO(CLEAN)).astype({"colour": "category", "b": "Int64"})
    data = read_data(save(frame.to_parquet()))
    assert (data.X.tolist(), data.y.tolist()) == (X, Y)
    frame.loc[2, "b"] = None
    with pytest.raises(InputError, match="Row 3, column 'b'"):
        read_data(save(frame.to_parquet()))
    with pytest.raises(InputError, match="not a sound Parquet"):
        read_data(save(frame.to_parquet()[:-20]))
    with pytest.raises(InputError, match="plain numbers and text"):
        read_data(save(frame.assign(b=b"\xff").to_parquet()))


def test_a_regression_target_cannot_be_categorical():
    with pytest.raises(InputError, match="--model svc"):
        read_data("diabetes", DataOptions(categorical=("target",)), "regression")


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (CLEAN.replace("blue", "red."), "full stop"),
        (CLEAN.replace("blue", "RED"), "--keep-case"),
        (CLEAN.replace("blue", '"blue').replace("4,red", '4,red"'), "Line 3, .* enclose 1 further row"),
        ("a,y\n[0.25],p\n[0.5],q\n[0.5],q\n", r"looks like numbers, such as '\[0.25\]'"),
        ("a,y\n０．５,p\n１．５,q\n１．５,q\n", "looks like numbers"),
        ("a,y\n1.0D+00,p\n2.5D-01,q\n2.5D-01,q\n", "looks like numbers"),
        (BODY.replace("\n", ",\n"), "column 4 counts as the last"),
        ("Survey\n" + BODY, "--skip-rows 0"),
        ("day,a,y\n2024-01-02,1,p\n2024-01-03,2,q\n", "looks like dates"),
        ("mass,a,y\n1.5 kg,1,p\n2 kg,2,q\n31kg,2,q\n", "numbers with the unit 'kg'"),
    ],
)
def test_a_guess_is_said_aloud(save, content, warning):
    [said] = read_data(save(content)).warnings
    assert re.search(warning, said)


@pytest.mark.parametrize(
    ("delimiter", "cell", "value"),
    [(";", "1,5", 1.5), (";", "1.5", 1.5), ("\t", "1.500", 1.5), (",", '"1,5"', 1.5), (";", "1,500", None),
     (";", "1.500", None), ("\t", "1,500", None), (",", '"1,500"', None)],
)  # fmt: skip
def test_the_first_decimal_mark_may_come_late(save, delimiter, cell, value):
    path = save(("a|y\n" + "1|p\n3|q\n" * 300).replace("|", delimiter) + f"{cell}{delimiter}p\n")
    if value is None:
        with pytest.raises(InputError, match="before decimals or between thousands"):
            read_data(path)
    else:
        assert read_data(path).X[-2:, 0].tolist() == [3, value]


@pytest.mark.parametrize("delimiter", ",; ")
def test_a_short_row_is_pointed_out_and_a_marked_gap_is_not(save, delimiter):
    text = 'y,a,b\np,1,2\nq,2,3\n"p\n",4,NA\np,7\nq,1,1\nq,1,NA\n'.replace(",", delimiter)
    [said] = read_data(save(text), DataOptions(target="y", missing="impute")).warnings
    assert said.startswith("Line 6 has too few cells, so")


@pytest.mark.parametrize("cell", ['"1\n"', '"\n1"', '"1\r\n\r\n"', '" 1\n "'])
@pytest.mark.parametrize("above", [1, 600])
def test_a_line_break_in_a_quoted_number_loses_no_row(save, cell, above):
    data = read_data(save("a,y\n" + "7,0\n" * above + f"2,{cell}\n{cell},0\n4,{cell}"))
    assert (data.X[above:, 0].tolist(), data.y[above:].tolist()) == ([2, 1, 4], [1, 0, 1])
    assert np.diff(data.lines[above:]).tolist() == [1 + cell.count("\n")] * 2
