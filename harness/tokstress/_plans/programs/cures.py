"""This module chooses the cure for a failing program, from the turns that its shrunk schedule still has."""

from collections.abc import Sequence

from tokstress._core.calls import Outcome, is_change
from tokstress._core.cures import Cure, Guard
from tokstress._core.history import Write
from tokstress._core.programs import Run, Turn
from tokstress._core.schedules import Pause
from tokstress._plans import cures
from tokstress._plans.programs.trials import Tried

DEAD_WORKER = Cure(
    "let no error end a task or a thread that requests wait for: catch it there, and hand it to the request"
)
_DONE_FUTURE = Cure(
    "the future of a cancelled request is done already, so test `if not future.done():` before\n"
    "set_result and set_exception. And let no error end the task that serves all requests"
)
_CUT_SHORT = (
    "a request that is cut short must leave nothing behind: restore or release {state}\n"
    "in `finally` or `with`, since `except Exception` misses it"
)
_CANCELLED = (
    ".\nA thread goes on after its task is cancelled, so let that thread take and release its own lock.\n"
    "And await asyncio.shield(...) of anything that other requests wait for too"
)
_REFUSED = (
    "a request that is refused must leave nothing behind: write {state} only once\n"
    "the request has been accepted, or undo the write in `except`"
)
_STALE = Cure(
    "let the change drop all that was worked out from the old state, or make that state part of each key"
)
_HALF_CHANGED = Cure(
    "a request saw the change half made. Build the new state first, and swap it in with one assignment;\n"
    "or let requests and changes hold one lock. Store nothing after a change that was read before it"
)
_BELONGS_TO_ONE_REQUEST = (
    "{state} belongs to one request, and other requests run at each {point}.\n"
    "Keep it in a local variable, or in an object that is made for each request"
)
_BETWEEN_THREADS = (
    "two threads use {state} at once. Keep it in a local variable or in an object that is made\n"
    "for each request; or hold one lock from each write to its last use"
)
_ONE_QUEUE = Cure(
    "requests take each other's items from one queue; give each a future of its own, or match them by an id"
)
_DEADLOCK = Cure(
    "take locks in one order, hold no thread's lock across an `await` or a `yield`, and answer every waiter"
)


def _turns(tried: Tried) -> list[Turn]:
    return [turn for program in tried.programs for turn in program.schedule]


def was_cut_short(tried: Tried) -> bool:
    return any(each.action in ("cancel", "interrupt") for each in _turns(tried))


def cure_for(tried: Tried, changes: Sequence[Write], stray: Outcome | None) -> Cure:
    """Return the cure. `changes` are the suspected writes, and `stray` is any error of a background task."""
    assert isinstance(tried.run, Run)
    turns, state = _turns(tried), " and ".join(each.state for each in changes) or "what it keeps"
    if stray:
        return _DONE_FUTURE if stray.text.startswith("InvalidStateError") else DEAD_WORKER
    if any(each.action == "expire" for each in turns):
        return cures.TIMED_OUT
    if changes and all(each.state == "Queue.queue" for each in changes):
        return _ONE_QUEUE
    if was_cut_short(tried):
        points = {getattr(each.until, "kind", "line") for each in turns if each.until}
        is_a_task = any(each.action == "cancel" for each in turns) and points != {"yield"}
        if is_a_task and any(each.state.startswith("backend.") for each in changes):
            return Cure("its thread went on with the tokenizer after the task had let go of it:", Guard())
        advice = _CUT_SHORT.format(state=state if changes else "what it took")
        return Cure(advice + _CANCELLED if is_a_task else advice)
    if any(map(is_change, tried.programs[-1].calls)):
        return _HALF_CHANGED if turns else _STALE
    if not turns:
        was_refused = any(each.outcome and each.outcome.raised for each in tried.run.endings[:-1])
        return Cure(_REFUSED.format(state=state)) if was_refused else cures.left_over(state)
    if tried.kind == "hang":
        return _DEADLOCK
    stops = [each.until for each in turns if each.until]
    if any(isinstance(each, Pause) for each in stops):
        is_the_tokenizers = any(each.state.startswith(("backend.", "tokenizer.")) for each in changes)
        return cures.MAKE_THREAD_SAFE if is_the_tokenizers else Cure(_BETWEEN_THREADS.format(state=state))
    point = "yield" if all(getattr(each, "kind", "") == "yield" for each in stops) else "await"
    return Cure(_BELONGS_TO_ONE_REQUEST.format(state=state, point=point))
