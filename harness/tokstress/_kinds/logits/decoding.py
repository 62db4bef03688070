"""Runs a decoding loop through a logits processor, with seeded scores in place of a model."""

import random
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

from tokstress._core.jobs import Build
from tokstress._kinds.logits import processors
from tokstress._kinds.logits.loops import BANNED, Convention, Decoded, Request, Scored
from tokstress._subjects import devices
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing import heartbeat

_OFFSETS = 1 << 16
_LISTED = 10
_LEADING_SCORE = 15.0
_UNLIKELY = -15.0
"""The score of a padding column, so low that top-k and top-p are the same with and without it."""

Row = tuple[tuple[int, ...], tuple[int, ...]]
"""One sequence: its prompt, and the tokens generated after the prompt."""
Apply = Callable[[Sequence[Row], Any], Any]
"""A function that takes the rows' sequences and scores, and returns new scores."""

edits: list[tuple[str, str]] | None = None
"""Set this to a list to record each edit that a processor makes to its ids, as (before, after)."""
Way = Literal["unguided", "direct", "offloaded"]


@lru_cache(maxsize=4)
def _tables(width: int) -> tuple[Any, Any]:
    """Return a table of scores and a table of sampling noise.

    The scores are multiples of 1/16 below 16, which every dtype holds exactly.
    """
    import numpy

    size = _OFFSETS + width
    scores = numpy.clip(numpy.round(numpy.random.default_rng(0).normal(0, 3, size) * 16) / 16, -14, 14)
    return scores.astype("float32"), numpy.random.default_rng(1).gumbel(0, 1, size).astype("float32")


def warm_up(width: int = 1 << 18) -> None:
    """Compute the tables before forking, so that each fork need not."""
    _tables(_table_width(width))


def _table_width(width: int) -> int:
    return max(1 << 18, 1 << width.bit_length())


def _offset(*numbers: int) -> int:
    return zlib.crc32(array("q", numbers)) % _OFFSETS


def model(request: Request, rows: Sequence[Row]) -> Any:
    """Return the fake model's scores for these rows, which depend only on the request and each sequence."""
    import numpy

    table = _tables(_table_width(request.width))[0]
    values = numpy.full((len(rows), request.width + request.padding), _UNLIKELY, "float32")
    for row, (prompt, generated) in zip(values, rows, strict=True):
        start = _offset(request.seed, *prompt[-64:], len(generated), *generated[-64:])
        row[: request.width] = table[start : start + request.width]
        # A leading token never comes at the first step, so that rows with the same prompt get it at different
        # times. It always comes at the third, so that a short request has it too.
        if request.leading and generated and (start % 2 or len(generated) == 2):
            row[request.leading[start // 2 % len(request.leading)]] = _LEADING_SCORE
    return values


def scores_for(request: Request, rows: Sequence[Row]) -> Any:
    """Return the fake model's scores as a tensor, with the request's device, dtype and memory layout."""
    torch = devices.load_torch()
    scores = torch.from_numpy(model(request, rows)).to(request.device, getattr(torch, request.dtype))
    if request.layout == "last-position":
        return torch.stack([scores.flip(-1), scores], dim=1)[:, -1, :]
    if request.layout == "every-other":
        return torch.stack([scores, scores.flip(-1)], dim=2)[:, :, 0]
    return scores.t().contiguous().t() if request.layout == "transposed" else scores


def call(processor: Any, convention: Convention, rows: Sequence[Row], scores: Any) -> Any:
    """Apply a processor, or a plain list of processors, to a batch of scores."""
    torch = devices.load_torch()
    if isinstance(processor, list | tuple) and not callable(processor):
        for each in processor:
            scores = call(each, convention, rows, scores)
        return scores
    if convention == "batch":
        ids = torch.tensor([prompt + generated for prompt, generated in rows], dtype=torch.long)
        return _checked(_call_noting_edits(processor, [ids.to(scores.device)], scores), scores)
    results = []
    for index, (prompt, generated) in enumerate(rows):
        lists = (list(generated),) if convention == "row" else (list(prompt), list(generated))
        results.append(_checked(_call_noting_edits(processor, lists, row := scores[index]), row))
    return results[0][None] if len(results) == 1 else torch.stack(results)


def _call_noting_edits(processor: Any, ids: Sequence[Any], scores: Any) -> Any:
    """Call the processor, and record in `edits` any change that it makes to the ids."""
    if edits is None:
        return processor(*ids, scores)
    before = [str(each) for each in ids]
    result = processor(*ids, scores)
    edits.extend((old, str(each)) for old, each in zip(before, ids, strict=True) if old != str(each))
    return result


def _checked(result: Any, given: Any) -> Any:
    if not isinstance(result, devices.load_torch().Tensor):
        raise TypeError(f"it returned a {type(result).__name__}, and not the scores")
    if result.shape != given.shape:
        raise TypeError(f"it was given scores of {list(given.shape)}, and returned {list(result.shape)}")
    return result


def processors_for(subject: Any, request: Request) -> list[Any]:
    """Return the processors that serve a request: one for the whole batch, or one for each row."""
    devices.open_device(request.device)  # before the factory, which may put tensors there
    separate = request.apart or request.convention != "batch"
    count = len(request.prompts) if separate else 1
    return [subject if request.own else processors.new_processor() for _ in range(count)]


def applying(processors: Sequence[Any], convention: Convention) -> Apply:
    """Return an `Apply` that uses one processor for the whole batch, or one processor for each row."""
    if len(processors) == 1:
        return lambda rows, scores: call(processors[0], convention, rows, scores)
    return lambda rows, scores: devices.load_torch().cat(
        [call(each, convention, rows[n : n + 1], scores[n : n + 1]) for n, each in enumerate(processors)]
    )


def loop(request: Request, apply: Apply) -> Iterator[tuple[Scored, ...]]:
    """Yield each step's scored rows, until a row has no token left.

    The next step may overwrite the scores.
    """
    device = devices.open_device(request.device)
    given = request.given or [()] * len(request.prompts)
    rows = [(tuple(p), tuple(g[: request.start])) for p, g in zip(request.prompts, given, strict=True)]
    shuffle = random.Random(request.seed)
    for step in range(request.start, request.steps):
        result = apply(rows, scores_for(request, rows))
        device.mark_step()
        dtype, values = str(result.dtype).removeprefix("torch."), result.detach().cpu().float().numpy()
        heartbeat.beat()
        yield tuple(Scored(*row, each, dtype) for row, each in zip(rows, values, strict=True))
        parents = list(range(len(rows)))
        if request.beams and step:
            if step % 2:
                parents = shuffle.sample(parents, len(parents))
            else:
                parents = shuffle.choices(parents, k=len(parents))
        following = []
        for index, parent in enumerate(parents):
            if step < len(given[index]):
                token = given[index][step]
            else:
                if (drawn := sampled(values[parent][: request.width], request.seed, index, step)) is None:
                    return
                token = drawn
            following.append((rows[parent][0], (*rows[parent][1], token)))
        rows = following


def sampled(scores: Any, *place: int) -> int | None:
    """Sample a token, using `place` as the seed. Return None if all tokens are banned."""
    import numpy

    start, noise = _offset(*place), _tables(_table_width(len(scores)))[1]
    noisy = numpy.where(scores > BANNED, scores + noise[start : start + len(scores)], -numpy.inf)
    return None if noisy[token := int(noisy.argmax())] == -numpy.inf else token


def _summary(row: Scored) -> dict[str, Any]:
    allowed = (row.scores > BANNED).nonzero()[0]
    facts = {"allowed": len(allowed), "first": allowed[:_LISTED].tolist(), "dtype": row.dtype}
    return {"after": row.generated[-1:], **facts, "checksum": zlib.crc32(row.scores.tobytes())}


def decode(subject: Any, **options: Any) -> dict[str, Any]:
    """Decode a request, and return a summary of each row at each step that changes if any score does.

    A processor may raise once its grammar has ended, and we cannot know which token is the last. So an error
    after the first step is part of the result.
    """
    request, steps, ended = Request(**options), [], ""
    try:
        for rows in loop(request, applying(processors_for(subject, request), request.convention)):
            steps.append(list(map(_summary, rows)))
    except Exception as error:
        if not steps or isinstance(error, MemoryError):
            raise
        outcome = outcome_of(Raised(error))
        ended = outcome.text + (f" (at {outcome.place})" if outcome.place else "")
    return {"decoded": steps, "raised": ended, "start": request.start}


def in_full(build: Build, request: Request) -> Decoded:
    """Decode a request, and return every score of every step."""
    steps: list[tuple[Scored, ...]] = []
    asked: Sequence[Row] = [(tuple(prompt), ()) for prompt in request.prompts]

    def noting(rows: Sequence[Row], scores: Any) -> Any:
        nonlocal asked
        asked = rows
        return apply(rows, scores)

    subject = build()
    try:
        apply = applying(processors_for(subject, request), request.convention)
        for rows in loop(request, noting):
            pairs = zip(rows, model(request, asked), strict=True)
            steps.append(
                tuple(
                    replace(r, scores=r.scores.copy(), changed=bool((r.scores != p).any())) for r, p in pairs
                )
            )
    except Exception as error:
        return Decoded(
            tuple(steps), outcome_of(Raised(error)), tuple(Scored(*row, None, "") for row in asked)
        )
    return Decoded(tuple(steps))


def serve(subject: Any, request: Request) -> int:
    """Decode a request, and return how many steps it took. An error just ends the request."""
    steps = 0
    with suppress(Exception):
        apply = applying(processors_for(subject, request), request.convention)
        for _ in loop(request, apply):
            steps += 1
    return steps


def by_way(subject: Any, request: Request, way: Way) -> Apply:
    """Return an `Apply` that uses no processor, calls it directly, or calls it through `CpuOffload`."""
    if way == "unguided":
        return lambda _, scores: scores
    processors = processors_for(subject, request)
    if way == "direct":
        return applying(processors, request.convention)
    from tokstress.offload import CpuOffload

    if request.convention == "batch":
        return applying([CpuOffload(each) for each in processors], "batch")
    lists = [each if isinstance(each, list | tuple) else [each] for each in processors]
    offload = CpuOffload.per_row(lists, prompt_lengths=map(len, request.prompts))
    return lambda rows, scores: offload([[*prompt, *generated] for prompt, generated in rows], scores)
