"""The part of this kind that runs in the subject's process: recognising a processor and decoding with it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokstress._core.calls import Call, Place
from tokstress._core.cures import Cure
from tokstress._core.history import Write
from tokstress._core.operations import Operation, SourceWriter, Speller
from tokstress._core.subject import Method, Profile, Recipe
from tokstress._core.wording import count
from tokstress._kinds.logits import decoding, processors, wording
from tokstress._kinds.logits.loops import DECODE, request_of
from tokstress._signatures import positional
from tokstress._subjects import devices
from tokstress._subjects.invoke import perform
from tokstress._subjects.kind import BuiltInKind, Samples
from tokstress._tracing import hooks, state


class LogitsProcessor(BuiltInKind):
    name = processors.LOGITS

    def claims(self, subject: Any) -> bool:
        return processors.looks_like_a_processor(subject)

    def calls(self, samples: Samples) -> Iterable[Call]:
        return ()  # its calls are whole decoding loops, whose shape is found by trying

    def once_built(self, factory: Any, built: Any, recipe: Recipe) -> Any:
        if recipe.device == "hpu" and self.claims(built):
            devices.open_device("hpu")  # now, and not inside a call that is traced or timed
        return built

    def prepare_to_fork(self, subject: Any, recipe: Recipe) -> None:
        if state.factory and self.claims(subject):
            with suppress(Exception):  # the first request will meet the error again
                devices.load_torch()
                decoding.warm_up()
                if recipe.sharing == "per-request":
                    processors.stock()

    def describe(self, profile: Profile) -> Profile:
        return replace(profile, kind=self.name, root="processor")


class Decode(Operation):
    """Runs a whole decoding loop through the processor."""

    method = DECODE
    is_a_loop = True

    def offered_by(self, subject: Any) -> Mapping[str, Method]:
        is_callable = state.factory and positional(subject) is not None
        return {DECODE: Method(listed=False)} if is_callable else {}

    def perform(self, subject: Any, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return decoding.decode(subject, **options)

    def spell(self, call: Call, speller: Speller) -> str:
        return wording.spell_loop(request_of(call), speller)

    def spell_flood(self, times: int) -> str:
        return f"decode(each of {times:,} new requests)"

    def source(self, call: Call, writer: SourceWriter) -> Sequence[str]:
        loop = request_of(call)
        given = loop.convention, loop.width, loop.prompts, loop.steps, loop.seed, list(loop.leading)
        return [f"return decode({writer.subject if loop.own else 'build()'}, {', '.join(map(repr, given))})"]

    def contrast(self, expected: Any, actual: Any, norm: str) -> tuple[str, Any, Any] | None:
        if wording.is_decoded(expected) and wording.is_decoded(actual):
            return wording.contrast_steps(expected, actual, norm)
        return None

    def size(self, result: Any) -> str:
        return count(len(result["decoded"]), "step") if wording.is_decoded(result) else ""

    def on_new_input(self, call: Call, number: int) -> Call:
        """Return the loop with another prompt and seed, so that it gets other scores and other tokens."""
        loop = request_of(call)
        prompts = [[*each[:-1], (each[-1] + number) % loop.width] if each else [] for each in loop.prompts]
        return loop.call(seed=loop.seed + 1 + number, prompts=prompts)

    def simpler(self, call: Call) -> Iterator[Call]:
        """Yield shorter loops. The other options must stay, since they describe the processor."""
        loop = request_of(call)
        yield from (loop.call(steps=steps) for steps in (1, 2, 4) if loop.start < steps < loop.steps)

    def line_to_blame(self, lines: Sequence[Place]) -> Place | None:
        return next((each for each in lines if each.function in ("__call__", "forward")), None)

    def edits_of_its_input(self, subject: Any, call: Call) -> Sequence[Write]:
        """Return the processor's first edit of the ids that it is given. It may edit only the scores."""
        decoding.edits = edits = list[tuple[str, str]]()
        tracer = hooks.Tracer(subject)
        tracer.open()
        with hooks.listening(tracer):
            perform(subject, call)
        decoding.edits = None
        lines = [pause.place for pause in tracer.trace().pauses]
        place = self.line_to_blame(lines) or next(iter(lines), None)
        return [Write("ids", before, after, place, "the call") for before, after in edits[:1]]

    def cure_for_a_race(self, call: Call, state: str) -> Cure:
        return Cure(
            f"two requests use {state} at once; make it anew for each request or call, or key it\n"
            "by the sequence and hold a lock from each write to its last use"
        )


OPERATIONS = (Decode(),)
SUBJECT_KINDS = (LogitsProcessor(),)
