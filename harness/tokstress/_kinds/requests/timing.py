"""What is timed for a subject that comes with a file of requests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokstress._core.calls import REQUEST, Call, is_change
from tokstress._kinds.requests.offer import RequestCalls
from tokstress._kinds.tokenizers.own_calls import OwnCall, works_of
from tokstress._kinds.workloads import PICKLE, MemoryLoad, Prompts, TimedCall, Work, Workloads
from tokstress._processes.lab import Lab


def workloads_for(offer: RequestCalls, lab: Lab, text: str) -> "RequestWorkloads":
    """Each request gets its plainest arguments. Several callers run it as a check would run them."""
    calls, omitted = dict[Work, OwnCall](), dict[str, str]()
    for call in offer.plainest:
        method = offer.methods[call.method]
        if method.is_coroutine:
            calls |= works_of(_name(call), call, "asyncio")
        elif method.is_generator:
            calls |= works_of(_name(call), call, None)
            omitted[f"{_name(call)}, several threads"] = "requests that are generators share one thread"
        else:
            calls |= works_of(_name(call), call, "threads")
    for call in offer.everything:
        if Work(_name(call)) not in calls:
            omitted[_name(call)] = "a change is no request" if is_change(call) else "it raises even alone"
    return RequestWorkloads(Prompts(text), calls, omitted)


def _name(call: Call) -> str:
    return f"{call.method.removeprefix(REQUEST)}()"


@dataclass(frozen=True)
class RequestWorkloads(Workloads):
    prompts: Prompts
    calls: Mapping[Work, OwnCall]
    omitted: Mapping[str, str]

    @property
    def works(self) -> Sequence[Work]:
        return [*self.calls, PICKLE]

    @property
    def memory_load(self) -> MemoryLoad:
        return MemoryLoad(self.works[0])

    def timed_call(self, work: Work, subject: Any) -> TimedCall:
        return self.calls[work].timed_call(work, subject, self.prompts)

    def left_out(self) -> Mapping[str, str]:
        return self.omitted

    def matched_with(self, other: Workloads) -> Workloads | None:
        shared = {work: call for work, call in self.calls.items() if work in other.works}
        return replace(self, calls=shared) if shared else None
