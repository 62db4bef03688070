"""Finds inputs that make a wrapper take another branch, such as a long text that bypasses its lock."""

import time
from collections.abc import Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.jobs import Build
from tokstress._subjects.invoke import perform, set_up
from tokstress._subjects.kind import Samples
from tokstress._subjects.outcomes import Raised
from tokstress._tracing import hooks
from tokstress._tracing.frames import runs_users_wrapper

_REPEATS = (4, 20, 80, 320)
"""The sizes to try: repeats of a text (up to 40,000 characters), items in a batch, or turns in a chat."""
_COSTLY_SECONDS = 0.05
"""After a call that takes this much CPU time no larger one is tried, since each is raced many times."""
_MOST_BRANCHES = 4


def ladder(call: Call, samples: Samples) -> list[Call]:
    """Return the call with first arguments of growing size.

    The list's length is the same for swapped samples.
    """
    first, text = next(iter(call.args), None), samples.text
    word = text.split()[1]  # not a whole sample, so stress does not swap each item for a long text
    others: list[Any] = []
    if first == text:
        others = [
            "",
            word,
            f"{text} caf\u00e9 \u6771\u4eac",
            *samples.marked_texts,
            *(" ".join([text] * n) for n in _REPEATS),
        ]
    elif first == samples.texts:
        others = [[f"{word} {item}" for item in range(n)] for n in (1, *_REPEATS)]
    elif first == samples.messages:
        roles = ("user", "assistant")
        others = [[{"role": roles[turn % 2], "content": word} for turn in range(n + 1)] for n in _REPEATS[:3]]
    return [replace(call, args=(each, *call.args[1:])) for each in others]


def taken(build: Build, usual: Sequence[Call], tried: Sequence[Call]) -> list[int]:
    """Return the indexes of the `tried` calls that succeed and run user code which no earlier call ran."""
    hooks.follow_new_threads()
    subject, lines, found = build(), _Lines(), []
    set_up(subject)
    with hooks.listening(lines):
        for call in usual:
            perform(subject, call)
    for number, call in enumerate(tried):
        before, started = len(lines.seen), time.process_time()
        with hooks.listening(lines):
            result = perform(subject, call)
        if len(lines.seen) > before and not isinstance(result, Raised):
            found.append(number)
        if time.process_time() - started > _COSTLY_SECONDS:
            break
    return found[-_MOST_BRANCHES:]


class _Lines:
    def __init__(self) -> None:
        self.seen: set[tuple[object, int]] = set()

    def wants(self, frame: FrameType) -> bool:
        return runs_users_wrapper(frame)

    def hear(self, frame: FrameType, event: str) -> None:
        self.seen.add((frame.f_code, frame.f_lasti))  # two returns can share a line
