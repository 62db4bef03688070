"""A logits processor, as a scenario sees it."""

import zlib
from collections.abc import Iterator
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.errors import Skip
from tokstress._kinds.logits.call_style import request_for
from tokstress._kinds.logits.loops import CallStyle, request_of
from tokstress._plans.references import References

_MOST_LEADING, _MOST_NUMBERS = 2, 8


class Logits:
    def __init__(self, references: References, style: CallStyle, seed: int) -> None:
        recipe = references.lab.recipe
        self.takes_batches = style.convention == "batch"
        """Otherwise it is called on one row at a time."""
        self.is_shared = recipe.sharing == "shared"
        self.vocab_size = recipe.vocab_size
        """If the user says that it is a constraint."""
        self.device = recipe.device
        own = [each for each in references.profile.tokens if each < style.width][:_MOST_LEADING]
        self.leading = style.leading or tuple(own)
        """Tokens that it may be waiting for, to pass as `leading`; empty if it names none."""
        self._references = references
        self._style = style
        self._seed = seed

    def on_each_number(self, number: int = 0, **options: Any) -> Iterator[Call]:
        """A request for each number in its code and state that may be a rare token, with that one leading."""
        profile, recipe = self._references.profile, self._references.lab.recipe
        numbers = dict.fromkeys([*profile.tokens, *sorted(profile.numbers, reverse=True)])
        for token in list(numbers)[:_MOST_NUMBERS]:
            call = self.request(number, **options, leading=(token,))
            if token >= self._style.width:
                if recipe.logits_width or recipe.vocab_size:
                    continue
                call = request_of(call).call(width=token + 1)
                alone = self._references.outcome(call)
                if alone.raised or alone.value["raised"]:  # it takes only its own width
                    continue
            yield call

    def request(self, number: int = 0, *, rows: int | None = None, **options: Any) -> Call:
        """A decoding loop, with other prompts and scores for each `number`.

        The options are `steps`, `prompt_length`, `apart`, `beams`, `dtype`, `layout`, `padding` and
        `leading`; and `same_prompt`, for several samples of one. With `own=True`, the subject itself serves
        it. A batch is cut down to the size that it was built for.
        """
        if self._style.rows > 1 and rows not in (None, self._style.rows):
            raise Skip(f"it takes only batches of {self._style.rows} rows")
        if rows and (most := self._style.most_rows) and not options.get("apart"):
            if most == 1 < rows:
                raise Skip(f"it serves one row, and refuses two: {self._style.refusal}")
            rows = min(rows, most)
        same_prompt = options.pop("same_prompt", False)
        seed = zlib.crc32(f"{self._seed} {number}".encode()) % 100_000 if self._seed else number
        request = request_for(self._style, self._references.lab.recipe, seed, rows, **options)
        prompts = [request.prompts[0]] * len(request.prompts) if same_prompt else request.prompts
        if request.apart and not same_prompt and self._style.prompt_length is None:
            end = len(prompts[0]) - len(self._style.ending)  # requests differ in length
            prompts = [[*p[:end], *p[:row], *p[end:]] for row, p in enumerate(prompts)]
        return request.call(prompts=prompts)

    def halves(self, call: Call) -> tuple[Call, Call]:
        """The request up to its middle, and the rest of it; both served by the subject itself."""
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
        """How many short requests fit into this much CPU time. A factory that loads a tokenizer is slow."""
        return max(least, min(most, int(seconds / max(self._style.seconds, 1e-6))))
