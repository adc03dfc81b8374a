import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_raw_alphas_differ_and_refined_ones_are_exact(capsys):
    shown = run("iris_on_four_backends.py")
    assert np.ptp([each.alpha for each in shown["raw"].values()], axis=0).max() > 0.1
    assert {"osqp", "clarabel", "scs"} <= set(shown["refined"])
    for each in shown["refined"].values():
        assert 361 * each.alpha[shown["ON_MARGIN"]] == pytest.approx([5740, 6460, 5920, 6280], rel=1e-9)
    assert capsys.readouterr().out.endswith("Verdict: agree\n")


def test_the_certificate_catches_both_mistakes():
    shown = run("two_mistakes.py")
    right, equality, intercept = shown["certificates"].values()
    statuses, solutions = zip(*shown["attempts"].values(), strict=True)
    assert set(statuses) == {"optimal"}
    assert right.certified
    assert solutions[0].b == pytest.approx(-47 / 13)
    assert "equality" in equality.reason
    assert "duality gap" in intercept.reason


def test_the_risk_score_has_no_negative_weight_and_keeps_its_accuracy():
    shown = run("risk_score.py")
    table = shown["table"]
    assert table["free"].min() < 0 == table["signed"].min()
    assert (
        list(np.flatnonzero(table["signed"] == 0)) == list(np.flatnonzero(table["shadow price"])) == [5, 8, 9]
    )
    assert shown["accuracy"]["signed"] > shown["accuracy"]["free"] - 0.01


def test_parity_costs_accuracy():
    table = run("accuracy_against_parity.py")["table"]
    assert list(table["score gap (train)"])[1:] == pytest.approx(list(table.index)[1:], abs=1e-9)
    assert table["shadow price"].iloc[0] == 0
    for column in ("approval gap (test)", "accuracy (test)"):
        assert table[column].iloc[-1] < table[column].iloc[0] - 0.1


def test_the_convex_terms_are_certified(capsys):
    run("convex_terms.py")
    assert capsys.readouterr().out.count("\n  certified") == 4


def test_quantile_regression_solves_its_primal():
    shown = run("quantile_regression.py")
    X, y, quantile = shown["X"], shown["y"], shown["QUANTILE"]
    values, vectors = np.linalg.eigh(np.exp(-shown["GAMMA"] * (X - X.T) ** 2))
    w, b = cp.Variable(len(y)), cp.Variable()
    miss = y - (vectors * np.sqrt(values.clip(0))) @ w - b
    loss = cp.sum(cp.maximum(quantile * miss, (quantile - 1) * miss))
    primal = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + shown["C"] * loss))
    assert primal.solve(solver="CLARABEL") == pytest.approx(shown["result"].certificate.primal)
    assert shown["curve"] == pytest.approx(y - miss.value, abs=1e-4)
    assert shown["report"].verdict == "agree"


def test_the_enclosing_ball_solves_its_primal():
    shown = run("enclosing_ball.py")
    X, centre = shown["X"], cp.Variable((1, 4))
    primal = cp.Problem(cp.Minimize(cp.max(cp.norm(X - np.ones((len(X), 1)) @ centre, axis=1))))
    assert primal.solve(solver="CLARABEL") == pytest.approx(shown["radius"])
    assert shown["centre"] == pytest.approx(centre.value[0], abs=1e-3)
    assert shown["outside"] == pytest.approx(((X - shown["centre"]) ** 2).sum(axis=1) - shown["radius"] ** 2)
    assert shown["report"].verdict == "agree"


def test_new_texts_get_their_topics():
    shown = run("classify_text.py")
    assert shown["model"].certificate_.certified
    assert list(shown["predicted"]) == ["billing", "delivery", "login"]
