"""Turns the notes of a watch into a report with a verdict."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tokstress._core.report import Finding, Report, Result, Waived, overall
from tokstress._core.settings import Settings
from tokstress._core.subject import Recipe
from tokstress._core.wording import count
from tokstress._run import agenda, waivers
from tokstress._run.inputs.configuration import Configuration
from tokstress._run.reports.draft import Draft
from tokstress._watch import causes, evidence
from tokstress._watch.privacy import Privacy, program_name
from tokstress._watch.session import Note, Session
from tokstress._watch.words import line_of, place

RACES, PROGRAM = "watch.races", "watch.program"
_FAULTS = {
    "met": causes.race,
    "overwritten": causes.overwritten,
    "borrowed": causes.borrowed,
    "forked": causes.fork,
}
_ADVISORIES = {"fork": causes.fork, "stalled": causes.stalled, "reloaded": causes.reloaded}
_MOST_NAMED = 3


class Judge:
    def __init__(self, session: Session, command: Sequence[str], configuration: Configuration) -> None:
        self._session, self._started = session, time.monotonic()
        self._privacy = Privacy(command[1:], keep_text=session.keep_text)
        self._settings: Settings = agenda.settings_for_watching(configuration)
        recipe = Recipe(program_name(command), "command")
        self._blank = Draft(recipe, self._settings, [RACES, PROGRAM], store=False).report()
        if configuration.subjects:  # a waiver that is unused here may be for one of them
            self._blank = replace(self._blank, waivers=())

    def report(self, failure: str | None = None) -> Report:
        """Make the report so far. `failure` says how the program failed: empty if not, None while it runs."""
        races, complete = self._races(), failure is not None
        results = [races] if races.calls or races.findings else []
        if failure is not None:
            results.append(self._program(failure))
        paused = sum(each["paused"] for each in self._notes("totals"))
        report = replace(
            self._blank,
            verdict=overall((each.verdict for each in results), complete=complete),
            complete=complete,
            seconds=round(time.monotonic() - self._started, 3),
            notes=(*self._blank.notes, *evidence.seen(self._notes("totals"))),
            results=tuple(results),
            measurements=({"name": "paused", "value": round(paused, 3), "unit": "s"},),
        )
        return waivers.with_unused(report)

    def _notes(self, *events: str) -> list[Note]:
        notes = self._session.notes
        return [self._privacy.cleaned(each) for event in events for each in notes if each["event"] == event]

    def _findings(self, makers: Mapping[str, Callable[[Note], Finding]]) -> list[Finding]:
        """Make a finding for each cause, from the notes whose events have a maker."""
        alike: dict[str, list[tuple[Finding, Note]]] = {}
        for note in self._notes(*makers):
            finding = makers[note["event"]](note)
            alike.setdefault(finding.id, []).append((finding, note))
        return [causes.with_others(each[0][0], [note for _, note in each]) for each in alike.values()]

    def _races(self) -> Result:
        found, totals = self._findings(_FAULTS), self._notes("totals")
        reported = {each.id for each in found}
        # "apart" is a pair of conflicting calls that never met, and "ordered" one that a lock kept apart.
        ordered = [_pair(each) for each in self._notes("ordered")]
        apart = [each for each in self._notes("apart") if _pair(each) not in ordered]
        apart = [e for e in apart if not (e["is_own"] and evidence.is_one_for_each_thread(e["made"], totals))]
        unproven = [(finding, each) for each in apart if (finding := causes.race(each)).id not in reported]
        waived = {
            finding.id: Waived(finding=finding, reason=each.reason, expires=each.expires, waiver=each.finding)
            for finding in (*found, *(finding for finding, _ in unproven))
            for each in waivers.covering(self._settings.waivers, RACES, finding)
        }
        result = Result(
            scenario=RACES,
            verdict="pass",
            reason="each tokenizer was immutable, kept to one thread, used in one way, or guarded",
            sampled=True,
            calls=sum(each["count"] for each in totals),
            overlaps=sum(each["overlaps"] for each in totals),
            findings=tuple(each for each in found if each.id not in waived),
            advisories=tuple(each for each in self._findings(_ADVISORIES) if each.id not in reported),
            waived=tuple(waived.values()),
        )
        if result.findings:
            return replace(result, verdict="fail", reason=result.findings[0].summary.partition("\n")[0])
        if doubts := [_describe_unproven(*each) for each in unproven if each[0].id not in waived]:
            how = "with calls that overlap"
            if self._session.passive:
                how += ", and without --passive"
            reason = (
                "one tokenizer is used in conflicting ways. The calls never met, and nothing was seen to "
            )
            lines = [f"{reason}keep them apart:", *doubts[:_MOST_NAMED], f"  Run it {how}, or cure it:"]
            cure = next(each for each, _ in unproven if each.id not in waived).cure.replace("\n", "\n    ")
            return replace(result, verdict="inconclusive", reason="\n".join([*lines, f"    {cure}"]))
        return result

    def _program(self, failure: str) -> Result:
        doubts = [f"the program {failure}"] if failure else []
        doubts += [
            f"a child ran as python {each['flag']}, which cannot be watched"
            for each in self._notes("unwatched")
        ]
        doubts += [
            f"a {name} process loaded tokenizers and was not watched: start it without -I, -E and -S, "
            "and keep PYTHONPATH and the TOKSTRESS_ variables, as in PYTHONPATH=$PYTHONPATH:."
            for name in self._session.unwatched()
        ]
        if self._session.has_lost_notes():
            doubts.append(
                "some of what was seen could not be written down: the temporary folder was full or was "
                "removed, or the program had no file to spare. Set TMPDIR to a folder with room"
            )
        doubts += [f"watching broke down: {each['error']}" for each in self._notes("broken")]
        if not self._notes("started"):
            doubts.append(
                "it started no Python that can be watched; python -I, -E and -S, and a container, shut us out"
            )
        elif not self._notes("totals"):
            doubts.append("no call of a tokenizer of transformers or tokenizers was seen")
        if doubts:
            return Result(scenario=PROGRAM, verdict="inconclusive", reason="; ".join(doubts))
        processes = count(len(self._notes("totals")), "process").replace("processs", "processes")
        return Result(scenario=PROGRAM, verdict="pass", reason=f"tokenizers were used in {processes}")


def _pair(note: Note) -> object:
    return note["made"]["line"], sorted(each["line"] for each in note["calls"]), note["states"]


def _describe_unproven(finding: Finding, note: Note) -> str:
    one, other = (place(line_of(each)) for each in note["calls"])
    line = f"  {one} and {other}: {finding.cause} ({finding.id})"
    if note["one_worker"]:
        line += "\n    Both ran on one worker, of a pool that starts more under load."
    return line
