"""Programs written against each release, and the data that it stored, keep working."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from release import observed
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import dualsvm
from dualsvm import steps
from dualsvm.testing import assert_matches_baseline

HERE = Path(__file__).parent
RELEASES = ("cc85ef5", "d1d0422")
INTERFACE = json.loads((HERE / "d1d0422/interface.json").read_text())
CASES = observed.cases()
NEW_DEFAULTS = {"indefinite"}
"""The parameters whose change of default is in docs/changelog.md."""
REMOVED = {"dualsvm.steps:Program.block", "dualsvm.steps:solve_raw(single_call)"}
"""The members and parameters whose upgrade step is in docs/changelog.md."""

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning", "ignore:The best score is on the edge"
)


def stored(suffix):
    paths = (f"{release}/{name}.{suffix}" for release in RELEASES for name in CASES)
    return [path for path in paths if (HERE / path).exists()]


def unpickled(path):
    return pickle.loads((HERE / path).read_bytes())


def assert_same(found, expected, where, tolerance=1e-11):
    if isinstance(expected, dict):
        for key in expected:
            assert_same(found[key], expected[key], f"{where}/{key}", tolerance)
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, where, tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance), where
    else:
        assert found == expected, where


@pytest.mark.parametrize("path", stored("pickle") + stored("model"))
def test_a_stored_model_gives_what_it_gave(path, tmp_path):
    file = HERE / path
    model = unpickled(path) if file.suffix == ".pickle" else dualsvm.load(file)
    expected, (fresh, _, rows) = json.loads(file.with_suffix(".json").read_text()), CASES[file.stem]
    assert type(model) is type(fresh)
    assert model.get_params().keys() == fresh.get_params().keys()
    copies = [model, pickle.loads(pickle.dumps(model))]
    if file.with_suffix(".model").exists():
        dualsvm.save(model, tmp_path / "again")
        copies.append(dualsvm.load(tmp_path / "again"))
    for each in copies:
        seen = observed.outputs(each, rows)
        assert seen.keys() == expected.keys()
        assert_same(seen, expected, path)


@pytest.mark.filterwarnings("ignore:The sigmoid kernel is indefinite")
@pytest.mark.parametrize("path", stored("pickle"))
def test_a_new_fit_gives_the_same_model(path):
    file = HERE / path
    expected, (_, arguments, rows) = json.loads(file.with_suffix(".json").read_text()), CASES[file.stem]
    for how_it_was_solved in "backend_", "attempts_", "n_iter_", "certificates":
        del expected.get("best", expected)[how_it_was_solved]
    if file.stem == "one-class-boundary":  # A new fit flags some of the rows on the boundary.
        del expected["predict"]
    model = unpickled(path).fit(**arguments)
    assert getattr(model, "best_estimator_", model).certificate_.certified
    assert_same(observed.outputs(model, rows), expected, path, tolerance=1e-7)


def test_a_stored_baseline_still_passes():
    report = assert_matches_baseline(dualsvm.SVC(), observed.X, observed.FOUR, HERE / "d1d0422/baseline.json")
    assert report.ok


@pytest.mark.parametrize("release", RELEASES)
def test_an_unfitted_pickle_can_be_fitted(release):
    model = unpickled(f"{release}/unfitted.pickle")
    with pytest.raises(NotFittedError):
        model.predict(observed.NEW)
    assert clone(model).C == 3
    assert model.fit(observed.X, observed.TWO).coef_.min() == 0


def test_names_and_their_members_remain():
    for path in INTERFACE["names"]:
        found = observed.resolved(path)
        has = {*dir(found), *getattr(found, "__dataclass_fields__", ())}
        assert {f"{path}.{name}" for name in INTERFACE["members"].get(path, []) if name not in has} <= REMOVED


def test_signatures_keep_their_parameters():
    for path, old in INTERFACE["signatures"].items():
        if path in REMOVED:
            continue
        new = observed.signature(observed.resolved(path))
        old = [each for each in old if f"{path}({each.split()[0]})" not in REMOVED]
        now = {name: (kind, default) for name, kind, default in (each.split(" ", 2) for each in new)}
        for name, kind, default in (each.split(" ", 2) for each in old):
            assert name in now, (path, name)
            assert now[name][0] in (kind, "POSITIONAL_OR_KEYWORD"), (path, name)
            assert default in (now[name][1], "required") or name in NEW_DEFAULTS, (path, name)
        positional = [each.split()[0] for each in old if " POSITIONAL" in each]
        assert [name for name in now if name in positional] == positional, path


def test_the_examples_of_the_manual_still_run(tmp_path):
    """In one other process, since they register models, kernels and backends. The Dask page is too slow for here."""
    pytest.importorskip("matplotlib")
    command = [sys.executable, HERE / "run_manual.py", HERE / "d1d0422/manual.txt", "docs/dask.md"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=600)
    assert result.returncode == 0, result.stderr


def test_flags_remain():
    now = observed.flags()
    for command, flags in INTERFACE["flags"].items():
        assert set(flags) <= set(now[command]), command


def test_json_keys_remain(tmp_path):
    now = observed.json_keys(tmp_path)
    for command, keys in INTERFACE["json"].items():
        assert set(keys) <= set(now[command]), command


def test_the_steps_keep_their_fields():
    (problem,) = steps.build_problems(dualsvm.SVC(kernel="linear"), observed.X, observed.TWO)
    result = steps.solve(problem.program, steps.Settings())
    assert problem.program.points is not None
    assert not np.any(problem.program.sides)
    assert not result.in_blocks
    assert steps.certify(problem.program, result.solution).certified
