"""A report or an audit as JUnit XML."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from dualsvm.comparison.audit.result import Audit
from dualsvm.comparison.document import plain_text
from dualsvm.comparison.results import Report
from dualsvm.comparison.tables import details
from dualsvm.data.words import printable


class _Case(NamedTuple):
    """It fails if it has ``faults``, and ``details`` are then shown beneath them."""

    name: str
    faults: list[str]
    details: str
    seconds: float = 0.0


def junit(report: Report) -> str:
    """A problem is a failure exactly when it keeps the command from exiting with 0."""
    cases = []
    for problem in report.problems:
        faults, seconds = report.faults(problem), sum(run.seconds or 0.0 for run in problem.backends.values())
        cases.append(_Case(problem.name, faults, plain_text(details(problem)) if faults else "", seconds))
    return _suite(cases, report.versions)


def audit_junit(result: Audit, name: str) -> str:
    """One test case, which fails unless the model is certified."""
    return _suite([_Case(name, [] if result.certified else [str(result.reason)], str(result))], {})


def _suite(cases: Sequence[_Case], versions: Mapping[str, str]) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="dualsvm")
    properties = ElementTree.SubElement(suite, "properties")
    for name, version in versions.items():
        ElementTree.SubElement(properties, "property", name=name, value=printable(version))
    for case in cases:
        element = ElementTree.SubElement(
            suite, "testcase", classname="dualsvm", name=printable(case.name), time=f"{case.seconds:.3f}"
        )
        if faults := [printable(fault) for fault in case.faults]:
            failure = ElementTree.SubElement(element, "failure", message=faults[0])
            failure.text = "\n".join([*faults, "", case.details])
    failures, total = sum(bool(case.faults) for case in cases), sum(case.seconds for case in cases)
    root.attrib.update(tests=str(len(cases)), failures=str(failures), errors="0", time=f"{total:.3f}")
    suite.attrib.update(root.attrib, skipped="0")
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True), "utf-8") + "\n"
