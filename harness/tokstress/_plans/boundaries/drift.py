"""`Drift` checks that a subject's pickled bytes do not change with use."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core.calls import Call, Outcome
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure, Guard
from tokstress._core.history import Write
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.boundaries.causes import Root
from tokstress._plans.plan import Plan
from tokstress._subjects.invoke import ask
from tokstress._tracing import graph
from tokstress._transports import dumping, registry

_BYTES = "Its pickled bytes change with use ({:,} before, {:,} after), so a cache keyed on them misses"
_FINGERPRINT = "Its fingerprint changes with use, so {} misses its cache and does the work again"
_SETTINGS_LEFT = CauseType("settings-in-pickle", "settings left behind on the backend")
_DRIFTING_BYTES = CauseType("drifting-bytes", "pickled bytes that drift")
_SETTINGS = (".truncation", ".padding")


@dataclass(frozen=True)
class Drift(Plan):
    """Pickle the subject before and after the calls, and check that both pickles are the same."""

    transport: str
    calls: tuple[Call, ...]
    type: Literal["drift"] = "drift"

    def run(self, attempt: Attempt) -> None:
        seen = attempt.lab.run(dump_twice, self)
        if seen.sizes is None:
            attempt.skip(f"it does not survive {self.transport}")
            return
        attempt.count(seen.outcomes)
        attempt.other_work["dump"] += 2
        if seen.same:
            return
        root = Root.of(attempt.profile).shown
        changes = [replace(each, state=root + each.state, by="use") for each in seen.changes]
        left = [each for each in changes if each.state.endswith(_SETTINGS)]
        is_relied_on = registry.named(self.transport).on_request
        summary = _FINGERPRINT.format(self.transport) if is_relied_on else _BYTES.format(*seen.sizes)
        cure = Cure("leave caches and counters out in __getstate__, or key your cache on something else")
        if left:
            summary += ".\nA call's settings stay on the backend, and travel with the copy "
            summary += "to whoever uses that directly"
            cure = Cure("pickle it before it is used, or:", Guard())
        cause = _SETTINGS_LEFT() if left else _DRIFTING_BYTES()
        shown = tuple(left or changes)[:3]
        finding = findings.make("drift", [cause], summary=summary, changes=shown, remedy=cure, plan=self)
        if is_relied_on:
            attempt.add(finding)
        else:
            attempt.advise(finding)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"before = dumps(tok)   # {self.transport}"
        yield from (*names.some(self.calls), "after = dumps(tok)")


@dataclass(frozen=True)
class Drifted:
    """This records how a subject's pickle changed with use."""

    sizes: tuple[int, int] | None
    """The pickle's size in bytes before and after the calls, or None if pickling or loading failed."""
    same: bool = True
    """Whether the transport's cache key stayed the same or, if it has no such key, the bytes did."""
    changes: tuple[Write, ...] = ()
    """The differences between a copy made before the calls and a copy made after them."""
    outcomes: tuple[Outcome, ...] = ()


def dump_twice(build: Build, plan: Drift) -> Drifted:
    subject = build()
    transport = registry.named(plan.transport)
    before = dumping.pack(subject, transport).payload
    if before is None:
        return Drifted(None)
    key, outcomes = transport.cache_key(subject), ask(plan.calls, subject)
    after = dumping.pack(subject, transport).payload
    if after is None:
        return Drifted(None)
    changes: tuple[Write, ...] = ()
    if before != after:
        try:
            changes = graph.differences(*(graph.describe(pickle.loads(each)) for each in (before, after)))
        except Exception:
            return Drifted(None)
    return Drifted(
        (len(before), len(after)),
        key == transport.cache_key(subject) if key else before == after,
        changes,
        outcomes,
    )
