"""This module chooses the calls for a logits processor. Each call is a whole decoding loop."""

from collections.abc import Iterator

from tokstress.scenarios import FLOOD, Call, Contest, Crossing, Fork, NotApplicable, Race
from tokstress_scenarios.by_kind.material import PAST_USUAL_CACHES, Material, Probes


class ForLogits(Material):
    def probes(self) -> Probes:
        """The processor is sent in the middle of a generation, and its copy must carry on from there."""
        logits = self.tok.logits
        first_half, second_half = logits.halves(logits.request())
        others = logits.request(1, steps=3), logits.request(2, steps=3)
        return Probes((logits.request(own=True),), (first_half,), (), (second_half,), *others)

    def affordable(self, seconds: float, most: int, least: int) -> int:
        return self.tok.logits.affordable(seconds, most, least)

    def calls_whose_arguments_are_kept(self) -> tuple[Call, ...]:
        return (self.tok.logits.request(),)

    def pairs_for_each_path(self) -> list[tuple[Call, Call]]:
        logits = self.tok.logits
        return [(logits.request(0, steps=2), logits.request(1, steps=2, prompt_length=7))]

    def evictions(self) -> Iterator[Contest]:
        logits = self.tok.logits
        short, flooding = logits.request(steps=4), logits.request(1, steps=16).options
        floods = [(short, 8)]
        if self.tok.keeps_state(short):
            # A flood may cache the evicted entry again by chance. Two longer requests make that unlikely.
            floods += [(logits.request(number, steps=8), PAST_USUAL_CACHES) for number in (0, 2)]
        for request, times in floods:
            flood = Call(FLOOD, (request.method, times), flooding)
            yield Contest(request, flood, "neither", (request,), (request,), 40)

    def busy_crossings(self, busy: Crossing) -> Iterator[Crossing]:
        yield busy  # A decoding loop cannot be held inside a tokenizer, so the other threads only run freely.

    def races_on_a_copy(self) -> tuple[Race, ...]:
        if not self.tok.logits.is_shared:
            raise NotApplicable("it serves one request, so no threads share its copy")
        asked = self.probes()
        return (Race(asked.marking, asked.plain, "wrapper-lines"),)

    def calls_that_must_not_show_in_a_pickle(self) -> tuple[Call, ...]:
        """Return other requests. The state of the processor's own request does belong in its pickle."""
        asked = self.probes()
        return asked.plain, asked.marking

    def busy_forks(self) -> Iterator[Fork]:
        asked = self.probes()
        probes = (asked.marking, asked.plain)
        yield Fork(probes, probes, beside=asked.plain)
        yield Fork(probes, probes, beside=self.tok.logits.request(3, steps=16), running=True)
