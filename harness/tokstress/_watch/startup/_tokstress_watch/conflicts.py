"""Finds calls that want different things of one tokenizer, and whether anything keeps them apart.

The method is TSVD's (Li et al., SOSP 2019). After a near miss, a call is held back at the tokenizer's door.
If the other comes in meanwhile, the race is real. If it keeps coming just after, something orders them.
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

Wants = tuple[Any, ...]
"""A call's truncation, padding and handling of special tokens; empty if it depends on none of them."""
Change = tuple[str, int]
"""The state that is written, and the id of the Python object that has it; 0 for the backend."""

STATES = ("backend.truncation", "backend.padding", "backend.encode_special_tokens")
_IS_PASSIVE, _KEEPS_TEXT = ("passive:" in (words := setting.partition(os.sep)[0])), "text:" in words
_ALL_PAUSES, _PAUSES_OF_A_PAIR = 1.9, 1.3
_PAUSE = 0.04, 0.16
"""Drawn anew each time, so that paced requests cannot fall into step with it."""
_NEAR, _JUST_AFTER, _LONG_FOR_A_LOOP = 2.0, 0.01, 0.025
_PROOFS = 3
_LOCKED_PAUSES = 2
_LOCK_SAMPLES = 50
_RELOADS = 5
_MOST_CALLS, _MOST_PAIRS = 64, 2000
_MOST_OPTIONS, _MOST_THREADS = 8, 100

_lock = allocate_lock()
"""Guards every tokenizer's `calls`, the pairs and the totals. No code of the program's runs under it."""
_pairs: dict[object, _Pair] = {}
_told: set[object] = set()
_dropped: Counter[stacks.Line] = Counter()
_uses: dict[stacks.Line, _Use] = {}
_inside: set[Call] = set()
_random = random.Random(os.urandom(8))
_paused, _calls, _overlaps, _serials = 0.0, 0, 0, count(1)
_generation, _forked_at = 0, ("?", 0, "?")
"""How many forks lie behind this process, and the line of the last."""
_cut_short: set[Call] = set()
"""Those that other threads were inside at a fork. They will never end here."""


class Shared:
    """What is known of one backend, or of a slow tokenizer. It holds neither, and dies with it."""

    def __init__(self, *, is_new: bool = False) -> None:
        frame, me = sys._getframe(1), order.me()
        self.line = line_of(frame, me)
        self.made: dict[str, Any] = {"line": self.line, "variable": "", "maker": "", "is_new": is_new}
        if is_new:
            self.made |= stacks.origin(frame, self.line)
        self.made_on = me.number
        self.is_replica = self.made["is_replica"] = stacks.is_in_a_cure(frame)
        self.is_thread_local: bool | None = None
        self.threads: set[int] = set()
        self.calls: dict[object, Call] = {}
        self.values: dict[Change, object] = {}
        """As they were last written: to write the same again is no change."""
        self.set_for_a_call: set[str] = set()
        """The states that a caller has set, and then counted on in a call of its own."""
        self.wants: Wants = ()
        self.is_contested = self.is_used = False
        self.was_compiled = False
        """Only a `Tokenizer` of tokenizers 1.0 ever is."""
        self.generation = _generation

    def __del__(self) -> None:
        if self.is_used and not self.is_replica and _dropped is not None and len(_dropped) < _MOST_PAIRS:
            _dropped[self.line] += 1


class Call:
    """The calls that one thread makes from one line with one set of options, as of the latest."""

    def __init__(
        self, shared: Shared, tokenizer: Any, line: stacks.Line, wants: Wants, change: Change | None
    ):
        frame, me = sys._getframe(1), order.me()
        self.line, self.wants, self.change, self.owner = line, wants, change, id(tokenizer)
        self.thread, self.is_main, self.job = me.number, order.is_main(), me.job
        self.made = shared.made
        self.is_cured = stacks.is_in_a_cure(frame)
        threading = sys.modules.get("threading")
        self.told: dict[str, Any] = {
            "line": line,
            "application": stacks.applications_line(frame),
            "stack": stacks.lines(frame),
            "thread": threading.current_thread().name if threading else "",
            "thread_number": me.number + 1,
            "wants": wants,
            "change": change and change[0],
            "holder": stacks.holder(frame, tokenizer),
            "is_bare": not hasattr(type(tokenizer), "pad"),
            "is_cured": self.is_cured,
        }
        self.locks, self.samples = _guards(frame, me), 0
        self.serial = self.count = 0
        self.started = self.ended = self.paused = 0.0
        self.tasks: frozenset[int] = frozenset()
        self.idle: frozenset[int] = frozenset()
        """As its pause ended: the other tasks of its loop, and the threads in no code of the user's."""
        self.is_in_users_code = stacks.users_line(frame) is not None
        self.text: Any = None
        if not change and "name" not in shared.made:
            shared.made["name"] = str(vars(tokenizer).get("name_or_path", ""))
            shared.made["class"] = type(tokenizer).__name__


class _Pair:
    def __init__(self) -> None:
        self.paused, self.pauses, self.proofs, self.has_met = 0.0, 0, 0, False


class _Use:
    """How the tokenizers that one line made were used: the evidence for a pass."""

    def __init__(self, made: dict[str, Any]) -> None:
        self.made, self.tokenizers, self.threads, self.is_cured = made, 0, 0, True
        self.options: list[Wants] = []


def line_of(frame: Any, me: Caller) -> stacks.Line:
    return stacks.users_line(frame) or me.handed_at or stacks.innermost_line(frame)


def _guards(frame: Any, me: Caller) -> frozenset[object]:
    return frozenset((*stacks.held_locks(frame), *me.permits()))


def _is_cured(shared: Shared, one: Call, other: Call) -> bool:
    """Our cures keep calls apart, but cannot keep a setting in place until its caller's call."""
    if one.change and one.change == other.change and one.change[0] in shared.set_for_a_call:
        return False
    return shared.is_replica or (one.is_cured and other.is_cured)


def _hold_one_lock(one: Call, other: Call) -> bool:
    return any(not isinstance(each, Permit) or each.is_a_guard for each in one.locks & other.locks)


def _conflict(one: Call, other: Call) -> list[str]:
    for change in filter(None, (one.change, other.change)):
        if not change[1] or one.owner == other.owner:
            return [change[0]]
    return [state for state, a, b in zip(STATES, one.wants, other.wants) if a != b]  # noqa: B905


def begin(shared: Shared, tokenizer: Any, wants: Wants, change: Change | None, text: Any, me: Caller) -> Call:
    global _calls
    frame = sys._getframe(2)
    line = stacks.users_line(frame) or line_of(frame, me)
    # One line may give each request its own value, and those must be set against each other.
    value = shared.values.get(change) if change and change[0] in shared.set_for_a_call else None
    key = line, wants, change, value, me.number, id(tokenizer)
    if (call := shared.calls.get(key)) is None:
        call = Call(shared, tokenizer, line, wants, change)
    elif not shared.is_contested and shared.generation == _generation and not _KEEPS_TEXT:
        # Most calls end here, with no lock. A first conflicting one sets the flag and then looks for those
        # inside, and this one goes inside and then looks at the flag: at least one sees the other.
        call.started, call.job, call.count, me.calls = monotonic(), me.job, me.calls + 1, me.calls + 1
        _inside.add(call)
        if not shared.is_contested:
            call.serial = _calls = next(_serials)
            if _calls & (_calls - 1) == 0:
                tell_totals()
            return call
    elif shared.is_contested and call.samples < _LOCK_SAMPLES:
        call.locks, call.samples = _guards(frame, me), call.samples + 1
    if _KEEPS_TEXT:
        call.text = repr(text)[:200]
    if shared.generation != _generation:
        _after_a_fork(shared, call)
    with _lock:
        me.calls, _calls, pause = me.calls + 1, next(_serials), 0.0
        before, call.serial, call.count, call.started = call.serial, _calls, me.calls, monotonic()
        call.job = me.job
        if key not in shared.calls:
            _admit(shared, key, call)
        if shared.is_contested:
            if shared.is_thread_local is None and me.job.pool_can_grow and shared.threads == {shared.made_on}:
                shared.is_thread_local = stacks.is_in_a_thread_local(tokenizer)
            pause = _meet(shared, call, before, me)
        _inside.add(call)
        if _calls & (_calls - 1) == 0:
            tell_totals()
    if pause and call.is_cured and change and change[0] in shared.set_for_a_call:
        # In here it holds the cure's guard, so nobody could replace the setting.
        me.owed_pause, pause = pause, 0.0
    call.paused = pause
    if pause:
        sleep(pause)
        call.tasks = _other_tasks(call.job)
        call.idle = frozenset(n for n, each in sys._current_frames().items() if not stacks.users_line(each))
    return call


def _other_tasks(job: Job) -> frozenset[int]:
    loop = job.loop and job.loop()
    return frozenset(map(id, sys.modules["asyncio"].all_tasks(loop) if loop else ())) - {job.task}


def _count(shared: Shared, call: Call) -> None:
    """Tells the totals whenever they have something new, since the process may be killed."""
    if shared.line not in _uses and len(_uses) >= _MOST_PAIRS:
        return
    use = _uses.setdefault(shared.line, _Use(shared.made))
    before = use.threads, len(use.options), use.is_cured, min(use.tokenizers, 2)
    use.tokenizers += not shared.threads
    if len(shared.threads) < _MOST_THREADS:
        shared.threads.add(call.thread)
    use.threads = max(use.threads, len(shared.threads))
    use.is_cured &= call.is_cured or shared.is_replica
    if call.wants and call.wants not in use.options and len(use.options) < _MOST_OPTIONS:
        use.options.append(call.wants)
    if before != (use.threads, len(use.options), use.is_cured, min(use.tokenizers, 2)):
        tell_totals()


def _admit(shared: Shared, key: object, call: Call) -> None:
    _count(shared, call)
    shared.wants, shared.is_used = shared.wants or call.wants, True
    shared.is_contested |= bool(call.change) or call.wants not in ((), shared.wants)
    if len(shared.calls) >= _MOST_CALLS:
        del shared.calls[
            min(shared.calls, key=lambda k: (shared.calls[k] in _inside, shared.calls[k].serial))
        ]
    shared.calls[key] = call
    if _dropped[shared.line] >= _RELOADS:
        _tell("reloaded", call, key=shared.line)


def _meet(shared: Shared, call: Call, before: int, me: Caller) -> float:
    """Sets a call against those since its thread's last one like it. Returns how long to pause."""
    global _paused, _overlaps
    pause = 0.0
    for other in shared.calls.values():
        is_inside = other in _inside
        if not (is_inside or other.serial > before) or other is call or not _conflict(call, other):
            continue
        key = shared.line, frozenset((call.line, other.line)), *_conflict(call, other)
        pair = _pairs.setdefault(key, _Pair()) if key in _pairs or len(_pairs) < _MOST_PAIRS else _Pair()
        is_guarded = _hold_one_lock(call, other) or _is_cured(shared, call, other)
        if is_inside:
            pair.has_met, _overlaps = True, _overlaps + 1
            _tell("met", other, call, key)
        elif other.thread != call.thread or _shared_a_worker_by_luck(shared, other, call):
            if not is_guarded and not me.comes_after(other.thread, other.count):
                is_own = shared.threads == {shared.made_on}
                _tell(
                    "apart", other, call, (key, is_own), one_worker=other.thread == call.thread, is_own=is_own
                )
            if other.paused and _was_waiting(call, other):
                other.paused, pair.proofs = 0.0, pair.proofs + 1
                if pair.proofs >= _PROOFS:
                    _tell("ordered", other, call, key)
        # A pool's worker may have had both calls only because none overlapped, so it is paused too.
        is_near = call.started - other.ended < _NEAR and not (call.is_main and other.is_main)
        is_settled = pair.has_met or pair.proofs >= _PROOFS or pair.paused > _PAUSES_OF_A_PAIR
        is_settled |= is_guarded and pair.pauses >= _LOCKED_PAUSES
        if is_near and not (pause or is_settled or _IS_PASSIVE) and _paused < _ALL_PAUSES:
            pause = min(_random.uniform(*_PAUSE), _ALL_PAUSES - _paused)
            _paused, pair.paused, pair.pauses = _paused + pause, pair.paused + pause, pair.pauses + 1
    return pause


def _shared_a_worker_by_luck(shared: Shared, one: Call, other: Call) -> bool:
    """Two jobs ran on one thread of a pool, which would have started another had they come together."""
    can_grow = one.job.pool_can_grow and other.job.pool_can_grow
    return can_grow and one.job is not other.job and not shared.is_thread_local


def _was_waiting(call: Call, held: Call) -> bool:
    """Whether `call` began just as `held` ended, for a job or task that was there before.

    A job that arrived only then shows no lock: its client may have waited for the last answer.
    """
    was_at_work = call.job.began < held.ended and not (call.is_in_users_code and get_ident() in held.idle)
    was_there = was_at_work or call.job.task in held.tasks
    return was_there and call.started - held.ended < _JUST_AFTER


def end(call: Call) -> None:
    call.ended = now = monotonic()
    _inside.discard(call)
    if (seconds := now - call.started - call.paused) > _LONG_FOR_A_LOOP and order.running_loop():
        _tell("stalled", call, key=call.line, seconds=round(seconds, 3))


def overwritten(ours: Call, theirs: Call) -> None:
    with _lock:
        _tell("overwritten", ours, theirs, key=(ours.line, theirs.line))


def borrowed(shared: Shared, call: Call) -> None:
    """The backend has raised "Already borrowed"."""
    with _lock:
        others = [each for each in shared.calls.values() if each.thread != call.thread]
        _tell("borrowed", call, max(others, key=lambda each: (each in _inside, each.ended), default=None))


def _tell(event: str, one: Call, other: Call | None = None, key: object = None, **fields: object) -> None:
    """Once for each key."""
    key = event, key or (one.made["line"], one.line)
    if key in _told:
        return None
    if len(_told) >= 4 * _MOST_PAIRS:
        return _overflow()
    _told.add(key)
    calls = [{**each.told, "text": each.text} for each in (one, other) if each]
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    states = _conflict(one, other) if other else []
    return note(event, made={**one.made}, calls=calls, states=states, test=test, **fields)


def _overflow() -> None:
    if "overflow" not in _told:
        _told.add("overflow")
        note("broken", error="the program has more conflicting lines than can be followed")


def tell_totals() -> None:
    if _calls:
        uses = [vars(each) for each in list(_uses.values())]
        paused = round(_paused, 3)
        note("totals", process=os.getpid(), count=_calls, overlaps=_overlaps, paused=paused, uses=uses)


def _holds_a_lock(call: Call) -> bool:
    """Whether the call may hold a native lock, which nobody would release in a forked child."""
    return not call.made.get("is_immutable")


def _before_a_fork() -> None:
    global _forked_at
    _forked_at = line_of(sys._getframe(), me := order.me())
    for call in list(_inside):
        if call.thread != me.number and not call.is_cured and _holds_a_lock(call):  # cures start afresh
            _tell("fork", call, key=_forked_at, at=_forked_at)


def _in_the_child() -> None:
    global _lock, _paused, _calls, _overlaps, _serials, _generation
    _serials = count(1)
    _lock, _paused, _calls, _overlaps, _generation = allocate_lock(), 0.0, 0, 0, _generation + 1
    _cut_short.update(each for each in _inside if each.thread != order.me().number and _holds_a_lock(each))
    _inside.clear()
    _uses.clear()


def _after_a_fork(shared: Shared, call: Call) -> None:
    """Its calls so far were another process's."""
    for other in _cut_short.intersection(shared.calls.values()):
        _tell("forked", other, call, at=_forked_at)
    shared.calls, shared.threads, shared.generation = {}, set(), _generation


def _at_exit() -> None:
    tell_totals()
    note("exiting", process=os.getpid())  # Python now frees the seal, and this process would seem unwatched


atexit.register(_at_exit)
os.register_at_fork(before=_before_a_fork, after_in_child=_in_the_child)
