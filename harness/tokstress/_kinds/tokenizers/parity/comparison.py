"""Builds the plans with which scenarios compare a subject with its reference."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokstress._core.calls import Call
from tokstress._core.errors import Inconclusive
from tokstress._core.wording import spell
from tokstress._kinds.tokenizers.offer import TokenizerCalls
from tokstress._kinds.tokenizers.parity import texts
from tokstress._kinds.tokenizers.parity.calls import texts_in
from tokstress._kinds.tokenizers.parity.histories import Histories
from tokstress._kinds.tokenizers.parity.parity import Parity, results
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab

_TEXTS = 300
_OPTIONS = 6
_HISTORIES = 30
_BARE = {"add_special_tokens": False}


class Comparison:
    """Makes `Parity` plans from the calls that both the subject and its reference accept."""

    def __init__(self, reference: Lab, offer: TokenizerCalls, corpus: Sequence[str], seed: int) -> None:
        s, self._corpus = offer.samples, corpus
        self._decoding = [e for e in offer.calls if e.args[:1] in ((s.ids,), ([s.ids, s.ids[:3]],))]
        samples = (s.text, s.other_text, s.special_text)
        ours = [replace(e, may_raise=False) for e in offer.calls if set(texts_in(e)) & set(samples)]
        try:
            own, theirs = reference.run(texts.material, seed), reference.run(results, ours)
        except BrokeDown as error:
            raise Inconclusive(f"the reference {error}") from None
        both = [call for call, outcome in zip(ours, theirs, strict=True) if not outcome.raised]
        self.left_out = [f"the reference refuses {spell(call)}" for call in ours if call not in both]
        """The subject's calls that cannot be compared."""
        # Engines disagree on whether special tokens are added by default, and that must not hide the rest.
        plain = {
            e.method: e
            for options in ({}, _BARE)
            for e in both
            if (e.args, e.options) == ((s.text,), options)
        }
        if not plain:
            raise Inconclusive(f"it and {reference.recipe} have no method in common that takes a text")
        chat = next((each for each in both if each == Call("apply_chat_template", (s.messages,))), None)
        self._histories = Histories(own, random.Random(seed), [*plain.values()], both, chat)

    def texts(self) -> Iterator[Parity]:
        """Yield a plan for each kind of text, so that waiving one kind hides no other."""
        histories = self._histories
        yield from (Parity(histories.of_kind(kind, _TEXTS)) for kind in histories.kinds)
        if self._corpus:
            yield Parity(histories.on(self._corpus))
        yield from (Parity(histories.sweep()), Parity(histories.long()))

    def options(self) -> Iterator[Parity]:
        yield from (Parity(self._histories.with_options()) for _ in range(_OPTIONS))
        if self._decoding:
            yield Parity(tuple(self._decoding))

    def histories(self) -> Iterator[Parity]:
        return (Parity(self._histories.growing()) for _ in range(_HISTORIES))

    def changes(self) -> Iterator[Parity]:
        return map(Parity, self._histories.changed())
