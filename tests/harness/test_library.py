import threading
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tokstress import UsageError, check, render
from tokstress._cli import main
from tokstress._core.settings import Settings
from tokstress._run.discovery import scenario
from tokstress._run.loop import run_check
from tokstress._run.reports import storage
from tokstress._run.targets import recipe_for
from tokstress.scenarios import Call, Serial, Skip, Stress, builtin_tokenizer


def test_a_closure_is_checked_and_replayed_and_no_child_is_left():
    name, before = "unigram", psutil.Process().children(recursive=True)
    report = check(lambda: builtin_tokenizer(name), scenarios="race.truncation")
    assert set(psutil.Process().children(recursive=True)) <= set(before)
    assert not report
    assert f"tokstress replay {report.path}" in render(report)
    assert main(["replay", report.path, report.findings[0].id[:4]]) == 1


def test_a_tokenizer_may_be_handed_over_as_it_is(run):
    assert run(builtin_tokenizer(), "race.tokenize").verdict == "fail"


@pytest.mark.full
def test_a_folder_a_json_file_and_a_strategy_of_ones_own_all_work(run, tmp_path):
    builtin_tokenizer().save_pretrained("saved")
    Path("cure.py").write_text("from tokstress.wrappers import make_thread_safe as wrap\n")
    for target in (tmp_path / "saved", "saved/tokenizer.json"):
        assert run(target, "race.truncation").verdict == "fail"
    assert run("saved", "race.truncation", "stress.processes", strategy="cure:wrap").passed


def _raises():
    raise KeyError("no such model")


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (_raises, "raised: KeyError: 'no such model'"),
        (lambda: None, "gave a NoneType, which is not a tokenizer"),
        (lambda: "gpt2", "gave a str, which is not a tokenizer"),
        (lambda: len, "not token ids"),
        (lambda: builtin_tokenizer, "which is not a tokenizer"),
        ("no_such_module:make", "cannot import no_such_module"),
        ("json:no_such_name", "json has nothing named"),
        ("string:digits", "is a str, not a function"),
        (7, "expected a target or a factory"),
    ],
)
def test_a_bad_factory_is_bad_input(run, target, words):
    with pytest.raises(UsageError, match=words):
        run(target)


def test_a_file_that_is_no_tokenizer_and_a_closure_that_cannot_travel_are_bad_input(run):
    Path("tokenizer.json").write_text("{}")
    with pytest.raises(UsageError, match=r"cannot load tokenizer\.json"):
        run("tokenizer.json")
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot send"):
        run(lambda: lock)


@pytest.mark.torch
def test_a_logits_processor_earns_no_pass_from_scenarios_for_tokenizers(run):
    pytest.importorskip("torch")
    report = run(lambda: lambda input_ids, scores: scores, "race.*")
    assert report.verdict == "inconclusive"
    assert "it is a logits processor, and they are for tokenizers" in render(report)


@pytest.mark.skipif(find_spec("torch") is not None, reason="torch is installed")
def test_a_logits_processor_without_torch_names_the_extra(run):
    with pytest.raises(UsageError, match="torch extra"):
        run(lambda: lambda input_ids, scores: scores)


def test_a_report_comes_back_whole_from_its_file(run):
    report = run("builtin:bpe", "race.tensors", "stress.threads", json="r.json")
    assert storage.load("r.json") == report


def test_a_subjects_text_cannot_drive_the_terminal(run):
    def make():
        class Rude:
            def encode(self, text):
                if threading.current_thread() is not threading.main_thread():
                    raise RuntimeError("\x1b[2J\rPASSED")
                return [1]

        return Rude()

    text = render(run(make, "race.discovered"))
    assert "\\x1b[2J" in text
    assert "\x1b" not in text
    assert "\r" not in text


@pytest.mark.full
def test_a_budget_buys_more_rounds(run):
    fixed, longer = (run("builtin:bpe", "stress.threads", strategy="queue", budget=b) for b in (None, 12))
    assert longer.passed
    assert longer.results[0].calls > fixed.results[0].calls


def _skips(tok):
    raise Skip("not for this one")


@pytest.mark.parametrize(
    ("plans", "verdict", "words"),
    [
        (lambda tok: [], "inconclusive", "ran nothing"),
        (lambda tok: [Stress("threads", (tok.encoding("a"),), workers=1)], "inconclusive", "overlapped"),
        (
            lambda tok: [Serial((Call("encode", (None,), may_raise=True),))],
            "inconclusive",
            "every call raised",
        ),
        (lambda tok: [Serial((Call("no_such_method"),))], "skipped", "has no no_such_method()"),
        (_skips, "skipped", "not for this one"),
        (lambda tok: [1 / 0], "error", "ZeroDivisionError"),
        (lambda tok: ["a plan"], "error", "not a plan"),
    ],
)
def test_a_scenario_that_did_no_real_work_does_not_pass(server, plans, verdict, words):
    *_, report = run_check(server, recipe_for("builtin:bpe"), [scenario("mine.test")(plans)], Settings())
    assert report.results[0].verdict == verdict
    assert words in report.results[0].reason
    assert not report.passed
