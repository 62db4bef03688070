"""The baton lets one thread at a time run the subject's code, so that a schedule always runs the same way."""

import threading
from _thread import allocate_lock
from collections import Counter

from tokstress._tracing.idleness import Signal

_PASSES_IN_A_ROW = 16
"""How many times a thread may get the baton before a less favoured thread that waits gets its turn."""


class Baton:
    """A thread that wants to run the subject's code waits here until the runner gives it the baton.

    `_mutex` guards `_holder` and `_waiting`.
    """

    def __init__(self, changed: Signal, *, in_use: bool) -> None:
        self.in_use = in_use
        self.jobs: dict[int, int] = {}
        """Maps each worker thread of a pool to the sequence number of the job that it is running."""
        self._changed = changed
        self._holder: int | None = None
        self._waiting: dict[int, Signal] = {}
        self._mutex = allocate_lock()

    @property
    def is_wanted(self) -> bool:
        """Whether any thread is waiting for the baton."""
        return bool(self._waiting)

    @property
    def is_held_here(self) -> bool:
        """Whether the calling thread may run: it holds the baton, or the baton is not in use."""
        return not self.in_use or self._holder == threading.get_ident()

    def take(self) -> None:
        """Block until the calling thread holds the baton."""
        if self.is_held_here:
            return
        with self._mutex:
            if self.is_held_here:
                return
            self._waiting[threading.get_ident()] = given = Signal()
        self._changed.send()
        given.wait()

    def drop(self) -> None:
        """Release the baton, if the calling thread holds it."""
        if self._holder is None:
            return
        with self._mutex:
            if self._holder == threading.get_ident():
                self._holder = None

    def give(self, thread: int | None) -> None:
        """Make `thread` the holder, and wake it if it is waiting. With None, no thread holds the baton."""
        if not self.in_use:
            return
        with self._mutex:
            self._holder = thread
            if thread in self._waiting:
                self._waiting.pop(thread).send()

    def pass_on(self, first_choice: int | None, times_held: Counter[int]) -> bool:
        """Give the baton to a thread that is waiting for it. Return False if no thread is.

        `times_held` counts how often each thread has had the baton, so that threads which poll a lock cannot
        starve the lock's holder. To be repeatable, the choice must not depend on which thread asked first, or
        on which worker of a pool took which job.
        """
        if not (waiting := list(self._waiting)):
            return False
        ages = {each.ident: age for age, each in enumerate(threading.enumerate())}

        def rank(thread: int) -> tuple[int, bool, int, int]:
            rounds = times_held[thread] // _PASSES_IN_A_ROW
            return rounds, thread != first_choice, self.jobs.get(thread, 0), ages.get(thread, len(ages))

        chosen = min(waiting, key=rank)
        times_held[chosen] += 1
        self.give(chosen)
        return True

    def put_away(self) -> None:
        """Stop using the baton: wake every waiting thread, and let all threads run freely from now on."""
        with self._mutex:
            self.in_use = False
            while self._waiting:
                self._waiting.popitem()[1].send()
