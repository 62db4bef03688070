"""A copy in another process must answer as the original does."""

from collections.abc import Iterator
from dataclasses import replace

from tokstress import plugins
from tokstress.scenarios import Copied, Crossing, Drift, Plan, Race, Skip, Subject, scenario
from tokstress_scenarios.probes import probes_for


def _in_every_state(tok: Subject, transports: tuple[str, ...]) -> Iterator[Crossing]:
    asked = probes_for(tok)
    used = Crossing(transports, asked.probes, asked.use)
    if tok.has_requests:
        yield Crossing(transports[-1:], asked.probes)
        if asked.use:
            yield replace(used, transports=transports[-1:])
        return
    if tok.has_weights:  # each copy is hundreds of megabytes
        yield replace(used, transports=transports[-1:])
        if transports[-1] != "cloudpickle":
            yield replace(used, transports=transports[-1:], beside=asked.marking, held=True)
        return
    yield Crossing(transports, asked.first_probes)
    yield used
    if asked.changes:
        yield replace(used, changes=asked.changes)
    yield replace(used, changes=asked.changes, twice=True)
    if tok.is_logits_processor:  # it has no one place at which to hold a call
        yield replace(used, beside=asked.marking)
    else:
        yield replace(used, beside=asked.marking, held=True)
        yield replace(used, beside=asked.marking, transports=transports[-1:])


def _used_and_changed(tok: Subject, transports: tuple[str, ...]) -> Crossing:
    asked = probes_for(tok)
    return Crossing(transports, asked.probes, asked.use, asked.changes)


@scenario("pickle.protocols")
def protocols(tok: Subject) -> Iterator[Plan]:
    """It is pickled with each protocol from 2 up, and loaded in a process that never built it.

    That is done fresh, used, changed, twice over, and while other threads are calling it. Locks and local
    classes cannot be pickled, and a __reduce__ can forget things. Cure: the finding names the attribute.
    """
    yield from _in_every_state(tok, tok.transports("pickle"))


@scenario("pickle.cloudpickle")
def cloudpickle(tok: Subject) -> Iterator[Plan]:
    """The same with cloudpickle, which sends a local class by value, with all that its methods refer to.

    An lru_cache inside such a class breaks it. Cure: define the class at the top level of a module.
    """
    yield from _in_every_state(tok, tok.transports("cloudpickle"))


@scenario("pickle.deepcopy")
def deepcopy(tok: Subject) -> Iterator[Plan]:
    """It is used, changed and deep-copied, as engines do for each request or worker.

    Cure: leave locks and native state out in __getstate__, and make them anew in __setstate__.
    """
    yield _used_and_changed(tok, tok.transports("deepcopy"))


@scenario("pickle.copy")
def shallow_copy(tok: Subject) -> Iterator[Plan]:
    """A logits processor is copied with copy.copy in mid-generation, and the copy and the original go on.

    Unless it says otherwise, both move one matcher. Cure: define __copy__.
    """
    if tok.logits.is_shared:
        raise Skip("it serves all requests, so nobody copies it")
    yield _used_and_changed(tok, tok.transports("copy"))


@scenario("pickle.multiprocessing")
def multiprocessing(tok: Subject) -> Iterator[Plan]:
    """It goes through a real Queue, Pipe and pool, and as a Process argument; under each start method.

    A queue's put() succeeds with what cannot be pickled: only a background thread logs the error, and the
    consumer waits for ever. Cure: the finding names the attribute.
    """
    yield _used_and_changed(tok, tok.transports("queue", "pipe", "process", "pool"))


@scenario("pickle.interpreter")
def interpreter(tok: Subject) -> Iterator[Plan]:
    """It goes to an unrelated interpreter, which has your code but nothing that was loaded at run time.

    A class from a dynamically loaded module gets past spawn, and fails on a remote worker.
    Cure: install the module there, or have cloudpickle send it by value.
    """
    yield _used_and_changed(tok, tok.transports("interpreter"))


@scenario("pickle.dataloader")
def data_loader(tok: Subject) -> Iterator[Plan]:
    """A dataset holds it, and a worker of torch's DataLoader uses it; under each start method.

    What works under fork breaks when the default start method changes. Cure: the finding names the attribute.
    """
    yield _used_and_changed(tok, tok.transports("dataloader"))


def _over(transport: plugins.Transport) -> object:
    def plans(tok: Subject) -> Iterator[Plan]:
        yield _used_and_changed(tok, tok.transports(transport.name))

    plans.__doc__ = f"It is used, changed and sent by {transport.name}: {transport.description}."
    return scenario(f"pickle.{transport.name.replace(':', '-')}")(plans)


ADDED = [*map(_over, plugins.transports())]


def _through(library: str, how: str) -> object:
    def plans(tok: Subject) -> Iterator[Plan]:
        chosen = tok.transports(library)
        yield _used_and_changed(tok, chosen)
        if library == "datasets":
            yield from _drift(tok, library)

    plans.__doc__ = f"It is used, changed and sent {how}.\n\nThis runs if --transport names {library}."
    return scenario(f"pickle.{library}")(plans)


LIBRARIES = [
    _through("dill", "by dill to a new interpreter"),
    _through("joblib", "to a worker of joblib.Parallel"),
    _through("datasets", "to the workers of Dataset.map; and its fingerprint must not change with use"),
    _through("ray", "to a task, to an actor and through the object store of a local Ray"),
    _through("dask", "to a worker of a local Dask cluster"),
]


@scenario("pickle.thread-safety")
def thread_safety(tok: Subject) -> Iterator[Plan]:
    """The explorer runs on a pickled copy and on a deep copy.

    A wrapper that hands out its bare tokenizer when it is copied answers rightly, until threads share that.
    Cure: make_thread_safe(tok), whose copies are pools too.
    """
    if tok.has_requests:
        tok.require_tokenizer()
    asked = probes_for(tok)
    races = [Race(asked.marking, asked.plain, "wrapper-lines")]
    if not tok.is_logits_processor:  # each way through a wrapper may have lost its guard
        plainest = {call.method: call for call in reversed(tok.calls()) if tok.writes(call)}
        ways = {tok.wrapper_lines(call): call for call in plainest.values()}
        races += [Race(asked.marking, call, "writes") for call in ways.values()]
    elif not tok.logits.is_shared:
        raise Skip("it serves one request, so no threads share its copy")
    chosen = tok.transports("pickle", "cloudpickle", "deepcopy", "dill", "joblib", "datasets", "ray", "dask")
    # Of pickle's protocols and cloudpickle, the last copes with the most.
    picklers = {each.removeprefix("cloud").partition(":")[0]: each for each in chosen}
    for transport in list(picklers.values())[: 1 if tok.has_weights else None]:
        yield Copied(transport, tuple(races))


@scenario("pickle.drift")
def drift(tok: Subject) -> Iterator[Plan]:
    """It is pickled before and after use. Bytes that differ are an advisory, unless this is chosen by id.

    Caches keyed on the bytes miss, and the last call's truncation travels with the copy.
    Cure: make_thread_safe(tok).
    """
    yield from _drift(tok, tok.transports("pickle", "cloudpickle")[-1])


def _drift(tok: Subject, transport: str) -> Iterator[Plan]:
    if tok.has_requests and tok.requests.has_setup:
        raise Skip("it is sent only before its setup")
    asked = probes_for(tok)
    # What one request's own processor has seen is its state, and must travel.
    use = (asked.plain, asked.marking) if tok.is_logits_processor else asked.use
    yield Drift(transport, use)
