"""For test suites: assertions that the backends agree, and that their answers have not changed."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from dualsvm.comparison.gate.in_memory import check_in_memory, record_in_memory
from dualsvm.comparison.plan import Plan
from dualsvm.comparison.results import Report
from dualsvm.comparison.runner import compare

__all__ = ["assert_backends_agree", "assert_matches_baseline"]


def assert_backends_agree(
    estimator: Any, X: Any, y: Any = None, backends: Sequence[str] | None = None, **arguments: Any
) -> Report:
    """Run ``dualsvm.compare`` with the same arguments, and return its report.

    Raises:
        AssertionError: Unless the report is ``ok``. The message is the report.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    report = compare(estimator, X, y, backends, **arguments)
    if not report.ok:
        raise AssertionError(f"The verdict is '{report.verdict}'.\n\n{report}")
    return report


def assert_matches_baseline(
    estimator: Any,
    X: Any,
    y: Any,
    path: str | os.PathLike[str],
    update: bool = False,
    *,
    max_iterations: float | None = None,
    **arguments: Any,
) -> Report:
    """Compare the backends, hold their answers against those in a file, and return the report.

    Args:
        estimator: As for ``compare``, and so are ``X`` and ``y``. The file has a hash of the data, and no copy.
        path: The baseline.
        update: Write the baseline, and check nothing but that the backends agree.
        max_iterations: Fail if a backend's iterations have grown by more than this ratio.
        **arguments: Other arguments of ``compare``. Backends, tolerances and options default to the recorded ones.

    Raises:
        AssertionError: If the baseline is missing, if the data, the model or an answer has changed, or if the
            backends disagree.
    """
    __tracebackhide__ = True
    names = {each.name for each in fields(Plan)}
    given = {key: value for key, value in arguments.items() if key in names and value is not None}
    data = {"X": X, "y": y} | {key: value for key, value in arguments.items() if key not in names}
    if update:
        report, is_recorded = record_in_memory(Path(path), estimator, data, Plan(**given))
        if not is_recorded:
            raise AssertionError(f"Nothing was recorded: the verdict is '{report.verdict}'.\n\n{report}")
        return report
    if not os.path.lexists(path):
        raise AssertionError(
            f"There is no baseline {path}. Run this once with update=True, and commit the file."
        )
    checked = check_in_memory(Path(path), estimator, data, given, max_iterations)
    if not checked.ok:
        advice = "If the change is meant, run this once with update=True."
        raise AssertionError(f"The result against {path} is '{checked.label}'. {advice}\n\n{checked}")
    return checked
