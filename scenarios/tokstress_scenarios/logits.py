"""These scenarios run logits processors in decoding loops. Each sequence must get what it gets alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from tokstress.scenarios import (
    Call,
    Churn,
    Collision,
    NotApplicable,
    Pace,
    Plan,
    Race,
    Skip,
    Stress,
    Subject,
    Variation,
    scenario,
)

_PAST_USUAL_CHUNKS = 40
"""A batch of this many rows is larger than the chunks into which processors usually split their work."""
_LONG_PROMPT = 40


def _variations(tok: Subject, shapes: Sequence[Mapping[str, Any]]) -> Iterator[Plan]:
    """Yield a request of each shape, and then more in which the processor's own tokens score highest.

    Some processors keep state only once one of their own tokens has been chosen.
    """
    logits = tok.logits
    for number, shape in enumerate(shapes):
        yield Variation(logits.request(number, **shape))
    if logits.leading:
        for number, shape in enumerate([*shapes, *shapes], len(shapes)):
            yield Variation(logits.request(number, **shape, leading=logits.leading))


@scenario("logits.requests")
def requests(tok: Subject) -> Iterator[Plan]:
    """Several requests take turns, step by step, as in a server that batches continuously.

    If requests share a matcher, say through a shallow copy, each gets another request's mask.
    Cure: give each request its own copy of any state that changes, or key that state by the sequence.
    """
    yield from _variations(tok, [{"rows": 3, "apart": True, "same_prompt": each} for each in (False, True)])


@scenario("logits.batch")
def batch(tok: Subject) -> Iterator[Plan]:
    """A batch has different prompts, or several samples of one. Each row must get what it gets alone.

    If all rows share one matcher, they get each other's masks. Cure: keep state for each sequence.
    """
    if not tok.logits.takes_batches:
        raise NotApplicable("it is called on one row at a time")
    yield from _variations(tok, [{"rows": 2}, {"rows": 4, "same_prompt": True}, {"rows": 5}])
    if (rows := tok.logits.affordable(1.0, most=_PAST_USUAL_CHUNKS)) > 5:
        yield Variation(tok.logits.request(rows=rows, steps=2))


@scenario("logits.beams")
def beams(tok: Subject) -> Iterator[Plan]:
    """After each step rows swap places, and some continue another's sequence, as in beam search.

    State that is kept by row number then belongs to the wrong sequence.
    Cure: work the state out from the row's ids.
    """
    if not tok.logits.takes_batches and not tok.logits.is_shared:
        raise NotApplicable("it serves one sequence")
    yield from _variations(tok, [{"rows": 4, "same_prompt": True, "beams": True}] * 3)
    # The rows' states differ only once some of them have met a token that triggers the processor.
    for number in range(3):
        yield from map(Variation, tok.logits.on_each_number(number, rows=4, same_prompt=True, beams=True))


@scenario("logits.width")
def width(tok: Subject) -> Iterator[Plan]:
    """The logits are wider than the vocabulary, as with a padded head. This check needs --vocab-size.

    A constraint must ban the extra ids, which no tokenizer can decode. Cure: size the mask by the logits.
    """
    if tok.logits.vocab_size is None:
        raise Skip("only a constraint must ban ids past the vocabulary; say that it is one with --vocab-size")
    plain = tok.logits.request()
    if plain.options["width"] > tok.logits.vocab_size:  # it was built for a padded head
        yield Variation(plain)
    for padding in (32, 47, 1):
        yield Variation(tok.logits.request(padding=padding))


@scenario("logits.layout")
def layout(tok: Subject) -> Iterator[Plan]:
    """The logits are a view that is not contiguous, such as the last position of a model's output.

    A kernel that takes them for flat memory masks the wrong cells. Cure: scores.contiguous().
    """
    logits = tok.logits
    yield Variation(logits.request(layout="every-other"))
    if logits.takes_batches:
        for each in ("last-position", "transposed", "every-other"):
            yield Variation(logits.request(rows=2, layout=each))


@scenario("logits.dtype")
def dtype(tok: Subject) -> Iterator[Plan]:
    """The logits are float16, bfloat16 or float64.

    The processor must not raise, must return that dtype, and must agree with float32 within its precision.
    Cure: build masks in scores.dtype, or convert the scores to float32 and back.
    """
    for each in ("float16", "bfloat16", "float64"):
        yield Variation(tok.logits.request(dtype=each))


@scenario("logits.cache-keys")
def cache_keys(tok: Subject) -> Iterator[Plan]:
    """Hundreds of requests come in both orders, and then the processor's hash() values are made to collide.

    A cache keyed by a hash or a summary gives one request another's mask. Cure: key it by the value.
    """
    logits = tok.logits
    numbers = range(logits.affordable(1.0, most=400, least=4))
    yield Collision(tuple(logits.request(number, prompt_length=4 + number % 3) for number in numbers))
    yield Collision(tuple(_near_twins(logits.request(prompt_length=_LONG_PROMPT, steps=2))))


def _near_twins(request: Call) -> Iterator[Call]:
    """Yield the request, and variants that change one id at the start, middle or end of its first prompt."""
    yield request
    first, *others = request.options["prompts"]
    if len(first) < _LONG_PROMPT:
        return
    for place in (0, _LONG_PROMPT // 2, _LONG_PROMPT - 2):
        unused = next((each for each in range(max(first), 0, -1) if each not in first), first[place])
        prompts = [[*first[:place], unused, *first[place + 1 :]], *others]
        yield replace(request, options={**request.options, "prompts": prompts})


@scenario("logits.race")
def race(tok: Subject) -> Iterator[Plan]:
    """One request is paused at each line of its processor in turn, while another runs whole.

    The second request can change a buffer, a cache or a tokenizer that the first is using.
    Cure: the finding names the state.
    """
    logits = tok.logits
    a, b = logits.request(0, steps=3), logits.request(1, steps=3, prompt_length=7)
    yield Race(a, b, most=logits.affordable(1.0, most=600, least=3))
    # A cache is written only on a miss, which takes a new subject.
    yield Race(a, b, "first-use", most=logits.affordable(0.5, most=30, least=3))
    yield Race(a, a, "first-use", most=logits.affordable(0.5, most=30, least=3))


def _stress(
    tok: Subject, driver: Literal["threads", "asyncio", "processes", "mixed"], workers: int
) -> Iterator[Plan]:
    logits = tok.logits
    for seed in tok.rounds():
        calls = tuple(logits.request(seed % 1000 + n, prompt_length=3 + n % 5) for n in range(12))
        yield Stress(driver, calls, workers, logits.affordable(0.6 / workers, most=40, least=2), seed)


@scenario("logits.threads")
def threads(tok: Subject) -> Iterator[Plan]:
    """Eight threads decode at once.

    Calls then overlap inside a grammar engine, which can raise "Already borrowed" or give the wrong mask.
    Cure: a matcher for each sequence.
    """
    yield from _stress(tok, "threads", 8)


@scenario("logits.asyncio")
def tasks(tok: Subject) -> Iterator[Plan]:
    """Eight asyncio tasks decode at once, through to_thread.

    The tasks share one event loop, but their work runs on several threads. Cure: a matcher for each sequence.
    """
    yield from _stress(tok, "asyncio", 8)


@scenario("logits.processes")
def processes(tok: Subject) -> Iterator[Plan]:
    """Two processes decode at once, each with processors of its own.

    They can still collide through a cache on disk. Cure: write such files atomically, keyed by value.
    """
    yield from _stress(tok, "processes", 2)


@scenario("logits.mixed")
def mixed(tok: Subject) -> Iterator[Plan]:
    """Two processes decode at once, each from threads and asyncio tasks.

    This is the shape of a real server. Cure: a matcher for each sequence.
    """
    yield from _stress(tok, "mixed", 8)


@scenario("logits.cost")
def cost(tok: Subject) -> Iterator[Plan]:
    """The lines of Python that a step runs are counted, early in a short sequence and late in a long one.

    Going over the whole sequence at each step is an advisory, unless this scenario is chosen by id.
    Cure: keep the state between steps, and update it with the newest token only.
    """
    yield Pace(tok.logits.request(), tok.logits.request(prompt_length=1000, steps=300))


@scenario("logits.memory")
def memory(tok: Subject) -> Iterator[Plan]:
    """New requests keep coming, each with other tokens, until memory stops growing.

    A cache of masks or grammars with no bound grows for as long as the server runs. Cure: bound it in bytes.
    """
    is_slow = tok.logits.affordable(1.0, most=100) < 20
    yield Churn(tok.logits.request(steps=256 if is_slow else 16))
