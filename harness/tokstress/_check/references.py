"""What each call gives alone, on a fresh subject: the answers that the oracle compares against."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import takewhile

from tokstress._check import findings
from tokstress._check.tally import Tally
from tokstress._data.calls import CALL, DECODE, DECODE_STREAM, Call, Outcome, Place
from tokstress._data.errors import Inconclusive
from tokstress._data.history import Solo, Trace
from tokstress._data.plans import Serial
from tokstress._data.report import Finding
from tokstress._data.subject import Profile
from tokstress._data.wording import first_sentence, spell
from tokstress._engine import serial
from tokstress._engine.frames import in_wrapper
from tokstress._runner.child import BrokeDown
from tokstress._runner.lab import Lab

_REMEMBERED = 512
"""Bounded, so that memory does not grow with the budget."""


class Fault(Exception):
    """A finding that ends its scenario."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.finding = finding


class References:
    def __init__(self, lab: Lab, profile: Profile) -> None:
        self.lab = lab
        self.profile = profile
        self._solos: OrderedDict[Call, Solo | Finding] = OrderedDict()

    def solo(self, call: Call, *, traced: bool = False) -> Solo:
        known = self._solos.get(call)
        if known is None or (traced and isinstance(known, Solo) and known.trace is None):
            try:
                known = self.lab.run(serial.alone, call, traced)
            except BrokeDown as error:
                known = findings.of_breakdown(error.breakdown, Serial((call,)))
            assert known is not None
            self._solos[call] = known
            if len(self._solos) > _REMEMBERED:
                self._solos.popitem(last=False)
        self._solos.move_to_end(call)
        if isinstance(known, Finding):
            raise Fault(known)
        return known

    def forget(self, call: Call) -> None:
        self._solos.pop(call, None)

    def outcome(self, call: Call) -> Outcome:
        return self.solo(call).outcome

    def trace(self, call: Call) -> Trace:
        trace = self.solo(call, traced=True).trace
        assert trace is not None
        return trace

    def where(self, call: Call, otherwise: Place | None) -> tuple[str, ...]:
        """The wrapper's last line before the call enters the tokenizer."""
        places = (
            [pause.place for pause in self.trace(call).pauses] if call.method in self.profile.methods else []
        )
        own = [place for place in takewhile(in_wrapper, places) if not place.is_ours]
        if call.method == DECODE:  # there is no tokenizer to enter, so it is the processor's first line
            own = [place for place in places if place.function in ("__call__", "forward")][:1] or own[-1:]
        place = own[-1] if own else otherwise
        return (str(place),) if place else ()

    def refusal(self, call: Call, *, traced: bool = False) -> str | None:
        """Why the subject does not offer this call; None if it does."""
        if call.leased and not self.profile.leasable:
            return "it offers no lease"
        if call.method not in self.profile.methods:
            special = {CALL: "it is not callable", DECODE_STREAM: "it shows no backend to decode on"}
            return special.get(call.method, f"it has no {call.method}()")
        outcome = self.solo(call, traced=traced).outcome
        if outcome.raised and not call.may_raise:
            return f"{spell(call)} raises even alone: {first_sentence(outcome.text)}"
        return None

    def offered(self, tally: Tally, calls: Iterable[Call]) -> tuple[Call, ...]:
        """Those of the calls that the subject offers. The tally learns why the others are left out."""
        calls = tuple(calls)
        reasons = {call: self.refusal(call) for call in dict.fromkeys(calls)}
        tally.skipped.update(dict.fromkeys(reason for reason in reasons.values() if reason))
        return tuple(call for call in calls if not reasons[call])

    def offers(self, tally: Tally, *calls: Call) -> bool:
        return self.offered(tally, calls) == calls

    def is_hollow(self, call: Call) -> bool:
        """The subject lists the method, but hands it on to a tokenizer that has none of that name."""
        method = self.profile.methods.get(call.method)
        if method is None or not method.listed or call.may_raise or self.profile.kind == "processor":
            return False
        outcome = self.outcome(call)
        words = outcome.text.replace("'", " ").split()
        return outcome.raised and words[0] == "AttributeError:" and words[-1] == call.method

    def require_repeatable(self, call: Call, *, rebuild: bool = False) -> None:
        """A difference proves nothing if fresh subjects disagree among themselves."""
        expected = self.outcome(call)
        for _ in range(2):
            if self.lab.run(serial.alone, call, False, rebuild=rebuild).outcome != expected:
                raise Inconclusive(
                    f"{spell(call)} gives different results on fresh subjects, so there is nothing to "
                    "compare with; turn off sampling, such as BPE dropout, for the check"
                )
