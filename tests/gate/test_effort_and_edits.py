"""A solver that has become slower, and a suite that has moved on from its baseline."""

from pathlib import Path

SUITE = '[[case]]\ndata = "d.csv"\nC = [1, 2]\n'


def test_more_iterations_are_drift_only_on_request(cli, table):
    assert cli("record d.csv -o b.json --backends clarabel,scs").code == 0
    assert cli("check b.json --max-iterations 1").code == 0
    timid = "check b.json --json --option clarabel.max_step_fraction=0.5"
    assert cli(timid).code == 0
    ran = cli(f"{timid} --max-iterations 1.5")
    assert ran.code == 1
    assert [(each["backend"], each["quantity"]) for each in ran.json["findings"]] == [
        ("clarabel", "iterations")
    ]
    assert cli("check b.json --max-iterations nan").code == 2


def test_a_baseline_without_counts_says_so(cli):
    ran = cli("check --max-iterations 2", Path(__file__).with_name("baseline-1.json"))
    assert (ran.code, "Record it again" in ran.err) == (2, True)


def test_check_says_when_the_suite_has_been_edited(cli, table, tmp_path):
    (suite := tmp_path / "s.toml").write_text(SUITE)
    (tmp_path / "gate").mkdir()
    assert cli("record s.toml -o gate/b.json --backends clarabel,scs").code == 0
    suite.write_text("# A comment, and another order.\r\n" + SUITE.replace("1, 2", "2.0, 1"))
    assert cli("check gate/b.json --json").json["suite_edits"] is None
    suite.write_text(SUITE.replace("2", "3, 4"))
    ran = cli("check gate/b.json --json")
    assert (ran.code, "2 cases added and 1 removed" in ran.json["message"]) == (0, True)
    suite.unlink()
    assert "../s.toml is gone" in cli("check gate/b.json --json").json["suite_edits"]
