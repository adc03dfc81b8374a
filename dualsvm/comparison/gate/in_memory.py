"""A baseline of an estimator and data that are in no file."""

from pathlib import Path
from typing import Any

from dualsvm.comparison.document import plain_values
from dualsvm.comparison.foreign import study_of
from dualsvm.comparison.gate.baseline import (
    IN_MEMORY,
    Baseline,
    read_baseline_alone,
    unrecordable,
    write_baseline,
)
from dualsvm.comparison.gate.check import CheckReport, against_baseline
from dualsvm.comparison.gate.drift import Finding
from dualsvm.comparison.gate.fingerprint import fingerprint_in_memory
from dualsvm.comparison.plan import Plan, Study, named_infinity, parameters_of
from dualsvm.comparison.results import Report
from dualsvm.comparison.runner import compare_studies
from dualsvm.errors import InputError
from dualsvm.storage.atomic import check_writable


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
