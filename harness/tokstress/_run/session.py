"""One subject under test: runs scenarios on it, one at a time."""

import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tokstress._core.calls import DECODE, Call
from tokstress._core.errors import HarnessError, Inconclusive, OtherKind, OutOfBudget, Skip, UsageError
from tokstress._core.report import Code, Finding, Result, Verdict
from tokstress._core.settings import Settings
from tokstress._core.subject import ENGINE, LOGITS, OBJECT, PROCESSOR, TOKENIZER, Profile
from tokstress._core.traits import in_force
from tokstress._kinds.engines.offer import Engine
from tokstress._kinds.logits import call_style
from tokstress._kinds.logits.loops import CallStyle
from tokstress._kinds.objects.offer import ObjectCalls
from tokstress._kinds.requests.offer import RequestCalls
from tokstress._kinds.tokenizers import catalog
from tokstress._kinds.tokenizers.offer import NoTokenizer, TokenizerCalls
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.findings import Fault
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.references import References
from tokstress._plans.serial import Serial
from tokstress._plans.stress.stress import Stress
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab
from tokstress._run import waivers
from tokstress._run.coverage import Coverage
from tokstress._run.discovery import Scenario
from tokstress._run.subject import Offer, Subject
from tokstress._subjects import declared, kinds
from tokstress._subjects.profile import describe


def references_for(lab: Lab, methods: Sequence[str] = ()) -> References:
    try:
        return References(lab, lab.run(describe, (*catalog.KNOWN_METHODS, *methods)))
    except BrokeDown as error:
        raise UsageError(f"{lab.recipe} {error} before any call was made") from None


def offer_of(references: References, settings: Settings) -> Offer | Fault:
    """The kind is told from behaviour; the signature only says which to try first."""
    if references.lab.recipe.requests:
        return RequestCalls(references, settings)
    claimed, problems = references.profile, list[UsageError]()
    for kind in _kinds_to_try(claimed, settings):
        references.profile = claimed if kind == claimed.kind else replace(claimed, kind=kind)
        if kind == TOKENIZER and claimed.kind == PROCESSOR:
            references.profile = claimed
        try:
            if kind == ENGINE:
                return Engine(references)
            if kind == OBJECT:
                why_not = next((str(each) for each in problems if isinstance(each, NoTokenizer)), "")
                return ObjectCalls(references, settings, why_not)
            if kind != LOGITS:
                return TokenizerCalls(references, settings)
            if DECODE in claimed.methods:
                return call_style.discover(references)
        except Fault as fault:  # it hangs or crashes as soon as it is called
            return fault
        except NoTokenizer as error:  # which tells all that an earlier one did
            problems = [*(each for each in problems if not isinstance(each, NoTokenizer)), error]
            problems.sort(key=lambda each: isinstance(each, NoTokenizer) == (claimed.kind == LOGITS))
        except UsageError as error:
            if kind != LOGITS:
                raise
            problems.append(error)
    raise next(
        iter(problems), UsageError(f"{references.lab.recipe} is no factory, and a logits processor needs one")
    )


def _kinds_to_try(claimed: Profile, settings: Settings) -> tuple[str, ...]:
    if claimed.kind not in (TOKENIZER, PROCESSOR, LOGITS):
        return (claimed.kind,)
    if any(each.name in ("scores", "logits") for each in claimed.parameters[1:3]):
        return (LOGITS,)
    if settings.calls or sum(each.required for each in claimed.parameters) == 1:
        return TOKENIZER, OBJECT, LOGITS
    return (LOGITS, TOKENIZER, OBJECT) if claimed.kind == LOGITS else (TOKENIZER, LOGITS, OBJECT)


@dataclass(frozen=True)
class Tried:
    result: Result
    planned: dict[Call, bool]
    measurements: list[dict[str, Any]]


class Session:
    def __init__(self, lab: Lab, settings: Settings) -> None:
        self._settings = settings
        lab.references()  # one that cannot be built is bad usage, to be told before any work
        self._references = references_for(
            lab, [m for each in settings.calls for m in declared.methods_of(each)]
        )
        self._offer = offer_of(self._references, settings)
        self._coverage = Coverage(self._references)
        self._known: list[Finding] = []

    def run(self, scenario: Scenario, share_end: float = float("inf")) -> Result:
        return self.accept(self.try_out(scenario, share_end))

    def try_out(self, scenario: Scenario, share_end: float) -> Tried:
        """This changes nothing of the session, so scenarios may be tried in any order, or side by side."""
        guard = self._references.lab.guard
        while True:
            stops = guard.stops
            tried = self._try_once(scenario, share_end)
            if guard.stops == stops:  # or else a call has been left alone since its plans were made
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
        """One that cannot be forked holds something, such as a port, that two copies may not share."""
        lab = self._references.lab
        is_plain = lab.device == "cpu" and not (lab.built.unforkable or lab.touches_files)
        return is_plain and isinstance(self._offer, TokenizerCalls | CallStyle | RequestCalls)

    def forget_faults(self) -> None:
        self._references.forget_faults()

    def accept(self, tried: Tried) -> Result:
        """In the report's order, since a finding is named after an earlier one of the same cause."""
        result = tried.result
        self._coverage.settle(result, tried.planned)
        if result.verdict == "pass" and (unmet := self._unmet()):
            result = replace(result, verdict="inconclusive", reason=unmet)
        advisories = tuple(map(self._uncured, result.advisories))
        return replace(result, findings=self._named(result.findings), advisories=advisories)

    def _unmet(self) -> str:
        """Why the subject was never made to do its work; empty if it was."""
        if isinstance(self._offer, CallStyle):
            return "" if self._offer.acts else call_style.INERT
        return self._offer.unmet if isinstance(self._offer, TokenizerCalls | Engine) else ""

    def _uncured(self, finding: Finding) -> Finding:
        profile, finding = self._references.profile, replace(finding, traits=self._references.traits)
        if profile.leasable:
            finding = findings.past_the_pool(finding)
        if profile.kind == OBJECT:
            return findings.inside(finding, profile)
        cure = kinds.named(profile.kind).cure
        return replace(finding, cure=finding.cure.replace(findings.POOL, cure)) if cure else finding

    def notes(self) -> list[str]:
        return self._offer.notes if isinstance(self._offer, RequestCalls) else []

    def unexercised(self) -> tuple[str, ...]:
        return tuple(
            each for each in self._coverage.missing() if each not in self._references.lab.traces.called
        )

    def only_tried(self) -> tuple[str, ...]:
        return tuple(each for each in self._coverage.missing() if each in self._references.lab.traces.called)

    def _attempt(self, scenario: Scenario, share_end: float, measurements: list[dict[str, Any]]) -> Result:
        started = time.monotonic()
        # Once the run has failed, more random rounds would only keep the user from the news.
        attempt = Attempt(self._references, share_end, soak=share_end != float("inf") and not self._known)
        attempt.strict, attempt.asked_for = scenario.named, scenario.asked_for
        stopped: tuple[Verdict, str] | None = None
        code: Code = ""
        try:
            with self._references.lab.bounded() as bound:
                if isinstance(self._offer, Fault):
                    raise self._offer
                attempt.play(scenario.plans(Subject(self._references, self._offer, attempt, self._settings)))
        except Fault as fault:
            attempt.add(fault.finding)
        except Skip as skip:
            stopped = None if attempt.calls else ("skipped", str(skip))
            code = "other-kind" if isinstance(skip, OtherKind) else ""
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
        named: dict[str, Finding] = {}
        for finding in found:
            self._known.append(finding := merged(self._uncured(finding), self._known))
            named.setdefault(finding.cause, finding)
        return tuple(named.values())


def merged(finding: Finding, known: Sequence[Finding]) -> Finding:
    """The finding named after an earlier one with the same state, or the same stuck function."""
    related = [each for each in known if finding.causes & each.causes]
    is_unexplained = (
        finding.expected is not None and not finding.deterministic and finding.cause != findings.BORROWED
    )
    if not related and is_unexplained:
        related = [each for each in known if _could_explain(each, finding)]
    if not related:
        return finding
    alike = (each.id for each in related if each.kind == finding.kind and not finding.broad_id)
    return replace(finding, cause=related[0].cause, id=next(alike, finding.id))


def _could_explain(known: Finding, unexplained: Finding) -> bool:
    """Stress does not always give up its cause. A fault already shown to spoil results is the likely one."""
    alone_in_process = isinstance(unexplained.plan, Stress) and unexplained.plan.driver == "processes"
    return (
        isinstance(known.plan, Interleaving | Serial)
        and known.expected is not None
        and not (alone_in_process and isinstance(known.plan, Interleaving))
    )
