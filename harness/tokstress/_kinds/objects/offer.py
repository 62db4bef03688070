"""Finds out by trial which calls an object accepts, and how closely its results must match."""

import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tokstress._core.calls import CALL, Call, Outcome
from tokstress._core.errors import UsageError
from tokstress._core.report import Finding
from tokstress._core.settings import Settings
from tokstress._core.subject import Profile
from tokstress._core.traits import Traits, distance, floats_in, in_force
from tokstress._kinds.objects import cures, handouts, skeleton
from tokstress._kinds.objects.profile import describe_object
from tokstress._kinds.offer import WrongKind
from tokstress._kinds.tokenizers import catalog
from tokstress._kinds.tokenizers.offer import NoTokenizer, TokenizerCalls
from tokstress._plans import serial
from tokstress._plans.findings import Fault
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._subjects.kind import Samples

_ROUNDING = {"double": 1e-9, "single": 3e-5, "half": 1e-2}
"""For each precision, the relative error that summing in another order may cause, as batching does."""
_NEAR_ZERO = 0.03
"""A result below this share of the usual size comes from a subtraction, and has its operands' error."""
_REPEATS = 6
_MARGIN = 10
"""The tolerance is at least this many times the variation that was seen between repeats."""
_MOST_NOISE = 1e-3


class ObjectCalls(TokenizerCalls):
    """The calls that an object accepts.

    They are found as a tokenizer's are, but need not return token ids.
    """

    description = "an object that holds a tokenizer"
    is_a_tokenizer = False

    def __init__(
        self, references: References, settings: Settings, refusals: Sequence[WrongKind] = ()
    ) -> None:
        self._why_not = next((str(each) for each in refusals if isinstance(each, NoTokenizer)), "")
        super().__init__(references, settings)

    def _profile_of(self, references: References) -> Profile:
        return references.lab.run(describe_object, references.profile)

    def adapt(self, finding: Finding) -> Finding:
        return cures.for_a_holder(finding, self.profile)

    @property
    def takes_options(self) -> bool:
        return any(each.usage == "tokenizer" for each in self.profile.methods.values())

    def _find_encoders(self) -> tuple[list[str], list[int]]:
        samples = catalog.samples_for(self.profile, [])
        if not self.profile.holds and not self._settings.calls:
            raise self._refusal("It holds no tokenizer either")
        plainest = [calls[0] for calls in self._candidates(samples).values()]
        offered = plainest
        with suppress(Fault):  # the scenarios will report the fault
            offered = [call for call in plainest if not self._references.refusal(call, traced=True)]
            self._references.traits = traits_of(self._references, offered)
        self._require_a_call_that_encodes(offered, samples)
        # Put a model's methods before its bare tokenizer, so that the first race is between the two.
        offered.sort(key=lambda each: self.profile.methods[each.method].usage == "tokenizer")
        return [each.method for each in offered if each.args == (samples.text,)], []

    def _require_a_call_that_encodes(self, offered: list[Call], samples: Samples) -> None:
        """Refuse the subject, or note in `unmet`, if no call makes it do its main work on a text."""
        methods = self.profile.methods
        main = [e for e in methods if catalog.encodes(e) and not (e == CALL and self.profile.has_weights)]
        if any(catalog.encodes(each.method) or methods[each.method].usage for each in offered):
            return
        if not self._settings.calls and not any(map(catalog.takes_text, offered)):
            if main or not (offered or handouts.uses(self._references, samples)):
                raise self._refusal("None of its methods that could be called takes a text")
        elif main and not any(map(catalog.takes_text, self._declared(samples))):
            self.unmet = (
                f"its main method never ran: {', '.join(main)}. Declare a call of it with --call, "
                "or check a wrapper whose encode(text) makes one"
            )

    def _refusal(self, reason: str) -> UsageError:
        what = self._why_not or f"{self._references.lab.recipe} gave a {self.profile.type_name}"
        notes = [each for each in self._references.lab.guard.notes if each not in what]
        return NoTokenizer("\n".join([f"{what}. {reason}.", *notes, skeleton.advice(self.profile)]))

    def _require(self, source: str, call: Call) -> None:
        with in_force(self._references.traits):
            super()._require(source, call)


def traits_of(references: References, calls: Iterable[Call]) -> Traits:
    """Derive the tolerance from the results' precision, and from how they vary between repeats."""
    tolerance = noise = 0.0
    for call in calls:
        alone = references.outcome(call)
        floats = [each for each in floats_in(alone.value) if not each.is_integer()]
        if not floats:
            continue
        is_single = references.profile.has_weights or all(map(_is_single, floats))
        precision = "single" if is_single else "double"
        if "float16 [" in alone.text:
            precision = "half"
        tolerance = max(tolerance, _ROUNDING[precision])
        noise = max(noise, _ROUNDING[precision] * _NEAR_ZERO * min(1.0, max(map(abs, floats))))
        again: list[Outcome] = []
        with suppress(BrokeDown):
            again = serial.outcomes_in_order(references.lab, [call] * _REPEATS)
        # Larger variation is not rounding. It is sampling or a fault, and must not widen the tolerance.
        if again and (share := max(distance(alone.value, e.value) for e in again)) <= _MOST_NOISE:
            tolerance = max(tolerance, _MARGIN * share)
            pairs = (zip(floats_in(alone.value), floats_in(e.value), strict=True) for e in again)
            noise = max(noise, *(_MARGIN * abs(a - b) for each in pairs for a, b in each))
    return Traits(references.profile.name, tolerance, noise)


def _is_single(number: float) -> bool:
    return abs(number) < 1e38 and struct.unpack("f", struct.pack("f", number)) == (number,)
