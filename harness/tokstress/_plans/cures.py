"""This module has the cures that several plans prescribe, whatever the kind of subject."""

from dataclasses import replace

from tokstress._core.cures import Cure, Guard

MAKE_THREAD_SAFE = Cure(guard=Guard())


def or_use_ours(advice: str) -> Cure:
    """Return the cure for a fault in a wrapper's own design: follow the advice, or replace the wrapper.

    Putting our wrapper around the faulty one would not help.
    """
    return Cure(f"{advice}\nor use ours in place of the wrapper:", Guard())


def own_state(state: str) -> Cure:
    return Cure(f"keep {state} in a local variable, or hold one lock from the write to its last use")


def across_an_await(state: str) -> Cure:
    return Cure(f"any await can let another task overwrite {state}; keep it in a local variable")


def left_over(state: str) -> Cure:
    return Cure(
        f"no lock can cure this: do not let {state} outlive a call, even one that raises,\n"
        "and key any cache by every argument, whole and as it was given"
    )


def getter_that_sets(state: str) -> Cure:
    return Cure(
        f"it reads like a getter, and sets {state}; let the flag last for one call only. If the method is\n"
        "not yours, call it on a copy, or in `with tokstress.wrappers.lease(tok) as own:` of a pool"
    )


LEASE = Cure("no per-call lock can cure this; set and call inside a lease:", Guard(), lease="tok")
THROUGH_A_WRAPPER = Cure("the wrapper lets these two calls reach one tokenizer; give it a safe one:", Guard())
UNSEEN_STATE = Cure(
    "no write was seen, so they may share an array, a buffer or a native object;\n"
    "give each call its own, or hold one lock around its use. If it is the tokenizer:",
    Guard(),
)
TIMED_OUT = Cure("when a wait for the lock runs out, raise; never go on without the lock")
SHARED_FILE = Cure(
    "write to a new file beside it, with a name of its own, and then os.replace() that into place"
)
NO_OVERLAP_NEEDED = or_use_ours(
    "the calls need not even overlap; tie no state to a thread, and return no buffer;"
)
ALREADY_BORROWED = Cure(
    "one call changed the backend's settings while another was inside it. A retry or a newer\n"
    "tokenizers ends the error, but leaves the race for those settings:",
    Guard(),
)
BETWEEN_PROCESSES = Cure(
    "give each process its own copy of what they share, such as a file, or lock it across them"
)
AFTER_A_FORK = Cure(
    "a fork has only the thread that forked; make locks, threads and executors anew in the child,\n"
    "with os.register_at_fork(after_in_child=...); or start workers with spawn.\n"
    "If it is the tokenizer that hangs:",
    Guard(),
    can_opt_out=True,
)
HANG_ALONE = Cure("this needs no threads: the call must return or raise, and the stack shows where it stays")
BREAKDOWNS = {
    "hang": Cure(
        "take locks in one order, and free them in `finally`; the stacks show who waits where.\n"
        "If one is inside a tokenizer component written in Python:",
        Guard(),
    ),
    "crash": Cure("the call must raise instead of ending the process; if it takes threads to show:", Guard()),
    "unbounded-growth": Cure(
        "bound what the call keeps or allocates; if it needs this much, raise --max-memory"
    ),
    "exception": Cure("let the factory be called in several processes at once, as a server's workers will"),
}
"""The cure for each value of `Breakdown.kind`."""
_OUTSIDE_THE_POOL = Cure(
    "it is pooled already, and a pool does not guard what is on a class, in a\n"
    "module, in a file or in a thread; give each call its own, or guard it where it is used"
)


def adapt_to_pooled_subject(cure: Cure) -> Cure:
    """Adapt a cure to a subject that has been through `make_thread_safe` already."""
    if cure.guard is None:
        return cure
    return replace(cure, guard=None) if cure.lease else _OUTSIDE_THE_POOL
