"""`protect` changes the classes of transformers for good, so each test here runs in a process of its own."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

RACING = Path(__file__).with_name("racing.py")
RACES = {"truncation", "padding", "special-tokens", "text-target", "add-tokens", "shallow-copies", "subclass"}


def output_of(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=240, check=False
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_without_protect_each_race_gives_wrong_answers():
    assert {name for name, wrong in output_of(RACING).items() if wrong} == RACES


@pytest.mark.parametrize("options", [[], ["--fork"]], ids=["here", "in a child forked amid calls"])
def test_with_protect_no_race_gives_a_wrong_answer(options):
    assert output_of(RACING, "--protect", *options) == dict.fromkeys(RACES, 0)


def test_protect_shows_in_no_pickle_saved_file_or_signature():
    program = """
        import copy, inspect, json, pathlib, pickle, tempfile
        from transformers import ByT5Tokenizer
        from tokstress.scenarios import builtin_tokenizer
        from tokstress.wrappers import _protect, protect

        def seen():
            found = []
            for tok in builtin_tokenizer(), ByT5Tokenizer(extra_ids=2):
                tok(["the rain", "a"], padding=True, truncation=True, max_length=2)
                with tempfile.TemporaryDirectory() as folder:
                    found += [pathlib.Path(each).read_bytes() for each in tok.save_pretrained(folder)
                              if pathlib.Path(each).exists()]
                found += [pickle.dumps(tok), pickle.dumps(copy.deepcopy(tok)), dir(tok), repr(tok)]
                found += [inspect.signature(tok.encode), inspect.signature(tok.__call__), tok.decode.__doc__]
            return found

        before, was_on = seen(), _protect.is_on()
        protect()
        print(json.dumps([was_on, _protect.is_on(), [a == b for a, b in zip(before, seen(), strict=True)]]))
    """
    was_on, is_on, same = output_of("-c", textwrap.dedent(program))
    assert (was_on, is_on, set(same)) == (False, True, {True})
