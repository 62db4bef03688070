"""Finds out by trial how to call a logits processor: its convention, its width, and what makes it act."""

import math
import random
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from tokstress._core.jobs import Build
from tokstress._core.subject import Recipe
from tokstress._core.wording import first_sentence
from tokstress._kinds.logits import decoding
from tokstress._kinds.logits.loops import CallStyle, Convention, Decoded, Request
from tokstress._kinds.logits.numbers import Numbers
from tokstress._kinds.offer import WrongKind
from tokstress._plans import findings
from tokstress._plans.findings import Fault
from tokstress._plans.references import References
from tokstress._plans.serial import Serial
from tokstress._processes.child import BrokeDown

_USUAL_WIDTHS = (1024, 32_000, 50_257, 128_256, 262_144)
_STEPS = 6
_FEWEST_STEPS = 2
_MOST_WIDTHS = 10
_MOST_GUESSES = 12
_BATCHES = (40, 32, 16, *range(8, 0, -1))
_MOST_STEPS = 256
_LONGEST_PROMPT = 4096
_FILLER = 1
_PROMPT_LENGTH = 5
_PROMPT_IDS = 200
_SIGNATURES = {"batch": "(input_ids, scores)", "row": "(token_ids, logits)"}


def request_for(
    style: CallStyle, recipe: Recipe, seed: int, rows: int | None = None, **options: Any
) -> Request:
    """Return a seeded request in this call style. The style's prompt length overrides `prompt_length`."""
    length = options.pop("prompt_length", _PROMPT_LENGTH)
    length = length if style.prompt_length is None else style.prompt_length
    end = min(style.width, recipe.vocab_size or style.width, _PROMPT_IDS)
    ids, rng = range(min(5, end // 4), end), random.Random(seed)  # the first few ids are often special tokens
    prompts = [[*rng.choices(ids, k=length), *style.ending] for _ in range(rows or style.rows)]
    options["steps"] = options.get("steps", Request.steps) + style.more_steps
    options = {"leading": style.leading, **options}
    options = {"prompts": prompts, "own": recipe.sharing == "shared", "device": recipe.device, **options}
    return Request(convention=style.convention, width=style.width, seed=seed, **options)


def discover(references: References, numbers: Numbers) -> CallStyle:
    """Return the way in which the processor must be called, or raise `WrongKind` if none works."""
    search = _Search(references, numbers)
    try:
        style = search.with_batch_limit(search.with_trigger(search.run()))
        request = request_for(style, references.lab.recipe, 0)
        return replace(style, seconds=references.lab.run(time_request, request))
    except BrokeDown as error:
        raise Fault(findings.of_breakdown(error.breakdown, Serial((search.last.call(),)))) from None


class _Search:
    """Tries call styles on a processor. `last` is the request that was tried most recently."""

    last: Request

    def __init__(self, references: References, numbers: Numbers) -> None:
        self._numbers = numbers
        self._lab, self._profile = references.lab, references.profile
        self._problems: dict[Convention, str] = {}
        self._given: Any = {"leading": self._lab.recipe.leading_ids, "ending": self._lab.recipe.prompt_ids}

    def run(self) -> CallStyle:
        parameters = self._profile.parameters
        conventions: tuple[Convention, ...] = ("row", "batch")
        if sum(each.required for each in parameters) == 3:
            conventions = ("row-with-prompt",)
        elif (
            not parameters
            or (parameters[-1].name != "logits" and not _is_list(parameters[0].annotation))
            or "tensor" in parameters[0].annotation.lower()
        ):
            conventions = ("batch", "row")
        shapes: list[Any] = [{}, {"prompt_length": 1}, {"prompt_length": 0}]
        for shape in (*shapes, *({"rows": n} for n in (2, 3, 4, 8))):
            found = (
                self._best(CallStyle(each, 0, **shape))
                for each in conventions
                if each == "batch" or not shape
            )
            if style := next(filter(None, found), None):
                return self._confirmed(style)
        tried = (
            f"as {_SIGNATURES.get(name, '(prompt_ids, token_ids, logits)')} {why}"
            for name, why in self._problems.items()
        )
        raise WrongKind(
            f"{self._lab.recipe} gave a {self._profile.type_name}, which fails as a logits processor: "
            f"{'; '.join(tried)}. If it needs logits of one width, give --logits-width"
        )

    def with_trigger(self, style: CallStyle) -> CallStyle:
        """Add whatever makes the processor act: a token that leads, ids in the prompt, or more steps."""
        if self._acts(self._try(style)):
            return style
        numbers = (*self._numbers.tokens[:_MOST_GUESSES], *self._numbers.others[:_MOST_GUESSES])
        guesses = [replace(style, leading=(*style.leading, each)) for each in numbers]
        if style.prompt_length is None and style.convention != "row":
            guesses.append(replace(style, prompt_length=1))
            guesses += [replace(style, ending=(*style.ending, each)) for each in numbers]
            guesses += [
                replace(style, ending=(*style.ending, *[_FILLER] * n)) for n in _filler_lengths(numbers)
            ]
        guesses += [
            replace(style, more_steps=n) for n in sorted({*numbers, 64}) if _STEPS <= n <= _MOST_STEPS
        ]
        for guess in guesses:
            needed = max((0, *guess.leading, *guess.ending)) + 1
            if needed <= guess.width or not self._lab.recipe.logits_width:
                seen = self._try(guess := replace(guess, width=max(guess.width, needed)))
                if len(seen.steps) >= _FEWEST_STEPS and self._acts(seen):
                    return guess
        return replace(style, acts=False)

    def with_batch_limit(self, style: CallStyle) -> CallStyle:
        """Add the largest batch that the processor accepts. Raising at once on a larger one is no fault."""
        if style.convention != "batch" or style.rows > 1:
            return style
        prompt = request_for(style, self._lab.recipe, 0).prompts[0]
        for rows, fewer in pairwise(_BATCHES):
            seen = self._try(style, prompts=[prompt] * rows)
            if seen.steps or not seen.error:
                break
            style = replace(style, most_rows=fewer, refusal=first_sentence(seen.error.text))
        return style

    def _confirmed(self, style: CallStyle) -> CallStyle:
        """Return the style, or the one-row style if the processor only seemed to take batches.

        Code for one row can accept a batch of one by accident. A batch of two equal rows shows the
        difference.
        """
        if style.convention != "batch" or style.rows > 1:
            return style
        if not (as_row := self._best(CallStyle("row", 0), only=style.width)):
            return style
        one = self._try(style)
        given, prompts = [one.steps[-1][0].generated], self.last.prompts
        two = self._try(style, prompts=[*prompts, *prompts], given=given * 2)
        rows = self._try(as_row, given=given)

        def alike(other: Decoded) -> bool:
            pairs = zip(one.steps, other.steps, strict=False)
            same = all(a[0].scores.tobytes() == row.scores.tobytes() for a, b in pairs for row in b)
            return same and len(other.steps) >= len(one.steps)

        return style if alike(two) and (alike(rows) or self._acts(one)) else as_row

    def _best(self, shape: CallStyle, only: int | None = None) -> CallStyle | None:
        """Return the style at the first width that works and changes a score, or else the best seen."""
        best: tuple[tuple[int, bool], CallStyle] | None = None
        mentioned: list[int] = []
        is_first_choice = shape == CallStyle(shape.convention, 0)
        shape = replace(shape, **self._given)
        most = _MOST_WIDTHS if is_first_choice else 3
        widths = iter([only]) if only else self._widths(mentioned, most)
        for width in widths:
            seen = self._try(style := replace(shape, width=width))
            if seen.error:
                mentioned += [int(number) for number in re.findall(r"\b\d{1,6}\b", seen.error.text)]
            if len(seen.steps) < _FEWEST_STEPS:
                why = f"it raises {first_sentence(seen.error.text)}" if seen.error else "it bans every token"
                self._problems.setdefault(shape.convention, why)
                continue
            # A grammar may rightly end early. Keep looking only if the width could be the reason.
            acts = self._acts(seen)
            score = (len(seen.steps), acts)
            best = max(best or (score, style), (score, style), key=lambda each: each[0])
            if acts and (not seen.error or width == self._lab.recipe.vocab_size):
                break
        return best and best[1]

    def _widths(self, mentioned: list[int], most: int) -> Iterator[int]:
        """Yield the widths to try. Numbers that the caller adds to `mentioned`, from errors, go first."""
        recipe, own = self._lab.recipe, self._numbers.widths
        if recipe.logits_width:
            yield recipe.logits_width
            return
        least = max(recipe.vocab_size or 0, max((-1, *recipe.leading_ids, *recipe.prompt_ids)) + 1)
        # Prefer widths that cover the token ids that the processor mentions.
        usual = sorted(_USUAL_WIDTHS, key=lambda n: n <= max(self._numbers.tokens, default=0))
        padded = [math.ceil(least / n) * n for n in (64, 128)] if recipe.vocab_size else []
        waiting = [recipe.vocab_size or 0, *own, *padded, *usual, least]
        tried: set[int] = set()
        while len(tried) < most and (waiting := [n for n in (*mentioned, *waiting) if n not in tried]):
            tried.add(width := waiting[0])
            if width >= max(least, 2 if width in (least, *own) else 8):
                yield width
            else:
                most += 1

    def _try(self, style: CallStyle, **options: Any) -> Decoded:
        self.last = request_for(style, self._lab.recipe, 0, steps=_STEPS, **options)
        seen = self._lab.run(decoding.in_full, self.last)
        if seen.error and seen.error.text.startswith("UsageError: "):  # such as that torch is missing
            raise WrongKind(seen.error.text.partition(": ")[2])
        return seen

    @staticmethod
    def _acts(seen: Decoded) -> bool:
        return any(row.changed for rows in seen.steps for row in rows)


def _filler_lengths(numbers: Sequence[int]) -> list[int]:
    """Return how much filler to try in a prompt: enough to repeat an n-gram, or to approach each number."""
    return [_STEPS, *(n - _PROMPT_LENGTH - 2 for n in numbers if 2 * _STEPS < n <= _LONGEST_PROMPT)]


def _is_list(annotation: str) -> bool:
    return bool(re.search(r"list|sequence|tuple", annotation, re.IGNORECASE))


def time_request(build: Build, request: Request) -> float:
    """Return the CPU seconds that a request takes, after another request has warmed the processor up."""
    decoding.serve(subject := build(), request)
    started = time.process_time()
    decoding.serve(subject, replace(request, seed=request.seed + 1))
    return time.process_time() - started
