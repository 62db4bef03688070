"""Runs an `Arguments`: what a caller passes stays the caller's."""

from tokstress._check import findings
from tokstress._check.references import References
from tokstress._check.tally import Tally
from tokstress._data.audits import Arguments
from tokstress._data.history import Edited
from tokstress._data.wording import contrast, spell
from tokstress._engine import serial
from tokstress._engine.frames import in_wrapper


def run(references: References, tally: Tally, plan: Arguments) -> None:
    calls = references.offered(tally, plan.calls)
    seen: list[Edited] = references.lab.run(serial.with_kept_arguments, calls)
    for call, (first, again, writes) in zip(calls, seen, strict=True):
        tally.count([first, again])
        own = [each for each in writes if each.place and in_wrapper(each.place)]
        # transformers tidies some arguments in place, which is harmless while it changes no answer.
        if not own and not (writes and again != first):
            continue
        changes = findings.net_changes(own or writes)
        summary = f"{spell(call)} edits what its caller passed"
        if again != first:
            summary += f".\nGiven the same objects again, it {contrast(first, again, 'at first it')[0]}"
        finding = findings.make(
            "wrong-result",
            [f"the arguments of {call.method}"],
            [each.place.function for each in changes if each.place],
            summary=summary,
            where=tuple(dict.fromkeys(str(each.place) for each in changes if each.place)),
            changes=tuple(changes),
            expected=findings.stored(first) if again != first else None,
            actual=findings.stored(again) if again != first else None,
            cure="edit a copy: copy.deepcopy(messages) for a chat, since a shallow one shares each message",
            plan=Arguments((call,)),
        )
        tally.add(finding)
