"""These scenarios fork the process. A forked child has the subject's memory, but none of its threads."""

from collections.abc import Iterator

from tokstress.scenarios import Fork, Plan, Subject, scenario
from tokstress_scenarios.by_kind import material_for


@scenario("fork.after-use")
def after_use(tok: Subject) -> Iterator[Plan]:
    """The subject is used and then the process forks, as when a server warms up before starting its workers.

    The subject's own threads and executors are gone in the child, so its calls there can wait for ever.
    Cure: make them anew in os.register_at_fork(after_in_child=...).
    """
    tok.transports("fork")
    asked = material_for(tok).probes()
    yield Fork(asked.probes, asked.use)


@scenario("fork.parallel")
def parallel(tok: Subject) -> Iterator[Plan]:
    """With TOKENIZERS_PARALLELISM=true the subject encodes a batch, and then the process forks.

    The child waits for the backend's threads, which it does not have. That is an advisory, unless this
    scenario is chosen by id. Cure: leave the variable unset, or make_thread_safe(tok).
    """
    tok.transports("fork")
    batches = (call for call in tok.calls() if call.args and str(call.args[0]).startswith(f"[{tok.text!r}"))
    calls = (*list(batches)[:3], tok.encoding(tok.text))
    yield Fork(calls, calls, parallel=True)


@scenario("fork.busy")
def busy(tok: Subject) -> Iterator[Plan]:
    """The process forks while another thread's call is paused at a line, or is running in native code.

    In the child, a lock that was held stays held, and a pool never gets back the copies that were in use.
    That is an advisory, unless this scenario is chosen by id.
    Cure: make_thread_safe(tok), which starts afresh in the child.
    """
    tok.transports("fork")
    yield from material_for(tok).busy_forks()
