from dataclasses import replace

import pytest

from tokstress._bench import timing
from tokstress._kinds.logits import timing as for_logits
from tokstress._kinds.logits.loops import Request
from tokstress._kinds.logits.timing import LOOPS
from tokstress._kinds.workloads import Work
from tokstress._subjects import devices

pytestmark = pytest.mark.torch
GUIDED = "guided, fixed lengths"


@pytest.fixture(autouse=True)
def _with_torch():
    pytest.importorskip("torch")


@pytest.mark.parametrize("name", ["temperature", "ends_after_three_tokens"])
def test_bench_records_tokens_a_second_for_each_way_and_each_kind_of_length(
    tokstress, subject, monkeypatch, name
):
    monkeypatch.setattr(timing, "RECORDED_ROUNDS", 1)
    done = tokstress("bench", subject(f"logit_costs:{name}"))
    assert done.status == 0, done.output
    for workload in LOOPS:
        entry = done.figures["throughput", workload, 1]
        assert (entry["unit"], entry["device"]) == ("tokens/s", "cpu")
        assert (("latency p50", workload, 1) in done.figures) != workload.startswith("unguided")
    assert ("throughput", GUIDED, 8) in done.figures
    assert done.report["environment"]["logits"] == "8 x 32000"
    names = {key[0] for key in done.figures}
    assert "memory" in names
    assert ("pickle size" in names) == (name == "temperature")  # a local function cannot be pickled


def test_the_gate_fails_a_slower_processor_and_does_not_judge_the_unguided_loop(gate, subject, monkeypatch):
    two = [each for each in for_logits.WORKS if str(each) in (GUIDED, "unguided, fixed lengths")]
    monkeypatch.setattr(for_logits, "WORKS", two)
    sides = (
        "--candidate",
        subject("logit_costs:slow_temperature"),
        "--baseline",
        subject("logit_costs:temperature"),
    )
    done = gate(*sides, scenarios=["logits.dtype"], slowdown=100)
    assert done.status == 1, done.output
    assert done.results["gate.speed"]["reason"].startswith(f"'{GUIDED}' takes")
    assert done.figures["throughput", "unguided, fixed lengths", 1]["verdict"] == "advisory"


def test_a_device_that_is_missing_exits_2(tokstress, subject):
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this machine has a CUDA device")
    done = tokstress("bench", subject("logit_costs:temperature"), "--device", "cuda")
    assert (done.status, done.figures) == (2, {})
    assert "--device cuda" in done.output


def test_the_device_is_waited_for_before_each_reading_of_the_clock(monkeypatch):
    events = []
    device = replace(devices.open_device("cpu"), synchronise=lambda: events.append("wait"))
    monkeypatch.setattr(devices, "open_device", lambda _: device)
    request = Request(convention="batch", width=64, prompts=[[1, 2]], own=True)
    timed_call = for_logits.LogitsWorkloads(request, {}).timed_call(
        Work(GUIDED), lambda _, scores: events.append("processor") or scores
    )
    prepared = timed_call.prepare(0)
    monkeypatch.setattr(
        for_logits, "time", type("Clock", (), {"perf_counter": lambda: events.append("clock") or 0})
    )
    tokens, _ = timed_call.call(prepared)
    assert tokens > 1
    assert events == ["wait", "clock", "processor", "wait", "clock"] * tokens
