"""A tokstress scenario for caches that mistake one text for another."""

import unicodedata
from collections.abc import Iterator

from tokstress.scenarios import Plan, Serial, Subject, scenario


@scenario("cache.lookalikes")
def lookalikes(tok: Subject) -> Iterator[Plan]:
    """Texts that differ only in case, spacing or Unicode form are encoded one after the other.

    A cache that tidies its keys gives the second the ids of the first. Cure: key it by the exact text.
    """
    text = f"Café Müller. {tok.text}"
    for twin in (unicodedata.normalize("NFD", text), text.upper(), text.replace(" ", "  "), f"{text}\n"):
        # No expected value is needed: each call must return what it returns alone, on a fresh subject.
        yield Serial((tok.encoding(text), tok.encoding(twin)))
