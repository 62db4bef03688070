"""`Turns`: two streams that are read in turns must each be what it is alone."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from tokstress._core.calls import USE, Call, Outcome
from tokstress._core.history import Write
from tokstress._core.jobs import Build
from tokstress._core.oracle import violations
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._subjects import invoke
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import heartbeat, hooks
from tokstress._tracing.idleness import comes_true

_QUIET = 0.3
_WATCHED_TURNS = 8


@dataclass(frozen=True)
class Turns(Plan):
    """Start both calls, which return iterators, and take one item from each in turn."""

    a: Call
    b: Call
    one_thread: bool = False
    """As tasks on an event loop would; otherwise each has a thread of its own."""
    type: Literal["turns"] = "turns"

    @property
    def calls(self) -> tuple[Call, Call]:
        return self.a, self.b

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(*self.calls):
            return
        outcomes, writes = attempt.lab.run(in_turns, self, attempt.lab.longest)
        if not outcomes:
            attempt.skip("a stream makes the next one wait until it has ended")
            return
        attempt.count(outcomes)
        attempt.overlaps += 1
        if (wrong := next(violations(self.calls, outcomes, attempt.outcome), None)) is None:
            return
        attempt.references.require_repeatable(wrong.call)
        attempt.wrong += 1
        firsts = {each.state: each for each in reversed(findings.notable(writes))}
        changes = findings.telling(list(reversed(firsts.values())))
        finding = findings.make(
            wrong.kind,
            [each.state for each in changes] or ["what two streams share"],
            **findings.evidence(f"In turns, {'AB'[wrong.step]}", wrong, [each.place for each in changes]),
            changes=tuple(changes),
            cure=self._cure(" and ".join(each.state for each in changes) or "its position"),
            plan=self,
        )
        # What is kept for each thread serves a server of threads well enough.
        (attempt.advise if self.one_thread and self.a.method == USE else attempt.add)(finding)

    def _cure(self, state: str) -> str:
        if self.a.method != USE:
            return f"keep {state} in a local variable of the generator; no lock around a call can cure this"
        if not self.a.args[0]:
            return "it serves one request; make a new one for each, around make_thread_safe(tokenizer)"
        return f"let {self.a.args[0][0]} make a new object each time; no lock around a call can cure this"

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield from (f"{who}: {names.spell(call)}" for who, call in zip("AB", self.calls, strict=True))
        yield "A and B take one step each in turn" + ", on one thread" * self.one_thread


def in_turns(build: Build, plan: Turns, longest: float) -> tuple[list[Outcome], list[Write]]:
    """The two outcomes, or none if one stream waits for the other; and what their first steps wrote."""
    hooks.follow_new_threads()
    log = hooks.WriteLog(subject := build())
    threads = [ThreadPoolExecutor(1) for _ in range(1 if plan.one_thread else 2)] * 2
    results: list[Any] = [[], []]
    going = {n: _stream(subject, call) for n, call in enumerate(plan.calls)}
    for turn in range(invoke.LONGEST_STREAM):
        for n, stream in list(going.items()):
            log.turn_to("AB"[n], None)
            with hooks.listening(log) if turn < _WATCHED_TURNS else nullcontext():
                hooks.hook_this_thread(False)
                step: Future[Any] = threads[n].submit(next, stream)
                if not comes_true(step.done, _QUIET, longest):
                    return [], []
            heartbeat.beat()
            if (error := step.exception()) is None:
                results[n].append(step.result())
                continue
            del going[n]
            results[n] = results[n] if isinstance(error, StopIteration) else invoke.failure(error)
        if not going:
            break
    return list(map(outcome_of, results)), log.writes


def _stream(subject: Any, call: Call) -> Iterator[Any]:
    yield from invoke.opened(subject, call)
