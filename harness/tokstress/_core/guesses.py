"""Decides which calls are guesses. A guessed call is made in a sandbox, or not at all.

A call is a guess if tokenizer libraries have no such method or option, and the user has not declared it. Such
a call could do anything, such as write a file or send a request.
"""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tokstress._core import operations, values
from tokstress._core.calls import Call

_LONGEST_WORD = 24
"""The longest string that counts as a setting, such as "left". A longer string is an input text."""


@dataclass(frozen=True)
class Guess:
    """The part of a call that is only guessed to be supported."""

    name: str
    """The name of the guessed method or option. It is skipped once it reaches outside its process."""
    source: str = ""
    """The `--call` argument with which the user can allow the call, or "" if there is none."""

    def told(self, why: str) -> str:
        allow = f". If that does no harm, allow it with --call {shlex.quote(self.source)}"
        return f"{self.name} was left alone, as {why}{allow if self.source else ''}"


@dataclass(frozen=True)
class Guesses:
    """Knows which calls are guesses, and which guesses the sandbox has stopped."""

    known_methods: frozenset[str]
    known_options: frozenset[str]
    declared: tuple[Call, ...] = ()
    left_alone: Mapping[str, str] = field(default_factory=dict)
    """The message for the user about each guess that the sandbox stopped, by the guess's name."""
    reaching_out: frozenset[str] = frozenset()
    """The known or declared methods that reached outside the process by themselves, which is allowed."""
    obstacle: str = ""
    """The reason why no guessed call can be made at all, or "" if guesses are possible."""

    def guess_in(self, call: Call) -> Guess | None:
        if name := operations.of(call).guessed_name(call):
            return Guess(name)
        is_operation = ":" in call.method
        if is_operation or any(_settings(call) == _settings(each) for each in self.declared):
            return None
        if call.method not in self.known_methods:
            return Guess(f"{call.method}()", _declaration(call))
        own = sorted(call.options.keys() - self.known_options)
        return Guess(f"{call.method}({'=, '.join(own)}=)", _declaration(call)) if own else None

    def refusal(self, guess: Guess | None) -> str:
        """Return why the guessed call must not be made, or "" if it may be."""
        if guess is None:
            return ""
        return self.left_alone.get(guess.name) or (self.obstacle and guess.told(self.obstacle))


def _settings(call: Call) -> object:
    """Return the parts of a call that stay the same when it is made on other texts, ids and lengths."""
    return call.method, list(map(_setting, call.args[1:])), {k: _setting(v) for k, v in call.options.items()}


def _setting(value: Any) -> object:
    is_word = type(value) is str and len(value) <= _LONGEST_WORD and value.isidentifier()
    return value if is_word or type(value) in (bool, type(None)) else ...


def _declaration(call: Call) -> str:
    if values.MARK in call.key:  # only a file of requests can make such an argument
        return ""
    first = ["text" if type(each) is str else _argument_source(each) for each in call.args[:1]]
    options = [f"{name}={_argument_source(value)}" for name, value in call.options.items()]
    owner = "it." if "." in call.method else ""
    return f"{owner}{call.method}({', '.join([*first, *map(_argument_source, call.args[1:]), *options])})"


def _argument_source(value: Any) -> str:
    if type(value) is str and len(value) > _LONGEST_WORD:
        return "text"
    if type(value) is list:
        first = next(iter(value), None)
        if type(first) is str:
            return "texts"
        return "messages" if type(first) is dict else "ids"
    return repr(value)
