"""This module finds out what each call gives alone on a fresh subject, for the oracle to compare against."""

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
"""The number of calls whose results are cached. The bound keeps memory flat under a long budget."""
_QUIET = 0.005
"""The subject's background threads count as finished once they have been idle for this many seconds."""
_LONGEST_WAIT = 0.5
"""We wait at most this many seconds for the subject's background threads to finish."""


class References:
    """This class makes calls alone, each on a fresh subject, and caches what they give."""

    def __init__(self, lab: Lab, profile: Profile, plan_for: Callable[[Call], Told]) -> None:
        """`plan_for` returns the plan that a finding stores if a call hangs or crashes even alone."""
        self.lab = lab
        self.profile = profile
        self._plan_for = plan_for
        self.traits = Traits()
        self.explain: Callable[[Call, Finding], Finding] = lambda _, finding: finding
        """A hook that adds detail to the finding for a call that hangs or crashes even alone."""
        self._solos: OrderedDict[Call, Solo | Finding] = OrderedDict()
        self._lock = threading.Lock()  # This guards `_solos`, which parallel scenarios share.

    def solo(self, call: Call, *, traced: bool = False) -> Solo:
        """Return the record of the call made alone. Raise `Fault` if the call hangs or crashes."""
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
            # A model that is loaded on first use starts CUDA only during a call.
            if isinstance(known, Solo) and known.started_cuda:
                self.lab.device = "cuda"
        self._remember(call, known)
        if isinstance(known, Finding):
            raise Fault(known)
        return known

    def _remember(self, call: Call, known: Solo | Finding) -> None:
        """Cache the record, unless another thread has meanwhile cached one with a trace."""
        with self._lock:
            latest = self._solos.pop(call, None)
            self._solos[call] = latest if isinstance(latest, Solo) and latest.trace else known
            if len(self._solos) > _REMEMBERED:
                self._solos.popitem(last=False)

    def trace_in_parallel(self, calls: Sequence[Call]) -> None:
        """Trace many calls in parallel, and cache the results for `solo`.

        None of the calls may be a guess, that is, a call to a method that we do not know to be harmless.
        """
        results = self.lab.run_parallel(emitting(alone), [(call, True) for call in calls])
        for call, [*_, known] in zip(calls, results, strict=True):
            if isinstance(known, Breakdown):
                finding = self.explain(call, findings.of_breakdown(known, self._plan_for(call)))
                self._remember(call, finding)
                raise Fault(finding)
            if not known.started_cuda:
                self._remember(call, known)

    def left_alone(self, call: Call, *, tried: bool = False) -> str:
        """Return the reason why this guessed call must not be made, or "" if the call may be made.

        With `tried`, the call is first tried in the sandbox, which may bring such a reason to light.
        """
        if tried:
            with suppress(Fault):
                self.solo(call)
        guesses = self.lab.guard.guesses
        if not guesses:
            return ""
        guess = guesses.guess_in(call)
        if guess and (reason := guesses.refusal(guess)):
            self.lab.guard.leave_alone(guess, reason)
            return reason
        return ""

    def _note_a_refusal(self, call: Call, known: Solo | Finding) -> None:
        """Tell the guard if a child refused a guessed call. Only a child can find that the sandbox fails."""
        guesses = self.lab.guard.guesses
        if guesses and (guess := guesses.guess_in(call)) and isinstance(known, Solo):
            error, _, told = known.outcome.text.partition(": ")
            if known.outcome.raised and error == LeftAlone.__name__:
                self.lab.guard.leave_alone(guess, told)

    def forget(self, call: Call) -> None:
        self._solos.pop(call, None)

    def forget_faults(self) -> None:
        """Forget every call that raised or broke down, since parallel work may have caused the failure."""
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
        """Return the line that a finding about this call should point at, or else `otherwise`.

        That is usually the wrapper's last line before the call enters the tokenizer.
        """
        places = (
            [pause.place for pause in self.trace(call).pauses] if call.method in self.profile.methods else []
        )
        own = [place for place in takewhile(in_wrapper, places) if not place.is_ours]
        place = operations.of(call).line_to_blame(places) or (own[-1] if own else otherwise)
        return findings.lines(place)

    def refusal(self, call: Call, *, traced: bool = False) -> str | None:
        """Return the reason why the subject does not offer this call, or None if it does."""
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
            # We may have given a user's own method the wrong arguments, so skipping that leaves a gap.
            return Absent(reason) if self.is_library_method(call.method) else reason
        return None

    def is_library_method(self, method: str) -> bool:
        """Return whether a tokenizer library defines this method, so that we know how to call it."""
        known = self.profile.methods.get(method)
        return known is not None and known.parameters is None and ":" not in method

    def require_offered(self, calls: Iterable[Call]) -> None:
        for call in dict.fromkeys(calls):
            if reason := self.refusal(call):
                raise Inconclusive(f"the subject no longer offers the stored calls: {reason}")

    def forwards_to_missing_method(self, call: Call) -> bool:
        """Return whether the subject has this method, but forwards it to a tokenizer that lacks it."""
        method = self.profile.methods.get(call.method)
        if method is None or not method.listed or call.may_raise or self.profile.forwards_unknown_methods:
            return False
        outcome = self.outcome(call)
        words = outcome.text.replace("'", " ").split()
        return outcome.raised and words[0] == "AttributeError:" and words[-1] == call.method

    def require_repeatable(self, call: Call, *, rebuild: bool = False) -> None:
        """Raise `Inconclusive` if fresh subjects disagree on the call: a difference then proves nothing."""
        expected = self.outcome(call)
        for _ in range(2):
            if self.lab.run(alone, call, False, rebuild=rebuild).outcome != expected:
                raise Inconclusive(
                    f"{spell(call)} gives different results on fresh subjects, so there is nothing to "
                    "compare with; turn off sampling, such as BPE dropout, and leave out ids and times"
                )


def alone(build: Build, call: Call, traced: bool) -> Solo:
    """Make one call on a fresh subject, and record its outcome and timing. This job runs in a child."""
    if traced:
        hooks.follow_new_threads()
    invoke.set_up(subject := build())
    tracer = hooks.Tracer(subject) if traced else None
    if tracer:
        tracer.open()
    started, queued_before = time.process_time(), run_queue_seconds()
    off_cpu_before = time.perf_counter() - started
    with sandbox.buffers_flushed(call), hooks.listening(tracer) if tracer else nullcontext():
        result = perform(subject, call)
    off_cpu = time.perf_counter() - time.process_time() - off_cpu_before
    asleep = max(0.0, off_cpu - (run_queue_seconds() - queued_before))
    seconds = time.process_time() - started
    if tracer:
        tracer.close()
    _wait_for_background_threads()
    trace = tracer.trace() if tracer else None
    return Solo(outcome_of(result), asleep, trace, type(result) is Streamed, has_started_cuda(), seconds)


def in_the_sandbox(build: Build, calls: Sequence[Call]) -> None:
    """Make calls that are known to be harmless inside the sandbox, before any guessed call is made.

    The guard thereby learns which of them reach outside the process of their own accord.
    """
    subject = build()
    with suppress(OSError):  # Without a sandbox, no guessed call will be made either.
        if sandbox.terms and not sandbox.terms.guesses.obstacle:
            sandbox.seal()
            for call in calls:
                perform(subject, call)
            _wait_for_background_threads()


def _wait_for_background_threads() -> None:
    """Wait for the subject's threads, so that what they do in the sandbox is blamed on the right call."""
    if sandbox.is_sealed and threading.active_count() > 1:
        wait_until(lambda: False, _QUIET, _LONGEST_WAIT)
