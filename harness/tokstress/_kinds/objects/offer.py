"""Finds out by trying which calls an object offers that is no tokenizer, and how exact its answers are."""

import math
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
"""What summing in another order may change, as when a server batches requests, by the results' precision."""
_NEAR_ZERO = 0.03
"""A result below this share of the usual ones is a difference of those, and carries their rounding."""
_REPEATS, _MARGIN, _MOST_NOISE = 6, 10, 1e-3


class ObjectCalls(TokenizerCalls):
    """The calls that an object accepts. They are found as a tokenizer's are, but need not give ids."""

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
        with suppress(Fault):  # the scenarios will report it
            offered = [call for call in plainest if not self._references.refusal(call, traced=True)]
            self._references.traits = traits_of(self._references, offered)
        self._require_its_work(offered, samples)
        # A model before its bare tokenizer, so that a race is between the two.
        offered.sort(key=lambda each: self.profile.methods[each.method].usage == "tokenizer")
        return [each.method for each in offered if each.args == (samples.text,)], []

    def _require_its_work(self, offered: list[Call], samples: Samples) -> None:
        """Other calls say nothing of a tokenizer that cannot be made to encode, unless the user says so."""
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

    def _refusal(self, and_so: str) -> UsageError:
        what = self._why_not or f"{self._references.lab.recipe} gave a {self.profile.type_name}"
        refusal = f"{what}. {and_so}"
        return NoTokenizer(
            "\n".join(
                [
                    refusal + ".",
                    *(e for e in self._references.lab.guard.notes if e not in what),
                    skeleton.advice(self.profile),
                ]
            )
        )

    def _require(self, source: str, call: Call) -> None:
        with in_force(self._references.traits):
            super()._require(source, call)


def traits_of(references: References, calls: Iterable[Call]) -> Traits:
    """From the precision of its results, and from how much they vary with nothing else going on."""
    tolerance = noise = 0.0
    for call in calls:
        alone = references.outcome(call)
        floats = [each for each in floats_in(alone.value) if not each.is_integer()]
        if not floats:
            continue
        is_single = references.profile.has_weights or all(map(_is_single, floats))
        precision = "half" if "float16 [" in alone.text else "single" if is_single else "double"
        tolerance = max(tolerance, _ROUNDING[precision])
        noise = max(noise, _ROUNDING[precision] * _NEAR_ZERO * min(1.0, max(map(abs, floats))))
        again: list[Outcome] = []
        with suppress(BrokeDown):
            again = references.lab.run(serial.in_order, [call] * _REPEATS, math.inf)
        # More than that is no rounding, but sampling or a fault.
        if again and (share := max(distance(alone.value, e.value) for e in again)) <= _MOST_NOISE:
            tolerance = max(tolerance, _MARGIN * share)
            pairs = (zip(floats_in(alone.value), floats_in(e.value), strict=True) for e in again)
            noise = max(noise, *(_MARGIN * abs(a - b) for each in pairs for a, b in each))
    return Traits(references.profile.name, tolerance, noise)


def _is_single(number: float) -> bool:
    return abs(number) < 1e38 and struct.unpack("f", struct.pack("f", number)) == (number,)
