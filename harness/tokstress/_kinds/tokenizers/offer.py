"""Finds out by trial which calls a tokenizer supports. All the scenarios of a run share the result."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from tokstress._core.calls import CALL, Call
from tokstress._core.cures import Guard
from tokstress._core.errors import Inconclusive, OutOfBudget, Skip, UsageError, unknown
from tokstress._core.report import Finding
from tokstress._core.settings import Settings
from tokstress._core.subject import Profile
from tokstress._core.traits import floats_in
from tokstress._core.wording import first_sentence, spell
from tokstress._kinds.offer import Offer, WrongKind
from tokstress._kinds.tokenizers import arguments, branches, catalog, hidden_options, tokenizer
from tokstress._kinds.tokenizers.generate import generate, on_texts, with_text
from tokstress._kinds.tokenizers.libraries import is_another_librarys
from tokstress._kinds.tokenizers.tokenizer import PROCESSOR, TOKENIZER
from tokstress._plans import serial
from tokstress._plans.findings import Fault
from tokstress._plans.references import References, in_the_sandbox
from tokstress._processes.child import BrokeDown
from tokstress._subjects import declared, kind, kinds
from tokstress._tracing.frames import in_users_wrapper

_LONGEST_TEXT = 10_000
"""The largest truncation limit, in tokens, that we make a text long enough to exceed."""
_MOST_DRAWN = 16
_WORDS = len(catalog.OTHER_TEXT.split())


class NoTokenizer(WrongKind):
    """The subject returns no token ids for a text. It may still be an object that holds a tokenizer."""


def has_calls_of_its_own(profile: Profile) -> bool:
    """Return whether the subject's kind brings its own calls, as other libraries' and plugins' kinds do."""
    return profile.kind in kinds.added() or is_another_librarys(profile)


class TokenizerCalls(Offer):
    """The calls that a tokenizer accepts, found by trying them."""

    description = "a tokenizer"
    may_run_side_by_side = True
    first_scenarios = ("race.truncation", "parity.texts")
    is_a_tokenizer = True
    """Whether methods such as `encode` can be assumed to mean what they mean in tokenizer libraries."""

    def __init__(
        self, references: References, settings: Settings, refusals: Sequence[WrongKind] = ()
    ) -> None:
        super().__init__(references, settings)
        self._settings = settings
        self.profile = references.profile = self._profile_of(references)
        self._hidden: list[tuple[str, int, dict[str, Any]]] = []
        """The options that no signature shows, as (method, index of the candidate call, options)."""
        self._from_annotations: dict[str, list[tuple[Call, Call]]] = {}
        self._repeats = 0
        self._branches: list[tuple[str, int, int]] = []
        """The inputs that reach other branches, as (method, index of the call, index in its ladder)."""
        # Scenarios run in parallel. These locks let one of them find or draw the calls while the others wait.
        self._finding, self._drawing = threading.RLock(), threading.RLock()
        self._expect_guesses()
        if has_calls_of_its_own(self.profile):
            self.encoders, ids = self._main_call()
        else:
            self.encoders, ids = self._find_encoders()
        self.samples = catalog.samples_for(self.profile, ids)
        self.refused: list[str] = []
        self._drawn: dict[int, tuple[Call, ...]] = {}
        for source, call in zip(settings.calls, self._declared(self.samples), strict=True):
            self._require(source, call)

    def _profile_of(self, references: References) -> Profile:
        claimed = references.profile
        if claimed.kind == PROCESSOR or has_calls_of_its_own(claimed):
            return claimed
        return replace(claimed, kind=TOKENIZER, root=TOKENIZER)  # its signature may have suggested another

    def public_methods(self) -> list[str]:
        methods, names = self.profile.methods, super().public_methods()
        if CALL in methods and methods[CALL].parameters:
            names.insert(0, CALL)
        # List the wrapper's own methods first, since a user can act on those, and encoders first among them.
        return sorted(names, key=lambda name: (methods[name].parameters is None, not catalog.encodes(name)))

    def adapt(self, finding: Finding) -> Finding:
        plugins_cure = kinds.named(self.profile.kind).cure
        if plugins_cure and finding.remedy.guard:
            return replace(finding, remedy=replace(finding.remedy, guard=Guard(instead=plugins_cure)))
        return finding

    def _draw_from_annotations(self) -> dict[str, list[tuple[Call, Call]]]:
        """Draw calls for the methods that take records, which cannot be guessed from a parameter's name."""
        methods = [
            name
            for name, each in self.profile.methods.items()
            if each.takes_records and not each.is_constructor and not catalog.is_named_like_a_change(name)
        ]
        if not methods:
            return {}
        samples = catalog.samples_for(self.profile, [])
        lab, found = self._references.lab, {}
        with suppress(BrokeDown):
            for method, pairs in lab.run(arguments.calls_of, methods, samples, self._settings.seed).items():
                found[method] = pairs[:_MOST_DRAWN]
                chosen = arguments.worth_making(lab, [call for call, _ in pairs], _MOST_DRAWN)
                found[method] = [pairs[each] for each in chosen]
        return found

    def _expect_guesses(self) -> None:
        """Tell the lab which calls are known or declared, so that later jobs make all others in a sandbox."""
        lab, samples = self._references.lab, catalog.samples_for(self.profile, [])
        lab.guard.expect(
            guesses := catalog.guesses(self.profile, self._declared(samples), self.is_a_tokenizer)
        )
        self._from_annotations = self._draw_from_annotations()
        candidates = self._candidates(samples).values()
        if any(guesses.guess_in(call) for calls in candidates for call in calls):
            known = [next((e for e in calls if not guesses.guess_in(e)), None) for calls in candidates]
            with suppress(BrokeDown):  # the scenarios will report the hang or crash
                lab.run(in_the_sandbox, list(filter(None, known)))

    @property
    def takes_options(self) -> bool:
        """Whether the subject may accept transformers' options, such as `truncation`."""
        return not is_another_librarys(self.profile)

    def _declared(self, samples: kind.Samples) -> list[Call]:
        values, methods = catalog.by_name(samples), self.profile.methods
        return [declared.call_of(source, values, methods) for source in self._settings.calls]

    def _require(self, source: str, call: Call) -> None:
        """Raise `UsageError` if a declared call cannot be checked, since the user relies on it."""
        subject = self._references.lab.recipe
        if call.method not in self.profile.methods:
            raise UsageError(f"{source} on {subject}: {unknown('method', call.method, self.profile.methods)}")
        with suppress(Fault):  # the scenarios will report the fault
            if reason := self._references.refusal(call, traced=True) or self._reason_if_random(call):
                raise UsageError(f"the declared call {source} cannot be checked on {subject}: {reason}")

    def _candidates(self, samples: kind.Samples) -> dict[str, list[Call]]:
        """Return the calls to try for each method. A declared call goes first, as its method's simplest."""
        candidates = catalog.candidates(self.profile, samples)
        for method, pairs in self._from_annotations.items():
            drawn = [call if samples.text == catalog.TEXT else twin for call, twin in pairs]
            # A tokenizer's methods keep their usual calls. For any other, a guess by name would only raise.
            usual = (
                candidates.get(method, []) if self.is_a_tokenizer and method in catalog.KNOWN_METHODS else []
            )
            candidates[method] = [*usual, *drawn]
        for call in reversed(self._declared(samples)):
            candidates[call.method] = [call, *candidates.get(call.method, ())]
        for method, index, options in self._hidden:
            plain = candidates[method][index]
            candidates[method].append(replace(plain, options={**plain.options, **options}))
        if self._repeats:
            long_text = " ".join([samples.text] * self._repeats)
            for calls in candidates.values():
                long = with_text(calls[0], [samples.text], long_text)
                if long != calls[0]:
                    calls.append(replace(long, may_raise=False))
        for method, index, rung in self._branches:
            candidates[method].append(branches.ladder(candidates[method][index], samples)[rung])
        return candidates

    def _has_code_of_its_own(self, call: Call) -> bool:
        if self._references.refusal(call, traced=True):
            return False
        return any(in_users_wrapper(each.place) for each in self._references.trace(call).pauses)

    def _find_branches(self, calls: list[Call]) -> Iterator[tuple[str, int, int]]:
        """Yield inputs that reach other branches, for the first call on each type of input."""
        firsts = {repr(call.args[:1]): index for index, call in reversed(list(enumerate(calls)))}
        for index in sorted(firsts.values()):
            tried = branches.ladder(call := calls[index], self.samples)
            if tried and self._has_code_of_its_own(call):
                with suppress(BrokeDown):  # a sound subject may just be too slow for such large inputs
                    rungs = self._references.lab.run(branches.taken, [call], tried)
                    yield from ((call.method, index, rung) for rung in rungs)

    def _repeats_past_a_limit(self, plainest: Iterable[Call]) -> int:
        """Return how often to repeat a sample so that it exceeds the limits at which the subject truncates.

        A race in a method that truncates by itself shows only on a text that is longer than its limit.
        """
        offered = (call for call in plainest if not self._references.refusal(call, traced=True))
        writes = (each for call in offered for each in self._references.trace(call).writes)
        cuts = " ".join(each.after for each in writes if each.state == "backend.truncation")
        limits = [n for n in map(int, re.findall(r"max_length: (\d+)", cuts)) if _WORDS < n <= _LONGEST_TEXT]
        return max(limits) // _WORDS + 1 if limits else 0

    def _find_hidden_options(self, plain: Call) -> list[dict[str, Any]]:
        """Return the `**kwargs` options that change the result of this call or of the next."""
        lab, found = self._references.lab, list[dict[str, Any]]()
        if not self._has_code_of_its_own(plain):
            return []
        usual, words = self._references.outcome(plain), lab.run(hidden_options.looked_up, plain)
        left = [each for each in catalog.hidden_options(words) if not each.keys() <= plain.options.keys()]
        while left:  # one subject serves all the tries, up to the first that has an effect
            calls = [e for each in left for e in (replace(plain, options={**plain.options, **each}), plain)]
            try:
                outcomes = serial.outcomes_in_order(lab, calls)
            except BrokeDown as error:  # a guessed value may be nonsense
                del left[error.breakdown.step // 2]
                continue
            pairs = enumerate(zip(outcomes[::2], outcomes[1::2], strict=True))
            first = next((n for n, (a, b) in pairs if b != usual or (a != usual and not a.raised)), None)
            if first is None:
                break
            found.append(left[first])
            left = [each for each in left[first:] if each.keys() != found[-1].keys()]
        return found

    def _main_call(self) -> tuple[list[str], list[int]]:
        """Return the main method and some sample ids, for a kind that brings its own calls."""
        call = next(iter(catalog.usual(self.profile, catalog.samples_for(self.profile, []))), None)
        taken = f"{self._references.lab.recipe} is taken for a {self.profile.kind}, but"
        if call is None:
            raise UsageError(f"{taken} it is offered no call")
        with suppress(Fault):  # the scenarios will report the fault
            if reason := self._references.refusal(call, traced=True):
                raise UsageError(f"{taken} {reason}")
            if is_another_librarys(self.profile):
                return [call.method], tokenizer.ids_in(self._references.outcome(call).value)
        return [call.method], []

    def _find_encoders(self) -> tuple[list[str], list[int]]:
        encoders, problems = [], []
        ids: list[int] = []
        candidates = catalog.candidates(self.profile, catalog.samples_for(self.profile, []))
        for method in (CALL, "encode"):
            if method not in candidates:
                continue
            call = candidates[method][0]
            # One that hangs or crashes is offered, and the scenarios will report it.
            with suppress(Fault):
                outcome = self._references.solo(call, traced=True).outcome
                if outcome.raised:
                    raises = f"{spell(call)} raises {first_sentence(outcome.text)}"
                    problems.append(self._references.left_alone(call) or raises)
                    continue
                found = tokenizer.ids_in(outcome.value)
                if not found and not self._may_hold_ids(outcome.value):
                    problems.append(f"{spell(call)} returns {first_sentence(outcome.text)}, not token ids")
                    continue
                ids = found or ids
            encoders.append(method)
        if not encoders:
            why = problems[-1] if problems else "it has no encode() and is not callable"
            raise NoTokenizer(
                f"{self._references.lab.recipe} gave a {self.profile.type_name}, which is not a "
                f"tokenizer, a wrapper of one or a processor: {why}"
            )
        return encoders, ids

    @staticmethod
    def _may_hold_ids(value: object) -> bool:
        """Return whether the value looks like a wrapper's own result type, which can be compared as it is."""
        is_data = isinstance(value, list | dict) and "<object>" not in value
        return bool(value) and is_data and next(floats_in(value), None) is None

    @property
    def calls(self) -> tuple[Call, ...]:
        with self._finding:
            return tuple(call for call in self._calls if not self._references.left_alone(call))

    @cached_property
    def _calls(self) -> tuple[Call, ...]:
        offered: list[Call] = []
        plainest = {name: calls[0] for name, calls in self._candidates(self.samples).items()}
        self._hidden = [
            (method, index, options)
            for method, calls in self._candidates(self.samples).items()
            for index, call in enumerate(calls)
            if index == 0 or "images" in call.options
            for options in self._find_hidden_options(call)
        ]
        self._repeats = self._repeats_past_a_limit(plainest.values())
        self._branches = [
            e for calls in self._candidates(self.samples).values() for e in self._find_branches(calls)
        ]
        candidates = self._candidates(self.samples)
        usual = {*catalog.usual(self.profile, self.samples), *self._declared(self.samples)}
        own = [
            name
            for name, e in self.profile.methods.items()
            if e.parameters is not None and e.is_added and not e.is_constructor and (e.listed or name == CALL)
        ]
        untried = ", ".join(f"{name}()" for name in own if name not in candidates)
        refused = []
        if untried:
            refused.append(f"not called, as they may be changes or take no text or ids: {untried}")
        for method, calls in candidates.items():
            unseen = method not in catalog.KNOWN_METHODS
            for call in dict.fromkeys(calls):
                reason = self._references.refusal(call, traced=True)
                if not reason and call not in usual:
                    reason = self._reason_if_a_change(call) if unseen else self._reason_if_random(call)
                if not reason or self._references.forwards_to_missing_method(call):
                    offered.append(call)
                else:
                    refused.append(reason)
        self.refused = list(dict.fromkeys(refused))
        return tuple(offered)

    def own_calls(self) -> list[Call]:
        """Return the declared calls, and the simplest call of each method that no tokenizer library has."""
        stated, methods = self._declared(self.samples), self.profile.methods
        plainest = (
            calls[0]
            for name, calls in self._candidates(self.samples).items()
            if (name not in catalog.KNOWN_METHODS or not self.is_a_tokenizer)
            and (methods[name].is_added or methods[name].usage)
            and name not in (each.method for each in stated)
        )
        return stated + [
            e for e in plainest if not (self._references.refusal(e) or self._reason_if_a_change(e))
        ]

    def _reason_if_random(self, call: Call) -> str | None:
        """Return a reason to skip the call if its result is random, as with sampling."""
        try:
            self._references.require_repeatable(call)
        except OutOfBudget:
            raise
        except Inconclusive:
            return f"{spell(call)} gives different results on fresh subjects"
        return None

    def _reason_if_a_change(self, call: Call) -> str | None:
        """Return a reason to skip an unknown method's call if it seems to change the subject."""
        alone = self._references.outcome(call)
        value = alone.value
        if value is None or (isinstance(value, dict) and "<object>" in value):
            return f"{spell(call)} returns nothing to compare"
        try:
            twice = serial.outcomes_in_order(self._references.lab, (call, call))
        except BrokeDown:
            return None  # a hang or crash is a fault and not a change, and the scenarios will report it
        if twice != [alone, alone]:
            return f"{spell(call)} answers differently when repeated, so it is taken for a change"
        return None

    @cached_property
    def twins(self) -> dict[Call, Call]:
        """A mapping from each candidate call to the same call on other input."""
        _ = self.calls  # this finds the hidden options, which the candidates include
        ours, others = (self._candidates(s) for s in (self.samples, self.samples.swapped()))
        return {call: twin for name in ours for call, twin in zip(ours[name], others[name], strict=True)}

    def draw(self, seed: int) -> tuple[Call, ...]:
        with self._drawing:
            return tuple(call for call in self._draw(seed) if not self._references.left_alone(call))

    def _draw(self, seed: int) -> tuple[Call, ...]:
        if seed not in self._drawn:
            s = self.samples
            texts = (s.text, s.other_text, s.special_text)
            special = (*catalog.special_tokens(self.profile), *s.markers)
            drawn = self._references.lab.run_without_subject(
                generate, self.calls, texts, s.ids, special, seed
            )
            drawn += on_texts(self.calls, texts, self._settings.texts, seed)
            # Cache the first draw, because every driver starts with it, and the latest.
            self._drawn = dict(list(self._drawn.items())[:1]) | {seed: tuple(drawn)}
        return self._drawn[seed]

    def main_call(self, text: str) -> Call:
        """Return the subject's first call that takes a text, with this text."""
        methods = self.profile.methods
        calls = sorted(
            self.calls, key=lambda e: (methods[e.method].usage == "tokenizer", not catalog.takes_text(e))
        )
        if not calls:
            raise Skip("it has no call that changes nothing")
        return replace(with_text(calls[0], [self.samples.text], text), may_raise=False)
