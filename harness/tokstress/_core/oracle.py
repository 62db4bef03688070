"""The oracle judges recorded calls, and runs nothing itself.

Its rule is that a call which changes nothing must give the result that it gives alone on a fresh subject.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

from tokstress._core import operations
from tokstress._core.calls import Call, Outcome
from tokstress._core.history import Event
from tokstress._core.programs import Ending, Program, Run
from tokstress._core.traits import TRAITS, distance
from tokstress._core.versions import is_borrow_error
from tokstress._core.wording import contrast, spell

Serial = Callable[[Sequence[int]], Mapping[int, Outcome]]
"""A function that runs the given steps of a program in order on a reference, and returns their outcomes."""


@dataclass(frozen=True)
class Violation:
    """A call whose outcome differs from the outcome that the oracle expects."""

    step: int
    call: Call
    expected: Outcome
    actual: Outcome

    @property
    def kind(self) -> str:
        return "exception" if self.actual.raised else "wrong-result"

    @property
    def is_borrow(self) -> bool:
        """Whether the tokenizer's backend refused the call with a borrow error.

        Decoding loops are excluded: a grammar engine raises the same message for a different reason.
        """
        is_a_loop = operations.of(self.call).is_a_loop
        return self.actual.raised and is_borrow_error(self.actual.text) and not is_a_loop

    def is_like(self, other: "Violation") -> bool:
        return (self.kind, self.expected.raised) == (other.kind, other.expected.raised)

    def __str__(self) -> str:
        return f"{spell(self.call)} {contrast(self.expected, self.actual)[0]}"


def violations(
    calls: Iterable[Call],
    outcomes: Iterable[Outcome],
    alone: Callable[[Call], Outcome],
    may_fail: Container[int] = (),
) -> Iterator[Violation]:
    """Yield each call whose outcome differs from its outcome alone.

    `may_fail` lists the steps that were cancelled, interrupted or timed out, and so may give no answer.
    """
    for step, (call, actual) in enumerate(zip(calls, outcomes, strict=False)):
        if actual != (expected := alone(call)) and not (step in may_fail and has_failed(actual)):
            yield Violation(step, call, expected, actual)


def has_failed(outcome: Outcome) -> bool:
    """Return whether the call raised or returned None. Such a call gave no answer, so not a wrong one."""
    return outcome.raised or outcome.text == "null"


def unexplained(program: Program, run: Run, serial: Serial, changes: Container[int]) -> list[Violation]:
    """Check a run for linearizability, and return the violations.

    The list is empty if some serial order of the actors explains the run. Otherwise it holds the violations
    of the order that has the fewest. `changes` lists the steps that change the subject. A change that raised
    counts as refused, and must have had no effect.
    """
    first, calls = len(program.before), program.calls
    ended = [step for step, each in enumerate(run.endings) if each.outcome]
    refused = [step for step in ended if step in changes and _outcome(run, step).raised]
    together = [step for step in range(first, first + len(program.actors)) if step not in refused]
    nearest: list[Violation] | None = None
    # Where no actor changes the subject, every order gives the same outcomes.
    order_matters = any(step in changes for step in together)
    orders: Iterable[Sequence[int]] = permutations(together) if order_matters else [together]
    for order in orders:
        steps = [*range(first), *order, *range(first + len(program.actors), len(calls))]
        expected = serial([step for step in steps if step not in refused])
        wrong = [
            Violation(step, calls[step], expected[step], _outcome(run, step))
            for step in ended
            if step not in changes and not _fits(run.endings[step], expected[step])
        ]
        if not wrong:
            return []
        nearest = min(nearest or wrong, wrong, key=len)
    return nearest or []


def _outcome(run: Run, step: int) -> Outcome:
    outcome = run.endings[step].outcome
    assert outcome is not None
    return outcome


def _fits(ending: Ending, expected: Outcome) -> bool:
    actual = ending.outcome
    if actual is None or actual == expected or (ending.may_fail and has_failed(actual)):
        return True
    if not ending.is_cut_short:
        return False
    return (
        expected.raised
        or distance(expected.value[: len(actual.value)], actual.value) <= TRAITS.get().tolerance
    )


def overlaps(events: Sequence[Event]) -> int:
    """Count the calls that started while another call was still running."""
    count, latest_end = 0, float("-inf")
    for event in sorted(events, key=lambda each: each.start):
        if event.start < latest_end:
            count += 1
        latest_end = max(latest_end, event.end)
    return count


def overlapping_events(step: int, events: Sequence[Event]) -> list[Event]:
    """Return the calls that overlapped `events[step]`, and the last one in its process that ended before it.

    Calls from the same process come first, since they shared its subject. `events` is sorted by start time.
    """
    event = events[step]
    others = [e for e in events if e is not event and e.start < event.end and event.start < e.end]
    others += [e for e in events[:step] if e.end <= event.start and e.process == event.process][-1:]
    return sorted(others, key=lambda each: (each.process != event.process, abs(each.end - event.end)))
