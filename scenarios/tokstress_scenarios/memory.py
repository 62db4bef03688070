"""These scenarios check that a wrapper which copies its tokenizer keeps a bounded number of copies."""

from collections.abc import Iterator

from tokstress.scenarios import Crowd, Plan, Subject, scenario


@scenario("memory.burst")
def burst(tok: Subject) -> Iterator[Plan]:
    """Ever more threads are inside the subject at once, and then they all end.

    A pool that copies whenever it is empty keeps as many copies as it needed at its busiest.
    Cure: bound the pool, as make_thread_safe(tok) does.
    """
    yield Crowd(tok.encoding("rain" if tok.has_weights else tok.text), together=True)


@scenario("memory.thread-churn")
def thread_churn(tok: Subject) -> Iterator[Plan]:
    """Threads come and go one after another, and each makes one call.

    A wrapper that makes a copy for each thread must free the copy when that thread ends.
    Cure: make_thread_safe(tok, "thread-local").
    """
    yield Crowd(tok.encoding("rain" if tok.has_weights else tok.text), together=False)
