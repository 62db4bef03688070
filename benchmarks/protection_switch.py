"""Turns `protect` on and off, so that one process can time it against the tokenizer as it is.

A program has no use for this: turning it off while calls are under way would leave them unguarded.
"""

from typing import Any

from tokstress.wrappers import protect

_ABSENT = object()


class Switch:
    """Make it once the tokenizer's class has been imported, and flip it only between calls."""

    def __init__(self) -> None:
        self._off = _members()
        protect()
        self._on = _members()
        self._differing = [key for key, member in self._on.items() if self._off.get(key) is not member]
        self._is_on = True

    def turn(self, *, on: bool) -> None:
        if on == self._is_on:
            return
        self._is_on = on
        for cls, name in self._differing:
            member = (self._on if on else self._off).get((cls, name), _ABSENT)
            if member is _ABSENT:
                delattr(cls, name)
            else:
                setattr(cls, name, member)


def _members() -> dict[tuple[type, str], Any]:
    from transformers.tokenization_utils_base import PreTrainedTokenizerBase

    classes, pending = set[type](), [PreTrainedTokenizerBase]
    while pending:
        classes.update((cls := pending.pop()).__mro__)
        pending += type.__subclasses__(cls)
    return {(cls, name): member for cls in classes for name, member in vars(cls).items()}
