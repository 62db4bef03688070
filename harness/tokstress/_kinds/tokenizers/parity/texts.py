"""Generates texts on which two implementations of a tokenizer tend to disagree."""

import random
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tokstress._core.jobs import Build
from tokstress._kinds.tokenizers import catalog
from tokstress._subjects import invoke
from tokstress._tracing.state import Watch

_SAMPLED = 600
_STRIDE = 17
_PLAIN = f"{catalog.TEXT} {catalog.OTHER_TEXT} It's I'LL we've don't 7 42 2024 3.14 a_b x=1; (?!) ...".split()
_AWKWARD = (
    *(
        " ",
        "  ",
        " " * 9,
        "\n",
        "\n\n",
        "\r\n",
        " \n ",
        "\t",
        "\x0b",
        "\x1c",
        "\x85",
        "\xa0",
        "\u2028",
        "\u3000",
    ),
    *(
        "\x00",
        "\x04",
        "\x7f",
        "\xad",
        "\u200b",
        "\u200d",
        "\u202e",
        "\ufeff",
        "\ufffd",
        "\ue000",
        "\U0010ffff",
    ),
    *("1", "007", "1234567", "\u0661\u0662\u0663", "\xb2", "\xbd", "\u2167", "\uff11"),
    *("'", "'s", "'LL", "\u2019s", "'\u017f", "\u0130", "\xdf", "\u03a3", "\u01c5", "\ufb01", "\u212b"),
    *(
        "e\u0301",
        "\xe9",
        "\u0301",
        "a\u0323\u0307",
        "a\u0307\u0323",
        "\u1100\u1161",
        "\u0915\u093f",
        "\u0e01\u0e33",
    ),
    *(
        "\u4e2d\u6587",
        "\u3042\u3002",
        "\u0416\u0443\u043a",
        "\u0633\u0644\u0627\u0645",
        "\U00020000",
        "\u2581",
    ),
    *(
        "\U0001f600",
        "\U0001f44d\U0001f3fd",
        "\U0001f468\u200d\U0001f469",
        "\u2764\ufe0f",
        "\U0001f1eb\U0001f1f7",
    ),
)


@dataclass(frozen=True)
class Material:
    """Strings from the reference's own vocabulary and normaliser, from which texts are built."""

    words: Sequence[str]
    added: Sequence[str]
    normalised: Sequence[str]
    """Texts that the reference's normaliser changes."""


def material(build: Build, seed: int) -> Material:
    return material_of(build(), random.Random(seed))


def native_tokenizer(subject: Any) -> Any:
    """Return the subject's backend or, if a wrapper hides that, the first backend that it holds, or None."""
    return invoke.backend_of(subject) or next(iter(Watch(subject).backends), None)


def material_of(subject: Any, rng: random.Random) -> Material:
    tok, backend = invoke.tokenizer_of(subject), native_tokenizer(subject)
    words = []
    added = list(getattr(tok, "all_special_tokens", None) or getattr(tok, "special_tokens_set", ()))
    with suppress(Exception):  # a wrapper need not decode, nor say how many tokens it has
        size = backend.get_vocab_size() if backend else getattr(tok, "n_vocab", None) or len(tok)
        words = [(backend or tok).decode([n]) for n in rng.sample(range(size), min(size, _SAMPLED))]
    added += [each.content for each in backend.get_added_tokens_decoder().values()] if backend else []
    odd = [*_AWKWARD, *(chr(n) for n in (*range(0x3400), *range(0xF900, 0xFFF0)))]
    odd += [unicodedata.normalize("NFD", chr(n)) for n in range(0xC0, 0x250)]
    changed = [each for each in odd if is_normalised_away(backend, each)]
    sample = rng.sample(changed, min(len(changed), _SAMPLED))
    return Material([each for each in words if type(each) is str], sorted(set(added)), sample)


def is_normalised_away(backend: Any, text: str) -> bool:
    """Return whether the normaliser changes the text.

    The text is put between letters, since some normalisers add or strip something at the ends of every text.
    """
    if getattr(backend, "normalizer", None) is None:
        return False
    return f"x{text}x" not in backend.normalizer.normalize_str(f"x{text}x")


def _part_of(token: str, rng: random.Random) -> str:
    cut = rng.randrange(len(token) or 1)
    return rng.choice([token, token, token[:cut], token[cut:], token.swapcase()])


def _any_character(rng: random.Random) -> str:
    code = rng.randrange(rng.choice([0x100, 0x3400, 0xD800, 0x20000]))
    return "" if 0xD800 <= code < 0xE000 else chr(code)


def kinds(own: Material, rng: random.Random) -> dict[str, Callable[[], str]]:
    """Return a generator function for each kind of text that suits this material, simplest first."""
    bits: dict[str, Callable[[], str]] = {"plain": lambda: rng.choice(_PLAIN)}
    if own.words:
        bits["vocabulary"] = lambda: rng.choice(own.words)
    if own.added:
        bits["added"] = lambda: _part_of(rng.choice(own.added), rng)
    if own.normalised:
        bits["normalised"] = lambda: rng.choice(own.normalised)
    bits |= {"awkward": lambda: rng.choice(_AWKWARD), "any": lambda: _any_character(rng)}

    def maker(sources: Sequence[Callable[[], str]]) -> Callable[[], str]:
        # Some texts are long, since an engine may take a shortcut only for long texts.
        return lambda: "".join(
            rng.choice(sources)() + rng.choice(["", "", " ", " ", "\n"])
            for _ in range(rng.randint(1, rng.choice([3, 8, 8, 80])))
        )

    makers = {name: maker([each, each, bits["plain"]]) for name, each in bits.items()}
    return makers | {"mixed": maker([*bits.values()])}


def sweep(rng: random.Random) -> Iterator[str]:
    """Yield texts that put characters from all of Unicode beside letters, digits and punctuation.

    Engines tend to classify the newer characters differently.
    """
    codes = [n for n in range(rng.randrange(_STRIDE), 0x33500, _STRIDE) if not 0xD800 <= n < 0xE000]
    for start in range(0, len(codes), 50):
        yield "".join(f"a{c}'s 1{c} .{c}\n" for c in map(chr, codes[start : start + 50]))


def growing(own: Material, rng: random.Random, make: Callable[[], str]) -> Iterator[str]:
    """Yield versions of one text as a cache would see them: growing, cut short, edited, and repeated."""
    parts = [make() + (rng.choice(own.added) if own.added else "\n") for _ in range(rng.randint(2, 5))]
    whole = "".join(parts)
    cuts = {rng.randint(1, len(whole)) for _ in range(6)}
    for end in range(1, len(parts) + 1):
        length = len("".join(parts[:end]))
        cuts |= {length, max(1, length - rng.randint(1, 4))}
    yield from (whole[:each] for each in sorted(cuts))
    start = rng.randrange(len(whole))
    yield whole[:start] + make()[:5] + whole[start + rng.randint(0, 5) :]
    yield whole[:start] + whole[start : start + 1].swapcase() + whole[start + 1 :]
    yield from (whole[start:], whole[: rng.randint(1, len(whole))], f" {whole}", whole + make(), whole)


def chats(rng: random.Random, make: Callable[[], str]) -> Iterator[list[dict[str, str]]]:
    """Yield versions of one chat: growing turn by turn, with a longer last message, and with an edit."""
    chat = [
        {"role": role, "content": make()} for role in ["user", "assistant"] * rng.randint(1, 3) + ["user"]
    ]
    yield from (chat[:end] for end in range(1, len(chat) + 1))
    for place in (len(chat) - 1, rng.randrange(len(chat))):
        edited = {**chat[place], "content": chat[place]["content"] + rng.choice(["s", "ing", make()])}
        yield [*chat[:place], edited, *chat[place + 1 :]]
    yield chat
