"""Runs programs in children, and has the oracle judge each run."""

import math
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from tokstress._core import oracle
from tokstress._core.calls import Call, Outcome, is_change
from tokstress._core.history import Breakdown
from tokstress._core.oracle import Violation
from tokstress._core.programs import Program, Run
from tokstress._plans import serial
from tokstress._plans.programs import jobs
from tokstress._plans.programs.jobs import Pace
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown

_QUICKLY_STUCK = 0.2
"""Idle seconds. A search goes by this, and a hang is reported only once it has lasted for a timeout."""


@dataclass(frozen=True)
class Tried:
    """Programs that ran in order on one fresh subject, and what came of the last."""

    programs: tuple[Program, ...]
    run: Run | Breakdown
    wrong: Violation | None = None
    seconds: float = 0.0
    """Of CPU and sleep, in the last."""

    @property
    def kind(self) -> str:
        """Of the fault; empty if there is none."""
        if isinstance(self.run, Breakdown):
            return self.run.kind
        return "hang" if self.run.is_stuck else self.wrong.kind if self.wrong else ""

    @property
    def victim(self) -> int:
        """The step of the last program at which the fault shows."""
        assert isinstance(self.run, Run)
        return self.wrong.step if self.wrong and not self.run.is_stuck else len(self.run.endings) - 1


class Trials:
    def __init__(self, references: References, calls: Iterable[Call]) -> None:
        self.references, self._lab = references, references.lab
        alone = [references.solo(each) for each in dict.fromkeys(calls)]
        self._asleep = max(each.asleep for each in alone)
        self.pace = Pace(3 * max(each.seconds for each in alone), _QUICKLY_STUCK + 3 * self._asleep)
        self.is_patient = False
        self._after_changes: dict[tuple[Call, ...], Outcome] = {}

    def be_patient(self) -> None:
        """From now on, give a call up only after the timeout that the user has set."""
        self.is_patient = True
        self.pace = replace(self.pace, stuck_after=self._lab.idle_timeout + 4 * self._asleep)

    def in_a_row(self, programs: Sequence[Program]) -> Generator[Tried, None, None]:
        """All on one subject, which is cheap. None may make a change, unless it is the last."""
        done = 0
        try:
            with closing(self._lab.stream(jobs.play, programs, self.pace)) as runs:
                for done, (run, seconds) in enumerate(runs, 1):
                    yield self._judged(tuple(programs[:done]), run, seconds)
        except BrokeDown as error:
            yield Tried(tuple(programs[: done + 1]), error.breakdown)

    def apart(self, programs: Sequence[Program]) -> Generator[Tried, None, None]:
        """Each on a fresh subject."""
        each = [((program,), self.pace) for program in programs]
        with closing(self._lab.run_parallel(jobs.play, each)) as results:
            for program, [*_, run] in zip(programs, results, strict=True):
                yield Tried((program,), run) if isinstance(run, Breakdown) else self._judged((program,), *run)

    def again(self, programs: Sequence[Program]) -> Tried:
        """The first fault on a fresh subject, or else the last run."""
        tried = list(self.in_a_row(programs))
        return next((each for each in tried if each.kind), tried[-1])

    def _judged(self, programs: tuple[Program, ...], run: Run, seconds: float) -> Tried:
        calls = programs[-1].calls
        changes = [step for step, call in enumerate(calls) if is_change(call)]

        def in_this_order(steps: Sequence[int]) -> dict[int, Outcome]:
            """A request changes nothing, so only the changes before it may matter to it."""
            made, expected = list[Call](), {}
            for step in steps:
                if step in changes:
                    made.append(calls[step])
                else:
                    expected[step] = self._outcome(made, calls[step])
            return expected

        wrong = oracle.unexplained(programs[-1], run, in_this_order, changes)
        return Tried(programs, run, next(iter(wrong), None), seconds)

    def _outcome(self, changes: Sequence[Call], call: Call) -> Outcome:
        if not changes:
            return self.references.outcome(call)
        if (calls := (*changes, call)) not in self._after_changes:
            self._after_changes[calls] = self._lab.run(serial.in_order, calls, math.inf)[-1]
        return self._after_changes[calls]
