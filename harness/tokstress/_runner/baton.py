"""Lets one thread at a time run the subject's code, so that a schedule runs the same way each time."""

import threading
from _thread import allocate_lock
from collections import Counter

from tokstress._tracing.idleness import Signal

_IN_A_ROW = 16


class Baton:
    """A thread that wants to run the subject's code waits here until the runner gives it the baton.

    `_mutex` guards `_holder` and `_waiting`.
    """

    def __init__(self, changed: Signal, *, in_use: bool) -> None:
        self.in_use = in_use
        self.jobs: dict[int, int] = {}
        """For each thread of a pool, the number of the job that it is at."""
        self._changed = changed
        self._holder: int | None = None
        self._waiting: dict[int, Signal] = {}
        self._mutex = allocate_lock()

    @property
    def is_wanted(self) -> bool:
        return bool(self._waiting)

    @property
    def is_held_here(self) -> bool:
        return not self.in_use or self._holder == threading.get_ident()

    def take(self) -> None:
        """Returns once this thread has the baton."""
        if self.is_held_here:
            return
        with self._mutex:
            if self.is_held_here:
                return
            self._waiting[threading.get_ident()] = given = Signal()
        self._changed.send()
        given.wait()

    def drop(self) -> None:
        if self._holder is None:
            return
        with self._mutex:
            if self._holder == threading.get_ident():
                self._holder = None

    def give(self, thread: int | None) -> None:
        if not self.in_use:
            return
        with self._mutex:
            self._holder = thread
            if thread in self._waiting:
                self._waiting.pop(thread).send()

    def pass_on(self, first_choice: int | None, had_it: Counter[int]) -> bool:
        """Give it to a thread that waits for it; False if none does.

        `had_it` counts who has, so that threads which poll a lock cannot starve its holder. The choice must
        not depend on who came first, or on which thread of a pool took which job.
        """
        if not (waiting := list(self._waiting)):
            return False
        ages = {each.ident: age for age, each in enumerate(threading.enumerate())}

        def rank(thread: int) -> tuple[int, bool, int, int]:
            rounds = had_it[thread] // _IN_A_ROW
            return rounds, thread != first_choice, self.jobs.get(thread, 0), ages.get(thread, len(ages))

        had_it[chosen := min(waiting, key=rank)] += 1
        self.give(chosen)
        return True

    def put_away(self) -> None:
        """From now on, threads run as they please."""
        with self._mutex:
            self.in_use = False
            while self._waiting:
                self._waiting.popitem()[1].send()
