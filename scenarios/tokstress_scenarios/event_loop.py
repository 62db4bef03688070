"""These scenarios check that coroutine methods leave the event loop free, and survive cancelled tasks."""

from collections.abc import Iterator

from tokstress.scenarios import Call, Cancel, Explore, NotApplicable, Plan, Stall, Subject, scenario

_REPEATS_IN_A_LONG_TEXT = 1000
"""A synchronous call is timed on the sample text repeated this many times."""


def _encoders(tok: Subject) -> list[Call]:
    """Return the plainest call of each method that takes a text."""
    plainest = {call.method: call for call in reversed(tok.calls())}
    return [call for call in reversed(plainest.values()) if tok.text in repr(call.args)]


@scenario("asyncio.stall")
def stall(tok: Subject) -> Iterator[Plan]:
    """A coroutine's call is held inside the tokenizer, and a second follows it; the loop must go on turning.

    Tokenizing on the loop stops every other request. A synchronous subject gets no verdict, only a
    measurement. Cure: AsyncTokenizer(tok).
    """
    coroutines = [call for call in _encoders(tok) if tok.is_coroutine(call)]
    yield from map(Stall, coroutines or [tok.encoding(" ".join([tok.text] * _REPEATS_IN_A_LONG_TEXT))])


@scenario("asyncio.overlap")
def overlap(tok: Subject) -> Iterator[Plan]:
    """A coroutine stops at each await, and at the lines of its worker threads, while other tasks run.

    Other tasks can change state that is kept across an await, or that the loop shares with a thread.
    Cure: keep it in a local variable, and give the thread AsyncTokenizer(tok) or make_thread_safe(tok).
    """
    calls = [call for call in tok.calls() if tok.is_coroutine(call)]
    if not calls:
        raise NotApplicable("it has no coroutine")
    plainest = {call.method: call for call in reversed(calls)}
    firsts = [each for call in reversed(plainest.values()) for each in (call, tok.twin(call))]
    for seed in tok.rounds():
        yield Explore(tuple(dict.fromkeys([*firsts, *calls])), "overlapped", seed)


@scenario("asyncio.cancel")
def cancel(tok: Subject) -> Iterator[Plan]:
    """Tasks are cancelled while their work goes on in a thread, as when clients hang up.

    A lock that the task held is then freed too early, or a copy that it took is never given back.
    Cure: AsyncTokenizer(tok).
    """
    for plain in [call for call in _encoders(tok) if tok.is_coroutine(call)][:3] or [tok.encoding(tok.text)]:
        # Prefer to cancel a call with options, since options leave settings behind on the tokenizer.
        variants = [call for call in tok.calls() if call.method == plain.method and call.options]
        yield Cancel(next(iter(variants), tok.twin(plain)), plain)
