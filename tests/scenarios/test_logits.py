"""`logits.*` and `offload.*`, beyond their controls."""

import pytest

from tokstress import UsageError, render
from tokstress._core.settings import Settings
from tokstress._run import discovery
from tokstress._run.loop import run_check
from tokstress._run.targets import recipe_for

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")

CONTROLS = "tokstress_scenarios.controls.logits"
VARIATIONS = ("logits.re*", "logits.b*", "logits.w*", "logits.l*", "logits.d*")
NO_IMPORTS = ("pickle:4", "cloudpickle", "deepcopy", "fork")


@pytest.fixture
def run(server, subject):
    def run(name, *scenarios, transports=NO_IMPORTS, timeout=10, **recipe):
        target = name if ":" in name else subject(f"processors:{name}")
        settings = Settings(transports=transports, timeout=timeout)
        *_, report = run_check(server, recipe_for(target, **recipe), discovery.select(scenarios), settings)
        return report

    return run


@pytest.mark.parametrize(
    "name",
    [
        "top_p",
        "repetition_penalty",
        *(pytest.param(each, marks=pytest.mark.full) for each in ("temperature", "top_k")),
    ],
)
def test_a_processor_of_transformers_passes_when_shared(run, name):
    report = run(name, *VARIATIONS, "logits.race", "offload.*", "pickle.c*", sharing="shared")
    assert report.passed, render(report)


@pytest.mark.parametrize(
    "name",
    [
        "bad_words",
        "guided_and_offloaded",
        *(pytest.param(each, marks=pytest.mark.full) for each in ("all_four", "guided_regex")),
    ],
)
def test_a_sound_processor_passes_every_scenario_with_no_advice(run, name):
    pytest.importorskip("llguidance")
    constraint = {"vocab_size": 527} if name.startswith("guided") else {}
    report = run(name, **constraint)
    assert report.passed, render(report)
    assert [each.cause for result in report.results for each in result.advisories] == [], render(report)


@pytest.mark.parametrize(
    "name",
    [
        *(
            "OneRow",
            "with_prompt",
            "OneRowWithABatchsNames",
            "BatchWithARowsNames",
            "Module",
            "TakesAnything",
        ),
        *("OneWidthOnly", "HasNoPrompt", "EndsEarly", "a_plain_list", "per_row", "slow_factory"),
    ],
)
def test_how_a_processor_is_called_is_found_by_trying(run, name):
    report = run(name, *VARIATIONS, "pickle.d*py")
    assert report.passed, render(report)
    assert {r.verdict for r in report.results if r.scenario in ("logits.dtype", "pickle.deepcopy")} == {
        "pass"
    }


def test_one_that_serves_one_request_fails_when_the_user_shares_it(run):
    report = run("OneRow", "logits.requests", "logits.race", sharing="shared")
    assert [each.cause for each in report.findings] == ["state shared between requests", "OneRow.state"]


@pytest.mark.parametrize(
    ("name", "scenario", "kind"),
    [
        ("AssertsAndSaysNothing", "logits.beams", "exception"),
        ("ScalesAFlatView", "logits.layout", "exception"),
        ("WritesToAContiguousCopy", "logits.layout", "wrong-result"),
        ("GoesThroughNumpy", "logits.dtype", "exception"),
        ("MasksOnlyTheFirstRow", "logits.batch", "wrong-result"),
        ("KeyedByAShortDigest", "logits.cache-keys", "wrong-result"),
        ("LeaksNativeMemory", "logits.memory", "unbounded-growth"),
        ("CachesForEver", "logits.memory", "unbounded-growth"),
    ],
)
def test_a_fault_in_another_shape_is_caught(run, name, scenario, kind):
    report = run(name, scenario)
    assert [finding.kind for finding in report.findings] == [kind], render(report)


@pytest.mark.parametrize(
    ("name", "scenario"),
    [
        ("SeededByAHash", "logits.cache-keys"),
        ("GoesThroughProbabilities", "logits.dtype"),
        ("ChecksItsBucket", "logits.cache-keys"),
        ("CachesForAWhile", "logits.memory"),
    ],
)
def test_one_that_only_looks_like_those_passes(run, name, scenario):
    report = run(name, scenario)
    assert report.passed, render(report)


@pytest.mark.parametrize(
    ("name", "scenario"), [("RefusesBeams", "logits.beams"), ("RefusesViews", "logits.layout")]
)
def test_a_grammar_may_refuse_an_edge_if_it_says_so_at_once(run, name, scenario):
    [result] = run(name, scenario).results
    assert (result.verdict, result.reason[:10]) == ("skipped", "it refuses")


def test_padding_is_judged_only_for_a_declared_constraint(run):
    assert run("temperature", "logits.width").results[0].verdict == "skipped"
    assert run("temperature", "logits.width", vocab_size=100).verdict == "fail"
    assert run("BuiltForAPaddedHead", "logits.width", vocab_size=100).verdict == "fail"


def test_a_strategy_wraps_the_processor_of_every_request(run):
    broken = f"{CONTROLS}:AddsAFloat32Mask"
    report = run(broken, "logits.dtype", "logits.requests", strategy="tokstress.offload:CpuOffload")
    assert report.passed, render(report)


def test_row_by_row_work_is_only_advice_for_those_who_did_not_ask_about_devices(run):
    report = run(f"{CONTROLS}:MasksRowByRowOnTheDevice", "*.graphs")
    assert report.passed
    assert [each.cause for each in report.results[0].advisories] == ["work on the device for each row"]


def test_offload_adds_one_graph_at_any_batch_size_and_the_control_grows(run):
    report = run(f"{CONTROLS}:MasksRowByRowOnTheDevice", "offload.graphs")
    counts = {(e["name"].split()[0], e["way"], e["rows"]): e["value"] for e in report.measurements}
    for rows in (2, 8):
        assert counts["graph", "offloaded", rows] <= counts["graph", "unguided", rows] + 1
        assert counts["compilations", "offloaded", rows] == counts["compilations", "unguided", rows] == 0
        assert counts["transfers", "offloaded", rows] == 3  # the ids and the scores down, the scores up
    assert counts["graph", "direct", 8] > 3 * counts["graph", "direct", 2]
    assert all(each["stand_in"] for each in report.measurements)


def test_one_that_hangs_at_once_is_a_finding(run):
    [finding] = run("Hangs", "logits.dtype", timeout=1).findings
    assert finding.cause == "hang in __call__"


def test_one_that_cannot_be_driven_is_bad_input_with_the_cause(run):
    with pytest.raises(UsageError, match="returned a NoneType, and not the scores"):
        run("ReturnsNothing", "logits.dtype")


def _is_there(device):
    from importlib.util import find_spec

    return torch.cuda.device_count() > 0 if device == "cuda" else find_spec("habana_frameworks") is not None


@pytest.mark.parametrize("device", ["cuda", "hpu"])
def test_a_missing_device_is_bad_usage_and_never_the_cpu(run, device):
    if _is_there(device):
        pytest.skip(f"this machine has {device}")
    with pytest.raises(UsageError, match=f"--device {device}: "):
        run("temperature", "logits.dtype", device=device)


@pytest.mark.parametrize("device", ["cuda", "hpu"])
def test_on_a_real_device_offload_passes_and_the_control_fails(run, device):
    if not _is_there(device):
        pytest.skip(f"this machine has no {device}")
    report = run(f"{CONTROLS}:row_by_row_offloaded", "offload.*", *VARIATIONS, device=device)
    assert report.passed, render(report)
    assert report.environment["device_name"]
    assert run(f"{CONTROLS}:MasksACopy", "offload.tokens", device=device).verdict == "fail"


def test_a_cache_that_is_keyed_by_the_last_ids_alone_is_caught(run):
    [finding] = run("KeyedByItsLastIds", "logits.cache-keys").findings
    assert finding.cause == "KeyedByItsLastIds.known left over"


def test_a_fault_that_takes_a_large_batch_is_caught_and_a_bound_on_the_batch_is_none(run):
    [finding] = run("ForgetsTheChunksOffset", "logits.batch").findings
    assert finding.cause == "state shared between rows"
    report = run("HasRoomForSixteen", "logits.batch")
    assert report.passed, render(report)
