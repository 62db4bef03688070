"""How one of the subject's own methods, or a user's request, is timed: alone and by several workers."""

import inspect
from collections import deque
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from tokstress._core.calls import Call
from tokstress._kinds.tokenizers import catalog
from tokstress._kinds.tokenizers.generate import with_text
from tokstress._kinds.workloads import THREADS, Prompts, TimedCall, Work
from tokstress._subjects import invoke
from tokstress._subjects.outcomes import Raised
from tokstress._tracing import sandbox

_END = object()
_SHORT_CHARACTERS = 256
_LONG_CHARACTERS = 4000
"""A short call holds the GIL for most of its time, so threads gain little on it, with or without a lock.
Only on a long text does a lock around the tokenizer cost throughput."""


@dataclass(frozen=True)
class OwnCall:
    call: Call
    characters: int
    """The length of the new text that it gets each time, if it takes a text."""

    def timed_call(self, work: Work, subject: Any, prompts: Prompts) -> TimedCall:
        def prepare(number: int) -> tuple[Call, Any]:
            call = with_text(self.call, [catalog.TEXT], prompts.cut(number, self.characters))
            # This works out whether the call is a guess, and remembers. So that is not done on the clock.
            sandbox.context_for(call)
            return call, invoke.arguments_of(call)

        def make(prepared: tuple[Call, Any]) -> None:
            result = invoke.opened(subject, *prepared)
            if isinstance(result, Raised):
                raise result.error
            if isinstance(result, Iterator):
                deque(islice(result, invoke.LONGEST_STREAM), maxlen=0)

        async def make_on_loop(prepared: tuple[Call, Any]) -> None:
            result = invoke.start(subject, *prepared)
            if inspect.isawaitable(result):
                result = await result
            if isinstance(result, AsyncIterator):
                for _ in range(invoke.LONGEST_STREAM):
                    if await anext(result, _END) is _END:
                        break
            elif isinstance(result, Iterator):
                deque(islice(result, invoke.LONGEST_STREAM), maxlen=0)

        invoke.set_up(subject)
        if work.driver == "asyncio":
            return TimedCall(make_on_loop, prepare, awaited=True)
        return TimedCall(make, prepare)


def works_of(name: str, call: Call, driver: Literal["threads", "asyncio"] | None) -> dict[Work, OwnCall]:
    """The workloads of one call. `driver` says what several callers are; None if there is only ever one."""
    alone, long = Work(name), Work(f"{name}, long text", unless_slow=Work(name))
    works = {alone: OwnCall(call, _SHORT_CHARACTERS)}
    if driver:
        works[Work(name, driver, THREADS)] = works[alone]
    if with_text(call, [catalog.TEXT], "") != call:
        works[long] = OwnCall(call, _LONG_CHARACTERS)
        if driver:
            # Two callers show a lock most clearly, since each can have a core. Eight show a smaller pool.
            for workers in (2, THREADS):
                works[Work(long.name, driver, workers, unless_slow=long)] = works[long]
    return works
