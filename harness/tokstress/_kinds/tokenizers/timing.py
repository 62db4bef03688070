"""What is timed for a tokenizer, a wrapper of one, or an object that holds one."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tokstress._core.calls import CALL, Call
from tokstress._kinds.tokenizers import catalog, operations
from tokstress._kinds.tokenizers.offer import TokenizerCalls
from tokstress._kinds.tokenizers.own_calls import OwnCall, works_of
from tokstress._kinds.workloads import (
    LONGEST_TEXT,
    PICKLE,
    PROCESSES,
    THREADS,
    MemoryLoad,
    Prompts,
    TimedCall,
    Work,
    Workloads,
)
from tokstress._plans.findings import Fault
from tokstress._processes.lab import Lab
from tokstress._subjects import invoke

SHORT, LONG, VERY_LONG, BATCH = "short prompt", "long prompt", "very long prompt", "batch"
ENCODE, DECODE, CHAT, GROWING = "encode", "decode", "chat template", "growing chat"
_MIXED = "mixed prompts"
WORKS = (
    *(Work(name, workers=workers) for name in (SHORT, LONG) for workers in (1, 2, THREADS)),
    Work(SHORT, "asyncio", THREADS),
    Work(LONG, "processes", PROCESSES),
    Work(VERY_LONG, unless_slow=Work(LONG)),
    *map(Work, (BATCH, ENCODE, DECODE, CHAT)),
    Work(GROWING, unless_slow=Work(LONG)),
    PICKLE,
)
REPEATED = {
    "16 tokens": (16, False),
    "1,000 tokens": (1000, False),
    "16 tokens, through a processor": (16, True),
}
"""Workloads that repeat one prompt: its length in tokens, and whether a processor passes it on."""
STRATEGY_WORKS = (
    *(
        Work(name, workers=workers, warm_up_calls=40)  # so that a pool has made and used all its replicas
        for name, (_, through_processor) in REPEATED.items()
        for workers in ((1,) if through_processor else (1, 2, THREADS))
    ),
    *map(Work, (VERY_LONG, GROWING)),
)
"""What `compare` times."""

_SHORT_CHARACTERS, _LONG_CHARACTERS = 64, 4000
_FEWEST_TURNS, _NEW_TURNS = 32, 16
_MESSAGE_CHARACTERS = {"assistant": 700, "user": 200}
_BATCH_ROWS, _BATCH_CHARACTERS, _BATCH_TOKENS = 8, 256, 48
_DECODED_IDS = 128
_LONG_ONE_IN = 8
_MIXED_LOAD = MemoryLoad(Work(_MIXED, workers=THREADS), (1024, 128, 16))


def workloads_for(offer: TokenizerCalls, lab: Lab, text: str) -> "TokenizerWorkloads":
    """A tokenizer gets the usual workloads and its own methods. Any other object gets only its methods."""
    calls: list[Call] = []
    with suppress(Fault):  # the scenarios will report it
        calls = offer.own_calls()
    own, seen, methods = dict[Work, OwnCall](), Counter[str](), offer.profile.methods
    for call in calls:
        seen[call.method] += 1
        name = f"{call.method}()" if seen[call.method] == 1 else f"{call.method}() {seen[call.method]}"
        own |= works_of(name, call, "asyncio" if methods[call.method].is_coroutine else "threads")
    is_object = bool(own) and not offer.is_a_tokenizer
    untimed = [
        f"{name}()"
        for name, method in methods.items()
        if name not in seen
        and (is_object or name not in catalog.KNOWN_METHODS)
        and (
            method.listed and method.is_added and method.parameters is not None and not method.is_constructor
        )
    ]
    works = [*own, PICKLE] if is_object else [*WORKS, *own]
    return TokenizerWorkloads(Prompts(text), works, own, untimed)


@dataclass(frozen=True)
class TokenizerWorkloads(Workloads):
    prompts: Prompts
    works: Sequence[Work] = WORKS
    own_calls: Mapping[Work, OwnCall] = field(default_factory=dict)
    """The declared calls, and the subject's own methods."""
    untimed_methods: Sequence[str] = ()

    @property
    def memory_load(self) -> MemoryLoad:
        return MemoryLoad(self.works[0]) if self.works[0] in self.own_calls else _MIXED_LOAD

    def matched_with(self, other: Workloads) -> Workloads | None:
        shared = [work for work in self.works if work in other.works]
        if not isinstance(other, TokenizerWorkloads) or shared in ([], [PICKLE]):
            return None
        return replace(self, works=shared)

    def timed_call(self, work: Work, subject: Any) -> TimedCall:
        if work in self.own_calls:
            return self.own_calls[work].timed_call(work, subject, self.prompts)
        return _usual_call(work.name, subject, self.prompts)

    def left_out(self) -> Mapping[str, str]:
        reason = "no call could be guessed that works and is safe to repeat; declare one with --call"
        return dict.fromkeys(self.untimed_methods, reason)


def _usual_call(name: str, subject: Any, prompts: Prompts) -> TimedCall:
    encode, awaited = _encoder(subject)

    def batch(number: int) -> list[str]:
        return [prompts.cut(number * _BATCH_ROWS + row, _BATCH_CHARACTERS) for row in range(_BATCH_ROWS)]

    def one_message(number: int) -> list[dict[str, str]]:
        return [{"role": "user", "content": prompts.cut(number, _BATCH_CHARACTERS)}]

    def one_prompt(number: int) -> str:
        is_long = name == LONG or (name == _MIXED and number % _LONG_ONE_IN == 0)
        return prompts.cut(number, _LONG_CHARACTERS if is_long else _SHORT_CHARACTERS)

    if name in REPEATED:
        tokens, through_processor = REPEATED[name]
        same = _text_of_length(blocking_encoder(subject), prompts.text.split(), tokens)
        if through_processor:
            processor = operations.processor_class()(subject)
            return TimedCall(lambda text: processor(text=text), lambda _: same)
        return TimedCall(encode, lambda _: same, awaited)
    if name == DECODE:
        decode = invoke.resolve(subject, "decode")
        ids = [int(each) for each in _ids_in(blocking_encoder(subject)(prompts.cut(0, _LONG_CHARACTERS)))]
        starts = max(1, len(ids) - _DECODED_IDS)
        return TimedCall(
            decode, lambda n: ids[n % starts :][:_DECODED_IDS], invoke.is_coroutine(subject, "decode")
        )
    if name in (CHAT, GROWING):
        if not getattr(invoke.tokenizer_of(subject), "chat_template", True):
            raise AttributeError("it has no chat template")
        return TimedCall(
            invoke.resolve(invoke.tokenizer_of(subject), "apply_chat_template"),
            partial(_growing_chat, prompts) if name == GROWING else one_message,
            invoke.is_coroutine(subject, "apply_chat_template"),
        )
    if name == ENCODE:
        method, is_awaited = invoke.resolve(subject, "encode"), invoke.is_coroutine(subject, "encode")
        return TimedCall(method, lambda number: prompts.cut(number, _BATCH_CHARACTERS), is_awaited)
    if name == VERY_LONG:
        return TimedCall(encode, lambda number: prompts.cut(number, LONGEST_TEXT), awaited)
    if name == BATCH:
        return TimedCall(partial(encode, truncation=True, max_length=_BATCH_TOKENS), batch, awaited)
    return TimedCall(encode, one_prompt, awaited)


def _growing_chat(prompts: Prompts, number: int) -> list[dict[str, str]]:
    """A chat comes back with one more turn each time, and after a while another chat takes its place."""
    chat, more = divmod(number, _NEW_TURNS)
    roles = [*_MESSAGE_CHARACTERS] * (_FEWEST_TURNS + more)
    return [
        {"role": role, "content": prompts.cut(chat * 100 + place, _MESSAGE_CHARACTERS[role])}
        for place, role in enumerate(roles[1:])
    ]


def _encoder(subject: Any) -> tuple[Callable[..., Any], bool]:
    """The subject's way to encode a text, and whether its result must be awaited."""
    if invoke.held_tokenizer(subject) is not None:
        return lambda text, **options: subject(text=text, **options), False
    method = CALL if callable(subject) else "encode"
    return invoke.resolve(subject, method), invoke.is_coroutine(subject, method)


def blocking_encoder(subject: Any) -> Callable[[str], Any]:
    """The subject's way to encode a text, as a plain function."""
    encode, awaited = _encoder(subject)
    if not awaited:
        return encode
    return lambda text: asyncio.run_coroutine_threadsafe(encode(text), invoke.event_loop()).result()


def _ids_in(result: Any) -> Any:
    ids: Any = result["input_ids"] if hasattr(result, "keys") else getattr(result, "ids", result)
    return ids[0] if len(ids) == 1 and hasattr(ids[0], "__len__") else ids


def _text_of_length(encode: Callable[[str], Any], words: Sequence[str], tokens: int) -> str:
    """The shortest run of the words that makes at least this many tokens."""
    text = random.Random(0).choices(words, k=tokens)
    low, high = 1, tokens
    while low < high:
        middle = (low + high) // 2
        if len(_ids_in(encode(" ".join(text[:middle])))) >= tokens:
            high = middle
        else:
            low = middle + 1
    return " ".join(text[:low])
