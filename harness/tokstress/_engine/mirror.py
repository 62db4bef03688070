"""Takes the steps of a `Mirror` on a subject, or on the tokenizer that it wraps."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tokstress._data.audits import Step
from tokstress._data.calls import Call
from tokstress._data.history import Mirrored
from tokstress._engine import holding, pulse
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.idleness import comes_true
from tokstress._engine.invoke import perform, tokenizer_of
from tokstress._engine.outcomes import outcome_of
from tokstress._engine.state import is_tokenizer_class
from tokstress._engine.wrapped import wrapped_by

_QUIET = 0.004
"""Taking a slow call for a waiting one only makes a step less crowded, so this can be short."""
_LONGEST = 0.5
_CROWD = 2


def on_subject(build: Build, emit: Emit, steps: Sequence[Step], filler: Call) -> None:
    holding.catch_new_threads()
    subject = tokenizer_of(build())
    wraps = wrapped_by(subject) is not None
    threads: dict[int, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))
    outcomes, overlaps = [], 0
    for number, step in enumerate(steps):
        pulse.mark(number)
        with holding.crowd(subject, filler, _CROWD * step.crowded, _QUIET, _LONGEST) as inside:
            running = threads[step.thread].submit(perform, subject, step.call)
            if step.crowded:
                comes_true(running.done, _QUIET, _LONGEST)
        overlaps += bool(inside)
        outcomes.append(outcome_of(running.result()))
    emit(Mirrored(tuple(outcomes), overlaps, wraps, is_tokenizer_class(subject.__class__)))


def on_wrapped(build: Build, emit: Emit, calls: Sequence[Call]) -> None:
    """A subject that wraps nothing stands for itself, used from one thread."""
    subject = tokenizer_of(build())
    inner = wrapped_by(subject)
    tokenizer = subject if inner is None else inner
    emit(Mirrored(tuple(outcome_of(perform(tokenizer, call)) for call in calls)))
