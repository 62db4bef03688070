"""`Arguments` checks that a call does not edit the objects that its caller passed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tokstress._core import operations
from tokstress._core.calls import Call, Outcome
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.history import Write
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names, brief, contrast, spell
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._subjects.invoke import arguments_of, perform
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import heartbeat, hooks
from tokstress._tracing.frames import in_wrapper

_EDITED_ARGUMENTS = CauseType("edited-arguments", "the arguments of {name}")
_EDIT_A_COPY = Cure(
    "edit a copy: copy.deepcopy(messages) for a chat, since a shallow one shares each message"
)


@dataclass(frozen=True)
class Arguments(Plan):
    """Make each call twice with the same argument objects, and check that the call does not edit them."""

    calls: tuple[Call, ...]
    type: Literal["arguments"] = "arguments"

    def run(self, attempt: Attempt) -> None:
        calls = attempt.offered(self.calls)
        seen = attempt.lab.run(with_kept_arguments, calls)
        for call, (first, again, writes) in zip(calls, seen, strict=True):
            attempt.count([first, again])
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
                [_EDITED_ARGUMENTS(call.method)],
                findings.writers(changes),
                summary=summary,
                where=tuple(dict.fromkeys(str(each.place) for each in changes if each.place)),
                changes=tuple(changes),
                expected=findings.stored(first) if again != first else None,
                actual=findings.stored(again) if again != first else None,
                remedy=_EDIT_A_COPY,
                plan=Arguments((call,)),
            )
            attempt.add(finding)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        return names.some(self.calls)


class Edited(NamedTuple):
    """This has the outcomes of a call made twice with the same objects, and the call's edits to them."""

    first: Outcome
    again: Outcome
    writes: tuple[Write, ...]


def with_kept_arguments(build: Build, calls: Sequence[Call]) -> list[Edited]:
    """Make each call twice with the same argument objects, and record any edits. This job runs in a child."""
    hooks.follow_new_threads()
    subject, seen = build(), []
    for step, call in enumerate(calls):
        heartbeat.mark(step)
        kept = arguments_of(call)
        writes = list(operations.of(call).edits_of_its_input(subject, call))
        first = outcome_of(perform(subject, call, kept))
        # Tracing each line is slow, so it is done only once the arguments are known to have changed.
        if outcome_of(kept) != outcome_of(arguments_of(call)):
            watched = arguments_of(call)
            log = hooks.WriteLog(watched)
            with hooks.listening(log):
                perform(subject, call, watched)
            log.record_changes()
            writes = [replace(each, state="an argument", by="the call") for each in log.writes]
            writes = writes or [
                Write("an argument", brief(arguments_of(call)), brief(kept), None, "the call")
            ]
        seen.append(Edited(first, outcome_of(perform(subject, call, kept)), tuple(writes)))
    return seen
