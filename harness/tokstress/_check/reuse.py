"""Runs a `Reuse`: a result belongs to its caller, and editing it must not reach the next one."""

from tokstress._check import findings
from tokstress._check.references import References
from tokstress._check.tally import Tally
from tokstress._data.audits import Reuse
from tokstress._data.calls import Outcome
from tokstress._data.wording import contrast, spell
from tokstress._engine import serial


def run(references: References, tally: Tally, plan: Reuse) -> None:
    edited: list[Outcome] = references.lab.run(serial.reused, plan.calls, True)
    tally.count(edited)
    for index, call in enumerate(plan.calls):
        first, *later = edited[3 * index : 3 * index + 3]
        wrong = next((each for each in later if each != first), None)
        # What differs with no edit at all is another scenario's finding.
        if wrong is None or len(set(references.lab.run(serial.reused, (call,), False))) > 1:
            continue
        how = contrast(first, wrong, "at first it")[0]
        finding = findings.make(
            "wrong-result",
            ["a result that callers share"],
            [],
            summary=f"After a caller had edited its result, {spell(call)} {how}",
            where=references.where(call, wrong.place),
            expected=findings.stored(first),
            actual=findings.stored(wrong),
            cure="store a copy in the cache and hand out copies, or return a tuple",
            plan=Reuse((call,)),
        )
        tally.advise(finding)
        return
