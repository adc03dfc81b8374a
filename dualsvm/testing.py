"""For test suites: assertions that the backends agree, and that their answers have not changed."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.base import clone

from dualsvm.comparison.auditing import AUDIT_TOL, audit
from dualsvm.comparison.document import plain_values
from dualsvm.comparison.gate.baseline import Baseline, read_baseline_alone, unrecordable, write_baseline
from dualsvm.comparison.gate.check import CheckReport, Finding, against_baseline
from dualsvm.comparison.gate.suites import IN_MEMORY, fingerprint_in_memory
from dualsvm.comparison.plan import Plan, named_infinity, parameters_of
from dualsvm.comparison.results import Report
from dualsvm.comparison.runner import compare, compare_studies
from dualsvm.comparison.wrappers import Fitted, study_of, svm_to_fit
from dualsvm.errors import InputError
from dualsvm.estimators import BaseSVM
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
    audit_tol: float | None = None,
    **arguments: Any,
) -> Report:
    """Compare the backends, compare their answers with those in a file, and return the report.

    One of scikit-learn's SVMs is also fitted with all its own parameters, and that model must pass ``audit``.

    Args:
        estimator: As for ``compare``.
        X: The rows. The file has a hash of them, and no copy.
        y: The targets, likewise.
        path: The baseline.
        update: Write the baseline, if the backends agree and the audit passes.
        max_iterations: Fail if a backend's iterations have grown by more than this ratio.
        audit_tol: The tolerance of the audit. By default the recorded one, or else 0.01.
        **arguments: Other arguments of ``compare``. Backends, tolerances and options default to the recorded ones.

    Raises:
        AssertionError: If the baseline is missing, if the data, the model or an answer has changed, if the
            backends disagree, or if the audit fails.
    """
    __tracebackhide__ = True
    path, names = Path(path), {each.name for each in fields(Plan)}
    given = {key: value for key, value in arguments.items() if key in names and value is not None}
    fit_params = {key: value for key, value in arguments.items() if key not in names}
    fingerprint = partial(fingerprint_in_memory, {"X": X, "y": y} | fit_params)
    svm = svm_to_fit(estimator, X, y, fit_params)
    study = replace(study_of(svm), fingerprint=fingerprint)
    if update:
        check_writable(path)
        if path.is_file() and path.stat().st_size:
            _read(path)  # This raises unless the file is such a baseline, so that no other is replaced.
        report = compare_studies([study], Plan(**given))
        if unrecordable(report):
            raise AssertionError(f"Nothing was recorded: the verdict is '{report.verdict}'.\n\n{report}")
        if failures := _audit_findings(svm, report, audit_tol):
            raise AssertionError(f"Nothing was recorded: {failures[0].change}.")
        write_baseline(path, [_definition(report)], report, audit_tol=audit_tol)
        return report
    if not os.path.lexists(path):
        raise AssertionError(f"There is no baseline {path}. Run this once with update=True, and commit it.")
    baseline = _read(path)
    baseline.check_iteration_ratio(max_iterations)
    report = compare_studies([study], baseline.plan(**given))
    (case,), now = baseline.cases, _definition(report)
    then = case.definition
    changed = [key for key in then | now if then.get(key) != now.get(key)]
    changes = ", ".join(f"{key} {then.get(key)} → {now.get(key)}" for key in changed)
    if changes and fingerprint() == case.data_sha256:
        findings = (Finding("drift", each.name, None, "model", changes) for each in report.problems)
        checked = CheckReport(report.problems, report.plan, tuple(findings), baseline.versions)
    else:
        checked = against_baseline(baseline, report, max_iterations=max_iterations)
    failures = _audit_findings(svm, report, audit_tol or baseline.settings.audit_tol)
    checked = replace(checked, findings=(*checked.findings, *failures))
    if not checked.ok:
        advice = "If the change is meant, run this once with update=True."
        raise AssertionError(f"The result against {path} is '{checked.label}'. {advice}\n\n{checked}")
    return checked


def _audit_findings(svm: Fitted, report: Report, tol: float | None) -> list[Finding]:
    """Fit a scikit-learn SVM with its own solver, and return one finding if that model is not optimal to ``tol``.

    A dualsvm estimator gives none, since the comparison in ``report`` has already checked its fit.
    """
    if isinstance(svm.model, BaseSVM) or report.verdict == "infeasible":
        return []
    with warnings.catch_warnings(action="ignore"):  # The audit says whether it converged.
        model = clone(svm.model).fit(svm.X, svm.y, **svm.fit_params)
        result = audit(model, svm.X, svm.y, tol=tol or AUDIT_TOL, **svm.fit_params)
    if result.certified:
        return []
    distance = "" if result.w_distance is None else f", and w is off by {result.w_distance:.1%}"
    change = (
        f"scikit-learn's own fit of this {type(model).__name__} is not optimal: {result.reason}{distance}. "
        "Lower its tol, raise its max_iter or scale the features; or accept it with a larger audit_tol"
    )
    worst = max(report.problems, key=lambda each: each.problem.classes == result.classes)
    return [Finding("drift", worst.name, None, "audit", change, result.badness[1], result.tol)]


def _read(path: Path) -> Baseline:
    """The baseline at ``path``. Raises ``InputError`` if it was recorded from data files, and not from arrays."""
    baseline = read_baseline_alone(path)
    if [case.definition.get("data") for case in baseline.cases] != [IN_MEMORY]:
        raise InputError(f"{path} is a baseline of data files. Run dualsvm check on it, or use another name.")
    return baseline


def _definition(report: Report) -> dict[str, Any]:
    """The model's parameters and sizes, for the baseline. The sizes show a change in a pipeline's earlier steps."""
    estimator = report.problems[0].study.estimator
    programs = [each.problem.program for each in report.problems]
    values = {"data": IN_MEMORY, "model": estimator.spec.name, **named_infinity(parameters_of(estimator))}
    sizes = {"variables": sum(map(len, programs)), "weights": programs[0].linear and programs[0].linear.width}
    return dict(plain_values(values | sizes))
