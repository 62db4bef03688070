"""The files beside this one were stored by releases 6d0ed37 and 7130d7b. Only `roots` have been emptied."""

import asyncio
import json
import pickle
import re
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest

from tokstress import check, render
from tokstress._bench.gate import faults
from tokstress._core.causes import CauseType
from tokstress._core.settings import Settings, Waiver
from tokstress._plans import findings
from tokstress._processes.lab import Lab
from tokstress._run import discovery, migrations, replay
from tokstress._run.loop import run_check
from tokstress._run.reports import plans, storage
from tokstress._run.session import references_for
from tokstress.scenarios import builtin_tokenizer

HERE = Path(__file__).parent
REPORTS = sorted(HERE.glob("reports/*.json"))
TORCH = [pytest.mark.torch, pytest.mark.skipif(not find_spec("torch"), reason="needs torch")]


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("path", [*REPORTS, HERE / "gate.json"], ids=lambda path: path.stem)
def test_a_report_opens_whole(path):
    assert holds(json.loads(storage.dumps(storage.load_all(str(path)))), json.loads(path.read_text()))


def test_there_is_a_report_for_each_kind_of_plan_that_it_had():
    stored = {type(storage.load(str(path)).findings[0].plan) for path in REPORTS}
    later = {"BothOrders", "Lag", "Scheduled"}
    assert {each.__name__ for each in set(plans.OURS) - stored} == later


def test_reason_codes_are_worked_out_for_it():
    report = storage.load(str(HERE / "gate.json"))
    assert [each.code for each in report.results] == ["", "other-kind", "undecided", "undecided"]
    assert render(report).splitlines()[-1].startswith("NOTHING FAILED, but the gate could not decide")
    assert storage.load(str(HERE / "reports/stress.sequence.json")).results[0].sampled


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(p, id=p.stem, marks=TORCH * p.stem.startswith(("logits", "offload", "engine")))
        for p in REPORTS
    ],
)
@pytest.mark.full(but=4)
def test_its_finding_replays_and_a_waiver_of_its_id_still_holds(path, server):
    report = storage.load(str(path))
    finding, scenario = report.findings[0], report.results[0].scenario
    with closing(Lab(server, report.subject, timeout=5)) as lab:
        again = replay.replay(references_for(lab), finding, None)
    assert again.shown or finding.id in migrations.ids_of(
        again.moved
    )  # a control's lines may have moved since
    if finding.deterministic:  # otherwise luck decides which of its ids a run meets
        settings = Settings(timeout=5, **waiving(finding.id))
        *_, now = run_check(server, report.subject, discovery.select([scenario]), settings)
        assert finding.id in [each.waiver for each in now.results[0].waived], render(now)


def test_an_id_does_not_depend_on_how_its_cause_is_worded():
    old, new = (
        CauseType("left-over", words)("Cache._items") for words in ("{name} left over", "stale {name}")
    )
    before, after = (findings.make("wrong-result", [each], ["encode"]) for each in (old, new))
    assert (before.cause, after.cause) == ("Cache._items left over", "stale Cache._items")
    assert migrations.ids_of(before) == migrations.ids_of(after)
    assert faults.among(after, [before])


def test_each_code_has_one_meaning_and_every_released_phrase_has_its_code():
    source = "".join(path.read_text() for path in (HERE.parents[1] / "harness").rglob("*.py"))
    codes = re.findall(r'CauseType\(\s*"([\w-]+)"', source)
    assert len(codes) == len(set(codes))
    assert migrations._PHRASES.keys() - set(codes) == {"speed", "memory"}  # the gate makes these two itself


def waiving(*ids):
    return {"waivers": tuple(Waiver(finding=each, reason="known", expires="2999-01-01") for each in ids)}


# Each id is what the release printed for that subject. It named its own pool, or no state at all.
@pytest.mark.parametrize(
    ("name", "scenario", "old_id"),
    [
        ("around_a_pool:PrivateSlot", "race.truncation", "ce17b7c4"),
        ("around_a_pool:PrivateSlot", "race.two-pauses", "5a6c954f"),
        ("around_a_pool:ReusesAnArray", "race.discovered", "6c029194"),
        ("around_a_pool:RestoresInFinally", "race.two-pauses", "6c029194"),
        ("around_a_pool:KeepsALimitInItsContext", "stress.sequence", "e5518803"),
        ("tokstress_scenarios.controls.wrappers:pooled_by_us", "race.set-then-call", "d98d19bf"),
    ],
)
@pytest.mark.full(but=2)
def test_its_waiver_holds_for_a_fault_that_is_now_told_better(run, subject, name, scenario, old_id):
    target = name if name.startswith("tokstress") else subject(name)
    [result] = run(target, scenario, **waiving(old_id)).results
    assert (result.findings, {each.waiver for each in result.waived}) == ((), {old_id})


def test_such_a_waiver_hides_no_fault_that_the_release_could_name(run, subject):
    ids = ("ce17b7c4", "5a6c954f", "6c029194", "e5518803")
    [finding] = run(subject("around_a_pool:KeepsTheText"), "race.discovered", **waiving(*ids)).findings
    assert finding.cause == "KeepsTheText.text"


def test_its_baseline_knows_a_fault_that_is_now_told_better_and_no_other(run, subject):
    before = storage.load(str(HERE / "blames-the-pool.json")).findings
    same, other = (
        run(subject(f"around_a_pool:{name}"), "race.discovered").findings[0]
        for name in ("ReusesAnArray", "KeepsTheText")
    )
    assert same.id != before[0].id
    assert (faults.among(same, before), faults.among(other, before)) == (True, False)


def test_its_configuration_waives_what_it_did_and_no_more():
    report = check(config=HERE / "configuration.toml")
    assert [each.finding.id for each in report.results[0].waived] == ["70240d8a"]
    assert [each.id for each in report.findings] == ["e33c0fa2"]


def test_its_pickle_of_every_wrapper_loads_with_its_changes():
    raw, text = builtin_tokenizer(), "the boats come back before the rain <new>"
    raw.add_tokens(["<new>"])
    raw.truncation_side = "left"
    wrappers = pickle.loads((HERE / "wrappers.pickle").read_bytes())
    assert asyncio.run(wrappers["asyncio"].encode(text)) == raw.encode(text)
    for each in (wrappers.pop("asyncio").sync, *wrappers.values()):
        assert each(text, truncation=True, max_length=4) == raw(text, truncation=True, max_length=4)
        assert each.backend_tokenizer.truncation is None  # a raw tokenizer keeps its last call's
    assert len(wrappers) == 5


@pytest.mark.parametrize(
    ("name", "allowed"),
    [pytest.param(*each, marks=TORCH) for each in (("regex", "ad"), ("offloaded", "ad"), ("schema", "ft"))],
)
def test_its_pickle_of_guided_loads(name, allowed):
    import torch

    tok, processors = builtin_tokenizer(), pickle.loads((HERE / "processors.pickle").read_bytes())
    ids, scores = torch.tensor([[5]]), torch.zeros(1, len(tok))
    assert tok.decode(processors[name](ids, scores.clone())[0].isfinite().nonzero()[:, 0]) == allowed
    assert tok.decode(processors["bad words"](ids, scores)[0].isinf().nonzero()[:, 0]) == " rain"
