"""This module keeps a turn going: it passes the baton, lets time pass, and notices when no thread can run."""

from collections import Counter
from collections.abc import Callable

from tokstress._runner.baton import Baton
from tokstress._runner.clock import Clock, Wait, real_monotonic
from tokstress._tracing import heartbeat
from tokstress._tracing.idleness import Signal, WaitDetector

_SHORTEST_POLL, _LONGEST_POLL = 0.002, 0.05
"""The bounds on the seconds between polls of a program that may be stuck, or of a lock with a timed wait."""
_MOST_PASSES = 64
"""How often the baton may be passed in one turn while another actor is paused."""
_SPIN_WEIGHT = 16
"""The number of passes that a spinning thread counts as, because a spin takes long to detect."""
_SHORT_SKIPS, _SKIPS = 8, 12
"""The limits on skipping time to make a wait expire.

The first `_SHORT_SKIPS` skips go to the nearest deadline. If the turn is still not over, those deadlines were
other threads', so the remaining skips, up to `_SKIPS`, go to the furthest deadline.
"""


class Stuck(Exception):
    """An actor's call does not end, although no other actor is holding it up."""


class Progress:
    """The runner's way of waiting for a turn to end, while it lets the subject's threads run one by one."""

    def __init__(self, baton: Baton, clock: Clock, changed: Signal, spin: float) -> None:
        self.stuck_after: float | None = None
        """The idle seconds after which a call raises `Stuck`.

        With None, the supervisor detects hangs instead.
        """
        self.patience = 0.0
        """The `patience` of the program that is running."""
        self.asleep = 0.0
        """The seconds for which actors have slept so far.

        Time spent waiting for a free core is not counted.
        """
        self._baton, self._clock, self._changed = baton, clock, changed
        self._detector = WaitDetector(changed, spin)
        self._started = self._time_at_start = self._idle = 0.0

    def run_until_over(self, is_over: Callable[[], bool], thread: Callable[[], int | None]) -> None:
        """Let threads run until `is_over()`, in a turn that no paused actor can block. May raise `Stuck`.

        `thread` returns the id of the thread that should get the baton first.
        """
        had_baton = self._begin()
        while not is_over():
            if not self._baton.is_wanted and not self._clock.waits:
                pause = min(max(_SHORTEST_POLL, (real_monotonic() - self._started) / 4), _LONGEST_POLL)
                has_changed = self._changed.wait(self.stuck_after and pause)
                if not has_changed and self._detector.is_idle():
                    self.asleep += pause
                    self._count_idle(pause)
                continue
            state = self._detector.watch(self.patience)
            if state == "changed" or self._let_a_thread_run(state, thread(), had_baton):
                continue
            if wait := self._clock.earliest():
                before = self._clock.now
                waited = self._wait_for(wait)
                self.asleep += self._clock.now - before
                self._count_idle(waited if state == "idle" else 0.0)

    def run_until_blocked(
        self, is_over: Callable[[], bool], thread: Callable[[], int | None], *, is_patient: bool, expire: bool
    ) -> bool:
        """Let threads run until `is_over()` or until all are blocked, perhaps by a paused actor.

        With `is_patient`, idle threads get `patience` seconds to wake by themselves. With `expire`, time
        skips ahead so that timed waits run out. Return whether any time was skipped.
        """
        had_baton, skips, clock = self._begin(), 0, self._clock
        # Threads that need more passes than this are only polling for the paused actor.
        while not is_over() and had_baton.total() <= _MOST_PASSES:
            # An idle actor may be asleep in a way that we cannot see.
            patience_left = self._started + self.patience - real_monotonic() if is_patient else 0.0
            if patience_left > 0 and not self._baton.in_use and not clock.waits:
                self._changed.wait(patience_left)
                continue
            state = self._detector.watch(self.patience)
            if state == "spinning" and not self._baton.is_wanted:
                self._detector.count_spin()
                break
            if state == "changed" or self._let_a_thread_run(state, thread(), had_baton):
                continue
            wait = clock.earliest()
            if wait and expire and skips < _SKIPS:
                clock.move_to(wait if skips < _SHORT_SKIPS else clock.latest() or wait)
                skips += 1
            elif wait and wait.deadline - self._time_at_start <= self.patience:
                self._wait_for(wait)
            elif patience_left > 0:
                self._changed.wait(patience_left)
            else:
                break
        return skips > 0

    def _begin(self) -> Counter[int]:
        self._started, self._time_at_start, self._idle = real_monotonic(), self._clock.now, 0.0
        return Counter()

    def _let_a_thread_run(self, state: str, first_choice: int | None, had_baton: Counter[int]) -> bool:
        """Pass the baton on, or else wake a thread whose wait is over. Return whether either was possible."""
        if state == "spinning":
            had_baton.update(dict.fromkeys(had_baton, _SPIN_WEIGHT))
        return self._baton.pass_on(first_choice, had_baton) or self._clock.wake_one_that_is_ready()

    def _wait_for(self, wait: Wait) -> float:
        """Advance the virtual clock if the wait is due in real time, and otherwise sleep a little.

        Return the seconds that were slept with nothing happening.
        """
        if (left := wait.due - real_monotonic()) <= 0:
            self._clock.move_to(wait)
            return 0.0
        pause = min(left, _LONGEST_POLL if wait.lock is None else _SHORTEST_POLL)
        return 0.0 if self._changed.wait(pause) else pause

    def _count_idle(self, seconds: float) -> None:
        self._idle += seconds
        if self.stuck_after is not None:
            if max(self._idle, self._clock.now - self._time_at_start) > self.stuck_after:
                raise Stuck
            heartbeat.beat()
