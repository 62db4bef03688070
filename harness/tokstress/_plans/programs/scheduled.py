"""`Scheduled` is the plan that a finding stores for failing requests. It replays them and draws them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from tokstress._core.calls import Call
from tokstress._core.errors import Skip
from tokstress._core.programs import LOOP, Actor, Point, Program, Turn, TurnEnd
from tokstress._core.report import Finding
from tokstress._core.schedules import Pause
from tokstress._core.wording import LISTED, Names, count
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._plans.programs.search import STREAMS
from tokstress._plans.programs.trials import Trials

_NARROWEST_COLUMN = 24
_WIDEST_COLUMN = 52
_ACTIONS = {
    "run": "resumed",
    "interrupt": "KeyboardInterrupt",
    "expire": "its wait times out",
    "delay": "its other threads go on",
}
_POINTS = {"entry": "as it enters the tokenizer", "core": "as it starts to encode", "model": "in the model"}


@dataclass(frozen=True)
class Scheduled(Plan):
    """Run these programs in order on one fresh subject. The fault shows in the last program."""

    programs: tuple[Program, ...]
    turns: tuple[TurnEnd, ...] = ()
    """This records how each turn of the last program ended."""
    type: Literal["scheduled"] = "scheduled"

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(call for program in self.programs for call in program.calls)

    def run(self, attempt: Attempt) -> None:
        raise Skip("a stored program is replayed, and is no plan for a scenario")

    def replay(self, attempt: Attempt, finding: Finding) -> str:
        attempt.references.require_offered(self.calls)
        trials = Trials(attempt.references, self.calls)
        trials.be_patient()
        tried = trials.again(self.programs)
        if tried.wrong:
            return str(tried.wrong)
        return finding.summary if tried.kind else ""

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        *earlier, last = self.programs
        if set(earlier) == {last}:
            yield f"This, {len(self.programs)} times over:"
            earlier = []
        if len(earlier) > 1:
            yield f"... {count(len(earlier) - 1, 'earlier round')}"
        if earlier:
            yield from (*_timeline(earlier[-1], (), names), "", "and then:")
        yield from _timeline(last, self.turns, names)


def _in_order(program: Program, actors: Sequence[Actor], first: int, names: Names) -> Iterator[str]:
    if len(actors) > LISTED:
        yield f"... {count(len(actors) - LISTED, 'earlier call')}"
    for number, actor in list(enumerate(actors, first))[-LISTED:]:
        yield f"{program.name_of(number)}: {names.spell(actor.call)}"


def _timeline(program: Program, ends: Sequence[TurnEnd], names: Names) -> Iterator[str]:
    """Yield the lines of the program's timeline, which has a column for each actor."""
    first = len(program.before)
    yield from _in_order(program, program.before, 0, names)
    rows = list(_rows(program, ends, names))
    calls = [len(text) + 4 for actor, text in rows if text[0] != " " and actor < len(program.actors) - 1]
    width = min(max([_NARROWEST_COLUMN, *calls]), _WIDEST_COLUMN)
    kinds = ({LOOP: "task", STREAMS: "stream"}.get(each.thread, "thread") for each in program.actors)
    if heads := [f"{kind} {program.name_of(first + n)}" for n, kind in enumerate(kinds)]:
        yield "".join(each.ljust(width) for each in heads).rstrip()
    yield from (" " * width * actor + text for actor, text in rows)
    yield from _in_order(program, program.after, first + len(program.actors), names)


def _rows(program: Program, ends: Sequence[TurnEnd], names: Names) -> Iterator[tuple[int, str]]:
    """Yield each row of the timeline, as the actor's number and the text for that actor's column."""
    started, ended, left_running = set[int](), set[int](), set[int]()
    rest = [Turn(actor) for actor in range(len(program.actors))]
    for turn, end in zip_longest((*program.schedule, *rest), ends):
        actor = program.actors[turn.actor]
        if turn.actor in ended:
            if turn.actor in left_running:
                yield turn.actor, "  its thread goes on"
                left_running.remove(turn.actor)
            continue
        if turn.actor not in started:
            yield turn.actor, names.spell(actor.call)
        if turn.action == "cancel":
            text = f"  cancelled{_at(end)}" if actor.thread == LOOP else "  closed"
            yield turn.actor, text
        elif turn.actor in started or turn.action != "run":
            yield turn.actor, f"  {_ACTIONS[turn.action]}"
        started.add(turn.actor)
        if turn.action != "cancel":
            left_running.discard(turn.actor)
        if end and end.how == "waits" and turn.action != "delay":
            yield turn.actor, "  waits" + _at(end)
        elif turn.until and (end is None or end.how == "stopped"):
            yield turn.actor, f"  {_stop(turn.until, end)}"
            if isinstance(turn.until, Pause) or turn.until.kind == "job":
                left_running.add(turn.actor)
        elif turn.action != "delay":
            ended.add(turn.actor)


def _at(end: TurnEnd | None) -> str:
    return f" at {end.place}" if end and end.place else ""


def _stop(stop: Pause | Point, end: TurnEnd | None) -> str:
    if isinstance(stop, Pause):
        return f"paused at {stop.place}"
    if stop.kind == "yield":
        return f"yields {count(stop.visit, 'item')}"
    if stop.kind == "await":
        return f"awaits{_at(end)}" if end and end.place else "arrives"
    if stop.kind == "job":
        return f"hands work to a thread{_at(end)}"
    return f"paused {_POINTS[stop.kind]}"
