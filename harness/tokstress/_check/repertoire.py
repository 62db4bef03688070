"""Finds out by trying which calls a subject offers. Shared by all the scenarios of a run."""

from contextlib import suppress
from functools import cached_property

from tokstress._check import catalogue
from tokstress._check.references import Fault, References
from tokstress._data.calls import CALL, Call
from tokstress._data.errors import Inconclusive, OutOfBudget, UsageError
from tokstress._data.wording import first_sentence, spell
from tokstress._engine import serial
from tokstress._engine.generate import generate
from tokstress._runner.child import BrokeDown


class Repertoire:
    def __init__(self, references: References) -> None:
        self._references = references
        self.profile = references.profile
        self.encoders, ids = self._find_encoders()
        self.samples = catalogue.samples_for(self.profile, ids)
        self.refused: list[str] = []
        self._drawn: dict[int, tuple[Call, ...]] = {}

    def _find_encoders(self) -> tuple[list[str], list[int]]:
        encoders, problems = [], []
        ids: list[int] = []
        candidates = catalogue.candidates(self.profile, catalogue.samples_for(self.profile, []))
        for method in (CALL, "encode"):
            if method not in candidates:
                continue
            call = candidates[method][0]
            # One that hangs or crashes is offered, and the scenarios will report it.
            with suppress(Fault):
                outcome = self._references.solo(call, traced=True).outcome
                if outcome.raised:
                    problems.append(f"{spell(call)} raises {first_sentence(outcome.text)}")
                    continue
                found = catalogue.ids_in(outcome.value)
                if not found and not self._may_hold_ids(outcome.value):
                    problems.append(f"{spell(call)} returns {first_sentence(outcome.text)}, not token ids")
                    continue
                ids = found or ids
            encoders.append(method)
        if not encoders:
            why = problems[-1] if problems else "it has no encode() and is not callable"
            raise UsageError(
                f"{self._references.lab.recipe} gave a {self.profile.type_name}, which is not a "
                f"tokenizer, a wrapper of one or a processor: {why}"
            )
        return encoders, ids

    @staticmethod
    def _may_hold_ids(value: object) -> bool:
        """A wrapper's own result type, which we can compare without understanding it."""
        return bool(value) and isinstance(value, list | dict) and "<object>" not in value

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        offered: list[Call] = []
        candidates = catalogue.candidates(self.profile, self.samples)
        usual = set(catalogue.usual(self.profile, self.samples))
        own = [name for name, method in self.profile.methods.items() if method.parameters is not None]
        untried = ", ".join(f"{name}()" for name in own if name not in candidates)
        refused = [f"not called, as they may be changes or take no text or ids: {untried}"] * bool(untried)
        for method, calls in candidates.items():
            unseen = method not in catalogue.KNOWN_METHODS
            for call in dict.fromkeys(calls):
                reason = self._references.refusal(call, traced=True)
                if not reason and call not in usual:
                    reason = self._is_change(call) if unseen else self._is_random(call)
                if not reason or self._references.is_hollow(call):
                    offered.append(call)
                else:
                    refused.append(reason)
        self.refused = refused
        return tuple(offered)

    def _is_random(self, call: Call) -> str | None:
        """An option of the wrapper's own may turn on sampling, which must not cost the rest their verdict."""
        try:
            self._references.require_repeatable(call)
        except OutOfBudget:
            raise
        except Inconclusive:
            return f"{spell(call)} gives different results on fresh subjects"
        return None

    def _is_change(self, call: Call) -> str | None:
        """The oracle is for calls that change nothing, and a method we have never seen might not be one."""
        alone = self._references.outcome(call)
        value = alone.value
        if value is None or (isinstance(value, dict) and "<object>" in value):
            return f"{spell(call)} returns nothing to compare"
        try:
            twice = self._references.lab.run(serial.in_order, (call, call), float("inf"))
        except BrokeDown:
            return None  # that is no change but a fault, which the scenarios will meet and report
        if twice != [alone, alone]:
            return f"{spell(call)} answers differently when repeated, so it is taken for a change"
        return None

    @cached_property
    def twins(self) -> dict[Call, Call]:
        """Each candidate call, and the same call on other input."""
        ours, others = (catalogue.candidates(self.profile, s) for s in (self.samples, self.samples.swapped()))
        return {call: twin for name in ours for call, twin in zip(ours[name], others[name], strict=True)}

    def draw(self, seed: int) -> tuple[Call, ...]:
        if seed not in self._drawn:
            s = self.samples
            texts = (s.text, s.other_text, s.special_text)
            special = catalogue.special_tokens(self.profile)
            drawn = self._references.lab.aside(generate, self.calls, texts, s.ids, special, seed)
            # The first draw is kept, because every driver starts with it; of the others only the latest.
            self._drawn = dict(list(self._drawn.items())[:1]) | {seed: tuple(drawn)}
        return self._drawn[seed]
