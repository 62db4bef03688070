"""`protect` changes the classes of transformers for good, so it is only called in processes of its own."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from tokstress.wrappers import make_thread_safe

RACING = Path(__file__).with_name("racing.py")
RACES = {"truncation", "padding", "special-tokens", "text-target", "add-tokens"}
RACES |= {"shallow-copies", "layout", "subclass"}


def output_of(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=240, check=False
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", sorted(RACES))
def test_each_race_gives_wrong_answers_raw_and_none_once_the_tokenizer_is_made_safe(name, racing):
    make = racing.CALLS[name][0]
    assert racing.race(name, make()) > 0
    assert racing.race(name, make_thread_safe(make())) == 0
    assert racing.race(name, make_thread_safe(SimpleNamespace(tok=make())).tok) == 0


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


@pytest.mark.full
def test_under_protect_the_other_cures_and_the_guards_work_as_they_do_without():
    files = [str(RACING.with_name(f"test_{each}.py")) for each in ("guards", "leases", "changes")]
    program = f"""
        import pytest
        from tokstress.wrappers import protect
        protect()
        options = ["-q", "-p", "no:cacheprovider", "-m", "not hub", "-k", "not half_way"]
        print(int(pytest.main([*options, *{files}])))
    """
    assert output_of("-c", textwrap.dedent(program)) == 0
