"""`tokstress watch` on broken programs, sound ones, and those of which it cannot tell."""

from importlib.metadata import version
from pathlib import Path

import pytest

TRUNCATES = ["shared", "shallow_copies", "locks_one_call", "a_lock_each", "semaphore_of_two"]
SOUND = [
    *(f"guarded_by {each}" for each in ("Lock", "RLock", "Semaphore", "Condition")),
    *("single_worker", "hands_over_by_queue", "one_for_each_thread", "equal_options", "awaited", "lets_go"),
    *(f"pooled {each}" for each in ("queue", "thread-local", "lock", "deepcopy-queue", "fast")),
    *(f"sets_and_calls {each}" for each in ("one_lock", "lease", "a_pool_each")),
    *("sets_in_phases", "cured_subclass", "cured_holder"),
]


def cases(programs, *, quick):
    """The others are left to the full run."""
    return [pytest.param(each, marks=() if each in quick else pytest.mark.full) for each in programs]


@pytest.mark.parametrize(
    "program", cases([*TRUNCATES, "loop_beside_executor", "paced_pool"], quick=["a_lock_each", "paced_pool"])
)
def test_a_rare_race_is_made_to_happen_and_both_lines_are_named(watch, line, program):
    done = watch(program)
    assert done.status == 1, done.told
    [finding] = done.races["findings"]
    assert {line("A"), line("B")} <= set(finding["where"])
    assert finding["cause"].startswith("backend.truncation of the tokenizer from programs.py:")
    assert done.report["measurements"][0]["value"] <= 2


@pytest.mark.parametrize(
    ("program", "state"),
    [
        ("special_tokens", "backend.encode_special_tokens"),
        pytest.param("sets_an_attribute", "tokenizer.model_max_length", marks=pytest.mark.full),
        ("adds_tokens", "backend.added_tokens"),
        pytest.param("bare_backend", "backend.truncation", marks=pytest.mark.full),
    ],
)
def test_each_kind_of_conflict_is_named(watch, program, state):
    done = watch(program)
    assert [each["cause"].split()[0] for each in done.races["findings"]] == [state], done.told


@pytest.mark.parametrize(
    ("program", "letter"),
    [
        pytest.param("sets_and_calls two_locks", "F", marks=pytest.mark.full),
        ("sets_and_calls pool", "F"),
        pytest.param("sets_and_awaits", "G", marks=pytest.mark.full),
    ],
)
def test_a_setting_that_another_caller_replaces_before_its_call_is_a_fault(watch, line, program, letter):
    done = watch(program)
    [finding] = done.races["findings"]
    assert finding["cause"].startswith("tokenizer.truncation_side"), done.told
    assert line(letter) in finding["where"]
    assert "lease(tok)" in finding["cure"]


def test_a_side_that_is_replaced_before_a_collator_pads_is_a_fault(watch, line):
    [finding] = watch("sets_and_pads by_attribute").races["findings"]
    assert (finding["cause"].split()[0], line("H") in finding["where"]) == ("tokenizer.padding_side", True)


@pytest.mark.full
@pytest.mark.skipif(version("transformers").startswith("4.43"), reason="pad takes no padding_side there")
def test_a_side_that_is_given_to_pad_cannot_be_replaced(watch):
    done = watch("sets_and_pads by_option")
    assert done.status == 0, done.told


@pytest.mark.full
def test_a_call_with_no_frame_of_the_users_is_put_where_it_was_submitted(watch, line):
    [finding] = watch("no_frame_of_its_own").races["findings"]
    assert {line("C"), line("D")} <= set(finding["where"])


@pytest.mark.full
@pytest.mark.parametrize("state", ["truncation", "added_tokens"])
def test_an_error_that_the_program_swallows_is_told_with_the_race_that_raised_it(watch, state):
    done = watch(f"swallows_errors {state}", "--passive")
    assert [each["cause"].split()[0] for each in done.races["findings"]] == [f"backend.{state}"], done.told
    borrows = tuple(map(int, version("tokenizers").split(".")[:2])) < (0, 23)
    assert ("Already borrowed" in done.told) == borrows


def test_a_fork_during_a_call_is_a_fault_once_the_child_uses_the_tokenizer(watch, line):
    done = watch("forks_while_busy")
    assert [each["where"][0] for each in done.races["findings"]] == [line("E")], done.told


@pytest.mark.parametrize(
    "program", cases([*SOUND, "hidden_lock"], quick=["hidden_lock", "pooled queue", "awaited", "lets_go"])
)
def test_a_sound_program_passes(watch, program):
    done = watch(program)
    assert (done.status, done.races["advisories"]) == (0, []), done.told


@pytest.mark.full
@pytest.mark.parametrize("program", ["guarded_by Lock", "hands_over_by_queue", "pooled queue"])
def test_a_guard_is_seen_without_a_pause(watch, program):
    done = watch(program, "--passive")
    assert (done.status, done.report["measurements"][0]["value"]) == (0, 0), done.told


@pytest.mark.full
def test_calls_that_could_meet_and_never_did_earn_no_pass(watch, line):
    done = watch("never_meet")
    assert (done.status, f"{line('A')} and {line('B')}" in done.told) == (3, True), done.told


def test_a_waiver_that_an_earlier_release_asked_for_still_holds(watch):
    Path("pyproject.toml").write_text(
        '[[tool.tokstress.waivers]]\ntarget = "watch"\n'
        'finding = "f6a91643"\nreason = "known"\nexpires = 2999-01-01\n'
    )
    done = watch("shared")
    assert (done.status, len(done.races["waived"])) == (0, 1), done.told


def test_a_stalled_loop_and_repeated_loading_are_advisories(watch):
    done = watch("wasteful")
    assert (done.status, [each["kind"] for each in done.races["advisories"]]) == (0, ["stall", "slowdown"])


@pytest.mark.full
def test_a_finding_is_an_ordinary_one_and_quotes_no_text_unless_asked(watch, command):
    views = ["--html", "r.html", "--junit", "r.xml", "--markdown", "r.md"]
    [finding] = watch("shared", *views).races["findings"]
    for name in ("r.json", *views[1::2]):
        assert "tok = tokstress.wrappers.make_thread_safe(tok)" in (text := Path(name).read_text())
        assert "secret" not in text
    assert (command("report", "r.json").returncode, command("replay", "r.json").returncode) == (1, 2)
    Path("pyproject.toml").write_text(
        f'[[tool.tokstress.waivers]]\nfinding = "{finding["id"]}"\nreason = "known"\nexpires = 2999-01-01\n'
    )
    again = watch("shared", "--keep-text")
    assert (again.status, "secret" in again.races["waived"][0]["finding"]["summary"]) == (0, True)
    assert watch("a_lock_each").status == 1
