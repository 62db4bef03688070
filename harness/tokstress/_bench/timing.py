"""Chooses which workloads `bench` and `gate` time in each round, and turns the rounds into results."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tokstress._bench.figures import entry_for, figures_of, summary, yardsticks_of
from tokstress._bench.gate import judge, regressions
from tokstress._bench.gate.judge import Judged, Limits
from tokstress._bench.gate.stored import Stored
from tokstress._bench.readings import YARDSTICKS, Refusal
from tokstress._bench.rounds import Halted, Rounds
from tokstress._bench.survey import Survey
from tokstress._core.errors import OutOfBudget
from tokstress._core.report import BENCH, SIZE, SPEED, Result, Verdict
from tokstress._core.wording import count
from tokstress._kinds.workloads import PICKLE, Work

RECORDED_ROUNDS = 7
"""With no live baseline, every workload gets this many rounds. Against a stored one, an undecided figure gets
as many again. More would not help, since the doubt that is left comes from the machine's drift."""
_YARDSTICK_ROUNDS = 3
"""Beside a live baseline the yardsticks decide nothing. A few rounds let the report be a stored baseline."""
_PATIENCE = 60.0
"""With no budget, a figure stays undecided after this many seconds and at least `RECORDED_ROUNDS` rounds."""
_MOST_SUSPECTS = 4
_REPORT_INTERVAL = 1.0
"""Seconds. Writing the report after each of many short rounds would take a good part of the time."""
_FEWEST_CORES = 1.15
"""If the yardstick's threads kept fewer cores than this busy, threads did not run side by side."""


@dataclass(frozen=True)
class Timed:
    """What the timing adds to a report."""

    results: Sequence[Result] = ()
    measurements: Sequence[dict[str, Any]] = ()
    environment: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Timer:
    rounds: Rounds
    surveys: Sequence[Survey]
    """The candidate's survey, and a live baseline's if there is one."""
    end: float
    show: Callable[[str], None]

    def record(self, otherwise: Verdict = "inconclusive") -> Iterator[Timed]:
        """Yield the figures as they come in. The last has a result: `otherwise`, if no round fitted."""
        try:
            for _ in self._run(lambda: self._everything() if self.rounds.played < RECORDED_ROUNDS else set()):
                yield self._timed()
        except Halted as halted:
            yield replace(self._timed(), results=[regressions.broken(BENCH, halted)])
            return
        if self.rounds.played:
            done = f"{count(len(self.rounds.works), 'workload')} in {count(self.rounds.played, 'round')}"
            result = Result(scenario=BENCH, verdict="pass", reason=done)
        else:
            result = Result(
                scenario=BENCH, verdict=otherwise, reason=str(OutOfBudget()), code="out-of-budget"
            )
        yield replace(self._timed(), results=[result])

    def against(self, stored: Stored | None, limits: Limits) -> Iterator[Timed]:
        """Like `record`, but judge each figure: against the stored baseline, or else against the live one."""
        started, doubts = time.monotonic(), list[str]()
        try:
            for _ in self._run(lambda: self._wanted(stored, limits, started)):
                yield self._timed(self._judged(stored, limits), stored)
        except Halted as halted:
            judged = self._judged(stored, limits)
            if halted.side == 0 and (stored or not self._baseline_breaks_too(halted)):
                broken = regressions.broken(SPEED, halted)
                # The breakdown may be waived, and must not take an earlier regression with it.
                found = [each for r in self._results(judged, doubts, stored, limits) for each in r.findings]
                broken = replace(broken, findings=(*broken.findings, *found))
                yield replace(self._timed(judged, stored, stopped=True), results=[broken])
                return
            doubts.append(f"{'both sides' if halted.side == 0 else 'the baseline'} {halted}")
        judged = self._judged(stored, limits)
        stopped = not stored and any(each.verdict == "fail" for each in judged)
        results = self._results(judged, doubts, stored, limits, stopped)
        yield replace(self._timed(judged, stored, stopped=stopped), results=results)

    def _run(self, wanted: Callable[[], set[Work]]) -> Iterator[None]:
        """Play the rounds, with the yardsticks among them. Yields whenever a new report is due."""

        def shown() -> set[Work]:
            if works := wanted():
                self.show(f"timing: round {self.rounds.played + 1}, {count(len(works), 'workload')} to go")
                if len(self.rounds.sides) == 1 or self.rounds.played < _YARDSTICK_ROUNDS:
                    return {*works, *YARDSTICKS}
            return works

        due = 0.0
        for _ in self.rounds.run(shown, self.end):
            if time.monotonic() > due:
                yield
                due = time.monotonic() + _REPORT_INTERVAL

    def _everything(self) -> set[Work]:
        return {*self.rounds.works, self.rounds.load}

    def _wanted(self, stored: Stored | None, limits: Limits, started: float) -> set[Work]:
        """The workloads that a gate still has to time; none if the timing is over."""
        played = self.rounds.played
        # Against a stored report every figure is taken in full, since this report may be the next baseline.
        if played < (RECORDED_ROUNDS if stored else 1):
            return self._everything()
        if stored and played >= 2 * RECORDED_ROUNDS:
            return set()
        if self.end == math.inf and played >= RECORDED_ROUNDS and time.monotonic() > started + _PATIENCE:
            return set()
        judged = self._judged(stored, limits, only_judged=True)
        if any(each.verdict == "fail" for each in judged):
            return set()
        undecided = [each for each in judged if each.verdict == "inconclusive"]
        # One failure settles the run, so the figures that are well on their way to one are timed first.
        suspects = [each for each in undecided if not each.figure.is_size and each.is_suspect]
        if suspects:
            suspects.sort(key=lambda each: (len(each.ratios) - each.past_limit, -each.cost))
            undecided = [*suspects[:_MOST_SUSPECTS], *(each for each in undecided if each.figure.is_size)]
        return {each.figure.work for each in undecided}

    def _baseline_breaks_too(self, halted: Halted) -> bool:
        try:
            return self.rounds.breaks_down(1, halted.work)
        except OutOfBudget:
            return False

    def _judged(self, stored: Stored | None, limits: Limits, *, only_judged: bool = False) -> list[Judged]:
        log = self.rounds.logs[0]
        ours, *theirs = (figures_of(each, only_judged=only_judged) for each in self.rounds.logs)
        if stored:
            drift = stored.drift(yardsticks_of(log))
            return judge.against_stored(ours, stored.figures, limits, drift, log.using_other_threads)
        return judge.against_live(ours, theirs[0], limits)

    def _results(
        self,
        judged: Sequence[Judged],
        doubts: list[str],
        stored: Stored | None,
        limits: Limits,
        stopped: bool = False,
    ) -> list[Result]:
        """The results for speed and for memory."""
        theirs = stored.works if stored else self.surveys[1].pace
        lost = {w: each for w, each in self.surveys[0].refused.items() if w in theirs and w.workers == 1}
        # A method or request that the candidate still has, but that no longer works even alone.
        left_out = self.rounds.sides[0].workloads.left_out()
        lost |= {
            w: Refusal(left_out[str(w)], offered=True)
            for w in theirs
            if w.workers == 1 and str(w) in left_out
        }
        losses = [f"the candidate cannot do '{work}': {each.error}" for work, each in lost.items()]
        speed = regressions.result_of(SPEED, judged, limits, doubts + losses, stopped=stopped)
        size = regressions.result_of(SIZE, judged, limits, doubts, stopped=stopped)
        if stored:
            speed, size = (stored.explain(each, judged, limits) for each in (speed, size))
        if not speed.findings and any(each.offered and work != PICKLE for work, each in lost.items()):
            # A call that worked and now raises is no matter of noise, so it exits 3 even without --strict.
            speed = replace(speed, verdict="inconclusive", reason="; ".join(losses))
        return [speed, size]

    def _timed(
        self, judged: Sequence[Judged] = (), stored: Stored | None = None, *, stopped: bool = False
    ) -> Timed:
        log, side = self.rounds.logs[0], self.rounds.sides[0]
        entries = {
            figure: entry_for(figure, samples, side.lab.recipe.device)
            for figure, samples in figures_of(log).items()
        }
        for each in judged:
            entries[each.figure] |= _compared(each, stopped)
        notes = [*self._not_timed(), *self._not_in(stored), *self._lack_of_cores()]
        if stopped:
            notes += regressions.stoppage(judged)
        environment = {**side.workloads.environment(), "yardsticks": yardsticks_of(log)}
        return Timed((), list(entries.values()), environment, notes)

    def _not_timed(self) -> list[str]:
        """One note for each reason why something was not timed."""
        ours, *others = self.surveys
        reasons = ours.left_out()
        for theirs in others:
            reasons = {name: f"on the baseline, {why}" for name, why in theirs.left_out().items()} | reasons
            for one, other, who in ((ours, theirs, "baseline"), (theirs, ours, "candidate")):
                for work in one.pace:
                    if work not in other.pace and work.name not in reasons:
                        reasons.setdefault(str(work), f"the {who} does not offer it")
        names: dict[str, list[str]] = {}
        for name, why in reasons.items():
            names.setdefault(why, []).append(name)
        return [f"{_listed(each)} not timed: {why}" for why, each in names.items()]

    def _not_in(self, stored: Stored | None) -> list[str]:
        if not stored or not stored.figures:
            return []
        new = [str(work) for work in self.rounds.works if work not in stored.works]
        return [f"{_listed(new)} not judged: the stored report has no such figure"] if new else []

    def _lack_of_cores(self) -> list[str]:
        turns = self.rounds.logs[0].turns.get(YARDSTICKS[-1])
        if not turns or all(work.workers == 1 for work in self.rounds.works):
            return []
        if statistics.median(each.cores for each in turns) >= _FEWEST_CORES:
            return []
        return ["threads had only one core between them, so a new lock around the tokenizer would not show"]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) + (" was" if len(names) == 1 else " were")


def _compared(judged: Judged, stopped: bool) -> dict[str, Any]:
    """What a figure's entry in the report says of the baseline."""
    entry = {"baseline": summary(judged.theirs), "ratio": summary(judged.ratios), "verdict": judged.verdict}
    more: dict[str, Any] = {}
    if judged.verdict != "advisory":
        more["limit"] = round(judged.limit, 3)
    if judged.ruled_out:
        more["ruled_out"] = round(judged.ruled_out, 3)
    if stopped and judged.verdict == "inconclusive":
        more["stopped"] = True
    if judged.is_waived:
        more["waived_up_to"] = round(judged.limit, 3)
    return entry | more
