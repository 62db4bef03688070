"""The part of this kind that runs in the subject's process: using the objects that a subject hands out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.cures import Cure
from tokstress._core.operations import Operation, SourceWriter, Speller
from tokstress._kinds.objects.objects import Object, is_streamer
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import journal

USE = "object:use"
Step = Sequence[Any]
"""One step on an object: `[attribute]` reads an attribute, and `[method, arguments]` calls a method."""


class Use(Operation):
    """Gets an object from the subject, takes steps on that object, and yields each step's result.

    The first argument is the step on the subject that returns the object, or is empty for the subject itself.
    The second argument lists the steps on the object.
    """

    method = USE
    needs_listing = False
    may_be_kept_per_thread = True

    def perform(self, subject: Any, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return _use(subject, *args)

    def guessed_name(self, call: Call) -> str:
        source = call.args[0]
        return str(source[0]) if source else "put()"

    def cure_for_a_race(self, call: Call, state: str) -> Cure:
        if source := call.args[0]:
            return Cure(f"let {source[0]} make a new object each time; no lock around a call can cure this")
        return Cure("it serves one request; make a new one for each, around make_thread_safe(tokenizer)")

    def spell(self, call: Call, speller: Speller) -> str:
        source, steps = call.args
        used = "it" if source else speller.subject
        lines = [_spell_step(used, each, speller.value) for each in steps]
        if len(lines) > 3:
            lines = [*lines[:2], "...", lines[-1]]
        if source:
            lines.insert(0, f"it = {_spell_step(speller.subject, source, speller.value)}")
        return "; ".join(lines)

    def source(self, call: Call, writer: SourceWriter) -> Sequence[str]:
        source, steps = call.args
        imports = ["import numpy", ""] if any(each[0] == "put" for each in steps) else []
        used = _step_source(writer.subject, source, writer) if source else writer.subject
        yields = [f"yield {_step_source('it', each, writer)}" for each in steps]
        return [*imports, f"it = {used}", "yield None", *yields]


def _spell_step(on: str, step: Step, spell_value: Callable[[Any], str]) -> str:
    name, *given = step
    if name == "__iter__":
        return f"''.join({on})"
    return f"{on}.{name}({', '.join(map(spell_value, given[0]))})" if given else f"{on}.{name}"


def _step_source(on: str, step: Step, writer: SourceWriter) -> str:
    name, *given = step
    if name == "put" and given:
        return f"{on}.put(numpy.array({given[0][0]!r}))"
    if name == "__iter__":
        return f"''.join(map(str, {on}))"
    return writer.call(on, name, given[0], {}) if given else writer.attribute(on, name)


def _use(subject: Any, source: Step, steps: Sequence[Step]) -> Iterator[Any]:
    used = handed_out(subject, source)
    yield None  # so that callers who take turns all have their object before any of them uses it
    for step in steps:
        if step[0] == "put" and is_streamer(used):
            step = ["put", [import_module("numpy").array(*step[1])]]
        if used is subject:
            journal.note_call(step[0])
        result = _take_step(used, step)
        if step[0] == "__iter__":
            result = "".join(map(str, result))
        yield None if result is used else outcome_of(result).value  # a copy, which later steps cannot edit


def handed_out(subject: Any, source: Step) -> Any:
    """Return the object that a `USE` call works on."""
    if not source:
        return subject
    journal.note_call(source[0])
    return _take_step(subject, source)


def _take_step(on: Any, step: Step) -> Any:
    name, *given = step
    return getattr(on, name)(*given[0]) if given else getattr(on, name)


OPERATIONS = (Use(),)
SUBJECT_KINDS = (Object(),)
