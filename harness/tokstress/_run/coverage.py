"""Keeps track of which of a subject's public methods the scenarios have called."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace

from tokstress._core.calls import CALL, IGNORED, RELOAD, Call
from tokstress._core.errors import HarnessError, Inconclusive
from tokstress._core.report import Result
from tokstress._core.subject import ENGINE, LOGITS
from tokstress._kinds.tokenizers.catalog import encodes
from tokstress._kinds.tokenizers.mirror import Step
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.references import References
from tokstress._run.discovery import Scenario
from tokstress._run.subject import Subject


class Coverage:
    def __init__(self, references: References) -> None:
        self._references = references
        methods = references.profile.methods
        # The wrapper's own first, since a user can act on those; and among them, any that encode.
        names = sorted(methods, key=lambda name: (methods[name].parameters is None, not encodes(name)))
        shown = {name for name, each in methods.items() if each.listed}
        if CALL in methods and methods[CALL].parameters and references.profile.kind != LOGITS:
            shown.add(CALL)
        shown = shown if references.profile.kind != ENGINE else set()
        self._missing = dict.fromkeys(n for n in names if n in shown and not methods[n].is_constructor)

    def missing(self) -> tuple[str, ...]:
        return tuple(self._missing)

    def watching(self, scenario: Scenario, planned: dict[Call, bool]) -> Scenario:
        """`planned` gets its calls of missing methods, and whether each is a change."""

        def plans(subject: Subject) -> Iterator[Plan]:
            for plan in scenario.plans(subject):
                for call, is_change in _calls_in(plan):
                    if _method(call) in self._missing:
                        planned[call] = is_change
                yield plan

        return replace(scenario, plans=plans)

    def settle(self, result: Result, planned: dict[Call, bool]) -> None:
        """A planned call counts if its scenario ran, and the subject turned out to offer it."""
        for call, is_change in planned.items() if result.calls else ():
            if _method(call) in self._missing and (is_change or call.method == RELOAD or self._returns(call)):
                del self._missing[_method(call)]

    def _returns(self, call: Call) -> bool:
        with suppress(Fault, Inconclusive, HarnessError):
            return not self._references.outcome(call).raised
        return False


def _method(call: Call) -> str:
    if call.method == IGNORED:
        return str(call.args[0])
    return "save_pretrained" if call.method == RELOAD else call.method


def _calls_in(value: object) -> Iterator[tuple[Call, bool]]:
    """Whatever the plan's type, so that a new one needs no word here."""
    if isinstance(value, Call):
        yield value, False
    elif isinstance(value, Step):
        yield value.call, value.is_change
    elif isinstance(value, tuple):
        for each in value:
            yield from _calls_in(each)
    elif is_dataclass(value):
        for each in fields(value):
            yield from _calls_in(getattr(value, each.name))
