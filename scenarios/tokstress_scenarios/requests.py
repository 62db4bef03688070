"""These scenarios run the functions of the user's file of requests."""

from collections.abc import Iterator

from tokstress.scenarios import Explore, Plan, Subject, scenario


@scenario("requests.repeat")
def repeat(service: Subject) -> Iterator[Plan]:
    """Requests follow one another, often with some of the same arguments, and some of them are refused.

    State that a request leaves behind can change the next request's answer.
    Cure: the finding names the state.
    """
    calls = tuple(service.requests.everything)
    for seed in service.rounds():
        yield Explore(calls, "repeated", seed)


@scenario("requests.overlap")
def overlap(service: Subject) -> Iterator[Plan]:
    """A request stops at a line, a yield or an await while others run, and their timed waits run out.

    Threads, asyncio tasks and the threads that they hand work to are in one schedule.
    Cure: keep a request's state in a local variable, or in an object that is made for each request.
    """
    calls = tuple(service.requests.everything)
    for seed in service.rounds():
        yield Explore(calls, "overlapped", seed)


@scenario("requests.cancel")
def cancel(service: Subject) -> Iterator[Plan]:
    """A task is cancelled, a stream is abandoned or a call is interrupted, as when a client hangs up.

    The request that is cut short may fail, but no other request may. Cure: restore and release in `finally`.
    """
    calls = tuple(service.requests.requests)
    for seed in service.rounds():
        yield Explore(calls, "cut-short", seed)
