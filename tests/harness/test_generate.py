import pytest

from tokstress._core.calls import Call
from tokstress._kinds.tokenizers import catalog
from tokstress._kinds.tokenizers.generate import generate
from tokstress._processes.lab import Lab
from tokstress._run.targets import recipe_for

TEXTS = (catalog.TEXT, catalog.OTHER_TEXT)
TEMPLATES = [
    Call("__call__", TEXTS),
    Call("__call__", TEXTS[:1], {"truncation": True, "max_length": 8, "stride": 2}),
    Call("decode", ([1, 2],)),
]


@pytest.fixture
def draw(server):

    lab = Lab(server, recipe_for("builtin:bpe"))
    yield lambda seed, templates=TEMPLATES: lab.run_without_subject(
        generate, templates, TEXTS, [1, 2], ["<eos>"], seed
    )
    lab.close()


def test_a_seed_decides_the_calls_and_every_kind_of_text_turns_up(draw):
    assert draw(1) == draw(1) != draw(2)
    texts = [
        call.args[0] for seed in range(3) for call in draw(seed, TEMPLATES[1:]) if call.method != "decode"
    ]
    strings = [text for text in texts if isinstance(text, str)]
    assert len(strings) < len(texts)
    assert any(not text.strip() for text in strings)
    assert any(not text.isascii() for text in strings)
    assert any("<eos>" in text for text in strings)
    assert any(len(text) >= 8000 for text in strings)


@pytest.mark.full
def test_no_call_has_so_many_overflow_windows_that_a_sound_tokenizer_would_break(draw):
    for call in (call for seed in range(5) for call in draw(seed)):
        if "max_length" in call.options and all(isinstance(text, str) for text in call.args):
            step = max(1, call.options["max_length"] // len(call.args) - call.options["stride"])
            windows = [len(text) // step + 1 for text in call.args]
            assert windows[0] * (windows[1] if windows[1:] else 1) < 10_000
