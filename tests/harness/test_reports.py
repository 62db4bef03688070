"""Stored reports: their format, `tokstress report`, and the merging of shards."""

import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tokstress._cli import main
from tokstress._core.report import Result
from tokstress._run import agenda, loop
from tokstress._run.inputs.configuration import Configuration
from tokstress._run.reports import merging, schema, storage

STORED = Path(__file__).parent / "stored"
REFERENCE = Path(__file__).parents[2] / "reports"
VIEWS = ("--junit", "r.xml", "--html", "r.html", "--markdown", "r.md")


def shard(which, name=None, *, targets=("builtin:bpe",), change=lambda report: report, **given):
    """Stores the report of a shard in which every scenario passed."""
    reports = []
    for check in agenda.checks(Configuration(), targets, {"scenarios": ["race.*"], **given}, which):
        draft = loop.draft(check)
        draft.results += [Result(scenario=each, verdict="pass") for each in check.ids]
        reports.append(change(draft.report()))
    storage.write(name := name or f"{which[0]}.json", storage.dumps(reports))
    return name


def edited(change):
    data = json.loads((STORED / "format-1.json").read_text())
    change(data)
    Path("r.json").write_text(json.dumps(data))


def test_a_report_of_format_1_still_opens_draws_and_replays(capsys):
    assert main(["report", str(STORED / "format-1.json"), *VIEWS]) == 1
    for text in (capsys.readouterr().out, *(Path(name).read_text() for name in VIEWS[1::2])):
        assert "backend.truncation" in text
    [finding] = storage.load(str(STORED / "format-1.json")).findings
    assert (finding.id, finding.plan.schedules[0].a.options["max_length"]) == ("70240d8a", 8)
    assert main(["replay", str(STORED / "format-1.json"), "--strategy", "lock"]) == 0


def test_shards_of_format_1_with_several_subjects_still_merge():
    parts = [each for n in (1, 2) for each in storage.load_all(str(STORED / f"format-1-shard-{n}.json"))]
    raw, locked = merging.runs(parts)
    assert (raw.verdict, locked.verdict, len(locked.results)) == ("pass", "pass", 2)
    assert [each.waiver for result in raw.results for each in result.waived] == ["70240d8a"]


def test_the_shipped_schema_is_current():
    assert json.loads(schema.PATH.read_text()) == schema.schema(), (
        "run python -m tokstress._run.reports.schema"
    )


def test_real_reports_fit_the_schema_which_allows_new_fields_but_not_wrong_ones(run):
    validator = pytest.importorskip("jsonschema").Draft202012Validator(json.loads(schema.PATH.read_text()))
    validator.check_schema(validator.schema)
    fresh = run("builtin:bpe", "race.tokenize")
    texts = [path.read_text() for path in (*STORED.glob("*.json"), *REFERENCE.glob("*.json"))]
    for text in (*texts, storage.dumps([fresh]), storage.dumps([fresh, fresh])):
        validator.validate(data := json.loads(text))
        validator.validate(data | {"new": 1, "results": [each | {"new": 1} for each in data["results"]]})
        assert not validator.is_valid(data | {"verdict": "fine"})
        assert not validator.is_valid(data | {"results": [{"verdict": "pass"}]})


def test_fields_that_a_later_version_adds_are_ignored():
    edited(lambda data: (data.update(new=1), data["results"][0].update(new=1)))
    assert main(["report", "r.json"]) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data.update(verdict="pass"), "it says pass, but its results say fail"),
        (lambda data: data.update(verdict="inconclusive"), "but its results say fail"),
        (lambda data: data.update(verdict="pass", results=[]), "but its results say inconclusive"),
        (lambda d: d.update(verdict="pass", complete=False, results=d["results"][1:]), "say inconclusive"),
        (lambda data: data["results"][0].update(verdict="pass"), "says pass, but has findings"),
        (lambda data: data.update(format=2), "newer than this tokstress reads"),
        (lambda data: data.pop("format"), "not a tokstress report"),
        (lambda data: data.update(measurements=[{"name": "strategy"}]), "cannot draw it"),
        (lambda data: data.update(parts=[1]), "do not match its parts"),
        (lambda data: data["results"][0].update(calls="many"), "damaged: results.0.calls"),
    ],
)
def test_a_report_that_cannot_be_trusted_exits_2_with_the_cause(capsys, change, words):
    edited(change)
    assert main(["report", "r.json"]) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert words in message


def test_a_report_cut_short_anywhere_exits_2(capsys):
    whole = (STORED / "format-1.json").read_bytes().strip()
    for length in (0, 1, len(whole) // 2, len(whole) - 1):
        Path("r.json").write_bytes(whole[:length])
        assert main(["report", "r.json"]) == 2
        assert "not a whole JSON file" in capsys.readouterr().err


def test_shards_share_out_every_scenario_of_every_subject_once():
    targets = ("builtin:bpe", "builtin:unigram")
    names = [shard(f"{n}/3", targets=targets) for n in (3, 1, 2)]
    assert main(["report", *names, "--json", "all.json"]) == 0
    whole = agenda.checks(Configuration(), targets, {"scenarios": ["race.*"]})
    merged = storage.load_all("all.json")
    assert [tuple(e.scenario for e in report.results) for report in merged] == [each.ids for each in whole]
    assert sum(len(r.results) for name in names for r in storage.load_all(name)) == 2 * len(whole[0].ids)


def stopped(report):
    return replace(report, complete=False, verdict="inconclusive", results=report.results[1:])


def of_commit(commit):
    return lambda report: replace(report, environment={**report.environment, "commit": commit})


@pytest.mark.parametrize(
    ("others", "words"),
    [
        (list, "missing shard: 2/2"),
        (lambda: ["1.json"], "shard 1/2 was given 2 times"),
        (lambda: ["1.json", shard("2/2")], "shard 1/2 was given 2 times"),
        (lambda: [shard("2/2", seed=1)], "from a run with another seed or other options"),
        (lambda: [shard("2/2", frozen=True)], "from a run with another seed or other options"),
        (lambda: [shard("2/2", strategies=["lock"])], "missing shard: 2/2"),
        (lambda: [shard("2/3")], "missing shard: 2/2"),
        (lambda: [shard("2/2"), shard("1/2", "x.json", seed=1)], "missing shard: 2/2"),
        (lambda: [shard("2/2", change=of_commit("bbb"))], "their commit is aaa and bbb"),
        (lambda: [shard("2/2", change=stopped)], "shard 2/2 stopped early"),
        (lambda: [shard("2/2", change=lambda r: replace(r, results=r.results[1:]))], "no shard ran race."),
    ],
)
def test_a_missing_duplicated_foreign_or_incomplete_shard_is_no_pass(capsys, others, words):
    assert main(["report", shard("1/2", change=of_commit("aaa")), *others(), "--json", "all.json"]) == 3
    assert words in capsys.readouterr().out
    assert main(["report", "all.json"]) == 3


@pytest.mark.parametrize("which", ["0/2", "3/2", "1", "1/0", "a/b", ""])
def test_a_bad_shard_is_bad_usage(capsys, which):
    assert main(["check", "--shard", which]) == 2
    assert "a shard is I/N" in capsys.readouterr().err


def test_a_shard_with_nothing_to_run_earns_no_pass_itself_but_completes_the_merge():
    options = {"scenarios": ["race.tokenize"]}
    assert main(["check", "--scenario", "race.tokenize", "--shard", "2/2", "--json", "2.json"]) == 3
    assert main(["report", shard("1/2", **options), "2.json"]) == 0


def test_separate_runs_stay_apart_and_any_failure_exits_1(capsys):
    passing = [shard("1/1"), "whole.json"]
    assert main(["report", passing[0], "--json", passing[1]]) == 0
    assert main(["report", *passing, str(STORED / "format-1.json"), "--json", "all.json"]) == 1
    assert [report.verdict for report in storage.load_all("all.json")] == ["pass", "pass", "fail"]
    assert "FAILED: 2 of 3 passed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("report 1.json --html 1.json", "is read as input"),
        ("check --corpus 1.json --json ./1.json --corpus-field verdict", "1.json"),
        ("check --junit out --html out", "takes the junit output"),
        ("check --markdown 1.json/r.md", "cannot write"),
    ],
)
def test_a_bad_output_path_is_refused_before_anything_is_lost(capsys, line, words):
    before = Path(shard("1/1")).read_text()
    assert main(line.split()) == 2
    assert words in capsys.readouterr().err
    assert Path("1.json").read_text() == before


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.full(but=1)
def test_an_interrupted_run_keeps_what_it_had_and_no_file_says_that_it_passed(stop):
    for name in VIEWS[1::2]:
        Path(name).write_text("a stale pass")
    line = ["check", "--strategy", "lock", "--scenario", "race.tokenize", "--scenario", "stress.*"]
    line = [sys.executable, "-m", "tokstress", *line, "-v", "--budget", "200", "--json", "r.json", *VIEWS]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        next(each for each in process.stdout if each.startswith("PASS"))
        process.send_signal(stop)
    report = storage.load("r.json")
    assert (report.verdict, report.complete, report.results[0].verdict) == ("inconclusive", False, "pass")
    for name in VIEWS[1::2]:
        assert "incomplete" in (text := Path(name).read_text())
        assert "race.tokenize" in text or stop == signal.SIGKILL
