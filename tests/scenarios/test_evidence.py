"""A pass needs evidence, and a failure the right words."""

import os
import resource
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tokstress import UsageError, render
from tokstress._bench.gate.faults import among
from tokstress._core.settings import Settings, Waiver
from tokstress._run import discovery
from tokstress._run.loop import run_check
from tokstress._run.targets import recipe_for

STATEFUL = "tokstress_scenarios.controls.stateful"


def with_torch(test):
    return pytest.mark.torch(pytest.mark.skipif(not find_spec("torch"), reason="needs torch")(test))


@pytest.fixture
def check(server, subject):
    """Children stay in the folder in which the server started, so subjects that use files get a command."""

    def check(name, *scenarios, recipe=None, **settings):
        chosen = recipe_for(name if ":" in name else subject(f"evidence:{name}"), **recipe or {})
        return [*run_check(server, chosen, discovery.select(scenarios), Settings(**settings))][-1]

    return check


@with_torch
@pytest.mark.parametrize(
    "name", ["waits_for_a_leader", "waits_for_a_prompt", "waits_for_a_length", "waits_for_a_short_prompt"]
)
def test_a_processor_that_waits_for_something_that_it_holds_is_made_to_act(check, name):
    report = check(name, "logits.batch")
    assert report.passed, render(report)


@with_torch
def test_a_processor_that_changed_no_score_earns_no_pass_until_the_user_says_what_it_needs(check):
    [result] = check("waits_for_a_secret", "logits.batch").results
    assert result.verdict == "inconclusive"
    assert "changed no score" in result.reason
    needs = {"leading_ids": "777", "prompt_ids": [888], "logits_width": 900}
    assert check("waits_for_a_secret", "logits.batch", recipe=needs).passed


@pytest.mark.parametrize("ids", ["eos", "-1", "5.0", "900"])
def test_ids_that_cannot_be_in_the_logits_are_refused(ids):
    with pytest.raises(UsageError, match="leading ids must be whole numbers from 0 to 899"):
        recipe_for("builtin:bpe", leading_ids=ids, logits_width=900)


@with_torch
@pytest.mark.hub
def test_the_zoos_last_phrase_is_broken_under_beams(check, tmp_path):
    pytest.importorskip("logits_processor_zoo")
    (tmp_path / "zoo.py").write_text(
        "from logits_processor_zoo.transformers import ForceLastPhraseLogitsProcessor as Phrase\n"
        "from transformers import AutoTokenizer\n"
        "tok = AutoTokenizer.from_pretrained('openai-community/gpt2')\n"
        "make = lambda: Phrase(' Thank you for asking.', tok, 4)\n"
    )
    report = check(f"{tmp_path}/zoo.py:make", "logits.batch", "logits.beams")
    assert [each.verdict for each in report.results] == ["pass", "fail"], render(report)


@with_torch
def test_a_processor_that_was_built_for_a_batch_size_is_held_to_that(check):
    for result in check("one_row", "logits.batch", "logits.beams").results:
        assert (result.verdict, result.reason.partition(",")[0]) == ("skipped", "it serves one row")
    assert [each.verdict for each in check("three_rows", "logits.b*").results] == ["pass", "pass"]


@with_torch
def test_two_exceptions_have_two_ids_and_an_earlier_waiver_still_holds(check):
    def waived(name, finding):
        waiver = Waiver(finding=finding, reason="known", expires="2999-01-01")
        return not check(name, "logits.beams", waivers=(waiver,)).findings

    [one], [other] = (check(name, "logits.beams").findings for name in ("asserts", "indexes"))
    assert one.id != other.id
    assert (waived("asserts", one.id), waived("indexes", one.id)) == (True, False)
    assert (among(one, [one]), among(other, [one])) == (True, False)
    assert waived("indexes", "5e8c002b")  # what the first release printed for either


@with_torch
def test_the_cure_that_is_printed_for_a_dtype_cures(check, subject, tmp_path):
    [found] = check(
        "only_float32", "logits.dtype", recipe={"strategy": "tokstress.offload:CpuOffload"}
    ).findings
    assert "CpuOffload" not in found.cure
    (tmp_path / "cure.py").write_text(
        f"wrap = lambda processor: lambda ids, scores: {found.cure.split(': ')[-1]}"
    )
    assert check("only_float32", "logits.dtype", recipe={"strategy": f"{tmp_path}/cure.py:wrap"}).passed


def test_a_pooled_subject_is_not_told_to_get_a_pool(check):
    [found] = check("tokstress_scenarios.controls.raw:shared", "race.set-then-call").findings
    [pooled] = check("builtin:bpe", "race.set-then-call", recipe={"strategy": "queue"}).findings
    assert ["make_thread_safe" in each.cure for each in (found, pooled)] == [True, False]
    assert "lease(tok)" in pooled.cure


def test_an_edit_of_an_argument_is_a_finding_even_if_the_answer_stays(check):
    [found] = check("SortsItsBatch", "api.arguments").findings
    assert found.where[0].startswith("evidence.py:")
    assert check("builtin:bpe", "api.arguments").passed


@with_torch
def test_a_processor_may_not_edit_its_ids(check):
    assert check("appends_to_its_ids", "api.arguments").verdict == "fail"
    assert check("three_rows", "api.arguments").passed


def test_an_option_that_is_looked_up_is_tried_with_the_values_that_the_code_spells(check):
    [found] = check("KeepsAWordInItsModule", "stress.sequence").findings
    assert (found.cause, found.plan.calls[0].options) == ("DEFAULTS left over", {"case": "upper"})


@pytest.mark.full
def test_a_file_that_calls_made_is_removed_so_that_the_next_check_finds_the_same(command, tmp_path):
    for _ in range(2):
        done = command("check", f"{STATEFUL}:WritesItsCacheInPlace", "--scenario", "race.first-use")
        assert done.returncode == 1
        assert ".WritesItsCacheInPlace.json" in done.stdout
        assert not list(tmp_path.glob("*.json"))


@pytest.mark.parametrize(
    ("name", "file", "status"),
    [
        (f"{STATEFUL}:WritesItsCacheInPlace", ".WritesItsCacheInPlace.json", 3),
        ("SavesItsBackend", "backend.json", 3),
        ("ReadsATable", "table.json", 0),
    ],
)
def test_a_file_from_before_is_left_alone_and_named_if_it_hides_the_first_use(
    command, subject, name, file, status
):
    Path(file).write_text("[7]")
    done = command(
        "check", name if ":" in name else subject(f"evidence:{name}"), "--scenario", "race.first-use"
    )
    assert (done.returncode, file in done.stdout) == (status, bool(status)), done.stdout
    assert Path(file).read_text() == "[7]"


@pytest.mark.hub
@pytest.mark.parametrize(("name", "verdict"), [("LoadsOnFirstUse", "fail"), ("LoadsUnderALock", "pass")])
@pytest.mark.full
def test_a_librarys_loading_is_one_step(check, pretrained, name, verdict):
    pretrained("google-bert/bert-base-uncased")
    [result] = check(name, "race.first-use").results
    assert result.verdict == verdict
    assert 0 < result.schedules < 30


def test_with_no_budget_a_scenario_still_has_a_bound(check, monkeypatch):
    monkeypatch.setattr("tokstress._processes.lab.Lab._longest_scenario", 0.0)
    [result] = check("Safe", "race.discovered").results
    assert result.verdict == "inconclusive"
    assert "had not ended after" in result.reason


def test_a_subject_whose_main_method_never_ran_has_not_passed(command, subject):
    line = ["check", subject("evidence:EncodesOnlyRequests"), "--scenario", "stress.threads", "--call"]
    for call, status in (("decode(ids)", 3), ("count(text)", 0)):
        done = command(*line, call)
        assert done.returncode == status, done.stdout
        assert "not covered: encode_request" in done.stdout.splitlines()[-1]
    assert not Path("was loaded").exists()


@pytest.mark.full
def test_every_text_of_the_corpus_reaches_a_thread_however_late_it_is(subject, monkeypatch):
    from tokstress import check

    monkeypatch.setattr("tokstress._plans.attempt.ROUND_SECONDS", 0.01)
    Path("texts.txt").write_text("".join(f"text {n}\n" for n in range(100)))
    Path("seen.log").touch()
    assert check(subject("evidence:NotesEachThreadsTexts"), scenarios="stress.threads", corpus="texts.txt")
    assert set(Path("seen.log").read_text().splitlines()) >= {f"text {n}" for n in range(100)}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
@pytest.mark.full
def test_where_threads_cannot_start_the_limit_is_named_and_the_subject_is_not_blamed(command):
    def limit():  # each thread's stack is as large as the main one may be
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        resource.setrlimit(resource.RLIMIT_STACK, (2 << 30, 2 << 30))

    done = command("check", "--strategy", "queue", "--scenario", "stress.threads", preexec_fn=limit)
    assert (done.returncode, "FAIL" in done.stdout) == (3, False), done.stdout
    assert f"ulimit -v {8 << 20}" in done.stdout


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier, such a class cannot be defined")
def test_a_subject_may_be_annotated_with_a_name_that_only_type_checkers_have(check, tmp_path):
    (tmp_path / "late.py").write_text(
        "from tokstress.scenarios import builtin_tokenizer\n"
        "class Late:\n"
        "    def __init__(self): self.tokenizer = builtin_tokenizer()\n"
        "    def __call__(self, text: str, **options) -> Encoding: return self.tokenizer(text, **options)\n"
    )
    assert check(f"{tmp_path}/late.py:Late", "race.truncation").findings[0].cause == "backend.truncation"


@pytest.mark.full
def test_a_module_that_is_missing_from_a_src_layout_gets_a_hint(command):
    os.makedirs("src/myapp")
    Path("src/myapp/serving.py").touch()
    done = command("check", "myapp.serving:make")
    assert (done.returncode, "PYTHONPATH=src" in done.stderr) == (2, True)
    assert "PYTHONPATH" not in command("check", "other.serving:make").stderr
