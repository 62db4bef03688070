"""The oracle: a call that changes nothing must give what it gives alone, on a fresh subject.

It judges histories and runs nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tokstress._core.calls import DECODE, Call, Outcome
from tokstress._core.history import Event
from tokstress._core.versions import is_borrow_error
from tokstress._core.wording import contrast, spell


@dataclass(frozen=True)
class Violation:
    step: int
    call: Call
    expected: Outcome
    actual: Outcome

    @property
    def kind(self) -> str:
        return "exception" if self.actual.raised else "wrong-result"

    @property
    def is_borrow(self) -> bool:
        """The backend refused the call. A grammar engine has the same words, for a fault of another cause."""
        return self.call.method != DECODE and self.actual.raised and is_borrow_error(self.actual.text)

    def is_like(self, other: "Violation") -> bool:
        return (self.kind, self.expected.raised) == (other.kind, other.expected.raised)

    def __str__(self) -> str:
        return f"{spell(self.call)} {contrast(self.expected, self.actual)[0]}"


def violations(
    calls: Iterable[Call], outcomes: Iterable[Outcome], alone: Callable[[Call], Outcome]
) -> Iterator[Violation]:
    for step, (call, actual) in enumerate(zip(calls, outcomes, strict=False)):
        if actual != (expected := alone(call)):
            yield Violation(step, call, expected, actual)


def overlaps(events: Sequence[Event]) -> int:
    """How many calls started while another was in flight. One worker's calls never overlap each other."""
    count, latest_end = 0, float("-inf")
    for event in sorted(events, key=lambda each: each.start):
        count += event.start < latest_end
        latest_end = max(latest_end, event.end)
    return count


def beside(step: int, events: Sequence[Event]) -> list[Event]:
    """The calls that were in flight with one event, and the last that ended before it.

    Those that shared its subject come first. `events` is in the order of their starts.
    """
    event = events[step]
    others = [e for e in events if e is not event and e.start < event.end and event.start < e.end]
    others += [e for e in events[:step] if e.end <= event.start and e.process == event.process][-1:]
    return sorted(others, key=lambda each: (each.process != event.process, abs(each.end - event.end)))
