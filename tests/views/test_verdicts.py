"""No view looks green unless a pass was earned, whatever the number of reports."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from tokstress._core.report import Shard, Waived

NO_PASS = {
    "no report": lambda m: [],
    "no result": lambda m: [m.report()],
    "no result, stored as a pass": lambda m: [m.report(verdict="pass")],
    "only skips": lambda m: [m.report(m.result("skipped"))],
    "cut short": lambda m: [m.report(m.result("pass"), complete=False)],
    "cut short, stored as a pass": lambda m: [m.report(m.result("pass"), complete=False, verdict="pass")],
    "inconclusive": lambda m: [m.report(m.result("pass"), m.result("inconclusive", "race.two"))],
    "error": lambda m: [m.report(m.result("pass"), m.result("error", "race.two"))],
    "a fault, stored as a pass": lambda m: [m.report(m.result("fail"), verdict="pass")],
    "a finding in a passing result": lambda m: [m.report(m.result("pass", findings=(m.finding(),)))],
    "passes, stored as a failure": lambda m: [m.report(m.result("pass"), verdict="fail")],
    "passes, stored as skipped": lambda m: [m.report(m.result("pass"), verdict="skipped")],
    "a benchmark cut short": lambda m: [m.report(measurements=({"name": "n"},), complete=False)],
    "one subject of two": lambda m: [m.report(m.result("fail")), m.report(m.result("pass"), target="other")],
    "an earlier run": lambda m: [m.report(m.result("fail"), day=1), m.report(m.result("pass"), day=2)],
}


def red_cases(xml):
    root = ElementTree.fromstring(xml)
    red = [case for case in root.iter("testcase") if {"failure", "error"} & {each.tag for each in case}]
    assert int(root.get("failures")) + int(root.get("errors")) == len(red)
    return red


def banner(page):
    return page.attributes[page.tags.index("header")]["data-verdict"]


@pytest.mark.parametrize("case", NO_PASS)
def test_no_view_is_green_where_no_pass_was_earned(case, make, draw, parse):
    reports = NO_PASS[case](make)
    assert red_cases(draw("junit", *reports))
    assert banner(parse(draw("html", *reports))) in ("fail", "error", "inconclusive")
    assert draw("markdown", *reports).startswith(("## ❌", "## ⚠️"))


def test_a_pass_with_skips_advisories_and_waivers_is_green_in_every_view(make, draw, parse):
    waived = Waived(finding=make.finding("self.buffer"), reason="fixed upstream", expires="2031-01-01")
    passed = make.result("pass", advisories=(make.finding("pickled bytes"),), waived=(waived,))
    report = make.report(passed, make.result("skipped", "race.two", reason="it has no pad token"))
    junit, page, summary = (draw(view, report) for view in ("junit", "html", "markdown"))
    assert (red_cases(junit), banner(parse(page))) == ([], "pass")
    assert summary.startswith("## ✅ tokstress: Passed, with 1 fault waived")
    for text in (junit, page, summary):
        for fact in (
            "self.buffer went wrong",
            "fixed upstream",
            "2031-01-01",
            "pickled bytes",
            "no pad token",
        ):
            assert fact in text


def test_a_comparison_does_not_call_its_subject_safe(make, draw, parse):
    report = make.reference("gpt2-compare")
    page = parse(draw("html", report))
    assert banner(page) == "measured"
    assert "fast ranks first" in page.text
    assert "none (unsafe)" in page.text
    assert red_cases(draw("junit", report)) == []


def test_a_benchmark_does_not_call_its_subject_safe(make, draw, parse):
    page = parse(
        draw("html", make.report(make.result("pass", "bench.workloads"), measurements=[make.figure()]))
    )
    assert banner(page) == "measured"
    assert "no check for faults" in page.text


def test_a_speed_that_the_gate_could_not_judge_is_amber_and_no_pass(make, draw, parse):
    undecided = make.result("skipped", "gate.speed", reason="inconclusive: too noisy", code="undecided")
    report = make.report(make.result("pass"), undecided)
    page = parse(draw("html", report))
    assert banner(page) == "inconclusive"
    assert "Not passed mine verdict scenario why UNSURE gate.speed inconclusive: too noisy" in page.text
    assert draw("markdown", report).startswith("## ⚠️")
    assert ElementTree.fromstring(draw("junit", report)).find(".//*[@name='gate.speed']/skipped") is not None


def test_the_subjects_of_a_shard_earn_their_pass_together(make, draw):
    shard = Shard(index=1, count=2, run="r", scenarios=("race.one", "race.two"))
    idle, busy = (make.report(make.result(each), target=each, shard=shard) for each in ("skipped", "pass"))
    assert red_cases(draw("junit", idle, busy)) == []
    assert "This shard passed" in draw("markdown", idle, busy)
    assert "pass, shard 1/2" in draw("html", idle, busy)
    assert red_cases(draw("junit", idle))


def test_a_cured_fault_moves_into_the_past_whatever_the_order_of_the_files(make, draw, parse):
    broken, cured = make.report(make.result("fail"), day=1), make.report(make.result("pass"), day=2)
    page = draw("html", cured, broken)
    assert page == draw("html", broken, cured)
    assert "The latest run passed; 1 earlier run did not" in page
    assert ('id="faults"' in page, 'id="past"' in page) == (False, True)


@pytest.mark.parametrize(
    "later",
    [
        lambda m: m.report(m.result("pass", "race.other")),
        lambda m: m.report(m.result("skipped"), m.result("pass", "race.other")),
        lambda m: m.report(m.result("inconclusive")),
        lambda m: m.report(m.result("pass"), complete=False),
        lambda m: m.report(measurements=({"name": "throughput"},), verdict="pass"),
    ],
    ids=["another shard", "a skip", "inconclusive", "cut short", "a benchmark"],
)
def test_a_later_run_that_did_not_judge_the_scenario_leaves_its_fault_standing(later, make, draw, parse):
    page = draw("html", make.report(make.result("fail")), later(make))
    assert banner(parse(page)) == "fail"
    assert 'id="faults"' in page


def test_junit_has_a_case_for_each_scenario_and_a_suite_of_its_own_for_each_report(make, draw):
    raw, pooled = make.reference("gpt2"), make.reference("gpt2-queue")
    suites = ElementTree.fromstring(draw("junit", raw, pooled, replace(raw))).findall("testsuite")
    assert len({suite.get("name") for suite in suites}) == 3
    suite = next(each for each in suites if each.get("name") == "openai-community/gpt2, run 1")
    tags = {"fail": ["failure"], "skipped": ["skipped"], "pass": []}
    cases = {c.get("name"): [e.tag for e in c if e.tag != "system-out"] for c in suite.iter("testcase")}
    assert cases == {result.scenario: tags[result.verdict] for result in raw.results}
    assert "B changed backend.truncation" in suite.find("testcase[@name='race.truncation']/failure").text
