"""These scenarios check that a copy of the subject, as another process gets it, answers like the original."""

from collections.abc import Iterator

from tokstress import plugins
from tokstress.scenarios import Copied, Crossing, Drift, NotApplicable, Plan, Subject, scenario
from tokstress_scenarios.by_kind import material_for


def _used_and_changed(tok: Subject, transports: tuple[str, ...]) -> Crossing:
    asked = material_for(tok).probes()
    return Crossing(transports, asked.probes, asked.use, asked.changes)


@scenario("pickle.protocols")
def protocols(tok: Subject) -> Iterator[Plan]:
    """The subject is pickled with each protocol from 2 up, and loaded in a process that never built it.

    The subject is sent fresh, after use, after changes, twice over, and while other threads are calling it.
    Locks and local classes cannot be pickled, and a __reduce__ can leave state out.
    Cure: the finding names the attribute.
    """
    transports = tok.transports("pickle")
    yield from material_for(tok).crossings(transports)


@scenario("pickle.cloudpickle")
def cloudpickle(tok: Subject) -> Iterator[Plan]:
    """The subject is pickled by cloudpickle, which sends a local class with all that its methods refer to.

    An lru_cache inside such a class breaks it. Cure: define the class at the top level of a module.
    """
    transports = tok.transports("cloudpickle")
    yield from material_for(tok).crossings(transports)


@scenario("pickle.deepcopy")
def deepcopy(tok: Subject) -> Iterator[Plan]:
    """The subject is used, changed and deep-copied, as engines do for each request or worker.

    Cure: leave locks and native state out in __getstate__, and make them anew in __setstate__.
    """
    yield _used_and_changed(tok, tok.transports("deepcopy"))


@scenario("pickle.copy")
def shallow_copy(tok: Subject) -> Iterator[Plan]:
    """A logits processor is copied with copy.copy in mid-generation, and the copy and the original go on.

    By default the copy and the original share one matcher, and both advance it. Cure: define __copy__.
    """
    if tok.logits.is_shared:
        raise NotApplicable("it serves all requests, so nobody copies it")
    yield _used_and_changed(tok, tok.transports("copy"))


@scenario("pickle.multiprocessing")
def multiprocessing(tok: Subject) -> Iterator[Plan]:
    """The subject is sent by a real Queue, Pipe and pool, and as a Process argument, under each start method.

    A queue's put() succeeds with what cannot be pickled: only a background thread logs the error, and the
    consumer waits for ever. Cure: the finding names the attribute.
    """
    yield _used_and_changed(tok, tok.transports("queue", "pipe", "process", "pool"))


@scenario("pickle.interpreter")
def interpreter(tok: Subject) -> Iterator[Plan]:
    """The subject is sent to an unrelated interpreter, which has your code but nothing loaded at run time.

    A class from a dynamically loaded module gets past spawn, and fails on a remote worker.
    Cure: install the module there, or have cloudpickle send it by value.
    """
    yield _used_and_changed(tok, tok.transports("interpreter"))


@scenario("pickle.dataloader")
def data_loader(tok: Subject) -> Iterator[Plan]:
    """A worker of torch's DataLoader uses a dataset that holds the subject, under each start method.

    What works under fork breaks when the default start method changes. Cure: the finding names the attribute.
    """
    yield _used_and_changed(tok, tok.transports("dataloader"))


def _scenario_for_plugin(transport: plugins.Transport) -> object:
    """Return a scenario that sends the subject over a transport which a plugin has added."""

    def plans(tok: Subject) -> Iterator[Plan]:
        yield _used_and_changed(tok, tok.transports(transport.name))

    plans.__doc__ = f"The subject is used, changed and sent by {transport.name}: {transport.description}."
    return scenario(f"pickle.{transport.name.replace(':', '-')}")(plans)


ADDED = [*map(_scenario_for_plugin, plugins.transports())]


def _scenario_for_library(library: str, how: str) -> object:
    """Return a scenario that sends the subject through a library, such as joblib or Ray."""

    def plans(tok: Subject) -> Iterator[Plan]:
        chosen = tok.transports(library)
        yield _used_and_changed(tok, chosen)
        if library == "datasets":
            yield from _drift(tok, library)

    plans.__doc__ = (
        f"The subject is used, changed and sent {how}.\n\nThis runs if --transport names {library}."
    )
    return scenario(f"pickle.{library}")(plans)


LIBRARIES = [
    _scenario_for_library("dill", "by dill to a new interpreter"),
    _scenario_for_library("joblib", "to a worker of joblib.Parallel"),
    _scenario_for_library(
        "datasets", "to the workers of Dataset.map. Its fingerprint must not change with use"
    ),
    _scenario_for_library("ray", "to a task, to an actor and through the object store of a local Ray"),
    _scenario_for_library("dask", "to a worker of a local Dask cluster"),
]


@scenario("pickle.thread-safety")
def thread_safety(tok: Subject) -> Iterator[Plan]:
    """Two calls are raced on a pickled copy of the subject, and on a deep copy.

    If copying a wrapper gives a bare tokenizer, the copy answers rightly only until threads share it.
    Cure: make_thread_safe(tok), whose copies are pools too.
    """
    races = material_for(tok).races_on_a_copy()
    chosen = tok.transports("pickle", "cloudpickle", "deepcopy", "dill", "joblib", "datasets", "ray", "dask")
    # Pickle's protocols and cloudpickle count as one pickler. The last is kept, since it can copy the most.
    picklers = {each.removeprefix("cloud").partition(":")[0]: each for each in chosen}
    transports = list(picklers.values())
    if tok.has_weights:  # Each copy of a model is costly.
        transports = transports[:1]
    for transport in transports:
        yield Copied(transport, races)


@scenario("pickle.drift")
def drift(tok: Subject) -> Iterator[Plan]:
    """The subject is pickled before and after use. Bytes that differ are an advisory, unless chosen by id.

    Caches keyed on the bytes miss, and the last call's truncation travels with the copy.
    Cure: make_thread_safe(tok).
    """
    yield from _drift(tok, tok.transports("pickle", "cloudpickle")[-1])


def _drift(tok: Subject, transport: str) -> Iterator[Plan]:
    yield Drift(transport, material_for(tok).calls_that_must_not_show_in_a_pickle())
