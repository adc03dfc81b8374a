"""For test suites: assertions that the backends agree, and that their answers have not changed."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from dualsvm.comparison.document import plain_values
from dualsvm.comparison.gate.baseline import (
    IN_MEMORY,
    Baseline,
    fingerprint_in_memory,
    read_baseline_alone,
    unrecordable,
    write_baseline,
)
from dualsvm.comparison.gate.check import CheckReport, Finding, against_baseline
from dualsvm.comparison.plan import Plan, Study, named_infinity, parameters_of
from dualsvm.comparison.results import Report
from dualsvm.comparison.runner import compare, compare_studies
from dualsvm.comparison.wrappers import study_of
from dualsvm.errors import InputError
from dualsvm.storage.atomic import check_writable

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


def record_in_memory(path: Path, estimator: Any, data: dict[str, Any], plan: Plan) -> tuple[Report, bool]:
    """The comparison, and whether it was fit to be written. ``data`` holds X, y and the other arguments of fit."""
    check_writable(path)
    if path.is_file() and path.stat().st_size:
        _read(path)  # Any other file is not this function's to replace.
    study, fingerprint = _study(estimator, data), fingerprint_in_memory(data)
    report = compare_studies([study], plan)
    if is_recorded := not unrecordable(report):
        write_baseline(path, [_definition(report)], [fingerprint], report)
    return report, is_recorded


def check_in_memory(
    path: Path, estimator: Any, data: dict[str, Any], given: dict[str, Any], max_iterations: float | None
) -> CheckReport:
    """``given`` are the fields of ``Plan`` that take the place of the recorded ones."""
    baseline, study = _read(path), _study(estimator, data)
    baseline.check_iteration_ratio(max_iterations)
    (case,), fingerprint = baseline.cases, fingerprint_in_memory(data)
    report = compare_studies([study], baseline.plan(**given))
    then, now = case.definition, _definition(report)
    if fingerprint != case.data_sha256 or now == then:
        return against_baseline(baseline, [fingerprint], report, max_iterations=max_iterations)
    changes = [
        f"{key} {then.get(key)} → {now.get(key)}" for key in then | now if then.get(key) != now.get(key)
    ]
    findings = (Finding("drift", each.name, None, "model", ", ".join(changes)) for each in report.problems)
    return CheckReport(report.problems, report.plan, tuple(findings), baseline.versions)


def _read(path: Path) -> Baseline:
    baseline = read_baseline_alone(path)
    if [case.definition.get("data") for case in baseline.cases] != [IN_MEMORY]:
        raise InputError(
            f"{path} is a baseline of data files. Run dualsvm check on it, or choose another name."
        )
    return baseline


def _study(estimator: Any, data: dict[str, Any]) -> Study:
    return study_of(estimator, data["X"], data["y"], {key: data[key] for key in data.keys() - {"X", "y"}})


def _definition(report: Report) -> dict[str, Any]:
    """It is only compared, and never built again. The sizes show a change in a pipeline's earlier steps."""
    estimator = report.problems[0].study.estimator
    programs = [each.problem.program for each in report.problems]
    values = {"data": IN_MEMORY, "model": estimator.spec.name, **named_infinity(parameters_of(estimator))}
    sizes = {"variables": sum(map(len, programs)), "weights": programs[0].linear and programs[0].linear.width}
    return dict(plain_values(values | sizes))
