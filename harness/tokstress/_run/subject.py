"""The view of a subject that a scenario is given."""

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
    """What a scenario can ask about the subject while it makes its plans.

    The subject itself lives in other processes. Asking for something that only another kind of subject has
    skips the scenario.
    """

    def __init__(
        self,
        references: References,
        offer: Offer,
        attempt: Attempt,
        settings: Settings,
    ) -> None:
        self.frozen = settings.frozen
        """Whether the user says that the tokenizer is never changed after it is built."""
        self._transports = settings.transports
        self._references = references
        self._offer = offer
        self._attempt = attempt
        self._seed, self._corpus = settings.seed, settings.texts

    def of_kind(self, kind: str) -> Any:
        """Return the plan maker for this kind of subject. For another kind, skip the scenario."""
        if self._references.profile.kind != kind:
            raise OtherKind(self._offer.why_not(f"the kind {kind}"))
        self._attempt.unoffered = self._offer.unused
        return self._offer

    @property
    def has_requests(self) -> bool:
        return isinstance(self._offer, RequestCalls)

    @property
    def requests(self) -> RequestCalls:
        """The calls from the user's file of requests.

        Its members are `everything`, `requests`, `answered`, `plainest` and `on_any_thread`.
        """
        if not isinstance(self._offer, RequestCalls):
            raise OtherKind("no --requests names a file of requests, and this scenario needs one")
        return self._offer

    def beside_its_reference(self, seed: int) -> Comparison:
        """Return a comparison with the reference that `--against` names.

        Its methods `texts()`, `options()`, `histories()` and `changes()` give plans.
        """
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
        """Whether the subject is a logits processor."""
        return isinstance(self._offer, LogitsOffer)

    @property
    def logits(self) -> LogitsOffer:
        """The maker of decoding loops for a logits processor."""
        if not isinstance(self._offer, LogitsOffer):
            raise OtherKind(self._offer.why_not("logits processors"))
        return self._offer

    @property
    def text(self) -> str:
        """A sample text of 25 tokens or more."""
        return self._tokenizer_calls.samples.text

    @property
    def other_text(self) -> str:
        """A second sample text, a little shorter than `text`."""
        return self._tokenizer_calls.samples.other_text

    @property
    def special_text(self) -> str:
        """A sample text that contains the subject's special tokens."""
        return self._tokenizer_calls.samples.special_text

    @property
    def ids(self) -> list[int]:
        """Some token ids that the subject can decode."""
        return list(self._tokenizer_calls.samples.ids)

    @property
    def is_processor(self) -> bool:
        """Whether the subject is a processor.

        If so, `encoding` calls it, and other methods go to its tokenizer.
        """
        return self._references.profile.kind == PROCESSOR

    @property
    def public_names(self) -> tuple[str, ...]:
        """The public methods and attributes of the tokenizer that the subject wraps."""
        return self._tokenizer_calls.profile.public_names

    @property
    def own_settings(self) -> tuple[str, ...]:
        """The names of the subject's own public attributes that hold a number, a bool or a string."""
        return self._references.profile.own_settings

    @property
    def takes_options(self) -> bool:
        """Whether the subject may accept transformers' options. If not, asking for one skips the scenario."""
        return self._tokenizer_calls.takes_options

    @property
    def is_tokenizer(self) -> bool:
        """Whether the subject is a Hugging Face tokenizer, a wrapper of one, or a processor."""
        return not self.is_logits_processor and self.takes_options and self._tokenizer_calls.is_a_tokenizer

    @property
    def has_weights(self) -> bool:
        """Whether the subject holds a model, which makes every call and every copy costly."""
        return self._references.profile.has_weights

    def require_tokenizer(self) -> None:
        # for a logits processor, `takes_options` itself raises
        if not (self.takes_options and self.is_tokenizer):
            raise OtherKind(_NOT_HUGGING_FACE)

    def transports(self, *names: str) -> tuple[str, ...]:
        """Return the full names of those transports that the user relies on, or skip if none is left."""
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
            reason = registry.named(chosen[0]).missing()
            raise Inconclusive(reason) if asked else Skip(reason)
        return usable

    def setting(self, name: str) -> str | None:
        """Return the subject's `truncation_side`, `padding_side`, `src_lang` or `tgt_lang`, or None."""
        self.require_tokenizer()
        return self._tokenizer_calls.profile.attributes.get(name)

    def encoding(self, *args: Any, **options: Any) -> Call:
        """Return a call that encodes with these arguments.

        It is `tok(...)`, or `tok.encode(...)` if only that accepts them. For an object that is not a
        tokenizer and a plain text, it is the object's main call.
        """
        offer = self._tokenizer_calls
        if not self.takes_options and (options or not isinstance(args[0], str)):
            raise OtherKind(_NOT_HUGGING_FACE)
        if not self.is_tokenizer and not options and isinstance(args[0], str):
            return offer.main_call(args[0])
        calls = [Call(method, args, options) for method in offer.encoders]
        if self.has_weights and options.keys() != {"truncation", "max_length"}:
            calls.reverse()  # the model's bare tokenizer sets the same state, at a thousandth of the cost
        return next((call for call in calls if not self._references.refusal(call, traced=True)), calls[0])

    def calls(self) -> tuple[Call, ...]:
        """Return a sample of the supported calls that change nothing, each method's simplest first."""
        calls = self._tokenizer_calls.calls
        self._attempt.unoffered = self._tokenizer_calls.refused
        if not calls:
            raise Skip(_NO_CALL)
        return calls

    def is_long(self, call: Call) -> bool:
        """Return whether this is a call from `calls()` whose text exceeds the subject's own length limit."""
        return f"{self.text} {self.text}" in call.key

    def streams(self) -> list[Call]:
        """Return each method's simplest call, for the methods that return an iterator such as a generator."""
        plainest = {call.method: call for call in reversed(self._tokenizer_calls.calls)}
        return [call for call in reversed(plainest.values()) if self._references.solo(call).is_stream]

    def uses(self) -> list[tuple[Call, Call]]:
        """Return two requests' calls for each object that the subject hands out to turn ids into text."""
        return handouts.uses(self._references, self._tokenizer_calls.samples)

    def flipped_getters(self) -> Iterator[tuple[Call, ...]]:
        """Yield a call of each getter with each flag flipped, then calls that it must not affect."""
        return getters.flipped(self._references, self.calls())

    def candidates(self) -> tuple[Call, ...]:
        """Return `calls()`, and also the usual calls of the subject's kind that raise on this subject."""
        samples = self._tokenizer_calls.samples
        usual = catalog.usual(self._references.profile, samples)
        return tuple(dict.fromkeys([*usual, *self._tokenizer_calls.calls]))

    def is_coroutine(self, call: Call) -> bool:
        method = self._references.profile.methods.get(call.method)
        return method is not None and method.is_coroutine

    def twin(self, call: Call) -> Call:
        """Return the same call on other input. The call must come from `calls()`."""
        return self._tokenizer_calls.twins[call]

    @property
    def odd_texts(self) -> list[str]:
        """A text on which tokenizers disagree, and texts with the markers from the subject's code."""
        samples = self._tokenizer_calls.samples
        return [samples.mixed_text, *samples.marked_texts]

    def with_text(self, call: Call, text: str) -> Call:
        """Return a call from `calls()` with `text` in place of `self.text`.

        The new call is allowed to raise.
        """
        return with_text(call, [self.text], text)

    def writes(self, call: Call) -> frozenset[str]:
        """Return the names of the state that the call writes, even if it restores the old value."""
        return frozenset(write.state for write in self._references.trace(call).writes)

    def keeps_state(self, call: Call) -> bool:
        """Return whether the call writes shared state from a line of the user's own wrapper."""
        return any(in_users_wrapper(each.place) for each in self._references.trace(call).writes)

    def keeps(self, call: Call) -> bool:
        """Return whether a call from `calls()` leaves data in the wrapper for each input, as a cache does.

        A mere counter does not count.
        """
        if not self.keeps_state(call):
            return False
        writes = self._references.lab.run(serial.record_writes, (call, self.twin(call)))
        left = findings.lasting_changes(
            each for each in writes if each.by == "call 2" and in_users_wrapper(each.place)
        )
        return any(not each.after.replace(".", "", 1).isdigit() for each in left)

    def wrapper_lines(self, call: Call) -> frozenset[str]:
        """Return the lines outside transformers that the call runs, each as `file:line`."""
        pauses = self._references.trace(call).pauses
        return frozenset(str(pause.place) for pause in pauses if in_wrapper(pause.place))

    def generated(self, seed: int) -> tuple[Call, ...]:
        """Return a sequence of calls that Hypothesis generated. Some of them raise."""
        self.calls()
        self._attempt.sampled = True
        return self._tokenizer_calls.draw(seed)

    def scripts(self, changes: Sequence[Call], probes: Sequence[Call], seed: int) -> list[tuple[Step, ...]]:
        """Return random sequences of these changes and probes, mixed with adding tokens and using them."""
        return self._references.lab.run_without_subject(scripts, changes, probes, seed)

    def rounds(self) -> Iterator[int]:
        """Yield a seed for each round of random work: one round, and more while `--budget` leaves time."""
        number, took = 0, 0.0
        while number == 0 or (self._attempt.soak and time.monotonic() + took < self._attempt.share_end):
            started = time.monotonic()
            yield zlib.crc32(f"{self._seed} {number}".encode())
            number, took = number + 1, time.monotonic() - started
            self._attempt.earned = True
