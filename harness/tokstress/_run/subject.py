"""The subject, as a scenario sees it."""

import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.errors import Inconclusive, OtherKind, Skip
from tokstress._core.settings import Settings
from tokstress._kinds.logits.offer import LogitsOffer
from tokstress._kinds.objects import handouts
from tokstress._kinds.offer import Offer
from tokstress._kinds.requests.offer import RequestCalls
from tokstress._kinds.tokenizers import catalog, getters
from tokstress._kinds.tokenizers.generate import with_text
from tokstress._kinds.tokenizers.mirror import Step
from tokstress._kinds.tokenizers.offer import TokenizerCalls
from tokstress._kinds.tokenizers.parity.comparison import Comparison
from tokstress._kinds.tokenizers.scripts import scripts
from tokstress._kinds.tokenizers.tokenizer import PROCESSOR
from tokstress._plans import findings, serial
from tokstress._plans.attempt import Attempt
from tokstress._plans.references import References
from tokstress._tracing.frames import in_users_wrapper, in_wrapper
from tokstress._transports import registry

_NOT_HUGGING_FACE = "it is no tokenizer of transformers, and this scenario is for those"
_NO_CALL = "it has no call that changes nothing"


class Subject:
    """What a scenario may ask while it makes its plans. The subject itself lives in other processes."""

    def __init__(
        self,
        references: References,
        offer: Offer,
        attempt: Attempt,
        settings: Settings,
    ) -> None:
        self.frozen = settings.frozen
        """The user says that the tokenizer is never changed after it is built."""
        self._transports = settings.transports
        self._references = references
        self._offer = offer
        self._attempt = attempt
        self._seed, self._corpus = settings.seed, settings.texts

    def of_kind(self, kind: str) -> Any:
        """Return what makes the plans for this kind of subject. For any other, the scenario is skipped."""
        if self._references.profile.kind != kind:
            raise OtherKind(self._offer.why_not(f"the kind {kind}"))
        self._attempt.unoffered = self._offer.unused
        return self._offer

    @property
    def has_requests(self) -> bool:
        return isinstance(self._offer, RequestCalls)

    @property
    def requests(self) -> RequestCalls:
        """The calls of the user's file: `everything`, `requests`, `answered`, `plainest`, `on_any_thread`."""
        if not isinstance(self._offer, RequestCalls):
            raise OtherKind("no --requests names a file of requests, and this scenario needs one")
        return self._offer

    def beside_its_reference(self, seed: int) -> Comparison:
        """Its `texts()`, `options()`, `histories()` and `changes()` give plans."""
        lab = self._references.lab
        if lab.recipe.against and not isinstance(self._offer, TokenizerCalls):
            raise Inconclusive("--against is not for a logits processor, or for a check with --requests")
        if not lab.references():
            raise OtherKind("no --against names a reference, and this scenario needs one")
        offer = self._tokenizer_calls
        comparison = Comparison(lab.references()[0], offer, self._corpus, seed)
        self._attempt.unoffered = [*offer.refused, *comparison.left_out]
        return comparison

    @property
    def _tokenizer_calls(self) -> TokenizerCalls:
        if not isinstance(self._offer, TokenizerCalls):
            raise OtherKind(self._offer.why_not("tokenizers"))
        return self._offer

    @property
    def is_logits_processor(self) -> bool:
        """Asking for what only the other kind of subject has skips the scenario."""
        return isinstance(self._offer, LogitsOffer)

    @property
    def logits(self) -> LogitsOffer:
        if not isinstance(self._offer, LogitsOffer):
            raise OtherKind(self._offer.why_not("logits processors"))
        return self._offer

    @property
    def text(self) -> str:
        """A text of 25 tokens or more."""
        return self._tokenizer_calls.samples.text

    @property
    def other_text(self) -> str:
        """A different one, a little shorter."""
        return self._tokenizer_calls.samples.other_text

    @property
    def special_text(self) -> str:
        """A text that spells the subject's special tokens."""
        return self._tokenizer_calls.samples.special_text

    @property
    def ids(self) -> list[int]:
        """Some token ids that it can decode."""
        return list(self._tokenizer_calls.samples.ids)

    @property
    def is_processor(self) -> bool:
        """It holds a tokenizer. `encoding` then calls the processor; other methods go to the tokenizer."""
        return self._references.profile.kind == PROCESSOR

    @property
    def public_names(self) -> tuple[str, ...]:
        """The public methods and attributes of the tokenizer that it wraps."""
        return self._tokenizer_calls.profile.public_names

    @property
    def own_settings(self) -> tuple[str, ...]:
        """The names of its own public attributes that hold a number, a truth value or a text."""
        return self._references.profile.own_settings

    @property
    def takes_options(self) -> bool:
        """It may know transformers' options and attributes. If not, asking for one skips the scenario."""
        return self._tokenizer_calls.takes_options

    @property
    def is_tokenizer(self) -> bool:
        """Or a wrapper or a processor; and not a model, a service, or another library's tokenizer."""
        return not self.is_logits_processor and self.takes_options and self._tokenizer_calls.is_a_tokenizer

    @property
    def has_weights(self) -> bool:
        """It holds a model, so every call and every copy is costly."""
        return self._references.profile.has_weights

    def require_tokenizer(self) -> None:
        if not (self.takes_options and self.is_tokenizer):  # the first skips a logits processor
            raise OtherKind(_NOT_HUGGING_FACE)

    def transports(self, *names: str) -> tuple[str, ...]:
        """Those of these transports that the user relies on, in full. With none, the scenario is skipped."""
        is_asked_for = bool(self._transports) or self._attempt.asked_for
        self._attempt.advisory_kinds = self._offer.tolerated_in_transit(names, is_asked_for=is_asked_for)
        chosen = [each for each in registry.select(names) if each in registry.select(self._transports)]
        on_request = [e for e in registry.select(names) if registry.named(e).on_request and len(names) == 1]
        if on_request and not chosen and not self._attempt.strict:
            raise OtherKind("its library is tried only if --transport names it")
        if not (chosen := chosen or on_request):
            raise Skip("--transport leaves this out")
        if (device := self._references.lab.device) != "cpu":
            # A started device does not survive a fork, and another process would put a second copy on it.
            chosen = [e for e in chosen if registry.named(e).is_bytes or e in ("deepcopy", "copy")]
            if not chosen:
                raise Skip(f"this takes a second process, and the subject is on {device}")
        usable = tuple(each for each in chosen if not registry.named(each).missing())
        if not usable:
            asked = on_request or registry.channel(chosen[0]) in map(registry.channel, self._transports)
            raise (Inconclusive if asked else Skip)(registry.named(chosen[0]).missing())
        return usable

    def setting(self, name: str) -> str | None:
        """Its `truncation_side`, `padding_side`, `src_lang` or `tgt_lang`, if it shows one."""
        self.require_tokenizer()
        return self._tokenizer_calls.profile.attributes.get(name)

    def encoding(self, *args: Any, **options: Any) -> Call:
        """`tok(...)`, or `tok.encode(...)` where only that takes these arguments; or its main call."""
        offer = self._tokenizer_calls
        if not self.takes_options and (options or not isinstance(args[0], str)):
            raise OtherKind(_NOT_HUGGING_FACE)
        if not self.is_tokenizer and not options and isinstance(args[0], str):
            return offer.main_call(args[0])
        calls = [Call(method, args, options) for method in offer.encoders]
        if self.has_weights and options.keys() != {"truncation", "max_length"}:
            calls.reverse()  # its bare tokenizer sets the same state, at a thousandth of the cost
        return next((call for call in calls if not self._references.refusal(call, traced=True)), calls[0])

    def calls(self) -> tuple[Call, ...]:
        """A sample of every call that it offers and that changes nothing; each method's plainest first."""
        calls = self._tokenizer_calls.calls
        self._attempt.unoffered = self._tokenizer_calls.refused
        if not calls:
            raise Skip(_NO_CALL)
        return calls

    def is_long(self, call: Call) -> bool:
        """Whether this is the one of `calls()` whose text is longer than the subject's own limit."""
        return f"{self.text} {self.text}" in call.key

    def streams(self) -> list[Call]:
        """Those of its plainest calls that return an iterator, such as a generator."""
        plainest = {call.method: call for call in reversed(self._tokenizer_calls.calls)}
        return [call for call in reversed(plainest.values()) if self._references.solo(call).is_stream]

    def uses(self) -> list[tuple[Call, Call]]:
        """For each object that it hands out to turn ids into text: what two requests would do with it."""
        return handouts.uses(self._references, self._tokenizer_calls.samples)

    def flipped_getters(self) -> Iterator[tuple[Call, ...]]:
        """For each flag of each getter: a call with it flipped, and then calls that must not feel that."""
        return getters.flipped(self._references, self.calls())

    def candidates(self) -> tuple[Call, ...]:
        """`calls()`, and also the usual calls that raise on it."""
        samples = self._tokenizer_calls.samples
        usual = catalog.usual(self._references.profile, samples)
        return tuple(dict.fromkeys([*usual, *self._tokenizer_calls.calls]))

    def is_coroutine(self, call: Call) -> bool:
        method = self._references.profile.methods.get(call.method)
        return method is not None and method.is_coroutine

    def twin(self, call: Call) -> Call:
        """One of `calls()`, on other input."""
        return self._tokenizer_calls.twins[call]

    @property
    def odd_texts(self) -> list[str]:
        """One on which tokenizers disagree, and some that spell the markers in the subject's own code."""
        samples = self._tokenizer_calls.samples
        return [samples.mixed_text, *samples.marked_texts]

    def with_text(self, call: Call, text: str) -> Call:
        """One of `calls()`, with this in place of `self.text`. It may raise."""
        return with_text(call, [self.text], text)

    def writes(self, call: Call) -> frozenset[str]:
        """The names of the state that the call was seen to write, if only for a moment."""
        return frozenset(write.state for write in self._references.trace(call).writes)

    def keeps_state(self, call: Call) -> bool:
        """Whether the call writes shared state at a line of a wrapper's that is not ours."""
        return any(in_users_wrapper(each.place) for each in self._references.trace(call).writes)

    def keeps(self, call: Call) -> bool:
        """Whether one of `calls()` leaves more than a count in a wrapper for each input, as in a cache."""
        if not self.keeps_state(call):
            return False
        writes = self._references.lab.run(serial.leftovers, (call, self.twin(call)))
        left = findings.lasting(
            each for each in writes if each.by == "call 2" and in_users_wrapper(each.place)
        )
        return any(not each.after.replace(".", "", 1).isdigit() for each in left)

    def wrapper_lines(self, call: Call) -> frozenset[str]:
        """The lines outside transformers that the call runs, each as `file:line`."""
        pauses = self._references.trace(call).pauses
        return frozenset(str(pause.place) for pause in pauses if in_wrapper(pause.place))

    def generated(self, seed: int) -> tuple[Call, ...]:
        """Sequences of calls from Hypothesis, end to end. Some of them raise."""
        self.calls()
        self._attempt.sampled = True
        return self._tokenizer_calls.draw(seed)

    def scripts(self, changes: Sequence[Call], probes: Sequence[Call], seed: int) -> list[tuple[Step, ...]]:
        """These changes and calls, and tokens added and used, in orders that a state machine draws."""
        return self._references.lab.run_without_subject(scripts, changes, probes, seed)

    def rounds(self) -> Iterator[int]:
        """A seed for each round of random work: one round, and more while `--budget` leaves time."""
        number, took = 0, 0.0
        while number == 0 or (self._attempt.soak and time.monotonic() + took < self._attempt.share_end):
            started = time.monotonic()
            yield zlib.crc32(f"{self._seed} {number}".encode())
            number, took = number + 1, time.monotonic() - started
            self._attempt.earned = True
