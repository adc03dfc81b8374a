import json
from pathlib import Path

import pytest

from dualsvm import InputError
from dualsvm.comparison.gate.baseline import read_baseline
from dualsvm.comparison.gate.suites import BUILTIN_SUITE, OPTION_TYPES, Case, load_cases, read_suite
from dualsvm.estimators import MODELS

HERE = Path(__file__).parent
CASE = '[[case]]\ndata = "iris"\n'


def test_lists_multiply_and_an_option_goes_where_it_has_a_use():
    cases = read_suite(HERE / "suite-1.toml")
    inf = float("inf")
    assert [(each.model.kernel, *each.model.C, *each.model.gamma) for each in cases[:4]] == [
        ("linear", 1), ("linear", inf), ("rbf", 1, 0.5), ("rbf", inf, 0.5),
    ]  # fmt: skip
    assert [Case.from_dict(json.loads(json.dumps(each.to_dict(HERE))), HERE) for each in cases] == cases


def test_the_committed_baseline_is_of_the_built_in_suite():
    cases, (baseline, recorded) = read_suite(BUILTIN_SUITE), read_baseline(HERE.parent / "baseline.json")
    assert {case.model.model for case in cases} == set(MODELS)
    assert recorded == cases
    assert [each.data_sha256 for each in baseline.cases] == [
        study.fingerprint() for study in load_cases(cases, pytest.fail)
    ]


def test_names_say_how_cases_differ_and_errors_say_where(tmp_path):
    path = tmp_path / "s.toml"
    path.write_text(f'{CASE}scale = ["none", "minmax"]\n{CASE}drop = 1\n{CASE}C = 2')
    assert [study.name.removeprefix("iris: SVC, linear, ") for study in load_cases(read_suite(path), print)] == [
        "C=1, scale=none", "C=1, scale=minmax", "C=1, scale=none #3", "C=2",
    ]  # fmt: skip
    path.write_text(f'{CASE}{CASE}name = "second"\nclass_weight = "z=2"')
    with pytest.raises(InputError, match=r"^second: .* no class 'z'"):
        load_cases(read_suite(path), print)


def test_combinations_share_a_list_of_columns(tmp_path):
    (tmp_path / "s.toml").write_text(f"{CASE}C = [1, 2]\nfeatures = [1, 2]")
    first, second = (case.reading.features for case in read_suite(tmp_path / "s.toml"))
    assert first == ("1", "2")
    assert first is second


def test_a_suite_is_ranked_and_its_paths_are_relative_to_it(cli, table, tmp_path, substitute, lie):
    (tmp_path / "in").mkdir()
    text = '[[case]]\r\ndata = "../d.csv"\r\ntarget = 3\r\nC = [1, 2, 3, 4, 5]\r\n'
    (tmp_path / "in/s.toml").write_bytes(text.encode("utf-8-sig"))
    substitute("osqp", lie)
    ran = cli("compare in/s.toml --backends osqp,clarabel")
    rows = [line.split()[:4] for line in ran.out.splitlines()]
    assert ran.code == 1
    assert ["1", "clarabel", "5/5", "(100%)"] in rows
    assert ["2", "osqp", "0/5", "(0%)"] in rows


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no cases"),
        ("case = [1]", "no cases"),
        ("[[case]", "not valid TOML"),
        pytest.param("a = " + "[" * 10**5, "not valid TOML", id="deep"),
        pytest.param("#" * 2**20, "limit", id="long"),
        pytest.param("a." * 10**5 + "a = 1", "dots", id="dotted"),
        ("format = 2", "Upgrade"),
        ('format = "1"', "whole number"),
        ("C = 1\n" + CASE, "must be under"),
        ("[[case]]", "case 1: 'data'"),
        (CASE + "c = 1", "Did you mean 'C'"),
        (CASE + "C = []", "empty"),
        (CASE + 'C = "big"', "must be a number"),
        (CASE + "gamma = 1", "no use for"),
        pytest.param(
            CASE + "".join(f"{key} = {[1] * 999}\n" for key in ("C", "gamma", "nu")), "limit", id="many"
        ),
    ],
)
def test_a_bad_suite_is_refused(tmp_path, text, words):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        read_suite(tmp_path / "s.toml")


@pytest.mark.parametrize("value", ["{a = 1}", "2020-01-01", "[[[1]]]", "9" * 400, "[{}]", "nan"])
def test_no_key_takes_a_value_of_the_wrong_type(tmp_path, value):
    for key in ["name", *OPTION_TYPES]:
        (tmp_path / "s.toml").write_text(f"{CASE}{key} = {value}")
        with pytest.raises(InputError, match="case 1"):
            read_suite(tmp_path / "s.toml")
