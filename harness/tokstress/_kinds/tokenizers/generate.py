"""Generates calls with Hypothesis, by varying calls that the subject is known to accept.

This runs in its own child process, before any thread starts, so the user's Hypothesis settings are untouched.
"""

import os
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tokstress._core import values
from tokstress._core.calls import Call
from tokstress._core.jobs import Build
from tokstress._tracing import heartbeat

_PLAIN_EXAMPLES = 3
"""Hypothesis starts with this many very plain examples, and only later ones are varied."""
_SCRIPTS = (
    (0x20, 0x7E),
    (0x0, 0x24F),
    (0x300, 0x6FF),
    (0x2000, 0x206F),
    (0x3000, 0x9FFF),
    (0x1F300, 0x1FAFF),
)


def generate(
    _: Build,
    templates: Sequence[Call],
    samples: Sequence[str],
    ids: Sequence[int],
    special_tokens: Sequence[str],
    seed: int,
) -> list[Call]:
    """Return a few calls for each kind of text, made by replacing the `samples` in the templates."""
    with hypothesis_settings(max_examples=_PLAIN_EXAMPLES + 1) as settings:
        return _draw(templates, samples, ids, special_tokens, seed, settings)


def on_texts(
    templates: Sequence[Call], samples: Sequence[str], texts: Sequence[str], seed: int
) -> list[Call]:
    """Return two calls for each of the user's texts: the simplest template, and one of the others in turn."""
    encoders = _taking_text(templates, samples)
    turns = random.Random(seed).sample(encoders, len(encoders))
    if not encoders:
        return []
    pairs = ((text, (encoders[0], turns[n % len(turns)])) for n, text in enumerate(texts))
    return [with_text(call, samples, text) for text, calls in pairs for call in calls]


def _taking_text(templates: Sequence[Call], samples: Sequence[str]) -> list[Call]:
    return [call for call in templates if any(each in repr((call.args, call.options)) for each in samples)]


def with_text(template: Call, samples: Sequence[str], text: str) -> Call:
    """Return the call with `text` in place of its first sample text.

    Only one sample is replaced, since a pair of long texts can make a sound tokenizer very slow.
    """
    unused = [text]

    def put(value: Any) -> Any:
        if values.is_packed(value):
            return value
        if isinstance(value, dict):
            return {key: put(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [put(each) for each in value]
        is_sample = isinstance(value, str) and value.endswith(tuple(samples))
        return unused.pop() if unused and is_sample else value

    return replace(template, args=tuple(put(template.args)), options=put(template.options), may_raise=True)


@contextmanager
def hypothesis_settings(**sizes: Any) -> Iterator[Any]:
    """Yield Hypothesis settings that only generate examples, and keep its files out of the user's folder."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = folder
        import hypothesis

        yield hypothesis.settings(
            phases=[hypothesis.Phase.generate],
            database=None,
            deadline=None,
            derandomize=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            **sizes,
        )


def _draw(
    templates: Sequence[Call],
    samples: Sequence[str],
    ids: Sequence[int],
    special: Sequence[str],
    seed: int,
    settings: Any,
) -> list[Call]:
    import hypothesis
    from hypothesis import strategies as st

    # Not `st.text()`: its table of Unicode categories takes longer to compute than the rest of the draw.
    ranges = (*_SCRIPTS, (0xE000, 0x10FFFF))
    characters = st.one_of([st.integers(*bounds).map(chr) for bounds in ranges])
    unicode = st.lists(characters, min_size=1, max_size=24).map("".join)
    words = st.sampled_from(sorted({word for sample in samples for word in sample.split()}))
    prose = st.lists(words, min_size=12, max_size=40).map(" ".join)
    spelling = st.lists(st.sampled_from(special) | words, min_size=1, max_size=8).map(" ".join)
    texts = {
        "prose": prose,
        "unicode": unicode,
        "empty": st.sampled_from(["", " ", "\n\n"]),
        "special": st.tuples(spelling, st.sampled_from(special)).map("".join),
        "mixed": st.lists(prose | unicode | spelling, min_size=2, max_size=3).map(" ".join),
        # A lone surrogate cannot cross into Rust, and the others are not text at all.
        "invalid": st.sampled_from([None, 7, "\ud800"]),
    }
    very_long = st.tuples(prose, st.integers(8_000, 16_000)).map(lambda p: ((p[0] + " ") * p[1])[: p[1]])

    def vary(draw: Any, value: Any, text: Any, lengths: Any) -> Any:
        if values.is_packed(value):
            return value
        if isinstance(value, str):
            return draw(text) if value in samples else value
        if isinstance(value, dict):
            return {
                k: item if k in ("stride", "max_new_tokens") else vary(draw, item, text, lengths)
                for k, item in value.items()
            }
        if isinstance(value, list) and value and all(type(item) is int for item in value):
            return draw(st.lists(st.sampled_from(ids), max_size=24))
        if isinstance(value, list):
            return [vary(draw, item, text, lengths) for item in value]
        return draw(lengths) if type(value) is int and value > 0 else value

    encoders = _taking_text(templates, samples) or templates

    @st.composite
    def calls(draw: Any, text: Any, choices: Sequence[Call], is_long: bool = False) -> Call:
        template: Call = draw(st.sampled_from(choices))
        other = draw(st.sampled_from([call for call in templates if call.method == template.method]))
        merged = {**other.options, **template.options}
        # Truncating builds every window that was cut off, and for a pair every combination of windows.
        # A sound tokenizer would run out of memory on two long texts and a short length.
        is_pair = len(template.args) > 1 or any("pair" in name for name in merged)
        if is_pair and is_long:
            text = prose
        if is_long:
            lengths = st.integers(64, 512)
        elif is_pair:
            lengths = st.integers(24, 48)
        else:
            lengths = st.integers(1, 48)
        options = vary(draw, merged, text, lengths)
        args = tuple(vary(draw, arg, text, lengths) for arg in template.args)
        return replace(template, args=args, options=options, may_raise=True)

    sequences = [st.lists(calls(text, encoders), min_size=2, max_size=4) for text in texts.values()]
    sequences.append(st.lists(calls(prose, templates), min_size=4, max_size=8))
    sequences.append(st.lists(calls(very_long, encoders, is_long=True), min_size=1, max_size=1))
    drawn: list[list[Call]] = []

    @hypothesis.seed(seed)
    @settings  # type: ignore[untyped-decorator]
    @hypothesis.given(st.tuples(*sequences))
    def collect(example: tuple[list[Call], ...]) -> None:
        heartbeat.beat()
        drawn.append([call for sequence in example for call in sequence])

    collect()
    return max(drawn, key=lambda example: len(set(example)))
