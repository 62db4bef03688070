"""These scenarios make generated calls from real threads, processes and asyncio tasks."""

import random
from collections.abc import Iterator
from dataclasses import replace

from tokstress.scenarios import Call, Plan, Serial, Stress, Subject, scenario
from tokstress_scenarios.by_kind import material_for


def _mix(tok: Subject, seed: int) -> tuple[Call, ...]:
    return material_for(tok).stress_calls(seed)


def _failing(call: Call) -> Call:
    """Return the call with a number in place of its text, so that it raises after its options take effect."""
    options = {name: 7 if name.startswith("text") else value for name, value in call.options.items()}
    return replace(call, args=(7, *call.args[1:]) if call.args else (), options=options, may_raise=True)


@scenario("stress.sequence")
def sequence(tok: Subject) -> Iterator[Plan]:
    """Calls follow one another with no threads, some of them raising.

    A result that depends on earlier calls is wrong for somebody, and no lock can help.
    Cure: leave nothing behind, even after an error, and key caches by every argument.
    """
    for seed in tok.rounds():
        generated = tok.generated(seed)
        short = [call for call in dict.fromkeys(_mix(tok, seed)) if len(call.key) < 2000]
        rng = random.Random(seed)
        # A later call may wipe what an earlier one left, so each call is followed directly by each plain one.
        plain = list({call.method: call for call in reversed(tok.calls())}.values())
        pairs = [(first, then) for first in short for then in plain]
        rng.shuffle(pairs)
        failing = [_failing(call) for call in tok.calls() if call.method == plain[-1].method]
        pairs[:0] = [(first, then) for first in failing for then in plain]
        yield Serial((*generated, *tok.calls(), *(call for pair in pairs for call in pair)))
        # A cache shows only on a miss, so the calls also meet a new subject in the other order.
        yield Serial((*reversed(tok.calls()), *rng.choices(short, k=1000)))


@scenario("stress.threads")
def threads(tok: Subject) -> Iterator[Plan]:
    """Eight threads share one subject.

    This finds what pausing at lines of Python cannot: overlap inside native code, and deadlocks.
    Cure: make_thread_safe(tok).
    """
    for seed in tok.rounds():
        yield Stress("threads", _mix(tok, seed), workers=8, calls_each=300, seed=seed)


@scenario("stress.asyncio")
def tasks(tok: Subject) -> Iterator[Plan]:
    """Sixteen asyncio tasks share one subject, awaiting its coroutines or calling it through to_thread.

    The tasks share one event loop, but their work can run on several threads. Cure: make_thread_safe(tok).
    """
    for seed in tok.rounds():
        yield Stress("asyncio", _mix(tok, seed), workers=16, calls_each=75, seed=seed)


@scenario("stress.processes")
def processes(tok: Subject) -> Iterator[Plan]:
    """Two processes make calls at once, each on a subject that it has built itself.

    They can still collide through a file or shared memory. Cure: give each process its own.
    """
    for seed in tok.rounds():
        yield Stress("processes", _mix(tok, seed), workers=2, calls_each=600, seed=seed)


@scenario("stress.mixed")
def mixed(tok: Subject) -> Iterator[Plan]:
    """Two processes make calls at once. In each process, threads and asyncio tasks share one subject.

    This is the shape of a real server. Cure: make_thread_safe(tok) in each process.
    """
    for seed in tok.rounds():
        yield Stress("mixed", _mix(tok, seed), workers=12, calls_each=150, seed=seed)
