"""What a general scenario needs from a subject. The defaults suit any subject that has methods to call."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tokstress.scenarios import FLOOD, Call, Contest, Crossing, Fork, NotApplicable, Race, Subject

PAST_USUAL_CACHES = 4200
"""This many new inputs push every entry out of a cache of the usual size."""
_LONG_TEXT = 1500
"""A sample text that is repeated this often keeps the backend busy for long enough to fork beside it."""


@dataclass(frozen=True)
class Probes:
    """What is done to a subject before it crosses a boundary, and what it is asked on the far side."""

    first_probes: tuple[Call, ...]
    """The questions for a subject that has not been used."""
    use: tuple[Call, ...]
    changes: tuple[Call, ...]
    probes: tuple[Call, ...]
    plain: Call
    """The call that a server makes all day."""
    marking: Call
    """A call that leaves state behind, if any call does."""


class Material(ABC):
    def __init__(self, tok: Subject) -> None:
        self.tok = tok

    @abstractmethod
    def probes(self) -> Probes: ...

    def affordable(self, seconds: float, most: int, least: int) -> int:
        """Return how many schedules to try in about this much CPU time."""
        return most

    def stress_calls(self, seed: int) -> tuple[Call, ...]:
        return (*self.tok.generated(seed), *self.tok.calls())

    def calls_whose_arguments_are_kept(self) -> tuple[Call, ...]:
        """Return the usual calls, and those that take a chat on longer chats too."""
        tok, calls = self.tok, self.tok.calls()
        system = {"role": "system", "content": tok.other_text}
        user, reply = ({"role": role, "content": tok.text} for role in ("user", "assistant"))
        chats = ([system, user], [system, user, reply, user], [user, reply])
        on_chats = [call for call in calls if call.args[:1] == ([user],)]
        return (*calls, *(replace(call, args=(chat, *call.args[1:])) for call in on_chats for chat in chats))

    def pairs_for_each_path(self) -> list[tuple[Call, Call]]:
        """Return a call for each path through the wrapper, with its method's plainest call on other input."""
        tok = self.tok
        plainest = {call.method: call for call in reversed(tok.calls())}
        paths = {tok.wrapper_lines(call): call for call in plainest.values() if tok.wrapper_lines(call)}
        if not paths:
            return []
        truncating = [call for call in tok.calls() if "max_length" in call.options][:1]
        others = [call for call in paths.values() if all(call.method != each.method for each in truncating)]
        return [(call, tok.twin(plainest[call.method])) for call in (*truncating, *others)]

    def evictions(self) -> Iterator[Contest]:
        """Yield plans that pause a call which hits a cache, and flood that cache meanwhile."""
        tok = self.tok
        plainest = {call.method: call for call in reversed(tok.calls())}
        caching = [call for call in plainest.values() if call.args == (tok.text,) and tok.keeps(call)]
        if not caching:
            raise NotApplicable("it was not seen to keep a cache of texts")
        for call in {tok.wrapper_lines(each): each for each in caching}.values():
            yield Contest(call, Call(FLOOD, (call.method, PAST_USUAL_CACHES)), "neither", (call,), (call,))

    def crossings(self, transports: tuple[str, ...]) -> Iterator[Crossing]:
        """Yield plans that send the subject fresh, used, changed, twice over, and while it is busy."""
        asked = self.probes()
        used = Crossing(transports, asked.probes, asked.use)
        if self.tok.has_weights:  # each copy is hundreds of megabytes
            yield replace(used, transports=transports[-1:])
            if transports[-1] != "cloudpickle":
                yield replace(used, transports=transports[-1:], beside=asked.marking, held=True)
            return
        yield Crossing(transports, asked.first_probes)
        yield used
        if asked.changes:
            yield replace(used, changes=asked.changes)
        yield replace(used, changes=asked.changes, twice=True)
        yield from self.busy_crossings(replace(used, beside=asked.marking))

    def busy_crossings(self, busy: Crossing) -> Iterator[Crossing]:
        """The other threads first stand still inside the tokenizer, and then run freely."""
        yield replace(busy, held=True)
        yield replace(busy, transports=busy.transports[-1:])

    def races_on_a_copy(self) -> tuple[Race, ...]:
        """Each path through a wrapper gets a race, since any of them may have lost its guard in the copy."""
        tok, asked = self.tok, self.probes()
        plainest = {call.method: call for call in reversed(tok.calls()) if tok.writes(call)}
        paths = {tok.wrapper_lines(call): call for call in plainest.values()}
        others = (Race(asked.marking, call, "writes") for call in paths.values())
        return (Race(asked.marking, asked.plain, "wrapper-lines"), *others)

    def calls_that_must_not_show_in_a_pickle(self) -> tuple[Call, ...]:
        return self.probes().use

    def busy_forks(self) -> Iterator[Fork]:
        """Yield plans that fork while another thread is inside a call."""
        tok, long_text, asked = self.tok, " ".join([self.tok.text] * _LONG_TEXT), self.probes()
        probes = (asked.marking, asked.plain)
        yield Fork(probes, probes, beside=asked.plain)
        yield Fork(probes, probes, beside=tok.encoding(long_text), running=True)
        yield Fork(probes, probes, beside=asked.plain, crowded=True)

    def on_odd_texts(self) -> list[Call]:
        return [self.tok.encoding(each) for each in self.tok.odd_texts[:2]]
