"""`Reuse` checks that a caller who edits a result does not change the next caller's result."""

from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from tokstress._core.calls import Call, Outcome
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import LISTED, Names, contrast, spell
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._subjects.invoke import perform
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import heartbeat

_MOST_ITEMS_EDITED = 8
"""At most this many items of each container in a result are edited."""
_SHARED_RESULT = CauseType("shared-result", "a result that callers share")


@dataclass(frozen=True)
class Reuse(Plan):
    """Make each call, edit its result in place as with `ids.append(eos)`, and make the call again."""

    calls: tuple[Call, ...]
    type: Literal["reuse"] = "reuse"

    def run(self, attempt: Attempt) -> None:
        edited = attempt.lab.run(call_three_times, self.calls, True)
        attempt.count(edited)
        for index, call in enumerate(self.calls):
            first, *later = edited[3 * index : 3 * index + 3]
            wrong = next((each for each in later if each != first), None)
            # What differs with no edit at all is another scenario's finding.
            if wrong is None or len(set(attempt.lab.run(call_three_times, (call,), False))) > 1:
                continue
            how = contrast(first, wrong, "at first it")[0]
            finding = findings.make(
                "wrong-result",
                [_SHARED_RESULT()],
                summary=f"After a caller had edited its result, {spell(call)} {how}",
                where=attempt.references.where(call, wrong.place),
                expected=findings.stored(first),
                actual=findings.stored(wrong),
                remedy=Cure("store a copy in the cache and hand out copies, or return a tuple"),
                plan=Reuse((call,)),
            )
            attempt.advise(finding)
            return

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        for call in map(names.spell, self.calls[-LISTED:]):
            yield from (f"result = {call}", "  the caller edits result in place", call)


def call_three_times(build: Build, calls: Sequence[Call], edits: bool) -> list[Outcome]:
    """Make each call three times, editing each result if `edits` is set, and return all the outcomes.

    It takes three calls because a cache may hand out its own value on a miss, or only on a hit.
    """
    subject, outcomes = build(), []
    for step, call in enumerate(calls):
        heartbeat.mark(step)
        for _ in range(3):
            result = perform(subject, call)
            outcomes.append(outcome_of(result))
            if edits:
                _edit(result)
    return outcomes


def _edit(value: Any) -> None:
    if isinstance(value, MutableMapping | list | tuple):
        for each in list(value.values() if isinstance(value, MutableMapping) else value)[:_MOST_ITEMS_EDITED]:
            _edit(each)
    with suppress(Exception):  # a result that refuses an edit is safe from it
        if isinstance(value, MutableMapping):
            value.popitem()
        elif isinstance(value, list):
            value.append(value[-1] if value else 0)
        elif hasattr(value, "dtype") and value.shape:
            value += 1
