"""Real subjects. Their time is mostly a sleep, or their slowdown is gross, so noise changes no verdict."""

import pytest

from tokstress._bench import timing
from tokstress._cli import main
from tokstress._kinds.tokenizers.timing import DECODE, LONG, SHORT, WORKS
from tokstress._kinds.workloads import Work

SPREAD = {"samples", "median", "low", "high"}


@pytest.fixture
def against(gate, subject):
    def against(candidate, baseline, *arguments, **options):
        sides = ("--candidate", subject(f"costs:{candidate}"), "--baseline", subject(f"costs:{baseline}"))
        return gate(*sides, *arguments, scenarios=["api.results"], **options)

    return against


def test_bench_records_every_workload_with_its_samples_and_the_machine(tokstress, monkeypatch):
    monkeypatch.setattr(timing, "RECORDED_ROUNDS", 2)
    done = tokstress("bench", "--strategy", "queue")
    assert done.status == 0, done.output
    entries = done.report["measurements"]
    rates = {
        Work(e["workload"], e["driver"], e["workers"])
        for e in entries
        if e["name"] in ("throughput", "pickle time")
    }
    assert rates == set(WORKS)
    assert {"latency p50", "memory", "pickle size"} <= {each["name"] for each in entries}
    for each in entries:
        assert set(each) == {"name", "workload", "driver", "workers", "device", "unit", "better", *SPREAD}
        assert 0 < min(each["samples"]) <= each["low"] <= each["median"] <= each["high"]
    assert len(done.figures["throughput", LONG, 8]["samples"]) == 6
    assert {"transformers", "tokenizers", "processor", "host", "commit"} <= set(done.report["environment"])
    assert "short prompt, 8 asyncio tasks" in done.output


def test_a_narrow_wrapper_is_timed_on_what_it_offers_even_if_that_is_a_coroutine(
    tokstress, subject, only, monkeypatch
):
    monkeypatch.setattr(timing, "RECORDED_ROUNDS", 1)
    only(Work(SHORT), Work(SHORT, "asyncio", 8), Work(DECODE))
    done = tokstress("bench", subject("costs:Awaited"))
    assert done.status == 0, done.output
    assert [key[1:] for key in done.figures if key[0] == "throughput"] == [(SHORT, 1), (SHORT, 8)]
    assert "'decode' was not timed: AttributeError" in done.output


@pytest.mark.full
def test_the_same_code_passes_and_each_figure_stands_beside_the_baselines(against):
    done = against("Waits", "Waits", "--strict", slowdown=50)
    assert done.status == 0, done.output
    assert [each["verdict"] for each in done.results.values()] == ["pass"] * 3
    entry = done.figures["throughput", SHORT, 1]
    assert (set(entry["baseline"]), set(entry["ratio"]), entry["verdict"]) == (SPREAD, SPREAD, "pass")
    assert len(entry["samples"]) == len(entry["baseline"]["samples"]) == len(entry["ratio"]["samples"])


def test_twice_the_time_fails_under_the_limit_that_the_same_code_passes(against):
    done = against("WaitsTwice", "Waits", "--strict", slowdown=50)
    assert (done.status, done.results["gate.speed"]["verdict"]) == (1, "fail"), done.output


@pytest.mark.full
def test_a_slowdown_of_short_prompts_alone_fails_and_replay_says_to_run_the_gate(against, only, capsys):
    only(Work(SHORT), Work(DECODE))
    done = against("SlowOnShortPrompts", "Pooled", slowdown=300)
    assert done.status == 1
    [finding] = done.results["gate.speed"]["findings"]
    assert (finding["kind"], finding["plan"]) == ("slowdown", None)
    assert finding["summary"].startswith("'short prompt' takes")
    assert done.figures["throughput", DECODE, 1]["verdict"] != "fail"
    assert "Replay:" not in done.output
    assert main(["replay", "out.json"]) == 3
    assert "run the gate again" in capsys.readouterr().out


@pytest.mark.full
def test_a_lock_that_costs_only_threads_fails(against, only):
    only(Work(SHORT), Work(SHORT, workers=8))
    done = against("WaitsUnderALock", "Waits", slowdown=50)
    assert done.status == 1, done.output
    assert "'short prompt, 8 threads' takes" in done.results["gate.speed"]["reason"]


@pytest.mark.parametrize("candidate", ["Heavy", "Leaks"])
@pytest.mark.full(but=1)
def test_memory_growth_fails_whether_it_comes_at_once_or_call_by_call(against, candidate):
    done = against(candidate, "Pooled", "--transport", "none")
    assert done.status == 1, done.output
    assert done.results["gate.memory"]["findings"][0]["kind"] == "memory-growth"
    assert done.figures["memory", *list(done.figures)[-1][1:]]["verdict"] == "fail"


def test_an_inconclusive_speed_exits_0_and_says_so_unless_strict(against, monkeypatch):
    monkeypatch.setattr(timing, "RECORDED_ROUNDS", 1)
    monkeypatch.setattr(timing, "_PATIENCE", 0)  # too few to decide anything
    lenient, strict = against("Pooled", "Pooled"), against("Pooled", "Pooled", "--strict")
    assert (lenient.status, strict.status) == (0, 3)
    assert "inconclusive on speed and memory; that fails the gate only with --strict" in lenient.output
    assert lenient.figures["throughput", SHORT, 1]["verdict"] == "inconclusive"


def test_a_call_that_worked_and_now_raises_is_no_pass(against, only):
    only(Work(SHORT), Work(DECODE))
    done = against("CannotDecode", "Pooled")
    assert done.status == 3
    assert "cannot do 'decode': RuntimeError: the decoder is gone" in done.results["gate.speed"]["reason"]


@pytest.mark.parametrize(
    ("candidate", "work", "kind"),
    [
        ("HangsOnLongPrompts", Work(LONG), "hang"),
        ("CrashesOnLongPrompts", Work(LONG, "processes", 2), "crash"),
        ("CrashesOnLongPrompts", Work(DECODE), "crash"),
    ],
)
@pytest.mark.full(but=1)
def test_a_subject_that_breaks_down_while_timed_is_a_finding(against, only, candidate, work, kind):
    only(Work(SHORT), work)
    done = against(candidate, "Pooled", "--timeout", 2)
    assert done.status == 1, done.output
    assert done.results["gate.speed"]["findings"][0]["kind"] == kind


def test_max_memory_holds_while_a_subject_is_timed(tokstress, subject, only):
    only(Work(SHORT))
    done = tokstress("bench", subject("costs:Leaks"), "--max-memory", 200)
    assert (done.status, "grew past the limit of 200 MiB" in done.output) == (1, True), done.output


def test_a_breakdown_that_the_baseline_has_too_is_told_and_does_not_fail(against):
    done = against("CrashesOnLongPrompts", "CrashesOnLongPrompts")
    assert done.status == 0, done.output
    assert "exit with status 7" in done.results["gate.speed"]["reason"]


@pytest.mark.full
def test_a_waived_crash_leaves_the_speed_undecided(against, tmp_path):
    [crash] = against("CrashesOnLongPrompts", "Pooled").results["gate.speed"]["findings"]
    waiver = f'finding = "{crash["id"]}"\nreason = "known"\nexpires = 2999-01-01\nscenarios = ["gate.*"]'
    (tmp_path / "pyproject.toml").write_text(f"[[tool.tokstress.waivers]]\n{waiver}")
    done = against("CrashesOnLongPrompts", "Pooled", "--strict")
    assert (done.status, len(done.results["gate.speed"]["waived"])) == (3, 1), done.output


@pytest.mark.full
def test_the_configuration_gives_subjects_limits_and_waivers(tokstress, subject, only, tmp_path):
    only(Work(SHORT))
    table = f'[tool.tokstress]\nsubjects = ["{subject("costs:Heavy")}"]\nscenarios = ["race.truncation"]\n'
    table += 'transports = ["none"]\nmax-slowdown = 200\n'

    def gate(more):
        (tmp_path / "pyproject.toml").write_text(table + more)
        return tokstress("gate", "--baseline", subject("costs:Pooled"))

    [finding] = gate("").results["gate.memory"]["findings"]
    assert gate("max-memory-growth = 100000\n").status == 0
    waiver = (
        f'[[tool.tokstress.waivers]]\nfinding = "{finding["id"]}"\nreason = "meant"\nexpires = 2999-01-01\n'
    )
    waived = gate(waiver + "up-to.memory = 1000\n")
    assert (waived.status, "unused" in waived.output) == (0, False)
    assert waived.results["gate.memory"]["waived"][0]["reason"] == "meant"
