"""`Serial` checks that, with no threads at all, a call's outcome does not depend on earlier calls."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core import oracle
from tokstress._core.calls import IGNORED, Call, Outcome
from tokstress._core.errors import OutOfBudget
from tokstress._core.history import Write
from tokstress._core.jobs import Build
from tokstress._core.oracle import Violation, violations
from tokstress._core.report import Finding
from tokstress._core.subject import Profile
from tokstress._core.wording import LISTED, Names, count
from tokstress._plans import cures, findings, shrink
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab
from tokstress._subjects.invoke import perform
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import heartbeat, hooks


@dataclass(frozen=True)
class Serial(Plan):
    """Make the calls one after another on one subject, with no threads."""

    calls: tuple[Call, ...]
    type: Literal["serial"] = "serial"

    def run(self, attempt: Attempt) -> None:
        for call in dict.fromkeys(self.calls):
            if attempt.references.forwards_to_missing_method(call):
                attempt.add(of_hollow_method(call, attempt.outcome(call)))
        calls = attempt.offered(self.calls)
        if not calls:
            return
        try:
            outcomes = attempt.lab.run(in_order, calls, attempt.round_seconds)
        except BrokeDown as error:
            made = calls[: error.breakdown.step + 1]
            with suppress(OutOfBudget):
                try:
                    run_serially(attempt.references, made[-2:])
                except BrokeDown:
                    made = made[-2:]
            raise Fault(findings.of_breakdown(error.breakdown, Serial(made))) from None
        attempt.count(outcomes)
        wrong = list(oracle.violations(calls, outcomes, attempt.outcome))
        attempt.wrong += len(wrong)
        if not wrong:
            return
        made, found = calls[: wrong[0].step + 1], None
        with attempt.lab.overtime(), suppress(OutOfBudget, BrokeDown):
            attempt.references.require_repeatable(wrong[0].call)
            found = diagnose_sequence(attempt.references, made)
        attempt.add(found or findings.of_unreproduced(Serial(made), wrong[0]))

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        if len(self.calls) > LISTED:
            yield f"... {count(len(self.calls) - LISTED, 'earlier call')}"
        for number, call in list(enumerate(self.calls, 1))[-LISTED:]:
            yield f"call {number}: {names.spell(call)}"

    def replay(self, attempt: Attempt, finding: Finding) -> str:
        if len(self.calls) == 1:  # A single call can only hang, crash, or reach a missing method.
            call = self.calls[0]
            attempt.references.forget(call)
            attempt.outcome(call)
            return finding.summary if attempt.references.forwards_to_missing_method(call) else ""
        attempt.references.require_offered(self.calls)
        return str(run_serially(attempt.references, self.calls) or "")


def references_for(lab: Lab, profile: Profile) -> References:
    """Return the `References` of a subject. A call that fails even alone is reported as a `Serial` plan."""
    return References(lab, profile, lambda call: Serial((call,)))


def in_order(build: Build, calls: Sequence[Call], seconds: float) -> list[Outcome]:
    """Make the calls in order on a fresh subject, and return their outcomes.

    Once `seconds` have passed, stop as soon as every distinct call has been made.
    """
    subject = build()
    end = time.monotonic() + seconds
    known: dict[Outcome, Outcome] = {}
    outcomes, unmade = [], set(calls)
    for step, call in enumerate(calls):
        if not unmade and time.monotonic() > end:
            break
        unmade.discard(call)
        heartbeat.mark(step)
        outcome = outcome_of(perform(subject, call))
        outcomes.append(known.setdefault(outcome, outcome))
    return outcomes


def outcomes_in_order(lab: Lab, calls: Sequence[Call]) -> list[Outcome]:
    """Make every one of the calls, in order, on a fresh subject in a child process."""
    return lab.run(in_order, calls, math.inf)


def record_writes(build: Build, calls: Sequence[Call]) -> tuple[Write, ...]:
    """Make the calls in order on a fresh subject, and return the writes that they make."""
    hooks.follow_new_threads()
    subject = build()
    log = hooks.WriteLog(subject)
    for step, call in enumerate(calls, 1):
        log.switch_writer(f"call {step}", None)
        with hooks.listening(log):
            perform(subject, call)
    log.record_changes()
    return tuple(log.writes)


def run_serially(references: References, calls: Sequence[Call]) -> Violation | None:
    """Make the calls in order in a child process, and return the first wrong outcome, if there is any."""
    outcomes = outcomes_in_order(references.lab, calls)
    return next(violations(calls, outcomes, references.outcome), None)


def diagnose_sequence(references: References, calls: Sequence[Call]) -> Finding | None:
    """Return a shrunk finding if the calls go wrong when made in order with no threads, or else None."""
    seen = run_serially(references, calls)
    if seen is None:
        return None
    references.require_repeatable(seen.call)
    start = tuple(calls[: seen.step + 1])
    evidence = {start: seen}

    def shows(candidate: tuple[Call, ...]) -> bool:
        try:
            again = run_serially(references, candidate)
        except (BrokeDown, Fault):
            return False
        if again is None or again.step != len(candidate) - 1 or not again.is_like(seen):
            return False
        evidence[candidate] = again
        return True

    def simpler(calls: tuple[Call, ...]) -> Iterator[tuple[Call, ...]]:
        for simplify in (shrink.fewer_options, shrink.shorter_inputs):
            for call in list(dict.fromkeys(calls))[-4:]:
                for new in simplify(call):
                    # A cache may confuse only calls with equal input, so first shorten that input everywhere.
                    yield tuple(
                        replace(c, args=new.args) if c.args == call.args != new.args else c for c in calls
                    )
                    yield tuple(new if each == call else each for each in calls)

    best = shrink.smallest(shrink.smallest(start, shrink.fewer, shows), simpler, shows)
    writes = references.lab.run(record_writes, best)
    return of_history(Serial(best), writes, evidence[best])


def of_history(plan: Serial, writes: Sequence[Write], violation: Violation) -> Finding:
    """Make the finding for a call that went wrong because of state that earlier calls left behind."""
    earlier = [write for write in findings.notable(writes) if write.by != f"call {len(plan.calls)}"]
    changes = findings.most_relevant_writes(
        findings.lasting_changes(earlier) or findings.net_changes(earlier)
    )
    names = sorted(each.state for each in changes)
    is_a_getter = any(each.method == IGNORED for each in plan.calls)
    cure = cures.getter_that_sets if is_a_getter else cures.left_over
    return findings.make(
        violation.kind,
        [*map(findings.LEFT_OVER, names)] or [findings.UNSEEN_LEFT_OVER()],
        findings.writers(changes),
        **findings.evidence(
            f"With no threads, call {len(plan.calls)}", violation, (each.place for each in changes)
        ),
        changes=tuple(changes),
        remedy=cure(" and ".join(names) or "state"),
        plan=plan,
    )


def of_hollow_method(call: Call, outcome: Outcome) -> Finding:
    """Make the finding for a method that a wrapper forwards to a tokenizer which lacks the method."""
    return findings.make(
        "exception",
        [],
        [call.method],
        summary=f"It offers {call.method}(), but the tokenizer behind it does not: {outcome.text}",
        where=findings.lines(outcome.place),
        actual=findings.stored(outcome),
        remedy=cures.or_use_ours("wrap only the methods that the tokenizer has,"),
        plan=Serial((call,)),
    )
