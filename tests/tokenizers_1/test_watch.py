"""`watch` on a program whose environment has tokenizers 1.0 and nothing else."""

import json

import pytest

from tokstress import _cli


@pytest.fixture
def watch(new_python, tmp_path):
    def watch(*arguments):
        file = tmp_path / "report.json"
        status = _cli.main(["watch", "--json", str(file), "--", new_python, *arguments])
        report = json.loads(file.read_text())
        return status, report, [each for result in report["results"] for each in result.get("findings", ())]

    return watch


def test_threads_that_share_a_compiled_tokenizer_pass_because_it_is_immutable(watch):
    status, report, _ = watch("threaded.py", "LimitsEachCall", "4")
    [note] = report["notes"]
    assert status == 0
    assert note.startswith("saw 1 tokenizer (CompiledTokenizer) from new_app.py:")
    assert note.endswith("on 4 threads; immutable, so calls cannot conflict")


def test_a_program_that_compiles_a_tokenizer_and_never_calls_it_earns_no_pass(watch):
    status, report, _ = watch("threaded.py", "LimitsEachCall", "0")
    assert status == 3
    assert "no call of a tokenizer" in report["results"][-1]["reason"]


def test_threads_that_each_set_truncation_and_compile_are_caught_with_a_cure_that_fits(watch):
    status, _, [finding] = watch("threaded.py", "SetsAndCompiles", "4")
    assert status == 1
    assert finding["cause"].startswith("tokenizer.truncation of the tokenizer from new_app.py:")
    assert "truncation=Truncation(n)" in finding["cure"]
    assert "make_thread_safe" not in finding["cure"]


@pytest.mark.full
def test_the_same_under_one_lock_passes(watch):
    assert watch("threaded.py", "SetsAndCompilesUnderALock", "4")[0] == 0


FORKS_DURING_A_CALL = """
import os, threading, new_app
compiled, inside, forked = new_app.uncompiled().compile(), threading.Event(), threading.Event()

class Ids(list):
    def __iter__(self):
        inside.set()
        forked.wait()
        return iter([70])

threading.Thread(target=compiled.decode, args=[Ids([70])]).start()
assert inside.wait(60)
if not (child := os.fork()):
    os._exit(compiled.decode(compiled.encode("rain")) != "rain")
forked.set()
assert os.waitpid(child, 0)[1] == 0
"""


def test_a_fork_during_a_call_is_no_fault(watch):
    status, report, _ = watch("-c", FORKS_DURING_A_CALL)
    assert (status, report["results"][0].get("advisories", [])) == (0, [])
