"""Finds a setting that is replaced between `tok.src_lang = x` and the same caller's `tok(text)`.

The two callers need never be inside the tokenizer at once, so a pool, or a lock around each step, does not
prevent this.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

from . import conflicts, monotonic, order
from .conflicts import Call, Options, Tracked

_LIFETIME = 2.0
"""A setting that no call has used after this many seconds is taken to be meant for all callers."""
_MOST_SETTINGS = 64
_OPTION_THAT_USES = {"truncation_side": 0, "padding_side": 1}
"""These settings matter only to a call that truncates, or pads. The value is an index into `Options`."""
_Key = tuple[int, str]
"""A tokenizer's `_identity`, and the name of the attribute."""


class _Setting:
    """One assignment to an attribute of a tokenizer."""

    def __init__(self, value: int, call: Call, tracked: Tracked) -> None:
        caller = order.current_caller()
        self.set_for_a_call = tracked.set_for_a_call
        self.value, self.call, self.time = value, call, monotonic()
        self.thread, self.hand_overs = caller.number, caller.hand_overs
        self.is_pending = True

    def awaits_its_call(self) -> bool:
        """Whether the call for which it was made may still come."""
        if self.is_pending and monotonic() - self.time > _LIFETIME:
            self.is_pending = False
        if not self.is_pending:
            return False
        # A thread that has been handed something since then may be on its next piece of work.
        caller = order.current_caller()
        return caller.number != self.thread or caller.hand_overs == self.hand_overs


_own: ContextVar[dict[_Key, _Setting]] = ContextVar("tokstress settings")
"""What this thread or task has set. It is replaced and never edited, since `to_thread` and tasks share it."""
latest: dict[_Key, _Setting] = {}
"""The last assignment by any caller."""


def _identity(tokenizer: Any) -> int:
    """A number that is the same for a tokenizer and its pool's replicas, which share one `__dict__`."""
    return id(vars(tokenizer))


def _value(tokenizer: Any, name: str) -> int:
    return hash(repr(getattr(tokenizer, name)))


def record_assignment(tracked: Tracked, tokenizer: Any, name: str) -> None:
    line = conflicts.line_of(sys._getframe(), order.current_caller())
    call = Call(tracked, tokenizer, line, (), (f"tokenizer.{name}", id(tokenizer)))
    key, own = (_identity(tokenizer), name), _own.get({})
    if key in own:
        own[key].is_pending = False
    if len(latest) >= _MOST_SETTINGS:
        latest.clear()
    latest[key] = setting = _Setting(_value(tokenizer, name), call, tracked)
    _own.set({**{k: each for k, each in own.items() if each.awaits_its_call()}, key: setting})


def check_before_call(tokenizer: Any, options: Options, only: str = "") -> None:
    """Report each setting that this caller made for the coming call, and that another has replaced since.

    `only` names the one setting that the call depends on, if it does not depend on all.
    """
    for (identity, name), ours in _own.get({}).items():
        if only not in ("", name):
            continue
        if options and name in _OPTION_THAT_USES and not options[_OPTION_THAT_USES[name]]:
            continue
        if not ours.awaits_its_call() or identity != _identity(tokenizer):
            continue
        ours.is_pending = False
        ours.set_for_a_call.add(f"tokenizer.{name}")
        theirs = latest.get((identity, name), ours)
        if ours.value != theirs.value == _value(tokenizer, name):
            conflicts.report_overwrite(ours.call, theirs.call)
