"""What the page and the summary hold."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from tokstress._run.reports.outputs import Outputs
from tokstress._views import charts, digest, figures, summary


def plots(page):
    return [ElementTree.fromstring(each) for each in re.findall("<svg.*?</svg>", page, re.DOTALL)]


@pytest.mark.parametrize("view", ["html", "markdown"])
def test_a_cause_is_told_once_and_names_every_scenario_that_met_it(view, make, draw):
    report = make.reference("gpt2")
    text = draw(view, report, replace(report))
    assert text.count("B changed backend.truncation") == 1
    also = text[text.index("B changed backend.truncation") :].partition("Also")[2].partition("\n")[0]
    met = [r.scenario for r in report.results if any(f.cause == "backend.truncation" for f in r.findings)]
    assert len(met) > 2
    assert [scenario for scenario in met[1:] if scenario not in also] == []


@pytest.mark.parametrize("view", ["html", "markdown"])
def test_every_scenario_skip_and_version_is_shown(view, make, draw, parse, as_on_github):
    report = make.reference("gpt2")
    text = (parse if view == "html" else as_on_github)(draw(view, report)).text
    facts = [fact for result in report.results for fact in (result.scenario, result.reason)]
    facts += [report.environment["transformers"], report.environment["python"]]
    assert [fact for fact in facts if " ".join(fact.split())[:300] not in text] == []


@pytest.mark.parametrize("view", ["html", "markdown", "junit"])
def test_the_replay_command_holds_on_another_machine_and_only_where_there_is_a_plan(
    view, make, draw, tmp_path
):
    report = replace(make.reference("gpt2"), path=str(tmp_path / "out" / "report.json"))
    assert f"tokstress replay out/report.json {report.findings[0].id}" in draw(view, report)
    assert "tokstress replay" not in draw(view, replace(report, path=None))
    planless = draw(view, make.report(make.result("fail"), path=report.path))
    assert "backend.truncation went wrong" in planless
    assert "tokstress replay" not in planless


@pytest.mark.parametrize("view", ["html", "markdown", "terminal"])
def test_a_figure_that_a_failure_left_open_is_shown_as_stopped_and_not_as_unsure(view, make, draw, parse):
    def shown(**fields):
        report = make.report(make.result("fail"), measurements=(make.figure(10, 100, **fields),))
        text = summary.render(report) if view == "terminal" else parse(draw(view, report)).text
        return {word for word in ("unsure", "inconclusive", "stopped", "waived") if word in text.lower()}

    assert shown(verdict="inconclusive", stopped=True) == {"stopped"}
    assert "unsure" in shown(verdict="inconclusive")
    assert shown(verdict="pass", waived_up_to=12.0) == {"waived"}


def test_throughput_is_plotted_against_threads_for_each_strategy(make, draw):
    report = make.reference("gpt2-compare")
    row = report.measurements[0]
    chart = next(charts.throughput(figures.read(report).figures))
    stored = [w for w in row["workloads"] if w["tokens"] == 16 and not w["through_processor"]]
    assert [line.label.split()[0] for line in chart.lines] == [e["strategy"] for e in report.measurements]
    drawn = {threads: point.median for threads, point in chart.lines[0].points.items()}
    assert drawn == {each["threads"]: each["calls_per_second"]["median"] for each in stored}
    assert {"threads", "calls/s"} <= {each.text for each in plots(draw("html", report))[0].iter("text")}


def test_a_candidate_is_plotted_against_its_baseline_with_each_verdict(make, draw):
    entries = make.figure(70, 100, verdict="fail"), make.figure(200, 200, verdict="pass", workers=2)
    report = make.report(make.result("fail"), measurements=entries)
    ratios = plots(draw("html", report))[0]
    labels = {each.text: each.get("style") for each in ratios.iter("text")}
    assert "var(--fail)" in labels["1.43x fail"]
    assert "var(--pass)" in labels["1.00x pass"]
    assert "| 70.0 ±7.0 | calls/s | 100 ±10 | 1.43x ±0.14 |" in draw("markdown", report).replace("`", "")


def test_every_view_has_the_same_row_for_a_workload_under_the_name_that_a_waiver_takes(make, draw, parse):
    latency = {"name": "latency p50", "unit": "ms", "better": "lower", "workers": 2}
    entries = (
        make.figure(70, 100, verdict="fail", workers=2),
        make.figure(3, 2, verdict="advisory", **latency),
    )
    report = make.report(make.result("fail"), measurements=entries)
    row = "FAIL short prompt, 2 threads 70.0 ±7.0 calls/s 100 ±10 1.43x ±0.14 3.00 3"
    texts = parse(draw("html", report)).text, draw("markdown", report)
    assert [row in " ".join(re.sub("[|`]", "", each).split()) for each in texts] == [True] * 2
    # A terminal has no room for the spreads.
    assert "FAIL short prompt, 2 threads 70.0 calls/s 100 1.43x" in " ".join(summary.render(report).split())
    has_latency_row = ["1.50x" in each for each in (summary.render(report), *texts)]
    assert has_latency_row == [False, True, True]


def test_a_latency_that_was_judged_has_a_row_in_the_terminal_too(make):
    slow = make.figure(3, 2, verdict="fail", name="latency p50", unit="ms", better="lower")
    report = make.report(make.result("fail"), measurements=(make.figure(100, 100, verdict="pass"), slow))
    assert re.search(
        r"\nFAIL +short prompt, latency p50 .* 1.50x.*\nPASS +short prompt ", summary.render(report)
    )


def test_a_trend_follows_one_subject_in_the_order_in_which_its_runs_started(make, draw):
    def run(day, rate, target="mine"):
        return make.report(day=day, target=target, verdict="pass", measurements=(make.figure(rate),))

    reports = run(3, 30), run(1, 10), run(2, 999, "other"), run(2, 20)
    (history,) = digest.of(reports).histories
    (chart,) = charts.trend(history)
    assert {number: point.median for number, point in chart.lines[0].points.items()} == {1: 10, 2: 20, 3: 30}
    assert "run" in [each.text for each in plots(draw("html", *reports))[0].iter("text")]


def test_a_trend_says_when_a_library_or_the_machine_changed(make, draw):
    conditions = [("5.1", 2), ("5.1", 2), ("5.2", 8)]
    reports = [
        make.report(make.result("pass"), environment={"transformers": v, "cpus": n}) for v, n in conditions
    ]
    summary = draw("markdown", *reports)
    assert "| PASS | 3 | transformers 5.2, cpus 8 |" in summary
    assert "| PASS | 2 |  |" in summary


def test_a_run_with_no_verdict_is_not_plotted_as_one_with_no_faults(make):
    reports = [make.report(make.result(verdict)) for verdict in ("fail", "error", "pass")]
    (chart,) = charts.trend(digest.of(reports).runs)
    assert {number: point.median for number, point in chart.lines[0].points.items()} == {1: 1, 3: 0}


@pytest.mark.parametrize(
    "damage",
    [
        *({"median": value} for value in (float("nan"), float("inf"), None, "fast", 10**400, 0, -1)),
        {"median": 0, "low": 0, "high": 0, "samples": []},
        {"median": 1e29, "high": 1e-29},
        {"ratio": {"median": 0, "low": 0, "high": 0}},
        {"workers": None},
        {"ratio": {"median": 1}},
        {"name": "strategy"},
        {"name": ["a"], "value": 10**400, "unit": "s"},
    ],
    ids=lambda damage: str(damage)[:30],
)
def test_a_measurement_of_any_shape_is_still_shown(damage, make, draw):
    odd = make.figure(baseline=90.0, workload="odd one", driver="odd driver") | damage
    report = make.report(measurements=(odd, make.figure(workload="odd one", workers=2), {}))
    for view in ("html", "markdown"):
        assert "odd driver" in draw(view, report, report)


def test_only_the_views_that_were_asked_for_are_drawn(make):
    assert list(Outputs(junit="a", markdown="b").texts([make.report()])) == ["a", "b"]
