"""The cures have nothing to do for an immutable tokenizer, and must do no harm to a program that has them."""

import sys

import pytest

PROGRAM = """
import asyncio, new_app, tokenizers
from tokstress.wrappers import AsyncTokenizer, lease, make_thread_safe, protect, shortcuts, with_cache

protect()
compiled = new_app.uncompiled().compile()
ids = compiled.encode("the boats").ids
for strategy in ("queue", "fast", "thread-local", "lock"):
    assert make_thread_safe(compiled, strategy) is compiled
assert with_cache(compiled) is compiled
assert not any(each.on for each in shortcuts(compiled).values())
with lease(compiled) as own:
    assert own.encode("the boats").ids == ids
assert asyncio.run(AsyncTokenizer(compiled).encode("the boats")).ids == ids

service = new_app.Service()
service.editable, held = new_app.uncompiled(), service.tokenizer
assert make_thread_safe(service) is service and service.tokenizer is held
assert service.count("the boats") == len(ids)
assert make_thread_safe(new_app.KeepsTheLimitOnSelf()).encode("the boats", 2) == ids[:2]

try:
    make_thread_safe(new_app.uncompiled())
except TypeError as error:
    print(error)
"""


@pytest.mark.parametrize("name", ["with_broken_transformers", "without_transformers"])
def test_the_cures_leave_a_compiled_tokenizer_and_its_holder_as_they_are(request, under, name):
    done = under(request.getfixturevalue(name), "-c", PROGRAM)
    assert done.returncode == 0, done.stderr
    assert "share the result of its compile()" in done.stdout


def test_the_protect_command_runs_the_program_in_silence(under, new_python):
    program = (new_python, "threaded.py", "LimitsEachCall", "2")
    done = under(sys.executable, "-m", "tokstress", "protect", "--", *program)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_wrapper_that_races_passes_under_a_strategy(check):
    assert check("new_app:KeepsTheLimitOnSelf", "race.truncation", strategy="queue").verdict == "pass"
