"""Keeps a turn going: passes the baton on, lets time pass, and notices when all is still."""

from collections import Counter
from collections.abc import Callable

from tokstress._runner.baton import Baton
from tokstress._runner.clock import Clock, Wait, real_monotonic
from tokstress._tracing import heartbeat
from tokstress._tracing.idleness import Signal, WaitDetector

_SHORTEST_LOOK, _LONGEST_LOOK = 0.002, 0.05
"""Seconds between two looks at a program that may be stuck, or at a lock that has a timed waiter."""
_MOST_PASSES, _SPIN_WEIGHT = 64, 16
"""Of the baton in one turn, while an actor stands still. A spin is slow to tell, and so counts as many."""
_SHORT_SKIPS, _SKIPS = 8, 12
"""To make a wait expire, time skips to the next deadline; and if that was somebody else's, to the last."""


class Stuck(Exception):
    """An actor that has every reason to end does not."""


class Progress:
    def __init__(self, baton: Baton, clock: Clock, changed: Signal, spin: float) -> None:
        self.stuck_after: float | None = None
        """Idle seconds after which a call is given up. With None, it is left to the supervisor."""
        self.patience = 0.0
        """The program's."""
        self.asleep = 0.0
        """The seconds for which actors have slept so far, however busy the machine was."""
        self._baton, self._clock, self._changed = baton, clock, changed
        self._detector = WaitDetector(changed, spin)
        self._started = self._time_at_start = self._idle = 0.0

    def until_it_is_over(self, is_over: Callable[[], bool], thread: Callable[[], int | None]) -> None:
        """For an actor that nothing holds up. Raises `Stuck`. `thread` gives the one that goes first."""
        had_baton = self._begin()
        while not is_over():
            if not self._baton.is_wanted and not self._clock.waits:
                look = min(max(_SHORTEST_LOOK, (real_monotonic() - self._started) / 4), _LONGEST_LOOK)
                if not self._changed.wait(self.stuck_after and look) and self._detector.is_idle():
                    self.asleep += look
                    self._count_idle(look)
                continue
            state = self._detector.watch(self.patience)
            if state == "changed" or self._hand_on(state, thread(), had_baton):
                continue
            if wait := self._clock.earliest():
                before = self._clock.now
                waited = self._wait_for(wait)
                self.asleep += self._clock.now - before
                self._count_idle(waited if state == "idle" else 0.0)

    def until_all_is_still(
        self, is_over: Callable[[], bool], thread: Callable[[], int | None], *, is_patient: bool, expire: bool
    ) -> bool:
        """While some actor stands still. With `expire`, time skips ahead; gives whether it did."""
        had_baton, skips, clock = self._begin(), 0, self._clock
        while not is_over() and had_baton.total() <= _MOST_PASSES:  # or they only poll for that actor
            # An idle actor may be asleep in a way that we cannot see.
            patience_left = self._started + self.patience - real_monotonic() if is_patient else 0.0
            if patience_left > 0 and not self._baton.in_use and not clock.waits:
                self._changed.wait(patience_left)
                continue
            state = self._detector.watch(self.patience)
            if state == "spinning" and not self._baton.is_wanted:
                self._detector.count_spin()
                break
            if state == "changed" or self._hand_on(state, thread(), had_baton):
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

    def _hand_on(self, state: str, first_choice: int | None, had_baton: Counter[int]) -> bool:
        if state == "spinning":
            had_baton.update(dict.fromkeys(had_baton, _SPIN_WEIGHT))
        return self._baton.pass_on(first_choice, had_baton) or self._clock.wake_one_that_is_ready()

    def _wait_for(self, wait: Wait) -> float:
        """Move the time on, once as much has really passed. Gives the seconds in which nothing happened."""
        if (left := wait.due - real_monotonic()) <= 0:
            self._clock.move_to(wait)
            return 0.0
        pause = min(left, _LONGEST_LOOK if wait.lock is None else _SHORTEST_LOOK)
        return 0.0 if self._changed.wait(pause) else pause

    def _count_idle(self, seconds: float) -> None:
        self._idle += seconds
        if self.stuck_after is not None:
            if max(self._idle, self._clock.now - self._time_at_start) > self.stuck_after:
                raise Stuck
            heartbeat.beat()
