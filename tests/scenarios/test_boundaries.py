"""`pickle.*` and `fork.*`, beyond their controls."""

# ruff: noqa: E501 - a table reads best with one row to a line

import subprocess
import sys

import pytest

from tokstress import UsageError, check, render
from tokstress._transports import registry
from tokstress._transports.arrival import Timeouts
from tokstress._transports.remote import in_background, watchdog
from tokstress._views.round_trips import STATES, rows

CONTROLS = "tokstress_scenarios.controls.travellers"


@pytest.mark.parametrize(
    ("name", "scenario", "causes", "failing_states"),
    [
        ("HoldsThree", "pickle.protocols", ["tokenizer.parts['waiting']", "tokenizer.parts['own'][0]", "tokenizer.clean"], "all"),
        ("LockOnlyOnceUsed", "pickle.protocols", ["tokenizer._lock"], "used changed twice busy"),
        ("ForwardsEverything", "pickle.cloudpickle", ["tokenizer.__class__"], "all"),
        ("TakesItsOwnLockAway", "pickle.cloudpickle", ["pickling harms the original"], "fresh used changed twice"),
        ("SendsOnlyIdleCopies", "pickle.cloudpickle", ["state that pickling leaves behind"], "busy"),
        ("SurvivesOnlyOnce", "pickle.cloudpickle", ["tokenizer._lock"], "twice"),
        ("KeptInAGlobal", "pickle.protocols", ["state that pickling leaves behind"], "all"),
        ("ForgetsAddedTokens", "pickle.protocols", ["tokenizer._inner._tokenizer.get_added_tokens_decoder()"], "changed twice"),
        ("forgets_a_label", "pickle.cloudpickle", ["tokenizer.adapter"], "all"),
    ],
)  # fmt: skip
@pytest.mark.full(but=3)
def test_the_fault_is_named_in_just_the_states_that_have_it(
    run, subject, name, scenario, causes, failing_states
):
    report = run(subject(f"travellers:{name}"), scenario, transports=["pickle:4", "cloudpickle"])
    assert [finding.cause for finding in report.findings] == causes, render(report)
    [(_, verdicts, _)] = rows(report)
    failed = " ".join(state for state, cell in zip(STATES, verdicts, strict=True) if cell == "fail")
    assert failed == failing_states.replace("all", "fresh used changed twice busy")


@pytest.mark.parametrize("name", ["DropsItsBookkeeping", "DumpsUnderItsLock"])
def test_a_copy_may_drop_counters_and_caches_and_may_wait_for_callers(run, subject, name):
    report = run(subject(f"travellers:{name}"), "pickle.cloudpickle", "pickle.deepcopy", "fork.after-use")
    assert report.passed, render(report)


@pytest.mark.full
def test_an_unrelated_interpreter_has_another_hash_seed(run, subject):
    report = run(subject("travellers:KeyedByAStringsHash"), "pickle.cloudpickle", "pickle.interpreter")
    assert [result.verdict for result in report.results] == ["pass", "fail"], render(report)


@pytest.mark.parametrize("transport", ["pickle:5", "pipe:fork", "interpreter"])
def test_a_far_side_that_dies_is_a_crash(run, subject, transport):
    report = run(subject("travellers:DiesAsItLoads"), "pickle.[pmi]*", transports=[transport])
    assert {finding.kind for finding in report.findings} == {"crash"}, render(report)


def test_an_item_that_a_queue_drops_is_reported_as_such_and_not_as_a_timeout(run):
    report = run(
        f"{CONTROLS}:holds_a_local_class", "pickle.multiprocessing", transports=["fork"], timeout=1e6
    )
    [finding] = report.findings
    assert (finding.kind, finding.cause) == ("unpicklable", "tokenizer.tokenizer.__class__")
    assert "the consumer waits for ever" in finding.summary
    assert "--transport" in finding.cure
    cells = {name: verdicts[STATES.index("changed")] for name, verdicts, _ in rows(report)}
    assert cells == {"queue:fork": "fail", "pipe:fork": "fail", "process:fork": "pass", "pool:fork": "fail"}


@pytest.mark.full
def test_downloaded_code_loads_under_spawn_and_not_in_an_unrelated_interpreter(run):
    report = run(f"{CONTROLS}:from_downloaded_code", "pickle.[mi]*", transports=["pool:spawn", "interpreter"])
    assert [result.verdict for result in report.results] == ["pass", "fail"], render(report)
    assert "cannot import model_code.ModelsOwnTokenizer" in report.findings[0].summary


def test_one_cause_is_told_once_over_all_transports(run):
    report = run(f"{CONTROLS}:HoldsALock", "pickle.*", transports=["pickle", "deepcopy", "pipe:fork"])
    assert [finding.cause for finding in report.findings] == ["tokenizer._lock"]
    assert render(report).count("Cure:") == 1


def test_a_subject_that_is_never_sent_can_opt_out(run):
    report = run(f"{CONTROLS}:HoldsALock", "pickle.*", "fork.*", "race.truncation", transports=["none"])
    assert report.passed, render(report)
    assert [each.scenario for each in report.results if each.verdict != "skipped"] == ["race.truncation"]


def test_what_most_users_never_meet_is_advice_under_a_glob(run):
    report = run("builtin:bpe", "fork.*", "pickle.dr*")
    assert report.passed, render(report)
    assert [each.scenario for each in report.results if each.advisories] == [
        "pickle.drift",
        "fork.parallel",
        "fork.busy",
    ]


def test_a_lock_that_is_held_for_one_line_is_met_by_a_fork(run, subject):
    [finding] = run(subject("travellers:Remade"), "fork.busy").findings
    assert (finding.kind, finding.cause) == ("hang", "hang in encode")


@pytest.mark.full
def test_a_fork_that_misses_the_call_in_the_backend_is_made_again(run, subject):
    report = run(subject("travellers:late_to_fork"), "fork.busy")
    assert report.verdict == "fail", render(report)


def test_a_fork_handler_may_wait_for_the_call_that_is_paused(run, subject):
    report = run(subject("travellers:WaitsToFork"), "fork.busy")
    assert report.passed, render(report)


def test_size_and_times_are_recorded(run):
    report = run("builtin:bpe", "pickle.cloudpickle", strategy="queue")
    assert all(
        e["bytes"] > 1000 and e["dump_seconds"] > 0 and e["load_seconds"] > 0 for e in report.measurements
    )
    assert len(report.measurements) == 6


class DefinedInThisTestFile:
    def __init__(self):
        from tokstress.scenarios import builtin_tokenizer

        self.tokenizer = builtin_tokenizer()

    def encode(self, text):
        return self.tokenizer.encode(text)


@pytest.mark.full
def test_a_class_of_the_callers_own_file_is_not_blamed_for_how_it_reached_us():
    report = check(DefinedInThisTestFile, scenarios="pickle.[pm]*", transports=["pickle:4", "pool:spawn"])
    assert report.passed, render(report)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["queue"], ["queue:spawn", "queue:forkserver", "queue:fork"]),
        (["fork"], ["queue:fork", "pipe:fork", "process:fork", "pool:fork", "dataloader:fork"]),
        (["pickle:2", "deepcopy"], ["pickle:2", "deepcopy"]),
        (["none"], []),
    ],
)
def test_transports_are_chosen_by_channel_or_start_method(names, chosen):
    assert list(registry.select(names)) == chosen
    assert set(chosen) < set(registry.select([])) == set(registry.select(["all"]))


@pytest.mark.parametrize(
    ("names", "words"), [(["clodpickle"], "cloudpickle"), (["none", "pipe"], "combined")]
)
def test_a_wrong_transport_is_bad_usage(names, words):
    with pytest.raises(UsageError, match=words):
        check(transports=names)


@pytest.mark.full
@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-bert/bert-base-uncased"])
def test_the_pool_of_a_real_tokenizer_crosses_every_boundary(run, pretrained, name):
    pretrained(name)
    report = run(
        name, "pickle.*", "pickle.drift", "fork.after-use", "fork.parallel", "fork.busy", strategy="queue"
    )
    assert report.passed, render(report)


def test_a_worker_that_waits_for_a_busy_child_of_its_own_does_not_hang():
    """As one does whose imports run a program, or that a fork server on a busy machine has yet to start."""
    busy = "import time\nwhile time.process_time() < 1: pass"
    waits = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {busy!r}])"
    with watchdog(Timeouts(idle=0.3, busy=120)) as watching:
        watching.follow((worker := subprocess.Popen([sys.executable, "-c", waits])).pid)
        assert watching.wait(in_background(worker.wait)) == 0
