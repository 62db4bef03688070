"""Keeps track of which of a subject's public methods the scenarios have called."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace

from tokstress._core import operations
from tokstress._core.calls import IGNORED, Call
from tokstress._core.errors import HarnessError, Inconclusive
from tokstress._core.report import Result
from tokstress._plans.findings import Fault
from tokstress._plans.plan import Plan
from tokstress._plans.references import References
from tokstress._run.discovery import Scenario
from tokstress._run.subject import Subject


class Coverage:
    def __init__(self, references: References, public_methods: Sequence[str]) -> None:
        self._references = references
        self._missing = dict.fromkeys(public_methods)

    def missing(self) -> tuple[str, ...]:
        return tuple(self._missing)

    def watching(self, scenario: Scenario, planned: dict[Call, bool]) -> Scenario:
        """Return a scenario that also records in `planned` its calls of methods that are not yet covered.

        Each call is mapped to whether it is a change.
        """

        def plans(subject: Subject) -> Iterator[Plan]:
            for plan in scenario.plans(subject):
                for call, is_change in _calls_in(plan):
                    if _method(call) in self._missing:
                        planned[call] = is_change
                yield plan

        return replace(scenario, plans=plans)

    def settle(self, result: Result, planned: dict[Call, bool]) -> None:
        """Count the planned calls as covered, if the scenario ran and the subject supports them."""
        if not result.calls:
            return
        for call, is_change in planned.items():
            # If a library's method raises, the subject lacks what it needs, such as a chat template.
            needs_no_answer = operations.find(call.method) or self._references.is_library_method(call.method)
            if _method(call) in self._missing and (is_change or needs_no_answer or self._returns(call)):
                del self._missing[_method(call)]

    def _returns(self, call: Call) -> bool:
        with suppress(Fault, Inconclusive, HarnessError):
            return not self._references.outcome(call).raised
        return False


def _method(call: Call) -> str:
    if call.method == IGNORED:
        return str(call.args[0])
    return operations.of(call).public_method(call)


def _calls_in(value: object) -> Iterator[tuple[Call, bool]]:
    """Yield each call in a plan of any type, and whether the step that holds it says that it is a change."""
    if isinstance(value, Call):
        yield value, False
    elif isinstance(value, tuple):
        for each in value:
            yield from _calls_in(each)
    elif is_dataclass(value):
        for each in fields(value):
            for call, is_change in _calls_in(getattr(value, each.name)):
                yield call, is_change or getattr(value, "is_change", False)
