"""`Material` supplies the calls and plans that the general scenarios need for one kind of subject."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tokstress.scenarios import FLOOD, Call, Contest, Crossing, Fork, NotApplicable, Race, Subject

PAST_USUAL_CACHES = 4200
"""This many new inputs push every entry out of a cache of the usual size."""
_REPEATS_IN_A_LONG_TEXT = 1500
"""A sample text that is repeated this many times keeps the backend busy for long enough to fork."""


@dataclass(frozen=True)
class Probes:
    """These are the calls that a subject gets before it is copied or forked, and those made afterwards."""

    first_probes: tuple[Call, ...]
    """The calls that check the copy of a subject that has not been used."""
    use: tuple[Call, ...]
    """The calls that use the subject before it is sent."""
    changes: tuple[Call, ...]
    """The calls that change the subject on purpose before it is sent, such as adding a token."""
    probes: tuple[Call, ...]
    """The calls that check the copy of a subject that has been used."""
    plain: Call
    """The subject's most ordinary call."""
    marking: Call
    """A call that leaves state behind, if the subject has such a call."""


class Material(ABC):
    """This base class has defaults that suit any subject with methods to call."""

    def __init__(self, tok: Subject) -> None:
        self.tok = tok

    @abstractmethod
    def probes(self) -> Probes: ...

    def affordable(self, seconds: float, most: int, least: int) -> int:
        """Return how many schedules fit into about `seconds` of CPU, from `least` to `most`."""
        return most

    def stress_calls(self, seed: int) -> tuple[Call, ...]:
        return (*self.tok.generated(seed), *self.tok.calls())

    def calls_whose_arguments_are_kept(self) -> tuple[Call, ...]:
        """Return the usual calls, and also repeat each call that takes a chat with longer chats."""
        tok, calls = self.tok, self.tok.calls()
        system = {"role": "system", "content": tok.other_text}
        user, reply = ({"role": role, "content": tok.text} for role in ("user", "assistant"))
        chats = ([system, user], [system, user, reply, user], [user, reply])
        on_chats = [call for call in calls if call.args[:1] == ([user],)]
        return (*calls, *(replace(call, args=(chat, *call.args[1:])) for call in on_chats for chat in chats))

    def pairs_for_each_path(self) -> list[tuple[Call, Call]]:
        """Return a pair of calls to race for each code path through the wrapper.

        The first call takes that path. The second is the plainest call of the same method, on other input.
        """
        tok = self.tok
        plainest = {call.method: call for call in reversed(tok.calls())}
        paths = {tok.wrapper_lines(call): call for call in plainest.values() if tok.wrapper_lines(call)}
        if not paths:
            return []
        truncating = [call for call in tok.calls() if "max_length" in call.options][:1]
        others = [call for call in paths.values() if all(call.method != each.method for each in truncating)]
        return [(call, tok.twin(plainest[call.method])) for call in (*truncating, *others)]

    def evictions(self) -> Iterator[Contest]:
        """Yield plans that pause a call which hits a cache, and meanwhile flood the cache."""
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
        """Yield the plan with the other threads held inside the tokenizer, and then with them running."""
        yield replace(busy, held=True)
        yield replace(busy, transports=busy.transports[-1:])

    def races_on_a_copy(self) -> tuple[Race, ...]:
        """Return a race for each code path through a wrapper, since a copy may lose the guard of any path."""
        tok, asked = self.tok, self.probes()
        plainest = {call.method: call for call in reversed(tok.calls()) if tok.writes(call)}
        paths = {tok.wrapper_lines(call): call for call in plainest.values()}
        others = (Race(asked.marking, call, "writes") for call in paths.values())
        return (Race(asked.marking, asked.plain, "wrapper-lines"), *others)

    def calls_that_must_not_show_in_a_pickle(self) -> tuple[Call, ...]:
        return self.probes().use

    def busy_forks(self) -> Iterator[Fork]:
        """Yield plans that fork while another thread is inside a call."""
        tok, long_text, asked = self.tok, " ".join([self.tok.text] * _REPEATS_IN_A_LONG_TEXT), self.probes()
        probes = (asked.marking, asked.plain)
        yield Fork(probes, probes, beside=asked.plain)
        yield Fork(probes, probes, beside=tok.encoding(long_text), running=True)
        yield Fork(probes, probes, beside=asked.plain, crowded=True)

    def on_odd_texts(self) -> list[Call]:
        return [self.tok.encoding(each) for each in self.tok.odd_texts[:2]]
