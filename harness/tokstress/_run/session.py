"""Runs scenarios on one subject, and turns what they find into results."""

import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.causes import Cause
from tokstress._core.errors import (
    HarnessError,
    Inconclusive,
    NotApplicable,
    OtherKind,
    OutOfBudget,
    Skip,
    UsageError,
)
from tokstress._core.report import Code, Finding, Result, Verdict
from tokstress._core.settings import Settings
from tokstress._core.traits import in_force
from tokstress._kinds.choice import offer_of
from tokstress._kinds.offer import Offer
from tokstress._plans import cures, findings, serial
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.plan import play
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.references import References
from tokstress._plans.serial import Serial
from tokstress._plans.stress.stress import Stress
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab
from tokstress._run import waivers
from tokstress._run.coverage import Coverage
from tokstress._run.discovery import Scenario
from tokstress._run.subject import Subject
from tokstress._subjects import declared
from tokstress._subjects.profile import describe


def references_for(lab: Lab, declared_methods: Sequence[str] = ()) -> References:
    try:
        return serial.references_for(lab, lab.run(describe, declared_methods))
    except BrokeDown as error:
        raise UsageError(f"{lab.recipe} {error} before any call was made") from None


@dataclass(frozen=True)
class Tried:
    """A scenario's result that the session has not yet accepted, with its planned calls and measurements."""

    result: Result
    planned: dict[Call, bool]
    measurements: list[dict[str, Any]]


class Session:
    """Runs scenarios on one subject, and remembers their findings so that one cause gets one id."""

    def __init__(self, lab: Lab, settings: Settings) -> None:
        self._settings = settings
        lab.references()  # a reference that cannot be built is a usage error, so find out before any work
        self._references = references_for(
            lab, [m for each in settings.calls for m in declared.methods_of(each)]
        )
        self._first_fault: Fault | None = None
        try:
            self._offer = offer_of(self._references, settings)
        except Fault as fault:  # the subject hangs or crashes on its first call, which fails every scenario
            self._offer, self._first_fault = Offer(self._references, settings), fault
        self._coverage = Coverage(self._references, self._offer.public_methods())
        self._known: list[Finding] = []

    def run(self, scenario: Scenario, share_end: float = float("inf")) -> Result:
        return self.accept(self.try_out(scenario, share_end))

    def try_out(self, scenario: Scenario, share_end: float) -> Tried:
        """Run a scenario without recording its result, so that scenarios can run in parallel."""
        guard = self._references.lab.guard
        while True:
            stops = guard.stops
            tried = self._try_once(scenario, share_end)
            # otherwise the sandbox stopped a call meanwhile, so plan again without it
            if guard.stops == stops:
                return tried

    def _try_once(self, scenario: Scenario, share_end: float) -> Tried:
        planned, measurements = dict[Call, bool](), list[dict[str, Any]]()
        watched = self._coverage.watching(scenario, planned)
        attempt = partial(self._attempt, share_end=share_end, measurements=measurements)
        with in_force(self._references.traits):
            result = waivers.run(watched, self._settings.waivers, attempt, self._references.lab.end)
        return Tried(result, planned, measurements)

    @property
    def may_run_side_by_side(self) -> bool:
        """Whether scenarios may run in parallel.

        A subject that cannot be forked may hold a port or the like.
        """
        lab = self._references.lab
        is_plain = lab.device == "cpu" and not (lab.built.unforkable or lab.touches_files)
        return is_plain and self._offer.may_run_side_by_side

    @property
    def first_scenarios(self) -> Sequence[str]:
        return self._offer.first_scenarios

    def forget_faults(self) -> None:
        self._references.forget_faults()

    def accept(self, tried: Tried) -> Result:
        """Record a result. Call this in the report's order, since a finding is named after earlier ones."""
        result = tried.result
        self._coverage.settle(result, tried.planned)
        if result.verdict == "pass" and self._offer.unmet:
            result = replace(result, verdict="inconclusive", reason=self._offer.unmet)
        advisories = tuple(map(self._adapted, result.advisories))
        return replace(result, findings=self._named(result.findings), advisories=advisories)

    def _adapted(self, finding: Finding) -> Finding:
        """Return the finding with the cure and the words that suit this subject."""
        remedy = (
            cures.adapt_to_pooled_subject(finding.remedy)
            if self._references.profile.leasable
            else finding.remedy
        )
        return self._offer.adapt(replace(finding, remedy=remedy, traits=self._references.traits))

    def notes(self) -> list[str]:
        return list(self._offer.notes)

    def unexercised(self) -> tuple[str, ...]:
        return tuple(
            each for each in self._coverage.missing() if each not in self._references.lab.traces.called
        )

    def only_tried(self) -> tuple[str, ...]:
        return tuple(each for each in self._coverage.missing() if each in self._references.lab.traces.called)

    def _attempt(self, scenario: Scenario, share_end: float, measurements: list[dict[str, Any]]) -> Result:
        started = time.monotonic()
        # Once the run has failed, more random rounds would only delay the result.
        attempt = Attempt(self._references, share_end, soak=share_end != float("inf") and not self._known)
        attempt.strict, attempt.asked_for = scenario.named, scenario.asked_for
        stopped: tuple[Verdict, str] | None = None
        code: Code = ""
        try:
            with self._references.lab.scenario_time_limit() as bound:
                if self._first_fault:
                    raise self._first_fault
                play(attempt, scenario.plans(Subject(self._references, self._offer, attempt, self._settings)))
        except Fault as fault:
            attempt.add(fault.finding)
        except Skip as skip:
            stopped = None if attempt.calls else ("skipped", str(skip))
            if isinstance(skip, NotApplicable):
                code = "other-kind" if isinstance(skip, OtherKind) else "not-applicable"
        except OutOfBudget as error:
            late = f"it had not ended after {bound or 0:.0f} s; give it longer with --budget"
            stopped = None if attempt.earned else ("inconclusive", str(error) if bound is None else late)
            code = "out-of-budget" if bound is None else ""
        except Inconclusive as error:
            stopped = "inconclusive", str(error)
        except BrokeDown as error:
            stopped = "inconclusive", f"the subject {error} while a result was being checked again"
        except HarnessError as error:
            stopped = "error", str(error)
        except Exception:
            stopped = "error", traceback.format_exc()
        measurements += [{"scenario": scenario.id, **each} for each in attempt.measurements]
        return attempt.result(scenario.id, time.monotonic() - started, stopped, code)

    def _named(self, found: tuple[Finding, ...]) -> tuple[Finding, ...]:
        named: dict[tuple[Cause, ...], Finding] = {}
        for finding in found:
            self._known.append(finding := with_known_causes(self._adapted(finding), self._known))
            named.setdefault(finding.causes, finding)
        return tuple(named.values())


def with_known_causes(finding: Finding, known: Sequence[Finding]) -> Finding:
    """Give the finding the causes of an earlier one that blames the same state or the same stuck function."""
    related = [each for each in known if set(finding.causes) & set(each.causes)]
    is_borrow_error = finding.causes == (findings.ALREADY_BORROWED(),)
    if not related and finding.expected is not None and not finding.deterministic and not is_borrow_error:
        related = [each for each in known if _could_explain(each, finding)]
    if not related:
        return finding
    named_after = next((e for e in related if e.kind == finding.kind and not finding.broad_id), finding)
    return replace(finding, causes=related[0].causes, id=named_after.id, signature=named_after.signature)


def _could_explain(known: Finding, unexplained: Finding) -> bool:
    """Return whether a known finding probably explains a wrong result whose cause stress did not find."""
    alone_in_process = isinstance(unexplained.plan, Stress) and unexplained.plan.driver == "processes"
    return (
        isinstance(known.plan, Interleaving | Serial)
        and known.expected is not None
        and not (alone_in_process and isinstance(known.plan, Interleaving))
    )
