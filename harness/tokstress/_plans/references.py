"""What each call gives alone, on a fresh subject: the answers that the oracle compares against."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from itertools import takewhile

from tokstress._core import operations
from tokstress._core.calls import CALL, IGNORED, Call, Outcome, Place
from tokstress._core.errors import Absent, Inconclusive
from tokstress._core.history import Breakdown, Solo, Trace
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.subject import Profile
from tokstress._core.traits import Traits
from tokstress._core.wording import first_sentence, spell
from tokstress._plans import findings
from tokstress._plans.findings import Fault
from tokstress._plans.told import Told
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab, emitting
from tokstress._subjects import invoke
from tokstress._subjects.devices import has_started_cuda
from tokstress._subjects.invoke import Streamed, perform
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing import hooks, sandbox
from tokstress._tracing.frames import in_wrapper
from tokstress._tracing.idleness import run_queue_seconds, wait_until
from tokstress._tracing.sandbox import LeftAlone

_REMEMBERED = 512
"""Bounded, so that memory does not grow with the budget."""
_QUIET, _LONGEST_WAIT = 0.005, 0.5


class References:
    def __init__(self, lab: Lab, profile: Profile, plan_for: Callable[[Call], Told]) -> None:
        """`plan_for` gives the plan that a finding stores if a call breaks down even alone."""
        self.lab = lab
        self.profile = profile
        self._plan_for = plan_for
        self.traits = Traits()
        self.explain: Callable[[Call, Finding], Finding] = lambda _, finding: finding
        """Adds what can be found out about a call that breaks down even alone."""
        self._solos: OrderedDict[Call, Solo | Finding] = OrderedDict()
        self._lock = threading.Lock()  # for `_solos`, which scenarios side by side share

    def solo(self, call: Call, *, traced: bool = False) -> Solo:
        if reason := self.left_alone(call):
            return Solo(outcome_of(Raised(LeftAlone(reason))), 0.0, Trace((), frozenset(), ()))
        with self._lock:
            known = self._solos.get(call)
        if known is None or (traced and isinstance(known, Solo) and known.trace is None):
            try:
                known = self.lab.run(alone, call, traced)
            except BrokeDown as error:
                known = self.explain(call, findings.of_breakdown(error.breakdown, self._plan_for(call)))
            assert known is not None
            self._note_a_refusal(call, known)
            if isinstance(known, Solo) and known.started_cuda:  # as a model does that is loaded on first use
                self.lab.device = "cuda"
        with self._lock:
            latest = self._solos.pop(call, None)
            self._solos[call] = latest if isinstance(latest, Solo) and latest.trace else known
            if len(self._solos) > _REMEMBERED:
                self._solos.popitem(last=False)
        if isinstance(known, Finding):
            raise Fault(known)
        return known

    def learn(self, calls: Sequence[Call]) -> None:
        """Trace many calls side by side, which `solo` would one by one. None may be a guess."""
        for call, [*_, known] in zip(
            calls, self.lab.run_parallel(emitting(alone), [(e, True) for e in calls]), strict=True
        ):
            if isinstance(known, Breakdown):
                self._solos[call] = fault = self.explain(
                    call, findings.of_breakdown(known, self._plan_for(call))
                )
                raise Fault(fault)
            if not known.started_cuda:
                self._solos[call] = known

    def left_alone(self, call: Call, *, tried: bool = False) -> str:
        """Why this guess is not made; empty if it is, or is no guess. With `tried`, make it first."""
        if tried:
            with suppress(Fault):
                self.solo(call)
        guesses = self.lab.guard.guesses
        guess = guesses and guesses.guess_in(call)
        if guesses and guess and (reason := guesses.refusal(guess)):
            self.lab.guard.leave_alone(guess, reason)
            return reason
        return ""

    def _note_a_refusal(self, call: Call, known: Solo | Finding) -> None:
        """Only a child can find out that there is no sandbox to be had."""
        guesses = self.lab.guard.guesses
        if guesses and (guess := guesses.guess_in(call)) and isinstance(known, Solo):
            error, _, told = known.outcome.text.partition(": ")
            if known.outcome.raised and error == LeftAlone.__name__:
                self.lab.guard.leave_alone(guess, told)

    def forget(self, call: Call) -> None:
        self._solos.pop(call, None)

    def forget_faults(self) -> None:
        """One that showed beside other work may have been that work's doing."""
        for call, known in list(self._solos.items()):
            if isinstance(known, Finding) or known.outcome.raised:
                self.forget(call)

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
        place = operations.of(call).line_to_blame(places) or (own[-1] if own else otherwise)
        return findings.lines(place)

    def refusal(self, call: Call, *, traced: bool = False) -> str | None:
        """Why the subject does not offer this call; None if it does."""
        if call.leased and not self.profile.leasable:
            return Absent("it offers no lease")
        operation = operations.of(call)
        if operation.needs_listing and call.method not in (*self.profile.methods, IGNORED):
            if call.method == CALL:
                return Absent("it is not callable")
            return Absent(operation.why_not_offered or f"it has no {call.method}()")
        outcome = self.solo(call, traced=traced).outcome
        if reason := self.left_alone(call):
            return reason
        if outcome.raised and not call.may_raise:
            reason = f"{spell(call)} raises even alone: {first_sentence(outcome.text)}"
            # A method of the user's may only have been given the wrong arguments.
            return Absent(reason) if self.is_library_method(call.method) else reason
        return None

    def is_library_method(self, method: str) -> bool:
        """Whether this is a method that a tokenizer library defines, so that we know how to call it."""
        known = self.profile.methods.get(method)
        return known is not None and known.parameters is None and ":" not in method

    def require_offered(self, calls: Iterable[Call]) -> None:
        for call in dict.fromkeys(calls):
            if reason := self.refusal(call):
                raise Inconclusive(f"the subject no longer offers the stored calls: {reason}")

    def is_hollow(self, call: Call) -> bool:
        """The subject lists the method, but hands it on to a tokenizer that has none of that name."""
        method = self.profile.methods.get(call.method)
        if method is None or not method.listed or call.may_raise or self.profile.forwards_unknown_methods:
            return False
        outcome = self.outcome(call)
        words = outcome.text.replace("'", " ").split()
        return outcome.raised and words[0] == "AttributeError:" and words[-1] == call.method

    def require_repeatable(self, call: Call, *, rebuild: bool = False) -> None:
        """A difference proves nothing if fresh subjects disagree among themselves."""
        expected = self.outcome(call)
        for _ in range(2):
            if self.lab.run(alone, call, False, rebuild=rebuild).outcome != expected:
                raise Inconclusive(
                    f"{spell(call)} gives different results on fresh subjects, so there is nothing to "
                    "compare with; turn off sampling, such as BPE dropout, and leave out ids and times"
                )


def alone(build: Build, call: Call, traced: bool) -> Solo:
    if traced:
        hooks.follow_new_threads()
    invoke.set_up(subject := build())
    tracer = hooks.Tracer(subject) if traced else None
    if tracer:
        tracer.open()
    started, starved = time.process_time(), run_queue_seconds()
    lead = time.perf_counter() - started
    with sandbox.buffers_flushed(call), hooks.listening(tracer) if tracer else nullcontext():
        result = perform(subject, call)
    asleep = max(0.0, time.perf_counter() - time.process_time() - lead - (run_queue_seconds() - starved))
    seconds = time.process_time() - started
    if tracer:
        tracer.close()
    _let_its_threads_finish()
    trace = tracer.trace() if tracer else None
    return Solo(outcome_of(result), asleep, trace, type(result) is Streamed, has_started_cuda(), seconds)


def in_the_sandbox(build: Build, calls: Sequence[Call]) -> None:
    """Make known calls with no guess before them. The guard learns which reach outside by themselves."""
    subject = build()
    with suppress(OSError):  # there is none to be had, so no guess will be made either
        if sandbox.terms and not sandbox.terms.guesses.obstacle:
            sandbox.seal()
            for call in calls:
                perform(subject, call)
            _let_its_threads_finish()


def _let_its_threads_finish() -> None:
    """What one of them does outside is then put down to the right call."""
    if sandbox.is_sealed and threading.active_count() > 1:
        wait_until(lambda: False, _QUIET, _LONGEST_WAIT)
