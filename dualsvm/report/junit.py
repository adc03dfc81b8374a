"""A report as JUnit XML: a test case for each problem."""

from xml.etree import ElementTree

from dualsvm.comparison.results import Report
from dualsvm.comparison.tables import details
from dualsvm.data.words import printable
from dualsvm.document import plain_text


def junit(report: Report) -> str:
    """A problem is a failure exactly when it keeps the command from exiting with 0."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="dualsvm")
    properties = ElementTree.SubElement(suite, "properties")
    for name, version in report.versions.items():
        ElementTree.SubElement(properties, "property", name=name, value=version)
    failures, total = 0, 0.0
    for problem in report.problems:
        seconds = sum(outcome.seconds or 0.0 for outcome in problem.backends.values())
        total += seconds
        case = ElementTree.SubElement(
            suite, "testcase", classname="dualsvm", name=printable(problem.name), time=f"{seconds:.3f}"
        )
        if faults := [printable(fault) for fault in report.faults(problem)]:
            failures += 1
            failure = ElementTree.SubElement(case, "failure", message=faults[0])
            failure.text = "\n".join([*faults, "", plain_text(details(problem))])
    root.attrib.update(
        tests=str(len(report.problems)), failures=str(failures), errors="0", time=f"{total:.3f}"
    )
    suite.attrib.update(root.attrib, skipped="0")
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True), "utf-8") + "\n"
