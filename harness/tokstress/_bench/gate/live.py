"""A live baseline that has been built. It runs scenarios, to show which faults it has too."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from tokstress._bench.bench import BenchRun
from tokstress._bench.gate import faults
from tokstress._bench.survey import Survey
from tokstress._core.errors import HarnessError, Inconclusive
from tokstress._core.report import Finding, Result
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.serial import Serial
from tokstress._plans.stress.stress import Stress
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab
from tokstress._run import replay
from tokstress._run.discovery import Scenario
from tokstress._run.session import Session, references_for
from tokstress._run.waivers import Detour

_MOST_DETOURS = 20


class LoadedBaseline:
    def __init__(self, lab: Lab, survey: Survey, notes: Sequence[str], bench_run: BenchRun) -> None:
        self.lab, self.survey, self.notes = lab, survey, notes
        self.results: dict[str, Result] = {}
        """The results of the scenarios that it has had to run."""
        self._bench_run = bench_run

    @cached_property
    def _session(self) -> Session:
        return Session(self.lab, self._bench_run.settings)

    def reconciled(
        self, ours: Sequence[Result], scenarios: Sequence[Scenario], candidate: Lab
    ) -> list[Result]:
        """The candidate's results, with the faults that this baseline has too set aside."""
        by_id = {each.id: each for each in scenarios}
        for name in faults.in_doubt(ours):
            self._bench_run.show(f"baseline: {name}")
            self.results[name] = self._session.run(by_id[name])
        results = faults.reconciled(ours, self.results, self._shows)
        session = None
        for number, first in enumerate(ours):
            if any(each.findings for each in results):
                break
            # Stress meets its faults in random order, so there one fault does not hide another for long.
            if first.findings and not first.sampled:
                session = session or Session(candidate, self._bench_run.settings)
                results[number] = self._past_known_faults(first, by_id[first.scenario], session)
        return results

    def _past_known_faults(self, first: Result, scenario: Scenario, candidate: Session) -> Result:
        """Run the scenario again, avoiding its known faults. It stops at the first, which may hide others."""
        self._bench_run.show(f"{scenario.id}, past its known faults")
        ours, last = _with_every_fault(first, scenario, candidate)
        theirs = self.results[scenario.id]
        if not all(faults.among(each, theirs.findings) for each in ours.findings):
            self.results[scenario.id] = _with_every_fault(theirs, scenario, self._session)[0]
        result = faults.judged(ours, self.results, self._shows)
        if not result.findings and last.code == "out-of-budget":
            reason = f"past its known faults, {last.reason}"
            return replace(result, verdict="inconclusive", reason=reason, code=last.code)
        return result

    def _shows(self, finding: Finding) -> bool:
        """Whether the calls that went wrong on the candidate go wrong here too."""
        if not isinstance(finding.plan, Interleaving | Serial | Stress):
            return False
        try:
            again = replay.replay(references_for(self.lab), finding, None)
        except (Inconclusive, HarnessError, BrokeDown):
            return False
        return bool(again.shown) or (again.moved is not None and faults.among(finding, [again.moved]))


def _with_every_fault(first: Result, scenario: Scenario, session: Session) -> tuple[Result, Result]:
    """Rerun a scenario, avoiding each fault found. Returns all faults as one result, and the last run."""
    detour, found = Detour(scenario.plans), {each.cause: each for each in first.findings}
    for _ in range(_MOST_DETOURS):
        result = session.run(replace(scenario, plans=detour.plans))
        for each in result.findings:
            found.setdefault(each.cause, each)
        if not result.findings or not detour.avoid(result.findings):
            break
    return replace(first, findings=tuple(found.values())), result
