"""For test suites: an assertion that the backends agree."""

from collections.abc import Sequence
from typing import Any

from dualsvm.comparison.results import Report
from dualsvm.comparison.runner import compare

__all__ = ["assert_backends_agree"]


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
