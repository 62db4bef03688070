"""A wrapper that copies its tokenizer must not keep copies without bound."""

from collections.abc import Iterator

from tokstress.scenarios import Crowd, Plan, Subject, scenario


@scenario("memory.burst")
def burst(tok: Subject) -> Iterator[Plan]:
    """Ever more threads are inside the subject at once, and then they all end.

    A pool that copies whenever it is empty keeps as many copies as its worst moment needed.
    Cure: bound it, as make_thread_safe(tok) does.
    """
    yield Crowd(tok.encoding("rain" if tok.has_weights else tok.text), together=True)


@scenario("memory.thread-churn")
def thread_churn(tok: Subject) -> Iterator[Plan]:
    """Threads come and go one after another, and each makes one call.

    A copy for each thread must go when its thread does. Cure: make_thread_safe(tok, "thread-local").
    """
    yield Crowd(tok.encoding("rain" if tok.has_weights else tok.text), together=False)
