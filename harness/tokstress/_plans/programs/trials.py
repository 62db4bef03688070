"""This module runs programs in child processes, and has the oracle judge each run."""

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
"""During a search, a call counts as stuck after this many idle seconds.

Before a hang is reported, it is normally tried again with the user's full timeout.
"""


@dataclass(frozen=True)
class Tried:
    """This holds programs that ran in order on one fresh subject, and the result of the last program."""

    programs: tuple[Program, ...]
    run: Run | Breakdown
    wrong: Violation | None = None
    seconds: float = 0.0
    """The seconds of CPU and sleep that the last program took."""

    @property
    def kind(self) -> str:
        """The kind of fault that the last program showed, or "" if it showed none."""
        if isinstance(self.run, Breakdown):
            return self.run.kind
        if self.run.is_stuck:
            return "hang"
        return self.wrong.kind if self.wrong else ""

    @property
    def victim(self) -> int:
        """The step of the last program at which the fault shows."""
        assert isinstance(self.run, Run)
        return self.wrong.step if self.wrong and not self.run.is_stuck else len(self.run.endings) - 1


class Trials:
    """This class runs programs of the given calls, with timeouts that suit those calls, and judges them."""

    def __init__(self, references: References, calls: Iterable[Call]) -> None:
        self.references, self._lab = references, references.lab
        alone = [references.solo(each) for each in dict.fromkeys(calls)]
        self._asleep = max(each.asleep for each in alone)
        self.pace = Pace(3 * max(each.seconds for each in alone), _QUICKLY_STUCK + 3 * self._asleep)
        self.is_patient = False
        self._after_changes: dict[tuple[Call, ...], Outcome] = {}

    def be_patient(self) -> None:
        """From now on, count a call as stuck only after the timeout that the user has set."""
        self.is_patient = True
        self.pace = replace(self.pace, stuck_after=self._lab.idle_timeout + 4 * self._asleep)

    def on_one_subject(self, programs: Sequence[Program]) -> Generator[Tried, None, None]:
        """Run all the programs on one subject, which is cheap. Only the last program may make a change."""
        done = 0
        try:
            with closing(self._lab.stream(jobs.play, programs, self.pace)) as runs:
                for done, (run, seconds) in enumerate(runs, 1):
                    yield self._judged(tuple(programs[:done]), run, seconds)
        except BrokeDown as error:
            yield Tried(tuple(programs[: done + 1]), error.breakdown)

    def on_fresh_subjects(self, programs: Sequence[Program]) -> Generator[Tried, None, None]:
        """Run each program on a fresh subject."""
        each = [((program,), self.pace) for program in programs]
        with closing(self._lab.run_parallel(jobs.play, each)) as results:
            for program, [*_, run] in zip(programs, results, strict=True):
                yield Tried((program,), run) if isinstance(run, Breakdown) else self._judged((program,), *run)

    def again(self, programs: Sequence[Program]) -> Tried:
        """Run the programs in order on a fresh subject. Return the first fault, or else the last run."""
        tried = list(self.on_one_subject(programs))
        return next((each for each in tried if each.kind), tried[-1])

    def _judged(self, programs: tuple[Program, ...], run: Run, seconds: float) -> Tried:
        calls = programs[-1].calls
        changes = [step for step, call in enumerate(calls) if is_change(call)]

        def in_this_order(steps: Sequence[int]) -> dict[int, Outcome]:
            """Return each request's right outcome, which may depend only on the changes made before it."""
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
        """Return the outcome that the call has on a fresh subject, after only these changes."""
        if not changes:
            return self.references.outcome(call)
        if (calls := (*changes, call)) not in self._after_changes:
            self._after_changes[calls] = serial.outcomes_in_order(self._lab, calls)[-1]
        return self._after_changes[calls]
