"""Which calls are guesses, and what has been learnt about them. A guess is made in a sandbox, or not at all.

A call is a guess unless tokenizer libraries have it, or the user has declared it.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tokstress._core import operations, values
from tokstress._core.calls import Call

_LONGEST_WORD = 24
"""A string up to this long is a setting, such as "left". A longer one is a text, which we vary."""


@dataclass(frozen=True)
class Guess:
    name: str
    """What is left alone if it reaches outside: a method, or one option of a known method."""
    source: str = ""
    """How to declare it; empty if it cannot be declared."""

    def told(self, why: str) -> str:
        allow = f". If that does no harm, allow it with --call {shlex.quote(self.source)}"
        return f"{self.name} was left alone, as {why}{allow if self.source else ''}"


@dataclass(frozen=True)
class Guesses:
    known_methods: frozenset[str]
    known_options: frozenset[str]
    declared: tuple[Call, ...] = ()
    left_alone: Mapping[str, str] = field(default_factory=dict)
    """By the name of each guess that was stopped, what to tell the user."""
    reaching_out: frozenset[str] = frozenset()
    """The methods whose known or declared calls reach outside with no guess before them. They may."""
    obstacle: str = ""
    """Why no guess can be made at all; empty if one can."""

    def guess_in(self, call: Call) -> Guess | None:
        if name := operations.of(call).guessed_name(call):
            return Guess(name)
        is_operation = ":" in call.method
        if is_operation or any(_settings(call) == _settings(each) for each in self.declared):
            return None
        if call.method not in self.known_methods:
            return Guess(f"{call.method}()", _source(call))
        own = sorted(call.options.keys() - self.known_options)
        return Guess(f"{call.method}({'=, '.join(own)}=)", _source(call)) if own else None

    def refusal(self, guess: Guess | None) -> str:
        """Why it is not to be made; empty if it may be."""
        if guess is None:
            return ""
        return self.left_alone.get(guess.name) or (self.obstacle and guess.told(self.obstacle))


def _settings(call: Call) -> object:
    """What stays the same when a call is made on other texts, ids and lengths."""
    return call.method, list(map(_setting, call.args[1:])), {k: _setting(v) for k, v in call.options.items()}


def _setting(value: Any) -> object:
    is_word = type(value) is str and len(value) <= _LONGEST_WORD and value.isidentifier()
    return value if is_word or type(value) in (bool, type(None)) else ...


def _source(call: Call) -> str:
    if values.MARK in call.key:  # only a file of requests can make such an argument
        return ""
    first = ["text" if type(each) is str else _spelt(each) for each in call.args[:1]]
    options = [f"{name}={_spelt(value)}" for name, value in call.options.items()]
    owner = "it." if "." in call.method else ""
    return f"{owner}{call.method}({', '.join([*first, *map(_spelt, call.args[1:]), *options])})"


def _spelt(value: Any) -> str:
    if type(value) is str and len(value) > _LONGEST_WORD:
        return "text"
    if type(value) is list:
        first = next(iter(value), None)
        return "texts" if type(first) is str else "messages" if type(first) is dict else "ids"
    return repr(value)
