"""Renders reports as JUnit XML, with a suite for each report and a case for each scenario."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tokstress._core.report import Report, Result
from tokstress._views import digest, status
from tokstress._views.terminal import block, printable

# Inconclusive is an error and not a skip, because CI systems draw skips green.
_TAGS = {"fail": "failure", "error": "error", "inconclusive": "error", "skipped": "skipped"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_WHOLE_RUN = "tokstress.run"


def render(reports: Sequence[Report]) -> str:
    root = Element("testsuites", name="tokstress")
    root.extend(_suite(run) for run in digest.of(reports).runs)
    if not reports:
        case = SubElement(SubElement(root, "testsuite", name="tokstress"), "testcase", name=_WHOLE_RUN)
        SubElement(case, "error", type="inconclusive", message="there is no report")
    for suite in (*root, root):
        suite.attrib |= {name: str(len(suite.findall(f".//{tag}"))) for name, tag in _COUNTS.items()}
    del root.attrib["skipped"]  # Jenkins's schema has it only on a suite
    for element in root.iter():
        # XML has no way to write most control characters, or a lone surrogate.
        element.text = element.text and printable(element.text)
        element.attrib = {name: printable(value) for name, value in element.attrib.items()}
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(run: digest.Run) -> Element:
    report = run.report
    suite = Element("testsuite", name=run.name, time=f"{report.seconds:.3f}")
    if moment := status.started(report):
        suite.set("timestamp", moment.replace(tzinfo=None).isoformat(timespec="seconds"))
    properties = SubElement(suite, "properties")
    for name, value in {"seed": report.seed, **report.environment}.items():
        if value is not None:
            SubElement(properties, "property", name=name, value=str(value))
    suite.extend(_case(run, result) for result in _results(run))
    if report.notes:
        SubElement(suite, "system-out").text = "\n".join(f"Note: {note}" for note in report.notes)
    return suite


def _results(run: digest.Run) -> Iterator[Result]:
    yield from run.report.results
    if reason := run.shortfall:
        failed = run.verdict == "fail" and run.report.complete
        yield Result(scenario=_WHOLE_RUN, verdict="fail" if failed else "inconclusive", reason=reason)
    elif not run.report.results:
        yield Result(scenario=_WHOLE_RUN, verdict=run.verdict, seconds=run.report.seconds)


def _case(run: digest.Run, result: Result) -> Element:
    case = Element("testcase", classname=run.name, name=result.scenario, time=f"{result.seconds:.3f}")
    verdict = status.of_result(result)
    if verdict != "pass":
        first = result.findings[0] if result.findings else None
        message = first.summary if first else result.reason
        outcome = SubElement(case, _TAGS[verdict], type=first.kind if first else verdict, message=message)
        outcome.text = "\n\n".join(block(run.report, result.scenario, f) for f in result.findings) or message
    remarks = [block(run.report, result.scenario, each, "ADVISORY") for each in result.advisories]
    for each in result.waived:
        told = block(run.report, result.scenario, each.finding, "WAIVED")
        remarks.append(f"{told}\n  Waived until {each.expires}: {each.reason}")
    if verdict != "skipped" and result.skipped:
        remarks.append("\n  ".join(["Calls skipped:", *result.skipped]))
    if remarks:
        SubElement(case, "system-out").text = "\n\n".join(remarks)
    return case
