"""Views of reports that real runs made."""

from xml.etree import ElementTree

import pytest

from tokstress._run.reports import storage
from tokstress._views import figures

TRAVELLERS = "tokstress_scenarios.controls.travellers"


def test_a_check_writes_the_views_that_its_stored_report_gives_later(command, tmp_path):
    def outputs(name):
        return [part for view in ("junit", "html", "markdown") for part in (f"--{view}", f"{name}.{view}")]

    assert (
        command("check", "--scenario", "race.truncation", "--json", "r.json", *outputs("now")).returncode == 1
    )
    assert command("report", "r.json", *outputs("later")).returncode == 1
    for view in ("junit", "html", "markdown"):
        text = (tmp_path / f"now.{view}").read_text(encoding="utf-8")
        assert text == (tmp_path / f"later.{view}").read_text(encoding="utf-8")
        assert "B changed backend.truncation" in text
        assert "tokstress replay r.json" in text
    assert ElementTree.parse(tmp_path / "now.junit").getroot().get("failures") == "1"


def test_round_trips_are_a_table_of_transports_against_states(run, draw, parse, as_on_github):
    report = run(f"{TRAVELLERS}:drops_what_was_set", "pickle.cloudpickle")
    for shown in (parse(draw("html", report)), as_on_github(draw("markdown", report))):
        assert "transport fresh used changed twice busy" in shown.text
        assert "cloudpickle FAIL FAIL" in shown.text
        assert "sent by cloudpickle" in shown.text
        assert "dump_seconds" not in shown.text


def test_a_race_on_a_copy_is_a_timeline_too(run, draw, parse):
    page = parse(draw("html", run(f"{TRAVELLERS}:TravelsWithoutItsLock", "pickle.thread-safety")))
    assert [each.get("class") for each in page.attributes].count("timeline") == 1
    assert "tok = a copy of it" in page.text
    assert page.text.count("paused at") == 1


@pytest.mark.full
def test_every_figure_of_a_real_gate_is_understood_and_plotted(command, tmp_path, draw, parse):
    sides = ("--candidate", "builtin:bpe", "--baseline", "builtin:bpe", "--strategy", "lock")
    wide = ("--max-slowdown", 1000, "--max-memory-growth", 1000)  # so that the fewest rounds decide
    assert command("gate", *sides, *wide, "--scenario", "api.save", "--json", "gate.json").returncode == 0
    report = storage.load(str(tmp_path / "gate.json"))
    measured = figures.read(report)
    assert (len(measured.figures), measured.others) == (len(report.measurements), [])
    page = parse(draw("html", report, report))
    for words in ("candidate / baseline", "threads, baseline", "throughput, short prompt"):
        assert words in page.text
