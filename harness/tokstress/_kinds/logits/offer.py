"""Builds the decoding loops with which scenarios check a logits processor."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.errors import NotApplicable
from tokstress._core.settings import Settings
from tokstress._kinds.logits import numbers
from tokstress._kinds.logits.call_style import discover, request_for
from tokstress._kinds.logits.calls import LogitsProcessor
from tokstress._kinds.logits.loops import request_of
from tokstress._kinds.offer import Offer, WrongKind
from tokstress._plans.references import References

_MOST_LEADING, _MOST_NUMBERS = 2, 8
_INERT = (
    "it changed no score, so nothing was learnt; say what makes it act with --leading-ids, --prompt-ids "
    "or --logits-width"
)


class LogitsOffer(Offer):
    """Makes decoding loops that suit the processor, after finding out by trial how to call it."""

    description = "a logits processor"
    may_run_side_by_side = True
    first_scenarios = ("logits.batch", "logits.requests")

    def __init__(
        self, references: References, settings: Settings, refusals: Sequence[WrongKind] = ()
    ) -> None:
        super().__init__(references, settings)
        recipe = references.lab.recipe
        references.profile = LogitsProcessor().describe(references.profile)
        self._numbers = references.lab.run(numbers.of_the_subject)
        self.style = style = discover(references, self._numbers)
        self.unmet = "" if style.acts else _INERT
        self.takes_batches = style.convention == "batch"
        """Whether the processor takes a batch. Otherwise it is called on one row at a time."""
        self.is_shared = recipe.sharing == "shared"
        self.vocab_size = recipe.vocab_size
        """The size of the vocabulary, if the user says that the processor constrains output to it."""
        self.device = recipe.device
        own = [each for each in self._numbers.tokens if each < style.width][:_MOST_LEADING]
        self.leading = style.leading or tuple(own)
        """The tokens that the processor may be waiting for, to pass as `leading`.

        Empty if it mentions none.
        """
        self._seed = settings.seed

    def on_each_number(self, number: int = 0, **options: Any) -> Iterator[Call]:
        """Yield requests that each lead with one of the numbers in the processor's code and state."""
        recipe = self._references.lab.recipe
        tokens = dict.fromkeys([*self._numbers.tokens, *sorted(self._numbers.others, reverse=True)])
        for token in list(tokens)[:_MOST_NUMBERS]:
            call = self.request(number, **options, leading=(token,))
            if token >= self.style.width:
                if recipe.logits_width or recipe.vocab_size:
                    continue
                call = request_of(call).call(width=token + 1)
                alone = self._references.outcome(call)
                if alone.raised or alone.value["raised"]:  # the processor accepts only its own width
                    continue
            yield call

    def request(self, number: int = 0, *, rows: int | None = None, **options: Any) -> Call:
        """Return a decoding loop, with different prompts and scores for each `number`.

        The options are `steps`, `prompt_length`, `apart`, `beams`, `dtype`, `layout`, `padding` and
        `leading`. With `same_prompt=True`, all rows share a prompt. With `own=True`, the subject itself
        serves the request. `rows` is reduced to the largest batch that the processor accepts.
        """
        if self.style.rows > 1 and rows not in (None, self.style.rows):
            raise NotApplicable(f"it takes only batches of {self.style.rows} rows")
        if rows and (most := self.style.most_rows) and not options.get("apart"):
            if most == 1 < rows:
                raise NotApplicable(f"it serves one row, and refuses two: {self.style.refusal}")
            rows = min(rows, most)
        same_prompt = options.pop("same_prompt", False)
        seed = zlib.crc32(f"{self._seed} {number}".encode()) % 100_000 if self._seed else number
        request = request_for(self.style, self._references.lab.recipe, seed, rows, **options)
        prompts = [request.prompts[0]] * len(request.prompts) if same_prompt else request.prompts
        if request.apart and not same_prompt and self.style.prompt_length is None:
            end = len(prompts[0]) - len(self.style.ending)  # requests differ in length
            prompts = [[*p[:end], *p[:row], *p[end:]] for row, p in enumerate(prompts)]
        return request.call(prompts=prompts)

    def halves(self, call: Call) -> tuple[Call, Call]:
        """Split a request into its first and second half, both to be served by the subject itself."""
        request = request_of(call)
        outcome = self._references.outcome(call)
        steps = [] if outcome.raised else outcome.value["decoded"]
        middle = max(1, len(steps) // 2)
        given = [
            [t for rows in steps[: middle + 1] for t in rows[row]["after"]]
            for row in range(len(request.prompts))
        ]
        return request.call(own=True, steps=middle), request.call(own=True, given=given, start=middle)

    def affordable(self, seconds: float, most: int, least: int = 1) -> int:
        """Return how many short requests fit into this much CPU time, between `least` and `most`."""
        return max(least, min(most, int(seconds / max(self.style.seconds, 1e-6))))
