"""Plays rounds until every figure is decided or time is up, and says what they come to."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tokstress._bench.figures import Figures, entry_for, figures_of, summary, yardsticks_of
from tokstress._bench.gate import judge, regressions
from tokstress._bench.gate.judge import Judged, Limits
from tokstress._bench.gate.stored import Stored
from tokstress._bench.rounds import Halted, Rounds
from tokstress._bench.survey import Survey
from tokstress._core.errors import OutOfBudget
from tokstress._core.report import BENCH, SIZE, SPEED, Result, Verdict
from tokstress._core.wording import count
from tokstress._kinds.workloads import PICKLE, Work

ALONE = 7
"""Rounds with no live baseline, and as many again for an open figure. Beyond that, what is left is drift."""
_SUSPECTS = 4
_MOST_ROUNDS = 40
_PATIENCE = 60.0
"""With no budget, figures that are still undecided after this many seconds and `ALONE` rounds stay so."""


@dataclass(frozen=True)
class Timed:
    results: Sequence[Result] = ()
    measurements: Sequence[dict[str, Any]] = ()
    environment: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Timer:
    rounds: Rounds
    surveys: Sequence[Survey]
    """The candidate's, and a live baseline's."""
    device: str
    end: float
    show: Callable[[str], None]

    def record(self, otherwise: Verdict = "inconclusive") -> Iterator[Timed]:
        """The figures so far, after each round. The last has a result: `otherwise`, if no round fitted."""
        try:
            for _ in self._play(self._everything):
                yield self._timed()
        except Halted as halted:
            yield replace(self._timed(), results=[regressions.broken(BENCH, halted)])
            return
        timed = self._timed()
        done = f"{count(len(self.rounds.works), 'workload')} in {count(self.rounds.played, 'round')}"
        result = Result(scenario=BENCH, verdict="pass", reason=done)
        if not self.rounds.played:
            result = Result(
                scenario=BENCH, verdict=otherwise, reason=str(OutOfBudget()), code="out-of-budget"
            )
        yield replace(timed, results=[result])

    def against(self, stored: Stored | None, limits: Limits) -> Iterator[Timed]:
        """Like `record`, but against a stored baseline, or else the live one."""
        started, judged, doubts = time.monotonic(), list[Judged](), list[str]()

        # Against a stored report every figure is taken, since this report may be the next baseline.
        def wanted() -> set[Work]:
            is_early = stored and self.rounds.played < ALONE
            is_over = stored and self.rounds.played >= 2 * ALONE
            return self._everything() if is_early else set() if is_over else self._undecided(judged, started)

        try:
            for _ in self._play(wanted):
                judged[:] = self._judged(stored, limits)
                yield self._timed(judged)
        except Halted as halted:
            if halted.side == 0 and not self._known(halted, stored):
                broken = regressions.broken(SPEED, halted)
                # The breakdown may be waived, and must not take an earlier regression with it.
                found = [each for r in self._results(judged, doubts, stored, limits) for each in r.findings]
                broken = replace(broken, findings=(*broken.findings, *found))
                yield replace(self._timed(judged, stopped=True), results=[broken])
                return
            doubts.append(f"{'both sides' if halted.side == 0 else 'the baseline'} {halted}")
        stopped = not stored and any(each.verdict == "fail" for each in judged)
        results = self._results(judged, doubts, stored, limits, stopped)
        yield replace(self._timed(judged, stopped=stopped), results=results)

    def _results(
        self,
        judged: Sequence[Judged],
        doubts: list[str],
        stored: Stored | None,
        limits: Limits,
        stopped: bool = False,
    ) -> list[Result]:
        theirs = stored.works if stored else self.surveys[1].pace
        lost = {
            work: each
            for work, each in self.surveys[0].refused.items()
            if work in theirs and work.workers == 1
        }
        told = [f"the candidate cannot do '{work}': {each.error}" for work, each in lost.items()]
        speed = regressions.result_of(SPEED, judged, limits, doubts + told, stopped=stopped)
        size = regressions.result_of(SIZE, judged, limits, doubts, stopped=stopped)
        if stored:
            speed, size = (stored.explain(each, judged, limits) for each in (speed, size))
        if not speed.findings and any(each.offered and work != PICKLE for work, each in lost.items()):
            # A call that worked and now raises is no matter of noise.
            speed = replace(speed, verdict="inconclusive", reason="; ".join(told))
        return [speed, size]

    def _undecided(self, judged: Sequence[Judged], started: float) -> set[Work]:
        played = self.rounds.played
        if not played:
            return self._everything()
        weary = played >= _MOST_ROUNDS or (played >= ALONE and time.monotonic() > started + _PATIENCE)
        if any(each.verdict == "fail" for each in judged) or (weary and self.end == math.inf):
            return set()
        open_ = [each for each in judged if each.verdict == "inconclusive"]
        # One failure settles the run, so figures that are well on their way to one go first.
        suspects = [each for each in open_ if not each.figure.is_size and each.is_suspect]
        suspects.sort(key=lambda each: (len(each.ratios) - each.beyond, -each.cost))
        chosen = (
            [*suspects[:_SUSPECTS], *(each for each in open_ if each.figure.is_size)] if suspects else open_
        )
        return {each.figure.work for each in chosen}

    def _everything(self) -> set[Work]:
        return {*self.rounds.works, self.rounds.load} if self.rounds.played < ALONE else set()

    def _play(self, wanted: Callable[[], set[Work]]) -> Iterator[None]:
        while works := wanted():
            self.show(f"timing: round {self.rounds.played + 1}, {count(len(works), 'workload')} to go")
            try:
                self.rounds.play(works, self.end)
            except OutOfBudget:
                yield
                return
            yield

    def _known(self, halted: Halted, stored: Stored | None) -> bool:
        try:
            return not stored and self.rounds.breaks_too(1, halted.work)
        except OutOfBudget:
            return False

    def _judged(self, stored: Stored | None, limits: Limits) -> list[Judged]:
        ours, *theirs = self.rounds.logs
        if stored:
            return judge.apart(
                figures_of(ours), stored.figures, limits, stored.drift(yardsticks_of(ours)), ours.helped
            )
        return judge.paired(figures_of(ours), figures_of(theirs[0]), limits)

    def _timed(self, judged: Sequence[Judged] = (), *, stopped: bool = False) -> Timed:
        log = self.rounds.logs[0]
        figures: Figures = figures_of(log)
        entries = {figure: entry_for(figure, samples, self.device) for figure, samples in figures.items()}
        for each in judged:
            compared = {
                "baseline": summary(each.theirs),
                "ratio": summary(each.ratios),
                "verdict": each.verdict,
            }
            entries[each.figure] |= compared
            if each.verdict != "advisory":
                entries[each.figure]["limit"] = round(each.limit, 3)
            if each.ruled_out:
                entries[each.figure]["ruled_out"] = round(each.ruled_out, 3)
            if stopped and each.verdict == "inconclusive":
                entries[each.figure]["stopped"] = True
            if each.is_waived:
                entries[each.figure]["waived_up_to"] = round(each.limit, 3)
        notes = [
            f"'{work}' was not timed: {'on the baseline, ' * side}{refusal.error}"
            for side, each in enumerate(self.surveys)
            for work, refusal in each.refused.items()
            if work.workers == 1 and not (side and work in self.surveys[0].refused)
        ]
        return Timed(
            (),
            list(entries.values()),
            {**self.rounds.workloads[0].environment(), "yardsticks": yardsticks_of(log)},
            notes + regressions.stoppage(judged) * stopped,
        )
