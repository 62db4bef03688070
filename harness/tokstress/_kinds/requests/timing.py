"""What is timed for a subject that comes with a file of requests."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from tokstress._core.calls import REQUEST, Call
from tokstress._kinds.requests.offer import RequestCalls
from tokstress._kinds.tokenizers import catalog
from tokstress._kinds.tokenizers.generate import with_text
from tokstress._kinds.workloads import PICKLE, MemoryLoad, Prompts, TimedCall, Work, Workloads
from tokstress._processes.lab import Lab
from tokstress._subjects import invoke
from tokstress._subjects.outcomes import Raised

_MOST_REQUESTS = 12
_CHARACTERS = 256


def workloads_for(offer: RequestCalls, lab: Lab, text: str) -> "RequestWorkloads":
    """Each request is timed with its plainest arguments."""
    calls = {f"{each.method.removeprefix(REQUEST)}()": each for each in offer.plainest[:_MOST_REQUESTS]}
    return RequestWorkloads(Prompts(text), calls)


@dataclass(frozen=True)
class RequestWorkloads(Workloads):
    prompts: Prompts
    calls: Mapping[str, Call]
    """By the names of their workloads."""

    @property
    def works(self) -> Sequence[Work]:
        return [*map(Work, self.calls), PICKLE]

    @property
    def memory_load(self) -> MemoryLoad:
        return MemoryLoad(self.works[0])

    def matched_with(self, other: Workloads) -> Workloads | None:
        shared = {name: call for name, call in self.calls.items() if Work(name) in other.works}
        return replace(self, calls=shared) if shared else None

    def timed_call(self, work: Work, subject: Any) -> TimedCall:
        def prepare(number: int) -> tuple[Call, Any]:
            new = with_text(self.calls[work.name], [catalog.TEXT], self.prompts.cut(number, _CHARACTERS))
            return new, invoke.arguments_of(new)

        def make(prepared: tuple[Call, Any]) -> None:
            result = invoke.opened(subject, *prepared)
            if isinstance(result, Raised):
                raise result.error
            if isinstance(result, Iterator):
                deque(islice(result, invoke.LONGEST_STREAM), maxlen=0)

        return TimedCall(make, prepare)
