"""One subject under test: runs scenarios on it, one at a time."""

import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tokstress._check import audits, catalogue, crossings, findings, loads, manners, races, waivers
from tokstress._check.exercised import Exercised
from tokstress._check.references import Fault, References
from tokstress._check.registry import Scenario
from tokstress._check.repertoire import Repertoire
from tokstress._check.subject import Subject
from tokstress._check.tally import Tally
from tokstress._data.audits import Audit, Crossing
from tokstress._data.calls import DECODE
from tokstress._data.errors import HarnessError, Inconclusive, OtherKind, OutOfBudget, Skip, UsageError
from tokstress._data.plans import Race, Serial, Stress
from tokstress._data.report import Code, Finding, Result, Verdict
from tokstress._data.requests import Manners
from tokstress._data.settings import Settings
from tokstress._engine.profile import describe
from tokstress._input import declared
from tokstress._runner.child import BrokeDown
from tokstress._runner.lab import Lab


def references_for(lab: Lab, methods: Sequence[str] = ()) -> References:
    try:
        return References(lab, lab.run(describe, (*catalogue.KNOWN_METHODS, *methods)))
    except BrokeDown as error:
        raise UsageError(f"{lab.recipe} {error} before any call was made") from None


def offer_of(references: References, settings: Settings) -> Repertoire | Manners | Fault:
    """The kind is told from behaviour; the signature only says which to try first."""
    is_likely = references.profile.kind == "logits-processor"
    problem: UsageError | None = None
    is_sure = any(each.name in ("scores", "logits") for each in references.profile.parameters[1:3])
    for as_logits in (True,) if is_sure else (is_likely, not is_likely):
        try:
            if not as_logits:
                offer: Repertoire | Manners = Repertoire(references, settings)
            elif DECODE in references.profile.methods:
                offer = manners.discover(references)
            else:
                continue
        except Fault as fault:  # it hangs or crashes as soon as it is called
            return fault
        except UsageError as error:
            problem = problem or error
            continue
        if as_logits != is_likely:
            references.profile = replace(
                references.profile, kind="logits-processor" if as_logits else "tokenizer"
            )
        return offer
    raise problem or UsageError(f"{references.lab.recipe} is no factory, and a logits processor needs one")


class Session:
    def __init__(self, lab: Lab, settings: Settings) -> None:
        self.measurements: list[dict[str, Any]] = []
        self._settings = settings
        self._references = references_for(lab, [declared.method_of(each) for each in settings.calls])
        self._offer = offer_of(self._references, settings)
        self._exercised = Exercised(self._references)
        self._known: list[Finding] = []

    def run(self, scenario: Scenario, share_end: float = float("inf")) -> Result:
        watched = self._exercised.watching(scenario)
        attempt = partial(self._attempt, share_end=share_end)
        result = waivers.run(watched, self._settings.waivers, attempt, self._references.lab.end)
        self._exercised.settle(result)
        if result.verdict == "pass" and (unmet := self._unmet()):
            result = replace(result, verdict="inconclusive", reason=unmet)
        advisories = tuple(map(self._uncured, result.advisories))
        return replace(result, findings=self._named(result.findings), advisories=advisories)

    def _unmet(self) -> str:
        """Why the subject was never made to do its work; empty if it was."""
        if isinstance(self._offer, Manners):
            return "" if self._offer.acts else manners.INERT
        return self._offer.unmet if isinstance(self._offer, Repertoire) else ""

    def _uncured(self, finding: Finding) -> Finding:
        return findings.past_the_pool(finding) if self._references.profile.leasable else finding

    def unexercised(self) -> tuple[str, ...]:
        return self._exercised.missing()

    def _attempt(self, scenario: Scenario, share_end: float) -> Result:
        started = time.monotonic()
        # Once the run has failed, more random rounds would only keep the user from the news.
        tally = Tally(share_end, soak=share_end != float("inf") and not self._known)
        tally.strict, tally.asked_for = scenario.named, scenario.asked_for
        stopped: tuple[Verdict, str] | None = None
        code: Code = ""
        try:
            with self._references.lab.bounded() as bound:
                self._play(scenario, tally)
        except Fault as fault:
            tally.add(fault.finding)
        except Skip as skip:
            stopped = None if tally.calls else ("skipped", str(skip))
            code = "other-kind" if isinstance(skip, OtherKind) else ""
        except OutOfBudget as error:
            late = f"it had not ended after {bound or 0:.0f} s; give it longer with --budget"
            stopped = None if tally.earned else ("inconclusive", str(error) if bound is None else late)
            code = "out-of-budget" if bound is None else ""
        except Inconclusive as error:
            stopped = "inconclusive", str(error)
        except BrokeDown as error:
            stopped = "inconclusive", f"the subject {error} while a result was being checked again"
        except HarnessError as error:
            stopped = "error", str(error)
        except Exception:
            stopped = "error", traceback.format_exc()
        self.measurements += [{"scenario": scenario.id, **each} for each in tally.measurements]
        return tally.result(scenario.id, time.monotonic() - started, stopped, code)

    def _named(self, found: tuple[Finding, ...]) -> tuple[Finding, ...]:
        named: dict[str, Finding] = {}
        for finding in found:
            self._known.append(finding := findings.merged(self._uncured(finding), self._known))
            named.setdefault(finding.cause, finding)
        return tuple(named.values())

    def _play(self, scenario: Scenario, tally: Tally) -> None:
        if isinstance(self._offer, Fault):
            raise self._offer
        gathered, crossing = [], []
        for plan in scenario.plans(Subject(self._references, self._offer, tally, self._settings)):
            if isinstance(plan, Race):
                gathered.append(plan)
            elif isinstance(plan, Crossing):
                crossing.append(plan)
            elif isinstance(plan, Serial):
                loads.run_serial(self._references, tally, plan)
            elif isinstance(plan, Stress):
                loads.run_stress(self._references, tally, plan)
            elif isinstance(plan, Audit):
                audits.run(self._references, tally, plan)
            else:
                raise HarnessError(f"{scenario.id} yielded a {type(plan).__name__}, which is not a plan")
            if tally.findings:
                return
        crossings.run(self._references, tally, crossing)  # together, so that the table of them is whole
        # Races run together, so that they share one child and the likeliest schedules of all come first.
        tally.earned &= not gathered
        races.run(self._references, tally, gathered)
