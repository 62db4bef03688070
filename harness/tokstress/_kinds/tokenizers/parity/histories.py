"""Builds sequences of calls on generated texts. Each sequence is meant for a fresh subject."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tokstress._core.calls import WRITE, Call
from tokstress._kinds.tokenizers.parity import texts
from tokstress._kinds.tokenizers.parity.calls import History, with_texts
from tokstress._kinds.tokenizers.parity.texts import Material

_LONG = 70_000
"""The characters in a long text. Engines split a text of about this length among their threads."""


@dataclass
class Histories:
    """Generates sequences of calls from the reference's material and the calls that both sides accept."""

    own: Material
    rng: random.Random
    plain: Sequence[Call]
    """A call with no options for each method that takes a text."""
    varied: Sequence[Call]
    """Calls on a text, a batch, a pair or a chat, with and without options."""
    chat: Call | None

    def __post_init__(self) -> None:
        self.kinds = texts.kinds(self.own, self.rng)

    def on(self, given: Sequence[str]) -> History:
        return tuple(with_texts(call, [text]) for text in given for call in self.plain)

    def of_kind(self, kind: str, count: int) -> History:
        return self.on([self.kinds[kind]() for _ in range(count)])

    def sweep(self) -> History:
        return tuple(with_texts(self.plain[0], [each]) for each in texts.sweep(self.rng))

    def long(self) -> History:
        plain, mixed = self.kinds["plain"], self.kinds["mixed"]
        made = ["".join(make() for _ in range(_LONG // 20))[:_LONG] for make in (plain, mixed)]
        return self.on(["", *made, *(each * 3000 for each in ("a", " ", "1", "\u4e2d"))])

    def with_options(self) -> History:
        """Return calls on the same texts with every option, in a random order and then reversed."""
        given = [
            self.kinds["mixed"]() + "".join(self.own.added[:1]) + self.kinds["plain"]() for _ in range(2)
        ]
        order = self.rng.sample(self.varied, len(self.varied))
        return tuple(with_texts(call, given) for call in (*order, *reversed(order)))

    def growing(self) -> History:
        make = self.kinds[self.rng.choice(["plain", "mixed", *self.kinds])]
        chats = texts.chats(self.rng, make) if self.chat else ()
        call = self.rng.choice(self.plain)
        grown = [with_texts(call, [each]) for each in texts.growing(self.own, self.rng, make)]
        return (*grown, *(Call("apply_chat_template", (each,)) for each in chats))

    def changed(self) -> Iterator[History]:
        """Yield a history for each change: some calls, the change, and the same calls again."""
        word = self.rng.choice(["harbour keeper", "the boats", "bridge keeps"])
        text = f"{self.kinds['mixed']()} the {word} said{''.join(self.own.added[:1])} {word}" * 3
        calls = [with_texts(each, [text]) for each in self.varied]
        for change in (
            Call("add_tokens", ([word],)),
            Call("add_special_tokens", ({"additional_special_tokens": [word]},)),
            Call(WRITE, ("split_special_tokens", True)),
            Call(WRITE, ("truncation_side", "left")),
            Call(WRITE, ("padding_side", "left")),
            Call(WRITE, ("chat_template", "{% for m in messages %}{{ m['content'] }}.{% endfor %}")),
        ):
            yield (*calls, change, *calls)
