"""``fuzz`` on one healthy solver, and on the same solver with a planted fault."""

import os
import runpy
import sys

import clarabel
import numpy as np
import pytest
from scipy import sparse

from dualsvm import InputError, fuzz, register_backend
from dualsvm.backends.table import BACKENDS


def healthy(Q, p, A, d, u, accuracy):
    bounded, identity = np.isfinite(u), sparse.eye_array(len(p), format="csr")
    rows = sparse.vstack([sparse.csr_array(A), -identity, identity[bounded]], format="csc")
    cones = [clarabel.ZeroConeT(len(d)), clarabel.NonnegativeConeT(len(p) + bounded.sum())]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = accuracy
    limits = np.r_[d, 0 * p, u[bounded]]
    found = clarabel.DefaultSolver(sparse.triu(Q, format="csc"), p, rows, limits, cones, settings).solve()
    return np.array(found.x), np.array(found.z[: len(d)]), str(found.status)


def reads(when=lambda Q, p, u: True, **changes):
    """A solver that misreads its input. Where the fault does not apply it gives up, which saves the test's time."""

    def solve(Q, p, A, d, u, accuracy):
        given = {"Q": Q, "p": p, "A": A, "d": d, "u": u, "accuracy": accuracy}
        changed = {name: change(given[name]) for name, change in changes.items()}
        if not when(Q, p, u) or all(np.array_equal(given[name], changed[name]) for name in changed):
            return None, None, "gave up"
        return healthy(**given | changed)

    return solve


def writes(alpha=lambda x, u: x, multipliers=lambda x: x):
    """A solver that spoils its output. It gives up on large programs, which saves the test's time."""

    def solve(Q, p, A, d, u, accuracy):
        if len(p) > 60:
            return None, None, "gave up"
        x, y, status = healthy(Q, p, A, d, u, accuracy)
        return alpha(x, u), multipliers(y), status

    return solve


def small(Q, p, u):
    return len(p) <= 60


FAULTS = {
    "p is 5% short": reads(small, p=lambda p: 0.95 * p),
    "Q is 0.01% large": reads(small, Q=lambda Q: 1.0001 * Q),
    "Q is 10% large above 250 variables": reads(lambda Q, p, u: 250 < len(p) < 400, Q=lambda Q: 1.1 * Q),
    "Q keeps only its diagonal above 1,000": reads(
        lambda Q, p, u: len(p) > 1000, Q=lambda Q: np.diag(Q.diagonal())
    ),
    "Q is in half precision": reads(
        small, Q=lambda Q: np.ldexp(np.round(np.frexp(Q)[0] * 2048) / 2048, np.frexp(Q)[1])
    ),
    "Q has a fixed ridge": reads(small, Q=lambda Q: Q + 1e-6 * np.eye(len(Q))),
    "Q loses entries below 1e-6": reads(small, Q=lambda Q: Q * (abs(Q) > 1e-6)),
    "Q is rescaled beyond 1e6": reads(small, Q=lambda Q: Q / max(Q.max() / 1e6, 1)),
    "u is capped at 1e3": reads(small, u=lambda u: np.minimum(u, 1e3)),
    "u is at least 1e-4": reads(small, u=lambda u: np.maximum(u, 1e-4)),
    "an infinite u is 100": reads(small, u=lambda u: np.where(np.isinf(u), 100, u)),
    "every u is the first": reads(small, u=lambda u: np.full_like(u, u[0])),
    "d is taken as zero": reads(small, d=lambda d: 0 * d),
    "the second equality is lost": reads(
        small, A=lambda A: A * (np.arange(len(A)) < 1)[:, None], d=lambda d: d * (np.arange(len(d)) < 1)
    ),
    "it stops at 1e-3": reads(small, accuracy=lambda _: 1e-3),
    "α below 1e-4 is zeroed": writes(alpha=lambda x, u: x * (x > 1e-4)),
    "α is rounded to four decimals": writes(alpha=lambda x, u: x.round(4)),
    "α is NaN for a tiny u": writes(alpha=lambda x, u: np.where(u < 1e-5, np.nan, x)),
    "λ has the wrong sign": writes(multipliers=lambda y: -y),
    "two λ are swapped": writes(multipliers=lambda y: y[::-1]),
}


@pytest.fixture(autouse=True)
def _table_is_restored():
    yield
    BACKENDS.pop("mine", None)


def wrong_sign(Q, p, A, d, u, accuracy):
    return FAULTS["λ has the wrong sign"](Q, p, A, d, u, accuracy)


class Found(KeyboardInterrupt):
    pass


def stop_at_the_first_finding(progress):
    if " 0 findings" not in progress:
        raise Found


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_its_seed_shows_it_again(fault):
    register_backend("mine", FAULTS[fault])
    with pytest.raises(KeyboardInterrupt) as stop:
        fuzz(["mine"], programs=400, isolate=False, progress=stop_at_the_first_finding)
    (finding,) = stop.value.report.findings
    again = fuzz(["mine"], seed=finding.seed, programs=1, isolate=False)
    assert (again.ok, again.findings[0].kind) == (False, finding.kind)


def test_healthy_solvers_are_not_blamed():
    register_backend("mine", writes())
    report = fuzz(["mine"], programs=150, isolate=False)
    assert report.ok
    assert report.counts["mine"]["right"] > 70


def test_a_crash_is_counted_and_is_no_finding():
    register_backend("mine", lambda *_: os._exit(1))
    report = fuzz(["mine", "clarabel"], programs=2)
    assert (report.ok, report.counts["mine"]["crashed"], report.counts["clarabel"]["right"]) == (True, 2, 2)


def test_the_command_groups_findings_and_shrinks_each_to_a_script(cli, tmp_path, monkeypatch):
    register_backend("mine", wrong_sign)
    ran = cli("fuzz --backends mine --programs 12 --json --shrink bugs")
    (finding,) = ran.json["findings"]
    assert (ran.code, ran.json["ok"], ran.json["backends"]["mine"]["programs"]) == (1, False, 12)
    assert finding["kind"] == "α is optimal, but the equality's multiplier has the wrong sign"
    assert finding["count"] == ran.json["backends"]["mine"]["false_claims"] > 1
    script = tmp_path / f"bugs/reproduce_mine_{finding['seed']}.py"
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["script"])
    with pytest.raises(SystemExit, match="wrong"):
        runpy.run_path(str(script))
    monkeypatch.setattr(sys, "argv", ["script", "CLARABEL"])
    assert len(runpy.run_path(str(script))["p"]) <= 4


@pytest.mark.parametrize(
    "line", ["--backends nope", "--backends scs --seconds 0", "--backends scs --seed -1", ""]
)
def test_bad_usage(cli, line):
    assert cli(f"fuzz {line}").code == 2


def test_a_missing_backend_is_no_pass(cli, substitute):
    substitute("osqp", version=None)
    assert cli("fuzz --backends osqp").code == 3
    with pytest.raises(InputError, match="empty"):
        fuzz([])
