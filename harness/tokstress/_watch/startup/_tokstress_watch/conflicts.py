"""Finds calls that need different settings on one tokenizer, and tests whether anything keeps them apart.

The method is TSVD's (Li et al., SOSP 2019). After two such calls have come close in time, we pause the next
one just before it enters the tokenizer. If the other call comes in during the pause, the race is real.
If the other call waits until ours has ended, three times running, we take it that a lock orders them.
"""

from __future__ import annotations

import atexit
import os
import random
import sys
from collections import Counter
from itertools import count
from typing import Any

from . import allocate_lock, get_ident, monotonic, note, order, setting, sleep, stacks
from .order import Caller, Job, Permit

Options = tuple[Any, ...]
"""A call's truncation, padding and handling of special tokens. Empty if it depends on none of them."""
Change = tuple[str, int]
"""The name of the state that a call writes, and the id of the object that has it, or 0 for the backend."""

CALL_STATES = ("backend.truncation", "backend.padding", "backend.encode_special_tokens")
"""The names of the states that `Options` sets, in the same order."""

_flags = setting.partition(os.sep)[0]
_IS_PASSIVE, _KEEPS_TEXT = "passive:" in _flags, "text:" in _flags

# Times are in seconds.
_PAUSE_BUDGET = 1.9
_PAUSE_BUDGET_OF_A_PAIR = 1.3
_PAUSE_RANGE = 0.04, 0.16
"""Each pause is drawn from this range, so that evenly paced requests cannot fall into step with it."""
_NEAR_MISS = 2.0
"""Two conflicting calls that come this close are worth a pause."""
_JUST_AFTER = 0.01
"""A call that begins this soon after another ends may have been waiting for it."""
_LONG_FOR_A_LOOP = 0.025

_WAITS_THAT_SHOW_A_LOCK = 3
_PAUSES_FOR_A_GUARDED_PAIR = 2
_LOCK_SAMPLES = 50
"""For this many calls from one line, we look again at which locks are held."""
_RELOADS = 5
_MOST_CALLS, _MOST_PAIRS = 64, 2000
_MOST_OPTIONS, _MOST_THREADS = 8, 100

_lock = allocate_lock()
"""It guards every tokenizer's `calls`, the pairs and the totals. No code of the program's runs under it."""
_pairs: dict[object, _Pair] = {}
_reported: set[object] = set()
_dropped: Counter[stacks.Line] = Counter()
"""For each line that makes tokenizers, how many were used and then freed."""
_uses: dict[stacks.Line, _Use] = {}
_inside: set[Call] = set()
"""The calls that are under way."""
_random = random.Random(os.urandom(8))
_paused, _calls, _overlaps, _serials = 0.0, 0, 0, count(1)
_generation, _forked_at = 0, ("?", 0, "?")
"""How many forks led to this process, and the line of the last one."""
_inside_at_fork: set[Call] = set()
"""The calls that other threads were making when this process was forked. They will never end here."""


class Tracked:
    """Our record of one backend, or of a tokenizer that has none. It does not keep that object alive."""

    def __init__(self, *, is_new: bool = False) -> None:
        """`is_new` says that the object is being made right now, so the stack shows by whom."""
        frame, caller = sys._getframe(1), order.current_caller()
        self.line = line_of(frame, caller)
        self.made: dict[str, Any] = {"line": self.line, "variable": "", "maker": "", "is_new": is_new}
        """What each note says about the tokenizer."""
        if is_new:
            self.made |= stacks.origin(frame, self.line)
        self.made_on = caller.number
        self.is_replica = self.made["is_replica"] = stacks.is_in_a_cure(frame)
        self.is_thread_local: bool | None = None
        self.threads: set[int] = set()
        self.calls: dict[object, Call] = {}
        self.values: dict[Change, object] = {}
        """The last value written to each state. To write the same value again is no change."""
        self.set_for_a_call: set[str] = set()
        """The states that some caller has set and then relied on in a call of its own."""
        self.first_options: Options = ()
        self.is_contested = False
        """It has been changed while in use, or called with two different sets of options."""
        self.is_used = False
        self.was_compiled = False
        """This is only ever true of a `Tokenizer` of tokenizers 1.0."""
        self.generation = _generation

    def __del__(self) -> None:
        if self.is_used and not self.is_replica and _dropped is not None and len(_dropped) < _MOST_PAIRS:
            _dropped[self.line] += 1


class Call:
    """One record for all the calls that a thread makes from one line with one set of options.

    Its times and counts are those of the latest such call.
    """

    def __init__(
        self, tracked: Tracked, tokenizer: Any, line: stacks.Line, options: Options, change: Change | None
    ):
        frame, caller = sys._getframe(1), order.current_caller()
        self.line, self.options, self.change, self.owner = line, options, change, id(tokenizer)
        self.thread, self.is_main, self.job = caller.number, order.is_main_thread(), caller.job
        self.made = tracked.made
        self.is_cured = stacks.is_in_a_cure(frame)
        threading = sys.modules.get("threading")
        self.description: dict[str, Any] = {
            "line": line,
            "application": stacks.applications_line(frame),
            "stack": stacks.lines(frame),
            "thread": threading.current_thread().name if threading else "",
            "thread_number": caller.number + 1,
            "wants": options,
            "change": change and change[0],
            "holder": stacks.holder(frame, tokenizer),
            "is_bare": not hasattr(type(tokenizer), "pad"),
            "is_cured": self.is_cured,
        }
        self.locks, self.lock_samples = _locks_held(frame, caller), 0
        self.serial = 0
        """Its place among all the calls of the process."""
        self.count = 0
        """Its place among the calls of its thread."""
        self.started = self.ended = self.paused = 0.0
        self.other_tasks: frozenset[int] = frozenset()
        """The other tasks that its event loop had when its pause ended."""
        self.idle_threads: frozenset[int] = frozenset()
        """The threads that were in no code of the user's when its pause ended."""
        self.is_in_users_code = stacks.users_line(frame) is not None
        self.text: Any = None
        if not change and "name" not in tracked.made:
            tracked.made["name"] = str(vars(tokenizer).get("name_or_path", ""))
            tracked.made["class"] = type(tokenizer).__name__


class _Pair:
    """What the pauses have shown so far about two lines whose calls conflict."""

    def __init__(self) -> None:
        self.seconds_paused = 0.0
        self.pauses = 0
        self.waits = 0
        """How often one call waited for the other, which we had paused."""
        self.has_met = False

    def is_settled(self, *, is_guarded: bool) -> bool:
        """Whether another pause would teach us nothing, or this pair has had its share of them."""
        return (
            self.has_met
            or self.waits >= _WAITS_THAT_SHOW_A_LOCK
            or self.seconds_paused > _PAUSE_BUDGET_OF_A_PAIR
            or (is_guarded and self.pauses >= _PAUSES_FOR_A_GUARDED_PAIR)
        )


class _Use:
    """How the tokenizers that one line made were used. A report shows this as the evidence for a pass."""

    def __init__(self, made: dict[str, Any]) -> None:
        self.made, self.tokenizers, self.threads, self.is_cured = made, 0, 0, True
        self.options: list[Options] = []


def line_of(frame: Any, caller: Caller) -> stacks.Line:
    """The line at which a call is reported."""
    return stacks.users_line(frame) or caller.handed_at or stacks.innermost_line(frame)


def _locks_held(frame: Any, caller: Caller) -> frozenset[object]:
    return frozenset((*stacks.held_locks(frame), *caller.permits()))


def _are_cured(tracked: Tracked, one: Call, other: Call) -> bool:
    """Whether one of our cures makes both calls safe."""
    if one.change and one.change == other.change and one.change[0] in tracked.set_for_a_call:
        return False  # a cure keeps calls apart, but cannot keep a setting in place until its caller's call
    return tracked.is_replica or (one.is_cured and other.is_cured)


def _hold_one_lock(one: Call, other: Call) -> bool:
    return any(not isinstance(each, Permit) or each.is_exclusive for each in one.locks & other.locks)


def _conflicting_states(one: Call, other: Call) -> list[str]:
    for change in filter(None, (one.change, other.change)):
        if not change[1] or one.owner == other.owner:
            return [change[0]]
    return [state for state, a, b in zip(CALL_STATES, one.options, other.options) if a != b]  # noqa: B905


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0


def begin(
    tracked: Tracked, tokenizer: Any, options: Options, change: Change | None, text: Any, caller: Caller
) -> Call:
    """Record that a call is entering the tokenizer, and pause it if that may bring out a race."""
    global _calls
    frame = sys._getframe(2)
    line = stacks.users_line(frame) or line_of(frame, caller)
    # One line may set another value for each request, and then those assignments conflict with each other.
    value = tracked.values.get(change) if change and change[0] in tracked.set_for_a_call else None
    key = line, options, change, value, caller.number, id(tokenizer)
    if (call := tracked.calls.get(key)) is None:
        call = Call(tracked, tokenizer, line, options, change)
    elif not tracked.is_contested and tracked.generation == _generation and not _KEEPS_TEXT:
        # Most calls take this path, which needs no lock. The first conflicting call sets `is_contested` and
        # then reads `_inside`. This one writes `_inside` and then reads the flag. So one sees the other.
        call.started, call.job = monotonic(), caller.job
        call.count = caller.calls = caller.calls + 1
        _inside.add(call)
        if not tracked.is_contested:
            call.serial = _calls = next(_serials)
            if _calls & (_calls - 1) == 0:  # `_is_power_of_two`, without the cost of a call
                tell_totals()
            return call
    elif tracked.is_contested and call.lock_samples < _LOCK_SAMPLES:
        call.locks = _locks_held(frame, caller)
        call.lock_samples += 1
    if _KEEPS_TEXT:
        call.text = repr(text)[:200]
    if tracked.generation != _generation:
        _reset_after_fork(tracked, call)
    pause = 0.0
    with _lock:
        previous_serial = call.serial
        call.serial = _calls = next(_serials)
        call.count = caller.calls = caller.calls + 1
        call.started, call.job = monotonic(), caller.job
        if key not in tracked.calls:
            _add_call(tracked, key, call)
        if tracked.is_contested:
            stays_with_its_maker = tracked.threads == {tracked.made_on}
            if tracked.is_thread_local is None and caller.job.pool_can_grow and stays_with_its_maker:
                tracked.is_thread_local = stacks.is_in_a_thread_local(tokenizer)
            pause = _compare_with_recent_calls(tracked, call, previous_serial, caller)
        _inside.add(call)
        if _is_power_of_two(_calls):
            tell_totals()
    if pause and call.is_cured and change and change[0] in tracked.set_for_a_call:
        # This thread holds the cure's guard here, so nobody could replace the setting during a pause.
        caller.owed_pause, pause = pause, 0.0
    call.paused = pause
    if pause:
        sleep(pause)
        call.other_tasks = _other_tasks(call.job)
        frames = sys._current_frames()
        call.idle_threads = frozenset(ident for ident, top in frames.items() if not stacks.users_line(top))
    return call


def _other_tasks(job: Job) -> frozenset[int]:
    loop = job.loop and job.loop()
    return frozenset(map(id, sys.modules["asyncio"].all_tasks(loop) if loop else ())) - {job.task}


def _record_use(tracked: Tracked, call: Call) -> None:
    """Add a call to the evidence. Anything new is written down at once, since the process may be killed."""
    if tracked.line not in _uses and len(_uses) >= _MOST_PAIRS:
        return
    use = _uses.setdefault(tracked.line, _Use(tracked.made))
    before = use.threads, len(use.options), use.is_cured, min(use.tokenizers, 2)
    if not tracked.threads:
        use.tokenizers += 1
    if len(tracked.threads) < _MOST_THREADS:
        tracked.threads.add(call.thread)
    use.threads = max(use.threads, len(tracked.threads))
    use.is_cured &= call.is_cured or tracked.is_replica
    if call.options and call.options not in use.options and len(use.options) < _MOST_OPTIONS:
        use.options.append(call.options)
    if before != (use.threads, len(use.options), use.is_cured, min(use.tokenizers, 2)):
        tell_totals()


def _add_call(tracked: Tracked, key: object, call: Call) -> None:
    _record_use(tracked, call)
    tracked.is_used = True
    tracked.first_options = tracked.first_options or call.options
    if call.change or call.options not in ((), tracked.first_options):
        tracked.is_contested = True
    if len(tracked.calls) >= _MOST_CALLS:
        oldest = min(tracked.calls, key=lambda k: (tracked.calls[k] in _inside, tracked.calls[k].serial))
        del tracked.calls[oldest]
    tracked.calls[key] = call
    if _dropped[tracked.line] >= _RELOADS:
        _report("reloaded", call, key=tracked.line)


def _compare_with_recent_calls(tracked: Tracked, call: Call, since: int, caller: Caller) -> float:
    """Report the conflicts of a call, and return the seconds for which to pause it.

    It is compared with the calls that are under way, and those whose serial number is above `since`.
    """
    global _paused, _overlaps
    pause = 0.0
    for other in tracked.calls.values():
        is_inside = other in _inside
        if other is call or not (is_inside or other.serial > since):
            continue
        if not (states := _conflicting_states(call, other)):
            continue
        key = tracked.line, frozenset((call.line, other.line)), *states
        pair = _pairs.setdefault(key, _Pair()) if key in _pairs or len(_pairs) < _MOST_PAIRS else _Pair()
        is_guarded = _hold_one_lock(call, other) or _are_cured(tracked, call, other)
        if is_inside:
            pair.has_met = True
            _overlaps += 1
            _report("met", other, call, key)
        elif other.thread != call.thread or _shared_a_worker_by_chance(tracked, other, call):
            if not is_guarded and not caller.comes_after(other.thread, other.count):
                is_own, one_worker = tracked.threads == {tracked.made_on}, other.thread == call.thread
                _report("apart", other, call, (key, is_own), one_worker=one_worker, is_own=is_own)
            if other.paused and _was_waiting_for(call, other):
                other.paused = 0.0
                pair.waits += 1
                if pair.waits >= _WAITS_THAT_SHOW_A_LOCK:
                    _report("ordered", other, call, key)
        if pause or _IS_PASSIVE or _paused >= _PAUSE_BUDGET or pair.is_settled(is_guarded=is_guarded):
            continue
        # Calls on one worker of a pool are paused too: it may have had both only because none overlapped.
        if call.started - other.ended < _NEAR_MISS and not (call.is_main and other.is_main):
            pause = min(_random.uniform(*_PAUSE_RANGE), _PAUSE_BUDGET - _paused)
            _paused += pause
            pair.seconds_paused += pause
            pair.pauses += 1
    return pause


def _shared_a_worker_by_chance(tracked: Tracked, one: Call, other: Call) -> bool:
    """Whether two jobs ran on one thread of a pool that would have started another had they come together."""
    can_grow = one.job.pool_can_grow and other.job.pool_can_grow
    return can_grow and one.job is not other.job and not tracked.is_thread_local


def _was_waiting_for(call: Call, paused: Call) -> bool:
    """Whether `call` began just as `paused` ended, for a job or task that already existed.

    A job that arrived only then is no sign of a lock: its client may have waited for the last answer.
    """
    was_idle = call.is_in_users_code and get_ident() in paused.idle_threads
    was_at_work = call.job.began < paused.ended and not was_idle
    existed = was_at_work or call.job.task in paused.other_tasks
    return existed and call.started - paused.ended < _JUST_AFTER


def end(call: Call) -> None:
    call.ended = now = monotonic()
    _inside.discard(call)
    if (seconds := now - call.started - call.paused) > _LONG_FOR_A_LOOP and order.running_loop():
        _report("stalled", call, key=call.line, seconds=round(seconds, 3))


def report_overwrite(ours: Call, theirs: Call) -> None:
    with _lock:
        _report("overwritten", ours, theirs, key=(ours.line, theirs.line))


def report_borrow_error(tracked: Tracked, call: Call) -> None:
    """Report that the backend raised "Already borrowed", with the call that most likely caused it."""
    with _lock:
        others = [each for each in tracked.calls.values() if each.thread != call.thread]
        _report("borrowed", call, max(others, key=lambda each: (each in _inside, each.ended), default=None))


def _report(event: str, one: Call, other: Call | None = None, key: object = None, **fields: object) -> None:
    """Write a note about one or two calls, unless this event has been reported for this key."""
    key = event, key or (one.made["line"], one.line)
    if key in _reported:
        return
    if len(_reported) >= 4 * _MOST_PAIRS:
        _report_overflow()
        return
    _reported.add(key)
    calls = [{**each.description, "text": each.text} for each in (one, other) if each]
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    states = _conflicting_states(one, other) if other else []
    note(event, made={**one.made}, calls=calls, states=states, test=test, **fields)


def _report_overflow() -> None:
    if "overflow" not in _reported:
        _reported.add("overflow")
        note("broken", error="the program has more conflicting lines than can be followed")


def tell_totals() -> None:
    """Write down this process's counts and evidence so far. Each such note replaces the one before."""
    if _calls:
        uses = [vars(each) for each in list(_uses.values())]
        paused = round(_paused, 3)
        note("totals", process=os.getpid(), count=_calls, overlaps=_overlaps, paused=paused, uses=uses)


def _may_hold_a_native_lock(call: Call) -> bool:
    """Nobody would release such a lock in a forked child. An immutable tokenizer works there all the same."""
    return not call.made.get("is_immutable")


def _before_fork() -> None:
    global _forked_at
    caller = order.current_caller()
    _forked_at = line_of(sys._getframe(), caller)
    for call in list(_inside):
        # Our cures start afresh in the child.
        if call.thread != caller.number and not call.is_cured and _may_hold_a_native_lock(call):
            _report("fork", call, key=_forked_at, at=_forked_at)


def _after_fork_in_child() -> None:
    global _lock, _paused, _calls, _overlaps, _serials, _generation
    _lock = allocate_lock()
    _paused, _calls, _overlaps, _serials = 0.0, 0, 0, count(1)
    _generation += 1
    of_other_threads = (each for each in _inside if each.thread != order.current_caller().number)
    _inside_at_fork.update(filter(_may_hold_a_native_lock, of_other_threads))
    _inside.clear()
    _uses.clear()


def _reset_after_fork(tracked: Tracked, call: Call) -> None:
    """On a tokenizer's first call in a forked child, report the calls that the fork cut off."""
    for other in _inside_at_fork.intersection(tracked.calls.values()):
        _report("forked", other, call, at=_forked_at)
    tracked.calls, tracked.threads, tracked.generation = {}, set(), _generation


def _at_exit() -> None:
    tell_totals()
    note("exiting", process=os.getpid())  # Python now unmaps the marker, so this process would seem unwatched


atexit.register(_at_exit)
os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
