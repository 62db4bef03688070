"""`Traffic`: each request must get the scores that it gets when it is served alone."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from tokstress._core.calls import Call
from tokstress._core.errors import OutOfBudget
from tokstress._core.history import Breakdown
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._kinds.engines import diagnosis, playing, served
from tokstress._kinds.engines.history import SERVE, Client, Event, Played, Row, Seen, Setup
from tokstress._plans import findings, shrink
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import emitting
from tokstress._tracing import graph
from tokstress._tracing.anatomy import is_array
from tokstress._tracing.state import Watch

_SHRINK_ROUNDS = 6
"""How many times shrinking is restarted, since one round makes only a limited number of tries."""
_AFTER_A_FAILURE = (0, 0, 0)
"""The tokens that a bad request takes at the step at which it fails, and at the next ones."""


@dataclass(frozen=True)
class Traffic(Plan):
    """Plays a history of requests on a new processor, in a new process."""

    setup: Setup
    clients: tuple[Client, ...]
    events: tuple[Event, ...]
    shown: tuple[tuple[tuple[int, str], ...], ...] = ()
    """The requests in each step's rows, which a finding draws as a table."""
    type: Literal["traffic"] = "traffic"

    def run(self, attempt: Attempt) -> None:
        # deferred, so that all histories can run in parallel
        attempt.deferred.setdefault(_play_all, []).append(self)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        return diagnosis.history(self.clients, self.events, self.shown)


def alone(references: References, setup: Setup, client: Client, beam: int = 0) -> tuple[list[Row], str]:
    """Return the rows that a request gets when it is served alone, and the error that ended it, or ""."""
    value = references.outcome(_call(setup, client, beam)).value
    if isinstance(value, str):
        return [], value
    return [Row(*each) for each in value["rows"]], value["raised"] or ""


def require_repeatable(references: References, setup: Setup, client: Client, beam: int = 0) -> None:
    references.require_repeatable(_call(setup, client, beam))


def _call(setup: Setup, client: Client, beam: int) -> Call:
    plain = replace(client, beams=1, is_bad=False)
    return Call(SERVE, (asdict(replace(setup, beams_first=True)), asdict(plain), beam))


def _paths(references: References, plan: Traffic) -> playing.Paths:
    def path(client: Client, beam: int) -> list[int | None]:
        rows, _ = alone(references, plan.setup, client, beam)
        tokens = [row.token for row in rows]
        return [*tokens, *_AFTER_A_FAILURE] if client.is_bad else tokens

    return {client: [path(client, n) for n in range(client.beams)] for client in plan.clients}


def harmed(references: References, plan: Traffic, seen: Played) -> Seen | None:
    """Return the first row that breaks a rule of the engine, or differs from the request's row alone."""
    rows = {
        each: [alone(references, plan.setup, each, n)[0] for n in range(each.beams)]
        for each in {*plan.clients}
    }
    for each in (each for each in seen.seen if not plan.clients[each.request].is_bad):
        right = rows[plan.clients[each.request]][each.beam]
        if each.row.broken_rule or (
            each.position < len(right) and not right[each.position].is_like(each.row)
        ):
            return each
    return None


def played(references: References, plan: Traffic, *, watch: bool = False) -> Played:
    return references.lab.run(play, plan, _paths(references, plan), watch)


def _play_all(attempt: Attempt, plans: Sequence[Traffic]) -> None:
    references, attempt.sampled = attempt.references, True
    jobs = [(plan, _paths(references, plan), False) for plan in plans]
    with closing(attempt.lab.run_parallel(emitting(play), jobs)) as results:
        for plan, [*_, seen] in zip(plans, results, strict=True):
            if isinstance(seen, Breakdown):
                raise Fault(findings.of_breakdown(seen, plan))
            attempt.calls += len(seen.layouts)
            attempt.returned += len(seen.layouts)
            attempt.other_work["request"] += len({each.request for each in seen.seen})
            if seen.error or harmed(references, plan, seen):
                break
        else:
            return
    attempt.wrong += 1
    with attempt.lab.overtime():
        attempt.add(_finding(references, plan, seen))


def _finding(references: References, plan: Traffic, seen: Played) -> Finding:
    """Shrink a failing history, and return its finding."""
    if (wrong := harmed(references, plan, seen)) and not wrong.row.broken_rule:
        require_repeatable(references, plan.setup, plan.clients[wrong.request], wrong.beam)
    plan = _up_to(plan, wrong.step if wrong else len(seen.layouts))
    evidence = {plan: seen}

    def shows(candidate: Traffic) -> bool:
        with suppress(BrokeDown, Fault):
            again = played(references, candidate)
            now = harmed(references, candidate, again)
            if bool(now) == bool(wrong) and (now or again.error):
                evidence[candidate] = again
        return candidate in evidence

    for _ in range(_SHRINK_ROUNDS):
        smaller = shrink.smallest(plan, _smaller, shows)
        if smaller == plan:
            break
        plan = smaller
    seen = evidence[plan]
    with suppress(BrokeDown, OutOfBudget):
        seen = replace(seen, states=played(references, plan, watch=True).states)
    wrong = harmed(references, plan, seen)
    rows = [alone(references, plan.setup, each, wrong.beam if wrong else 0)[0] for each in plan.clients]
    return diagnosis.finding(plan.clients, plan.events, seen, wrong, rows, replace(plan, shown=seen.layouts))


def _up_to(plan: Traffic, steps: int) -> Traffic:
    ends = [index + 1 for index, each in enumerate(plan.events) if each.kind == "step"]
    return _with_events(plan, plan.events[: ends[min(max(steps, 1), len(ends)) - 1]])


def _with_events(plan: Traffic, events: Sequence[Event]) -> Traffic:
    """Return the plan with these events.

    Requests that no longer arrive are dropped, and the rest renumbered.
    """
    kept = list(dict.fromkeys(each.request for each in events if each.kind == "arrive"))
    return replace(
        plan,
        clients=tuple(plan.clients[each] for each in kept),
        events=tuple(
            replace(each, request=kept.index(each.request) if each.request in kept else 0)
            for each in events
            if each.request in kept or each.kind == "step" or (each.kind == "notify" and kept)
        ),
    )


def _smaller(plan: Traffic) -> Iterator[Traffic]:
    """Yield smaller or simpler versions of a history, for shrinking."""
    events = plan.events
    for request in range(len(plan.clients)):
        yield _with_events(
            plan, [each for each in events if (each.kind, each.request) != ("arrive", request)]
        )
    for kind in dict.fromkeys(each.kind for each in events if each.kind not in ("step", "arrive")):
        yield _with_events(plan, [each for each in events if each.kind != kind])
    for index in reversed(range(len(events))):
        yield _with_events(plan, events[:index] + events[index + 1 :])
    # Replace events by simpler ones, so that the finding names the simplest cause.
    for index, event in enumerate(events):
        if event.kind == "draft":  # the drafts may only have saved steps
            yield _with_events(
                plan, [*events[:index], *[Event("step")] * event.accepted, *events[index + 1 :]]
            )
        plainer: list[Event] = []
        if event.kind in ("preempt", "wait", "finish"):
            plainer += [Event("front", n) for n in range(len(plan.clients))]
        if event.kind in ("preempt", "wait"):
            plainer.append(Event("finish", event.request))
        for each in plainer:
            yield _with_events(plan, [*events[:index], each, *events[index + 1 :]])
    for index, client in enumerate(plan.clients):
        if client.beams > 1:
            yield replace(
                plan, clients=(*plan.clients[:index], replace(client, beams=1), *plan.clients[index + 1 :])
            )


def play(build: Build, plan: Traffic, paths: playing.Paths, watch: bool) -> Played:
    """Play a history on a new processor. With `watch`, also record which of its attributes change."""
    scheduler = served.start(build(), plan.setup)
    player, states = playing.Player(scheduler, paths), dict[str, None]()

    def watched() -> Iterator[None]:
        watching, arrays = Watch(objects := scheduler.objects(plan.clients)), _arrays(objects)
        for _ in player.play(plan.clients, plan.events):
            states.update((each[0], None) for each in watching.changes())
            now = _arrays(objects)
            states.update((name, None) for name in now if now[name] != arrays.get(name))
            yield

    seen = playing.played(player, watched() if watch else player.play(plan.clients, plan.events))
    return replace(seen, states=tuple(each for each in states if each != "subject"))


def _arrays(processors: Sequence[Any]) -> dict[str, int]:
    """Return a checksum of each numpy array in the processors, since a `Watch` misses edits to those."""
    found = {}
    for each in processors:
        for step, value in graph.parts(each):
            name = type(each).__name__ + step
            if (
                is_array(array := getattr(value, "np", value), "numpy")
                and "engines" not in type(value).__module__
            ):
                found[name] = zlib.crc32(array.tobytes())
    return found
