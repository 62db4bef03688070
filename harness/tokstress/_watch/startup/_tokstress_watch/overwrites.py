"""Finds a setting that another caller replaced before its own call, as in `tok.src_lang = x; tok(text)`.

The two need never be inside the tokenizer at once: an await, a lock for each step or a pool does not help.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

from . import conflicts, monotonic, order
from .conflicts import Call, Shared, Wants

_SOON = 2.0
_MOST_SETTINGS = 64
_NEEDED_BY = {"truncation_side": 0, "padding_side": 1}
"""These matter only to a call that wants this."""
_Key = tuple[int, str]


class _Setting:
    def __init__(self, value: int, call: Call, shared: Shared) -> None:
        me = order.me()
        self.set_for_a_call = shared.set_for_a_call
        self.value, self.call, self.time = value, call, monotonic()
        self.thread, self.hand_overs, self.is_open = me.number, me.hand_overs, True

    def is_awaiting_a_call(self) -> bool:
        """A thread that has been handed something since may be on its next piece of work."""
        if self.is_open and monotonic() - self.time > _SOON:
            self.is_open = False
        return self.is_open and ((me := order.me()).number != self.thread or me.hand_overs == self.hand_overs)


_own: ContextVar[dict[_Key, _Setting]] = ContextVar("tokstress settings")
"""What this thread or task has set. It is replaced and never edited, since `to_thread` and tasks share it."""
latest: dict[_Key, _Setting] = {}


def _identity(tokenizer: Any) -> int:
    """A pool's replicas have the tokenizer's own `__dict__`."""
    return id(vars(tokenizer))


def _value(tokenizer: Any, name: str) -> int:
    return hash(repr(getattr(tokenizer, name)))


def was_set(shared: Shared, tokenizer: Any, name: str) -> None:
    line = conflicts.line_of(sys._getframe(), order.me())
    call = Call(shared, tokenizer, line, (), (f"tokenizer.{name}", id(tokenizer)))
    key, own = (_identity(tokenizer), name), _own.get({})
    if key in own:
        own[key].is_open = False
    if len(latest) >= _MOST_SETTINGS:
        latest.clear()
    latest[key] = setting = _Setting(_value(tokenizer, name), call, shared)
    _own.set({**{k: each for k, each in own.items() if each.is_awaiting_a_call()}, key: setting})


def is_used(tokenizer: Any, wants: Wants, only: str = "") -> None:
    for (identity, name), ours in _own.get({}).items():
        if only not in ("", name) or (wants and name in _NEEDED_BY and not wants[_NEEDED_BY[name]]):
            continue
        if not ours.is_awaiting_a_call() or identity != _identity(tokenizer):
            continue
        ours.is_open, theirs = False, latest.get((identity, name), ours)
        ours.set_for_a_call.add(f"tokenizer.{name}")
        if ours.value != theirs.value == _value(tokenizer, name):
            conflicts.overwritten(ours.call, theirs.call)
