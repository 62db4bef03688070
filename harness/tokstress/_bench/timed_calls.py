"""The call behind each workload's name. No hook is on while it is timed, and the switch interval is usual."""

import asyncio
import pickle
import random
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from tokstress._bench.workloads import (
    BATCH,
    CHAT,
    DECODE,
    ENCODE,
    GROWING,
    LONG,
    LOOPS,
    MIXED,
    PICKLE,
    REPEATED,
    STEADY,
    VERY_LONG,
    WAYS,
    YARDSTICKS,
    Work,
)
from tokstress._core.calls import CALL, Call
from tokstress._kinds.engines import served
from tokstress._kinds.engines.history import Client, Event, Load
from tokstress._kinds.engines.playing import Player
from tokstress._kinds.engines.schedulers.scheduler import Scheduler
from tokstress._kinds.engines.turnover import batch_of
from tokstress._kinds.logits import decoding
from tokstress._kinds.logits.loops import Request
from tokstress._kinds.tokenizers import catalog
from tokstress._kinds.tokenizers.generate import with_text
from tokstress._subjects import devices, invoke, operations
from tokstress._subjects.outcomes import Raised

_SHORTEST_PROMPT, _FIXED_PROMPT, LONGEST_PROMPT = 5, 32, 128
_STEPS = 12
_SHORT_CHARACTERS, _LONG_CHARACTERS, _VERY_LONG_CHARACTERS = 64, 4000, 100_000
_FEWEST_TURNS, _NEW_TURNS = 32, 16
_SAID = {"assistant": 700, "user": 200}
_BATCH_ROWS, _BATCH_CHARACTERS, _BATCH_TOKENS = 8, 256, 48
_DECODED_IDS = 128
_LONG_ONE_IN = 8
_STRIDE = 1009
"""Characters from one prompt's start to the next one's: a prime, so that the starts do not soon repeat."""


_Prompt = Callable[[int, int], str]
"""Gives a text of about so many characters, another for each number."""


@dataclass(frozen=True)
class TimedCall:
    call: Callable[[Any], Any]
    prepare: Callable[[int], Any] = lambda number: number
    """Makes a call's input, off the clock, from a number that it has not had before."""
    awaited: bool = False
    is_loop: bool = False
    """The call returns how many tokens it made, and the processor's time in each step."""


def call_for(work: Work, subject: Any, material: str | Request | Load) -> TimedCall:
    """Raises AttributeError or TypeError, now or in the call, if the subject offers no such thing."""
    if (name := work.name) == PICKLE.name:
        return TimedCall(lambda _: pickle.loads(pickle.dumps(subject)))
    if name == YARDSTICKS[0].name:
        return TimedCall(_yardstick)
    if isinstance(material, Load):
        scheduler = served.start(subject, material.setup)
        return TimedCall(
            partial(_serve, scheduler), partial(_traffic, material, name != STEADY), is_loop=True
        )
    if isinstance(material, Request):
        way, lengths = LOOPS.get(name, ("guided", "varying"))
        return TimedCall(
            _decode, partial(_request, subject, material, way, lengths == "varying"), is_loop=True
        )
    prompt = partial(_prompt, material * (2 + _VERY_LONG_CHARACTERS // len(material)), len(material))
    return _own(work.call, subject, prompt) if work.call else _for_tokenizer(name, subject, material, prompt)


def _yardstick(_: int) -> None:
    """Like a tokenizer's call: some Python, then native code that lets go of the GIL."""
    zlib.compress(repr({str(each): [each] * 4 for each in range(300)}).encode())


def _prompt(endless: str, period: int, number: int, characters: int) -> str:
    start = number * _STRIDE % period
    return f"{endless[start : start + characters]} {number}"


def _own(call: Call, subject: Any, prompt: _Prompt) -> TimedCall:
    """It gets a new text each time, if it takes one."""

    def prepare(number: int) -> tuple[Call, Any]:
        new = with_text(call, [catalog.TEXT], prompt(number, _BATCH_CHARACTERS))
        return new, invoke.arguments_of(new)

    def made(prepared: tuple[Call, Any]) -> None:
        if isinstance(result := invoke.opened(subject, *prepared), Raised):
            raise result.error
        deque(islice(result, invoke.LONGEST_STREAM) if isinstance(result, Iterator) else (), maxlen=0)

    return TimedCall(made, prepare)


def _growing_chat(prompt: _Prompt, number: int) -> list[dict[str, str]]:
    """A chat comes back with one turn more each time, and after a while another takes its place."""
    chat, more = divmod(number, _NEW_TURNS)
    roles = [*_SAID] * (_FEWEST_TURNS + more)
    return [{"role": e, "content": prompt(chat * 100 + n, _SAID[e])} for n, e in enumerate(roles[1:])]


def _for_tokenizer(name: str, subject: Any, text: str, prompt: _Prompt) -> TimedCall:
    encode, awaited = encoding(subject)

    def batch(number: int) -> list[str]:
        return [prompt(number * _BATCH_ROWS + row, _BATCH_CHARACTERS) for row in range(_BATCH_ROWS)]

    if name in REPEATED:
        tokens, through_processor = REPEATED[name]
        same = _of_length(blocking(encode, awaited), text.split(), tokens)
        if through_processor:
            processor = operations.processor_class()(subject)
            return TimedCall(lambda text: processor(text=text), lambda _: same)
        return TimedCall(encode, lambda _: same, awaited)
    if name == DECODE:
        decode = invoke.resolve(subject, "decode")
        ids = [int(each) for each in ids_in(blocking(encode, awaited)(prompt(0, _LONG_CHARACTERS)))]
        starts = max(1, len(ids) - _DECODED_IDS)
        return TimedCall(
            decode, lambda n: ids[n % starts :][:_DECODED_IDS], invoke.is_coroutine(subject, "decode")
        )
    if name in (CHAT, GROWING):
        if not getattr(invoke.tokenizer_of(subject), "chat_template", True):
            raise AttributeError("it has no chat template")
        return TimedCall(
            invoke.resolve(invoke.tokenizer_of(subject), "apply_chat_template"),
            partial(_growing_chat, prompt)
            if name == GROWING
            else lambda number: [{"role": "user", "content": prompt(number, _BATCH_CHARACTERS)}],
            invoke.is_coroutine(subject, "apply_chat_template"),
        )
    if name == ENCODE:
        method, is_awaited = invoke.resolve(subject, "encode"), invoke.is_coroutine(subject, "encode")
        return TimedCall(method, lambda number: prompt(number, _BATCH_CHARACTERS), is_awaited)
    if name == VERY_LONG:
        return TimedCall(encode, lambda number: prompt(number, _VERY_LONG_CHARACTERS), awaited)
    if name == BATCH:
        return TimedCall(partial(encode, truncation=True, max_length=_BATCH_TOKENS), batch, awaited)

    def single(number: int) -> str:
        is_long = name == LONG or (name == MIXED and number % _LONG_ONE_IN == 0)
        return prompt(number, _LONG_CHARACTERS if is_long else _SHORT_CHARACTERS)

    return TimedCall(encode, single, awaited)


def _request(
    subject: Any, model: Request, way: str, varying: bool, number: int
) -> tuple[Request, decoding.Apply]:
    """`model` has the longest prompts, if their length may vary. Processors are made here, off the clock."""
    rng, length = random.Random(number), len(model.prompts[0])
    lengths = [_FIXED_PROMPT if length == LONGEST_PROMPT else length] * len(model.prompts)
    if varying and length == LONGEST_PROMPT:
        lengths = [rng.randint(_SHORTEST_PROMPT, length) for _ in lengths]
        lengths = lengths[:1] * len(lengths) if model.convention == "batch" else lengths
    prompts = [rng.sample(list(prompt), k) for prompt, k in zip(model.prompts, lengths, strict=True)]
    steps = rng.randint(_STEPS // 4, _STEPS * 7 // 4) if varying else _STEPS
    request = replace(model, prompts=prompts, steps=steps, seed=number)
    return request, decoding.by_way(subject, request, WAYS[way])


def _decode(prepared: tuple[Request, decoding.Apply]) -> tuple[int, list[float]]:
    request, apply = prepared
    device, latencies = devices.open_device(request.device), list[float]()

    def timed(rows: Sequence[decoding.Row], scores: Any) -> Any:
        # The loop reads every step's scores back, so these waits add none of their own.
        device.synchronise()
        started = time.perf_counter()
        result = apply(rows, scores)
        device.mark_step()
        device.synchronise()
        latencies.append(time.perf_counter() - started)
        return result

    try:
        for _ in decoding.loop(request, timed):
            pass
    except Exception as error:
        if not latencies or isinstance(error, MemoryError):  # later, it may be that its grammar has ended
            raise
    return len(latencies) * len(request.prompts), latencies


def _traffic(load: Load, changes: bool, number: int) -> tuple[list[Client], list[Event]]:
    size, steps = len(load.prompts), load.setup.length
    turnover = (size // 8 or 1) * changes
    events = [Event("arrive", n) for n in range(size)]
    for step in range(steps):
        events.append(Event("step"))
        for n in range(step * turnover, (step + 1) * turnover):
            events += [Event("finish", n), Event("arrive", size + n), Event("front", size + n)]
    total = size + steps * turnover
    events += [Event("finish", n) for n in range(total)]
    return batch_of(load.prompts, total, number, load.width), events


def _serve(scheduler: Scheduler, prepared: tuple[list[Client], list[Event]]) -> tuple[int, list[float]]:
    player = Player(scheduler, records=False)
    for _ in player.play(*prepared):
        pass
    return len(player.seconds) * scheduler.setup.slots, player.seconds


def encoding(subject: Any) -> tuple[Callable[..., Any], bool]:
    """The subject's way to encode a text, and whether it must be awaited."""
    if invoke.held_tokenizer(subject) is not None:
        return lambda text, **options: subject(text=text, **options), False
    method = CALL if callable(subject) else "encode"
    return invoke.resolve(subject, method), invoke.is_coroutine(subject, method)


def blocking(function: Callable[[Any], Any], awaited: bool) -> Callable[[Any], Any]:
    if not awaited:
        return function
    return lambda argument: asyncio.run_coroutine_threadsafe(function(argument), invoke.event_loop()).result()


def ids_in(result: Any) -> Any:
    ids: Any = result["input_ids"] if hasattr(result, "keys") else getattr(result, "ids", result)
    return ids[0] if len(ids) == 1 and hasattr(ids[0], "__len__") else ids


def _of_length(encode: Callable[[str], Any], words: Sequence[str], tokens: int) -> str:
    """The shortest run of the words that makes at least this many tokens."""

    def length(text: str) -> int:
        return len(ids_in(encode(text)))

    text = random.Random(0).choices(words, k=tokens)
    low, high = 1, tokens
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if length(" ".join(text[:middle])) >= tokens else (middle + 1, high)
    return " ".join(text[:low])
